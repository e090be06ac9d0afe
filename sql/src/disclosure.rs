//! How much of each input an expression's result can show, for the check on hiding.

use datafusion_sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Subscript,
    ValueWithSpan,
};
use regex_syntax::hir::HirKind;

use crate::Input;
use crate::functions::{Step, parse_path, reads_json};
use crate::syntax::is_decimal_cast;

/// The most characters of a value that disclose nothing: as many as a receipt shows of a card number.
const MAX_HARMLESS_CHARACTERS: u64 = 4;

/// The most characters of a value that count as a part of it: as many as name the issuer of a card.
const MAX_PART_CHARACTERS: u64 = 8;

/// The functions that give a digest, a length or a boolean.
const OPAQUE_FUNCTIONS: [&str; 25] = [
    "array_any_match",
    "array_has",
    "array_length",
    "bit_length",
    "cardinality",
    "char_length",
    "character_length",
    "contains",
    "count parts",
    "crc32 of",
    "digest",
    "ends_with",
    "is json",
    "json exists",
    "length",
    "md5",
    "octet_length",
    "regexp_like",
    "sha1 of",
    "sha224",
    "sha256",
    "sha384",
    "sha512",
    "starts_with",
    "type of",
];

/// The functions that compute a number, a boolean or a part of a time. Any that is not listed counts as a copy.
const COMPUTING_FUNCTIONS: &str = "abs acos acosh array_add array_avg array_dims array_distance array_has_all \
    array_has_any array_ndims array_position array_positions array_product array_sum arrow_typeof ascii asin asinh atan \
    atan2 atanh cbrt cos cosh cosine_distance cot date_bin date_part date_trunc datepart datetrunc degrees empty exp \
    factorial find_in_set gcd inner_product instr isnan iszero lcm levenshtein ln log log10 log2 pow power radians \
    regexp_count regexp_instr round signum sin sinh sqrt strpos tan tanh trunc";

/// How much of an operand reaches a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// A digest, a length, the outcome of a comparison, or a few characters.
    Opaque,
    /// A part of it, or a number that is computed from it.
    Derived,
    /// Perhaps all of it, be it in another format or among other text.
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
        let excerpt = excerpt_length(expr).filter(|length| *length <= MAX_PART_CHARACTERS);
        Self {
            extent: match excerpt {
                Some(..=MAX_HARMLESS_CHARACTERS) => Extent::Opaque,
                Some(_) => Extent::Derived,
                None => extent_of(expr),
            },
            is_excerpt: excerpt.is_some(),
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
                && arguments(function).last().is_some_and(|last| is_constant(last))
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
        Expr::BinaryOp { op: StringConcat, .. } => Extent::Copy,
        Expr::BinaryOp { .. }
        | Expr::UnaryOp { .. }
        | Expr::AnyOp { .. }
        | Expr::AllOp { .. }
        | Expr::IsTrue(_)
        | Expr::IsNotTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsNotFalse(_)
        | Expr::Extract { .. }
        | Expr::Floor { .. }
        | Expr::Ceil { .. }
        | Expr::Position { .. } => Extent::Derived,
        Expr::Function(function) => extent_of_call(function),
        _ => Extent::Copy,
    }
}

/// Returns the number of characters that an expression takes from text, if that is constant.
fn excerpt_length(expr: &Expr) -> Option<u64> {
    match expr {
        Expr::Substring { substring_for: Some(length), .. } => count(length),
        Expr::Function(call) if matches!(call.name.to_string().to_lowercase().as_str(), "left" | "right") => {
            count(arguments(call).last()?)
        }
        _ => None,
    }
}

fn extent_of_call(call: &Function) -> Extent {
    match (call.name.to_string().to_lowercase().as_str(), &arguments(call)[..]) {
        // The items that stay keep their paths.
        ("array_filter", _) => Extent::Identity,
        (name, _) if OPAQUE_FUNCTIONS.contains(&name) => Extent::Opaque,
        (name, _) if COMPUTING_FUNCTIONS.split(' ').any(|listed| listed == name) => Extent::Derived,
        ("unit boundaries" | "unit count" | "time bucket" | "keys of", _) => Extent::Derived,
        // The first part is all of a text that lacks the separator.
        ("split_part", [_, _, part]) if count(part) > Some(1) => Extent::Derived,
        ("regexp extract" | "regexp all", [_, pattern, group]) if leaves_text_out(pattern, group) == Some(true) => {
            Extent::Derived
        }
        _ => Extent::Copy,
    }
}

fn arguments(call: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &call.args else { return Vec::new() };
    let unnamed = list.args.iter().map_while(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    unnamed.collect()
}

fn literal(expr: &Expr) -> Option<&ValueWithSpan> {
    match expr {
        Expr::Nested(inner) => literal(inner),
        Expr::Value(value) => Some(value),
        _ => None,
    }
}

fn count(expr: &Expr) -> Option<u64> {
    literal(expr)?.to_string().parse().ok()
}

/// Returns whether a constant regular expression must match more than its group, as `@(.*)` does.
fn leaves_text_out(pattern: &Expr, group: &Expr) -> Option<bool> {
    let whole = regex_syntax::parse(&literal(pattern)?.value.clone().into_string()?).ok()?;
    let group = count(group)?;
    let mut pending = vec![&whole];
    while let Some(part) = pending.pop() {
        if matches!(part.kind(), HirKind::Capture(capture) if u64::from(capture.index) == group) {
            return Some(whole.properties().minimum_len()? > part.properties().minimum_len()?);
        }
        pending.extend(part.kind().subs());
    }
    None
}

/// Returns the keys of a JSON path, up to the first that is computed, could be an index, or reads as several names.
fn picked_keys(call: &Function) -> Vec<String> {
    let mut keys = Vec::new();
    for argument in arguments(call).into_iter().skip(1) {
        let Expr::Value(literal) = argument else { break };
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
