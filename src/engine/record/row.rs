//! A record as it passes through a chain.

use crate::wire::batch::BatchHeader;
use crate::wire::record::Record;

/// A record, with what its batch says of it and what the steps have done to it.
#[derive(Clone, Copy, Default)]
pub struct Row<'a> {
    pub record: Record<'a>,
    pub timestamp: i64,
    /// The record's offset, if it has been written already.
    pub offset: Option<i64>,
    pub partition: i32,
    /// The length of the value's schema prefix, once the row has been sorted by schema.
    pub prefix_len: u16,
    pub is_changed: bool,
    /// The record may not be packed into an Arrow stream with others, as its reader acknowledges it by itself.
    pub stands_alone: bool,
    /// The value holds encoded records, at least one, which replace this one.
    pub is_several: bool,
    /// The record is known to come out too large for its topic.
    pub is_oversized: bool,
    /// The record had headers that its reader could not keep.
    pub has_lost_headers: bool,
    /// The value is a change event's delete, and a step may have computed its columns from what Debezium filled in.
    pub has_fillers: bool,
    /// A pipeline has run the registry's rules for writing on the value.
    pub has_passed_rules: bool,
    /// The same, for the key.
    pub key_has_passed_rules: bool,
}

impl<'a> Row<'a> {
    /// Makes the row of a record in a batch.
    #[inline(always)]
    pub fn of_batch(record: Record<'a>, header: &BatchHeader, partition: i32) -> Self {
        Self {
            record,
            timestamp: header.timestamp_of(&record),
            offset: Some(header.offset_at(record.offset_delta)),
            partition,
            ..Self::default()
        }
    }

    /// Returns the value, which is empty for a tombstone.
    #[inline]
    pub fn value(&self) -> &'a [u8] {
        self.record.value.unwrap_or_default()
    }

    /// Returns the value without its schema prefix.
    #[inline]
    pub fn datum(&self) -> &'a [u8] {
        self.value().get(self.prefix_len.into()..).unwrap_or_default()
    }

    /// Notes that `datum`, the end of the value, follows its schema prefix.
    #[inline(always)]
    pub fn set_datum(&mut self, datum: &[u8]) {
        self.prefix_len = (self.value().len() - datum.len()) as u16;
    }

    /// Returns the records that the row has become. There are several only for an Arrow stream that was unpacked.
    pub fn records(&self) -> impl Iterator<Item = Record<'a>> + use<'a> {
        let own = (!self.is_several).then_some(self.record);
        let encoded = if self.is_several { self.value() } else { &[] };
        let mut at = 0;
        own.into_iter().chain(std::iter::from_fn(move || Record::read(encoded, &mut at)))
    }
}
