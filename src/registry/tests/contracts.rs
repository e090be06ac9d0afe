//! The step `rules` against a registry over HTTP. tests/e2e/test_rules.py holds it against Confluent's client.

use super::served::{RecordResult, age, row, strings};
use super::*;
use crate::config::Direction;
use crate::engine::context::RequestContext;
use crate::rewrite::tests::{batch_of_records, pipelines, values_of};
use crate::rewrite::{BatchInput, BlockReason, Budget, Mode};
use crate::schema::dek::{DekQuery, DekVersion, KeyParams};
use crate::wire::record::Record;

const RULES: &str = "steps = [{ rules = true }]";
const CARD: &str = "4111111111111111";
const SECRET: &str = "kms.local_secret = 'made-up'";

fn seal() -> Value {
    let params = json!({ "encrypt.kek.name": "cards", "encrypt.kms.type": "local-kms", "encrypt.kms.key.id": "k" });
    json!({ "name": "seal", "kind": "TRANSFORM", "type": "ENCRYPT", "mode": "WRITEREAD", "tags": ["PII"], "params": params })
}

fn condition(mode: &str, expr: &str) -> Value {
    json!({ "name": "check", "kind": "CONDITION", "type": "CEL", "mode": mode, "expr": expr })
}

fn transform(mode: &str, expr: &str) -> Value {
    json!({ "name": "change", "kind": "TRANSFORM", "type": "CEL_FIELD", "mode": mode, "expr": expr })
}

fn order() -> Vec<u8> {
    row(1, &["a", CARD])
}

fn has_card(value: &[u8]) -> bool {
    memchr::memmem::find(value, CARD.as_bytes()).is_some()
}

#[track_caller]
fn assert_refused(result: RecordResult, part: &str) {
    assert!(result.as_ref().is_err_and(|message| message.contains(part) && !message.contains(CARD)), "{result:?}");
}

/// A registry whose id 1 has `note`, and `card` with the tag `PII`.
struct Shop {
    server: MemoryRegistry,
    registry: Registry,
}

impl Shop {
    async fn with(rules: &[Value]) -> Self {
        Self::of(json!({ "schema": strings(&["note", "card!"]), "ruleSet": { "domainRules": rules } })).await
    }

    async fn of(schema: Value) -> Self {
        let server = MemoryRegistry::start().await.unwrap();
        post(&server, "orders-value", schema).await;
        Self { registry: configured(&server.url(), SECRET), server }
    }

    /// Runs a record through the pipelines of one direction. Returns `None` if it waits.
    async fn run(
        &self,
        on: Direction,
        principal: Option<&str>,
        keys: &str,
        record: Record<'_>,
    ) -> Option<RecordResult> {
        let (pipelines, _) = pipelines(&format!("[[pipeline]]\nname = 'p'\non = '{on}'\ntopics = ['orders']\n{keys}"));
        let Some(chain) = pipelines.chain("app", on, &"orders".into(), principal.map(Arc::from).as_ref()) else {
            return Some(Ok(record.value?.to_vec()));
        };
        let mode = if on == Direction::Produce { Mode::Produce } else { Mode::Fetch { from: 0 } };
        let inputs = [BatchInput::new(batch_of_records(vec![record]), 0, mode)];
        loop {
            let request = RequestContext { catalog: &self.registry, client_id: b"", now: 1 };
            let mut progress = chain.rewrite(&inputs, request, Budget { total: 1 << 20, batch_limit: 1 << 20 });
            if progress.lookups.is_empty() {
                let rewritten = progress.outputs.remove(0).unwrap();
                return Some(match rewritten.blocked.first().map(|blocked| &blocked.reason) {
                    Some(BlockReason::Bad(_, error)) => Err(error.message.to_string()),
                    _ => Ok(values_of(rewritten.batch.as_ref()).pop().and_then(|(_, value)| value).unwrap_or_default()),
                });
            }
            if !self.registry.resolve(&progress.lookups, true).await {
                return None;
            }
        }
    }

