//! The rows and records that operators keep whole.

use crate::engine::record::Row;
use crate::operators::api::{Emitted, EmittedRow, Origin};
use crate::store::encoding::{CorruptState, Reader, write_optional};
use crate::wire::varint;

/// A row with its time, and perhaps its record's key. They are stored in the order of the fields.
#[derive(Clone, Copy)]
pub struct KeptRow<'a> {
    pub time: i64,
    pub record_key: Option<&'a [u8]>,
    pub columns: &'a [u8],
}

impl<'a> KeptRow<'a> {
    pub fn of(row: &Row<'a>, keeps_key: bool) -> Self {
        Self { time: row.timestamp, record_key: row.record.key.filter(|_| keeps_key), columns: row.value() }
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self, CorruptState> {
        let mut reader = Reader(bytes);
        Ok(Self { time: reader.long()?, record_key: reader.optional_bytes()?, columns: reader.0 })
    }

    pub fn write(self, out: &mut Vec<u8>) {
        varint::write(out, self.time);
        write_optional(out, self.record_key);
        out.extend_from_slice(self.columns);
    }

    pub fn emit(self, withdraws: bool, out: &mut Emitted) {
        self.emit_pair(Self { record_key: None, columns: &[], ..self }, withdraws, out);
    }

    /// Emits this row's columns and then the `right` one's, with the later time and the first key that there is.
    pub fn emit_pair(self, right: Self, withdraws: bool, out: &mut Emitted) {
        let key = self.record_key.or(right.record_key).map(|key| out.append(&[key]));
        let value = out.append(&[self.columns, right.columns]);
        out.rows.push(EmittedRow { withdraws, ..EmittedRow::new(key, value, self.time.max(right.time)) });
    }

    /// Returns the partner of a row that has none: `nulls` for its columns, and this row's time.
    pub fn no_partner(self, nulls: &'a [u8]) -> Self {
        Self { time: self.time, record_key: None, columns: nulls }
    }
}

/// A whole record: its partition, its offset or -1, its headers behind their length, and then its [`KeptRow`].
pub struct KeptRecord<'a> {
    partition: i32,
    offset: Option<i64>,
    headers: &'a [u8],
    pub row: KeptRow<'a>,
}

impl<'a> KeptRecord<'a> {
    pub fn write(row: &Row, out: &mut Vec<u8>) {
        varint::write(out, row.partition.into());
        varint::write(out, row.offset.unwrap_or(-1));
        varint::write_prefixed(out, row.record.headers.as_bytes());
        KeptRow::of(row, true).write(out);
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self, CorruptState> {
        let mut reader = Reader(bytes);
        Ok(Self {
            partition: reader.long()? as i32,
            offset: Some(reader.long()?).filter(|offset| *offset >= 0),
            headers: reader.bytes()?,
            row: KeptRow::read(reader.0)?,
        })
    }

    pub fn emit(&self, withdraws: bool, out: &mut Emitted) {
        let origin = Origin { partition: self.partition, offset: self.offset, headers: out.append(&[self.headers]) };
        self.row.emit(withdraws, out);
        if let Some(row) = out.rows.last_mut() {
            row.origin = Some(origin);
        }
    }
}
