//! The cache of data keys, and the bounds on requests to a key service.

use super::*;
use crate::kms::envelope::{Envelope, MAX_KEY_NAME};
use crate::kms::service::{DataKey, KeyService, ResponseFuture, UnwrapResult, WrappedKey};

#[tokio::test]
async fn forged_keys_are_looked_up_in_few_requests_and_only_once() {
    let vault = vault(Arc::default()).await;
    let keyring = Keyring::shared(&config(&vault, HOUR));
    let forged: Vec<_> = (0..5000_u32).map(|number| number.to_be_bytes().repeat(16)).collect();
    let lookups: Vec<_> = forged.iter().map(|name| pending_lookup(keyring.find(KeyName::Wrapped(name)))).collect();
    let metrics = Metrics::default();
    assert!(resolve(&lookups, &metrics, true).await && resolve(&lookups[..1024], &metrics, true).await);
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
        let keyring = Keyring::shared(&config(&vault, HOUR));
        let find = || keyring.find(KeyName::Wrapped(&[1; 64]));
        look_up(&[pending_lookup(find())]).await;
        assert_eq!((!matches!(find(), Err(KeyError::Waiting(_)))).then(|| find().is_ok()), expected, "{error}");
    }
}

#[tokio::test]
async fn a_data_key_is_renewed_in_use_and_given_up_when_that_fails() {
    let is_sealed = Arc::new(AtomicBool::new(false));
    let vault = vault(is_sealed.clone()).await;
    let keyring = Keyring::shared(&config(&vault, Duration::from_millis(600)));
    let until = async |holds: &dyn Fn() -> bool| {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let first = pending_lookup(keyring.sealer([0; 16]));
    assert!(look_up(std::slice::from_ref(&first)).await);
    let renewed = async {
        while vault.seen().len() < 2 {
            // On a machine that stalls for the whole second half, the key has to be looked up.
            if keyring.sealer([0; 16]).is_err() {
                look_up(std::slice::from_ref(&first)).await;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        is_sealed.store(true, Ordering::Relaxed);
        until(&|| keyring.sealer([0; 16]).is_err()).await;
    };
    tokio::time::timeout(Duration::from_secs(60), renewed).await.unwrap();
    assert!(!look_up(std::slice::from_ref(&first)).await);
    is_sealed.store(false, Ordering::Relaxed);
    assert!(look_up(&[first]).await);
}

#[tokio::test]
async fn a_reload_keeps_the_data_keys_unless_the_settings_change() {
    let vault = vault(Arc::default()).await;
    let keyring = Keyring::shared(&config(&vault, HOUR));
    assert!(look_up(&[pending_lookup(keyring.sealer([0; 16]))]).await);
    assert!(Keyring::shared(&config(&vault, HOUR)).sealer([0; 16]).is_ok());
    assert!(Keyring::shared(&config(&vault, HOUR * 2)).sealer([0; 16]).is_err());
}

/// A key service whose wrapped keys have this many bytes.
struct FixedLength(usize);

impl KeyService for FixedLength {
    fn generate_data_key(&self) -> ResponseFuture<'_, DataKey> {
        Box::pin(async { Ok(DataKey { key: KeyBytes([1; 32]), wrapped: vec![2; self.0].into() }) })
    }

    fn unwrap_keys<'a>(&'a self, _: &'a [WrappedKey]) -> ResponseFuture<'a, Vec<UnwrapResult>> {
        Box::pin(async { Ok(vec![UnwrapResult::Refused]) })
    }

    fn may_be_wrapped_key(&self, bytes: &[u8]) -> bool {
        bytes.len() == self.0
    }

    fn cache_time(&self) -> Duration {
        HOUR
    }

    fn redacted_url(&self) -> String {
        String::new()
    }
}

#[tokio::test]
async fn a_wrapped_key_that_is_too_long_for_the_header_is_never_used() {
    let generate = async |length| {
        let data_keys = Arc::new(DataKeys::new("cards", Box::new(FixedLength(length))));
        data_keys.resolve(&[KeyRequest::Generate], &Metrics::default(), true).await;
        data_keys.current()
    };
    assert!(generate(MAX_KEY_NAME + 1).await.is_none());

    let longest = generate(MAX_KEY_NAME).await.unwrap();
    let mut sealed = Vec::new();
    Sealer::new(KeyName::Wrapped(&longest.wrapped), &longest.key, [0; 16]).seal(b"text", &mut sealed);
    assert!(matches!(Envelope::parse(&sealed).unwrap().name, KeyName::Wrapped(name) if *name == *longest.wrapped));
}
