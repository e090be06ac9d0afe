//! Runs a `[[test]]`.

use std::collections::BTreeSet;

use super::json::Json;
use super::{Driver, Error, Schema, schema};
use crate::config::Config;
use crate::config::cases::{Case, Input, Subject};

/// The error has a line for each difference.
pub fn run(config: &Config, case: &Case) -> Result<(), Error> {
    let mut driver = match &case.subject {
        Subject::Pipelines(names) => Driver::pipelines(config, &Vec::from_iter(names.iter().map(String::as_str)))?,
        Subject::Topology(name) => Driver::topology(config, name)?,
    };
    driver.topic = case.topic.clone().or(driver.topic);
    driver.log_in(case.principal.as_deref());
    let rows = rows(&case.input)?;
    register(&mut driver, case, &rows)?;
    for (place, row) in &rows {
        driver.send(row).map_err(|why| Error(format!("{place}: {why}")))?;
    }
    driver.finish()?;
    let (errors, mut lines) =
        (error_differences(&case.errors, driver.errors()), driver.differences(&case.expect, case.is_exact)?);
    if errors.is_empty() && lines.is_empty() {
        return Ok(());
    }
    let notes = driver.outcome.notes.iter().filter(|_| !lines.is_empty()).map(|note| format!("note: {note}"));
    let notes: Vec<_> = notes.collect();
    lines.splice(..0, errors);
    Err(Error([lines, notes].concat().join("\n")))
}

/// Each with its place.
fn rows(input: &Input) -> Result<Vec<(String, String)>, Error> {
    let path = match input {
        Input::Rows(rows) => {
            return Ok(rows
                .iter()
                .zip(1..)
                .map(|(row, number)| (format!("input row {number}"), row.clone()))
                .collect());
        }
        Input::File(path) => path,
    };
    let (text, file) = (schema::read(path)?, path.display());
    // An editor or `jq` spreads rows over lines, and may put them in a list.
    let (mut stream, mut rows, mut start, mut line) =
        (serde_json::Deserializer::from_str(&text).into_iter::<serde::de::IgnoredAny>(), Vec::new(), 0, 1);
    while let Some(parsed) = stream.next() {
        parsed.map_err(|error| Error(format!("{file} is not JSON: {error}")))?;
        let own = &text[std::mem::replace(&mut start, stream.byte_offset())..start];
        let row = own.trim_start();
        rows.push((format!("{file}:{}", line + own[..own.len() - row.len()].matches('\n').count()), row.to_owned()));
        line += own.matches('\n').count();
    }
    match &rows[..] {
        [(_, only)] if let Ok(Json::List(items)) = Json::parse(only) => {
            rows =
                items.iter().zip(1..).map(|(row, number)| (format!("{file}, row {number}"), row.to_string())).collect();
        }
        _ => {}
    }
    if rows.is_empty() { Err(Error(format!("{file} has no rows"))) } else { Ok(rows) }
}

fn register(driver: &mut Driver, case: &Case, rows: &[(String, String)]) -> Result<(), Error> {
    // A row that has a mistake is reported when it is sent.
    let sent = rows.iter().filter_map(|(_, row)| driver.topic_of(&Json::parse(row).ok()?).ok());
    let named = case.schema_files.0.iter().filter_map(|(topic, _)| topic.clone());
    for topic in sent.chain(named).chain(driver.source_topics()).collect::<BTreeSet<_>>() {
        match (case.schema_files.get(&topic).map(Schema::load).transpose()?, case.messages.get(&topic)) {
            (Some(schema), Some(message)) => driver.write_with(&topic, &schema.message(message)?)?,
            (Some(schema), None) => driver.write_with(&topic, &schema)?,
            (None, Some(_)) => return Err(Error("`message` picks from a .proto file; set `schema_file`".to_owned())),
            (None, None) => {}
        }
    }
    case.subjects.iter().try_for_each(|(subject, path)| driver.register(subject, &Schema::load(path)?))
}

fn error_differences(expected: &[String], errors: &[String]) -> Vec<String> {
    let line = |index: usize| match (expected.get(index), errors.get(index)) {
        (Some(part), Some(error)) if error.contains(part) => None,
        (Some(part), Some(error)) => Some(format!("expected error {} to say \"{part}\", got: {error}", index + 1)),
        (Some(part), None) if part.is_empty() => Some(format!("expected error {} did not come", index + 1)),
        (Some(part), None) => Some(format!("expected error {} did not come: \"{part}\"", index + 1)),
        (None, error) => Some(format!("an error came that was not expected: {}", error?)),
    };
    (0..expected.len().max(errors.len())).filter_map(line).collect()
}
