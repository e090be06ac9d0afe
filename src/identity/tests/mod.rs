//! `tests/e2e` logs in to a broker with each platform's tokens.

use serde_json::json;

use super::*;
use crate::aws::tests::only;
use crate::registry::tests::scripted::Scripted;

#[tokio::test]
async fn azure_names_unset_variables_and_entras_code_but_not_its_description() {
    let refusal = json!({ "error": "invalid_client", "error_codes": [700213], "error_description": "pod-token" });
    let entra = Scripted::start(move |_| Some((401, refusal.clone()))).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "pod-token").unwrap();
    let authority = format!("{}/", entra.url);
    let variables = [
        ("AZURE_AUTHORITY_HOST", authority.as_str()),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "client"),
        ("AZURE_FEDERATED_TOKEN_FILE", file.path().to_str().unwrap()),
    ];
    let identity = |count: usize| WorkloadIdentity::azure("scope".to_owned(), &only(&variables[..count]));

    let cause = identity(2).token().await.unwrap_err().cause;
    assert!(cause.contains("lacks AZURE_CLIENT_ID, AZURE_FEDERATED_TOKEN_FILE;"), "{cause}");
    let cause = identity(4).token().await.unwrap_err().cause;
    assert!(cause.ends_with("(invalid_client), AADSTS700213") && !cause.contains("pod-token"), "{cause}");
    assert_eq!(entra.lines(), ["POST /tenant/oauth2/v2.0/token"]);
}

#[tokio::test]
async fn google_takes_a_principal_from_the_environment_in_place_of_the_accounts_address() {
    let server = Scripted::start(|_| Some((200, json!({ "access_token": "ya29", "expires_in": 3600 })))).await;
    let host = server.url.trim_start_matches("http://");
    let variables = [("GCE_METADATA_HOST", host), ("GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL", "principal://pod")];
    let token = WorkloadIdentity::google(&only(&variables)).token().await.unwrap().value.0;

    let claims = token.split('.').nth(1).unwrap();
    let claims = base64::Engine::decode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, claims).unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&claims).unwrap()["sub"], "principal://pod");
    assert_eq!(server.lines(), ["GET /computeMetadata/v1/instance/service-accounts/default/token"]);
}
