//! How much of each input an expression's result can show, for the check on hiding.

use datafusion_sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Subscript,
};

use crate::Input;
use crate::functions::{Step, parse_path, reads_json};
use crate::syntax::is_decimal_cast;

/// The most characters of a value that disclose nothing: as many as a receipt shows of a card number.
const MAX_HARMLESS_CHARACTERS: u64 = 4;

/// The functions that give a digest, a length or a boolean.
const OPAQUE_FUNCTIONS: [&str; 23] = [
    "array_any_match",
    "array_has",
    "array_length",
    "bit_length",
    "cardinality",
    "char_length",
    "character_length",
    "contains",
    "count parts",
    "digest",
    "ends_with",
    "is json",
    "json exists",
    "length",
    "md5",
    "octet_length",
    "regexp_like",
    "sha224",
    "sha256",
    "sha384",
    "sha512",
    "starts_with",
    "type of",
];

/// The functions whose result can have all of each argument in it.
const COPYING_FUNCTIONS: [&str; 29] = [
    "array of",
    "array_first",
    "array_transform",
    "arrow_cast",
    "as scalar",
    "as text",
    "btrim",
    "coalesce",
    "concat",
    "concat_ws",
    "encode",
    "hex of",
    "ifnull",
    "initcap",
    "json extract",
    "json of",
    "lower",
    "lpad",
    "ltrim",
    "make_array",
    "named_struct",
    "nullif",
    "nvl",
    "object of",
    "reverse",
    "rpad",
    "rtrim",
    "struct",
    "upper",
];

/// How much of an operand reaches a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// A digest, a length, the outcome of a comparison, or a few characters.
    Opaque,
    /// Any other function of it.
    Derived,
    /// All of it, perhaps in another format or among other text.
    Copy,
    /// The result is the operand.
    Identity,
}

/// An input that an expression's result can show.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Disclosure {
    /// The input. A path here also has the names behind a subscript: `items[1].sku` is `items.sku`.
    pub input: Input,
    pub extent: Extent,
}

/// One of the expressions that enclose the one being visited.
pub(crate) struct EnclosingExpr {
    /// How much of its operands it passes on.
    pub extent: Extent,
    /// Whether it takes a few characters. In a lambda, each item can take others.
    pub is_excerpt: bool,
    /// The fields and map keys that it picks from its first operand.
    pub picked: Vec<String>,
    /// Whether it gives a value also for a null.
    pub absorbs_null: bool,
    pub is_decimal_cast: bool,
    pub reads_json: bool,
}

impl EnclosingExpr {
    pub fn of(expr: &Expr) -> Self {
        let picked = match expr {
            Expr::CompoundFieldAccess { access_chain, .. } => picked_names(access_chain),
            Expr::Function(call) if call.name.to_string() == "json extract" => picked_keys(call),
            _ => Vec::new(),
        };
        Self {
            extent: if is_excerpt(expr) { Extent::Opaque } else { extent_of(expr) },
            is_excerpt: is_excerpt(expr),
            picked,
            absorbs_null: absorbs_null(expr),
            is_decimal_cast: is_decimal_cast(expr),
            reads_json: matches!(expr, Expr::Function(call) if reads_json(&call.name.to_string())),
        }
    }
}

fn is_constant(expr: &Expr) -> bool {
    match expr {
        Expr::Cast { expr, .. } | Expr::UnaryOp { expr, .. } => is_constant(expr),
        other => matches!(other, Expr::Value(_)),
    }
}

fn absorbs_null(expr: &Expr) -> bool {
    match expr {
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsDistinctFrom(..) | Expr::IsNotDistinctFrom(..) => true,
        Expr::IsTrue(_) | Expr::IsNotTrue(_) | Expr::IsFalse(_) | Expr::IsNotFalse(_) => true,
        Expr::Function(function) => {
            matches!(function.name.to_string().to_lowercase().as_str(), "coalesce" | "ifnull" | "nvl")
                && last_argument(function).is_some_and(is_constant)
        }
        _ => false,
    }
}

fn extent_of(expr: &Expr) -> Extent {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, StringConcat};
    match expr {
        Expr::Nested(_) | Expr::Lambda(_) => Extent::Identity,
        Expr::BinaryOp { op: Eq | NotEq | Lt | LtEq | Gt | GtEq, .. }
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsDistinctFrom(..)
        | Expr::IsNotDistinctFrom(..)
        | Expr::InList { .. }
        | Expr::Between { .. }
        | Expr::Like { .. }
        | Expr::ILike { .. }
        | Expr::SimilarTo { .. } => Extent::Opaque,
        Expr::BinaryOp { op: StringConcat, .. }
        | Expr::Cast { .. }
        | Expr::Case { .. }
        | Expr::Trim { .. }
        | Expr::Array(_)
        | Expr::Tuple(_)
        | Expr::Struct { .. }
        | Expr::CompoundFieldAccess { .. } => Extent::Copy,
        Expr::Function(function) => extent_of_call(function),
        _ => Extent::Derived,
    }
}

fn is_excerpt(expr: &Expr) -> bool {
    match expr {
        Expr::Substring { substring_for: Some(length), .. } => is_few(length),
        Expr::Function(function) => {
            matches!(function.name.to_string().to_lowercase().as_str(), "left" | "right")
                && last_argument(function).is_some_and(is_few)
        }
        _ => false,
    }
}

fn extent_of_call(function: &Function) -> Extent {
    match function.name.to_string().to_lowercase().as_str() {
        // The items that stay keep their paths.
        "array_filter" => Extent::Identity,
        name if OPAQUE_FUNCTIONS.contains(&name) => Extent::Opaque,
        name if COPYING_FUNCTIONS.contains(&name) => Extent::Copy,
        _ => Extent::Derived,
    }
}

fn last_argument(function: &Function) -> Option<&Expr> {
    let FunctionArguments::List(list) = &function.args else { return None };
    let FunctionArg::Unnamed(FunctionArgExpr::Expr(last)) = list.args.last()? else { return None };
    Some(last)
}

fn is_few(length: &Expr) -> bool {
    matches!(length, Expr::Value(literal) if literal.to_string().parse().is_ok_and(|n: u64| n <= MAX_HARMLESS_CHARACTERS))
}

/// Returns the keys of a JSON path, up to the first that is computed, could be an index, or reads as several names.
fn picked_keys(call: &Function) -> Vec<String> {
    let FunctionArguments::List(list) = &call.args else { return Vec::new() };
    let mut keys = Vec::new();
    for argument in list.args.iter().skip(1) {
        let FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(literal))) = argument else { break };
        let Some(path) = literal.value.clone().into_string() else {
            if literal.to_string().parse::<i64>().is_ok() {
                continue;
            }
            break;
        };
        for step in parse_path(&path).unwrap_or_default() {
            match step {
                Step::Key(key) if key.contains('.') || key.parse::<i64>().is_ok() => return keys,
                Step::Key(key) => keys.push(key.to_owned()),
                Step::Index(_) => {}
            }
        }
    }
    keys
}

/// Returns the names up to the first subscript that is computed. An index into an array is no part of a path.
fn picked_names(accesses: &[AccessExpr]) -> Vec<String> {
    let literals = accesses.iter().map_while(|access| match access {
        AccessExpr::Dot(Expr::Value(literal))
        | AccessExpr::Subscript(Subscript::Index { index: Expr::Value(literal) }) => Some(literal),
        _ => None,
    });
    literals.filter_map(|literal| literal.value.clone().into_string()).collect()
}
