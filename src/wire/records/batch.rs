//! Record batches (magic 2). Every header field survives a rewrite unless the caller changes it.

use std::borrow::Cow;

use bytes::{BufMut, Bytes};

use super::compression::{Codec, DecompressError};
use super::record::Record;
use crate::wire::primitives::Malformed;
use crate::wire::primitives::reader::Reader;

pub const HEADER_SIZE: usize = 61;

/// The most records in one batch. A full default-sized batch of empty records holds a seventh as many.
pub const MAX_RECORDS: i32 = 1 << 20;

/// The size of `baseOffset` and `batchLength`, which `batchLength` does not count.
const LOG_OVERHEAD: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const CHECKED_FROM: usize = 21;

const CODEC_BITS: i16 = 0x07;
const LOG_APPEND_TIME: i16 = 0x08;
const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut off")]
    CutOff,
    #[error("the batch is not in message format 2")]
    OldFormat,
    #[error("the batch does not match its checksum")]
    Checksum,
    #[error("the batch names an unknown compression type")]
    UnknownCodec,
    #[error("the batch does not decompress")]
    Compression,
    #[error("the batch is larger than limits.max_decompressed once decompressed or rewritten")]
    TooLarge,
    #[error("the batch holds more than 1,048,576 records")]
    TooManyRecords,
    #[error("the batch's records are malformed or do not match its count")]
    Records,
}

/// The producer id and epoch under which batches are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProducerIdAndEpoch {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: i64,
    pub partition_leader_epoch: i32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer: ProducerIdAndEpoch,
    pub base_sequence: i32,
    pub records_count: i32,
}

impl BatchHeader {
    /// Returns the header of `count` records from a producer with no id.
    pub fn plain(count: i32, timestamp: i64) -> Self {
        Self {
            base_offset: 0,
            partition_leader_epoch: -1,
            attributes: 0,
            last_offset_delta: count - 1,
            base_timestamp: timestamp,
            max_timestamp: timestamp,
            producer: ProducerIdAndEpoch { id: -1, epoch: -1 },
            base_sequence: -1,
            records_count: count,
        }
    }

    fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes, false);
        let base_offset = reader.i64()?;
        reader.skip(4)?; // batchLength
        let leader_epoch = reader.i32()?;
        let mut reader = reader.starting_at(CHECKED_FROM);
        Ok(Self {
            base_offset,
            partition_leader_epoch: leader_epoch,
            attributes: reader.i16()?,
            last_offset_delta: reader.i32()?,
            base_timestamp: reader.i64()?,
            max_timestamp: reader.i64()?,
            producer: ProducerIdAndEpoch { id: reader.i64()?, epoch: reader.i16()? },
            base_sequence: reader.i32()?,
            records_count: reader.i32()?,
        })
    }

    pub fn offset_at(&self, delta: i32) -> i64 {
        self.base_offset.wrapping_add(delta.into())
    }

    pub fn last_offset(&self) -> i64 {
        self.offset_at(self.last_offset_delta)
    }

    pub fn timestamp_of(&self, record: &Record) -> i64 {
        if self.attributes & LOG_APPEND_TIME == 0 {
            self.base_timestamp.wrapping_add(record.timestamp_delta)
        } else {
            self.max_timestamp
        }
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    pub fn is_idempotent(&self) -> bool {
        self.producer.id >= 0
    }

    /// Writes this header over the start of `bytes`, whose rest is the payload.
    pub fn seal(self, mut bytes: Vec<u8>) -> Batch {
        let length = (bytes.len() - LOG_OVERHEAD) as i32;
        let mut head = &mut bytes[..HEADER_SIZE];
        head.put_i64(self.base_offset);
        head.put_i32(length);
        head.put_i32(self.partition_leader_epoch);
        head.put_i8(2);
        head.put_u32(0);
        head.put_i16(self.attributes);
        head.put_i32(self.last_offset_delta);
        head.put_i64(self.base_timestamp);
        head.put_i64(self.max_timestamp);
        head.put_i64(self.producer.id);
        head.put_i16(self.producer.epoch);
        head.put_i32(self.base_sequence);
        head.put_i32(self.records_count);
        let crc = checksum(&bytes);
        bytes[CRC_AT..CHECKED_FROM].copy_from_slice(&crc);
        Batch { header: self, bytes: bytes.into() }
    }

    /// Makes a batch of `draft`, which holds `HEADER_SIZE` spare bytes and then the encoded records.
    pub fn compress(mut self, codec: Codec, draft: Vec<u8>) -> Result<Batch, BatchError> {
        self.attributes = self.attributes & !CODEC_BITS | codec.bits();
        if codec == Codec::None {
            return Ok(self.seal(draft));
        }
        let mut bytes = Vec::with_capacity(draft.len() / 2 + HEADER_SIZE);
        bytes.resize(HEADER_SIZE, 0);
        codec.compress(&draft[HEADER_SIZE..], &mut bytes).map_err(|_| BatchError::Compression)?;
        // Some codecs reserve for the worst case, and the batch may be held for a slow reader.
        bytes.shrink_to_fit();
        Ok(self.seal(bytes))
    }

    pub fn with_records<'a>(
        self,
        codec: Codec,
        records: impl IntoIterator<Item = Record<'a>>,
    ) -> Result<Batch, BatchError> {
        let mut draft = vec![0; HEADER_SIZE];
        for record in records {
            record.write(&mut draft);
        }
        self.compress(codec, draft)
    }
}

