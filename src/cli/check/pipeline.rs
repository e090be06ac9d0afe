//! The part of `weir check` for one pipeline.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;

use super::{Findings, MAKES_RECORDS_BAD, NO_TOPIC, Online, REFUSED_SCHEMA, check_derived, rules};
use crate::cli::common::{DryRunCatalog, REGISTRY_UNAVAILABLE};
use crate::config::findings::PathSegment;
use crate::config::{Config, Direction};
use crate::engine::Description;
use crate::engine::config::Register;
use crate::engine::effects::Effects;
use crate::engine::step::ColumnNotes;
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::rewrite::{Pipeline, Pipelines};
use crate::steps::validate::Validate;

/// Checks a pipeline. Offline, only columns that a schema file declares can be checked. Online, it also prints what the
/// pipeline does.
pub(super) async fn check(
    config: &Config,
    pipeline: &Arc<Pipeline>,
    all: &Pipelines,
    online: Option<Online<'_>>,
    found: &mut Findings,
) -> anyhow::Result<()> {
    let own = &pipeline.config;
    let name = format!("{} {}", own.owner().kind(), own.name);
    let Some(online) = online else { return check_steps(config, pipeline, None, None, found).await };
    println!("{name}, on {}", own.direction);
    let matched = online.topics.into_iter().flatten().filter(|topic| all.has_topic(pipeline, topic));
    let topics = own.topic_names().chain(matched.map(String::as_str));
    let topics: BTreeSet<_> = topics.map(|topic| all.topic_of_view(topic).unwrap_or(topic)).collect();
    if topics.is_empty() {
        println!("  warning: no topic matches it, so no column is checked");
    }
    for topic in topics {
        check_steps(config, pipeline, Some(topic), online.registry, found).await?;
        if online.lacks(topic) {
            println!("  topic {topic}: warning: it does not exist yet");
        }
        let description = describe(pipeline, topic, online.registry).await?;
        print_columns(pipeline, topic, &description);
        let Some(registry) = online.registry else { continue };
        for notes in &description.rules {
            for problem in rules::check(&own.input, topic, notes, registry).await {
                found.add(&path_to_step(notes.step), format!("{name} on topic {topic}, {problem}"), rules::NO_KEY);
            }
        }
        for derived in &description.derived {
            for problem in check_derived(&own.output, derived, registry).await.context(REGISTRY_UNAVAILABLE)? {
                found.add(&[PathSegment::Key("output")], format!("{name} on topic {topic}, {problem}"), REFUSED_SCHEMA);
            }
            if own.output.register == Register::Auto {
                println!("    weir's registry login needs to register under {}", derived.subject);
            }
        }
    }
    for topic in own.side_topics() {
        println!("  needs the topic {topic}, and WRITE on it for weir's own login");
        let step = own.steps.iter().position(|step| step.effects.diverts_to() == Some(topic));
        let path = step.map_or(vec![PathSegment::Key("dead_letter_topic")], path_to_step);
        if online.lacks(topic) {
            found.add(&path, format!("{name} writes to the topic {topic}, which does not exist"), NO_TOPIC);
        }
    }
    if own.direction == Direction::Produce && own.can_drop() {
        println!(
            "  transactional clients should have READ on its topics, or a restart of weir may abort one transaction"
        );
    }
    Ok(())
}

fn path_to_step(step: usize) -> Vec<PathSegment> {
    vec![PathSegment::Key("steps"), PathSegment::Index(step), PathSegment::Action]
}

async fn describe(pipeline: &Pipeline, topic: &str, registry: Option<&Registry>) -> anyhow::Result<Description> {
    let mut catalog = DryRunCatalog::default();
    loop {
        let mut description = pipeline.describe(topic, &catalog);
        match description.lookups.pop() {
            Some(lookup) if registry.is_some() => catalog.resolve(lookup, registry).await?,
            _ => return Ok(description),
        }
    }
}

/// Reports the problems of every step. Planning ends at the first step that is wrong, so that step is taken out, and
/// the rest is planned again.
async fn check_steps(
    config: &Config,
    pipeline: &Arc<Pipeline>,
    topic: Option<&str>,
    registry: Option<&Registry>,
    found: &mut Findings,
) -> anyhow::Result<()> {
    let mut pipeline = pipeline.clone();
    let mut seen = BTreeSet::new();
    let on_topic = topic.map(|topic| format!(" on topic {topic}")).unwrap_or_default();
    loop {
        let mut rest = pipeline.config.clone();
        let owner = pipeline.config.owner();
        let mut plans_again = false;
        for problem in describe(&pipeline, topic.unwrap_or_default(), registry).await?.problems {
            if !seen.insert(problem.clone()) {
                continue;
            }
            let step = rest.steps.get_mut(problem.0);
            let path = if step.is_some() { path_to_step(problem.0) } else { vec![PathSegment::Key("output")] };
            let message = format!("{} {}{on_topic}, {}", owner.kind(), owner.name(), pipeline.problem(&problem));
            found.add(&path, message, MAKES_RECORDS_BAD);
            // Later steps may read the columns that it would add or decrypt.
            let stands_alone = |it: &Effects| !it.sets_columns() && !it.has_renames() && it.rules().is_none();
            if let Some(step) = step.filter(|step| stands_alone(&step.effects)) {
                step.replace(Validate);
                plans_again = true;
            }
        }
        let alone = Config { pipelines: vec![rest], ..config.clone() };
        match Pipelines::new(&alone, &Metrics::default())?.iter().next() {
            Some(rest) if plans_again => pipeline = rest.clone(),
            _ => return Ok(()),
        }
    }
}

fn print_columns(pipeline: &Pipeline, topic: &str, description: &Description) {
    let Description { columns: ColumnNotes { read, written, removed }, derived, warnings, problems, .. } = description;
    for warning in warnings {
        println!("  topic {topic}: warning: {warning}");
    }
    if warnings.len() < pipeline.config.input.formats.len() && problems.is_empty() {
        let [read, written, removed] = [read, written, removed].map(|names| {
            if names.is_empty() { "nothing".to_owned() } else { Vec::from_iter(names.clone()).join(", ") }
        });
        let keeps_schema = derived.is_empty() && !pipeline.config.output.converts();
        let output = if keeps_schema { "; the output schema is the writer's" } else { "" };
        println!("  topic {topic}: reads {read}; writes {written}; removes {removed}{output}");
    }
}
