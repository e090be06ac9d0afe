//! The part of `weir check` for one pipeline.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;

use super::input::Input;
use super::{Findings, MAKES_RECORDS_BAD, NO_TOPIC, Online, REFUSED_SCHEMA, check_derived, rules};
use crate::cli::common::REGISTRY_UNAVAILABLE;
use crate::config::findings::PathSegment;
use crate::config::{Config, Direction, hiding};
use crate::engine::Description;
use crate::engine::config::Register;
use crate::engine::effects::Effects;
use crate::engine::step::ColumnNotes;
use crate::metrics::Metrics;
use crate::rewrite::{Pipeline, Pipelines};
use crate::steps::validate::Validate;

/// Checks the pipeline with this index. Offline, only columns that a schema file declares can be checked. Online, it
/// also prints what the pipeline does.
pub(super) async fn check(
    config: &Config,
    index: usize,
    all: &Pipelines,
    online: Option<Online<'_>>,
    found: &mut Findings,
) -> anyhow::Result<()> {
    let pipelines = Vec::from_iter(all.iter());
    let pipeline = pipelines[index];
    let own = &pipeline.config;
    let name = format!("{} {}", own.owner().kind(), own.name);
    let Some(online) = online else { return check_steps(config, pipeline, &Input::new("", None), &name, found).await };
    println!("{name}, on {}", own.direction);
    let matched = online.topics.into_iter().flatten().filter(|topic| all.has_topic(pipeline, topic));
    let mut inputs = BTreeSet::new();
    for topic in own.topic_names().chain(matched.map(String::as_str)) {
        let stored = all.topic_of_view(topic).unwrap_or(topic);
        inputs.extend(hiding::earlier_reshapers(&config.dataflow(), index, topic).into_iter().map(|it| (stored, it)));
    }
    if inputs.is_empty() {
        println!("  warning: no topic matches it, so no column is checked");
    }
    for (topic, reshapers) in inputs {
        let mut input = Input::new(topic, online.registry);
        for earlier in reshapers {
            input.pass(pipelines[earlier]).await?;
        }
        let place = format!("{name} on {input}");
        check_steps(config, pipeline, &input, &place, found).await?;
        if online.lacks(topic) {
            println!("  topic {topic}: warning: it does not exist yet");
        }
        let description = input.describe(pipeline).await?;
        print_columns(pipeline, &input, &description);
        let Some(registry) = online.registry else { continue };
        for notes in &description.rules {
            for problem in rules::check(&own.input, topic, notes, registry).await {
                found.add(&path_to_step(notes.step), format!("{place}, {problem}"), rules::NO_KEY);
            }
        }
        for derived in &description.derived {
            for problem in check_derived(&own.output, derived, registry).await.context(REGISTRY_UNAVAILABLE)? {
                found.add(&[PathSegment::Key("output")], format!("{place}, {problem}"), REFUSED_SCHEMA);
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

/// Reports the problems of every step. Planning ends at the first step that is wrong, so that step is taken out, and
/// the rest is planned again.
async fn check_steps(
    config: &Config,
    pipeline: &Arc<Pipeline>,
    input: &Input<'_>,
    place: &str,
    found: &mut Findings,
) -> anyhow::Result<()> {
    let mut pipeline = pipeline.clone();
    let mut seen = BTreeSet::new();
    loop {
        let mut rest = pipeline.config.clone();
        let mut plans_again = false;
        for problem in input.describe(&pipeline).await?.problems {
            if !seen.insert(problem.clone()) {
                continue;
            }
            let step = rest.steps.get_mut(problem.0);
            let path = if step.is_some() { path_to_step(problem.0) } else { vec![PathSegment::Key("output")] };
            found.add(&path, format!("{place}, {}", pipeline.problem(&problem)), MAKES_RECORDS_BAD);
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

fn print_columns(pipeline: &Pipeline, input: &Input, description: &Description) {
    let Description { columns: ColumnNotes { read, written, removed }, derived, warnings, problems, .. } = description;
    for warning in warnings {
        println!("  {input}: warning: {warning}");
    }
    if warnings.len() < pipeline.config.input.formats.len() && problems.is_empty() {
        let [read, written, removed] = [read, written, removed].map(|names| {
            if names.is_empty() { "nothing".to_owned() } else { Vec::from_iter(names.clone()).join(", ") }
        });
        let keeps_schema = derived.is_empty() && !pipeline.config.output.converts();
        let output = if keeps_schema { "; the output schema is the writer's" } else { "" };
        println!("  {input}: reads {read}; writes {written}; removes {removed}{output}");
    }
}
