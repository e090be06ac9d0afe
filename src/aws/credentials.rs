//! Credentials from the environment, from web identity and from Pod Identity.

use std::time::{Duration, SystemTime};

use reqwest::header::AUTHORIZATION;
use reqwest::{Client, Url};
use serde_json::Value;

use crate::document::values::Secret;
use crate::http::renewing::{Expiring, Fetching, Issuer, Renewing};
use crate::http::transport::{Failure, Response};
use crate::http::workload::{post_form, read_token_file, request};

/// Credentials of the environment do not say when they expire.
const FIXED_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

const MISSING: &str = "the environment names none; give the pod a role, or set AWS_ACCESS_KEY_ID and \
                       AWS_SECRET_ACCESS_KEY (weir reads no profile and no instance metadata)";

#[derive(Debug, Clone, PartialEq)]
pub struct Credentials {
    pub key_id: Secret,
    pub secret: Secret,
    pub session_token: Option<Secret>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum CredentialSource {
    /// There is none. That fails only a request, so that a config can be checked where it will not run.
    Missing,
    Fixed(Credentials),
    WebIdentity {
        sts: Secret,
        role: String,
        session_name: String,
        token_file: String,
    },
    /// The agent of EKS Pod Identity, or another that speaks its protocol.
    Container {
        url: Secret,
        token: Option<ContainerToken>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum ContainerToken {
    File(String),
    Fixed(Secret),
}

/// The current credentials of a source.
pub struct CredentialProvider(Renewing<Credentials>);

impl CredentialProvider {
    pub fn new(source: CredentialSource) -> Self {
        Self(Renewing::new("AWS credentials", source))
    }

    pub(super) async fn current(&self) -> Result<Expiring<Credentials>, Failure> {
        self.0.current().await
    }
}

impl Issuer<Credentials> for CredentialSource {
    fn fetch(&self) -> Fetching<'_, Credentials> {
        Box::pin(async move {
            match self {
                Self::Missing => Err(Failure::fatal(MISSING)),
                Self::Fixed(fixed) => {
                    Ok(Expiring { value: fixed.clone(), expires_at: SystemTime::now() + FIXED_LIFETIME })
                }
                Self::WebIdentity { sts, role, session_name, token_file } => {
                    let token = read_token_file(token_file)?;
                    let fields = [
                        ("Action", "AssumeRoleWithWebIdentity"),
                        ("Version", "2011-06-15"),
                        ("RoleArn", role.as_str()),
                        ("RoleSessionName", session_name.as_str()),
                        ("WebIdentityToken", token.as_str()),
                    ];
                    request(&sts.0, |client, url| post_form(client, url, &fields), read_from_sts).await
                }
                Self::Container { url, token } => {
                    let token = match token {
                        Some(ContainerToken::File(path)) => Some(read_token_file(path)?),
                        Some(ContainerToken::Fixed(token)) => Some(token.0.clone()),
                        None => None,
                    };
                    let build = |client: &Client, url: Url| match token {
                        Some(token) => client.get(url).header(AUTHORIZATION, token),
                        None => client.get(url),
                    };
                    request(&url.0, build, read_from_agent).await
                }
            }
        })
    }
}

fn read_from_sts(response: &Response) -> Result<Expiring<Credentials>, Failure> {
    let xml = String::from_utf8_lossy(&response.body);
    // None of these elements has attributes, or characters that XML escapes.
    let element = |name: &str| {
        let (_, rest) = xml.split_once(&format!("<{name}>"))?;
        Some(rest.split_once('<')?.0.trim().to_owned())
    };
    if !response.status.is_success() {
        let mut failure = Failure::from_status(response);
        if let Some(code) = element("Code").filter(|code| is_error_code(code)) {
            failure.cause = format!("{} ({code})", failure.cause);
        }
        return Err(failure);
    }
    temporary(["AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration"].map(element))
}

fn read_from_agent(response: &Response) -> Result<Expiring<Credentials>, Failure> {
    if !response.status.is_success() {
        return Err(Failure::from_status(response));
    }
    let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    temporary(["AccessKeyId", "SecretAccessKey", "Token", "Expiration"].map(|name| body[name].as_str().map(Into::into)))
}

fn temporary(fields: [Option<String>; 4]) -> Result<Expiring<Credentials>, Failure> {
    let incomplete = || Failure::fatal("its answer holds no credentials with a time of expiry");
    let [Some(key_id), Some(secret), session_token, Some(expiration)] = fields else { return Err(incomplete()) };
    let seconds = chrono::DateTime::parse_from_rfc3339(&expiration).map_err(|_| incomplete())?.timestamp();
    Ok(Expiring {
        value: Credentials { key_id: Secret(key_id), secret: Secret(secret), session_token: session_token.map(Secret) },
        expires_at: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.try_into().unwrap_or(0)),
    })
}

/// Returns whether a text is a name such as `AccessDenied`. An error's message may quote the request, token and all.
pub(super) fn is_error_code(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphabetic())
}
