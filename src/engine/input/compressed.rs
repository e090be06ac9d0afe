//! Keys and values that Glue's serializers have compressed one by one. Steps see their plain form.

use crate::engine::context::ExecContext;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::framing::glue::{self, Deflater, InflateError, MAX_INFLATED_KEY};
use crate::framing::{Framing, Part};

/// The rows whose keys, or values, are in their plain form for the time being.
#[must_use]
pub struct Inflated<'a> {
    part: Part,
    rows: Vec<InflatedRow<'a>>,
}

struct InflatedRow<'a> {
    row: u32,
    compressed: &'a [u8],
    plain: &'a [u8],
}

/// Inflates the selected values. One that is damaged stays as it is, and so cannot be read.
#[inline]
pub fn inflate_values<'a>(context: &mut ExecContext<'_, 'a>, selection: &[u32]) -> Result<Inflated<'a>, OutOfMemory> {
    let mut inflated = Inflated { part: Part::Value, rows: Vec::new() };
    if context.framing() == Framing::Glue {
        let mut budget = context.scope.budget;
        for row in selection {
            budget -= inflated.add(context, *row, budget).ok_or(OutOfMemory)?;
        }
    }
    Ok(inflated)
}

/// Inflates the selected keys, and rejects the rows whose keys are too large for that.
#[inline]
pub fn inflate_keys<'a>(context: &mut ExecContext<'_, 'a>, step: usize, selection: &[u32]) -> Inflated<'a> {
    let mut inflated = Inflated { part: Part::Key, rows: Vec::new() };
    if context.framing() == Framing::Glue {
        for row in selection {
            if inflated.add(context, *row, MAX_INFLATED_KEY).is_none() {
                let why = format!("the key has over {MAX_INFLATED_KEY} bytes once it is inflated");
                context.reject(*row, step, Reason::error(ErrorClass::Unsupported, why));
            }
        }
    }
    inflated
}

impl<'a> Inflated<'a> {
    /// Inflates a row's part, and returns the bytes that this has taken, or `None` if they would be over `limit`.
    fn add(&mut self, context: &mut ExecContext<'_, 'a>, row: u32, limit: usize) -> Option<usize> {
        let compressed = self.part.of(&context.row(row).record).filter(|bytes| glue::is_compressed(bytes));
        let Some(compressed) = compressed else { return Some(0) };
        let plain: &[u8] = match glue::inflate(compressed, limit) {
            Ok(plain) => context.scope.arena.alloc(plain),
            Err(InflateError::Damaged) => return Some(0),
            Err(InflateError::TooLarge) => return None,
        };
        self.part.set(&mut context.rows[row as usize].record, Some(plain));
        self.rows.push(InflatedRow { row, compressed, plain });
        Some(plain.len())
    }

    /// Gives back their own bytes to the parts that no step has changed, and compresses changed values again.
    ///
    /// A changed key stays plain. Equal keys must stay equal, and two builds of zlib need not write the same.
    #[inline]
    pub fn restore(self, context: &mut ExecContext<'_, 'a>) {
        let mut deflater = None;
        for InflatedRow { row, compressed, plain } in self.rows {
            let row = &mut context.rows[row as usize];
            let Some(bytes) = self.part.of(&row.record) else { continue };
            if bytes == plain {
                self.part.set(&mut row.record, Some(compressed));
            } else if self.part == Part::Value
                && usize::from(row.prefix_len) >= glue::PREFIX_LEN
                && let Some(deflated) = deflater.get_or_insert_with(Deflater::default).deflate(bytes)
            {
                let deflated: &[u8] = context.scope.arena.alloc(deflated);
                row.record.value = Some(deflated);
            }
        }
    }
}
