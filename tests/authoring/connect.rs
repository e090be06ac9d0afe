//! What Kafka Connect's converters write: JSON with an embedded schema, and logical types in every format.

use serde_json::{Value, json};

use super::*;

const JSON: &str = "input.format = 'json'";
const PAYLOADS: &str = "input = { format = 'json', envelope = 'connect' }";

const STAFF_AVRO: &str = r#"{"type": "record", "name": "Staff", "connect.name": "Staff", "fields": [
    {"name": "wage", "default": null, "type": ["null", {"type": "record", "name": "io.debezium.data.VariableScaleDecimal",
        "fields": [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]}]},
    {"name": "bonuses", "default": [], "type": {"type": "array", "items": "io.debezium.data.VariableScaleDecimal"}},
    {"name": "number", "default": null, "type": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 64,
        "scale": 127, "connect.name": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "127"}}]},
    {"name": "born", "default": 0, "type": {"type": "int", "connect.name": "io.debezium.time.Date"}},
    {"name": "hired", "default": 0,
        "type": {"type": "int", "logicalType": "date", "connect.name": "org.apache.kafka.connect.data.Date"}},
    {"name": "seen", "default": 0, "type": {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}},
    {"name": "exact", "default": 0, "type": {"type": "long", "connect.name": "io.debezium.time.NanoTimestamp"}},
    {"name": "starts", "default": 0, "type": {"type": "long", "connect.name": "io.debezium.time.MicroTime"}},
    {"name": "shifts", "default": [], "type": {"type": "array", "items": {"type": "record", "name": "Shift", "fields": [
        {"name": "at", "type": {"type": "long", "connect.name": "io.debezium.time.Timestamp"}}]}}},
    {"name": "grade", "default": 0, "type": {"type": "int", "connect.type": "int16"}},
    {"name": "zoned", "default": "", "type": {"type": "string", "connect.name": "io.debezium.time.ZonedTimestamp"}},
    {"name": "badge", "default": "", "type": {"type": "string", "connect.name": "io.debezium.data.Uuid"}},
    {"name": "profile", "default": "", "type": {"type": "string", "connect.name": "io.debezium.data.Json"}},
    {"name": "mood", "default": "", "type": {"type": "string", "connect.name": "io.debezium.data.Enum",
        "connect.parameters": {"allowed": "calm,cross"}}}
]}"#;

const STAFF_PROTO: &str = r#"syntax = "proto3";
import "confluent/type/decimal.proto";
import "confluent/meta.proto";
import "google/type/date.proto";
import "google/type/timeofday.proto";
message Staff { confluent.type.Decimal wage = 1; google.type.Date born = 2; google.type.TimeOfDay starts = 3;
    int64 seen = 4 [(confluent.field_meta) = { params: [{ key: "connect.name", value: "io.debezium.time.MicroTimestamp" }] }]; }"#;

const STAFF_JSON: &str = r#"{"type": "object", "properties": {
    "wage": {"connect.index": 0, "oneOf": [{"type": "null"}, {"type": "number", "connect.type": "bytes",
        "title": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "2"}}]},
    "seen": {"type": "integer", "title": "io.debezium.time.MicroTimestamp"},
    "zoned": {"type": "string", "title": "io.debezium.time.ZonedTimestamp"}}}"#;

const TAGS: &str = r#"{"type": "object", "properties": {"name": {"type": "string", "confluent:tags": ["PII"]}}}"#;

/// 2026-01-02T03:04:05.678901 in microseconds, and that day.
const MICROS: i64 = 1_767_323_045_678_901;
const DAY: i64 = 20_455;

/// Runs rows through a pipeline on fetch. `test` has more keys of the test.
#[track_caller]
pub fn check(
    pipeline: &[&str],
    test: &str,
    files: &[(&str, &str)],
    input: &[Value],
    expect: &[Value],
    errors: &[&str],
) {
    let texts = |rows: &[Value]| json!(Vec::from_iter(rows.iter().map(Value::to_string)));
    let config = format!(
        "registry.url = 'http://127.0.0.1:1'\n[[pipeline]]\nname = 'p'\ntopics = ['t']\n{}\n{}\n\
         [[test]]\nname = 't'\npipeline = 'p'\n{test}\ninput = {}\nexpect = {}\nexpect_errors = {}",
        if pipeline.iter().any(|line| line.starts_with("on =")) { "" } else { "on = 'fetch'" },
        pipeline.join("\n"),
        texts(input),
        texts(expect),
        json!(errors),
    );
    cases::passes(&config, files);
}

