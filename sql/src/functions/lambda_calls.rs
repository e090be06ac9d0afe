//! Reads the calls that take a lambda.
//!
//! The parser's dialects have `->` either for lambdas or for JSON. Here it is a lambda's only where a function takes one.

use datafusion_sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens,
};
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use super::template::{fill, take};
use crate::SqlError;

/// A function of a list and a lambda.
pub struct LambdaFunction {
    pub names: &'static [&'static str],
    /// The template of the call.
    sql: &'static str,
    /// The template of the lambda's body.
    body: &'static str,
    pub description: &'static str,
}

pub const LAMBDA_FUNCTIONS: [LambdaFunction; 6] = [
    LambdaFunction {
        names: &["array_any_match", "any_match", "list_any_match", "exists"],
        sql: "array_any_match($1, $2)",
        body: "$1",
        description: "Whether the condition is true for some item",
    },
    LambdaFunction {
        names: &["array_all_match", "all_match", "list_all_match", "forall"],
        sql: "NOT array_any_match($1, $2)",
        body: "NOT $1",
        description: "Whether the condition is true for every item",
    },
    LambdaFunction {
        names: &["array_none_match", "none_match"],
        sql: "NOT array_any_match($1, $2)",
        body: "$1",
        description: "Whether the condition is false for every item",
    },
    LambdaFunction {
        names: &["array_filter", "list_filter", "filter"],
        sql: "array_filter($1, $2)",
        body: "$1",
        description: "The items for which the condition is true",
    },
    LambdaFunction {
        names: &["array_first", "list_first"],
        sql: "array_first($1, $2)",
        body: "$1",
        description: "The first item for which the condition is true",
    },
    LambdaFunction {
        names: &["array_transform", "list_transform", "list_apply", "transform"],
        sql: "array_transform($1, $2)",
        body: "$1",
        description: "The lambda's result for each item",
    },
];

impl LambdaFunction {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        LAMBDA_FUNCTIONS.iter().find(|function| function.names.iter().any(|own| own.eq_ignore_ascii_case(name)))
    }

    /// Returns the call as DataFusion takes it, or `None` if it is that already.
    pub(super) fn rewrite(&self, name: &str, arguments: &mut [FunctionArg]) -> Result<Option<Expr>, SqlError> {
        use FunctionArg::{Named, Unnamed};
        match arguments {
            [_, Unnamed(FunctionArgExpr::Expr(Expr::Lambda(_)))] => Ok(None),
            [Unnamed(FunctionArgExpr::Expr(list)), Named { name, arg: FunctionArgExpr::Expr(body), .. }] => {
                let lambda = Expr::Lambda(ast::LambdaFunction {
                    params: OneOrManyWithParens::One(LambdaFunctionParameter { name: name.clone(), data_type: None }),
                    body: Box::new(fill(self.body, vec![take(body)])?),
                    syntax: LambdaSyntax::Arrow,
                });
                fill(self.sql, vec![take(list), lambda]).map(Some)
            }
            _ => Err(SqlError(format!("`{name}` takes a list and a lambda of one parameter: {name}(items, x -> …)"))),
        }
    }
}

/// Writes each lambda as `x => body`, which the parser takes for a named argument.
pub fn mark_lambdas(tokens: &mut [TokenWithSpan]) {
    let tokens = tokens.iter_mut().map(|it| &mut it.token);
    let mut tokens = Vec::from_iter(tokens.filter(|token| !matches!(token, Token::Whitespace(_))));
    // For each open bracket, whether it is that of a function that takes a lambda.
    let mut open = Vec::new();
    for at in 0..tokens.len() {
        let (before, after) = tokens.split_at_mut(at);
        match after[0] {
            Token::LParen => open.push(before.last_mut().is_some_and(|name| mark_function(name))),
            Token::LBracket | Token::LBrace => open.push(false),
            Token::RParen | Token::RBracket | Token::RBrace => drop(open.pop()),
            Token::Comma if open.last() == Some(&true) => mark_parameter(&mut after[1..]),
            _ => {}
        }
    }
}

/// Returns whether the token names a function that takes a lambda, and keeps `exists` from starting a subquery.
fn mark_function(name: &mut Token) -> bool {
    let Token::Word(name) = name else { return false };
    if name.keyword == Keyword::EXISTS {
        name.keyword = Keyword::NoKeyword;
    }
    LambdaFunction::named(&name.value).is_some()
}

fn mark_parameter(argument: &mut [&mut Token]) {
    const SPACE: Token = Token::Whitespace(Whitespace::Space);
    match argument {
        [Token::Word(_), Token::Arrow, ..] => *argument[1] = Token::RArrow,
        [Token::LParen, Token::Word(_), Token::RParen, Token::Arrow | Token::RArrow, ..] => {
            (*argument[0], *argument[2], *argument[3]) = (SPACE, SPACE, Token::RArrow);
        }
        [Token::Word(word), Token::Word(_), Token::Colon, ..] if word.keyword == Keyword::LAMBDA => {
            (*argument[0], *argument[2]) = (SPACE, Token::RArrow);
        }
        _ => {}
    }
}
