mod patterns;

use arrow::datatypes::DataType;
use serde_json::{Value, json};

use super::{Document, incompatibilities};
use crate::path::Pattern;
use crate::schema::model::{Annotations, Format, Kind, Logical, Reference, Referenced, Schema, TypeId};
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{avro, derive};

fn parse_with(schema: &Value, references: &[(&str, Value)], tags: &[(&str, &str)]) -> Result<Schema, String> {
    let referenced = |(name, text): &(&str, Value)| Referenced {
        reference: Reference { name: (*name).to_owned(), subject: String::new(), version: 1 },
        text: text.to_string(),
    };
    let tags = tags.iter().map(|(path, tag)| ((*path).to_owned(), vec![(*tag).to_owned()])).collect();
    super::parse(&schema.to_string(), &Annotations { references: references.iter().map(referenced).collect(), tags })
}

fn parse(schema: &Value) -> Schema {
    parse_with(schema, &[], &[]).unwrap()
}

/// Describes a type in short. Tags follow a `#`, and a record inside itself is only its name.
fn outline(schema: &Schema, id: TypeId, enclosing: &[TypeId]) -> String {
    let inner = |ty: &TypeId| outline(schema, *ty, &[enclosing, &[id]].concat());
    match &schema[id].kind {
        _ if schema[id].logical == Logical::Json || enclosing.contains(&id) => schema[id].name.clone(),
        Kind::Union(branches) => branches.iter().map(inner).collect::<Vec<_>>().join("|"),
        Kind::Array(item) => format!("[{}]", inner(item)),
        Kind::Map(value) => format!("<{}>", inner(value)),
        Kind::Enum(symbols) => format!("({})", symbols.join(" ")),
        Kind::Record(fields) => {
            let tags = |tags: &[std::sync::Arc<str>]| tags.iter().flat_map(|tag| ["#", tag]).collect::<String>();
            let fields: Vec<_> = fields
                .iter()
                .map(|field| format!("{}{}:{}", field.name, tags(&field.tags), inner(&field.ty)))
                .collect();
            format!("{}{{{}}}", schema[id].name, fields.join(" "))
        }
        _ => schema[id].name.clone(),
    }
}

#[track_caller]
fn assert_model(schema: Value, expected: &str) {
    let schema = parse(&schema);
    assert_eq!(outline(&schema, schema.value_type(), &[]), expected);
}

fn accepts(schema: &Schema, value: &str) -> bool {
    schema.detail.get::<Document>().unwrap().check(value).is_ok()
}

fn without(schema: &Schema, path: &str) -> Schema {
    let selector = Selector::Any { paths: vec![Pattern::parse(path).unwrap()], tags: Vec::new(), optional: true };
    derive::without(schema, &mut FieldSelector::new(selector)).unwrap()
}

fn adopted(model: Schema) -> Value {
    serde_json::from_str(&Format::Json.render_and_parse(model).unwrap().source.text).unwrap()
}

#[test]
fn types_are_modelled_or_free_form() {
    let text = json!({ "type": "string" });
    let whole = json!({ "type": "integer" });
    assert_model(json!({ "type": ["integer", "number", "null"] }), "null|double");
    assert_model(json!({ "allOf": [{ "type": "number" }, whole] }), "long");
    assert_model(json!({ "oneOf": [{ "const": "a" }, { "enum": ["b", 1] }] }), "long|(a b)");
    assert_model(json!({ "type": "object", "additionalProperties": { "items": text } }), "<null|[string]>");
    assert_model(
        json!({ "title": "T", "properties": { "a": { "properties": { "b": text } } }, "required": ["c"] }),
        "T{a:null|A{b:null|string} c:null|json}",
    );
    assert_model(json!({ "properties": { "next": { "$ref": "#" } } }), "Value{next:null|Value}");
    for untyped in [
        json!(true),
        json!({ "type": "object" }),
        json!({ "type": "array", "items": [text] }),
        json!({ "anyOf": [text, {}] }),
    ] {
        assert_model(untyped, "json");
    }
    assert_model(json!({ "type": "array", "items": { "$ref": "#" } }), "json");
}

