//! These tests use a mock of Vault. `tests/e2e` has the real one.

mod aws;
mod data_keys;
mod envelope;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::document::values::Secret;
use crate::kms::vault::VaultConfig;
use crate::registry::tests::scripted::Scripted;
use crate::tls::TlsConfig;

fn sample() -> Value {
    serde_json::from_str(include_str!("../../../tests/formats/ciphertext-v1.json")).unwrap()
}

/// Starts a mock of Vault that knows the sample's data key, and refuses every other.
async fn vault(is_sealed: Arc<AtomicBool>) -> Scripted {
    let sample = sample();
    Scripted::start(move |seen| {
        let result = |input: &Value| {
            if input["ciphertext"] == sample["wrapped_key"] {
                json!({ "plaintext": sample["key"] })
            } else {
                json!({ "error": "cipher: message authentication failed" })
            }
        };
        Some(match seen.body.parse::<Value>().unwrap()["batch_input"].as_array() {
            _ if is_sealed.load(Ordering::Relaxed) => (503, json!({ "errors": ["Vault is sealed"] })),
            Some(inputs) => (400, json!({ "data": { "batch_results": Vec::from_iter(inputs.iter().map(result)) } })),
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
    Arc::new(KeyConfig { name: "cards".to_owned(), versions: Vec::new(), service: Some(Arc::new(vault)), topic: None })
}

const HOUR: Duration = Duration::from_secs(3600);

fn pending_lookup<T>(lacking: Result<T, KeyError>) -> Lookup {
    let Err(KeyError::Waiting(lookup)) = lacking else { panic!("there is no lookup") };
    lookup
}

async fn look_up(lookups: &[Lookup]) -> bool {
    resolve(lookups, &Metrics::default(), true).await
}
