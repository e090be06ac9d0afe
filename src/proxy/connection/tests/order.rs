//! Responses reach the client in the order of its requests, whoever makes them.

use kafka_protocol::messages::{ApiVersionsResponse, HeartbeatRequest, HeartbeatResponse};

use super::harness::{Weir, heartbeat, too_new_api_versions};
use crate::proxy::close::CloseReason;
use crate::wire::code;

#[tokio::test]
async fn a_response_of_weirs_own_waits_for_those_before_it() {
    let weir = Weir::new("");
    let mut connection = weir.connect();
    connection.client.write(&[heartbeat(1), too_new_api_versions(2), heartbeat(3)].concat()).await;

    // Once the broker has the third request, weir has made the second response.
    let (first, _) = connection.broker.receive_request::<HeartbeatRequest>().await;
    let (third, _) = connection.broker.receive_request::<HeartbeatRequest>().await;
    connection.broker.respond(&first, &HeartbeatResponse::default()).await;
    connection.broker.respond(&third, &HeartbeatResponse::default()).await;

    connection.client.receive_response::<HeartbeatResponse>(4, 1).await;
    let second: ApiVersionsResponse = connection.client.receive_response(0, 2).await;
    assert_eq!(second.error_code, code::UNSUPPORTED_VERSION);
    connection.client.receive_response::<HeartbeatResponse>(4, 3).await;
}

#[tokio::test]
async fn more_pipelined_requests_than_the_queue_holds_all_get_their_responses() {
    const REQUESTS: i32 = 500;
    let weir = Weir::new("");
    let mut connection = weir.connect();
    let is_local = |id: i32| id % 3 == 2;
    let request = |id| if is_local(id) { too_new_api_versions(id) } else { heartbeat(id) };
    connection.client.write(&(0..REQUESTS).map(request).collect::<Vec<_>>().concat()).await;

    for id in (0..REQUESTS).filter(|id| !is_local(*id)) {
        let (header, _) = connection.broker.receive_request::<HeartbeatRequest>().await;
        assert_eq!(header.correlation_id, id);
        connection.broker.respond(&header, &HeartbeatResponse::default()).await;
    }

    for id in 0..REQUESTS {
        assert_eq!(connection.client.read_frame().await[..4], id.to_be_bytes());
    }
}

#[tokio::test]
async fn a_request_in_flight_gets_its_response_before_a_drain_ends_the_connection() {
    let weir = Weir::new("");
    let mut connection = weir.connect();
    connection.client.write(&heartbeat(1)).await;
    let (header, _) = connection.broker.receive_request::<HeartbeatRequest>().await;

    weir.proxy.lifecycle.draining.cancel();
    tokio::task::yield_now().await;
    connection.broker.respond(&header, &HeartbeatResponse::default()).await;

    connection.client.receive_response::<HeartbeatResponse>(4, 1).await;
    assert!(matches!(connection.close_reason().await, CloseReason::Draining));
}
