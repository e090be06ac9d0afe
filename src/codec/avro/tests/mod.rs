//! Compares the codec with `apache-avro`, on generated and public schemas.

pub mod arbitrary;
mod encode;
mod search;
mod to_json;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int32Type, Int64Type, i256};
use fastrand::Rng;

use self::search::run;
use super::column::append;
use super::compile::compile;
use super::encode::encode;
use super::error::AvroError;
use super::fuzzing;
use super::scan::ValueSpan;
use super::splice::Edits;
use super::*;
use crate::codec::common::builder::ColumnBuilder;
use crate::codec::common::fuzzing::{BUDGET, Crosses};
use crate::codec::{Scalar, ScanOptions};
use crate::path::Pattern;
use crate::schema::arrow_type::arrow_type;
use crate::schema::model::connect::MaskedForm;
use crate::schema::model::{Kind, Schema, TypeId};
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Annotations, avro};
use crate::wire::varint;

const SCHEMAS: u64 = 250;
const DATUMS: usize = 6;

/// One schema as weir and as `apache-avro` read it.
struct Both {
    ours: Schema,
    theirs: apache_avro::Schema,
}

impl Both {
    fn parse(text: &str) -> Self {
        Self {
            ours: avro::parse(text, &Annotations::default()).unwrap(),
            theirs: apache_avro::Schema::parse_str(text).unwrap(),
        }
    }

    fn decode(&self, mut datum: &[u8]) -> Value {
        let value = GenericDatumReader::builder(&self.theirs).build().unwrap().read_value(&mut datum).unwrap();
        assert!(datum.is_empty());
        value
    }

    /// Returns the datums after `edit` has been offered each span of the selector.
    fn edited(
        &self,
        selector: Selector,
        datums: &[Vec<u8>],
        edit: impl Fn(&[u8], &ValueSpan, &mut Vec<u8>) -> bool,
    ) -> Vec<Vec<u8>> {
        let program = compile(&self.ours, &mut [FieldSelector::new(selector)], true, 100).unwrap();
        let mut spans = program.spans(datums.len(), BUDGET);
        let mut edits = Edits::default();
        for (row, datum) in (0..).zip(datums) {
            program.scan(row, datum, &mut spans).unwrap();
        }
        for span in spans.of(0) {
            let datum = &datums[span.row as usize];
            edits.replace(datum, span, |out| edit(datum, span, out).then_some(()).ok_or(())).ok();
        }
        edits.order(&spans);
        let splice = |(row, datum): (u32, &Vec<u8>)| {
            let mut out = Vec::new();
            let out = if edits.splice(row, datum, &mut out) { out } else { datum.clone() };
            // The scanner holds blocks to their stated sizes, which `apache-avro` ignores.
            program.scan(0, &out, &mut program.spans(1, BUDGET)).unwrap();
            out
        };
        (0..).zip(datums).map(splice).collect()
    }
}

fn for_generated_schemas(check: impl Fn(&Both, &[Vec<u8>], &mut Rng)) {
    for seed in 0..SCHEMAS {
        let mut rng = Rng::with_seed(seed);
        let text = arbitrary::schema(&mut rng);
        println!("seed {seed}: {text}");
        let schema = Both::parse(&text);
        let datums: Vec<_> = (0..DATUMS).map(|_| arbitrary::datum(&schema.ours, &mut rng)).collect();
        check(&schema, &datums, &mut rng);
    }
}

