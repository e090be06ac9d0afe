//! Steps on keys and headers.

use super::*;
use crate::codec::Redact;
use crate::steps::mask::Mask;
use crate::testing::{Driver, Schema};

pub const HMAC: &str = "with = 'hmac', key = 'secret'";
pub const KIM: &str = "kim@example.org";

const SECRETS: &str = "keys.k.secrets = 'AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8='";

pub fn hmac(bytes: impl AsRef<[u8]>) -> String {
    let mut digest = Vec::new();
    Mask::Hmac(hmac::KeyInit::new_from_slice(b"secret").unwrap()).bytes(bytes.as_ref(), &mut digest).unwrap();
    String::from_utf8(digest).unwrap()
}

pub fn parse(toml: &str) -> Result<Config, String> {
    let text = format!("registry.url = 'http://r'\n{SECRETS}\n{toml}");
    Config::parse(&text, "test.toml", &Overrides::default()).map_err(|error| error.to_string())
}

/// Returns the TOML of a pipeline on JSON values.
pub fn json_pipeline(name: &str, on: &str, rest: &str) -> String {
    format!("[[pipeline]]\nname = '{name}'\non = '{on}'\ntopics = ['orders']\ninput.format = 'json'\n{rest}\n")
}

/// Returns a driver that runs all pipelines of a config.
pub fn driver(toml: &str) -> Driver {
    let config = parse(toml).unwrap_or_else(|error| panic!("{error}"));
    Driver::pipelines(&config, &Vec::from_iter(config.pipelines.iter().map(|it| it.name.as_str()))).unwrap()
}

pub fn with_steps(on: &str, steps: &str) -> Driver {
    driver(&json_pipeline("p", on, &format!("steps = [{steps}]")))
}

/// Sends a row, and returns what arrives in `topic`, or the row's error message.
pub fn send_to(driver: &mut Driver, topic: &str, row: Json) -> Result<Json, String> {
    let errors = driver.errors().len();
    let rows = driver.rows(topic).len();
    driver.send(&row.to_string()).unwrap();
    driver.run().unwrap();
    if let Some(error) = driver.errors().get(errors) {
        return Err(error.clone());
    }
    let mut row: Json = serde_json::from_str(driver.rows(topic).get(rows).expect("the row passes")).unwrap();
    row.as_object_mut().unwrap().remove("__timestamp");
    Ok(row)
}

pub fn send(driver: &mut Driver, row: Json) -> Result<Json, String> {
    send_to(driver, "orders", row)
}

pub fn bytes(bytes: impl AsRef<[u8]>) -> Json {
    json!({ "__base64": base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes) })
}

/// Returns the schema of a key with an `email` and an `id`, in each format.
pub fn key_schemas() -> [Schema; 3] {
    let avro = record("Key", &[field("email", json!("string")), field("id", json!("long"))]);
    let json =
        json!({ "type": "object", "properties": { "email": { "type": "string" }, "id": { "type": "integer" } } });
    [
        Schema::avro(&avro.to_string()).unwrap(),
        Schema::protobuf("syntax = 'proto3'; message Key { string email = 1; int32 id = 2; }").unwrap(),
        Schema::json(&json.to_string()).unwrap(),
    ]
}

#[test]
fn a_key_has_the_hmac_of_the_value_also_on_a_tombstone() {
    let mut driver = with_steps(
        "produce",
        &format!("{{ filter = 'true OR email IS NULL' }}, {{ mask = {{ columns = ['email', '__key'], {HMAC} }} }}"),
    );
    let hash = hmac(KIM);
    assert_eq!(send(&mut driver, json!({ "__key": KIM, "email": KIM })), Ok(json!({ "__key": hash, "email": hash })));
    assert_eq!(
        send(&mut driver, json!({ "__key": KIM, "__value": null })),
        Ok(json!({ "__key": hash, "__value": null }))
    );
    assert_eq!(send(&mut driver, json!({ "email": KIM })), Ok(json!({ "email": hash })));
    let quoted = send(&mut driver, json!({ "__key": format!("\"{KIM}\""), "email": KIM })).unwrap();
    assert_eq!(quoted["__key"], format!("\"{hash}\""));
}

