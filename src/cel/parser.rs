//! Parses an expression, and resolves its variables and functions.

use super::expr::{Expr, Literal, Macro, MacroKind, Operator, Variable};
use super::lexer::{Token, tokens};
use super::{Program, functions, text};

/// The deepest tree. Evaluation recurses along it.
const MAX_DEPTH: usize = 200;

/// The depth that a pair of brackets counts for, as the parser recurses through each level of precedence.
const BRACKET_DEPTH: usize = 4;

const TYPES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

/// The names that stand before the functions of an extension.
const NAMESPACES: [&str; 6] = ["math", "decimals", "strings", "variants", "cel", "optional"];

/// The binary operators, from those that bind least.
const PRECEDENCE: [&[(&str, Operator)]; 3] = [
    &[
        ("==", Operator::Equal),
        ("!=", Operator::NotEqual),
        ("<", Operator::Less),
        ("<=", Operator::LessOrEqual),
        (">", Operator::Greater),
        (">=", Operator::GreaterOrEqual),
        ("in", Operator::In),
    ],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)],
];

const MACROS: [(&str, MacroKind); 5] = [
    ("all", MacroKind::All),
    ("exists", MacroKind::Exists),
    ("exists_one", MacroKind::ExistsOne),
    ("filter", MacroKind::Filter),
    ("map", MacroKind::Map),
];

type Parsed<T = Expr> = Result<T, String>;

pub fn parse(text: &str, declared: &[Variable]) -> Parsed<Program> {
    let tokens = tokens(text).map_err(|offset| syntax_error(text, offset))?;
    let mut parser = Parser {
        text,
        tokens,
        at: 0,
        depth: 0,
        declared,
        locals: Vec::new(),
        paths: Vec::new(),
        variables: Vec::new(),
    };
    let root = parser.expression()?;
    if *parser.peek() != Token::End {
        return Err(parser.unexpected());
    }
    Ok(Program { root, paths: parser.paths, variables: parser.variables })
}

fn syntax_error(text: &str, offset: usize) -> String {
    if offset == text.len() {
        return "it ends too early".to_owned();
    }
    format!("its syntax is wrong at character {}", text[..offset].chars().count() + 1)
}

struct Parser<'t> {
    text: &'t str,
    tokens: Vec<(usize, Token<'t>)>,
    at: usize,
    depth: usize,
    declared: &'t [Variable],
    /// The variables of the enclosing macros.
    locals: Vec<&'t str>,
    paths: Vec<Vec<String>>,
    variables: Vec<Variable>,
}

