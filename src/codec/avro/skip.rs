//! Skips runs of values that hold no others.
//!
//! There is no jump table on this path: an indirect jump for each field took a third of a pipeline's time.

use super::cursor::Cursor;
use super::error::{AvroError, Decoded};
use super::interleaved::Lane;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Leaf {
    Skip(u32),
    Boolean,
    Int,
    Long,
    Bytes,
    /// A string whose encoding is checked.
    Text,
    Rest,
    Enum(u32),
    /// The commonest union: null at this index, else a string or bytes.
    OptionalBytes(u8),
}

/// A run of values to skip: some strings or bytes, then at most one other leaf, then a fixed number of bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct SkipRun {
    strings: u32,
    leaf: Option<Leaf>,
    /// A mask and a limit. A first byte that has none of the mask's bits and is below the limit is the whole leaf.
    short: (u8, u8),
    is_long: bool,
    /// The first byte of an optional string that is there. No other leaf has one.
    present: Option<u8>,
    skip: u32,
}

impl SkipRun {
    pub fn of(leaves: impl Iterator<Item = Leaf>) -> Box<[Self]> {
        let mut runs: Vec<Self> = Vec::new();
        for leaf in leaves {
            let fits = |last: &Self| match leaf {
                Leaf::Skip(length) => last.skip.checked_add(length).is_some(),
                _ => last.leaf.is_none() && last.skip == 0,
            };
            let mut run = runs.pop_if(|last| fits(last)).unwrap_or_default();
            match leaf {
                Leaf::Skip(length) => run.skip += length,
                Leaf::Bytes => run.strings += 1,
                _ => run.set_leaf(leaf),
            }
            runs.push(run);
        }
        runs.into()
    }

    fn set_leaf(&mut self, leaf: Leaf) {
        self.leaf = Some(leaf);
        self.is_long = leaf == Leaf::Long;
        match leaf {
            Leaf::Boolean => self.short = (0, 2),
            Leaf::Int => self.short = (0, 0x80),
            Leaf::Enum(symbols) => self.short = (1, symbols.min(0x40) as u8 * 2),
            Leaf::OptionalBytes(null) => self.present = Some(2 - null * 2),
            _ => {}
        }
    }

    #[inline(always)]
    fn skip_leaf(&self, leaf: Leaf, bytes: &[u8], at: usize) -> Decoded<usize> {
        if self.is_long { skip_long(bytes, at) } else { self.skip_short(leaf, bytes, at) }
    }

    #[inline(always)]
    fn skip_short(&self, leaf: Leaf, bytes: &[u8], at: usize) -> Decoded<usize> {
        match (bytes.get(at), self.present) {
            (Some(byte), None) if byte & self.short.0 == 0 && *byte < self.short.1 => Ok(at + 1),
            // There is no branch on whether the string is there, which cannot be predicted.
            (Some(byte @ (0 | 2)), Some(present)) => {
                let is_there = 0_u8.wrapping_sub(u8::from(*byte == present));
                let length = bytes[(at + 1).min(bytes.len() - 1)] & is_there;
                if length & 0x81 == 0 {
                    Ok(at + 1 + usize::from((length >> 1) + (is_there & 1)))
                } else {
                    skip_any(leaf, bytes, at)
                }
            }
            _ => skip_any(leaf, bytes, at),
        }
    }
}

/// Skips the runs, and returns where they end. It does not check that skipped bytes are there: the next read does, or
/// else the end of the scan.
#[inline(always)]
pub(super) fn skip(runs: &[SkipRun], bytes: &[u8], mut at: usize) -> Decoded<usize> {
    for run in runs {
        for _ in 0..run.strings {
            at = skip_bytes(bytes, at)?;
        }
        if let Some(leaf) = run.leaf {
            at = run.skip_leaf(leaf, bytes, at)?;
        }
        at = at.saturating_add(run.skip as usize);
    }
    Ok(at)
}

/// Does what [`skip`] does in each of the lanes.
pub(super) fn skip_interleaved(runs: &[SkipRun], lanes: &mut [Lane]) -> Decoded<()> {
    #[inline(always)]
    fn each(lanes: &mut [Lane], skip: impl Fn(&[u8], usize) -> Decoded<usize>) -> Decoded<()> {
        lanes.iter_mut().try_for_each(|lane| skip(lane.bytes, lane.at).map(|at| lane.at = at))
    }
    for run in runs {
        for _ in 0..run.strings / 2 {
            each(lanes, |bytes, at| skip_bytes(bytes, skip_bytes(bytes, at)?))?;
        }
        if run.strings % 2 == 1 {
            each(lanes, skip_bytes)?;
        }
        let and_fixed = |at: usize| at.saturating_add(run.skip as usize);
        match run.leaf {
            Some(Leaf::Long) => each(lanes, |bytes, at| skip_long(bytes, at).map(and_fixed))?,
            Some(leaf) => each(lanes, |bytes, at| run.skip_short(leaf, bytes, at).map(and_fixed))?,
            None if run.skip > 0 => each(lanes, |_, at| Ok(and_fixed(at)))?,
            None => {}
        }
    }
    Ok(())
}

#[inline(always)]
fn skip_long(bytes: &[u8], at: usize) -> Decoded<usize> {
    let mut cursor = Cursor::new(bytes, at);
    cursor.skip_long().map(|()| cursor.at)
}

#[inline(always)]
fn skip_bytes(bytes: &[u8], at: usize) -> Decoded<usize> {
    match bytes.get(at) {
        Some(length) if length & 0x81 == 0 => Ok(at + 1 + usize::from(length >> 1)),
        _ => skip_any(Leaf::Bytes, bytes, at),
    }
}

#[inline(never)]
fn skip_any(leaf: Leaf, bytes: &[u8], at: usize) -> Decoded<usize> {
    let mut cursor = Cursor::new(bytes, at);
    let in_range = |holds: bool| holds.then_some(()).ok_or(AvroError::OutOfRange);
    match leaf {
        Leaf::Skip(length) => drop(cursor.take(length as usize)?),
        Leaf::Boolean => in_range(cursor.fixed::<1>()?[0] < 2)?,
        Leaf::Int => drop(cursor.int()?),
        Leaf::Long => cursor.skip_long()?,
        Leaf::Bytes => drop(cursor.bytes()?),
        Leaf::Text => drop(cursor.text()?),
        Leaf::Rest => drop(cursor.rest()?),
        Leaf::Enum(symbols) => in_range((cursor.long()? as u64) < u64::from(symbols))?,
        Leaf::OptionalBytes(null) => {
            let branch = cursor.long()?;
            if branch != i64::from(null) {
                in_range(branch == i64::from(1 - null))?;
                cursor.bytes()?;
            }
        }
    }
    Ok(cursor.at)
}
