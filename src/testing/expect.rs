//! Parses the rows that a test expects.

use super::json::Json;
use super::{Error, encode};

/// Returns a row's `__topic`, if it has one.
pub fn named_topic(row: &Json) -> Result<Option<&str>, Error> {
    match row.get("__topic") {
        Some(Json::Text(topic)) => Ok(Some(topic)),
        Some(_) => Err(Error("`__topic` must be a string".to_owned())),
        None => Ok(None),
    }
}

/// Returns an expected row's topic, and the row formatted as decoded rows are.
pub fn parse_expected_row(row: &str, default_topic: Option<&str>) -> Result<(String, Json), Error> {
    let mut row = Json::parse(row).map_err(Error)?;
    let topic = named_topic(&row)?.or(default_topic);
    let topic = topic.ok_or_else(|| Error("it needs a `__topic`".to_owned()))?.to_owned();
    let timestamp = row.remove("__timestamp").as_ref().map(encode::timestamp).transpose().map_err(Error)?;
    row.remove("__topic");
    let mut members = match row {
        Json::Object(members) => members,
        value => vec![("__value".to_owned(), value)],
    };
    if let Some(timestamp) = timestamp {
        members.push(("__timestamp".to_owned(), Json::number(timestamp)));
    }
    Ok((topic, Json::Object(members)))
}