pub fn field(name: &str, kind: &str, more: Value) -> Value {
    let mut field = json!({ "type": kind, "optional": false, "field": name });
    field.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    field
}

pub fn decimal(name: &str, parameters: Value) -> Value {
    field(
        name,
        "bytes",
        json!({ "name": "org.apache.kafka.connect.data.Decimal", "version": 1, "parameters": parameters }),
    )
}

pub fn wrapped(fields: &[Value], payload: Value) -> Value {
    json!({ "schema": { "type": "struct", "optional": false, "name": "Staff", "fields": fields }, "payload": payload })
}

fn name() -> Value {
    field("name", "string", Value::Null)
}

fn wage() -> Value {
    decimal("wage", json!({ "scale": "2" }))
}

fn kim() -> Value {
    wrapped(&[name(), wage()], json!({ "name": "Kim", "wage": "EGg=" }))
}

/// Checks the one record that some steps make of another, both with paths from the wrapper and from the payload.
#[track_caller]
fn becomes(steps: &str, input: &Value, output: &Value) {
    for (settings, start) in [(JSON, "payload."), (PAYLOADS, "")] {
        let steps = format!("steps = [{}]", steps.replace('$', start));
        check(&[settings, &steps], "exact = true", &[], std::slice::from_ref(input), std::slice::from_ref(output), &[]);
    }
}

#[test]
fn the_embedded_schema_stays_true_through_every_step() {
    let optional = |mut field: Value| {
        field["optional"] = true.into();
        field
    };
    let only_name = wrapped(&[name()], json!({ "name": "Kim" }));
    becomes("{ drop = ['$wage'] }", &kim(), &only_name);
    becomes("{ select = ['$name'] }", &kim(), &only_name);
    let masked = wrapped(&[name(), wage()], json!({ "name": "Kim", "wage": "AA==" }));
    becomes("{ mask = { columns = ['$wage'] } }", &kim(), &masked);
    becomes("{ mask = { except = ['$name'] } }", &kim(), &masked);
    becomes(
        "{ mask = { columns = ['**.name'] } }",
        &kim(),
        &wrapped(&[name(), wage()], json!({ "name": "***", "wage": "EGg=" })),
    );
    let nulled = wrapped(&[optional(name()), wage()], json!({ "name": null, "wage": "EGg=" }));
    becomes("{ mask = { columns = ['$name'], with = 'null' } }", &kim(), &nulled);
    let renamed = wrapped(&[name(), decimal("pay", json!({ "scale": "2" }))], json!({ "name": "Kim", "pay": "EGg=" }));
    becomes("{ rename = { '$wage' = 'pay' } }, { filter = '$pay = 42' }", &kim(), &renamed);

    let logical = |name, kind, logical: &str| {
        optional(field(name, kind, json!({ "name": format!("org.apache.kafka.connect.data.{logical}"), "version": 1 })))
    };
    let fields = [
        name(),
        wage(),
        optional(decimal("net", json!({ "scale": "1", "connect.decimal.precision": "9" }))),
        logical("day", "int32", "Date"),
        logical("at", "int64", "Timestamp"),
        optional(field("tags", "array", json!({ "items": { "type": "string", "optional": true } }))),
    ];
    let payload =
        json!({ "name": "Kim", "wage": "INA=", "net": "ANI=", "day": DAY, "at": MICROS / 1000, "tags": ["Kim"] });
    let steps = "{ with_columns = { '$wage' = '$wage * 2', '$net' = 'CAST($wage / 2 AS DECIMAL(9, 1))', \
        '$day' = \"DATE '2026-01-02'\", '$at' = \"TIMESTAMP '2026-01-02 03:04:05.678901'\", '$tags' = '[$name]' } }";
    becomes(steps, &kim(), &wrapped(&fields, payload));
}

#[test]
fn a_decimal_that_came_as_a_number_stays_one() {
    let row = |wage: Value| wrapped(&[self::wage()], json!({ "wage": wage }));
    becomes("{ with_columns = { '$wage' = '$wage + 0.5' } }", &row(json!(42)), &row(json!(42.5)));
    becomes("{ mask = { columns = ['$wage'] } }", &row(json!(42)), &row(json!(0)));
}

