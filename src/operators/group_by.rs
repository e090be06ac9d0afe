//! The operator `group_by`.
//!
//! A group is named by its window's end (0 with no window), its partition (0 if it is shuffled) and its key.
//! Its state is the greatest event time and then each accumulator. In the shuffle, the number of its rows
//! comes before that, and a straggler's dead letter behind it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use serde_json::{Value, json};
use weir_sql::AggregateCall;

use super::accumulator::{Accumulator, Aggregate, FUNCTIONS, Function};
use super::api::read::{self, stateful_keys};
use super::api::{
    Delay, EMITTED_AT_ONCE, Emitted, EmittedRow, Entry, InputBatch, LateEntry, MergeOutcome, Operator, OperatorEffects,
    OperatorInput, OperatorKind, OperatorOutput, OperatorTask, Outbox, OutputColumns, PRESENT, ReadOperator, RowStatus,
    Selected, StateTypes, Window, common_type, fingerprint_of, key_type, nullable,
};
use super::scalar::Argument;
use crate::document::declare::declare_table;
use crate::document::{Item, Table, suggest};
use crate::engine::Description;
use crate::engine::config::NamedExpr;
use crate::engine::errors::{ErrorClass, RecordError};
use crate::schema::arrow_type::UTC;
use crate::store::encoding::{CorruptState, Reader, sortable};
use crate::store::{self, Store, StoredRow};
use crate::wire::varint;

/// The kind of a group's key in the store.
const GROUP: u8 = b'g';

/// Bounds what a slot holds back between commits.
const MAX_PARTIALS: usize = 100_000;

const WINDOW_END_LEN: usize = size_of::<i64>();
const WINDOW_COLUMNS: [&str; 2] = ["window_start", "window_end"];
const IS_FINAL: [(&str, bool); 2] = [("updates", false), ("final", true)];

declare_table! {
    mod keys {
        /// Aggregates rows by key, and by window if it has one.
        group_by: group_by_keys::TABLE,
    }
}

declare_table! {
    mod group_by_keys + stateful_keys {
        /// What to group by: a list of columns, or names with SQL expressions. With none there is one group.
        keys: Either(&[List(&Text), DottedMap(&Text)]),
        /// The result's columns: names, each with a call such as `count(*)` or `sum(amount)`.
        aggregates: DottedMap(&Text) => Required({ n = "count(*)" }),
        /// The length of tumbling windows. It adds the columns `window_start` and `window_end`.
        window: Scalar,
        /// Whether a group's values come out at each commit, or once when its window closes.
        emit: Choice(&IS_FINAL) => Default("updates"),
    }
}

pub const KIND: OperatorKind =
    OperatorKind { key: keys::group_by, read: |item| ReadOperator::OfNode(item.table().as_ref().and_then(read)) };

#[derive(Debug)]
struct GroupBy {
    keys: Vec<NamedExpr>,
    /// The functions, each with its argument.
    aggregates: Vec<(Function, NamedExpr)>,
    window: Option<Window>,
    is_final: bool,
    shuffles: bool,
}

fn read(table: &Table) -> Option<Arc<dyn Operator>> {
    let keys = table.get(group_by_keys::keys).map_or(Some(Vec::new()), read_keys);
    let aggregates = table.require(group_by_keys::aggregates).and_then(read_aggregates);
    let is_final = table.value(group_by_keys::emit, |item| item.choice(&IS_FINAL));
    let window = read::window(table, table.get(group_by_keys::window), !is_final);
    let shuffles = table.flag(stateful_keys::shuffle);
    if !table.has(group_by_keys::window) && (is_final || table.has(stateful_keys::grace)) {
        return table.problem("`grace` and emit = \"final\" need a window".to_owned(), "add window = \"1m\"");
    }
    let group = GroupBy { keys: keys?, aggregates: aggregates?, window, is_final, shuffles };
    let own = group.keys.iter().chain(group.arguments()).map(|named| named.name.as_str());
    let columns: Vec<_> = own.chain(window.iter().flat_map(|_| WINDOW_COLUMNS)).collect();
    if let Some(twice) = (1..columns.len()).find(|index| columns[..*index].contains(&columns[*index])) {
        return table.problem(format!("two columns would be named `{}`", columns[twice]), "rename one");
    }
    Some(Arc::new(group))
}

