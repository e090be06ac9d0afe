//! One aggregate, bound to its types, and its state for one group.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, FieldRef};
use xxhash_rust::xxh3::xxh3_64;

use super::basic::{self, Overflow};
use super::call::{Call, Function};
use super::cardinality::Cardinality;
use super::members::Members;
use super::percentile::Histogram;
use super::ranking::{Extent, Leaders, Ranking};
use crate::operators::api::{ColumnEncoder, EncodedKeys, NULL, PRESENT};
use crate::operators::state::{Argument, Direction, Scalar};
use crate::store::Store;
use crate::store::encoding::{CorruptState, Reader};
use crate::wire::varint;

pub struct Aggregate {
    method: Method,
    takes_withdrawals: bool,
    /// Its columns among the operator's values.
    columns: Range<usize>,
    /// Encodes the argument.
    encoder: ColumnEncoder,
    /// The name of the result that it is, or is a part of.
    pub name: String,
    pub result: DataType,
}

enum Method {
    Basic(basic::Aggregate),
    /// Counts its [`Members`].
    Distinct,
    Sketch,
    Percentile(f64),
    /// Keeps [`Leaders`], or all items as [`Members`] if one can be withdrawn.
    Ranked(Ranking),
}

#[derive(Debug, Clone)]
pub enum Accumulator {
    Basic(basic::Accumulator),
    Members(Members),
    Cardinality(Cardinality),
    Histogram(Histogram),
    Leaders(Leaders),
}

/// An aggregate's columns in one batch.
pub enum Input<'a> {
    Scalars(Argument<'a>),
    Encoded(EncodedKeys),
    Items {
        values: EncodedKeys,
        terms: Vec<Argument<'a>>,
        /// The last column. A row does not count where it is null, or is a condition and false.
        last: Argument<'a>,
        has_condition: bool,
    },
}

/// One row of a batch, as aggregates take it.
#[derive(Clone, Copy)]
pub struct InputRow {
    pub index: usize,
    pub time: i64,
    /// 1, or -1 for a withdrawal.
    pub weight: i64,
}

impl Aggregate {
    /// Binds a call whose columns start at the index `first` of the operator's `values`.
    pub fn new(call: &Call, values: &[FieldRef], first: usize, takes_withdrawals: bool) -> Result<Self, String> {
        use basic::Function::{BoolAnd, BoolOr, Max, Min};
        let argument = values.get(first).ok_or("the manifest lacks the type of an aggregate")?;
        let method = match &call.function {
            Function::Basic(Min | BoolAnd) if takes_withdrawals => {
                Method::Ranked(Ranking::extreme(Direction::ASCENDING))
            }
            Function::Basic(Max | BoolOr) if takes_withdrawals => {
                Method::Ranked(Ranking::extreme(Direction::DESCENDING))
            }
            Function::Basic(function) => {
                Method::Basic(basic::Aggregate::new(*function, argument.data_type(), takes_withdrawals))
            }
            Function::ApproxDistinct if !takes_withdrawals => Method::Sketch,
            Function::CountDistinct | Function::ApproxDistinct => Method::Distinct,
            Function::Percentile(fraction) => Method::Percentile(*fraction),
            Function::Ranked(ranking) => Method::Ranked(ranking.clone()),
        };
        let result = match &method {
            Method::Basic(basic) => basic.result.clone(),
            Method::Distinct | Method::Sketch => DataType::Int64,
            Method::Percentile(_) => DataType::Float64,
            Method::Ranked(ranking) if ranking.extent == Extent::One => argument.data_type().clone(),
            Method::Ranked(_) => DataType::new_list(argument.data_type().clone(), true),
        };
        Ok(Self {
            method,
            takes_withdrawals,
            columns: first..first + call.columns.len(),
            encoder: ColumnEncoder::new(&[argument.clone()].into())?,
            name: call.result_name.clone(),
            result,
        })
    }

    pub fn empty(&self) -> Accumulator {
        match &self.method {
            Method::Basic(basic) => Accumulator::Basic(basic.empty()),
            Method::Sketch => Accumulator::Cardinality(Cardinality::Exact(Vec::new())),
            Method::Percentile(_) => Accumulator::Histogram(Histogram::default()),
            Method::Ranked(_) if !self.takes_withdrawals => Accumulator::Leaders(Leaders::default()),
            Method::Distinct | Method::Ranked(_) => Accumulator::Members(Members::default()),
        }
    }

