//! What the fuzzers run, and the tests on what they have found. Nothing here may panic.

use bytes::Bytes;

use super::api::{self, Call};
use super::batch::{Batch, BatchHeader, HEADER_SIZE};
use super::endpoints::{self, Advertise, Endpoint};
use super::fetch_stream::{FetchWalker, mend_tags};
use super::record::Record;
use super::writer::Patcher;
use super::{Result, fetch, metadata, produce, producers, share, versions};

pub struct Local;

impl Advertise for Local {
    fn advertise(&self, broker: &Endpoint) -> Result<(std::borrow::Cow<'_, str>, u16)> {
        Ok(("weir.test".into(), 19_000 + (broker.id.unsigned_abs() % 1000) as u16))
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

/// The first two bytes pick an API and a version. The rest is read as its request and its answer.
pub fn frame(input: &[u8]) {
    let [key, version, frame @ ..] = input else { return };
    let key = KEYS[*key as usize % KEYS.len()];
    let call =
        Call { key, version: i16::from(*version) % (api::newest_version(key).unwrap_or(0) + 1), correlation_id: 0 };
    let frame = Bytes::copy_from_slice(frame);
    request(call, &frame).ok();
    response(call, &frame).ok();
    if endpoints::carries_addresses(call) {
        endpoints::rewrite(call, frame, &Local).ok();
    }
}

fn request(call: Call, frame: &Bytes) -> Result<()> {
    Call::parse(frame)?;
    match call.key {
        api::PRODUCE => {
            produce::acks(call, frame)?;
            let mut request = produce::Request::parse(call, frame.clone())?;
            let topics = std::mem::take(&mut request.topics);
            let again = Bytes::from(request.with_topics(&topics).pieces().concat()).slice(4..);
            assert_eq!(produce::Request::parse(call, again).map(|request| request.topics.len()), Ok(topics.len()));
        }
        api::FETCH => drop(fetch::Request::parse(call, frame.clone())?.take_sessionless_frame()),
        api::SHARE_FETCH => drop(share::Request::parse(call, frame.clone())?.to_frame()),
        _ => drop(versions::software_name(call, frame)?),
    }
    Ok(())
}

fn response(call: Call, frame: &Bytes) -> Result<()> {
    let mut patcher = Patcher::new(frame.clone(), call.is_flexible());
    match call.key {
        api::PRODUCE => drop(produce::Response::parse(call, frame)?.into_frame(call, &[])),
        api::FETCH => {
            let mut walker = FetchWalker::new(call);
            let passed = walker.advance(frame);
            let response = fetch::Response::parse(call, frame)?;
            response
                .topics
                .iter()
                .flat_map(|(_, partitions)| partitions)
                .for_each(|partition| partition.replace(&mut patcher, 0, &[]));
            if call.version >= 16 {
                assert!(walker.at_tags() && passed == response.tags_at, "the streaming walk and the parser disagree");
                assert_eq!(mend_tags(&frame[passed..], &Local)?.len(), frame.len() - passed);
            }
        }
        api::SHARE_FETCH => {
            patcher = share::Response::parse(call, frame)?.rewritten(frame);
        }
        api::METADATA => {
            let response = metadata::Response::parse(call, frame)?;
            response.brokers.iter().try_for_each(|broker| broker.replace(&mut patcher, &Local))?;
            response.topics()?;
        }
        api::API_VERSIONS => {
            drop(versions::narrow(call, frame.clone(), |key| Some(0..=api::newest_version(key)?), Some("a"))?)
        }
        api::INIT_PRODUCER_ID => drop(producers::identity(call, frame)?),
        _ => drop(producers::state(call, frame, 0)?),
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
