//! The aggregates whose state is a few numbers or one value.
//!
//! DataFusion's accumulators let sums wrap, and their state is no stable format, so these are weir's own.

use std::cmp::Ordering;

use arrow::datatypes::{DataType, Decimal256Type, DecimalType, i256};

use super::power_sums::PowerSums;
use crate::operators::api::{NULL, PRESENT};
use crate::operators::state::{Argument, Scalar, ScalarKind};
use crate::store::encoding::{CorruptState, Reader, write_i256};
use crate::wire::varint;

/// The number of digits by which an average of decimals exceeds their scale.
const AVERAGE_DIGITS: u8 = 4;

/// The aggregate functions, by their names in SQL.
pub const FUNCTIONS: [(&str, Function); 13] = [
    ("count", Function::Count),
    ("sum", Function::Sum),
    ("avg", Function::Avg),
    ("min", Function::Min),
    ("max", Function::Max),
    ("bool_and", Function::BoolAnd),
    ("bool_or", Function::BoolOr),
    ("var", Function::Variance { of_sample: true, is_root: false }),
    ("var_samp", Function::Variance { of_sample: true, is_root: false }),
    ("var_pop", Function::Variance { of_sample: false, is_root: false }),
    ("stddev", Function::Variance { of_sample: true, is_root: true }),
    ("stddev_samp", Function::Variance { of_sample: true, is_root: true }),
    ("stddev_pop", Function::Variance { of_sample: false, is_root: true }),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    BoolAnd,
    BoolOr,
    /// The variance, or its square root, the standard deviation, if `is_root` is set.
    Variance {
        of_sample: bool,
        is_root: bool,
    },
}

/// An aggregate function, bound to the type of its argument.
#[derive(Debug, Clone)]
pub struct Aggregate {
    function: Function,
    kind: ScalarKind,
    /// Whether values can be withdrawn. The count of a change can then be zero or less, whatever its sum.
    takes_withdrawals: bool,
    pub result: DataType,
}

/// The running state of one aggregate for one group.
#[derive(Debug, Clone)]
pub struct Accumulator {
    /// The number of non-null values so far.
    count: i64,
    state: State,
}

#[derive(Debug, Clone)]
enum State {
    CountOnly,
    /// The sum of integers or of unscaled decimals.
    Exact(i256),
    /// The sum of floats, and the compensation for its rounding error, so that the order of the rows hardly matters.
    Float(f64, f64),
    /// The least or the greatest value, once there is one.
    Extreme(Option<Scalar<'static>>),
    /// The mean, and the sum of squared distances from it.
    Moments(f64, f64),
    /// Stands for `Float` and `Moments` where values can be withdrawn.
    Powers(Box<PowerSums>),
}

/// The error for a result that does not fit its type.
pub struct Overflow;

impl Aggregate {
    /// Returns the type in which an argument of type `given` is accumulated, if it can be.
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

    /// Binds a function. One that keeps an extreme cannot take withdrawals.
    pub fn new(function: Function, argument: &DataType, takes_withdrawals: bool) -> Self {
        let kind = ScalarKind::of(argument);
        let widened = |digits: u8, decimals: u8| match *argument {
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
            Function::Sum => widened(10, 0),
            Function::Avg if kind == ScalarKind::Decimal => widened(AVERAGE_DIGITS, AVERAGE_DIGITS),
            Function::Avg | Function::Variance { .. } => DataType::Float64,
        };
        Self { function, kind, takes_withdrawals, result }
    }

    pub fn empty(&self) -> Accumulator {
        let state = match self.function {
            Function::Count => State::CountOnly,
            Function::Min | Function::Max | Function::BoolAnd | Function::BoolOr => State::Extreme(None),
            _ if self.takes_withdrawals && self.kind == ScalarKind::Double => State::Powers(Box::default()),
            Function::Variance { .. } => State::Moments(0.0, 0.0),
            Function::Sum | Function::Avg if self.kind == ScalarKind::Double => State::Float(0.0, 0.0),
            Function::Sum | Function::Avg => State::Exact(i256::ZERO),
        };
        Accumulator { count: 0, state }
    }