#[test]
fn a_step_on_keys_and_headers_alone_reads_no_value() {
    let steps =
        format!("steps = [{{ mask = {{ columns = ['__key', '__headers.a'], {HMAC} }} }}, {{ drop = '__headers.b' }}]");
    let mut driver = driver(&format!("{PIPELINE}{steps}"));
    let passed = send(&mut driver, json!({ "__key": "k", "__headers": { "a": "1", "b": "2" }, "__text": "opaque" }));
    let passed = passed.unwrap();
    assert_eq!((&passed["__key"], &passed["__headers"]), (&json!(hmac("k")), &json!({ "a": hmac("1") })));
}

#[test]
fn a_field_of_a_prefixed_key_is_masked_in_every_format() {
    for schema in key_schemas() {
        let run = |on: &str, mask: &str| {
            let mut driver = with_steps(on, &format!("{{ mask = {{ {mask} }} }}"));
            driver.register("orders-key", &schema).unwrap();
            send(&mut driver, json!({ "__key": { "email": KIM, "id": 7 }, "__value": null }))
                .map(|row| row["__key"].clone())
        };
        assert_eq!(
            run("produce", &format!("columns = '__key.email', {HMAC}")),
            Ok(json!({ "email": hmac(KIM), "id": 7 }))
        );
        assert_eq!(run("fetch", &format!("columns = '__key', {HMAC}")), Ok(json!({ "email": hmac(KIM), "id": 0 })));
        assert_eq!(run("fetch", "columns = '__key.em*', keep_last = 3").unwrap()["email"], "************org");
        for merging in ["__key", "__key.id"] {
            let error = run("produce", &format!("columns = '{merging}', {HMAC}")).unwrap_err();
            assert!(error.contains("would merge different keys"), "{error}");
        }
        assert!(run("fetch", "columns = '__key.mail'").unwrap_err().contains("mail"));
        assert_eq!(run("fetch", "columns = '__key.mail', optional = true"), Ok(json!({ "email": KIM, "id": 7 })));
    }
}

