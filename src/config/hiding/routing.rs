//! The topics and clients that a config tells apart, and the pipelines that each of them gets.
//!
//! A glob stands for any number of names, so one made-up name stands for all that are treated alike.

use std::collections::{BTreeMap, BTreeSet};

use super::lineage::Lineage;
use crate::config::dataflow::{Dataflow, Direction, OwnTopics, PipelineConfig, Secret, TableConfig};
use crate::engine::config::InputFormat;
use crate::engine::effects::Writes;
use crate::engine::step::StepConfig;
use crate::glob::{FILLER, Glob};

/// A sample client, which stands for all that get the same pipelines.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Client {
    pub listener: String,
    pub principal: Option<String>,
}

impl Client {
    pub fn is_subject_to(&self, pipeline: &PipelineConfig) -> bool {
        pipeline.has_listener(&self.listener) && pipeline.has_principal(self.principal.as_deref())
    }
}

/// The enforcing pipelines that one client's records of one topic pass.
#[derive(Clone)]
pub struct Chain<'a> {
    /// The pipelines, each with its index in the config.
    pub pipelines: Vec<(usize, &'a PipelineConfig)>,
    /// True if the `decrypt` steps are withheld, as from a client whose principal is not known.
    withholds_plaintext: bool,
}

impl<'a> Chain<'a> {
    /// Returns the part of a [full chain](Routing::full_chain) that one client gets.
    pub fn for_client(&self, client: &Client) -> Self {
        let mut pipelines = self.pipelines.clone();
        pipelines.retain(|(_, pipeline)| client.is_subject_to(pipeline));
        let decrypts = pipelines.iter().flat_map(|(_, pipeline)| &pipeline.steps).any(needs_principal);
        Self { pipelines, withholds_plaintext: decrypts && client.principal.is_none() }
    }

    /// Returns those steps of one of the chain's pipelines that run.
    pub fn steps_of(&self, pipeline: &'a PipelineConfig) -> impl Iterator<Item = &'a StepConfig> + use<'a> {
        let withholds = self.withholds_plaintext;
        pipeline.steps.iter().filter(move |step| !(withholds && needs_principal(step)))
    }

    pub fn steps(&self) -> Vec<&'a StepConfig> {
        self.steps_before(usize::MAX)
    }

    /// Returns the steps of the pipelines that come before the one with this index in the config.
    pub fn steps_before(&self, index: usize) -> Vec<&'a StepConfig> {
        let earlier = self.pipelines.iter().filter(|(own, _)| *own < index);
        earlier.flat_map(|(_, pipeline)| self.steps_of(pipeline)).collect()
    }

    pub fn secrets(&self) -> Vec<Secret<'a>> {
        let all = self.pipelines.iter().flat_map(|(_, pipeline)| pipeline.secrets());
        let running = all.filter(|secret| !(self.withholds_plaintext && needs_principal(secret.step)));
        Secret::with_former_names(running.collect(), &self.steps())
    }

    /// Returns a key that is equal for chains that run the same steps.
    pub fn id(&self) -> (Vec<usize>, bool) {
        (self.pipelines.iter().map(|(index, _)| *index).collect(), self.withholds_plaintext)
    }
}

fn needs_principal(step: &StepConfig) -> bool {
    matches!(step.effects.writes, Writes::Plaintext { allows_anonymous: false, .. })
}

/// Finds the chains of pipelines for topics and clients.
pub struct Routing<'a> {
    pipelines: &'a [PipelineConfig],
    tables: &'a [TableConfig],
    own_topics: &'a OwnTopics,
    pub clients: BTreeSet<Client>,
}

impl<'a> Routing<'a> {
    pub fn new(dataflow: &Dataflow<'a>) -> Self {
        let Dataflow { pipelines, tables, own_topics, .. } = *dataflow;
        let globs = pipelines.iter().flat_map(PipelineConfig::principal_globs);
        // The filler stands for a principal that the config does not name.
        let known_principals = samples(globs).into_iter().chain([FILLER.to_owned()]);
        let mut clients = BTreeSet::new();
        for principal in known_principals.map(Some).chain([None]) {
            for listener in &dataflow.listener_names {
                clients.insert(Client { listener: (*listener).to_owned(), principal: principal.clone() });
            }
        }
        Self { pipelines, tables, own_topics, clients }
    }

    /// Returns the table that a step looks up, with its index in the config.
    pub fn table_of(&self, step: &StepConfig) -> Option<(usize, &'a TableConfig)> {
        self.tables.iter().enumerate().find(|(_, table)| step.effects.looks_up(&table.name))
    }

    /// Returns a sample name for each kind of topic that the pipelines tell apart.
    pub fn topics(&self) -> BTreeSet<String> {
        samples(self.pipelines.iter().flat_map(|pipeline| &pipeline.topics))
    }

    /// Returns whether `topic` is a view, and has the pipeline from the topic that holds its records.
    pub fn is_inherited(&self, pipeline: &PipelineConfig, topic: &str) -> bool {
        self.own_topics.topic_of_view(topic).is_some_and(|viewed| pipeline.has_topic(viewed, self.own_topics))
    }

