//! The messages that a record's indexes can name.
//!
//! Java counts the `message` blocks of the registered text. Go and Python count the nested types of their
//! compiled descriptor, where each `map` field and each group has one too. A registry may print fields before
//! blocks whatever their order was, so any of those that precede a block in the text may have been counted.

use smallvec::{SmallVec, smallvec};

use super::declared::Declarations;

/// Which message of a file a record is.
pub type Indexes = SmallVec<[u32; 4]>;

/// The most messages that one list of indexes may name, since each candidate is checked against each record.
const MAX_CANDIDATES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error("it has no message at the indexes {0:?}")]
    NoMessage(Indexes),
    #[error("the indexes {0:?} could name over {MAX_CANDIDATES} of its messages")]
    TooMany(Indexes),
}

/// Returns the messages that some serializer writes these indexes for. The first index counts `outermost`.
pub fn candidates(
    declarations: &Declarations,
    outermost: &[usize],
    indexes: &[u32],
) -> Result<SmallVec<[Indexes; 1]>, IndexError> {
    let mut candidates: SmallVec<[(Indexes, &[usize]); 2]> = smallvec![(Indexes::new(), outermost)];
    for index in indexes {
        for (parent, blocks) in std::mem::take(&mut candidates) {
            for position in positions(declarations, blocks, *index as usize) {
                let mut path = parent.clone();
                path.push(position as u32);
                candidates.push((path, &declarations.messages[blocks[position]].nested));
            }
        }
        if candidates.len() > MAX_CANDIDATES {
            return Err(IndexError::TooMany(indexes.into()));
        }
    }
    if candidates.is_empty() {
        return Err(IndexError::NoMessage(indexes.into()));
    }
    Ok(candidates.into_iter().map(|(path, _)| path).collect())
}

/// Returns the positions among `blocks` that one index can mean. No record is a map's entry.
fn positions(declarations: &Declarations, blocks: &[usize], index: usize) -> SmallVec<[usize; 2]> {
    let message = |position: &usize| &declarations.messages[blocks[*position]];
    let real = (0..blocks.len()).filter(|position| !message(position).is_entry);
    let is_meant = |position: &usize| (*position..=position + message(position).implied_before).contains(&index);
    let mut positions: SmallVec<_> = real.clone().take_while(|position| *position <= index).filter(is_meant).collect();
    // Every reader counts an entry that is written out. So only an index that names one shows a writer that did not.
    if positions.is_empty() {
        positions.extend(real.clone().nth(index));
    }
    positions
}
