//! The columns that a step hides or decrypts.

use super::columns::{Columns, Root};
use super::paths::{HeaderPattern, MetadataPaths};
use crate::path::Pattern;

#[derive(Debug, Clone)]
pub enum Targets {
    Named(NamedTargets),
    /// Every column of the value but these.
    AllBut(Vec<Pattern>),
    AllHeadersBut(Vec<HeaderPattern>),
}

/// Columns that a step picks by path or by tag.
#[derive(Debug, Clone, Default)]
pub struct NamedTargets {
    /// Paths into the value.
    pub columns: Vec<Pattern>,
    pub tags: Vec<String>,
    /// Paths into the key and headers.
    pub metadata: MetadataPaths,
    /// Whether a record may lack them.
    pub optional: bool,
}

impl NamedTargets {
    /// Returns the paths into the value and the tags, as the config writes them.
    pub fn value_names(&self) -> Vec<String> {
        self.columns.iter().map(|path| &path.text).chain(&self.tags).cloned().collect()
    }
}

impl Targets {
    pub fn columns(&self) -> Vec<Columns> {
        match self {
            Self::Named(NamedTargets { columns, tags, metadata, .. }) => {
                let paths = columns.iter().map(|path| Columns::Path(Root::Value, path.clone()));
                paths.chain(tags.iter().cloned().map(Columns::Tag)).chain(metadata.columns()).collect()
            }
            Self::AllBut(kept) => vec![Columns::AllBut(Root::Value, kept.clone())],
            Self::AllHeadersBut(kept) => {
                vec![Columns::AllBut(Root::Headers, kept.iter().map(HeaderPattern::path).collect())]
            }
        }
    }

    pub fn are_in_value(&self) -> bool {
        match self {
            Self::Named(named) => !named.columns.is_empty() || !named.tags.is_empty(),
            Self::AllBut(_) => true,
            Self::AllHeadersBut(_) => false,
        }
    }
}
