use bytes::Bytes;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, MetadataResponse};

use super::{decode_request, decode_response, encode_request, topic_name};
use crate::wire::api::{self, RequestHeader};

fn list_offsets(api_version: i16) -> (RequestHeader, ListOffsetsRequest) {
    // Numbers that are no counts may be of any size.
    let partition = ListOffsetsPartition::default().with_partition_index(i32::MAX).with_timestamp(i64::MAX);
    let topic = ListOffsetsTopic::default().with_name(topic_name("orders")).with_partitions(vec![partition; 300]);
    let header = RequestHeader { api_key: api::LIST_OFFSETS, api_version, correlation_id: 7 };
    (header, ListOffsetsRequest::default().with_topics(vec![topic]))
}

#[test]
fn a_request_of_every_offered_version_decodes_as_it_was_encoded() {
    for version in 1..=api::newest_version(api::LIST_OFFSETS).unwrap() {
        let (header, request) = list_offsets(version);
        let frame = encode_request(header, "app", &request).unwrap().body();
        assert_eq!(decode_request(header, &frame), Ok(("app".to_owned(), request)), "v{version}");
    }
}

/// Without the bound, each of these asks for hundreds of gigabytes, and the process ends.
#[test]
fn a_false_count_is_refused_wherever_it_stands() {
    for (version, count) in [(1, &[0x7f, 0xff, 0xff, 0xff][..]), (9, &[0xff, 0xff, 0xff, 0xff, 0x0f])] {
        let (header, request) = list_offsets(version);
        let frame = encode_request(header, "app", &request).unwrap().body();
        for at in 0..64 {
            let cut = Bytes::from([&frame[..at], count].concat());
            assert!(decode_request::<ListOffsetsRequest>(header, &cut).is_err(), "v{version} at {at}");
        }
        let header = RequestHeader { api_key: api::METADATA, ..header };
        let start = if version == 1 { 4 } else { 9 };
        let response = Bytes::from([&vec![0; start], count].concat());
        assert!(decode_response::<MetadataResponse>(header, &response).is_err());
    }
}
