//! The state of one aggregate for one group.
//!
//! DataFusion's accumulators let sums wrap, and their state is no stable format, so these are weir's own.

use std::cmp::Ordering;

use arrow::datatypes::{DataType, Decimal256Type, DecimalType, i256};
use smallvec::SmallVec;

use super::encoding::{CorruptState, Read, Reader, write_wide};
use crate::config::Function;
use crate::wire::varint;

/// The digits that an average of decimals gets beyond their scale.
const AVERAGE_DIGITS: u8 = 4;

/// An Avro value's branch in its union with null.
pub const NULL: u8 = 0;
pub const PRESENT: u8 = 2;

/// How an argument is encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Boolean,
    Long,
    Float,
    Double,
    Decimal,
    Bytes,
}

#[derive(Debug, Clone)]
pub struct Aggregate {
    function: Function,
    encoding: Encoding,
    pub result: DataType,
}

#[derive(Debug, Clone)]
pub struct Accumulator {
    count: i64,
    state: State,
}

#[derive(Debug, Clone)]
enum State {
    Nothing,
    Exact(i256),
    /// The sum, and what rounding has lost of it, so that the order of the rows hardly matters.
    Float(f64, f64),
    /// As it was encoded.
    Extreme(SmallVec<[u8; 16]>),
    /// The mean, and the sum of squared distances from it.
    Moments(f64, f64),
}

impl Aggregate {
    /// The type in which an argument of type `given` is accumulated, if it can be.
    pub fn argument_type(function: Function, given: &DataType) -> Option<DataType> {
        match function {
            Function::Count | Function::Min | Function::Max => (!given.is_nested()).then(|| match given {
                DataType::UInt64 => DataType::Int64,
                other => other.clone(),
            }),
            Function::BoolAnd | Function::BoolOr => (*given == DataType::Boolean).then_some(DataType::Boolean),
            Function::Sum | Function::Avg if given.is_integer() => Some(DataType::Int64),
            Function::Sum | Function::Avg if given.is_decimal() => Some(given.clone()),
            _ => given.is_numeric().then_some(DataType::Float64),
        }
    }

