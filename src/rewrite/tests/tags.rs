//! A tag of the subject's latest version reaches the records of older ones.

use super::library::{Library, ORDERS, orders};
use super::*;

const MASK: &str = "steps = [{ mask = { tags = ['PII'] } }]";
const DROP: &str = "steps = [{ drop = { tags = ['PII'] } }]";
const KEY: &str = "[keys.k]\nsecrets = 'AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8='";

/// Returns a registry with an order's schema, and a later version in which the registry tags `customer.email` and `items.sku`.
fn tagged_later(format: Format, text: &str) -> Library {
    let library = Library::of(&[(format, text)]);
    let tags = ["**.email", "**.sku"].map(|pattern| (pattern.to_owned(), vec!["PII".to_owned()])).into();
    library.add_annotated("orders-value", format, text, &Annotations { tags, ..Annotations::default() });
    library
}

#[test]
fn mask_and_drop_follow_the_latest_version() {
    for (format, text) in ORDERS {
        let library = tagged_later(format, text);
        let [order, _] = orders();
        let mut expected = order.clone();
        expected["customer"]["email"] = "*".repeat(15).into();
        expected["items"] = json!([{ "sku": "*", "count": 2 }, { "sku": "**", "count": 0 }]);
        assert_eq!(library.run(MASK, std::slice::from_ref(&order)), [expected.clone()], "{format:?}");

        let reshapes_first = "steps = [{ drop = ['amount'] }, { mask = { tags = ['PII'] } }]";
        let masked =
            library.outcomes(reshapes_first, batch_of(&[library.encode(1, &order)])).remove(0).unwrap().unwrap();
        assert!(masked.windows(15).any(|part| part == [b'*'; 15]), "{format:?}");

        expected["customer"] = json!({ "name": "Ann" });
        expected["items"] = json!([{ "count": 2 }, { "count": 0 }]);
        assert_eq!(library.run(DROP, &[order]), [expected], "{format:?}");
    }
}

#[test]
fn encrypt_and_decrypt_follow_the_latest_version() {
    for (format, text) in ORDERS {
        let library = tagged_later(format, text);
        let step = |verb| format!("steps = [{{ {verb} = {{ tags = ['PII'], key = 'k' }} }}]\n{KEY}");
        let encrypted = library.run(&step("encrypt"), &orders());
        assert!(encrypted[0]["customer"]["email"].as_str().is_some_and(|email| !email.contains('@')), "{format:?}");
        assert_eq!(library.run(&step("decrypt"), &encrypted), orders(), "{format:?}");
    }
}

fn avro_row(fields: &[Json]) -> String {
    record("Row", fields).to_string()
}

fn tagged(name: &str, aliases: &[&str]) -> Json {
    json!({ "name": name, "type": "string", "aliases": aliases, "confluent:tags": ["PII"] })
}

fn proto(fields: &str) -> String {
    let fields = fields.replace('!', " [(confluent.field_meta).tags = 'PII']");
    format!("syntax = 'proto3'; import 'confluent/meta.proto'; {fields}")
}

#[test]
fn a_renamed_field_is_found_by_its_alias_or_number() {
    let strings = [field("tel", json!("string")), field("phone", json!("string"))];
    let old = avro_row(&[field("home", record("Home", &strings))]);
    let address = json!(["null", record("Address", &[tagged("mobile", &["tel"])])]);
    let new = avro_row(&[json!({ "name": "address", "aliases": ["home"], "type": address })]);
    let old_proto =
        "syntax = 'proto3'; message Row { Home home = 1; } message Home { string tel = 1; string phone = 2; }";
    let new_proto = proto("message Row { Address address = 1; } message Address { string phone = 1!; string b = 2; }");
    for versions in
        [[(Format::Avro, &*old), (Format::Avro, &new)], [(Format::Protobuf, old_proto), (Format::Protobuf, &new_proto)]]
    {
        let masked = Library::of(&versions).run(MASK, &[json!({ "home": { "tel": "a", "phone": "b" } })]);
        assert_eq!(masked, [json!({ "home": { "tel": "*", "phone": "b" } })]);
    }
}

fn object(properties: Json) -> String {
    json!({ "type": "object", "properties": properties }).to_string()
}

fn tagged_text() -> Json {
    json!({ "type": "string", "confluent:tags": ["PII"] })
}

