//! Evaluates an expression on one record.

use std::borrow::Cow;
use std::rc::Rc;

use super::expr::{Expr, Literal, Macro, MacroKind, Variable};
use super::{Budget, ITEM_COST, Result, TOO_COSTLY, operators};
use crate::codec::dynamic::{Entries, Key, Value};

/// Gives the value of a variable.
pub type Bindings<'b, 'a> = &'b dyn Fn(Variable) -> Result<Value<'a>>;

/// Stepping over this many bytes of a record costs as much as reading one.
const SKIPPED_BYTES: usize = 8;

pub struct Evaluator<'b, 'a> {
    paths: &'a [Vec<String>],
    bindings: Bindings<'b, 'a>,
    budget: &'b mut Budget,
    locals: Vec<Value<'a>>,
    /// The columns that were read inside a macro, which would decode them again for each item.
    columns: Vec<(usize, Value<'a>)>,
}

impl<'b, 'a> Evaluator<'b, 'a> {
    pub fn new(paths: &'a [Vec<String>], bindings: Bindings<'b, 'a>, budget: &'b mut Budget) -> Self {
        Self { paths, bindings, budget, locals: Vec::new(), columns: Vec::new() }
    }

    pub fn evaluate(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        let value = self.compute(expr)?;
        // Text that does not lie in the record is copied wherever it goes.
        let copied = match &value {
            Value::Text(Cow::Owned(text)) => text.len(),
            Value::Bytes(Cow::Owned(bytes)) => bytes.len(),
            _ => 0,
        };
        self.budget.spend(ITEM_COST + copied)?;
        Ok(value)
    }

