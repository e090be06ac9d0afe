//! Reads the calls of aggregate functions from the config.

use arrow::datatypes::DataType;
use weir_sql::{AggregateCall, AggregateExpression};

use super::basic;
use super::ranking::{Extent, Ranking};
use crate::document::{Item, suggest};
use crate::engine::config::NamedExpr;
use crate::operators::api::{key_type, read};
use crate::operators::state::{Direction, order_type};

/// The most items of an `array_agg`.
const MAX_ITEMS: usize = 10_000;

/// The names of the functions that are not [`basic`] ones. Some have other dialects' names too.
const OTHER_FUNCTIONS: [(&str, Name); 12] = [
    ("approx_distinct", Name::ApproxDistinct),
    ("approx_count_distinct", Name::ApproxDistinct),
    ("approx_percentile", Name::ApproxPercentile),
    ("approx_percentile_cont", Name::ApproxPercentile),
    ("approx_quantile", Name::ApproxPercentile),
    ("max_by", Name::By(Direction::DESCENDING)),
    ("arg_max", Name::By(Direction::DESCENDING)),
    ("min_by", Name::By(Direction::ASCENDING)),
    ("arg_min", Name::By(Direction::ASCENDING)),
    ("first_value", Name::Value { is_last: false }),
    ("last_value", Name::Value { is_last: true }),
    ("array_agg", Name::ArrayAgg),
];

#[derive(Clone, Copy)]
enum Name {
    Basic(basic::Function),
    ApproxDistinct,
    ApproxPercentile,
    By(Direction),
    Value { is_last: bool },
    ArrayAgg,
}

fn functions() -> impl Iterator<Item = (&'static str, Name)> + Clone {
    basic::FUNCTIONS.into_iter().map(|(name, function)| (name, Name::Basic(function))).chain(OTHER_FUNCTIONS)
}

/// One call of an aggregate function.
#[derive(Debug, Clone)]
pub struct Call {
    pub(super) function: Function,
    /// The name of the result that it is, or is a part of.
    pub(super) result_name: String,
    /// The columns that it takes from each row. The first is the argument, and has the name of the call's own result.
    /// A ranking then has the terms of its order, and last the condition on which a row counts.
    pub columns: Vec<NamedExpr>,
}

#[derive(Debug, Clone)]
pub(super) enum Function {
    Basic(basic::Function),
    CountDistinct,
    ApproxDistinct,
    Percentile(f64),
    Ranked(Ranking),
}

/// Reads one entry of `aggregates`. Returns its calls, and its expression over their results unless it is only a call.
pub fn read_aggregate(name: &str, item: Item) -> Option<(Vec<Call>, Option<NamedExpr>)> {
    let is_aggregate = |function: &str| functions().any(|(known, _)| known == function);
    let part = |index: usize| format!("{name}#{}", index + 1);
    let parsed = AggregateExpression::parse(&item.text()?, &is_aggregate, &part).map_or_else(
        |error| {
            item.problem(
                format!("invalid SQL: {error}"),
                "write a call such as sum(amount), or an expression over calls",
            )
        },
        Some,
    )?;
    let mut calls = Vec::new();
    for (index, call) in parsed.calls.iter().enumerate() {
        let (function, arguments) = plan(call).map_or_else(|(message, remedy)| item.problem(message, &remedy), Some)?;
        let own = if parsed.outer.is_some() { part(index) } else { name.to_owned() };
        let column = |(index, sql): (usize, &String)| {
            read::derived_expression(&if index == 0 { own.clone() } else { format!("{own}#{index}") }, item, sql)
        };
        let columns = arguments.iter().enumerate().map(column).collect::<Option<_>>()?;
        calls.push(Call { function, result_name: name.to_owned(), columns });
    }
    let outer = match &parsed.outer {
        Some(sql) => Some(read::derived_expression(name, item, sql)?),
        None => None,
    };
    Some((calls, outer))
}

