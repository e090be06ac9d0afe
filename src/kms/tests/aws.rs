//! The errors of KMS, most of which moto cannot give.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::kms::aws::KmsConfig;
use crate::kms::service::{ServiceConfig, UnwrapResult, WrappedKey};

#[tokio::test]
async fn only_errors_that_blame_the_wrapped_key_make_a_record_bad() {
    // The mock fails with the error that a wrapped key spells.
    let server = Scripted::start(|seen| {
        let blob = BASE64_STANDARD.decode(seen.body.parse::<Value>().ok()?["CiphertextBlob"].as_str()?).ok()?;
        Some(match str::from_utf8(&blob).ok()? {
            "good" => (200, json!({ "Plaintext": BASE64_STANDARD.encode([7; 32]) })),
            "short" => (200, json!({ "Plaintext": BASE64_STANDARD.encode([7; 16]) })),
            "proxy" => (200, json!("a page")),
            code => (400, json!({ "__type": format!("com.amazonaws.kms#{code}"), "message": "session-token" })),
        })
    })
    .await;
    let aws = crate::aws::tests::served_by(&server, "kms");
    let config = KmsConfig { key_id: "cards".into(), aws, tls: TlsConfig::default(), timeout: HOUR, cache_time: HOUR };
    let cases = [
        ("good", "key"),
        ("short", "refused"),
        ("InvalidCiphertextException", "refused"),
        ("IncorrectKeyException", "refused"),
        ("proxy", "is not that of KMS"),
        ("DisabledException", "the key is disabled"),
        ("KMSInvalidStateException", "about to be deleted"),
        ("NotFoundException", "no such key"),
        ("AccessDeniedException", "lacks the right"),
        ("InvalidSignatureException", "clock"),
        ("KeyUnavailableException", "(KeyUnavailableException)"),
        ("ThrottlingException", "(ThrottlingException)"),
    ];
    let keys = cases.map(|(blob, _)| WrappedKey::from(blob.as_bytes()));
    let client = config.client();
    for (result, (_, expected)) in client.unwrap_keys(&keys).await.unwrap().into_iter().zip(cases) {
        let outcome = match result {
            UnwrapResult::Key(key) if key == KeyBytes([7; 32]) => "key".to_owned(),
            UnwrapResult::Refused => "refused".to_owned(),
            UnwrapResult::Failed(failure) => failure.cause,
            _ => String::new(),
        };
        assert!(outcome.contains(expected) && !outcome.contains("session-token"), "{expected}: {outcome}");
    }
    assert!(server.seen().iter().all(|seen| seen.body.contains(r#""KeyId":"cards""#)));
}
