//! Values as standard writers write them, and with flaws.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::*;

const SALE: &str = r#"{"type": "record", "name": "Sale", "namespace": "shop", "fields": [
    {"name": "blob", "type": "bytes", "default": "\u00ff"},
    {"name": "photo", "type": ["null", "bytes"], "default": null, "confluent:tags": ["PII"]},
    {"name": "pin", "type": ["null", {"type": "fixed", "name": "Pin", "size": 4}], "default": null},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}, "default": "\u0001"},
    {"name": "tip", "type": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}], "default": null},
    {"name": "at", "type": ["null", {"type": "long", "logicalType": "timestamp-millis"}], "default": null},
    {"name": "day", "type": ["null", {"type": "int", "logicalType": "date"}], "default": null},
    {"name": "score", "type": "double", "default": 0}
]}"#;

const JOB: &str = r#"syntax = "proto3";
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/field_mask.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Job {
  int64 job_id = 1;
  uint64 size = 2 [json_name = "bytesUsed"];
  google.protobuf.Duration took = 3;
  google.protobuf.FieldMask changed = 4;
  State state = 5;
  google.protobuf.Int64Value retries = 6;
  repeated float loads = 7;
  bytes token = 8;
  google.protobuf.Timestamp ends = 9;
  string owner_email = 10;
  google.protobuf.Any detail = 11;
  enum State { NEW = 0; DONE = 4; }
}"#;

const PLAN: &str = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto";
message Plan { repeated google.protobuf.Timestamp ends = 1; }"#;

const PLAN_IN_MICROS: &str = r#"{"type": "record", "name": "Plan", "fields": [
    {"name": "ends", "type": {"type": "array", "items": {"type": "long", "logicalType": "timestamp-micros"}}}]}"#;

const JSON: &str = "input.format = 'json'";
const SALES: &str = "input = { format = 'json', schema_file = 'sale.avsc' }";
const JOBS: &str = "input = { format = 'json', schema_file = 'job.proto' }";

/// Runs each row through a pipeline with these settings. It must give the row, or the error, that it is paired with.
#[track_caller]
fn gives(pipeline: &[&str], test: &str, rows: &[(&str, Result<&str, &str>)]) {
    let input = json!(Vec::from_iter(rows.iter().map(|(row, _)| row)));
    let expect = json!(Vec::from_iter(rows.iter().filter_map(|(_, outcome)| outcome.ok())));
    let errors = json!(Vec::from_iter(rows.iter().filter_map(|(_, outcome)| outcome.err())));
    let config = format!(
        "[[pipeline]]\nname = 'p'\non = 'fetch'\ntopics = ['t']\n{}\n\
         [[test]]\nname = 't'\npipeline = 'p'\n{test}\ninput = {input}\nexpect = {expect}\nexpect_errors = {errors}",
        pipeline.join("\n")
    );
    let files = [("sale.avsc", SALE), ("job.proto", JOB), ("plan.proto", PLAN), ("plan.avsc", PLAN_IN_MICROS)];
    cases::passes(&config, &files);
}

fn raw(value: &[u8]) -> String {
    json!({ "__base64": BASE64_STANDARD.encode(value) }).to_string()
}

fn text(value: &str) -> String {
    json!({ "__text": value }).to_string()
}

