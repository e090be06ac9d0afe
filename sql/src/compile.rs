//! Plans a parsed expression for the types of its inputs.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, DataFusionError, Result, ScalarValue, plan_err};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable, Operator};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::expressions::BinaryExpr;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion_sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast;

use crate::catalog::{CATALOG, FREE_FORM_CATALOG};
use crate::comparison::Comparison;
use crate::evaluate::{Compiled, EvaluationError, batch};
use crate::operands::reads_items;
use crate::parse::{Expression, column_name};
use crate::syntax::with_deep_stack;
use crate::{SqlError, TimeViews, budget, functions, intervals, lambdas, marks, numbers, time_views, times};

/// The stack that one level of an expression takes while it is evaluated, in an unoptimised build.
const STACK_PER_LEVEL: usize = 64 << 10;

/// The most levels for which every thread's stack is large enough.
const SHALLOW: usize = 12;

/// The size above which a constant counts against the budget. A smaller one costs a row no more than its own columns
/// do.
const LARGE_CONSTANT: usize = 1024;

/// The estimated bytes that one operation takes in a plan.
const NODE_SIZE: usize = 256;

/// What is known of an expression's numbers beside their types.
#[derive(Debug, Clone, Copy)]
pub struct Numbers {
    /// Whether the result goes to an integer or decimal column.
    pub wants_exact: bool,
    /// Whether the numbers come from JSON with no schema, where 5 and 5.0 are one number and must divide alike.
    pub are_untyped: bool,
}

pub fn compile(expression: &Expression, columns: &[(DataType, usize)], numbers: Numbers) -> Result<Compiled, SqlError> {
    let planned =
        catch_unwind(AssertUnwindSafe(|| with_deep_stack(|| plan_for_any_time(expression, columns, numbers))));
    let planned = planned.map_err(|_| SqlError("the expression cannot be planned".to_owned()))?;
    planned.map_err(|error| {
        let mut message = without_literals(expression, SqlError::from(error).0);
        // From the last, so that "input 1" is not found inside "input 10".
        for (index, input) in expression.inputs().iter().enumerate().rev() {
            message = message.replace(&column_name(index), &input.to_string());
        }
        SqlError(message)
    })
}

/// Plans the expression. Where a column counts in nanoseconds, a second plan in microseconds takes the rows that
/// have times beyond those.
fn plan_for_any_time(expression: &Expression, columns: &[(DataType, usize)], numbers: Numbers) -> Result<Compiled> {
    if !columns.iter().any(|(data_type, _)| times::holds_nanoseconds(data_type)) {
        return plan(expression, columns, numbers);
    }
    let coarse = Vec::from_iter(columns.iter().map(|(ty, inner)| (times::in_microseconds(ty), *inner)));
    let coarse = Compiled { casts_inputs: true, ..plan(expression, &coarse, numbers)? };
    if times::names_far_time(&expression.literals) {
        return Ok(coarse);
    }
    let fine = plan(expression, columns, numbers)?;
    // A number that is made of a time would change with the unit.
    let is_alike = !(fine.counts_nanoseconds || numbers.wants_exact && fine.data_type.is_temporal());
    Ok(Compiled { size: 2 * fine.size, coarse: is_alike.then(|| Box::new(coarse)), ..fine })
}

