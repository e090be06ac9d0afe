//! A `top` at work.
//!
//! A list is named by its window's end (0 with no window), and by its partition (0 if it is shuffled) and key behind
//! their length. Each row is stored under that name and its place: its sort key, its time, its offset and its digest.
//! Its value is the number of its copies, its id, its time and its columns.
//!
//! An entry of the shuffle has the list's name. Its body is the row's weight, its place and a straggler's dead letter
//! behind their lengths, and then its id, time and columns.
//!
//! Only the first n rows are kept, unless rows can be withdrawn: any other may then move up.

use std::collections::{BTreeMap, HashMap, HashSet};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128_with_seed};

use crate::engine::record::Row;
use crate::operators::api::{
    Delay, EMITTED_AT_ONCE, Emitted, EmittedRow, Entry, InputBatch, LateEntry, MergeOutcome, OperatorTask, Outbox,
    PRESENT, Selected,
};
use crate::operators::state::{Argument, Direction, WINDOW_END_LEN, Windows, write_sort_key};
use crate::store::encoding::{CorruptState, Reader, sortable, write_optional};
use crate::store::{self, Store};
use crate::wire::varint;

/// The kind of a row's key in the store.
const ROW: u8 = b'n';

/// Bounds what a slot holds back between commits.
const MAX_PARTIAL_BYTES: usize = 16 << 20;

/// About how many bytes a row takes in memory, beside its own.
const ROW_OVERHEAD: usize = 96;

#[derive(Debug, Clone)]
pub struct Settings {
    pub directions: Vec<Direction>,
    pub n: usize,
    pub windows: Windows,
    pub shuffles: bool,
    pub takes_withdrawals: bool,
    /// Whether the rows bring the columns of a window, so that none are added.
    pub has_own_edges: bool,
}

pub struct TopTask {
    prefix: [u8; 3],
    settings: Settings,
    /// The best rows of each list that are yet to be sent, in order. They are grouped by how many windows they count
    /// in, and by their list's name in the last of those.
    partials: HashMap<Box<[u8]>, Vec<Candidate>, ahash::RandomState>,
    partial_bytes: usize,
    /// How many entries were made since the last flush.
    partial_entries: usize,
    /// The lists that have changed since the last commit, each with the rows that it had then.
    touched: BTreeMap<Vec<u8>, Vec<Candidate>>,
}

#[derive(Clone)]
struct Candidate {
    place: Vec<u8>,
    /// The id, the time and the columns.
    row: Vec<u8>,
}

/// A row of the output.
#[derive(PartialEq, Eq, Hash)]
struct Ranked {
    key: Vec<u8>,
    value: Vec<u8>,
    time: i64,
}

impl Ranked {
    fn emit(&self, withdraws: bool, out: &mut Emitted) {
        let row = EmittedRow::new(Some(out.append(&[&self.key])), out.append(&[&self.value]), self.time);
        out.rows.push(EmittedRow { withdraws, ..row });
    }
}

impl TopTask {
    pub fn new(number: u16, settings: Settings) -> Self {
        Self {
            prefix: store::prefix(ROW, number),
            settings,
            partials: HashMap::default(),
            partial_bytes: 0,
            partial_entries: 0,
            touched: BTreeMap::new(),
        }
    }

    /// Makes the candidate of a row. `place` lacks the digest.
    fn candidate(&self, row: &Row, place: &[u8]) -> Candidate {
        // An update keeps the record key of the row that it replaces, and so its id.
        let id = match row.record.key.filter(|_| self.settings.takes_withdrawals) {
            Some(key) => xxh3_64(key),
            None => xxh3_64_with_seed(row.value(), xxh3_64(place)),
        };
        let mut encoded = Vec::with_capacity(row.value().len() + 16);
        encoded.extend(id.to_be_bytes());
        varint::write(&mut encoded, row.timestamp);
        encoded.extend_from_slice(row.value());
        Candidate { place: [place, &xxh3_128_with_seed(row.value(), id).to_be_bytes()].concat(), row: encoded }
    }

    /// Sends a row to each of its windows. It can be late only for the last, whose entry alone has a `dead_letter`.
    fn send(&self, key: &[u8], candidate: &Candidate, weight: i64, dead_letter: Option<&[u8]>, outbox: &mut Outbox) {
        let mut reader = Reader(key);
        let (Ok(count), Ok(last)) = (reader.long(), reader.sortable()) else { return };
        let mut name = sortable(last).to_vec();
        varint::write_prefixed(&mut name, reader.0);
        let mut body = Vec::with_capacity(candidate.place.len() + candidate.row.len() + 8);
        for end in self.settings.windows.ends(last, count) {
            name[..WINDOW_END_LEN].copy_from_slice(&sortable(end));
            body.clear();
            varint::write(&mut body, weight);
            varint::write_prefixed(&mut body, &candidate.place);
            write_optional(&mut body, dead_letter.filter(|_| end == last));
            body.extend_from_slice(&candidate.row);
            outbox.push(reader.0, &name, &body);
        }
    }

