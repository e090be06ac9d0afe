//! Frames that no pipeline touches arrive byte for byte, wherever reads and writes cut them.

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, HeartbeatResponse, ProduceRequest, ProduceResponse};

use super::harness::{Connection, Weir, heartbeat, orders, request_frame, response_frame};

fn records(length: usize) -> Option<Bytes> {
    Some((0..length).map(|index| (index % 251) as u8).collect())
}

fn produce(correlation_id: i32, acks: i16, length: usize) -> Bytes {
    let partition = PartitionProduceData::default().with_records(records(length));
    let topic = TopicProduceData::default().with_name(orders()).with_partition_data(vec![partition]);
    request_frame(9, correlation_id, &ProduceRequest::default().with_acks(acks).with_topic_data(vec![topic]))
}

fn fetch_response(version: i16, correlation_id: i32, length: usize) -> Bytes {
    let partition = |index| PartitionData::default().with_partition_index(index).with_records(records(length));
    let topic = FetchableTopicResponse::default().with_partitions(vec![partition(0), partition(1)]);
    response_frame(version, correlation_id, &FetchResponse::default().with_responses(vec![topic]))
}

/// Sends one of each kind of frame that is streamed, all at once, with `length` bytes in each run of records.
async fn assert_unchanged(Connection { client, broker, .. }: &mut Connection, length: usize) {
    let requests = [
        heartbeat(1),
        produce(2, -1, length),
        // This one gets no response.
        produce(3, 0, length),
        request_frame(12, 4, &FetchRequest::default()),
        // From v16 the response may end in leader hints, so weir walks it as it passes.
        request_frame(16, 5, &FetchRequest::default()),
        heartbeat(6),
    ]
    .concat();
    let ((), received) = tokio::join!(client.write(&requests), broker.read(requests.len()));
    assert!(received == requests, "the requests have changed");

    let responses = [
        response_frame(4, 1, &HeartbeatResponse::default()),
        response_frame(9, 2, &ProduceResponse::default()),
        fetch_response(12, 4, length),
        fetch_response(16, 5, length),
        response_frame(4, 6, &HeartbeatResponse::default()),
    ]
    .concat();
    let ((), received) = tokio::join!(broker.write(&responses), client.read(responses.len()));
    assert!(received == responses, "the responses have changed");
}

#[tokio::test]
async fn small_frames_pass_unchanged_however_they_are_cut() {
    let weir = Weir::new("");
    for capacity in 1..=200 {
        assert_unchanged(&mut weir.connect_with_capacity(capacity), 50).await;
    }
}

#[tokio::test]
async fn frames_larger_than_the_read_buffer_pass_unchanged() {
    let weir = Weir::new("");
    for capacity in [1000, 4096, 1 << 20] {
        assert_unchanged(&mut weir.connect_with_capacity(capacity), 300_000).await;
    }
}