#[test]
fn steps_reach_into_arrays_maps_and_json_text() {
    let pay = |fields: &[Value]| json!({ "type": "struct", "optional": false, "fields": fields });
    let row = |fields: &[Value], pay_value: Value, phone: &str| {
        let schema = [
            field("list", "array", json!({ "items": pay(fields) })),
            field("by_name", "map", json!({ "keys": { "type": "string" }, "values": pay(fields) })),
            field("by_year", "map", json!({ "keys": { "type": "int32" }, "values": pay(fields) })),
            field("profile", "string", json!({ "name": "io.debezium.data.Json" })),
        ];
        let profile = json!({ "phone": phone }).to_string();
        wrapped(
            &schema,
            json!({ "list": [pay_value], "by_name": { "a": pay_value }, "by_year": [[1, pay_value]], "profile": profile }),
        )
    };
    let input = row(&[name(), wage()], json!({ "name": "Kim", "wage": "EGg=" }), "555");
    let steps = "{ filter = \"$profile.phone = '555' AND array_any_match($list, x -> x.wage > 40)\" }, \
        { drop = ['$*.name'] }, { mask = { columns = ['$*.wage', '$profile.phone'] } }";
    becomes(steps, &input, &row(&[wage()], json!({ "wage": "AA==" }), "***"));
}

#[test]
fn paths_from_the_wrapper_work_as_on_any_json() {
    let run = |steps: &str, input: &[Value], expect: &[Value], errors: &[&str]| {
        check(&[JSON, &format!("steps = [{steps}]")], "exact = true", &[], input, expect, errors);
    };
    let bare = [json!({ "payload": kim()["payload"] })];
    run("{ drop = ['schema'] }", &[kim()], &bare, &[]);
    run("{ select = ['payload'] }", &[kim()], &bare, &[]);
    run("{ select = ['schema', 'payload.name'] }", &[kim()], &[wrapped(&[name()], json!({ "name": "Kim" }))], &[]);
    run(
        "{ filter = \"schema.name = 'Staff' AND payload.other IS NULL AND payload.wage > 40\" }",
        &[kim()],
        &[kim()],
        &[],
    );
    run("{ filter = 'payload.wgae > 1' }", &[kim()], &[], &["the value has no key `payload.wgae`"]);
    let others = [
        json!({ "schema": { "type": "object" }, "payload": { "name": "Kim" } }),
        json!({ "schema": null, "payload": { "name": "Kim" } }),
    ];
    run("{ filter = \"payload.name = 'Kim'\" }", &others, &others, &[]);
}

#[test]
fn the_envelope_takes_values_with_a_wrapper_and_without() {
    let plain = json!({ "name": "Kim" });
    let tombstone = json!({ "schema": kim()["schema"], "payload": null });
    let reversed = json!({ "payload": { "name": "Kim" }, "schema": { "type": "struct", "fields": [name()] } });
    let broken = json!({ "schema": { "type": "secret" }, "payload": plain });
    let input =
        [plain.clone(), json!({ "schema": null, "payload": plain }), tombstone.clone(), reversed.clone(), broken];
    let masked = json!({ "name": "***" });
    let expect = [
        masked.clone(),
        json!({ "schema": null, "payload": masked }),
        tombstone,
        json!({ "payload": masked, "schema": reversed["schema"] }),
    ];
    let errors = ["the embedded schema cannot be used: a `type` is not one of Connect's"];
    check(&[PAYLOADS, "steps = [{ mask = { columns = ['name'] } }]"], "exact = true", &[], &input, &expect, &errors);
}

#[test]
fn a_diverted_record_has_the_schema_of_its_shape() {
    let steps = "steps = [{ drop = ['wage'] }, { divert = { when = \"name = 'Kim'\", topic = 'kims' } }, { rename = { name = 'who' } }]";
    let mut diverted = wrapped(&[name()], json!({ "name": "Kim" }));
    diverted["__topic"] = "kims".into();
    check(&["on = 'produce'", PAYLOADS, steps], "exact = true", &[], &[kim()], &[diverted], &[]);
}

#[test]
fn a_schema_file_lends_its_tags() {
    let pipeline = [
        "input = { format = 'json', envelope = 'connect', schema_file = 'tags.json' }",
        "steps = [{ drop = { tags = ['PII'] } }]",
    ];
    let expect = [wrapped(&[wage()], json!({ "wage": "EGg=" }))];
    check(&pipeline, "exact = true", &[("tags.json", TAGS)], &[kim()], &expect, &[]);
}