fn plan(expression: &Expression, columns: &[(DataType, usize)], numbers: Numbers) -> Result<Compiled> {
    let schema = schema_of(columns.iter().map(|(ty, _)| ty));
    let logical_schema = Arc::new(DFSchema::try_from(schema.clone())?);
    let options = ParserOptions::new()
        .with_enable_ident_normalization(false)
        .with_map_string_types_to_utf8view(false)
        // A float literal would turn arithmetic on decimals into arithmetic on floats.
        .with_parse_float_as_decimal(
            numbers.wants_exact || expression.casts_to_decimal || columns.iter().any(|(ty, _)| holds_decimals(ty)),
        );
    let catalog = if numbers.are_untyped { &*FREE_FORM_CATALOG } else { &*CATALOG };
    let planner = SqlToRel::new_with_options(catalog, options);
    let mut logical =
        planner.sql_to_expr(with_inner_fields(expression, columns), &logical_schema, &mut PlannerContext::new())?;
    let TimeViews { inputs: views, wants_time } = &expression.time_views;
    if views.iter().any(Option::is_some) {
        let viewed = schema_of(columns.iter().zip(views).map(|((own, _), view)| view.as_ref().unwrap_or(own)));
        logical = time_views::convert(logical, &logical_schema, &DFSchema::try_from(viewed)?, *wants_time)?;
    }
    logical = marks::resolve(logical, &logical_schema)?;
    logical = lambdas::settle_results(logical, &logical_schema)?;
    if expression.needs_keys {
        logical = lambdas::fail_if_undecided(logical, &logical_schema)?;
    }

    let counts_nanoseconds = times::counts_nanoseconds(&logical, &logical_schema)?;
    let keeps_nanoseconds = expression.names_nanoseconds
        || schema.fields().iter().any(|field| times::holds_nanoseconds(field.data_type()))
        || views.iter().flatten().any(times::holds_nanoseconds)
        || numbers.wants_exact && times::holds_nanoseconds(&logical.get_type(&logical_schema)?)
        || counts_nanoseconds;
    let logical = simplified(logical, &logical_schema, numbers, keeps_nanoseconds)?;
    let physical = checked(&logical, &logical_schema)?;
    let mut large_constants = Vec::new();
    let mut size = 0;
    logical.apply(|expr| {
        if let Some(constant) = expr.as_literal().map(ScalarValue::size)
            && constant > LARGE_CONSTANT
        {
            large_constants.push(constant);
        }
        size += NODE_SIZE;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(Compiled {
        data_type: physical.data_type(&schema)?,
        comparison: Comparison::of(&physical),
        stack: (expression.depth > SHALLOW).then_some(expression.depth * STACK_PER_LEVEL),
        size: size + large_constants.iter().sum::<usize>(),
        largest_constant: large_constants.into_iter().max().unwrap_or(0),
        compiles_patterns: logical.exists(|expr| Ok(computed_pattern(expr).is_some()))?,
        coarse: None,
        casts_inputs: false,
        counts_nanoseconds,
        physical,
        schema,
    })
}

fn schema_of<'a>(types: impl Iterator<Item = &'a DataType>) -> Arc<Schema> {
    let fields = types.enumerate().map(|(index, ty)| Field::new(column_name(index), ty.clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Coerces the types, corrects what DataFusion would get wrong, and folds the constants.
fn simplified(mut expr: Expr, schema: &Arc<DFSchema>, given: Numbers, keeps_nanoseconds: bool) -> Result<Expr> {
    let context = SimplifyContext::builder().with_schema(schema.clone());
    let simplifier = ExprSimplifier::new(context.with_config_options(CATALOG.options.clone()).build());
    let retyped = |expr| lambdas::retyped(expr, schema);
    let coerce = |expr| simplifier.coerce(expr, schema);
    let coerced = |expr| retyped(coerce(lambdas::coerce_lists(expr, schema, &coerce)?)?);
    if given.are_untyped {
        expr = retyped(numbers::divide_as_floats(expr, schema)?)?;
    }
    expr = retyped(numbers::keep_floats(expr, schema)?)?;
    expr = functions::compare_by_value(expr, schema)?;
    expr = retyped(times::replace_functions(expr, schema, keeps_nanoseconds)?)?;
    expr = coerced(intervals::compare_by_length(expr, schema)?)?;
    if !keeps_nanoseconds {
        // Coercion has chosen nanoseconds wherever a time met a date or text.
        expr = times::print_in_own_unit(coerced(times::use_microseconds(expr)?)?)?;
    }
    expr = retyped(budget::count_calls(numbers::replace_inexact(expr, schema)?, schema)?)?;
    refuse_overflowing_constants(&expr, schema)?;
    expr = simplifier.simplify(expr)?;
    // Only the rows are taken a few at a time, and one row can have any number of items.
    if expr.exists(|expr| Ok(computed_pattern(expr).is_some_and(reads_items)))? {
        return plan_err!("a regular expression cannot come from a lambda; use LIKE, or write it as a literal");
    }
    retyped(budget::count_lambdas(expr)?)
}

/// Removes the expression's literals from a message. A literal may be a secret from the environment, and these
/// messages reach clients.
fn without_literals(expression: &Expression, message: String) -> String {
    // A short one would also match inside ordinary words.
    expression.literals.iter().fold(message, |message, literal| match literal.len() {
        0..4 => message.replace(&format!("'{literal}'"), "'…'"),
        _ => message.replace(literal.lines().next().unwrap_or(literal), "…"),
    })
}

/// Returns the syntax tree with an access for each part of a path that lies inside its column.
fn with_inner_fields(expression: &Expression, columns: &[(DataType, usize)]) -> ast::Expr {
    let mut syntax = expression.syntax().clone();
    for (index, (input, (_, inner))) in expression.inputs().iter().zip(columns).enumerate() {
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

fn holds_decimals(ty: &DataType) -> bool {
    match ty {
        DataType::List(item) | DataType::Map(item, _) => holds_decimals(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| holds_decimals(field.data_type())),
        other => other.is_decimal(),
    }
}

/// Returns the regular expression that `expr` compiles, if each record brings it.
fn computed_pattern(expr: &Expr) -> Option<&Expr> {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let pattern = match expr {
        Expr::ScalarFunction(call) if call.name().starts_with("regexp") => call.args.get(1),
        Expr::BinaryExpr(it) if matches!(it.op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch) => {
            Some(&*it.right)
        }
        Expr::SimilarTo(it) => Some(&*it.pattern),
        _ => None,
    };
    pattern.filter(|pattern| pattern.as_literal().is_none())
}

/// Fails if a constant overflows, since the simplifier folds constants with wrapping arithmetic.
fn refuse_overflowing_constants(expr: &Expr, schema: &DFSchema) -> Result<()> {
    let one_row = batch(Arc::new(Schema::empty()), Vec::new(), 1)?;
    expr.apply(|expr| {
        if matches!(expr, Expr::BinaryExpr(_) | Expr::HigherOrderFunction(_)) && !expr.any_column_refs() {
            let result = checked(expr, schema).and_then(|physical| physical.evaluate(&one_row));
            if result.is_err_and(|error| EvaluationError::from(error) == EvaluationError::Overflow) {
                return Err(DataFusionError::Plan(format!("{expr} overflows")));
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .map(drop)
}

/// Returns the physical expression, with arithmetic that fails where DataFusion's default wraps.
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
