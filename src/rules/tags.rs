//! Made-up tags for the columns that rules hide.
//!
//! Only a registry knows those columns, and the check on hiding has no registry. So it follows a tag such as
//! `__rules.encrypt`, which [`apply`] puts on the fields once there is a schema.

use std::sync::Arc;

use super::expression::Expression;
use super::selection;
use crate::codec::dynamic::FieldSet;
use crate::schema::model::{Kind, Schema};
use crate::schema::rules::{CEL_FIELD, ENCRYPT, Mode, NamedRules, Rule, RuleSet};

const PREFIX: &str = "__rules.";

/// What rules do to the columns that have a tag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Encrypt,
    Transform(Mode),
}

const EFFECTS: [Effect; 3] = [Effect::Encrypt, Effect::Transform(Mode::Write), Effect::Transform(Mode::Read)];

impl Effect {
    fn name(self) -> &'static str {
        match self {
            Self::Encrypt => "encrypt",
            Self::Transform(Mode::Write) => "write",
            Self::Transform(Mode::Read) => "read",
        }
    }

    /// Returns the tag for a step that runs the registry's rules, and those of a set in the config.
    pub fn tag(self, set: Option<&NamedRules>) -> String {
        format!("{PREFIX}{}{}", self.name(), set.map(|set| format!(".{}", set.name)).unwrap_or_default())
    }

    /// Returns the effect that a tag stands for, if it is one of these.
    pub fn of(tag: &str) -> Option<Self> {
        let name = tag.strip_prefix(PREFIX)?.split('.').next()?;
        EFFECTS.into_iter().find(|effect| effect.name() == name)
    }

    pub fn is_of(self, rule: &Rule) -> bool {
        match self {
            Self::Encrypt => rule.encrypts(),
            Self::Transform(mode) => !rule.encrypts() && !rule.is_condition() && rule.runs_on(mode),
        }
    }

    /// Returns the columns in words.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Encrypt => "the columns that rules encrypt",
            Self::Transform(Mode::Write) => "the columns that rules transform on writing",
            Self::Transform(Mode::Read) => "the columns that rules transform on reading",
        }
    }
}

/// Returns the schema with the tags of its `registered` rules, and of each of the config's `sets`.
pub fn apply(schema: &Arc<Schema>, registered: Option<&RuleSet>, sets: &[Arc<NamedRules>]) -> Arc<Schema> {
    let mut tagged = schema.clone();
    for set in sets.iter().map(|set| Some(&**set)).chain([None]) {
        for rule in registered.into_iter().chain(set.map(|set| &set.rules)).flat_map(RuleSet::all) {
            for effect in EFFECTS.into_iter().filter(|effect| effect.is_of(rule)) {
                add(Arc::make_mut(&mut tagged), fields_of(schema, rule), effect.tag(set).into());
            }
        }
    }
    tagged
}

/// Returns the fields that a rule changes, or `None` if it may change all.
fn fields_of(schema: &Schema, rule: &Rule) -> Option<FieldSet> {
    if rule.is(ENCRYPT) {
        return Some(selection::encrypted(schema, rule));
    }
    let expression = Expression::of(rule).ok().filter(|_| rule.is(CEL_FIELD))?;
    Some(selection::evaluated(schema, rule, &expression))
}

fn add(schema: &mut Schema, chosen: Option<FieldSet>, tag: Arc<str>) {
    // Only a field can have a tag.
    if chosen.is_none() && schema.is_free_form(schema.root) {
        schema.wrap_root();
    }
    for (record, ty) in (0..).zip(&mut schema.types) {
        let Kind::Record(fields) = &mut ty.kind else { continue };
        for (index, field) in fields.iter_mut().enumerate() {
            if chosen.as_ref().is_none_or(|chosen| chosen.contains(record, index)) {
                field.tags.push(tag.clone());
            }
        }
    }
}
