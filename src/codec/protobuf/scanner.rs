//! Implements the `Scan` trait that all formats share for Protobuf.

use std::cell::Cell;
use std::collections::HashSet;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;

use super::edit::{Action, Editor};
use super::encode::{TWO_OF_ONEOF, write_member};
use super::error::ProtobufError;
use super::field_table::Hop;
use super::leaves::{Leaves, Selected, each_selected};
use super::occurrences::{Occurrence, Occurrences};
use super::read::{Reader, locate};
use super::scan::{Plan, ProtobufScanner, Rows};
use super::splice::Edits;
use crate::codec::common::builder::ColumnBuilder;
use crate::codec::search::{Search, Visitor};
use crate::codec::{CodecError, Leaf, Redact, RowErrors, Scan};
use crate::schema::protobuf::declared::Label;

pub struct ProtobufScan<'a> {
    scanner: &'a ProtobufScanner,
    rows: Rows<'a>,
    budget: usize,
    edits: Edits,
    /// The oneofs that a write has set: the row, the members that lead to the message, and which oneof it is.
    set_oneofs: HashSet<(u32, &'a [Hop], usize)>,
    /// A stack that is kept between calls of `is_present`, which come row by row.
    spare_stack: Cell<Vec<Occurrence>>,
}

impl<'a> ProtobufScan<'a> {
    pub fn new(scanner: &'a ProtobufScanner, rows: Rows<'a>, budget: usize) -> Self {
        Self {
            scanner,
            rows,
            budget,
            edits: Edits::new(budget),
            set_oneofs: HashSet::new(),
            spare_stack: Cell::default(),
        }
    }

    #[inline]
    fn each_selected(&self, selector_index: usize, rows: &[u32], mut visit: impl FnMut(u32, Selected)) {
        let ProtobufScanner { declarations, plans, depth, .. } = self.scanner;
        for row in rows {
            let fields = self.rows.fields(selector_index, *row);
            each_selected(declarations, &plans[selector_index].table, 0, fields, *depth, &mut |selected| {
                visit(*row, selected)
            })
            .ok();
        }
    }

