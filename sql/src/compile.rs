//! Plans a parsed expression for the types of its inputs, and evaluates it.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, DataFusionError, Result, ScalarValue};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable, Operator};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::expressions::BinaryExpr;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion_sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast;

use crate::catalog::CATALOG;
use crate::comparison::Comparison;
use crate::kernel::strict_cast;
use crate::parse::{Expression, column_name};
use crate::syntax::with_deep_stack;
use crate::{SqlError, budget, intervals, numbers, times};

/// What one level of an expression takes of the stack while it is evaluated, in an unoptimised build.
const STACK_PER_LEVEL: usize = 64 << 10;

/// No thread's stack is too small for so many levels.
const SHALLOW: usize = 12;

/// A smaller constant costs a row no more than its own columns do.
const LARGE_CONSTANT: usize = 1024;

const PATTERNS_AT_ONCE: usize = 4;

/// About what one operation takes in a plan.
const NODE_SIZE: usize = 256;

/// Why a row could not be evaluated. Arrow's own messages quote values, so they stay here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EvaluationError {
    DivisionByZero,
    Overflow,
    Cast,
    /// One row asks for more than any may have.
    TooLarge,
    LongPattern,
    /// The rows together ask for more than the budget. That is no fault of theirs.
    OverBudget,
    Other,
}

impl std::error::Error for EvaluationError {}

impl std::fmt::Display for EvaluationError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::DivisionByZero => "division by zero",
            Self::Overflow => "a number overflows",
            Self::Cast => "a value cannot be converted",
            Self::TooLarge => "a function's result would be over 16 MiB",
            Self::LongPattern => "a pattern that the record brings is over 2 KiB",
            Self::OverBudget => "the results take more memory than there is",
            Self::Other => "a function refuses its argument",
        })
    }
}

impl From<DataFusionError> for EvaluationError {
    fn from(error: DataFusionError) -> Self {
        let error = match error.find_root() {
            DataFusionError::ArrowError(error, _) => error,
            DataFusionError::External(own) => return own.downcast_ref().copied().unwrap_or(Self::Other),
            _ => return Self::Other,
        };
        match **error {
            ArrowError::DivideByZero => Self::DivisionByZero,
            ArrowError::ArithmeticOverflow(_) => Self::Overflow,
            ArrowError::CastError(_) | ArrowError::ParseError(_) => Self::Cast,
            _ => Self::Other,
        }
    }
}

/// What is known of an expression's numbers beside their types.
#[derive(Debug, Clone, Copy)]
pub struct Numbers {
    /// The result goes to an integer or decimal column.
    pub wants_exact: bool,
    /// They come from JSON with no schema, where 5 and 5.0 are one number and must divide alike.
    pub are_untyped: bool,
}

#[derive(Debug)]
pub struct Compiled {
    physical: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    data_type: DataType,
    pub(crate) comparison: Option<Comparison>,
    /// What its evaluation needs of the stack, if that may be more than a thread has.
    stack: Option<usize>,
    /// The size of its largest constant, of which each row may get a copy.
    largest_constant: usize,
    /// Whether records bring its regular expressions. Each can take 10 MB, and all are kept until a call ends.
    compiles_patterns: bool,
    /// The plan in microseconds, for rows that this one fails on.
    coarse: Option<Box<Compiled>>,
    /// Whether it is such a plan, and so is given inputs in a finer unit.
    casts_inputs: bool,
    /// Whether it makes a number of nanoseconds, or asks for them.
    counts_nanoseconds: bool,
    /// About the bytes that it takes itself.
    size: usize,
}

impl Expression {
    /// Plans the expression. For each of its inputs, `columns` gives a type, and how many of the
    /// last parts of its path are keys or fields inside that column.
    pub fn compile(&self, columns: &[(DataType, usize)], numbers: Numbers) -> Result<Compiled, SqlError> {
        let planned = catch_unwind(AssertUnwindSafe(|| with_deep_stack(|| self.plan_for_any_time(columns, numbers))));
        planned.map_err(|_| SqlError("the expression cannot be planned".to_owned()))?.map_err(|error| {
            let message = self.without_literals(SqlError::from(error).0);
            // From the last, so that "input 1" is not found inside "input 10".
            let named = self.inputs().iter().enumerate().rev();
            SqlError(
                named.fold(message, |message, (index, input)| message.replace(&column_name(index), &input.to_string())),
            )
        })
    }

    /// Where a column counts in nanoseconds, a second plan in microseconds takes the rows that have times beyond those.
    fn plan_for_any_time(&self, columns: &[(DataType, usize)], numbers: Numbers) -> Result<Compiled> {
        if !columns.iter().any(|(data_type, _)| times::holds_nanoseconds(data_type)) {
            return self.plan(columns, numbers);
        }
        let coarse = Vec::from_iter(columns.iter().map(|(ty, inner)| (times::in_microseconds(ty), *inner)));
        let coarse = Compiled { casts_inputs: true, ..self.plan(&coarse, numbers)? };
        if times::names_far_time(&self.literals) {
            return Ok(coarse);
        }
        let fine = self.plan(columns, numbers)?;
        // A number that is made of a time would change with the unit.
        let is_alike = !(fine.counts_nanoseconds || numbers.wants_exact && fine.data_type.is_temporal());
        Ok(Compiled { size: 2 * fine.size, coarse: is_alike.then(|| Box::new(coarse)), ..fine })
    }

