//! Takes calls of aggregate functions apart. weir accumulates by itself, so only their arguments are planned.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident,
    NullTreatment, OrderByExpr, OrderBySort, VisitMut, VisitorMut,
};

use crate::{SqlError, syntax};

/// An expression over aggregates, such as `round(avg(n), 1)`.
pub struct AggregateExpression {
    pub calls: Vec<AggregateCall>,
    /// The expression with a column in the place of each call. `None` if it is only a call.
    pub outer: Option<String>,
}

/// One call of an aggregate function. Its expressions are SQL.
#[derive(Default)]
pub struct AggregateCall {
    /// The function's name, in lower case.
    pub function: String,
    /// The arguments. `count(*)` has none.
    pub arguments: Vec<String>,
    pub is_distinct: bool,
    pub ignores_nulls: bool,
    pub order: Vec<OrderTerm>,
    pub limit: Option<String>,
    pub filter: Option<String>,
}

/// One term of an `ORDER BY`.
pub struct OrderTerm {
    pub sql: String,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

fn refuse<T>(reason: &str) -> Result<T, SqlError> {
    Err(SqlError(reason.to_owned()))
}

impl AggregateExpression {
    /// Finds the calls of the functions that `is_aggregate` accepts. `column` names the column of the call at an index.
    ///
    /// If there is none, an outermost call of any other function stands in, so that the caller can name it.
    pub fn parse(
        sql: &str,
        is_aggregate: &dyn Fn(&str) -> bool,
        column: &dyn Fn(usize) -> String,
    ) -> Result<Self, SqlError> {
        syntax::with_deep_stack(|| {
            let mut expr = syntax::parse(sql, |_| Ok(()))?.expr;
            let mut finder = CallFinder { is_aggregate, column, calls: Vec::new() };
            if let ControlFlow::Break(error) = expr.visit(&mut finder) {
                return Err(error);
            }
            match (&expr, finder.calls.is_empty()) {
                (Expr::Function(call), true) => {
                    let unknown = AggregateCall { function: name_of(call), ..AggregateCall::default() };
                    Ok(Self { calls: vec![unknown], outer: None })
                }
                (_, true) => refuse("it has no aggregate, such as sum(amount)"),
                (Expr::Identifier(_), false) => Ok(Self { calls: finder.calls, outer: None }),
                (_, false) => Ok(Self { calls: finder.calls, outer: Some(expr.to_string()) }),
            }
        })
    }
}

struct CallFinder<'a> {
    is_aggregate: &'a dyn Fn(&str) -> bool,
    column: &'a dyn Fn(usize) -> String,
    calls: Vec<AggregateCall>,
}

impl VisitorMut for CallFinder<'_> {
    type Break = SqlError;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        if let Expr::Function(call) = expr
            && (self.is_aggregate)(&name_of(call))
        {
            let column = (self.column)(self.calls.len());
            match AggregateCall::of(call) {
                Ok(call) => self.calls.push(call),
                Err(error) => return ControlFlow::Break(error),
            }
            *expr = Expr::Identifier(Ident::with_quote('"', column));
        }
        ControlFlow::Continue(())
    }
}

fn name_of(call: &Function) -> String {
    call.name.to_string().to_lowercase()
}

impl AggregateCall {
    fn of(call: &Function) -> Result<Self, SqlError> {
        let FunctionArguments::List(list) = &call.args else { return refuse("the aggregate has no argument") };
        if call.over.is_some() || !call.within_group.is_empty() || call.parameters != FunctionArguments::None {
            return refuse("an aggregate takes no OVER, WITHIN GROUP or second list of arguments");
        }
        let mut parts = Self {
            function: name_of(call),
            is_distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            ignores_nulls: call.null_treatment == Some(NullTreatment::IgnoreNulls),
            filter: call.filter.as_ref().map(ToString::to_string),
            ..Self::default()
        };
        for argument in &list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => parts.arguments.push(value.to_string()),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if list.args.len() == 1 => {}
                _ => return refuse("an aggregate's argument must be an expression"),
            }
        }
        if list.args.is_empty() {
            return refuse("the aggregate has no argument");
        }
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(terms) => {
                    parts.order = terms.iter().map(OrderTerm::of).collect::<Result<_, _>>()?;
                }
                FunctionArgumentClause::Limit(limit) => parts.limit = Some(limit.to_string()),
                FunctionArgumentClause::IgnoreOrRespectNulls(nulls) => {
                    parts.ignores_nulls = *nulls == NullTreatment::IgnoreNulls;
                }
                _ => return refuse("an aggregate takes only DISTINCT, ORDER BY, LIMIT, IGNORE NULLS and FILTER"),
            }
        }
        Ok(parts)
    }
}

impl OrderTerm {
    /// Parses what follows an `ORDER BY`, as in `n DESC, name`.
    pub fn parse_list(sql: &str) -> Result<Vec<Self>, SqlError> {
        syntax::with_deep_stack(|| match syntax::parse(&format!("f(1 ORDER BY {sql}\n)"), |_| Ok(()))?.expr {
            Expr::Function(call) => match AggregateCall::of(&call)? {
                AggregateCall { order, limit: None, filter: None, ignores_nulls: false, .. } => Ok(order),
                _ => refuse("an order has only expressions and their directions"),
            },
            _ => refuse("its brackets do not match"),
        })
    }

    fn of(term: &OrderByExpr) -> Result<Self, SqlError> {
        if term.with_fill.is_some() || matches!(term.options.sort, Some(OrderBySort::Using(_))) {
            return refuse("an order takes only ASC, DESC, NULLS FIRST and NULLS LAST");
        }
        Ok(Self {
            sql: term.expr.to_string(),
            is_descending: term.options.sort == Some(OrderBySort::Desc),
            has_nulls_first: term.options.nulls_first == Some(true),
        })
    }
}
