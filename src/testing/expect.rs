//! Holds what has come out of a driver against the rows that a test expects.

use std::collections::BTreeMap;

use super::compare::{Rules, differences};
use super::driver::{Run, named_topic};
use super::json::Json;
use super::{Driver, Error, encode};

impl Driver {
    /// Fails with the differences unless these rows, and no others, have come out.
    ///
    /// Fields that a row does not name are not compared. A row's `__topic` is by default the input's, or a topology's
    /// first sink. Dead letters count only if a row names their topic. A topology's rows may come in any order.
    pub fn expect(&self, rows: &[impl AsRef<str>]) -> Result<(), Error> {
        let lines = self.differences(rows, false)?;
        if lines.is_empty() { Ok(()) } else { Err(Error([lines, self.outcome.notes.clone()].concat().join("\n"))) }
    }

    pub(super) fn differences(&self, rows: &[impl AsRef<str>], is_exact: bool) -> Result<Vec<String>, Error> {
        let (usual, letters): (_, Vec<_>) = match &self.run {
            Run::Pipelines(run) => {
                let letters = run.tested.iter().filter_map(|pipeline| pipeline.config.dead_letter_topic.as_deref());
                (self.topic.as_deref(), letters.collect())
            }
            Run::Topology(run) => (run.config.sink_topics().next(), Vec::from_iter(run.config.letter_topic())),
        };
        let written =
            self.outcome.records.iter().map(|(topic, _)| topic).filter(|topic| !letters.contains(&topic.as_str()));
        let mut expected: BTreeMap<_, _> = written.map(|topic| (topic.clone(), Vec::new())).collect();
        for (row, number) in rows.iter().zip(1..) {
            let (topic, row) =
                expectation(row.as_ref(), usual).map_err(|why| Error(format!("expected row {number}: {why}")))?;
            expected.entry(topic).or_default().push((number, row));
        }
        let rules = Rules { is_exact, is_ordered: matches!(self.run, Run::Pipelines(_)) };
        let lines = expected.iter().flat_map(|(topic, rows)| {
            let is_usual = Some(topic.as_str()) == usual;
            let place = move |line: String| {
                if is_usual || line.starts_with(' ') { line } else { format!("on {topic}, {line}") }
            };
            differences(rows, &self.decoded(topic), rules).into_iter().map(place)
        });
        Ok(lines.collect())
    }
}

/// Its topic, and the row spelt as decoded ones are.
fn expectation(row: &str, usual: Option<&str>) -> Result<(String, Json), Error> {
    let mut row = Json::parse(row).map_err(Error)?;
    let topic = named_topic(&row)?.or(usual).ok_or_else(|| Error("it needs a `__topic`".to_owned()))?.to_owned();
    let timestamp = row.remove("__timestamp").as_ref().map(encode::timestamp).transpose().map_err(Error)?;
    row.remove("__topic");
    let mut members = match row {
        Json::Object(members) => members,
        value => vec![("__value".to_owned(), value)],
    };
    members.extend(timestamp.map(|time| ("__timestamp".to_owned(), Json::number(time))));
    Ok((topic, Json::Object(members)))
}
