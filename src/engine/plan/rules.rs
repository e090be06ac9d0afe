//! Plans the step `rules` for one schema.

use std::fmt::Display;
use std::sync::{Arc, Once};

use super::rule_steps::{Hider, OpenPayload, RunRules, SealPayload, WarnOfAnonymous};
use crate::engine::config::InputFormat;
use crate::engine::context::{HiddenSource, PipelineInfo, StepInfo};
use crate::engine::effects::RuleEffects;
use crate::engine::errors::{ErrorClass, OnError, RecordError};
use crate::engine::step::PhysicalStep;
use crate::rules::{Contract, Sources};
use crate::schema::connect::Embedded;
use crate::schema::dek::KeyParams;
use crate::schema::model::Schema;
use crate::schema::rules::{CEL_FIELD, ENCRYPT_PAYLOAD, Mode, Rule, RuleSet};
use crate::schema::versions::{FieldPair, Versions};
use crate::schema::{Format, Parsed, Registered};

/// What the rules of a schema are planned with.
#[derive(Clone, Copy)]
pub struct RulePlanner<'a> {
    pub pipeline: &'a PipelineInfo,
    pub input: InputFormat,
    pub registered: &'a Registered,
    /// The latest version of the writer's subject, if that is another.
    pub later: Option<&'a Registered>,
    /// The latest version of the output's subject, if records are converted to that.
    pub target: Option<&'a Registered>,
    /// Whether the plan is for a client that may not decrypt.
    pub is_anonymous: bool,
}

pub struct PlannedRules<'a> {
    /// The index of the step.
    pub step: usize,
    pub contract: Arc<Contract>,
    planner: RulePlanner<'a>,
}

/// What `weir check` says of the rules, and what the rest of the plan depends on.
#[derive(Debug, Clone)]
pub struct RuleNotes {
    pub step: usize,
    pub mode: Mode,
    /// The full name of the record, after which a subject may be named.
    pub record_name: String,
    pub names: Vec<String>,
    /// The name and the keys of each rule that encrypts or decrypts.
    pub keys: Vec<(String, Arc<KeyParams>)>,
    pub warnings: Vec<String>,
    /// Whether a client with no principal needs a plan of its own.
    pub needs_principal: bool,
}

pub fn unsupported(why: impl Into<Arc<str>>) -> RecordError {
    RecordError::new(ErrorClass::Unsupported, why)
}

/// Refuses the rules inside a schema's text. Serializers run those, and deserializers do not.
pub fn check_inline(registered: &Registered, mode: Mode) -> Result<(), String> {
    if mode == Mode::Write && registered.parsed.as_ref().is_ok_and(Parsed::has_inline_rules) {
        return Err("the rules inside the schema's text cannot be run; move them to its rule set".to_owned());
    }
    Ok(())
}

