//! The operator `join`.
//!
//! A row is stored under its key, its side, its time and a number that tells it from its equals.
//! Its value is whether it has been matched, its record's key, and its columns.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use serde_json::{Value, json};

use super::api::read::{self, stateful_keys};
use super::api::{
    Delay, EMITTED_AT_ONCE, Emitted, EmittedRow, Entry, InputBatch, LateEntry, MergeOutcome, NULL, Operator,
    OperatorEffects, OperatorInput, OperatorKind, OperatorOutput, OperatorTask, Outbox, OutputColumns, ReadOperator,
    RowStatus, Selected, StateTypes, Window, common_type, fingerprint_of, key_type,
};
use crate::document::declare::{Key, declare_table};
use crate::document::{Item, Table};
use crate::engine::Description;
use crate::engine::config::NamedExpr;
use crate::schema::arrow_type::annotated_arrow_type;
use crate::schema::json::other_keys;
use crate::schema::model::Schema;
use crate::store::encoding::{CorruptState, Reader, sortable, write_optional};
use crate::store::{self, Store};
use crate::wire::varint;

const LEFT: u8 = 0;
const RIGHT: u8 = 1;

/// Stands in the shuffle for the side of a left row with a null key, which no row can match.
const NULL_KEY: u8 = 2;

const IS_LEFT: [(&str, bool); 2] = [("inner", false), ("left", true)];

declare_table! {
    mod keys {
        /// Pairs the rows of two nodes whose keys are equal and whose times are close.
        join: join_keys::TABLE,
    }
}

declare_table! {
    mod join_keys + stateful_keys {
        /// The node on the left side.
        left: Text => Required("orders"),
        /// The node on the right side.
        right: Text => Required("orders"),
        /// The left side's key: a SQL expression, or a list of them.
        left_key: List(&Text) => Required("id"),
        /// The right side's key, with as many parts as the left's.
        right_key: List(&Text) => Required("id"),
        /// How far apart the times of a pair may be.
        window: Scalar => Required("10m"),
        /// With "left", a left row that finds no partner comes out with nulls.
        r#type: Choice(&IS_LEFT) => Default("inner"),
        /// Goes before the names of the left side's columns.
        left_prefix: Text => Default("left_"),
        /// Goes before the names of the right side's columns.
        right_prefix: Text => Default("right_"),
    }
}

pub const KIND: OperatorKind =
    OperatorKind { key: keys::join, read: |item| ReadOperator::WithSides(item.table().as_ref().and_then(read)) };

/// Each array has the left side's item, and then the right's.
#[derive(Debug)]
struct Join {
    keys: [Vec<NamedExpr>; 2],
    prefixes: [String; 2],
    window: Window,
    is_left: bool,
    shuffles: bool,
}

