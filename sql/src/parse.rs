//! Parses an expression and finds what it reads, before any schema is known.

use std::borrow::Borrow;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType as ArrowType;
use datafusion_expr::Volatility;
use datafusion_expr::planner::ContextProvider;
use datafusion_sql::parser::DFParser;
use datafusion_sql::sqlparser::ast::{
    AccessExpr, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, LambdaFunction,
    OneOrManyWithParens, Value, VisitMut, VisitorMut,
};

use crate::catalog::CATALOG;
use crate::compile::{self, Numbers};
use crate::disclosure::{Disclosure, EnclosingExpr, Extent};
use crate::syntax::{self, Syntax, is_decimal_cast};
use crate::{Compiled, SqlError, TimeViews, functions, listing, patterns};

/// Something that an expression reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    /// A column, by the parts of its dotted name.
    Path(Vec<String>),
    /// `header('name')`.
    Header(String),
    /// The clock. DataFusion would read it once, when the expression is planned.
    Now,
}

impl fmt::Display for Input {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(parts) => formatter.write_str(&parts.join(".")),
            Self::Header(name) => write!(formatter, "header('{name}')"),
            Self::Now => formatter.write_str("now()"),
        }
    }
}

/// How an expression uses one of its inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    /// Whether it is cast straight to a decimal, so that a number is best given as its digits.
    pub wants_digits: bool,
    /// Whether a JSON function takes it, so that it may be given as [`crate::JSON_TEXT`].
    pub wants_json: bool,
    /// Whether the result can be null because this input is.
    pub spreads_null: bool,
}

/// A parsed expression, in which each input has become one flat column.
#[derive(Clone)]
pub struct Expression {
    text: String,
    /// The syntax tree. It is a trait object, or each crate that holds an expression would compile its own code to drop
    /// the tree.
    syntax: Arc<dyn Borrow<Expr> + Send + Sync>,
    pub(crate) literals: Vec<String>,
    pub(crate) casts_to_decimal: bool,
    pub(crate) names_nanoseconds: bool,
    /// Whether it fails where it is null and reads a key that no item of a list has.
    pub(crate) needs_keys: bool,
    pub(crate) depth: usize,
    pub(crate) time_views: TimeViews,
    inputs: Vec<Input>,
    usages: Vec<Usage>,
    disclosures: Vec<Disclosure>,
    volatile: bool,
}

impl fmt::Debug for Expression {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl Expression {
    pub fn parse(sql: &str) -> Result<Self, SqlError> {
        syntax::with_deep_stack(|| {
            let Syntax { mut expr, depth } = syntax::parse(sql, functions::rewrite)?;
            let mut finder = InputFinder::default();
            if let ControlFlow::Break(error) = expr.visit(&mut finder) {
                return Err(error);
            }
            Ok(Self {
                text: sql.trim().to_owned(),
                syntax: Arc::new(expr),
                literals: finder.literals,
                casts_to_decimal: finder.casts_to_decimal,
                names_nanoseconds: finder.names_nanoseconds,
                needs_keys: false,
                depth,
                time_views: TimeViews::default(),
                inputs: finder.inputs,
                usages: finder.usages,
                disclosures: finder.disclosures,
                volatile: finder.volatile,
            })
        })
    }

