//! The layout of the store's keys. The first byte of a key is its kind.
//!
//! Two kinds belong to the slot. A key of any other kind belongs to a stateful node, whose number follows.

/// The slot's position in a partition.
pub const POSITION: u8 = b'p';
/// The slot's progress in a cut.
pub const BARRIER: u8 = b'b';
/// A node's watermarks.
pub const WATERMARKS: u8 = b'w';

/// Returns the start of a node's keys of one kind.
pub fn prefix(kind: u8, node: u16) -> [u8; 3] {
    assert!(![POSITION, BARRIER].contains(&kind), "keys of this kind belong to no node");
    let [high, low] = node.to_be_bytes();
    [kind, high, low]
}

/// Returns every prefix that a node's keys can have, in ascending order, so that no operator need list its kinds.
pub fn node_prefixes(node: u16) -> impl Iterator<Item = [u8; 3]> {
    (0..=u8::MAX).filter(|kind| ![POSITION, BARRIER].contains(kind)).map(move |kind| prefix(kind, node))
}
