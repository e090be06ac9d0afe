//! A connection that cannot go on ends with the right reason.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse, MetadataRequest};

use super::harness::{Weir, heartbeat, request_frame, response_frame, with_length};
use crate::proxy::close::{CloseReason, Peer};

/// Sends a connection's first bytes, checks that none reach the broker, and returns why weir closes it.
async fn close_reason_after(weir: &Weir, bytes: &[u8]) -> CloseReason {
    let mut connection = weir.connect();
    connection.client.write(bytes).await;
    let reason = connection.close_reason().await;
    assert_eq!(connection.broker.read_to_end().await, b"");
    reason
}

#[tokio::test]
async fn an_oversized_request_is_refused_by_its_length_alone() {
    let weir = Weir::new("[limits]\nmax_request = '1MiB'");
    let reason = close_reason_after(&weir, &((1u32 << 20) + 1).to_be_bytes()).await;
    assert!(matches!(reason, CloseReason::Limit(_)), "{reason}");
    assert_eq!(reason.to_string(), "a request of 1048577 bytes is larger than limits.max_request");
    assert_eq!(weir.proxy.metrics.connections_closed.with_label_values(&["app", "limit"]).get(), 1);
}

#[tokio::test]
async fn an_oversized_response_that_must_be_buffered_closes_the_connection() {
    let weir = Weir::new("[limits]\nmax_response = '1MiB'");
    let mut connection = weir.connect();
    connection.client.write(&request_frame(12, 1, &MetadataRequest::default())).await;
    connection.broker.read_frame().await;

    connection.broker.write(&[(2i32 << 20).to_be_bytes(), 1i32.to_be_bytes()].concat()).await;

    let reason = connection.close_reason().await;
    assert_eq!(reason.to_string(), "a response of 2097152 bytes is larger than limits.max_response");
}

#[tokio::test]
async fn first_bytes_that_are_no_request_are_malformed() {
    let weir = Weir::new("");
    for bytes in [&(-1i32).to_be_bytes()[..], &with_length(&[0; 7]), b"GET /metrics HTTP/1.1\r\n"] {
        let reason = close_reason_after(&weir, bytes).await;
        assert!(matches!(reason, CloseReason::Malformed(Peer::Client, _)), "{reason}");
    }
}

#[tokio::test]
async fn a_tls_handshake_on_a_plaintext_listener_is_named_as_such() {
    let reason = close_reason_after(&Weir::new(""), &[0x16, 3, 1, 2, 0]).await;
    assert!(matches!(reason, CloseReason::Tls(Peer::Client, _)), "{reason}");
}

#[tokio::test]
async fn an_unknown_api_is_refused_after_the_earlier_requests_have_their_responses() {
    let weir = Weir::new("");
    let mut connection = weir.connect();
    let unknown = with_length(&[0x7f, 0, 0, 0, 0, 0, 0, 2]);
    connection.client.write(&[heartbeat(1), unknown].concat()).await;

    let (header, _) = connection.broker.receive_request::<HeartbeatRequest>().await;
    connection.broker.respond(&header, &HeartbeatResponse::default()).await;

    connection.client.receive_response::<HeartbeatResponse>(4, 1).await;
    assert!(matches!(connection.close_reason().await, CloseReason::Refused(_)));
    assert_eq!(connection.broker.read_to_end().await, b"");
}

#[tokio::test]
async fn a_bad_response_is_the_brokers_error_and_never_reaches_the_client() {
    let weir = Weir::new("");
    let to_another_request = response_frame(4, 2, &HeartbeatResponse::default());
    let cut_off = with_length(&[0, 0, 0, 1, 0, 0]);
    for response in [to_another_request, cut_off] {
        let mut connection = weir.connect();
        connection.client.write(&request_frame(12, 1, &MetadataRequest::default())).await;
        connection.broker.read_frame().await;

        connection.broker.write(&response).await;

        let reason = connection.close_reason().await;
        assert!(matches!(reason, CloseReason::Malformed(Peer::Broker, _)), "{reason}");
        assert_eq!(connection.client.read_to_end().await, b"");
    }
}

#[tokio::test]
async fn the_peer_that_hangs_up_is_named() {
    let weir = Weir::new("");
    for peer in [Peer::Client, Peer::Broker] {
        let mut connection = weir.connect();
        connection.client.write(&heartbeat(1)).await;
        connection.broker.read_frame().await;

        let endpoint = if peer == Peer::Client { &mut connection.client } else { &mut connection.broker };
        endpoint.shut_down().await;

        assert!(matches!(connection.close_reason().await, CloseReason::PeerClosed(closed) if closed == peer));
    }
}
