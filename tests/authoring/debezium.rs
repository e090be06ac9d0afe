//! `input.envelope = "debezium"`, in each format that Debezium's events come in.

use serde_json::{Value, json};

use super::connect::{check, field};
use super::*;

const AVRO: &str = r#"{"type": "record", "name": "Envelope", "fields": [
    {"name": "before", "default": null, "type": ["null", {"type": "record", "name": "Value", "fields": [
        {"name": "id", "type": "int"}, {"name": "name", "type": "string", "confluent:tags": ["PII"]},
        {"name": "country", "type": ["null", "string"], "default": null}]}]},
    {"name": "after", "type": ["null", "Value"], "default": null},
    {"name": "source", "type": {"type": "record", "name": "Source", "fields": [{"name": "name", "type": "string"}]}},
    {"name": "op", "type": "string"}]}"#;

const PROTO: &str = r#"syntax = "proto3";
message Envelope { Value before = 1; Value after = 2; Source source = 3; string op = 4; }
message Value { int32 id = 1; string name = 2; optional string country = 3; }
message Source { string name = 1; }"#;

const HEARTBEAT: &str = r#"{"type": "record", "name": "Heartbeat", "fields": [{"name": "ts_ms", "type": "long"}]}"#;
const FLAT: &str = r#"{"type": "record", "name": "Value", "fields": [{"name": "id", "type": "int"}, {"name": "op", "type": "string"}]}"#;

const FILES: [(&str, &str); 4] =
    [("e.avsc", AVRO), ("e.proto", PROTO), ("heartbeat.avsc", HEARTBEAT), ("flat.avsc", FLAT)];
const REGISTRY: &str = "input.envelope = 'debezium'";
const JSON: &str = "input = { format = 'json', envelope = 'debezium' }";

fn row(name: &str, country: impl Into<Value>) -> Value {
    json!({ "id": 7, "name": name, "country": country.into() })
}

fn event(op: &str, before: Value, after: Value) -> Value {
    json!({ "__key": { "id": 7 }, "op": op, "before": before, "after": after, "source": { "name": "shop" } })
}

fn create(after: Value) -> Value {
    event("c", Value::Null, after)
}

fn delete(before: Value) -> Value {
    event("d", before, Value::Null)
}

fn truncate() -> Value {
    event("t", Value::Null, Value::Null)
}

/// Puts an event into Connect's wrapper, with its schema if it `is_input`.
fn wrap(event: &Value, is_input: bool) -> Value {
    let mut payload = event.clone();
    let key = payload.as_object_mut().unwrap().remove("__key");
    let columns = [
        field("id", "int32", Value::Null),
        field("name", "string", Value::Null),
        field("country", "string", json!({ "optional": true })),
    ];
    let image = |name| field(name, "struct", json!({ "optional": true, "name": "shop.Value", "fields": columns }));
    let source = field("source", "struct", json!({ "fields": [field("name", "string", Value::Null)] }));
    let fields = [image("before"), image("after"), source, field("op", "string", Value::Null)];
    let schema = json!({ "type": "struct", "name": "shop.Envelope", "fields": fields });
    if is_input { json!({ "__key": key, "schema": schema, "payload": payload }) } else { json!({ "payload": payload }) }
}

/// Runs events through some steps in the formats that have a schema.
#[track_caller]
fn typed(steps: &str, input: &[Value], expect: &[Value], errors: &[&str]) {
    let steps = format!("steps = [{steps}]");
    for file in ["e.avsc", "e.proto"] {
        check(&[REGISTRY, &steps], &format!("schema_file = '{file}'"), &FILES, input, expect, errors);
    }
    let wrapped = |events: &[Value], is_input| Vec::from_iter(events.iter().map(|event| wrap(event, is_input)));
    check(&[JSON, &steps], "", &[], &wrapped(input, true), &wrapped(expect, false), errors);
}

#[track_caller]
fn schemaless(steps: &str, input: &[Value], expect: &[Value], errors: &[&str]) {
    check(&[JSON, &format!("steps = [{steps}]")], "", &[], input, expect, errors);
}

#[track_caller]
fn in_all_formats(steps: &str, input: &[Value], expect: &[Value], errors: &[&str]) {
    typed(steps, input, expect, errors);
    schemaless(steps, input, expect, errors);
}

