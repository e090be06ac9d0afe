//! The records of a key topic, which `docs/erasure.md` describes.
//!
//! A record's key is the random id of a data key. The person is only inside the encrypted value, so compaction removes
//! the last trace of an erased person.

use anyhow::Result;

use crate::clock::now;
use crate::kms::envelope::{Envelope, Opener, Sealer};
use crate::kms::{KeyBytes, KeyId, Person, PersonKey};
use crate::wire::batch::{Batch, BatchHeader};
use crate::wire::compression::Codec;
use crate::wire::record::Record;

const VERSION: u8 = 1;
const WRAPPED: u8 = 1;
const ERASED: u8 = 2;
const FILLER: u8 = 3;

/// The key of the record that only makes a broker start a new segment.
const FILLER_KEY: &[u8] = b"roll";

pub enum KeyRecord<'a> {
    /// A data key and its person, encrypted under the `[keys.NAME]`.
    Wrapped(KeyId, Envelope<'a>),
    Erased(KeyId),
    /// A filler, or a tombstone. A key that a tombstone has removed is missing, and not erased.
    Nothing,
}

impl<'a> KeyRecord<'a> {
    /// Returns `None` for a record that is not of this format.
    pub fn parse(record: &Record<'a>) -> Option<Self> {
        let id = || record.key?.try_into().ok();
        match record.value {
            None | Some([VERSION, FILLER]) => Some(Self::Nothing),
            Some([VERSION, WRAPPED, sealed @ ..]) => Some(Self::Wrapped(id()?, Envelope::parse(sealed)?)),
            Some([VERSION, ERASED]) => Some(Self::Erased(id()?)),
            Some(_) => None,
        }
    }
}

/// Decrypts a data key. Its id is the associated data, so it can be neither moved to another id nor read by a step.
pub fn unwrap(id: KeyId, envelope: &Envelope, opener: &Opener) -> Option<PersonKey> {
    let mut plain = Vec::new();
    opener.open_with(&id, envelope, &mut plain).then_some(())?;
    let (person, key) = plain.split_first_chunk()?;
    Some(PersonKey { id, person: Person(*person), key: KeyBytes(key.try_into().ok()?) })
}

pub fn wrapped_batch(keys: &[PersonKey], sealer: &mut Sealer) -> Result<Batch> {
    let value = |key: &PersonKey| {
        let mut value = vec![VERSION, WRAPPED];
        sealer.seal_with(&key.id, &[&key.person.0[..], &key.key.0].concat(), &mut value);
        value
    };
    let values: Vec<_> = keys.iter().map(value).collect();
    batch(keys.iter().zip(&values).map(|(key, value)| (&key.id[..], &value[..])))
}

pub fn erased_batch(ids: &[KeyId]) -> Result<Batch> {
    batch(ids.iter().map(|id| (&id[..], &[VERSION, ERASED][..])))
}

pub fn filler_batch() -> Result<Batch> {
    batch([(FILLER_KEY, &[VERSION, FILLER][..])].into_iter())
}

fn batch<'a>(entries: impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])>) -> Result<Batch> {
    let header = BatchHeader::plain(entries.len() as i32, now());
    let record =
        |(offset_delta, (key, value))| Record { offset_delta, key: Some(key), value: Some(value), ..Record::default() };
    Ok(header.with_records(Codec::None, (0..).zip(entries).map(record))?)
}
