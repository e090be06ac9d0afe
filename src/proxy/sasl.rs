//! Follows a login as it passes, to learn whose connection it is.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::wire::code;
use crate::wire::sasl::Verdict;

#[derive(Default)]
pub struct Login {
    pub mechanism: String,
    exchanges: u8,
    claimed: Option<String>,
    /// Whether the broker has taken any token, and so is one that goes by SASL logins.
    pub has_begun: bool,
    /// A broker lets no later login change the principal.
    is_settled: bool,
    pub principal: Option<Arc<str>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Continues,
    Accepted,
    /// With the name that was claimed.
    Refused(Option<String>),
}

impl Login {
    /// For a name that does not come from the client's SASL login. Such a login would replace it.
    pub fn named(principal: Option<String>) -> Self {
        Self { principal: principal.map(Arc::from), ..Self::default() }
    }

    pub fn handshake(&mut self, mechanism: &str) {
        (self.mechanism, self.exchanges, self.claimed) = (mechanism.to_owned(), 0, None);
    }

    /// Takes what the client sent in one SaslAuthenticate request, and the broker's answer.
    pub fn exchange(&mut self, token: &[u8], verdict: &Verdict, claim: &str) -> Step {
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
                if token != "\x01" || verdict.error == code::NONE {
                    self.claimed = bearer_name(token, claim);
                }
                verdict.challenge.is_empty()
            }
            // For a Kerberos ticket or an AWS signature, only the broker knows the principal.
            _ => false,
        };
        if verdict.error != code::NONE {
            self.mechanism.clear();
            return Step::Refused(self.claimed.take());
        }
        self.has_begun = true;
        if !self.is_settled {
            self.principal = self.claimed.as_deref().filter(|_| is_last).map(Arc::from);
            self.is_settled = is_last;
        }
        if !is_last {
            return Step::Continues;
        }
        self.mechanism.clear();
        Step::Accepted
    }
}

/// RFC 7628: `n,[a=name],` and then `key=value` pairs, with \x01 after each. Where there are two tokens,
/// it is not known which one the broker has checked.
fn bearer_name(message: &str, claim: &str) -> Option<String> {
    let mut tokens = message.split('\x01').skip(1).filter_map(|pair| pair.strip_prefix("auth="));
    let (_scheme, token) = tokens.next().filter(|_| tokens.next().is_none())?.split_once(' ')?;
    name_in_token(token.trim_start(), claim)
}