    /// Adds the argument of the row at `index` to an accumulator, unless it is null. A `weight` of -1 withdraws it.
    #[inline]
    pub fn add(
        &self,
        into: &mut Accumulator,
        argument: &Argument,
        index: usize,
        weight: i64,
    ) -> Result<(), CorruptState> {
        let signed = |number: i256| if weight < 0 { number.wrapping_neg() } else { number };
        let Some(value) = argument.get(index) else { return Ok(()) };
        let state = match (&mut into.state, value) {
            (State::CountOnly, _) => State::CountOnly,
            (State::Exact(_), Scalar::Long(number)) => State::Exact(signed(number.into())),
            (State::Exact(_), Scalar::Decimal(number)) => State::Exact(signed(number)),
            (State::Float(..), Scalar::Double(number)) => State::Float(number, 0.0),
            (State::Moments(..), Scalar::Double(number)) => State::Moments(number, 0.0),
            (State::Powers(sums), Scalar::Double(number)) => {
                sums.add(number, weight);
                into.count += weight;
                return Ok(());
            }
            // Only a value that is kept needs a copy.
            (State::Extreme(current), value) => {
                State::Extreme(self.is_better(&value, current).then(|| value.into_owned()))
            }
            _ => return Err(CorruptState),
        };
        self.merge(into, Accumulator { count: weight, state })
    }

    fn is_better(&self, candidate: &Scalar, current: &Option<Scalar>) -> bool {
        let is_least = matches!(self.function, Function::Min | Function::BoolAnd);
        let better = if is_least { Ordering::Less } else { Ordering::Greater };
        current.as_ref().is_none_or(|current| candidate.compare(current) == better)
    }

    #[inline]
    pub fn merge(&self, into: &mut Accumulator, other: Accumulator) -> Result<(), CorruptState> {
        let before = into.count as f64;
        let added = other.count as f64;
        match (&mut into.state, other.state) {
            _ if other.count == 0 && !self.takes_withdrawals => {}
            (State::Powers(sums), State::Powers(other)) => sums.merge(&other),
            (State::CountOnly, State::CountOnly) => {}
            // A sum that has overflowed stays at a limit. No result type has that many digits, so writing it fails.
            (State::Exact(sum), State::Exact(_)) if [i256::MIN, i256::MAX].contains(sum) => {}
            (State::Exact(sum), State::Exact(other_sum)) => {
                *sum = sum
                    .checked_add(other_sum)
                    .filter(|_| ![i256::MIN, i256::MAX].contains(&other_sum))
                    .unwrap_or(i256::MAX);
            }
            (State::Float(sum, compensation), State::Float(other_sum, other_compensation)) => {
                let total = *sum + other_sum;
                let error =
                    if sum.abs() >= other_sum.abs() { (*sum - total) + other_sum } else { (other_sum - total) + *sum };
                *sum = total;
                *compensation = if total.is_finite() { *compensation + other_compensation + error } else { 0.0 };
            }
            (State::Moments(mean, squares), State::Moments(other_mean, other_squares)) => {
                let distance = other_mean - *mean;
                let share = added / (before + added);
                *mean += distance * share;
                *squares = *squares + other_squares + distance * distance * before * share;
            }
            (State::Extreme(current), State::Extreme(candidate)) => {
                if candidate.as_ref().is_some_and(|candidate| self.is_better(candidate, current)) {
                    *current = candidate;
                }
            }
            _ => return Err(CorruptState),
        }
        into.count = into.count.saturating_add(other.count);
        Ok(())
    }