#[test]
fn datums_scan_interleaved_as_they_do_one_by_one() {
    for_generated_schemas(|schema, _, rng| {
        let mut datums = Vec::from_iter((0..110).map(|_| arbitrary::datum(&schema.ours, rng)));
        for datum in [40, 100] {
            let datum = &mut datums[datum];
            let byte = rng.u8(..);
            let index = rng.usize(..=datum.len());
            if index < datum.len() && rng.bool() { datum[index] = byte } else { datum.insert(index, byte) }
        }
        let any = |path| Selector::Any { paths: vec![Pattern::parse(path).unwrap()], tags: Vec::new(), optional: true };
        for selectors in [vec![], vec![Selector::Whole, any("*")], vec![Selector::Except(Vec::new()), any("*.*")]] {
            let mut selectors = Vec::from_iter(selectors.into_iter().map(FieldSelector::new));
            let program = compile(&schema.ours, &mut selectors, rng.bool(), [0, 2, 100, 100][rng.usize(..4)]);
            fuzzing::assert_interleaved_is_one_by_one(
                &program.unwrap(),
                &Vec::from_iter(datums.iter().map(Vec::as_slice)),
            );
        }
    });
}

fn assert_holds(array: &dyn Array, row: usize, value: &Value, schema: &Schema, ty: TypeId) {
    let integer = |to: &DataType| arrow::compute::cast(&array.slice(row, 1), to).unwrap();
    match (value, &schema[ty].kind) {
        // Where a record comes again inside itself.
        _ if array.data_type().is_null() => {}
        (Value::Union(_, inner), _) if **inner == Value::Null => assert!(array.is_null(row)),
        _ if array.is_null(row) => panic!("{value:?} reads as null"),
        (Value::Union(index, inner), Kind::Union(branches)) => {
            let branch = branches[*index as usize];
            let member = || array.as_struct().column_by_name(&schema[branch].name).unwrap().as_ref();
            assert_holds(
                if schema.value_branches(&ty).count() > 1 { member() } else { array },
                row,
                inner,
                schema,
                branch,
            );
        }
        (Value::Record(values), Kind::Record(fields)) => {
            for ((name, value), field) in values.iter().zip(fields) {
                assert_holds(array.as_struct().column_by_name(name).unwrap(), row, value, schema, field.ty);
            }
        }
        (Value::Array(values), Kind::Array(item)) => {
            let items = array.as_list::<i32>().value(row);
            assert_eq!(items.len(), values.len());
            for (index, value) in values.iter().enumerate() {
                assert_holds(&items, index, value, schema, *item);
            }
        }
        (Value::Map(values), Kind::Map(item)) => {
            let entries = array.as_map().value(row);
            assert_eq!(entries.len(), values.len());
            for (index, key) in entries.column(0).as_string::<i32>().iter().enumerate() {
                assert_holds(entries.column(1), index, &values[key.unwrap()], schema, *item);
            }
        }
        (Value::Boolean(value), _) => assert_eq!(array.as_boolean().value(row), *value),
        (Value::Float(value), _) => assert_eq!(array.as_primitive::<Float32Type>().value(row), *value),
        (Value::Double(value), _) => assert_eq!(array.as_primitive::<Float64Type>().value(row), *value),
        (Value::Int(value) | Value::Date(value) | Value::TimeMillis(value), _) => {
            assert_eq!(integer(&DataType::Int32).as_primitive::<Int32Type>().value(0), *value);
        }
        (
            Value::Long(value)
            | Value::TimeMicros(value)
            | Value::TimestampMillis(value)
            | Value::TimestampMicros(value)
            | Value::TimestampNanos(value)
            | Value::LocalTimestampMillis(value)
            | Value::LocalTimestampNanos(value),
            _,
        ) => assert_eq!(integer(&DataType::Int64).as_primitive::<Int64Type>().value(0), *value),
        (Value::String(value) | Value::Enum(_, value), _) => assert_eq!(array.as_string::<i32>().value(row), value),
        (Value::Uuid(value), _) => assert_eq!(array.as_string::<i32>().value(row), value.to_string()),
        (Value::Bytes(value) | Value::Fixed(_, value), _) => assert_eq!(array.as_binary::<i32>().value(row), value),
        (Value::Duration(value), _) => assert_eq!(array.as_binary::<i32>().value(row), <[u8; 12]>::from(*value)),
        (Value::BigDecimal(_), _) => assert_eq!(array.as_binary::<i32>().value(row).len(), 3),
        (Value::Decimal(value), _) => {
            let bytes = Vec::<u8>::try_from(value).unwrap();
            let unscaled = bytes.iter().fold(-i128::from(bytes[0] >> 7), |sum, byte| sum << 8 | i128::from(*byte));
            let (DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) = array.data_type() else { panic!() };
            let wide = integer(&DataType::Decimal256(76, *scale));
            assert_eq!(wide.as_primitive::<arrow::datatypes::Decimal256Type>().value(0), i256::from_i128(unscaled));
        }
        _ => panic!("unexpected {value:?}"),
    }
}

