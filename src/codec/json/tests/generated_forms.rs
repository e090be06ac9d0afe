//! Seeded documents in their other forms: a step hides the same values however they are written.

use fastrand::Rng;
use serde_json::json;

use super::arbitrary::{NAMES, Shape, Tree};
use super::*;
use crate::codec::avro::tests::arbitrary as avro_arbitrary;
use crate::codec::json::value::scalar::Scratch;
use crate::codec::json::value::typed::branch_for;
use crate::schema::arrow_type::whole_arrow_type;
use crate::schema::model::{Kind, Spelling, TypeId};

/// Writes a tree with some of its objects as keys with dots, and some of its containers as JSON text.
fn rewrite(tree: &Tree, rng: &mut Rng) -> String {
    fn add_members(prefix: &str, members: &[(String, Tree)], rng: &mut Rng, written: &mut Vec<String>) {
        for (key, value) in members {
            match value {
                Tree::Object(inner) if rng.u8(0..3) == 0 => {
                    add_members(&format!("{prefix}{key}."), inner, rng, written)
                }
                _ => written.push(format!("{}:{}", json!(format!("{prefix}{key}")), rewrite(value, rng))),
            }
        }
    }
    let text = match tree {
        Tree::Leaf(leaf) => return leaf.to_string(),
        Tree::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(|item| rewrite(item, rng))).join(",")),
        Tree::Object(members) => {
            let mut written = Vec::new();
            add_members("", members, rng, &mut written);
            format!("{{{}}}", written.join(","))
        }
    };
    if rng.u8(0..3) == 0 { json!(text).to_string() } else { text }
}

/// Returns the scalars that a mask would change, each with the names that lead to it in any form.
fn clear_leaves(tree: &Tree, path: &str, leaves: &mut Vec<(String, Value)>) {
    match tree {
        Tree::Array(items) => {
            for item in items.iter() {
                clear_leaves(item, path, leaves);
            }
        }
        Tree::Object(members) => {
            for (key, value) in members.iter() {
                clear_leaves(value, &format!("{path}{key}."), leaves);
            }
        }
        Tree::Leaf(Value::String(text)) if text.starts_with(['{', '[']) => {
            clear_leaves(&Tree::parse(text), path, leaves)
        }
        Tree::Leaf(Value::String(text)) if text.chars().all(|character| character == 'x') => {}
        Tree::Leaf(leaf) if leaf.is_null() || *leaf == false || leaf.as_f64() == Some(0.0) => {}
        Tree::Leaf(leaf) => leaves.push((path.to_owned(), leaf.clone())),
    }
}

fn in_the_clear(json: &str) -> Vec<(String, Value)> {
    let mut leaves = Vec::new();
    clear_leaves(&Tree::parse(json), ".", &mut leaves);
    leaves
}

#[test]
fn dots_and_json_text_change_nothing_of_what_is_hidden() {
    let mut hidden = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let document = Shape::record(&mut rng, 3).document(&mut rng);
        let datum = format!("{{\"root\":{}}}", rewrite(&Tree::parse(&document), &mut rng));
        let [one, other] = [(); 2].map(|()| rng.choice(NAMES).unwrap());
        let (path, names) = match rng.u8(0..3) {
            0 => (format!("root.{one}"), format!(".root.{one}.")),
            1 => (format!("root.{one}.{other}"), format!(".root.{one}.{other}.")),
            _ => (format!("**.{one}"), format!(".{one}.")),
        };
        let (named, rest): (Vec<_>, _) = in_the_clear(&datum).into_iter().partition(|(keys, _)| keys.contains(&names));
        let schema = schemaless();
        let outcomes = [
            (masked(&schema, any(&path), &datum), &rest),
            (removed(&schema, any(&path), &datum), &rest),
            (masked(&schema, Selector::Except(patterns(&[&path])), &datum), &named),
            (removed(&schema, Selector::Unselected(patterns(&[&path])), &datum), &named),
        ];
        for (output, expected) in outcomes {
            assert_eq!(in_the_clear(&output.unwrap()), *expected, "{path}\n{datum}");
        }
        hidden += named.len();
    }
    assert!(hidden > 200, "{hidden}");
}

/// Returns a value as Avro's JSON encoding has it.
fn wrapped(schema: &Schema, ty: TypeId, value: &Value) -> Value {
    match (&schema[ty].kind, value) {
        (Kind::Union(_), value) if !value.is_null() => {
            let branch = branch_for(schema, ty, &value.to_string(), &mut Scratch::default()).unwrap();
            // In a wrapper, Base64 would be taken for code points.
            if schema[branch].spelling == Spelling::Avro {
                return value.clone();
            }
            json!({ schema[branch].full_name(): wrapped(schema, branch, value) })
        }
        (Kind::Array(item), Value::Array(items)) => items.iter().map(|value| wrapped(schema, *item, value)).collect(),
        (Kind::Map(inner), Value::Object(entries)) => {
            entries.iter().map(|(key, value)| (key, wrapped(schema, *inner, value))).collect()
        }
        (Kind::Record(fields), Value::Object(members)) => {
            fields.iter().map(|field| (&field.name, wrapped(schema, field.ty, &members[&field.name]))).collect()
        }
        _ => value.clone(),
    }
}

#[test]
fn wrappers_change_nothing_of_what_is_read_or_hidden() {
    let mut with_wrappers = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let binary = Arc::new(avro::parse(&avro_arbitrary::schema(&mut rng), &Annotations::default()).unwrap());
        let Ok(data_type) = whole_arrow_type(&binary, binary.root) else { continue };
        let schema = binary.with_format(Format::Json);
        let reader = crate::codec::scanner(&binary, &mut [FieldSelector::new(Selector::Whole)], LENIENT).unwrap();
        let datum = avro_arbitrary::datum(&binary, &mut rng);
        let values = reader.scan(&[&datum], &[0], BUDGET, &mut Vec::new()).column(0, &data_type, &[0], &mut Vec::new());
        // Random numbers make times that no clock has.
        let Ok(text) = encoded(&schema, &values.unwrap()) else { continue };
        let value: Value = serde_json::from_str(&text).unwrap();
        let plain = value.to_string();
        let wrapping = wrapped(&schema, schema.value_type(), &value).to_string();
        let read = |datum| column(&schema, "", datum).map(|values| values.to_data());
        assert_eq!(read(&wrapping), read(&plain), "{wrapping}");
        let types = schema.reachable();
        let fields = Vec::from_iter(types.iter().flat_map(|ty| schema.fields(ty)));
        let Some(field) = rng.choice(fields) else { continue };
        let scalars = |datum| {
            let output = masked(&schema, any(&format!("**.{}", field.name)), datum).unwrap();
            Vec::from_iter(in_the_clear(&output).into_iter().map(|(_, leaf)| leaf))
        };
        assert_eq!(scalars(&wrapping), scalars(&plain), "{}\n{wrapping}", field.name);
        with_wrappers += usize::from(wrapping != plain);
    }
    assert!(with_wrappers > 20, "{with_wrappers}");
}
