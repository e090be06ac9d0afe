//! Runs the rules of a key's schema, ahead of all steps and whatever the value is.

use std::sync::Arc;

use super::rule_steps::{Hider, reason, start};
use super::rules::{RulePlanner, check_inline, unsupported};
use crate::codec::{self, Scanner};
use crate::engine::config::InputFormat;
use crate::engine::context::{Cache, ExecContext, HiddenSource, StepInfo};
use crate::engine::effects::{Metadata, RuleEffects};
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::input::keys::{KeyFormats, KeyGroup};
use crate::engine::input::{lookup, scan};
use crate::engine::output::registration;
use crate::engine::record::KeyKind;
use crate::engine::step::{DerivedSchema, PhysicalStep, StepContext};
use crate::framing::Part;
use crate::rules::{Contract, Sources};
use crate::schema::rules::Mode;
use crate::schema::{Lookup, Registered};

/// A key's kind, the serial of its subject's latest version, and whether the client has not logged in.
type PlanKey = (KeyKind, Option<u64>, bool);

pub struct RunKeyRules {
    effects: RuleEffects,
    hider: Hider,
    plans: Cache<PlanKey, Result<Arc<KeyPlan>, Reason>>,
}

struct KeyPlan {
    contract: Arc<Contract>,
    scanner: Box<dyn Scanner>,
    /// The schema without the rules that a consumer must not run again, if there are any.
    derived: Option<DerivedSchema>,
}

/// Plans the rules of a key's schema for `weir check`. The error says why no record with such a key can pass.
pub fn key_contract(key: &Registered, mode: Mode) -> Result<Option<Contract>, String> {
    let schema = match lookup::schema_at(key, &[0]) {
        Ok(schema) => schema,
        Err(Reason::Error(error)) => return Err(error.message.to_string()),
        Err(_) => return Ok(None),
    };
    let sources = Sources { registered: key.rules.as_ref(), configured: None, is_optional: true, allows_clock: true };
    check_inline(key, mode)?;
    Contract::new(&schema, mode, sources).map(|contract| Some(contract).filter(|it| !it.is_empty()))
}

fn in_key(reason: Reason) -> Reason {
    match reason {
        Reason::Error(error) => Reason::error(error.class, format!("in the key, {}", error.message)),
        other => other,
    }
}

fn refusal(why: impl Into<Arc<str>>) -> Reason {
    Reason::Error(unsupported(why))
}

impl PhysicalStep for RunKeyRules {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let has_key = |row: &u32| context.exec.row(*row).record.key.is_some();
        let with_key = Vec::from_iter(context.selection.iter().copied().filter(has_key));
        let formats = KeyFormats::new(context.exec, false);
        let keys = formats.sort(context.exec, &with_key);
        for (row, reason) in keys.rejected {
            context.reject(row, reason);
        }
        for mut group in keys.groups {
            let planned = self.plan_for(context.exec, context.step, &group);
            let (prefix, plan) = match planned.and_then(|plan| Ok((new_prefix(context.exec, &plan)?, plan))) {
                Ok((_, plan)) if plan.contract.is_empty() => continue,
                Ok(planned) => planned,
                Err(reason) => {
                    context.exec.reject_all(&group.rows, context.step, &in_key(reason));
                    continue;
                }
            };
            let (_, errors) = scan::scan(&*plan.scanner, &keys.datums, &mut group.rows, context.exec.scope.budget)?;
            for (row, _) in errors {
                match formats.surely_names_schema(context.exec, row) {
                    Ok(true) => context.reject(row, Reason::error(ErrorClass::Decode, "the key does not decode")),
                    Ok(false) => {}
                    Err(reason) => context.reject(row, reason),
                }
            }
            self.run(context, &plan, &group.rows, &keys.datums, prefix)?;
        }
        Ok(())
    }
}

impl RunKeyRules {
    pub fn new(step: &StepInfo, effects: &RuleEffects) -> Self {
        Self {
            // The config's rules are for the value.
            effects: RuleEffects { set: None, ..effects.clone() },
            hider: Hider::new(&step.effects, HiddenSource::KeyField),
            plans: Cache::new(),
        }
    }

    fn plan_for(&self, exec: &ExecContext, step: usize, group: &KeyGroup) -> Result<Arc<KeyPlan>, Reason> {
        let registered = group.registered.as_deref().expect("these keys name their schema");
        let is_write = self.effects.mode == Mode::Write;
        let subject = &exec.chain.key_subject;
        let needs_latest = is_write || !registered.encryption.is_none();
        let look_up = || lookup::find(exec.catalog(), Lookup::Tags(registered.subject(subject.clone())));
        let latest = if needs_latest { look_up()? } else { None };
        if latest.is_none() && !registered.encryption.is_none() {
            return Err(refusal(format!("a rule encrypts, and weir knows only the DEKs of the subject {subject}")));
        }
        let key = (group.kind.clone(), latest.as_ref().map(|latest| latest.serial), exec.chain.is_anonymous);
        let plan = self.plans.get_with(&key, || {
            let planner = RulePlanner {
                pipeline: exec.pipeline(),
                input: InputFormat::Registry,
                registered,
                later: latest.as_deref().filter(|latest| !latest.is_same_as(registered)),
                target: None,
                is_anonymous: false,
            };
            (self.plan(planner, step, group, exec.chain.is_anonymous).map(Arc::new), 3 * group.schema.weight())
        })?;
        if is_write && plan.contract.changes_values() && may_copy_key(exec) {
            return Err(refusal(
                "rules hide a part that a dead letter or an earlier pipeline may keep in the clear; \
                 run the rules in the first pipeline, with no dead letters or with dead_letter_raw",
            ));
        }
        Ok(plan)
    }