fn column(name: &str) -> Selector {
    Selector::Column(Pattern::literal(&[name.to_owned()]))
}

fn assert_columns_read_alike(schema: &Both, datums: &[Vec<u8>]) {
    let values: Vec<_> = datums.iter().map(|datum| schema.decode(datum)).collect();
    for (index, field) in schema.ours.fields(&schema.ours.root).enumerate() {
        let program = compile(&schema.ours, &mut [FieldSelector::new(column(&field.name))], false, 100).unwrap();
        let mut spans = program.spans(0, BUDGET);
        let mut builder = ColumnBuilder::new(&arrow_type(&schema.ours, field.ty).unwrap(), 0);
        for (row, datum) in (0..).zip(datums) {
            program.scan(row, datum, &mut spans).unwrap();
        }
        for (span, datum) in spans.of(0).iter().zip(datums) {
            append(&mut builder, &schema.ours, datum, span, &mut BUDGET.clone()).unwrap();
        }
        let array = builder.finish().unwrap();
        for (row, value) in values.iter().enumerate() {
            let value = if let Value::Record(fields) = value { &fields[index].1 } else { value };
            assert_holds(&array, row, value, &schema.ours, field.ty);
        }
    }
}

#[test]
fn columns_hold_what_apache_avro_reads() {
    for_generated_schemas(|schema, datums, _| assert_columns_read_alike(schema, datums));
}

#[test]
fn a_column_written_back_decodes_to_the_same_values() {
    let written = std::cell::Cell::new(0);
    for_generated_schemas(|schema, datums, _| {
        for field in schema.ours.fields(&schema.ours.root) {
            let rewritten = schema.edited(column(&field.name), datums, |datum, span, out| {
                let mut builder = ColumnBuilder::new(&arrow_type(&schema.ours, span.ty).unwrap(), 1);
                append(&mut builder, &schema.ours, datum, span, &mut BUDGET.clone()).unwrap();
                let result = encode(&schema.ours, span.ty, &builder.finish().unwrap(), 0, out);
                // Only recursion, which Arrow cannot hold, may fail.
                assert!(result.err().is_none_or(|error| error.contains("contains itself")), "{result:?}");
                written.set(written.get() + usize::from(result.is_ok()));
                result.is_ok()
            });
            for (before, after) in datums.iter().zip(rewritten) {
                assert_eq!(schema.decode(before), schema.decode(&after));
            }
        }
    });
    assert!(written.get() > SCHEMAS as usize * DATUMS);
}

type Picks = fn(&[&str], &[std::sync::Arc<str>]) -> Option<bool>;

