//! The Common Expression Language, as far as Confluent's rules use it.
//!
//! An expression reads its record in place, and only the fields that it names. No error holds a value, and each
//! evaluation has a budget.

mod copies;
mod evaluate;
mod expr;
mod formats;
mod functions;
mod lexer;
mod numbers;
mod operators;
mod parser;
mod text;
mod time;

#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use self::copies::Copied;
pub use self::evaluate::Bindings;
use self::evaluate::Evaluator;
use self::expr::Expr;
pub use self::expr::Variable;
use crate::codec::CodecError;
use crate::codec::dynamic::Value;

/// The reason why an expression has no result. It names fields and functions, and never holds a value.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(Cow<'static, str>);

impl From<&'static str> for Error {
    fn from(message: &'static str) -> Self {
        Self(message.into())
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self(message.into())
    }
}

impl From<CodecError> for Error {
    fn from(error: CodecError) -> Self {
        error.to_string().into()
    }
}

type Result<T> = std::result::Result<T, Error>;

/// What is left for one rule's work on one record. A byte that is read or made costs 1.
pub struct Budget(usize);

/// The cost of one operation, or of one item of a list or a map.
const ITEM_COST: usize = 32;

const MAX_COST: usize = 64 << 20;

const TOO_COSTLY: &str = "it takes over 2 million operations, or 64 MiB, for one record";

impl Default for Budget {
    fn default() -> Self {
        Self(MAX_COST)
    }
}

impl Budget {
    fn spend(&mut self, cost: usize) -> Result<()> {
        self.0 = self.0.saturating_sub(cost);
        if self.0 == 0 { Err(TOO_COSTLY.into()) } else { Ok(()) }
    }

    /// Pays for reading or making a value, with all that is inside it.
    fn spend_on(&mut self, value: &Value) -> Result<()> {
        self.spend(ITEM_COST)?;
        match value {
            Value::Text(text) => self.spend(text.len()),
            Value::Bytes(bytes) => self.spend(bytes.len()),
            Value::Record(record) => self.spend(record.size()),
            Value::List(items) => items.iter().try_for_each(|item| self.spend_on(item)),
            Value::Map(entries) => entries.iter().try_for_each(|(key, item)| {
                self.spend_on(&key.to_value())?;
                self.spend_on(item)
            }),
            _ => Ok(()),
        }
    }
}

/// A parsed expression.
pub struct Program {
    root: Expr,
    /// The fields that lead on from each mention of `message`.
    paths: Vec<Vec<String>>,
    /// The other variables that it mentions.
    variables: Vec<Variable>,
}

impl Program {
    /// Parses an expression that may mention `message` and these variables.
    pub fn parse(text: &str, variables: &[Variable]) -> std::result::Result<Self, String> {
        parser::parse(text, variables)
    }

    pub fn evaluate<'a>(&'a self, bindings: Bindings<'_, 'a>, budget: &mut Budget) -> Result<Value<'a>> {
        let value = Evaluator::new(&self.paths, bindings, budget).evaluate(&self.root)?;
        // Its parts may be shared, and take far more once they are written out.
        budget.spend_on(&value)?;
        Ok(value)
    }

    /// Returns the columns of `message` that it reads. An empty path stands for the whole.
    pub fn paths(&self) -> &[Vec<String>] {
        &self.paths
    }

    pub fn mentions(&self, variable: Variable) -> bool {
        self.variables.contains(&variable)
    }
}
