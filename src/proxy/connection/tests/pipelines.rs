//! Produce and Fetch through a pipeline on JSON records.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, HeartbeatRequest, HeartbeatResponse, MetadataRequest, MetadataResponse,
    ProduceRequest, ProduceResponse,
};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use serde_json::{Value, json};

use super::harness::{Connection, Weir, heartbeat, orders, pipeline};
use crate::Extensions;
use crate::step::{Effects, PlanError, Step, StepPlan, StepPlanner};
use crate::wire::api::{FETCH, METADATA, PRODUCE};
use crate::wire::code;

const PRODUCE_VERSION: i16 = 9;
pub const FETCH_VERSION: i16 = 12;

/// The bits of the READ and WRITE operations in a Metadata response.
const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;

/// Returns a batch from `base_offset` with one order for each number.
pub fn batch(base_offset: i64, numbers: &[i64]) -> Option<Bytes> {
    let record = |(index, n): (i32, &i64)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: 0,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: base_offset + i64::from(index),
        // The encoder puts only records with consecutive sequences in one batch.
        sequence: index - 1,
        timestamp: 1_700_000_000_000,
        key: None,
        value: Some(json!({ "n": n, "card": "4111111111111111" }).to_string().into()),
        headers: Default::default(),
    };
    let records: Vec<_> = (0..).zip(numbers).map(record).collect();
    let mut bytes = BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut bytes, &records, &options).unwrap();
    Some(bytes.freeze())
}

/// Returns the offset and the value of each record. A control record has the value `"marker"`.
pub fn contents(records: &Option<Bytes>) -> Vec<(i64, Value)> {
    let batches = RecordBatchDecoder::decode_all(&mut records.clone().unwrap()).unwrap();
    let value = |record: &Record| {
        if record.control { json!("marker") } else { serde_json::from_slice(record.value.as_ref().unwrap()).unwrap() }
    };
    batches.iter().flat_map(|batch| &batch.records).map(|record| (record.offset, value(record))).collect()
}

pub fn cleaned(n: i64) -> Value {
    json!({ "n": n, "card": "hidden" })
}

pub async fn connect(weir: &Weir) -> Connection {
    let mut connection = weir.connect();
    connection.negotiate(&[(PRODUCE, 11), (FETCH, 12), (METADATA, 12)]).await;
    connection
}

/// Responds to the Metadata request with which weir checks that the broker serves the connection.
pub async fn accept_connection(connection: &mut Connection) {
    let (header, _) = connection.broker.receive_request::<MetadataRequest>().await;
    connection.broker.respond(&header, &MetadataResponse::default()).await;
}

/// Responds to the Metadata request with which weir checks the client's rights on `orders`.
async fn allow(connection: &mut Connection, operations: i32) {
    let (header, request) = connection.broker.receive_request::<MetadataRequest>().await;
    assert!(request.include_topic_authorized_operations);
    let topic = MetadataResponseTopic::default()
        .with_name(Some(orders()))
        .with_partitions(vec![MetadataResponsePartition::default()])
        .with_topic_authorized_operations(operations);
    connection.broker.respond(&header, &MetadataResponse::default().with_topics(vec![topic])).await;
}

async fn send_produce(connection: &mut Connection, correlation_id: i32, numbers: &[i64]) {
    let partition = PartitionProduceData::default().with_records(batch(0, numbers));
    let topic = TopicProduceData::default().with_name(orders()).with_partition_data(vec![partition]);
    let request = ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]);
    connection.client.send_request(PRODUCE_VERSION, correlation_id, &request).await;
}

/// Connects, and sends a first Produce request from a client that may do these operations.
async fn first_produce(weir: &Weir, operations: i32, numbers: &[i64]) -> Connection {
    let mut connection = connect(weir).await;
    send_produce(&mut connection, 2, numbers).await;
    accept_connection(&mut connection).await;
    allow(&mut connection, operations).await;
    connection
}

async fn produce_response(connection: &mut Connection, correlation_id: i32) -> PartitionProduceResponse {
    let mut response: ProduceResponse = connection.client.receive_response(PRODUCE_VERSION, correlation_id).await;
    response.responses.remove(0).partition_responses.remove(0)
}

fn written_at(base_offset: i64) -> ProduceResponse {
    let partition = PartitionProduceResponse::default().with_base_offset(base_offset);
    let topic = TopicProduceResponse::default().with_name(orders()).with_partition_responses(vec![partition]);
    ProduceResponse::default().with_responses(vec![topic])
}

/// Checks that the broker has got nothing more, by sending a request that must be the next that it gets.
async fn assert_nothing_forwarded(connection: &mut Connection) {
    connection.client.write(&heartbeat(99)).await;
    connection.broker.receive_request::<HeartbeatRequest>().await;
}

