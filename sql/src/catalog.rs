//! The functions that expressions may call.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion_common::config::ConfigOptions;
use datafusion_common::{Result, TableReference, internal_err, plan_err};
use datafusion_expr::planner::{ContextProvider, ExprPlanner};
use datafusion_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion_functions::core::planner::CoreFunctionPlanner;
use datafusion_functions::datetime::planner::DatetimeFunctionPlanner;
use datafusion_functions::unicode::planner::UnicodeFunctionPlanner;
use datafusion_functions_nested::planner::{FieldAccessPlanner, NestedFunctionPlanner};

use crate::functions::{Overloads, kernels};
use crate::lambdas::{AbsentKeys, ExactSums};
use crate::patterns;
use crate::times::UTC;

#[derive(Clone)]
pub struct Catalog {
    functions: HashMap<String, Arc<ScalarUDF>>,
    with_lambdas: Vec<Arc<HigherOrderUDF>>,
    planners: Vec<Arc<dyn ExprPlanner>>,
    pub options: Arc<ConfigOptions>,
}

pub static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let mut functions = HashMap::new();
    let mut options = ConfigOptions::default();
    // With no zone, an instant would be taken for a local time by `AT TIME ZONE`.
    options.execution.time_zone = Some(UTC.parse().expect("UTC is a zone"));
    let nested = datafusion_functions_nested::all_default_nested_functions();
    for function in datafusion_functions::all_default_functions().into_iter().chain(nested) {
        let function = function.inner().with_updated_config(&options).map_or(function, Arc::new);
        for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
            functions.insert(name.to_owned(), function.clone());
        }
    }
    functions.extend(kernels().chain([patterns::translator()]).map(|kernel| (kernel.name().to_owned(), kernel)));
    let planners: Vec<Arc<dyn ExprPlanner>> = vec![
        Arc::new(Overloads),
        Arc::new(ExactSums),
        Arc::new(CoreFunctionPlanner::default()),
        Arc::new(NestedFunctionPlanner),
        Arc::new(FieldAccessPlanner),
        Arc::new(DatetimeFunctionPlanner),
        Arc::new(UnicodeFunctionPlanner),
    ];
    let with_lambdas = datafusion_functions_nested::all_default_higher_order_functions();
    Catalog { functions, with_lambdas, planners, options: Arc::new(options) }
});

/// The catalog for JSON with no schema, in which an item may lack any key.
pub static FREE_FORM_CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let mut catalog = CATALOG.clone();
    catalog.planners.insert(0, Arc::new(AbsentKeys));
    catalog
});

impl Catalog {
    pub fn call(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let Some(function) = self.functions.get(name) else { return internal_err!("there is no function {name}") };
        Ok(function.call(arguments))
    }

    /// Returns each function once, but not the kernels, which have a space in their names.
    pub fn callable_functions(&self) -> impl Iterator<Item = &ScalarUDF> {
        let by_own_name = self.functions.iter().filter(|(name, function)| *name == function.name());
        by_own_name.map(|(_, function)| &**function).filter(|function| !function.name().contains(' '))
    }
}

impl ContextProvider for Catalog {
    fn get_table_source(&self, _: TableReference) -> Result<Arc<dyn TableSource>> {
        plan_err!("an expression sees one record, and no tables")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.functions.get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.with_lambdas.iter().find(|function| function.name() == name).cloned()
    }

    fn get_aggregate_meta(&self, _: &str) -> Option<Arc<AggregateUDF>> {
        None
    }

    fn get_window_meta(&self, _: &str) -> Option<Arc<WindowUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.options
    }

    fn udf_names(&self) -> Vec<String> {
        self.callable_functions().map(|function| function.name().to_owned()).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.with_lambdas.iter().map(|function| function.name().to_owned()).collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}
