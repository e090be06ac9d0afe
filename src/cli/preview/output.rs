//! Formats what a pipeline would do to records. Nothing in a record can drive the terminal.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::document::problem::printable;
use crate::rewrite::trace::Stop;
use crate::testing::json::Json;

/// A record, and what the pipeline would do to it.
pub struct Entry {
    pub partition: i32,
    pub offset: i64,
    /// The record's rows. Only an Arrow stream has several.
    pub before: Vec<Json>,
    pub after: Vec<Json>,
    pub stop: Option<Stop>,
    /// The topic of the record's dead letter or diverted copy.
    pub side_output_topic: Option<Arc<str>>,
}

impl Entry {
    fn outcome(&self) -> &'static str {
        self.stop.as_ref().map_or("kept", |stop| stop.outcome.name())
    }
}

pub fn json_lines(entries: Vec<Entry>) -> String {
    let line = |entry: Entry| {
        let text = |text: Option<&str>| text.map_or(Json::Null, Json::text);
        let object = Json::object([
            ("partition", Json::number(entry.partition)),
            ("offset", Json::number(entry.offset)),
            ("outcome", Json::text(entry.outcome())),
            ("step", text(entry.stop.as_ref().map(|stop| &*stop.step))),
            ("reason", text(entry.stop.as_ref().map(|stop| &*stop.why))),
            ("to", text(entry.side_output_topic.as_deref())),
            ("before", Json::List(entry.before)),
            ("after", Json::List(entry.after)),
        ]);
        printable(&object.to_string()) + "\n"
    };
    entries.into_iter().map(line).collect()
}

pub fn table(entries: &[Entry]) -> String {
    let mut lines = vec![["PARTITION", "OFFSET", "", "ROW"].map(str::to_owned)];
    let mut counts = BTreeMap::<_, usize>::new();
    for entry in entries {
        let first = lines.len();
        let mut add = |label: &str, text| lines.push([String::new(), String::new(), label.to_owned(), text]);
        for row in &entry.before {
            add("before", row.to_string());
        }
        match &entry.stop {
            Some(Stop { step, why, .. }) => {
                let topic = entry.side_output_topic.as_ref();
                let to = topic.map(|topic| format!("; it would go to {topic}")).unwrap_or_default();
                add(entry.outcome(), format!("step {step}: {why}{to}"));
            }
            None if entry.after == entry.before => add("after", "unchanged".to_owned()),
            None => {
                for row in &entry.after {
                    add("after", row.to_string());
                }
            }
        }
        lines[first][0] = entry.partition.to_string();
        lines[first][1] = entry.offset.to_string();
        *counts.entry(entry.outcome()).or_default() += 1;
    }
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    let [partition_width, offset_width, label_width] = [0, 1, 2].map(width);
    let line = |[partition, offset, label, text]: &[String; 4]| {
        format!("{partition:>partition_width$}  {offset:>offset_width$}  {label:label_width$}  {}\n", printable(text))
    };
    let counts: Vec<_> = counts.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    let table: String = lines.iter().map(line).collect();
    format!("{table}\n{} record(s): {}. Nothing was written.\n", entries.len(), counts.join(", "))
}