#[test]
fn a_tag_on_a_field_that_the_record_lacks_is_no_error() {
    let note = field("note", json!("string"));
    for (format, old, new) in [
        (Format::Avro, avro_row(std::slice::from_ref(&note)), avro_row(&[note.clone(), tagged("phone", &[])])),
        (
            Format::Protobuf,
            "syntax = 'proto3'; message Row { string note = 1; }".to_owned(),
            proto("message Row { string note = 1; string phone = 2!; }"),
        ),
        (Format::Json, object(json!({ "note": { "type": "string" } })), object(json!({ "phone": tagged_text() }))),
    ] {
        let library = Library::of(&[(format, &old), (format, &new)]);
        let rows = [json!({ "note": "a" })];
        for keys in [MASK, DROP] {
            assert_eq!(library.run(keys, &rows), rows, "{format:?}");
            let mistyped = library.run(&keys.replace("PII", "PIL"), &rows);
            assert!(mistyped[0].as_str().unwrap().contains("no column or tag `PIL`"), "{format:?}");
        }
    }
}

#[test]
fn json_that_the_old_version_does_not_declare_is_hidden_too() {
    let old = object(json!({ "note": { "type": "string" }, "extra": {} }));
    let extra = json!({ "type": "object", "properties": { "iban": tagged_text() } });
    let new = json!({
        "type": "object",
        "properties": { "note": { "type": "string" }, "extra": extra, "phone": tagged_text() },
        "patternProperties": { "^x-": tagged_text() },
    });
    let library = Library::of(&[(Format::Json, &old), (Format::Json, &new.to_string())]);
    let row = json!({ "note": "a", "extra": { "iban": "b" }, "phone": "c", "x-id": "d" });
    let masked = json!({ "note": "a", "extra": { "iban": "*" }, "phone": "*", "x-id": "*" });
    assert_eq!(library.run(MASK, std::slice::from_ref(&row)), [masked]);

    let library = Library::of(&[(Format::Json, "{}"), (Format::Json, &new.to_string())]);
    assert!(library.run(MASK, &[row])[0].as_str().unwrap().contains("declares no fields"));
}

#[test]
fn a_json_tag_stays_on_its_path() {
    let address = json!({ "$ref": "#/definitions/address" });
    let text = json!({
        "type": "object",
        "properties": { "billing": address, "shipping": address },
        "definitions": { "address": { "type": "object", "properties": { "zip": { "type": "string" }, "next": address } } },
    });
    let library = Library::of(&[(Format::Json, &text.to_string())]);
    let tags = vec![("$.billing.zip".to_owned(), vec!["PII".to_owned()])];
    library.add_annotated(
        "orders-value",
        Format::Json,
        &text.to_string(),
        &Annotations { tags, ..Annotations::default() },
    );
    let row = |zip| json!({ "billing": { "zip": zip, "next": { "zip": "b" } }, "shipping": { "zip": "c" } });
    assert_eq!(library.run(MASK, &[row("a")]), [row("*")]);
}

#[test]
fn a_tag_that_the_latest_version_has_lost_still_hides_old_records() {
    let old = avro_row(&[tagged("phone", &[])]);
    let library = Library::of(&[(Format::Avro, &old), (Format::Avro, &avro_row(&[field("phone", json!("string"))]))]);
    assert_eq!(library.run(MASK, &[json!({ "phone": "a" })]), [json!({ "phone": "*" })]);
}

#[test]
fn no_record_passes_while_the_latest_version_is_unreadable() {
    let mut schemas = Schemas::of(&[json!([tagged("phone", &[])])]);
    schemas.registered.insert(2, Registered::new(Some(2), Err("its type is THRIFT".to_owned())));
    let outcomes = schemas.run("{ mask = { tags = ['PII'] } }", &[json!({ "phone": "a" })]);
    assert_eq!(outcomes, ["the tags of the subject's latest version cannot be applied: its type is THRIFT"]);
}

#[test]
fn a_schema_whose_registry_has_dropped_its_options_passes_no_step_that_goes_by_tags() {
    let stripped = "syntax = 'proto3'; import 'confluent/meta.proto'; message Person { string email = 1; }";
    let library = Library::of(&[(Format::Protobuf, stripped)]);
    let prefixed = |email: &str| [&[0, 0, 0, 0, 1, 0, 10, 1], email.as_bytes()].concat();
    let outcome = |steps| library.outcomes(steps, batch_of(&[prefixed("a")])).remove(0);
    let message = outcome("steps = [{ mask = { tags = ['PII'], optional = true } }]").unwrap_err();
    assert!(message.contains("may have dropped its tags"), "{message}");
    assert_eq!(outcome("steps = [{ mask.columns = ['email'] }]"), Ok(Some(prefixed("*"))));
}
