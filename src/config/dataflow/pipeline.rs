//! A checked `[[pipeline]]` or `[[view]]`, and the topics and clients that it runs for.

use std::fmt;

use super::{OwnTopics, Owner, Secret};
use crate::engine::config::{InputConfig, InputFormat, KeyFormat, OutputConfig, PipelineOptions, Register};
use crate::engine::effects::{Columns, Drops, Reads};
use crate::engine::errors::OnError;
use crate::engine::step::StepConfig;
use crate::glob::Glob;
use crate::rules::tags::Effect;
use crate::steps::filter::Filter;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Produce,
    Fetch,
}

impl fmt::Display for Direction {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if *self == Self::Produce { "produce" } else { "fetch" })
    }
}

/// Whose login reads a view's topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadAs {
    Client,
    Weir,
}

/// What a view has beyond a fetch pipeline on the topic of its own name.
#[derive(Debug, Clone)]
pub struct ViewConfig {
    /// The topic that holds the records.
    pub topic: String,
    pub read_as: ReadAs,
}

#[derive(Debug, Clone)]
pub struct PipelineConfig {
    pub name: String,
    /// Whether it stands in a policy file.
    pub is_policy: bool,
    pub direction: Direction,
    pub topics: Vec<Glob>,
    /// The listeners that the pipeline runs on. `None` stands for all.
    pub listeners: Option<Vec<String>>,
    pub principals: Option<Vec<Glob>>,
    pub except_principals: Vec<Glob>,
    pub dead_letter_topic: Option<String>,
    pub dead_letter_raw: bool,
    pub allow_clear: Vec<Columns>,
    pub partial_transactions: bool,
    pub drop_tombstones: bool,
    pub observe: bool,
    /// The policy for the output, and for steps with no policy of their own.
    pub on_error: OnError,
    pub input: InputConfig,
    pub output: OutputConfig,
    pub steps: Vec<StepConfig>,
    /// The columns and headers that leave the pipeline with a value which a retry would not repeat.
    pub volatile: Vec<weir_sql::Input>,
    pub view: Option<ViewConfig>,
}

