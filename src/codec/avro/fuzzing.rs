//! The entry point of the Avro fuzzer, and of the tests on the inputs that it has found. Nothing here may panic.

use std::sync::{Arc, LazyLock};

use super::compile::compile;
use super::encode::encode;
use super::error::AvroError;
use super::interleaved::scan_all;
use super::scan::{Program, ValueSpans};
use super::scanner;
use super::splice::Edits;
use super::{column, default_column};
use crate::codec::common::builder::ColumnBuilder;
use crate::codec::common::fuzzing::{BUDGET, Crosses};
use crate::codec::{RowErrors, ScanOptions};
use crate::path::Pattern;
use crate::schema::arrow_type::arrow_type;
use crate::schema::avro::parse;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Annotations, Reference, Referenced};

const EVERY_TYPE: &str = include_str!("every_type.avsc");

/// Runs one input. An input that starts as JSON does is a schema, a NUL and a datum. In any other, the first byte picks
/// a field of `every_type.avsc` and the rest is a value of it.
pub fn avro(input: &[u8]) {
    static FIELDS: LazyLock<Vec<Schema>> = LazyLock::new(|| {
        let whole: serde_json::Value = serde_json::from_str(EVERY_TYPE).expect("the file is JSON");
        let alone = |field| serde_json::json!({ "type": "record", "name": "One", "fields": [field] }).to_string();
        let reference = Reference { name: String::new(), subject: String::new(), version: 1 };
        let references = Annotations {
            references: vec![Referenced { reference, text: EVERY_TYPE.to_owned() }],
            ..Annotations::default()
        };
        let fields = whole["fields"].as_array().into_iter().flatten().map(alone).chain([EVERY_TYPE.to_owned()]);
        fields.map(|text| parse(&text, &references).expect("the file is a schema")).collect()
    });
    match input {
        [b'{' | b'[' | b'"', ..] => {
            let (text, datum) = input.split_at(input.iter().position(|byte| *byte == 0).unwrap_or(input.len()));
            if let Ok(schema) = parse(&String::from_utf8_lossy(text), &Annotations::default()) {
                exercise(&schema, datum.get(1..).unwrap_or_default());
            }
        }
        [field, datum @ ..] => exercise(&FIELDS[*field as usize % FIELDS.len()], datum),
        [] => {}
    }
}

pub fn assert_interleaved_is_one_by_one(program: &Program, datums: &[&[u8]]) {
    let rows = Vec::from_iter(1..datums.len() as u32);
    let [mut interleaved, mut alone] = [(); 2].map(|()| (program.spans(0, BUDGET), Vec::new()));
    scan_all(program, datums, &rows, &mut interleaved.0, |row, error| interleaved.1.push((row, error)));
    for row in rows {
        if let Err(error) = program.scan(row, datums[row as usize], &mut alone.0) {
            alone.1.push((row, error));
        }
    }
    let found = |(spans, errors): (ValueSpans, _)| (spans.by_selector, spans.sized_blocks, spans.budget, errors);
    assert_eq!(found(interleaved), found(alone));
}

/// Reads every column, writes each back, and masks in three ways. What comes out must scan again.
fn exercise(schema: &Schema, datum: &[u8]) {
    let pattern = |text| Pattern::parse(text).expect("the pattern is valid");
    let selectors = [
        Selector::Column(Pattern::literal(
            &schema.fields(&schema.root).take(1).map(|field| field.name.clone()).collect::<Vec<_>>(),
        )),
        Selector::Except(Vec::new()),
        Selector::Except(vec![pattern("**.id")]),
        Selector::Any { paths: vec![pattern("**.name")], tags: vec!["PII".to_owned()], optional: true },
    ];
    let mut selectors = selectors.map(FieldSelector::new);
    let Ok(program) = compile(schema, &mut selectors, false, 100) else { return };
    for field in schema.fields(&schema.root) {
        if let Ok(data_type) = arrow_type(schema, field.ty) {
            default_column(schema, field.ty, &data_type, field.default.as_ref());
        }
    }
    assert_interleaved_is_one_by_one(&program, &[datum; 5]);
    let mut spans = program.spans(1, BUDGET);
    if program.scan(0, datum, &mut spans).is_err() {
        return assert!((0..selectors.len()).all(|selector_index| spans.of(selector_index).is_empty()));
    }
    for selector in &selectors[2..] {
        hide(schema, &selector.selector, datum, &program);
    }
    for selector_index in 0..2 {
        let mut edits = Edits::default();
        let mut budget = BUDGET;
        for span in spans.of(selector_index) {
            span.is_null(schema, datum);
            if let Ok(data_type) = arrow_type(schema, span.ty) {
                let mut builder = ColumnBuilder::new(&data_type, 1);
                let is_valid = match column::append(&mut builder, schema, datum, span, &mut budget) {
                    Err(AvroError::OutOfMemory) => return,
                    read => read.is_ok(),
                };
                let column = builder.finish().expect("a value that has passed the scanner builds");
                assert_eq!((column.len(), column.data_type()), (1, &data_type));
                if is_valid {
                    edits.replace(datum, span, |out| encode(schema, span.ty, &column, 0, out)).ok();
                }
            }
        }
        edits.order(&spans);
        let mut edited = Vec::new();
        if edits.splice(0, datum, &mut edited) {
            assert_eq!(program.scan(0, &edited, &mut program.spans(1, BUDGET)), Ok(()));
        }
    }
}

/// Lists and masks what a selector finds in a datum that has passed `program`.
fn hide(schema: &Schema, selector: &Selector, datum: &[u8], program: &Program) {
    let options = ScanOptions { validates: false, max_nesting: 100 };
    let Ok(scanner) = scanner(&Arc::new(schema.clone()), &mut [FieldSelector::new(selector.clone())], options) else {
        return;
    };
    let datums = [datum];
    let mut errors = RowErrors::new();
    let mut scan = scanner.scan(&datums, &[0], BUDGET, &mut errors);
    scan.leaves(0, &[0], &mut |_| {});
    scan.mask(0, &[0], Some(&Crosses), &mut errors);
    let mut masked = Vec::new();
    if errors.is_empty() && scan.splice(0, &mut masked) {
        assert_eq!(program.scan(0, &masked, &mut program.spans(1, BUDGET)), Ok(()));
    }
}
