//! Lists the functions that expressions may call, for the docs and for messages.

use datafusion_common::utils::datafusion_strsim::levenshtein;

use crate::SqlError;
use crate::catalog::CATALOG;
use crate::functions::{LAMBDA_FUNCTIONS, SHORTHANDS};

/// A function, as the docs list it.
#[derive(Debug)]
pub struct ListedFunction {
    pub topic: &'static str,
    /// Its name, and then its other names.
    pub names: Vec<&'static str>,
    /// Its parameters and what it gives, unless DataFusion's docs have those.
    pub usage: Option<(&'static str, &'static str)>,
}

/// Returns weir's own functions, and then DataFusion's by topic and name.
pub fn list_functions() -> Vec<ListedFunction> {
    let with_lambdas = LAMBDA_FUNCTIONS.iter().map(|it| ListedFunction {
        topic: "Lambdas",
        names: it.names.to_vec(),
        usage: Some(("list, x -> …", it.description)),
    });
    let shorthands = SHORTHANDS.iter().map(|it| ListedFunction {
        topic: it.topic,
        names: it.names().collect(),
        usage: Some((it.parameters, it.description)),
    });
    let built_in = CATALOG.callable_functions().map(|it| ListedFunction {
        topic: it.documentation().map_or("Other Functions", |docs| docs.doc_section.label),
        names: [it.name()].into_iter().chain(it.aliases().iter().map(String::as_str)).collect(),
        usage: None,
    });
    let mut built_in = Vec::from_iter(built_in);
    built_in.sort_by_key(|it| (it.topic, it.names[0]));
    with_lambdas.chain(shorthands).chain(built_in).collect()
}

/// Returns the error for a function that does not exist, with the nearest name that does.
pub fn unknown_function(name: &str) -> SqlError {
    // Whoever calls `sum` or `max` on one record means the function of a list.
    let of_list = format!("array_{name}");
    let names = list_functions().into_iter().flat_map(|function| function.names).chain(["header"]);
    let nearest = names.min_by_key(|known| (*known != of_list, levenshtein(known, name), *known));
    SqlError(format!("there is no function `{name}` (did you mean `{}`?)", nearest.unwrap_or_default()))
}