    async fn write(&self, keys: &str, value: &[u8]) -> RecordResult {
        self.run(Direction::Produce, None, keys, Record { value: Some(value), ..Record::default() }).await.unwrap()
    }

    async fn read(&self, principal: Option<&str>, keys: &str, value: &[u8]) -> RecordResult {
        self.run(Direction::Fetch, principal, keys, Record { value: Some(value), ..Record::default() }).await.unwrap()
    }

    /// Returns the names of the rules that a value's schema has.
    async fn rules_of(&self, value: &[u8]) -> Vec<String> {
        let registered = found(self.registry.fetch(&schema(value[4].into())).await);
        registered.rules.iter().flat_map(|rules| rules.all()).map(|rule| rule.name().to_owned()).collect()
    }
}

#[tokio::test]
async fn decryption_goes_by_principal() {
    let shop = Shop::with(&[seal()]).await;
    let stored = shop.write(RULES, &order()).await.unwrap();
    assert!(!has_card(&stored) && stored[4] == 1);
    let for_billing = format!("principals = ['billing']\n{RULES}");
    let opened = shop.read(Some("billing"), &for_billing, &stored).await.unwrap();
    assert_eq!(opened, row(2, &["a", CARD]));
    assert!(shop.rules_of(&opened).await.is_empty());
    for (principal, keys) in [(Some("bob"), &*for_billing), (None, &for_billing), (None, RULES)] {
        assert_eq!(shop.read(principal, keys, &stored).await.as_ref(), Ok(&stored), "{principal:?}");
    }
    assert_eq!(shop.read(None, "steps = [{ rules.allow_anonymous = true }]", &stored).await, Ok(opened));
    let filters = "steps = [{ rules = true }, { filter = \"card <> 'x'\" }]";
    assert_refused(shop.read(None, filters, &stored).await, "has not logged in");
}

#[tokio::test]
async fn what_is_encrypted_already_is_checked_and_left_alone() {
    let rules = [
        condition("WRITE", "message.card.startsWith('4')"),
        transform("WRITE", "name == 'card' ; value + '0'"),
        seal(),
    ];
    let shop = Shop::with(&rules).await;
    let stored = shop.write(RULES, &order()).await.unwrap();
    assert_eq!(shop.write(RULES, &stored).await.as_ref(), Ok(&stored));
    assert_eq!(shop.read(Some("a"), RULES, &stored).await, Ok(row(2, &["a", &format!("{CARD}0")])));
    assert_refused(shop.write(RULES, &row(1, &["a", "5"])).await, "rule `check`: its condition is false");
    // It has the form of a ciphertext, and is none.
    let lookalike = "4".repeat(44);
    let stored = shop.write(RULES, &row(1, &["a", &lookalike])).await.unwrap();
    assert_eq!(shop.read(Some("a"), RULES, &stored).await, Ok(row(2, &["a", &format!("{lookalike}0")])));
}

#[tokio::test]
async fn two_pipelines_transform_once() {
    let shop = Shop::with(&[transform("WRITE", "name == 'note' ; value + '!'")]).await;
    let twice = format!("{RULES}\n[[pipeline]]\nname = 'q'\non = 'produce'\ntopics = ['o*']\n{RULES}");
    assert_eq!(shop.write(&twice, &order()).await, Ok(row(1, &["a!", CARD])));
}

#[tokio::test]
async fn an_altered_ciphertext_is_bad_unless_the_rule_lets_it_pass() {
    for (algorithm, on_failure) in [("AES256_GCM", "ERROR"), ("AES256_SIV", "DLQ"), ("AES128_GCM", "ERROR,NONE")] {
        let mut rule = seal();
        rule["params"]["encrypt.dek.algorithm"] = algorithm.into();
        rule["onFailure"] = on_failure.into();
        let shop = Shop::with(&[rule]).await;
        let mut stored = shop.write(RULES, &order()).await.unwrap();
        stored[12] = if stored[12] == b'A' { b'B' } else { b'A' };
        match shop.read(Some("a"), RULES, &stored).await {
            Ok(passed) => assert!(on_failure == "ERROR,NONE" && passed[5..] == stored[5..]),
            failed => assert_refused(failed, "rule `seal`: field `card`: it is no ciphertext under the rule's key"),
        }
    }
}

