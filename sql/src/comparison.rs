//! A column against a constant, which most filters are.
//!
//! DataFusion would call the same kernel, but first make a batch, and an array of the constant. For a
//! batch of one record, that costs more than the comparison.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Datum, Scalar};
use arrow::compute::kernels::cmp;
use arrow::error::ArrowError;
use datafusion_common::float_semantics::normalize_floats;
use datafusion_expr::Operator;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::{BinaryExpr, Column, Literal};

use crate::numbers::one_nan;

#[derive(Debug)]
pub struct Comparison {
    column: usize,
    kernel: fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>,
    constant: Scalar<ArrayRef>,
}

impl Comparison {
    pub fn of(expr: &Arc<dyn PhysicalExpr>) -> Option<Self> {
        let binary = expr.downcast_ref::<BinaryExpr>()?;
        let kernel = match binary.op() {
            Operator::Eq => cmp::eq,
            Operator::NotEq => cmp::neq,
            Operator::Lt => cmp::lt,
            Operator::LtEq => cmp::lt_eq,
            Operator::Gt => cmp::gt,
            Operator::GtEq => cmp::gt_eq,
            _ => return None,
        };
        let column = binary.left().downcast_ref::<Column>()?.index();
        let constant = binary.right().downcast_ref::<Literal>()?.value().clone().normalize();
        (!constant.data_type().is_nested()).then_some(Self { column, kernel, constant: constant.to_scalar().ok()? })
    }

    #[inline]
    pub fn evaluate(&self, inputs: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
        Ok(Arc::new((self.kernel)(&normalize_floats(&one_nan(&inputs[self.column])), &self.constant)?))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int64Array, StringArray};

    use super::*;
    use crate::{Expression, Numbers};

    #[test]
    fn it_gives_what_datafusion_gives() {
        let floats = [0.0, -0.0, -1.5, 7.0, f64::NAN, -f64::NAN, f64::INFINITY].map(Some);
        let columns: [(ArrayRef, &[&str]); 3] = [
            (
                Arc::new(Float64Array::from_iter(floats.into_iter().chain([None]))),
                &["0", "-0.0", "CAST('NaN' AS DOUBLE)"],
            ),
            (Arc::new(Int64Array::from(vec![Some(i64::MIN), Some(7), None])), &["7"]),
            (Arc::new(StringArray::from(vec![Some(""), Some("PAID"), Some("é"), None])), &["'PAID'", "''"]),
        ];
        for (column, constants) in columns {
            for operator in ["=", "<>", "<", "<=", ">", ">="] {
                for sql in constants.iter().map(|constant| format!("a {operator} {constant}")) {
                    let (types, numbers) =
                        ([(column.data_type().clone(), 0)], Numbers { wants_exact: false, are_untyped: false });
                    let mut compiled = Expression::parse(&sql).unwrap().compile(&types, numbers).unwrap();
                    let inputs = std::slice::from_ref(&column);
                    let quick = compiled.comparison.take().expect(&sql).evaluate(inputs).unwrap();
                    assert_eq!(&quick, &compiled.evaluate(inputs, column.len(), &mut 0).unwrap(), "{sql}");
                }
            }
        }
    }
}