fn read(table: &Table) -> Option<(Arc<dyn Operator>, Vec<String>)> {
    let sides = [join_keys::left, join_keys::right].map(|side| table.require(side).and_then(Item::text));
    let key = |side: Key| table.require(side)?.list(|item| read::named_expression(side.name, item));
    let [left, right] = [join_keys::left_key, join_keys::right_key].map(key);
    let prefixes = [join_keys::left_prefix, join_keys::right_prefix].map(|prefix| table.value(prefix, Item::text));
    let is_left = table.value(join_keys::r#type, |item| item.choice(&IS_LEFT));
    let window = read::window(table, table.require(join_keys::window), false);
    let shuffles = table.flag(stateful_keys::shuffle);
    let keys = [left?, right?];
    if keys[0].len() != keys[1].len() {
        return table.problem("the two sides have different numbers of keys".to_owned(), "list as many for each");
    }
    let join = Join { keys, prefixes, window: window?, is_left, shuffles };
    Some((Arc::new(join), sides.into_iter().collect::<Option<_>>()?))
}

impl Operator for Join {
    fn effects(&self) -> OperatorEffects {
        let input = |side: u8, name| OperatorInput {
            keys: self.keys[usize::from(side)].clone(),
            values: Vec::new(),
            row_prefix: Some(self.prefixes[usize::from(side)].clone()),
            keeps_key: side == LEFT,
            name: Some(name),
        };
        OperatorEffects {
            inputs: vec![input(LEFT, "left"), input(RIGHT, "right")],
            output: OperatorOutput::Rows,
            window: Some(self.window),
            shuffles: self.shuffles,
            has_watermark: true,
            emits_updates: false,
        }
    }

    fn fingerprint(&self) -> Value {
        json!([
            self.keys.iter().flatten().map(fingerprint_of).collect::<Value>(),
            [self.window.size, self.window.grace],
            [self.is_left, self.shuffles],
            self.prefixes,
        ])
    }

    fn infer_types(&self, sides: &[Vec<Description>]) -> Result<StateTypes, String> {
        let key = |index: usize| common_type(sides.iter().flatten(), index, &format!("key {}", index + 1), key_type);
        let keys = (0..self.keys[0].len()).map(key).collect::<Result<_, _>>()?;
        Ok(StateTypes { keys, sides: sides.iter().map(|paths| all_columns(paths)).collect::<Result<_, _>>()? })
    }

    fn output_columns(&self, types: &StateTypes) -> Result<OutputColumns, String> {
        let mut columns: Vec<Field> = Vec::new();
        for (prefix, side) in self.prefixes.iter().zip(&types.sides) {
            for column in side {
                let name = format!("{prefix}{}", column.name());
                if columns.iter().any(|other| *other.name() == name) {
                    return Err(format!("both sides give a column `{name}`; set left_prefix or right_prefix"));
                }
                columns.push((**column).clone().with_name(name));
            }
        }
        Ok(OutputColumns { value: columns.into(), key: None })
    }

    fn start(&self, number: u16, types: &StateTypes, store: &Store) -> Result<Box<dyn OperatorTask>, CorruptState> {
        let prefix = store::prefix(store::INDEXED, number);
        let by_time = store.with_prefix(&prefix).map(|(key, _)| Ok((KeyEnd::read(&key)?.time, key.into())));
        Ok(Box::new(IntervalJoin {
            prefix,
            window: self.window,
            is_left: self.is_left,
            shuffles: self.shuffles,
            no_right: vec![NULL; types.sides[usize::from(RIGHT)].len()],
            by_time: by_time.collect::<Result<_, _>>()?,
            next_partner: None,
        }))
    }
}

/// Returns the columns that a row has on any of these paths.
fn all_columns(paths: &[Description]) -> Result<Fields, String> {
    let mut columns: Vec<Field> = Vec::new();
    for schema in paths.iter().flat_map(|path| &path.schema) {
        let schema = &other_keys::declared(schema, false);
        let row = Schema::of_column("Row", &annotated_arrow_type(schema, schema.root)?)?;
        let DataType::Struct(own) = annotated_arrow_type(&row, row.root)? else {
            return Err("JSON needs a schema to be joined; set input.schema_file or input.subject".to_owned());
        };
        let new: Vec<_> = own.iter().filter(|own| columns.iter().all(|column| column.name() != own.name())).collect();
        columns.extend(new.into_iter().map(|column| (**column).clone()));
    }
    Ok(columns.into())
}

struct IntervalJoin {
    prefix: [u8; 3],
    window: Window,
    is_left: bool,
    shuffles: bool,
    /// A right side with every column null.
    no_right: Vec<u8>,
    /// The keys of the stored rows by time. It is rebuilt from the store.
    by_time: BTreeSet<(i64, Box<[u8]>)>,
    /// The key of the next partner of the row that is being merged. One row can have more pairs than fit in memory.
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
    fn read(time: i64, bytes: &'a [u8]) -> Result<Self, CorruptState> {
        let mut reader = Reader(bytes);
        Ok(Self { time, record_key: reader.optional_bytes()?, columns: reader.0 })
    }
}

/// The end of a stored row's key.
struct KeyEnd {
    side: u8,
    time: i64,
    number: i64,
}

impl KeyEnd {
    fn read(key: &[u8]) -> Result<Self, CorruptState> {
        let mut reader = Reader(key.last_chunk::<17>().ok_or(CorruptState)?);
        Ok(Self { side: reader.fixed::<1>()?[0], time: reader.sortable()?, number: reader.sortable()? })
    }
}

fn emit_pair(left: Half, right: Half, out: &mut Emitted) {
    let key = left.record_key.map(|key| out.append(&[key]));
    let value = out.append(&[left.columns, right.columns]);
    out.rows.push(EmittedRow { key, value, time: left.time.max(right.time), status: RowStatus::Good });
}

impl IntervalJoin {
    fn is_late(&self, time: i64, now: i64) -> bool {
        time.saturating_add(self.window.grace) < now
    }

    fn emit_unmatched(&self, left: Half, out: &mut Emitted) {
        emit_pair(left, Half { columns: &self.no_right, ..left }, out);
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
        let mut dropped = 0;
        let mut key = Vec::new();
        let mut body = Vec::new();
        for selected in selection {
            let row = &batch.rows[selected.row as usize];
            let has_null_key = batch.keys.has_null(selected.index as usize);
            if has_null_key && (batch.side == RIGHT || !self.is_left) {
                dropped += 1;
                continue;
            }
            key.clear();
            varint::write(&mut key, if self.shuffles { 0 } else { row.partition.into() });
            key.extend_from_slice(batch.keys.get(selected.index as usize));
            body.clear();
            body.push(if has_null_key { NULL_KEY } else { batch.side });
            varint::write(&mut body, row.timestamp);
            write_optional(&mut body, row.record.key.filter(|_| batch.side == LEFT));
            body.extend_from_slice(row.value());
            outbox.push(&key, &key, &body);
        }
        Ok(dropped)
    }

    fn merge<'e>(
        &mut self,
        (key, body): Entry<'e>,
        watermark: i64,
        store: &mut Store,
        out: &mut Emitted,
    ) -> Result<MergeOutcome<'e>, CorruptState> {
        let mut reader = Reader(body);
        let [side @ (LEFT | RIGHT | NULL_KEY)] = reader.fixed()? else { return Err(CorruptState) };
        let time = reader.long()?;
        let stored = reader.0;
        let own = Half::read(time, stored)?;
        if self.is_late(time, watermark) {
            return Ok(MergeOutcome::Late(LateEntry { rows: 1, dead_letter: &[] }));
        }
        if side == NULL_KEY {
            self.emit_unmatched(own, out);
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
                self.next_partner = Some(key.to_vec());
                break;
            }
            let (was_matched, rest) = value.split_first().ok_or(CorruptState)?;
            let other = Half::read(KeyEnd::read(&key)?.time, rest)?;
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
        for (key, value) in &newly_matched {
            store.put(key, Some(value));
        }
        if self.next_partner.is_some() {
            return Ok(MergeOutcome::Unfinished);
        }

        // Numbers fall, so that the first row of this time has the last one given.
        let last = at(side, time, i64::MAX);
        let number = match store.range(&at(side, time, i64::MIN), &last).next() {
            Some((newest, _)) => KeyEnd::read(&newest)?.number.saturating_sub(1),
            None => 0,
        };
        let key = at(side, time, number);
        store.put(&key, Some(&[&[is_matched.into()], stored].concat()));
        self.by_time.insert((time, key.into()));
        Ok(MergeOutcome::Done)
    }

    fn emit(&mut self, watermark: i64, store: &mut Store, out: &mut Emitted) -> Result<bool, CorruptState> {
        for _ in 0..EMITTED_AT_ONCE {
            // A row can go once the latest row that could match it would be late.
            let is_due = |(time, _): &(i64, _)| self.is_late(time.saturating_add(self.window.size), watermark);
            if !self.by_time.first().is_some_and(is_due) {
                return Ok(true);
            }
            let Some((time, key)) = self.by_time.pop_first() else { return Ok(true) };
            if self.is_left
                && KeyEnd::read(&key)?.side == LEFT
                && let Some([0, unmatched @ ..]) = store.get(&key).as_deref()
            {
                self.emit_unmatched(Half::read(time, unmatched)?, out);
            }
            store.put(&key, None);
        }
        Ok(false)
    }

    fn output_delay(&self) -> i64 {
        self.window.size + self.window.grace
    }
}
