//! Which of the client's records each forwarded record came from.

use crate::rewrite::BatchOutput;

#[derive(Default)]
pub struct Origins {
    /// The indexes of the client's records that are not forwarded.
    pub(super) left_out: Vec<u32>,
    /// The index of each record that became several, and how many it became.
    pub(super) expanded: Vec<(u32, u32)>,
    /// How many records the client sent.
    pub(super) count: u32,
}

impl Origins {
    pub fn take_from(rewritten: &mut BatchOutput, count: i32) -> Self {
        let left_out = std::mem::take(&mut rewritten.left_out);
        Self { left_out, expanded: std::mem::take(&mut rewritten.expanded), count: count as u32 }
    }

    /// Returns whether every record keeps its index, from which a client works out its offset.
    pub fn are_unchanged(&self) -> bool {
        self.left_out.is_empty() && self.expanded.iter().all(|(_, count)| *count == 1)
    }

    /// Returns the index of the client's record for each forwarded record.
    pub fn to_vec(&self) -> Vec<u32> {
        let mut left_out = self.left_out.iter().peekable();
        let mut expanded = self.expanded.iter().peekable();
        let mut origins = Vec::new();
        for index in (0..self.count).filter(|index| left_out.next_if_eq(&index).is_none()) {
            let copies = expanded.next_if(|(own, _)| *own == index).map_or(1, |(_, count)| *count);
            origins.extend(std::iter::repeat_n(index, copies as usize));
        }
        origins
    }

    /// Turns the indexes in a broker's record errors into the client's. They count from the forwarded record `first`.
    pub fn translate(&self, record_errors: &mut Vec<(i32, String)>, first: i32) {
        if record_errors.is_empty() || (first == 0 && self.are_unchanged()) {
            return;
        }
        let origins = self.to_vec();
        record_errors.retain_mut(|(index, _)| {
            let origin = usize::try_from(index.saturating_add(first)).ok().and_then(|index| origins.get(index));
            let Some(origin) = origin else { return false };
            *index = *origin as i32;
            true
        });
        record_errors.dedup_by_key(|(index, _)| *index);
    }

    pub fn memory_size(&self) -> usize {
        size_of_val(&self.left_out[..]) + size_of_val(&self.expanded[..])
    }
}
