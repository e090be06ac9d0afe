//! The columns that steps hide, replace or decrypt. They are the taint sources of the hiding check.

use std::fmt;

use crate::engine::effects::{Assignment, Column, Columns, Derivation, Method, Root, Writes};
use crate::engine::step::StepConfig;
use crate::rules::tags::Effect;

/// A pipeline, a view, a table or a topology, by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner<'a> {
    Pipeline(&'a str),
    View(&'a str),
    Table(&'a str),
    Topology(&'a str),
}

impl<'a> Owner<'a> {
    /// Returns the top-level config key of the owner's table.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Pipeline(_) => "pipeline",
            Self::View(_) => "view",
            Self::Table(_) => "table",
            Self::Topology(_) => "topology",
        }
    }

    pub fn name(self) -> &'a str {
        let (Self::Pipeline(name) | Self::View(name) | Self::Table(name) | Self::Topology(name)) = self;
        name
    }
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} `{}`", self.kind(), self.name())
    }
}

/// The columns that one step keeps from someone.
#[derive(Clone)]
pub struct Secret<'a> {
    pub columns: Columns,
    pub cause: Cause<'a>,
    pub owner: Owner<'a>,
    pub step: &'a StepConfig,
}

/// What a step does to columns that makes them a secret.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    Hidden(Method),
    /// The step assigns the column. Unless `is_certain`, it may be adding a new one.
    Replaced {
        by: Derivation<'a>,
        is_certain: bool,
    },
    /// The column is ciphertext in its topic, and plaintext after the step.
    Decrypted,
}

impl<'a> Secret<'a> {
    /// Returns the secrets of a list of steps, in their order.
    pub fn of_steps(owner: Owner<'a>, steps: &'a [StepConfig]) -> Vec<Self> {
        let mut secrets = Vec::new();
        let mut assigned = Vec::new();
        for step in steps {
            let effects = &step.effects;
            let secret = |columns, cause| Self { columns, cause, owner, step };
            if let Some(hiding) = &effects.hides {
                let cause = Cause::Hidden(hiding.method);
                secrets.extend(hiding.targets.columns().into_iter().map(|columns| secret(columns, cause)));
            }
            if let Writes::Plaintext { targets, .. } = &effects.writes {
                secrets.extend(targets.columns().into_iter().map(|columns| secret(columns, Cause::Decrypted)));
            }
            for Assignment { column, value: by } in effects.assignments() {
                // What an earlier step has set is no longer the record's own.
                if !assigned.contains(&column) {
                    if let Some(cause) = replacement(&column, by) {
                        secrets.push(secret(Columns::only(&column), cause));
                    }
                    assigned.push(column);
                }
            }
        }
        secrets
    }

    /// Adds a secret for each name that the columns of one had before a rename. `steps` are in their order, and only
    /// those before a secret's own step count.
    pub fn with_former_names(secrets: Vec<Self>, steps: &[&StepConfig]) -> Vec<Self> {
        let mut all = Vec::new();
        for secret in secrets {
            let earlier = steps.iter().take_while(|step| !std::ptr::eq(**step, secret.step) && !secret.is_decrypted());
            let renames: Vec<_> = earlier.flat_map(|step| step.effects.renames()).collect();
            let mut names = vec![secret.columns.clone()];
            for (from, to) in renames.iter().rev() {
                let mut former: Vec<_> = names.iter().flat_map(|columns| columns.before_rename(from, to)).collect();
                former.retain(|columns| !names.contains(columns));
                names.extend(former);
            }
            all.extend(names.into_iter().map(|columns| Self { columns, ..secret.clone() }));
        }
        all
    }

    /// Returns false if the step may be adding the column, or may have no such rule, which only a schema can tell.
    pub fn is_certain(&self) -> bool {
        match (self.cause, &self.columns, self.step.effects.rules()) {
            (Cause::Replaced { is_certain, .. }, ..) => is_certain,
            (Cause::Hidden(_), Columns::Tag(tag), Some(rules)) => {
                Effect::of(tag).is_some_and(|it| rules.has_configured(it))
            }
            _ => true,
        }
    }

    pub fn is_decrypted(&self) -> bool {
        matches!(self.cause, Cause::Decrypted)
    }

    /// Returns whether a `mask`, `drop` or `encrypt` selects the columns by a path or a tag.
    pub fn is_named(&self) -> bool {
        matches!(self.cause, Cause::Hidden(_)) && !matches!(self.columns, Columns::AllBut(..))
    }

    /// Returns whether an expression replaces the column with a value that shows nothing of it, such as a digest.
    pub fn is_hashed(&self) -> bool {
        matches!(self.cause, Cause::Replaced { by, is_certain: true } if by.disclosures().is_empty())
    }

    /// Returns whether a copy that is made before the step can be a leak.
    pub fn forbids_copies(&self) -> bool {
        let effects = &self.step.effects;
        effects.hides_values() || self.is_hashed() || effects.rules().is_some() && !self.is_decrypted()
    }

    /// Returns the verb by which messages say what the step does to the columns.
    pub fn verb(&self) -> &'static str {
        match self.cause {
            Cause::Hidden(_) => "hides",
            Cause::Replaced { .. } => "replaces",
            Cause::Decrypted => "decrypts",
        }
    }
}

/// Returns the cause by which an assignment makes its column a secret, if it does.
///
/// An expression that reads its own column, or is null, can only be meant to replace it.
fn replacement<'a>(column: &Column, by: Derivation<'a>) -> Option<Cause<'a>> {
    let reads_itself = by.inputs().filter_map(Column::of).any(|input| input.inside(column).is_some());
    match column.root {
        Root::Value => Some(Cause::Replaced { by, is_certain: reads_itself || by.is_null() }),
        // Most headers are set to mark or to route a record. Only a hash of one is taken to hide it.
        _ => (reads_itself && by.disclosures().is_empty()).then_some(Cause::Replaced { by, is_certain: true }),
    }
}
