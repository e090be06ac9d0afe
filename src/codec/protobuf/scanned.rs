//! Scanned Protobuf datums, behind the interface that all formats share.

use std::cell::Cell;
use std::collections::HashSet;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;

use super::Fault;
use super::column::Column;
use super::edit::{Action, Editor};
use super::encode::{TWO_OF_ONEOF, write_member};
use super::found::{Found, Occurrence};
use super::leaves::{Leaves, Selected, each_selected};
use super::read::{Reader, locate};
use super::route::Hop;
use super::scan::{Compiled, Plan, Rows};
use super::splice::Edits;
use crate::codec::search::{Search, Visitor};
use crate::codec::{CodecError, Leaf, Redact, RowErrors, Scan};
use crate::schema::protobuf::declared::Label;

pub struct Scanned<'a> {
    compiled: &'a Compiled,
    rows: Rows<'a>,
    room: usize,
    edits: Edits,
    /// The oneofs that a write has set: the row, the members that lead to the message, and which oneof it is.
    set_oneofs: HashSet<(u32, &'a [Hop], usize)>,
    /// Kept between calls of `is_present`, which come row by row.
    spare_stack: Cell<Vec<Occurrence>>,
}

impl<'a> Scanned<'a> {
    pub fn new(compiled: &'a Compiled, rows: Rows<'a>, room: usize) -> Self {
        Self { compiled, rows, room, edits: Edits::new(room), set_oneofs: HashSet::new(), spare_stack: Cell::default() }
    }

    #[inline]
    fn each_selected(&self, probe: usize, rows: &[u32], mut visit: impl FnMut(u32, Selected)) {
        let Compiled { declarations, probes, depth, .. } = self.compiled;
        for row in rows {
            let fields = self.rows.fields(probe, *row);
            each_selected(declarations, &probes[probe].route, 0, fields, *depth, &mut |found| visit(*row, found)).ok();
        }
    }

    #[inline]
    fn edit_all(&mut self, probe: usize, rows: &[u32], action: Action, errors: &mut RowErrors) {
        let Compiled { origin, probes, depth, .. } = self.compiled;
        let Plan { route, search, .. } = &probes[probe];
        let mut searcher = search.as_ref().map(|search| search.searcher(Visitor::None, self.room));
        let mut editor = Editor::new(origin, route, self.room, &mut self.edits);
        for row in rows {
            if !self.rows.open(probe, *row, &mut editor.found) {
                continue;
            }
            let edited = match &mut searcher {
                Some(searcher) => editor.search(*row, action, *depth, searcher),
                None => editor.edit(*row, action, *depth),
            };
            if let Err(error) = edited {
                let is_fatal = error == CodecError::OutOfMemory;
                errors.push((*row, error));
                if is_fatal {
                    return;
                }
            }
        }
    }

    fn visit_found<'v>(&self, probe: usize, search: &'v Search, rows: &[u32], visitor: Visitor<'v>) {
        let Compiled { origin, probes, depth, .. } = self.compiled;
        let mut searcher = search.searcher(visitor, self.room);
        let mut unused = Edits::new(self.room);
        let mut editor = Editor::new(origin, &probes[probe].route, self.room, &mut unused);
        for row in rows {
            if self.rows.open(probe, *row, &mut editor.found) {
                // The step that edits the row reports its flaws.
                editor.search(*row, Action::Visit, *depth, &mut searcher).ok();
                editor.edits.truncate(0);
            }
        }
    }
}

