//! What each kind of step reads, writes, hides and drops. All else that weir needs to know of a step follows from it.

use weir_sql::{Expression, Input};

use super::columns::{Column, Columns, Root};
use super::{
    Action, CipherConfig, CipherWay, HeaderPattern, MaskConfig, MaskTarget, MaskWith, Metadata, MetadataPaths,
};
use crate::path::Pattern;

/// A step's effects. Nothing here has a default, so a new step must state each of them.
pub struct Effects<'a> {
    pub reads: Reads<'a>,
    pub writes: Writes<'a>,
    pub hides: Option<Hiding<'a>>,
    pub drops: Drops<'a>,
}

/// What a step reads, beside what it writes from and what it hides.
pub enum Reads<'a> {
    Nothing,
    WholeValue,
    Condition(&'a Expression),
}

pub enum Writes<'a> {
    Nothing,
    Columns(&'a [(Vec<String>, Expression)]),
    Headers(&'a [(String, Expression)]),
    /// The plaintext of these, in their place.
    Plaintext(Targets<'a>),
}

/// Which good records a step takes out of its pipeline.
pub enum Drops<'a> {
    None,
    Filtered,
    DivertedTo(&'a str),
}

pub struct Hiding<'a> {
    pub targets: Targets<'a>,
    pub method: Method,
    /// Where a hidden value may stay. `None` for a step that is not held to the key and headers.
    pub allow_clear: Option<&'a MetadataPaths>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// `kept` characters stay in the clear.
    Mask {
        kept: usize,
    },
    Encrypt,
    Remove,
}

#[derive(Clone, Copy)]
pub enum Targets<'a> {
    Named { columns: &'a [Pattern], tags: &'a [String], metadata: &'a MetadataPaths, optional: bool },
    AllBut(&'a [Pattern]),
    AllHeadersBut(&'a [HeaderPattern]),
}

impl Targets<'_> {
    pub fn columns(self) -> Vec<Columns> {
        match self {
            Self::Named { columns, tags, metadata, .. } => {
                let paths = columns.iter().map(|path| Columns::Path(Root::Value, path.clone()));
                paths.chain(tags.iter().cloned().map(Columns::Tag)).chain(metadata.columns()).collect()
            }
            Self::AllBut(kept) => vec![Columns::AllBut(Root::Value, kept.to_vec())],
            Self::AllHeadersBut(kept) => {
                vec![Columns::AllBut(Root::Headers, kept.iter().map(HeaderPattern::path).collect())]
            }
        }
    }

    fn are_in_value(self) -> bool {
        match self {
            Self::Named { columns, tags, .. } => !columns.is_empty() || !tags.is_empty(),
            Self::AllBut(_) => true,
            Self::AllHeadersBut(_) => false,
        }
    }
}

impl<'a> Effects<'a> {
    /// The columns and headers that it sets from expressions.
    pub fn assignments(&self) -> Vec<(Column, &'a Expression)> {
        match self.writes {
            Writes::Columns(columns) => {
                columns.iter().map(|(names, value)| (Column::new(Root::Value, names), value)).collect()
            }
            Writes::Headers(headers) => headers.iter().map(|(name, value)| (Column::header(name), value)).collect(),
            Writes::Nothing | Writes::Plaintext(_) => Vec::new(),
        }
    }

    /// All that it hides, decrypts or sets.
    pub fn changed(&self) -> Vec<Columns> {
        let assigned = self.assignments().into_iter().map(|(column, _)| Columns::only(&column));
        self.targets().into_iter().flat_map(Targets::columns).chain(assigned).collect()
    }

    /// What it hides or decrypts.
    #[inline]
    fn targets(&self) -> Option<Targets<'a>> {
        match self.writes {
            Writes::Plaintext(targets) => Some(targets),
            _ => self.hides.as_ref().map(|hiding| hiding.targets),
        }
    }
}

impl Action {
    #[inline]
    pub fn effects(&self) -> Effects<'_> {
        let judging = |condition, drops| Effects {
            reads: Reads::Condition(condition),
            writes: Writes::Nothing,
            hides: None,
            drops,
        };
        let writing = |writes| Effects { reads: Reads::Nothing, writes, hides: None, drops: Drops::None };
        let hiding = |targets, method, allow_clear| Effects {
            reads: Reads::Nothing,
            writes: Writes::Nothing,
            hides: Some(Hiding { targets, method, allow_clear }),
            drops: Drops::None,
        };
        match self {
            Self::Validate => {
                Effects { reads: Reads::WholeValue, writes: Writes::Nothing, hides: None, drops: Drops::None }
            }
            Self::Require(condition) => judging(condition, Drops::None),
            Self::Filter(condition) => judging(condition, Drops::Filtered),
            Self::Divert { when, topic } => judging(when, Drops::DivertedTo(topic)),
            Self::WithColumns(columns) => writing(Writes::Columns(columns)),
            Self::SetHeaders(headers) => writing(Writes::Headers(headers)),
            Self::SelectHeaders(kept) => hiding(Targets::AllHeadersBut(kept), Method::Remove, None),
            Self::Select(kept) => hiding(Targets::AllBut(kept), Method::Remove, None),
            Self::Drop { columns, tags, optional, metadata, allow_clear } => {
                let targets = Targets::Named { columns, tags, metadata, optional: *optional };
                hiding(targets, Method::Remove, Some(allow_clear))
            }
            Self::Mask(MaskConfig { target, with, optional, metadata, allow_clear }) => {
                let targets = match target {
                    MaskTarget::Named { columns, tags } => {
                        Targets::Named { columns, tags, metadata, optional: *optional }
                    }
                    MaskTarget::Except(kept) => Targets::AllBut(kept),
                };
                let kept = match with {
                    MaskWith::Stars { keep_first, keep_last } => keep_first.saturating_add(*keep_last),
                    MaskWith::Null | MaskWith::Hmac(_) => 0,
                };
                hiding(targets, Method::Mask { kept }, Some(allow_clear))
            }
            Self::Cipher(CipherConfig { way, columns, tags, optional, metadata, allow_clear, .. }) => {
                let targets = Targets::Named { columns, tags, metadata, optional: *optional };
                match way {
                    CipherWay::Encrypt => hiding(targets, Method::Encrypt, Some(allow_clear)),
                    CipherWay::Decrypt { .. } => writing(Writes::Plaintext(targets)),
                }
            }
        }
    }

    pub fn expressions(&self) -> Vec<&Expression> {
        let effects = self.effects();
        let mut expressions: Vec<_> = match effects.writes {
            Writes::Columns(columns) => columns.iter().map(|(_, value)| value).collect(),
            Writes::Headers(headers) => headers.iter().map(|(_, value)| value).collect(),
            Writes::Nothing | Writes::Plaintext(_) => Vec::new(),
        };
        if let Reads::Condition(condition) = effects.reads {
            expressions.push(condition);
        }
        expressions
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.expressions().into_iter().flat_map(Expression::inputs)
    }

    pub fn reads_value(&self) -> bool {
        let effects = self.effects();
        matches!(effects.reads, Reads::WholeValue)
            || matches!(effects.writes, Writes::Columns(_))
            || effects.targets().is_some_and(Targets::are_in_value)
            || self.inputs().any(|input| Metadata::of(input).is_none())
    }

    /// Whether it removes columns of the value.
    pub fn removes(&self) -> bool {
        self.effects().hides.is_some_and(|hiding| hiding.method == Method::Remove && hiding.targets.are_in_value())
    }

    /// Whether a value may leave it under another schema than it came with.
    pub fn may_reshape(&self) -> bool {
        self.removes() || matches!(self.effects().writes, Writes::Columns(_))
    }

    #[inline]
    pub fn decrypts(&self) -> bool {
        matches!(self.effects().writes, Writes::Plaintext(_))
    }

    /// Whether it is a `mask`, `drop` or `encrypt`, whose values may not stay in the key or a header.
    pub fn hides_values(&self) -> bool {
        self.allow_clear().is_some()
    }

    /// Where a value that it hides may stay. `None` unless it hides values.
    pub fn allow_clear(&self) -> Option<&MetadataPaths> {
        self.effects().hides?.allow_clear
    }

    /// What it hides or decrypts in the key and headers, if anything.
    pub fn metadata(&self) -> Option<&MetadataPaths> {
        let Targets::Named { metadata, .. } = self.effects().targets()? else { return None };
        Some(metadata).filter(|paths| !paths.is_empty())
    }

    /// The paths and tags by which it picks the columns of the value that it hides or decrypts.
    pub fn named_columns(&self) -> Option<(&[Pattern], &[String])> {
        let Targets::Named { columns, tags, .. } = self.effects().targets()? else { return None };
        Some((columns, tags))
    }

    /// Whether a record may lack the columns that it names.
    pub fn is_optional(&self) -> bool {
        matches!(self.effects().targets(), Some(Targets::Named { optional: true, .. }))
    }
}