#[test]
fn a_payload_converts_with_its_logical_types() {
    let at = field("at", "int64", json!({ "name": "org.apache.kafka.connect.data.Timestamp" }));
    let input = [wrapped(&[wage(), at], json!({ "wage": "EGg=", "at": MICROS / 1000 }))];
    for format in ["avro", "json-schema", "arrow"] {
        let expect = [json!({ "wage": 42, "at": "2026-01-02T03:04:05.678Z" })];
        check(&[PAYLOADS, &format!("output.format = '{format}'")], "", &[], &input, &expect, &[]);
    }
}

#[test]
fn the_embedded_schema_of_a_key_stays_true_too() {
    let keyed = |key: Value| json!({ "__key": key, "id": 1 });
    let run = |on: &str, step: &str, expect: &[Value], errors: &[&str]| {
        check(&[on, JSON, &format!("steps = [{step}]")], "exact = true", &[], &[keyed(kim())], expect, errors);
    };
    run("", "{ drop = ['__key.wage'] }", &[keyed(wrapped(&[name()], json!({ "name": "Kim" })))], &[]);
    let masked = wrapped(&[name(), wage()], json!({ "name": "Kim", "wage": "AA==" }));
    run("", "{ mask = { columns = ['__key.wage'] } }", &[keyed(masked)], &[]);
    run(
        "on = 'produce'",
        "{ mask = { columns = ['__key.wage'], with = 'hmac', key = 'k' } }",
        &[],
        &["merge different keys"],
    );
    let mut leaking = kim();
    leaking["__key"] = wrapped(&[wage()], json!({ "wage": "EGg=" }));
    check(
        &[PAYLOADS, "steps = [{ mask = { columns = ['wage'] } }]"],
        "",
        &[],
        &[leaking],
        &[],
        &["is still in the key"],
    );
}

#[test]
fn a_mask_of_the_whole_key_keeps_its_wrapper() {
    const HMAC: &str = "d6a56dc4295fd4c78455f93febdf3e5138a2ee444392334e8a11872b6ade3cc2";
    let run = |step: &str, keys: &[Value], expect: &[Value], errors: &[&str]| {
        let rows = |keys: &[Value]| Vec::from_iter(keys.iter().map(|key| json!({ "__key": key, "id": 1 })));
        let on = if step.contains("hmac") { "on = 'produce'" } else { "" };
        check(&[on, JSON, &format!("steps = [{step}]")], "exact = true", &[], &rows(keys), &rows(expect), errors);
    };
    let keys = |text: &str| {
        let scalar = |schema: Value| json!({ "schema": schema, "payload": text });
        [wrapped(&[name()], json!({ "name": text })), scalar(json!({ "type": "string" })), scalar(Value::Null)]
    };
    let hmac = "{ mask = { columns = ['__key'], with = 'hmac', key = 'k' } }";
    run(hmac, &keys("Kim"), &keys(HMAC), &[]);
    run(hmac, &[kim()], &[], &["merge different keys"]);
    let stars = "{ mask = { columns = ['__key'] } }";
    run(stars, &keys("Kim"), &keys("***"), &[]);
    let foreign = json!({ "schema": { "name": "Kim" }, "payload": 1 });
    run(stars, std::slice::from_ref(&foreign), &["*".repeat(foreign.to_string().len()).into()], &[]);
}

/// Runs rows under one of the schemas of staff.
#[track_caller]
fn staff(file: &str, steps: &str, input: &[Value], expect: &[Value], errors: &[&str]) {
    let files = [("staff.avsc", STAFF_AVRO), ("staff.proto", STAFF_PROTO), ("staff.json", STAFF_JSON)];
    check(&[&format!("steps = [{steps}]")], &format!("schema_file = '{file}'"), &files, input, expect, errors);
}

/// Checks that each condition is true of a row.
#[track_caller]
fn holds(file: &str, row: &Value, conditions: &[&str]) {
    let steps = Vec::from_iter(conditions.iter().map(|condition| format!("{{ require = \"{condition}\" }}")));
    staff(file, &steps.join(", "), std::slice::from_ref(row), std::slice::from_ref(row), &[]);
}

