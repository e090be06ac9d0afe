//! The task of a `group_by` with sessions.
//!
//! A session is named by its partition (0 if it is shuffled), its key, and the complement of its start, so that a key's
//! latest session comes first. Its group's time is that of its last row. An entry of the shuffle has the session's start,
//! the number of its rows, its group, and a straggler's dead letter.
//!
//! A session gets a timer when it gets its name. A timer that finds its session extended is set again, so that a row
//! which extends a session changes one key of the store.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::accumulator::InputRow;
use super::group::{Aggregates, Group, MAX_PARTIAL_BYTES, MAX_PARTIALS};
use super::updates::{ResultRow, Updates};
use crate::operators::api::{
    Delay, Emitted, Entry, InputBatch, LateEntry, MergeOutcome, OperatorTask, Outbox, Selected, Window,
};
use crate::operators::state::{Timers, write_edges};
use crate::store::encoding::{CorruptState, Reader, sortable};
use crate::store::{self, Store};
use crate::wire::varint;

/// The kind of a session's key in the store.
const SESSION: u8 = b's';

pub struct SessionAggregate {
    prefix: [u8; 3],
    aggregates: Aggregates,
    /// Its size is the gap.
    window: Window,
    is_final: bool,
    shuffles: bool,
    needs_old_rows: bool,
    /// For each key, the sessions of the rows that are yet to be sent. The owner merges those that touch.
    partials: HashMap<Box<[u8]>, SmallVec<[Partial; 1]>, ahash::RandomState>,
    /// How many entries were made since the last flush, and how many bytes their accumulators have grown by.
    partial_entries: usize,
    partial_bytes: usize,
    timers: Timers,
    updates: Updates,
    scratch: Vec<u8>,
}

struct Partial {
    start: i64,
    rows: i64,
    group: Group,
}

/// Returns the rest of a session's name, and its start.
fn split_name(name: &[u8]) -> Result<(&[u8], i64), CorruptState> {
    let (rest, start) = name.split_last_chunk::<8>().ok_or(CorruptState)?;
    Ok((rest, !Reader(start).sortable()?))
}

impl SessionAggregate {
    pub fn new(
        number: u16,
        aggregates: Aggregates,
        window: Window,
        is_final: bool,
        shuffles: bool,
        needs_old_rows: bool,
    ) -> Self {
        Self {
            prefix: store::prefix(SESSION, number),
            aggregates,
            window,
            is_final,
            shuffles,
            needs_old_rows,
            partials: HashMap::default(),
            partial_entries: 0,
            partial_bytes: 0,
            timers: Timers::new(number),
            updates: Updates::new(),
            scratch: Vec::new(),
        }
    }

    /// Returns the first time at which a row cannot join a session whose last row has this time.
    fn out_of_reach(&self, last: i64) -> i64 {
        last.saturating_add(self.window.size + 1)
    }

    /// Returns whether every row before `time` is late.
    fn is_past(&self, time: i64, now: i64) -> bool {
        time.saturating_add(self.window.grace) <= now
    }

    fn send(&self, key: &[u8], partial: &Partial, dead_letter: &[u8], body: &mut Vec<u8>, outbox: &mut Outbox) {
        body.clear();
        varint::write(body, partial.start);
        varint::write(body, partial.rows);
        self.aggregates.write(&partial.group, body);
        body.extend_from_slice(dead_letter);
        outbox.push(key, key, body);
    }

    fn result(&self, name: &[u8], group: &Group, store: &Store) -> Result<ResultRow, CorruptState> {
        let (key, start) = split_name(name)?;
        let mut key = Reader(key);
        let _partition = key.long()?;
        let end = group.time.saturating_add(self.window.size);
        let mut bytes = Vec::with_capacity(key.0.len() + 64);
        bytes.extend_from_slice(key.0);
        write_edges(start, end, &mut bytes);
        let key_len = bytes.len();
        let status = self.aggregates.write_results(group, name, store, &mut bytes)?;
        Ok(ResultRow { bytes, key_len, time: if self.is_final { end - 1 } else { group.time }, status })
    }

    /// Returns the stored sessions of a key that rows from `start` to `last` reach, the latest first.
    fn reached(&self, key: &[u8], start: i64, last: i64, store: &Store) -> Result<Vec<(Vec<u8>, Group)>, CorruptState> {
        let first = [&self.prefix[..], key, &sortable(!last.saturating_add(self.window.size))].concat();
        let mut reached = Vec::new();
        for (stored_key, state) in store.with_prefix_from(&first[..self.prefix.len() + key.len()], &first) {
            if self.out_of_reach(Reader(&state).long()?) <= start {
                break;
            }
            reached.push((stored_key.into_owned(), self.aggregates.read(&mut Reader(&state))?));
        }
        Ok(reached)
    }

    fn stored(&self, key: &[u8], store: &Store) -> Result<Option<Group>, CorruptState> {
        store.get(key).map(|state| self.aggregates.read(&mut Reader(&state))).transpose()
    }
}

impl OperatorTask for SessionAggregate {
    fn delay(&self, time: i64, now: i64) -> Delay {
        match now.saturating_sub(time) {
            behind if behind > self.window.grace => Delay::Late,
            behind if behind > self.window.least_grace => Delay::Straggler,
            _ => Delay::OnTime,
        }
    }

