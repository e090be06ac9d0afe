//! `encrypt` and `decrypt`, under keys from the config.

use std::collections::HashSet;

use super::library::{Library, ORDERS, orders};
use super::*;

const OLD: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
const NEW: &str = "ff0102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

fn keys(steps: &str, secrets: &[&str]) -> String {
    format!("steps = [{steps}]\n[keys.k]\nsecrets = {secrets:?}\n")
}

fn step(kind: &str, picks: &str) -> String {
    format!("{{ {kind} = {{ key = 'k', {picks} }} }}")
}

/// Runs one step, and returns each new value or its error message.
fn run_through(
    library: &Library,
    input: &str,
    step: &str,
    secrets: &[&str],
    values: &[Vec<u8>],
) -> Vec<Result<Vec<u8>, String>> {
    let outcomes = library.outcomes(&format!("{input}\n{}", keys(step, secrets)), batch_of(values));
    outcomes.into_iter().map(|outcome| outcome.map(Option::unwrap)).collect()
}

/// Encrypts, checks that decrypting gives the same bytes again, and returns the encrypted values.
fn encrypt_checked(library: &Library, input: &str, picks: &str, values: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let all = |outcomes: Vec<Result<Vec<u8>, String>>| Vec::from_iter(outcomes.into_iter().map(Result::unwrap));
    let encrypted = all(run_through(library, input, &step("encrypt", picks), &[OLD], values));
    assert_eq!(all(run_through(library, input, &step("decrypt", picks), &[NEW, OLD], &encrypted)), values);
    encrypted
}

fn is_ciphertext(value: &Json) -> bool {
    value.as_str().is_some_and(|text| text.starts_with("weirA"))
}

fn contains(value: &[u8], part: &str) -> bool {
    memchr::memmem::find(value, part.as_bytes()).is_some()
}

fn config_error(text: &str) -> String {
    let text = format!("registry.url = 'http://r'\n{text}");
    Config::parse(&text, "test.toml", &Overrides::default()).unwrap_err().to_string()
}

#[test]
fn text_in_every_format_keeps_its_schema_and_comes_back_after_a_rotation() {
    for schema in ORDERS {
        let library = Library::of(&[schema]);
        let values = orders().map(|order| library.encode(1, &order));
        let encrypted = encrypt_checked(&library, "", "columns = ['customer', '*.sku']", &values);
        let mut order = library.decode(&encrypted[0]);
        for path in ["/customer/name", "/customer/email", "/items/0/sku", "/items/1/sku"] {
            let clear = orders()[0].pointer(path).unwrap().clone();
            assert!(is_ciphertext(&std::mem::replace(order.pointer_mut(path).unwrap(), clear)), "{path}");
        }
        assert_eq!((order, &encrypted[1], library.versions().len()), (orders()[0].clone(), &values[1], 1));
    }
}

#[test]
fn avro_bytes_maps_and_unions_are_reached_by_tag_at_any_length() {
    let tagged = |name: &str, ty: Json| json!({ "name": name, "type": ty, "confluent:tags": ["PII"] });
    let fields = [
        tagged("scan", json!("bytes")),
        tagged("notes", json!({ "type": "map", "values": ["null", "string", { "type": "array", "items": "string" }] })),
        field("open", json!("string")),
    ];
    let library = Library::of(&[(Format::Avro, &record("Row", &fields).to_string())]);
    let row = |length: usize| {
        let secret = "secret€".repeat(length);
        json!({ "scan": secret, "notes": { "key": if length.is_multiple_of(2) { json!(secret) } else { json!([secret, ""]) } }, "open": "public" })
    };
    let values = [0, 1, 2, 7, 1000, 3001].map(|length| library.encode(1, &row(length)));
    let encrypted = encrypt_checked(&library, "", "tags = ['PII']", &values);
    assert_eq!(encrypted[0], values[0], "empty values stay");
    for value in &encrypted[1..] {
        assert!(!contains(value, "secret") && contains(value, "key") && library.decode(value)["open"] == "public");
    }
}