#[test]
fn object_branches_are_one_record() {
    let branch = |kind: &str, key: &str| {
        let properties = json!({ "kind": { "const": kind }, key: { "type": "string" }, "left": { "$ref": "#" } });
        json!({ "type": "object", "properties": properties, "required": ["kind", key] })
    };
    assert_model(
        json!({ "oneOf": [branch("card", "pan"), branch("bank", "iban")] }),
        "Value{kind:(card bank) pan:null|string left:null|Value iban:null|string}",
    );
}

#[test]
fn no_tag_is_lost() {
    let secret = json!({ "type": "string", "confluent:tags": ["PII"] });
    let holder = json!({ "properties": { "b": secret } });
    let subschemas = [
        json!({ "oneOf": [{ "type": "null" }, secret] }),
        json!({ "$ref": "#/definitions/secret" }),
        json!({ "$ref": "#/definitions/plain", "confluent:tags": ["PII"] }),
        json!({ "$ref": "#/definitions/plain", "properties": { "b": secret } }),
        json!({ "type": "array", "items": secret }),
        json!({ "type": "array", "items": [holder] }),
        json!({ "type": "array", "items": { "type": "string" }, "contains": secret }),
        json!({ "type": "object", "additionalProperties": secret }),
        json!({ "type": "object", "patternProperties": { "b": holder } }),
        json!({ "if": true, "then": holder }),
        json!({ "anyOf": [{}, holder] }),
        json!({ "allOf": [{ "properties": { "b": {} } }, { "additionalProperties": secret }] }),
        json!({ "properties": { "b": {} }, "dependencies": { "b": holder } }),
    ];
    for target in subschemas {
        let schema = parse(&json!({ "properties": { "a": target }, "definitions": { "secret": secret, "plain": {} } }));
        let again = parse(&adopted(
            derive::with(&schema, &[(vec![vec!["new".to_owned()]], derive::NewType::FreeForm)]).unwrap(),
        ));
        for schema in [schema, again] {
            assert!(outline(&schema, schema.root, &[]).contains("#PII"), "{target}");
        }
    }
    assert_model(json!({ "properties": { "a": {} }, "confluent:tags": ["PII"] }), "Value{a#PII:null|json}");
    assert!(parse(&json!({ "confluent:tags": ["PII"] })).is_bare);
}

#[test]
fn the_registry_tags_one_use_of_a_definition() {
    let address = json!({ "$ref": "#/definitions/Address" });
    let text = json!({
        "properties": { "home": address, "work": address, "shop": address },
        "required": ["home", "work", "shop"],
        "definitions": { "Address": { "type": "object", "properties": { "street": { "type": "string" } }, "required": ["street"] } },
    });
    let schema = parse_with(&text, &[], &[("$.work.street", "PII"), ("**.shop", "X")]).unwrap();
    let expected = "Value{home:Address{street:string} work:Address{street#PII:string} shop#X:Address{street:string}}";
    assert_eq!(outline(&schema, schema.root, &[]), expected);
    assert_eq!(adopted(schema)["properties"]["work"]["properties"]["street"]["confluent:tags"], json!(["PII"]));

    let item = json!({ "type": "object", "properties": { "s": { "type": "string" } } });
    let text = json!({ "properties": { "l": { "type": "array", "items": item } } });
    for pattern in ["$.l.s", "$.l[*].s", "$.l[0].s", "**[*].s"] {
        let schema = parse_with(&text, &[], &[(pattern, "PII")]).unwrap();
        assert!(outline(&schema, schema.root, &[]).contains("s#PII"), "{pattern}");
    }
}

