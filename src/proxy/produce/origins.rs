//! Which of the client's records each forwarded record came from.

use crate::pipeline::BatchOutput;

#[derive(Default)]
pub struct Origins {
    /// The indexes of the client's records that are not forwarded.
    left_out: Vec<u32>,
    /// The index of each that became several records, and how many.
    expanded: Vec<(u32, u32)>,
    /// How many records the client sent.
    count: u32,
}

impl Origins {
    pub fn take_from(rewritten: &mut BatchOutput, count: i32) -> Self {
        let left_out = std::mem::take(&mut rewritten.left_out);
        Self { left_out, expanded: std::mem::take(&mut rewritten.expanded), count: count as u32 }
    }

    /// Whether every record keeps its index, from which a client works out its offset.
    pub fn are_unchanged(&self) -> bool {
        self.left_out.is_empty() && self.expanded.iter().all(|(_, count)| *count == 1)
    }

    /// For each forwarded record, the index of the client's.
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
        if record_errors.is_empty() || first == 0 && self.are_unchanged() {
            return;
        }
        let origins = self.to_vec();
        record_errors.retain_mut(|(index, _)| {
            let origin = usize::try_from(index.saturating_add(first)).ok().and_then(|index| origins.get(index));
            origin.inspect(|origin| *index = **origin as i32).is_some()
        });
        record_errors.dedup_by_key(|(index, _)| *index);
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.left_out[..]) + size_of_val(&self.expanded[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_errors_name_the_records_that_the_client_sent() {
        let origins = Origins { left_out: vec![0, 3], expanded: vec![(2, 3)], count: 5 };
        assert_eq!(origins.to_vec(), [1, 2, 2, 2, 4]);
        let mut errors = [0, 1, 3, 9].map(|index| (index, String::new())).to_vec();
        origins.translate(&mut errors, 1);
        assert_eq!(Vec::from_iter(errors.iter().map(|(index, _)| *index)), [2, 4]);
    }
}