    fn plan(&self, planner: RulePlanner, step: usize, group: &KeyGroup, is_anonymous: bool) -> Result<KeyPlan, Reason> {
        let plan = |is_anonymous| {
            RulePlanner { is_anonymous, ..planner }.plan(step, &self.effects, &group.schema).map_err(Reason::Error)
        };
        let mut rules = plan(false)?;
        if is_anonymous && rules.notes().needs_principal {
            rules = plan(true)?;
        }
        let mut derived = None;
        if rules.needs_new_schema() {
            if self.effects.is_in_topology {
                return Err(refusal("a topology runs no rule that changes it"));
            }
            let is_left = |rule: &_| !rules.runs_for_consumer(rule) && rule.runs_on(Mode::Read);
            let left = planner.registered.rules.as_ref().map(|all| serde_json::json!(all.retaining(is_left)));
            let made = derived.insert(DerivedSchema::of_step((*group.schema).clone(), true).map_err(refusal)?);
            made.source = made.source.take().map(|(source, indexes)| (source.with_rule_set(left), indexes));
        }
        let scanner = codec::scanner(&group.schema, &mut [], planner.pipeline.scan_options()).map_err(refusal)?;
        Ok(KeyPlan { contract: rules.contract, scanner, derived })
    }

    /// Runs a plan on the keys of `rows`. With no new `prefix`, each keeps its own.
    fn run(
        &self,
        context: &mut StepContext,
        plan: &KeyPlan,
        rows: &[u32],
        datums: &[&[u8]],
        prefix: Option<Vec<u8>>,
    ) -> Result<(), OutOfMemory> {
        let mut run = start(&plan.contract, context.exec, context.exec.chain.key_subject.clone(), true);
        let (mut encoded, mut spans) = (Vec::new(), Vec::new());
        let (mut headers, mut header_spans) = (Vec::new(), Vec::new());
        for row in rows {
            let old = datums[*row as usize];
            let has_passed = &mut context.exec.rows[*row as usize].key_has_passed_rules;
            let is_repeat = std::mem::replace(has_passed, self.effects.mode == Mode::Write);
            let new = match self.hider.run(context, &mut run, *row, old, is_repeat)? {
                Ok(None) if prefix.is_none() => continue,
                Ok(new) => new,
                Err(failure) => {
                    context.reject(*row, in_key(reason(failure)));
                    continue;
                }
            };
            let (framing, record) = (context.exec.framing(), context.exec.row(*row).record);
            let key = record.key.unwrap_or_default();
            let start = encoded.len();
            encoded.extend_from_slice(prefix.as_deref().unwrap_or_else(|| &key[..key.len() - old.len()]));
            encoded.extend_from_slice(new.as_deref().unwrap_or(old));
            spans.push((*row, start..encoded.len()));
            if prefix.is_some() && framing.has_schema_header(Part::Key, record.headers) {
                let start = headers.len();
                framing.rekey(record.headers, &mut headers);
                header_spans.push((*row, start..headers.len()));
            }
            OutOfMemory::check(encoded.len(), context.exec.scope.budget)?;
        }
        context.exec.replace(Part::Key, encoded, spans);
        context.exec.replace_headers(headers, header_spans);
        Ok(())
    }
}

/// Returns whether a key can be written anywhere as it was before this pipeline.
fn may_copy_key(exec: &ExecContext) -> bool {
    let pipelines = &exec.chain.pipelines[..=exec.index];
    let copies = |StepInfo { effects, .. }: &StepInfo| {
        let reads_key =
            effects.inputs().any(|input| matches!(Metadata::of(input), Some(Metadata::Key | Metadata::KeyField(_))));
        effects.diverts_to().is_some() || reads_key && !effects.assignments().is_empty()
    };
    pipelines.iter().any(|it| it.options.dead_letter_topic.is_some() && !it.options.dead_letter_raw)
        || pipelines[..exec.index].iter().flat_map(|earlier| &earlier.steps).any(copies)
}

/// Returns the prefix of the plan's derived schema, if it has one.
fn new_prefix(exec: &ExecContext, plan: &KeyPlan) -> Result<Option<Vec<u8>>, Reason> {
    let options = &exec.pipeline().options;
    let derived = plan.derived.as_ref().filter(|_| !options.observe);
    let Some(DerivedSchema { schema, source: Some((source, indexes)) }) = derived else { return Ok(None) };
    let subject: Arc<str> = format!("{}-{}-key", exec.chain.topic, options.name).into();
    let registered =
        lookup::find(exec.catalog(), registration(&options.output, source.clone(), subject.clone(), None))?;
    let missing = || refusal(format!("the schema without its rules is not registered under {subject}"));
    let id = registered.and_then(|registered| registered.id).ok_or_else(missing)?;
    Ok(Some(exec.framing().without_headers().label(Part::Key, id, schema, indexes).prefix))
}
