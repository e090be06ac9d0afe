//! What the platforms' ways of giving a workload its identity share: variables, token files, and a rare request.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, Url};

use super::transport::{self, Failure, FailureKind, Response, Trust};
use crate::document::values;
use crate::tls::TlsConfig;

const TIMEOUT: Duration = Duration::from_secs(4);

/// Returns the value of an environment variable. Tests pass their own.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Reads a variable of the process. An empty one counts as unset, as templates leave those behind.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Reads a token that the kubelet replaces from time to time, so it must be read for each request.
pub fn read_token_file(path: &str) -> Result<String, Failure> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Failure::fatal(&format!("the token file cannot be read: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

pub fn post_form(client: &Client, url: Url, fields: &[(&str, &str)]) -> RequestBuilder {
    client.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(transport::form(fields))
}

/// Sends one request on a connection of its own, and reads the response. A failure names the URL.
pub async fn request<T>(
    url: &str,
    build: impl FnOnce(&Client, Url) -> RequestBuilder,
    read: impl FnOnce(&Response) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let url = values::url(url).map_err(|why| Failure::fatal(&why))?;
    let outcome = async {
        let client = transport::client(&TlsConfig::default(), TIMEOUT, std::slice::from_ref(&url), Trust::SystemToo)
            .map_err(|error| Failure::fatal(&format!("{error:#}")))?;
        read(&transport::exchange(build(&client, url.clone())).await?)
    };
    outcome.await.map_err(|Failure { cause, kind, retry_after }| Failure {
        cause: format!("{}: {cause}", transport::redacted(&url)),
        // A 403 or a 404 from here says nothing about the resource for which the identity is needed.
        kind: if kind == FailureKind::Retriable { kind } else { FailureKind::Fatal },
        retry_after,
    })
}
