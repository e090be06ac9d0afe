use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::proxy::auth::{SaslStep, SaslTracker};
use crate::wire::code;
use crate::wire::sasl::AuthenticateResponse;

fn verdict(accepted: bool, challenge: &str) -> AuthenticateResponse<'_> {
    AuthenticateResponse {
        error_code: if accepted { code::NONE } else { 58 },
        auth_bytes: challenge.as_bytes(),
        session_lifetime: None,
    }
}

fn principal(mechanism: &str, exchanges: &[(&str, bool)]) -> Option<String> {
    let mut sasl = SaslTracker::default();
    sasl.handshake(mechanism);
    for (token, accepted) in exchanges {
        sasl.exchange(token.as_bytes(), &verdict(*accepted, ""), "sub");
    }
    sasl.principal.as_deref().map(str::to_owned)
}

fn bearer(name: &str) -> String {
    format!("auth=Bearer e30.{}.c2ln\x01", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"sub":"{name}"}}"#)))
}

#[test]
fn a_name_counts_only_once_the_broker_has_accepted_the_whole_exchange() {
    assert_eq!(principal("PLAIN", &[("\0alice\0pw", true)]).unwrap(), "alice");
    assert_eq!(principal("PLAIN", &[("\0alice\0pw", false)]), None);
    let first = ("n,,n=a=2Cb=3D,r=nonce", true);
    assert_eq!(principal("SCRAM-SHA-512", &[first]), None);
    assert_eq!(principal("SCRAM-SHA-512", &[first, ("c=biws", false), ("c=biws", true)]), None);
    assert_eq!(principal("SCRAM-SHA-512", &[first, ("c=biws", true)]).unwrap(), "a,b=");
}

#[test]
fn a_scram_user_cannot_shed_their_name() {
    for first in ["n,,n=alice,r=xtokenauth=true", "n,,m=x,n=alice,r=x", "n,,n=alice,r=x,tokenauth=true,tokenauth=no"] {
        assert_eq!(principal("SCRAM-SHA-256", &[(first, true), ("c=biws", true)]).unwrap(), "alice", "{first}");
    }
}

#[test]
fn a_password_is_never_taken_for_the_name() {
    let mut sasl = SaslTracker::default();
    sasl.handshake("PLAIN");
    assert_eq!(sasl.exchange(b"alice\0password", &verdict(false, ""), "sub"), SaslStep::Refused(None));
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
    let mut sasl = SaslTracker::default();
    sasl.handshake("OAUTHBEARER");
    let message = |name| format!("n,,\x01{}\x01", bearer(name)).into_bytes();
    let refusal = verdict(true, r#"{"status":"invalid_token"}"#);
    assert_eq!(sasl.exchange(&message("billing"), &refusal, "sub"), SaslStep::Continues);
    assert_eq!(sasl.principal, None);
    assert_eq!(sasl.exchange(&message("alice"), &verdict(true, ""), "sub"), SaslStep::Accepted);
    assert_eq!(sasl.principal.as_deref(), Some("alice"));

    let both = format!("n,,\x01{}{}\x01", bearer("billing"), bearer("alice"));
    assert_eq!(principal("OAUTHBEARER", &[(&both, true)]), None);
}

#[test]
fn a_sasl_exchange_replaces_the_certificates_name_even_with_none() {
    let mut sasl = SaslTracker::named(Some("CN=billing".to_owned()));
    sasl.handshake("GSSAPI");
    sasl.exchange(b"ticket", &verdict(true, "more"), "sub");
    assert_eq!(sasl.principal, None);
}

#[test]
fn the_unsigned_claims_of_googles_tokens_give_no_principal() {
    let header = BASE64_URL_SAFE_NO_PAD.encode(r#"{"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"}"#);
    let message = format!("n,,\x01{}\x01", bearer("billing").replace("e30", &header));
    assert_eq!(principal("OAUTHBEARER", &[(&message, true)]), None);
}

#[test]
fn opaque_tokens_give_no_principal() {
    assert_eq!(principal("SCRAM-SHA-256", &[("n,,n=alice,r=nonce,tokenauth=true", true), ("c=biws", true)]), None);
    assert_eq!(principal("OAUTHBEARER", &[("n,a=alice,\x01auth=Bearer x\x01\x01", true)]), None);
}
