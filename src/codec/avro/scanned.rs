//! Avro behind the interface that all formats share.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, Float64Array, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::column::ColumnBuilder;
use super::cursor::Cursor;
use super::encode::{encode, optional_scalars};
use super::leaves::Leaves;
use super::redact::{null_value, redact};
use super::scan::{Program, Purpose, Site, Sites};
use super::search::Rewriter;
use super::splice::Edits;
use super::{Decoded, Undecodable};
use crate::codec::search::{Search, Task, Visitor};
use crate::codec::{CodecError, EncodeError, Encoder, Leaf, Redact, RowEncoder, RowErrors, Scan, ScanOptions, Scanner};
use crate::schema::model::{Kind, Schema, TypeId};
use crate::schema::selection::{FieldSelector, Selector};

struct Compiled {
    schema: Arc<Schema>,
    program: Program,
    /// For each probe, the schema that the types of its sites belong to.
    typed_by: Vec<Arc<Schema>>,
    /// For each probe that needs one.
    searches: Vec<Option<Search>>,
}

pub fn scanner(
    schema: &Arc<Schema>,
    probes: &mut [FieldSelector],
    how: ScanOptions,
) -> Result<Box<dyn Scanner>, String> {
    let program = Program::compile(schema, probes, how.validates, how.max_nesting)?;
    let typed_by = probes.iter().map(|probe| match &probe.selector {
        Selector::Added { output, .. } => output.clone(),
        _ => schema.clone(),
    });
    let search = |(probe, searches): (&FieldSelector, &bool)| {
        (*searches || probe.awaited().next().is_some()).then(|| Search::new(schema, probe, how.max_nesting))
    };
    let searches = probes.iter().zip(&program.searches).map(search).collect();
    Ok(Box::new(Compiled { schema: schema.clone(), program, typed_by: typed_by.collect(), searches }))
}

pub fn encoder(schema: &Arc<Schema>) -> Box<dyn Encoder> {
    struct Whole(Arc<Schema>);
    impl Encoder for Whole {
        fn encode(&self, values: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), EncodeError> {
            encode(&self.0, self.0.root, values, row, out)
        }

        fn over<'a>(&'a self, values: &'a dyn Array) -> RowEncoder<'a> {
            optional_scalars(&self.0, values).unwrap_or_else(|| Box::new(|row, out| self.encode(values, row, out)))
        }
    }
    Box::new(Whole(schema.clone()))
}

impl From<Undecodable> for CodecError {
    #[cold]
    fn from(error: Undecodable) -> Self {
        match error {
            Undecodable::OutOfMemory => Self::OutOfMemory,
            Undecodable::Refused(refusal) => Self::Refused(refusal),
            _ => Self::Undecodable(error.to_string().into()),
        }
    }
}

impl Scanner for Compiled {
    fn scan<'a>(
        &'a self,
        datums: &'a [&'a [u8]],
        rows: &[u32],
        room: usize,
        errors: &mut RowErrors,
    ) -> Box<dyn Scan + 'a> {
        let mut sites = self.program.sites(rows.len(), room);
        self.program.scan_all(datums, rows, &mut sites, |row, error| errors.push((row, error.into())));
        Box::new(Scanned { compiled: self, datums, sites, edits: Edits::default(), is_ordered: false, room })
    }
}

struct Scanned<'a> {
    compiled: &'a Compiled,
    datums: &'a [&'a [u8]],
    sites: Sites,
    edits: Edits,
    is_ordered: bool,
    room: usize,
}

/// Each of the rows, with its sites.
#[inline]
fn by_row<'s>(sites: &'s [Site], rows: &'s [u32]) -> impl Iterator<Item = (u32, &'s [Site])> {
    let first = sites.first().map_or(0, |site| site.row);
    rows.iter().map(move |row| {
        // Where each row has one site, its place is known.
        let guess = row.wrapping_sub(first) as usize;
        let is_own = |place: usize| sites.get(place).is_some_and(|site| site.row == *row);
        if is_own(guess) && !is_own(guess + 1) && !is_own(guess.wrapping_sub(1)) {
            return (*row, &sites[guess..=guess]);
        }
        let rest = &sites[sites.partition_point(|site| site.row < *row)..];
        (*row, &rest[..rest.iter().take_while(|site| site.row == *row).count()])
    })
}

