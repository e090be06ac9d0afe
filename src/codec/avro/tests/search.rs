//! Searches of generated datums whose keys and JSON text have the names of fields.

use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use fastrand::Rng;

use crate::codec::avro::scanner;
use crate::codec::avro::tests::arbitrary;
use crate::codec::common::fuzzing::{BUDGET, Crosses};
use crate::codec::{RowErrors, Scalar, Scan, ScanOptions};
use crate::path::Pattern;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Annotations, Format, avro, derive};

fn for_all(check: impl Fn(&str, &Arc<Schema>, &[Vec<u8>])) {
    for seed in 0..120 {
        let mut rng = Rng::with_seed(seed);
        let text = arbitrary::schema(&mut rng);
        println!("seed {seed}: {text}");
        let schema = Arc::new(avro::parse(&text, &Annotations::default()).unwrap());
        let datums: Vec<_> = (0..5).map(|_| arbitrary::searchable_datum(&schema, &mut rng)).collect();
        check(&text, &schema, &datums);
    }
}

fn patterns(paths: &[&str]) -> Vec<Pattern> {
    paths.iter().map(|path| Pattern::parse(path).unwrap()).collect()
}

fn named(paths: &[&str]) -> Selector {
    Selector::Any { paths: patterns(paths), tags: Vec::new(), optional: true }
}

/// Returns the datums after `work`, or `None` if the selector cannot be used under the schema.
pub fn run(
    schema: &Arc<Schema>,
    selector: &Selector,
    datums: &[Vec<u8>],
    work: impl FnOnce(&mut dyn Scan, &[u32], &mut RowErrors),
) -> Option<Vec<Vec<u8>>> {
    let mut selectors = [FieldSelector::new(selector.clone())];
    let scanner = scanner(schema, &mut selectors, ScanOptions { validates: true, max_nesting: 100 }).unwrap();
    if selectors[0].error.is_some() {
        return None;
    }
    let slices: Vec<_> = datums.iter().map(Vec::as_slice).collect();
    let rows = Vec::from_iter(0..datums.len() as u32);
    let mut errors = RowErrors::new();
    let mut scan = scanner.scan(&slices, &rows, BUDGET, &mut errors);
    work(&mut *scan, &rows, &mut errors);
    assert_eq!(errors, []);
    let splice = |(row, datum): (u32, &Vec<u8>)| {
        let mut out = Vec::new();
        if scan.splice(row, &mut out) { out } else { datum.clone() }
    };
    Some((0..).zip(datums).map(splice).collect())
}

fn decode(text: &str, mut datum: &[u8]) -> Value {
    let schema = apache_avro::Schema::parse_str(text).unwrap();
    let value = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut datum).unwrap();
    assert!(datum.is_empty());
    value
}

/// Adds each string in a value, with whether a field or key `id` holds it. Those of JSON text count singly.
fn strings(value: &Value, is_id: bool, found: &mut Vec<(bool, String)>) {
    match value {
        Value::Union(_, inner) => strings(inner, is_id, found),
        Value::Array(items) => {
            for item in items.iter() {
                strings(item, is_id, found);
            }
        }
        Value::Record(fields) => {
            for (name, value) in fields.iter() {
                strings(value, is_id || name == "id", found);
            }
        }
        Value::Map(entries) => {
            for (key, value) in entries.iter() {
                strings(value, is_id || key == "id", found);
            }
        }
        Value::String(text) => match serde_json::from_str(text) {
            Ok(serde_json::Value::Object(members)) if !is_id => {
                found.extend(members.iter().map(|(key, value)| (key == "id", value.as_str().unwrap().to_owned())));
            }
            _ => found.push((is_id, text.clone())),
        },
        _ => {}
    }
}

/// Returns the strings that an `id` holds, and the others, each sorted.
fn by_id(text: &str, datum: &[u8]) -> [Vec<String>; 2] {
    let mut found = Vec::new();
    strings(&decode(text, datum), false, &mut found);
    found.sort();
    [true, false]
        .map(|wanted| found.iter().filter(|(is_id, _)| *is_id == wanted).map(|(_, text)| text.clone()).collect())
}

fn are_crossed(texts: &[String]) -> bool {
    texts.iter().all(|text| text.bytes().all(|byte| byte == b'x'))
}

#[test]
fn a_glob_masks_every_copy_of_a_name_and_nothing_else() {
    for_all(|text, schema, datums| {
        let mut leaves = vec![Vec::new(); datums.len()];
        let masked = run(schema, &named(&["**.id"]), datums, |scan, rows, errors| {
            scan.leaves(0, rows, &mut |leaf| {
                if let Scalar::Text(text) = leaf.value {
                    leaves[leaf.row as usize].push(String::from_utf8(text.to_vec()).unwrap());
                }
            });
            scan.mask(0, rows, Some(&Crosses), errors);
        });
        for ((before, after), leaves) in datums.iter().zip(masked.unwrap()).zip(leaves) {
            let [ids, others] = by_id(text, before);
            let [masked_ids, masked_others] = by_id(text, &after);
            assert!(are_crossed(&masked_ids) && masked_ids.len() == ids.len());
            assert_eq!(masked_others, others);
            assert!(ids.iter().all(|id| leaves.contains(id)));
        }
    });
}

#[test]
fn an_exception_spares_nothing_but_its_name() {
    for_all(|text, schema, datums| {
        let selector = Selector::Except(patterns(&["**.id"]));
        let masked = run(schema, &selector, datums, |scan, rows, errors| scan.mask(0, rows, Some(&Crosses), errors));
        for after in masked.unwrap() {
            assert!(are_crossed(&by_id(text, &after)[1]));
        }
    });
}

#[test]
fn a_search_that_finds_nothing_keeps_every_byte() {
    for_all(|_, schema, datums| {
        let masked = run(schema, &named(&["**.absent"]), datums, |scan, rows, errors| scan.mask(0, rows, None, errors));
        assert_eq!(masked.unwrap(), datums);
    });
}

#[test]
fn what_is_left_decodes_under_the_derived_schema() {
    let picks: [&[&str]; 6] =
        [&["**.id"], &["*.id"], &["*.*.id"], &["*.name.id", "*.*.card"], &["*.id", "*.name"], &["inner.**.id"]];
    for_all(|text, schema, datums| {
        for selector in picks.iter().flat_map(|paths| [named(paths), Selector::Unselected(patterns(paths))]) {
            let Some(left) = run(schema, &selector, datums, |scan, rows, errors| scan.remove(0, rows, errors)) else {
                continue;
            };
            let derived = derive::without(schema, &mut FieldSelector::new(selector.clone())).unwrap();
            let adopted = Format::Avro.render_and_parse(derived).unwrap();
            // The scanner holds blocks to their stated sizes, which `apache-avro` ignores.
            run(&adopted.schema, &Selector::Whole, &left, |_, _, _| {});
            for (before, after) in datums.iter().zip(left) {
                let [ids, others] = by_id(&adopted.source.text, &after);
                match (&selector, selector.paths()[0].text.as_str()) {
                    (Selector::Any { .. }, "**.id") => assert!(ids.is_empty() && others == by_id(text, before)[1]),
                    (_, "**.id") => assert!(others.iter().all(String::is_empty)),
                    _ => {}
                }
            }
        }
    });
}