impl PipelineConfig {
    pub fn owner(&self) -> Owner<'_> {
        if self.view.is_some() { Owner::View(&self.name) } else { Owner::Pipeline(&self.name) }
    }

    /// Returns the options with which the engine runs the pipeline.
    pub fn options(&self) -> PipelineOptions {
        PipelineOptions {
            dead_letter_topic: self.dead_letter_topic.as_deref().map(Into::into),
            dead_letter_raw: self.dead_letter_raw,
            drop_tombstones: self.drop_tombstones,
            observe: self.observe,
            is_policy: self.is_policy,
            is_for_writing: self.direction == Direction::Produce,
            ..PipelineOptions::new(&self.name, self.input.clone(), self.output.clone(), self.on_error)
        }
    }

    /// Returns whether a record that enters may not come out, or a producer's retry might be judged otherwise.
    pub fn can_drop(&self) -> bool {
        let drops = |step: &StepConfig| step.on_error != OnError::Fail || step.effects.drops != Drops::None;
        let reads_arrow = self.input.formats.contains(&InputFormat::Arrow);
        let output_drops = (self.may_reshape() || reads_arrow) && self.on_error != OnError::Fail;
        // An Arrow stream becomes any number of records.
        let unpacks = reads_arrow && self.output.converts();
        let depends_on_table = self.direction == Direction::Produce && self.looks_up();
        !self.observe
            && (self.drop_tombstones || output_drops || unpacks || depends_on_table || self.steps.iter().any(drops))
    }

    pub fn looks_up(&self) -> bool {
        self.steps.iter().any(|step| step.effects.lookup().is_some())
    }

    pub fn reads_value(&self) -> bool {
        self.output.converts() || self.steps.iter().any(|step| step.effects.reads_value())
    }

    /// Returns whether a value may leave under another schema than it came with.
    pub fn may_reshape(&self) -> bool {
        self.output.converts() || self.steps.iter().any(|step| step.effects.may_reshape())
    }

    pub fn runs_rules(&self) -> bool {
        self.steps.iter().any(|step| step.effects.rules().is_some())
    }

    pub fn needs_registry(&self) -> bool {
        let mut rules = self.steps.iter().filter_map(|step| step.effects.rules());
        self.reads_value() && self.input.needs_registry()
            || rules.any(|rules| rules.has_configured(Effect::Encrypt))
            || self.output.needs_registry()
            || self.input.key == KeyFormat::Registry
    }

    /// Returns whether the pipeline may be there to keep something from a reader. A client whose principal is not
    /// known gets every such pipeline.
    pub fn may_hide(&self) -> bool {
        let hides = |step: &StepConfig| {
            let effects = &step.effects;
            effects.hides.is_some()
                || !effects.assignments().is_empty()
                // A later step may hide the column by its new name.
                || effects.has_renames()
                || matches!(effects.reads, Reads::Condition(_) | Reads::Kernel(_)) && self.direction == Direction::Fetch
        };
        // The latest schema may lack fields.
        self.output.register == Register::Latest || self.steps.iter().any(hides)
    }

    /// Makes the pipeline drop the records that it would write to other topics.
    pub fn discard_side_outputs(&mut self) {
        self.dead_letter_topic = None;
        self.input.guards.clear();
        if self.on_error == OnError::DeadLetter {
            self.on_error = OnError::Skip;
        }
        for step in &mut self.steps {
            if step.on_error == OnError::DeadLetter {
                step.on_error = OnError::Skip;
            }
            if let (Reads::Condition(when), Drops::DivertedTo(_)) = (&step.effects.reads, &step.effects.drops) {
                step.replace(Filter(when.is_not_true()));
            }
        }
    }

    /// Makes the pipeline read and write the topic's own subject, in that subject's format.
    pub fn discard_formats(&mut self) {
        self.input = InputConfig { key: self.input.key, envelope: self.input.envelope, ..InputConfig::default() };
        self.output = OutputConfig::own(&self.name);
    }

    /// Returns the topics that weir itself writes for this pipeline.
    pub fn side_topics(&self) -> impl Iterator<Item = &str> {
        let diverted = self.steps.iter().filter_map(|step| step.effects.diverts_to());
        self.dead_letter_topic.as_deref().into_iter().chain(diverted)
    }

    /// Returns the `dead_letter_topic`, if a record can ever go there.
    pub fn written_dead_letter_topic(&self) -> Option<&str> {
        let has_policy =
            self.on_error == OnError::DeadLetter || self.steps.iter().any(|step| step.on_error == OnError::DeadLetter);
        self.dead_letter_topic.as_deref().filter(|_| has_policy && !self.observe)
    }

    /// Returns whether the pipeline runs on a topic. A glob matches no internal topic, and only some of weir's own.
    ///
    /// A view's records pass the pipelines of its topic, and any fetch pipeline that matches its own name.
    pub fn has_topic(&self, topic: &str, own_topics: &OwnTopics) -> bool {
        match own_topics.topic_of_view(topic) {
            Some(viewed) if self.matches(viewed, own_topics) => true,
            Some(_) if self.direction == Direction::Produce => false,
            _ => self.matches(topic, own_topics),
        }
    }

    fn matches(&self, topic: &str, own_topics: &OwnTopics) -> bool {
        let may_match = |glob: &Glob| glob.is_name() || own_topics.is_open_to_globs_of(&self.name, topic);
        self.topics.iter().any(|glob| glob.matches(topic) && may_match(glob))
    }

    /// Returns the topics that the pipeline names without a wildcard.
    pub fn topic_names(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().filter(|glob| glob.is_name()).map(|glob| glob.text.as_str())
    }

    /// Returns the named topics that hold the records which it reads.
    pub fn read_topics(&self) -> impl Iterator<Item = &str> {
        self.topic_names().map(|name| self.view.as_ref().map_or(name, |view| &view.topic))
    }

    /// Returns whether some topic name matches a glob of each pipeline.
    pub fn shares_topics_with(&self, other: &Self) -> bool {
        self.topics.iter().any(|own| other.topics.iter().any(|glob| !own.common_samples(glob).is_empty()))
    }

    /// Returns the globs of `principals` and of `except_principals`.
    pub fn principal_globs(&self) -> impl Iterator<Item = &Glob> {
        self.principals.iter().flatten().chain(&self.except_principals)
    }

    /// Returns whether the pipeline runs for some principals only.
    pub fn selects_principals(&self) -> bool {
        self.principals.is_some() || !self.except_principals.is_empty()
    }

    /// Returns whether the result of the pipeline differs by principal.
    pub fn depends_on_principal(&self) -> bool {
        self.judges_by_principal() || self.steps.iter().any(|step| step.effects.decrypts())
    }

    fn judges_by_principal(&self) -> bool {
        let mut inputs = self.steps.iter().flat_map(|step| step.effects.inputs());
        self.selects_principals() || inputs.any(|input| input.to_string() == "__principal")
    }

    pub fn has_listener(&self, listener: &str) -> bool {
        self.listeners.as_ref().is_none_or(|names| names.iter().any(|name| name == listener))
    }

    /// Returns whether the pipeline runs for a principal. A client whose principal is not known is never excepted,
    /// and gets every pipeline that may hide something.
    pub fn has_principal(&self, principal: Option<&str>) -> bool {
        let Some(principal) = principal else { return self.principals.is_none() || self.may_hide() };
        let is_listed = |globs: &Vec<Glob>| globs.iter().any(|glob| glob.matches(principal));
        self.principals.as_ref().is_none_or(is_listed) && !is_listed(&self.except_principals)
    }

    /// Returns whether the pipeline is certain to keep columns, or some readers' records, from someone.
    pub(super) fn withholds_data(&self) -> bool {
        let filters_by_reader = self.direction == Direction::Fetch && self.judges_by_principal() && self.can_drop();
        !self.observe && (filters_by_reader || self.hides_columns())
    }

    /// Returns whether the pipeline hides a column, whatever the schema.
    fn hides_columns(&self) -> bool {
        self.secrets().iter().any(|secret| secret.is_certain() && !secret.is_decrypted())
    }

    /// Returns the columns that the pipeline's steps hide, replace or decrypt.
    pub fn secrets(&self) -> Vec<Secret<'_>> {
        Secret::of_steps(self.owner(), &self.steps)
    }
}
