//! The effects of the step `rules`. Its columns are known only with a schema, so it names them by made-up tags.

use std::sync::Arc;

use super::targets::{NamedTargets, Targets};
use crate::rules::tags::Effect;
use crate::schema::rules::{Mode, NamedRules};

#[derive(Debug, Clone)]
pub struct RuleEffects {
    pub mode: Mode,
    /// The config's rules, which run beside the registry's.
    pub set: Option<Arc<NamedRules>>,
    pub allows_anonymous: bool,
    pub is_in_topology: bool,
}

impl RuleEffects {
    pub fn tag(&self, effect: Effect) -> String {
        effect.tag(self.set.as_deref())
    }

    /// Returns whether the config alone shows that some rule has an effect.
    pub fn has_configured(&self, effect: Effect) -> bool {
        self.set.iter().flat_map(|set| set.rules.all()).any(|rule| effect.is_of(rule))
    }

    pub(super) fn targets(&self, effects: &[Effect]) -> Targets {
        Targets::Named(NamedTargets {
            tags: effects.iter().map(|it| self.tag(*it)).collect(),
            ..NamedTargets::default()
        })
    }
}
