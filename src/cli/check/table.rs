//! The part of `weir check --online` that looks at the topics of the tables that steps look up.

use super::{Findings, NO_TOPIC, Online};
use crate::config::Config;
use crate::config::findings::{Finding, PathSegment};

/// Prints what each table needs, and returns the problems that would keep records waiting.
pub(super) fn check(config: &Config, online: Online) -> Vec<Finding> {
    let mut findings = Vec::new();
    for table in config.tables.iter().filter(|table| config.dataflow().looks_up(&table.name)) {
        let (name, topic) = (&table.name, &table.topic);
        println!("table {name}\n  needs the topic {topic}, and READ on it for weir's own login");
        if online.lacks(topic) {
            let mut own = Findings::new("table", name);
            let message = format!("table {name} reads the topic {topic}, which does not exist");
            own.add(&[PathSegment::Key("topic")], message, NO_TOPIC);
            findings.extend(own.findings);
        }
    }
    findings
}
