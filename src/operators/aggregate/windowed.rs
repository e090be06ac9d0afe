//! The task of a `group_by` with tumbling windows, hopping windows or none.
//!
//! A group is named by its window's end (0 with no window), its partition (0 if it is shuffled) and its key. In the
//! shuffle, the number of its rows comes before its state, and a straggler's dead letter behind that.

use std::collections::HashMap;

use super::accumulator::InputRow;
use super::group::{Aggregates, Group, MAX_PARTIAL_BYTES, MAX_PARTIALS};
use super::updates::{ResultRow, Updates};
use crate::operators::api::{
    Delay, EMITTED_AT_ONCE, Emitted, Entry, InputBatch, LateEntry, MergeOutcome, OperatorTask, Outbox, Selected,
};
use crate::operators::state::{WINDOW_END_LEN, Windows};
use crate::store::encoding::{CorruptState, Reader, sortable};
use crate::store::{self, Store};
use crate::wire::varint;

/// The kind of a group's key in the store.
const GROUP: u8 = b'g';

pub struct WindowedAggregate {
    prefix: [u8; 3],
    aggregates: Aggregates,
    windows: Windows,
    shuffles: bool,
    needs_old_rows: bool,
    /// The rows that are yet to be sent, with their number. They are grouped by how many windows they count in, and by
    /// their group's name in the last of those, so that a row is accumulated once.
    partials: HashMap<Box<[u8]>, (i64, Group), ahash::RandomState>,
    /// How many entries the partials will be, and how many bytes their accumulators have grown by.
    partial_entries: usize,
    partial_bytes: usize,
    /// How many entries were sent by themselves since the last flush.
    stragglers: usize,
    updates: Updates,
    scratch: Vec<u8>,
}

impl WindowedAggregate {
    pub fn new(number: u16, aggregates: Aggregates, windows: Windows, shuffles: bool, needs_old_rows: bool) -> Self {
        Self {
            prefix: store::prefix(GROUP, number),
            aggregates,
            windows,
            shuffles,
            needs_old_rows,
            partials: HashMap::default(),
            partial_entries: 0,
            partial_bytes: 0,
            stragglers: 0,
            updates: Updates::new(),
            scratch: Vec::new(),
        }
    }

    /// Sends a partial to each of its windows. Its rows can be late only for the last, whose entry alone counts them.
    fn send(&self, key: &[u8], rows: i64, group: &Group, dead_letter: &[u8], outbox: &mut Outbox) {
        let mut reader = Reader(key);
        let (Ok(count), Ok(last)) = (reader.long(), reader.sortable()) else { return };
        let mut name = [&sortable(last), reader.0].concat();
        let mut body = Vec::with_capacity(64 + dead_letter.len());
        for end in self.windows.ends(last, count) {
            name[..WINDOW_END_LEN].copy_from_slice(&sortable(end));
            body.clear();
            varint::write(&mut body, if end == last { rows } else { 0 });
            self.aggregates.write(group, &mut body);
            body.extend_from_slice(if end == last { dead_letter } else { &[] });
            // A key's windows have one owner, so that they come out in order.
            outbox.push(reader.0, &name, &body);
        }
    }

    fn result(&self, name: &[u8], group: &Group, store: &Store) -> Result<ResultRow, CorruptState> {
        let mut reader = Reader(name);
        let end = reader.sortable()?;
        let _partition = reader.long()?;
        let mut bytes = Vec::with_capacity(reader.0.len() + 64);
        bytes.extend_from_slice(reader.0);
        self.windows.write_edges(end, &mut bytes);
        let key_len = bytes.len();
        let status = self.aggregates.write_results(group, name, store, &mut bytes)?;
        // An open window can end further ahead than brokers allow a record's time to be.
        let time = if self.windows.is_final { end.saturating_sub(1) } else { group.time };
        Ok(ResultRow { bytes, key_len, time, status })
    }

    fn stored_result(&self, key: &[u8], state: &[u8], store: &Store) -> Result<ResultRow, CorruptState> {
        self.result(&key[self.prefix.len()..], &self.aggregates.read(&mut Reader(state))?, store)
    }

    /// Returns the first keys under a prefix whose windows are closed, and emits their results if `out` is given.
    fn closed(
        &self,
        prefix: &[u8],
        watermark: i64,
        store: &Store,
        mut out: Option<&mut Emitted>,
    ) -> Result<Vec<Vec<u8>>, CorruptState> {
        let mut keys = Vec::new();
        for (key, state) in store.with_prefix(prefix).take(EMITTED_AT_ONCE) {
            let is_closed = self.windows.is_closed(Reader(&key[prefix.len()..]).sortable()?, watermark);
            if !is_closed || out.as_ref().is_some_and(|out| out.is_full()) {
                break;
            }
            if let Some(out) = &mut out {
                self.stored_result(&key, &state, store)?.emit(false, out);
            }
            keys.push(key.into_owned());
        }
        Ok(keys)
    }
}

impl OperatorTask for WindowedAggregate {
    fn delay(&self, time: i64, now: i64) -> Delay {
        self.windows.delay(time, now)
    }