    /// Returns the enforcing pipelines of a topic, for all clients together.
    pub fn full_chain(&self, topic: &str, direction: Direction) -> Chain<'a> {
        let applies = |pipeline: &PipelineConfig| {
            !pipeline.observe && pipeline.direction == direction && pipeline.has_topic(topic, self.own_topics)
        };
        let pipelines = self.pipelines.iter().enumerate().filter(|(_, pipeline)| applies(pipeline)).collect();
        Chain { pipelines, withholds_plaintext: false }
    }

    /// Returns the distinct chains of a topic, each with its clients.
    pub fn chains(&self, topic: &str, direction: Direction) -> Vec<(Chain<'a>, Vec<&Client>)> {
        let full_chain = self.full_chain(topic, direction);
        let mut chains = BTreeMap::new();
        for client in &self.clients {
            let chain = full_chain.for_client(client);
            let (_, clients) = chains.entry(chain.id()).or_insert_with(|| (chain, Vec::new()));
            clients.push(client);
        }
        chains.into_values().collect()
    }

    /// Returns the secrets that fetch pipelines keep from any reader of a topic, each with its pipeline.
    pub fn fetch_secrets(&self, topic: &str) -> Vec<(Secret<'a>, &'a PipelineConfig)> {
        let mut secrets = Vec::new();
        let on_fetch = self.full_chain(topic, Direction::Fetch);
        let steps = [self.full_chain(topic, Direction::Produce).steps(), on_fetch.steps()].concat();
        for (_, pipeline) in on_fetch.pipelines {
            let hidden = pipeline.secrets().into_iter().filter(|secret| !secret.is_decrypted());
            let hidden = Secret::with_former_names(hidden.collect(), &steps);
            secrets.extend(hidden.into_iter().map(|secret| (secret, pipeline)));
        }
        secrets
    }

    /// Returns the secrets that produce pipelines keep out of a topic by name or tag. Those pipelines do not see what
    /// weir itself writes there.
    pub fn produce_secrets(&self, topic: &str) -> Vec<Secret<'a>> {
        self.full_chain(topic, Direction::Produce).secrets().into_iter().filter(Secret::is_named).collect()
    }

    /// Returns a secret's lineage up to the record that a topic stores, for each kind of producer.
    pub fn stored_lineages<'s>(&self, topic: &str, secret: &'s Secret<'s>) -> Vec<Lineage<'s>>
    where
        'a: 's,
    {
        let chains = self.chains(topic, Direction::Produce);
        chains.iter().map(|(chain, _)| Lineage::without_copies(secret, &chain.steps())).collect()
    }

    /// Continues the lineage of a record that is written to `topic`, for each kind of reader from whom `hider` keeps
    /// the secret. `is_converted` is true if the record is written in another format, which loses its tags.
    pub fn delivered_lineages<'s>(
        &self,
        lineage: &Lineage<'s>,
        topic: &str,
        hider: &PipelineConfig,
        is_converted: bool,
    ) -> Vec<Lineage<'s>>
    where
        'a: 's,
    {
        let mut lineages = Vec::new();
        for (mut chain, clients) in self.chains(topic, Direction::Fetch) {
            if !clients.iter().any(|client| client.is_subject_to(hider)) {
                continue;
            }
            let mut lineage = lineage.clone();
            if is_converted {
                lineage.lose_tags();
                // Such a pipeline would take the new format for plain bytes.
                chain.pipelines.retain(|(_, pipeline)| !pipeline.input.formats.contains(&InputFormat::Bytes));
            }
            lineage.follow(chain.steps());
            lineages.push(lineage);
        }
        lineages
    }
}

/// Returns the pipelines that may change the schema of a topic's records before the one with this index gets them.
/// There is a list of indexes for each kind of client. On fetch, the records have passed all produce pipelines.
pub fn earlier_reshapers(dataflow: &Dataflow, index: usize, topic: &str) -> BTreeSet<Vec<usize>> {
    let routing = Routing::new(dataflow);
    let own = &dataflow.pipelines[index];
    let mut stored = routing.full_chain(topic, Direction::Produce).pipelines;
    stored.retain(|_| own.direction == Direction::Fetch);
    let chain = routing.full_chain(topic, own.direction);
    let of_client = |client| {
        let earlier = chain.for_client(client).pipelines.into_iter().filter(|(other, _)| *other < index);
        let reshapers = stored.iter().copied().chain(earlier).filter(|(_, pipeline)| pipeline.may_reshape());
        reshapers.map(|(index, _)| index).collect()
    };
    let lists: BTreeSet<_> = routing.clients.iter().filter(|client| client.is_subject_to(own)).map(of_client).collect();
    if lists.is_empty() { BTreeSet::from([Vec::new()]) } else { lists }
}

/// Returns sample names for each glob, and for each pair of them.
fn samples<'g>(globs: impl Iterator<Item = &'g Glob>) -> BTreeSet<String> {
    let globs: BTreeMap<_, _> = globs.map(|glob| (&glob.text, glob)).collect();
    let mut names: BTreeSet<_> = globs.values().flat_map(|glob| glob.samples()).collect();
    let wildcards: Vec<_> = globs.values().filter(|glob| !glob.is_name()).collect();
    for (index, one) in wildcards.iter().enumerate() {
        names.extend(wildcards[..index].iter().flat_map(|other| one.common_samples(other)));
    }
    names
}
