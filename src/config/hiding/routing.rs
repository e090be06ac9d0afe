//! The topics and clients that a config tells apart, and the pipelines that each of them gets.
//!
//! A glob stands for any number of names, so one made-up name stands for all that are treated alike.

use std::collections::{BTreeMap, BTreeSet};

use super::secret::Secret;
use super::trail::Trail;
use crate::config::{Config, Direction, ListenerConfig, OwnTopics, PipelineConfig};
use crate::engine::config::InputFormat;
use crate::engine::effects::Writes;
use crate::engine::step::StepConfig;
use crate::glob::{FILLER, Glob};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Client {
    pub listener: String,
    pub principal: Option<String>,
}

/// The enforcing pipelines that one client's records of one topic pass.
#[derive(Clone)]
pub struct Chain<'a> {
    /// Each with its index in the config.
    pub pipelines: Vec<(usize, &'a PipelineConfig)>,
    /// Whether its `decrypt` steps are withheld, as from a client whose principal is not known.
    withholds_plaintext: bool,
}

impl<'a> Chain<'a> {
    /// The steps that run, of one of its pipelines.
    pub fn steps_of(&self, pipeline: &'a PipelineConfig) -> impl Iterator<Item = &'a StepConfig> + use<'a> {
        let withholds = self.withholds_plaintext;
        pipeline.steps.iter().filter(move |step| !(withholds && needs_principal(step)))
    }

    pub fn steps(&self) -> Vec<&'a StepConfig> {
        self.steps_before(usize::MAX)
    }

    /// The steps of the pipelines that come before the one with this index in the config.
    pub fn steps_before(&self, index: usize) -> Vec<&'a StepConfig> {
        let earlier = self.pipelines.iter().filter(|(own, _)| *own < index);
        earlier.flat_map(|(_, pipeline)| self.steps_of(pipeline)).collect()
    }

    pub fn secrets(&self) -> Vec<Secret<'a>> {
        let all = self.pipelines.iter().flat_map(|(_, pipeline)| Secret::of_pipeline(pipeline));
        all.filter(|secret| !(self.withholds_plaintext && needs_principal(secret.step))).collect()
    }

    /// Equal for chains that do the same.
    pub fn id(&self) -> (Vec<usize>, bool) {
        (self.pipelines.iter().map(|(index, _)| *index).collect(), self.withholds_plaintext)
    }
}

fn needs_principal(step: &StepConfig) -> bool {
    matches!(step.effects.writes, Writes::Plaintext { allows_anonymous: false, .. })
}

pub struct Routing<'a> {
    pipelines: &'a [PipelineConfig],
    own_topics: &'a OwnTopics,
    pub clients: BTreeSet<Client>,
}

impl<'a> Routing<'a> {
    pub fn of(config: &'a Config) -> Self {
        Self::new(&config.listeners, &config.own_topics, &config.pipelines)
    }

    pub fn new(listeners: &[ListenerConfig], own_topics: &'a OwnTopics, pipelines: &'a [PipelineConfig]) -> Self {
        let globs = pipelines.iter().flat_map(PipelineConfig::principal_globs);
        let principals = samples(globs).into_iter().chain([FILLER.to_owned()]).map(Some).chain([None]);
        let mut clients = BTreeSet::new();
        for principal in principals {
            clients
                .extend(listeners.iter().map(|it| Client { listener: it.name.clone(), principal: principal.clone() }));
        }
        Self { pipelines, own_topics, clients }
    }

    pub fn topics(&self) -> BTreeSet<String> {
        samples(self.pipelines.iter().flat_map(|pipeline| &pipeline.topics))
    }