#[test]
fn protobuf_bytes_maps_and_oneofs_are_reached_and_nothing_undeclared_is_lost() {
    let text = r#"syntax = "proto3"; message Row { bytes scan = 1; map<string, string> notes = 2;
        oneof way { string mail = 3; int32 room = 4; } string absent = 5; Inner inner = 6; }
        message Inner { string name = 1; }"#;
    let library = Library::of(&[(Format::Protobuf, text)]);
    let picks = "columns = ['scan', 'notes', 'mail', 'absent', 'inner']";
    let prefixed = |datum: &[u8]| [b"\0\0\0\0\x01\0", datum].concat();
    let values =
        [prefixed(b"\x0a\x07secret\xff\x12\x0d\x0a\x03key\x12\x06secret\x1a\x06secret\x78\x01"), prefixed(b"\x20\x07")];
    let encrypted = encrypt_checked(&library, "", picks, &values);
    assert!(!contains(&encrypted[0], "secret") && contains(&encrypted[0], "key") && encrypted[1] == values[1]);
    let undeclared = run_through(&library, "", &step("encrypt", picks), &[OLD], &[prefixed(b"\x32\x04\x12\x02hi")]);
    assert!(undeclared[0].as_ref().unwrap_err().ends_with("fields that the schema does not declare"));
}

