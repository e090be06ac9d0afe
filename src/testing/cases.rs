//! Runs a `[[test]]`.

use std::collections::BTreeSet;
use std::path::Path;

use super::json::Json;
use super::{Driver, Error, Schema, schema};
use crate::config::Config;
use crate::config::cases::{Case, Input, Subject};

/// Runs a test case. The error has a line for each difference.
pub fn run(config: &Config, case: &Case) -> Result<(), Error> {
    let mut driver = match &case.subject {
        Subject::Pipelines(names) => Driver::pipelines(config, &Vec::from_iter(names.iter().map(String::as_str)))?,
        Subject::Topology(name) => Driver::topology(config, name)?,
    };
    driver.topic = case.topic.clone().or(driver.topic);
    driver.log_in(case.principal.as_deref());
    let rows = input_rows(&case.input)?;
    register_schemas(&mut driver, case, &rows)?;
    for row in &rows {
        driver.send(&row.json).map_err(|why| Error(format!("{}: {why}", row.location)))?;
    }
    driver.finish()?;
    let errors = error_differences(&case.errors, driver.errors());
    let differences = driver.differences(&case.expect, case.is_exact)?;
    if errors.is_empty() && differences.is_empty() {
        return Ok(());
    }
    let mut lines = errors;
    if !differences.is_empty() {
        lines.extend(differences);
        lines.extend(driver.outcome.notes.iter().map(|note| format!("note: {note}")));
    }
    Err(Error(lines.join("\n")))
}

struct InputRow {
    /// Where the row stands, for messages.
    location: String,
    json: String,
}

fn input_rows(input: &Input) -> Result<Vec<InputRow>, Error> {
    match input {
        Input::Rows(rows) => {
            let numbered = |(json, number): (&String, usize)| InputRow {
                location: format!("input row {number}"),
                json: json.clone(),
            };
            Ok(rows.iter().zip(1..).map(numbered).collect())
        }
        Input::File(path) => read_rows(path),
    }
}

/// Reads the rows of a file. An editor or `jq` spreads rows over lines, and may put them in a list.
fn read_rows(path: &Path) -> Result<Vec<InputRow>, Error> {
    let text = schema::read(path)?;
    let file = path.display();
    let mut stream = serde_json::Deserializer::from_str(&text).into_iter::<serde::de::IgnoredAny>();
    let mut rows = Vec::new();
    let mut start = 0;
    let mut line = 1;
    while let Some(parsed) = stream.next() {
        parsed.map_err(|error| Error(format!("{file} is not JSON: {error}")))?;
        let end = stream.byte_offset();
        let json = text[start..end].trim_start();
        let whitespace = &text[start..end - json.len()];
        line += whitespace.matches('\n').count();
        rows.push(InputRow { location: format!("{file}:{line}"), json: json.to_owned() });
        line += json.matches('\n').count();
        start = end;
    }
    if let [only] = &rows[..]
        && let Ok(Json::List(items)) = Json::parse(&only.json)
    {
        let numbered = |(row, number): (&Json, usize)| InputRow {
            location: format!("{file}, row {number}"),
            json: row.to_string(),
        };
        rows = items.iter().zip(1..).map(numbered).collect();
    }
    if rows.is_empty() { Err(Error(format!("{file} has no rows"))) } else { Ok(rows) }
}

fn register_schemas(driver: &mut Driver, case: &Case, rows: &[InputRow]) -> Result<(), Error> {
    // A row that has a mistake is reported when it is sent.
    let sent = rows.iter().filter_map(|row| driver.topic_of(&Json::parse(&row.json).ok()?).ok());
    let named = case.schema_files.0.iter().filter_map(|(topic, _)| topic.clone());
    for topic in sent.chain(named).chain(driver.source_topics()).collect::<BTreeSet<_>>() {
        match (case.schema_files.get(&topic).map(Schema::load).transpose()?, case.messages.get(&topic)) {
            (Some(schema), Some(message)) => driver.write_with(&topic, &schema.message(message)?)?,
            (Some(schema), None) => driver.write_with(&topic, &schema)?,
            (None, Some(_)) => return Err(Error("`message` picks from a .proto file; set `schema_file`".to_owned())),
            (None, None) => {}
        }
    }
    for (subject, path) in &case.subjects {
        driver.register(subject, &Schema::load(path)?)?;
    }
    Ok(())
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