    fn plan(&self, columns: &[(DataType, usize)], numbers: Numbers) -> Result<Compiled> {
        let fields =
            columns.iter().enumerate().map(|(index, (ty, _))| Field::new(column_name(index), ty.clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let logical_schema = Arc::new(DFSchema::try_from(schema.clone())?);
        let options = ParserOptions::new()
            .with_enable_ident_normalization(false)
            .with_map_string_types_to_utf8view(false)
            // A float literal would turn arithmetic on decimals into arithmetic on floats.
            .with_parse_float_as_decimal(
                numbers.wants_exact || self.casts_to_decimal || columns.iter().any(|(ty, _)| holds_decimals(ty)),
            );
        let planner = SqlToRel::new_with_options(&*CATALOG, options);
        let logical =
            planner.sql_to_expr(self.with_inner_fields(columns), &logical_schema, &mut PlannerContext::new())?;

        let counts_nanoseconds = times::counts_nanoseconds(&logical, &logical_schema)?;
        let logical = self.simplified(logical, &logical_schema, numbers)?;
        let (physical, mut constants, mut size) = (checked(&logical, &logical_schema)?, vec![0], 0);
        logical.apply(|expr| {
            constants.extend(expr.as_literal().map(ScalarValue::size).filter(|size| *size > LARGE_CONSTANT));
            size += NODE_SIZE;
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Compiled {
            data_type: physical.data_type(&schema)?,
            comparison: Comparison::of(&physical),
            stack: (self.depth > SHALLOW).then_some(self.depth * STACK_PER_LEVEL),
            size: size + constants.iter().sum::<usize>(),
            largest_constant: constants.into_iter().max().unwrap_or(0),
            compiles_patterns: logical.exists(|expr| Ok(compiles_patterns(expr)))?,
            coarse: None,
            casts_inputs: false,
            counts_nanoseconds,
            physical,
            schema,
        })
    }

    /// Coerces the types, corrects what DataFusion would get wrong, and folds the constants.
    fn simplified(&self, mut expr: Expr, schema: &Arc<DFSchema>, given: Numbers) -> Result<Expr> {
        let context = SimplifyContext::builder().with_schema(schema.clone());
        let simplifier = ExprSimplifier::new(context.with_config_options(CATALOG.options.clone()).build());
        let keeps_nanoseconds = self.names_nanoseconds
            || schema.fields().iter().any(|field| times::holds_nanoseconds(field.data_type()))
            || given.wants_exact && times::holds_nanoseconds(&expr.get_type(schema)?)
            || times::counts_nanoseconds(&expr, schema)?;
        if given.are_untyped {
            expr = numbers::divide_as_floats(expr, schema)?;
        }
        expr = numbers::keep_floats(expr, schema)?;
        expr = times::replace_functions(expr, schema, keeps_nanoseconds)?;
        expr = simplifier.coerce(intervals::compare_by_length(expr, schema)?, schema)?;
        if !keeps_nanoseconds {
            // Coercion has chosen nanoseconds wherever a time met a date or text.
            expr = times::print_in_own_unit(simplifier.coerce(times::use_microseconds(expr)?, schema)?)?;
        }
        expr = budget::count_calls(numbers::replace_inexact(expr, schema)?, schema)?;
        refuse_overflowing_constants(&expr, schema)?;
        simplifier.simplify(expr)
    }

    /// A literal may be a secret from the environment, and these messages reach clients.
    fn without_literals(&self, message: String) -> String {
        // A short one would also match inside ordinary words.
        self.literals.iter().fold(message, |message, literal| match literal.len() {
            0..4 => message.replace(&format!("'{literal}'"), "'…'"),
            _ => message.replace(literal.lines().next().unwrap_or(literal), "…"),
        })
    }

    fn with_inner_fields(&self, columns: &[(DataType, usize)]) -> ast::Expr {
        let mut syntax = self.syntax().clone();
        for (index, (input, (_, inner))) in self.inputs().iter().zip(columns).enumerate() {
            let (crate::Input::Path(path), 1..) = (input, inner) else { continue };
            let access =
                |part: &String| ast::AccessExpr::Dot(ast::Expr::value(ast::Value::SingleQuotedString(part.clone())));
            let _ = ast::visit_expressions_mut(&mut syntax, |expr| {
                if matches!(expr, ast::Expr::Identifier(name) if name.value == column_name(index)) {
                    let access_chain = path[path.len() - inner..].iter().map(access).collect();
                    *expr = ast::Expr::CompoundFieldAccess { root: Box::new(expr.clone()), access_chain };
                }
                ControlFlow::<()>::Continue(())
            });
        }
        syntax
    }
}

fn holds_decimals(ty: &DataType) -> bool {
    match ty {
        DataType::List(item) | DataType::Map(item, _) => holds_decimals(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| holds_decimals(field.data_type())),
        other => other.is_decimal(),
    }
}

fn compiles_patterns(expr: &Expr) -> bool {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let pattern = match expr {
        Expr::ScalarFunction(call) if call.name().starts_with("regexp_") => call.args.get(1),
        Expr::BinaryExpr(it) if matches!(it.op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch) => {
            Some(&*it.right)
        }
        Expr::SimilarTo(it) => Some(&*it.pattern),
        _ => None,
    };
    pattern.is_some_and(|pattern| pattern.as_literal().is_none())
}

/// The simplifier folds constants with wrapping arithmetic.
fn refuse_overflowing_constants(expr: &Expr, schema: &DFSchema) -> Result<()> {
    let one_row = batch(Arc::new(Schema::empty()), Vec::new(), 1)?;
    expr.apply(|expr| {
        if matches!(expr, Expr::BinaryExpr(_)) && !expr.any_column_refs() {
            let result = checked(expr, schema).and_then(|physical| physical.evaluate(&one_row));
            if result.is_err_and(|error| EvaluationError::from(error) == EvaluationError::Overflow) {
                return Err(DataFusionError::Plan(format!("{expr} overflows")));
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .map(drop)
}

/// The physical expression, with arithmetic that fails where DataFusion's default wraps.
fn checked(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    let mut properties = ExecutionProps::new();
    properties.config_options = Some(CATALOG.options.clone());
    let physical = create_physical_expr(expr, schema, &properties, &PhysicalPlanningContext::default())?;
    physical
        .transform_up(|node| match node.downcast_ref::<BinaryExpr>() {
            Some(binary) if matches!(binary.op(), Operator::Plus | Operator::Minus | Operator::Multiply) => {
                let checked = BinaryExpr::new(binary.left().clone(), *binary.op(), binary.right().clone());
                Ok(Transformed::yes(Arc::new(checked.with_fail_on_overflow(true)) as _))
            }
            _ => Ok(Transformed::no(node)),
        })
        .data()
}

#[inline]
fn batch(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

impl Compiled {
    #[inline]
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// About the bytes that the plan takes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Evaluates `rows` rows, given an array for each input. One failing row fails them all.
    /// What its functions make beyond their arguments is taken off the `budget`, unless it fails.
    // Inlined, since this crate is not optimised.
    #[inline]
    pub fn evaluate(&self, inputs: &[ArrayRef], rows: usize, budget: &mut usize) -> Result<ArrayRef, EvaluationError> {
        match (self.evaluate_as_planned(inputs, rows, budget), &self.coarse) {
            (Err(_), Some(coarse)) if rows == 1 || !self.takes(inputs) => {
                coarse.evaluate_as_planned(inputs, rows, budget)
            }
            (result, _) => result,
        }
    }

    fn takes(&self, inputs: &[ArrayRef]) -> bool {
        inputs.iter().zip(self.schema.fields()).all(|(input, field)| input.data_type() == field.data_type())
    }

    #[inline]
    fn evaluate_as_planned(
        &self,
        inputs: &[ArrayRef],
        rows: usize,
        budget: &mut usize,
    ) -> Result<ArrayRef, EvaluationError> {
        let cast_inputs;
        let mut inputs = inputs;
        if self.casts_inputs {
            let fields = self.schema.fields().iter();
            let each = inputs.iter().zip(fields).map(|(input, field)| strict_cast(input, field.data_type()));
            cast_inputs = each.collect::<Result<Vec<_>>>()?;
            inputs = &cast_inputs;
        }
        let evaluate = || match (&self.comparison, self.stack) {
            (Some(comparison), _) => Ok(comparison.evaluate(inputs)?),
            (None, Some(stack)) => stacker::maybe_grow(stack, stack, || self.evaluate_in_parts(inputs, rows)),
            (None, None) => self.evaluate_in_parts(inputs, rows),
        };
        let mut left = budget.checked_sub(self.largest_constant * rows).ok_or(EvaluationError::OverBudget)?;
        // Some functions panic on extreme arguments, and the arguments come from the network.
        let result = budget::within(&mut left, || catch_unwind(AssertUnwindSafe(evaluate)));
        let values = result.map_err(|_| EvaluationError::Other)??;
        *budget = left;
        Ok(values)
    }

    #[inline]
    fn evaluate_in_parts(&self, inputs: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let all = batch(self.schema.clone(), inputs.iter().map(numbers::one_nan).collect(), rows)?;
        let evaluate = |part: &RecordBatch| self.physical.evaluate(part)?.into_array(part.num_rows());
        if !self.compiles_patterns || rows <= PATTERNS_AT_ONCE {
            return evaluate(&all);
        }
        let parts =
            (0..rows).step_by(PATTERNS_AT_ONCE).map(|start| all.slice(start, PATTERNS_AT_ONCE.min(rows - start)));
        let results = parts.map(|part| evaluate(&part)).collect::<Result<Vec<_>>>()?;
        Ok(concat(&Vec::from_iter(results.iter().map(AsRef::as_ref)))?)
    }
}
