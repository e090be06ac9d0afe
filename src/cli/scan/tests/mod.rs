use std::collections::HashSet;

use fastrand::Rng;

use super::decode::{Decoded, Document, Encoding};
use super::detect::Kind::{self, *};
use super::names::Names;
use super::{findings, leaves};
use crate::testing::json::Json;

/// Returns the columns and kinds that are found in values of plain JSON.
fn scan(values: impl IntoIterator<Item = String>) -> Vec<(String, Kind)> {
    let record = |value: String| {
        let value = Document { json: Json::parse(&value).unwrap(), encoding: Encoding::Json, is_declared: false };
        Decoded { value: Some(value), ..Decoded::default() }
    };
    let records: Vec<_> = values.into_iter().map(record).collect();
    let names = Names::infer(&records, HashSet::new());
    let leaves: Vec<_> = records.iter().map(|record| leaves::list(record, &names)).collect();
    let counts = findings::count(&findings::search(&leaves));
    counts.into_keys().map(|(location, kind)| (location.pattern(), kind)).collect()
}

fn kinds(name: &str, text: &str) -> Vec<Kind> {
    scan([serde_json::json!({ name: text }).to_string()]).into_iter().map(|(_, kind)| kind).collect()
}

#[test]
fn each_kind_is_found_in_its_usual_forms() {
    let found: [(Kind, &str, &[&str]); 9] = [
        (Email, "x", &["Ann <ann.o'neil+x@mail.example.org>", "/u?to=ann%40example.com", "YW5uQGV4YW1wbGUuY29t"]),
        (Card, "x", &["4111111111111111", "paid by 5555 5555 5555 4444.", "3782-822463-10005", "6011111111111117"]),
        (Iban, "x", &["DE89370400440532013000", "to GB82 WEST 1234 5698 7654 32 now", "nl91abna0417164300"]),
        (Phone, "x", &["+49 30 901820", "call (415) 555-2671", "+14155552671", "415-555-2671", "+1 (415) 555-2671"]),
        (Phone, "mobileNumber", &["0171 2345678"]),
        (Ip, "x", &["203.0.113.7", "from 10.1.2.3:443", "http://198.51.100.4/", "2001:db8::8a2e:370:7334"]),
        (Token, "x", &["eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln", "AKIAIOSFODNN7EXAMPLE", "Bearer abc123def456"]),
        (Token, "x", &["postgres://app:hunter2@db.example.com/app", "-----BEGIN RSA PRIVATE KEY-----"]),
        (Token, "db_password", &["hunter22"]),
    ];
    for (kind, name, texts) in found {
        for text in texts {
            assert_eq!(kinds(name, text), [kind], "{text}");
        }
    }
}

#[test]
fn look_alikes_and_hidden_values_are_not_found() {
    let hmac = "ab".repeat(32);
    let passed: [(&str, &[&str]); 8] = [
        ("card", &["4111111111111112", "************1111", "0.4111111111111111", "0000000000000000"]),
        ("x", &["DE89370400440532013001", "41111111-1111-1111-1111-111111111111", "a4111111111111111"]),
        ("x", &["2026-01-01T10:00:00+01:00", "2026-01-01 10:00:00.123 +0100", "+12345678.90", "12:30:45"]),
        ("x", &["logo@2x.png", "react@18.2.0", "a**@example.com", "Basic subscription", "std::fmt::Debug"]),
        ("x", &["Chrome/120.0.6.109", "1.3.6.1.4.1", "127.0.0.1", "v1.2.3.4", "00:1a:2b:3c:4d:5e", "999.1.1.1"]),
        ("app_version", &["1.2.3.4"]),
        ("password", &["********", "[redacted]", "$2b$12$abcdefghijklmnopqrstuv", &hmac]),
        ("next_page_token", &["a1b2c3d4e5f6g7h8i9j0"]),
    ];
    for (name, texts) in passed {
        for text in texts {
            assert_eq!(kinds(name, text), [], "{text}");
        }
    }
}

#[test]
fn ids_and_times_are_not_cards_although_some_have_the_check_digit() {
    let mut rng = Rng::with_seed(1);
    let values = (0..500_u64).map(|index| {
        let note = if index == 7 { "my card is 4111111111111111".to_owned() } else { rng.u64(..).to_string() };
        let hex: String = (0..20).map(|_| rng.digit(16)).collect();
        let row = serde_json::json!({
            "id": 4_000_000_000_000_000 + index,
            "random": rng.u64(1_000_000_000_000_000..10_000_000_000_000_000).to_string(),
            "millis": 1_767_261_600_000 + index,
            "nanos": 1_767_261_600_000_000_000 + index,
            "hex": format!("de{hex}"),
            "note": note,
            "number": 4_242_424_242_424_242_u64,
        });
        row.to_string()
    });
    assert_eq!(scan(values), [("note".to_owned(), Card), ("number".to_owned(), Card)]);
}

#[test]
fn keys_that_are_data_are_searched_and_never_named() {
    let people = ["ann", "bob", "cyd", "dee"];
    let values = people.map(|name| {
        let address = format!("{name}@example.com");
        let text = serde_json::json!({ "email": address, name: address }).to_string();
        let row =
            serde_json::json!({ "seen": { &address: 1 }, "owners": { name: address }, name: address, "doc": text });
        row.to_string()
    });
    let columns: Vec<_> = scan(values).into_iter().map(|(column, _)| column).collect();
    assert_eq!(columns, ["doc.email", "doc.*", "owners.*", "seen", "*"]);
}