    /// The enforcing pipelines of a topic, for any client.
    pub fn all(&self, topic: &str, direction: Direction) -> Chain<'a> {
        let applies = |pipeline: &PipelineConfig| {
            !pipeline.observe && pipeline.direction == direction && pipeline.has_topic(topic, self.own_topics)
        };
        let pipelines = self.pipelines.iter().enumerate().filter(|(_, pipeline)| applies(pipeline)).collect();
        Chain { pipelines, withholds_plaintext: false }
    }

    /// The part of `all` that one client gets.
    pub fn chain(all: &Chain<'a>, client: &Client) -> Chain<'a> {
        let mut pipelines = all.pipelines.clone();
        pipelines.retain(|(_, pipeline)| client.gets(pipeline));
        let decrypts = pipelines.iter().flat_map(|(_, pipeline)| &pipeline.steps).any(needs_principal);
        Chain { pipelines, withholds_plaintext: decrypts && client.principal.is_none() }
    }

    /// The different chains of a topic, each with its clients.
    pub fn chains(&self, topic: &str, direction: Direction) -> Vec<(Chain<'a>, Vec<&Client>)> {
        let all = self.all(topic, direction);
        let mut chains = BTreeMap::new();
        for client in &self.clients {
            let chain = Self::chain(&all, client);
            chains.entry(chain.id()).or_insert_with(|| (chain, Vec::new())).1.push(client);
        }
        chains.into_values().collect()
    }

    /// What fetch pipelines keep from any reader of a topic, each with its pipeline.
    pub fn fetch_secrets(&self, topic: &str) -> Vec<(Secret<'a>, &'a PipelineConfig)> {
        let mut secrets = Vec::new();
        for (_, pipeline) in self.all(topic, Direction::Fetch).pipelines {
            let hidden = Secret::of_pipeline(pipeline).into_iter().filter(|secret| !secret.is_decrypted());
            secrets.extend(hidden.map(|secret| (secret, pipeline)));
        }
        secrets
    }

    /// What produce pipelines keep out of a topic by name or tag. They do not see what weir itself writes there.
    pub fn produce_secrets(&self, topic: &str) -> Vec<Secret<'a>> {
        self.all(topic, Direction::Produce).secrets().into_iter().filter(Secret::is_named).collect()
    }

    /// A secret as it lies in a topic, for each kind of producer.
    pub fn stored<'s>(&self, topic: &str, secret: &'s Secret<'s>) -> Vec<Trail<'s>>
    where
        'a: 's,
    {
        let stored = |(chain, _): (Chain<'a>, _)| {
            let mut trail = Trail::new(secret);
            trail.follow(chain.steps());
            trail.retain(|carrier| !carrier.has_moved());
            trail
        };
        self.chains(topic, Direction::Produce).into_iter().map(stored).collect()
    }

    /// A record that is written to a topic, as each kind of reader gets it from whom `hider` keeps the secret.
    pub fn delivered<'s>(
        &self,
        trail: &Trail<'s>,
        topic: &str,
        hider: &PipelineConfig,
        is_converted: bool,
    ) -> Vec<Trail<'s>>
    where
        'a: 's,
    {
        let mut trails = Vec::new();
        for (mut chain, clients) in self.chains(topic, Direction::Fetch) {
            if !clients.iter().any(|client| client.gets(hider)) {
                continue;
            }
            let mut trail = trail.clone();
            if is_converted {
                trail.lose_tags();
                // Such a pipeline would take the new format for plain bytes.
                chain.pipelines.retain(|(_, pipeline)| !pipeline.input.formats.contains(&InputFormat::Bytes));
            }
            trail.follow(chain.steps());
            trails.push(trail);
        }
        trails
    }
}

impl Client {
    fn gets(&self, pipeline: &PipelineConfig) -> bool {
        pipeline.has_listener(&self.listener) && pipeline.has_principal(self.principal.as_deref())
    }
}

/// Names for each glob, and for each pair of them.
fn samples<'g>(globs: impl Iterator<Item = &'g Glob>) -> BTreeSet<String> {
    let globs: BTreeMap<_, _> = globs.map(|glob| (&glob.text, glob)).collect();
    let mut names: BTreeSet<_> = globs.values().flat_map(|glob| glob.samples()).collect();
    let wild: Vec<_> = globs.values().filter(|glob| !glob.is_name()).collect();
    for (index, one) in wild.iter().enumerate() {
        names.extend(wild[..index].iter().flat_map(|other| one.common_samples(other)));
    }
    names
}
