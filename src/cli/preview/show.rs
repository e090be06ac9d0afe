//! Prints what a pipeline would do to records, with nothing in them able to drive the terminal.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::document::problem::printable;
use crate::pipeline::trace::Stop;
use crate::testing::json::Json;

pub struct Entry {
    pub partition: i32,
    pub offset: i64,
    /// Only an Arrow stream has several rows.
    pub before: Vec<Json>,
    pub after: Vec<Json>,
    pub stop: Option<Stop>,
    /// The topic of its dead letter or diverted copy.
    pub to: Option<Arc<str>>,
}

impl Entry {
    fn outcome(&self) -> &'static str {
        self.stop.as_ref().map_or("kept", |stop| stop.outcome.name())
    }
}

pub fn lines(entries: Vec<Entry>) -> String {
    let line = |entry: Entry| {
        let text = |text: Option<&str>| text.map_or(Json::Null, Json::text);
        let object = Json::object([
            ("partition", Json::number(entry.partition)),
            ("offset", Json::number(entry.offset)),
            ("outcome", Json::text(entry.outcome())),
            ("step", text(entry.stop.as_ref().map(|stop| &*stop.step))),
            ("reason", text(entry.stop.as_ref().map(|stop| &*stop.why))),
            ("to", text(entry.to.as_deref())),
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
        entry.before.iter().for_each(|row| add("before", row.to_string()));
        match &entry.stop {
            Some(Stop { step, why, .. }) => {
                let to = entry.to.as_ref().map(|topic| format!("; it would go to {topic}")).unwrap_or_default();
                add(entry.outcome(), format!("step {step}: {why}{to}"));
            }
            None if entry.after == entry.before => add("after", "unchanged".to_owned()),
            None => entry.after.iter().for_each(|row| add("after", row.to_string())),
        }
        (lines[first][0], lines[first][1]) = (entry.partition.to_string(), entry.offset.to_string());
        *counts.entry(entry.outcome()).or_default() += 1;
    }
    let [first, second, third] = [0, 1, 2].map(|column| lines.iter().map(|line| line[column].len()).max().unwrap_or(0));
    let line = |[partition, offset, label, text]: &[String; 4]| {
        format!("{partition:>first$}  {offset:>second$}  {label:third$}  {}\n", printable(text))
    };
    let counts: Vec<_> = counts.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    let table: String = lines.iter().map(line).collect();
    format!("{table}\n{} record(s): {}. Nothing was written.\n", entries.len(), counts.join(", "))
}
