//! What the fuzzers run, and the tests on what they have found. Nothing here may panic.

use bytes::Bytes;

use super::api::{self, RequestHeader};
use super::batch::{Batch, BatchHeader, HEADER_SIZE};
use super::endpoints::{self, Advertise, Endpoint};
use super::fetch_stream::{FetchWalker, rewrite_final_tags};
use super::record::Record;
use super::writer::Patcher;
use super::{Result, api_versions, describe_producers, fetch, init_producer_id, metadata, produce, share};

pub struct Local;

impl Advertise for Local {
    fn advertise(&self, broker: &Endpoint) -> Result<(std::borrow::Cow<'_, str>, u16)> {
        Ok(("weir.test".into(), 19_000 + (broker.node_id.unsigned_abs() % 1000) as u16))
    }
}

pub const KEYS: [i16; 12] = [
    api::PRODUCE,
    api::FETCH,
    api::METADATA,
    api::FIND_COORDINATOR,
    api::API_VERSIONS,
    api::INIT_PRODUCER_ID,
    api::DESCRIBE_CONFIGS,
    api::DESCRIBE_QUORUM,
    api::DESCRIBE_CLUSTER,
    api::DESCRIBE_PRODUCERS,
    api::SHARE_FETCH,
    api::SHARE_ACKNOWLEDGE,
];

/// Reads `input` as a request and as a response. Its first two bytes pick the API and the version.
pub fn frame(input: &[u8]) {
    let [key, version, frame @ ..] = input else { return };
    let key = KEYS[*key as usize % KEYS.len()];
    let header = RequestHeader {
        api_key: key,
        api_version: i16::from(*version) % (api::newest_version(key).unwrap_or(0) + 1),
        correlation_id: 0,
    };
    let frame = Bytes::copy_from_slice(frame);
    request(header, &frame).ok();
    response(header, &frame).ok();
    if endpoints::carries_addresses(header) {
        endpoints::rewrite(header, frame, &Local).ok();
    }
}

fn request(header: RequestHeader, frame: &Bytes) -> Result<()> {
    RequestHeader::parse(frame)?;
    match header.api_key {
        api::PRODUCE => {
            produce::acks(header, frame)?;
            let mut request = produce::Request::parse(header, frame.clone())?;
            let topics = std::mem::take(&mut request.topics);
            let again = Bytes::from(request.with_topics(&topics).pieces().concat()).slice(4..);
            assert_eq!(produce::Request::parse(header, again).map(|request| request.topics.len()), Ok(topics.len()));
        }
        api::FETCH => drop(fetch::Request::parse(header, frame.clone())?.into_frame(&Vec::new())),
        api::SHARE_FETCH => drop(share::Request::parse(header, frame.clone())?.to_frame()),
        _ => drop(api_versions::client_software_name(header, frame)?),
    }
    Ok(())
}

fn response(header: RequestHeader, frame: &Bytes) -> Result<()> {
    let mut patcher = Patcher::new(frame.clone(), header.is_flexible());
    match header.api_key {
        api::PRODUCE => drop(produce::Response::parse(header, frame)?.into_frame(header, &[])),
        api::FETCH => {
            let mut walker = FetchWalker::new(header);
            let passed = walker.advance(frame);
            let response = fetch::Response::parse(header, frame)?;
            for partition in response.topics.iter().flat_map(|(_, partitions)| partitions) {
                partition.replace(&mut patcher, 0, &[]);
            }
            if header.api_version >= 16 {
                assert!(walker.at_tags() && passed == response.tags_at, "the streaming walk and the parser disagree");
                assert_eq!(rewrite_final_tags(&frame[passed..], &Local)?.len(), frame.len() - passed);
            }
        }
        api::SHARE_FETCH => {
            patcher = share::Response::parse(header, frame)?.rewritten(frame);
        }
        api::METADATA => {
            let response = metadata::Response::parse(header, frame)?;
            for broker in &response.brokers {
                broker.replace(&mut patcher, &Local)?;
            }
            response.topics()?;
        }
        api::API_VERSIONS => {
            drop(api_versions::narrow(header, frame.clone(), |key| Some(0..=api::newest_version(key)?), Some("a"))?)
        }
        api::INIT_PRODUCER_ID => drop(init_producer_id::parse_response(header, frame)?),
        _ => drop(describe_producers::parse_response(header, frame, 0)?),
    }
    patcher.finish();
    Ok(())
}

/// Reads the input as it is, and as the payload of a batch with a valid checksum, whose first two
/// bytes are the attributes and the count.
pub fn batch(input: &[u8]) {
    if let Ok(batch) = Batch::split_off(&mut Bytes::copy_from_slice(input)) {
        records(&batch);
    }
    if let [attributes, count, payload @ ..] = input {
        let header = BatchHeader { attributes: (*attributes).into(), ..BatchHeader::plain((*count).into(), 0) };
        let sealed = header.seal([&[0; HEADER_SIZE], payload].concat());
        assert_eq!(Batch::split_off(&mut sealed.bytes.clone()).as_ref(), Ok(&sealed));
        records(&sealed);
    }
}

fn records(batch: &Batch) {
    const LIMIT: usize = 1 << 16;
    fn read(payload: &[u8]) -> Vec<Record<'_>> {
        let mut at = 0;
        std::iter::from_fn(|| Record::read(payload, &mut at)).collect()
    }
    batch.is_abort_marker();
    let (Ok(payload), Ok(codec)) = (batch.records(LIMIT), batch.codec()) else { return };
    assert!(!batch.is_compressed() || payload.len() <= LIMIT);
    let records = read(&payload);
    assert!(records.iter().all(|record| record.headers.iter().count() <= payload.len()));
    let again = batch.header.with_records(codec, records.iter().copied()).expect("what was read can be written");
    assert_eq!(read(&again.records(LIMIT).expect("what was written can be read")), records);
}