    /// Returns the first n rows of the list under a prefix.
    fn first_rows(&self, prefix: &[u8], store: &Store) -> Result<Vec<Candidate>, CorruptState> {
        let mut rows = Vec::new();
        for (key, value) in store.with_prefix(prefix).take(self.settings.n) {
            let mut reader = Reader(&value);
            let copies = (reader.long()? as usize).min(self.settings.n - rows.len());
            rows.extend(std::iter::repeat_n(
                Candidate { place: key[prefix.len()..].to_vec(), row: reader.0.to_vec() },
                copies,
            ));
        }
        Ok(rows)
    }

    /// Removes the rows of a list that come after this place.
    fn trim(prefix: &[u8], last: &[u8], store: &mut Store) {
        let after = [prefix, last, &[0]].concat();
        for key in Vec::from_iter(store.with_prefix_from(prefix, &after).map(|(key, _)| key.into_owned())) {
            store.put(&key, None);
        }
    }

    /// Returns the output rows of the list under a prefix.
    fn ranked(&self, prefix: &[u8], rows: &[Candidate]) -> Result<Vec<Ranked>, CorruptState> {
        let windows = self.settings.windows;
        let mut name = Reader(&prefix[self.prefix.len()..]);
        let end = name.sortable()?;
        let mut group = Reader(name.bytes()?);
        let _partition = group.long()?;
        let mut edges = Vec::new();
        windows.write_edges(end, &mut edges);
        let mut ids = HashSet::new();
        let mut ranked = Vec::with_capacity(rows.len());
        for (rank, candidate) in (1..).zip(rows) {
            let mut reader = Reader(&candidate.row);
            let mut id = u64::from_be_bytes(reader.fixed()?);
            let time = reader.long()?;
            let mut key = [group.0, &edges, &[PRESENT]].concat();
            let mut value = [reader.0, if self.settings.has_own_edges { &[] } else { &edges }, &[PRESENT]].concat();
            varint::write(&mut value, rank);
            if windows.is_final {
                varint::write(&mut key, rank);
            } else {
                while !ids.insert(id) {
                    id = id.wrapping_add(1);
                }
                varint::write_prefixed(&mut key, format!("{id:016x}").as_bytes());
            }
            ranked.push(Ranked { key, value, time: if windows.is_final { end.saturating_sub(1) } else { time } });
        }
        Ok(ranked)
    }

    /// Emits how a list has changed: first all that is withdrawn, so that a sink's own key can pass from row to row.
    fn emit_changes(
        &self,
        prefix: &[u8],
        old: &[Candidate],
        store: &mut Store,
        out: &mut Emitted,
    ) -> Result<(), CorruptState> {
        let new = self.first_rows(prefix, store)?;
        if let Some(last) = new.get(self.settings.n - 1).filter(|_| !self.settings.takes_withdrawals) {
            Self::trim(prefix, &last.place, store);
        }
        if self.settings.windows.is_final {
            return Ok(());
        }
        let (old, new) = (self.ranked(prefix, old)?, self.ranked(prefix, &new)?);
        for (rows, others, withdraws) in [(&old, &new, true), (&new, &old, false)] {
            let changed = rows.iter().enumerate().filter(|(index, row)| others.get(*index) != Some(row));
            changed.for_each(|(_, row)| row.emit(withdraws, out));
        }
        Ok(())
    }

    /// Evicts some rows of closed windows, and emits those of final lists. Returns false if there were none.
    fn close(&self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Result<bool, CorruptState> {
        let Settings { windows, n, .. } = self.settings;
        let mut evicted = 0;
        while evicted < EMITTED_AT_ONCE && !out.is_full() {
            let Some((key, _)) = store.with_prefix(&self.prefix).next() else { break };
            let mut name = Reader(&key[self.prefix.len()..]);
            if !windows.is_closed(name.sortable()?, watermark) {
                break;
            }
            name.bytes()?;
            let prefix = key[..key.len() - name.0.len()].to_vec();
            // The first key of a list that is only partly evicted has an empty value, which no row has.
            let is_emitted = name.0.is_empty();
            if windows.is_final && !is_emitted {
                self.ranked(&prefix, &self.first_rows(&prefix, store)?)?.iter().for_each(|row| row.emit(false, out));
            }
            let most = n + EMITTED_AT_ONCE;
            let keys = Vec::from_iter(store.with_prefix(&prefix).take(most).map(|(key, _)| key.into_owned()));
            keys.iter().for_each(|key| store.put(key, None));
            if keys.len() == most {
                store.put(&prefix, Some(&[]));
            }
            evicted += keys.len();
        }
        Ok(evicted > 0)
    }
}

impl OperatorTask for TopTask {
    fn delay(&self, time: i64, now: i64) -> Delay {
        self.settings.windows.delay(time, now)
    }

