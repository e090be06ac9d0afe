//! The calls whose meaning depends on the types of their arguments.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::{DFSchema, Result, internal_err, plan_err};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawScalarExpr};
use datafusion_expr::{Expr, ExprSchemable, Operator, ScalarUDF, binary_expr, cast, lit};
use datafusion_functions::expr_fn::{encode, to_hex, to_timestamp_millis};
use datafusion_functions_nested::expr_fn::{array_element, array_length, cardinality};

use crate::catalog::CATALOG;
use crate::kernel;
use crate::marks::JSON_TEXT;
use crate::times::instant;

/// The functions that are nothing but their overloads.
const OWN: [&str; 7] = ["json of", "array of", "object of", "hex of", "epoch milliseconds", "time plus", "time minus"];

/// The functions of DataFusion's that get overloads for types which they refuse.
const EXTENDED: [&str; 3] = ["character_length", "map_extract", "trunc"];

const GIVING_JSON: [&str; 4] = ["json extract", "write json", "write array", "write object"];

/// Returns a function for each of weir's own. DataFusion asks a planner only about the functions that it knows.
pub fn declarations() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let declare = |name| kernel::function(name, DataType::Null, |_, _| internal_err!("a call was not planned"));
    OWN.into_iter().map(declare)
}

#[derive(Debug)]
pub struct Overloads;

impl ExprPlanner for Overloads {
    fn plan_scalar(&self, call: RawScalarExpr, schema: &DFSchema) -> Result<PlannerResult<RawScalarExpr>> {
        use DataType::{Float64, Int64, List, Map, Null};
        let name = call.func.name();
        if !OWN.contains(&name) && !EXTENDED.contains(&name) {
            return Ok(PlannerResult::Original(call));
        }
        let types = call.args.iter().map(|argument| argument.get_type(schema)).collect::<Result<Vec<_>>>()?;
        let argument = |at: usize| call.args[at].clone();
        let all_as_json = || (0..types.len()).map(|at| json_of(argument(at), &types[at])).collect::<Result<Vec<_>>>();
        Ok(PlannerResult::Planned(match (name, &types[..]) {
            ("character_length", [List(_)]) => cast(array_length(argument(0)), Int64),
            ("character_length", [Map(..)]) => cast(cardinality(argument(0)), Int64),
            // Its other name is `element_at`.
            ("map_extract", [List(_), _]) => array_element(argument(0), argument(1)),
            ("trunc", [Null, _]) => cast(argument(0), Float64),
            ("json of", [_]) => json_of(argument(0), &types[0])?,
            ("array of", _) => CATALOG.call("write array", all_as_json()?)?,
            ("object of", _) => {
                let is_key = |key: &Expr| key.as_literal().is_some_and(|key| key.try_as_str().flatten().is_some());
                if !call.args.chunks(2).all(|member| matches!(member, [key, _] if is_key(key))) {
                    return plan_err!("`json_object` takes pairs of a key in single quotes and a value");
                }
                CATALOG.call("write object", all_as_json()?)?
            }
            ("hex of", [number]) if number.is_integer() => to_hex(argument(0)),
            ("hex of", [_]) => encode(argument(0), lit("hex")),
            ("epoch milliseconds", [Null]) => argument(0),
            ("epoch milliseconds", [number]) if number.is_numeric() => to_timestamp_millis(vec![argument(0)]),
            ("epoch milliseconds", [_]) => cast(cast(argument(0), instant(TimeUnit::Millisecond)), Int64),
            ("time plus", [_, _]) => moved(argument(0), Operator::Plus, argument(1), &types),
            ("time minus", [_, _]) => moved(argument(0), Operator::Minus, argument(1), &types),
            _ => return Ok(PlannerResult::Original(call)),
        }))
    }
}

/// Returns a value as JSON text, unless it is that already.
fn json_of(value: Expr, data_type: &DataType) -> Result<Expr> {
    match &value {
        Expr::ScalarFunction(call) if GIVING_JSON.contains(&call.name()) => Ok(value),
        Expr::Column(_) if *data_type == JSON_TEXT => CATALOG.call("json extract", vec![value]),
        _ => CATALOG.call("write json", vec![value]),
    }
}

/// Moves a date by a number of days, or a time by an interval.
fn moved(time: Expr, operator: Operator, distance: Expr, types: &[DataType]) -> Expr {
    if types[1].is_integer() || types[1].is_null() {
        return binary_expr(cast(time, DataType::Date32), operator, cast(distance, DataType::Int64));
    }
    let is_untyped = types[0].is_string() || types[0].is_null();
    let time = if is_untyped { cast(time, instant(TimeUnit::Microsecond)) } else { time };
    binary_expr(time, operator, distance)
}