/// Reads a table of names and expressions, or a list of columns, each named after its path's last part.
fn read_keys(item: Item) -> Option<Vec<NamedExpr>> {
    if item.is_table() {
        return item.dotted_entries().iter().map(|(name, item)| read::named_expression(name, *item)).collect();
    }
    let column = |item: Item| {
        let text = item.text()?;
        if !text.chars().all(|each| each.is_alphanumeric() || "._".contains(each)) {
            let remedy = "write keys = { name = \"expression\" }";
            return item.problem("a key that is an expression needs a name".to_owned(), remedy);
        }
        read::named_expression(text.rsplit('.').next()?, item)
    };
    item.one_or_many().into_iter().map(column).collect()
}

fn read_aggregates(item: Item) -> Option<Vec<(Function, NamedExpr)>> {
    let aggregates: Vec<_> = item.dotted_entries().iter().map(|(name, item)| read_aggregate(name, *item)).collect();
    if aggregates.is_empty() {
        return item.problem("there is no aggregate".to_owned(), "add n = \"count(*)\"");
    }
    aggregates.into_iter().collect()
}

fn read_aggregate(name: &str, item: Item) -> Option<(Function, NamedExpr)> {
    let remedy = "write one call, and compute on its result with with_columns in a later node";
    let call = AggregateCall::parse(&item.text()?)
        .map_or_else(|error| item.problem(format!("invalid SQL: {error}"), remedy), Some)?;
    let Some((_, function)) = FUNCTIONS.iter().find(|(known, _)| *known == call.function) else {
        let known = FUNCTIONS.map(|(known, _)| known);
        let remedy =
            suggest(&call.function, known.into_iter()).unwrap_or_else(|| format!("use one of {}", known.join(", ")));
        return item.problem(format!("there is no aggregate `{}`", call.function), &remedy);
    };
    Some((*function, read::named(name, item, call.argument)?))
}

impl GroupBy {
    fn arguments(&self) -> impl Iterator<Item = &NamedExpr> {
        self.aggregates.iter().map(|(_, argument)| argument)
    }

    fn typed_aggregates(&self, types: &StateTypes) -> Vec<Aggregate> {
        let arguments = self.aggregates.iter().zip(&types.sides[0]);
        arguments.map(|((function, _), argument)| Aggregate::new(*function, argument.data_type())).collect()
    }
}

impl Operator for GroupBy {
    fn effects(&self) -> OperatorEffects {
        let input = OperatorInput {
            keys: self.keys.clone(),
            values: self.arguments().cloned().collect(),
            ..Default::default()
        };
        OperatorEffects {
            inputs: vec![input],
            output: OperatorOutput::Namesakes,
            window: self.window,
            shuffles: self.shuffles,
            has_watermark: self.window.is_some(),
            emits_updates: !self.is_final,
        }
    }

    fn fingerprint(&self) -> Value {
        json!([
            self.keys.iter().map(fingerprint_of).collect::<Value>(),
            self.arguments().map(fingerprint_of).collect::<Value>(),
            self.window.map(|window| [window.size, window.least_grace]),
            [self.is_final, self.shuffles],
        ])
    }

    fn infer_types(&self, sides: &[Vec<Description>]) -> Result<StateTypes, String> {
        let paths = &sides[0];
        let keys = self.keys.iter().enumerate().map(|(index, key)| common_type(paths, index, &key.name, key_type));
        let arguments = self.aggregates.iter().enumerate().map(|(index, (function, named))| {
            let refusal = |given: &DataType| format!("`{}` cannot be computed from {given}", named.name);
            let widen = |given| Aggregate::argument_type(*function, &given).ok_or_else(|| refusal(&given));
            common_type(paths, self.keys.len() + index, &named.name, widen)
        });
        Ok(StateTypes { keys: keys.collect::<Result<_, _>>()?, sides: vec![arguments.collect::<Result<_, _>>()?] })
    }

    fn output_columns(&self, types: &StateTypes) -> Result<OutputColumns, String> {
        let edge = |name| nullable(name, DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into())));
        let keys = types.keys.iter().map(|key| (**key).clone());
        let key: Vec<Field> = keys.chain(self.window.iter().flat_map(|_| WINDOW_COLUMNS.map(edge))).collect();
        let results = self.arguments().zip(self.typed_aggregates(types));
        let results = results.map(|(named, aggregate)| nullable(&named.name, aggregate.result));
        Ok(OutputColumns { value: key.iter().cloned().chain(results).collect(), key: Some(key.into()) })
    }

    fn start(&self, number: u16, types: &StateTypes, _: &Store) -> Result<Box<dyn OperatorTask>, CorruptState> {
        Ok(Box::new(WindowedAggregate {
            prefix: store::prefix(GROUP, number),
            aggregates: self.typed_aggregates(types),
            names: self.arguments().map(|named| named.name.clone()).collect(),
            window: self.window,
            is_final: self.is_final,
            shuffles: self.shuffles,
            partials: HashMap::default(),
            stragglers: 0,
            updated: BTreeSet::new(),
            scratch: Vec::new(),
        }))
    }
}