    fn partial(
        &mut self,
        batch: &InputBatch,
        selection: &[Selected],
        outbox: &mut Outbox,
    ) -> Result<u64, CorruptState> {
        let Settings { n, windows, shuffles, takes_withdrawals, .. } = self.settings;
        let terms: Vec<_> = batch.values.iter().map(Argument::new).collect::<Result<_, _>>()?;
        let mut dropped = 0;
        let mut key = Vec::new();
        let mut place = Vec::new();
        for selected in selection {
            let row = &batch.rows[selected.row as usize];
            let count = windows.count_open(row.timestamp, selected.now);
            if count == 0 {
                dropped += 1;
                continue;
            }
            key.clear();
            varint::write(&mut key, count);
            key.extend(sortable(windows.last_end(row.timestamp)));
            varint::write(&mut key, if shuffles { 0 } else { row.partition.into() });
            key.extend_from_slice(batch.keys.get(selected.index as usize));
            place.clear();
            for (term, direction) in terms.iter().zip(&self.settings.directions) {
                write_sort_key(term.get(selected.index as usize), *direction, &mut place);
            }
            place.extend(sortable(row.timestamp));
            place.extend(sortable(row.offset.unwrap_or(-1)));
            let is_straggler = !selected.withdraws && windows.delay(row.timestamp, selected.now) == Delay::Straggler;
            if takes_withdrawals || is_straggler {
                let weight = if selected.withdraws { -1 } else { 1 };
                let dead_letter = is_straggler.then(|| selected.dead_letter.unwrap_or_default());
                self.send(&key, &self.candidate(row, &place), weight, dead_letter, outbox);
                self.partial_entries += count as usize;
                continue;
            }
            let last = self.partials.get(&key[..]).and_then(|best| best.get(n - 1));
            if last.is_some_and(|last| last.place[..last.place.len() - size_of::<u128>()] < place[..]) {
                continue;
            }
            let candidate = self.candidate(row, &place);
            let best = match self.partials.get_mut(&key[..]) {
                Some(best) => best,
                None => self.partials.entry(key[..].into()).or_default(),
            };
            if best.len() < n {
                self.partial_entries += count as usize;
            }
            let size = |it: &Candidate| (it.place.len() + it.row.len() + ROW_OVERHEAD) * count as usize;
            self.partial_bytes += size(&candidate);
            best.insert(best.partition_point(|other| other.place <= candidate.place), candidate);
            self.partial_bytes -= best.get(n).map_or(0, size);
            best.truncate(n);
            if self.partial_bytes >= MAX_PARTIAL_BYTES {
                self.flush(outbox);
            }
        }
        Ok(dropped)
    }

    fn flush(&mut self, outbox: &mut Outbox) {
        (self.partial_entries, self.partial_bytes) = (0, 0);
        let mut partials = std::mem::take(&mut self.partials);
        for (key, best) in partials.drain() {
            best.iter().for_each(|candidate| self.send(&key, candidate, 1, None, outbox));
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
        let (weight, place, dead_letter) = (body.long()?, body.bytes()?, body.optional_bytes()?);
        if self.settings.windows.is_closed(Reader(name).sortable()?, watermark) {
            let late = |dead_letter| MergeOutcome::Late(LateEntry { rows: 1, dead_letter });
            return Ok(dead_letter.map_or(MergeOutcome::Done, late));
        }
        let mut key = [&self.prefix[..], name].concat();
        let Settings { n, windows, takes_withdrawals, .. } = self.settings;
        // Such a list is neither trimmed nor emitted before its window closes.
        let is_left_alone = takes_withdrawals && windows.is_final;
        if !is_left_alone && !self.touched.contains_key(&key) {
            self.touched.insert(key.clone(), self.first_rows(&key, store)?);
        }
        if !takes_withdrawals && self.touched[&key].get(n - 1).is_some_and(|last| last.place[..] <= *place) {
            return Ok(MergeOutcome::Done);
        }
        key.extend_from_slice(place);
        let copies = store.get(&key).map_or(Ok(0), |value| Reader(&value).long())? + weight;
        let mut value = Vec::with_capacity(body.0.len() + 1);
        varint::write(&mut value, copies);
        value.extend_from_slice(body.0);
        store.put(&key, (copies > 0).then_some(&value));
        Ok(MergeOutcome::Done)
    }

    fn emit(&mut self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Result<bool, CorruptState> {
        while let Some((prefix, old)) = self.touched.pop_first() {
            self.emit_changes(&prefix, &old, store, out)?;
            if out.is_full() {
                return Ok(false);
            }
        }
        Ok(self.settings.windows.window.is_none() || !self.close(watermark, store, out)?)
    }

    fn has_updates(&self) -> bool {
        !self.touched.is_empty()
    }

    fn output_delay(&self) -> i64 {
        self.settings.windows.output_delay()
    }

    fn unflushed(&self) -> usize {
        if self.settings.windows.can_close_early() { self.partial_entries } else { 0 }
    }

    fn oldest_window(&self, store: &Store) -> Result<Option<i64>, CorruptState> {
        let oldest = self.settings.windows.can_close_early().then(|| store.with_prefix(&self.prefix).next()).flatten();
        oldest.map(|(key, _)| Reader(&key[self.prefix.len()..]).sortable()).transpose()
    }
}