impl<'t> Parser<'t> {
    fn peek(&self) -> &Token<'t> {
        &self.tokens[self.at].1
    }

    fn unexpected(&self) -> String {
        syntax_error(self.text, self.tokens[self.at].0)
    }

    fn accept(&mut self, symbol: &str) -> bool {
        let is_next = matches!(self.peek(), Token::Symbol(next) if *next == symbol);
        self.at += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.accept(symbol) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn name(&mut self) -> Parsed<&'t str> {
        let Token::Name(name) = *self.peek() else { return Err(self.unexpected()) };
        self.at += 1;
        Ok(name)
    }

    fn deepen(&mut self, levels: usize) -> Parsed<()> {
        self.depth += levels;
        if self.depth > MAX_DEPTH { Err("it nests too deeply".to_owned()) } else { Ok(()) }
    }

    fn expression(&mut self) -> Parsed {
        let outer = self.depth;
        self.deepen(BRACKET_DEPTH)?;
        let mut expr = self.logical(true)?;
        if self.accept("?") {
            let when_true = self.logical(true)?;
            self.expect(":")?;
            expr = Expr::Conditional(Box::new([expr, when_true, self.expression()?]));
        }
        self.depth = outer;
        Ok(expr)
    }

    /// Parses a chain of `||`, or of `&&` if `decisive` is false.
    fn logical(&mut self, decisive: bool) -> Parsed {
        let outer = self.depth;
        let mut terms = Vec::new();
        while terms.is_empty() || self.accept(if decisive { "||" } else { "&&" }) {
            terms.push(if decisive { self.logical(false)? } else { self.binary(0)? });
            self.depth = outer;
        }
        Ok(if terms.len() == 1 { terms.remove(0) } else { Expr::Logical { decisive, terms } })
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let Some(operators) = PRECEDENCE.get(level) else { return self.unary() };
        let mut expr = self.binary(level + 1)?;
        while let Some((_, operator)) = operators.iter().find(|(symbol, _)| self.accept(symbol)) {
            self.deepen(1)?;
            let outer = self.depth;
            expr = Expr::Binary(*operator, Box::new([expr, self.binary(level + 1)?]));
            self.depth = outer;
        }
        Ok(expr)
    }

    fn unary(&mut self) -> Parsed {
        if self.accept("!") {
            self.deepen(1)?;
            return Ok(Expr::Not(Box::new(self.unary()?)));
        }
        if !self.accept("-") {
            return self.member();
        }
        self.deepen(1)?;
        Ok(match self.unary()? {
            Expr::Literal(Literal::Int(number)) => Expr::Literal(Literal::Int(-number)),
            other => Expr::Negate(Box::new(other)),
        })
    }

    fn member(&mut self) -> Parsed {
        let mut expr = self.primary()?;
        loop {
            if self.accept("[") {
                expr = Expr::Binary(Operator::Index, Box::new([expr, self.expression()?]));
                self.expect("]")?;
            } else if self.accept(".") {
                let name = self.name()?;
                expr = if self.accept("(") { self.method(expr, name)? } else { self.select(expr, name) };
            } else {
                return Ok(expr);
            }
            self.deepen(1)?;
        }
    }

    fn select(&mut self, operand: Expr, name: &str) -> Expr {
        let Expr::Path(index) = operand else { return Expr::Select(Box::new(operand), name.to_owned()) };
        self.paths[index].push(name.to_owned());
        operand
    }

    fn primary(&mut self) -> Parsed {
        if let Token::Literal(literal) = self.peek().clone() {
            self.at += 1;
            return Ok(Expr::Literal(literal));
        }
        if self.accept("(") {
            let expr = self.expression()?;
            return self.expect(")").map(|()| expr);
        }
        if self.accept("[") {
            return self.list("]", Self::expression).map(Expr::List);
        }
        if self.accept("{") {
            return self.list("}", Self::entry).map(Expr::Map);
        }
        let name = self.name()?;
        if self.accept("(") { self.call(name, Vec::new()) } else { self.identifier(name) }
    }

    /// Parses items with commas between them, and the bracket that closes them.
    fn list<T>(&mut self, closing: &str, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(closing) {
            items.push(item(self)?);
            if !self.accept(",") {
                return self.expect(closing).map(|()| items);
            }
        }
        Ok(items)
    }

    fn entry(&mut self) -> Parsed<[Expr; 2]> {
        let key = self.expression()?;
        self.expect(":")?;
        Ok([key, self.expression()?])
    }

    fn identifier(&mut self, name: &str) -> Parsed {
        if let Some(index) = self.locals.iter().rposition(|local| *local == name) {
            return Ok(Expr::Local(index));
        }
        if name == Variable::Message.name() {
            self.paths.push(Vec::new());
            return Ok(Expr::Path(self.paths.len() - 1));
        }
        if let Some(variable) = self.declared.iter().find(|variable| variable.name() == name) {
            self.variables.push(*variable);
            return Ok(Expr::Variable(*variable));
        }
        if NAMESPACES.contains(&name) && self.accept(".") {
            let function = format!("{name}.{}", self.name()?);
            self.expect("(")?;
            return self.call(&function, Vec::new());
        }
        let found = TYPES.into_iter().find(|ty| *ty == name);
        found.map(|ty| Expr::Literal(Literal::Type(ty))).ok_or_else(|| format!("weir knows no variable `{name}`"))
    }

    fn method(&mut self, receiver: Expr, name: &str) -> Parsed {
        let Some((_, kind)) = MACROS.into_iter().find(|(own, _)| *own == name) else {
            return self.call(name, vec![receiver]);
        };
        let local = self.name()?;
        self.expect(",")?;
        self.locals.push(local);
        let mut arguments = self.list(")", Self::expression)?;
        self.locals.pop();
        let transform = if kind == MacroKind::Map { arguments.pop() } else { None };
        let condition = arguments.pop();
        if !arguments.is_empty() || condition.is_none() && transform.is_none() {
            return Err(format!("`{name}` has the wrong number of arguments"));
        }
        Ok(Expr::Macro(Box::new(Macro { kind, range: receiver, condition, transform })))
    }

    /// Parses the arguments of a call, which follow those that it has already.
    fn call(&mut self, name: &str, mut arguments: Vec<Expr>) -> Parsed {
        arguments.extend(self.list(")", Self::expression)?);
        match (name, &arguments[..]) {
            ("has", [_]) => match arguments.remove(0) {
                Expr::Path(index) if !self.paths[index].is_empty() => Ok(Expr::HasPath(index)),
                Expr::Select(operand, field) => Ok(Expr::Has(operand, field)),
                _ => Err("`has` takes a field, as in has(message.name)".to_owned()),
            },
            ("matches", [_, Expr::Literal(Literal::Text(pattern))]) => {
                let regex = text::regex(pattern).map_err(|error| error.to_string())?;
                Ok(Expr::Matches(Box::new(arguments.remove(0)), regex))
            }
            _ => match functions::named(name) {
                Some(function) if function.arguments.contains(&arguments.len()) => Ok(Expr::Call(function, arguments)),
                Some(_) => Err(format!("`{name}` has the wrong number of arguments")),
                None => Err(format!("weir has no function `{name}`")),
            },
        }
    }
}