/// Returns a create, an update, a delete and a truncate.
fn each_kind(old: &Value, new: &Value) -> [Value; 4] {
    [create(old.clone()), event("u", old.clone(), new.clone()), delete(new.clone()), truncate()]
}

#[test]
fn a_step_changes_both_images_and_leaves_the_source_alone() {
    let input = each_kind(&row("Kim", "DE"), &row("Kimi", "FR"));
    let gives = |steps: &str, old: Value, new: Value| in_all_formats(steps, &input, &each_kind(&old, &new), &[]);
    gives("{ mask = { columns = ['name'] } }", row("***", "DE"), row("****", "FR"));
    gives("{ mask = { except = ['id', 'country'] } }", row("***", "DE"), row("****", "FR"));
    gives(
        "{ mask = { columns = ['**.name'] } }, { mask = { columns = ['country'], with = 'null' } }",
        row("***", ()),
        row("****", ()),
    );
    gives("{ with_columns = { name = 'upper(name)' } }", row("KIM", "DE"), row("KIMI", "FR"));
    let added = "{ with_columns = { tag = 'CAST(concat(__op, country) AS VARCHAR)' } }, { with_columns = { tag = 'right(tag, 2)' } }";
    gives(added, json!({ "tag": "DE" }), json!({ "tag": "FR" }));
    gives("{ rename = { name = 'who' } }", json!({ "who": "Kim" }), json!({ "who": "Kimi" }));

    let without_names = each_kind(&json!({ "id": 7, "country": "DE" }), &json!({ "id": 7, "country": "FR" }));
    for steps in ["{ drop = ['name'] }", "{ select = ['id', 'country'] }", "{ drop = { tags = ['PII'] } }"] {
        let steps = format!("steps = [{steps}]");
        check(&[REGISTRY, &steps], "schema_file = 'e.avsc'\nexact = true", &FILES, &input, &without_names, &[]);
        if !steps.contains("tags") {
            check(&[JSON, &steps], "exact = true", &[], &input, &without_names, &[]);
        }
    }
}

#[test]
fn an_image_that_lacks_the_column_makes_the_record_bad() {
    let mask = "{ mask = { columns = ['name'] } }";
    let input = [
        event("u", json!({ "id": 7, "who": "Kim" }), row("Kim", "DE")),
        json!({ "op": "c", "after": { "name": "Kim" } }),
    ];
    schemaless(mask, &input, &[json!({ "after": { "name": "***" } })], &["`before.name`"]);
    typed("{ mask = { columns = ['email'] } }", &[create(row("Kim", "DE"))], &[], &["email`"]);
    schemaless("{ filter = \"contry = 'DE'\" }", &[create(row("Kim", "DE"))], &[], &["no key `after.contry`"]);
}

#[test]
fn expressions_read_the_current_row_and_the_rest_of_the_event() {
    let input = each_kind(&row("Kim", "DE"), &row("Kimi", "FR"));
    let header = |text: Value| json!({ "__headers": { "seen": text } });
    let expect = ["c Kim - shop", "u Kimi Kim shop", "d Kimi Kimi shop"].map(|text| header(text.into()));
    let steps =
        "{ set_headers = { seen = \"concat_ws(' ', __op, name, coalesce(__before.name, '-'), __source.name)\" } }";
    schemaless(steps, &input, &[&expect[..], &[header(Value::Null)]].concat(), &[]);
    in_all_formats(
        "{ require = \"country = 'DE'\" }",
        &input,
        &[input[0].clone(), truncate()],
        &["1-require", "1-require"],
    );
    in_all_formats("{ filter = \"__op IN ('u', 'd')\" }", &input, &input[1..3], &[]);
    in_all_formats("{ filter = '__before.name <> name' }", &input, &[input[1].clone(), truncate()], &[]);
}

#[test]
fn a_row_that_enters_a_filter_is_created_and_one_that_leaves_it_is_deleted() {
    let (inside, outside) = (row("Kim", "DE"), row("Kim", "FR"));
    let update = |old: &Value, new: &Value| event("u", old.clone(), new.clone());
    let input = [
        create(inside.clone()),
        create(outside.clone()),
        update(&inside, &inside),
        update(&inside, &outside),
        update(&outside, &outside),
        update(&outside, &inside),
        delete(inside.clone()),
        delete(outside),
        truncate(),
    ];
    let expect = [
        input[0].clone(),
        input[2].clone(),
        delete(inside.clone()),
        create(inside.clone()),
        delete(inside),
        truncate(),
    ];
    in_all_formats("{ filter = \"country = 'DE'\" }", &input, &expect, &[]);
    in_all_formats(
        "{ filter = \"country = 'DE'\" }, { filter = 'id = 7' }, { require = 'id = 7' }",
        &input,
        &expect,
        &[],
    );
}

