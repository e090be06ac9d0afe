//! Follows one secret through steps: where in a record it can be, and whether it is still in the clear.

use weir_sql::Extent;

use super::secret::{Cause, Secret};
use crate::engine::effects::{Assignment, Column, Columns, Method, Overlap, Root, Writes};
use crate::engine::step::StepConfig;
use crate::glob::Glob;
use crate::path::{Part, Pattern};

/// A column that holds what another held when the trail began.
#[derive(Clone)]
pub struct Carrier {
    pub at: Column,
    pub from: Column,
    pub extent: Extent,
    /// What steps have hidden of it since.
    hidden: Vec<(Columns, Method)>,
}

impl Carrier {
    fn new(column: Column) -> Self {
        Self { at: column.clone(), from: column, extent: Extent::Identity, hidden: Vec::new() }
    }

    pub fn has_moved(&self) -> bool {
        self.at != self.from
    }

    fn is_untouched(&self) -> bool {
        !self.has_moved() && self.extent == Extent::Identity
    }

    /// The part of it that lies in `column`.
    fn within(&self, column: &Column) -> Option<Self> {
        let Some(names) = column.inside(&self.at) else { return self.at.inside(column).map(|_| self.clone()) };
        let from = if self.extent == Extent::Identity { self.from.join(names) } else { self.from.clone() };
        Some(Self { at: column.clone(), from, ..self.clone() })
    }
}

#[derive(Clone)]
pub struct Trail<'a> {
    pub secret: &'a Secret<'a>,
    carriers: Vec<Carrier>,
    /// Until its step is passed, whatever is written to the secret's columns becomes the secret.
    is_ahead: bool,
    /// Whether the record's schema still has its tags.
    has_tags: bool,
    /// A mask that keeps more characters than this does not count.
    max_kept: usize,
}

impl<'a> Trail<'a> {
    /// For a record that no step has seen.
    pub fn new(secret: &'a Secret<'a>) -> Self {
        let carriers = vec![Carrier::new(Column::whole(secret.columns.root()))];
        Self { secret, carriers, is_ahead: true, has_tags: true, max_kept: usize::MAX }
    }

    /// The same, where only a mask that is as strong as the secret's own counts.
    pub fn strict(secret: &'a Secret<'a>) -> Self {
        let max_kept = if let Cause::Hidden(Method::Mask { kept }) = secret.cause { kept } else { 0 };
        Self { max_kept, ..Self::new(secret) }
    }

    pub fn is_ahead(&self) -> bool {
        self.is_ahead
    }

    /// From here on, only what the record holds now is the secret.
    pub fn pass_secret(&mut self) {
        self.is_ahead = false;
    }

    pub fn lose_tags(&mut self) {
        self.has_tags = false;
    }

    pub fn retain(&mut self, keeps: impl Fn(&Carrier) -> bool) {
        self.carriers.retain(keeps);
    }

    /// Keeps the carriers that are copies which the secret's step should have hidden too.
    pub fn retain_copies(&mut self) {
        let secret = self.secret;
        let is_allowed = |column: &Column| {
            secret.step.effects.allow_clear().is_some_and(|it| it.columns().iter().any(|it| it.include(column)))
        };
        let is_copy = |carrier: &&Carrier| match carrier.at.root {
            _ if !carrier.has_moved() => false,
            Root::Value | Root::Headers if secret.is_hashed() => carrier.extent >= Extent::Copy,
            // A copy and a drop rename a column, and `except` names all that may stay.
            Root::Value => {
                carrier.extent >= Extent::Copy
                    && secret.is_named()
                    && !matches!(secret.cause, Cause::Hidden(Method::Remove))
            }
            // An exact copy is found in each record.
            Root::Headers => carrier.extent == Extent::Copy && !is_allowed(&carrier.at),
            Root::Key | Root::Timestamp => false,
        };
        self.carriers = self.carriers.iter().filter(is_copy).cloned().collect();
    }

    /// The carriers that may hold the secret in the clear.
    pub fn clear(&self) -> impl Iterator<Item = (&Carrier, Overlap)> {
        let overlaps = self.carriers.iter().map(|carrier| (carrier, self.overlap(carrier)));
        overlaps.filter(|(carrier, overlap)| *overlap != Overlap::None && !self.is_hidden(carrier))
    }

    /// Whether `allow_clear` names a carrier, or what it has of the secret.
    pub fn is_allowed(&self, carrier: &Carrier, allowed: &[Columns]) -> bool {
        let origin = Carrier::new(carrier.from.clone());
        allowed.iter().any(|columns| columns.include(&carrier.at)) || self.is_covered(&origin, &Vec::from_iter(allowed))
    }

    pub fn follow(&mut self, steps: impl IntoIterator<Item = &'a StepConfig>) {
        for step in steps {
            let effects = &step.effects;
            self.assign(&effects.assignments());
            if let Writes::Plaintext { targets, .. } = &effects.writes {
                self.decrypt(&targets.columns());
            }
            if let Some(hiding) = &effects.hides {
                hiding.targets.columns().into_iter().for_each(|columns| self.hide(columns, hiding.method));
            }
            self.is_ahead &= !std::ptr::eq(step, self.secret.step);
        }
    }

    /// Sets columns from expressions, each of which sees the record as it was.
    pub fn assign(&mut self, assignments: &[Assignment]) {
        let written = self.written(assignments);
        for Assignment { column: target, .. } in assignments {
            self.hide(Columns::only(target), Method::Remove);
        }
        self.carriers.extend(written);
    }