/// Masks a tree of values in the plainest way. `picks` gets each field's path and tags, and says
/// whether to mask it whole, or to leave it whole, or with `None` to look inside.
fn mask(value: &mut Value, schema: &Schema, ty: TypeId, path: &[&str], picks: Picks, leaves: bool) {
    match (&mut *value, &schema[ty].kind) {
        (Value::Union(index, inner), Kind::Union(branches)) => {
            mask(inner, schema, branches[*index as usize], path, picks, leaves)
        }
        (Value::Array(items), Kind::Array(item)) => {
            for value in items.iter_mut() {
                mask(value, schema, *item, path, picks, leaves);
            }
        }
        (Value::Map(items), Kind::Map(item)) => {
            for value in items.values_mut() {
                mask(value, schema, *item, path, picks, leaves);
            }
        }
        (Value::Record(values), Kind::Record(fields)) => {
            for ((_, value), field) in values.iter_mut().zip(fields) {
                let path = [path, &[&field.name]].concat();
                match picks(&path, &field.tags) {
                    Some(true) => mask(value, schema, field.ty, &path, |_, _| None, true),
                    Some(false) => {}
                    None => mask(value, schema, field.ty, &path, picks, leaves),
                }
            }
        }
        _ if !leaves => {}
        (Value::String(text), _) if let Some(MaskedForm::Constant(constant)) = &schema[ty].masked_form => {
            *text = String::from_utf8(constant.to_vec()).unwrap()
        }
        (Value::String(text), _) => {
            let masked = "xx".repeat(text.chars().count());
            *text = match &schema[ty].masked_form {
                Some(MaskedForm::Json) if text.is_empty() => "null".to_owned(),
                Some(MaskedForm::Json) => format!("{masked:?}"),
                Some(_) => "00000000-0000-0000-0000-000000000000".to_owned(),
                None => masked,
            }
        }
        (Value::Bytes(bytes), _) => *bytes = schema[ty].masked_form.iter().map(|_| 0).collect(),
        (Value::Fixed(_, bytes), _) => bytes.fill(0),
        (Value::Boolean(flag), _) => *flag = false,
        (Value::Float(number), _) => *number = 0.0,
        (Value::Double(number), _) => *number = 0.0,
        (Value::Int(number) | Value::Date(number) | Value::TimeMillis(number), _) => *number = 0,
        (
            Value::Long(number)
            | Value::TimeMicros(number)
            | Value::TimestampMillis(number)
            | Value::TimestampMicros(number)
            | Value::TimestampNanos(number)
            | Value::LocalTimestampMillis(number)
            | Value::LocalTimestampNanos(number),
            _,
        ) => *number = 0,
        (Value::Enum(..), Kind::Enum(symbols)) => *value = Value::Enum(0, symbols[0].clone()),
        (Value::Uuid(uuid), _) => *uuid = uuid::Uuid::nil(),
        (Value::Duration(duration), _) => *duration = [0; 12].into(),
        (Value::Decimal(decimal), _) => *decimal = apache_avro::Decimal::new([0]).unwrap(),
        (Value::BigDecimal(decimal), _) => *decimal = 0.into(),
        (other, _) => assert_eq!(*other, Value::Null),
    }
}

fn assert_masks_alike(schema: &Both, datums: &[Vec<u8>]) {
    let patterns = |texts: &[&str]| texts.iter().map(|text| Pattern::parse(text).unwrap()).collect();
    let named = |texts: &[&str]| Selector::Any { paths: patterns(texts), tags: Vec::new(), optional: true };
    let cases: [(Selector, Picks, bool); 6] = [
        (named(&["card", "items.name"]), |path, _| matches!(path, ["card"] | ["items", "name"]).then_some(true), false),
        (named(&["*.ca*"]), |path, _| matches!(path, [_, "card" | "camelCase"]).then_some(true), false),
        (named(&["**.id"]), |path, _| path.ends_with(&["id"]).then_some(true), false),
        (
            Selector::Any { paths: Vec::new(), tags: vec!["PII".to_owned()], optional: true },
            |_, tags| (!tags.is_empty()).then_some(true),
            false,
        ),
        (
            Selector::Except(patterns(&["id", "inner.name"])),
            |path, _| matches!(path, ["id"] | ["inner", "name"]).then_some(false),
            true,
        ),
        (Selector::Except(patterns(&["**.name"])), |path, _| path.ends_with(&["name"]).then_some(false), true),
    ];
    let ours = std::sync::Arc::new(schema.ours.clone());
    for (selector, picks, leaves) in cases {
        let masked = run(&ours, &selector, datums, |scan, rows, errors| scan.mask(0, rows, Some(&Crosses), errors));
        let masked = masked.unwrap();
        // The scanner holds blocks to their stated sizes, which `apache-avro` ignores.
        run(&ours, &Selector::Whole, &masked, |_, _, _| {});
        for (before, after) in datums.iter().zip(masked) {
            let mut expected = schema.decode(before);
            mask(&mut expected, &schema.ours, schema.ours.root, &[], picks, leaves);
            assert_eq!(schema.decode(&after), expected, "{selector:?}");
        }
    }
}