    /// Reads an accumulator that [`Self::write`] has encoded.
    pub fn read(&self, reader: &mut Reader) -> Result<Accumulator, CorruptState> {
        let count = reader.long()?;
        let empty = self.empty();
        let state = match empty.state {
            _ if count == 0 && !self.takes_withdrawals => return Ok(empty),
            State::Powers(_) => State::Powers(Box::new(PowerSums::read(reader)?)),
            State::CountOnly => State::CountOnly,
            State::Exact(_) => State::Exact(reader.i256()?),
            State::Float(..) => State::Float(reader.double()?, reader.double()?),
            State::Moments(..) => State::Moments(reader.double()?, reader.double()?),
            State::Extreme(_) => State::Extreme(Some(Scalar::read(self.kind, reader)?)),
        };
        Ok(Accumulator { count, state })
    }

    /// Appends the result as a nullable Avro value. If that overflows, it appends null.
    pub fn write_result(&self, Accumulator { count, state }: &Accumulator, out: &mut Vec<u8>) -> Result<(), Overflow> {
        let min_count = if let Function::Variance { of_sample: true, .. } = self.function { 2 } else { 1 };
        if *count < min_count && self.function != Function::Count {
            out.push(NULL);
            return Ok(());
        }
        let start = out.len();
        let rows = *count as f64;
        let spread = |squares: f64| {
            let variance = squares / (rows + 1.0 - min_count as f64);
            if matches!(self.function, Function::Variance { is_root: true, .. }) { variance.sqrt() } else { variance }
        };
        out.push(PRESENT);
        match (state, self.function) {
            (State::CountOnly, _) => varint::write(out, *count),
            (State::Extreme(Some(value)), _) => value.write(out),
            (State::Extreme(None), _) => out[start] = NULL,
            (State::Float(sum, compensation), Function::Avg) => out.extend(((sum + compensation) / rows).to_le_bytes()),
            (State::Float(sum, compensation), _) => out.extend((sum + compensation).to_le_bytes()),
            (State::Powers(sums), Function::Avg) => out.extend((sums.sum() / rows).to_le_bytes()),
            (State::Powers(sums), Function::Sum) => out.extend(sums.sum().to_le_bytes()),
            (State::Powers(sums), _) => out.extend(spread(sums.squared_distances(rows)).to_le_bytes()),
            (State::Moments(_, squares), _) => out.extend(spread(*squares).to_le_bytes()),
            (State::Exact(sum), _) => {
                if self.write_exact(*sum, *count, out).is_none() {
                    out[start] = NULL;
                    return Err(Overflow);
                }
            }
        }
        Ok(())
    }

    /// Appends an exact sum or its average. Returns `None` if that does not fit the result's type.
    fn write_exact(&self, sum: i256, count: i64, out: &mut Vec<u8>) -> Option<()> {
        match self.result {
            DataType::Decimal128(precision, _) | DataType::Decimal256(precision, _) => {
                let scaled = || sum.checked_mul(10_i64.pow(AVERAGE_DIGITS.into()).into())?.checked_div(count.into());
                let result = if self.function == Function::Avg { scaled()? } else { sum };
                if !Decimal256Type::is_valid_decimal_precision(result, precision) {
                    return None;
                }
                write_i256(out, result);
            }
            DataType::Float64 => out.extend((sum.to_i128()? as f64 / count as f64).to_le_bytes()),
            _ => varint::write(out, i64::try_from(sum.to_i128()?).ok()?),
        }
        Some(())
    }

    /// Appends an accumulator in its stored format.
    pub fn write(&self, Accumulator { count, state }: &Accumulator, out: &mut Vec<u8>) {
        varint::write(out, *count);
        match state {
            _ if *count == 0 && !self.takes_withdrawals => {}
            State::Powers(sums) => sums.write(out),
            State::CountOnly | State::Extreme(None) => {}
            State::Exact(sum) => write_i256(out, *sum),
            State::Float(one, other) | State::Moments(one, other) => {
                out.extend([one, other].into_iter().flat_map(|part| part.to_le_bytes()))
            }
            State::Extreme(Some(value)) => value.write(out),
        }
    }
}