    /// Takes its columns from the operator's `values`.
    pub fn input<'a>(&self, values: &'a [ArrayRef]) -> Result<Input<'a>, CorruptState> {
        let columns = values.get(self.columns.clone()).ok_or(CorruptState)?;
        let rows = columns[0].len();
        // The values were cast to stored types, all of which can be encoded.
        let checked = |encoded: EncodedKeys| if encoded.errors.is_empty() { Ok(encoded) } else { Err(CorruptState) };
        Ok(match &self.method {
            Method::Basic(_) | Method::Percentile(_) => Input::Scalars(Argument::new(&columns[0])?),
            Method::Distinct | Method::Sketch => {
                Input::Encoded(checked(self.encoder.encode_keys(&columns[..1], rows))?)
            }
            Method::Ranked(ranking) => {
                let terms = ranking.order.iter().filter_map(|(column, _)| Some(Argument::new(&columns[(*column)?])));
                Input::Items {
                    values: checked(self.encoder.encode_rows(columns[..1].to_vec(), rows))?,
                    terms: terms.collect::<Result<_, _>>()?,
                    last: Argument::new(&columns[columns.len() - 1])?,
                    has_condition: columns.len() > 1,
                }
            }
        })
    }

    /// Adds a row, and returns how many bytes the accumulator has grown by. `item` is scratch space.
    #[inline]
    pub fn add(
        &self,
        into: &mut Accumulator,
        input: &Input,
        InputRow { index, time, weight }: InputRow,
        item: &mut Vec<u8>,
    ) -> Result<usize, CorruptState> {
        Ok(match (&self.method, into, input) {
            (Method::Basic(basic), Accumulator::Basic(into), Input::Scalars(argument)) => {
                basic.add(into, argument, index, weight)?;
                0
            }
            (_, Accumulator::Histogram(histogram), Input::Scalars(argument)) => match argument.get(index) {
                Some(Scalar::Double(value)) => histogram.add(value, weight),
                _ => 0,
            },
            (_, _, Input::Encoded(values)) if values.has_null(index) => 0,
            (_, Accumulator::Members(members), Input::Encoded(values)) => members.add(values.get(index), weight),
            (_, Accumulator::Cardinality(sketch), Input::Encoded(values)) => sketch.add(xxh3_64(values.get(index))),
            (Method::Ranked(ranking), into, Input::Items { values, terms, last, has_condition }) => {
                if last.get(index).is_none_or(|last| *has_condition && matches!(last, Scalar::Boolean(false))) {
                    return Ok(0);
                }
                ranking.make_item(terms, index, time, values.get(index), item);
                match into {
                    Accumulator::Leaders(leaders) => ranking.add(leaders, item),
                    Accumulator::Members(members) => members.add(item, weight),
                    _ => return Err(CorruptState),
                }
            }
            _ => return Err(CorruptState),
        })
    }

    /// Adds the accumulator of some `later` rows.
    pub fn merge(&self, into: &mut Accumulator, later: Accumulator) -> Result<(), CorruptState> {
        match (&self.method, into, later) {
            (Method::Basic(basic), Accumulator::Basic(into), Accumulator::Basic(later)) => basic.merge(into, later)?,
            (Method::Ranked(ranking), Accumulator::Leaders(into), Accumulator::Leaders(later)) => {
                ranking.merge(into, later)
            }
            (_, Accumulator::Members(into), Accumulator::Members(later)) => into.merge(later),
            (_, Accumulator::Cardinality(into), Accumulator::Cardinality(later)) => into.merge(later),
            (_, Accumulator::Histogram(into), Accumulator::Histogram(later)) => into.merge(later),
            _ => return Err(CorruptState),
        }
        Ok(())
    }

    pub fn write(&self, accumulator: &Accumulator, out: &mut Vec<u8>) {
        match accumulator {
            Accumulator::Basic(accumulator) => {
                if let Method::Basic(basic) = &self.method {
                    basic.write(accumulator, out);
                }
            }
            Accumulator::Members(members) => members.write(out),
            Accumulator::Cardinality(sketch) => sketch.write(out),
            Accumulator::Histogram(histogram) => histogram.write(out),
            Accumulator::Leaders(leaders) => leaders.write(out),
        }
    }

    pub fn read(&self, reader: &mut Reader) -> Result<Accumulator, CorruptState> {
        match &self.method {
            Method::Basic(basic) => basic.read(reader).map(Accumulator::Basic),
            Method::Sketch => Cardinality::read(reader).map(Accumulator::Cardinality),
            Method::Percentile(_) => Histogram::read(reader).map(Accumulator::Histogram),
            Method::Ranked(_) if !self.takes_withdrawals => Leaders::read(reader).map(Accumulator::Leaders),
            Method::Distinct | Method::Ranked(_) => Members::read(reader).map(Accumulator::Members),
        }
    }

    /// Appends the result as a nullable Avro value, which is null if it overflows. `members` gives their prefix.
    pub fn write_result(
        &self,
        accumulator: &Accumulator,
        store: &Store,
        members: impl FnOnce() -> Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<Result<(), Overflow>, CorruptState> {
        let mut write_count = |count| {
            out.push(PRESENT);
            varint::write(out, count);
        };
        match (&self.method, accumulator) {
            (Method::Distinct, Accumulator::Members(members)) => write_count(members.distinct),
            (Method::Sketch, Accumulator::Cardinality(sketch)) => write_count(sketch.estimate()),
            (Method::Basic(basic), Accumulator::Basic(accumulator)) => return Ok(basic.write_result(accumulator, out)),
            (Method::Ranked(ranking), Accumulator::Leaders(leaders)) => return Ok(ranking.write_result(leaders, out)),
            (Method::Ranked(ranking), Accumulator::Members(_)) => {
                return Ok(ranking.write_result(&ranking.stored_leaders(store, &members())?, out));
            }
            (Method::Percentile(fraction), Accumulator::Histogram(histogram)) => {
                match histogram.percentile(*fraction) {
                    Some(value) => out.extend([PRESENT].into_iter().chain(value.to_le_bytes())),
                    None => out.push(NULL),
                }
            }
            _ => return Err(CorruptState),
        }
        Ok(Ok(()))
    }
}