#[test]
fn without_the_old_row_a_delete_shows_only_the_key() {
    let steps = "{ filter = \"country = 'DE'\" }, { require = \"name <> ''\" }, { mask = { columns = ['name'] } }";
    let key_only = |name: Value| delete(json!({ "id": 7, "name": name, "country": null }));
    let input = [
        event("u", Value::Null, row("Kim", "DE")),
        event("u", Value::Null, row("Kim", "FR")),
        key_only("".into()),
        // This row was never downstream, but its null cannot be told from a column that was left out.
        delete(row("Kim", ())),
    ];
    let expect = |name: Value| {
        [event("u", Value::Null, row("***", "DE")), key_only(name.clone()), key_only("".into()), key_only(name)]
    };
    typed(steps, &input, &expect("".into()), &[]);
    schemaless(steps, &input, &expect(Value::Null), &[]);
    in_all_formats("{ filter = \"__op = 'c' AND country = 'DE'\" }", &input, &[], &[]);
}

#[test]
fn values_with_no_row_pass_and_flattened_rows_do_not() {
    let steps = "{ filter = \"country = 'DE'\" }, { drop = ['name', '__headers.trace'] }, { select = ['id'] }";
    let passing = [
        json!({ "__key": { "id": 7 }, "__value": null }),
        json!({ "ts_ms": 1 }),
        json!({ "op": "t", "source": { "name": "shop" } }),
        json!({ "op": "m", "message": { "prefix": "p" } }),
        json!({ "status": "END", "id": "1", "event_count": 2, "data_collections": [], "ts_ms": 1 }),
    ];
    check(&[JSON, &format!("steps = [{steps}]")], "exact = true", &[], &passing, &passing, &[]);
    let beat = json!({ "ts_ms": 1, "__headers": { "trace": "1" } });
    let pipeline = [REGISTRY, &format!("steps = [{steps}]"), "output.format = 'json'"];
    check(&pipeline, "schema_file = 'heartbeat.avsc'\nexact = true", &FILES, &[beat], &passing[1..2], &[]);

    let not_an_event = "not one of Debezium's change events";
    let optional = "{ mask = { columns = ['name'], optional = true } }";
    let flat = [
        row("Kim", "DE"),
        json!({ "op": "d", "name": "Kim" }),
        json!({ "ts_ms": 1, "name": "Kim" }),
        json!({ "__value": ["Kim"] }),
    ];
    schemaless(optional, &flat, &[], &[not_an_event, not_an_event, not_an_event, "`op` cannot be read"]);
    schemaless(optional, &[json!({ "op": "u", "after": null })], &[], &["has no `after`"]);
    let pipeline = [REGISTRY, &format!("steps = [{optional}]")];
    check(&pipeline, "schema_file = 'flat.avsc'", &FILES, &[json!({ "op": "c" })], &[], &["not one of Debezium's"]);
}

#[test]
fn a_value_that_the_database_has_left_out_is_neither_changed_nor_judged() {
    let input = [event("u", Value::Null, row("__debezium_unavailable_value", "DE"))];
    in_all_formats("{ mask = { columns = ['name'], with = 'hmac', key = 'k' } }", &input, &input, &[]);
    in_all_formats("{ with_columns = { name = 'md5(name)' } }", &input, &input, &[]);
    in_all_formats("{ filter = \"name = 'Kim'\" }", &input, &[], &["REPLICA IDENTITY FULL"]);
    let inside = "{ filter = \"name.first = 'Kim'\" }";
    schemaless(inside, &input, &[], &["REPLICA IDENTITY FULL"]);
    check(&[JSON, &format!("steps = [{inside}]")], "", &[], &[wrap(&input[0], true)], &[], &["REPLICA IDENTITY FULL"]);
    schemaless("{ with_columns = { 'name.first' = 'upper(name.first)' } }", &input, &input, &[]);
    for steps in [
        "{ mask = { columns = ['name.first'], with = 'null' } }",
        "{ drop = ['name.first'] }",
        "{ select = ['id', 'country', 'name.last'] }",
    ] {
        in_all_formats(steps, &input, &input, &[]);
    }
    let input = [event("u", Value::Null, row("Kim", "__debezium_unavailable_value"))];
    in_all_formats("{ mask = { except = ['id', 'name', 'country.code'], with = 'null' } }", &input, &input, &[]);
    let nulled = [event("u", Value::Null, row("Kim", ()))];
    in_all_formats("{ mask = { columns = ['country'], with = 'null' } }", &input, &nulled, &[]);
}

