//! Reads the `steps` of a pipeline or a node: the keys that every step has, and the checks that span steps.

use std::sync::Arc;

use weir_sql::{Expression, Input};

use crate::document::declare::declare_table;
use crate::document::{Item, Table};
use crate::engine::effects::{Effects, Metadata, Method, Reads, Root, Targets, paths, row_column};
use crate::engine::errors::{ON_ERROR, OnError};
use crate::engine::step::StepConfig;
use crate::schema::rules::NamedRules;
use crate::steps::{self, ReadContext, StepKind};

declare_table! {
    pub(super) mod step_keys + steps + beside_keys {
        /// Names the step in metrics and errors. By default its number and kind, as in "2-filter".
        name: Text,
        /// What happens to a record that is bad at this step. By default as the pipeline or topology says.
        on_error: Choice(&ON_ERROR),
    }
}

// A plain list of columns cannot hold these keys, so they may stand beside the step too.
declare_table! {
    mod beside_keys {
        /// Beside `drop`, `mask`, `encrypt`, `decrypt` or `rules`: allows a column or tag that a record lacks.
        optional: Boolean => Default(false),
        /// Beside `drop`, `mask`, `encrypt` or `rules`: the key, key fields or headers that may keep a value which it hides.
        allow_clear: List(&Text),
    }
}

/// Reads the steps of one config.
pub(super) struct StepReader<'a> {
    pub kinds: &'a [StepKind],
    /// The names of the `[keys.NAME]` tables.
    pub key_names: &'a [&'a str],
    /// The names of the `[[table]]` tables.
    pub table_names: &'a [&'a str],
    pub rule_sets: &'a [Arc<NamedRules>],
    pub is_topology: bool,
}

impl StepReader<'_> {
    /// Reads a list of steps. `volatile` lists the columns and headers to which earlier steps have given a value
    /// that a retry would not repeat.
    pub fn read_all(
        &self,
        tables: &[Table],
        is_produce: bool,
        on_error: OnError,
        volatile: &mut Vec<Input>,
    ) -> Vec<StepConfig> {
        let mut steps: Vec<StepConfig> = Vec::new();
        for (index, table) in tables.iter().enumerate() {
            let Self { key_names, table_names, rule_sets, is_topology, .. } = *self;
            let context = ReadContext { table, is_produce, key_names, table_names, is_topology, rule_sets };
            let Some(step) = self.read(&context, index, on_error) else { continue };
            if step.effects.conditions().iter().any(|condition| is_volatile(condition, volatile)) {
                let message = "now(), random() and fresh ciphertext may not decide whether a record passes: a retry would decide otherwise";
                let remedy = "compare with __timestamp, hash a field, or decide before encrypt";
                table.problem::<()>(message.to_owned(), remedy);
            } else if matches!(&step.effects.reads, Reads::Person(person) if is_volatile(person, volatile)) {
                let message = "now(), random() and fresh ciphertext name no person: nobody could erase that key";
                table.problem::<()>(message.to_owned(), "give `per` a stable id, before any step encrypts that");
            } else if steps.iter().any(|other| other.name == step.name) {
                table.problem::<()>(format!("two steps are named `{}`", step.name), "give each its own name");
            }
            update_volatile(&step.effects, volatile);
            steps.push(step);
        }
        steps
    }

    fn read(&self, context: &ReadContext, index: usize, on_error: OnError) -> Option<StepConfig> {
        let table = context.table;
        let name = table.get(step_keys::name).and_then(Item::text);
        let on_error = table.get(step_keys::on_error).and_then(OnError::read).unwrap_or(on_error);
        let present: Vec<_> = self.kinds.iter().filter_map(|kind| Some((kind, table.get(kind.key)?))).collect();
        let (kind, item) = match present[..] {
            [only] => only,
            [] => {
                let names: Vec<_> = self.kinds.iter().map(|kind| kind.key.name).collect();
                let remedy = format!("give it one of {}", names.join(", "));
                return table.problem("this step does nothing".to_owned(), &remedy);
            }
            [(one, _), (other, _), ..] => {
                let message = format!("this step has both `{}` and `{}`", one.key.name, other.key.name);
                return table.problem(message, "make two steps of it");
            }
        };
        let allow_clear = table.get(beside_keys::allow_clear);
        let Some(step) = (kind.read)(item, context) else {
            // The step has its problem; `optional` is not to be reported as an unknown key too.
            table.get(beside_keys::optional);
            return None;
        };
        let mut effects = step.effects();
        set_optional(&mut effects, table);
        if let Some(item) = allow_clear {
            set_allow_clear(&mut effects, item);
        }
        let name = name.unwrap_or_else(|| format!("{}-{}", index + 1, kind.key.name));
        Some(StepConfig { name, on_error, effects: Arc::new(effects), step })
    }
}

