//! `weir check`.

mod exposure;
mod input;
mod pipeline;
mod rules;
mod table;
mod topology;
mod view;

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;

use crate::cli::common::Options;
use crate::config::findings::{self, Finding, PathSegment};
use crate::config::{Config, Hashes};
use crate::engine::OutputSchema;
use crate::engine::config::{OutputConfig, Register};
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::rewrite::Pipelines;
use crate::schema::{Lookup, LookupResult};

const BROKER_TIMEOUT: Duration = Duration::from_secs(5);

const MAKES_RECORDS_BAD: &str = "as it is, this would make every such record bad";
const REFUSED_SCHEMA: &str = "change the steps, the subject or its compatibility, or register the schema printed above";
const NO_TOPIC: &str = "create it";

#[derive(Args)]
pub struct Check {
    /// Also plan each pipeline and topology against its topics' latest schemas, check the output schemas, and list the topics and ACLs needed
    #[arg(long)]
    online: bool,
}

/// The registry and the topics that `--online` checks against.
#[derive(Clone, Copy)]
struct Online<'a> {
    registry: Option<&'a Registry>,
    topics: Option<&'a BTreeSet<String>>,
}

impl Online<'_> {
    fn lacks(&self, topic: &str) -> bool {
        self.topics.is_some_and(|topics| !topics.contains(topic))
    }
}

/// The problems of one pipeline, view or topology.
struct Findings {
    table: [PathSegment; 2],
    findings: Vec<Finding>,
}

impl Findings {
    fn new(key: &'static str, name: &str) -> Self {
        Self { table: [PathSegment::Key(key), PathSegment::Named(name.to_owned())], findings: Vec::new() }
    }

    fn add(&mut self, path: &[PathSegment], message: String, remedy: &'static str) {
        self.findings.push(Finding { path: [&self.table, path].concat(), message, remedy });
    }
}

impl Check {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let config = options.load()?;
        let metrics = Metrics::default();
        let pipelines = Pipelines::new(&config, &metrics)?;
        let mut found = Vec::new();
        let connector = crate::kafka::Connector::new(&config.kafka)?;
        let registry = config.registry.as_ref().filter(|_| self.online);
        let registry = registry.map(|registry| Registry::new(registry, &metrics)).transpose()?;
        let topics = self.online.then(|| existing_topics(&config)).and_then(|listed| {
            listed.inspect_err(|cause| println!("warning: the cluster's topics cannot be listed: {cause}")).ok()
        });
        let online = self.online.then_some(Online { registry: registry.as_ref(), topics: topics.as_ref() });
        for (index, each) in pipelines.iter().enumerate() {
            let mut own = Findings::new(each.config.owner().kind(), &each.config.name);
            pipeline::check(&config, index, &pipelines, online, &mut own).await?;
            found.extend(own.findings);
        }
        for each in &config.topologies {
            let mut own = Findings::new("topology", &each.name);
            topology::check(&config, each, &pipelines, online, &mut own).await?;
            found.extend(own.findings);
        }
        if let Some(online) = online {
            found.extend(view::check(&config, &connector).await);
            found.extend(table::check(&config, online));
            exposure::print(&config, &pipelines, online).await?;
        }
        if let Some(error) = findings::report(options.path(), &options.overrides()?, found) {
            return Err(error.into());
        }
        print_included(&config);
        let views = config.pipelines.iter().filter(|pipeline| pipeline.view.is_some()).count();
        println!(
            "The config is valid: {} listener(s), {} pipeline(s), {}{} topology(ies), {} test(s).",
            config.listeners.len(),
            config.pipelines.len() - views,
            if views > 0 { format!("{views} view(s), ") } else { String::new() },
            config.topologies.len(),
            config.cases.len()
        );
        Ok(())
    }
}

/// Prints the included files in their order, and the hashes that the metrics show for this config.
fn print_included(config: &Config) {
    for file in &config.sources.texts.included {
        println!("includes {}{}", file.path.display(), if file.is_policy { ", as policy" } else { "" });
    }
    if let Hashes { config, policy: Some(policy) } = config.sources.hashes() {
        println!("the policy's hash is {policy}, and the whole config's is {config}");
    }
}

/// Prints an output schema and how it compares with its subject's, and returns its problems. It registers nothing.
async fn check_derived(
    output: &OutputConfig,
    derived: &OutputSchema,
    registry: &Registry,
) -> anyhow::Result<Vec<String>> {
    let OutputSchema { subject, schema, source, .. } = derived;
    println!("    the output schema, of type {}, for the subject {subject}:", source.format.name());
    for line in source.text.lines() {
        println!("      {line}");
    }
    if let Some(rule_set) = &source.rule_set {
        println!("    with the rules {rule_set}");
    }
    if let LookupResult::Found(registered) =
        registry.fetch(&Lookup::Version(source.clone(), subject.as_str().into())).await?
    {
        println!("    it is registered already");
        return Ok(derived.refusal(&registered).iter().map(ToString::to_string).collect());
    }
    if output.register == Register::Lookup {
        return Ok(vec![format!("the output schema is not registered under {subject}, and register is \"lookup\"")]);
    }
    if let LookupResult::Found(registered) = registry.preview(source, subject, u32::MAX).await?
        && let Some(refusal) = derived.refusal(&registered)
    {
        return Ok(vec![format!("a new version of {subject} inherits rules, so {refusal}")]);
    }
    let Some(compatibility) = registry.compatibility(subject, schema).await? else {
        println!("    it will be the subject's first version");
        return Ok(Vec::new());
    };
    for (direction, reasons) in [("backward", &compatibility.backward), ("forward", &compatibility.forward)] {
        println!("    {direction} compatible: {}", if reasons.is_empty() { "yes" } else { "no" });
        for reason in reasons {
            println!("      {reason}");
        }
    }
    if output.subject_strategy.is_own() {
        return Ok(Vec::new());
    }
    let refusal = |reason| format!("{subject} asks for {} compatibility, but {reason}", compatibility.level);
    Ok(compatibility.violations().into_iter().map(refusal).collect())
}

fn existing_topics(config: &Config) -> anyhow::Result<BTreeSet<String>> {
    Ok(BTreeSet::from_iter(crate::kafka::list_topics(config, BROKER_TIMEOUT)?))
}
