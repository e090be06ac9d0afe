//! Chooses the pipelines that a letter has yet to pass. A letter does not say which client sent its record.

use crate::config::{Config, Direction, PipelineConfig};
use crate::document::problem::ConfigError;
use crate::document::suggest;

/// What the flags say of the producer.
#[derive(clap::Args, Default)]
pub struct Producer {
    /// The producer's login [default: an unknown one]
    #[arg(long, value_name = "NAME")]
    pub principal: Option<String>,
    /// The listener that the producer used [default: any of the pipeline's]
    #[arg(long, value_name = "NAME")]
    pub listener: Option<String>,
    /// The producer's client id, for steps that read it
    #[arg(long, value_name = "ID")]
    pub client_id: Option<String>,
}

pub fn refuse(message: String, remedy: &str) -> ConfigError {
    ConfigError::about("weir replay", message, remedy)
}

/// Returns the indexes of the pipeline `name`, and of the later produce pipelines that the producer may have got.
pub fn remaining(config: &Config, name: &str, producer: &Producer) -> Result<Vec<usize>, ConfigError> {
    let Some(index) = config.pipelines.iter().position(|pipeline| pipeline.name == name) else {
        let names = config.pipelines.iter().map(|pipeline| pipeline.name.as_str());
        let remedy = suggest(name, names).unwrap_or_else(|| "name a [[pipeline]] of the config".to_owned());
        return Err(refuse(format!("no pipeline is named `{name}`"), &remedy));
    };
    let first = &config.pipelines[index];
    if first.direction == Direction::Fetch {
        let message = format!("pipeline `{name}` runs on fetch, so its letters' records are in their topic already");
        return Err(refuse(message, "have the consumer read them again, at each letter's weir.source.offset"));
    }
    let names = config.listeners.iter().map(|listener| listener.name.as_str());
    let is_possible = |it: &&str| first.has_listener(it) && producer.listener.as_deref().is_none_or(|own| own == *it);
    let listeners: Vec<_> = names.filter(is_possible).collect();
    if listeners.is_empty() {
        return Err(refuse(format!("pipeline `{name}` does not run on that listener"), "name one of its listeners"));
    }
    // As for an unknown principal, a pipeline that may hide something runs in case of doubt.
    let runs = |later: &PipelineConfig| {
        let count = listeners.iter().filter(|listener| later.has_listener(listener)).count();
        later.direction == Direction::Produce && (count == listeners.len() || count > 0 && later.may_hide())
    };
    Ok((index..config.pipelines.len()).filter(|index| runs(&config.pipelines[*index])).collect())
}

/// Refuses a pipeline whose steps read something of the producer that the flags do not give.
pub fn check_inputs(pipeline: &PipelineConfig, producer: &Producer) -> Result<(), ConfigError> {
    let given =
        [("__principal", "--principal", &producer.principal), ("__client_id", "--client-id", &producer.client_id)];
    for (column, flag, value) in given {
        let mut inputs = pipeline.steps.iter().flat_map(|step| step.effects.inputs());
        if value.is_none() && inputs.any(|input| input.to_string() == column) {
            let message = format!("pipeline `{}` reads {column}, which a letter does not have", pipeline.name);
            return Err(refuse(message, &format!("give it with {flag}")));
        }
    }
    Ok(())
}