#[tokio::test]
async fn the_broker_gets_only_the_kept_records_as_the_pipeline_wrote_them() {
    let weir = Weir::new(&pipeline("produce"));
    let mut connection = first_produce(&weir, WRITE, &[1, 0, 2]).await;

    let (header, request) = connection.broker.receive_request::<ProduceRequest>().await;
    assert_eq!(contents(&request.topic_data[0].partition_data[0].records), [(0, cleaned(1)), (1, cleaned(2))]);
    connection.broker.respond(&header, &written_at(70)).await;

    let response = produce_response(&mut connection, 2).await;
    assert_eq!(response.error_code, code::NONE);
    assert!(response.base_offset < 0, "the broker's offset would be wrong for the record behind the dropped one");
}

#[tokio::test]
async fn a_wholly_dropped_batch_is_acknowledged_by_weir_in_its_turn() {
    let weir = Weir::new(&pipeline("produce"));
    let mut connection = first_produce(&weir, WRITE, &[1]).await;
    send_produce(&mut connection, 3, &[0, 0]).await;
    connection.client.write(&heartbeat(4)).await;

    let (produce, _) = connection.broker.receive_request::<ProduceRequest>().await;
    let (heartbeat, _) = connection.broker.receive_request::<HeartbeatRequest>().await;
    connection.broker.respond(&produce, &written_at(70)).await;
    connection.broker.respond(&heartbeat, &HeartbeatResponse::default()).await;

    assert_eq!(produce_response(&mut connection, 2).await.base_offset, 70);
    assert_eq!(produce_response(&mut connection, 3).await.error_code, code::NONE);
    connection.client.receive_response::<HeartbeatResponse>(4, 4).await;
}

#[tokio::test]
async fn a_bad_record_is_named_and_none_of_its_batch_is_forwarded() {
    let weir = Weir::new(&pipeline("produce"));
    let mut connection = first_produce(&weir, WRITE, &[1, -1, 2]).await;

    let response = produce_response(&mut connection, 2).await;

    assert_eq!(response.error_code, code::INVALID_RECORD);
    assert_eq!(Vec::from_iter(response.record_errors.iter().map(|error| error.batch_index)), [1]);
    assert_nothing_forwarded(&mut connection).await;
}

#[derive(Debug, serde::Deserialize)]
struct PanicsOn(i64);

impl Step for PanicsOn {
    fn effects(&self) -> Effects {
        Effects::kernel().reads("n", DataType::Int64)
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let unlucky = self.0;
        planner.kernel(move |input, _| {
            assert!(!input.column(0).as_primitive::<Int64Type>().values().contains(&unlucky));
            Ok(())
        })
    }
}

#[tokio::test]
async fn a_panic_in_a_step_makes_just_its_rows_bad_and_the_connection_goes_on() {
    let tables = pipeline("produce").replace("steps = [", "steps = [{ panics_on = 13 }, ");
    let weir = Weir::with_extensions(&tables, Extensions::new().step::<PanicsOn>("panics_on"));
    let mut connection = first_produce(&weir, WRITE, &[1, 13, 2, 3, 13]).await;

    let response = produce_response(&mut connection, 2).await;
    assert_eq!(response.error_code, code::INVALID_RECORD);
    assert_eq!(Vec::from_iter(response.record_errors.iter().map(|error| error.batch_index)), [1, 4]);

    send_produce(&mut connection, 3, &[1]).await;
    let (_, request) = connection.broker.receive_request::<ProduceRequest>().await;
    assert_eq!(contents(&request.topic_data[0].partition_data[0].records), [(0, cleaned(1))]);
}

#[tokio::test]
async fn a_client_that_may_not_write_gets_no_acknowledgement_for_dropped_records() {
    let weir = Weir::new(&pipeline("produce"));
    let mut connection = first_produce(&weir, READ, &[0]).await;

    assert_eq!(produce_response(&mut connection, 2).await.error_code, code::TOPIC_AUTHORIZATION_FAILED);
    assert_nothing_forwarded(&mut connection).await;
}

#[tokio::test]
async fn fetched_records_keep_their_offsets_and_a_marker_covers_a_dropped_tail() {
    let weir = Weir::new(&pipeline("fetch"));
    let mut connection = connect(&weir).await;
    let partition = FetchPartition::default().with_fetch_offset(10).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(orders()).with_partitions(vec![partition]);
    let request = FetchRequest::default().with_session_epoch(0).with_topics(vec![topic]);
    connection.client.send_request(FETCH_VERSION, 2, &request).await;
    accept_connection(&mut connection).await;

    let (header, _) = connection.broker.receive_request::<FetchRequest>().await;
    let partition = PartitionData::default().with_high_watermark(14).with_records(batch(10, &[1, 0, 2, 0]));
    let topic = FetchableTopicResponse::default().with_topic(orders()).with_partitions(vec![partition]);
    connection.broker.respond(&header, &FetchResponse::default().with_responses(vec![topic])).await;

    let response: FetchResponse = connection.client.receive_response(FETCH_VERSION, 2).await;
    let partition = &response.responses[0].partitions[0];
    assert_eq!(partition.high_watermark, 14);
    assert_eq!(contents(&partition.records), [(10, cleaned(1)), (12, cleaned(2)), (13, json!("marker"))]);
}