#[test]
fn references_resolve_among_themselves_and_nowhere_else() {
    let small = json!({ "$schema": "http://json-schema.org/schema#", "definitions": { "n": { "maximum": 5, "exclusiveMaximum": true } } });
    let outer = json!({ "$id": "http://example.com/a/outer.json", "$defs": { "x": { "$anchor": "here", "$ref": "../small.json#/$defs/n" } } });
    let references = [("http://example.com/small.json", small), ("outer file", outer)];
    for target in ["http://example.com/a/outer.json#here", "./outer file#/%24defs/x"] {
        let schema = parse_with(
            &json!({ "$schema": "https://json-schema.org/draft/2020-12/schema", "$ref": target }),
            &references,
            &[],
        )
        .unwrap();
        assert!(accepts(&schema, "4") && !accepts(&schema, "5"));
    }
    let error = |schema| parse_with(&schema, &[], &[]).unwrap_err();
    assert_eq!(
        error(json!({ "$ref": "other.json#/a" })),
        "`$ref` names `other.json`, which is not among the schema's references"
    );
    assert_eq!(error(json!({ "$ref": "#/a" })), "`$ref` names `#/a`, which does not exist");
    assert!(error(json!({ "anyOf": [{ "$ref": "#" }] })).contains("circle"));
}

