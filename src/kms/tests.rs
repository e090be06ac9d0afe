//! The stored format, and the bounds on what is asked of a key service. `tests/e2e` has the real Vault.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::*;
use crate::codec::{CipherError, Redact};
use crate::document::values::Secret;
use crate::kms::config::VaultConfig;
use crate::operator::{Decrypt, Encrypt};
use crate::registry::tests::scripted::Scripted;
use crate::tls::TlsConfig;

fn sample() -> Value {
    serde_json::from_str(include_str!("../../tests/formats/ciphertext-v1.json")).unwrap()
}

fn texts(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

fn through(how: &impl Redact, texts: &[String]) -> Result<Vec<String>, CipherError> {
    let one = |text: &String| {
        let mut out = Vec::new();
        how.text(text, &mut out).map(|()| String::from_utf8(out).unwrap())
    };
    texts.iter().map(one).collect()
}

/// Knows the sample's data key, and refuses every other.
async fn vault(is_sealed: Arc<AtomicBool>) -> Scripted {
    let sample = sample();
    Scripted::start(move |seen| {
        let answer = |input: &Value| match input["ciphertext"] == sample["wrapped_key"] {
            true => json!({ "plaintext": sample["key"] }),
            false => json!({ "error": "cipher: message authentication failed" }),
        };
        Some(match seen.body.parse::<Value>().unwrap()["batch_input"].as_array() {
            _ if is_sealed.load(Ordering::Relaxed) => (503, json!({ "errors": ["Vault is sealed"] })),
            Some(inputs) => (400, json!({ "data": { "batch_results": Vec::from_iter(inputs.iter().map(answer)) } })),
            None => (200, json!({ "data": { "ciphertext": sample["wrapped_key"], "plaintext": sample["key"] } })),
        })
    })
    .await
}

fn config(vault: &Scripted, cache_time: Duration) -> Arc<KeyConfig> {
    let vault = VaultConfig {
        url: vault.url.parse().unwrap(),
        mount: "teams/shop/".to_owned(),
        key: "cards".to_owned(),
        namespace: Some("emea".to_owned()),
        token: Secret("hvs.token".to_owned()),
        tls: TlsConfig::default(),
        timeout: Duration::from_secs(60),
        cache_time,
    };
    Arc::new(KeyConfig { name: "cards".to_owned(), versions: Vec::new(), vault: Some(vault) })
}

const HOUR: Duration = Duration::from_secs(3600);

fn question<T>(lacking: Result<T, KeyError>) -> Lookup {
    let Err(KeyError::Waiting(question)) = lacking else { panic!("nothing is asked") };
    question
}

async fn ask(questions: &[Lookup]) -> bool {
    settle(questions, &Metrics::default(), true).await
}

#[tokio::test]
async fn ciphertexts_of_the_first_format_open_and_are_still_what_is_written() {
    let (sample, vault) = (sample(), vault(Arc::default()).await);
    let (plain, key) = (texts(&sample["plain"]), KeyBytes::parse(sample["key"].as_str().unwrap()).unwrap());
    let salt = hex::decode(sample["salt"].as_str().unwrap()).unwrap().try_into().unwrap();
    let local = Keyring::of(&Arc::new(KeyConfig { versions: vec![key], ..KeyConfig::default() }));
    let both = Keyring::of(&Arc::new(KeyConfig { versions: vec![key], ..(*config(&vault, HOUR)).clone() }));
    let (by_fingerprint, by_vault) = (texts(&sample["by_fingerprint"]), texts(&sample["by_vault"]));

    let decrypt = Decrypt::new(&both, false);
    assert_eq!(through(&decrypt, &by_fingerprint).unwrap(), plain);
    assert_eq!(through(&decrypt, &by_vault), Err(CipherError::NoKeyYet));
    assert!(ask(&decrypt.into_questions()).await && ask(&[question(both.sealer(salt))]).await);
    assert_eq!(through(&Decrypt::new(&both, false), &by_vault).unwrap(), plain);
    assert_eq!(through(&Decrypt::new(&local, false), &by_vault), Err(CipherError::UnknownKey));

    for (keyring, stored) in [(local, by_fingerprint), (both, by_vault)] {
        assert_eq!(through(&Encrypt::new(keyring.sealer(salt).unwrap()), &plain).unwrap(), stored);
    }
    assert_eq!(vault.lines(), ["POST /v1/teams/shop/decrypt/cards", "POST /v1/teams/shop/datakey/plaintext/cards"]);
    let seen = &vault.seen()[0];
    assert_eq!((seen.header("authorization"), seen.header("x-vault-namespace")), ("Bearer hvs.token", "emea"));
}

#[test]
fn no_changed_bit_and_no_shortening_goes_unnoticed() {
    let sample = sample();
    let versions = vec![KeyBytes::parse(sample["key"].as_str().unwrap()).unwrap()];
    let keyring = Keyring::of(&Arc::new(KeyConfig { versions, ..KeyConfig::default() }));
    let (decrypt, text) = (Decrypt::new(&keyring, false), texts(&sample["by_fingerprint"]).remove(1));
    let sealed = BASE64_STANDARD.decode(&text).unwrap();
    let flipped = |bytes: &[u8], bit: usize| {
        let mut bytes = bytes.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    };
    for bit in 0..sealed.len() * 8 {
        assert_eq!(decrypt.bytes(&sealed, &mut Vec::new()), Ok(()));
        assert!(decrypt.bytes(&flipped(&sealed, bit), &mut Vec::new()).is_err(), "bit {bit}");
    }
    for altered in (0..text.len() * 8).filter_map(|bit| String::from_utf8(flipped(text.as_bytes(), bit)).ok()) {
        assert!(decrypt.text(&altered, &mut Vec::new()).is_err(), "{altered}");
    }
    assert!((1..sealed.len()).all(|length| decrypt.bytes(&sealed[..length], &mut Vec::new()).is_err()));
}

#[tokio::test]
async fn forged_keys_are_asked_for_in_few_requests_and_only_once() {
    let vault = vault(Arc::default()).await;
    let keyring = Keyring::of(&config(&vault, HOUR));
    let forged: Vec<_> = (0..5000_u32).map(|number| number.to_be_bytes().repeat(16)).collect();
    let questions: Vec<_> = forged.iter().map(|name| question(keyring.find(KeyName::Wrapped(name)))).collect();
    let metrics = Metrics::default();
    assert!(settle(&questions, &metrics, true).await && settle(&questions[..1024], &metrics, true).await);
    let is_refused = |name: &&Vec<u8>| matches!(keyring.find(KeyName::Wrapped(name)), Err(KeyError::Unknown));
    assert_eq!((forged.iter().filter(is_refused).count(), vault.seen().len()), (1024, 4));
    assert_eq!(metrics.key_requests.with_label_values(&["cards", "refused"]).get(), 4);
    assert!([vec![], vec![7; 63], vec![7; 255]].iter().all(|name| is_refused(&name)), "these are worth no request");
}

#[tokio::test]
async fn only_a_forgery_or_a_version_that_stays_unknown_is_refused() {
    const TOO_NEW: &str = "invalid ciphertext: version is too new";
    // The error, for how many requests it lasts, and whether the key is then found, refused or still awaited.
    for (error, lasts, expected) in [
        (TOO_NEW, 1, Some(true)),
        (TOO_NEW, usize::MAX, Some(false)),
        ("refusing to use soft-deleted key", usize::MAX, None),
    ] {
        let vault = Scripted::start(move |seen| {
            let item =
                if seen.repeats < lasts { json!({ "error": error }) } else { json!({ "plaintext": sample()["key"] }) };
            Some((400, json!({ "data": { "batch_results": [item] } })))
        })
        .await;
        let keyring = Keyring::of(&config(&vault, HOUR));
        let find = || keyring.find(KeyName::Wrapped(&[1; 64]));
        ask(&[question(find())]).await;
        assert_eq!((!matches!(find(), Err(KeyError::Waiting(_)))).then(|| find().is_ok()), expected, "{error}");
    }
}

#[tokio::test]
async fn a_data_key_is_renewed_in_use_and_given_up_when_that_fails() {
    let is_sealed = Arc::new(AtomicBool::new(false));
    let vault = vault(is_sealed.clone()).await;
    let keyring = Keyring::of(&config(&vault, Duration::from_millis(600)));
    let until = async |holds: &dyn Fn() -> bool| {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let first = question(keyring.sealer([0; 16]));
    assert!(ask(std::slice::from_ref(&first)).await);
    let renewed = async {
        while vault.seen().len() < 2 {
            // On a machine that stalls for the whole second half, the key has to be asked for.
            if keyring.sealer([0; 16]).is_err() {
                ask(std::slice::from_ref(&first)).await;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        is_sealed.store(true, Ordering::Relaxed);
        until(&|| keyring.sealer([0; 16]).is_err()).await;
    };
    tokio::time::timeout(Duration::from_secs(60), renewed).await.unwrap();
    assert!(!ask(std::slice::from_ref(&first)).await);
    is_sealed.store(false, Ordering::Relaxed);
    assert!(ask(&[first]).await);
}

#[tokio::test]
async fn a_reload_keeps_the_data_keys_unless_the_settings_change() {
    let vault = vault(Arc::default()).await;
    let keyring = Keyring::of(&config(&vault, HOUR));
    assert!(ask(&[question(keyring.sealer([0; 16]))]).await);
    assert!(Keyring::of(&config(&vault, HOUR)).sealer([0; 16]).is_ok());
    assert!(Keyring::of(&config(&vault, HOUR * 2)).sealer([0; 16]).is_err());
}