/// Reads `optional` for a step that takes it. Beside any other, it is left to be reported as an unknown key.
fn set_optional(effects: &mut Effects, table: &Table) {
    if effects.kernel_columns().is_some() || !effects.hides_values() && !effects.decrypts() {
        return;
    }
    let optional = table.flag(beside_keys::optional);
    if let Some(Targets::Named(named)) = effects.targets_mut() {
        named.optional |= optional;
    }
}

fn set_allow_clear(effects: &mut Effects, item: Item) -> Option<()> {
    let Some(allowed) = effects.hides.as_mut().and_then(|hiding| hiding.allow_clear.as_mut()) else {
        let message = "only mask, drop, encrypt, and rules on produce take allow_clear";
        return item.problem(message.to_owned(), "remove it from this step");
    };
    if !allowed.is_empty() {
        return item.problem("this step has allow_clear twice".to_owned(), "make one list of them");
    }
    *allowed = paths::allow_clear(Some(item));
    Some(())
}

fn is_volatile(expression: &Expression, volatile: &[Input]) -> bool {
    let is_volatile_input = |input: &Input| volatile.iter().any(|other| overlaps(input, other));
    let mut row_columns = expression.inputs().iter().filter_map(row_column);
    expression.is_volatile()
        || expression.inputs().iter().any(is_volatile_input)
        || row_columns.any(|it| is_volatile_input(&it))
}

/// Adds the inputs that a step makes volatile, and removes those that it decrypts again.
fn update_volatile(effects: &Effects, volatile: &mut Vec<Input>) {
    let mut assignments = effects.assignments();
    assignments
        .retain(|assignment| assignment.value.expressions().iter().any(|expression| is_volatile(expression, volatile)));
    for assignment in assignments {
        let names = assignment.column.names;
        volatile.push(if assignment.column.root == Root::Headers {
            Input::Header(names.concat())
        } else {
            Input::Path(names)
        });
    }
    for (from, to) in effects.renames() {
        let from = Input::Path(from.names);
        if volatile.iter().any(|other| overlaps(&from, other)) {
            volatile.push(Input::Path(to.names));
        }
    }
    let Some(named) = effects.named_targets() else { return };
    let literal = named.columns.iter().filter(|column| column.names().len() == column.parts.len());
    let inputs: Vec<_> = literal.map(|column| Input::Path(column.names())).chain(named.metadata.inputs()).collect();
    if effects.decrypts() {
        volatile.retain(|input| !inputs.contains(input));
    } else if effects.hides.as_ref().is_some_and(|hiding| hiding.method == Method::Encrypt) {
        volatile.extend(inputs);
    }
}

fn overlaps(one: &Input, other: &Input) -> bool {
    match (one, other) {
        (Input::Path(one), Input::Path(other)) => one.starts_with(other) || other.starts_with(one),
        (_, Input::Header(_)) if Metadata::of(one) == Some(Metadata::Headers) => true,
        (Input::Header(_), _) if Metadata::of(other) == Some(Metadata::Headers) => true,
        _ => one == other,
    }
}
