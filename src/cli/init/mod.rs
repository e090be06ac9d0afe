//! `weir init`: writes a first config.
//!
//! For each topic, `survey` finds the schemas, `columns` lists what they declare, `masks` picks the personal columns,
//! and `draft` makes a pipeline and its tests of them. Nothing is written before all of that has worked.

mod columns;
mod connection;
mod draft;
mod example;
mod files;
pub(super) mod json_keys;
mod masks;
pub(super) mod path;
pub(super) mod personal;
mod schema_file;
mod survey;
pub(super) mod text;
mod types;

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::Args;

use self::connection::{Connection, Settings};
use self::draft::{Draft, TakenNames};
use self::files::Files;
use self::survey::Survey;
use super::common::{DryRunCatalog, Options, config_json_schema, dry_run, print};
use crate::config::Config;
use crate::document::problem::{ConfigError, printable};
use crate::document::{NAME_RULE, is_name};
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::rewrite::Pipelines;
use crate::rewrite::trace::Tracer;

const EDITOR_SCHEMA: &str = "proxy.schema.json";

const STARTER: &str = include_str!("starter.toml");

#[derive(Args)]
pub struct Init {
    /// A topic to write a pipeline and a test for; may be repeated
    #[arg(long = "topic", value_name = "TOPIC", value_delimiter = ',', value_parser = topic_name)]
    topics: Vec<String>,
    #[command(flatten)]
    settings: Settings,
}

fn topic_name(text: &str) -> Result<String, &'static str> {
    if is_name(text) { Ok(text.to_owned()) } else { Err(NAME_RULE) }
}

impl Init {
    pub async fn run(mut self, options: &Options) -> Result<()> {
        let mut seen = HashSet::new();
        self.topics.retain(|topic| seen.insert(topic.clone()));
        let settings = self.settings.tables();
        let config = options.without_file(&settings)?;
        if config.kafka.sasl.is_some() && config.kafka.is_secured_by_properties() {
            let message = "it sets up TLS and the login, and so does --kafka-config".to_owned();
            bail!(ConfigError::about("--workload-identity", message, "remove the security, sasl and ssl settings"));
        }
        let overrides = options.overrides()?;
        let mut files = Files::beside(options.path())?;
        let connection = Connection::new(&config, &overrides, &self.settings, self.topics.is_empty())?;

        let mut text = format!("#:schema {EDITOR_SCHEMA}\n\n{}", connection.text);
        let mut findings = String::new();
        let mut preview = None;
        if self.topics.is_empty() {
            write!(text, "\n{STARTER}")?;
        }
        let registry = config.registry.as_ref().map(|registry| Registry::new(registry, &Metrics::default()));
        let registry = registry.transpose()?;
        let mut names = TakenNames::default();
        let mut catalog = DryRunCatalog::default();
        for topic in &self.topics {
            let survey = Survey::take(topic, &config, registry.as_ref(), &mut catalog).await?;
            let draft = Draft::new(&survey, &mut names, &settings, &overrides)
                .with_context(|| format!("cannot write a pipeline for the topic {topic}"))?;
            write!(text, "\n{}", draft.text)?;
            writeln!(findings, "{topic}: {}", printable(&draft.summary))?;
            if let Some(warning) = try_on_sample(&draft.config, &survey, &mut catalog, registry.as_ref()).await? {
                writeln!(findings, "{topic}: warning: {}", printable(&warning))?;
            }
            preview.get_or_insert_with(|| format!("preview {} --topic {topic}", draft.pipeline));
            for (name, text) in draft.schema_files {
                files.add(&name, text);
            }
        }
        files.add_unless_present(EDITOR_SCHEMA, config_json_schema(&options.extensions));

        let written = files.write(text)?;
        let mut report: String = written.iter().map(|path| format!("Wrote {}\n", path.display())).collect();
        if !findings.is_empty() {
            write!(report, "\n{findings}Names and tags only suggest what is personal, so read the list of columns.\n")?;
        }
        if connection.withholds_secrets {
            report.push_str("\nNo login was written. Pass the same flags again, or fill in the commented lines.\n");
        }
        print(report + &next_commands(options.config.as_deref(), preview.as_deref(), &config))
    }
}

/// Runs the draft's pipeline on the sampled records, and describes those that it would call bad.
async fn try_on_sample(
    config: &Config,
    survey: &Survey,
    catalog: &mut DryRunCatalog,
    registry: Option<&Registry>,
) -> Result<Option<String>> {
    let metrics = Metrics::default();
    let pipelines = Pipelines::new(config, &metrics)?;
    let chain = pipelines.chain_of(pipelines.iter(), &survey.topic.as_str().into(), None);
    let tracer = Tracer::new(chain, &config.limits);
    let mut reasons = Vec::new();
    for sampled in &survey.records {
        if let Some(stop) = dry_run(&tracer, sampled, catalog, registry, &metrics).await?.stop {
            reasons.push(stop.why);
        }
    }
    Ok(reasons.first().map(|first| {
        let count = format!("{} of {} sampled record(s)", reasons.len(), survey.records.len());
        format!("{count} would be bad, and stop a consumer. The first: {first}")
    }))
}

fn next_commands(config_file: Option<&Path>, preview: Option<&str>, config: &Config) -> String {
    let flag = config_file.map(|path| format!(" -c {}", text::shell_word(&path.to_string_lossy()))).unwrap_or_default();
    let serve = format!("serves clients that bootstrap from {}", config.listeners[0].bind);
    let mut commands = vec![
        ("test", "runs the tests in the file"),
        ("check --online", "checks it against the registry and the brokers"),
    ];
    if let Some(preview) = preview {
        commands.push((preview, "shows real records, before and after"));
    }
    commands.push(("run", &serve));
    let rows: Vec<_> =
        commands.iter().map(|(command, does)| vec![format!("weir {command}{flag}"), format!("# {does}")]).collect();
    format!("\nNext:\n{}", text::table("  ", &rows))
}
