//! `group_by`.
//!
//! A group is named by its window's end (0 with no window), its partition (0 if it is shuffled) and its key.
//! Its state is the greatest event time and then each accumulator. In the shuffle, the number of its rows
//! comes before that, and a straggler's letter behind it.

use std::collections::{BTreeSet, HashMap};

use super::accumulator::{Accumulator, Aggregate, PRESENT};
use super::encoding::{Read, Reader, sortable};
use super::operator::{Delay, EMITTED_AT_ONCE, Emitted, EmittedRow, Input, LateEntry, Offered, Operator};
use super::shuffle::{Entry, Outbox};
use super::store::{self, Store};
use crate::config::{GroupByConfig, Window};
use crate::wire::varint;

/// Bounds what a slot holds back between commits.
const MAX_PARTIALS: usize = 100_000;

const WINDOW_END: usize = size_of::<i64>();

pub struct Grouping {
    prefix: [u8; 3],
    aggregates: Vec<Aggregate>,
    window: Option<Window>,
    is_final: bool,
    shuffles: bool,
    /// Groups of rows that are yet to be sent, with their number.
    partials: HashMap<Box<[u8]>, (i64, Group), ahash::RandomState>,
    /// Those sent by themselves since the last flush.
    stragglers: usize,
    /// The store's keys of the groups whose update is yet to be emitted.
    updated: BTreeSet<Vec<u8>>,
    scratch: Vec<u8>,
}

struct Group {
    time: i64,
    accumulators: Vec<Accumulator>,
}

impl Group {
    fn add(&mut self, aggregates: &[Aggregate], time: i64, arguments: &[u8]) -> Read<()> {
        self.time = self.time.max(time);
        let mut arguments = Reader(arguments);
        for (aggregate, accumulator) in aggregates.iter().zip(&mut self.accumulators) {
            aggregate.add(accumulator, &mut arguments)?;
        }
        Ok(())
    }

    fn send(&self, name: &[u8], rows: i64, letter: &[u8], outbox: &mut Outbox) {
        let mut body = Vec::with_capacity(64 + letter.len());
        varint::write(&mut body, rows);
        self.write(&mut body);
        body.extend_from_slice(letter);
        // A key's windows have one owner, so that they come out in order.
        outbox.push(&name[WINDOW_END..], name, &body);
    }

    fn write(&self, out: &mut Vec<u8>) {
        varint::write(out, self.time);
        self.accumulators.iter().for_each(|accumulator| accumulator.write(out));
    }
}

impl Grouping {
    pub fn new(stage: u16, config: &GroupByConfig, aggregates: Vec<Aggregate>) -> Self {
        Self {
            prefix: store::prefix(store::GROUP, stage),
            aggregates,
            window: config.window,
            is_final: config.is_final,
            shuffles: config.shuffles,
            partials: HashMap::default(),
            stragglers: 0,
            updated: BTreeSet::new(),
            scratch: Vec::new(),
        }
    }

    fn window_end(&self, time: i64) -> i64 {
        self.window.map_or(0, |window| time.saturating_add(window.size - time.rem_euclid(window.size)))
    }

    fn can_close_early(&self) -> bool {
        self.window.is_some_and(|window| window.least_grace < window.grace)
    }

    fn empty_group(&self, time: i64) -> Group {
        Group { time, accumulators: self.aggregates.iter().map(Aggregate::empty).collect() }
    }

    fn oldest<'s>(&self, store: &'s Store) -> Option<Entry<'s>> {
        store.from(&self.prefix).next().filter(|(key, _)| key.starts_with(&self.prefix))
    }

    fn is_closed(&self, window_end: i64, time: i64) -> bool {
        self.window.is_some_and(|window| window_end.saturating_add(window.grace) <= time)
    }

    fn read(&self, reader: &mut Reader) -> Read<Group> {
        let time = reader.long()?;
        Ok(Group {
            time,
            accumulators: self.aggregates.iter().map(|aggregate| aggregate.read(reader)).collect::<Read<_>>()?,
        })
    }

    /// The row's keys and window, which are also its record's key, and then its results.
    fn emit_row(&self, stored_key: &[u8], state: &[u8], out: &mut Emitted) -> Read<()> {
        let (mut name, group) = (Reader(&stored_key[self.prefix.len()..]), self.read(&mut Reader(state))?);
        let (end, _partition) = (name.sortable()?, name.long()?);
        let start = out.append(&[name.0]).start;
        for edge in self.window.iter().flat_map(|window| [end.saturating_sub(window.size), end]) {
            out.bytes.push(PRESENT);
            varint::write(&mut out.bytes, edge);
        }
        let (key, mut overflow) = (start..out.bytes.len(), None);
        for (index, (aggregate, accumulator)) in self.aggregates.iter().zip(&group.accumulators).enumerate() {
            if !aggregate.write_result(accumulator, &mut out.bytes) {
                overflow = Some(index);
            }
        }
        // An open window can end further ahead than brokers allow a record's time to be.
        let time = if self.is_final { end.saturating_sub(1) } else { group.time };
        out.rows.push(EmittedRow { key: Some(key), value: start..out.bytes.len(), time, overflow });
        Ok(())
    }
}

