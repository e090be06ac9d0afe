//! The columns of `message` that an expression can put into its result whole, for the check on hiding.

use super::Program;
use super::expr::{Expr, Literal, Macro, MacroKind, Operator};

/// The functions whose result can have all of an argument in it. Others give a part, a number or a boolean.
const COPYING_FUNCTIONS: &str = "bytes decimal decimals.greatest decimals.least double duration dyn format int join \
    lowerAscii math.greatest math.least replace split string timestamp trim uint upperAscii";

/// A column that is found again elsewhere. An index into a list is no part of a path.
#[derive(Debug, PartialEq)]
pub struct Copied {
    pub from: Vec<String>,
    pub to: Vec<String>,
}

impl Program {
    /// Returns the columns of `message` that the result can hold, each with its path in the result.
    pub fn copies(&self) -> Vec<Copied> {
        let mut finder = Finder { paths: &self.paths, locals: Vec::new(), found: Vec::new() };
        finder.follow(&self.root, &[]);
        finder.found
    }
}

struct Finder<'a> {
    paths: &'a [Vec<String>],
    /// The column whose items each enclosing macro visits, if it visits a column.
    locals: Vec<Option<Vec<String>>>,
    found: Vec<Copied>,
}

fn text(expr: &Expr) -> Option<&String> {
    if let Expr::Literal(Literal::Text(text)) = expr { Some(text) } else { None }
}

fn joined(path: &[String], name: Option<&String>) -> Vec<String> {
    path.iter().chain(name).cloned().collect()
}

impl Finder<'_> {
    /// Returns the column that an expression names.
    fn column(&self, expr: &Expr) -> Option<Vec<String>> {
        match expr {
            Expr::Path(index) => Some(self.paths[*index].clone()),
            Expr::Local(index) => self.locals[*index].clone(),
            Expr::Select(operand, name) => Some(joined(&self.column(operand)?, Some(name))),
            Expr::Binary(Operator::Index, operands) => match &operands[1] {
                Expr::Literal(_) => Some(joined(&self.column(&operands[0])?, text(&operands[1]))),
                _ => None,
            },
            Expr::Macro(call) if call.kind == MacroKind::Filter => self.column(&call.range),
            _ => None,
        }
    }

    /// Notes the columns in an expression whose value goes `to` a path of the result.
    fn follow(&mut self, expr: &Expr, to: &[String]) {
        if let Some(from) = self.column(expr) {
            return self.found.push(Copied { from, to: to.to_vec() });
        }
        let operands: &[Expr] = match expr {
            Expr::Select(operand, _) => std::slice::from_ref(operand),
            Expr::Binary(Operator::Add, operands) => &operands[..],
            Expr::Binary(Operator::Index, operands) => &operands[..1],
            Expr::Conditional(operands) => &operands[1..],
            Expr::List(items) => items,
            Expr::Call(function, arguments) if COPYING_FUNCTIONS.split(' ').any(|name| name == function.name) => {
                arguments
            }
            Expr::Map(entries) => {
                for [key, value] in entries {
                    self.follow(key, to);
                    self.follow(value, &joined(to, text(key)));
                }
                return;
            }
            Expr::Macro(call) => return self.follow_macro(call, to),
            _ => return,
        };
        for operand in operands {
            self.follow(operand, to);
        }
    }

    fn follow_macro(&mut self, call: &Macro, to: &[String]) {
        let column = self.column(&call.range);
        if column.is_none() && matches!(call.kind, MacroKind::Filter | MacroKind::Map) {
            self.follow(&call.range, to);
        }
        if let Some(transform) = &call.transform {
            self.locals.push(column);
            self.follow(transform, to);
            self.locals.pop();
        }
    }
}
