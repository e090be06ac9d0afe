//! Steps that share a scan give what they do in a pipeline each, which scans anew.

use fastrand::Rng;
use serde_json::json;

use crate::schema::Format;
use crate::testing::bench::{Rig, batches};

const PLANS: u64 = 60;
const VALUES: usize = 60;

const PREFIX: [u8; 5] = [0, 0, 0, 0, 1];

const PROTO: &str = r#"syntax = "proto3";
message Row { string a = 1; Inner b = 2; oneof choice { string c = 3; Inner d = 4; } repeated Inner e = 5; }
message Inner { string a = 1; optional string b = 2; }"#;

fn step(paths: &[&str], may_drop: bool, rng: &mut Rng) -> String {
    let path = paths[rng.usize(..paths.len())];
    let hide = |verb: &str, more: &str| format!("{{ {verb} = {{ columns = '{path}', optional = true{more} }} }}");
    match rng.u8(0..8) {
        0 => hide("mask", ""),
        1 | 2 => hide("mask", &format!(", keep_last = {}", rng.u8(1..5))),
        3 => hide("mask", ", with = 'null'"),
        4 => hide("mask", r#", with = 'text', text = '{"a":"new"}'"#),
        // A drop under a schema ends the scan, and the rig has no id for the new shape.
        5 if may_drop => hide("drop", ""),
        _ if path.starts_with('e') => hide("mask", ""),
        6 => format!("{{ filter = '{path} IS NOT NULL' }}"),
        _ => format!(r#"{{ filter = "(CAST({path} AS VARCHAR) LIKE '%*%') IS NOT TRUE" }}"#),
    }
}

fn assert_alike(format: Format, schema: &str, paths: &[&str], value: fn(&mut Rng) -> Vec<u8>) {
    let mut delivered = 0;
    for seed in 0..PLANS {
        let rng = &mut Rng::with_seed(seed);
        let steps = Vec::from_iter((0..rng.usize(2..5)).map(|_| step(paths, schema == "{}", rng)));
        let together = Rig::new(format, schema, &[&steps.join(", ")]).unwrap();
        let apart = Rig::new(format, schema, &Vec::from_iter(steps.iter().map(String::as_str))).unwrap();
        let values = Vec::from_iter((0..VALUES).map(|_| [&PREFIX[..], &value(rng)].concat()));
        for batch in batches(&values, 1, "none").unwrap() {
            let outcome = together.run(&batch).ok();
            assert_eq!(outcome, apart.run(&batch).ok(), "{steps:?} on {batch:?}");
            delivered += usize::from(outcome.flatten().is_some());
        }
    }
    assert!(delivered > PLANS as usize * VALUES / 4, "only {delivered} values were delivered");
}

/// Returns JSON with repeated keys, keys with dots, JSON text in strings, and values of any shape.
fn json(depth: u32, rng: &mut Rng) -> String {
    const KEYS: [&str; 6] = ["a", "b", "c", "b.a", "b.b", "string"];
    let parts = |rng: &mut Rng, part: &dyn Fn(&mut Rng) -> String| {
        Vec::from_iter((0..rng.u8(..4)).map(|_| part(rng))).join(",")
    };
    match rng.u8(if depth == 0 { 0..4 } else { 2..12 }) {
        0 => "null".to_owned(),
        1 => "12345".to_owned(),
        2 | 3 => r#""secret""#.to_owned(),
        4 => format!("[{}]", parts(rng, &|rng| json(depth - 1, rng))),
        5 => json!(json(depth - 1, rng)).to_string(),
        _ => format!("{{{}}}", parts(rng, &|rng| format!(r#""{}":{}"#, KEYS[rng.usize(..6)], json(depth - 1, rng)))),
    }
}

/// Returns fields in any order, with repeats and with both members of the oneof.
fn message(is_row: bool, rng: &mut Rng) -> Vec<u8> {
    let field = |_| {
        let number = rng.u8(1..if is_row { 6 } else { 3 });
        let payload = if is_row && matches!(number, 2 | 4 | 5) { message(false, rng) } else { b"secret".to_vec() };
        [vec![number << 3 | 2, payload.len() as u8], payload].concat()
    };
    (0..if is_row { 5 } else { 2 }).flat_map(field).collect()
}

#[test]
fn in_json_with_no_schema() {
    assert_alike(Format::Json, "{}", &["a", "b", "c", "b.a", "b.b", "b.a.a", "c.a"], |rng| json(3, rng).into());
}

#[test]
fn in_json_that_strays_from_its_schema() {
    let text = json!({ "type": ["null", "string"] });
    let inner = json!({ "type": "object", "properties": { "a": text, "b": text } });
    let map = json!({ "type": "object", "additionalProperties": text });
    let schema = json!({ "type": "object", "properties": { "a": text, "b": inner, "c": map } });
    assert_alike(Format::Json, &schema.to_string(), &["a", "b.a", "b.b", "c.a", "c.b"], |rng| json(2, rng).into());
}

#[test]
fn in_protobuf() {
    let paths = ["a", "b.a", "b.b", "c", "d.a", "d.b", "e.a", "e.b"];
    assert_alike(Format::Protobuf, PROTO, &paths, |rng| [vec![0], message(true, rng)].concat());
}
