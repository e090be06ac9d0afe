//! Compares a column with a constant, which is what most filters do.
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
