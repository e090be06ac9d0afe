//! Makes a syntax tree of bounded size and depth, as everything after it recurses over the tree.

use std::ops::ControlFlow;

use datafusion_sql::parser::{DFParser, DFParserBuilder};
use datafusion_sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, ExprWithAlias, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    UnaryOperator, Value, VisitMut, VisitorMut,
};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::SqlError;
use crate::functions::mark_lambdas;

const MAX_TOKENS: usize = 100_000;
const MAX_DEPTH: usize = 256;

/// The most operations once the planner has copied the operands that it needs more than once.
const MAX_EXPANDED: usize = 400_000;

/// The most pairs of brackets in a row. Each is a level of a type, or of a value.
const MAX_BRACKETS_IN_A_ROW: usize = 32;

/// The most terms in a chain of `AND` or `OR`. A longer one becomes a balanced tree.
const LONGEST_CHAIN: usize = 16;

/// A stack that is large enough to parse and plan what the limits allow, in an unoptimised build. Only what is used is
/// ever in memory.
const STACK: usize = 256 << 20;

pub struct Syntax {
    pub expr: Expr,
    pub depth: usize,
}

/// Runs work that recurses over an expression, whichever thread it is on.
pub fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK / 2, STACK, work)
}

/// A rewrite of the outermost operation of an expression.
type Rewrite = fn(&mut Expr) -> Result<(), SqlError>;

/// Parses an expression, and rewrites each operation before it counts. It must run inside [`with_deep_stack`].
pub fn parse(sql: &str, rewrite: Rewrite) -> Result<Syntax, SqlError> {
    // The parser tells better what is wrong with text that has no tokens.
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    let tokens = Vec::from_iter(tokens.into_iter().filter(|token| !matches!(token, Token::Whitespace(_))));
    if tokens.len() > MAX_TOKENS {
        return Err(SqlError(format!("the expression has over {MAX_TOKENS} words, values and signs")));
    }
    let is_in_brackets = |token: &Token| matches!(token, Token::LBracket | Token::RBracket | Token::Number(..));
    let pairs = |run: &[Token]| run.iter().filter(|token| **token == Token::RBracket).count();
    if tokens.split(|token| !is_in_brackets(token)).any(|run| pairs(run) > MAX_BRACKETS_IN_A_ROW) {
        return Err(SqlError(format!("the expression has over {MAX_BRACKETS_IN_A_ROW} brackets in a row")));
    }
    let parsed = parse_with_lambdas(sql)?;
    if let Some(alias) = parsed.alias {
        return Err(SqlError(format!("unexpected `{alias}` after the expression")));
    }
    let mut expr = parsed.expr;
    let mut balancer = Balancer { rewrite, copies: Vec::new(), deepest: 0, expanded: 0 };
    match expr.visit(&mut balancer) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) if balancer.expanded > MAX_EXPANDED => Err(SqlError(
            "the expression nests too many calls that read an operand twice; compute a part in an earlier step"
                .to_owned(),
        )),
        ControlFlow::Continue(()) => Ok(Syntax { expr, depth: balancer.deepest }),
    }
}

/// Returns the text of each term that `AND` joins. It must run inside [`with_deep_stack`].
pub fn conjuncts(sql: &str) -> Vec<String> {
    let mut open = Vec::from_iter(parse_with_lambdas(sql).ok().map(|parsed| parsed.expr));
    let mut texts = Vec::new();
    while let Some(expr) = open.pop() {
        match expr {
            Expr::Nested(inner) => open.push(*inner),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => open.extend([*right, *left]),
            term => texts.push(term.to_string()),
        }
    }
    texts
}

fn parse_with_lambdas(sql: &str) -> Result<ExprWithAlias, SqlError> {
    let Ok(mut tokens) = Tokenizer::new(&GenericDialect, sql).tokenize_with_location() else {
        return Ok(DFParser::parse_sql_into_expr(sql)?);
    };
    mark_lambdas(&mut tokens);
    let parsed = DFParserBuilder::new(tokens).build()?.parse_into_expr();
    // For a mistake in a lambda's body, the parser would blame the arrow that it was given.
    parsed.map_err(|error| DFParser::parse_sql_into_expr(sql).err().unwrap_or(error).into())
}

struct Balancer {
    rewrite: Rewrite,
    /// How many copies the planner makes of the operands of each expression around the one being visited.
    copies: Vec<usize>,
    deepest: usize,
    expanded: usize,
}

impl VisitorMut for Balancer {
    type Break = SqlError;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        if let Err(error) = (self.rewrite)(expr) {
            return ControlFlow::Break(error);
        }
        if let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } = &*expr
            && is_long_chain(expr, op)
        {
            let op = op.clone();
            *expr = balanced(terms(std::mem::replace(expr, Expr::value(Value::Null)), &op), &op);
        }
        push_decimal_cast_down(expr);
        let own = self.copies.last().copied().unwrap_or(1);
        self.expanded = self.expanded.saturating_add(own);
        self.copies.push(own.saturating_mul(copies_of_operands(expr)));
        self.deepest = self.deepest.max(self.copies.len());
        if self.copies.len() > MAX_DEPTH {
            return ControlFlow::Break(SqlError(format!("the expression is over {MAX_DEPTH} operations deep")));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<SqlError> {
        self.copies.pop();
        ControlFlow::Continue(())
    }
}

fn copies_of_operands(expr: &Expr) -> usize {
    match expr {
        Expr::Between { .. } => 2,
        Expr::AtTimeZone { .. } => 16,
        Expr::Function(call) => match call.name.to_string().to_lowercase().as_str() {
            "coalesce" | "nvl" | "ifnull" | "nullif" => 2,
            "date_trunc" | "datetrunc" | "timezone" => 16,
            _ => 1,
        },
        _ => 1,
    }
}

pub fn is_decimal_cast(expr: &Expr) -> bool {
    matches!(expr, Expr::Cast { data_type: DataType::Decimal(_) | DataType::Numeric(_), .. })
}

/// Moves a cast to a decimal to the values that the operand only picks from, so that each keeps its digits.
fn push_decimal_cast_down(expr: &mut Expr) {
    if !is_decimal_cast(expr) {
        return;
    }
    let Expr::Cast { expr: operand, .. } = expr else { return };
    let mut operand = std::mem::replace(&mut **operand, Expr::value(Value::Null));
    let cast = |value: &mut Expr| {
        let mut own = expr.clone();
        if let Expr::Cast { expr: inner, .. } = &mut own {
            std::mem::swap(&mut **inner, value);
        }
        *value = own;
    };
    match &mut operand {
        Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => cast(inner),
        Expr::Case { conditions, else_result, .. } => {
            for when in conditions {
                cast(&mut when.result);
            }
            if let Some(otherwise) = else_result {
                cast(otherwise);
            }
        }
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. })
            if name.to_string().eq_ignore_ascii_case("coalesce") =>
        {
            for argument in &mut list.args {
                if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument {
                    cast(value);
                }
            }
        }
        other => cast(other),
    }
    *expr = operand;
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