#[test]
fn masks_change_exactly_what_they_pick() {
    for_generated_schemas(|schema, datums, _| assert_masks_alike(schema, datums));
}

#[test]
fn datums_that_are_cut_off_or_followed_by_more_are_refused() {
    for_generated_schemas(|schema, datums, rng| {
        let program = compile(&schema.ours, &mut [], false, 100).unwrap();
        for datum in datums.iter().filter(|datum| !datum.is_empty()) {
            assert!(program.scan(0, &datum[..rng.usize(..datum.len())], &mut program.spans(1, BUDGET)).is_err());
            assert_eq!(program.scan(0, &[datum, &[0, 0][..]].concat(), &mut program.spans(1, BUDGET)), Ok(()));
            assert_eq!(
                program.scan(0, &[datum, &[0, 1][..]].concat(), &mut program.spans(1, BUDGET)),
                Err(AvroError::TrailingBytes)
            );
        }
    });
}

#[test]
fn damaged_datums_never_panic() {
    for seed in 0..SCHEMAS {
        let mut rng = Rng::with_seed(seed);
        let text = arbitrary::schema(&mut rng);
        let mut datum = arbitrary::datum(&avro::parse(&text, &Annotations::default()).unwrap(), &mut rng);
        crate::wire::tests::seed_fuzzer("avro", &[text.as_bytes(), &[0], &datum].concat());
        if let Some(at) = rng.choice(0..datum.len()) {
            datum[at] = rng.u8(..);
        }
        fuzzing::avro(&[text.as_bytes(), &[0], &datum].concat());
    }
    crate::wire::tests::replay_fuzz_inputs("avro", fuzzing::avro);
}

fn scan(schema: &str, longs: &[i64]) -> Result<(), AvroError> {
    let schema = avro::parse(schema, &Annotations::default()).unwrap();
    let mut datum = Vec::new();
    for long in longs.iter() {
        varint::write(&mut datum, *long);
    }
    let program = compile(&schema, &mut [], false, 100).unwrap();
    program.scan(0, &datum, &mut program.spans(1, BUDGET))
}