/// A claim of a JSON Web Token. It is worth something only once a broker has accepted that token.
pub fn name_in_token(token: &str, claim: &str) -> Option<String> {
    let [_, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    let claims: serde_json::Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    Some(claims.get(claim)?.as_str()?.trim().to_owned()).filter(|name| !name.is_empty())
}

/// RFC 4616: an optional name to act as, the name, and the password, with NUL between them.
fn plain_name(token: &str) -> Option<String> {
    // With a field missing, the second may be the password.
    let [_, name, _] = token.split('\0').collect::<Vec<_>>()[..] else { return None };
    Some(name.to_owned())
}

/// RFC 5802: `n,[a=name],[m=reserved,]n=name,r=nonce[,extensions]`.
fn scram_name(token: &str) -> Option<String> {
    let mut fields = token.split(',').skip(2).skip_while(|field| field.starts_with("m="));
    let name = fields.next()?.strip_prefix("n=")?;
    // A delegation token logs in under its id, and acts as its owner. The last such extension counts.
    let is_token = fields
        .skip(1)
        .filter_map(|field| field.strip_prefix("tokenauth="))
        .last()
        .is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    (!is_token).then(|| name.replace("=2C", ",").replace("=3D", "="))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(accepted: bool, challenge: &str) -> Verdict<'_> {
        Verdict { error: if accepted { code::NONE } else { 58 }, challenge: challenge.as_bytes(), lifetime: None }
    }

    fn principal(mechanism: &str, exchanges: &[(&str, bool)]) -> Option<String> {
        let mut login = Login::default();
        login.handshake(mechanism);
        for (token, accepted) in exchanges {
            login.exchange(token.as_bytes(), &verdict(*accepted, ""), "sub");
        }
        login.principal.as_deref().map(str::to_owned)
    }

    fn bearer(name: &str) -> String {
        format!("auth=Bearer e30.{}.c2ln\x01", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"sub":"{name}"}}"#)))
    }

    #[test]
    fn a_name_counts_only_once_the_broker_has_accepted_the_whole_login() {
        assert_eq!(principal("PLAIN", &[("\0alice\0pw", true)]).unwrap(), "alice");
        assert_eq!(principal("PLAIN", &[("\0alice\0pw", false)]), None);
        let first = ("n,,n=a=2Cb=3D,r=nonce", true);
        assert_eq!(principal("SCRAM-SHA-512", &[first]), None);
        assert_eq!(principal("SCRAM-SHA-512", &[first, ("c=biws", false), ("c=biws", true)]), None);
        assert_eq!(principal("SCRAM-SHA-512", &[first, ("c=biws", true)]).unwrap(), "a,b=");
    }

    #[test]
    fn a_scram_user_cannot_shed_their_name() {
        for first in
            ["n,,n=alice,r=xtokenauth=true", "n,,m=x,n=alice,r=x", "n,,n=alice,r=x,tokenauth=true,tokenauth=no"]
        {
            assert_eq!(principal("SCRAM-SHA-256", &[(first, true), ("c=biws", true)]).unwrap(), "alice", "{first}");
        }
    }

    #[test]
    fn a_password_is_never_taken_for_the_name() {
        let mut login = Login::default();
        login.handshake("PLAIN");
        assert_eq!(login.exchange(b"alice\0password", &verdict(false, ""), "sub"), Step::Refused(None));
    }

    #[test]
    fn a_name_to_act_as_counts_for_nothing() {
        assert_eq!(principal("PLAIN", &[("billing\0alice\0pw", true)]).unwrap(), "alice");
        assert_eq!(principal("SCRAM-SHA-256", &[("n,a=billing,n=alice,r=x", true), ("c=", true)]).unwrap(), "alice");
        let message = format!("n,a=billing,\x01{}\x01", bearer("alice"));
        assert_eq!(principal("OAUTHBEARER", &[(&message, true)]).unwrap(), "alice");
    }

    #[test]
    fn only_the_bearer_token_that_was_accepted_gives_the_name() {
        let mut login = Login::default();
        login.handshake("OAUTHBEARER");
        let message = |name| format!("n,,\x01{}\x01", bearer(name)).into_bytes();
        let refusal = verdict(true, r#"{"status":"invalid_token"}"#);
        assert_eq!(login.exchange(&message("billing"), &refusal, "sub"), Step::Continues);
        assert_eq!(login.principal, None);
        assert_eq!(login.exchange(&message("alice"), &verdict(true, ""), "sub"), Step::Accepted);
        assert_eq!(login.principal.as_deref(), Some("alice"));

        let both = format!("n,,\x01{}{}\x01", bearer("billing"), bearer("alice"));
        assert_eq!(principal("OAUTHBEARER", &[(&both, true)]), None);
    }

    #[test]
    fn a_sasl_login_replaces_the_certificates_name_even_with_none() {
        let mut login = Login::named(Some("CN=billing".to_owned()));
        login.handshake("GSSAPI");
        login.exchange(b"ticket", &verdict(true, "more"), "sub");
        assert_eq!(login.principal, None);
    }

    #[test]
    fn opaque_tokens_give_no_principal() {
        assert_eq!(principal("SCRAM-SHA-256", &[("n,,n=alice,r=nonce,tokenauth=true", true), ("c=biws", true)]), None);
        assert_eq!(principal("OAUTHBEARER", &[("n,a=alice,\x01auth=Bearer x\x01\x01", true)]), None);
    }
}
