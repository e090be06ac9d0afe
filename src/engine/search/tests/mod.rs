use arrow::datatypes::i256;

use super::*;
use crate::schema::SchemaRef;

fn text(text: &str) -> Scalar<'_> {
    Scalar::Text(text.as_bytes())
}

fn decimal(unscaled: i128, scale: u8) -> Scalar<'static> {
    Scalar::Decimal { unscaled: i256::from_i128(unscaled), scale }
}

fn is_in(value: Scalar, bytes: impl AsRef<[u8]>) -> bool {
    Needle::new("pin", value).is_in(bytes.as_ref())
}

#[test]
fn long_text_is_found_as_it_is_and_under_any_json_escaping() {
    for (value, haystack) in [
        ("kim@example.org", "user:kim@example.org:7"),
        ("kim@example.org", r#"{"to":"kim\u0040example.org"}"#),
        ("Zoë \"Z\" 😀/x", r#"{"n":"Zo\u00eb \"Z\" \ud83d\ude00\/x"}"#),
        ("a\\b \"quoted\"", r#"{"id":"{\"n\":\"a\\\\b \\\"quoted\\\"\"}"}"#),
        ("12345678", "id12345678"),
        ("12345678", "eu-000012345678/3"),
        ("4111111111111111", "2024011541111111111111117"),
    ] {
        assert!(is_in(text(value), haystack), "{value} in {haystack}");
        assert!(may_contain(haystack.as_bytes(), value.as_bytes()), "{value} in {haystack}");
    }
}

#[test]
fn a_part_of_a_longer_number_id_or_timestamp_does_not_match() {
    for (value, haystack) in [
        ("12345678", "1700012345678"),
        ("12345678", "00-4bf92f3512345678a3ce929d0e0e4736-00f067aa0ba902b7-01"),
        ("12345678", "abcd12345678"),
        ("12345678", "12345678-9abc-4def-8123-456789abcdef"),
        ("123456789", "2024-01-15T10:00:00.123456789Z"),
        ("2024-01-15", "2024-01-15T10:00:00Z"),
        ("10.0.0.1", "10.0.0.15"),
        ("0000000000000000", "00-0000000000000000a3ce929d0e0e4736-00f067aa0ba902b7-01"),
        ("customers", r#"{"schema":{"name":"shop.customers.Key","x":"}"},"payload":{"id":1}}"#),
    ] {
        assert!(!is_in(text(value), haystack), "{value} in {haystack}");
    }
}

#[test]
fn no_slice_of_a_random_trace_id_or_uuid_matches() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let trace = format!("00-{:032x}-{:016x}-01", rng.u128(1 << 127..), rng.u64(1 << 63..));
        let uuid = SchemaRef::Guid(rng.u128(..).to_be_bytes()).to_string();
        for haystack in [trace, uuid] {
            let slices = (8..=12).flat_map(|length| haystack.as_bytes().windows(length));
            for slice in slices.filter(|slice| !slice.contains(&b'-')) {
                assert!(!is_in(Scalar::Text(slice), &haystack), "{} in {haystack}", slice.escape_ascii());
            }
        }
    }
}

#[test]
fn long_numbers_are_found_in_their_usual_forms() {
    let number = 987_654_321_i64;
    for value in [Scalar::Integer(number.into()), text("987654321"), decimal(98_765_432_100, 2)] {
        assert!(is_in(value, "{\"n\":987654321}"));
        assert!(is_in(value, [b"t", &number.to_be_bytes()[..]].concat()));
        assert!(is_in(value, number.to_le_bytes()));
        assert!(is_in(value, (number as i32).to_be_bytes()));
        assert!(!is_in(value, [b"random", &(number as i32).to_be_bytes()[..]].concat()));
    }
    assert!(is_in(Scalar::Float(52.520_008_1), "lat=52.5200081"));
    assert!(is_in(Scalar::Float(123_456_789.5), "1.234567895E8"));
    assert!(is_in(Scalar::Float(52.520_008_1), 52.520_008_1_f64.to_be_bytes()));
    assert!(is_in(decimal(1_234_567_800, 4), "123456.7800"));
    assert!(is_in(decimal(12_345_678, 2), r#"{"pin":"ALxhTg=="}"#));
    assert!(is_in(Scalar::Bytes(b"\x01\x02\x03\x04\x05\x06\x07\x08"), r#"{"n":"AQIDBAUGBwg="}"#));
    assert!(is_in(text("00010203-0405-0607-0809-0a0b0c0d0e0f"), Vec::from_iter(0..16)));
}

#[test]
fn short_values_match_only_under_their_own_name() {
    for (value, haystack, expected) in [
        (text("1234"), "1234", false),
        (text("1234"), r#"{"id":1234}"#, false),
        (text("1234"), r#"{"spin":1234,"pin":12345}"#, false),
        (text("1234"), r#"{"a": {"pin" : 1234 }}"#, true),
        (text("Zoë"), r#"{"PIN":"Zo\u00eb"}"#, true),
        (Scalar::Integer(7), r#"{"pin":{"int":7}}"#, true),
        (Scalar::Integer(7), r#"{"pin":[1, 7.0]}"#, true),
        (Scalar::Integer(7), r#"{"pin":1,"n":7}"#, false),
        (Scalar::Integer(7), "Struct{id=1,pin=7}", true),
        (Scalar::Integer(7), r#"{"id":"{\"pin\": 7}"}"#, true),
        (Scalar::Boolean(true), r#"{"pin":true}"#, true),
        (Scalar::Boolean(true), r#"{"schema":{"pin":true},"payload":{"pin":false}}"#, false),
        (decimal(-5, 2), r#"{"pin":-0.05}"#, true),
    ] {
        assert_eq!(is_in(value, haystack), expected, "{value:?} in {haystack}");
    }
    let seven = Needle::new("pin", Scalar::Integer(7));
    for value in [&b"7"[..], b"\"7\"", &[0, 0, 0, 7], br#"{"schema":null,"payload":7}"#] {
        assert!(seven.is_header(b"Pin", value) && !seven.is_header(b"retries", value));
    }
    assert!(!seven.is_header(b"pin", b"77"));
}

#[test]
fn may_contain_misses_no_position() {
    for length in 8..70 {
        for start in 0..=length - 8 {
            let mut bytes = vec![b'.'; length];
            assert!(!may_contain(&bytes, b"abcdefgh"));
            bytes[start..start + 8].copy_from_slice(b"abcdefgh");
            assert!(may_contain(&bytes, b"abcdefgh"), "{start} of {length}");
        }
        for at in 0..length {
            let mut bytes = vec![b'.'; length];
            bytes[at] = b'\\';
            assert!(may_contain(&bytes, b"abcdefgh"), "{at} of {length}");
        }
    }
}

#[test]
fn no_bytes_make_the_search_panic() {
    let pieces =
        ["{", "}", "[", "\"", "\\", "\\u", "d83d", ":", ",", "=", "pin", "\"schema\"", "\"payload\"", "0", "é"];
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let haystack: String = (0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        for value in [text("kim@example.org"), text("7"), Scalar::Integer(i128::MIN), Scalar::Float(f64::NAN)] {
            assert!(!is_in(value, &haystack), "{haystack}");
        }
    }
}