#[test]
fn a_prefixed_key_that_is_a_string_or_a_uuid_stays_readable() {
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    let run = |schema: &str, key: &str| {
        let mut driver = with_steps("produce", &format!("{{ mask = {{ columns = '__key', {HMAC} }} }}"));
        driver.register("orders-key", &Schema::avro(schema).unwrap()).unwrap();
        send(&mut driver, json!({ "__key": key })).unwrap()["__key"].as_str().unwrap().to_owned()
    };
    for key in [KIM, "é", "ten digits"] {
        assert_eq!(run("\"string\"", key), hmac(key));
    }
    assert_eq!(run(r#"{"type": "string", "logicalType": "uuid"}"#, uuid).replace('-', ""), hmac(uuid)[..32]);
}

#[test]
fn a_field_of_a_json_key_is_masked_with_or_without_its_schema() {
    let schema = json!({ "type": "struct", "fields": [{ "type": "string", "field": "email" }], "email": "unrelated" });
    for path in ["__key.email", "__key.**.email"] {
        let mut driver = with_steps("produce", &format!("{{ mask = {{ columns = '{path}', {HMAC} }} }}"));
        let mut key = |key: Json| send(&mut driver, json!({ "__key": key })).map(|row| row["__key"].clone());
        assert_eq!(key(json!({ "email": KIM, "id": 7 })), Ok(json!({ "email": hmac(KIM), "id": 7 })));
        assert_eq!(
            key(json!({ "schema": schema, "payload": { "email": KIM } })),
            Ok(json!({ "schema": schema, "payload": { "email": hmac(KIM) } }))
        );
        assert!(key(json!({ "email": 7 })).unwrap_err().contains("would merge different keys"));
        assert!(key(json!({ "mail": KIM })).unwrap_err().contains("email"));
        assert!(key(json!(KIM)).unwrap_err().contains("has no fields"));
    }
    let mut driver = with_steps("fetch", "{ drop = '__key.email', optional = true }");
    assert_eq!(send(&mut driver, json!({ "__key": { "email": KIM, "id": 7 } })), Ok(json!({ "__key": { "id": 7 } })));
    assert_eq!(send(&mut driver, json!({ "__key": "{eu}7" })), Ok(json!({ "__key": "{eu}7" })));
    assert!(send(&mut driver, json!({ "__key": "{\"email\": \"kim" })).unwrap_err().contains("does not decode"));
}

#[test]
fn a_long_that_starts_like_a_schema_prefix_is_hashed_whole_with_one_lookup() {
    let mut schemas = Schemas { unresolved: vec![Lookup::Latest("orders-key".into())], ..Schemas::default() };
    let chain = chain(&format!("steps = [{{ mask = {{ columns = '__key', {HMAC} }} }}]"));
    let keys: Vec<_> = (0..50_i64).map(|number| (number << 24 | 7).to_be_bytes()).collect();
    let batch = batch_of_records(keys.iter().map(|key| Record { key: Some(key), ..Record::default() }).collect());
    assert_eq!(
        schemas.rewrite_all(&chain, &[BatchInput::new(batch.clone(), 0, Mode::Produce)]).lookups,
        schemas.unresolved
    );
    schemas.unresolved.clear();
    let hashed =
        map_records(schemas.rewrite(&chain, batch, Mode::Produce).batch.as_ref(), |_, it| it.key.unwrap().to_vec());
    assert_eq!(hashed, Vec::from_iter(keys.iter().map(|key| hmac(key).into_bytes())));
}

#[test]
fn a_config_that_would_merge_or_split_keys_is_refused_where_they_are_written() {
    for step in [
        "mask = { columns = '__key' }",
        "mask = { columns = '__key.id', with = 'null' }",
        "drop = '__key'",
        "drop = { columns = ['a', '__key.id'] }",
        "encrypt = { columns = '__key', key = 'k' }",
        "decrypt = { columns = '__key', key = 'k' }",
    ] {
        let steps = format!("steps = [{{ {step} }}]");
        assert!(parse(&json_pipeline("p", "produce", &steps)).unwrap_err().contains("keys"), "{step}");
        assert!(parse(&json_pipeline("p", "fetch", &steps)).is_ok(), "{step}");
        let nodes =
            format!("{{ name = 'a', source.topics = 'a', {steps} }}, {{ name = 'b', from = 'a', sink.topic = 'b' }}");
        assert!(
            parse(&format!("[[topology]]\nname = 't'\nnode = [{nodes}]")).unwrap_err().contains("breaks compaction")
        );
    }
}

#[test]
fn mistakes_in_paths_and_allow_clear_are_refused() {
    for (step, message) in [
        ("mask.columns = '__headers.__key_schema_id'", "says how the record is decoded"),
        ("mask.columns = '__headers.'", "names no header"),
        ("mask.columns = ['__key', '__key.id']", "already covers"),
        ("mask.except = '__key'", "not part of the value"),
        ("select = '__headers.a'", "not part of the value"),
        ("drop = 'a', allow_clear = 'a'", "lists the key or headers"),
        ("select = 'a', allow_clear = '__key'", "only mask, drop, encrypt"),
        ("encrypt = { columns = '__headers.a*', key = 'k' } }, { filter = \"header('ab') < 'x'\"", "fresh ciphertext"),
    ] {
        let error = parse(&json_pipeline("p", "fetch", &format!("steps = [{{ {step} }}]"))).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn keys_and_headers_come_back_from_their_ciphertext() {
    let paths = "columns = ['__key', '__headers.a', '__headers.b'], key = 'k'";
    let encrypt = format!("{{ encrypt = {{ {paths} }} }}");
    let row = json!({ "__key": KIM, "__headers": { "a": "text", "b": bytes([0xff, 1]), "c": "clear" } });
    let encrypted = send(&mut with_steps("fetch", &encrypt), row.clone()).unwrap();
    assert!(
        encrypted["__key"] != KIM && encrypted["__headers"]["a"] != "text" && encrypted["__headers"]["c"] == "clear"
    );
    let mut decrypting = with_steps("fetch", &format!("{{ decrypt = {{ {paths} }} }}"));
    assert_eq!(send(&mut decrypting, encrypted.clone()).as_ref(), Ok(&encrypted));
    decrypting.log_in(Some("alice"));
    assert_eq!(send(&mut decrypting, encrypted), Ok(row));
}

#[test]
fn headers_keep_their_order_and_those_that_name_a_schema() {
    let schema_id: Header = (b"__value_schema_id", Some(&[0, 0, 0, 0, 1]));
    let sent: [Header; 5] =
        [(b"a.b", Some(b"1")), schema_id, (b"trace", Some(b"22")), (b"a.b", None), (b"\xff", Some(b"3"))];
    let [first, _, trace, null, binary] = sent;
    for (step, expected) in [
        ("select_headers = ['tr*']", vec![schema_id, trace]),
        ("select_headers = []", vec![schema_id]),
        ("select_headers = ['{a,b}.?']", vec![first, schema_id, null]),
        ("drop = '__headers'", vec![schema_id]),
        ("drop = ['__headers.a.b', '__headers.absent']", vec![schema_id, trace, binary]),
        (
            "mask.columns = '__headers.*'",
            vec![(b"a.b", Some(b"*")), schema_id, (b"trace", Some(b"**")), null, (b"\xff", Some(b"*"))],
        ),
        (
            "mask = { columns = '__headers.trace', with = 'null' }",
            vec![first, schema_id, (b"trace", None), null, binary],
        ),
    ] {
        let headers = encode_headers(&sent);
        let batch = batch_of_records(vec![Record { headers: Headers::parse(&headers).unwrap(), ..Record::default() }]);
        let output = numbered().rewrite(&chain(&format!("steps = [{{ {step} }}]")), batch, Mode::Produce);
        let headers = map_records(output.batch.as_ref(), |_, record| record.headers.as_bytes().to_vec());
        assert_eq!(headers, [encode_headers(&expected)], "{step}");
    }
}

#[test]
fn hidden_values_are_counted_by_path_for_each_batch_and_not_past_a_blocked_record() {
    let schemas = numbered();
    let mask = format!(
        "{{ name = 'm', mask = {{ columns = ['card', 'pin', '__key', '__headers.a*'], optional = true, {HMAC} }} }}"
    );
    let (all, metrics) = pipelines(&format!("{PIPELINE}steps = [{mask}, {{ require = 'n > 0' }}]"));
    let chain = all.chain("app", Direction::Produce, &"orders".into(), None).unwrap();
    let counts = || {
        ["card", "pin", "__key", "__headers.a*"].map(|column| {
            let series = format!("weir_hidden_values_total{{column=\"{column}\",pipeline=\"p\",step=\"m\"}} ");
            metrics.render().lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse::<u64>().unwrap()
        })
    };
    assert_eq!(counts(), [0; 4]);
    let headers = encode_headers(&[(b"a1", Some(b"x")), (b"a2", Some(b"y")), (b"a3", None)]);
    let input = |numbers: &[i64], mode| {
        let values: Vec<_> = numbers.iter().map(|n| number(&schemas, *n)).collect();
        let headers = Headers::parse(&headers).unwrap();
        let records =
            values.iter().map(|value| Record { key: Some(b"k"), value: Some(value), headers, ..Record::default() });
        BatchInput::new(batch_of_records(records.collect()), 0, mode)
    };
    let batches =
        schemas.rewrite_all(&chain, &[input(&[1, 1], Mode::Produce), input(&[1, 1, 1], Mode::Produce)]).outputs;
    chain.count(&batches[1].as_ref().unwrap().counts);
    assert_eq!(counts(), [3, 0, 3, 6]);
    for from in [0, 2, 2] {
        let fetched = schemas.rewrite_all(&chain, &[input(&[1, 1, 0, 1], Mode::Fetch { from })]).outputs;
        chain.count(&fetched[0].as_ref().unwrap().counts);
        assert_eq!(counts(), [5, 0, 5, 10]);
    }
}