#[tokio::test]
async fn a_rule_that_cannot_be_run_fails_its_records_whatever_they_may_skip() {
    let with = |member: &str, value: Value| {
        let mut rule = seal();
        rule[member] = value;
        rule["onFailure"] = "NONE".into();
        rule
    };
    let in_kms = |kms: &str| json!({ "encrypt.kek.name": "other", "encrypt.kms.type": kms, "encrypt.kms.key.id": "k" });
    for (rule, part) in [
        (with("type", "JSONATA".into()), "`seal` cannot be run: weir has no executor for the type JSONATA"),
        (with("params", json!({})), "encrypt.kek.name"),
        (with("params", json!({ "encrypt.kek.name": "other" })), "the KEK `other` is not registered"),
        (with("params", in_kms("gcp-kms")), "must be shared"),
        (with("params", in_kms("hcvault")), "registry.kms.vault is not set"),
        (condition("WRITE", "message.card.luhn()"), "no function `luhn`"),
        (condition("WRITE", "now > timestamp(0)"), "a retry could decide otherwise"),
    ] {
        assert_refused(Shop::with(&[rule]).await.write(&format!("on_error = 'skip'\n{RULES}"), &order()).await, part);
    }
    let shop = Shop::with(&[condition("WRITE", "now > timestamp(0)")]).await;
    assert_eq!(shop.write(RULES, &order()).await, Ok(order()));
    assert_refused(shop.write("steps = [{ drop = ['note'] }, { rules = true }]", &order()).await, "put them first");
}

#[tokio::test]
async fn vaults_token_goes_to_no_other_server_than_the_configs() {
    let other = MemoryRegistry::start().await.unwrap();
    let mut rule = seal();
    rule["params"]["encrypt.kms.type"] = "hcvault".into();
    rule["params"]["encrypt.kms.key.id"] = format!("{}/transit/keys/k", other.url()).into();
    let mut shop = Shop::with(&[rule]).await;
    let url = shop.server.url();
    shop.registry = configured(&url, &format!("kms.vault = {{ url = '{url}', token = 'made-up' }}"));
    assert_refused(shop.write(RULES, &order()).await, "on another server");
}

#[tokio::test]
async fn a_key_that_cannot_be_had_is_an_outage() {
    let mut shop = Shop::with(&[seal()]).await;
    let stored = shop.write(RULES, &order()).await.unwrap();
    let params = Arc::new(KeyParams::of(&serde_json::from_value(seal()).unwrap()).unwrap());
    let lookup = Lookup::Dek(DekQuery { params, subject: "orders-value".into(), version: DekVersion::Current });
    assert_eq!(format!("{:?}", shop.registry.result(&lookup)), "Some(Key(<secret>))");
    age(&shop.registry, &lookup, 60 * 60);
    assert!(shop.registry.result(&lookup).is_none());

    shop.registry = configured(&shop.server.url(), "kms.local_secret = 'another'");
    for (on, value) in [(Direction::Produce, order()), (Direction::Fetch, stored)] {
        let record = Record { value: Some(&value), ..Record::default() };
        assert_eq!(shop.run(on, Some("a"), &format!("on_error = 'skip'\n{RULES}"), record).await, None);
    }
}

#[tokio::test]
async fn observing_registers_no_key() {
    let shop = Shop::with(&[seal()]).await;
    assert_eq!(shop.write(&format!("mode = 'observe'\n{RULES}"), &order()).await, Ok(order()));
    assert_eq!(call(&shop.server, Method::GET, "/dek-registry/v1/keks/cards", Value::Null).await.0, 404);
}

