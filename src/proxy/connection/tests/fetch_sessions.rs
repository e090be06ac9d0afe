//! Fetch sessions (KIP-227) on a listener with a fetch pipeline.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use serde_json::{Value, json};

use super::harness::{Connection, Weir, pipeline};
use super::pipelines::{FETCH_VERSION, accept_connection, batch, cleaned, connect, contents};
use crate::wire::code;

const ID: i32 = 77;
const MAX_BYTES: i32 = 1 << 20;

fn name(topic: &'static str) -> TopicName {
    TopicName(topic.into())
}

/// Returns a request that lists partition 0 of each topic, at an offset.
fn request(epoch: i32, topics: &[(&'static str, i64)]) -> FetchRequest {
    let topic = |&(topic, offset): &(&'static str, i64)| {
        let partition = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(MAX_BYTES);
        FetchTopic::default().with_topic(name(topic)).with_partitions(vec![partition])
    };
    let request = FetchRequest::default().with_session_id(if epoch == 0 { 0 } else { ID }).with_max_bytes(MAX_BYTES);
    request.with_session_epoch(epoch).with_topics(topics.iter().map(topic).collect())
}

fn empty() -> FetchResponse {
    FetchResponse::default().with_session_id(ID)
}

/// Returns a response with orders of these numbers from offset 10 on.
fn response(topic: &'static str, numbers: &[i64]) -> FetchResponse {
    let partition = PartitionData::default().with_records(batch(10, numbers));
    let topic = FetchableTopicResponse::default().with_topic(name(topic)).with_partitions(vec![partition]);
    empty().with_responses(vec![topic])
}

fn records(response: &FetchResponse) -> Vec<(i64, Value)> {
    contents(&response.responses[0].partitions[0].records)
}

/// Returns the request as the broker gets it, and the response as the client does.
async fn exchange(
    connection: &mut Connection,
    sent: &FetchRequest,
    reply: &FetchResponse,
) -> (FetchRequest, FetchResponse) {
    connection.client.send_request(FETCH_VERSION, 3, sent).await;
    let (header, forwarded) = connection.broker.receive_request::<FetchRequest>().await;
    connection.broker.respond(&header, reply).await;
    (forwarded, connection.client.receive_response(FETCH_VERSION, 3).await)
}

async fn open(weir: &Weir, topics: &[(&'static str, i64)]) -> Connection {
    let mut connection = connect(weir).await;
    connection.client.send_request(FETCH_VERSION, 2, &request(0, topics)).await;
    accept_connection(&mut connection).await;
    let (header, forwarded) = connection.broker.receive_request::<FetchRequest>().await;
    assert_eq!(forwarded, request(0, topics));
    connection.broker.respond(&header, &empty()).await;
    assert_eq!(connection.client.receive_response::<FetchResponse>(FETCH_VERSION, 2).await.session_id, ID);
    connection
}

async fn assert_refused(connection: &mut Connection, sent: &FetchRequest) {
    connection.client.send_request(FETCH_VERSION, 4, sent).await;
    let response: FetchResponse = connection.client.receive_response(FETCH_VERSION, 4).await;
    assert_eq!((response.error_code, response.responses.len()), (code::INVALID_FETCH_SESSION_EPOCH, 0));
}

#[tokio::test]
async fn a_partition_that_a_request_does_not_list_goes_through_its_pipeline_from_its_offset() {
    let weir = Weir::new(&pipeline("fetch"));
    let mut connection = open(&weir, &[("orders", 11), ("other", 0)]).await;

    let sent = request(1, &[("other", 5)]);
    let (forwarded, delivered) = exchange(&mut connection, &sent, &response("orders", &[1, 2, 0])).await;

    assert_eq!(forwarded, sent);
    assert_eq!(records(&delivered), [(11, cleaned(2)), (12, json!("marker"))]);
}

#[tokio::test]
async fn a_session_of_plain_topics_is_inspected_once_it_gains_a_topic_with_a_pipeline() {
    let weir = Weir::new(&pipeline("fetch"));
    let mut connection = open(&weir, &[("other", 10)]).await;

    let (_, plain) = exchange(&mut connection, &request(1, &[]), &response("other", &[0])).await;
    exchange(&mut connection, &request(2, &[("orders", 10)]), &empty()).await;
    let (_, delivered) = exchange(&mut connection, &request(3, &[]), &response("orders", &[1])).await;

    assert_eq!(plain, response("other", &[0]));
    assert_eq!(records(&delivered), [(10, cleaned(1))]);
}

#[tokio::test]
async fn records_of_a_forgotten_topic_are_withheld() {
    let weir = Weir::new(&pipeline("fetch"));
    let mut connection = open(&weir, &[("orders", 10), ("other", 0)]).await;
    let forgotten = ForgottenTopic::default().with_topic(name("orders")).with_partitions(vec![0]);

    let sent = request(1, &[]).with_forgotten_topics_data(vec![forgotten]);
    let (forwarded, delivered) = exchange(&mut connection, &sent, &response("orders", &[1])).await;

    assert_eq!(forwarded, sent);
    assert_eq!(records(&delivered), []);
}

#[tokio::test]
async fn a_session_that_weir_has_not_followed_never_reaches_the_broker() {
    let weir = Weir::new(&pipeline("fetch"));
    for stray in [request(1, &[]).with_session_id(ID + 1), request(2, &[])] {
        assert_refused(&mut open(&weir, &[("other", 0)]).await, &stray).await;
    }

    // Another connection has used the epoch, and may have added a topic. The next epoch would be right for the broker.
    let mut connection = open(&weir, &[("other", 0)]).await;
    let error = empty().with_error_code(code::INVALID_FETCH_SESSION_EPOCH);
    exchange(&mut connection, &request(1, &[]), &error).await;
    assert_refused(&mut connection, &request(2, &[])).await;
}

#[tokio::test]
async fn a_waiting_partition_is_held_and_released_though_no_request_lists_it() {
    let weir = Weir::new(&pipeline("fetch"));
    let mut connection = open(&weir, &[("orders", 10), ("other", 0)]).await;
    let waiting = &weir.proxy.consumers.waiting_fetches;
    let limits = |forwarded: FetchRequest| -> Vec<_> {
        let partitions = forwarded.topics.iter().flat_map(|topic| &topic.partitions);
        partitions.map(|partition| (partition.fetch_offset, partition.partition_max_bytes)).collect()
    };
    exchange(&mut connection, &request(1, &[]), &response("orders", &[-1])).await;

    waiting.insert(("orders".into(), 0, 10), ());
    let (holding, _) = exchange(&mut connection, &request(2, &[]), &empty()).await;
    let (held, _) = exchange(&mut connection, &request(3, &[]), &empty()).await;
    waiting.invalidate(&("orders".into(), 0, 10));
    let (releasing, _) = exchange(&mut connection, &request(4, &[]), &empty()).await;

    assert_eq!([holding, held, releasing].map(limits), [vec![(10, 0)], vec![], vec![(10, MAX_BYTES)]]);
}