#[test]
fn mongodb_s_documents_are_rows() {
    let update = |name: &str, changed: Value| json!({ "op": "u", "after": row(name, "DE").to_string(), "updateDescription": { "updatedFields": changed } });
    let steps = "{ filter = \"country = 'DE'\" }, { mask = { columns = ['name'] } }";
    schemaless(steps, &[update("Kim", r#"{"name": "Kim"}"#.into())], &[update("***", Value::Null)], &[]);
}

#[test]
fn a_topology_aggregates_the_rows_of_events() {
    let events = [
        create(row("Kim", "DE")),
        event("u", row("Kim", "DE"), row("Kim", "FR")),
        truncate(),
        create(row("Lee", "DE")),
    ];
    let config = format!(
        "registry.url = 'http://127.0.0.1:1'
        [[topology]]
        name = 'count'
        node = [
          {{ name = 'in', source = {{ topics = ['t'], {REGISTRY} }}, steps = [{{ filter = \"country = 'DE'\" }}] }},
          {{ name = 'n', from = 'in', group_by = {{ keys = ['country'], aggregates = {{ n = 'count(*)' }}, window = '1h' }} }},
          {{ name = 'out', from = 'n', sink = {{ topic = 'counts' }} }},
        ]
        [[test]]
        name = 't'
        topology = 'count'
        schema_file = 'e.avsc'
        input = {}
        expect = ['{{\"country\": \"DE\", \"n\": 2}}']",
        json!(events.map(|event| event.to_string()))
    );
    cases::passes(&config, &FILES);
}

#[test]
fn the_hiding_check_follows_the_row_s_columns() {
    let refuses = |pipelines: &[&str], message: &str| {
        let table = |(index, own)| format!("[[pipeline]]\nname = 'p{index}'\non = 'produce'\ntopics = ['t']\n{own}\n");
        let config = String::from_iter(pipelines.iter().enumerate().map(table));
        let (status, report) = cases::test(&config, &[]);
        assert!(status != 0 && report.contains(message), "{report}");
    };
    let mask = "{ mask = { columns = ['name'] } }";
    for copy in ["__before.name", "__after"] {
        refuses(
            &[&format!("{JSON}\nsteps = [{{ with_columns = {{ old = '{copy}' }} }}, {mask}]")],
            "in the clear to its copy `old",
        );
    }
    refuses(
        &[&format!("{JSON}\nsteps = [{{ drop = ['__before.name'], optional = true }}]")],
        "only an expression can read that",
    );
    let physical = "input.format = 'json'\nsteps = [{ with_columns = { old = 'before.name' } }]";
    refuses(&[physical, &format!("{JSON}\nsteps = [{mask}]")], "has another input.envelope than pipeline `p1`");

    // Only the schema shows that the copy has a tagged column in it.
    let steps = "steps = [{ set_headers = { who = 'upper(name)' } }, { mask = { tags = ['PII'] } }]";
    check(&[REGISTRY, steps], "schema_file = 'e.avsc'", &FILES, &[create(row("Kim", "DE"))], &[], &["in the clear"]);
}

#[test]
fn a_delete_with_only_its_key_passes_a_filter_on_what_was_computed_from_it() {
    let steps = "{ with_columns = { region = \"CAST(if(country = 'DE', 'eu', 'other') AS VARCHAR)\", n = 'CAST(100 / length(name) AS INT)' } }, \
                 { filter = \"region = 'eu'\" }";
    let input = [delete(row("", ())), delete(row("Kim", "FR")), delete(row("Kim", "DE"))];
    let expect = [delete(json!({ "id": 7 })), delete(json!({ "name": "Kim", "n": 33 }))];
    typed(steps, &input, &expect, &[]);
}

#[test]
fn the_delete_of_a_row_that_leaves_a_filter_has_its_key_after_a_rename_or_with_no_name() {
    let update = event("u", Value::Null, row("Kim", "FR"));
    let filter = "{ filter = \"country = 'DE'\" }";
    let renamed = format!("{{ rename = {{ id = 'customer' }} }}, {filter}");
    in_all_formats(&renamed, std::slice::from_ref(&update), &[delete(json!({ "customer": 7, "country": null }))], &[]);

    let mut nameless = update;
    nameless["__key"] = json!("7");
    in_all_formats(filter, &[nameless], &[json!({ "op": "d", "before": { "id": 7, "country": null } })], &[]);
}

#[test]
fn the_delete_of_a_row_that_leaves_a_filter_has_its_key_if_that_is_a_binary_number() {
    let files = [
        ("e.avsc", AVRO),
        ("long.avsc", r#""long""#),
        ("text.avsc", r#""string""#),
        ("long.json", r#"{"type": "integer"}"#),
    ];
    let run = |test: &str, key: Value| {
        let mut update = event("u", Value::Null, row("Kim", "FR"));
        update["__key"] = key;
        let expect = json!({ "op": "d", "before": { "id": 7, "name": "", "country": null } });
        let pipeline = [REGISTRY, "steps = [{ filter = \"country = 'DE'\" }]"];
        check(&pipeline, &format!("schema_file = 'e.avsc'\n{test}"), &files, &[update], &[expect], &[]);
    };
    run("subjects.t-key = 'long.avsc'", json!(7));
    run("subjects.t-key = 'text.avsc'", json!("7"));
    run("subjects.t-key = 'long.json'", json!(7));
    run("", json!("\0\0\0\u{7}"));
    run("", json!("\0\0\0\0\0\0\0\u{7}"));
}

#[test]
fn what_repeats_a_row_is_null_once_the_row_is_hidden_or_filtered_out() {
    let document = r#"{"_id":1,"name":"Kim","country":"FR"}"#;
    let update = json!({ "op": "u", "before": null, "after": document, "source": { "query": "SET name = 'Kim'" },
        "updateDescription": { "updatedFields": document } });
    let cleared = json!({ "source": { "query": null }, "updateDescription": { "updatedFields": null } });
    for steps in ["{ filter = \"country = 'DE'\" }", "{ mask = { columns = ['name'] } }"] {
        schemaless(steps, std::slice::from_ref(&update), std::slice::from_ref(&cleared), &[]);
    }
    schemaless("{ filter = \"country = 'FR'\" }", std::slice::from_ref(&update), std::slice::from_ref(&update), &[]);
}

#[test]
fn ciphers_leave_the_placeholder_for_an_unchanged_value_alone() {
    let events = [event("u", Value::Null, row("__debezium_unavailable_value", "DE"))];
    for verb in ["encrypt", "decrypt"] {
        let more = if verb == "decrypt" { ", allow_anonymous = true" } else { "" };
        let steps =
            format!("steps = [{{ {verb} = {{ columns = ['name'], key = 'k'{more} }} }}]\n[keys.k]\nfiles = ['k.key']");
        check(&[JSON, &steps], "", &[("k.key", "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=")], &events, &events, &[]);
    }
}

#[test]
fn a_zoned_timestamp_is_compared_and_written_as_a_time() {
    let zoned = |name| field(name, "string", json!({ "name": "io.debezium.time.ZonedTimestamp" }));
    let micros = field("us", "int64", json!({ "name": "io.debezium.time.MicroTimestamp" }));
    let schema = json!({ "type": "struct", "fields": [zoned("a"), zoned("b"), micros] });
    let payload = json!({ "a": "2026-01-01T10:00:00Z", "b": "2026-01-01T10:00:00.500000Z", "us": 0 });
    let steps = "steps = [{ filter = \"a < b AND a < '2026-01-01 11:00' AND a = '2026-01-01T12:00:00+02:00' AND a LIKE '2026%'\" }, \
                 { with_columns = { a = 'us', b = \"b + INTERVAL '1 day'\" } }]";
    let expect = json!({ "payload": { "a": "1970-01-01T00:00:00Z", "b": "2026-01-02T10:00:00.500Z" } });
    let input = "input = { format = 'json', envelope = 'connect' }";
    check(&[input, steps], "", &[], &[json!({ "schema": schema, "payload": payload })], &[expect], &[]);
}