#[tokio::test]
async fn the_plaintext_goes_nowhere_else() {
    let shop = Shop::with(&[seal()]).await;
    let value = order();
    let keyed = Record { key: Some(CARD.as_bytes()), value: Some(&value), ..Record::default() };
    assert_refused(shop.run(Direction::Produce, None, RULES, keyed).await.unwrap(), "key");
    let allowed = "steps = [{ rules = true, allow_clear = '__key' }]";
    assert!(shop.run(Direction::Produce, None, allowed, keyed).await.unwrap().is_ok());

    let dead_letters = format!("on_error = 'dead-letter'\ndead_letter_topic = 'dead'\n{RULES}");
    let copies = |column: &str| format!("steps = [{{ set_headers.h = 'upper({column})' }}, {{ rules = true }}]");
    for keys in [&dead_letters, &copies("card")] {
        assert_refused(shop.write(keys, &value).await, "the columns that rules encrypt");
    }
    assert!(shop.write(&copies("note"), &value).await.is_ok());
    assert_eq!(Shop::with(&[condition("WRITE", "true")]).await.write(&dead_letters, &value).await, Ok(order()));
}

#[tokio::test]
async fn a_step_may_change_a_field_before_it_is_encrypted_and_not_after() {
    let shop = Shop::with(&[seal()]).await;
    let stored = shop.write("steps = [{ with_columns.card = 'note' }, { rules = true }]", &order()).await.unwrap();
    assert_eq!(shop.read(Some("a"), RULES, &stored).await, Ok(row(2, &["a", "a"])));
    let after = "steps = [{ rules = true }, { with_columns.card = 'note' }]";
    assert_refused(shop.write(after, &order()).await, "which a step overwrites");
}

#[tokio::test]
async fn an_older_version_does_not_get_past_a_new_rule() {
    let shop = Shop::with(&[]).await;
    let later = json!({ "schema": strings(&["note", "card!"]), "ruleSet": { "domainRules": [seal()] } });
    post(&shop.server, "orders-value", later).await;
    assert_refused(shop.write(RULES, &order()).await, "latest version encrypts `card`");
    assert_eq!(shop.write("steps = [{ rules = true, optional = true }]", &order()).await, Ok(order()));
    assert!(!has_card(&shop.write(RULES, &row(2, &["a", CARD])).await.unwrap()));
}

#[tokio::test]
async fn a_derived_schema_keeps_the_rules_that_consumers_need() {
    let mut on_write = condition("WRITE", "true");
    on_write["name"] = "on-write".into();
    let shop = Shop::with(&[on_write, condition("READ", "message.note != ''"), seal()]).await;
    for (steps, kept) in [
        ("{ with_columns.n = '1' }", &["check", "seal"][..]),
        ("{ drop = ['note'] }", &["seal"]),
        ("{ drop = ['card'] }", &["check"]),
        ("{ drop = ['note'] }, { mask.columns = 'card' }", &[]),
        ("{ rename.card = 'pan' }", &["check", "seal"]),
        ("{ rename.note = 'text' }, { rename.card = 'note' }", &["check", "seal"]),
        ("{ mask.columns = 'card' }, { rename.card = 'iban' }", &["check"]),
    ] {
        let stored = shop.write(&format!("steps = [{{ rules = true }}, {steps}]"), &order()).await.unwrap();
        assert_eq!(shop.rules_of(&stored).await, kept, "{steps}");
    }
    // Another writer's records inherit none of them.
    shop.write("steps = [{ rules = true }, { with_columns.m = '1' }]", &order()).await.unwrap();
    let other = post(&shop.server, "other", json!({ "schema": strings(&["note", "iban!"]) })).await;
    let stored =
        shop.write("steps = [{ drop = ['note'] }]", &row(other["id"].as_u64().unwrap() as u8, &["a", "b"])).await;
    assert!(shop.rules_of(&stored.unwrap()).await.is_empty());
}