#[test]
fn hostile_counts_and_depths_are_refused_at_once() {
    let nulls = r#"{"type": "array", "items": "null"}"#;
    let longs = r#"{"type": "array", "items": "long"}"#;
    assert_eq!(scan(nulls, &[i64::MAX, 0]), Err(AvroError::TooManyEmptyItems));
    assert_eq!(scan(nulls, &[i64::MIN, 0, 0]), Err(AvroError::TooManyEmptyItems));
    assert_eq!(scan(longs, &[i64::MAX, 1, 2]), Err(AvroError::Truncated));
    assert_eq!(scan(longs, &[-2, 3, 1, 1, 0]), Err(AvroError::BlockSize));
    assert_eq!(scan(r#""string""#, &[-1]), Err(AvroError::Truncated));
    assert_eq!(scan(r#""int""#, &[1 << 31]), Err(AvroError::OutOfRange));
    let list = r#"{"type": "record", "name": "L", "fields": [{"name": "next", "type": ["null", "L"]}]}"#;
    assert_eq!(scan(list, &[[1; 99].as_slice(), &[0]].concat()), Ok(()));
    assert_eq!(scan(list, &[[1; 100].as_slice(), &[0]].concat()), Err(AvroError::TooDeep));
    assert_eq!(
        scan(r#"{"type": "record", "name": "R", "fields": [{"name": "again", "type": "R"}]}"#, &[]),
        Err(AvroError::TooDeep)
    );
}

#[test]
fn schemas_that_only_a_registry_would_accept_are_read() {
    let text = r#"{"type": "record", "name": "Value", "namespace": "db-1.shop", "fields": [{"name": "n", "type": "long", "default": null}]}"#;
    assert!(apache_avro::Schema::parse_str(text).is_err());
    assert_eq!(scan(text, &[7]), Ok(()));
}

/// Runs where `WEIR_PUBLIC_FILES` names a folder of other projects' test files, as CI has it.
#[test]
fn other_projects_schemas_read_and_mask_alike() {
    let Some(root) = std::env::var_os("WEIR_PUBLIC_FILES") else { return };
    let mut folders = vec![std::path::PathBuf::from(root)];
    let mut compared = 0;
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "avsc") {
                let text = std::fs::read_to_string(&path).unwrap();
                // Some need their references, and bare values have a framing of their own.
                if matches!(apache_avro::Schema::parse_str(&text), Ok(apache_avro::Schema::Record(_))) {
                    println!("{}", path.display());
                    let schema = Both::parse(&text);
                    let mut rng = Rng::with_seed(1);
                    let datums: Vec<_> = (0..20).map(|_| arbitrary::datum(&schema.ours, &mut rng)).collect();
                    assert_columns_read_alike(&schema, &datums);
                    assert_masks_alike(&schema, &datums);
                    compared += 1;
                }
            }
        }
    }
    assert!(compared >= 15, "only {compared} schemas were found");
}

#[test]
fn leaves_and_counts_cover_all_that_is_selected() {
    let text = r#"{"type": "record", "name": "R", "fields": [
        {"name": "a", "type": ["null", "string"]},
        {"name": "b", "type": ["null", "string"]},
        {"name": "other", "type": "string"},
        {"name": "p", "type": {"type": "record", "name": "P", "fields": [
            {"name": "m", "type": {"type": "map", "values": "long"}, "confluent:tags": ["PII"]},
            {"name": "e", "type": {"type": "array", "items": {"type": "enum", "name": "E", "symbols": ["A", "B"]}}},
            {"name": "d", "type": {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}}]}}]}"#;
    let schema = std::sync::Arc::new(avro::parse(text, &Annotations::default()).unwrap());
    let paths = ["a", "b", "p", "p.d"].map(|path| Pattern::parse(path).unwrap()).into();
    let mut selectors = [FieldSelector::new(Selector::Any { paths, tags: vec!["PII".to_owned()], optional: false })];
    let scanner = scanner(&schema, &mut selectors, ScanOptions { validates: false, max_nesting: 100 }).unwrap();
    let datums = [&b"\x02\x02x\x00\x02o\x02\x02k\x0e\x00\x02\x02\x00\x02\xff"[..]; 3];
    let scan = scanner.scan(&datums, &[0, 1, 2], BUDGET, &mut Vec::new());

    let mut leaves = Vec::new();
    scan.leaves(0, &[1], &mut |leaf| leaves.push(format!("{} {} {:?}", leaf.row, leaf.name, leaf.value)));
    let expected = [
        ("a", Scalar::Text(b"x")),
        ("k", Scalar::Integer(7)),
        ("e", Scalar::Text(b"B")),
        ("d", Scalar::Decimal { unscaled: i256::MINUS_ONE, scale: 2 }),
    ];
    assert_eq!(leaves, expected.map(|(name, value)| format!("1 {name} {value:?}")));

    let mut counts = [0; 5];
    scan.count_found(0, &[0, 2], &mut counts);
    assert_eq!(counts, [2, 0, 2, 2, 2]);
}
