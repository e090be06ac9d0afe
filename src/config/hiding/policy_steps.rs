//! Refuses the steps by which an including file could weaken its policy.
//!
//! The policy's pipelines run first, so no other step sees what they hide. What is left to check is that no step
//! undoes their work, and that none on produce changes what they read on fetch, or moves what they hide there.

use weir_sql::Input;

use super::envelopes::have_same_paths;
use super::leaks::{GuardedInput, Leaks};
use super::routing::Routing;
use crate::config::dataflow::{Dataflow, Direction, Owner, PathSegment, PipelineConfig, Secret};
use crate::engine::config::{InputFormat, Register};
use crate::engine::effects::{Column, Columns, Effects, Guard, Method, Overlap, Reads, row_column};
use crate::rules::tags::Effect;

pub(super) const IN_POLICY: &str = "remove it, or move it to a policy file";

/// A part of an including file that would weaken its policy.
pub struct Breach {
    /// The path from the top-level table to the config value that is reported.
    pub path: Vec<PathSegment>,
    pub message: String,
    pub remedy: &'static str,
}

impl Breach {
    fn new(owner: Owner, path: &[PathSegment], what: &str) -> Self {
        let table = [PathSegment::Key(owner.kind()), PathSegment::Named(owner.name().to_owned())];
        Self { path: [&table, path].concat(), message: format!("{owner} {what}"), remedy: IN_POLICY }
    }

    fn at_step(pipeline: &PipelineConfig, step: usize, what: &str) -> Self {
        Self::new(pipeline.owner(), &[PathSegment::Key("steps"), PathSegment::Index(step), PathSegment::Action], what)
    }
}

/// Returns the breaches that the config shows, and adds a guard for each that only a record's schema can show.
pub fn breaches_by_steps(dataflow: &Dataflow, leaks: &mut Leaks) -> Vec<Breach> {
    let mut breaches = Vec::new();
    if !dataflow.pipelines.iter().any(|pipeline| pipeline.is_policy) {
        return breaches;
    }
    let routing = Routing::new(dataflow);
    for topic in routing.topics() {
        let chains = [Direction::Produce, Direction::Fetch].map(|on| routing.full_chain(&topic, on).pipelines);
        let pipelines = chains.concat();
        for (index, own) in pipelines.iter().filter(|(_, pipeline)| !pipeline.is_policy) {
            for (_, policy) in pipelines.iter().filter(|(_, pipeline)| pipeline.is_policy) {
                breaches.extend(check_whole(own, policy));
                for (step, config) in own.steps.iter().enumerate() {
                    let what = match own.direction {
                        Direction::Produce => check_guards(guards_of_step(&config.effects, policy), *index, own, leaks),
                        Direction::Fetch => None,
                    };
                    let what = check_decryption(&config.effects, policy).or(what);
                    breaches.extend(what.map(|what| Breach::at_step(own, step, &what)));
                }
            }
            for (secret, hider) in routing.fetch_secrets(&topic) {
                if own.direction == Direction::Produce && hider.is_policy {
                    breaches.extend(check_copies(*index, own, &secret, leaks));
                }
            }
        }
    }
    // Several topics may have the same pipelines.
    breaches.sort_by(|one, other| one.message.cmp(&other.message));
    breaches.dedup_by(|one, other| one.message == other.message);
    breaches
}

fn effects(pipeline: &PipelineConfig) -> impl Iterator<Item = &Effects> {
    pipeline.steps.iter().map(|step| &*step.effects)
}

/// Checks a pipeline as a whole against one of the policy's on the same topic.
fn check_whole(own: &PipelineConfig, policy: &PipelineConfig) -> Option<Breach> {
    let breach = |key: &'static str, what: &str| {
        Some(Breach::new(own.owner(), &[PathSegment::Key(key)], &format!("{what} the policy's {}", policy.owner())))
    };
    if own.direction == Direction::Fetch {
        return if policy.view.is_some() { breach("topics", "would run before") } else { None };
    }
    let fixes_schema = policy.direction == Direction::Produce
        && (policy.output.converts() || effects(policy).any(|effects| matches!(effects.reads, Reads::WholeValue)));
    // The latest schema may give columns other names, through its aliases. Another format may lack their names,
    // aliases and tags, or pass for plain bytes.
    let may_rename =
        own.output.register == Register::Latest || own.output.converts() && policy.direction == Direction::Fetch;
    let changes_values = effects(own).any(|effects| effects.reads_value() && !effects.changed().is_empty());
    let mut own_rules = effects(own).filter_map(Effects::rules);
    let has_transforms = own_rules.any(|rules| rules.has_configured(Effect::Transform(rules.mode)));
    if policy.runs_rules() && (own.may_reshape() || changes_values && policy.direction == Direction::Produce) {
        breach("steps", "would change records or their schema, and so get past the rules of")
    } else if has_transforms && policy.reads_value() {
        breach("steps", "has a rule that could copy or change any column that matters to")
    } else if fixes_schema && own.may_reshape() {
        breach("steps", "would change the schema that records have passed with in")
    } else if may_rename && policy.reads_value() {
        breach("output", "would convert records, which may lose the names and tags that matter to")
    } else if changes_values && policy.reads_value() && !have_same_paths(&own.input, &policy.input) {
        breach("input", "changes records under another input.envelope than that of")
    } else {
        None
    }
}