fn checksum(batch: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(&batch[CHECKED_FROM..]).to_be_bytes()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch {
    pub header: BatchHeader,
    pub bytes: Bytes,
}

impl Batch {
    /// Takes the first batch off `records`, and checks its CRC so that a rewrite never gives
    /// corrupt data a valid one.
    pub fn split_off(records: &mut Bytes) -> Result<Self, BatchError> {
        let length = Reader::new(records, false).starting_at(8).i32().map_err(|_| BatchError::CutOff)?;
        let size = usize::try_from(length).map_err(|_| BatchError::Checksum)? + LOG_OVERHEAD;
        let bytes = records.get(..size).ok_or(BatchError::CutOff)?;
        if bytes.get(MAGIC_AT).is_some_and(|magic| *magic != 2) {
            return Err(BatchError::OldFormat);
        }
        let header = BatchHeader::read(bytes).map_err(|_| BatchError::Checksum)?;
        if bytes[CRC_AT..CHECKED_FROM] != checksum(bytes) {
            return Err(BatchError::Checksum);
        }
        Ok(Self { header, bytes: records.split_to(size) })
    }

    /// Returns the producer id of the first batch in `records`, without checking that batch's CRC.
    pub fn producer_id(records: &[u8]) -> Option<i64> {
        BatchHeader::read(records).ok().filter(BatchHeader::is_idempotent).map(|header| header.producer.id)
    }

    pub fn is_compressed(&self) -> bool {
        self.header.attributes & CODEC_BITS != 0
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        Codec::of(self.header.attributes & CODEC_BITS, &self.bytes[HEADER_SIZE..]).ok_or(BatchError::UnknownCodec)
    }

    /// Returns the encoded records, decompressed into at most `limit` bytes.
    pub fn records(&self, limit: usize) -> Result<Cow<'_, [u8]>, BatchError> {
        let payload = &self.bytes[HEADER_SIZE..];
        match self.codec()? {
            _ if self.header.records_count < 0 => Err(BatchError::Records),
            _ if self.header.records_count > MAX_RECORDS => Err(BatchError::TooManyRecords),
            Codec::None => Ok(payload.into()),
            codec => codec.decompress(payload, limit).map(Cow::Owned).map_err(|error| match error {
                DecompressError::TooLarge => BatchError::TooLarge,
                DecompressError::Corrupt => BatchError::Compression,
            }),
        }
    }

    /// Returns the batch with a changed header. That takes a new CRC, but no recompression.
    pub fn with_header(self, change: impl FnOnce(&mut BatchHeader)) -> Self {
        let mut header = self.header;
        change(&mut header);
        if header == self.header { self } else { header.seal(self.bytes.into()) }
    }

    pub fn is_abort_marker(&self) -> bool {
        // A control record's key is a version and a type, and type 0 is abort.
        let is_abort = |records: Cow<[u8]>| {
            Record::read(&records, &mut 0).and_then(|record| record.key?.get(2..4)) == Some(&[0, 0])
        };
        self.header.is_control() && self.records(1024).is_ok_and(is_abort)
    }

    /// Returns a commit marker of no real producer, with its record at `first` and reaching to `last`. Every client
    /// steps over one, whereas empty batches spin kafkajs and panic kafka-go.
    ///
    /// It takes the leader epoch of the `dropped` batch that it stands for: under any other, Java,
    /// librdkafka and franz-go think the log was truncated at the next leader change, and rewind.
    pub fn commit_marker(dropped: &BatchHeader, first: i64, last: i64) -> Self {
        let header = BatchHeader {
            base_offset: first,
            partition_leader_epoch: dropped.partition_leader_epoch,
            attributes: TRANSACTIONAL | CONTROL,
            last_offset_delta: last.saturating_sub(first).try_into().unwrap_or(i32::MAX),
            producer: ProducerIdAndEpoch { id: i64::MAX, epoch: 0 },
            ..BatchHeader::plain(1, dropped.max_timestamp)
        };
        let mut bytes = vec![0; HEADER_SIZE];
        Record { key: Some(&[0, 0, 0, 1]), value: Some(&[0; 6]), ..Record::default() }.write(&mut bytes);
        header.seal(bytes)
    }
}