impl Scanned<'_> {
    /// The column of a `double` or a `long` that every row has, which needs no builder.
    fn plain_numbers(&self, probe: usize, data_type: &DataType, rows: &[u32]) -> Option<ArrayRef> {
        let ty = self.sites.of(probe).first()?.ty;
        match (&self.compiled.schema[ty].kind, data_type) {
            (Kind::Double, _) => {
                let doubles = self.all_of(probe, ty, rows, |mut at| at.fixed().map(f64::from_le_bytes))?;
                Some(Arc::new(Float64Array::from(doubles)))
            }
            (Kind::Long, DataType::Int64 | DataType::Timestamp(..)) => {
                let longs = Buffer::from_vec(self.all_of(probe, ty, rows, |mut at| at.long())?);
                ArrayData::builder(data_type.clone()).len(rows.len()).add_buffer(longs).build().ok().map(make_array)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn all_of<T>(&self, probe: usize, ty: TypeId, rows: &[u32], read: impl Fn(Cursor) -> Decoded<T>) -> Option<Vec<T>> {
        let mut values = Vec::with_capacity(rows.len());
        for (row, sites) in by_row(self.sites.of(probe), rows) {
            let site = sites.first().filter(|site| site.ty == ty)?;
            values.push(read(Cursor::new(self.datums[row as usize], site.start as usize)).ok()?);
        }
        Some(values)
    }

    #[inline]
    fn replace_all(
        &mut self,
        probe: usize,
        rows: &[u32],
        errors: &mut RowErrors,
        write: impl Fn(&[u8], &Site, &mut Vec<u8>) -> Decoded<()>,
    ) {
        self.edits.reserve(rows.len());
        for (row, sites) in by_row(self.sites.of(probe), rows) {
            let datum = self.datums[row as usize];
            let replace = |site| self.edits.replace(datum, site, |out| write(datum, site, out));
            if let Err(error) = sites.iter().try_for_each(replace) {
                errors.push((row, error.into()));
                if error == Undecodable::OutOfMemory {
                    return;
                }
            }
        }
    }
}

impl Scanned<'_> {
    /// Hides what a probe selects, and what its search finds.
    fn hide_found(&mut self, probe: usize, search: &Search, rows: &[u32], task: Task, errors: &mut RowErrors) {
        let mut searcher = search.searcher(Visitor::None, self.room);
        let mut rewriter = Rewriter { searcher: &mut searcher, task };
        for (row, sites) in by_row(self.sites.of(probe), rows) {
            let datum = self.datums[row as usize];
            rewriter.searcher.start_row(row);
            let replace = |site: &Site| {
                let label = &self.compiled.program.labels[site.label as usize];
                self.edits.replace(datum, site, |out| rewriter.site(datum, site, label, out))
            };
            if let Err(error) = sites.iter().try_for_each(replace).and_then(|()| rewriter.searcher.finish_row()) {
                let is_fatal = error == CodecError::OutOfMemory;
                errors.push((row, error));
                if is_fatal {
                    return;
                }
            }
        }
    }

    fn visit_found<'v>(&self, probe: usize, search: &'v Search, rows: &[u32], visitor: Visitor<'v>) {
        let mut searcher = search.searcher(visitor, self.room);
        let mut rewriter = Rewriter { searcher: &mut searcher, task: Task::Visit };
        let mut unused = Vec::new();
        for (row, sites) in by_row(self.sites.of(probe), rows) {
            rewriter.searcher.start_row(row);
            for site in sites {
                let label = &self.compiled.program.labels[site.label as usize];
                // The step that edits the row reports its flaws.
                rewriter.site(self.datums[row as usize], site, label, &mut unused).ok();
                unused.clear();
            }
        }
    }
}

