//! The entry point of the Protobuf fuzzer, and of the tests on the inputs that it has found. Nothing here may panic.

use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;

use super::{encoder, scanner};
use crate::codec::common::fuzzing::{BUDGET, Crosses};
use crate::codec::{RowErrors, Scan, ScanOptions};
use crate::path::Pattern;
use crate::schema::arrow_type::arrow_type;
use crate::schema::model::Schema;
use crate::schema::protobuf::{File, incompatibilities};
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Annotations, Format, derive};

pub const EVERY_TYPE: &str = include_str!("every_type.proto");

/// Runs one input. An input that starts with `s` is a schema's text, a NUL and a datum. Behind a `d` is a file
/// descriptor. Behind any other byte is a datum of `every_type.proto`.
pub fn protobuf(input: &[u8]) {
    use base64::Engine;
    static FIXED: LazyLock<Arc<Schema>> = LazyLock::new(|| parse(EVERY_TYPE).expect("the file is a schema"));
    let (text, datum) = match input {
        [b's', ..] => {
            let (text, datum) = input.split_at(input.iter().position(|byte| *byte == 0).unwrap_or(input.len()));
            (String::from_utf8_lossy(text).into_owned(), datum.get(1..).unwrap_or_default())
        }
        [b'd', descriptor @ ..] => (base64::engine::general_purpose::STANDARD.encode(descriptor), descriptor),
        _ => return exercise(&FIXED, input.get(1..).unwrap_or_default()),
    };
    let Some(schema) = parse(&text) else { return };
    exercise(&schema, datum);
    assert_eq!(incompatibilities(&schema, &schema), Vec::<String>::new());
    let reshaped = derive::without(&schema, &mut FieldSelector::new(any("**.f1")));
    reshaped.and_then(|model| Format::Protobuf.render_and_parse(model)).ok();
}

fn parse(text: &str) -> Option<Arc<Schema>> {
    File::parse(text, &Annotations::default()).ok()?.message(&[0]).ok()
}

fn pattern(text: &str) -> Pattern {
    Pattern::parse(text).expect("the pattern is valid")
}

fn any(path: &str) -> Selector {
    Selector::Any { paths: vec![pattern(path)], tags: vec!["PII".to_owned()], optional: true }
}

/// Returns the datum after one selector's `work`, unless it has an error.
fn edited(
    schema: &Arc<Schema>,
    selector: Selector,
    validates: bool,
    datum: &[u8],
    work: impl FnOnce(&mut dyn Scan, &mut RowErrors),
) -> Option<Vec<u8>> {
    let scanner =
        scanner(schema, &mut [FieldSelector::new(selector)], ScanOptions { validates, max_nesting: 100 }).ok()?;
    let datums = [datum];
    let mut errors = RowErrors::new();
    let mut out = Vec::new();
    let mut scan = scanner.scan(&datums, &[0], BUDGET, &mut errors);
    scan.is_present(0, 0);
    work(&mut *scan, &mut errors);
    errors.is_empty().then(|| if scan.splice(0, &mut out) { out } else { datum.to_vec() })
}

fn read_whole(schema: &Arc<Schema>, datum: &[u8]) -> Option<ArrayRef> {
    let data_type = arrow_type(schema, schema.root).ok()?;
    let mut whole = None;
    edited(schema, Selector::Whole, false, datum, |scan, errors| whole = scan.column(0, &data_type, &[0], errors))?;
    Some(whole.expect("a value with no error builds"))
}

/// Reads and writes back columns, masks and removes. What was valid must stay so.
fn exercise(schema: &Arc<Schema>, datum: &[u8]) {
    let is_valid = |datum: &[u8]| edited(schema, Selector::Whole, true, datum, |_, _| {}).is_some();
    let was_valid = is_valid(datum);
    let whole = read_whole(schema, datum);
    for field in schema.fields(&schema.root).take(16) {
        let Ok(data_type) = arrow_type(schema, field.ty) else { continue };
        let column = Selector::Column(Pattern::literal(std::slice::from_ref(&field.name)));
        let rewritten = edited(schema, column, false, datum, |scan, errors| {
            if let Some(values) = scan.column(0, &data_type, &[0], errors) {
                assert_eq!((values.len(), values.data_type()), (1, &data_type));
                scan.write(0, &[0], &values, errors);
            }
        });
        if let (Some(rewritten), Some(whole)) = (rewritten, &whole) {
            assert_eq!(read_whole(schema, &rewritten).as_ref(), Some(whole));
        }
    }
    for selector in [Selector::Except(Vec::new()), Selector::Except(vec![pattern("**.id")]), any("**.name")] {
        let masked = edited(schema, selector, false, datum, |scan, errors| scan.mask(0, &[0], Some(&Crosses), errors));
        assert!(!was_valid || masked.is_none_or(|masked| is_valid(&masked)));
    }
    for selector in [Selector::Unselected(vec![pattern("**.id")]), any("**.name")] {
        let remove =
            |datum: &[u8]| edited(schema, selector.clone(), false, datum, |scan, errors| scan.remove(0, &[0], errors));
        if let Some(removed) = remove(datum) {
            assert_eq!(remove(&removed), Some(removed));
        }
    }
    let mut encoded = Vec::new();
    if let (Some(whole), Ok(encoder)) = (whole, encoder(schema))
        && encoder.encode(&whole, 0, &mut encoded).is_ok()
    {
        assert_eq!(read_whole(schema, &encoded), Some(whole));
    }
}