    #[inline]
    fn edit_all(&mut self, selector_index: usize, rows: &[u32], action: Action, errors: &mut RowErrors) {
        let ProtobufScanner { origin, plans, depth, .. } = self.scanner;
        let Plan { table, search, .. } = &plans[selector_index];
        let mut searcher = search.as_ref().map(|search| search.searcher(Visitor::None, self.budget));
        let mut editor = Editor::new(origin, table, self.budget, &mut self.edits);
        for row in rows {
            if !self.rows.open(selector_index, *row, &mut editor.occurrences) {
                continue;
            }
            if let Action::Mask { redactor, .. } = action {
                redactor.start_row(*row);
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

    fn visit_found<'v>(&self, selector_index: usize, search: &'v Search, rows: &[u32], visitor: Visitor<'v>) {
        let ProtobufScanner { origin, plans, depth, .. } = self.scanner;
        let mut searcher = search.searcher(visitor, self.budget);
        let mut unused = Edits::new(self.budget);
        let mut editor = Editor::new(origin, &plans[selector_index].table, self.budget, &mut unused);
        for row in rows {
            if self.rows.open(selector_index, *row, &mut editor.occurrences) {
                // The step that edits the row reports its errors.
                editor.search(*row, Action::Visit, *depth, &mut searcher).ok();
                editor.edits.truncate(0);
            }
        }
    }
}

impl Scan for ProtobufScan<'_> {
    fn column(
        &self,
        selector_index: usize,
        data_type: &DataType,
        rows: &[u32],
        errors: &mut RowErrors,
    ) -> Option<ArrayRef> {
        let ProtobufScanner { declarations, root, plans, depth, .. } = self.scanner;
        let plan = &plans[selector_index];
        let mut column = ColumnBuilder::new(data_type, rows.len());
        let mut reader = Reader::new(Occurrences::new(declarations, self.budget), self.budget);
        for row in rows {
            if !self.rows.open(selector_index, *row, &mut reader.occurrences) {
                column.append_null();
            } else if plan.reads_whole {
                reader.whole(&declarations.messages[*root], *depth, &mut column);
            } else {
                reader.column(&plan.table.path, *depth, &mut column);
            }
            if let Some(error) = reader.error.take() {
                errors.push((*row, error.into()));
                if error == ProtobufError::OutOfMemory {
                    return None;
                }
            }
        }
        column.finish().ok()
    }

    fn has_times_in_any_unit(&self) -> bool {
        true
    }

    fn is_present(&self, selector_index: usize, row: u32) -> bool {
        let ProtobufScanner { declarations, plans, depth, .. } = self.scanner;
        let mut occurrences = Occurrences::new(declarations, self.budget);
        occurrences.stack = self.spare_stack.take();
        let is_present = self.rows.open(selector_index, row, &mut occurrences)
            && matches!(locate(&mut occurrences, &plans[selector_index].table.path, *depth), Ok(Some((member, live)))
                if !live.is_empty() || member.label != Label::Optional || member.absent.is_some());
        self.spare_stack.set(occurrences.stack);
        is_present
    }

    fn write(&mut self, selector_index: usize, rows: &[u32], values: &dyn Array, errors: &mut RowErrors) {
        let ProtobufScanner { origin, plans, depth, .. } = self.scanner;
        let Plan { table, target: Some(target), .. } = &plans[selector_index] else { return };
        let mut editor = Editor::new(origin, table, self.budget, &mut self.edits);
        let member = target.member();
        let mut encoded = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            if !self.rows.open(selector_index, *row, &mut editor.occurrences) {
                continue;
            }
            encoded.clear();
            let mut written = write_member(&target.declarations, member, values, index, &mut encoded);
            match editor.edit(*row, Action::Write(member, &encoded), *depth) {
                Err(CodecError::OutOfMemory) => return errors.push((*row, CodecError::OutOfMemory)),
                Err(error) => errors.push((*row, error)),
                // A column inside a null record is left alone, so no value is an error for it.
                Ok(()) if editor.has_written => {
                    if let (Some(oneof), [parents @ .., _]) = (member.oneof, &table.path[..])
                        && !encoded.is_empty()
                        && !self.set_oneofs.insert((*row, parents, oneof))
                    {
                        written = Err(TWO_OF_ONEOF);
                    }
                    if let Err(error) = written {
                        errors.push((*row, CodecError::Encode(error)));
                    }
                }
                Ok(()) => {}
            }
        }
    }

    fn mask(&mut self, selector_index: usize, rows: &[u32], redactor: Option<&dyn Redact>, errors: &mut RowErrors) {
        self.edit_all(selector_index, rows, redactor.map_or(Action::Null, Action::mask), errors);
    }

    fn remove(&mut self, selector_index: usize, rows: &[u32], errors: &mut RowErrors) {
        self.edit_all(selector_index, rows, Action::Remove, errors);
    }

    fn leaves(&self, selector_index: usize, rows: &[u32], visit: &mut dyn FnMut(Leaf<'_>)) {
        if let Some(search) = &self.scanner.plans[selector_index].search {
            return self.visit_found(selector_index, search, rows, Visitor::Leaves(visit));
        }
        let mut leaves = Leaves { origin: &self.scanner.origin, row: 0, visit };
        self.each_selected(selector_index, rows, |row, selected| {
            leaves.row = row;
            leaves.selected(selected).ok();
        });
    }

    fn count_found(&self, selector_index: usize, rows: &[u32], counts: &mut [u64]) {
        if let Some(search) = &self.scanner.plans[selector_index].search {
            return self.visit_found(selector_index, search, rows, Visitor::Counts(counts));
        }
        self.each_selected(selector_index, rows, |_, selected| {
            for counter in selected.counters {
                counts[*counter] += 1;
            }
        });
    }

    fn splice(&mut self, row: u32, out: &mut Vec<u8>) -> bool {
        self.edits.splice(row, self.rows.datums[row as usize], out)
    }
}
