//! `join`.
//!
//! A row is stored under its key, its side, its time and a number that tells it from its equals.
//! Its value is whether it has been matched, its record's key, and its columns.

use std::collections::BTreeSet;

use super::accumulator::NULL;
use super::encoding::{CorruptState, Read, Reader, sortable, write_optional};
use super::operator::{Delay, EMITTED_AT_ONCE, Emitted, EmittedRow, Input, LateEntry, Offered, Operator};
use super::shuffle::{Entry, Outbox};
use super::store::{self, Store};
use crate::config::{JoinConfig, Window};
use crate::wire::varint;

const LEFT: u8 = 0;
const RIGHT: u8 = 1;

/// A left row with a null key, which no row can match.
const LONELY: u8 = 2;

pub struct Joining {
    prefix: [u8; 3],
    window: Window,
    is_left: bool,
    shuffles: bool,
    /// A right side with every column null.
    no_right: Vec<u8>,
    /// The stored rows by time. It is rebuilt from the store.
    by_time: BTreeSet<(i64, Box<[u8]>)>,
    /// The next partner of the row that is being received. One row can have more pairs than fit in memory.
    next_partner: Option<Vec<u8>>,
}

/// One side of a pair.
#[derive(Clone, Copy)]
struct Half<'a> {
    time: i64,
    record_key: Option<&'a [u8]>,
    columns: &'a [u8],
}

impl<'a> Half<'a> {
    fn read(time: i64, mut reader: Reader<'a>) -> Read<Self> {
        Ok(Self { time, record_key: reader.optional_bytes()?, columns: reader.0 })
    }
}

/// The side, time and number at the end of a stored row's key.
fn ending(key: &[u8]) -> Read<(u8, i64, i64)> {
    let mut reader = Reader(key.last_chunk::<17>().ok_or(CorruptState)?);
    Ok((reader.fixed::<1>()?[0], reader.sortable()?, reader.sortable()?))
}

fn emit_pair(left: Half, right: Half, out: &mut Emitted) {
    let (key, value) = (left.record_key.map(|key| out.append(&[key])), out.append(&[left.columns, right.columns]));
    out.rows.push(EmittedRow { key, value, time: left.time.max(right.time), overflow: None });
}

impl Joining {
    pub fn new(stage: u16, config: &JoinConfig, right_columns: usize, store: &Store) -> Read<Self> {
        let prefix = store::prefix(store::JOIN_ROW, stage);
        let rows = store.from(&prefix).take_while(|(key, _)| key.starts_with(&prefix));
        let by_time = rows.map(|(key, _)| Ok((ending(key)?.1, key.into()))).collect::<Read<_>>()?;
        let JoinConfig { window, is_left, shuffles, .. } = *config;
        Ok(Self { prefix, window, is_left, shuffles, no_right: vec![NULL; right_columns], by_time, next_partner: None })
    }

    fn is_late(&self, time: i64, stream_time: i64) -> bool {
        time.saturating_add(self.window.grace) < stream_time
    }

    fn emit_alone(&self, left: Half, out: &mut Emitted) {
        emit_pair(left, Half { columns: &self.no_right, ..left }, out);
    }
}

impl Operator for Joining {
    fn delay(&self, time: i64, passed: i64) -> Delay {
        if self.is_late(time, passed) { Delay::Late } else { Delay::OnTime }
    }

    fn offer(&mut self, Input { side, row, projected, .. }: Input, outbox: &mut Outbox) -> Read<Offered> {
        if projected.has_null_key && (side == RIGHT || !self.is_left) {
            return Ok(Offered::Dropped);
        }
        let (mut key, mut body) = (Vec::new(), vec![if projected.has_null_key { LONELY } else { side }]);
        varint::write(&mut key, if self.shuffles { 0 } else { row.partition.into() });
        key.extend_from_slice(projected.key);
        varint::write(&mut body, row.timestamp);
        write_optional(&mut body, row.record.key.filter(|_| side == LEFT));
        body.extend_from_slice(row.value());
        outbox.push(&key, &key, &body);
        Ok(Offered::Taken)
    }

    fn receive<'e>(
        &mut self,
        (key, body): Entry<'e>,
        watermark: i64,
        store: &mut Store,
        out: &mut Emitted,
    ) -> Read<Option<LateEntry<'e>>> {
        let mut reader = Reader(body);
        let ([side @ (LEFT | RIGHT | LONELY)], time) = (reader.fixed()?, reader.long()?) else {
            return Err(CorruptState);
        };
        let (stored, own) = (reader.0, Half::read(time, reader)?);
        if self.is_late(time, watermark) {
            return Ok(Some(LateEntry { rows: 1, letter: &[] }));
        }
        if side == LONELY {
            self.emit_alone(own, out);
            return Ok(None);
        }
        let mut of_key = self.prefix.to_vec();
        varint::write_prefixed(&mut of_key, key);
        let at = |side: u8, time: i64, number: i64| [&of_key[..], &[side], &sortable(time), &sortable(number)].concat();
        let first =
            self.next_partner.take().unwrap_or_else(|| at(1 - side, time.saturating_sub(self.window.size), i64::MIN));
        let last = at(1 - side, time.saturating_add(self.window.size), i64::MAX);
        let (mut is_matched, mut newly_matched) = (false, Vec::new());
        for (key, value) in store.from(&first).take_while(|(key, _)| **key <= last[..]) {
            if out.is_full() {
                self.next_partner = Some(key.to_vec());
                break;
            }
            let (was_matched, rest) = value.split_first().ok_or(CorruptState)?;
            let other = Half::read(ending(key)?.1, Reader(rest))?;
            if side == LEFT {
                emit_pair(own, other, out)
            } else {
                emit_pair(other, own, out)
            }
            is_matched = true;
            if self.is_left && side == RIGHT && *was_matched == 0 {
                newly_matched.push((key.to_vec(), [&[1], rest].concat()));
            }
        }
        newly_matched.iter().for_each(|(key, value)| store.put(key, Some(value)));
        if self.is_midway() {
            return Ok(None);
        }
        // Numbers fall, so that the first row of this time has the last one given.
        let (first, last) = (at(side, time, i64::MIN), at(side, time, i64::MAX));
        let newest = store.from(&first).next().filter(|(key, _)| **key <= last[..]);
        let key =
            at(side, time, newest.map_or(Ok(0), |(key, _)| ending(key).map(|(.., number)| number.saturating_sub(1)))?);
        store.put(&key, Some(&[&[is_matched.into()], stored].concat()));
        self.by_time.insert((time, key.into()));
        Ok(None)
    }

    fn is_midway(&self) -> bool {
        self.next_partner.is_some()
    }

    fn emit(&mut self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Read<bool> {
        for _ in 0..EMITTED_AT_ONCE {
            // A row can go once the latest row that could match it would be late.
            let is_due = |(time, _): &(i64, _)| self.is_late(time.saturating_add(self.window.size), watermark);
            let Some((time, key)) =
                self.by_time.first().is_some_and(is_due).then(|| self.by_time.pop_first()).flatten()
            else {
                return Ok(true);
            };
            if let (true, LEFT, Some([0, rest @ ..])) = (self.is_left, ending(&key)?.0, store.get(&key)) {
                self.emit_alone(Half::read(time, Reader(rest))?, out);
            }
            store.put(&key, None);
        }
        Ok(false)
    }

    fn holdback(&self) -> Option<i64> {
        Some(self.window.size + self.window.grace)
    }
}