#[test]
fn avro_s_json_encoding_is_read() {
    let rows = [
        (r#"{"blob": "\u00ff\u0001", "photo": {"bytes": "AQID"}}"#, Ok(r#"{"blob": "/wE=", "photo": "QVFJRA=="}"#)),
        (r#"{"blob": "AQID", "photo": "AQID"}"#, Ok(r#"{"blob": "AQID", "photo": "AQID"}"#)),
        (r#"{"pin": {"shop.Pin": "1234"}}"#, Ok(r#"{"pin": "MTIzNA=="}"#)),
        (r#"{"pin": "1234"}"#, Ok(r#"{"pin": "MTIzNA=="}"#)),
        (r#"{"price": "\u0004\u00d2", "tip": {"bytes": "12"}}"#, Ok(r#"{"price": 12.34, "tip": 125.94}"#)),
        (r#"{"price": "12", "tip": {"bytes.decimal": "\u00ff"}}"#, Ok(r#"{"price": 12, "tip": -0.01}"#)),
        (
            r#"{"at": {"long": 1000}, "day": {"int.date": 1}}"#,
            Ok(r#"{"at": "1970-01-01T00:00:01Z", "day": "1970-01-02"}"#),
        ),
        (r#"{"score": "-Infinity"}"#, Ok(r#"{"score": -Infinity}"#)),
        (r#"{"score": "NaN"}"#, Ok(r#"{"score": "NaN"}"#)),
        (r#"{"price": "N/A"}"#, Err("in `price`, a value is not of the type")),
        (r#"{"blob": "€"}"#, Err("in `blob`, a value is not of the type")),
    ];
    gives(&[SALES, "output.format = 'avro'"], "", &rows);
}

#[test]
fn a_setting_leaves_no_doubt_about_code_points() {
    let input = "input = { format = 'json', schema_file = 'sale.avsc', bytes = 'code-points' }";
    let rows = [
        (r#"{"blob": "AQID", "price": "12"}"#, Ok(r#"{"blob": "QVFJRA==", "price": 125.94}"#)),
        ("{}", Ok(r#"{"blob": "/w==", "price": 0.01}"#)),
    ];
    gives(&[input, "output.format = 'avro'"], "", &rows);
    let doubled = "steps = [{ with_columns = { price = 'price * 2' } }]";
    gives(&[input, doubled], "", &[(r#"{"price": "@"}"#, Ok(r#"{"price": "\u0000\u0080"}"#))]);
}

#[test]
fn steps_write_avro_s_json_encoding_as_it_came() {
    let mask = "steps = [{ mask = { columns = ['pin', 'price', 'tip', 'at', 'score'], tags = ['PII'] } }]";
    let sale = r#"{"photo": {"bytes": "\u00ffb"}, "pin": {"Pin": "1234"}, "price": "\u0004\u00d2",
        "tip": {"bytes": "12"}, "at": {"long.timestamp-millis": 5}, "score": "NaN"}"#;
    let masked = r#"{"photo": {"bytes": ""}, "pin": {"Pin": "\u0000\u0000\u0000\u0000"}, "price": "\u0000",
        "tip": {"bytes": "\u0000"}, "at": {"long.timestamp-millis": 0}, "score": 0}"#;
    gives(&[SALES, mask], "", &[(sale, Ok(masked))]);
    let converted = r#"{"photo": "", "pin": "AAAAAA==", "price": 0, "tip": 0}"#;
    gives(&[SALES, mask, "output.format = 'avro'"], "", &[(sale, Ok(converted))]);
    let write = "steps = [{ with_columns = { tip = 'price', at = \"at + INTERVAL '1 second'\" } }]";
    gives(&[SALES, write], "", &[(sale, Ok(r#"{"tip": {"bytes": "\u0004\u00d2"}, "at": {"long": 1005}}"#))]);
}

#[test]
fn protobuf_s_json_mapping_is_read() {
    let rows = [
        (
            r#"{"jobId": "-42", "bytesUsed": "18446744073709551615"}"#,
            Ok(r#"{"job_id": -42, "size": 18446744073709551615}"#),
        ),
        (r#"{"took": "-2.5s"}"#, Ok(r#"{"took": {"seconds": -2, "nanos": -500000000}}"#)),
        (r#"{"took": {"seconds": "2"}}"#, Ok(r#"{"took": {"seconds": 2, "nanos": 0}}"#)),
        (r#"{"changed": "jobId,took.seconds"}"#, Ok(r#"{"changed": {"paths": ["job_id", "took.seconds"]}}"#)),
        (r#"{"state": 4, "retries": "3", "token": "-_8"}"#, Ok(r#"{"state": "DONE", "retries": 3, "token": "+/8="}"#)),
        (r#"{"loads": ["1.5", "Infinity", 2]}"#, Ok(r#"{"loads": [1.5, Infinity, 2]}"#)),
        (r#"{"jobId": null, "loads": null, "took": null}"#, Ok(r#"{"job_id": 0, "loads": [], "took": null}"#)),
        (r#"{"ends": "0001-01-01T00:00:00Z"}"#, Ok(r#"{"ends": "0001-01-01T00:00:00Z"}"#)),
        (r#"{"took": "2.5"}"#, Err("a value is not of the type")),
        (r#"{"jobId": "4 2"}"#, Err("in `job_id`, a value is not of the type")),
    ];
    gives(&[JOBS, "output.format = 'protobuf'"], "", &rows);
    gives(
        &[JOBS, "steps = [{ validate = true }, { drop = ['owner_email'] }]", "output.format = 'protobuf'"],
        "",
        &rows[..8],
    );
    gives(&[JOBS, "output.format = 'avro'"], "", &rows[1..7]);
    gives(&[JOBS, "output.format = 'protobuf'"], "", &[(r#"{"detail": {"@type": "x/Job"}}"#, Err("in `detail`,"))]);
}

#[test]
fn expressions_read_protobuf_s_json_mapping() {
    let condition = "job_id = 7 AND took.seconds = 2 AND took.nanos = 5 AND state = 'DONE' AND size = 0 \
        AND changed.paths[1] = 'job_id' AND ends > TIMESTAMPTZ '9000-01-01'";
    let job = r#"{"jobId": "7", "took": "2.000000005s", "state": 4, "bytesUsed": null, "changed": "jobId",
        "ends": "9999-12-31T23:59:59Z"}"#;
    gives(&[JOBS, &format!("steps = [{{ require = \"{condition}\" }}]")], "", &[(job, Ok(job))]);
}

#[test]
fn masks_find_protobuf_s_json_mapping_and_leave_it_valid() {
    let job = r#"{"jobId": "7", "bytesUsed": "8", "took": "2.5s", "state": 4, "changed": "jobId",
        "ends": "9999-12-31T23:59:59Z", "ownerEmail": "ab"}"#;
    let masked = r#"{"jobId": "0", "bytesUsed": "0", "took": "0s", "state": 0, "changed": "*****",
        "ends": "1970-01-01T00:00:00Z", "ownerEmail": "**"}"#;
    for columns in [
        "columns = ['job_id', 'size', 'took', 'state', 'changed', 'ends', 'owner_email']",
        "columns = ['job_id', 'size', 'took.seconds', 'state', '**.paths', 'ends', '*_email']",
        "except = ['token']",
    ] {
        gives(&[JOBS, &format!("steps = [{{ mask = {{ {columns} }} }}]")], "", &[(job, Ok(masked))]);
    }
    for step in ["mask.columns = ['**.owner_email']", "drop = ['**.owner_email']", "select = ['took', 'changed']"] {
        let untouched = r#"{"took": "2.5s", "changed": "jobId"}"#;
        gives(&[JOBS, &format!("steps = [{{ {step} }}]")], "", &[(job, Ok(untouched))]);
    }
}

#[test]
fn a_protobuf_timestamp_of_any_year_is_converted() {
    let plan = r#"{"ends": ["0001-01-01T00:00:00Z", "2026-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z"]}"#;
    let test = "schema_file = 'plan.proto'";
    for format in ["json", "json-schema", "arrow"] {
        gives(&[&format!("output.format = '{format}'")], test, &[(plan, Ok(plan))]);
    }
    for target in ["plan.avsc", "plan.proto"] {
        let test = format!("{test}\nsubjects.contract = '{target}'");
        gives(&["output = { subject = 'contract', register = 'latest' }"], &test, &[(plan, Ok(plan))]);
    }
    gives(&["output.format = 'avro'"], test, &[(plan, Err("`ends` has a value that its new type cannot hold"))]);
    let last = raw(b"\0\0\0\0\x01\0\x0a\x0d\x08\xff\x82\xd1\xff\xaf\x07\x10\xff\x93\xeb\xdc\x03");
    gives(&["output.format = 'json'"], test, &[(&last, Ok(r#"{"ends": ["9999-12-31T23:59:59.999999999Z"]}"#))]);
}

#[test]
fn json_has_strings_for_what_is_not_finite_and_signs_for_far_years() {
    let far = r#"{"at": "+292278994-08-17T07:12:55.807Z", "day": "-0001-12-31"}"#;
    let rows = [(r#"{"score": NaN}"#, Ok(r#"{"score": "NaN"}"#)), (far, Ok(far))];
    gives(&["output.format = 'json'"], "schema_file = 'sale.avsc'", &rows);
}

#[test]
fn half_a_surrogate_pair_passes_unless_a_step_reads_it() {
    let (cut, masked) = (text(r#"{"email":"ab\udc00","bio":"\ud83d"}"#), text(r#"{"email":"***","bio":"\ud83d"}"#));
    gives(&[JSON, "steps = [{ mask.columns = ['email'] }]"], "", &[(&cut, Ok(&masked))]);
    let refusal = "`bio` cannot be read: a string in it has half a surrogate pair";
    gives(&[JSON, "steps = [{ filter = \"bio <> ''\" }]"], "", &[(&cut, Err(refusal))]);
    let encrypt = "steps = [{ encrypt = { columns = ['email'], key = 'k' } }]\n[keys.k]\nfiles = ['absent']";
    gives(&[JSON, encrypt], "", &[(&cut, Err("half a surrogate pair"))]);
}

#[test]
fn bytes_that_are_not_utf_8_pass_unless_a_step_reads_them() {
    let latin = raw(b"{\"bio\":\"Zo\xeb\",\"email\":\"ab\"}");
    let (in_key, outside) = (raw(b"{\"\xc1\xa5mail\":\"ab\",\"email\":\"\"}"), raw(b"{\"email\":\"ab\"}\xff"));
    let in_value = raw(b"{\"email\":\"Zo\xeb\"}");
    let masked = raw(b"{\"bio\":\"Zo\xeb\",\"email\":\"**\"}");
    let refused = Err("it is not UTF-8");
    let rows = [(&*latin, Ok(&*masked)), (&in_key, refused), (&outside, refused), (&in_value, refused)];
    gives(&[JSON, "steps = [{ mask.columns = ['email'] }]"], "", &rows);
    gives(
        &[JSON, "steps = [{ filter = \"bio <> ''\" }]"],
        "",
        &[(&latin, Err("`bio` cannot be read: it is not UTF-8"))],
    );
    let in_text = raw(b"{\"after\":\"{\\\"email\\\":1,\\\"bio\\\":\\\"\xeb\\\"}\"}");
    gives(&[JSON, "steps = [{ mask.columns = ['after.email'] }]"], "", &[(&in_text, refused)]);
    let name = b"Zo\xeb Montgomery";
    let value = BASE64_STANDARD.encode([b"{\"bio\":\"", &name[..], b"\"}"].concat());
    let in_record_key = format!(r#"{{"__key": {}, "__base64": "{value}"}}"#, raw(name));
    let rows = [(&*latin, Ok(r#"{"email": "ab"}"#)), (&in_record_key, Err("key"))];
    gives(&[JSON, "steps = [{ drop = ['bio'] }]"], "exact = true", &rows);
}

#[test]
fn only_zeros_may_follow_an_avro_value() {
    let plan = |padding: &[u8]| raw(&[b"\0\0\0\0\x01\x02\x02\0", padding].concat());
    let (padded, smuggling) = (plan(b"\0\0\0"), plan(b"\0a\0"));
    let rows = [(&*padded, Ok(r#"{"ends": ["1970-01-01T00:00:00Z"], "n": 1}"#)), (&smuggling, Err("bytes follow"))];
    let steps = "steps = [{ mask.columns = ['ends'] }, { with_columns.n = '1' }]";
    gives(&[steps], "schema_file = 'plan.avsc'", &rows);
}