struct WindowedAggregate {
    prefix: [u8; 3],
    aggregates: Vec<Aggregate>,
    /// The name of each aggregate's column.
    names: Vec<String>,
    window: Option<Window>,
    is_final: bool,
    shuffles: bool,
    /// The groups of rows that are yet to be sent, each with the number of its rows.
    partials: HashMap<Box<[u8]>, (i64, Group), ahash::RandomState>,
    /// How many rows were sent by themselves since the last flush.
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
    fn new(aggregates: &[Aggregate], time: i64) -> Self {
        Self { time, accumulators: aggregates.iter().map(Aggregate::empty).collect() }
    }

    fn read(aggregates: &[Aggregate], reader: &mut Reader) -> Result<Self, CorruptState> {
        let time = reader.long()?;
        let accumulators = aggregates.iter().map(|aggregate| aggregate.read(reader)).collect::<Result<_, _>>()?;
        Ok(Self { time, accumulators })
    }

    fn write(&self, out: &mut Vec<u8>) {
        varint::write(out, self.time);
        for accumulator in &self.accumulators {
            accumulator.write(out);
        }
    }

    /// Adds the row at `index` of the arguments.
    #[inline]
    fn add(
        &mut self,
        aggregates: &[Aggregate],
        time: i64,
        arguments: &[Argument],
        index: usize,
    ) -> Result<(), CorruptState> {
        self.time = self.time.max(time);
        for ((aggregate, accumulator), argument) in aggregates.iter().zip(&mut self.accumulators).zip(arguments) {
            aggregate.add(accumulator, argument, index)?;
        }
        Ok(())
    }

    fn send(&self, name: &[u8], rows: i64, dead_letter: &[u8], outbox: &mut Outbox) {
        let mut body = Vec::with_capacity(64 + dead_letter.len());
        varint::write(&mut body, rows);
        self.write(&mut body);
        body.extend_from_slice(dead_letter);
        // A key's windows have one owner, so that they come out in order.
        outbox.push(&name[WINDOW_END_LEN..], name, &body);
    }
}

impl WindowedAggregate {
    fn window_end(&self, time: i64) -> i64 {
        self.window.map_or(0, |window| time.saturating_add(window.size - time.rem_euclid(window.size)))
    }

    fn can_close_early(&self) -> bool {
        self.window.is_some_and(|window| window.least_grace < window.grace)
    }

    fn is_closed(&self, window_end: i64, time: i64) -> bool {
        self.window.is_some_and(|window| window_end.saturating_add(window.grace) <= time)
    }

    /// Returns the key and state of a group in the oldest window.
    fn oldest<'s>(&self, store: &'s Store) -> Option<StoredRow<'s>> {
        store.with_prefix(&self.prefix).next()
    }

    fn end_of(&self, stored_key: &[u8]) -> Result<i64, CorruptState> {
        Reader(&stored_key[self.prefix.len()..]).sortable()
    }

    /// Emits a group's keys and window, which are also its record's key, and then its results.
    fn emit_row(&self, stored_key: &[u8], state: &[u8], out: &mut Emitted) -> Result<(), CorruptState> {
        let group = Group::read(&self.aggregates, &mut Reader(state))?;
        let mut name = Reader(&stored_key[self.prefix.len()..]);
        let end = name.sortable()?;
        let _partition = name.long()?;
        let start = out.append(&[name.0]).start;
        for edge in self.window.iter().flat_map(|window| [end.saturating_sub(window.size), end]) {
            out.bytes.push(PRESENT);
            varint::write(&mut out.bytes, edge);
        }
        let key = start..out.bytes.len();
        let mut status = RowStatus::Good;
        for ((aggregate, accumulator), name) in self.aggregates.iter().zip(&group.accumulators).zip(&self.names) {
            if aggregate.write_result(accumulator, &mut out.bytes).is_err() {
                status = RowStatus::BadResult(RecordError::new(ErrorClass::Expression, format!("`{name}` overflows")));
            }
        }
        // An open window can end further ahead than brokers allow a record's time to be.
        let time = if self.is_final { end.saturating_sub(1) } else { group.time };
        out.rows.push(EmittedRow { key: Some(key), value: start..out.bytes.len(), time, status });
        Ok(())
    }
}

