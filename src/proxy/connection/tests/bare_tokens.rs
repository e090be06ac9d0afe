//! Logins with SaslHandshake v0, whose tokens are bare frames.

use bytes::Bytes;
use kafka_protocol::messages::{
    HeartbeatRequest, ProduceRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::harness::{Connection, Weir, heartbeat, pipeline, request_frame, with_length};
use crate::proxy::close::{CloseReason, Peer};
use crate::wire::code;

const UNSUPPORTED_MECHANISM: i16 = 33;
const AUTHENTICATION_FAILED: i16 = 58;

const PLAIN_TOKEN: &[u8] = b"\0alice\0secret";

fn handshake(mechanism: &'static str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(StrBytes::from_static_str(mechanism))
}

/// Connects with a handshake of version 0, to which the broker responds with `error`.
async fn begin(weir: &Weir, mechanism: &'static str, error: i16) -> Connection {
    let mut connection = weir.connect();
    connection.client.send_request(0, 7, &handshake(mechanism)).await;
    let (header, request) = connection.broker.receive_request::<SaslHandshakeRequest>().await;
    assert_eq!((header.request_api_version, request), (1, handshake(mechanism)));
    connection.broker.respond(&header, &SaslHandshakeResponse::default().with_error_code(error)).await;
    let response: SaslHandshakeResponse = connection.client.receive_response(0, 7).await;
    assert_eq!(response.error_code, error);
    connection
}

/// Checks that the broker gets this token inside a request, and responds to it.
async fn judge(connection: &mut Connection, token: &[u8], error: i16, challenge: &'static [u8]) {
    let (header, request) = connection.broker.receive_request::<SaslAuthenticateRequest>().await;
    assert_eq!(request.auth_bytes, token);
    let response = SaslAuthenticateResponse::default().with_error_code(error);
    connection.broker.respond(&header, &response.with_auth_bytes(Bytes::from_static(challenge))).await;
}

/// Checks that the next frames in both directions are a request and its response.
async fn assert_requests_follow(connection: &mut Connection) {
    connection.exchange(4, &HeartbeatRequest::default(), &Default::default()).await;
}

#[tokio::test]
async fn requests_follow_the_last_token_of_each_mechanism() {
    type Round = (&'static [u8], &'static [u8]);
    let logins: [(&str, &[Round]); 4] = [
        ("PLAIN", &[(PLAIN_TOKEN, b"")]),
        ("SCRAM-SHA-512", &[(b"n,,n=alice,r=1", b"r=12,s=,i=1"), (b"c=biws,r=12,p=", b"v=")]),
        ("OAUTHBEARER", &[(b"n,,\x01auth=Bearer a\x01\x01", b"{}"), (b"n,,\x01auth=Bearer b\x01\x01", b"")]),
        ("AWS_MSK_IAM", &[(b"{}", b"{}")]),
    ];
    let weir = Weir::new("");
    for (mechanism, rounds) in logins {
        let mut connection = begin(&weir, mechanism, code::NONE).await;
        for (token, challenge) in rounds {
            connection.client.write(&with_length(token)).await;
            judge(&mut connection, token, code::NONE, challenge).await;
            assert_eq!(connection.client.read_frame().await, challenge, "{mechanism}");
        }
        assert_requests_follow(&mut connection).await;
    }
}

#[tokio::test]
async fn kerberos_has_an_empty_token_and_no_last_challenge() {
    let weir = Weir::new("");
    let mut connection = begin(&weir, "GSSAPI", code::NONE).await;
    for (token, challenge) in [(&b"ticket"[..], &b"reply"[..]), (b"", b"layers")] {
        connection.client.write(&with_length(token)).await;
        judge(&mut connection, token, code::NONE, challenge).await;
        assert_eq!(connection.client.read_frame().await, challenge);
    }
    connection.client.write(&with_length(b"layer")).await;
    judge(&mut connection, b"layer", code::NONE, b"").await;

    assert_requests_follow(&mut connection).await;
}

#[tokio::test]
async fn a_refused_token_closes_the_connection_and_nothing_behind_it_is_forwarded() {
    let weir = Weir::new("");
    let mut connection = begin(&weir, "PLAIN", code::NONE).await;
    connection.client.write(&[with_length(PLAIN_TOKEN), heartbeat(8)].concat()).await;

    judge(&mut connection, PLAIN_TOKEN, AUTHENTICATION_FAILED, b"").await;

    assert_eq!(connection.client.read_to_end().await, b"");
    connection.client.shut_down().await;
    assert!(matches!(connection.close_reason().await, CloseReason::PeerClosed(Peer::Broker)));
    assert_eq!(connection.broker.read_to_end().await, b"");
}

#[tokio::test]
async fn a_request_in_place_of_a_token_reaches_the_broker_only_as_a_token() {
    let weir = Weir::new(&pipeline("produce"));
    let mut connection = begin(&weir, "SCRAM-SHA-256", code::NONE).await;
    let produce = request_frame(9, 8, &ProduceRequest::default());

    connection.client.write(&produce).await;

    judge(&mut connection, &produce[4..], AUTHENTICATION_FAILED, b"").await;
    assert_eq!(connection.client.read_to_end().await, b"");
}

#[tokio::test]
async fn no_tokens_follow_a_refused_handshake() {
    let weir = Weir::new("");
    assert_requests_follow(&mut begin(&weir, "PLAIN", UNSUPPORTED_MECHANISM).await).await;
}

#[tokio::test]
async fn an_oversized_token_is_refused_by_its_length_alone() {
    let weir = Weir::new("");
    let mut connection = begin(&weir, "PLAIN", code::NONE).await;

    connection.client.write(&(1u32 << 20).to_be_bytes()).await;

    assert!(matches!(connection.close_reason().await, CloseReason::Limit(_)));
    assert_eq!(connection.broker.read_to_end().await, b"");
}

#[tokio::test]
async fn a_mechanism_whose_end_is_unknown_is_refused() {
    let weir = Weir::new("");
    let mut connection = weir.connect();

    connection.client.send_request(0, 7, &handshake("CUSTOM")).await;

    let response: SaslHandshakeResponse = connection.client.receive_response(0, 7).await;
    assert_eq!(response.error_code, code::UNSUPPORTED_VERSION);
    connection.client.shut_down().await;
    assert!(matches!(connection.close_reason().await, CloseReason::Refused(_)));
    assert_eq!(connection.broker.read_to_end().await, b"");
}
