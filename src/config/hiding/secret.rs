//! The columns that steps hide.

use std::fmt;

use crate::config::PipelineConfig;
use crate::engine::effects::{Assignment, Column, Columns, Derivation, Method, Root, Writes};
use crate::engine::step::StepConfig;

/// A pipeline or a topology, by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner<'a> {
    Pipeline(&'a str),
    Topology(&'a str),
}

impl<'a> Owner<'a> {
    /// The key of its table.
    pub fn kind(self) -> &'static str {
        if let Self::Pipeline(_) = self { "pipeline" } else { "topology" }
    }

    pub fn name(self) -> &'a str {
        let (Self::Pipeline(name) | Self::Topology(name)) = self;
        name
    }
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} `{}`", self.kind(), self.name())
    }
}

/// Columns that one step keeps from someone.
#[derive(Clone)]
pub struct Secret<'a> {
    pub columns: Columns,
    pub cause: Cause<'a>,
    pub owner: Owner<'a>,
    pub step: &'a StepConfig,
}

#[derive(Clone, Copy)]
pub enum Cause<'a> {
    Hidden(Method),
    /// Unless it `is_certain`, the step may as well add the column.
    Replaced {
        by: Derivation<'a>,
        is_certain: bool,
    },
    /// It is ciphertext in its topic, and plaintext behind the step.
    Decrypted,
}

impl<'a> Secret<'a> {
    pub fn of_pipeline(pipeline: &'a PipelineConfig) -> Vec<Self> {
        Self::of_steps(Owner::Pipeline(&pipeline.name), &pipeline.steps)
    }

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
                    secrets.extend(replacement(&column, by).map(|cause| secret(Columns::only(&column), cause)));
                    assigned.push(column);
                }
            }
        }
        secrets
    }

    pub fn is_certain(&self) -> bool {
        !matches!(self.cause, Cause::Replaced { is_certain: false, .. })
    }

    pub fn is_decrypted(&self) -> bool {
        matches!(self.cause, Cause::Decrypted)
    }

    /// Whether a `mask`, `drop` or `encrypt` picks it by a path or a tag.
    pub fn is_named(&self) -> bool {
        matches!(self.cause, Cause::Hidden(_)) && !matches!(self.columns, Columns::AllBut(..))
    }

    /// Whether an expression replaces it with something that shows nothing of it, such as a digest.
    pub fn is_hashed(&self) -> bool {
        matches!(self.cause, Cause::Replaced { by, is_certain: true } if by.disclosures().is_empty())
    }

    /// Whether a copy that is made before its step can be a leak.
    pub fn binds_copies(&self) -> bool {
        self.step.effects.hides_values() || self.is_hashed()
    }

    pub fn verb(&self) -> &'static str {
        match self.cause {
            Cause::Hidden(_) => "hides",
            Cause::Replaced { .. } => "replaces",
            Cause::Decrypted => "decrypts",
        }
    }
}

/// An expression that reads its own column, or is null, can only be meant to replace it.
fn replacement<'a>(column: &Column, by: Derivation<'a>) -> Option<Cause<'a>> {
    let reads_itself = by.inputs().filter_map(Column::of).any(|input| input.inside(column).is_some());
    match column.root {
        Root::Value => Some(Cause::Replaced { by, is_certain: reads_itself || by.is_null() }),
        // Most headers are set to mark or to route a record. Only a hash of one is taken to hide it.
        _ => (reads_itself && by.disclosures().is_empty()).then_some(Cause::Replaced { by, is_certain: true }),
    }
}
