//! The oddities of the encoding, byte by byte.

use arrow::array::{Int64Array, StringArray};
use serde_json::{Value as Json, json};

use super::oracle::view_arrow;
use super::*;
use crate::codec::{Redact, RedactResult, Scalar};
use crate::schema::protobuf::tests::first_message;

fn proto3(fields: &str) -> Arc<Schema> {
    let imports = r#"import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";"#;
    first_message(&format!(
        r#"syntax = "proto3"; {imports} message M {{ {fields} }} message P {{ string a = 1; string b = 2; }}"#
    ))
}

fn proto2(fields: &str) -> Arc<Schema> {
    first_message(&format!(
        "message M {{ {fields} }} message P {{ required int32 a = 1; }} enum E {{ ONE = 1; TWO = 2; }}"
    ))
}

fn seen(schema: &Arc<Schema>, path: &str, datum: &[u8]) -> Json {
    view_arrow(&read(schema, path, datum).unwrap(), 0)
}

fn text(path: &str, value: Option<&str>) -> (Selector, ArrayRef) {
    (column(path), Arc::new(StringArray::from(vec![value])))
}

fn why<T: std::fmt::Debug>(outcome: Outcome<T>) -> String {
    outcome.unwrap_err().to_string()
}

#[test]
fn no_old_copy_of_a_field_stays() {
    // `a` twice, once more as a number and as a group, and an unknown field in between.
    let schema = proto3("string a = 1;");
    let datum = b"\x0a\x03old\x08\x07\x78\x81\x00\x0a\x01n\x0b\x0a\x01g\x0c";
    assert_eq!(seen(&schema, "a", datum), "n");
    assert_eq!(mask(&schema, any("a"), datum).unwrap(), b"\x78\x81\x00\x0a\x02xx");
    assert_eq!(write(&schema, &[text("a", Some("w"))], datum).unwrap(), b"\x78\x81\x00\x0a\x01w");
    assert_eq!(remove(&schema, any("a"), datum).unwrap(), b"\x78\x81\x00");
    assert_eq!(remove(&schema, Selector::Unselected(vec![pattern("a")]), datum).unwrap(), b"\x0a\x03old\x0a\x01n");
}

#[test]
fn the_pieces_of_a_message_merge_and_stay_where_they_are() {
    let schema = proto3("P p = 1; int32 n = 2;");
    let datum = b"\x0a\x03\x0a\x01a\x10\x01\x0a\x83\x00\x12\x01b";
    assert_eq!(seen(&schema, "p", datum), json!({ "a": "a", "b": "b" }));
    assert_eq!(mask(&schema, any("p.a"), datum).unwrap(), b"\x0a\x04\x0a\x02xx\x10\x01\x0a\x83\x00\x12\x01b");
    assert_eq!(write(&schema, &[text("p.b", Some("b"))], datum).unwrap(), datum);
    assert_eq!(write(&schema, &[text("p.a", None)], b"\x10\x01").unwrap(), b"\x10\x01");
    let long = "a".repeat(200);
    let grown = write(&schema, &[text("p.a", Some(&long)), text("p.b", Some("c"))], b"\x0a\x00").unwrap();
    assert_eq!(grown, [b"\x0a\xce\x01\x0a\xc8\x01", long.as_bytes(), b"\x12\x01c"].concat());
    assert_eq!(remove(&schema, any("p.a"), &grown).unwrap(), b"\x0a\x03\x12\x01c");
}

#[test]
fn a_oneofs_losers_never_come_back() {
    let schema = proto3("oneof o { P p = 1; string s = 2; string t = 3; }");
    let datum = b"\x0a\x03\x0a\x01a\x12\x01s\x0a\x03\x12\x01b";
    assert_eq!(seen(&schema, "", datum), json!({ "p": { "a": "", "b": "b" }, "s": null, "t": null }));
    assert_eq!(remove(&schema, any("p"), datum).unwrap(), b"");
    assert_eq!(mask(&schema, any("s"), datum).unwrap(), b"\x0a\x03\x12\x01b");
    assert_eq!(mask(&schema, any("t"), datum).unwrap(), datum);
    assert_eq!(write(&schema, &[text("t", Some(""))], datum).unwrap(), b"\x1a\x00");
    assert_eq!(write(&schema, &[text("p.a", Some("w")), text("t", Some(""))], datum).unwrap(), b"\x1a\x00");
    assert!(why(write(&schema, &[text("s", Some("")), text("t", Some(""))], datum)).contains("oneof"));
}

#[test]
fn map_entries_may_be_incomplete_repeated_or_backwards() {
    let schema = proto3("map<sint32, string> m = 1;");
    let datum = b"\x0a\x00\x0a\x05\x08\x01\x12\x01a\x0a\x08\x12\x01b\x08\x04\x08\x81\x00";
    assert_eq!(seen(&schema, "m", datum), json!({ "0": "", "-1": "b" }));
    assert_eq!(arrow::array::AsArray::as_map(&read(&schema, "m", datum).unwrap()).value_length(0), 2);
    assert_eq!(seen(&schema, "m", &mask(&schema, any("m"), datum).unwrap()), json!({ "0": "", "-1": "xx" }));
}