/// Returns a call's function and the SQL of its columns, or else its mistake and a remedy.
fn plan(call: &AggregateCall) -> Result<(Function, Vec<String>), (String, String)> {
    let function = &call.function;
    let Some((_, name)) = functions().find(|(known, _)| known == function) else {
        let known = functions().map(|(known, _)| known);
        let all = || format!("use one of {}", Vec::from_iter(known.clone()).join(", "));
        return Err((
            format!("there is no aggregate `{function}`"),
            suggest(function, known.clone()).unwrap_or_else(all),
        ));
    };
    let usage =
        |usage: &str| (format!("`{function}` cannot be called like this"), format!("write {function}({usage})"));
    let is_plain = call.order.is_empty() && call.limit.is_none();
    let one = |function, argument: &str| Ok((function, vec![filtered(call, argument)]));
    match (name, &call.arguments[..], call.is_distinct) {
        (Name::Basic(basic::Function::Count), arguments, is_distinct) => match (arguments, is_distinct) {
            ([], false) if is_plain => one(Function::Basic(basic::Function::Count), "true"),
            ([value], false) if is_plain => {
                one(Function::Basic(basic::Function::Count), &format!("CASE WHEN ({value}) IS NOT NULL THEN true END"))
            }
            ([value], true) if is_plain => one(Function::CountDistinct, value),
            _ => Err(usage("*), count(x) or count(DISTINCT x")),
        },
        (Name::Basic(function), [value], false) if is_plain => one(Function::Basic(function), value),
        (Name::ApproxDistinct, [value], false) if is_plain => one(Function::ApproxDistinct, value),
        (Name::Basic(_) | Name::ApproxDistinct, ..) => Err(usage("x")),
        (Name::ApproxPercentile, [value, fraction], false)
            if is_plain && let Ok(fraction @ 0.0..=1.0) = fraction.parse() =>
        {
            one(Function::Percentile(fraction), value)
        }
        (Name::ApproxPercentile, ..) => Err(usage("x, 0.95")),
        (Name::By(direction), [value, by], false) if is_plain => {
            Ok(ranked(call, Ranking::extreme(direction), value, vec![(by, direction)], &[value, by]))
        }
        (Name::By(_), ..) => Err(usage("x, y")),
        (Name::Value { is_last }, [value], false) if call.limit.is_none() => {
            Ok(in_order(call, value, is_last, Extent::One))
        }
        (Name::Value { .. }, ..) => Err(usage("x ORDER BY y")),
        (Name::ArrayAgg, [value, rest @ ..], _) => {
            let limits = Vec::from_iter(rest.iter().chain(&call.limit).map(|limit| limit.parse()));
            let is_by_value = call.order.iter().all(|term| term.sql == *value);
            match limits[..] {
                _ if call.is_distinct && !is_by_value => Err(usage("DISTINCT x ORDER BY x LIMIT 10")),
                [] => Ok(in_order(call, value, false, Extent::All(MAX_ITEMS))),
                [Ok(limit @ 1..=MAX_ITEMS)] => Ok(in_order(call, value, false, Extent::First(limit))),
                _ => Err((format!("the limit of `array_agg` must be from 1 to {MAX_ITEMS}"), usage("x LIMIT 10").1)),
            }
        }
        (Name::ArrayAgg, ..) => Err(usage("x ORDER BY y LIMIT 10")),
    }
}

/// Returns SQL that is null, and so cannot fail, for the rows that the call's filter leaves out.
fn filtered(call: &AggregateCall, sql: &str) -> String {
    call.filter.as_ref().map_or(sql.to_owned(), |filter| format!("CASE WHEN {filter} THEN {sql} END"))
}

/// Plans a call that ranks by its `ORDER BY`. With none, it ranks distinct values by themselves, and others by time.
fn in_order(call: &AggregateCall, value: &String, is_reversed: bool, extent: Extent) -> (Function, Vec<String>) {
    let turned = |direction: Direction| if is_reversed { direction.reversed() } else { direction };
    let mut terms: Vec<_> = call.order.iter().map(|term| (&term.sql, turned(Direction::of(term)))).collect();
    if terms.is_empty() && call.is_distinct {
        terms.push((value, Direction::ASCENDING));
    }
    let by_time = vec![(None, turned(Direction::ASCENDING))];
    let ranking = Ranking { order: by_time, prefers_later: is_reversed, is_distinct: call.is_distinct, extent };
    ranked(call, ranking, value, terms, call.ignores_nulls.then_some(value).as_slice())
}

/// Gives a ranking the order of `terms`, if there are any. A row counts only if none of `needed` is null.
fn ranked(
    call: &AggregateCall,
    mut ranking: Ranking,
    value: &str,
    terms: Vec<(&String, Direction)>,
    needed: &[&String],
) -> (Function, Vec<String>) {
    if !terms.is_empty() {
        ranking.order = (1..).zip(&terms).map(|(column, (_, direction))| (Some(column), *direction)).collect();
    }
    let present = Vec::from_iter(needed.iter().map(|sql| format!("({sql}) IS NOT NULL")));
    let condition = if present.is_empty() { "true".to_owned() } else { present.join(" AND ") };
    let columns = [value].into_iter().chain(terms.iter().map(|(sql, _)| sql.as_str())).chain([condition.as_str()]);
    (Function::Ranked(ranking), columns.map(|sql| filtered(call, sql)).collect())
}

impl Call {
    /// Returns the type in which the column at an index is accumulated, if one of the type `given` can be.
    pub fn column_type(&self, index: usize, given: DataType) -> Result<DataType, String> {
        let data_type = match &self.function {
            Function::Basic(function) => basic::Aggregate::argument_type(*function, &given),
            Function::CountDistinct | Function::ApproxDistinct => Some(key_type(given.clone())?),
            Function::Percentile(_) => given.is_numeric().then_some(DataType::Float64),
            Function::Ranked(_) if index == 0 => Some(given.clone()),
            Function::Ranked(_) => order_type(&given),
        };
        data_type.ok_or_else(|| format!("`{}` cannot be computed from {given}", self.result_name))
    }
}