#[test]
fn decimals_are_numbers_in_sql() {
    let variable = |scale: i32, value: &str| json!({ "scale": scale, "value": value });
    // 42 with 127 zeros behind it.
    let oracle = "CbHTHGx1ugt8OOXGTTBqes9YRmlvRi6EiywMJe9Z3RGCwCoMatEAAAAAAAAAAAAAAAAAAAAA";
    let row = json!({ "wage": variable(2, "EGg="), "bonuses": [variable(1, "Dw=="), variable(-1, "Ag==")], "number": oracle });
    let conditions = [
        "wage > 40 AND wage = 42 AND wage * wage = 1764 AND wage * 1.19 = 49.98",
        "CAST(wage AS VARCHAR) = '42.00' AND wage.scale = 2",
        "bonuses[1] = 1.5 AND array_sum(array_transform(bonuses, x -> x)) = 21.5",
        "number = 42 AND number - wage = 0",
    ];
    holds("staff.avsc", &row, &conditions);
    holds("staff.proto", &json!({ "wage": { "value": "EGg=", "precision": 4, "scale": 2 } }), &["wage = 42"]);
    for wage in [json!("EGg="), json!(42)] {
        holds("staff.json", &json!({ "wage": wage }), &["wage = 42 AND CAST(wage AS DECIMAL(9, 2)) = 42"]);
    }

    let rows = [variable(2, "EGg="), variable(2000, "AQ=="), Value::Null, variable(0, "Kg==")]
        .map(|wage| json!({ "wage": wage }));
    let doubled = [
        json!({ "wage": variable(2, "INA="), "half": 21 }),
        json!({ "wage": null }),
        json!({ "wage": variable(0, "VA==") }),
    ];
    let steps = "{ with_columns = { wage = 'wage * 2', half = 'wage / 2' } }";
    staff("staff.avsc", steps, &rows, &doubled, &["`wage` cannot be read: it is or holds a decimal with more digits"]);
    staff("staff.avsc", "{ with_columns = { number = '42' } }", &[json!({})], &[json!({ "number": oracle })], &[]);
    let written = json!({ "wage": { "value": "Dw==", "precision": 2, "scale": 1 } });
    staff("staff.proto", "{ with_columns = { wage = '1.5' } }", &[json!({})], &[written], &[]);
}

#[test]
fn a_decimal_of_a_json_schema_is_exact_and_keeps_its_scale() {
    let wages = |wages: &[Value]| Vec::from_iter(wages.iter().map(|wage| json!({ "wage": wage })));
    let input = wages(&[json!(19.99), json!("EGg=")]);
    staff("staff.json", "{ with_columns = { wage = 'wage * 3' } }", &input, &wages(&[json!(59.97), json!(126)]), &[]);
    staff(
        "staff.json",
        "{ with_columns = { wage = 'wage * 1.19' } }",
        &input,
        &wages(&[json!(49.98)]),
        &["does not fit"],
    );
    let steps = "{ with_columns = { wage = '1234567890123456789 + wage' } }, \
        { require = \"CAST(wage AS VARCHAR) = '1234567890123456789.10'\" }";
    staff("staff.json", steps, &wages(&[json!(0.1)]), &[json!({})], &[]);
}

#[test]
fn no_step_takes_a_decimal_apart() {
    let row = [json!({ "wage": { "scale": 2, "value": "EGg=" } })];
    for file in ["staff.avsc", "staff.proto"] {
        for step in ["drop = ['wage.scale']", "drop = ['**.scale']", "rename = { 'wage.scale' = 'digits' }"] {
            staff(file, &format!("{{ {step} }}"), &row, &[], &["`scale` is part of a decimal"]);
        }
        staff(file, "{ select = ['wage.value'] }", &row, &[], &["is part of a decimal"]);
        staff(
            file,
            "{ select = ['wage'] }, { rename = { wage = 'pay' } }",
            &row,
            &[json!({ "pay": row[0]["wage"] })],
            &[],
        );
    }
    let parts = [field("scale", "int32", Value::Null), field("value", "bytes", Value::Null)];
    let wage = field("wage", "struct", json!({ "name": "io.debezium.data.VariableScaleDecimal", "fields": parts }));
    let steps = "steps = [{ mask = { columns = ['wage.scale'], with = 'null' } }]";
    check(&[PAYLOADS, steps], "", &[], &[wrapped(&[wage], row[0].clone())], &[], &["`scale` is part of a decimal"]);
}

