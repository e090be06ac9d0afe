//! AWS KMS as a key service. A wrapped key is the `CiphertextBlob` as it is.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::key_bytes::KeyBytes;
use super::service::{DataKey, KeyService, ResponseFuture, ServiceConfig, UnwrapResult, WrappedKey};
use crate::aws::config::{AwsConfig, aws_keys};
use crate::aws::{ErrorResponse, Service};
use crate::document::declare::declare_table;
use crate::document::values::duration;
use crate::document::{Item, Table};
use crate::http::transport::{self, Failure, Trust};
use crate::tls::TlsConfig;

/// KMS unwraps one key with each request. A weir that reads an old topic meets many, so it sends this many at once.
const MAX_REQUESTS: usize = 16;

declare_table! {
    pub mod aws_kms_keys + aws_keys {
        /// The ARN, id or alias of a symmetric key.
        key_id: Text => Required("arn:aws:kms:eu-west-1:111122223333:key/KEY-ID"),
        /// How long one request may take.
        timeout: Scalar => Default("5s"),
        /// The longest that a data key is used without asking KMS again.
        cache_time: Scalar => Default("1h"),
        /// Certificates for an `endpoint` with a private authority.
        tls: crate::tls::tls_keys::TABLE,
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct KmsConfig {
    pub key_id: String,
    pub aws: AwsConfig,
    pub tls: TlsConfig,
    /// The timeout of one request.
    pub timeout: Duration,
    /// How long a data key is used without another request.
    pub cache_time: Duration,
}

impl ServiceConfig for KmsConfig {
    fn client(&self) -> Box<dyn KeyService> {
        Box::new(Arc::new(Kms::new(self)))
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn may_share_key(&self, other: &dyn Any) -> bool {
        let Some(other) = other.downcast_ref::<Self>() else { return false };
        let ids = [&self.key_id, &other.key_id];
        let [own, others] = ids.map(|id| id.rsplit('/').next().unwrap_or_default());
        // An alias can stand for any key.
        own.eq_ignore_ascii_case(others) || ids.iter().any(|id| id.contains("alias/"))
    }
}

declare_table! {
    pub mod service_keys + aws_keys {
        /// How long one request may take.
        timeout: Scalar => Default("5s"),
        /// Certificates for an `endpoint` with a private authority.
        tls: crate::tls::tls_keys::TABLE,
    }
}

/// Reads how to reach KMS, for keys that the registry names.
pub fn read_service(table: &Table) -> Option<KmsConfig> {
    let aws = AwsConfig::read(table, "kms", None);
    let timeout = table.value(service_keys::timeout, duration);
    let tls = TlsConfig::read(&table.section(service_keys::tls));
    Some(KmsConfig { key_id: String::new(), aws: aws?, tls, timeout, cache_time: Duration::ZERO })
}

/// Calls `Encrypt` or `Decrypt` with some bytes as the member `input`, and returns those of the member `output`.
pub async fn transform(
    config: &KmsConfig,
    operation: &str,
    (input, bytes): (&str, &[u8]),
    output: &str,
) -> Result<Vec<u8>, Failure> {
    let request = json!({ "KeyId": config.key_id, input: BASE64_STANDARD.encode(bytes) });
    let body = Kms::new(config).call(operation, request).await?.map_err(outage)?;
    let bytes = body[output].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
    bytes.ok_or_else(|| Failure::fatal("its answer is not that of KMS"))
}

pub fn read_config(table: &Table) -> Option<Arc<dyn ServiceConfig>> {
    let key_id = table.require(aws_kms_keys::key_id).and_then(read_key_id);
    let region_in_arn = key_id.as_deref().and_then(|key_id| key_id.strip_prefix("arn:")?.split(':').nth(2));
    let aws = AwsConfig::read(table, "kms", region_in_arn);
    let timeout = table.value(aws_kms_keys::timeout, duration);
    let cache_time = table.value(aws_kms_keys::cache_time, duration);
    let tls = TlsConfig::read(&table.section(aws_kms_keys::tls));
    Some(Arc::new(KmsConfig { key_id: key_id?, aws: aws?, tls, timeout, cache_time }))
}

fn read_key_id(item: Item) -> Option<String> {
    match item.text()?.trim() {
        "" => item.problem("`key_id` is empty".to_owned(), "give the key's ARN"),
        key_id => Some(key_id.to_owned()),
    }
}

struct Kms {
    config: KmsConfig,
    service: Service,
    /// It is built for the first request, so that a failure to build it is an outage like any other.
    client: OnceCell<reqwest::Client>,
}

impl KeyService for Arc<Kms> {
    fn generate_data_key(&self) -> ResponseFuture<'_, DataKey> {
        Box::pin(async move {
            let request = json!({ "KeyId": self.config.key_id, "KeySpec": "AES_256" });
            let body = self.call("GenerateDataKey", request).await?.map_err(outage)?;
            let wrapped = body["CiphertextBlob"].as_str().and_then(|blob| BASE64_STANDARD.decode(blob).ok());
            match (plaintext(&body), wrapped) {
                (Some(key), Some(wrapped)) => Ok(DataKey { key, wrapped: wrapped.into() }),
                _ => Err(Failure::fatal("its answer holds no data key")),
            }
        })
    }

    fn unwrap_keys<'a>(&'a self, keys: &'a [WrappedKey]) -> ResponseFuture<'a, Vec<UnwrapResult>> {
        Box::pin(async move {
            let tasks = Vec::from_iter(keys.iter().map(|key| tokio::spawn(self.clone().unwrap_key(key.clone()))));
            let mut results = Vec::new();
            for task in tasks {
                let result = task.await.unwrap_or_else(|_| Err(Failure::fatal("weir is stopping")));
                results.push(result.unwrap_or_else(UnwrapResult::Failed));
            }
            Ok(results)
        })
    }

    fn max_keys_per_request(&self) -> usize {
        MAX_REQUESTS
    }

    /// AWS does not document the blob. An empty one would be an invalid request, and so an outage.
    fn may_be_wrapped_key(&self, bytes: &[u8]) -> bool {
        !bytes.is_empty()
    }

    fn cache_time(&self) -> Duration {
        self.config.cache_time
    }

    fn redacted_url(&self) -> String {
        transport::redacted(&self.config.aws.endpoint)
    }
}

impl Kms {
    fn new(config: &KmsConfig) -> Self {
        Self { service: Service::new(&config.aws), config: config.clone(), client: OnceCell::new() }
    }

    async fn unwrap_key(self: Arc<Self>, wrapped: WrappedKey) -> Result<UnwrapResult, Failure> {
        // Without `KeyId`, a forged value could pick any key that weir's role may use.
        let request = json!({ "KeyId": self.config.key_id, "CiphertextBlob": BASE64_STANDARD.encode(&wrapped[..]) });
        match self.call("Decrypt", request).await? {
            Ok(body) if body["Plaintext"].is_string() => {
                Ok(plaintext(&body).map_or(UnwrapResult::Refused, UnwrapResult::Key))
            }
            Ok(_) => Err(Failure::fatal("its answer is not that of KMS")),
            Err(error) if matches!(error.code.as_str(), "InvalidCiphertextException" | "IncorrectKeyException") => {
                Ok(UnwrapResult::Refused)
            }
            Err(error) => Err(outage(error)),
        }
    }

    async fn call(&self, operation: &str, body: Value) -> Result<Result<Value, ErrorResponse>, Failure> {
        let KmsConfig { aws, tls, timeout, .. } = &self.config;
        let endpoints = std::slice::from_ref(&aws.endpoint);
        let build = async || transport::client(tls, *timeout, endpoints, Trust::OnlyConfigured);
        let client = self.client.get_or_try_init(build).await.map_err(|error| Failure::fatal(&format!("{error:#}")))?;
        let request = self.service.request(client, &format!("TrentService.{operation}"), &body).await?;
        let response = transport::exchange(request).await?;
        if !response.status.is_success() {
            return Ok(Err(ErrorResponse::read(&response)));
        }
        Ok(Ok(serde_json::from_slice(&response.body).unwrap_or_default()))
    }
}

fn plaintext(body: &Value) -> Option<KeyBytes> {
    BASE64_STANDARD.decode(body["Plaintext"].as_str()?).ok()?.try_into().ok().map(KeyBytes)
}

fn outage(ErrorResponse { code, mut failure, .. }: ErrorResponse) -> Failure {
    failure.cause.push_str(match code.as_str() {
        "NotFoundException" => "; this region and account have no such key",
        "DisabledException" | "KMSInvalidStateException" => "; the key is disabled, or is about to be deleted",
        "InvalidKeyUsageException" => "; the key must be a symmetric one for encryption",
        _ => "",
    });
    failure
}