#[test]
fn json_with_no_schema_keeps_its_formatting_and_lets_no_number_pass() {
    let library = Library::default();
    let input = "input.format = 'json'";
    let picks = "columns = ['a']";
    let value = r#"{ "z": 1.10, "a": {"b": ["secret \"é\"\n", null, ""]}, "a": "secret" }"#;
    assert!(!contains(&encrypt_checked(&library, input, picks, &[value.into()])[0], "secret"));
    let values = [r#"{"a": 4111}"#, r#"{"a": ["x", true]}"#, "{}"].map(Vec::from);
    let outcomes = run_through(&library, input, &step("encrypt", picks), &[OLD], &values);
    let not_text = "a cannot be encrypted: only plain text and bytes can hold ciphertext";
    let missing = "a cannot be encrypted: the value has no `a` (optional = true allows that)";
    assert_eq!(outcomes, [not_text, not_text, missing].map(|reason| Err(reason.to_owned())));
}

#[test]
fn json_under_a_schema_with_bytes_holds_them_in_base64() {
    let library = Library::of(&[(Format::Avro, &record("Row", &[field("scan", json!("bytes"))]).to_string())]);
    let input = "input = { format = 'json', subject = 'orders-value' }";
    let picks = "columns = ['scan']";
    assert!(is_ciphertext(
        &library.decode(&encrypt_checked(&library, input, picks, &[br#"{"scan":"/wAB"}"#.into()])[0])["scan"]
    ));
    assert!(run_through(&library, input, &step("encrypt", picks), &[OLD], &[r#"{"scan":"€"}"#.into()])[0].is_err());
    encrypt_checked(&library, input, picks, &[r#"{"scan":"ÿ?"}"#.into()]);
}

#[test]
fn a_column_that_cannot_hold_ciphertext_or_is_missing_stops_every_record() {
    for schema in ORDERS {
        for (column, reason) in [
            ("id", "`id` cannot be encrypted: only plain text and bytes can hold ciphertext"),
            ("items", "`items` cannot be encrypted: only plain text and bytes can hold ciphertext"),
        ] {
            let keys = keys(&step("encrypt", &format!("columns = ['{column}']")), &[OLD]);
            assert_eq!(Library::of(&[schema]).run(&keys, &orders()), [reason, reason]);
        }
    }
    let run = |picks| Library::of(&ORDERS[..1]).run(&keys(&step("encrypt", picks), &[OLD]), &orders()).remove(0);
    assert_eq!(run("tags = ['PII']"), "the schema has no column or tag `PII` to encrypt (optional = true allows that)");
    assert_eq!(run("tags = ['PII'], optional = true"), orders()[0]);
}

#[test]
fn no_two_values_share_a_key_and_a_nonce() {
    let library = Library::default();
    let values = vec![br#"{"a":["x","x"]}"#.to_vec(); 1500];
    let runs = (0..2).flat_map(|_| encrypt_checked(&library, "input.format = 'json'", "columns = ['a']", &values));
    let texts = runs.flat_map(|value| library.decode(&value)["a"].as_array().unwrap().clone());
    assert_eq!(texts.collect::<HashSet<_>>().len(), 6000);
}

#[test]
fn each_bad_ciphertext_is_one_bad_record() {
    let library = Library::default();
    let input = "input.format = 'json'";
    let good = encrypt_checked(&library, input, "columns = ['a']", &[br#"{"a":"4111"}"#.into()]).remove(0);
    let under_other_key =
        run_through(&library, input, &step("encrypt", "columns = ['a']"), &[NEW], &[br#"{"a":"1"}"#.into()]);
    let mut altered = good.clone();
    altered[60] = if altered[60] == b'A' { b'B' } else { b'A' };
    let values = [altered, under_other_key[0].clone().unwrap(), good, br#"{"a":"weird"}"#.into()];
    let bad = |reason: &str| Err(format!("a cannot be decrypted: it {reason}"));
    let mut expected = [
        bad("has been altered"),
        bad("names a key that is not configured, or that the key service refuses"),
        Ok(br#"{"a":"4111"}"#.to_vec()),
        bad("is no ciphertext of a version that this weir knows"),
    ];
    assert_eq!(run_through(&library, input, &step("decrypt", "columns = ['a']"), &[OLD], &values), expected);
    expected[3] = Ok(values[3].clone());
    let lenient = step("decrypt", "columns = ['a'], allow_plaintext = true");
    assert_eq!(run_through(&library, input, &lenient, &[OLD], &values), expected);
}

#[test]
fn a_client_with_no_principal_gets_every_encrypt_and_no_decrypt() {
    let library = Library::of(&ORDERS[..1]);
    let picks = "columns = ['customer.email']";
    let stored = encrypt_checked(&library, "", picks, &[library.encode(1, &orders()[0])]);
    let seen = |audience: &str, steps: &str| {
        let pipelines = pipelines(&format!("{PIPELINE}{audience}\n{}", keys(steps, &[OLD]))).0;
        let chain = pipelines.chain("app", Direction::Produce, &"orders".into(), None)?;
        let output = library.rewrite(&chain, batch_of(&stored), Mode::Produce);
        Some(
            values_of(output.batch.as_ref()).pop().map(|(_, value)| library.decode(&value.unwrap())["customer"].take()),
        )
    };
    let decrypt = step("decrypt", picks);
    let mask = "{ mask = { columns = ['customer.name'] } }";
    assert_eq!(seen("principals = ['billing']", &decrypt), None);
    for audience in ["", "principals = ['billing']", "except_principals = ['audit']"] {
        let customer = seen(audience, &format!("{decrypt}, {mask}")).unwrap().unwrap();
        assert!(is_ciphertext(&customer["email"]) && customer["name"] == "***", "{audience}");
    }
    assert_eq!(seen("", &format!("{decrypt}, {{ filter = \"customer.email <> 'ann@example.com'\" }}")), Some(None));
    let open = step("decrypt", &format!("{picks}, allow_anonymous = true"));
    assert_eq!(seen("", &open), Some(Some(orders()[0]["customer"].clone())));
    let encrypt = step("encrypt", "columns = ['customer.name']");
    assert!(is_ciphertext(&seen("principals = ['till']", &encrypt).unwrap().unwrap()["name"]));
}

#[test]
fn later_steps_see_the_plaintext() {
    for schema in ORDERS {
        let picks = "columns = ['customer.email']";
        let later = "{ filter = \"customer.email LIKE 'ann@%'\" }, { mask = { columns = ['*.email'], keep_last = 3 } }";
        let steps = format!("{}, {}, {later}", step("encrypt", picks), step("decrypt", picks));
        let outcomes = Library::of(&[schema]).run(&keys(&steps, &[OLD]), &orders());
        assert_eq!((&outcomes[0]["customer"]["email"], &outcomes[1]), (&json!("************com"), &Json::Null));
    }
}

#[test]
fn a_retry_has_the_same_digest_and_the_same_dead_letter_ids() {
    let library = Library::of(&ORDERS[..1]);
    let later = "[[pipeline]]\nname = 'q'\non = 'produce'\ntopics = ['orders']\non_error = 'dead-letter'\n\
        dead_letter_topic = 'dead'\nsteps = [{ require = 'id > 1' }]";
    let chain = chain(&format!("{}{later}", keys(&step("encrypt", "columns = ['customer']"), &[OLD])));
    let batch = batch_of(&orders().map(|order| library.encode(1, &order))).with_header(|header| header.producer.id = 7);
    let [one, other] = [(); 2].map(|()| library.rewrite(&chain, batch.clone(), Mode::Produce));
    assert_ne!(one.side[0].record(), other.side[0].record());
    let repeated =
        |tried: &BatchOutput| (tried.digest, tried.left_out.clone(), tried.side[0].dead_letter.as_ref().unwrap().id);
    assert_eq!(repeated(&one), repeated(&other));
}

#[test]
fn mistakes_in_the_config_are_named_and_show_no_secret() {
    let encrypt = step("encrypt", "columns = ['a']");
    let decrypt = step("decrypt", "columns = ['a']");
    let with_key = |source: &str| format!("{PIPELINE}steps = [{encrypt}]\n[keys.k]\n{source}");
    let with_steps = |settings: &str, steps: &str| format!("{PIPELINE}{settings}\n{}", keys(steps, &[OLD]));
    let dead_lettering = "on_error = 'dead-letter'\ndead_letter_topic = 'dead'";
    let later = format!("{}{dead_lettering}\nsteps = [{{ require = 'b' }}]", PIPELINE.replace("'p'", "'q'"));
    for (text, expected) in [
        (with_key(""), "has no source"),
        (with_key(&format!("secrets = ['{}']", &OLD[..40])), "is not 32 bytes"),
        (with_key(&format!("files = ['{OLD}']")), "this is a key"),
        (with_key("files = ['absent.key']"), "absent.key cannot be read"),
        (with_key(&format!("files = 'a'\nsecrets = '{OLD}'")), "both files and secrets"),
        (with_key("vault = { url = 'http://v', key = 'k' }"), "needs one token"),
        (with_key(&format!("vault = {{ url = 'http://v', key = 'k', token_file = 'hvs.{OLD}' }}")), "this is a token"),
        (with_key(&format!("vault = {{ url = 'http://a:{OLD}@v', key = 'k', token = 't' }}")), "holds a login"),
        (with_steps("", &encrypt.replace("'k'", &format!("'{OLD}'"))), "test.toml:7:30: `key` is not the name"),
        (with_steps("", "{ encrypt = { key = 'k' } }"), "encrypts nothing"),
        (with_steps("", &format!("{encrypt}, {{ filter = \"a < 'x'\" }}")), "may not decide"),
        (with_steps(dead_lettering, &encrypt), "which it hides, in the clear to its dead letters"),
        (with_steps("", &decrypt) + &later, "decrypts, in the clear to its dead letters"),
        (with_steps("principals = 'a'", &step("decrypt", "tags = 'a', allow_anonymous = true")), "for anyone"),
    ] {
        let message = config_error(&text);
        assert!(message.contains(expected) && !message.contains(&OLD[..20]), "{message}");
    }
}

#[test]
fn a_key_file_reads_the_same_however_it_was_saved_and_never_shows() {
    let folder = tempfile::tempdir().unwrap();
    let load = |saved: &[u8]| {
        std::fs::write(folder.path().join("k.key"), saved).unwrap();
        let source = "files = 'k.key'\nvault = { url = 'http://v', key = 'k', token = 'hvs.hidden' }";
        let text =
            format!("{PIPELINE}input.format = 'json'\nsteps = [{}]\n[keys.k]\n{source}", step("encrypt", "tags = 'a'"));
        let config = Config::parse(&text, folder.path().join("proxy.toml"), &Overrides::default())
            .map_err(|error| error.to_string())?;
        assert!(["hidden", "29, 30, 31", OLD].iter().all(|secret| !format!("{config:?}").contains(secret)));
        Ok::<_, String>(config.keys[0].versions[0].0)
    };
    let key: [u8; 32] = std::array::from_fn(|index| index as u8);
    for saved in [format!("\u{feff}\r\n{OLD}\r\n\r\n"), OLD.replace('=', ""), hex::encode_upper(key) + "\n"] {
        assert_eq!(load(saved.as_bytes()), Ok(key));
    }
    assert!(load(&key).unwrap_err().contains("is not 32 bytes in base64 or hex"));
    assert!(load(b"\xff\xfeA\0").unwrap_err().contains("is in UTF-16"));
}
