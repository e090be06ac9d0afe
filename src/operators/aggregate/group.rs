//! All the aggregates of a node, and their state for one group.
//!
//! That state is the greatest event time, the number of rows if they can be withdrawn, and then each accumulator.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Fields};

use super::accumulator::{Accumulator, Aggregate, Input, InputRow};
use super::call::Call;
use super::members::Members;
use crate::engine::errors::{ErrorClass, RecordError};
use crate::operators::api::RowStatus;
use crate::store::encoding::{CorruptState, Reader};
use crate::store::{self, Store};
use crate::wire::varint;

/// The kind of the keys of an aggregate's members in the store.
const MEMBER: u8 = b'm';

/// Bound what a slot holds back between commits. One group must also fit a record of the shuffle.
pub const MAX_PARTIALS: usize = 100_000;
pub const MAX_PARTIAL_BYTES: usize = 8 << 20;

pub struct Aggregates {
    aggregates: Vec<Aggregate>,
    pub takes_withdrawals: bool,
    /// The start of the keys of all members. A group's name follows.
    pub members_prefix: [u8; 3],
}

#[derive(Clone)]
pub struct Group {
    pub time: i64,
    /// The number of rows less that of withdrawals. It is stored only if there can be withdrawals.
    weight: i64,
    accumulators: Vec<Accumulator>,
}

/// The columns of one batch, for each aggregate.
pub struct Inputs<'a> {
    inputs: Vec<Input<'a>>,
    scratch: Vec<u8>,
}

impl Aggregates {
    /// Binds the calls of the node with this `number` to the types of their columns.
    pub fn new(calls: &[Call], values: &Fields, takes_withdrawals: bool, number: u16) -> Result<Self, String> {
        let mut aggregates = Vec::new();
        let mut first = 0;
        for call in calls {
            aggregates.push(Aggregate::new(call, values, first, takes_withdrawals)?);
            first += call.columns.len();
        }
        Ok(Self { aggregates, takes_withdrawals, members_prefix: store::prefix(MEMBER, number) })
    }

    pub fn result_types(&self) -> impl Iterator<Item = &DataType> {
        self.aggregates.iter().map(|aggregate| &aggregate.result)
    }

    pub fn inputs<'a>(&self, values: &'a [ArrayRef]) -> Result<Inputs<'a>, CorruptState> {
        let inputs = self.aggregates.iter().map(|aggregate| aggregate.input(values)).collect::<Result<_, _>>()?;
        Ok(Inputs { inputs, scratch: Vec::new() })
    }

    pub fn empty(&self, time: i64) -> Group {
        Group { time, weight: 0, accumulators: self.aggregates.iter().map(Aggregate::empty).collect() }
    }

    /// Returns whether all the rows of a group have been withdrawn.
    pub fn is_emptied(&self, group: &Group) -> bool {
        self.takes_withdrawals && group.weight <= 0
    }

    /// Adds a row, and returns how many bytes the group has grown by.
    #[inline]
    pub fn add(&self, group: &mut Group, inputs: &mut Inputs, row: InputRow) -> Result<usize, CorruptState> {
        group.time = group.time.max(row.time);
        group.weight += row.weight;
        let mut growth = 0;
        for ((aggregate, accumulator), input) in self.aggregates.iter().zip(&mut group.accumulators).zip(&inputs.inputs)
        {
            growth += aggregate.add(accumulator, input, row, &mut inputs.scratch)?;
        }
        Ok(growth)
    }

    /// Adds the group of some `later` rows, which has no members in the store.
    pub fn merge(&self, group: &mut Group, later: Group) -> Result<(), CorruptState> {
        group.time = group.time.max(later.time);
        group.weight += later.weight;
        let pairs = group.accumulators.iter_mut().zip(later.accumulators);
        self.aggregates.iter().zip(pairs).try_for_each(|(aggregate, (into, later))| aggregate.merge(into, later))
    }

    pub fn read(&self, reader: &mut Reader) -> Result<Group, CorruptState> {
        let time = reader.long()?;
        let weight = if self.takes_withdrawals { reader.long()? } else { 0 };
        let accumulators = self.aggregates.iter().map(|aggregate| aggregate.read(reader)).collect::<Result<_, _>>()?;
        Ok(Group { time, weight, accumulators })
    }

    pub fn write(&self, group: &Group, out: &mut Vec<u8>) {
        varint::write(out, group.time);
        if self.takes_withdrawals {
            varint::write(out, group.weight);
        }
        for (aggregate, accumulator) in self.aggregates.iter().zip(&group.accumulators) {
            aggregate.write(accumulator, out);
        }
    }

    /// Moves the changes to the members of the group with this `name` into the store.
    pub fn save_members(&self, group: &mut Group, name: &[u8], store: &mut Store) -> Result<(), CorruptState> {
        let mut members = self.members(group, name);
        members.try_for_each(|(members, prefix)| members.save(store, &prefix, self.takes_withdrawals))
    }

    /// Moves the members of the group with this `name` out of the store.
    pub fn unsave_members(&self, group: &mut Group, name: &[u8], store: &mut Store) -> Result<(), CorruptState> {
        self.members(group, name).try_for_each(|(members, prefix)| members.unsave(store, &prefix))
    }

    fn members<'g>(&self, group: &'g mut Group, name: &[u8]) -> impl Iterator<Item = (&'g mut Members, Vec<u8>)> {
        group.accumulators.iter_mut().enumerate().filter_map(move |(index, accumulator)| match accumulator {
            Accumulator::Members(members) => Some((members, self.prefix_of(name, index))),
            _ => None,
        })
    }

    fn prefix_of(&self, name: &[u8], aggregate: usize) -> Vec<u8> {
        let mut prefix = [&self.members_prefix[..], name].concat();
        varint::write(&mut prefix, aggregate as i64);
        prefix
    }

    /// Appends the results of the group with this `name`.
    pub fn write_results(
        &self,
        group: &Group,
        name: &[u8],
        store: &Store,
        out: &mut Vec<u8>,
    ) -> Result<RowStatus, CorruptState> {
        let mut status = RowStatus::Good;
        for (index, (aggregate, accumulator)) in self.aggregates.iter().zip(&group.accumulators).enumerate() {
            if aggregate.write_result(accumulator, store, || self.prefix_of(name, index), out)?.is_err() {
                let message = format!("`{}` overflows", aggregate.name);
                status = RowStatus::BadResult(RecordError::new(ErrorClass::Expression, message));
            }
        }
        Ok(status)
    }
}
