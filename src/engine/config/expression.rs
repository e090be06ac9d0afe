//! SQL expressions in the config.

use weir_sql::{Expression, Input};

use crate::document::{Item, suggest};
use crate::engine::effects::Metadata;

/// An expression with a name.
#[derive(Debug, Clone)]
pub struct NamedExpr {
    pub name: String,
    /// The text in the config. For an aggregate's argument, that is the whole call.
    pub text: String,
    pub expression: Expression,
}

pub fn read_expression(item: Item) -> Option<Expression> {
    let expression = match Expression::parse(&item.text()?) {
        Ok(expression) => expression,
        Err(error) => {
            let remedy = "write one SQL expression, with text in single quotes";
            return item.problem(format!("invalid SQL: {error}"), remedy);
        }
    };
    for input in expression.inputs() {
        let Input::Path(path) = input else { continue };
        // Debezium flattens its own fields to names such as __op, so only a near miss is a typo.
        let is_near = |name: &&str| path[0] != *name && strsim::damerau_levenshtein(&path[0], name) == 1;
        if path[0].starts_with("__")
            && let Some(remedy) = suggest(&path[0], Metadata::names().filter(is_near))
        {
            return item.problem(format!("there is no metadata column `{}`", path[0]), &remedy);
        }
    }
    Some(expression)
}