#[test]
fn each_draft_keeps_its_meaning() {
    let with_draft = |uri: &str| {
        parse(
            &json!({ "$schema": uri, "properties": { "a": { "$ref": "#/$defs/any", "type": "null" }, "b": { "format": "date" }, "c": { "const": 1 } }, "$defs": { "any": {} } }),
        )
    };
    let results = |uri| [r#"{"a":1}"#, r#"{"b":"x"}"#, r#"{"c":2}"#].map(|value| accepts(&with_draft(uri), value));
    assert!(results("http://json-schema.org/schema#")[2]);
    assert_eq!(results("unknown"), [true, false, false]);
    assert_eq!(results("https://json-schema.org/draft/2019-09/schema"), [false, true, false]);
}

#[test]
fn schemas_that_unfold_without_end_are_refused_or_cut_short() {
    let doubling = (0..14).map(|level| {
        let next = json!({ "$ref": format!("#/definitions/{}", level + 1) });
        (level.to_string(), json!({ "allOf": [next, next, next, next] }))
    });
    let definitions: Value = doubling.chain([("14".to_owned(), json!({}))]).collect();
    assert!(parse_with(&json!({ "$ref": "#/definitions/0", "definitions": definitions }), &[], &[]).is_err());
    let next = |target: &str| json!({ "properties": { "n": { "$ref": target } } });
    parse(
        &json!({ "allOf": [next("#")], "anyOf": [next("#"), next("#/definitions/u")], "definitions": { "u": next("#") } }),
    );
}

#[test]
fn a_derived_schema_keeps_what_still_holds() {
    let pay = json!({ "oneOf": [{ "type": "string", "pattern": "^a" }, { "$ref": "#/definitions/Card" }] });
    let card = json!({ "type": "object", "properties": { "pan": { "type": "string", "minLength": 12 } } });
    let id =
        json!({ "type": "integer", "minimum": 1, "default": 1, "description": "Its number", "confluent:tags": ["K"] });
    let mut text = json!({
        "title": "Order", "type": "object", "minProperties": 3, "additionalProperties": false,
        "properties": { "id": id, "note": { "type": "string" }, "pay": pay },
        "required": ["id", "note"],
    });
    text["properties"]["pay"]["oneOf"][1] = json!({ "$ref": "Card.json" });
    let schema = parse_with(&text, &[("Card.json", card.clone())], &[]).unwrap();
    let model = derive::with(
        &without(&schema, "note"),
        &[(vec![vec!["gross".to_owned()]], derive::NewType::Arrow(DataType::Float64))],
    )
    .unwrap();
    let gross = json!({ "oneOf": [{ "type": "null" }, { "type": "number" }], "default": null });
    let expected = json!({
        "$schema": "http://json-schema.org/draft-07/schema#", "title": "Order", "type": "object", "additionalProperties": false,
        "properties": { "id": id, "pay": pay, "gross": gross },
        "required": ["id"],
        "definitions": { "Card": card },
    });
    assert_eq!(adopted(model), expected);
    let pay = json!({ "anyOf": [{ "type": "string", "pattern": "^a" }, { "type": "object", "properties": {} }] });
    assert_eq!(adopted(without(&schema, "pay.pan"))["properties"]["pay"], pay);
    assert_eq!(adopted(Schema::free_form()), json!({}));
}

#[test]
fn a_foreign_schema_is_described_as_its_values_are_written() {
    let text = json!({ "type": "record", "name": "Link", "fields": [
        { "name": "at", "type": { "type": "long", "logicalType": "timestamp-millis" }, "doc": "When" },
        { "name": "next", "type": ["null", "Link"], "default": null },
    ] });
    let expected = json!({
        "$schema": "http://json-schema.org/draft-07/schema#", "title": "Link", "type": "object", "additionalProperties": false,
        "properties": {
            "at": { "type": "string", "format": "date-time", "description": "When" },
            "next": { "oneOf": [{ "type": "null" }, { "$ref": "#" }], "default": null },
        },
        "required": ["at"],
    });
    assert_eq!(adopted(avro::parse(&text.to_string(), &Annotations::default()).unwrap()), expected);
}

#[test]
fn compatibility_follows_confluents_rules() {
    let object = |properties: Value, required: &[&str], is_open: bool| {
        let mut object = json!({ "type": "object", "properties": properties, "required": required });
        if !is_open {
            object["additionalProperties"] = json!(false);
        }
        object
    };
    let one = json!({ "a": { "type": "string" } });
    let none = json!({});
    let number = |bound: &str, limit: u8| json!({ "type": "number", bound: limit });
    let recursive =
        |kind: &str| json!({ "properties": { "n": { "type": kind }, "next": { "items": { "$ref": "#" } } } });
    let cases = [
        (object(one.clone(), &[], false), object(none.clone(), &[], false), ""),
        (object(none.clone(), &[], true), object(one.clone(), &["a"], true), ""),
        (object(json!({ "a": { "default": 1 } }), &["a"], true), object(none.clone(), &[], true), ""),
        (object(one.clone(), &[], true), object(none.clone(), &[], true), "`$.a` is new"),
        (object(none.clone(), &[], false), object(one.clone(), &[], false), "`$.a` is not in the reader's closed"),
        (
            object(none.clone(), &[], false),
            object(none.clone(), &[], true),
            "`$.*`: the reader's content model is closed",
        ),
        (object(one.clone(), &["a"], true), object(one.clone(), &[], true), "`$.a` is required"),
        (json!({ "oneOf": [{ "type": "null" }, { "enum": ["a", "b"] }] }), json!({ "const": "a" }), ""),
        (json!({ "enum": ["a"] }), json!({ "enum": ["a", "b"] }), "`$` may have a value"),
        (number("maximum", 5), number("exclusiveMaximum", 5), ""),
        (number("exclusiveMinimum", 5), number("minimum", 5), "`$` has a narrower `minimum`"),
        (number("multipleOf", 2), number("multipleOf", 6), ""),
        (json!({ "pattern": "a" }), json!({ "type": "string" }), "`$` has a `pattern`"),
        (recursive("number"), recursive("integer"), ""),
        (recursive("integer"), recursive("number"), "`$.n` may be of type number"),
    ];
    for (reader, writer, expected) in cases {
        let messages = incompatibilities(&parse(&reader), &parse(&writer));
        assert!(
            messages.len() == usize::from(!expected.is_empty()) && messages.concat().starts_with(expected),
            "{reader}: {messages:?}"
        );
    }
}
