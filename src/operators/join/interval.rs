//! The join of two streams within a window.
//!
//! A row is stored under its key, its side, its time and a number that tells it from its equals. Its value is whether
//! it has been matched, its record's key, and its columns. A timer at its time evicts it.

use xxhash_rust::xxh3::Xxh3;

use super::sides::{Arrival, Sides};
use crate::operators::api::{
    Delay, EMITTED_AT_ONCE, Emitted, Entry, InputBatch, LateEntry, MergeOutcome, OperatorTask, Outbox, Selected, Window,
};
use crate::operators::state::{KeptRow, Timers};
use crate::store::encoding::{CorruptState, Reader, sortable, write_optional};
use crate::store::{self, Store};
use crate::wire::varint;

/// The kind of a row's key in the store.
const ROW: u8 = b'j';

/// The kind of the key that says at which positions every row had a timer. The first release set no timers, and can
/// hold the slot again in a rolling upgrade. That shows in positions which have moved while this key has not.
const TIMED_AT: u8 = b'i';

/// The length of a key's side, time and number.
const KEY_END_LEN: usize = 17;

pub struct IntervalJoin {
    prefix: [u8; 3],
    timed_at: [u8; 3],
    sides: Sides,
    window: Window,
    timers: Timers,
    /// The key from which on rows may lack a timer.
    untimed: Option<Vec<u8>>,
    /// The key of the next partner of the row that is being merged. One row can have more pairs than fit in memory.
    next_partner: Option<Vec<u8>>,
}

/// The end of a stored row's key.
struct KeyEnd {
    side: u8,
    time: i64,
    number: i64,
}

impl KeyEnd {
    fn read(key: &[u8]) -> Result<Self, CorruptState> {
        let mut reader = Reader(key.last_chunk::<KEY_END_LEN>().ok_or(CorruptState)?);
        Ok(Self { side: reader.fixed::<1>()?[0], time: reader.sortable()?, number: reader.sortable()? })
    }
}

/// Reads a stored row, and whether it has been matched.
fn read_row<'a>(key: &[u8], value: &'a [u8]) -> Result<(KeptRow<'a>, bool), CorruptState> {
    let mut reader = Reader(value);
    let is_matched = reader.fixed()? != [0];
    Ok((KeptRow { time: KeyEnd::read(key)?.time, record_key: reader.optional_bytes()?, columns: reader.0 }, is_matched))
}

fn digest_of_positions(store: &Store) -> [u8; 8] {
    let mut digest = Xxh3::new();
    store.with_prefix(&[store::POSITION]).for_each(|(_, position)| digest.update(&position));
    digest.digest().to_be_bytes()
}

impl IntervalJoin {
    pub fn new(number: u16, sides: Sides, window: Window, store: &Store) -> Self {
        let [prefix, timed_at] = [ROW, TIMED_AT].map(|kind| store::prefix(kind, number));
        let are_timed = store.get(&timed_at).is_some_and(|digest| *digest == digest_of_positions(store));
        let untimed = store.with_prefix(&prefix).next().filter(|_| !are_timed).map(|(key, _)| key.into_owned());
        Self { prefix, timed_at, sides, window, timers: Timers::new(number), untimed, next_partner: None }
    }

    fn is_late(&self, time: i64, now: i64) -> bool {
        time.saturating_add(self.window.grace) < now
    }

    /// Sets timers for some rows from the key `first` on. A second timer for a row does no harm.
    fn set_missing_timers(&mut self, first: &[u8], store: &mut Store) -> Result<(), CorruptState> {
        let keys = store.with_prefix_from(&self.prefix, first).map(|(key, _)| key.into_owned());
        let mut keys = Vec::from_iter(keys.take(EMITTED_AT_ONCE + 1));
        self.untimed = if keys.len() > EMITTED_AT_ONCE { keys.pop() } else { None };
        for key in keys {
            self.timers.set(store, KeyEnd::read(&key)?.time, &key[self.prefix.len()..]);
        }
        self.timers.save(store);
        Ok(())
    }
}

