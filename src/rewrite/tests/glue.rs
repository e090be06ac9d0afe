//! Glue's framing, on records that are built byte by byte. `tests/e2e` has Glue's own serializers.

use std::io::{Read, Write};

use super::library::Library;
use super::*;
use crate::engine::record::OwnedRecord;
use crate::framing::glue::{self, InflateError};

const AVRO: &str = r#"{"type": "record", "name": "Order",
    "fields": [{"name": "card", "type": "string"}, {"name": "note", "type": "string"}]}"#;
const JSON: &str = r#"{"type": "object", "properties": {"card": {"type": "string"}, "note": {"type": "string"}}}"#;
/// By name, its messages are Basket, Basket.LabelsEntry, Order and Till.
const PROTO: &str = r#"syntax = "proto3"; package shop;
    import "metadata/metadata.proto"; import "additionalTypes/decimal.proto";
    message Till { additionalTypes.Decimal cash = 1 [(metadata.metadata_key) = "k"]; }
    message Order { string card = 1; string note = 2; }
    message Basket { map<string, string> labels = 1; }"#;

const MASK: &str = "steps = [{ mask = { columns = ['card'] } }]";

/// An Avro order whose card zlib leaves no trace of.
const ORDER: &[u8] = b"\x204111411141114111\x02n";

fn plain(id: u8, rest: &[u8]) -> Vec<u8> {
    [&[3, 0], &[0; 15][..], &[id], rest].concat()
}

fn compressed(id: u8, rest: &[u8]) -> Vec<u8> {
    let mut encoder =
        flate2::write::ZlibEncoder::new([&[3, 5], &[0; 15][..], &[id]].concat(), flate2::Compression::best());
    encoder.write_all(rest).unwrap();
    encoder.finish().unwrap()
}

/// Returns the id, whether the rest was compressed, and the rest.
fn opened(bytes: Option<Vec<u8>>) -> (u8, bool, Vec<u8>) {
    let bytes = bytes.unwrap();
    let mut rest = bytes[18..].to_vec();
    if bytes[1] == 5 {
        rest.clear();
        flate2::read::ZlibDecoder::new(&bytes[18..]).read_to_end(&mut rest).unwrap();
    }
    (bytes[17], bytes[1] == 5, rest)
}

fn of(key: Option<Vec<u8>>, value: Vec<u8>) -> OwnedRecord {
    OwnedRecord { key, value: Some(value), ..OwnedRecord::default() }
}

/// Returns what each record becomes, or why it is bad. The schema has id 1, and one that is derived gets id 2.
fn run_all(schema: (Format, &str), keys: &str, records: &[OwnedRecord]) -> Vec<Result<OwnedRecord, String>> {
    let registry = "registry.glue = { region = 'unused', endpoint = 'http://unused' }";
    let toml = format!("{registry}\n{}{keys}", PIPELINE.replace("produce", "fetch"));
    let config = Config::parse(&toml, "test.toml", &Overrides::default()).unwrap();
    let pipelines = Pipelines::new(&config, &Metrics::default()).unwrap();
    let chain = pipelines.chain("app", Direction::Fetch, &"orders".into(), None).unwrap();
    let library = Library::default();
    library.add("orders", schema.0, schema.1);
    let acquired = [crate::wire::share::AcquiredRecords { first_offset: 0, last_offset: 99, delivery_count: 1 }].into();
    let batch = batch_of_records(records.iter().map(OwnedRecord::record).collect());
    let output = library.rewrite(&chain, batch, Mode::Share { acquired });
    let mut outcomes = vec![Err("dropped".to_owned()); records.len()];
    for (offset, record) in
        map_records(output.batch.as_ref(), |offset, record| (offset, OwnedRecord::new(record, None)))
    {
        outcomes[offset as usize] = Ok(record);
    }
    for blocked in output.blocked {
        let BlockReason::Bad(_, fault) = blocked.reason else { panic!("{blocked:?}") };
        outcomes[blocked.position as usize] = Err(fault.message.to_string());
    }
    outcomes
}

fn run(schema: (Format, &str), keys: &str, record: OwnedRecord) -> Result<OwnedRecord, String> {
    run_all(schema, keys, &[record]).remove(0)
}

#[test]
fn a_sample_of_glues_serializer_inflates_and_a_damaged_one_does_not() {
    let sample = hex::decode("030558a74bda2d874623b1d7e127800b5548789ce3303134340400022300d0").unwrap();
    let inflated = hex::decode("030058a74bda2d874623b1d7e127800b55480834313131").unwrap();
    assert_eq!(glue::inflate(&sample, inflated.len() - 1), Err(InflateError::TooLarge));
    assert_eq!(glue::inflate(&sample, inflated.len()), Ok(inflated));
    for length in glue::PREFIX_LEN..sample.len() {
        assert_eq!(glue::inflate(&sample[..length], 100), Err(InflateError::Damaged), "{length}");
    }
    assert_eq!(glue::inflate(&[&sample[..], b"4111"].concat(), 100), Err(InflateError::Damaged));
}

