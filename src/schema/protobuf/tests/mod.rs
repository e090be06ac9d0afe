use arrow::datatypes::DataType;
use base64::Engine;
use prost_reflect::DescriptorPool;
use serde_json::json;

use super::*;
use crate::path::Pattern;
use crate::schema::arrow_type::arrow_type;
use crate::schema::model::{Reference, Referenced};
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{avro, derive};

/// Returns annotations with these references, each given as its import path and its text.
pub fn annotations(imports: &[(&str, &str)]) -> Annotations {
    let referenced = |(name, text): &(&str, &str)| Referenced {
        reference: Reference { name: name.to_string(), subject: format!("subject of {name}"), version: 3 },
        text: text.to_string(),
    };
    Annotations { references: imports.iter().map(referenced).collect(), tags: Vec::new() }
}

pub fn first_message(text: &str) -> Arc<Schema> {
    parse(text, &[]).message(&[0]).unwrap()
}

/// Returns the file as `root.proto`, checked and linked by `prost-reflect`.
pub fn compiled(text: &str, imports: &[(&str, &str)]) -> DescriptorPool {
    let mut pool = DescriptorPool::global();
    let is_imported = |path: &&str| text.contains(&format!("import \"{path}\""));
    let builtins = [builtin::META, "google/type/datetime.proto"].into_iter().filter(is_imported);
    let builtins = builtins.map(|path| (path, builtin::text(path).unwrap()));
    for (path, text) in
        builtins.chain(imports.iter().chain([&("root.proto", text)]).map(|(path, text)| (*path, text.to_string())))
    {
        let file = protox::file::File::from_source(path, &text).unwrap_or_else(|error| panic!("{error:?} in {text}"));
        pool.add_file_descriptor_proto(file.into()).unwrap_or_else(|error| panic!("{error:?} in {text}"));
    }
    pool
}

fn parse(text: &str, imports: &[(&str, &str)]) -> File {
    File::parse(text, &annotations(imports)).unwrap_or_else(|reason| panic!("{reason} in {text}"))
}

fn parse_error(text: &str) -> String {
    File::parse(text, &Annotations::default()).unwrap_err()
}

