//! Compares the compiled validator with the `jsonschema` crate, on seeded schemas and values.

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::codec::json::text::syntax::check;
use crate::codec::json::validate::is_valid;
use crate::schema::json::Document;

const KEYS: [&str; 3] = ["a", "b", "ab"];
const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
const SCALARS: [&str; 16] = [
    "null",
    "true",
    "0",
    "-1",
    "1.0",
    "2",
    "2.5",
    "1e1",
    "-0.0",
    "9007199254740993",
    "1e999",
    r#""""#,
    r#""a""#,
    r#""\u0061b""#,
    r#""é😀""#,
    r#""2026-01-01""#,
];

fn subschema(depth: u32, rng: &mut Rng) -> Value {
    if rng.u8(..12) == 0 {
        return rng.bool().into();
    }
    (0..rng.u8(1..4)).map(|_| keyword(depth, rng)).collect()
}

fn keyword(depth: u32, rng: &mut Rng) -> (&'static str, Value) {
    let pick = |rng: &mut Rng, names: &[&'static str]| names[rng.usize(..names.len())];
    let inner = |rng: &mut Rng| subschema(depth - 1, rng);
    match rng.u8(0..if depth == 0 { 9 } else { 18 }) {
        0 => ("type", json!(pick(rng, &TYPES))),
        1 => ("type", json!([pick(rng, &TYPES[..3]), pick(rng, &TYPES[3..])])),
        2 => ("enum", [json!(["a", "ab"]), json!(["a", 1, null])][rng.usize(..2)].clone()),
        3 => (
            pick(rng, &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]),
            json!(f64::from(rng.i8(-2..6)) / 2.0),
        ),
        4 => (pick(rng, &["minLength", "maxLength", "minItems", "maxItems", "maxProperties"]), json!(rng.u8(..3))),
        5 => ("required", json!([pick(rng, &KEYS)])),
        6 => ("pattern", json!("^a")),
        7 => ("format", json!("date")),
        8 => (pick(rng, &["const", "multipleOf"]), json!(2)),
        9 | 10 => ("properties", json!({ pick(rng, &KEYS): inner(rng), "b": inner(rng) })),
        11 => ("patternProperties", json!({ "^a": inner(rng) })),
        12 => ("items", json!([inner(rng)])),
        13 => ("properties", json!({ "a": { "$ref": "#" } })),
        14 => (pick(rng, &["allOf", "anyOf", "oneOf"]), json!([inner(rng), inner(rng)])),
        15 => (pick(rng, &["not", "if", "then", "else"]), inner(rng)),
        _ => (pick(rng, &["additionalProperties", "items", "additionalItems", "contains", "not"]), inner(rng)),
    }
}

fn value(depth: u32, rng: &mut Rng) -> String {
    let kind = rng.u8(if depth == 0 { 0..1 } else { 0..4 });
    let mut parts = Vec::new();
    for _ in 0..if kind > 1 { rng.u8(..4) } else { 0 } {
        let key = if kind == 3 { format!(r#""{}": "#, KEYS[rng.usize(..3)]) } else { String::new() };
        parts.push(key + &value(depth - 1, rng));
    }
    match kind {
        2 => format!("[{}]", parts.join(", ")),
        3 => format!("{{{} }}", parts.join(",")),
        _ => SCALARS[rng.usize(..SCALARS.len())].to_owned(),
    }
}

#[test]
fn it_accepts_most_that_the_library_does_and_nothing_else() {
    let (mut valid, mut accepted) = (0, 0);
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let text = subschema(3, rng);
        let schema = native(&text);
        let document = schema.detail.get::<Document>().unwrap();
        // The padding lets keys at the end be guessed too.
        for json in (0..40).map(|padding| value(2, rng) + &" ".repeat(padding)) {
            let is_accepted = is_valid(document.compiled().unwrap(), &json, 2);
            // The library cannot parse this number, even where no keyword is about it.
            let verdict = document.check(&json.replace("1e999", "1e300"));
            assert!(verdict.is_ok() || !is_accepted, "{json} under {text}: {verdict:?}");
            valid += usize::from(verdict.is_ok());
            accepted += usize::from(is_accepted);
        }
    }
    assert!(valid > 20_000 && accepted > valid * 4 / 5, "{accepted} of {valid}");
}

#[test]
fn it_accepts_no_text_that_the_scanner_refuses() {
    let mut refused = 0;
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let text = subschema(3, rng);
        let schema = native(&text);
        let compiled = schema.detail.get::<Document>().unwrap().compiled().unwrap();
        for _ in 0..40 {
            // The padding lets keys at the end be guessed too.
            let mut json = Vec::from_iter(value(3, rng).chars().chain([' '; 16]));
            let at = rng.usize(..json.len());
            json[at] = rng.choice(['{', '}', '[', ']', '"', ',', ':', '\\', ' ', '0', 'e', '\u{1}', 'é']).unwrap();
            let json = String::from_iter(json);
            if check(&json, 2).is_err() {
                refused += 1;
                assert!(!is_valid(compiled, &json, 2), "{json} under {text}");
            }
        }
    }
    assert!(refused > 10_000, "{refused}");
}

#[test]
fn deep_text_behind_an_invalid_member_takes_no_stack() {
    let schema = native(&json!({"properties": {"a": {"type": "string"}}}));
    let compiled = schema.detail.get::<Document>().unwrap().compiled().unwrap();
    assert!(!is_valid(compiled, &format!(r#"{{"a": 1, "b": {}"#, "[".repeat(1_000_000)), 100));
}