#[test]
fn times_compare_with_times_and_with_integers() {
    let row = json!({ "born": DAY, "hired": "2026-01-02", "seen": MICROS, "exact": MICROS * 1000 + 7, "starts": 3_600_000_000_i64,
        "shifts": [{ "at": MICROS / 1000 }], "zoned": "2026-01-02T04:00:00+01:00" });
    let conditions = [
        "born = DATE '2026-01-02' AND born = '2026-01-02' AND born = 20455 AND born + 1 = 20456",
        "hired = born AND hired = 20455 AND hired = DATE '2026-01-02'",
        "seen > TIMESTAMP '2026-01-02 03:04:05' AND seen < '2026-01-02T03:04:06Z' AND seen < TIMESTAMP '9999-01-01'",
        "seen > 1767323045000000 AND seen / 1000000 = 1767323045 AND CAST(seen AS VARCHAR) = '1767323045678901'",
        "seen BETWEEN DATE '2026-01-02' AND DATE '2026-01-03' AND seen > born AND seen < born + INTERVAL '1 day'",
        "year(seen) = 2026 AND hour(seen) = 3 AND CAST(seen AS DATE) = born AND date_diff('day', born, seen) = 0",
        "to_timestamp_micros(seen) = seen AND to_char(seen, 'yyyy') = '2026' AND coalesce(seen, 0) = 1767323045678901",
        "time_bucket(INTERVAL '1 hour', seen) = TIMESTAMP '2026-01-02 03:00:00'",
        "exact > seen AND exact = TIMESTAMP '2026-01-02 03:04:05.678901007'",
        "starts = TIME '01:00:00' AND starts = 3600000000",
        "shifts[1].at < seen AND array_all_match(shifts, x -> x.at > DATE '2026-01-01' AND x.at > 5)",
        "zoned < seen AND zoned > TIMESTAMPTZ '2026-01-02T02:59:00Z'",
    ];
    holds("staff.avsc", &row, &conditions);
    holds("staff.json", &json!({ "seen": MICROS }), &["year(seen) = 2026 AND seen > 5"]);
    let google = json!({ "born": { "year": 2026, "month": 1, "day": 2 }, "starts": { "hours": 1, "minutes": 2 } });
    holds("staff.proto", &google, &["born = DATE '2026-01-02' AND born.year = 2026 AND starts = TIME '01:02:00'"]);
}

#[test]
fn the_difference_of_two_times_is_an_integer_and_a_duration() {
    let time = |name, kind, logical: &str| field(name, kind, json!({ "name": format!("io.debezium.time.{logical}") }));
    let pairs = [
        (["us0", "us1"], "int64", "MicroTimestamp", json!([0, 7_200_000_000_i64])),
        (["ms0", "ms1"], "int64", "Timestamp", json!([0, 3_600_000])),
        (["time0", "time1"], "int32", "Time", json!([0, 10_800_000])),
        (["day0", "day1"], "int32", "Date", json!([1, 3])),
        (["text0", "text1"], "string", "ZonedTimestamp", json!(["2026-01-01T00:00:00Z", "2026-01-01T03:00:00+01:00"])),
    ];
    let (mut fields, mut payload) = (Vec::new(), json!({}));
    for (names, kind, logical, values) in pairs {
        for (index, name) in names.into_iter().enumerate() {
            fields.push(time(name, kind, logical));
            payload[name] = values[index].clone();
        }
    }
    let row = [wrapped(&fields, payload)];
    for condition in [
        "us1 - us0 = 7200000000 AND (us1 - us0) / 1000000 = 7200 AND us0 + (us1 - us0) = 7200000000 AND day1 - day0 = 2",
        "us1 - us0 = INTERVAL '2 hours' AND ms1 - ms0 < INTERVAL '61 minutes' AND time1 - time0 = INTERVAL '3 hours'",
        "extract(epoch FROM us1 - us0) = 7200 AND (ms1 - ms0) + (ms1 - ms0) = INTERVAL '2 hours'",
        "time1 - time0 > us1 - us0 AND us1 - us0 > ms1 - ms0 AND (us1 - us0) - (ms1 - ms0) = INTERVAL '1 hour'",
        "us0 + (ms1 - ms0) = TIMESTAMP '1970-01-01 01:00:00' AND us0 + (us1 - us0) = TIMESTAMP '1970-01-01 02:00:00'",
        "text1 - text0 = us1 - us0",
    ] {
        check(&[PAYLOADS, &format!("steps = [{{ require = \"{condition}\" }}]")], "", &[], &row, &row, &[]);
    }
}