#[tokio::test]
async fn no_ciphertext_is_stored_without_its_rule() {
    let schema = strings(&["note!", "card!"]);
    let shop = Shop::of(json!({ "schema": schema, "ruleSet": { "domainRules": [seal()] } })).await;
    let masks_one = "steps = [{ rules = true }, { mask.columns = 'note' }, { with_columns.n = '1' }]";
    assert_refused(shop.write(masks_one, &order()).await, "`card` would hold ciphertext");

    let schema = schema.replacen(r#""string""#, r#""bytes""#, 1);
    let shop = Shop::of(json!({ "schema": schema, "ruleSet": { "domainRules": [seal()] } })).await;
    assert_refused(
        shop.write(&format!("output.format = 'json-schema'\n{RULES}"), &order()).await,
        "no reader decrypts",
    );
    assert!(shop.write(&format!("output.format = 'protobuf'\n{RULES}"), &order()).await.is_ok());
}

#[tokio::test]
async fn the_configs_rules_run_where_the_registry_has_none() {
    let rules = "[[rules.cards]]\nname = 'seal'\ntype = 'ENCRYPT'\ntags = ['PII']\n\
                 params = { encrypt.kek.name = 'cards', encrypt.kms.type = 'local-kms', encrypt.kms.key.id = 'k' }";
    let keys = format!("steps = [{{ rules = 'cards' }}]\n{rules}");
    let shop = Shop::with(&[]).await;
    let stored = shop.write(&keys, &order()).await.unwrap();
    assert!(!has_card(&stored));
    assert_eq!(shop.read(Some("a"), &keys, &stored).await, Ok(order()));
    post(&shop.server, "orders-value", json!({ "schema": strings(&["note", "card"]) })).await;
    assert_refused(shop.write(&keys, &row(2, &["a", CARD])).await, "no field that it selects");

    // A rule that is in both encrypts once.
    let shop = Shop::with(&[seal()]).await;
    let stored = shop.write(&keys, &order()).await.unwrap();
    assert_eq!(shop.read(Some("a"), RULES, &stored).await, Ok(row(2, &["a", CARD])));
}

#[tokio::test]
async fn steps_work_inside_an_encrypted_payload() {
    let mut rule = seal();
    rule["type"] = "ENCRYPT_PAYLOAD".into();
    let shop = Shop::of(json!({ "schema": strings(&["note", "card"]), "ruleSet": { "encodingRules": [rule] } })).await;
    let sealed = shop.write(RULES, &order()).await.unwrap();
    let masked = shop
        .write("steps = [{ validate = true }, { rules = true }, { mask.columns = 'note' }]", &sealed)
        .await
        .unwrap();
    assert!(!has_card(&sealed) && !has_card(&masked));
    assert_eq!(shop.read(Some("a"), RULES, &masked).await, Ok(row(2, &["*", CARD])));
    assert_eq!(shop.read(None, RULES, &masked).await, Ok(masked));
    for (step, part) in
        [("drop = ['note']", "must keep its schema"), ("divert = { when = 'true', topic = 't' }", "in the clear")]
    {
        assert_refused(shop.write(&format!("steps = [{{ rules = true }}, {{ {step} }}]"), &order()).await, part);
    }
}

#[tokio::test]
async fn no_spelling_of_a_value_hides_it_from_the_rule() {
    let proto = "syntax = 'proto3'; message R { oneof way { string card = 1; int32 cash = 2; } R next = 3; map<int32, string> old_card = 4; }";
    let text = json!({ "type": "string" });
    let object = json!({ "type": "object", "properties": { "card": text, "next": { "type": "object", "properties": { "card": text } } } });
    let list = json!({ "type": "record", "name": "R", "fields": [{ "name": "card", "type": { "type": "array", "items": "string" } }] });
    let field = |tag: u8, payload: &[u8]| [&[tag, payload.len() as u8][..], payload].concat();
    let card = field(0x0a, CARD.as_bytes());
    for (format, schema, datums) in [
        (
            "PROTOBUF",
            proto.to_owned(),
            [
                [&card[..], &card].concat(),
                [&card[..], &[0x10, 1]].concat(),
                [field(0x1a, &card), field(0x1a, &[])].concat(),
                field(0x22, &field(0x12, CARD.as_bytes())),
            ]
            .map(|datum| [&[0][..], &datum].concat())
            .to_vec(),
        ),
        (
            "JSON",
            object.to_string(),
            [
                r#"{"card":"C","card":"C"}"#,
                r#" {"c\u0061rd" : "C"}"#,
                r#"{"card":["C"]}"#,
                r#"{"card":C}"#,
                r#"{"next":[{"card":"C"}]}"#,
            ]
            .map(|text| text.replace('C', CARD).into_bytes())
            .to_vec(),
        ),
        // A block that states its size.
        ("AVRO", list.to_string(), vec![[&[1, 34, 32][..], CARD.as_bytes(), &[0]].concat()]),
    ] {
        let metadata = json!({ "tags": { "**.*card": ["PII"] } });
        let rules = json!({ "domainRules": [seal()] });
        let shop =
            Shop::of(json!({ "schemaType": format, "schema": schema, "metadata": metadata, "ruleSet": rules })).await;
        for (index, datum) in datums.iter().enumerate() {
            match shop.write(RULES, &[&row(1, &[]), &datum[..]].concat()).await {
                Ok(stored) => assert!(
                    !has_card(&stored) && shop.read(Some("a"), RULES, &stored).await.is_ok(),
                    "{format} {index}"
                ),
                Err(message) => {
                    assert!(format == "JSON" && index >= 2 && !message.contains(CARD), "{format} {index}: {message}")
                }
            }
            // Nor does any damage to it make the walk panic.
            for length in 0..datum.len() {
                shop.write(RULES, &[&row(1, &[]), &datum[..length]].concat()).await.ok();
            }
        }
    }
}

#[tokio::test]
async fn the_rules_of_a_key_bind_each_record_that_has_one() {
    let shop = Shop::with(&[]).await;
    let schema = strings(&["note", "card!"]);
    post(&shop.server, "orders-key", json!({ "schema": schema.replacen('{', r#"{"doc": "old","#, 1) })).await;
    let rules = json!({ "domainRules": [condition("WRITE", "message.note == 'a'"), seal()] });
    post(&shop.server, "orders-key", json!({ "schema": schema, "ruleSet": rules })).await;
    let write = async |keys: &str, key: &[u8]| {
        shop.run(Direction::Produce, None, keys, Record { key: Some(key), ..Record::default() }).await.unwrap()
    };
    let key = row(3, &["a", CARD]);
    assert!(write(RULES, &key).await.is_ok() && write(RULES, b"plain").await.is_ok());
    assert_refused(write(RULES, &row(3, &["b", CARD])).await, "in the key, rule `check`");
    assert_refused(write(RULES, &row(3, &["a"])).await, "does not decode");
    assert_refused(write(RULES, &row(2, &["a", CARD])).await, "latest version encrypts `card`");

    let dead_letters = format!("on_error = 'dead-letter'\ndead_letter_topic = 'dead'\n{RULES}");
    assert_refused(write(&dead_letters, &key).await, "may keep in the clear");
    assert!(write(&format!("dead_letter_raw = true\n{dead_letters}"), &key).await.is_ok());
    let copies = "input.key = 'registry'\nsteps = [{ set_headers.h = 'upper(__key.card)' }]";
    let second = format!("{copies}\n[[pipeline]]\nname = 'q'\non = 'produce'\ntopics = ['orders']\n{RULES}");
    assert_refused(write(&second, &key).await, "may keep in the clear");
}

#[tokio::test]
async fn the_rules_inside_a_schema_fail_their_records() {
    let skipping = format!("on_error = 'skip'\n{RULES}");
    let avro =
        |rules: &str| strings(&["note", "card"]).replacen('{', &format!(r#"{{"confluent:rules": [{rules}],"#), 1);
    assert_eq!(Shop::of(json!({ "schema": avro("") })).await.write(&skipping, &order()).await, Ok(order()));
    let shop = Shop::of(json!({ "schema": avro(r#"{"name": "r", "expr": "false"}"#) })).await;
    assert_refused(shop.write(&skipping, &order()).await, "inside the schema's text");
    let proto = r#"syntax = "proto3"; import "confluent/meta.proto";
        message Order { string note = 1 [(confluent.field_meta) = { rules: [{ name: "r", expr: "false" }] }]; }"#;
    let shop = Shop::of(json!({ "schemaType": "PROTOBUF", "schema": proto })).await;
    assert_refused(shop.write(&skipping, &[0, 0, 0, 0, 1, 0]).await, "inside the schema's text");
}