impl Scan for Scanned<'_> {
    fn column(&self, probe: usize, data_type: &DataType, rows: &[u32], errors: &mut RowErrors) -> Option<ArrayRef> {
        let Compiled { declarations, root, probes, depth, .. } = self.compiled;
        let (plan, mut column) = (&probes[probe], Column::new(data_type, rows.len()));
        let mut reader = Reader::new(Found::new(declarations, self.room), self.room);
        for row in rows {
            if !self.rows.open(probe, *row, &mut reader.found) {
                column.push_null();
            } else if plan.reads_whole {
                reader.whole(&declarations.messages[*root], *depth, &mut column);
            } else {
                reader.column(&plan.route.path, *depth, &mut column);
            }
            if let Some(fault) = reader.fault.take() {
                errors.push((*row, fault.into()));
                if fault == Fault::OutOfMemory {
                    return None;
                }
            }
        }
        column.finish().ok()
    }

    fn has_times_in_any_unit(&self) -> bool {
        true
    }

    fn is_present(&self, probe: usize, row: u32) -> bool {
        let Compiled { declarations, probes, depth, .. } = self.compiled;
        let mut found = Found::new(declarations, self.room);
        found.stack = self.spare_stack.take();
        let is_present = self.rows.open(probe, row, &mut found)
            && matches!(locate(&mut found, &probes[probe].route.path, *depth), Ok(Some((member, live)))
                if !live.is_empty() || member.label != Label::Optional || member.absent.is_some());
        self.spare_stack.set(found.stack);
        is_present
    }

    fn write(&mut self, probe: usize, rows: &[u32], values: &dyn Array, errors: &mut RowErrors) {
        let Compiled { origin, probes, depth, .. } = self.compiled;
        let Plan { route, target: Some(target), .. } = &probes[probe] else { return };
        let mut editor = Editor::new(origin, route, self.room, &mut self.edits);
        let (member, mut encoded) = (target.member(), Vec::new());
        for (place, row) in rows.iter().enumerate() {
            if !self.rows.open(probe, *row, &mut editor.found) {
                continue;
            }
            encoded.clear();
            let mut fit = write_member(&target.declarations, member, values, place, &mut encoded);
            match editor.edit(*row, Action::Write(member, &encoded), *depth) {
                Err(CodecError::OutOfMemory) => return errors.push((*row, CodecError::OutOfMemory)),
                Err(error) => errors.push((*row, error)),
                // No value is a misfit for a column inside a null record.
                Ok(()) if editor.has_written => {
                    if let (Some(oneof), [parents @ .., _]) = (member.oneof, &route.path[..])
                        && !encoded.is_empty()
                        && !self.set_oneofs.insert((*row, parents, oneof))
                    {
                        fit = Err(TWO_OF_ONEOF);
                    }
                    errors.extend(fit.err().map(|misfit| (*row, CodecError::EncodeError(misfit))));
                }
                Ok(()) => {}
            }
        }
    }

    fn mask(&mut self, probe: usize, rows: &[u32], how: Option<&dyn Redact>, errors: &mut RowErrors) {
        self.edit_all(probe, rows, how.map_or(Action::Null, Action::mask), errors);
    }

    fn remove(&mut self, probe: usize, rows: &[u32], errors: &mut RowErrors) {
        self.edit_all(probe, rows, Action::Remove, errors);
    }

    fn leaves(&self, probe: usize, rows: &[u32], visit: &mut dyn FnMut(Leaf<'_>)) {
        if let Some(search) = &self.compiled.probes[probe].search {
            return self.visit_found(probe, search, rows, Visitor::Leaves(visit));
        }
        let mut leaves = Leaves { origin: &self.compiled.origin, row: 0, visit };
        self.each_selected(probe, rows, |row, selected| {
            leaves.row = row;
            leaves.selected(selected).ok();
        });
    }

    fn count_found(&self, probe: usize, rows: &[u32], counts: &mut [u64]) {
        if let Some(search) = &self.compiled.probes[probe].search {
            return self.visit_found(probe, search, rows, Visitor::Counts(counts));
        }
        self.each_selected(probe, rows, |_, selected| {
            for counter in selected.counters {
                counts[*counter] += 1;
            }
        });
    }

    fn splice(&mut self, row: u32, out: &mut Vec<u8>) -> bool {
        self.edits.splice(row, self.rows.datums[row as usize], out)
    }
}