    pub fn new(function: Function, argument: &DataType) -> Self {
        let encoding = match argument {
            DataType::Boolean => Encoding::Boolean,
            DataType::Float32 => Encoding::Float,
            DataType::Float64 => Encoding::Double,
            DataType::Utf8 | DataType::Binary => Encoding::Bytes,
            decimal if decimal.is_decimal() => Encoding::Decimal,
            _ => Encoding::Long,
        };
        let wider = |digits: u8, decimals: u8| match *argument {
            DataType::Decimal128(precision, scale) if scale as u8 + decimals <= 38 => {
                DataType::Decimal128((precision + digits).min(38), scale + decimals as i8)
            }
            DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
                DataType::Decimal256((precision + digits).min(76), scale + decimals as i8)
            }
            _ => argument.clone(),
        };
        let result = match function {
            Function::Count => DataType::Int64,
            Function::Min | Function::Max | Function::BoolAnd | Function::BoolOr => argument.clone(),
            Function::Sum => wider(10, 0),
            Function::Avg if encoding == Encoding::Decimal => wider(AVERAGE_DIGITS, AVERAGE_DIGITS),
            Function::Avg | Function::Spread { .. } => DataType::Float64,
        };
        Self { function, encoding, result }
    }

    pub fn empty(&self) -> Accumulator {
        let state = match self.function {
            Function::Count => State::Nothing,
            Function::Min | Function::Max | Function::BoolAnd | Function::BoolOr => State::Extreme(SmallVec::new()),
            Function::Spread { .. } => State::Moments(0.0, 0.0),
            Function::Sum | Function::Avg if self.encoding == Encoding::Double => State::Float(0.0, 0.0),
            Function::Sum | Function::Avg => State::Exact(i256::ZERO),
        };
        Accumulator { count: 0, state }
    }

    /// Takes one row's argument, which may be null.
    #[inline]
    pub fn add(&self, into: &mut Accumulator, arguments: &mut Reader) -> Read<()> {
        if arguments.fixed()? == [NULL] {
            return Ok(());
        }
        let state = match (&into.state, self.encoding) {
            (State::Nothing, _) => self.encoded(arguments).map(|_| State::Nothing)?,
            (State::Exact(_), Encoding::Long) => State::Exact(arguments.long()?.into()),
            (State::Exact(_), _) => State::Exact(arguments.wide()?),
            (State::Float(..), _) => State::Float(arguments.double()?, 0.0),
            (State::Moments(..), _) => State::Moments(arguments.double()?, 0.0),
            (State::Extreme(_), _) => State::Extreme(self.encoded(arguments)?.into()),
        };
        self.merge(into, Accumulator { count: 1, state })
    }

    #[inline]
    pub fn merge(&self, into: &mut Accumulator, other: Accumulator) -> Read<()> {
        let (before, added) = (into.count as f64, other.count as f64);
        match (&mut into.state, other.state) {
            _ if other.count == 0 => {}
            (State::Nothing, State::Nothing) => {}
            // No result has as many digits as the limits do, so a sum that stays there is refused.
            (State::Exact(sum), State::Exact(_)) if [i256::MIN, i256::MAX].contains(sum) => {}
            (State::Exact(sum), State::Exact(more)) => {
                *sum = sum.checked_add(more).filter(|_| ![i256::MIN, i256::MAX].contains(&more)).unwrap_or(i256::MAX);
            }
            (State::Float(sum, lost), State::Float(more, more_lost)) => {
                let total = *sum + more;
                let error = if sum.abs() >= more.abs() { (*sum - total) + more } else { (more - total) + *sum };
                (*sum, *lost) = (total, if total.is_finite() { *lost + more_lost + error } else { 0.0 });
            }
            (State::Moments(mean, squares), State::Moments(other_mean, other_squares)) => {
                let (distance, share) = (other_mean - *mean, added / (before + added));
                (*mean, *squares) =
                    (*mean + distance * share, *squares + other_squares + distance * distance * before * share);
            }
            (State::Extreme(held), State::Extreme(offered)) => {
                let is_least = matches!(self.function, Function::Min | Function::BoolAnd);
                let better = if is_least { Ordering::Less } else { Ordering::Greater };
                if into.count == 0 || self.compare(&offered, held)? == better {
                    *held = offered;
                }
            }
            _ => return Err(CorruptState),
        }
        into.count = into.count.saturating_add(other.count);
        Ok(())
    }

    fn encoded<'a>(&self, reader: &mut Reader<'a>) -> Read<&'a [u8]> {
        let all = reader.0;
        match self.encoding {
            Encoding::Boolean => reader.take(1).map(drop),
            Encoding::Long => reader.long().map(drop),
            Encoding::Float => reader.take(4).map(drop),
            Encoding::Double => reader.take(8).map(drop),
            Encoding::Decimal | Encoding::Bytes => reader.bytes().map(drop),
        }?;
        Ok(&all[..all.len() - reader.0.len()])
    }

    fn compare(&self, one: &[u8], other: &[u8]) -> Read<Ordering> {
        let (mut one, mut other) = (Reader(one), Reader(other));
        Ok(match self.encoding {
            Encoding::Boolean => one.0.cmp(other.0),
            Encoding::Long => one.long()?.cmp(&other.long()?),
            Encoding::Float => f32::from_le_bytes(one.fixed()?).total_cmp(&f32::from_le_bytes(other.fixed()?)),
            Encoding::Double => one.double()?.total_cmp(&other.double()?),
            Encoding::Decimal => one.wide()?.cmp(&other.wide()?),
            Encoding::Bytes => one.bytes()?.cmp(other.bytes()?),
        })
    }

    pub fn read(&self, reader: &mut Reader) -> Read<Accumulator> {
        let (count, empty) = (reader.long()?, self.empty());
        let state = match empty.state {
            _ if count == 0 => return Ok(empty),
            State::Nothing => State::Nothing,
            State::Exact(_) => State::Exact(reader.wide()?),
            State::Float(..) => State::Float(reader.double()?, reader.double()?),
            State::Moments(..) => State::Moments(reader.double()?, reader.double()?),
            State::Extreme(_) => State::Extreme(self.encoded(reader)?.into()),
        };
        Ok(Accumulator { count, state })
    }

    /// Appends the result as a nullable Avro value. It says false, and appends null, if that overflows.
    pub fn write_result(&self, Accumulator { count, state }: &Accumulator, out: &mut Vec<u8>) -> bool {
        let least = if let Function::Spread { of_sample: true, .. } = self.function { 2 } else { 1 };
        if *count < least && self.function != Function::Count {
            out.push(NULL);
            return true;
        }
        let (start, rows) = (out.len(), *count as f64);
        out.push(PRESENT);
        match (state, self.function) {
            (State::Nothing, _) => varint::write(out, *count),
            (State::Extreme(encoded), _) => out.extend_from_slice(encoded),
            (State::Float(sum, lost), Function::Avg) => out.extend(((sum + lost) / rows).to_le_bytes()),
            (State::Float(sum, lost), _) => out.extend((sum + lost).to_le_bytes()),
            (State::Moments(_, squares), function) => {
                let variance = squares / (rows + 1.0 - least as f64);
                let is_root = matches!(function, Function::Spread { is_root: true, .. });
                out.extend(if is_root { variance.sqrt() } else { variance }.to_le_bytes());
            }
            (State::Exact(sum), _) => {
                if self.write_exact(*sum, *count, out).is_none() {
                    out[start] = NULL;
                    return false;
                }
            }
        }
        true
    }

    fn write_exact(&self, sum: i256, count: i64, out: &mut Vec<u8>) -> Option<()> {
        match self.result {
            DataType::Decimal128(precision, _) | DataType::Decimal256(precision, _) => {
                let scaled = || sum.checked_mul(10_i64.pow(AVERAGE_DIGITS.into()).into())?.checked_div(count.into());
                let result = if self.function == Function::Avg { scaled()? } else { sum };
                Decimal256Type::is_valid_decimal_precision(result, precision).then(|| write_wide(out, result))
            }
            DataType::Float64 => sum.to_i128().map(|sum| out.extend((sum as f64 / count as f64).to_le_bytes())),
            _ => i64::try_from(sum.to_i128()?).ok().map(|sum| varint::write(out, sum)),
        }
    }
}

impl Accumulator {
    pub fn write(&self, out: &mut Vec<u8>) {
        varint::write(out, self.count);
        match &self.state {
            _ if self.count == 0 => {}
            State::Nothing => {}
            State::Exact(sum) => write_wide(out, *sum),
            State::Float(one, other) | State::Moments(one, other) => {
                out.extend([one, other].into_iter().flat_map(|part| part.to_le_bytes()))
            }
            State::Extreme(encoded) => out.extend_from_slice(encoded),
        }
    }
}
