//! Compares the JSON that is written straight from a datum with that of its Arrow array.

use std::sync::Arc;

use super::*;
use crate::codec::{self, RowErrors};
use crate::engine::adapt::SchemaAdapter;
use crate::schema::Format;
use crate::schema::model::Layers;

fn through_arrow(from: &Arc<Schema>, to: &Arc<Schema>, datum: &[u8]) -> Option<Vec<u8>> {
    let options = ScanOptions { validates: false, max_nesting: 100 };
    let scanner = codec::scanner(from, &mut [FieldSelector::new(Selector::Whole)], options).unwrap();
    let data_type = Layers::new(from).arrow_type(from.root).unwrap();
    let mut errors = RowErrors::new();
    let array = scanner.scan(&[datum], &[0], BUDGET, &mut errors).column(0, &data_type, &[0], &mut errors)?;
    let allowance = codec::Allowance { budget: BUDGET, depth: 100 };
    let adapted = SchemaAdapter::new(from, to).unwrap().apply(&array, allowance).ok()?;
    let mut json = Vec::new();
    codec::encoder(to).unwrap().encode(&adapted, 0, &mut json).ok()?;
    errors.is_empty().then_some(json)
}

#[test]
fn both_routes_give_the_same_bytes() {
    let mut written = 0;
    for seed in 0..2 * SCHEMAS {
        let rng = &mut Rng::with_seed(seed);
        let text = arbitrary::schema(rng);
        let from = Arc::new(avro::parse(&text, &Annotations::default()).unwrap());
        let to = from.with_format(Format::Json);
        let Some(direct) = AvroToJson::new(&from, &to) else { continue };
        for datum in (0..DATUMS).map(|_| arbitrary::datum(&from, rng)) {
            let mut json = Vec::new();
            let own = direct.write(&datum, BUDGET, &mut json).map(|()| String::from_utf8(json).unwrap());
            let expected = through_arrow(&from, &to, &datum).map(|json| String::from_utf8(json).unwrap());
            assert_eq!(own, expected, "{text}");
            written += usize::from(own.is_some());
        }
    }
    assert!(written > 500, "only {written} datums were written");
}

#[test]
fn it_stops_at_its_limit() {
    let from = avro::parse(r#"{"type": "array", "items": "null"}"#, &Annotations::default()).unwrap();
    let mut datum = Vec::new();
    varint::write(&mut datum, 60_000);
    datum.push(0);
    let mut json = Vec::new();

    let written = AvroToJson::new(&from, &from.with_format(Format::Json)).unwrap().write(&datum, 100, &mut json);

    assert!(written.is_none() && json.len() < 200);
}