    /// The same for a new row that has only these columns, and the time.
    pub fn project(&mut self, assignments: &[Assignment]) {
        let written = self.written(assignments);
        self.carriers.retain(|carrier| carrier.at.root == Root::Timestamp);
        self.carriers.extend(written);
    }

    /// Starts again on a row whose columns have a prefix, if the secret is in the clear and can have that too.
    pub fn restart_with_prefix(&mut self, prefix: &str) {
        let fits = match &self.secret.columns {
            Columns::Path(Root::Value, path) if let Some(Part::Name(name)) = path.parts.first() => {
                name.starts_with(prefix)
            }
            _ => true,
        };
        let is_clear = self.clear().any(|(_, overlap)| overlap == Overlap::Certain);
        self.carriers = if fits && is_clear { Self::new(self.secret).carriers } else { Vec::new() };
    }

    fn overlap(&self, carrier: &Carrier) -> Overlap {
        let most = if self.secret.is_certain() { Overlap::Certain } else { Overlap::Possible };
        self.secret.columns.overlap(&carrier.from).min(most)
    }

    fn is_hidden(&self, carrier: &Carrier) -> bool {
        let hidden: Vec<_> = carrier.hidden.iter().map(|(columns, _)| columns).collect();
        self.is_covered(carrier, &hidden)
    }

    /// Whether these columns include all that a carrier has of the secret.
    fn is_covered(&self, carrier: &Carrier, by: &[&Columns]) -> bool {
        let includes = |column: &Column| by.iter().any(|columns| columns.include(column));
        if includes(&carrier.at) || carrier.is_untouched() && by.contains(&&self.secret.columns) {
            return true;
        }
        let samples = self.secret.columns.samples_inside(&carrier.from);
        carrier.extent == Extent::Identity
            && !samples.is_empty()
            && samples.iter().all(|names| includes(&carrier.at.join(names)))
    }

    fn written(&self, assignments: &[Assignment]) -> Vec<Carrier> {
        let is_secret = |column: &Column| self.secret.columns.overlap(column) == Overlap::Certain;
        let mut written = Vec::new();
        for Assignment { column: target, value } in assignments {
            let is_own = matches!(self.secret.cause, Cause::Replaced { by, .. } if by.is_same_as(*value));
            if is_own && is_secret(target) {
                continue;
            }
            for disclosure in value.disclosures() {
                let Some(input) = Column::of(&disclosure.input) else { continue };
                if self.is_ahead && is_secret(target) && !is_secret(&input) {
                    written.push(Carrier::new(target.clone()));
                }
                let parts = self.carriers.iter().filter_map(|carrier| carrier.within(&input));
                for part in parts.filter(|part| self.overlap(part) != Overlap::None && !self.is_hidden(part)) {
                    let names = part.at.inside(&input).filter(|_| disclosure.extent == Extent::Identity);
                    let at = target.join(names.unwrap_or_default());
                    written.push(Carrier {
                        at,
                        from: part.from,
                        extent: part.extent.min(disclosure.extent),
                        hidden: Vec::new(),
                    });
                }
            }
        }
        written
    }

    fn hide(&mut self, columns: Columns, method: Method) {
        match (&columns, method) {
            (_, Method::Mask { kept }) if kept > self.max_kept => {}
            (Columns::Tag(_), _) if !self.has_tags => {}
            (Columns::AllBut(root, kept), _) => self.keep_only(*root, kept),
            _ => self.carriers.iter_mut().for_each(|carrier| carrier.hidden.push((columns.clone(), method))),
        }
    }

    fn keep_only(&mut self, root: Root, kept: &[Pattern]) {
        for carrier in std::mem::take(&mut self.carriers) {
            if carrier.at.root != root {
                self.carriers.push(carrier);
                continue;
            }
            for path in kept {
                let names = path.leading_names();
                if names.len() == path.parts.len() || !carrier.is_untouched() || self.may_be_kept_by(root, path) {
                    self.carriers.extend(carrier.within(&Column { root, names }));
                }
            }
        }
    }

    /// Whether a path with wildcards can match a part of the secret.
    fn may_be_kept_by(&self, root: Root, kept: &Pattern) -> bool {
        let secret = &self.secret.columns;
        match secret {
            Columns::Path(Root::Headers, path) => match (Glob::parse(&path.text), Glob::parse(&kept.text)) {
                (Ok(one), Ok(other)) => !one.common_samples(&other).is_empty(),
                _ => true,
            },
            Columns::Path(_, path) if path.is_literal_to(path.parts.len()) => {
                !Columns::AllBut(root, vec![kept.clone()]).include(&Column { root, names: path.names() })
            }
            Columns::AllBut(..) => {
                Columns::Path(root, kept.clone()).samples().iter().any(|column| secret.overlap(column) != Overlap::None)
            }
            Columns::Path(..) | Columns::Tag(_) => true,
        }
    }

    fn decrypt(&mut self, decrypted: &[Columns]) {
        let touches = |one: &Columns, other: &Columns| {
            matches!(one, Columns::Tag(_))
                || one.samples().iter().any(|column| other.overlap(column) == Overlap::Certain)
        };
        let is_decrypted = |columns: &Columns| decrypted.iter().any(|it| touches(it, columns) || touches(columns, it));
        for carrier in &mut self.carriers {
            carrier.hidden.retain(|(columns, method)| *method != Method::Encrypt || !is_decrypted(columns));
        }
    }
}