impl<'a> RulePlanner<'a> {
    /// Plans the rules of the step at this index.
    pub fn plan(
        self,
        step: usize,
        effects: &RuleEffects,
        schema: &Arc<Schema>,
    ) -> Result<PlannedRules<'a>, RecordError> {
        self.check_input(effects, schema)?;
        let info = &self.pipeline.steps[step];
        let sources = Sources {
            registered: self.registered.rules.as_ref(),
            configured: effects.set.as_ref().map(|set| &set.rules),
            is_optional: info.effects.named_targets().is_some_and(|named| named.optional),
            allows_clock: info.on_error == OnError::Fail && !effects.is_in_topology,
        };
        self.check_schemas(sources)?;
        check_inline(self.registered, effects.mode).map_err(unsupported)?;
        let mut contract = Contract::new(schema, effects.mode, sources).map_err(unsupported)?;
        let opens = |rule: &Rule| rule.is(ENCRYPT_PAYLOAD) && rule.runs_on(effects.mode);
        if self.registered.encryption.of_payload && !self.registered_rules().into_iter().any(opens) {
            return Err(unsupported("the schema's ENCRYPT_PAYLOAD rule does not run in this direction"));
        }
        if effects.mode == Mode::Write && !sources.is_optional && !contract.has_payload() {
            self.check_later(sources, schema)?;
        }
        if self.is_anonymous {
            contract = self.withhold(step, contract)?;
        }
        Ok(PlannedRules { step, contract: Arc::new(contract), planner: self })
    }

    fn registered_rules(self) -> Vec<&'a Rule> {
        self.registered.rules.as_ref().map(RuleSet::all).unwrap_or_default()
    }

    fn check_input(self, effects: &RuleEffects, schema: &Schema) -> Result<(), RecordError> {
        let is_plain_json = self.input == InputFormat::Json && Embedded::of(schema).is_none();
        let has_subject = self.pipeline.options.input.json_subject().is_some();
        match self.input {
            InputFormat::Registry => Ok(()),
            _ if is_plain_json && (has_subject || effects.set.is_some()) => Ok(()),
            _ if is_plain_json => {
                Err(unsupported("plain JSON has no rules; set input.subject, or name a set of rules"))
            }
            _ => Err(unsupported("rules run only on values that name their schema, and on plain JSON")),
        }
    }

    fn check_schemas(self, sources: Sources) -> Result<(), RecordError> {
        let mut rules = sources.registered.into_iter().chain(sources.configured).flat_map(RuleSet::all);
        if matches!(&self.registered.parsed, Ok(Parsed::Messages(file)) if file.has_lost_options)
            && let Some(rule) = rules.find(|rule| !rule.tags().is_empty())
        {
            return Err(unsupported(format!(
                "the rule `{}` cannot be run: the schema imports confluent/meta.proto and sets none of its options, \
                 so the registry may have dropped its tags",
                rule.name()
            )));
        }
        let target = self.target.filter(|target| !target.is_same_as(self.registered));
        match target.and_then(|target| target.rules.as_ref()?.migrations().pop()) {
            Some(rule) => {
                Err(unsupported(format!("the rule `{}` cannot be run: weir runs no migrations", rule.name())))
            }
            None => Ok(()),
        }
    }

    /// Refuses an older version that would write in the clear what the subject's latest version encrypts.
    fn check_later(self, sources: Sources, schema: &Schema) -> Result<(), RecordError> {
        let Some(later) = self.later.filter(|later| !later.encryption.is_none()) else { return Ok(()) };
        let refusal = |what: &str| {
            unsupported(format!(
                "the subject's latest version encrypts {what}, and the record's version does not; \
                 have the producer use the latest, or set optional = true beside the step"
            ))
        };
        if later.encryption.of_payload {
            return Err(refusal("the payload"));
        }
        let unchecked =
            |why: &dyn Display| unsupported(format!("the subject's latest version cannot be compared: {why}"));
        let parsed = later.parsed.as_ref().map_err(|why| unchecked(why))?;
        let (other, _) = parsed.counterpart(&schema.record_name()).map_err(|why| unchecked(&why))?;
        // Field numbers mean nothing in another message.
        if other.format == Format::Protobuf && other.record_name() != schema.record_name() {
            return Ok(());
        }
        let own = Vec::from_iter(sources.registered.into_iter().chain(sources.configured).map(RuleSet::encryption));
        let pairs = Versions { own: schema, other: &other }.field_pairs().map_err(|why| unchecked(&why))?;
        let stays_clear = |pair: &&FieldPair| {
            pair.counterparts.iter().any(|counterpart| later.encryption.covers(&other, counterpart))
                && !own.iter().any(|encryption| encryption.covers(schema, pair.field))
        };
        pairs.iter().find(stays_clear).map_or(Ok(()), |pair| Err(refusal(&format!("`{}`", pair.field.name))))
    }

    /// Leaves the ciphertext as it is. What was written for the plaintext might let through what it should not.
    fn withhold(self, step: usize, contract: Contract) -> Result<Contract, RecordError> {
        let refusal =
            |what: &str| unsupported(format!("a client that has not logged in gets no decryption, and {what}"));
        let steps = &self.pipeline.steps;
        let reads_value = |other: &StepInfo| other.effects.reads_value() && other.effects.rules().is_none();
        if contract.has_payload() && (steps.iter().any(reads_value) || self.pipeline.options.output.converts()) {
            return Err(refusal("the pipeline needs the value"));
        }
        if steps[step..].iter().any(|later| reads_value(later) && !later.effects.conditions().is_empty()) {
            return Err(refusal("a later condition may depend on it"));
        }
        contract.without_decryption().map_err(|rule| refusal(&format!("the rule `{rule}` depends on it")))
    }
}