    fn partial(
        &mut self,
        batch: &InputBatch,
        selection: &[Selected],
        outbox: &mut Outbox,
    ) -> Result<u64, CorruptState> {
        let mut inputs = self.aggregates.inputs(batch.values)?;
        let gap = self.window.size;
        for selected in selection {
            let source = &batch.rows[selected.row as usize];
            let row = InputRow { index: selected.index as usize, time: source.timestamp, weight: 1 };
            self.scratch.clear();
            varint::write(&mut self.scratch, if self.shuffles { 0 } else { source.partition.into() });
            self.scratch.extend_from_slice(batch.keys.get(row.index));
            let new = || Partial { start: row.time, rows: 0, group: self.aggregates.empty(row.time) };
            if let Some(dead_letter) = selected.dead_letter {
                let mut alone = Partial { rows: 1, ..new() };
                self.aggregates.add(&mut alone.group, &mut inputs, row)?;
                self.send(&self.scratch, &alone, dead_letter, &mut Vec::new(), outbox);
                self.partial_entries += 1;
                continue;
            }
            let sessions = match self.partials.get_mut(&self.scratch[..]) {
                Some(sessions) => sessions,
                None => self.partials.entry(self.scratch[..].into()).or_default(),
            };
            let is_reached =
                |it: &Partial| (it.start.saturating_sub(gap)..=it.group.time.saturating_add(gap)).contains(&row.time);
            if !sessions.last().is_some_and(is_reached) {
                sessions.push(new());
                self.partial_entries += 1;
            }
            let Some(session) = sessions.last_mut() else { continue };
            session.start = session.start.min(row.time);
            session.rows += 1;
            self.partial_bytes += self.aggregates.add(&mut session.group, &mut inputs, row)?;
            if self.partial_entries >= MAX_PARTIALS || self.partial_bytes >= MAX_PARTIAL_BYTES {
                self.flush(outbox);
            }
        }
        Ok(0)
    }

    fn flush(&mut self, outbox: &mut Outbox) {
        (self.partial_entries, self.partial_bytes) = (0, 0);
        let mut partials = std::mem::take(&mut self.partials);
        let mut body = Vec::new();
        for (key, sessions) in partials.drain() {
            for session in &sessions {
                self.send(&key, session, &[], &mut body, outbox);
            }
        }
        self.partials = partials;
    }

    fn merge<'e>(
        &mut self,
        (key, body): Entry<'e>,
        watermark: i64,
        store: &mut Store,
        _: &mut Emitted,
    ) -> Result<MergeOutcome<'e>, CorruptState> {
        let mut body = Reader(body);
        let mut start = body.long()?;
        let rows = body.long()? as u64;
        let mut group = self.aggregates.read(&mut body)?;
        if self.is_past(start.saturating_add(1), watermark) {
            return Ok(MergeOutcome::Late(LateEntry { rows, dead_letter: body.0 }));
        }
        let reached = self.reached(key, start, group.time, store)?;
        if let Some((earliest, _)) = reached.last() {
            start = start.min(split_name(earliest)?.1);
        }
        let own_key = [&self.prefix[..], key, &sortable(!start)].concat();
        let name = &own_key[self.prefix.len()..];
        let mut is_new = true;
        for (stored_key, mut stored) in reached {
            let stored_name = &stored_key[self.prefix.len()..];
            if !self.is_final && !self.updates.contains_key(&stored_key) {
                self.updates.insert(stored_key.clone(), Some(self.result(stored_name, &stored, store)?));
            }
            if stored_key == own_key {
                is_new = false;
            } else {
                self.aggregates.unsave_members(&mut stored, stored_name, store)?;
                store.put(&stored_key, None);
            }
            let later = std::mem::replace(&mut group, stored);
            self.aggregates.merge(&mut group, later)?;
        }
        self.aggregates.save_members(&mut group, name, store)?;
        self.scratch.clear();
        self.aggregates.write(&group, &mut self.scratch);
        store.put(&own_key, Some(&self.scratch));
        if is_new {
            self.timers.set(store, self.out_of_reach(group.time), name);
            if !self.is_final {
                self.updates.entry(own_key).or_default();
            }
        }
        Ok(MergeOutcome::Done)
    }

    fn emit(&mut self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Result<bool, CorruptState> {
        self.timers.save(store);
        while let Some((key, old)) = self.updates.pop_first() {
            let new = self.stored(&key, store)?.map(|new| self.result(&key[self.prefix.len()..], &new, store));
            ResultRow::emit_change(old, new.transpose()?, self.needs_old_rows, out);
            if out.is_full() {
                return Ok(false);
            }
        }
        let grace = self.window.grace;
        let due = self.timers.take_due(store, |time| time.saturating_add(grace) <= watermark)?;
        for (time, name) in &due {
            let key = [&self.prefix[..], name].concat();
            let Some(mut group) = self.stored(&key, store)? else { continue };
            let out_of_reach = self.out_of_reach(group.time).max(*time);
            if !self.is_past(out_of_reach, watermark) || out.is_full() {
                self.timers.set(store, out_of_reach, name);
                continue;
            }
            if self.is_final {
                self.result(name, &group, store)?.emit(false, out);
            }
            self.aggregates.unsave_members(&mut group, name, store)?;
            store.put(&key, None);
        }
        self.timers.save(store);
        Ok(due.is_empty())
    }

    fn has_updates(&self) -> bool {
        !self.updates.is_empty()
    }

    fn output_delay(&self) -> i64 {
        self.window.grace + if self.is_final { 1 } else { self.window.size }
    }

    fn unflushed(&self) -> usize {
        if self.window.can_close_early() { self.partial_entries } else { 0 }
    }

    fn oldest_window(&self, store: &Store) -> Result<Option<i64>, CorruptState> {
        if self.window.can_close_early() { self.timers.earliest(store) } else { Ok(None) }
    }
}
