//! Compares the codec with `prost-reflect`, which shares no code with it.

mod arbitrary;
mod oracle;
mod properties;
mod public_files;
mod quirks;
mod trees;

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::scanner;
use crate::codec::common::fuzzing::{BUDGET, Crosses};
use crate::codec::{CodecError, RowErrors, Scan, ScanOptions};
use crate::path::Pattern;
use crate::schema::arrow_type::arrow_type;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};

const LENIENT: ScanOptions = ScanOptions { validates: false, max_nesting: 100 };
const STRICT: ScanOptions = ScanOptions { validates: true, max_nesting: 100 };

type Outcome<T> = Result<T, CodecError>;

fn pattern(path: &str) -> Pattern {
    Pattern::parse(path).unwrap()
}

fn any(path: &str) -> Selector {
    Selector::Any { paths: vec![pattern(path)], tags: Vec::new(), optional: false }
}

fn column(path: &str) -> Selector {
    Selector::Column(pattern(path))
}

/// Returns the result of working on a datum. It is row 1, between two that must not matter.
fn run(
    schema: &Arc<Schema>,
    selectors: &[Selector],
    options: ScanOptions,
    datum: &[u8],
    work: impl FnOnce(&mut dyn Scan, &mut RowErrors),
) -> Outcome<Vec<u8>> {
    let mut selectors: Vec<_> = selectors.iter().cloned().map(FieldSelector::new).collect();
    let scanner = scanner(schema, &mut selectors, options).unwrap();
    let datums = [&[0xff][..], datum, datum];
    let mut errors = RowErrors::new();
    let mut out = Vec::new();
    let mut scan = scanner.scan(&datums, &[0, 1, 2], BUDGET, &mut errors);
    work(&mut *scan, &mut errors);
    if let Some((_, error)) = errors.into_iter().find(|(row, _)| *row == 1) {
        return Err(error);
    }
    let is_edited = scan.splice(1, &mut out);
    assert!(!scan.splice(2, &mut Vec::new()));
    Ok(if is_edited { out } else { datum.to_vec() })
}

/// Returns a column, or with the empty path all of the datum.
fn read(schema: &Arc<Schema>, path: &str, datum: &[u8]) -> Outcome<ArrayRef> {
    let (selector, ty) = match path {
        "" => (Selector::Whole, schema.root),
        _ => (column(path), schema.resolve(&pattern(path).names()).pop().unwrap()[0].ty),
    };
    let data_type = arrow_type(schema, ty).unwrap();
    let mut values = None;
    run(schema, &[selector], LENIENT, datum, |scan, errors| {
        values = scan.column(0, &data_type, &[0, 1], errors).map(|values| values.slice(1, 1));
        assert!(
            path.is_empty()
                || !errors[1..].is_empty()
                || values.iter().all(|values| values.is_valid(0) == scan.is_present(0, 1))
        );
    })?;
    Ok(values.unwrap())
}

fn write(schema: &Arc<Schema>, columns: &[(Selector, ArrayRef)], datum: &[u8]) -> Outcome<Vec<u8>> {
    let selectors: Vec<_> = columns.iter().map(|(selector, _)| selector.clone()).collect();
    run(schema, &selectors, LENIENT, datum, |scan, errors| {
        for (selector_index, (_, values)) in columns.iter().enumerate() {
            scan.write(selector_index, &[1], values, errors);
        }
    })
}

fn mask(schema: &Arc<Schema>, selector: Selector, datum: &[u8]) -> Outcome<Vec<u8>> {
    run(schema, &[selector], LENIENT, datum, |scan, errors| scan.mask(0, &[1], Some(&Crosses), errors))
}

fn remove(schema: &Arc<Schema>, selector: Selector, datum: &[u8]) -> Outcome<Vec<u8>> {
    run(schema, &[selector], LENIENT, datum, |scan, errors| scan.remove(0, &[1], errors))
}

fn validate(schema: &Arc<Schema>, datum: &[u8]) -> Outcome<()> {
    run(schema, &[], STRICT, datum, |_, _| {}).map(drop)
}
