//! Judges a trail where its record leaves by a side door, and words what it finds.

use std::collections::BTreeSet;

use super::secret::{Owner, Secret};
use super::trail::{Carrier, Trail};
use crate::config::LateRow;
use crate::config::findings::Turn;
use crate::engine::effects::{Columns, Guard, Overlap};

/// What a guard stands at, by its indexes in the config.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Pipeline(usize),
    Source { topology: usize, node: usize },
}

/// A way by which a record gets somewhere without passing the steps that hide.
pub struct Door<'a> {
    pub owner: Owner<'a>,
    /// From its owner's table on.
    pub way: Vec<Turn>,
    /// As in "to its dead letters in `orders-dead`".
    pub destination: String,
    pub remedy: String,
    pub allow_clear: &'a [Columns],
    /// As `dead_letter_raw` does.
    pub allows_all: bool,
    /// `None` where a doubt is no reason to stop a record.
    pub guarded: Option<Input>,
}

/// The columns of one pipeline or topology that leak through one door.
pub struct Refusal {
    pub way: Vec<Turn>,
    owner: String,
    destination: String,
    /// As in "pipeline `cards` hides".
    hider: String,
    remedy: String,
    /// In words, and as `allow_clear` names them.
    columns: Vec<(String, String)>,
}

impl Refusal {
    fn new(door: &Door, secret: &Secret, column: (String, String)) -> Self {
        let table = [Turn::Key(door.owner.kind()), Turn::Named(door.owner.name().to_owned())];
        let hider = if secret.owner == door.owner { "it".to_owned() } else { secret.owner.to_string() };
        Self {
            way: [&table, &door.way[..]].concat(),
            owner: door.owner.to_string(),
            destination: door.destination.clone(),
            hider: format!("{hider} {}", secret.verb()),
            remedy: door.remedy.clone(),
            columns: vec![column],
        }
    }

    pub fn message(&self) -> String {
        let Self { owner, destination, hider, .. } = self;
        let columns: Vec<_> = self.columns.iter().map(|(words, _)| words.as_str()).collect();
        format!("{owner} would write {}, which {hider}, in the clear {destination}", columns.join(" and "))
    }

    pub fn remedy(&self) -> String {
        let names: Vec<_> = self.columns.iter().map(|(_, name)| format!("{name:?}")).collect();
        format!("{}; if it may go there, set allow_clear = [{}] on {}", self.remedy, names.join(", "), self.owner)
    }
}

#[derive(Default)]
pub struct Leaks {
    pub refusals: Vec<Refusal>,
    pub guards: Vec<(Input, Guard)>,
    /// What the config lets out on purpose: the column, who writes it, and where to.
    pub allowed: BTreeSet<[String; 3]>,
    /// The most that may be written of a late row, by topology and node.
    pub late_rows: Vec<(usize, String, LateRow)>,
}

impl Leaks {
    /// `is_in_arrow` says that records bring their own schemas, which no guard looks at.
    pub fn judge(&mut self, door: &Door, trail: &Trail, is_in_arrow: bool) {
        let secret = trail.secret;
        for (carrier, overlap) in trail.clear() {
            let (words, name) = describe(&secret.columns, carrier);
            let is_certain =
                overlap == Overlap::Certain || is_in_arrow && !secret.columns.samples_inside(&carrier.from).is_empty();
            if door.allows_all || trail.is_allowed(carrier, door.allow_clear) {
                if is_certain {
                    self.allowed.insert([name, door.owner.to_string(), door.destination.clone()]);
                }
                continue;
            }
            let refusal = Refusal::new(door, secret, (words, name));
            if is_certain {
                self.refuse(refusal);
            } else if let Some(input) = door.guarded {
                let message = format!("{}: {}", refusal.message(), refusal.remedy());
                self.guard(input, Guard { secret: secret.columns.clone(), within: carrier.from.clone(), message });
            }
        }
    }

    pub fn guard(&mut self, input: Input, guard: Guard) {
        let is_same = |known: &Guard| known.secret == guard.secret && known.within == guard.within;
        if !self.guards.iter().any(|(other, known)| *other == input && is_same(known)) {
            self.guards.push((input, guard));
        }
    }

    fn refuse(&mut self, mut refusal: Refusal) {
        let is_same_door = |known: &&mut Refusal| {
            (&known.owner, &known.destination, &known.hider) == (&refusal.owner, &refusal.destination, &refusal.hider)
        };
        let Some(known) = self.refusals.iter_mut().find(is_same_door) else { return self.refusals.push(refusal) };
        refusal.columns.retain(|column| !known.columns.contains(column));
        known.columns.append(&mut refusal.columns);
    }
}

/// What a carrier has of a secret: in words, and as `allow_clear` names it.
pub fn describe(secret: &Columns, carrier: &Carrier) -> (String, String) {
    let from = &carrier.from;
    match secret {
        _ if from.names.is_empty() => (secret.to_string(), secret.text()),
        _ if secret.include(from) => (format!("`{from}`"), from.to_string()),
        _ => (format!("{secret} in `{from}`"), from.to_string()),
    }
}