impl OperatorTask for IntervalJoin {
    fn delay(&self, time: i64, now: i64) -> Delay {
        if self.is_late(time, now) { Delay::Late } else { Delay::OnTime }
    }

    fn partial(
        &mut self,
        batch: &InputBatch,
        selection: &[Selected],
        outbox: &mut Outbox,
    ) -> Result<u64, CorruptState> {
        Ok(self.sides.send(batch, selection, false, outbox))
    }

    fn merge<'e>(
        &mut self,
        (key, body): Entry<'e>,
        watermark: i64,
        store: &mut Store,
        out: &mut Emitted,
    ) -> Result<MergeOutcome<'e>, CorruptState> {
        let Arrival { side, has_null_key, row: own, .. } = Arrival::read(body)?;
        let time = own.time;
        if self.is_late(time, watermark) {
            return Ok(MergeOutcome::Late(LateEntry { rows: 1, dead_letter: &[] }));
        }
        if has_null_key {
            self.sides.emit(side, own, None, false, out);
            return Ok(MergeOutcome::Done);
        }
        let mut of_key = self.prefix.to_vec();
        varint::write_prefixed(&mut of_key, key);
        let at = |side: u8, time: i64, number: i64| [&of_key[..], &[side], &sortable(time), &sortable(number)].concat();

        let earliest = || at(1 - side, time.saturating_sub(self.window.size), i64::MIN);
        let first = self.next_partner.take().unwrap_or_else(earliest);
        let last = at(1 - side, time.saturating_add(self.window.size), i64::MAX);
        let mut is_matched = false;
        let mut newly_matched = Vec::new();
        for (key, value) in store.range(&first, &last) {
            if out.is_full() {
                self.next_partner = Some(key.into_owned());
                break;
            }
            let (partner, was_matched) = read_row(&key, &value)?;
            self.sides.emit(side, own, Some(partner), false, out);
            is_matched = true;
            if self.sides.is_outer(1 - side) && !was_matched {
                newly_matched.push((key.into_owned(), [&[1], &value[1..]].concat()));
            }
        }
        for (key, value) in &newly_matched {
            store.put(key, Some(value));
        }
        if self.next_partner.is_some() {
            return Ok(MergeOutcome::Unfinished);
        }

        // Numbers fall, so that the first row of this time has the last one given.
        let number = match store.range(&at(side, time, i64::MIN), &at(side, time, i64::MAX)).next() {
            Some((newest, _)) => KeyEnd::read(&newest)?.number.saturating_sub(1),
            None => 0,
        };
        let key = at(side, time, number);
        let mut value = Vec::with_capacity(body.len());
        value.push(is_matched.into());
        write_optional(&mut value, own.record_key);
        value.extend_from_slice(own.columns);
        store.put(&key, Some(&value));
        self.timers.set(store, time, &key[self.prefix.len()..]);
        Ok(MergeOutcome::Done)
    }

    fn emit(&mut self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Result<bool, CorruptState> {
        if let Some(first) = self.untimed.take() {
            self.set_missing_timers(&first, store)?;
            return Ok(false);
        }
        store.put(&self.timed_at, Some(&digest_of_positions(store)));
        // A row can go once the latest row that could match it would be late.
        let reach = self.output_delay();
        let due = self.timers.take_due(store, |time| time.saturating_add(reach) < watermark)?;
        for (time, name) in &due {
            if out.is_full() {
                self.timers.set(store, *time, name);
                continue;
            }
            let key = [&self.prefix[..], name].concat();
            let side = KeyEnd::read(&key)?.side;
            if self.sides.is_outer(side)
                && let Some(value) = store.get(&key)
                && let (unmatched, false) = read_row(&key, &value)?
            {
                self.sides.emit(side, unmatched, None, false, out);
            }
            store.put(&key, None);
        }
        self.timers.save(store);
        Ok(due.is_empty())
    }

    fn output_delay(&self) -> i64 {
        self.window.size + self.window.grace
    }
}