impl Operator for Grouping {
    fn delay(&self, time: i64, passed: i64) -> Delay {
        let end = self.window_end(time);
        match self.window {
            _ if self.is_closed(end, passed) => Delay::Late,
            Some(window) if end.saturating_add(window.least_grace) <= passed => Delay::Straggler,
            _ => Delay::OnTime,
        }
    }

    fn offer(&mut self, Input { row, projected, letter, .. }: Input, outbox: &mut Outbox) -> Read<Offered> {
        let (time, end) = (row.timestamp, self.window_end(row.timestamp));
        self.scratch.clear();
        self.scratch.extend(sortable(end));
        varint::write(&mut self.scratch, if self.shuffles { 0 } else { row.partition.into() });
        self.scratch.extend_from_slice(projected.key);
        if let Some(letter) = letter {
            let mut alone = self.empty_group(time);
            alone.add(&self.aggregates, time, projected.values)?;
            alone.send(&self.scratch, 1, letter, outbox);
            self.stragglers += 1;
            return Ok(Offered::Taken);
        }
        let (rows, group) = match self.partials.get_mut(&self.scratch[..]) {
            Some(partial) => partial,
            None => {
                let group = self.empty_group(time);
                self.partials.entry(self.scratch[..].into()).or_insert((0, group))
            }
        };
        *rows += 1;
        group.add(&self.aggregates, time, projected.values)?;
        if self.partials.len() >= MAX_PARTIALS {
            self.flush(outbox);
        }
        Ok(Offered::Taken)
    }

    fn unflushed(&self) -> usize {
        if self.can_close_early() { self.partials.len() + self.stragglers } else { 0 }
    }

    fn oldest_window(&self, store: &Store) -> Read<Option<i64>> {
        let oldest = self.oldest(store).filter(|_| self.can_close_early());
        oldest.map(|(key, _)| Reader(&key[self.prefix.len()..]).sortable()).transpose()
    }

    fn flush(&mut self, outbox: &mut Outbox) {
        self.stragglers = 0;
        for (name, (rows, group)) in self.partials.drain() {
            group.send(&name, rows, &[], outbox);
        }
    }

    fn receive<'e>(
        &mut self,
        (name, body): Entry<'e>,
        watermark: i64,
        store: &mut Store,
        _: &mut Emitted,
    ) -> Read<Option<LateEntry<'e>>> {
        let mut body = Reader(body);
        let (rows, mut group) = (body.long()?, self.read(&mut body)?);
        if self.is_closed(Reader(name).sortable()?, watermark) {
            return Ok(Some(LateEntry { rows: rows as u64, letter: body.0 }));
        }
        let key = [&self.prefix[..], name].concat();
        if let Some(held) = store.get(&key).map(|state| self.read(&mut Reader(state))).transpose()? {
            group.time = group.time.max(held.time);
            for ((aggregate, into), other) in self.aggregates.iter().zip(&mut group.accumulators).zip(held.accumulators)
            {
                aggregate.merge(into, other)?;
            }
        }
        self.scratch.clear();
        group.write(&mut self.scratch);
        store.put(&key, Some(&self.scratch));
        if !self.is_final {
            self.updated.insert(key);
        }
        Ok(None)
    }

    fn emit(&mut self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Read<bool> {
        for _ in 0..EMITTED_AT_ONCE {
            if let Some(key) = self.updated.pop_first() {
                store.get(&key).map(|state| self.emit_row(&key, state, out)).transpose()?;
                continue;
            }
            let Some((key, state)) = self.oldest(store) else {
                return Ok(true);
            };
            if !self.is_closed(Reader(&key[self.prefix.len()..]).sortable()?, watermark) {
                return Ok(true);
            }
            if self.is_final {
                self.emit_row(key, state, out)?;
            }
            let key = key.to_vec();
            store.put(&key, None);
        }
        Ok(false)
    }

    fn has_updates(&self) -> bool {
        !self.updated.is_empty()
    }

    fn holdback(&self) -> Option<i64> {
        self.window.map(|window| window.grace)
    }
}
