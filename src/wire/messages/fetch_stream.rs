//! Follows a Fetch response (v16 and up) as it streams by, to stop at the leader hints that end it.

use super::api::RequestHeader;
use super::endpoints::{Advertise, rewritten_hints};
use super::fetch::{FetchedPartition, Response};
use crate::wire::primitives::Result;
use crate::wire::primitives::reader::Reader;
use crate::wire::primitives::writer::Writer;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Header,
    Topic,
    Partition,
    Records(usize),
    PartitionTags,
}

#[derive(Clone, Copy)]
pub struct FetchWalker {
    header: RequestHeader,
    next: Next,
    topics_left: usize,
    partitions_left: usize,
}

impl FetchWalker {
    pub fn new(header: RequestHeader) -> Self {
        Self { header, next: Next::Header, topics_left: 0, partitions_left: 0 }
    }

    /// Returns whether all that is left of the response is its final tagged fields.
    pub fn at_tags(&self) -> bool {
        self.next == Next::Topic && self.topics_left == 0
    }

    /// Returns how many of `bytes` can go to the client. The rest must be passed in again, with more.
    pub fn advance(&mut self, bytes: &[u8]) -> usize {
        let mut passed = 0;
        while !self.at_tags() && passed < bytes.len() {
            let mut after = *self;
            // An error looks the same as a part that has not all arrived; the caller runs out of frame.
            let Ok(length) = after.step(&bytes[passed..]) else { break };
            *self = after;
            passed += length;
        }
        passed
    }

    /// Moves past the rest of the current partition's records, and returns how many bytes that is.
    pub fn skip_records(&mut self) -> usize {
        let Next::Records(left) = self.next else { return 0 };
        self.next = Next::PartitionTags;
        left
    }

    fn step(&mut self, bytes: &[u8]) -> Result<usize> {
        let mut reader = Reader::new(bytes, true);
        match self.next {
            Next::Header => {
                reader = Response::at_topics(self.header, bytes)?;
                self.topics_left = reader.length()?.unwrap_or(0);
                self.next = Next::Topic;
            }
            Next::Topic => {
                reader.topic_id()?;
                self.partitions_left = reader.length()?.unwrap_or(0);
                self.next = Next::Partition;
            }
            Next::Partition if self.partitions_left == 0 => {
                reader.skip_tags()?;
                self.topics_left -= 1;
                self.next = Next::Topic;
            }
            Next::Partition => {
                FetchedPartition::read_up_to_records(self.header.api_version, &mut reader)?;
                self.next = Next::Records(reader.length()?.unwrap_or(0));
            }
            Next::Records(left) => {
                reader.skip(left.min(bytes.len()))?;
                self.next = if left > bytes.len() { Next::Records(left - bytes.len()) } else { Next::PartitionTags };
            }
            Next::PartitionTags => {
                reader.skip_tags()?;
                self.partitions_left -= 1;
                self.next = Next::Partition;
            }
        }
        Ok(reader.position())
    }
}

/// Rewrites the final tagged fields of a response whose length has already gone out. Spare bytes are filled with a
/// field that no client knows. Hints that do not fit are left out, which costs the client one Metadata request.
pub fn rewrite_final_tags(tags: &[u8], advertiser: &impl Advertise) -> Result<Vec<u8>> {
    const PADDING_TAG: u8 = 127;
    /// The size of the tag, and of a length written in four bytes so that its own size does not vary.
    const PADDING_HEAD: usize = 5;
    let hints = rewritten_hints(tags, advertiser)?;
    for fields in [&hints[..], &[]] {
        let mut writer = Writer::new(true);
        writer.tags(fields);
        let mut mended = writer.into_vec();
        if mended.len() == tags.len() {
            return Ok(mended);
        }
        if let Some(spare) = tags.len().checked_sub(mended.len() + PADDING_HEAD) {
            mended[0] += 1;
            mended.push(PADDING_TAG);
            mended.extend([0, 7, 14].map(|shift| (spare >> shift) as u8 | 0x80));
            mended.push((spare >> 21) as u8 & 0x7f);
            mended.resize(tags.len(), 0);
            return Ok(mended);
        }
    }
    // Too short to hold an address.
    Ok(tags.to_vec())
}
