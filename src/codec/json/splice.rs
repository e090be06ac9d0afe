//! Copies a datum with members replaced, removed and added, and mends the commas between them.

use std::ops::Range;

use super::embedded::JsonText;
use super::natural::quote;
use super::site::Site;
use super::syntax::token;
use crate::codec::CodecError;

enum Change {
    Replace(Range<usize>),
    Remove,
    /// A key and its value, behind an object's last member.
    Append(Range<usize>),
}

struct Edit {
    row: u32,
    start: u32,
    end: u32,
    change: Change,
}

/// Edits for the sites of many rows.
#[derive(Default)]
pub struct Edits {
    edits: Vec<Edit>,
    written: Vec<u8>,
    /// How many edits are behind, once splicing has begun.
    applied: Option<usize>,
}

impl Edits {
    /// The bytes that new values take so far.
    pub fn size(&self) -> usize {
        self.written.len()
    }

    #[inline]
    fn write<E>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<Range<usize>, E> {
        let from = self.written.len();
        write(&mut self.written).inspect_err(|_| self.written.truncate(from))?;
        Ok(from..self.written.len())
    }

    /// Replaces a value with what `write` writes. The same bytes again are no edit.
    #[inline]
    pub fn replace<E>(
        &mut self,
        datum: &str,
        site: &Site,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let range = self.write(write)?;
        if self.written[range.clone()] == datum.as_bytes()[site.range()] {
            self.written.truncate(range.start);
        } else {
            self.edits.push(Edit { row: site.row, start: site.start, end: site.end, change: Change::Replace(range) });
        }
        Ok(())
    }

    /// Replaces a string with its JSON text as `edit` leaves that. With no edit it keeps its bytes.
    pub fn replace_text(
        &mut self,
        datum: &str,
        site: &Site,
        text: &JsonText,
        edit: impl FnOnce(&mut Self) -> Result<(), CodecError>,
    ) -> Result<(), CodecError> {
        let mut edited = Vec::new();
        if !text.edit(&mut edited, edit)? {
            return Ok(());
        }
        self.replace(datum, site, |out| {
            quote(&String::from_utf8_lossy(&edited), out);
            Ok(())
        })
    }

    /// Adds the member that `write` writes to an object.
    pub fn append<E>(
        &mut self,
        datum: &str,
        object: &Site,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let change = Change::Append(self.write(write)?);
        let at = datum[..object.end as usize - 1].trim_ascii_end().len() as u32;
        self.edits.push(Edit { row: object.row, start: at, end: at, change });
        Ok(())
    }

    /// Removes a value from its object or array.
    pub fn remove(&mut self, site: &Site) {
        self.edits.push(Edit { row: site.row, start: site.member, end: site.end, change: Change::Remove });
    }

    /// Appends the edited datum of a row, and says whether it has edits. Rows must ascend.
    #[inline]
    pub fn splice(&mut self, row: u32, datum: &[u8], out: &mut Vec<u8>) -> bool {
        let applied = self.applied.get_or_insert_with(|| {
            self.edits.sort_by_key(|edit| (edit.row, edit.start));
            0
        });
        let (mut copied, mut is_edited) = (0, false);
        while let Some(edit) = self.edits.get(*applied).filter(|edit| edit.row <= row) {
            *applied += 1;
            // An edit inside a value that is gone has nothing left to change.
            let Some(before) = datum.get(copied..edit.start as usize).filter(|_| edit.row == row) else { continue };
            out.extend_from_slice(before);
            (copied, is_edited) = (edit.end as usize, true);
            match &edit.change {
                Change::Replace(range) => out.extend_from_slice(&self.written[range.clone()]),
                Change::Append(range) => {
                    out.extend((!out.trim_ascii_end().ends_with(b"{")).then_some(b','));
                    out.extend_from_slice(&self.written[range.clone()]);
                }
                // The comma before it goes with it, or else the one after it.
                Change::Remove => match (out.trim_ascii_end().strip_suffix(b","), token(datum, copied)) {
                    (Some(kept), _) => out.truncate(kept.len()),
                    (None, (b',', comma)) => copied = token(datum, comma + 1).1,
                    _ => {}
                },
            }
        }
        if is_edited {
            out.extend_from_slice(&datum[copied..]);
        }
        is_edited
    }
}
