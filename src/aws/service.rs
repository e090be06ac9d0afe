//! Requests to a service that speaks AWS's JSON protocol, as KMS and Glue do.

use std::time::SystemTime;

use reqwest::{Client, RequestBuilder};
use serde_json::Value;

use super::config::AwsConfig;
use super::credentials::{CredentialProvider, is_error_code};
use super::sigv4::Signer;
use crate::http::transport::{Failure, FailureKind, Response};

pub struct Service {
    config: AwsConfig,
    credentials: CredentialProvider,
}

impl Service {
    pub fn new(config: &AwsConfig) -> Self {
        Self { config: config.clone(), credentials: CredentialProvider::new(config.credentials.clone()) }
    }

    /// Builds a signed request. `target` names the operation, as in `TrentService.Decrypt`.
    pub async fn request(&self, client: &Client, target: &str, body: &Value) -> Result<RequestBuilder, Failure> {
        let AwsConfig { service, region, endpoint, .. } = &self.config;
        let credentials = self.credentials.current().await?.value;
        let body = body.to_string();
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", target)];
        let signer = Signer::new(&credentials, service, region, SystemTime::now());
        let mut request = client.post(endpoint.clone());
        for (name, value) in signer.post(endpoint, &headers, body.as_bytes()) {
            request = request.header(name, value);
        }
        Ok(request.body(body))
    }
}

/// A response that is no success.
pub struct ErrorResponse {
    /// The error's class, such as `NotFoundException`. It is empty if the response is not AWS's.
    pub code: String,
    /// The error's text. That of a refused signature quotes the session token.
    pub message: String,
    /// The error as an outage. It quotes the code alone.
    pub failure: Failure,
}

impl ErrorResponse {
    pub fn read(response: &Response) -> Self {
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let code = body["__type"].as_str().and_then(|name| name.rsplit('#').next()).filter(|code| is_error_code(code));
        let message = body["message"].as_str().or(body["Message"].as_str()).unwrap_or_default();
        let mut failure = Failure::from_status(response);
        if let Some(code) = code {
            failure.cause = format!("{} ({code}){}", failure.cause, hint(code));
            match code {
                "ThrottlingException" | "ConcurrentModificationException" => failure.kind = FailureKind::Retriable,
                "AccessDeniedException" => failure.kind = FailureKind::Forbidden,
                _ => {}
            }
        }
        Self { code: code.unwrap_or_default().to_owned(), message: message.to_owned(), failure }
    }
}

fn hint(code: &str) -> &'static str {
    match code {
        "AccessDeniedException" => "; weir's role lacks the right to this",
        "ExpiredTokenException" | "UnrecognizedClientException" => "; weir's credentials have expired, or are unknown",
        "InvalidSignatureException" => "; check the secret key, the region, and this machine's clock",
        _ => "",
    }
}