impl OperatorTask for WindowedAggregate {
    fn delay(&self, time: i64, now: i64) -> Delay {
        let end = self.window_end(time);
        match self.window {
            _ if self.is_closed(end, now) => Delay::Late,
            Some(window) if end.saturating_add(window.least_grace) <= now => Delay::Straggler,
            _ => Delay::OnTime,
        }
    }

    fn partial(
        &mut self,
        batch: &InputBatch,
        selection: &[Selected],
        outbox: &mut Outbox,
    ) -> Result<u64, CorruptState> {
        let arguments: Vec<_> = batch.values.iter().map(Argument::new).collect::<Result<_, _>>()?;
        for selected in selection {
            let row = &batch.rows[selected.row as usize];
            let index = selected.index as usize;
            let time = row.timestamp;
            let end = self.window_end(time);
            self.scratch.clear();
            self.scratch.extend(sortable(end));
            varint::write(&mut self.scratch, if self.shuffles { 0 } else { row.partition.into() });
            self.scratch.extend_from_slice(batch.keys.get(index));
            if let Some(dead_letter) = selected.dead_letter {
                let mut alone = Group::new(&self.aggregates, time);
                alone.add(&self.aggregates, time, &arguments, index)?;
                alone.send(&self.scratch, 1, dead_letter, outbox);
                self.stragglers += 1;
                continue;
            }
            let (rows, group) = match self.partials.get_mut(&self.scratch[..]) {
                Some(partial) => partial,
                None => self.partials.entry(self.scratch[..].into()).or_insert((0, Group::new(&self.aggregates, time))),
            };
            *rows += 1;
            group.add(&self.aggregates, time, &arguments, index)?;
            if self.partials.len() >= MAX_PARTIALS {
                self.flush(outbox);
            }
        }
        Ok(0)
    }

    fn flush(&mut self, outbox: &mut Outbox) {
        self.stragglers = 0;
        for (name, (rows, group)) in self.partials.drain() {
            group.send(&name, rows, &[], outbox);
        }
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
        let mut group = Group::read(&self.aggregates, &mut body)?;
        if self.is_closed(Reader(name).sortable()?, watermark) {
            return Ok(MergeOutcome::Late(LateEntry { rows: rows as u64, dead_letter: body.0 }));
        }
        let key = [&self.prefix[..], name].concat();
        if let Some(state) = store.get(&key) {
            let stored = Group::read(&self.aggregates, &mut Reader(&state))?;
            group.time = group.time.max(stored.time);
            let pairs = group.accumulators.iter_mut().zip(stored.accumulators);
            for (aggregate, (into, other)) in self.aggregates.iter().zip(pairs) {
                aggregate.merge(into, other)?;
            }
        }
        self.scratch.clear();
        group.write(&mut self.scratch);
        store.put(&key, Some(&self.scratch));
        if !self.is_final {
            self.updated.insert(key);
        }
        Ok(MergeOutcome::Done)
    }

    fn emit(&mut self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Result<bool, CorruptState> {
        for _ in 0..EMITTED_AT_ONCE {
            if let Some(key) = self.updated.pop_first() {
                if let Some(state) = store.get(&key) {
                    self.emit_row(&key, &state, out)?;
                }
                continue;
            }
            let Some((key, state)) = self.oldest(store) else { return Ok(true) };
            if !self.is_closed(self.end_of(&key)?, watermark) {
                return Ok(true);
            }
            if self.is_final {
                self.emit_row(&key, &state, out)?;
            }
            let key = key.into_owned();
            store.put(&key, None);
        }
        Ok(false)
    }

    fn has_updates(&self) -> bool {
        !self.updated.is_empty()
    }

    fn output_delay(&self) -> i64 {
        self.window.map_or(0, |window| window.grace)
    }

    fn unflushed(&self) -> usize {
        if self.can_close_early() { self.partials.len() + self.stragglers } else { 0 }
    }

    fn oldest_window(&self, store: &Store) -> Result<Option<i64>, CorruptState> {
        let oldest = self.oldest(store).filter(|_| self.can_close_early());
        oldest.map(|(key, _)| self.end_of(&key)).transpose()
    }
}
