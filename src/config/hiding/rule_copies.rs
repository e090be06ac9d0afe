//! Guards against the copies that the transforms of a data contract make, which only a schema's rules can show.

use super::leaks::{GuardedInput, Leaks};
use crate::config::dataflow::{Cause, Owner, Secret};
use crate::engine::effects::{Column, Columns, Guard, Method, Root, RuleCopies};
use crate::engine::step::StepConfig;
use crate::rules::tags::Effect;

/// A step `rules`, and where it stands.
pub struct Transforms<'a> {
    pub step: &'a StepConfig,
    pub owner: Owner<'a>,
    pub allow_clear: &'a [Columns],
    pub guarded: GuardedInput,
}

/// Returns whether a secret's step masks, encrypts or hashes it. A copy and a drop only move a column.
pub fn hides_in_place(secret: &Secret) -> bool {
    secret.is_hashed() || secret.is_named() && !matches!(secret.cause, Cause::Hidden(Method::Remove))
}

/// Returns whether a secret stands for what transforms write, which need be no mask.
fn is_transformed(secret: &Secret) -> bool {
    matches!(&secret.columns, Columns::Tag(tag) if matches!(Effect::of(tag), Some(Effect::Transform(_))))
}

impl Transforms<'_> {
    /// Adds a guard for each of the `secrets`. A copy may go into the columns that are `hidden` behind the step.
    pub fn guard(&self, secrets: &[Secret], hidden: &[Secret], leaks: &mut Leaks) {
        let Some(rules) = self.step.effects.rules() else { return };
        let hides = |secret: &&Secret| matches!(secret.cause, Cause::Hidden(_)) || secret.is_hashed();
        let hidden = hidden.iter().filter(hides).filter(|secret| !is_transformed(secret));
        let hidden: Vec<_> = hidden.map(|secret| secret.columns.clone()).collect();
        for secret in secrets.iter().filter(|secret| secret.columns.root() == Root::Value && !is_transformed(secret)) {
            let Secret { columns, owner, .. } = secret;
            let mut message = format!("would show {columns}, which {owner} {}: hide the copy too", secret.verb());
            let mut allowed = Vec::new();
            if leaks.may_allow(self.owner, secret) {
                allowed = self.allow_clear.to_vec();
                message += &format!(", or name it in allow_clear on {}", self.owner);
            }
            if !allowed.contains(columns) {
                let set = rules.set.as_ref().map(|set| set.name.clone());
                let copied_by = Some(RuleCopies { mode: rules.mode, set, hidden: hidden.clone(), allowed });
                let guard = Guard::new(columns, Column::whole(Root::Value), message);
                leaks.add_guard(self.guarded, Guard { copied_by, ..guard });
            }
        }
    }
}