    /// Plans the expression. For each of its inputs, `columns` gives a type, and how many of the
    /// last parts of its path are keys or fields inside that column.
    pub fn compile(&self, columns: &[(ArrowType, usize)], numbers: Numbers) -> Result<Compiled, SqlError> {
        compile::compile(self, columns, numbers)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn syntax(&self) -> &Expr {
        (*self.syntax).borrow()
    }

    /// Returns the inputs that its result can show more of than a digest, a length or a boolean.
    pub fn disclosures(&self) -> &[Disclosure] {
        &self.disclosures
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// Returns the input that it consists of, if it computes nothing.
    pub fn as_input(&self) -> Option<&Input> {
        self.inputs.first().filter(|_| matches!(self.syntax(), Expr::Identifier(_)))
    }

    /// Returns the usage of each input.
    pub fn usages(&self) -> &[Usage] {
        &self.usages
    }

    /// Returns an expression that is true where this one is false or null.
    pub fn is_not_true(&self) -> Self {
        let syntax = syntax::with_deep_stack(|| Arc::new(Expr::IsNotTrue(Box::new(self.syntax().clone()))));
        Self { text: format!("({}) IS NOT TRUE", self.text), syntax, ..self.clone() }
    }

    /// Returns a condition that fails where this one is null and a lambda reads a key that no item has.
    pub fn needing_keys(&self) -> Self {
        Self { needs_keys: true, ..self.clone() }
    }

    /// Returns the expression for inputs that are both times and integers.
    pub fn with_time_views(&self, time_views: TimeViews) -> Self {
        Self { time_views, ..self.clone() }
    }

    /// Returns the terms that `AND` joins in a condition. They are all true wherever the condition is.
    pub fn conjuncts(&self) -> Vec<Self> {
        let texts = syntax::with_deep_stack(|| syntax::conjuncts(&self.text));
        texts.iter().filter_map(|text| Self::parse(text).ok()).collect()
    }

    /// Returns whether the same record can give another result next time.
    pub fn is_volatile(&self) -> bool {
        self.volatile
    }
}

/// Returns the name of the column that stands for input `index`.
pub fn column_name(index: usize) -> String {
    format!("input {index}")
}

#[derive(Default)]
struct InputFinder {
    literals: Vec<String>,
    casts_to_decimal: bool,
    names_nanoseconds: bool,
    inputs: Vec<Input>,
    usages: Vec<Usage>,
    disclosures: Vec<Disclosure>,
    enclosing: Vec<EnclosingExpr>,
    /// The calls with a lambda around the expression that is being visited.
    scopes: Vec<Scope>,
    volatile: bool,
}

/// A call with a lambda.
struct Scope {
    /// The lambda's parameter, once its body is reached.
    parameter: Option<String>,
    /// The column whose items the parameter stands for. `None` if the list is computed, and so is disclosed itself.
    column: Option<Vec<String>>,
    /// Whether the lambda's values are the result. Otherwise they only choose among the items.
    is_transform: bool,
}

impl VisitorMut for InputFinder {
    type Break = SqlError;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        if let Expr::CompoundFieldAccess { root, access_chain } = expr {
            // In `a.b[1].c`, the path is `a.b`, and `c` is no column.
            if let Some(mut path) = path_of(root) {
                while let Some(AccessExpr::Dot(Expr::Identifier(part))) = access_chain.first() {
                    path.push(part.clone());
                    access_chain.remove(0);
                }
                **root = Expr::CompoundIdentifier(path);
            }
            for access in access_chain.iter_mut() {
                if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                    *access = AccessExpr::Dot(Expr::value(Value::SingleQuotedString(field.value.clone())));
                }
            }
            if access_chain.is_empty() {
                *expr = (**root).clone();
            }
        }
        let mut enclosing = EnclosingExpr::of(expr);
        if let Some((function, list)) = call_with_lambda(expr) {
            let scope =
                Scope { parameter: None, column: self.column_of(list), is_transform: function == "array_transform" };
            if scope.is_transform && scope.column.is_some() {
                // Each use of the parameter discloses the part that it reads.
                enclosing.extent = Extent::Opaque;
            }
            self.scopes.push(scope);
        } else if let Expr::Lambda(lambda) = expr {
            self.enter(lambda);
        }
        self.enclosing.push(enclosing);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        self.enclosing.pop();
        // The first operand of an access is visited first, so no subscript takes these.
        let picked = self.enclosing.last_mut().map(|parent| std::mem::take(&mut parent.picked)).unwrap_or_default();
        match expr {
            Expr::Value(literal) => self.literals.extend(literal.value.clone().into_string()),
            Expr::TypedString(typed) => self.literals.extend(typed.value.value.clone().into_string()),
            _ if is_decimal_cast(expr) => self.casts_to_decimal = true,
            Expr::Cast { data_type: DataType::Timestamp(Some(9), _), .. } => self.names_nanoseconds = true,
            _ => {}
        }
        if let Some(path) = path_of(expr) {
            let path: Vec<_> = path.into_iter().map(|part| part.value).collect();
            *expr = match self.scope_of(&path[0]) {
                Some(depth) => self.item(depth, &path[1..], &picked),
                None => {
                    self.disclose(Input::Path(joined(&path, &picked)), 0);
                    self.column(Input::Path(path))
                }
            };
        } else if call_with_lambda(expr).is_some() {
            self.scopes.pop();
        } else if let Expr::Function(function) = expr {
            match self.call(function) {
                Ok(Some(replacement)) => *expr = replacement,
                Ok(None) => {}
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    }
}

impl InputFinder {
    /// Starts on the body of the innermost call's lambda, and gives the parameter a name that no column has.
    fn enter(&mut self, lambda: &mut LambdaFunction) {
        let renamed = parameter_name(self.scopes.len().saturating_sub(1));
        if let (Some(scope), Some(call), OneOrManyWithParens::One(parameter)) =
            (self.scopes.last_mut(), self.enclosing.last_mut(), &mut lambda.params)
        {
            scope.parameter = Some(std::mem::replace(&mut parameter.name, renamed).value);
            call.extent = if scope.is_transform { Extent::Copy } else { Extent::Opaque };
        }
    }

    /// Returns the depth of the innermost lambda that has a parameter of this name.
    fn scope_of(&self, name: &str) -> Option<usize> {
        self.scopes.iter().rposition(|scope| scope.parameter.as_deref() == Some(name))
    }

    /// Returns the column that has all items of a list.
    fn column_of(&self, list: &Expr) -> Option<Vec<String>> {
        if let Some((function, unfiltered)) = call_with_lambda(list) {
            return if function == "array_filter" { self.column_of(unfiltered) } else { None };
        }
        let path = Vec::from_iter(path_of(list)?.into_iter().map(|part| part.value));
        match self.scope_of(&path[0]) {
            Some(depth) => Some(joined(self.scopes[depth].column.as_ref()?, &path[1..])),
            None => Some(path),
        }
    }

    /// Returns what reads some `fields` of the parameter of the lambda at `depth`.
    fn item(&mut self, depth: usize, fields: &[String], picked: &[String]) -> Expr {
        if let Some(column) = &self.scopes[depth].column {
            self.disclose(Input::Path(joined(column, &[fields, picked].concat())), depth + 1);
        }
        let item = Expr::Identifier(parameter_name(depth));
        let access = |field: &String| AccessExpr::Dot(Expr::value(Value::SingleQuotedString(field.clone())));
        match fields {
            [] => item,
            _ => Expr::CompoundFieldAccess { root: Box::new(item), access_chain: fields.iter().map(access).collect() },
        }
    }

    /// Notes how much of an input the result can show. The scopes from `repeated_from` on read it once for each item.
    fn disclose(&mut self, input: Input, repeated_from: usize) {
        let is_repeated = self.scopes[repeated_from..].iter().any(|scope| scope.parameter.is_some());
        let passed = |outer: &EnclosingExpr| if outer.is_excerpt && is_repeated { Extent::Copy } else { outer.extent };
        let extent = self.enclosing.iter().map(passed).min().unwrap_or(Extent::Identity);
        if extent != Extent::Opaque {
            self.disclosures.push(Disclosure { input, extent });
        }
    }

    fn column(&mut self, input: Input) -> Expr {
        let wants_digits = self.enclosing.last().is_some_and(|parent| parent.is_decimal_cast);
        let wants_json = self.enclosing.last().is_some_and(|parent| parent.reads_json);
        let is_same = |(known, usage): (&Input, &Usage)| {
            *known == input && usage.wants_digits == wants_digits && usage.wants_json == wants_json
        };
        let index = self.inputs.iter().zip(&self.usages).position(is_same).unwrap_or_else(|| {
            self.inputs.push(input);
            self.usages.push(Usage { wants_digits, wants_json, spreads_null: false });
            self.inputs.len() - 1
        });
        self.usages[index].spreads_null |= !self.enclosing.iter().any(|outer| outer.absorbs_null);
        Expr::Identifier(Ident::with_quote('"', column_name(index)))
    }

    /// Checks a call, and returns what replaces it if weir supplies its value.
    fn call(&mut self, function: &mut Function) -> Result<Option<Expr>, SqlError> {
        let name = function.name.to_string().to_lowercase();
        if name == "header" {
            let header = only_text_argument(function)
                .ok_or_else(|| SqlError("header() takes one name in single quotes".to_owned()))?;
            self.disclose(Input::Header(header.clone()), 0);
            return Ok(Some(self.column(Input::Header(header))));
        }
        let known = CATALOG.get_function_meta(&name).ok_or_else(|| listing::unknown_function(&name))?;
        for (at, argument) in arguments(function).enumerate() {
            literal_text(argument).map_or(Ok(()), |text| functions::check_constant(&name, at, &text))?;
        }
        let clock_type = match known.name() {
            "now" => "TIMESTAMPTZ",
            "current_date" => "DATE",
            "current_time" => "TIME",
            known if patterns::takes_pattern(known) => {
                return translate_patterns(function, name == "date_format", known == "to_char");
            }
            _ => {
                self.volatile |= known.signature().volatility == Volatility::Volatile;
                return Ok(None);
            }
        };
        self.volatile = true;
        let clock = self.column(Input::Now);
        Ok(Some(DFParser::parse_sql_into_expr(&format!("CAST({clock} AS {clock_type})"))?.expr))
    }
}

fn parameter_name(depth: usize) -> Ident {
    Ident::with_quote('"', format!("item {depth}"))
}

/// Returns the path of some names inside a column.
fn joined(column: &[String], names: &[String]) -> Vec<String> {
    // The fields of `__headers` are `key` and `value`, and not the headers' names.
    if column == ["__headers"] { column.to_vec() } else { [column, names].concat() }
}

/// Returns the function and the list of a call that has a lambda.
fn call_with_lambda(expr: &Expr) -> Option<(String, &Expr)> {
    let Expr::Function(call) = expr else { return None };
    let mut arguments = arguments(call);
    let list = arguments.next()?;
    matches!(arguments.next()?, Expr::Lambda(_)).then(|| (call.name.to_string(), list))
}

/// Returns the arguments of a call that have no name.
fn arguments(call: &Function) -> impl Iterator<Item = &Expr> {
    let all = if let FunctionArguments::List(list) = &call.args { &list.args[..] } else { &[] };
    all.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    })
}

/// Turns a call's date patterns into formats. Returns what replaces the call, if one format cannot print a pattern.
fn translate_patterns(function: &mut Function, prefers_java: bool, prints: bool) -> Result<Option<Expr>, SqlError> {
    let FunctionArguments::List(list) = &mut function.args else { return Ok(None) };
    let Some((value, formats)) = list.args.split_first_mut() else { return Ok(None) };
    let quoted = |format: String| Expr::value(Value::SingleQuotedString(format));
    for format in formats {
        let FunctionArg::Unnamed(FunctionArgExpr::Expr(format)) = format else { continue };
        let Some(pattern) = literal_text(format) else {
            let call = format!("\"{}\"({format}, {prefers_java}, {prints})", patterns::TRANSLATE);
            *format = DFParser::parse_sql_into_expr(&call)?.expr;
            continue;
        };
        let parts = patterns::translate(&pattern, prefers_java, prints).map_err(SqlError)?;
        if prints && parts.len() > 1 {
            let print =
                |part: patterns::Part| part.finish.replace('?', &format!("to_char({value}, {})", quoted(part.format)));
            let printed: Vec<_> = parts.into_iter().map(print).collect();
            return Ok(Some(DFParser::parse_sql_into_expr(&format!("({})", printed.join(" || ")))?.expr));
        }
        *format = quoted(patterns::one_format(parts, prints).map_err(SqlError)?);
    }
    Ok(None)
}

fn literal_text(expr: &Expr) -> Option<String> {
    if let Expr::Value(literal) = expr { literal.value.clone().into_string() } else { None }
}

fn path_of(expr: &Expr) -> Option<Vec<Ident>> {
    match expr {
        Expr::Identifier(name) => Some(vec![name.clone()]),
        Expr::CompoundIdentifier(parts) => Some(parts.clone()),
        // SQL makes a function of a bare `user`, but it is a common field name.
        Expr::Function(Function { name, args: FunctionArguments::None, .. }) => {
            let name = name.to_string();
            CATALOG.get_function_meta(&name.to_lowercase()).is_none().then(|| vec![Ident::new(name)])
        }
        _ => None,
    }
}

fn only_text_argument(function: &Function) -> Option<String> {
    let FunctionArguments::List(list) = &function.args else { return None };
    match &list.args[..] {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] => literal_text(argument),
        _ => None,
    }
}
