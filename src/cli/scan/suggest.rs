//! Writes the pipeline that hides what a topic exposes.

use std::collections::BTreeSet;

use super::decode::Encoding;
use super::leaves::{Location, Root};
use super::report::TopicReport;
use crate::cli::init::text::{list, string};
use crate::config::Config;

/// Returns a fetch pipeline in TOML, so that a wrong guess destroys no data. Returns `None` if nothing is exposed.
pub fn pipeline(report: &TopicReport, config: &Config) -> Option<String> {
    let exposed = report.findings.iter().filter(|it| it.counts() && it.is_stored);
    let exposed: Vec<_> = exposed.map(|it| &it.location).collect();
    let mut masked = BTreeSet::new();
    let mut dropped = BTreeSet::new();
    let mut steps = BTreeSet::new();
    for location in &exposed {
        match location {
            Location { is_names: false, .. } => masked.insert(location.pattern()),
            // No mask changes a name, so what has the name must go.
            Location { root: Root::Headers, .. } => {
                let kept: Vec<_> = report.header_names.iter().map(|name| globset::escape(name)).collect();
                steps.insert(format!("{{ select_headers = {} }},", list(&kept)))
            }
            Location { root: Root::Key, .. } => dropped.insert("__key".to_owned()),
            Location { path, .. } if path.is_empty() => {
                steps.insert("{ select = [] }, # list the columns to keep, as the value's own keys are data".to_owned())
            }
            _ => dropped.insert(location.pattern()),
        };
    }
    let hiding = [("mask", masked), ("drop", dropped)].into_iter().filter(|(_, columns)| !columns.is_empty());
    let hiding = hiding.map(|(step, columns)| {
        format!("{{ {step} = {{ columns = {}, optional = true }} }},", list(&Vec::from_iter(columns)))
    });
    let steps: String = hiding.chain(steps).map(|step| format!("  {step}\n")).collect();

    let mut name = format!("hide-{}", report.topic);
    while config.pipelines.iter().any(|pipeline| pipeline.name == name) {
        name += "-more";
    }
    let formats: Vec<_> = report.encodings.iter().map(|encoding| encoding.name().to_owned()).collect();
    let is_default = report.encodings.iter().all(|encoding| *encoding == Encoding::Registry);
    let input = if is_default { String::new() } else { format!("input = {{ format = {} }}\n", list(&formats)) };
    let head =
        format!("[[pipeline]]\nname = {}\non = \"fetch\"\ntopics = [{}]\n", string(&name), string(&report.topic));
    (!exposed.is_empty()).then(|| format!("{head}{input}steps = [\n{steps}]\n"))
}

/// Returns the remedy for what a step adds in the clear. A pipeline that runs first would not find it.
pub fn for_added(report: &TopicReport) -> Option<String> {
    let added = report.findings.iter().filter(|it| it.counts() && !it.is_stored);
    let columns = Vec::from_iter(BTreeSet::from_iter(added.map(|it| it.location.pattern())));
    let step = format!("{{ mask = {{ columns = {} }} }}", list(&columns));
    let remedy = format!("name the `principals` that get that step, or add {step} after it");
    (!columns.is_empty()).then(|| format!("a decrypt or a lookup exposes what the topic does not show; {remedy}"))
}
