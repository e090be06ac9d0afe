//! The state of `approx_distinct`: the values' hashes while they are few, and then a HyperLogLog sketch of them.
//!
//! The estimate is Ertl's, from "New cardinality estimation algorithms for HyperLogLog sketches". It needs no table of
//! biases. The state does not depend on the order of the values.

use crate::store::encoding::{CorruptState, Reader};
use crate::wire::varint;

/// The bits of a hash that choose its register. The standard error is 1.04 / 2^7, or 0.8%.
const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const MAX_RANK: usize = 65 - INDEX_BITS as usize;

/// The most hashes that are kept as they are.
const MAX_EXACT: usize = 1024;

#[derive(Debug, Clone)]
pub enum Cardinality {
    /// The hashes, in ascending order.
    Exact(Vec<u64>),
    /// For each register, the greatest position of a hash's first set bit.
    Sketch(Vec<u8>),
}

impl Cardinality {
    /// Adds a hash, and returns how many bytes the state has grown by.
    pub fn add(&mut self, hash: u64) -> usize {
        match self {
            Self::Exact(hashes) => {
                let Err(place) = hashes.binary_search(&hash) else { return 0 };
                hashes.insert(place, hash);
                if hashes.len() > MAX_EXACT {
                    let exact = std::mem::replace(self, Self::Sketch(vec![0; REGISTERS]));
                    self.merge(exact);
                    return REGISTERS;
                }
                size_of::<u64>()
            }
            Self::Sketch(registers) => {
                let rank = ((hash << INDEX_BITS).leading_zeros() as u8 + 1).min(MAX_RANK as u8);
                let register = &mut registers[(hash >> (64 - INDEX_BITS)) as usize];
                *register = rank.max(*register);
                0
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        match (&mut *self, other) {
            (_, Self::Exact(hashes)) => hashes.into_iter().for_each(|hash| _ = self.add(hash)),
            (Self::Sketch(own), Self::Sketch(other)) => {
                own.iter_mut().zip(other).for_each(|(own, other)| *own = other.max(*own));
            }
            (Self::Exact(_), sketch) => {
                let exact = std::mem::replace(self, sketch);
                self.merge(exact);
            }
        }
    }

    pub fn estimate(&self) -> i64 {
        let registers = match self {
            Self::Exact(hashes) => return hashes.len() as i64,
            Self::Sketch(registers) => registers,
        };
        let mut histogram = [0.0; MAX_RANK + 1];
        for rank in registers {
            histogram[usize::from(*rank).min(MAX_RANK)] += 1.0;
        }
        let size = REGISTERS as f64;
        // The paper's correction for full registers matters only beyond 2^50 values.
        let weighted = histogram[1..].iter().rev().fold(0.0, |sum, count| (sum + count) / 2.0);
        let denominator = weighted + size * sigma(histogram[0] / size);
        (size * size / (2.0 * std::f64::consts::LN_2 * denominator)).round() as i64
    }

    /// Appends the number of hashes and each hash, or else -1 and the registers.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Exact(hashes) => {
                varint::write(out, hashes.len() as i64);
                out.extend(hashes.iter().flat_map(|hash| hash.to_le_bytes()));
            }
            Self::Sketch(registers) => {
                varint::write(out, -1);
                out.extend_from_slice(registers);
            }
        }
    }

    pub fn read(reader: &mut Reader) -> Result<Self, CorruptState> {
        match reader.long()? {
            -1 => Ok(Self::Sketch(reader.take(REGISTERS)?.to_vec())),
            count => {
                (0..count).map(|_| reader.fixed().map(u64::from_le_bytes)).collect::<Result<_, _>>().map(Self::Exact)
            }
        }
    }
}

/// Returns the paper's correction for the share of the registers that are empty.
fn sigma(empty: f64) -> f64 {
    (0..40).fold((empty, empty), |(sum, power), k| (sum + power * power * 2_f64.powi(k), power * power)).0
}
