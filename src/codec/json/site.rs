//! What a scan notes of a datum.

use std::ops::Range;

use super::Problem;
use super::embedded::JsonText;
use super::syntax::{head, unquote};
use crate::schema::model::TypeId;

/// What a probe has met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Met {
    /// The value that it wants, and the type that is declared for that.
    Value(Option<TypeId>),
    /// A value that it wants and that another of its sites covers. This one is only counted.
    Covered,
    /// A string, number or boolean where its paths go on.
    Scalar(Option<TypeId>),
    /// A string with JSON text in it where its paths go on, by its index among the scan's texts.
    Text(u32),
    /// A string with JSON text in it that cannot be searched.
    Broken(Problem),
    /// A key that spells a part of the column with dots, as `client.ip` does of `client`.
    Part,
    /// An object that lacks the column's next key, with this many parts of the path behind.
    Vacancy(u32),
    /// A null, or a branch that is no object, on the way to the column, with this many parts of the path behind.
    DeadEnd(u32),
    /// A value on the way to the column that the schema does not allow.
    WrongShape,
    /// No key for one of its paths, in the whole datum.
    Nothing,
}

/// Where in a datum a probe has met something. Keys may repeat, so a column can have several
/// sites in one row: the last one is read, and all are written.
#[derive(Debug, Clone, Copy)]
pub struct Site {
    pub row: u32,
    /// Where the value's key starts, or the value if it has none.
    pub member: u32,
    pub start: u32,
    pub end: u32,
    pub met: Met,
    /// The index of the path or tag that led here. The tags follow the paths.
    pub origin: Option<u32>,
    /// Whether a key on the way here has dots.
    pub is_flat: bool,
}

impl Site {
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn text<'a>(&self, datum: &'a str) -> &'a str {
        &datum[self.range()]
    }

    #[inline]
    pub fn has_key(&self) -> bool {
        self.member != self.start
    }

    /// The key of the value, if it has one. `scratch` holds it if it has escapes.
    pub fn key<'a>(&self, datum: &'a str, scratch: &'a mut String) -> Option<&'a str> {
        if !self.has_key() {
            return None;
        }
        let start = self.member as usize;
        let end = head(datum.as_bytes(), start + 1).ok()?.after_key;
        Some(unquote(&datum[start..end], scratch))
    }
}

/// One datum, or the JSON text of one string, with the sites of one probe in it.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub datum: &'a str,
    pub sites: &'a [Site],
    pub texts: &'a [JsonText],
}

impl<'a> Located<'a> {
    /// The JSON text of a [`Met::Text`].
    pub fn text(&self, index: u32) -> &'a JsonText {
        &self.texts[index as usize]
    }

    /// Whether the probe has found its value, or a null under one of the keys that lead there.
    pub fn has_value_or_null(&self) -> bool {
        self.sites.iter().any(|site| match site.met {
            Met::Value(_) => true,
            Met::Text(index) => site.has_key() && self.text(index).located().has_value_or_null(),
            Met::DeadEnd(_) => site.has_key() && site.text(self.datum) == "null",
            _ => false,
        })
    }

    /// Calls `visit` with the index of a path or tag for each value that it has found, and that is not null.
    pub fn matches(&self, visit: &mut dyn FnMut(usize)) {
        for site in self.sites {
            match (site.met, site.origin) {
                (Met::Text(index), _) => self.text(index).matches(visit),
                (Met::Value(_) | Met::Scalar(_) | Met::Covered, Some(origin)) if site.text(self.datum) != "null" => {
                    visit(origin as usize)
                }
                _ => {}
            }
        }
    }
}
