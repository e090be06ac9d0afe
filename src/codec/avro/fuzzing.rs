//! What the Avro fuzzer runs, and the tests on what it has found. Nothing here may panic.

use std::sync::{Arc, LazyLock};

use super::column::ColumnBuilder;
use super::encode::encode;
use super::scan::{Program, Sites};
use super::splice::Edits;
use super::{Undecodable, default_column, scanner};
use crate::codec::{Redact, Redacted, RowErrors, ScanOptions};
use crate::path::Pattern;
use crate::schema::arrow_type::arrow_type;
use crate::schema::avro::parse;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Annotations, Reference, Referenced};

pub const ROOM: usize = 1 << 22;

const EVERY_TYPE: &str = include_str!("every_type.avsc");

pub struct Crosses;

impl Redact for Crosses {
    fn text(&self, text: &str, out: &mut Vec<u8>) -> Redacted {
        out.extend(text.chars().flat_map(|_| *b"xx"));
        Ok(())
    }

    fn bytes(&self, _: &[u8], _: &mut Vec<u8>) -> Redacted {
        Ok(())
    }

    fn may_zero(&self) -> Redacted {
        Ok(())
    }
}

/// An input that starts as JSON does is a schema, a NUL and a datum. In any other, the first byte
/// picks a field of `every_type.avsc` and the rest is a value of it.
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

pub fn assert_abreast_is_one_by_one(program: &Program, datums: &[&[u8]]) {
    let rows = Vec::from_iter(1..datums.len() as u32);
    let [mut abreast, mut alone] = [(); 2].map(|()| (program.sites(0, ROOM), Vec::new()));
    program.scan_all(datums, &rows, &mut abreast.0, |row, error| abreast.1.push((row, error)));
    for row in rows {
        alone.1.extend(program.scan(row, datums[row as usize], &mut alone.0).err().map(|error| (row, error)));
    }
    let found = |(sites, errors): (Sites, _)| (sites.by_probe, sites.sized_blocks, sites.room, errors);
    assert_eq!(found(abreast), found(alone));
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
    let mut probes = selectors.map(FieldSelector::new);
    let Ok(program) = Program::compile(schema, &mut probes, false, 100) else { return };
    for field in schema.fields(&schema.root) {
        if let Ok(data_type) = arrow_type(schema, field.ty) {
            default_column(schema, field.ty, &data_type, field.default.as_ref());
        }
    }
    assert_abreast_is_one_by_one(&program, &[datum; 5]);
    let mut sites = program.sites(1, ROOM);
    if program.scan(0, datum, &mut sites).is_err() {
        return assert!((0..probes.len()).all(|probe| sites.of(probe).is_empty()));
    }
    for probe in &probes[2..] {
        hide(schema, &probe.selector, datum, &program);
    }
    for probe in 0..2 {
        let (mut edits, mut room) = (Edits::default(), ROOM);
        for site in sites.of(probe) {
            site.is_null(schema, datum);
            if let Ok(data_type) = arrow_type(schema, site.ty) {
                let mut builder = ColumnBuilder::new(&data_type, 1);
                let is_sound = match builder.append(schema, datum, site, &mut room) {
                    Err(Undecodable::OutOfMemory) => return,
                    read => read.is_ok(),
                };
                let column = builder.finish().expect("a value that has passed the scanner builds");
                assert_eq!((column.len(), column.data_type()), (1, &data_type));
                if is_sound {
                    edits.replace(datum, site, |out| encode(schema, site.ty, &column, 0, out)).ok();
                }
            }
        }
        edits.order(&sites);
        let mut edited = Vec::new();
        if edits.splice(0, datum, &mut edited) {
            assert_eq!(program.scan(0, &edited, &mut program.sites(1, ROOM)), Ok(()));
        }
    }
}

/// Lists and masks what a selector finds in a datum that has passed `program`.
fn hide(schema: &Schema, selector: &Selector, datum: &[u8], program: &Program) {
    let how = ScanOptions { validates: false, max_nesting: 100 };
    let Ok(scanner) = scanner(&Arc::new(schema.clone()), &mut [FieldSelector::new(selector.clone())], how) else {
        return;
    };
    let datums = [datum];
    let mut errors = RowErrors::new();
    let mut scan = scanner.scan(&datums, &[0], ROOM, &mut errors);
    scan.leaves(0, &[0], &mut |_| {});
    scan.mask(0, &[0], Some(&Crosses), &mut errors);
    let mut masked = Vec::new();
    if errors.is_empty() && scan.splice(0, &mut masked) {
        assert_eq!(program.scan(0, &masked, &mut program.sites(1, ROOM)), Ok(()));
    }
}
