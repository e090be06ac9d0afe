//! Follows a client's SASL exchange as it passes, to learn its principal.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::wire::code;
use crate::wire::sasl::AuthenticateResponse;

#[derive(Default)]
pub struct SaslTracker {
    pub mechanism: String,
    exchanges: u8,
    claimed: Option<String>,
    /// Whether the broker has accepted any token, and so is one that authenticates by SASL.
    pub has_begun: bool,
    /// Whether the principal is final. A broker lets no re-authentication change it.
    is_final: bool,
    pub principal: Option<Arc<str>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SaslStep {
    Continues,
    Accepted,
    /// The broker has refused the client, which claimed this name.
    Refused(Option<String>),
}

impl SaslTracker {
    /// Starts with a principal that does not come from the client's SASL exchange. Such an exchange would replace it.
    pub fn named(principal: Option<String>) -> Self {
        Self { principal: principal.map(Arc::from), ..Self::default() }
    }

    pub fn handshake(&mut self, mechanism: &str) {
        self.mechanism = mechanism.to_owned();
        self.exchanges = 0;
        self.claimed = None;
    }

    /// Follows one SaslAuthenticate request and its response. `claim` is the claim that names a bearer token's
    /// principal.
    pub fn exchange(&mut self, token: &[u8], verdict: &AuthenticateResponse, claim: &str) -> SaslStep {
        let token = str::from_utf8(token).unwrap_or_default();
        self.exchanges = self.exchanges.saturating_add(1);
        let is_last = match self.mechanism.as_str() {
            "PLAIN" => {
                self.claimed = plain_name(token);
                true
            }
            "SCRAM-SHA-256" | "SCRAM-SHA-512" => {
                if self.exchanges == 1 {
                    self.claimed = scram_name(token);
                }
                self.exchanges == 2
            }
            // RFC 7628: a refusal is a challenge with no error. The client then sends \x01, or another token.
            "OAUTHBEARER" => {
                if token != "\x01" || verdict.error_code == code::NONE {
                    self.claimed = bearer_name(token, claim);
                }
                verdict.auth_bytes.is_empty()
            }
            // For a Kerberos ticket or an AWS signature, only the broker knows the principal.
            _ => false,
        };
        if verdict.error_code != code::NONE {
            self.mechanism.clear();
            return SaslStep::Refused(self.claimed.take());
        }
        self.has_begun = true;
        if !self.is_final {
            self.principal = self.claimed.as_deref().filter(|_| is_last).map(Arc::from);
            self.is_final = is_last;
        }
        if !is_last {
            return SaslStep::Continues;
        }
        self.mechanism.clear();
        SaslStep::Accepted
    }
}

/// Returns the name in an OAUTHBEARER message (RFC 7628): `n,[a=name],` and then `key=value` pairs, with \x01 after
/// each. Where there are two tokens, it is not known which one the broker has checked.
fn bearer_name(message: &str, claim: &str) -> Option<String> {
    let mut tokens = message.split('\x01').skip(1).filter_map(|pair| pair.strip_prefix("auth="));
    let (Some(only), None) = (tokens.next(), tokens.next()) else { return None };
    let (_scheme, token) = only.split_once(' ')?;
    let token = token.trim_start();
    if is_googles(token) { None } else { name_in_token(token, claim) }
}

/// Returns whether a token is for Google's managed Kafka. Its client writes the claims, and nothing signs them.
fn is_googles(token: &str) -> bool {
    let header =
        token.split('.').next().and_then(|header| BASE64_URL_SAFE_NO_PAD.decode(header.trim_end_matches('=')).ok());
    let header = header.and_then(|header| serde_json::from_slice::<serde_json::Value>(&header).ok());
    header.is_some_and(|header| header["alg"] == "GOOG_OAUTH2_TOKEN")
}

/// Returns a claim of a JSON Web Token. It can be trusted only once a broker has accepted that token.
pub fn name_in_token(token: &str, claim: &str) -> Option<String> {
    let [_, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    let claims: serde_json::Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    Some(claims.get(claim)?.as_str()?.trim().to_owned()).filter(|name| !name.is_empty())
}

/// Returns the name in a PLAIN message (RFC 4616): an optional name to act as, the name, and the password, with NUL
/// between them.
fn plain_name(token: &str) -> Option<String> {
    // With a field missing, the second may be the password.
    let [_, name, _] = token.split('\0').collect::<Vec<_>>()[..] else { return None };
    Some(name.to_owned())
}

/// Returns the name in a first SCRAM message (RFC 5802): `n,[a=name],[m=reserved,]n=name,r=nonce[,extensions]`.
fn scram_name(token: &str) -> Option<String> {
    let mut fields = token.split(',').skip(2).skip_while(|field| field.starts_with("m="));
    let name = fields.next()?.strip_prefix("n=")?;
    // A delegation token authenticates under its id, and acts as its owner. The last such extension counts.
    let is_token = fields
        .skip(1)
        .filter_map(|field| field.strip_prefix("tokenauth="))
        .last()
        .is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    (!is_token).then(|| name.replace("=2C", ",").replace("=3D", "="))
}
