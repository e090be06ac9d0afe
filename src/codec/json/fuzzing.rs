//! The entry point of the JSON fuzzer, and of the tests on the inputs that it has found. Nothing here may panic.

use std::sync::{Arc, LazyLock};

use arrow::array::Array;

use super::{encoder, scanner, to_strict_json};
use crate::codec::common::fuzzing::{BUDGET, Crosses};
use crate::codec::{RowErrors, ScanOptions, Scanner};
use crate::path::Pattern;
use crate::schema::arrow_type::arrow_type;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Annotations, Format, avro, derive, json as json_schema};

pub const EVERY_KEYWORD: &str = include_str!("every_keyword.json");

/// Runs one input. An input that starts with a brace is a JSON Schema, a NUL and a datum. In any other, the first byte
/// picks no schema, `every_keyword.json` or Avro's `every_type.avsc`, and the rest is a datum.
pub fn json(input: &[u8]) {
    static BUILT_IN: LazyLock<[Exercise; 3]> = LazyLock::new(|| {
        let annotations = Annotations::default();
        let native = json_schema::parse(EVERY_KEYWORD, &annotations).expect("the file is a schema");
        let foreign = avro::parse(include_str!("../avro/every_type.avsc"), &annotations).expect("the file is a schema");
        [Schema::free_form(), native, foreign].map(|schema| Exercise::new(&schema).expect("the schema is small"))
    });
    match input {
        [b'{', ..] => {
            let (text, datum) = input.split_at(input.iter().position(|byte| *byte == 0).unwrap_or(input.len()));
            let Ok(schema) = json_schema::parse(&String::from_utf8_lossy(text), &Annotations::default()) else {
                return;
            };
            if let Ok(derived) = derive::without(&schema, &mut FieldSelector::new(named("**.id")))
                && let Ok(adopted) = Format::Json.render_and_parse(derived)
            {
                json_schema::incompatibilities(&adopted.schema, &schema);
            }
            if let Some(exercise) = Exercise::new(&schema) {
                exercise.run(datum.get(1..).unwrap_or_default());
            }
        }
        [pick, datum @ ..] => BUILT_IN[*pick as usize % BUILT_IN.len()].run(datum),
        [] => {}
    }
}

fn pattern(text: &str) -> Pattern {
    Pattern::parse(text).expect("the pattern is valid")
}

fn named(path: &str) -> Selector {
    Selector::Any { paths: vec![pattern(path)], tags: vec!["PII".to_owned()], optional: true }
}

struct Exercise {
    schema: Arc<Schema>,
    selectors: Vec<Selector>,
    scanner: Box<dyn Scanner>,
    validator: Option<Box<dyn Scanner>>,
}

impl Exercise {
    fn new(schema: &Schema) -> Option<Self> {
        let schema = schema.with_format(Format::Json);
        let mut selectors = vec![
            Selector::Whole,
            Selector::FreeForm(pattern("inner.name")),
            Selector::Except(vec![pattern("**.id")]),
            Selector::Unselected(vec![pattern("id"), pattern("inner.name"), pattern("items")]),
            named("**.na*"),
        ];
        let columns = schema.fields(&schema.root).map(|field| Pattern::literal(std::slice::from_ref(&field.name)));
        selectors.extend(columns.take(32).map(Selector::Column));
        let options = ScanOptions { validates: false, max_nesting: 100 };
        let validator = scanner(&schema, &mut [], ScanOptions { validates: true, ..options }).ok();
        let scanner =
            scanner(&schema, &mut selectors.iter().cloned().map(FieldSelector::new).collect::<Vec<_>>(), options)
                .ok()?;
        Some(Self { schema, selectors, scanner, validator })
    }

    /// Reads every column and writes it back, masks and removes. What comes out must be JSON.
    fn run(&self, datum: &[u8]) {
        let datums = [datum];
        let mut errors = RowErrors::new();
        self.scanner.scan(&datums, &[0], BUDGET, &mut errors);
        if !errors.is_empty() {
            // serde_json has its own limit on depth, so only shallow datums can be held against it.
            let is_shallow = datum.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() <= 100;
            return assert!(
                !is_shallow || datum.len() > 4096 || serde_json::from_slice::<serde_json::Value>(datum).is_err()
            );
        }
        assert_is_json(datum);
        if let Some(validator) = &self.validator {
            drop(validator.scan(&datums, &[0], BUDGET, &mut errors));
        }
        for (selector_index, selector) in self.selectors.iter().enumerate() {
            for mode in 0..if selector.is_inverse() || !selector.tags().is_empty() { 3 } else { 1 } {
                let mut errors = RowErrors::new();
                let mut out = Vec::new();
                let mut scan = self.scanner.scan(&datums, &[0], BUDGET, &mut errors);
                match selector {
                    Selector::Whole | Selector::Column(_) => {
                        let path = selector.paths().first().map(Pattern::names).unwrap_or_default();
                        let ty = self.schema.resolve(&path).last().map_or(self.schema.root, |fields| fields[0].ty);
                        let Ok(data_type) = arrow_type(&self.schema, ty) else { continue };
                        let Some(column) = scan.column(selector_index, &data_type, &[0], &mut errors) else { continue };
                        assert_eq!((column.len(), column.data_type()), (1, &data_type));
                        if !path.is_empty() {
                            scan.write(selector_index, &[0], &column, &mut errors);
                        } else if encoder(&self.schema)
                            .is_ok_and(|encoder| encoder.encode(&column, 0, &mut out).is_ok())
                        {
                            assert_is_json(&out);
                        }
                    }
                    Selector::FreeForm(_) => {
                        let Some(mixed) = scan.free_form(selector_index, &[0], &mut errors) else { continue };
                        scan.write(selector_index, &[0], &mixed.arrays[mixed.array_indexes[0] as usize], &mut errors);
                    }
                    _ if mode == 2 => scan.remove(selector_index, &[0], &mut errors),
                    _ => scan.mask(selector_index, &[0], (mode == 0).then_some(&Crosses), &mut errors),
                }
                out.clear();
                if errors.is_empty() && scan.splice(0, &mut out) {
                    assert_is_json(&out);
                }
            }
        }
    }
}

fn assert_is_json(text: &[u8]) {
    // Bytes that are not UTF-8 pass inside a string.
    let text = String::from_utf8_lossy(text);
    serde_json::from_str::<serde::de::IgnoredAny>(&to_strict_json(&text)).expect("serde_json takes it");
}