impl PlannedRules<'_> {
    /// Returns what runs before the pipeline's first step that reads the value.
    pub fn before_steps(&self) -> Option<Box<dyn PhysicalStep>> {
        if self.planner.is_anonymous {
            return Some(Box::new(WarnOfAnonymous(Once::new())));
        }
        self.contract.has_payload().then(|| Box::new(OpenPayload(self.contract.clone())) as _)
    }

    /// Returns what runs at the step's own position, unless there is no rule.
    pub fn at_step(&self) -> Option<RunRules> {
        let hider = Hider::new(&self.planner.pipeline.steps[self.step].effects, HiddenSource::Field);
        (!self.contract.is_empty()).then(|| RunRules { contract: self.contract.clone(), hider })
    }

    /// Returns what runs behind the pipeline's last step.
    pub fn after_steps(&self) -> Option<Box<dyn PhysicalStep>> {
        let seals_payload = self.contract.mode == Mode::Write && self.contract.has_payload();
        seals_payload.then(|| Box::new(SealPayload(self.contract.clone())) as _)
    }

    /// Returns whether the step encrypts all that the registry's rules promise as ciphertext.
    pub fn encrypts_all(&self) -> bool {
        let mut encrypting = self.planner.registered_rules().into_iter().filter(|rule| rule.encrypts());
        self.contract.mode == Mode::Write && encrypting.all(|rule| rule.runs_on(Mode::Write))
    }

    /// Returns whether the step runs a rule in the consumer's place.
    pub fn runs_for_consumer(&self, rule: &Rule) -> bool {
        self.contract.mode == Mode::Read && rule.runs_on(Mode::Read) && !(self.planner.is_anonymous && rule.encrypts())
    }

    /// Returns whether values need a schema without the registry's rules, as a consumer would run those again.
    pub fn needs_new_schema(&self) -> bool {
        self.planner.registered_rules().into_iter().any(|rule| self.runs_for_consumer(rule) && !rule.is_condition())
    }

    pub fn notes(&self) -> RuleNotes {
        let mode = self.contract.mode;
        let keys = Vec::from_iter(self.contract.keys().map(|(name, params)| (name.to_owned(), params.clone())));
        let effects = self.planner.pipeline.steps[self.step].effects.rules();
        RuleNotes {
            step: self.step,
            mode,
            record_name: self.contract.record_name(),
            names: self.contract.names().map(str::to_owned).collect(),
            needs_principal: mode == Mode::Read && !keys.is_empty() && effects.is_some_and(|it| !it.allows_anonymous),
            keys,
            warnings: self.warnings(),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let mode = self.contract.mode;
        let is_for_clients = self.planner.registered.rules.as_ref().is_some_and(RuleSet::is_for_clients);
        let mut warnings = Vec::new();
        for rule in self.planner.registered_rules().into_iter().filter(|rule| rule.runs_on(mode)) {
            let name = rule.name();
            if mode == Mode::Write && is_for_clients && !rule.encrypts() && !rule.is_condition() {
                let what = if rule.is(CEL_FIELD) { "fields" } else { "records" };
                warnings.push(format!(
                    "the rule `{name}` transforms {what} a second time if their producer has run it; \
                     with enableAt GATEWAY, only weir runs it"
                ));
            }
            if [&rule.on_failure, &rule.on_success].into_iter().flatten().any(|action| action.contains("DLQ")) {
                warnings.push(format!("the rule `{name}` has the action DLQ, in whose place on_error applies"));
            }
        }
        warnings
    }
}
