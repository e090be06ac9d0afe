//! Paths into a tree of keys mean the same, however Protobuf holds the tree.

use fastrand::Rng;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::value::Kind;
use prost_reflect::prost_types::{Any, ListValue, Struct, Value};
use serde_json::{Value as Json, json};

use super::*;
use crate::codec::Scalar;
use crate::codec::protobuf::fuzzing;
use crate::codec::protobuf::wire::{field, prefixed};
use crate::schema::derive;
use crate::schema::protobuf::tests::first_message;

#[derive(Debug, Clone, Copy)]
enum Form {
    Struct,
    Value,
    Map,
    Any,
    Text,
}

impl Form {
    const ALL: [Self; 5] = [Self::Struct, Self::Value, Self::Map, Self::Any, Self::Text];

    /// Returns a message that has the tree in its field `doc`.
    fn source(self) -> String {
        let ty = match self {
            Self::Struct => "google.protobuf.Struct",
            Self::Value => "google.protobuf.Value",
            Self::Map => "map<string, google.protobuf.Value>",
            Self::Any => "google.protobuf.Any",
            Self::Text => "string",
        };
        let imports = r#"import "google/protobuf/any.proto"; import "google/protobuf/struct.proto";"#;
        format!(r#"syntax = "proto3"; {imports} message M {{ {ty} doc = 1; }}"#)
    }

    fn encode(self, tree: &Json) -> Vec<u8> {
        let Some(Kind::StructValue(members)) = to_value(tree).kind else { panic!("{tree} is no object") };
        let payload = match self {
            // A `Struct` is such a map, under the same number.
            Self::Map => return members.encode_to_vec(),
            Self::Struct => members.encode_to_vec(),
            Self::Value => to_value(tree).encode_to_vec(),
            Self::Any => {
                Any { type_url: "x/google.protobuf.Struct".to_owned(), value: members.encode_to_vec() }.encode_to_vec()
            }
            Self::Text => tree.to_string().into_bytes(),
        };
        let mut datum = vec![0x0a];
        prefixed(&mut datum, |out| out.extend(payload));
        datum
    }

    fn decode(self, datum: &[u8]) -> Json {
        let payload = || field(datum, 0, 1).unwrap().payload(datum);
        let members = match self {
            Self::Map => Struct::decode(datum),
            Self::Struct => Struct::decode(payload()),
            Self::Value => return to_json(Value::decode(payload()).unwrap()),
            Self::Any => Struct::decode(&Any::decode(payload()).unwrap().value[..]),
            Self::Text => return serde_json::from_slice(payload()).unwrap(),
        };
        to_json(Kind::StructValue(members.unwrap()).into())
    }
}

fn to_value(tree: &Json) -> Value {
    let kind = match tree {
        Json::Null => Kind::NullValue(0),
        Json::Bool(flag) => Kind::BoolValue(*flag),
        Json::Number(number) => Kind::NumberValue(number.as_f64().unwrap()),
        Json::String(text) => Kind::StringValue(text.clone()),
        Json::Array(items) => Kind::ListValue(ListValue { values: items.iter().map(to_value).collect() }),
        Json::Object(members) => {
            let fields = members.iter().map(|(key, value)| (key.clone(), to_value(value))).collect();
            Kind::StructValue(Struct { fields })
        }
    };
    kind.into()
}

fn to_json(value: Value) -> Json {
    match value.kind.expect("a value has a kind") {
        Kind::NullValue(_) => Json::Null,
        Kind::BoolValue(flag) => json!(flag),
        Kind::NumberValue(number) => json!(number as i64),
        Kind::StringValue(text) => json!(text),
        Kind::ListValue(list) => list.values.into_iter().map(to_json).collect(),
        Kind::StructValue(members) => members.fields.into_iter().map(|(key, value)| (key, to_json(value))).collect(),
    }
}

fn object(rng: &mut Rng, depth: u32) -> Json {
    let mut members = serde_json::Map::new();
    for key in ["email", "home", "size", "tier"] {
        let value = match rng.u8(..if depth == 0 { 5 } else { 8 }) {
            0 => continue,
            1 => Json::Null,
            2 => json!(rng.i32(1..9)),
            // Long enough for a mask to widen the lengths around it.
            3 | 4 => json!("secret".repeat(rng.usize(1..15))),
            5 => json!([object(rng, depth - 1), object(rng, depth - 1)]),
            _ => object(rng, depth - 1),
        };
        members.insert(key.to_owned(), value);
    }
    members.into()
}

/// Replaces the value of each key that `picks` is true of, or with `None` removes the key.
fn edited(tree: &Json, path: &[&str], picks: fn(&[&str]) -> bool, edit: &dyn Fn(&Json) -> Option<Json>) -> Json {
    match tree {
        Json::Array(items) => items.iter().map(|item| edited(item, path, picks, edit)).collect(),
        Json::Object(members) => {
            let member = |(key, value): (&String, &Json)| {
                let path = [path, &[key]].concat();
                Some((key.clone(), if picks(&path) { edit(value)? } else { edited(value, &path, picks, edit) }))
            };
            members.iter().filter_map(member).collect()
        }
        scalar => scalar.clone(),
    }
}

/// Masks as `Crosses` does, except for the values of the key `spared`.
fn crossed(tree: &Json, spared: &str) -> Json {
    let member = |(key, value): (&String, &Json)| {
        (key.clone(), if key == spared { value.clone() } else { crossed(value, spared) })
    };
    match tree {
        Json::Array(items) => items.iter().map(|item| crossed(item, spared)).collect(),
        Json::Object(members) => members.iter().map(member).collect(),
        Json::String(text) => json!("xx".repeat(text.len())),
        Json::Number(_) => json!(0),
        other => other.clone(),
    }
}

fn optional(path: &str) -> Selector {
    Selector::Any { paths: vec![pattern(path)], tags: Vec::new(), optional: true }
}

fn for_all_trees(check: impl Fn(Form, &Arc<Schema>, &Json, &[u8])) {
    for form in Form::ALL {
        let schema = first_message(&form.source());
        for seed in 0..25 {
            let tree = object(&mut Rng::with_seed(seed), 2);
            println!("{form:?}: {tree}");
            check(form, &schema, &tree, &form.encode(&tree));
        }
    }
}

#[test]
fn masks_and_drops_change_exactly_the_keys_that_they_name() {
    type Picks = fn(&[&str]) -> bool;
    let cases: [(&str, Picks); 5] = [
        ("**.email", |path| path.ends_with(&["email"])),
        ("doc.email", |path| path == ["email"]),
        ("doc.s*", |path| path == ["size"]),
        ("doc.*.email", |path| matches!(path, [_, "email"])),
        ("doc.home.**.*ier", |path| matches!(path, ["home", .., "tier"])),
    ];
    for_all_trees(|form, schema, tree, datum| {
        for (path, picks) in cases {
            let masked = mask(schema, optional(path), datum).unwrap();
            assert_eq!(form.decode(&masked), edited(tree, &[], picks, &|value| Some(crossed(value, ""))), "{path}");
            let removed = remove(schema, optional(path), datum).unwrap();
            assert_eq!(form.decode(&removed), edited(tree, &[], picks, &|_| None), "{path}");
            let nulled =
                run(schema, &[optional(path)], LENIENT, datum, |scan, errors| scan.mask(0, &[1], None, errors));
            assert_eq!(form.decode(&nulled.unwrap()), edited(tree, &[], picks, &|_| Some(Json::Null)), "{path}");
            assert_eq!(derive::without(schema, &mut FieldSelector::new(optional(path))).unwrap().root, schema.root);
        }
    });
}

#[test]
fn except_and_select_keep_exactly_the_keys_that_they_name() {
    for_all_trees(|form, schema, tree, datum| {
        let masked = mask(schema, Selector::Except(vec![pattern("doc.**.tier")]), datum).unwrap();
        assert_eq!(form.decode(&masked), crossed(tree, "tier"));
        let selector = Selector::Unselected(vec![pattern("doc.home")]);
        assert_eq!(derive::without(schema, &mut FieldSelector::new(selector.clone())).unwrap().root, schema.root);
        let selected = remove(schema, selector, datum).unwrap();
        assert_eq!(form.decode(&selected), edited(tree, &[], |path| path[0] != "home", &|_| None));
        let selected = remove(schema, Selector::Unselected(vec![pattern("doc.**.absent")]), datum).unwrap();
        assert!(!form.decode(&selected).to_string().contains("secret"));
    });
}

#[test]
fn a_key_must_be_found_unless_the_tree_is_empty() {
    for_all_trees(|_, schema, tree, datum| {
        let expected = tree.get("email").is_none().then(|| CodecError::Missing("doc.email".to_owned()));
        assert_eq!(mask(schema, any("doc.email"), datum).err(), expected);
        assert_eq!(mask(schema, any("doc.email"), b""), Ok(Vec::new()));
        assert_eq!(mask(schema, any("**.email"), b""), Err(CodecError::Missing("**.email".to_owned())));
    });
}

#[test]
fn leaves_and_counts_are_those_of_what_a_mask_hides() {
    for_all_trees(|_, schema, tree, datum| {
        let mut secrets = 0;
        let mut counts = [0];
        let visit = |scan: &mut dyn Scan, _: &mut RowErrors| {
            scan.leaves(0, &[1], &mut |leaf| {
                if let Scalar::Text(text) = leaf.value {
                    assert!(tree["email"].as_str().is_none() || leaf.name == "email");
                    secrets += text.len() / "secret".len();
                }
            });
            scan.count_found(0, &[1], &mut counts);
        };
        run(schema, &[optional("doc.email")], LENIENT, datum, visit).unwrap();
        assert_eq!(secrets, tree["email"].to_string().matches("secret").count());
        assert_eq!(counts, [u64::from(!tree["email"].is_null())]);
    });
}

#[test]
fn damaged_trees_never_panic() {
    for_all_trees(|form, _, _, datum| {
        let mut rng = Rng::with_seed(datum.len() as u64);
        let mut datum = datum.to_vec();
        if let Some(at) = rng.choice(0..datum.len()) {
            datum[at] = rng.u8(..);
        }
        fuzzing::protobuf(&[form.source().as_bytes(), &[0], &datum].concat());
    });
}

#[test]
fn an_any_in_pieces_is_read_as_parsers_read_it() {
    let schema = first_message(
        r#"syntax = "proto3"; import "google/protobuf/any.proto";
        message M { google.protobuf.Any body = 1; } message P { string email = 1; }"#,
    );
    // A stale payload, the payload that counts, and only then its type.
    let datum = b"\x0a\x07\x12\x05\x0a\x03old\x0a\x05\x12\x03\x0a\x01a\x0a\x05\x0a\x03x/P";
    let masked = b"\x0a\x00\x0a\x06\x12\x04\x0a\x02xx\x0a\x05\x0a\x03x/P";
    assert_eq!(mask(&schema, any("body.email"), datum).unwrap(), masked);
}

#[test]
fn a_struct_is_still_reached_by_the_names_of_its_fields() {
    let schema = first_message(&Form::Struct.source());
    let datum = Form::Struct.encode(&json!({ "a": "b", "n": 1 }));
    for (path, n) in [("doc.fields", 0), ("doc.*", 0), ("doc.fields.string_value", 1), ("**.string_value", 1)] {
        let masked = mask(&schema, any(path), &datum).unwrap();
        assert_eq!(Form::Struct.decode(&masked), json!({ "a": "xx", "n": n }), "{path}");
    }
}

#[test]
fn a_required_field_that_goes_under_one_key_is_emptied() {
    let schema = first_message(
        "message M { map<string, P> m = 1; } message P { required Q q = 1; } \
         message Q { required int32 n = 1; optional string s = 2; }",
    );
    let removed = remove(&schema, any("m.k.q"), b"\x0a\x0c\x0a\x01k\x12\x07\x0a\x05\x08\x07\x12\x01s").unwrap();
    assert_eq!(removed, b"\x0a\x09\x0a\x01k\x12\x04\x0a\x02\x08\x00");
}
