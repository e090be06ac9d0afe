//! Makes arithmetic exact or failing, where DataFusion's would round, wrap or cut.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use arrow::compute::{cast, try_binary};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};
use arrow::error::ArrowError;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit, when};

use crate::kernel::{self, strict_cast};
use crate::operands::{has_operand, has_type, is_comparison, is_list_of, reads_items};

/// Makes the division of integers a division of floats.
pub fn divide_as_floats(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|expr| match expr {
        Expr::BinaryExpr(binary) if binary.op == Operator::Divide && binary.left.get_type(schema)?.is_integer() => {
            Ok(Transformed::yes(binary.left.cast_to(&DataType::Float64, schema)? / *binary.right))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// Casts a decimal to a float where it meets one. DataFusion would make a decimal of the float, which fails for large
/// ones.
pub fn keep_floats(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|expr| {
        let is_operator = match &expr {
            Expr::BinaryExpr(binary) => !binary.op.is_logic_operator(),
            other => matches!(other, Expr::Between(_) | Expr::InList(_)),
        };
        if !is_operator || !has_operand(&expr, |operand| has_type(operand, schema, DataType::is_floating))? {
            return Ok(Transformed::no(expr));
        }
        expr.map_children(|operand| {
            if has_type(&operand, schema, DataType::is_decimal) {
                operand.cast_to(&DataType::Float64, schema).map(Transformed::yes)
            } else {
                Ok(Transformed::no(operand))
            }
        })
    })
    .data()
}

/// Replaces the operations that would round, wrap or order wrongly. The expression must be coerced.
pub fn replace_inexact(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|expr| {
        Ok(Transformed::yes(match expr {
            // DataFusion's negation wraps, and has no checked form.
            Expr::Negative(operand) if has_type(&operand, schema, DataType::is_signed_integer) => {
                lit(ScalarValue::new_zero(&operand.get_type(schema)?)?) - *operand
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::BitwiseShiftLeft, right }) => {
                let result = left.get_type(schema)?;
                kernel::call("<<", vec![*left, *right], result, |arguments, result| {
                    shift(arguments, result, shift_left)
                })
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::BitwiseShiftRight, right }) => {
                let result = left.get_type(schema)?;
                kernel::call(">>", vec![*left, *right], result, |arguments, result| {
                    shift(arguments, result, shift_right)
                })
            }
            Expr::Cast(mut it)
                if it.field.data_type().is_decimal() && has_type(&it.expr, schema, DataType::is_floating) =>
            {
                *it.expr = as_digits(*it.expr);
                Expr::Cast(it)
            }
            Expr::TryCast(mut it)
                if it.field.data_type().is_decimal() && has_type(&it.expr, schema, DataType::is_floating) =>
            {
                *it.expr = as_digits(*it.expr);
                Expr::TryCast(it)
            }
            Expr::Cast(mut it)
                if is_list_of(it.field.data_type(), DataType::is_decimal)
                    && has_type(&it.expr, schema, is_float_list) =>
            {
                *it.expr = datafusion_expr::cast(*it.expr, DataType::new_list(DataType::Utf8, true));
                Expr::Cast(it)
            }
            // It alone of the comparisons tells -0.0 from 0.0.
            Expr::ScalarFunction(call)
                if call.name() == "nullif" && has_type(&call.args[0], schema, DataType::is_floating) =>
            {
                let [value, other] = [0, 1].map(|at| call.args[at].clone());
                let data_type = value.get_type(schema)?;
                let is_equal = with_one_nan(data_type.clone(), value.clone()).eq(with_one_nan(data_type, other));
                when(is_equal.is_not_true(), value).end()?
            }
            comparison if orders_its_operands(&comparison) => {
                let is_computed =
                    |it: &Expr| !matches!(it, Expr::Column(_)) && (it.any_column_refs() || reads_items(it));
                let ordered = |it: Expr| {
                    if is_computed(&it) && has_type(&it, schema, DataType::is_floating) {
                        Ok(Transformed::yes(with_one_nan(it.get_type(schema)?, it)))
                    } else {
                        Ok(Transformed::no(it))
                    }
                };
                comparison.map_children(ordered)?.data
            }
            other => other,
        }))
    })
    .data()
}

fn is_float_list(data_type: &DataType) -> bool {
    is_list_of(data_type, DataType::is_floating)
}

fn orders_its_operands(expr: &Expr) -> bool {
    is_comparison(expr) || matches!(expr, Expr::ScalarFunction(call) if matches!(call.name(), "greatest" | "least"))
}

fn with_one_nan(data_type: DataType, float: Expr) -> Expr {
    kernel::call("one_nan", vec![float], data_type, |arguments, _| Ok(one_nan(&arguments[0])))
}

/// Clears the sign of each NaN in an array. Arrow orders a negative one, as `0.0 / 0.0` gives, below every number.
#[inline]
pub fn one_nan(values: &ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Float64 if values.as_primitive::<Float64Type>().values().iter().any(|it| it.is_nan()) => {
            let floats = values.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|it| if it.is_nan() { f64::NAN } else { it }))
        }
        DataType::Float32 if values.as_primitive::<Float32Type>().values().iter().any(|it| it.is_nan()) => {
            let floats = values.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|it| if it.is_nan() { f32::NAN } else { it }))
        }
        _ => values.clone(),
    }
}

/// Converts a float to its shortest text, for a cast to a decimal. Arrow would multiply the float by a power of ten,
/// and so show its binary error as digits.
fn as_digits(float: Expr) -> Expr {
    kernel::call("shortest_digits", vec![float], DataType::Utf8, |arguments, text| Ok(cast(&arguments[0], text)?))
}

fn shift(arguments: &[ArrayRef], result: &DataType, shift: fn(i128, u32) -> Option<i128>) -> Result<ArrayRef> {
    const WIDE: DataType = DataType::Decimal128(38, 0);
    let overflow = || ArrowError::ArithmeticOverflow("a shift overflows".to_owned());
    if result.is_null() {
        return Ok(arguments[0].clone());
    }
    let values = strict_cast(&arguments[0], &WIDE)?;
    let bits = strict_cast(&arguments[1], &WIDE)?;
    let shifted: Decimal128Array =
        try_binary(values.as_primitive::<Decimal128Type>(), bits.as_primitive::<Decimal128Type>(), |value, bits| {
            u32::try_from(bits.min(64)).ok().and_then(|bits| shift(value, bits)).ok_or_else(overflow)
        })?;
    let shifted: Arc<dyn Array> = Arc::new(shifted.with_data_type(WIDE));
    Ok(strict_cast(&shifted, result).map_err(|_| overflow())?)
}

fn shift_left(value: i128, bits: u32) -> Option<i128> {
    value.checked_mul(1 << bits)
}

fn shift_right(value: i128, bits: u32) -> Option<i128> {
    Some(value >> bits)
}