/// Returns what a step would decrypt that is up to one of the policy's pipelines, in words.
fn check_decryption(step: &Effects, policy: &PipelineConfig) -> Option<String> {
    let is_cipher = |effects: &&Effects| {
        effects.decrypts() || effects.hides.as_ref().is_some_and(|hiding| hiding.method == Method::Encrypt)
    };
    let mut sealed = effects(policy).filter(is_cipher).flat_map(Effects::changed);
    let columns = sealed.find(|sealed| step.decrypts() && step.changed().iter().any(|own| may_overlap(own, sealed)))?;
    Some(format!("may decrypt {columns}, which is up to the policy's {}", policy.owner()))
}

/// Returns what a step on produce must leave alone for one of the policy's pipelines. Each guard's message says why.
fn guards_of_step(step: &Effects, policy: &PipelineConfig) -> Vec<Guard> {
    let guard = |columns: &Columns, column: &Column, when: &str, deed: &str| {
        let what = format!("would change `{column}` {when} the policy's {} {deed} it", policy.owner());
        Guard::new(columns, column.clone(), what)
    };
    let changed: Vec<_> = step.changed().into_iter().chain(written(step).iter().map(Columns::only)).collect();
    let mut guards = Vec::new();
    let mut protect = |columns: Vec<Column>, when, deed| {
        guards.extend(columns.iter().flat_map(|column| changed.iter().map(|own| guard(own, column, when, deed))));
    };
    let checked = effects(policy).flat_map(Effects::conditions).flat_map(|condition| read(condition.inputs().iter()));
    if policy.direction == Direction::Fetch {
        protect(checked.chain(effects(policy).flat_map(sources)).collect(), "before", "reads");
        return guards;
    }
    protect(checked.collect(), "after", "has checked");
    protect(effects(policy).flat_map(written).collect(), "after", "has set");
    for hidden in effects(policy).flat_map(|effects| &effects.hides).flat_map(|hiding| hiding.targets.columns()) {
        let overwrite = |column| Guard { is_written: true, ..guard(&hidden, &column, "after", "has hidden") };
        guards.extend(written(step).into_iter().map(overwrite));
    }
    guards
}

/// Returns the message of a guard that every record would trip. The pipeline with this index gets those that some may.
fn check_guards(guards: Vec<Guard>, index: usize, own: &PipelineConfig, leaks: &mut Leaks) -> Option<String> {
    for guard in guards {
        match guard.secret.overlap(&guard.within) {
            Overlap::None => {}
            Overlap::Possible => {
                let message = format!("{} {}", own.owner(), guard.message);
                leaks.add_guard(GuardedInput::Pipeline(index), Guard { message, ..guard });
            }
            Overlap::Certain => return Some(guard.message),
        }
    }
    None
}

/// Returns the columns that these inputs read, also from a change event's images.
fn read<'a>(inputs: impl Iterator<Item = &'a Input>) -> impl Iterator<Item = Column> {
    inputs.filter_map(|input| Column::of(row_column(input).as_ref().unwrap_or(input)))
}

/// Returns the columns of which a step makes others, by a rename or a computation.
fn sources(step: &Effects) -> Vec<Column> {
    let mut sources: Vec<_> = step.renames().into_iter().map(|(from, _)| from).collect();
    for assignment in step.assignments() {
        sources.extend(read(assignment.value.inputs()).filter(|input| *input != assignment.column));
    }
    sources
}

/// Returns the columns that a step sets, and both names of those that it renames.
fn written(step: &Effects) -> Vec<Column> {
    let renamed = step.renames().into_iter().flat_map(|(from, to)| [from, to]);
    step.assignments().into_iter().map(|assignment| assignment.column).chain(renamed).collect()
}

fn may_overlap(one: &Columns, other: &Columns) -> bool {
    let names = |one: &Columns, other: &Columns| {
        !matches!(one, Columns::Path(..))
            || one.samples().iter().any(|column| other.overlap(column) == Overlap::Certain)
    };
    names(one, other) || names(other, one)
}

/// Checks that a produce pipeline makes nothing of a column that the policy hides on fetch. Even digests and
/// comparisons count, since enough of them give the value away.
fn check_copies(index: usize, own: &PipelineConfig, secret: &Secret, leaks: &mut Leaks) -> Vec<Breach> {
    let mut breaches = Vec::new();
    // No guard looks at the schema of an Arrow stream.
    let has_guards = !own.input.formats.contains(&InputFormat::Arrow);
    for (step, effects) in effects(own).enumerate() {
        let mut moves = effects.renames();
        for assignment in effects.assignments() {
            let keys = effects.lookup().into_iter().flat_map(|lookup| &lookup.keys).flat_map(|key| key.inputs());
            let inputs = assignment.value.inputs().chain(keys).filter_map(Column::of);
            moves.extend(inputs.map(|from| (from, assignment.column.clone())));
        }
        for (from, to) in moves.into_iter().filter(|(_, to)| !secret.columns.include(to)) {
            let Secret { columns, owner, .. } = secret;
            let what = format!("would carry {columns}, which the policy's {owner} hides, from `{from}` to `{to}`");
            let breach = Breach::at_step(own, step, &what);
            match columns.overlap(&from) {
                Overlap::None => {}
                Overlap::Possible if has_guards || columns.samples_inside(&from).is_empty() => {
                    leaks.add_guard(GuardedInput::Pipeline(index), Guard::new(columns, from, breach.message));
                }
                Overlap::Possible | Overlap::Certain => breaches.push(breach),
            }
        }
    }
    breaches
}
