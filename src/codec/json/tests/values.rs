//! Reading, writing and validating values.

use arrow::array::{AsArray, Date32Array, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Date32Type};
use arrow::util::display::array_value_to_string;
use serde_json::json;

use super::*;

/// Returns how a value of an Avro type is written after it has been read.
fn rewritten(ty: &Value, value: &str) -> Option<String> {
    column(&foreign(json!([{ "name": "a", "type": ty }])), "a", &format!(r#"{{"a":{value}}}"#)).ok().map(json_of)
}

#[track_caller]
fn assert_reads(ty: Value, taken: &[(&str, &str)], refused: &[&str]) {
    for (value, expected) in taken.iter() {
        assert_eq!(rewritten(&ty, value).as_deref(), Some(*expected), "{value}");
    }
    for value in refused.iter() {
        assert_eq!(rewritten(&ty, value), None, "{value}");
    }
}

#[test]
fn numbers_are_exact_or_refused() {
    let whole =
        [("1.0", "1"), ("-12e2", "-1200"), ("0e99999999999", "0"), ("9223372036854775807.00", "9223372036854775807")];
    assert_reads(
        json!("long"),
        &whole,
        &["1.5", "9223372036854775808", "1e19", "1e2000000000", "1e-1", "\"1\"", "true", "[]"],
    );
    assert_reads(json!("int"), &[("-2147483648", "-2147483648")], &["2147483648"]);
    assert_reads(json!("float"), &[("0.1", "0.1")], &["1e39"]);
    assert_reads(json!("double"), &[("3", "3.0")], &["1e999"]);
    let decimal = json!({ "type": "bytes", "logicalType": "decimal", "precision": 22, "scale": 2 });
    let exact = [
        ("-0.05", "-0.05"),
        ("\"1.5\"", "1.50"),
        ("12345678901234567890.120", "12345678901234567890.12"),
        ("0", "0.00"),
    ];
    assert_reads(decimal, &exact, &["0.001", "1e20", "\"1.5 \"", "\"\""]);
}

#[test]
fn times_are_text_or_counts_of_their_unit() {
    let logical = |base: &str, name: &str| json!({ "type": base, "logicalType": name });
    let instants = [
        ("1500", r#""1970-01-01T00:00:01.500Z""#),
        (r#""1969-12-31t23:59:59.9999z""#, r#""1969-12-31T23:59:59.999Z""#),
        (r#""2024-02-29T01:00:00+02:30""#, r#""2024-02-28T22:30:00Z""#),
    ];
    assert_reads(
        logical("long", "timestamp-millis"),
        &instants,
        &[r#""2023-02-29T00:00:00Z""#, r#""2024-01-01T00:00:00""#],
    );
    assert_reads(logical("long", "timestamp-nanos"), &[], &[r#""9999-01-01T00:00:00Z""#]);
    let local = r#""2024-01-01T00:00:00.000001""#;
    assert_reads(logical("long", "local-timestamp-micros"), &[(local, local)], &[r#""2024-01-01T00:00:00Z""#]);
    assert_reads(
        logical("int", "time-millis"),
        &[(r#""23:59:59.25""#, r#""23:59:59.250""#)],
        &[r#""24:00:00""#, r#""01:00:00.""#],
    );
    assert_reads(logical("int", "date"), &[("-1", r#""1969-12-31""#)], &[r#""2024-13-01""#, r#""2024-01-00""#]);
    assert_eq!(
        json_of(Arc::new(TimestampMicrosecondArray::from(vec![i64::MAX]))),
        r#""+294247-01-10T04:00:54.775807""#
    );
}

#[test]
fn a_timestamp_may_have_any_form_of_iso_8601() {
    let ty = json!({ "type": "long", "logicalType": "timestamp-millis" });
    let read = |text: &str| rewritten(&ty, &json!(text).to_string());
    let same = [
        "2026-03-01T01:00:00+0100",
        "2026-03-01T01:00:00,000+01",
        "2026-03-01T01:00+01:00[Europe/Paris]",
        "2026-03-01T00:19:32+00:19:32",
        "2026-02-28T23\u{2212}01",
        "2026-02-28T24:00Z",
        "20260301T053000+0530",
        "2026-03-01 01:00:00 +0100",
        "+002026-03-01 00:00:00 UTC",
    ];
    for text in same {
        assert_eq!(read(text).as_deref(), Some(r#""2026-03-01T00:00:00Z""#), "{text}");
    }
    for text in ["0000-02-29T00:00:00Z", "+10000-01-01T00:00:00Z", "-292275055-05-16T16:47:04.192Z"] {
        assert_eq!(read(text), Some(json!(text).to_string()));
    }
    for time in ["12:00+1", "12:00+24", "12:00+01:", "12:00+01:60", "12:3Z", "12:30.5Z", "24:01Z", "12:00Z[", "Z"] {
        assert_eq!(read(&format!("2026-03-01T{time}")), None, "{time}");
    }
    assert_eq!(read("+999999999999-01-01T00:00:00Z"), None);
}

#[test]
fn the_calendar_is_arrows() {
    let schema = foreign(json!([{ "name": "a", "type": { "type": "int", "logicalType": "date" } }]));
    for days in (-719_528..=2_932_896).step_by(3571).chain(10_950..11_030) {
        let date = Date32Array::from(vec![days]);
        let text = format!("\"{}\"", array_value_to_string(&date, 0).unwrap());
        assert_eq!(json_of(Arc::new(date)), text);
        assert_eq!(
            column(&schema, "a", &format!(r#"{{"a":{text}}}"#)).unwrap().as_primitive::<Date32Type>().value(0),
            days
        );
    }
}

#[test]
fn a_union_takes_the_nearest_branch() {
    let record = |name: &str, field: &str| json!({ "type": "record", "name": name, "fields": [{ "name": field, "type": "int" }] });
    let union = json!(["double", "long", "bytes", "string", record("A", "a"), record("B", "b")]);
    for (value, branch) in [("1", "long"), ("1.5", "double"), ("\"AQID\"", "string"), (r#"{"b":1}"#, "B")] {
        let read: Value = serde_json::from_str(&rewritten(&union, value).unwrap()).unwrap();
        assert_eq!(read[branch].to_string(), value);
    }
    assert_eq!(rewritten(&union, "true"), None);
}

#[test]
fn an_absent_key_reads_as_its_default_and_the_last_key_wins() {
    let inner = json!({ "type": "record", "name": "Inner", "fields": [{ "name": "n", "type": "int", "default": 1 }] });
    let schema = foreign(json!([
        { "name": "inner", "type": ["null", inner], "default": { "n": 2 }, "aliases": ["old"] },
        { "name": "blob", "type": "bytes", "default": "\u{ff}" },
        { "name": "price", "type": { "type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2 }, "default": "\u{ff}" },
        { "name": "invalid", "type": "string", "default": 5 },
    ]));
    let datums = [
        ("{}", "2"),
        (r#"{"inner":{"n":3},"inner":{}}"#, "1"),
        (r#"{"inner":{"n":3},"old":null}"#, "null"),
        (r#"{"old":{"n":3,"n":4}}"#, "4"),
    ];
    for (datum, expected) in datums {
        assert_eq!(column(&schema, "inner.n", datum).map(json_of).unwrap(), expected);
    }
    assert_eq!(
        column(&schema, "", "{}").map(json_of).unwrap(),
        r#"{"inner":{"n":2},"blob":"/w==","price":-0.01,"invalid":null}"#
    );
    assert!(column(&schema, "inner.n", r#"{"inner":[]}"#).is_err());
    assert!(column(&schema, "blob", r#"{"inner":[]}"#).is_ok());
}

#[test]
fn a_bare_value_is_its_own_datum() {
    let schema = native(&json!({ "type": "array", "items": { "type": "string" } }));
    assert_eq!(encoded(&schema, &column(&schema, "", r#"[ "a" ]"#).unwrap()).unwrap(), r#"["a"]"#);
    assert_eq!(masked(&schema, any("value"), r#"["a"]"#).unwrap(), r#"["xx"]"#);
}

#[test]
fn free_form_values_have_the_types_of_their_own_rows() {
    let list = |item| DataType::new_list(item, true);
    let mut mixed = arrow::datatypes::Field::new_list_field(DataType::Utf8, true);
    weir_sql::Mark::Json.set_on(&mut mixed);
    let expected = [
        ("null", DataType::Null, "null"),
        ("-0", DataType::Int64, "0"),
        ("1.0", DataType::Float64, "1.0"),
        ("9223372036854775808", DataType::Decimal128(38, 0), "9223372036854775808"),
        ("\"\\u0041\"", DataType::Utf8, "\"A\""),
        ("[]", list(DataType::Null), "[]"),
        ("[1,null,2.5]", list(DataType::Float64), "[1.0,null,2.5]"),
        ("[1,\"a\",[ ]]", DataType::List(mixed.into()), r#"[1,"a",[ ]]"#),
    ];
    let datums: Vec<_> = expected.iter().map(|(value, ..)| format!(r#"{{"a":{value}}}"#)).collect();
    let datums = Vec::from_iter(datums.iter().map(String::as_bytes));
    let rows = Vec::from_iter(0..8);
    let scanner = scanner(&schemaless(), &mut [FieldSelector::new(Selector::FreeForm(pattern("a")))], LENIENT).unwrap();
    let mixed = scanner.scan(&datums, &rows, BUDGET, &mut Vec::new()).free_form(0, &rows, &mut Vec::new()).unwrap();
    for (pick, (_, data_type, text)) in mixed.array_indexes.iter().zip(expected) {
        let array = mixed.arrays[*pick as usize].clone();
        assert_eq!((array.data_type().clone(), json_of(array)), (data_type, text.to_owned()));
    }
    let read = |value: &str| free_form(&schemaless(), "a", &format!(r#"{{"a":{value}}}"#)).map(json_of);
    assert_eq!(read(r#"[{"b":"","b":1},{"c":{}}]"#).unwrap(), r#"[{"b":1,"c":null},{"b":null,"c":{}}]"#);
    assert!(read(&"9".repeat(39)).is_err() && read(&["[".repeat(40), "]".repeat(40)].concat()).is_err());
}

#[test]
fn only_json_passes() {
    let refused =
        ["", "{} {}", "01", "1.", "nan", "[1,]", r#"{"a":1,}"#, r#""\ud80""#, r#""\x""#, "\"\t\"", "1\u{feff}", "nul"];
    for datum in refused.iter() {
        assert!(verdict(&schemaless(), LENIENT, datum).is_err(), "{datum}");
    }
    assert_eq!(verdict(&schemaless(), LENIENT, b"{\"\xff\":1}"), Err("it is not UTF-8".to_owned()));
    assert_eq!(verdict(&schemaless(), STRICT, "1e999"), Ok(()));
}

#[test]
fn the_deepest_value_that_is_allowed_fits_the_stack() {
    let nested = |depth: usize| [r#"{"a":"#.repeat(depth), "1".to_owned(), "}".repeat(depth)].concat();
    assert!(
        verdict(&schemaless(), LENIENT, nested(100)).is_ok() && verdict(&schemaless(), LENIENT, nested(101)).is_err()
    );
    let mut selectors = [any("**.b"), any("a")].map(FieldSelector::new);
    let scanner = scanner(&schemaless(), &mut selectors, ScanOptions { max_nesting: 500, ..LENIENT }).unwrap();
    let mut errors = RowErrors::new();
    scanner.scan(&[nested(500).as_bytes()], &[0], BUDGET, &mut errors).mask(1, &[0], Some(&Crosses), &mut errors);
    assert_eq!(errors, []);
    for links in [1, 3, 29] {
        let innermost = json!({ "type": "object", "properties": { "a": { "$ref": "#" } } });
        let schema = native(&(0..links).fold(innermost, |inner, _| json!({ "anyOf": [inner, false] })));
        for depth in (1..=100).step_by(5) {
            assert!(verdict(&schema, STRICT, nested(depth)).is_err());
        }
    }
}

#[test]
fn validation_names_the_rule_and_nothing_of_the_value() {
    let schema =
        native(&json!({ "properties": { "a": { "maxLength": 1 } }, "additionalProperties": { "type": "null" } }));
    let broken = |keyword, at| Err(format!("it breaks `{keyword}` at #{at}/{keyword} of its JSON Schema"));
    assert_eq!(verdict(&schema, STRICT, r#"{"a":"secret"}"#), broken("maxLength", "/properties/a"));
    assert_eq!(verdict(&schema, STRICT, r#"{"secret":1}"#), broken("type", "/additionalProperties"));
    assert_eq!(verdict(&schema, LENIENT, r#"{"secret":1}"#), Ok(()));
    let backtracking = native(&json!({ "pattern": "^(?=a)(a+)+\\1$" }));
    assert!(verdict(&backtracking, STRICT, format!("\"{}b\"", "a".repeat(64))).is_err());
    let schema = foreign(json!([{ "name": "a", "type": { "type": "enum", "name": "A", "symbols": ["B"] } }]));
    assert_eq!(verdict(&schema, STRICT, r#"{"a":"B","other":1}"#), Ok(()));
    assert_eq!(
        verdict(&schema, STRICT, "{}").unwrap_err(),
        "in `a`, a value that the schema requires is null or absent"
    );
    assert!(verdict(&schema, STRICT, r#"{"a":"C"}"#).is_err());
}
