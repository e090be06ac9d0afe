//! Apicurio's framings, on records that are built byte by byte as its serializers write them.

use super::library::Library;
use super::*;
use crate::engine::record::OwnedRecord;

const AVRO: &str = r#"{"type": "record", "name": "Order",
    "fields": [{"name": "card", "type": "string"}, {"name": "note", "type": "string"}]}"#;
const JSON: &str = r#"{"type": "object", "properties": {"card": {"type": "string"}, "note": {"type": "string"}}}"#;
const PROTO: &str = "syntax = 'proto3'; package shop;
    message Other { string note = 1; string card = 2; map<string, string> map = 3;
        message Inner { string card = 1; } message Twin { string card = 2; } }
    message Order { string card = 1; string note = 2; message Twin { string card = 1; } }";

const MASK: &str = "steps = [{ mask = { columns = ['card'] } }]";
const DROP: &str = "steps = [{ drop = ['note'] }]";

const HEADER: &str = "framing = 'apicurio-header'";
const ORDER_REF: &[u8] = b"\x07\x0a\x05Order";

const GLOBAL_ID: &str = "apicurio.value.globalId";
const ENCODING: &str = "apicurio.value.encoding";
const CLASS: &str = "apicurio.value.msgType";
const MESSAGE: &str = "apicurio.protobuf.type";

const ONE: &[u8] = &1u64.to_be_bytes();
const TWO: &[u8] = &2u64.to_be_bytes();

fn of(value: &[&[u8]], headers: &[(&str, &[u8])]) -> OwnedRecord {
    let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_bytes(), Some(*value))).collect();
    OwnedRecord { value: Some(value.concat()), ..OwnedRecord::default() }.with_headers(&headers)
}

fn config(registry: &str, keys: &str) -> Config {
    let toml = format!("registry = {{ url = 'http://r', {registry} }}\n{}{keys}", PIPELINE.replace("produce", "fetch"));
    Config::parse(&toml, "test.toml", &Overrides::default()).unwrap()
}

/// Returns what a record becomes, or why it is bad. The schema has id 1, and one that is derived gets id 2.
fn run(registry: &str, schema: (Format, &str), keys: &str, record: &OwnedRecord) -> Result<OwnedRecord, String> {
    let pipelines = Pipelines::new(&config(registry, keys), &Metrics::default()).unwrap();
    let chain = pipelines.chain("app", Direction::Fetch, &"orders".into(), None).unwrap();
    let acquired = [crate::wire::share::AcquiredRecords { first_offset: 0, last_offset: 0, delivery_count: 1 }].into();
    let batch = batch_of_records(vec![record.record()]);
    let mut output = Library::of(&[schema]).rewrite(&chain, batch, Mode::Share { acquired });
    match output.blocked.pop().map(|blocked| blocked.reason) {
        Some(BlockReason::Bad(_, fault)) => Err(fault.message.to_string()),
        _ => Ok(map_records(output.batch.as_ref(), |_, record| OwnedRecord::new(record, None)).remove(0)),
    }
}