#[test]
fn a_time_is_written_in_its_column_s_unit() {
    let steps = "{ with_columns = { seen = \"date_trunc('day', seen)\", born = 'seen', exact = 'exact + 1', starts = \"'01:00:00'\" } }";
    let written = json!({ "seen": DAY * 86_400_000_000, "born": DAY, "exact": 1, "starts": 3_600_000_000_i64 });
    staff("staff.avsc", steps, &[json!({ "seen": MICROS })], &[written], &[]);
    let born = json!({ "born": { "year": 2026, "month": 1, "day": 2 } });
    staff("staff.proto", "{ with_columns = { born = \"DATE '2026-01-02'\" } }", &[json!({})], &[born], &[]);
    let grades = [json!({ "grade": 1 }), json!({ "grade": 40 })];
    staff(
        "staff.avsc",
        "{ with_columns = { grade = 'grade * 1000' } }",
        &grades,
        &[json!({ "grade": 1000 })],
        &["grade does not fit"],
    );
}

#[test]
fn a_copy_keeps_its_logical_type() {
    let seen = |name| field(name, "int64", json!({ "optional": true, "name": "io.debezium.time.MicroTimestamp" }));
    let copied = wrapped(&[seen("seen"), seen("twin")], json!({ "seen": MICROS, "twin": MICROS }));
    becomes("{ with_columns = { '$twin' = '$seen' } }", &wrapped(&[seen("seen")], json!({ "seen": MICROS })), &copied);

    let map = |name| {
        field(name, "map", json!({ "optional": true, "keys": { "type": "int32" }, "values": { "type": "string" } }))
    };
    let pairs = json!([[1, "Kim"]]);
    let copied = wrapped(&[map("names"), map("twin")], json!({ "names": pairs, "twin": pairs }));
    becomes("{ with_columns = { '$twin' = '$names' } }", &wrapped(&[map("names")], json!({ "names": pairs })), &copied);

    // Each later step plans on the derived schema, so it shows which type the copy has there.
    let copies = |file: &str, column: &str, value: Value, condition: &str| {
        let steps = format!("{{ with_columns = {{ twin = '{column}' }} }}, {{ require = \"{condition}\" }}");
        staff(file, &steps, &[json!({ column: value })], &[json!({ "twin": value })], &[]);
    };
    for file in ["staff.avsc", "staff.proto", "staff.json"] {
        copies(file, "seen", json!(MICROS), "year(twin) = 2026");
    }
    let wage = json!({ "scale": 2, "value": "EGg=" });
    copies("staff.avsc", "wage", wage.clone(), "twin = 42");
    copies("staff.proto", "wage", wage, "twin = 42");
    copies("staff.json", "wage", json!(19.99), "twin * 3 = 59.97");
    copies("staff.proto", "born", json!({ "year": 2026, "month": 1, "day": 2 }), "twin = DATE '2026-01-02'");
    copies("staff.avsc", "zoned", json!("2026-01-02T04:00:00+01:00"), "twin = '2026-01-02T03:00:00Z'");
    let steps = "{ with_columns = { twin = 'mood' } }, { mask = { columns = ['twin'] } }";
    staff("staff.avsc", steps, &[json!({ "mood": "cross" })], &[json!({ "twin": "calm" })], &[]);
}

#[test]
fn a_mask_leaves_a_valid_value_of_each_logical_type() {
    let row = json!({ "wage": { "scale": 2, "value": "EGg=" }, "number": "AQ==", "seen": MICROS, "zoned": "2026-01-02T03:04:05Z",
        "badge": "123e4567-e89b-12d3-a456-426614174000", "profile": "{\"a\": 1}", "mood": "cross" });
    let masked = json!({ "wage": { "scale": 0, "value": "AA==" }, "number": "AA==", "seen": 0, "zoned": "1970-01-01T00:00:00Z",
        "badge": "00000000-0000-0000-0000-000000000000", "profile": "null", "mood": "calm" });
    let all = "{ mask = { columns = ['*'] } }";
    staff("staff.avsc", all, std::slice::from_ref(&row), std::slice::from_ref(&masked), &[]);
    staff("staff.avsc", "{ mask = { except = ['grade'] } }", std::slice::from_ref(&row), &[masked], &[]);
    let fixed = json!({ "profile": "\"x\"", "zoned": "1970-01-01T00:00:00Z" });
    staff("staff.avsc", "{ mask = { columns = ['*'], with = 'text', text = 'x' } }", &[row], &[fixed], &[]);

    let row = json!({ "wage": "EGg=", "zoned": "2026-01-02T03:04:05Z" });
    staff("staff.json", all, &[row], &[json!({ "wage": "AA==", "zoned": "1970-01-01T00:00:00Z" })], &[]);
    let row = json!({ "born": { "year": 2026, "month": 3, "day": 2 } });
    staff("staff.proto", all, &[row], &[json!({ "born": { "year": 1970, "month": 1, "day": 1 } })], &[]);
}

