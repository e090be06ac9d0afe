//! Checks the in-place parsers against `kafka-protocol`, which is generated from Kafka's schemas.

use bytes::{BufMut, Bytes, BytesMut};
use fastrand::Rng;
use kafka_protocol::messages::{self as oracle, ApiKey, BrokerId, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use uuid::Uuid;

use super::api::{self, RequestHeader};
use super::fetch_stream::{FetchWalker, rewrite_final_tags};
use super::{endpoints, fetch, metadata, produce};
use crate::wire::fuzzing::{self, Local};
use crate::wire::primitives::writer::{Frame, Patcher};
use crate::wire::records::batch::{BatchError, BatchHeader};
use crate::wire::records::compression::Codec;
use crate::wire::tests::seed_fuzzer;

const REAL: (&str, i32) = ("kafka-7.internal.example", 9092);
const LOCAL: (&str, i32) = ("weir.test", 19_007);

fn header(key: i16, version: i16) -> RequestHeader {
    RequestHeader { api_key: key, api_version: version, correlation_id: 42 }
}

fn text(text: &'static str) -> StrBytes {
    StrBytes::from_static_str(text)
}

fn request<M: Encodable + HeaderVersion>(header: RequestHeader, message: &M) -> Bytes {
    let encoded = oracle::RequestHeader::default()
        .with_request_api_key(header.api_key)
        .with_request_api_version(header.api_version)
        .with_correlation_id(42)
        .with_client_id(Some(text("app")));
    let mut bytes = BytesMut::new();
    encoded.encode(&mut bytes, M::header_version(header.api_version)).unwrap();
    message.encode(&mut bytes, header.api_version).unwrap();
    fuzzed(header, bytes.freeze())
}

fn response<M: Encodable + HeaderVersion>(header: RequestHeader, message: &M) -> Bytes {
    let mut bytes = BytesMut::new();
    ResponseHeader::default()
        .with_correlation_id(42)
        .encode(&mut bytes, M::header_version(header.api_version))
        .unwrap();
    message.encode(&mut bytes, header.api_version).unwrap();
    fuzzed(header, bytes.freeze())
}

/// Damages a message in seeded ways, checks that none causes a panic, and returns it unchanged.
fn fuzzed(header: RequestHeader, frame: Bytes) -> Bytes {
    let key = fuzzing::KEYS.iter().position(|key| *key == header.api_key).unwrap();
    let input = [&[key as u8, header.api_version as u8], &frame[..]].concat();
    let mut rng = Rng::with_seed(7);
    seed_fuzzer("frame", &input);
    for _ in 0..50 {
        let mut damaged = input.clone();
        damaged[rng.usize(2..input.len())] = rng.choice([0, 0x7f, 0x80, 0xff]).unwrap();
        fuzzing::frame(&damaged);
        fuzzing::frame(&input[..rng.usize(..input.len())]);
    }
    frame
}

fn decode_request<M: Decodable + HeaderVersion>(header: RequestHeader, frame: &Frame) -> M {
    let mut bytes = frame.body();
    oracle::RequestHeader::decode(&mut bytes, M::header_version(header.api_version)).unwrap();
    let message = M::decode(&mut bytes, header.api_version).unwrap();
    assert!(bytes.is_empty());
    message
}

fn decode_response<M: Decodable + HeaderVersion>(header: RequestHeader, mut bytes: Bytes) -> M {
    ResponseHeader::decode(&mut bytes, M::header_version(header.api_version)).unwrap();
    let message = M::decode(&mut bytes, header.api_version).unwrap();
    assert!(bytes.is_empty());
    message
}

/// Checks that rewriting the response with a real address gives exactly the response with the local one.
fn assert_rewritten<M: Encodable + HeaderVersion>(header: RequestHeader, message: impl Fn((&'static str, i32)) -> M) {
    assert!(endpoints::carries_addresses(header));
    let rewritten = endpoints::rewrite(header, response(header, &message(REAL)), &Local).unwrap();
    assert_eq!(rewritten.body(), response(header, &message(LOCAL)), "{header:?}");
}

fn fetch_response(version: i16, records: &'static [u8], hint: Option<(&'static str, i32)>) -> oracle::FetchResponse {
    use oracle::fetch_response::*;
    let aborted =
        (records.len() > 3).then(|| AbortedTransaction::default().with_producer_id(5.into()).with_first_offset(9));
    let partition = |index| {
        let partition = PartitionData::default().with_partition_index(index).with_high_watermark(77);
        partition
            .with_aborted_transactions(Some(aborted.clone().into_iter().collect()))
            .with_records(Some(Bytes::from_static(records)))
    };
    let topic = FetchableTopicResponse::default().with_partitions(vec![partition(0), partition(1)]);
    let topic = if version >= 13 { topic.with_topic_id(Uuid::max()) } else { topic.with_topic(text("orders").into()) };
    let hint = hint
        .map(|(host, port)| NodeEndpoint::default().with_node_id(BrokerId(7)).with_host(text(host)).with_port(port));
    oracle::FetchResponse::default()
        .with_responses(vec![topic.clone(), topic])
        .with_node_endpoints(hint.into_iter().collect())
}

#[test]
fn versions_and_flexibility_agree_with_kafkas_schemas() {
    for key in fuzzing::KEYS.into_iter().chain([api::SASL_HANDSHAKE, api::SASL_AUTHENTICATE]) {
        let known = ApiKey::try_from(key).unwrap();
        for version in known.valid_versions().min..=known.valid_versions().max {
            assert_eq!(
                header(key, version).is_flexible(),
                known.request_header_version(version) == 2,
                "{known:?} v{version}"
            );
        }
    }
    assert_eq!([api::newest_version(-1), api::newest_version(58), api::newest_version(95)], [None; 3]);
}

#[test]
fn metadata_addresses_are_replaced_in_every_version() {
    for header in (0..=13).map(|version| header(api::METADATA, version)) {
        let message = |(host, port): (&'static str, i32)| {
            let broker = oracle::metadata_response::MetadataResponseBroker::default().with_node_id(BrokerId(7));
            let topic =
                oracle::metadata_response::MetadataResponseTopic::default().with_name(Some(text("orders").into()));
            let topic = topic.with_partitions(vec![Default::default()]);
            let brokers = vec![broker.with_host(text(host)).with_port(port); 2];
            response(header, &oracle::MetadataResponse::default().with_brokers(brokers).with_topics(vec![topic]))
        };
        let real = message(REAL);
        let parsed = metadata::Response::parse(header, &real).unwrap();
        let mut patcher = Patcher::new(real.clone(), header.is_flexible());
        for broker in &parsed.brokers {
            broker.replace(&mut patcher, &Local).unwrap();
        }
        assert_eq!(patcher.finish().body(), message(LOCAL));
        if header.api_version >= 8 {
            assert_eq!(parsed.topics().unwrap()[0].name, "orders");
        }
    }
}

#[test]
fn coordinator_and_cluster_addresses_are_replaced_in_every_version() {
    for version in 0..=6 {
        assert_rewritten(header(api::FIND_COORDINATOR, version), |(host, port)| {
            let message = oracle::FindCoordinatorResponse::default();
            let one = oracle::find_coordinator_response::Coordinator::default();
            let none = one.clone().with_node_id(BrokerId(-1)).with_port(-1).with_error_code(15);
            match version {
                0..4 => message.with_node_id(BrokerId(7)).with_host(text(host)).with_port(port),
                _ => message
                    .with_coordinators(vec![none, one.with_node_id(BrokerId(7)).with_host(text(host)).with_port(port)]),
            }
        });
    }
    for version in 0..=2 {
        assert_rewritten(header(api::DESCRIBE_CLUSTER, version), |(host, port)| {
            let broker =
                oracle::describe_cluster_response::DescribeClusterBroker::default().with_broker_id(BrokerId(7));
            oracle::DescribeClusterResponse::default()
                .with_brokers(vec![broker.with_host(text(host)).with_port(port); 2])
        });
    }
}

#[test]
fn leader_hints_are_replaced_in_every_version() {
    for version in 10..=13 {
        assert_rewritten(header(api::PRODUCE, version), |(host, port)| {
            let hint =
                oracle::produce_response::NodeEndpoint::default().with_node_id(BrokerId(7)).with_rack(Some(text("a")));
            oracle::ProduceResponse::default().with_node_endpoints(vec![hint.with_host(text(host)).with_port(port)])
        });
    }
    for version in 16..=18 {
        assert_rewritten(header(api::FETCH, version), |hint| fetch_response(version, b"records", Some(hint)));
    }
    assert_rewritten(header(api::SHARE_FETCH, 1), |(host, port)| {
        use oracle::share_fetch_response::*;
        let partition = PartitionData::default().with_acquired_records(vec![AcquiredRecords::default()]);
        let hint = NodeEndpoint::default().with_node_id(BrokerId(7)).with_host(text(host)).with_port(port);
        let topic = ShareFetchableTopicResponse::default().with_partitions(vec![partition]);
        oracle::ShareFetchResponse::default().with_responses(vec![topic]).with_node_endpoints(vec![hint])
    });
    assert_rewritten(header(api::SHARE_ACKNOWLEDGE, 1), |(host, port)| {
        use oracle::share_acknowledge_response::*;
        let hint = NodeEndpoint::default().with_node_id(BrokerId(7)).with_host(text(host)).with_port(port);
        let topic = ShareAcknowledgeTopicResponse::default().with_partitions(vec![PartitionData::default()]);
        oracle::ShareAcknowledgeResponse::default().with_responses(vec![topic]).with_node_endpoints(vec![hint])
    });
}

#[test]
fn controller_listeners_and_listener_settings_are_removed() {
    assert_rewritten(header(api::DESCRIBE_QUORUM, 2), |address| {
        use oracle::describe_quorum_response::*;
        let listeners = (address == REAL).then(|| Listener::default().with_host(text(REAL.0))).into_iter().collect();
        let topic = TopicData::default()
            .with_partitions(vec![PartitionData::default().with_current_voters(vec![ReplicaState::default()])]);
        oracle::DescribeQuorumResponse::default()
            .with_topics(vec![topic])
            .with_nodes(vec![Node::default().with_listeners(listeners)])
    });
    for version in 1..=4 {
        assert_rewritten(header(api::DESCRIBE_CONFIGS, version), |address| {
            use oracle::describe_configs_response::*;
            let setting = |name, hidden: bool| {
                let value = (!hidden).then(|| text(REAL.0));
                let synonym = DescribeConfigsSynonym::default().with_name(text(name)).with_value(value.clone());
                let setting = DescribeConfigsResourceResult::default().with_name(text(name)).with_value(value);
                setting.with_is_sensitive(hidden).with_synonyms(vec![synonym])
            };
            let settings = vec![setting("advertised.listeners", address == LOCAL), setting("broker.rack", false)];
            oracle::DescribeConfigsResponse::default()
                .with_results(vec![DescribeConfigsResult::default().with_configs(settings)])
        });
    }
}

#[test]
fn a_streamed_fetch_is_mended_at_its_length_however_it_is_cut() {
    let header = header(api::FETCH, 17);
    // The local address fits the first with bytes to spare, fills the second, and does not fit the rest.
    for (host, fits) in [(REAL.0, true), ("ninechars", true), ("tenletters", false), ("k", false)] {
        let frame = response(header, &fetch_response(17, &[9; 300], Some((host, 9092))));
        for piece in [1, 5, 7, 1000] {
            let mut walker = FetchWalker::new(header);
            let mut passed = 0;
            let mut arrived = 0;
            while !walker.at_tags() {
                arrived = frame.len().min(arrived + piece);
                passed += walker.advance(&frame[passed..arrived]);
                if piece == 7 {
                    passed += walker.skip_records();
                    arrived = arrived.max(passed);
                }
            }
            let mended = [&frame[..passed], &rewrite_final_tags(&frame[passed..], &Local).unwrap()].concat();
            assert_eq!(mended.len(), frame.len());
            let message: oracle::FetchResponse = decode_response(header, mended.into());
            assert_eq!(
                message.with_unknown_tagged_fields(Default::default()),
                fetch_response(17, &[9; 300], fits.then_some(LOCAL))
            );
        }
    }
}

#[test]
fn produce_messages_survive_being_taken_apart() {
    use oracle::produce_request::{PartitionProduceData, TopicProduceData};
    use oracle::produce_response::{BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse};
    for header in (3..=13).map(|version| header(api::PRODUCE, version)) {
        let (name, id) = if header.api_version >= 13 { ("", Uuid::max()) } else { ("orders", Uuid::nil()) };
        let with = |indexes: &[i32]| {
            let partition = |index: &i32| {
                PartitionProduceData::default().with_index(*index).with_records(Some(vec![1; 3000].into()))
            };
            let topic = TopicProduceData::default().with_name(text(name).into()).with_topic_id(id);
            let topics = vec![topic.with_partition_data(indexes.iter().map(partition).collect())];
            oracle::ProduceRequest::default()
                .with_transactional_id(Some(text("t").into()))
                .with_acks(-1)
                .with_topic_data(topics)
        };
        let mut parsed = produce::Request::parse(header, request(header, &with(&[3, 4]))).unwrap();
        assert_eq!((parsed.acks, &parsed.client_id[..]), (-1, &b"app"[..]));
        let mut topics = std::mem::take(&mut parsed.topics);
        topics[0].1.remove(0);
        assert_eq!(decode_request::<oracle::ProduceRequest>(header, &parsed.with_topics(&topics)), with(&[4]));
        assert!(produce::Request::parse(header, request(header, &with(&[3, 3]))).is_err());

        let bad =
            BatchIndexAndErrorMessage::default().with_batch_index(2).with_batch_index_error_message(Some(text("why")));
        let partition = PartitionProduceResponse::default().with_error_code(87).with_record_errors(vec![bad]);
        let topic = TopicProduceResponse::default()
            .with_name(text(name).into())
            .with_topic_id(id)
            .with_partition_responses(vec![partition]);
        let message =
            response(header, &oracle::ProduceResponse::default().with_responses(vec![topic]).with_throttle_time_ms(9));
        assert_eq!(produce::Response::parse(header, &message).unwrap().into_frame(header, &[]).body(), message);
    }
}

#[test]
fn fetch_messages_are_patched_in_every_version() {
    use oracle::fetch_request::{FetchPartition, FetchTopic};
    for header in (4..=18).map(|version| header(api::FETCH, version)) {
        let topic = FetchTopic::default()
            .with_partitions(vec![FetchPartition::default().with_fetch_offset(31).with_partition_max_bytes(99)]);
        let topic = if header.api_version >= 13 {
            topic.with_topic_id(Uuid::max())
        } else {
            topic.with_topic(text("orders").into())
        };
        let plain =
            oracle::FetchRequest::default().with_isolation_level(1).with_max_bytes(500).with_topics(vec![topic]);
        let opening = if header.api_version >= 7 {
            plain.clone().with_session_id(8).with_session_epoch(0)
        } else {
            plain.clone()
        };
        let parsed = fetch::Request::parse(header, request(header, &opening)).unwrap();
        let wanted = parsed.topics[0].1[0];
        assert_eq!(
            (wanted.fetch_offset, wanted.max_bytes, parsed.read_committed, parsed.is_incremental()),
            (31, 99, true, false)
        );
        let again = parsed.topics.clone();
        let twice = opening.clone().with_topics([opening.topics.clone(), opening.topics].concat());
        assert_eq!(decode_request::<oracle::FetchRequest>(header, &parsed.into_frame(&again)), twice);

        let frame = response(header, &fetch_response(header.api_version, b"records", None));
        let mut patcher = Patcher::new(frame.clone(), header.is_flexible());
        for partition in
            fetch::Response::parse(header, &frame).unwrap().topics.iter().flat_map(|(_, partitions)| partitions)
        {
            assert_eq!((&partition.records[..], partition.aborted_transactions[0].first_offset), (&b"records"[..], 9));
            partition.replace(&mut patcher, 0, &[Bytes::from_static(b"n"), Bytes::from_static(b"ew")]);
        }
        assert_eq!(patcher.finish().body(), response(header, &fetch_response(header.api_version, b"new", None)));
    }
}

#[test]
fn absurd_counts_are_refused_without_allocating() {
    let mut frame = BytesMut::from(&[0; RequestHeader::SIZE + 2 + 2 + 2 + 4][..]);
    frame.put_i32(i32::MAX);
    let error = produce::Request::parse(header(api::PRODUCE, 3), frame.freeze()).err().unwrap();
    assert_eq!(error.to_string(), "an array count is larger than the frame that holds it");
    let batch = BatchHeader::plain(i32::MAX, 0).with_records(Codec::None, []).unwrap();
    assert_eq!(batch.records(usize::MAX), Err(BatchError::TooManyRecords));
}