#[test]
fn a_prefix_of_either_width_is_kept_by_a_mask_and_renewed_by_a_drop() {
    type Datums = [&'static [u8]; 3];
    let formats: [(_, &[u8], Datums); 3] = [
        ((Format::Avro, AVRO), b"", [b"\x024\x02n", b"\x02*\x02n", b"\x024"]),
        ((Format::Json, JSON), b"", [br#"{"card":"4","note":"n"}"#, br#"{"card":"*","note":"n"}"#, br#"{"card":"4"}"#]),
        ((Format::Protobuf, PROTO), ORDER_REF, [b"\x0a\x014\x12\x01n", b"\x0a\x01*\x12\x01n", b"\x0a\x014"]),
    ];
    for (registry, unused) in [("framing = 'apicurio-8-byte'", 0), ("framing = 'apicurio-4-byte'", 4)] {
        for (schema, name, [clear, masked, dropped]) in formats {
            let record = |id: &[u8], datum| of(&[&[0], &id[unused..], name, datum], &[]);
            assert_eq!(run(registry, schema, MASK, &record(ONE, clear)), Ok(record(ONE, masked)));
            assert_eq!(run(registry, schema, DROP, &record(ONE, clear)), Ok(record(TWO, dropped)));
        }
    }
}

#[test]
fn a_derived_schema_replaces_the_id_in_the_header() {
    for (registry, id) in
        [(HEADER, GLOBAL_ID), ("framing = 'apicurio-header', use_id = 'contentId'", "apicurio.value.contentId")]
    {
        let record = |number, datum| of(&[datum], &[("trace", b"t"), (id, number), (ENCODING, b"BINARY")]);
        let clear = record(ONE, b"\x024\x02n");
        assert_eq!(run(registry, (Format::Avro, AVRO), MASK, &clear), Ok(record(ONE, b"\x02*\x02n")));
        assert_eq!(run(registry, (Format::Avro, AVRO), DROP, &clear), Ok(record(TWO, b"\x024")));
    }
}

#[test]
fn the_last_header_counts_and_a_prefix_serves_where_there_is_none() {
    let written = of(&[b"\x024"], &[(GLOBAL_ID, TWO), (ENCODING, b"BINARY")]);
    let copied = of(&[b"\x024\x02n"], &[(GLOBAL_ID, &9u64.to_be_bytes()), (GLOBAL_ID, ONE)]);
    for record in [copied, of(&[&[0], ONE, b"\x024\x02n"], &[])] {
        assert_eq!(run(HEADER, (Format::Avro, AVRO), DROP, &record), Ok(written.clone()));
    }
}

#[test]
fn protobuf_beside_headers_keeps_the_layout_of_either_version() {
    for name in [b"", ORDER_REF] {
        let record = |id, datum| of(&[name, datum], &[(CLASS, b"shop.Order"), (GLOBAL_ID, id), (MESSAGE, b"Order")]);
        let clear = record(ONE, b"\x0a\x014\x12\x01n");
        assert_eq!(run(HEADER, (Format::Protobuf, PROTO), MASK, &clear), Ok(record(ONE, b"\x0a\x01*\x12\x01n")));
        assert_eq!(run(HEADER, (Format::Protobuf, PROTO), DROP, &clear), Ok(record(TWO, b"\x0a\x014")));
    }
}

#[test]
fn a_conversion_leaves_no_header_of_the_old_format() {
    let clear = of(&[b"\x0a\x014"], &[(GLOBAL_ID, ONE), (CLASS, b"shop.Order"), (MESSAGE, b"Order")]);
    let to = |format| run(HEADER, (Format::Protobuf, PROTO), &format!("output.format = '{format}'"), &clear);
    let json = br#"{"card":"4","note":""}"#;
    assert_eq!(to("avro"), Ok(of(&[b"\x024\x00"], &[(GLOBAL_ID, TWO), (ENCODING, b"BINARY")])));
    assert_eq!(to("json-schema"), Ok(of(&[json], &[(GLOBAL_ID, TWO)])));
    assert_eq!(to("json"), Ok(of(&[json], &[])));
}

#[test]
fn a_nested_message_is_found_if_its_name_is_its_own() {
    let named = |name: &str, datum| of(&[datum], &[(GLOBAL_ID, ONE), (MESSAGE, name.as_bytes())]);
    let masked = |name| run(HEADER, (Format::Protobuf, PROTO), MASK, &named(name, b"\x0a\x014"));
    assert_eq!(masked("Inner"), Ok(named("Inner", b"\x0a\x01*")));
    for name in ["Twin", "Absent"] {
        assert!(masked(name).unwrap_err().contains("no Protobuf message of the name that it gives, or several"));
    }
}

#[test]
fn steps_on_all_headers_spare_those_that_name_a_schema_and_keys_are_read_by_them() {
    let own: [(&str, &[u8]); 3] = [("apicurio.key.globalId", ONE), (GLOBAL_ID, ONE), (ENCODING, b"BINARY")];
    let keyed = |key: &[u8], more: &[_]| OwnedRecord { key: Some(key.into()), ..of(&[b"v"], &[&own, more].concat()) };
    let clear = keyed(b"\x024\x02n", &[("user", b"ann")]);
    let after = |step| run(HEADER, (Format::Avro, AVRO), &format!("steps = [{{ {step} }}]"), &clear);
    assert_eq!(after("select_headers = []"), Ok(keyed(b"\x024\x02n", &[])));
    assert_eq!(after("drop = ['__headers.*']"), Ok(keyed(b"\x024\x02n", &[])));
    let masked = keyed(b"\x02*\x02n", &[("user", b"***")]);
    assert_eq!(after("mask = { columns = ['__headers.*', '__key.card'] }"), Ok(masked));
}

#[test]
fn only_the_framing_that_reads_a_header_protects_it() {
    let record = of(&[b"v"], &[(GLOBAL_ID, ONE)]);
    let confluent = "framing = 'confluent'";
    assert_eq!(
        run(confluent, (Format::Avro, AVRO), "steps = [{ select_headers = [] }]", &record),
        Ok(of(&[b"v"], &[]))
    );
    for step in ["set_headers = { 'apicurio.value.globalId' = '1' }", "drop = ['__headers.apicurio.key.encoding']"] {
        let build =
            |registry| Pipelines::new(&config(registry, &format!("steps = [{{ {step} }}]")), &Metrics::default());
        assert!(build(confluent).is_ok());
        assert!(build(HEADER).err().unwrap().to_string().contains("says how the record is decoded"));
    }
}

#[test]
fn a_record_in_another_framing_is_bad_and_the_message_says_why() {
    let datum = &b"\x024\x02n"[..];
    let cases = [
        ("framing = 'confluent'", of(&[&[0], ONE, datum], &[]), "if ids have 8 bytes, set registry.framing"),
        ("framing = 'apicurio-8-byte'", of(&[&[0], &ONE[4..], datum], &[]), "too large to be one of 8 bytes"),
        ("framing = 'apicurio-8-byte'", of(&[datum], &[(GLOBAL_ID, ONE)]), "no schema id in the place"),
        (HEADER, of(&[datum], &[(GLOBAL_ID, &ONE[4..])]), "header is malformed"),
        (HEADER, of(&[datum], &[(GLOBAL_ID, &[1; 8])]), "header is malformed"),
        (HEADER, of(&[datum], &[(GLOBAL_ID, ONE), ("apicurio.value.contentId", ONE)]), "registry.use_id"),
        (HEADER, of(&[datum], &[("apicurio.value.artifactId", b"orders")]), "not by an id"),
        (HEADER, of(&[b"{}"], &[(GLOBAL_ID, ONE), (ENCODING, b"JSON")]), "Avro written as JSON"),
    ];
    for (registry, record, why) in cases {
        let message = run(registry, (Format::Avro, AVRO), MASK, &record).unwrap_err();
        assert!(message.contains(why), "{message}");
    }
    for cut in 0..ORDER_REF.len() {
        let record = of(&[&ORDER_REF[..cut]], &[(GLOBAL_ID, ONE)]);
        assert!(run(HEADER, (Format::Protobuf, PROTO), MASK, &record).unwrap_err().contains("nor a `Ref`"));
    }
}
