//! What all joins know of their two sides, and how a row crosses the shuffle.
//!
//! An entry's key is the row's partition (0 if it is shuffled) and its key. Its body is a byte of flags, and the row.

use crate::operators::api::{Emitted, InputBatch, NULL, Outbox, Selected, StateTypes};
use crate::operators::state::KeptRow;
use crate::store::encoding::CorruptState;
use crate::wire::varint;

pub const LEFT: u8 = 0;
pub const RIGHT: u8 = 1;

/// The flag of a row with a null key, which no row can match.
const NULL_KEY: u8 = 2;
const WITHDRAWS: u8 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinType {
    Inner,
    Left,
    Full,
}

pub struct Sides {
    join_type: JoinType,
    shuffles: bool,
    /// Whether each side keeps its records' keys.
    keeps_keys: [bool; 2],
    /// For each side, a row with every column null.
    nulls: [Vec<u8>; 2],
}

/// A row that has come through the shuffle.
pub struct Arrival<'a> {
    pub side: u8,
    pub has_null_key: bool,
    pub withdraws: bool,
    pub row: KeptRow<'a>,
    pub encoded: &'a [u8],
}

impl<'a> Arrival<'a> {
    pub fn read(body: &'a [u8]) -> Result<Self, CorruptState> {
        let (flags, encoded) = body.split_first().filter(|(flags, _)| **flags < 2 * WITHDRAWS).ok_or(CorruptState)?;
        Ok(Self {
            side: flags & RIGHT,
            has_null_key: flags & NULL_KEY != 0,
            withdraws: flags & WITHDRAWS != 0,
            row: KeptRow::read(encoded)?,
            encoded,
        })
    }
}

impl Sides {
    pub fn new(join_type: JoinType, shuffles: bool, keeps_keys: [bool; 2], types: &StateTypes) -> Self {
        Self { join_type, shuffles, keeps_keys, nulls: [0, 1].map(|side| vec![NULL; types.sides[side].len()]) }
    }

    /// Returns whether a row of this side comes out also if it has no partner.
    pub fn is_outer(&self, side: u8) -> bool {
        self.join_type == JoinType::Full || self.join_type == JoinType::Left && side == LEFT
    }

    /// Sends the selected rows, and returns how many of them can have no effect. Changes are `kept_together`, so that no
    /// row finds its partner withdrawn and not yet replaced.
    pub fn send(&self, batch: &InputBatch, selection: &[Selected], kept_together: bool, outbox: &mut Outbox) -> u64 {
        let mut dropped = 0;
        let mut key = Vec::new();
        let mut body = Vec::new();
        for selected in selection {
            let row = &batch.rows[selected.row as usize];
            let has_null_key = batch.keys.has_null(selected.index as usize);
            if has_null_key && !self.is_outer(batch.side) {
                dropped += 1;
                continue;
            }
            key.clear();
            varint::write(&mut key, if self.shuffles { 0 } else { row.partition.into() });
            key.extend_from_slice(batch.keys.get(selected.index as usize));
            body.clear();
            body.push(batch.side | (u8::from(has_null_key) * NULL_KEY) | (u8::from(selected.withdraws) * WITHDRAWS));
            KeptRow::of(row, self.keeps_keys[usize::from(batch.side)]).write(&mut body);
            if kept_together { _ = outbox.append(&key, &key, &body) } else { outbox.push(&key, &key, &body) }
        }
        outbox.close_full();
        dropped
    }

    /// Emits a row of one side with its partner, or else with nulls.
    pub fn emit(&self, side: u8, own: KeptRow, partner: Option<KeptRow>, withdraws: bool, out: &mut Emitted) {
        let partner = partner.unwrap_or_else(|| own.no_partner(&self.nulls[usize::from(1 - side)]));
        if side == LEFT { own.emit_pair(partner, withdraws, out) } else { partner.emit_pair(own, withdraws, out) }
    }
}