#[test]
fn a_mask_keeps_the_keys_of_a_map_that_is_an_array_of_pairs() {
    let row = |name: &str, wage: &str, count: i32| {
        let map = |name, values: Value| field(name, "map", json!({ "keys": { "type": "int32" }, "values": values }));
        let pay = json!({ "type": "struct", "fields": [self::name(), self::wage()] });
        let fields =
            [map("names", json!({ "type": "string" })), map("counts", json!({ "type": "int32" })), map("pay", pay)];
        let pay = json!({ "name": "Kim", "wage": wage });
        wrapped(&fields, json!({ "names": [[1, name], [2, name]], "counts": [[3, count]], "pay": [[4, pay]] }))
    };
    let (clear, masked) = (row("Kim", "EGg=", 9), row("***", "AA==", 0));
    becomes("{ mask = { columns = ['$names', '$counts', '$pay.wage'] } }", &clear, &masked);
    becomes("{ mask = { except = ['$pay.name'] } }", &clear, &masked);
}

#[test]
fn a_mask_keeps_the_keys_of_a_map_that_is_an_array_of_records_unless_it_names_them() {
    const AVRO: &str = r#"{"type": "record", "name": "Staff", "fields": [{"name": "key", "type": "string"},
        {"name": "names", "type": {"type": "array", "items": {"type": "record", "name": "io.confluent.connect.avro.MapEntry",
            "fields": [{"name": "key", "type": "int"}, {"name": "value", "type": "string"}]}}}]}"#;
    const PROTO: &str = r#"syntax = "proto3"; message Staff { string key = 1; repeated ConnectDefault2Entry names = 2;
        message ConnectDefault2Entry { int32 key = 1; string value = 2; } }"#;
    const JSON: &str = r#"{"type": "object", "properties": {"key": {"type": "string"}, "names": {"type": "array", "connect.type": "map",
        "items": {"type": "object", "properties": {"key": {"type": "integer"}, "value": {"type": "string"}}}}}}"#;
    let named =
        AVRO.replace(r#"io.confluent.connect.avro.MapEntry","#, r#"Names", "connect.internal.type": "MapEntry","#);
    let tagged = AVRO.replace(r#""int""#, r#""int", "confluent:tags": ["PII"]"#);
    let plain = AVRO.replace("MapEntry", "Pair");
    let files = [
        ("a.avsc", AVRO),
        ("named.avsc", &named),
        ("tagged.avsc", &tagged),
        ("plain.avsc", &plain),
        ("a.proto", PROTO),
        ("a.json", JSON),
    ];
    let gives = |file: &str, steps: &str, key: i32| {
        let input = json!({ "key": "k", "names": [{ "key": 7, "value": "Kim" }] });
        let expect = json!({ "names": [{ "key": key, "value": "***" }] });
        check(&[&format!("steps = [{steps}]")], &format!("schema_file = '{file}'"), &files, &[input], &[expect], &[]);
    };
    for file in ["a.avsc", "named.avsc", "a.proto", "a.json"] {
        gives(file, "{ mask = { columns = ['names', 'key'] } }", 7);
        gives(file, "{ mask = { except = ['key'] } }", 7);
        gives(file, "{ mask = { columns = ['names'] } }, { mask = { columns = ['key'] } }", 7);
        gives(file, "{ mask = { columns = ['names', 'names.key'] } }", 0);
        gives(file, "{ mask = { columns = ['names.*'] } }", 0);
        let copy = "{ with_columns.twin = 'names' }, { drop = ['names'] }, { rename.twin = 'names' }";
        gives(file, &format!("{copy}, {{ mask = {{ columns = ['names'] }} }}"), 7);
    }
    gives("tagged.avsc", "{ mask = { columns = ['names'], tags = ['PII'] } }", 0);
    gives("plain.avsc", "{ mask = { columns = ['names'] } }", 0);
}
