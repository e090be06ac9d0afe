//! What a scan has found, as text and as JSON. Nothing here holds a value.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::decode::Encoding;
use super::detect::Kind;
use super::leaves::{Location, Root};
use crate::cli::init::text;
use crate::document::problem::printable;

pub struct Finding {
    pub location: Location,
    pub kind: Kind,
    /// How many sampled records have it.
    pub records: usize,
    /// Whether the topic holds it in the clear. If not, a step on fetch adds it.
    pub is_stored: bool,
    /// Whether a reader that the config does not name gets it in the clear.
    pub is_exposed: bool,
    pub is_allowed: bool,
    pub is_hidden_on_produce: bool,
    pub hidden_from: Vec<String>,
    pub clear_for: Vec<String>,
}

#[derive(Default)]
pub struct TopicReport {
    pub topic: String,
    pub records: usize,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    /// Why the topic could not be read.
    pub error: Option<String>,
    /// The formats of the sampled values.
    pub encodings: BTreeSet<Encoding>,
    /// The names of the sampled headers, but for those that may be data.
    pub header_names: BTreeSet<String>,
    /// A pipeline that hides what is exposed, in TOML.
    pub suggestion: Option<String>,
}

impl Finding {
    /// Returns whether it makes the scan fail.
    pub fn counts(&self) -> bool {
        self.is_exposed && !self.is_allowed
    }

    fn place(&self) -> String {
        match &self.location {
            Location { is_names: false, .. } => self.location.pattern(),
            Location { root: Root::Headers, .. } => "the names of headers".to_owned(),
            Location { root: Root::Value, path, .. } if path.is_empty() => "the keys of the value".to_owned(),
            _ => format!("the keys of {}", self.location.pattern()),
        }
    }

    fn verdict(&self) -> String {
        let mut parts = Vec::new();
        if self.is_exposed {
            let word = if self.is_allowed { "allowed" } else { "EXPOSED" };
            parts.push(format!("{word} to {}", self.clear_for.join(", ")));
        }
        if !self.hidden_from.is_empty() {
            parts.push(format!("hidden from {}", self.hidden_from.join(", ")));
        }
        if !self.is_exposed && !self.clear_for.is_empty() {
            parts.push(format!("clear for {}", self.clear_for.join(", ")));
        }
        if self.is_hidden_on_produce {
            parts.push("hidden on produce, but these records did not pass that pipeline".to_owned());
        }
        parts.join("; ")
    }

    fn json(&self) -> Value {
        json!({
            "column": self.location.pattern(),
            "in": if self.location.is_names { "names" } else { "values" },
            "kind": self.kind,
            "records": self.records,
            "stored": self.is_stored,
            "exposed": self.counts(),
            "allowed": self.is_allowed,
            "hidden_from": self.hidden_from,
            "clear_for": self.clear_for,
            "hidden_on_produce": self.is_hidden_on_produce,
        })
    }
}

impl TopicReport {
    pub fn new(topic: &str, records: usize) -> Self {
        Self { topic: topic.to_owned(), records, ..Self::default() }
    }

    pub fn text(&self) -> String {
        let Self { topic, records, .. } = self;
        if let Some(error) = &self.error {
            return format!("topic {topic}: not scanned: {}\n", printable(error));
        }
        let row = |finding: &Finding| {
            let count = format!("{} of {records}", finding.records);
            vec![finding.place(), finding.kind.label().to_owned(), count, finding.verdict()]
        };
        let outcome = if self.findings.is_empty() { ", nothing found" } else { "" };
        let mut lines = format!("topic {topic}: {records} record(s) sampled{outcome}\n");
        lines += &text::table("  ", &Vec::from_iter(self.findings.iter().map(row)));
        lines.extend(self.notes.iter().map(|note| format!("  note: {}\n", printable(note))));
        lines
    }
}

pub fn count_exposed(reports: &[TopicReport]) -> usize {
    reports.iter().flat_map(|report| &report.findings).filter(|finding| finding.counts()).count()
}

/// Returns what follows the topics' own texts.
pub fn summary(reports: &[TopicReport]) -> String {
    let suggestions: Vec<_> = reports.iter().filter_map(|report| report.suggestion.as_deref()).collect();
    let findings: usize = reports.iter().map(|report| report.findings.len()).sum();
    let mut lines =
        format!("\n{findings} finding(s) in {} topic(s), {} exposed.\n", reports.len(), count_exposed(reports));
    let stored = reports.iter().flat_map(|report| &report.findings).filter(|finding| finding.is_stored).count();
    if stored > 0 {
        let share = if stored == findings { "all".to_owned() } else { stored.to_string() };
        lines += &format!("A reader that goes straight to the brokers gets {share} of them.\n");
    }
    if !suggestions.is_empty() {
        lines += "\nTo hide what is exposed, add this before the config's other fetch pipelines:\n\n";
    }
    lines + &suggestions.join("\n")
}

pub fn json(reports: &[TopicReport]) -> String {
    let topic = |report: &TopicReport| {
        json!({
            "topic": report.topic,
            "records": report.records,
            "findings": Vec::from_iter(report.findings.iter().map(Finding::json)),
            "suggestion": report.suggestion,
            "notes": report.notes,
            "error": report.error,
        })
    };
    format!("{:#}\n", json!({ "exposed": count_exposed(reports), "topics": Vec::from_iter(reports.iter().map(topic)) }))
}