    fn compute(&mut self, expr: &'a Expr) -> Result<Value<'a>> {
        self.budget.spend(1)?;
        match expr {
            Expr::Literal(literal) => constant(literal),
            Expr::Variable(variable) => (self.bindings)(*variable),
            Expr::Local(index) => Ok(self.locals[*index].clone()),
            Expr::Path(index) => self.column(*index),
            Expr::HasPath(index) => self.has_column(*index),
            Expr::Select(operand, name) => self.evaluate(operand).and_then(|value| select(&value, name, self.budget)),
            Expr::Has(operand, name) => self.evaluate(operand).and_then(|value| has(&value, name, self.budget)),
            Expr::Not(operand) => self.condition(operand).map(|flag| Value::Bool(!flag)),
            Expr::Negate(operand) => self.evaluate(operand).and_then(|value| operators::negate(&value)),
            Expr::Binary(operator, operands) => {
                let left = self.evaluate(&operands[0])?;
                self.evaluate(&operands[1]).and_then(|right| operators::apply(*operator, &left, &right, self.budget))
            }
            Expr::Logical { decisive, terms } => decide(*decisive, terms.iter().map(|term| self.condition(term))),
            Expr::Conditional(parts) => {
                let chosen = if self.condition(&parts[0])? { &parts[1] } else { &parts[2] };
                self.evaluate(chosen)
            }
            Expr::Call(function, arguments) => self.all(arguments).and_then(|it| function.call(&it, self.budget)),
            Expr::Matches(operand, regex) => match self.evaluate(operand)? {
                Value::Text(text) => self.budget.spend(text.len()).map(|()| Value::Bool(regex.is_match(&text))),
                _ => Err("`matches` takes a string".into()),
            },
            Expr::List(items) => self.all(items).map(Value::list),
            Expr::Map(entries) => self.map(entries),
            Expr::Macro(call) => self.expand(call),
        }
    }

    fn all(&mut self, exprs: &'a [Expr]) -> Result<Vec<Value<'a>>> {
        exprs.iter().map(|expr| self.evaluate(expr)).collect()
    }

    fn condition(&mut self, expr: &'a Expr) -> Result<bool> {
        if let Value::Bool(flag) = self.evaluate(expr)? { Ok(flag) } else { Err("a condition is not a boolean".into()) }
    }

    fn follow(&mut self, path: &'a [String]) -> Result<Value<'a>> {
        path.iter().try_fold((self.bindings)(Variable::Message)?, |value, name| select(&value, name, self.budget))
    }

    fn column(&mut self, index: usize) -> Result<Value<'a>> {
        if let Some((_, value)) = self.columns.iter().find(|(known, _)| *known == index) {
            return Ok(value.clone());
        }
        let value = self.follow(&self.paths[index])?;
        if !self.locals.is_empty() {
            self.columns.push((index, value.clone()));
        }
        Ok(value)
    }

    fn has_column(&mut self, index: usize) -> Result<Value<'a>> {
        let (name, path) = self.paths[index].split_last().ok_or("`has` takes a field")?;
        has(&self.follow(path)?, name, self.budget)
    }

    fn map(&mut self, exprs: &'a [[Expr; 2]]) -> Result<Value<'a>> {
        let mut entries = Entries::new();
        for [key, value] in exprs {
            let key = self.evaluate(key)?.to_key().ok_or("a key is not a string, an integer or a boolean")?;
            if entries.insert(key, self.evaluate(value)?).is_some() {
                return Err("a map has a key twice".into());
            }
        }
        Ok(Value::Map(Rc::new(entries)))
    }

    fn expand(&mut self, call: &'a Macro) -> Result<Value<'a>> {
        let items = match self.evaluate(&call.range)? {
            Value::List(items) => items,
            other => {
                let entries = operators::entries(&other, self.budget)?.ok_or("a macro takes a list or a map")?;
                self.budget.spend(entries.len() * ITEM_COST)?;
                Rc::new(entries.keys().map(Key::to_value).collect())
            }
        };
        let results = items.iter().map(|item| {
            self.locals.push(item.clone());
            let result = self.item(call);
            self.locals.pop();
            result
        });
        match call.kind {
            MacroKind::All | MacroKind::Exists => {
                decide(call.kind == MacroKind::Exists, results.map(|result| Ok(result?.is_some())))
            }
            MacroKind::ExistsOne | MacroKind::Filter | MacroKind::Map => {
                let kept: Vec<_> = results.filter_map(Result::transpose).collect::<Result<_>>()?;
                Ok(if call.kind == MacroKind::ExistsOne { Value::Bool(kept.len() == 1) } else { Value::list(kept) })
            }
        }
    }

    /// Returns what a macro makes of its current item, unless its condition is false.
    fn item(&mut self, call: &'a Macro) -> Result<Option<Value<'a>>> {
        if let Some(condition) = &call.condition
            && !self.condition(condition)?
        {
            return Ok(None);
        }
        match &call.transform {
            Some(transform) => self.evaluate(transform).map(Some),
            None => Ok(self.locals.last().cloned()),
        }
    }
}

/// Combines conditions. One with the `decisive` result wins even over an error, whatever their order.
fn decide<'a>(decisive: bool, conditions: impl Iterator<Item = Result<bool>>) -> Result<Value<'a>> {
    let mut outcome = Ok(Value::Bool(!decisive));
    for condition in conditions {
        match condition {
            Ok(flag) if flag == decisive => return Ok(Value::Bool(decisive)),
            Ok(_) => {}
            Err(error) if error.0 == TOO_COSTLY => return Err(error),
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    outcome
}

fn constant(literal: &Literal) -> Result<Value<'_>> {
    Ok(match literal {
        Literal::Null => Value::Null,
        Literal::Bool(flag) => Value::Bool(*flag),
        Literal::Int(number) => operators::int(*number)?,
        Literal::Uint(number) => Value::Uint(*number),
        Literal::Double(number) => Value::Double(*number),
        Literal::Text(text) => Value::text(text.as_str()),
        Literal::Bytes(bytes) => Value::Bytes(bytes[..].into()),
        Literal::Type(name) => Value::Type(name),
    })
}

fn select<'a>(value: &Value<'a>, name: &'a str, budget: &mut Budget) -> Result<Value<'a>> {
    let found = match value {
        Value::Record(record) => {
            budget.spend(record.size() / SKIPPED_BYTES)?;
            let found = record.get(name)?;
            if let Some(decoded @ (Value::List(_) | Value::Map(_))) = &found {
                budget.spend_on(decoded)?;
            }
            found
        }
        Value::Map(entries) => entries.get(&Key::Text(name.into())).cloned(),
        _ => None,
    };
    found.ok_or_else(|| format!("a value has no field `{name}`").into())
}

fn has<'a>(value: &Value<'a>, name: &'a str, budget: &mut Budget) -> Result<Value<'a>> {
    Ok(Value::Bool(match value {
        Value::Record(record) => {
            budget.spend(record.size() / SKIPPED_BYTES)?;
            record.has(name)?
        }
        Value::Map(entries) => entries.contains_key(&Key::Text(name.into())),
        _ => false,
    }))
}
