//! The expression of a `CEL` or `CEL_FIELD` rule.

use super::failure::{Failure, FailureKind};
use crate::cel::{Bindings, Budget, Copied, Program, Variable};
use crate::codec::dynamic::Value;
use crate::schema::model::Field;
use crate::schema::rules::{CEL_FIELD, Rule};

const OF_MESSAGE: &[Variable] = &[Variable::Now];
const OF_FIELD: &[Variable] =
    &[Variable::Now, Variable::Value, Variable::Name, Variable::FullName, Variable::TypeName, Variable::Tags];

pub struct Expression {
    /// The condition before a semicolon. Where it is false, the rule does nothing.
    guard: Option<Program>,
    body: Program,
    pub is_condition: bool,
}

impl Expression {
    pub fn of(rule: &Rule) -> Result<Self, String> {
        let text = rule.expr.as_deref().ok_or("it has no expression")?;
        let variables = if rule.is(CEL_FIELD) { OF_FIELD } else { OF_MESSAGE };
        // As in Confluent's clients, even a semicolon inside a string ends the guard.
        let has_guard = rule.param("cel.ignore.guard.separator") != Some("true");
        let (guard, body) = text.split_once(';').filter(|_| has_guard).unwrap_or(("", text));
        let guard = Some(guard).filter(|guard| !guard.trim().is_empty()).map(|guard| Program::parse(guard, variables));
        Ok(Self {
            guard: guard.transpose().map_err(|why| format!("in its guard, {why}"))?,
            body: Program::parse(body, variables).map_err(|why| format!("in its expression, {why}"))?,
            is_condition: rule.is_condition(),
        })
    }

    fn programs(&self) -> impl Iterator<Item = &Program> {
        self.guard.iter().chain([&self.body])
    }

    /// Returns the columns of `message` that it reads. An empty path stands for the whole.
    pub fn paths(&self) -> impl Iterator<Item = &[String]> {
        self.programs().flat_map(Program::paths).map(Vec::as_slice)
    }

    pub fn copies(&self) -> Vec<Copied> {
        self.body.copies()
    }

    pub fn reads_clock(&self) -> bool {
        self.programs().any(|program| program.mentions(Variable::Now))
    }

    /// Returns whether the guard is false for a field by its name and tags, whatever a record holds.
    pub fn rules_out(&self, field: &Field) -> bool {
        let bindings = |variable: Variable| of_field(field, variable).ok_or("only a record can tell".into());
        let outcome = self.guard.as_ref().map(|guard| guard.evaluate(&bindings, &mut Budget::default()));
        matches!(outcome, Some(Ok(Value::Bool(false))))
    }

    /// Returns the new value, unless the rule is a condition or its guard is false.
    pub fn run<'a>(&'a self, bindings: Bindings<'_, 'a>, budget: &mut Budget) -> Result<Option<Value<'a>>, Failure> {
        if let Some(guard) = &self.guard
            && !holds(guard.evaluate(bindings, budget)?)?
        {
            return Ok(None);
        }
        let result = self.body.evaluate(bindings, budget)?;
        if !self.is_condition {
            return Ok(Some(result));
        }
        if holds(result)? { Ok(None) } else { Err(Failure::new(FailureKind::Condition, "its condition is false")) }
    }
}

fn holds(condition: Value) -> Result<bool, Failure> {
    match condition {
        Value::Bool(flag) => Ok(flag),
        _ => Err(Failure::new(FailureKind::Expression, "a condition is not a boolean")),
    }
}

/// Returns a variable that follows from the field alone.
pub fn of_field(field: &Field, variable: Variable) -> Option<Value<'_>> {
    match variable {
        Variable::Name => Some(Value::text(field.name.as_str())),
        Variable::Tags => Some(Value::list(field.own_tags.iter().map(|tag| Value::text(&**tag)).collect())),
        _ => None,
    }
}
