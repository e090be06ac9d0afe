//! The step `rules`. The engine plans it, as a payload's encryption lies around all other steps.

use std::sync::Arc;

use super::common::kind::{ReadContext, StepKind};
use crate::document::declare::declare_table;
use crate::document::{Item, suggest};
use crate::engine::effects::{Effects, RuleEffects};
use crate::engine::expr::PlanError;
use crate::engine::step::{Step, StepPlan, StepPlanner};
use crate::schema::rules::{Mode, NamedRules};

declare_table! {
    mod keys {
        /// Runs the rules that the record's schema has in the registry. A name adds those of [[rules.NAME]].
        rules: Either(&[Boolean, Text, rules_keys::TABLE]),
    }
}

declare_table! {
    mod rules_keys {
        /// The name of a [[rules.NAME]] list, whose rules run beside the registry's.
        set: Text,
        /// Also decrypts for a client whose principal is unknown.
        allow_anonymous: Boolean => Default(false),
    }
}

pub const KIND: StepKind = StepKind { key: keys::rules, read };

#[derive(Debug)]
struct Rules(RuleEffects);

fn read(item: Item, context: &ReadContext) -> Option<Arc<dyn Step>> {
    // A topology's steps work on records that it has read.
    let mode = if context.is_produce && !context.is_topology { Mode::Write } else { Mode::Read };
    let mut effects = RuleEffects { mode, set: None, allows_anonymous: false, is_in_topology: context.is_topology };
    if item.is_table() {
        let table = item.table()?;
        effects.allows_anonymous = table.flag(rules_keys::allow_anonymous);
        if let Some(name) = table.get(rules_keys::set) {
            effects.set = Some(read_set(name, context)?);
        }
        if effects.allows_anonymous && mode == Mode::Write {
            return table.problem("on produce, rules decrypt for nobody".to_owned(), "remove allow_anonymous");
        }
    } else if item.is_text() {
        effects.set = Some(read_set(item, context)?);
    } else if !item.boolean()? {
        return item.problem("rules = false does nothing".to_owned(), "remove the step");
    }
    Some(Arc::new(Rules(effects)))
}

fn read_set(item: Item, context: &ReadContext) -> Option<Arc<NamedRules>> {
    let name = item.text()?;
    item.refers_to("set of rules", &name);
    context.rule_sets.iter().find(|set| set.name == name).cloned().or_else(|| {
        let remedy = suggest(&name, context.rule_sets.iter().map(|set| set.name.as_str()));
        let remedy = remedy.as_deref().unwrap_or("add it, or write rules = true for the registry's rules alone");
        item.problem(format!("the config has no [[rules.{name}]]"), remedy)
    })
}

impl Step for Rules {
    fn effects(&self) -> Effects {
        Effects::of_rules(self.0.clone())
    }

    fn plan(&self, _: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        Err(PlanError::new("rules need the record's value"))
    }
}
