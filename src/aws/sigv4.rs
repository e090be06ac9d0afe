//! AWS's Signature Version 4, in a request's headers or in its query.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Datelike, Timelike};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Url;
use sha2::{Digest, Sha256};

use super::credentials::Credentials;
use crate::http::transport::{form, percent_encoded};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// Signs requests to one service at one time.
pub struct Signer<'a> {
    credentials: &'a Credentials,
    /// The time, as in `20260101T000000Z`.
    time: String,
    /// The day, the region, the service and a fixed word, with slashes between them.
    scope: String,
}

impl<'a> Signer<'a> {
    pub fn new(credentials: &'a Credentials, service: &str, region: &str, now: SystemTime) -> Self {
        let seconds = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let now = DateTime::from_timestamp(seconds as i64, 0).unwrap_or_default();
        let day = format!("{:04}{:02}{:02}", now.year(), now.month(), now.day());
        let time = format!("{day}T{:02}{:02}{:02}Z", now.hour(), now.minute(), now.second());
        Self { credentials, time, scope: format!("{day}/{region}/{service}/aws4_request") }
    }

    /// Returns the headers of a signed POST to a URL with no query. The given ones must have names in lower case.
    pub fn post(&self, url: &Url, given: &[(&'static str, &str)], body: &[u8]) -> Vec<(&'static str, String)> {
        let mut headers = Vec::from_iter(given.iter().map(|(name, value)| (*name, (*value).to_owned())));
        headers.push(("host", url.authority().to_owned()));
        headers.push(("x-amz-date", self.time.clone()));
        if let Some(token) = &self.credentials.session_token {
            headers.push(("x-amz-security-token", token.0.clone()));
        }
        headers.sort_unstable();
        let names = Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(";");
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let path = Vec::from_iter(url.path().split('/').map(percent_encoded)).join("/");
        let signature = self.sign(&format!("POST\n{path}\n\n{lines}\n{names}\n{}", digest(body)));
        let credential = self.credential();
        let authorization =
            format!("{ALGORITHM} Credential={credential}, SignedHeaders={names}, Signature={signature}");
        headers.push(("authorization", authorization));
        headers
    }

    /// Returns the URL of a GET for an action, which needs no header and is valid for `lifetime`.
    pub fn presign(&self, host: &str, action: &str, lifetime: Duration) -> String {
        let credential = self.credential();
        let seconds = lifetime.as_secs().to_string();
        let mut fields = vec![
            ("Action", action),
            ("X-Amz-Algorithm", ALGORITHM),
            ("X-Amz-Credential", credential.as_str()),
            ("X-Amz-Date", self.time.as_str()),
            ("X-Amz-Expires", seconds.as_str()),
            ("X-Amz-SignedHeaders", "host"),
        ];
        if let Some(token) = &self.credentials.session_token {
            fields.push(("X-Amz-Security-Token", token.0.as_str()));
        }
        fields.sort_unstable();
        let query = form(&fields);
        let signature = self.sign(&format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", digest(b"")));
        format!("https://{host}/?{query}&X-Amz-Signature={signature}")
    }

    fn credential(&self) -> String {
        format!("{}/{}", self.credentials.key_id.0, self.scope)
    }

    fn sign(&self, canonical_request: &str) -> String {
        let text = format!("{ALGORITHM}\n{}\n{}\n{}", self.time, self.scope, digest(canonical_request.as_bytes()));
        let mut key = format!("AWS4{}", self.credentials.secret.0).into_bytes();
        for part in self.scope.split('/') {
            key = hmac(&key, part);
        }
        hex::encode(hmac(&key, &text))
    }
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn hmac(key: &[u8], text: &str) -> Vec<u8> {
    let keyed = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    keyed.chain_update(text).finalize().into_bytes().to_vec()
}
