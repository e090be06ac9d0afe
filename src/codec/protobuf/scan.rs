//! Checks the outermost fields of each datum, and notes each selector's window.

use std::sync::Arc;

use super::error::{Decoded, ProtobufError};
use super::field_table::{FieldTable, MAX_PARTS};
use super::occurrences::{Occurrences, ROOT};
use super::scanner::ProtobufScan;
use super::validate::{check_encoding, check_required};
use super::wire;
use crate::codec::search::Search;
use crate::codec::{CodecError, RowErrors, Scan, ScanOptions, Scanner};
use crate::schema::model::Schema;
use crate::schema::protobuf::Origin;
use crate::schema::protobuf::declared::{Declarations, Label, Member};
use crate::schema::selection::{FieldSelector, Selection, Selector};

/// The number of watcher lists. Field numbers share a list modulo this.
const BUCKETS: usize = 64;

pub struct ProtobufScanner {
    pub declarations: Arc<Declarations>,
    pub origin: Origin,
    pub root: usize,
    pub plans: Vec<Plan>,
    /// The numbers of outermost fields, each with a selector that cares about it.
    watchers: [Vec<(u32, usize)>; BUCKETS],
    validates: bool,
    has_required: bool,
    pub depth: u32,
}

pub struct Plan {
    pub table: FieldTable,
    pub reads_whole: bool,
    /// Whether its window is all of the datum.
    sees_all: bool,
    pub target: Option<Target>,
    pub search: Option<Search>,
}

/// The member that a selector writes. One that is added is declared by the output's schema.
pub struct Target {
    pub declarations: Arc<Declarations>,
    message: usize,
    member: usize,
}

impl Target {
    pub fn member(&self) -> &Member {
        &self.declarations.messages[self.message].members[self.member]
    }

    fn added(output: &Schema, path: &[String]) -> Option<Self> {
        let origin = Origin::of(output).ok()?;
        let levels = output.resolve(path);
        let (field, parents) = levels.split_last().filter(|_| levels.len() == path.len())?;
        let record = output.value_branches(parents.last().map_or(&output.root, |parent| &parent[0].ty)).next()?;
        let (message, _) = origin.records.iter().find(|(_, own)| **own == record)?;
        let member = origin.declarations.messages[*message].find(field[0].number?)?;
        Some(Self { declarations: origin.declarations.clone(), message: *message, member })
    }
}

pub fn scanner(
    schema: &Arc<Schema>,
    selectors: &mut [FieldSelector],
    options: ScanOptions,
) -> Result<Box<dyn Scanner>, String> {
    let origin = Origin::of(schema)?;
    let mut selection = Selection { schema, selectors };
    let declarations = origin.declarations.clone();
    let (whole, state) = selection.start();
    selection.walk(MAX_PARTS)?;
    let mut plans = Vec::new();
    let mut watchers = [const { Vec::new() }; BUCKETS];
    for selector_index in 0..selection.selectors.len() {
        let table = FieldTable::compile(&mut selection, origin, selector_index, &state)?;
        let target = match (&selection.selectors[selector_index].selector, table.path.last()) {
            (Selector::Added { path, output }, _) => {
                let target = Target::added(output, &path.names());
                Some(target.ok_or_else(|| format!("the output's schema lacks `{}`", path.text))?)
            }
            (_, last) => last.map(|&(message, member)| Target { declarations: declarations.clone(), message, member }),
        };
        let root = &table.nodes[0];
        let reads_whole = whole.contains(&selector_index);
        let sees_all = reads_whole || root.drops_unknown || table.root_search.is_some();
        let watched = root.watched.iter().map(|index| &declarations.messages[origin.root].members[*index]);
        for member in watched.chain(target.iter().filter(|_| root.gains).map(Target::member)).filter(|_| !sees_all) {
            watchers[member.number as usize % BUCKETS].push((member.number, selector_index));
        }
        let own = &selection.selectors[selector_index];
        let searches = !table.searches.is_empty() || own.awaited().next().is_some();
        let search = searches.then(|| Search::new(schema, own, options.max_nesting));
        plans.push(Plan { table, reads_whole, sees_all, target, search });
    }
    let mut members = origin.records.keys().flat_map(|message| &declarations.messages[*message].members);
    let has_required = members.any(|member| member.label == Label::Required);
    let root = origin.root;
    let validates = options.validates;
    let depth = options.max_nesting as u32 + 1;
    Ok(Box::new(ProtobufScanner {
        declarations,
        origin: origin.clone(),
        root,
        plans,
        watchers,
        validates,
        has_required,
        depth,
    }))
}

