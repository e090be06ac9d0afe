//! Functions of weir's own, which the rewrites put into an expression. Users cannot call them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

/// A function that computes an array of the result's type from an array for each argument.
pub type Compute = fn(&[ArrayRef], &DataType) -> Result<ArrayRef>;

#[derive(Debug)]
struct Kernel {
    name: &'static str,
    signature: Signature,
    result: DataType,
    compute: Compute,
}

pub fn function(name: &'static str, result: DataType, compute: Compute) -> Arc<ScalarUDF> {
    Arc::new(Kernel { name, signature: Signature::variadic_any(Volatility::Immutable), result, compute }.into())
}

pub fn call(name: &'static str, arguments: Vec<Expr>, result: DataType, compute: Compute) -> Expr {
    function(name, result, compute).call(arguments)
}

/// Casts an array, and fails where Arrow's default cast gives null.
pub fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (self.name, &self.result) == (other.name, &other.result)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, &self.result).hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = (self.compute)(&ColumnarValue::values_to_arrays(&call.args)?, &self.result)?;
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?));
        }
        Ok(ColumnarValue::Array(values))
    }
}