impl Scan for Scanned<'_> {
    fn column(&self, probe: usize, data_type: &DataType, rows: &[u32], errors: &mut RowErrors) -> Option<ArrayRef> {
        if let Some(numbers) = self.plain_numbers(probe, data_type, rows) {
            return Some(numbers);
        }
        let (mut builder, mut room) = (ColumnBuilder::new(data_type, rows.len()), self.room);
        for (row, sites) in by_row(self.sites.of(probe), rows) {
            let Some(site) = sites.first() else {
                builder.append_null();
                continue;
            };
            if let Err(error) = builder.append(&self.compiled.schema, self.datums[row as usize], site, &mut room) {
                errors.push((row, error.into()));
                if error == Undecodable::OutOfMemory {
                    return None;
                }
            }
        }
        builder.finish().ok()
    }

    fn is_present(&self, probe: usize, row: u32) -> bool {
        let is_value = |site: &Site| !site.is_null(&self.compiled.schema, self.datums[row as usize]);
        by_row(self.sites.of(probe), &[row]).any(|(_, sites)| sites.iter().any(is_value))
    }

    fn write(&mut self, probe: usize, rows: &[u32], values: &dyn Array, errors: &mut RowErrors) {
        let schema = &self.compiled.typed_by[probe];
        for (place, (row, sites)) in by_row(self.sites.of(probe), rows).enumerate() {
            let Some(site) = sites.first() else { continue };
            let write = |out: &mut Vec<u8>| encode(schema, site.ty, values, place, out);
            if let Err(misfit) = self.edits.replace(self.datums[row as usize], site, write) {
                errors.push((row, CodecError::EncodeError(misfit)));
            }
        }
    }

    fn mask(&mut self, probe: usize, rows: &[u32], how: Option<&dyn Redact>, errors: &mut RowErrors) {
        if let Some(search) = &self.compiled.searches[probe] {
            return self.hide_found(probe, search, rows, how.map_or(Task::Null, Task::Mask), errors);
        }
        let (schema, room) = (&*self.compiled.schema, self.room);
        self.replace_all(probe, rows, errors, |datum, site, out| match how {
            Some(how) => redact(schema, datum, site, how, room, out),
            None => null_value(schema, site.ty, out).then_some(()).ok_or(Undecodable::OutOfRange),
        });
    }

    fn remove(&mut self, probe: usize, rows: &[u32], errors: &mut RowErrors) {
        match &self.compiled.searches[probe] {
            Some(search) => self.hide_found(probe, search, rows, Task::Remove, errors),
            None => self.replace_all(probe, rows, errors, |_, _, _| Ok(())),
        }
    }

    fn leaves(&self, probe: usize, rows: &[u32], visit: &mut dyn FnMut(Leaf<'_>)) {
        if let Some(search) = &self.compiled.searches[probe] {
            return self.visit_found(probe, search, rows, Visitor::Leaves(visit));
        }
        let mut leaves = Leaves { schema: &self.compiled.schema, row: 0, visit };
        for (row, sites) in by_row(self.sites.of(probe), rows) {
            leaves.row = row;
            for site in sites {
                let name = &self.compiled.program.labels[site.label as usize].name;
                let mut cursor = Cursor::new(self.datums[row as usize], site.start as usize);
                // The scanner has checked the structure.
                leaves.value(site.ty, name, &mut cursor).ok();
            }
        }
    }

    fn count_found(&self, probe: usize, rows: &[u32], counts: &mut [u64]) {
        let Compiled { schema, program, searches, .. } = self.compiled;
        if let Some(search) = &searches[probe] {
            return self.visit_found(probe, search, rows, Visitor::Counts(counts));
        }
        for (row, sites) in by_row(self.sites.of(probe), rows) {
            for site in sites.iter().filter(|site| !site.is_null(schema, self.datums[row as usize])) {
                let Purpose::Selected(counters) = &program.labels[site.label as usize].purpose else { continue };
                for counter in counters {
                    counts[*counter] += 1;
                }
            }
        }
    }

    fn splice(&mut self, row: u32, out: &mut Vec<u8>) -> bool {
        if !std::mem::replace(&mut self.is_ordered, true) {
            self.edits.order(&self.sites);
        }
        self.edits.splice(row, self.datums[row as usize], out)
    }
}
