//! Other projects' schemas and samples, from the folder that `WEIR_PUBLIC_FILES` names.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::arbitrary::Tree;
use super::*;
use crate::codec::json::text::syntax::{items, members};
use crate::schema::model::{Kind, TypeId};
use crate::schema::{Reference, Referenced, derive};

fn files(folder: &str) -> Vec<PathBuf> {
    fn below(path: &Path) -> Vec<PathBuf> {
        match path.read_dir() {
            Ok(entries) => entries.flat_map(|entry| below(&entry.unwrap().path())).collect(),
            Err(_) => {
                path.extension().filter(|extension| *extension == "json").map(|_| path.into()).into_iter().collect()
            }
        }
    }
    let Some(root) = std::env::var_os("WEIR_PUBLIC_FILES") else { return Vec::new() };
    let files = below(&Path::new(&root).join(folder));
    assert!(!files.is_empty(), "{folder} has no JSON files");
    files
}

/// Returns a member as it is written, since a tree would round big numbers.
fn member<'a>(object: &'a str, wanted: &str) -> &'a str {
    members(object).find(|(key, _)| key == wanted).unwrap().1
}

/// Masks one path after another. Only what is under the path may change.
fn assert_masks_only(schema: &Arc<Schema>, datum: &str) {
    assert_eq!(masked(schema, tagged("no such tag"), datum).as_deref(), Ok(datum));
    let paths = std::cell::RefCell::new(Vec::new());
    Tree::parse(datum).visit(&[], &|keys, members| {
        paths.borrow_mut().extend(members.iter().map(|(key, _)| [keys, std::slice::from_ref(key)].concat()));
    });
    for path in paths.into_inner().into_iter().filter(|_| !schema.is_bare) {
        let selector = Selector::Any { paths: vec![Pattern::literal(&path)], tags: Vec::new(), optional: true };
        let mut expected = Tree::parse(datum);
        let mut output = Tree::parse(&masked(schema, selector, datum).unwrap());
        expected.mask(&[], &|keys| keys.starts_with(&path));
        if expected != output {
            // An enum becomes its first symbol, so there the two are only held to the same keys.
            assert!(schema.types.iter().any(|ty| matches!(ty.kind, Kind::Enum(_))), "{path:?} in {datum}");
            for tree in [&mut expected, &mut output] {
                tree.visit(&[], &|keys, members| {
                    members.retain(|(key, _)| [keys, std::slice::from_ref(key)].concat() != path)
                });
            }
            assert_eq!(expected, output);
        }
    }
}

#[test]
fn the_json_schema_suite_gives_its_verdicts() {
    let mut count = 0;
    let mut wrong = Vec::new();
    for file in files("json-schema-test-suite") {
        for group in items(std::fs::read_to_string(&file).unwrap().trim()) {
            let schema = Arc::new(json::parse(member(group, "schema"), &Annotations::default()).unwrap());
            let adopted = Format::Json.render_and_parse((*schema).clone()).unwrap();
            for test in items(member(group, "tests")) {
                let datum = member(test, "data");
                let is_valid = member(test, "valid") == "true";
                if verdict(&schema, STRICT, datum).is_ok() != is_valid {
                    wrong.push(format!("{}: {}", member(group, "description"), member(test, "description")));
                }
                if is_valid && verdict(&adopted.schema, STRICT, datum).is_err() {
                    wrong.push(format!("adopted, {}: {}", member(group, "description"), member(test, "description")));
                }
                if is_valid {
                    assert_masks_only(&schema, datum);
                }
                count += 1;
            }
        }
    }
    println!("{count} verdicts");
    assert_eq!(wrong, [""; 0]);
}

fn sample(schema: &Schema, ty: TypeId) -> Value {
    match &schema[ty].kind {
        Kind::Union(branches) => sample(schema, branches[branches.len() - 1]),
        Kind::Record(fields) => fields.iter().map(|field| (&field.name, sample(schema, field.ty))).collect(),
        Kind::Array(item) => json!([sample(schema, *item)]),
        Kind::Map(value) => json!({ "key": sample(schema, *value) }),
        Kind::Enum(symbols) => json!(symbols.last()),
        Kind::Long => json!(7),
        Kind::Double => json!(7.5),
        Kind::Boolean => json!(true),
        _ => json!("text"),
    }
}

#[test]
fn public_schemas_mask_one_field_and_derive() {
    for files in ["apicurio", "confluent-kafka-python"].map(files) {
        let referenced = |file: &PathBuf| {
            let name = file.file_name().unwrap().to_str().unwrap().to_owned();
            let text = std::fs::read_to_string(file).unwrap();
            Referenced { reference: Reference { subject: name.clone(), name, version: 1 }, text }
        };
        let annotations = Annotations { references: files.iter().map(referenced).collect(), tags: Vec::new() };
        for Referenced { reference, text } in &annotations.references {
            let schema =
                Arc::new(json::parse(text, &annotations).unwrap_or_else(|why| panic!("{}: {why}", reference.name)));
            let datum = serde_json::to_string_pretty(&sample(&schema, schema.value_type())).unwrap();
            assert_masks_only(&schema, &datum);
            scanner(&schema, &mut [], STRICT).unwrap();
            for field in schema.fields(&schema.root).filter(|_| !schema.is_bare) {
                let adopted = Format::Json
                    .render_and_parse(derive::without(&schema, &mut FieldSelector::new(any(&field.name))).unwrap())
                    .unwrap();
                scanner(&native(&serde_json::from_str(&adopted.source.text).unwrap()), &mut [], STRICT).unwrap();
            }
            assert_eq!(json::incompatibilities(&schema, &schema), [""; 0], "{}", reference.name);
        }
    }
}