#[test]
fn absent_fields_read_as_zero_null_or_their_default() {
    let schema = proto3("int32 a = 1; optional int32 b = 2; google.protobuf.Int32Value c = 3; repeated bool d = 4;");
    assert_eq!(seen(&schema, "", b""), json!({ "a": "0", "b": null, "c": null, "d": [] }));
    assert_eq!(seen(&schema, "c", b"\x1a\x00"), "0");
    let schema =
        proto2(r#"optional bytes a = 1 [default = "\0\xff\n"]; optional E b = 2 [default = TWO]; optional E c = 3;"#);
    assert_eq!(seen(&schema, "", b""), json!({ "a": "00ff0a", "b": "TWO", "c": null }));
}

#[test]
fn an_unlisted_number_is_unknown_only_to_a_closed_enum() {
    let schema = proto2("optional E a = 1; repeated E b = 2; map<bool, E> c = 3;");
    let datum = b"\x08\x02\x08\x09\x12\x02\x09\x02\x1a\x02\x10\x09\x1a\x02\x08\x01";
    assert_eq!(seen(&schema, "", datum), json!({ "a": "TWO", "b": ["TWO"], "c": { "true": "ONE" } }));
    assert_eq!(mask(&schema, any("[ab]"), &datum[..8]).unwrap(), b"\x08\x01\x12\x01\x01");
    assert!(why(write(&schema, &[text("a", Some("9"))], b"")).contains("symbols"));
    let schema = proto3("enum E { ZERO = 0; } E a = 1;");
    assert_eq!(seen(&schema, "a", b"\x08\x09"), "9");
    assert_eq!(write(&schema, &[text("a", Some("9"))], b"").unwrap(), b"\x08\x09");
}

#[test]
fn a_digest_replaces_an_implicit_empty_string_too() {
    struct Digest;
    impl Redact for Digest {
        fn text(&self, _: &str, out: &mut Vec<u8>) -> RedactResult {
            out.push(b'#');
            Ok(())
        }
        fn bytes(&self, _: &[u8], _: &mut Vec<u8>) -> RedactResult {
            Ok(())
        }
        fn may_zero(&self) -> RedactResult {
            Ok(())
        }
    }
    let schema = proto3("string a = 1; optional string b = 2; P p = 3;");
    let all = [Selector::Except(Vec::new())];
    let masked = run(&schema, &all, LENIENT, b"\x1a\x00", |scan, errors| scan.mask(0, &[1], Some(&Digest), errors));
    assert_eq!(seen(&schema, "", &masked.unwrap()), json!({ "a": "#", "b": null, "p": { "a": "#", "b": "#" } }));
}

#[test]
fn a_mask_to_null_removes_the_field() {
    let schema = proto2("optional string a = 1; required string b = 2;");
    let null = |path| {
        run(&schema, &[any(path)], LENIENT, b"\x0a\x01a\x12\x01b", |scan, errors| scan.mask(0, &[1], None, errors))
    };
    assert_eq!(null("a").unwrap(), b"\x12\x01b");
    assert!(why(null("b")).contains("required"));
}

#[test]
fn values_that_do_not_fit_are_refused() {
    let schema = proto3("uint32 a = 1; string b = 2; google.protobuf.Timestamp at = 3;");
    assert!(why(write(&schema, &[(column("a"), Arc::new(Int64Array::from(vec![-1])))], b"")).contains("range"));
    assert!(why(write(&schema, &[text("b", None)], b"")).contains("not nullable"));
    assert!(why(read(&schema, "at", b"\x1a\x07\x08\xff\xff\xff\xff\xff\x07")).contains("timestamp"));
    assert!(why(read(&schema, "b", b"\x12\x01\xff")).contains("UTF-8"));
    assert!(why(mask(&schema, any("b"), b"\x12\x01\xff")).contains("UTF-8"));
}

#[test]
fn malformed_fields_are_refused() {
    let schema = proto3("");
    let padded_tag = b"\x88\x80\x80\x80\x80\x00\x01";
    let huge_length = b"\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    for datum in [
        &b"\x00\x00"[..],
        b"\x0e",
        b"\x0f",
        b"\x0c",
        b"\x0b",
        b"\x0b\x14",
        b"\x08",
        b"\x0d123",
        padded_tag,
        huge_length,
    ] {
        assert!(read(&schema, "", datum).is_err(), "{datum:x?}");
    }
}

