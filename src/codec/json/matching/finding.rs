//! The kinds of things that a selector can find in a datum.

use crate::codec::json::text::error::JsonError;
use crate::schema::model::TypeId;

/// The kind of thing that a selector has found at a span.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Finding {
    /// The value that the selector wants, and the type that is declared for it.
    Value(Option<TypeId>),
    /// A value that the selector wants and that another of its spans covers. This one is only counted.
    Covered,
    /// A string, number or boolean where its paths go on.
    Scalar(Option<TypeId>),
    /// A string with JSON text in it where its paths go on, by its index among the scan's texts.
    Text(u32),
    /// A string with JSON text in it that cannot be searched.
    Broken(JsonError),
    /// A key that names a part of the column with dots, as `client.ip` does of `client`.
    Part,
    /// An object that lacks the column's next key, with this many parts of the path behind.
    AbsentKey(u32),
    /// A null, or a branch that is no object, on the path to the column, with this many parts of the path behind.
    DeadEnd(u32),
    /// A value on the path to the column that the schema does not allow, with this many parts of the path behind.
    WrongShape(u32),
    /// The whole datum has no key for one of the selector's paths.
    NoMatch,
}