/// A run of whole outermost fields. An empty one is at the end of the datum, where a new field goes.
#[derive(Clone, Copy)]
struct Window {
    start: u32,
    end: u32,
}

const NOT_SCANNED: Window = Window { start: u32::MAX, end: 0 };

impl ProtobufScanner {
    #[inline]
    fn find_windows(&self, datum: &[u8], windows: &mut [Window]) -> Decoded<()> {
        let end = u32::try_from(datum.len()).map_err(|_| ProtobufError::OutOfMemory)?;
        let mut at = 0;
        for (window, plan) in windows.iter_mut().zip(&self.plans) {
            *window = Window { start: if plan.sees_all { 0 } else { end }, end };
        }
        while at < datum.len() {
            let span = wire::field(datum, at, self.depth - 1)?;
            at = span.end as usize;
            let watchers = self.watchers[span.number as usize % BUCKETS].iter();
            for (_, selector_index) in watchers.filter(|(number, _)| *number == span.number) {
                windows[*selector_index] =
                    Window { start: windows[*selector_index].start.min(span.start), end: span.end };
            }
        }
        Ok(())
    }

    fn validate<'a>(&self, datum: &'a [u8], occurrences: &mut Occurrences<'a>) -> Decoded<()> {
        let root = &self.declarations.messages[self.root];
        check_encoding(&self.declarations, root, datum, self.depth)?;
        if self.has_required {
            occurrences.open(datum, 0, datum.len() as u32);
            check_required(occurrences, root, ROOT, self.depth)?;
        }
        Ok(())
    }
}

impl Scanner for ProtobufScanner {
    fn scan<'a>(
        &'a self,
        datums: &'a [&'a [u8]],
        rows: &[u32],
        budget: usize,
        errors: &mut RowErrors,
    ) -> Box<dyn Scan + 'a> {
        // Arrow's offsets have 32 bits.
        let count = self.plans.len();
        let budget = budget.min(i32::MAX as usize);
        let first_row = rows.first().map_or(0, |row| *row as usize);
        let cells = rows.last().map_or(0, |last| *last as usize + 1 - first_row).saturating_mul(count);
        let mut windows = Vec::new();
        let mut occurrences = Occurrences::new(&self.declarations, budget);
        if cells > budget / size_of::<Window>() {
            errors.extend(rows.iter().map(|row| (*row, CodecError::OutOfMemory)));
        } else {
            windows.resize(cells, NOT_SCANNED);
            for row in rows {
                let datum = datums[*row as usize];
                let windows = &mut windows[(*row as usize - first_row) * count..][..count];
                let mut checked = self.find_windows(datum, windows);
                if self.validates {
                    checked = checked.and_then(|()| self.validate(datum, &mut occurrences));
                }
                if let Err(error) = checked {
                    windows.fill(NOT_SCANNED);
                    errors.push((*row, error.into()));
                }
            }
        }
        Box::new(ProtobufScan::new(self, Rows { datums, windows, first_row, selector_count: count }, budget))
    }
}

pub struct Rows<'a> {
    pub datums: &'a [&'a [u8]],
    /// The window of each selector, for each row from the first.
    windows: Vec<Window>,
    first_row: usize,
    selector_count: usize,
}

impl<'a> Rows<'a> {
    /// Returns a selector's window on a row, or `None` if the row did not pass the scan.
    #[inline]
    fn window(&self, selector_index: usize, row: u32) -> Option<Window> {
        let index = (row as usize).checked_sub(self.first_row)? * self.selector_count + selector_index;
        self.windows.get(index).copied().filter(|window| window.start <= window.end)
    }

    /// Returns the fields in a selector's window on a row.
    #[inline]
    pub fn fields(&self, selector_index: usize, row: u32) -> &'a [u8] {
        let fields = |window: Window| &self.datums[row as usize][window.start as usize..window.end as usize];
        self.window(selector_index, row).map(fields).unwrap_or_default()
    }

    /// Opens a selector's window on a row. Returns false if the row did not pass the scan.
    #[inline]
    pub fn open(&self, selector_index: usize, row: u32, occurrences: &mut Occurrences<'a>) -> bool {
        let Some(window) = self.window(selector_index, row) else { return false };
        occurrences.open(self.datums[row as usize], window.start, window.end);
        true
    }
}