#[test]
fn only_validation_looks_inside_what_no_selector_enters() {
    let schema = proto2("optional P p = 1; optional string s = 2; repeated fixed32 f = 3; optional int32 n = 4;");
    for (datum, reason) in [
        (&b"\x0a\x01\x08"[..], "too early"),
        (b"\x12\x01\xff", "UTF-8"),
        (b"\x1a\x01\x00", "too early"),
        (b"\x0a\x00", "required"),
    ] {
        assert_eq!(seen(&schema, "n", datum), Json::Null);
        assert!(why(validate(&schema, datum)).contains(reason));
    }
    assert_eq!(validate(&schema, b"\x0a\x00\x0a\x02\x08\x01"), Ok(()));
    assert!(mask(&schema, any("p.a"), b"\x0a\x01\x08").is_err());
}

#[test]
fn nesting_is_bounded() {
    let schema = proto2("optional M inner = 1; optional string a = 2; repeated P p = 3;");
    let options = |validates| ScanOptions { validates, max_nesting: 500 };
    for (depth, fits) in [(500, true), (501, false)] {
        let wrap = |inner: Vec<u8>, _| {
            let mut outer = vec![0x0a];
            crate::wire::varint::write_unsigned(&mut outer, inner.len() as u64);
            [outer, inner].concat()
        };
        let datum = (0..depth).fold(b"\x12\x01a".to_vec(), wrap);
        let masked = run(&schema, &[any("**.a")], options(false), &datum, |scan, errors| {
            scan.mask(0, &[1], Some(&Crosses), errors)
        });
        assert_eq!(masked.ok(), fits.then(|| (0..depth).fold(b"\x12\x02xx".to_vec(), wrap)));
        assert_eq!(run(&schema, &[], options(true), &datum, |_, _| {}).is_ok(), fits);
        let groups = [vec![0x7b; depth], vec![0x7c; depth]].concat();
        assert_eq!(run(&schema, &[], options(false), &groups, |_, _| {}).is_ok(), fits);
    }
}

#[test]
fn the_budget_is_respected() {
    let many = b"\x0a\x00".repeat(BUDGET / 16);
    let schema = proto3("repeated P p = 1;");
    assert_eq!(read(&schema, "p", &many).unwrap_err(), CodecError::OutOfMemory);
    assert_eq!(mask(&schema, any("p"), &many).unwrap_err(), CodecError::OutOfMemory);
    let schema = proto2(&format!(
        "repeated group G = 1 {{ optional string a = 1 [default = '{}']; }}",
        "a".repeat(BUDGET / 100)
    ));
    assert_eq!(read(&schema, "g", &b"\x0b\x0c".repeat(200)).unwrap_err(), CodecError::OutOfMemory);
}

#[test]
fn selectors_learn_what_they_match() {
    let schema = proto3("P p = 1; map<string, P> m = 2;");
    let mut selectors = [column("p"), any("*.a"), any("p.c"), any("m.c")].map(FieldSelector::new);
    scanner(&schema, &mut selectors, LENIENT).unwrap();
    assert_eq!(selectors[0].overlaps, [1, 2].into());
    assert_eq!(selectors.each_ref().map(|selector| selector.awaited().count()), [0, 0, 1, 1]);
    assert_eq!(selectors.map(|selector| selector.unmatched().count()), [0, 0, 1, 0]);
}

#[test]
fn leaves_and_counts_cover_all_that_is_selected() {
    let schema = proto3(
        "string a = 1; P p = 2; repeated sint32 n = 3; map<int32, string> m = 4; \
         google.protobuf.Timestamp t = 5; google.protobuf.StringValue w = 6; string other = 7;",
    );
    let datum = b"\x0a\x01x\x12\x06\x0a\x01y\x12\x01z\x1a\x02\x01\x04\x22\x05\x08\x07\x12\x01v\
                  \x2a\x04\x08\x01\x10\x02\x32\x03\x0a\x01w\x3a\x01o";
    let paths = ["a", "p", "p.b", "[nmtw]", "absent"].map(pattern).into();
    let selector = Selector::Any { paths, tags: Vec::new(), optional: true };
    let mut leaves = Vec::new();
    let mut counts = [0; 5];
    run(&schema, &[selector], LENIENT, datum, |scan, _| {
        scan.leaves(0, &[0, 1], &mut |leaf| leaves.push(format!("{} {} {:?}", leaf.row, leaf.name, leaf.value)));
        scan.count_found(0, &[0, 1, 2], &mut counts);
    })
    .unwrap();
    let expected = [
        ("a", Scalar::Text(b"x")),
        ("a", Scalar::Text(b"y")),
        ("b", Scalar::Text(b"z")),
        ("n", Scalar::Integer(-1)),
        ("n", Scalar::Integer(2)),
        ("7", Scalar::Text(b"v")),
        ("t", Scalar::Integer(1_000_000_002)),
        ("w", Scalar::Text(b"w")),
    ];
    assert_eq!(leaves, expected.map(|(name, value)| format!("1 {name} {value:?}")));
    assert_eq!(counts, [2, 2, 2, 8, 0]);
}
