//! The scalars inside a datum, in a form that all formats share.

use arrow::datatypes::i256;

/// A scalar that is not null, with its row and name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Leaf<'a> {
    pub row: u32,
    /// The field or map key that holds it. The items of an array have the array's name.
    pub name: &'a str,
    pub value: Scalar<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar<'a> {
    Boolean(bool),
    /// An integer, or a date or a time in its column's unit.
    Integer(i128),
    Float(f64),
    /// A string without escapes, an enum's symbol or a UUID. It has not been checked for UTF-8.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Decimal {
        unscaled: i256,
        scale: u8,
    },
}
