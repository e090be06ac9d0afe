//! JSON that keeps what a record can hold and `serde_json` would lose: every digit, and repeated keys.

use std::fmt;

use crate::codec::json::{items, members, to_strict_json};

#[derive(Debug, Clone, PartialEq)]
pub enum Json {
    Null,
    Boolean(bool),
    /// A number, as it is written.
    Number(String),
    Text(String),
    List(Vec<Json>),
    Object(Vec<(String, Json)>),
}

impl Json {
    pub fn parse(text: &str) -> Result<Self, String> {
        // This also bounds how deep it nests.
        serde_json::from_str::<serde_json::Value>(&to_strict_json(text))
            .map_err(|error| format!("it is not JSON: {error}"))?;
        Ok(Self::of_valid(text.trim_start_matches('\u{feff}').trim()))
    }

    fn of_valid(text: &str) -> Self {
        match text.as_bytes().first() {
            Some(b'{') => Self::Object(members(text).map(|(key, value)| (key.into(), Self::of_valid(value))).collect()),
            Some(b'[') => Self::List(items(text).map(Self::of_valid).collect()),
            Some(b'"') => Self::Text(serde_json::from_str(text).unwrap_or_default()),
            Some(b't' | b'f') => Self::Boolean(text == "true"),
            Some(b'n') | None => Self::Null,
            Some(_) => Self::Number(text.to_owned()),
        }
    }

    pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Object(members.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
    }

    pub fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }

    pub fn number(number: impl Into<i64>) -> Self {
        Self::Number(number.into().to_string())
    }

    /// Returns the last member of that name.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Object(members) = self else { return None };
        members.iter().rfind(|(own, _)| own == key).map(|(_, value)| value)
    }

    pub fn remove(&mut self, key: &str) -> Option<Self> {
        let Self::Object(members) = self else { return None };
        members.extract_if(.., |(own, _)| own == key).last().map(|(_, value)| value)
    }
}

/// Returns what all forms of a number have in common: its sign, its significant digits, and the power of ten of the
/// last.
pub fn canonical(number: &str) -> (bool, String, i64) {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let shortened = digits.trim_end_matches('0');
    let exponent = exponent.parse().unwrap_or(i64::MIN);
    let shift = (digits.len() - shortened.len()) as i64 - fraction.len() as i64;
    match shortened.trim_start_matches(['-', '0']) {
        "" => (false, String::new(), 0),
        significant => (number.starts_with('-'), significant.to_owned(), exponent.saturating_add(shift)),
    }
}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let quoted = |text: &str| serde_json::Value::from(text);
        let comma = |index| if index == 0 { "" } else { "," };
        match self {
            Self::Null => formatter.write_str("null"),
            Self::Boolean(flag) => write!(formatter, "{flag}"),
            Self::Number(number) => formatter.write_str(number),
            Self::Text(text) => write!(formatter, "{}", quoted(text)),
            Self::List(items) => {
                formatter.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(formatter, "{}{item}", comma(index))?;
                }
                formatter.write_str("]")
            }
            Self::Object(members) => {
                formatter.write_str("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    write!(formatter, "{}{}:{value}", comma(index), quoted(key))?;
                }
                formatter.write_str("}")
            }
        }
    }
}