fn base64(bytes: &[u8]) -> String {
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

fn name_at(file: &File, indexes: &[u32]) -> String {
    let name = file.message(indexes).unwrap().record_name();
    assert_eq!(file.indexes_of(&name).unwrap(), indexes);
    name
}

fn tags(schema: &Schema) -> Vec<String> {
    schema.fields(&schema.root).map(|field| field.tags.join("+")).collect()
}

fn without(schema: &Schema, path: &str) -> RenderedSchema {
    let selector = Selector::Any { paths: vec![Pattern::parse(path).unwrap()], tags: Vec::new(), optional: false };
    Format::Protobuf.render_and_parse(derive::without(schema, &mut FieldSelector::new(selector)).unwrap()).unwrap()
}

#[test]
fn indexes_count_the_message_blocks_of_the_text() {
    let text = "package p; enum E { A = 0; } message First {} message Second {
        map<string, int32> implied = 1;
        optional group G = 2 {}
        repeated WrittenEntry written = 3;
        message WrittenEntry { option map_entry = true; optional int32 key = 1; optional int32 value = 2; }
        message Last {}
    }";
    let file = parse(text, &[]);
    assert_eq!([name_at(&file, &[1]), name_at(&file, &[1, 1])], ["p.Second", "p.Second.Last"]);
    assert!([&[][..], &[2], &[1, 2], &[2, 0]].iter().all(|indexes| file.message(indexes).is_err()));
    let second = file.message(&[1]).unwrap();
    assert!(Arc::ptr_eq(&second, &file.message(&[1]).unwrap()));
    let types: Vec<_> = second.fields(&second.root).map(|field| arrow_type(&second, field.ty).unwrap()).collect();
    assert!(matches!(types[0], DataType::Map(..)) && types[0] == types[2]);
    assert_eq!(name_at(&parse(r#"import public "a.proto";"#, &[("a.proto", text)]), &[1, 1]), "p.Second.Last");
}

#[test]
fn tags_are_found_in_every_syntax_and_in_descriptors() {
    let text = r#"syntax = "proto3"; package p; import "confluent/meta.proto"; import "other.proto";
        message M {
          option (confluent.message_meta).tags = "ALL";
          string a = 1 [(confluent.field_meta).tags = "A", (.confluent.field_meta).tags = "B"];
          string b = 2 [(confluent.field_meta) = { doc: "Bee", tags: ["C", "D"], params: [{ key: "k", value: "v" }] }];
          Other c = 3;
        }"#;
    let imports = [("other.proto", r#"syntax = "proto3"; package p; message Other {}"#)];
    let pool = compiled(text, &imports);
    // A later name replaces the first, as a registry's `default` does.
    let descriptor =
        |path| base64(&[&pool.get_file_by_name(path).unwrap().encode_to_vec()[..], b"\x0a\x07default"].concat());
    for (text, other) in
        [(text.to_owned(), imports[0].1.to_owned()), (descriptor("root.proto"), descriptor("other.proto"))]
    {
        let rules = vec![("p.M.c".to_owned(), vec!["RULE".to_owned()])];
        let annotations = Annotations { tags: rules, ..annotations(&[("other.proto", &other)]) };
        let schema = File::parse(&text, &annotations).unwrap().message(&[0]).unwrap();
        assert_eq!(tags(&schema), ["A+ALL+B", "ALL+C+D", "ALL+RULE"]);
        assert_eq!(schema.fields(&schema.root).nth(1).unwrap().doc.as_deref(), Some("Bee"));
        let adopted = without(&schema, "a");
        assert_eq!(tags(&parse(&adopted.source.text, &imports).message(&[0]).unwrap()), ["ALL+C+D", "ALL+RULE"]);
        assert!(adopted.source.text.contains(r#"doc: "Bee", params: [{ key: "k", value: "v" }]"#));
    }
}

#[test]
fn the_registrys_tags_on_an_imported_type_stay_in_a_derived_schema() {
    let text =
        r#"syntax = "proto3"; import "common.proto"; message Order { string note = 1; common.Buyer buyer = 2; }"#;
    let common = r#"syntax = "proto3"; package common;
        message Buyer { Address address = 1; } message Address { string street = 1; }"#;
    let imports = [("common.proto", common)];
    let rules = vec![("**.street".to_owned(), vec!["PII".to_owned()])];
    let file = File::parse(text, &Annotations { tags: rules, ..annotations(&imports) }).unwrap();
    let derived = parse(&without(&file.message(&[0]).unwrap(), "note").source.text, &imports).message(&[0]).unwrap();
    assert!(derived.resolve(&["buyer", "address", "street"].map(str::to_owned))[2][0].has_tag("PII"));
}

#[test]
fn every_builtin_import_parses() {
    let google = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng money month \
        phone_number postal_address quaternion timeofday";
    let others = ["confluent/meta", "confluent/type/decimal", "confluent/types/decimal", "confluent/type/variant"];
    let paths = google.split(' ').map(|name| format!("google/type/{name}")).chain(others.map(String::from));
    let imports: String = paths.map(|path| format!("import '{path}.proto';")).collect();
    first_message(
        &(imports + "message M { optional google.type.Month a = 1; optional confluent.type.Decimal b = 2; }"),
    );
}

#[test]
fn fields_have_their_defaults() {
    let defaults = |text| {
        let schema = first_message(text);
        json!(
            schema.fields(&schema.root).map(|field| field.default.clone().unwrap_or(json!("none"))).collect::<Vec<_>>()
        )
    };
    let text = "syntax = 'proto3'; message M { int32 a = 1; E b = 2; optional bool c = 3; repeated M d = 4; }
        enum E { Z = 0; }";
    assert_eq!(defaults(text), json!([0, "Z", null, []]));
    let text = r"message M { optional bytes a = 1 [default = '\xff']; required float b = 2;
        optional sint64 c = 3 [default = -3]; }";
    assert_eq!(defaults(text), json!(["\u{ff}", "none", -3]));
}

#[test]
fn what_cannot_be_read_is_refused_with_a_reason() {
    assert!(parse_error("// New\nedition = \"2023\"; message M {}").contains("editions"));
    assert!(parse_error(&base64(b"\x62\x08editions")).contains("editions"));
    assert!(parse_error(&base64(b"\xff")).contains("descriptor"));
    assert!(parse_error("import 'Cargo.toml';").contains("no such reference"));
    assert!(parse_error("message M {\n int32 }").contains(":2:"));
    assert!(parse_error("message M { optional N n = 1; }").contains("`N` is not declared"));
    assert!(parse_error("message M { optional int32 a = 1; optional int32 b = 1; }").contains("`M.b`"));
}

#[test]
fn depth_and_cycles_do_no_harm() {
    let deep = 20_000;
    parse_error(&"message M {".repeat(deep));
    parse_error(&format!("message M {{ {}", "optional group G = 1 { oneof o { group H = 2 { extend M {".repeat(deep)));
    let nested = format!("{}{}", "{ a ".repeat(deep), "}".repeat(deep));
    first_message(&format!("option (unknown) = {nested}; message M {{}}"));
    parse_error(&format!("message M {{ option (confluent.message_meta) = {{ rules {nested} }}; }}"));
    parse_error(&format!("message M {{ option (confluent.message_meta) = {{ tags: {} }}; }}", "[".repeat(deep)));
    let chain: String = (0..2000)
        .map(|link| format!("message WeirWrapper{link} {{ repeated WeirWrapper{} value = 1; }}", (link + 1) % 2000))
        .collect();
    without(
        &first_message(&format!("message M {{ optional WeirWrapper0 a = 1; optional int32 b = 2; }} {chain}")),
        "b",
    );
    let circle = "import public 'a.proto';";
    assert!(parse(circle, &[("a.proto", circle)]).message(&[0]).is_err());
}

#[test]
fn a_derived_file_keeps_all_that_did_not_change() {
    let text = r#"package shop; import "common.proto";
        message Unused {}
        message Outer {
          // An order.
          message Order {
            required int64 id = 1;
            // Where it goes.
            optional Address to = 2;
            optional Address from = 3;
            oneof payment { string card = 4; string iban = 5 [default = "\"é\n"]; }
            repeated int32 counts = 6 [packed = true];
            reserved 1000, 7 to 9;
            extensions 1001 to 1999;
          }
        }"#;
    let imports =
        [("common.proto", "syntax = 'proto3'; package shop; message Address { string street = 1; int32 zip = 2; }")];
    let order = parse(text, &imports).message(&[1, 0]).unwrap();
    let reduced = without(&without(&order, "card").schema, "to.street").schema;
    let added =
        derive::with(&reduced, &[(vec![vec!["big".to_owned()]], derive::NewType::Arrow(DataType::Boolean))]).unwrap();
    let adopted = Format::Protobuf.render_and_parse(added).unwrap();
    let expected = r#"syntax = "proto2";
package shop;
import "common.proto";

message Outer {
  // An order.
  message Order {
    required int64 id = 1;
    // Where it goes.
    optional .shop.Address_2 to = 2;
    optional .shop.Address from = 3;
    oneof payment {
      string iban = 5 [default = "\"é\012"];
    }
    repeated int32 counts = 6 [packed = true];
    optional bool big = 2000;
    reserved 1000, 7 to 9, 4;
    extensions 1001 to 1999;
  }
}
message Address_2 {
  optional int32 zip = 2 [default = 0];
  reserved 1;
}
"#;
    assert_eq!(adopted.source.text, expected.trim_end());
    assert_eq!(adopted.indexes, [0, 0]);
    assert_eq!(adopted.source.references, [annotations(&imports).references.remove(0).reference]);
    compiled(expected, &imports);
    let alone = without(&order, "*.street").source;
    assert!(alone.references.is_empty() && alone.text.contains("message Address {"), "{}", alone.text);
}

#[test]
fn a_file_from_avro_has_the_same_shape() {
    let suit = |name| json!({ "type": "enum", "name": name, "symbols": ["RED", "BLACK"] });
    let fields = json!([
        { "name": "a-b", "type": ["null", "long"], "confluent:tags": ["PII"] },
        { "name": "either", "type": ["string", { "type": "array", "items": ["null", "int"] }] },
        { "name": "suit", "type": suit("Suit") },
        { "name": "ink", "type": suit("Ink") },
        { "name": "at", "type": { "type": "long", "logicalType": "timestamp-millis" } },
    ]);
    let text = json!({ "type": "record", "name": "Row", "namespace": "n", "fields": fields }).to_string();
    let adopted = Format::Protobuf.render_and_parse(avro::parse(&text, &Annotations::default()).unwrap()).unwrap();
    let expected = r#"syntax = "proto3";
package n;
import "confluent/meta.proto";
import "google/protobuf/timestamp.proto";

message Row {
  optional int64 a_b = 1 [(confluent.field_meta) = { tags: ["PII"] }];
  .n.Union either = 2;
  .n.Suit suit = 3;
  .n.InkScope.Ink ink = 4;
  .google.protobuf.Timestamp at = 5;
}
message Union {
  oneof branch {
    string string = 1;
    .n.WeirWrapper_2 array = 2;
  }
}
enum Suit {
  RED = 0;
  BLACK = 1;
}
message InkScope {
  enum Ink {
    RED = 0;
    BLACK = 1;
  }
}
message WeirWrapper {
  optional int32 value = 1;
}
message WeirWrapper_2 {
  repeated .n.WeirWrapper value = 1;
}
"#;
    assert_eq!(adopted.source.text, expected.trim_end());
    assert_eq!(Format::Protobuf.render_and_parse((*adopted.schema).clone()).unwrap().source.text, expected.trim_end());
    assert!(Format::Protobuf.render_and_parse(Schema::free_form()).is_err());
}

#[test]
fn compatibility_goes_by_numbers_and_wire_types() {
    let judge = |reader: &str, writer: &str| {
        let schema = |fields| {
            first_message(&format!("message M {{ optional N n = 1; optional M m = 2; }} message N {{ {fields} }}"))
        };
        incompatibilities(&schema(reader), &schema(writer)).join("; ")
    };
    let int = "optional int32 a = 1;";
    let two = "optional int32 a = 1; optional int32 b = 2;";
    let oneof = "oneof o { int32 a = 1; int32 b = 2; }";
    for (reader, writer) in [(int, two), (two, int), ("optional bool renamed = 1;", int), (oneof, int), (two, oneof)] {
        assert_eq!(judge(reader, writer), "");
    }
    assert_eq!(judge("repeated bytes a = 1;", "optional string a = 1;"), "");
    assert_eq!(judge("optional sint32 a = 1;", int), "`n.a` is sint32 for the reader and int32 for the writer");
    assert_eq!(judge("optional M a = 1;", "optional N a = 1;"), "`n.a` is M for the reader and N for the writer");
    assert_eq!(judge("repeated int32 a = 1;", int), "`n.a` is repeated only for the reader");
    assert!(judge("required int32 a = 1;", "").contains("`n.a` is required"));
    assert!(judge("", "required int32 a = 1;").contains("required field `n.a`"));
    assert!(judge(oneof, two).contains("`n.a` shares a oneof with `b`"));
    assert_eq!(judge("oneof o { int32 a = 1; }", oneof), "the reader's oneof lacks `n.b`");
    assert!(
        incompatibilities(&first_message("package a; message M {}"), &first_message("message M {}"))[0]
            .contains("package")
    );
}
