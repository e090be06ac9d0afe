//! Functions of weir's own, which the rewrites put into an expression. Users cannot call them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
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
    result: ResultType,
    compute: Compute,
}

#[derive(Debug)]
enum ResultType {
    Fixed(DataType),
    /// It follows from the type of the first argument.
    ByFirst(fn(&DataType) -> DataType),
}

impl Kernel {
    fn function(name: &'static str, result: ResultType, compute: Compute) -> Arc<ScalarUDF> {
        Arc::new(Self { name, signature: Signature::variadic_any(Volatility::Immutable), result, compute }.into())
    }

    fn identity(&self) -> (&str, Option<&DataType>) {
        (self.name, if let ResultType::Fixed(result) = &self.result { Some(result) } else { None })
    }
}

pub fn function(name: &'static str, result: DataType, compute: Compute) -> Arc<ScalarUDF> {
    Kernel::function(name, ResultType::Fixed(result), compute)
}

pub fn call(name: &'static str, arguments: Vec<Expr>, result: DataType, compute: Compute) -> Expr {
    function(name, result, compute).call(arguments)
}

/// Returns a function whose type follows from that of its first argument, whatever later rewrites make of that.
pub fn function_by_first(name: &'static str, result: fn(&DataType) -> DataType, compute: Compute) -> Arc<ScalarUDF> {
    Kernel::function(name, ResultType::ByFirst(result), compute)
}

pub fn call_by_first(
    name: &'static str,
    arguments: Vec<Expr>,
    result: fn(&DataType) -> DataType,
    compute: Compute,
) -> Expr {
    function_by_first(name, result, compute).call(arguments)
}

pub fn texts(array: &dyn Array) -> Result<StringArray> {
    Ok(strict_cast(array, &DataType::Utf8)?.as_string().clone())
}

/// What the latest text was parsed into. A pattern, a path or a unit is mostly the same in every row.
pub struct Latest<'a, T> {
    parse: fn(&'a str) -> Result<T>,
    parsed: Option<(&'a str, T)>,
}

impl<'a, T> Latest<'a, T> {
    pub fn new(parse: fn(&'a str) -> Result<T>) -> Self {
        Self { parse, parsed: None }
    }

    pub fn of(&mut self, text: &'a str) -> Result<&T> {
        let parsed = match self.parsed.take() {
            Some(known) if known.0 == text => known,
            _ => (text, (self.parse)(text)?),
        };
        Ok(&self.parsed.insert(parsed).1)
    }
}

/// Casts an array, and fails where Arrow's default cast gives null.
pub fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match &self.result {
            ResultType::Fixed(result) => result.clone(),
            ResultType::ByFirst(result) => result(&arguments[0]),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = (self.compute)(&ColumnarValue::values_to_arrays(&call.args)?, call.return_type())?;
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?));
        }
        Ok(ColumnarValue::Array(values))
    }
}
