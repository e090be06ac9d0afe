//! Makes a syntax tree of bounded size and depth, as everything after it recurses over the tree.

use std::ops::ControlFlow;

use datafusion_sql::parser::DFParser;
use datafusion_sql::sqlparser::ast::{BinaryOperator, Expr, Value, VisitMut, VisitorMut};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::SqlError;

const MAX_TOKENS: usize = 100_000;
const MAX_DEPTH: usize = 256;

/// A chain of `AND` or `OR` with more terms than this becomes a balanced tree.
const LONGEST_CHAIN: usize = 16;

/// Enough to parse and plan what the limits allow, in an unoptimised build. Only what is used is ever in memory.
const STACK: usize = 256 << 20;

pub struct Syntax {
    pub expr: Expr,
    pub depth: usize,
}

/// Runs work that recurses over an expression, whichever thread it is on.
pub fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK / 2, STACK, work)
}

/// It must run with a deep stack.
pub fn parse(sql: &str) -> Result<Syntax, SqlError> {
    // The parser tells better what is wrong with text that has no tokens.
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    if tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).count() > MAX_TOKENS {
        return Err(SqlError(format!("the expression has over {MAX_TOKENS} words, values and signs")));
    }
    let parsed = DFParser::parse_sql_into_expr(sql)?;
    if let Some(alias) = parsed.alias {
        return Err(SqlError(format!("unexpected `{alias}` after the expression")));
    }
    let (mut expr, mut balancer) = (parsed.expr, Balancer::default());
    match expr.visit(&mut balancer) {
        ControlFlow::Break(()) => Err(SqlError(format!("the expression is over {MAX_DEPTH} operations deep"))),
        ControlFlow::Continue(()) => Ok(Syntax { expr, depth: balancer.deepest }),
    }
}

#[derive(Default)]
struct Balancer {
    depth: usize,
    deepest: usize,
}

impl VisitorMut for Balancer {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } = &*expr
            && is_long_chain(expr, op)
        {
            let op = op.clone();
            *expr = balanced(terms(std::mem::replace(expr, Expr::value(Value::Null)), &op), &op);
        }
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        if self.depth > MAX_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

fn is_long_chain(expr: &Expr, chained: &BinaryOperator) -> bool {
    let mut links = std::iter::successors(Some(expr), |link| match link {
        Expr::BinaryOp { left, op, .. } if op == chained => Some(&**left),
        _ => None,
    });
    links.nth(LONGEST_CHAIN).is_some()
}

fn terms(mut chain: Expr, chained: &BinaryOperator) -> Vec<Expr> {
    let mut terms = Vec::new();
    loop {
        match chain {
            Expr::BinaryOp { left, op, right } if op == *chained => {
                terms.push(*right);
                chain = *left;
            }
            first => return [first].into_iter().chain(terms.into_iter().rev()).collect(),
        }
    }
}

fn balanced(mut terms: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if terms.len() == 1 {
        return terms.remove(0);
    }
    let right = balanced(terms.split_off(terms.len() / 2), op);
    Expr::BinaryOp { left: Box::new(balanced(terms, op)), op: op.clone(), right: Box::new(right) }
}