    fn partial(
        &mut self,
        batch: &InputBatch,
        selection: &[Selected],
        outbox: &mut Outbox,
    ) -> Result<u64, CorruptState> {
        let mut inputs = self.aggregates.inputs(batch.values)?;
        let mut dropped = 0;
        for selected in selection {
            let source = &batch.rows[selected.row as usize];
            let weight = if selected.withdraws { -1 } else { 1 };
            let row = InputRow { index: selected.index as usize, time: source.timestamp, weight };
            let windows = self.windows.count_open(row.time, selected.now);
            if windows == 0 {
                dropped += 1;
                continue;
            }
            self.scratch.clear();
            varint::write(&mut self.scratch, windows);
            self.scratch.extend(sortable(self.windows.last_end(row.time)));
            varint::write(&mut self.scratch, if self.shuffles { 0 } else { source.partition.into() });
            self.scratch.extend_from_slice(batch.keys.get(row.index));
            if let Some(dead_letter) = selected.dead_letter {
                let mut alone = self.aggregates.empty(row.time);
                self.aggregates.add(&mut alone, &mut inputs, row)?;
                self.send(&self.scratch, 1, &alone, dead_letter, outbox);
                self.stragglers += windows as usize;
                continue;
            }
            let (rows, group) = match self.partials.get_mut(&self.scratch[..]) {
                Some(partial) => partial,
                None => {
                    self.partial_entries += windows as usize;
                    self.partials.entry(self.scratch[..].into()).or_insert((0, self.aggregates.empty(row.time)))
                }
            };
            *rows += i64::from(!selected.withdraws);
            self.partial_bytes += self.aggregates.add(group, &mut inputs, row)? * windows as usize;
            if self.partial_entries >= MAX_PARTIALS || self.partial_bytes >= MAX_PARTIAL_BYTES {
                self.flush(outbox);
            }
        }
        Ok(dropped)
    }

    fn flush(&mut self, outbox: &mut Outbox) {
        (self.stragglers, self.partial_entries, self.partial_bytes) = (0, 0, 0);
        let mut partials = std::mem::take(&mut self.partials);
        let mut drained = Vec::from_iter(partials.drain());
        if self.aggregates.takes_withdrawals {
            // A withdrawal can count in fewer windows than its row did, and must not get there first.
            drained.sort_by_key(|(key, _)| std::cmp::Reverse(Reader(key).long().ok()));
        }
        for (key, (rows, group)) in drained {
            self.send(&key, rows, &group, &[], outbox);
        }
        self.partials = partials;
    }

    fn merge<'e>(
        &mut self,
        (name, body): Entry<'e>,
        watermark: i64,
        store: &mut Store,
        _: &mut Emitted,
    ) -> Result<MergeOutcome<'e>, CorruptState> {
        let mut body = Reader(body);
        let rows = body.long()?;
        let mut group = self.aggregates.read(&mut body)?;
        if self.windows.is_closed(Reader(name).sortable()?, watermark) {
            let late = LateEntry { rows: rows as u64, dead_letter: body.0 };
            return Ok(if rows > 0 { MergeOutcome::Late(late) } else { MergeOutcome::Done });
        }
        let key = [&self.prefix[..], name].concat();
        let stored = store.get(&key).map(|state| self.aggregates.read(&mut Reader(&state))).transpose()?;
        if !self.windows.is_final && !self.updates.contains_key(&key) {
            let old = stored.as_ref().filter(|_| self.needs_old_rows || self.aggregates.takes_withdrawals);
            self.updates.insert(key.clone(), old.map(|old| self.result(name, old, store)).transpose()?);
        }
        if let Some(stored) = stored {
            let later = std::mem::replace(&mut group, stored);
            self.aggregates.merge(&mut group, later)?;
        }
        self.aggregates.save_members(&mut group, name, store)?;
        self.scratch.clear();
        self.aggregates.write(&group, &mut self.scratch);
        store.put(&key, (!self.aggregates.is_emptied(&group)).then_some(&self.scratch));
        Ok(MergeOutcome::Done)
    }

    fn emit(&mut self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Result<bool, CorruptState> {
        while let Some((key, old)) = self.updates.pop_first() {
            let new = store.get(&key).map(|state| self.stored_result(&key, &state, store)).transpose()?;
            ResultRow::emit_change(old, new, self.needs_old_rows, out);
            if out.is_full() {
                return Ok(false);
            }
        }
        if self.windows.window.is_none() {
            return Ok(true);
        }
        let mut closed = self.closed(&self.prefix, watermark, store, self.windows.is_final.then_some(&mut *out))?;
        if closed.is_empty() {
            closed = self.closed(&self.aggregates.members_prefix, watermark, store, None)?;
        }
        for key in &closed {
            store.put(key, None);
        }
        Ok(closed.is_empty())
    }

    fn has_updates(&self) -> bool {
        !self.updates.is_empty()
    }

    fn output_delay(&self) -> i64 {
        self.windows.output_delay()
    }

    fn unflushed(&self) -> usize {
        if self.windows.can_close_early() { self.partial_entries + self.stragglers } else { 0 }
    }

    fn oldest_window(&self, store: &Store) -> Result<Option<i64>, CorruptState> {
        let oldest = self.windows.can_close_early().then(|| store.with_prefix(&self.prefix).next()).flatten();
        oldest.map(|(key, _)| Reader(&key[self.prefix.len()..]).sortable()).transpose()
    }
}
