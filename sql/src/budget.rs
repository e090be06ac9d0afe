//! Counts what a function is about to make, before it allocates. A record's few bytes can demand gigabytes.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::compute::kernels::concat_elements::concat_elements_dyn;
use arrow::datatypes::{DataType, FieldRef, Int64Type, TimeUnit};
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::evaluate::EvaluationError;
use crate::{intervals, kernel};

/// The most that one call may make of one record's small arguments. No topic of weir's takes a larger record.
pub const MAX_RESULT: usize = 16 << 20;

/// The longest pattern that a record may bring.
const MAX_PATTERN: usize = 2048;

thread_local! {
    /// The bytes that the evaluation on this thread may still make. DataFusion passes no state to a function. Outside
    /// an evaluation it is `None`, as when constants are folded.
    static REMAINING: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs an evaluation, and takes what it has made off the `budget`.
#[inline]
pub fn within<T>(budget: &mut usize, evaluate: impl FnOnce() -> T) -> T {
    REMAINING.set(Some(*budget));
    let result = evaluate();
    *budget = REMAINING.take().unwrap_or(0);
    result
}

/// Fails if `bytes` are over the budget, and otherwise returns what would be left of it.
fn check(bytes: usize) -> Result<usize> {
    REMAINING.get().unwrap_or(MAX_RESULT).checked_sub(bytes).ok_or_else(|| EvaluationError::OverBudget.into())
}

/// Fails if one row's `bytes` are too many, by themselves or with those of the `earlier` rows.
pub fn check_row(bytes: usize, earlier: usize) -> Result<()> {
    if bytes > MAX_RESULT {
        return Err(EvaluationError::TooLarge.into());
    }
    check(earlier + bytes).map(drop)
}

/// Has each list counted before its lambda runs, since each item gets a copy of all else that the lambda reads. The
/// constants must be folded.
pub fn count_lambdas(expr: Expr) -> Result<Expr> {
    expr.transform_up(|mut expr| {
        let Expr::HigherOrderFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
        let [list, lambda] = &mut call.args[..] else { return Ok(Transformed::no(expr)) };
        let mut parameters = Vec::new();
        let mut captured = Vec::new();
        let mut constants = 0;
        lambda.apply(|inner| {
            match inner {
                Expr::Lambda(lambda) => parameters.extend(&lambda.params),
                Expr::LambdaVariable(variable) if parameters.contains(&&variable.name) => {}
                Expr::Column(_) | Expr::LambdaVariable(_) if !captured.contains(inner) => captured.push(inner.clone()),
                Expr::Literal(constant, _) => constants = constants.max(size(&constant.to_array()?, 0..1)),
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let arguments = [std::mem::take(list), lit(constants as i64)].into_iter().chain(captured).collect();
        *list = kernel::call_by_first("counted items", arguments, DataType::clone, counted_items);
        Ok(Transformed::yes(expr))
    })
    .data()
}

/// Returns the first argument, a list, or fails if its items' copies of the others are too large. The second stands for
/// the lambda's constants, as a number of bytes.
fn counted_items(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let Some(lists) = arguments[0].as_list_opt::<i32>() else { return Ok(arguments[0].clone()) };
    let constants = arguments[1].as_primitive::<Int64Type>();
    let mut earlier = 0;
    for (row, items) in lists.offsets().lengths().enumerate() {
        let captured: usize = arguments[2..].iter().map(|array| size(array, row..row + 1)).sum();
        let copies = items.saturating_mul(captured + constants.value(row) as usize);
        check_row(copies, earlier)?;
        earlier += copies;
    }
    Ok(arguments[0].clone())
}

/// Wraps the functions that can make large results, so that those are counted. The expression must be coerced.
pub fn count_calls(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|mut expr| {
        for pattern in pattern_operands(&mut expr).into_iter().filter(|pattern| pattern.as_literal().is_none()) {
            *pattern = kernel::call("short_pattern", vec![pattern.clone()], pattern.get_type(schema)?, short_pattern);
        }
        Ok(match expr {
            Expr::ScalarFunction(call) if let Some(growth) = Growth::of(call.name(), &call.args) => {
                let signature = Signature::variadic_any(Volatility::Immutable);
                Transformed::yes(
                    ScalarUDF::from(BudgetedFunction { inner: call.func, growth, signature }).call(call.args),
                )
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right })
                if left.get_type(schema)? == DataType::Utf8 && right.get_type(schema)? == DataType::Utf8 =>
            {
                Transformed::yes(kernel::call("||", vec![*left, *right], DataType::Utf8, |arguments, _| {
                    check(arguments.iter().map(|array| size(array, 0..array.len())).sum())?;
                    Ok(concat_elements_dyn(&arguments[0], &arguments[1])?)
                }))
            }
            other => Transformed::no(other),
        })
    })
    .data()
}

/// Returns the operands that are compiled or expanded to many times their size.
fn pattern_operands(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::Like(it) | Expr::SimilarTo(it) => vec![&mut it.pattern],
        Expr::BinaryExpr(it) if it.op.to_string().contains('~') => vec![&mut it.right],
        Expr::ScalarFunction(call) => match call.func.name() {
            name if name.starts_with("regexp") || name == "to_char" => Vec::from_iter(call.args.get_mut(1)),
            // A document is read once for each step of a path.
            name if name.starts_with("json ") => call.args.iter_mut().skip(1).collect(),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// Returns its argument, or fails if a row of it is over `MAX_PATTERN` bytes.
fn short_pattern(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let patterns = &arguments[0];
    if (0..patterns.len()).any(|row| size(patterns, row..row + 1) > MAX_PATTERN) {
        return Err(EvaluationError::LongPattern.into());
    }
    Ok(patterns.clone())
}

/// How the size of a function's result follows from its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Growth {
    /// The result is all the arguments together, or twice that.
    Sum,
    /// The result is all the arguments together, with the first between each two of the others.
    Separated,
    /// The result is the first argument, as many times as the second says.
    Repeat,
    /// The second argument is a number of characters.
    Pad,
    /// The second argument is a number of items, and the third fills them.
    Resize,
    /// The arguments are the bounds and the step of a series.
    Series,
    /// The third argument replaces each occurrence of the second in the first.
    Replace,
    /// This argument may come once for each byte or item of the first.
    Interleave(usize),
}

impl Growth {
    fn of(function: &str, arguments: &[Expr]) -> Option<Self> {
        // With a constant, the result grows only in proportion to the record.
        let interleaves = |at: usize| arguments.get(at)?.as_literal().is_none().then_some(Self::Interleave(at));
        match function {
            _ if arguments.is_empty() => None,
            "concat" | "make_array" | "array_concat" | "encode" => Some(Self::Sum),
            "concat_ws" => Some(Self::Separated),
            "repeat" | "array_repeat" => Some(Self::Repeat),
            "lpad" | "rpad" => Some(Self::Pad),
            "array_resize" => Some(Self::Resize),
            "range" | "generate_series" => Some(Self::Series),
            "replace" => Some(Self::Replace),
            "regexp_replace" | "array_replace_n" | "array_replace_all" => interleaves(2),
            "array_to_string" => interleaves(1).or_else(|| interleaves(2)),
            _ => None,
        }
    }

    /// Returns the bytes that each row's result takes, beyond those of its arguments.
    fn estimate(self, arguments: &[ArrayRef], rows: usize) -> Result<Vec<usize>> {
        // A constant has one row.
        let own = |at: usize, row: usize| row.min(arguments[at].len() - 1);
        let bytes = |at: usize, row| arguments.get(at).map_or(0, |array| size(array, own(at, row)..own(at, row) + 1));
        let counts = |at: usize| -> Result<_> {
            let numbers = numbers(&arguments[at])?;
            Ok(move |row| usize::try_from(numbers[own(at, row)].unwrap_or(0).max(0)).unwrap_or(usize::MAX))
        };
        let each = |estimate: &dyn Fn(usize) -> usize| (0..rows).map(estimate).collect();
        Ok(match self {
            Self::Sum => Vec::new(),
            Self::Separated => each(&|row| bytes(0, row).saturating_mul(arguments.len().saturating_sub(3))),
            Self::Repeat => counts(1).map(|times| each(&|row| times(row).saturating_mul(bytes(0, row).max(1))))?,
            Self::Pad => counts(1).map(|length| each(&|row| length(row).saturating_mul(bytes(2, row).clamp(1, 4))))?,
            Self::Resize => counts(1).map(|items| each(&|row| items(row).saturating_mul(bytes(2, row) + 32)))?,
            Self::Interleave(at) => {
                each(&|row| (bytes(0, row) + 1).saturating_mul((at..3).map(|at| bytes(at, row)).sum()))
            }
            Self::Replace => {
                let texts = cast(&arguments[0], &DataType::Utf8)?;
                let sought = cast(&arguments[1], &DataType::Utf8)?;
                let texts = texts.as_string::<i32>();
                let sought = sought.as_string::<i32>();
                each(&|row| match bytes(2, row).saturating_sub(bytes(1, row)) {
                    0 => 0,
                    more => texts.value(own(0, row)).matches(sought.value(own(1, row))).count().saturating_mul(more),
                })
            }
            Self::Series => {
                let bounds = arguments.iter().map(numbers).collect::<Result<Vec<_>>>()?;
                each(&|row| {
                    let bound = |at: usize| bounds[at][own(at, row)].unwrap_or(0);
                    let distance = if bounds.len() == 1 { bound(0) } else { bound(1) - bound(0) };
                    let items = distance.checked_div(if bounds.len() == 3 { bound(2) } else { 1 }).unwrap_or(0);
                    usize::try_from(items.max(0)).unwrap_or(usize::MAX).saturating_mul(size_of::<i64>())
                })
            }
        })
    }
}

/// Returns integers as they are, and times and intervals in nanoseconds.
fn numbers(array: &ArrayRef) -> Result<Vec<Option<i128>>> {
    if intervals::is_interval(array.data_type()) {
        return Ok(intervals::nanoseconds(array)?.iter().collect());
    }
    let is_time = array.data_type().is_temporal();
    let integers =
        if is_time { cast(array, &DataType::Timestamp(TimeUnit::Microsecond, None))? } else { array.clone() };
    let scale = if is_time { 1000 } else { 1 };
    let integers = kernel::strict_cast(&integers, &DataType::Int64)?;
    Ok(integers.as_primitive::<Int64Type>().iter().map(|number| Some(i128::from(number?) * scale)).collect())
}

/// Returns the bytes that some rows hold.
fn size(array: &dyn Array, rows: Range<usize>) -> usize {
    let span = |ends: &[i32]| ends[rows.start] as usize..ends[rows.end] as usize;
    let ends = rows.len() * size_of::<i32>();
    match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().value_offsets()).len(),
        DataType::Binary => span(array.as_binary::<i32>().value_offsets()).len(),
        DataType::Utf8View => rows.map(|row| array.as_string_view().value(row).len()).sum(),
        DataType::List(_) => ends + size(array.as_list::<i32>().values(), span(array.as_list::<i32>().value_offsets())),
        DataType::Map(..) => ends + size(array.as_map().entries(), span(array.as_map().value_offsets())),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| size(column, rows.clone())).sum(),
        DataType::Null | DataType::Boolean => rows.len(),
        _ => array.slice(rows.start, rows.len()).to_data().get_slice_memory_size().unwrap_or(0),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct BudgetedFunction {
    inner: Arc<ScalarUDF>,
    growth: Growth,
    signature: Signature,
}

impl BudgetedFunction {
    fn charge(&self, arguments: &[ColumnarValue], rows: usize) -> Result<()> {
        let compact = |argument: &ColumnarValue| match argument {
            ColumnarValue::Array(array) => Ok(array.clone()),
            ColumnarValue::Scalar(constant) => constant.to_array(),
        };
        let arrays = arguments.iter().map(compact).collect::<Result<Vec<_>>>()?;
        if matches!(self.growth, Growth::Sum | Growth::Separated) {
            // Nothing is taken off the budget, as the arguments are freed once they are joined.
            check(arrays.iter().map(|array| size(array, 0..array.len()) * (rows / array.len())).sum())?;
        }
        let sizes = self.growth.estimate(&arrays, rows)?;
        if sizes.iter().any(|size| *size > MAX_RESULT) {
            return Err(EvaluationError::TooLarge.into());
        }
        let left = check(sizes.iter().sum())?;
        REMAINING.set(REMAINING.get().and(Some(left)));
        Ok(())
    }
}

impl ScalarUDFImpl for BudgetedFunction {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arguments)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if call.number_rows > 0 {
            self.charge(&call.args, call.number_rows)?;
        }
        self.inner.invoke_with_args(call)
    }
}