#[test]
fn each_value_keeps_its_compression_through_a_mask_and_a_drop() {
    type Datums = [&'static [u8]; 3];
    let formats: [(_, Datums); 3] = [
        ((Format::Avro, AVRO), [b"\x024\x02n", b"\x02*\x02n", b"\x024"]),
        ((Format::Json, JSON), [br#"{"card":"4","note":"n"}"#, br#"{"card":"*","note":"n"}"#, br#"{"card":"4"}"#]),
        ((Format::Protobuf, PROTO), [b"\x02\x0a\x014\x12\x01n", b"\x02\x0a\x01*\x12\x01n", b"\x00\x0a\x014"]),
    ];
    for (schema, [clear, masked, dropped]) in formats {
        let records = [compressed(1, clear), plain(1, clear), compressed(1, clear)].map(|value| of(None, value));
        let dropping = "steps = [{ validate = true }, { drop = ['note'] }]";
        for (keys, id, datum) in [(MASK, 1, masked), (dropping, 2, dropped)] {
            let values = run_all(schema, keys, &records).into_iter().map(|record| opened(record.unwrap().value));
            assert_eq!(Vec::from_iter(values), [true, false, true].map(|zlib| (id, zlib, datum.to_vec())));
        }
    }
}

#[test]
fn what_no_step_changes_keeps_its_bytes_and_plain_json_is_not_compressed() {
    let kept = of(Some(compressed(1, b"\x02k\x02n")), compressed(1, ORDER));
    let records = [kept.clone(), of(kept.key.clone(), compressed(1, b"\x00\x00"))];
    let filter = "input.key = 'registry'\nsteps = [{ filter = \"note = __key.note\" }]";
    assert_eq!(run_all((Format::Avro, AVRO), filter, &records), [Ok(kept.clone()), Err("dropped".to_owned())]);

    let json = run((Format::Avro, AVRO), "output.format = 'json'", kept).unwrap();
    assert_eq!(json.value.unwrap(), br#"{"card":"4111411141114111","note":"n"}"#);
}

#[test]
fn a_hidden_value_is_found_in_a_compressed_key_and_can_be_masked_there() {
    let record = of(Some(compressed(1, ORDER)), compressed(1, ORDER));
    assert!(run((Format::Avro, AVRO), MASK, record.clone()).unwrap_err().contains("is still in the key"));

    let both = "steps = [{ mask = { columns = ['card', '__key.card'] } }]";
    let masked = run((Format::Avro, AVRO), both, record).unwrap();
    assert_eq!(opened(masked.key), (1, false, b"\x20****************\x02n".to_vec()));

    let huge = of(Some(compressed(1, &[b'k'; glue::MAX_INFLATED_KEY])), plain(1, ORDER));
    assert!(run((Format::Avro, AVRO), MASK, huge.clone()).unwrap_err().contains("is still in the key"));
    assert!(run((Format::Avro, AVRO), both, huge).unwrap_err().contains("once it is inflated"));
}

#[test]
fn a_compressed_value_cannot_slip_past_a_guard() {
    let tagged = AVRO.replace(r#""name": "card","#, r#""name": "card", "confluent:tags": ["PII"],"#);
    let copying = "steps = [{ with_columns = { note = 'card' } }, { mask = { tags = ['PII'] } }]";
    let records = [plain(1, ORDER), compressed(1, ORDER)].map(|value| of(None, value));
    let outcomes = run_all((Format::Avro, &tagged), copying, &records);
    assert!(outcomes[0].as_ref().is_err_and(|why| why.contains("PII")), "{outcomes:?}");
    assert_eq!(outcomes[1], outcomes[0]);
}

#[test]
fn values_that_cannot_be_read_are_bad() {
    let mut damaged = compressed(1, b"\x02");
    damaged.pop();
    for (value, why) in [
        (damaged, "its zlib stream is damaged"),
        (vec![0, 0, 0, 0, 1, 0], "does not start with Glue's prefix"),
        (plain(9, b""), "does not know schema"),
        (plain(1, b""), "indexes are malformed"),
        (plain(1, b"\x01"), "no Protobuf message at the index"),
        (plain(1, b"\x04"), "no Protobuf message at the index"),
    ] {
        let error = run((Format::Protobuf, PROTO), MASK, of(None, value)).unwrap_err();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn a_value_that_inflates_beyond_the_budget_is_too_large() {
    let toml = format!("registry.glue = {{ region = 'unused', endpoint = 'http://unused' }}\n{PIPELINE}{MASK}");
    let config = Config::parse(&toml, "test.toml", &Overrides::default()).unwrap();
    let pipelines = Pipelines::new(&config, &Metrics::default()).unwrap();
    let chain = pipelines.chain("app", Direction::Produce, &"orders".into(), None).unwrap();
    let batch = batch_of(&[compressed(1, &vec![0; 2 * BUDGET.total])]);
    let acquired = [crate::wire::share::AcquiredRecords { first_offset: 0, last_offset: 0, delivery_count: 1 }].into();
    let result = numbered().rewrite_all(&chain, &[BatchInput::new(batch, 3, Mode::Share { acquired })]);
    assert!(matches!(result.outputs[..], [Err(crate::wire::batch::BatchError::TooLarge)]));
}
