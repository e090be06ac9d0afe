//! `weir scan`: finds personal data and secrets in topics, and says who gets them.
//!
//! For each topic, `decode` reads a sample, `names` tells columns' names from data, `leaves` lists every text, and
//! `findings` searches those with `detect`. `topic` then runs the sample through the real pipelines, to see what is left.

mod decode;
mod detect;
mod findings;
mod leaves;
mod names;
mod report;
mod suggest;
mod topic;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use clap::Args;

use self::report::TopicReport;
use self::topic::Scanner;
use super::common::{Options, Progress, print, sample};
use crate::config::{Config, TopologyConfig};
use crate::glob::Glob;
use crate::kafka::Admin;

#[derive(Args)]
pub struct Scan {
    /// The topics or views to sample, as names or globs [default: all]
    #[arg(value_name = "TOPIC", value_parser = Glob::parse)]
    topics: Vec<Glob>,
    /// A topic or glob, as the other commands take it; may be repeated
    #[arg(long = "topic", value_name = "TOPIC", value_parser = Glob::parse)]
    more_topics: Vec<Glob>,
    /// How many records to read at each end of a topic
    #[arg(short = 'n', long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// A column that may be exposed, as COLUMN or TOPIC:COLUMN, with globs; may be repeated
    #[arg(long, value_name = "COLUMN", value_parser = Glob::parse)]
    allow: Vec<Glob>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Scan {
    pub async fn run(self, options: &Options) -> Result<()> {
        let config = options.load()?;
        let progress = Progress::start("connecting to the brokers");
        sample::reach(&config.kafka).await?;
        let topics = tokio::task::block_in_place(|| self.topics(&config))?;
        let scanner = Scanner::new(&config, &progress)?;
        let mut reports = Vec::new();
        for (number, topic) in (1..).zip(&topics) {
            progress.set(format!("{topic}: sampling, topic {number} of {}", topics.len()));
            let mut report = scanner.scan(topic, self.limit).await.unwrap_or_else(|error| TopicReport {
                error: Some(format!("{error:#}")),
                ..TopicReport::new(topic, 0)
            });
            for finding in &mut report.findings {
                let column = finding.location.pattern();
                let qualified = format!("{topic}:{column}");
                finding.is_allowed = self.allow.iter().any(|glob| glob.matches(&column) || glob.matches(&qualified));
            }
            report.suggestion = suggest::pipeline(&report, &config);
            report.notes.extend(suggest::for_added(&report));
            if !self.json {
                print(report.text())?;
            }
            reports.push(report);
        }
        drop(progress);
        print(if self.json { report::json(&reports) } else { report::summary(&reports) })?;
        let unread = reports.iter().filter(|report| report.error.is_some()).count();
        ensure!(unread == 0, "{unread} topic(s) could not be scanned");
        let exposed = report::count_exposed(&reports);
        ensure!(exposed == 0, "{exposed} finding(s) are exposed");
        Ok(())
    }

    /// Returns the topics to scan, and the views of other topics. A glob that matches none is an error, so that a typo
    /// cannot pass for a clean scan.
    fn topics(&self, config: &Config) -> Result<BTreeSet<String>> {
        let mut globs: Vec<_> = self.topics.iter().chain(&self.more_topics).cloned().collect();
        if globs.is_empty() {
            globs.push(Glob::parse("*")?);
        }
        let mut existing =
            if globs.iter().all(Glob::is_name) { Vec::new() } else { Admin::new(config)?.topic_names()? };
        let internal = config.topologies.iter().flat_map(|topology| TopologyConfig::internal_topics(&topology.prefix));
        let key_topics = config.keys.iter().filter_map(|key| key.topic.clone());
        let internal: Vec<_> = internal.chain(key_topics).chain([config.lease.topic.clone()]).collect();
        existing.retain(|topic| !internal.contains(topic));
        // A view has no topic of its own until a weir has run.
        existing.extend(config.pipelines.iter().filter(|it| it.view.is_some()).map(|view| view.name.clone()));
        let mut topics = BTreeSet::new();
        for glob in globs {
            if glob.is_name() {
                topics.insert(glob.text);
                continue;
            }
            let may_match = |topic: &str| !topic.starts_with('_') || glob.text.starts_with('_');
            let matching: Vec<_> = existing.iter().filter(|topic| glob.matches(topic) && may_match(topic)).collect();
            ensure!(!matching.is_empty(), "no topic that weir may describe matches {}", glob.text);
            topics.extend(matching.into_iter().cloned());
        }
        let is_covered = |name: &str| config.own_topics.topic_of_view(name).is_some_and(|topic| topics.contains(topic));
        Ok(topics.iter().filter(|name| !is_covered(name)).cloned().collect())
    }
}
