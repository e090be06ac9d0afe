//! `tests/e2e` holds each signature against AWS's own signers, and gets credentials from moto.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::json;

use super::config::{AwsConfig, credential_source, endpoint};
use super::credentials::Credentials;
use super::*;
use crate::config::{Config, Overrides};
use crate::document::values::Secret;
use crate::registry::tests::scripted::Scripted;

fn example() -> Credentials {
    Credentials { key_id: Secret("AKIDEXAMPLE".into()), secret: Secret("example-secret".into()), session_token: None }
}

/// Returns the settings of a service at a test's server, with made-up credentials.
pub fn served_by(server: &Scripted, service: &'static str) -> AwsConfig {
    let credentials = CredentialSource::Fixed(example());
    AwsConfig { service, region: "eu-west-1".to_owned(), endpoint: server.url.parse().unwrap(), credentials }
}

/// Returns an environment that has just these variables.
pub fn only<'a>(variables: &'a [(&str, &str)]) -> impl Fn(&str) -> Option<String> + 'a {
    move |name: &str| variables.iter().find(|(own, _)| *own == name).map(|(_, value)| (*value).to_owned())
}

#[test]
fn an_msk_token_has_the_signature_that_the_python_signer_gives() {
    let new_year = SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_225_600);
    let token = msk::sign(&example(), "us-east-1", new_year);
    let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token.0).unwrap()).unwrap();
    assert!(url.starts_with("https://kafka.us-east-1.amazonaws.com/?Action=kafka-cluster%3AConnect&"), "{url}");
    assert!(url.contains("Signature=73d575ba10561f2d15defe4df521c98e60ef40e4f625665db97f31b3374b411b&"), "{url}");
}

#[test]
fn a_brokers_region_is_read_from_the_end_of_its_name() {
    for (address, region) in [
        ("b-1.copy-of-us-east-1.abc123.c2.kafka.eu-west-1.amazonaws.com:9098", Some("eu-west-1")),
        ("boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com:9098", Some("us-east-2")),
        ("b-1.shop.abc123.c2.kafka.cn-north-1.amazonaws.com.cn:9098", Some("cn-north-1")),
        ("balancer.eu-west-1.elb.amazonaws.com:9098", None),
        ("kafka.example.com:9098", None),
    ] {
        assert_eq!(msk::region_of(address), region);
    }
}

#[test]
fn variables_pick_the_source_and_the_endpoint_as_for_an_sdk() {
    let all = [
        ("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"),
        ("AWS_SECRET_ACCESS_KEY", "example-secret"),
        ("AWS_ROLE_ARN", "role"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "agent"),
    ];
    let source = |from: usize| credential_source("eu-west-1", &only(&all[from..]));
    assert_eq!(source(0), CredentialSource::Fixed(example()));
    assert!(matches!(source(1), CredentialSource::WebIdentity { session_name, .. } if session_name == "weir"));
    assert!(matches!(source(3), CredentialSource::Container { token: None, .. }));
    assert_eq!(source(5), CredentialSource::Missing);
    assert!(!format!("{:?}", source(0)).contains("example-secret"));

    assert_eq!(endpoint("kms", "cn-north-1", &only(&[])), "https://kms.cn-north-1.amazonaws.com.cn");
    let urls = [("AWS_ENDPOINT_URL", "any"), ("AWS_ENDPOINT_URL_KMS", "own")];
    assert_eq!(["kms", "glue"].map(|service| endpoint(service, "eu-west-1", &only(&urls))), ["own", "any"]);
}

#[tokio::test]
async fn a_failure_to_get_credentials_names_its_cause_and_quotes_no_token() {
    let refusal = "<Error><Code>InvalidIdentityToken</Code><Message>pod-token is no good</Message></Error>";
    let sts = Scripted::start(move |_| Some((403, json!(refusal)))).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "pod-token\r\n").unwrap();
    let variables = [
        ("AWS_ENDPOINT_URL", sts.url.as_str()),
        ("AWS_ROLE_ARN", "role"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", file.path().to_str().unwrap()),
    ];
    let source = credential_source("eu-west-1", &only(&variables));
    let cause = CredentialProvider::new(source).current().await.unwrap_err().cause;
    assert!(cause.ends_with("403 Forbidden (InvalidIdentityToken)") && !cause.contains("pod-token"), "{cause}");
    assert!(sts.seen()[0].body.ends_with("&WebIdentityToken=pod-token"));

    let cause = CredentialProvider::new(CredentialSource::Missing).current().await.unwrap_err().cause;
    assert!(cause.starts_with("no AWS credentials: the environment names none"), "{cause}");
}

#[test]
fn mistakes_in_the_config_are_named() {
    let kms = "keys.k.aws_kms = { key_id = 'arn:aws:kms:eu-west-1:1:key/k'";
    for (text, problem) in [
        ("kafka.sasl = { mechanism = 'AWS_MSK_IAM', region = 'eu.example.com/' }", "only small letters"),
        ("kafka.sasl = { mechanism = 'AWS_MSK_IAM', region = 'r', username = 'u' }", "unknown key `username`"),
        ("kafka.sasl = { mechanism = 'OAUTHBEARER', workload_identity = 'aws' }", "\"azure\", \"google\""),
        ("registry = { url = 'http://r', glue = { region = 'r' } }", "`url` does not go with `glue`"),
        ("registry.glue = { region = 'r', registry = 'arn:aws:glue:r:1:registry/x' }", "not its ARN"),
        (format!("{kms}, endpoint = 'http://u:p@kms' }}").as_str(), "holds a login"),
        (format!("{kms} }}\nkeys.k.vault = {{}}").as_str(), "several key services"),
    ] {
        let error = Config::parse(text, "test.toml", &Overrides::default()).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
