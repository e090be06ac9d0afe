//! Whole steps on the other forms of a JSON value: keys with dots, text in strings, wrappers and near-JSON.

use super::library::Library;
use super::unprefixed::{json_steps, texts};
use super::*;

/// Runs steps on one JSON value that the subject's schema describes.
fn run_with_schema(schema: (Format, &str), steps: &str, value: Json) -> Json {
    let keys = format!("input = {{ format = 'json', subject = 'orders-value' }}\nsteps = [{steps}]");
    Library::of(&[schema]).run_batch(&keys, batch_of(&[value.to_string().into_bytes()])).remove(0)
}

#[test]
fn every_step_takes_the_flat_and_the_nested_form_alike() {
    let both = |ip: &str| format!(r#"{{"client":{{"ip":"{ip}"}},"client.ip":"{ip}","n":1}}"#);
    let run = |step| json_steps(step, &[&both("a.b")]).remove(0);
    assert_eq!(run("{ mask.columns = ['client.ip'] }"), both("***"));
    assert_eq!(run("{ mask.except = ['n'] }"), both("***"));
    assert_eq!(run("{ with_columns = { 'client.ip' = 'upper(client.ip)' } }"), both("A.B"));
    assert_eq!(run("{ drop = ['client.ip'] }"), r#"{"client":{},"n":1}"#);
    assert_eq!(run("{ select = ['client.ip'] }"), r#"{"client":{"ip":"a.b"},"client.ip":"a.b"}"#);
}

#[test]
fn a_path_names_a_declared_key_with_dots() {
    let text = r#"{"type": "object", "properties": {"client.ip": {"type": "string"}, "n": {"type": "integer"}}}"#;
    let schema = (Format::Json, text);
    let flat = |ip: &str| json!({ "client.ip": ip, "n": 1 });
    let nested = |ip: &str| json!({ "client": { "ip": ip }, "n": 1 });
    let upper = "{ with_columns = { 'client.ip' = 'upper(client.ip)' } }";
    for form in [&flat as &dyn Fn(&str) -> Json, &nested] {
        assert_eq!(run_with_schema(schema, "{ mask.columns = ['client.ip'] }", form("ab")), form("**"));
        assert_eq!(run_with_schema(schema, upper, form("ab")), form("AB"));
    }
    let library = Library::of(&[schema]);
    let run = |step: &str| library.run_batch(&format!("steps = [{step}]"), batch_of(&[library.encode(1, &flat("ab"))]));
    assert_eq!(run("{ drop = ['client.ip'] }"), [json!({ "n": 1 })]);
    assert_eq!(run("{ select = ['client.ip'] }"), [json!({ "client.ip": "ab" })]);
    let message = run_with_schema(schema, "{ drop = ['client.ip'] }, { filter = \"client.ip = 'a'\" }", flat("ab"));
    assert!(message.as_str().unwrap().contains("an earlier step has removed `client.ip`"), "{message}");
}

#[test]
fn a_glob_finds_the_copy_inside_a_string() {
    let change = |email: &str| json!({ "email": email, "after": json!({ "no": 3, "email": email }).to_string() });
    let output = json_steps("{ mask.columns = ['**.email'] }", &[&change("a@b").to_string()]);
    assert_eq!(output, [change("***").to_string()]);
}

#[test]
fn a_mask_reaches_through_the_wrapper_of_a_union() {
    let buyer = record("Buyer", &[field("email", json!("string"))]);
    let sale = record("Sale", &[field("buyer", json!(["null", buyer]))]).to_string();
    let value = |email: &str| json!({ "buyer": { "Buyer": { "email": email } } });
    assert_eq!(
        run_with_schema((Format::Avro, &sale), "{ mask.columns = ['buyer.email'] }", value("a@b")),
        value("***")
    );
}

#[test]
fn near_json_is_not_taken_for_bytes() {
    let keys = "input.format = ['json', 'bytes']\nsteps = [{ mask = { columns = ['email'], optional = true } }]";
    let values =
        [r#"{"email":"a@b","score":NaN}"#, "\u{feff}{\"email\":\"a@b\"}", "[INFO] a@b", r#"{"email":"a@b","sc"#];
    let output = texts(keys, &values);
    assert_eq!(output[..3], [r#"{"email":"***","score":NaN}"#, "\u{feff}{\"email\":\"***\"}", values[2]]);
    assert!(output[3].starts_with("the value does not decode"), "{}", output[3]);
    assert_eq!(json_steps("{ filter = 'isnan(score)' }", &[values[0], r#"{"score":1.5}"#]), [values[0], ""]);
}

#[test]
fn a_null_under_a_wildcard_does_not_let_a_renamed_column_pass() {
    let value = r#"{"before":null,"after":{"email_address":"a@b"}}"#;
    let output = json_steps("{ mask.columns = ['*.email'] }", &[value]).remove(0);
    assert!(output.contains("the value has no `*.email`"), "{output}");
}
