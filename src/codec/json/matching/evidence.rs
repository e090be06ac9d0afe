//! Tracks whether a datum shows that a path is right, where no schema can.
//!
//! A key at the path's end shows it. A null along the path excuses a missing key only under a key that the path names
//! literally: a wildcard matches any null, and would let a renamed column pass.

/// The evidence that one datum has given for one path.
#[derive(Debug, Clone, Copy, Default)]
pub struct Evidence {
    /// Whether the path has entered a value that nothing declares the keys of.
    pub is_entered: bool,
    pub is_found: bool,
    /// The most parts of the path that led, behind a wildcard, to a null.
    null_depth: u32,
    /// The most parts of the path that led to any other value.
    value_depth: u32,
}

/// A key that a path names literally, and that it goes on from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Waypoint {
    /// The index of the path among the tracked ones.
    pub path: usize,
    /// The number of parts of the path that have matched.
    pub depth: u32,
    /// Whether no wildcard is among those parts.
    pub is_literal: bool,
}

impl Evidence {
    #[inline]
    pub fn pass(&mut self, waypoint: &Waypoint, is_vacant: bool) {
        if !is_vacant {
            self.value_depth = self.value_depth.max(waypoint.depth);
        } else if waypoint.is_literal {
            self.is_found = true;
        } else {
            self.null_depth = self.null_depth.max(waypoint.depth);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.is_found |= other.is_found;
        self.null_depth = self.null_depth.max(other.null_depth);
        self.value_depth = self.value_depth.max(other.value_depth);
    }

    /// Returns whether the path counts as found. Under `*.address.street`, a null `before.address` excuses nothing if
    /// `after.address` has a value.
    #[inline]
    pub fn is_satisfied(&self) -> bool {
        self.is_found || self.null_depth > self.value_depth
    }
}

/// Returns whether a valid JSON value is null, or an array with nothing in it but nulls and such arrays.
#[inline]
pub fn is_vacant(json: &[u8]) -> bool {
    json.iter().all(|byte| matches!(byte, b'[' | b']' | b',' | b'n' | b'u' | b'l' | ..=b' '))
}
