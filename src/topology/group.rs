//! `group_by`.
//!
//! A group is named by its window's end (0 with no window), its partition (0 if it is shuffled) and its key.
//! Its state is the greatest event time and then each accumulator.

use std::collections::{BTreeSet, HashMap};

use super::accumulator::{Accumulator, Aggregate, PRESENT};
use super::encoding::{Read, Reader, sortable};
use super::operator::{EMITTED_AT_ONCE, Emitted, EmittedRow, Input, Offered, Operator};
use super::shuffle::Outbox;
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
    /// The store's keys of the groups whose update is yet to be emitted.
    updated: BTreeSet<Vec<u8>>,
    scratch: Vec<u8>,
}

struct Group {
    time: i64,
    accumulators: Vec<Accumulator>,
}

impl Group {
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
            updated: BTreeSet::new(),
            scratch: Vec::new(),
        }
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
    fn offer(&mut self, Input { row, projected, stream_time, .. }: Input, outbox: &mut Outbox) -> Read<Offered> {
        let time = row.timestamp;
        let end = self.window.map_or(0, |window| time.saturating_add(window.size - time.rem_euclid(window.size)));
        if self.is_closed(end, stream_time) {
            return Ok(Offered::Late);
        }
        self.scratch.clear();
        self.scratch.extend(sortable(end));
        varint::write(&mut self.scratch, if self.shuffles { 0 } else { row.partition.into() });
        self.scratch.extend_from_slice(projected.key);
        let (rows, group) = match self.partials.get_mut(&self.scratch[..]) {
            Some(partial) => partial,
            None => {
                let group = Group { time, accumulators: self.aggregates.iter().map(Aggregate::empty).collect() };
                self.partials.entry(self.scratch[..].into()).or_insert((0, group))
            }
        };
        (*rows, group.time) = (*rows + 1, group.time.max(time));
        let mut arguments = Reader(projected.values);
        for (aggregate, accumulator) in self.aggregates.iter().zip(&mut group.accumulators) {
            aggregate.add(accumulator, &mut arguments)?;
        }
        if self.partials.len() >= MAX_PARTIALS {
            self.flush(outbox);
        }
        Ok(Offered::Taken)
    }

    fn flush(&mut self, outbox: &mut Outbox) {
        for (name, (rows, group)) in self.partials.drain() {
            self.scratch.clear();
            varint::write(&mut self.scratch, rows);
            group.write(&mut self.scratch);
            // A key's windows have one owner, so that they come out in order.
            outbox.push(&name[WINDOW_END..], &name, &self.scratch);
        }
    }

    fn receive(&mut self, name: &[u8], body: &[u8], watermark: i64, store: &mut Store, _: &mut Emitted) -> Read<u64> {
        let mut body = Reader(body);
        let (rows, mut group) = (body.long()?, self.read(&mut body)?);
        if self.is_closed(Reader(name).sortable()?, watermark) {
            return Ok(rows as u64);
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
        Ok(0)
    }

    fn emit(&mut self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Read<bool> {
        for _ in 0..EMITTED_AT_ONCE {
            if let Some(key) = self.updated.pop_first() {
                store.get(&key).map(|state| self.emit_row(&key, state, out)).transpose()?;
                continue;
            }
            let Some((key, state)) = store.from(&self.prefix).next().filter(|(key, _)| key.starts_with(&self.prefix))
            else {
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
