//! Holds each record against the guards that the check on hiding has left for its schema to settle.
//!
//! A record with a hidden column where none may be shows that the config leaks, so it fails whatever `on_error` says.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cache::Cache;
use super::group::{self, Part};
use super::hidden::leaks;
use super::outcome::{ErrorClass, Exit};
use super::route::{Pipeline, Writer, by_format};
use super::run::{Row, Run};
use super::tags;
use crate::codec::{self, RowErrors, ScanOptions, Scanner};
use crate::config::InputFormat;
use crate::config::columns::{Columns, Root};
use crate::config::hiding::Guard;
use crate::path::Pattern;
use crate::schema::model::{Field, Kind, Schema, TypeId};
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Catalog, Format};

/// A pipeline that never reads the value need not say its format, so a guard tries each.
const FORMATS: [InputFormat; 3] = [InputFormat::Registry, InputFormat::Json, InputFormat::Bytes];

/// What a pipeline's guards come to for each schema that it has met.
pub struct Verdicts(Cache<SchemaKey, Arc<Verdict>>);

/// The serials of a writer and of the version whose tags apply, and the writer's message.
type SchemaKey = (u64, Option<u64>, Vec<u32>);

pub enum Verdict {
    /// The schema declares what a guard looks for.
    Refuse(Exit),
    /// Only a datum can tell for these guards, as with a map or JSON text.
    Search(Vec<Search>),
}

pub struct Search {
    scanner: Box<dyn Scanner>,
    /// Where a value that the scanner finds may not be.
    root: Root,
    exit: Exit,
}

impl Verdicts {
    pub fn new() -> Self {
        Self(Cache::new())
    }
}

impl Pipeline {
    /// Takes the rows that trip a guard from `alive`. One that cannot be read is left to the steps.
    pub(super) fn guard(&self, run: &mut Run, alive: &mut Vec<u32>) {
        let rows = alive.iter().copied().filter(|row| run.rows[*row as usize].record.value.is_some()).collect();
        let mut leavings = Vec::new();
        let mut trial = Run::new(run.chain, run.index, run.origin, run.rows, run.arena, run.room, &mut leavings);
        by_format(&FORMATS, &mut trial, rows, |trial, input, rows| self.guard_as(input, trial, &rows));
        run.is_cramped |= trial.is_cramped;
        for leaving in leavings {
            if !matches!(&leaving.exit, Exit::Bad(fault) if ![ErrorClass::Unsupported, ErrorClass::Leak].contains(&fault.class))
            {
                run.reject(leaving);
            }
        }
        run.forget_gone(alive);
    }

    fn guard_as(&self, input: InputFormat, run: &mut Run, rows: &[u32]) {
        let (topic, catalog) = (&run.chain.topic, run.origin.catalog);
        match input {
            _ if rows.is_empty() => {}
            InputFormat::Registry if !catalog.is_configured() => {}
            InputFormat::Registry => {
                let note = |row: &mut Row, _, datum: &[u8]| row.datum = (row.value().len() - datum.len()) as u16;
                for group in group::by_schema(run, 0, Part::Value, rows, note) {
                    let writer = Writer { input, registered: &group.writer, indexes: &group.indexes, subject: None };
                    apply(self.verdict(writer, topic, catalog), run, &group.rows);
                }
            }
            InputFormat::Json => {
                rows.iter().for_each(|row| run.rows[*row as usize].datum = 0);
                let verdict = self.unframed_writer(input, catalog).and_then(|registered| {
                    self.verdict(
                        Writer { input, registered: &registered, indexes: &[0], subject: None },
                        topic,
                        catalog,
                    )
                });
                apply(verdict, run, rows);
            }
            InputFormat::Arrow | InputFormat::Bytes | InputFormat::Rows => {}
        }
    }

    pub(super) fn verdict(&self, writer: Writer, topic: &str, catalog: &dyn Catalog) -> Result<Arc<Verdict>, Exit> {
        let (input, registered) = (&self.config.input, writer.registered);
        let schema = group::schema_at(registered, writer.indexes)?;
        let tag = |guard: &Guard| if let Columns::Tag(tag) = &guard.secret { Some(tag.clone()) } else { None };
        let subject = || registered.subject(input.naming.subject(topic, &schema.record_name()).into());
        let has_tags = input.guards.iter().any(|guard| matches!(guard.secret, Columns::Tag(_)));
        let tagged_by = if has_tags { self.tagged_by(writer, subject, catalog)? } else { None };
        let key = (registered.serial, tagged_by.as_ref().map(|latest| latest.serial), writer.indexes.to_vec());
        Ok(self.verdicts.0.get_with(&key, || {
            let wanted: Vec<_> = input.guards.iter().filter_map(tag).collect();
            let searches = tags::follow(&schema, tagged_by.as_deref(), &wanted).and_then(|tagged| {
                let is_respelt = writer.input == InputFormat::Json && tagged.schema.format != Format::Json;
                let schema = if is_respelt { tagged.schema.with_format(Format::Json) } else { tagged.schema };
                let each = input.guards.iter().map(|guard| search_for(guard, &schema, self.max_nesting));
                each.filter_map(Result::transpose).collect()
            });
            (
                Arc::new(searches.map_or_else(Verdict::Refuse, Verdict::Search)),
                schema.weight() * (1 + input.guards.len()),
            )
        }))
    }
}

fn apply(verdict: Result<Arc<Verdict>, Exit>, run: &mut Run, rows: &[u32]) {
    let searches = match verdict.as_deref() {
        Err(exit) | Ok(Verdict::Refuse(exit)) => return run.leave_all(rows, 0, exit),
        Ok(Verdict::Search(searches)) => searches,
    };
    for Search { scanner, root, exit } in searches {
        let datums = run.datums();
        let mut errors = RowErrors::new();
        let scan = scanner.scan(&datums, rows, run.room, &mut errors);
        run.flawed(0, errors, String::new);
        let readable: Vec<_> = rows.iter().copied().filter(|row| !run.has_left(*row)).collect();
        scan.leaves(0, &readable, &mut |leaf| {
            if *root == Root::Value || leaks::is_in_metadata(&leaf, &run.rows[leaf.row as usize].record, *root) {
                run.leave(leaf.row, 0, exit.clone());
            }
        });
    }
}

/// The search that each datum needs, if any. An error if the schema alone trips the guard.
fn search_for(guard: &Guard, schema: &Arc<Schema>, max_nesting: usize) -> Result<Option<Search>, Exit> {
    let root = guard.within.root;
    let exit =
        Exit::bad(if root == Root::Value { ErrorClass::Unsupported } else { ErrorClass::Leak }, guard.message.as_str());
    let within = schema.as_declared(&guard.within.names);
    let (paths, tags) = match &guard.secret {
        Columns::Path(_, path) => (paths_within(schema, &within, path), Vec::new()),
        Columns::Tag(tag) if root != Root::Value => (Vec::new(), vec![tag.clone()]),
        Columns::Tag(tag) if is_tagged(schema, &within, tag) => return Err(exit),
        Columns::Tag(_) | Columns::AllBut(..) => return Ok(None),
    };
    let count = paths.len() + tags.len();
    if count == 0 {
        return Ok(None);
    }
    let mut probes = [FieldSelector::new(Selector::Any { paths, tags, optional: true })];
    let scanner = codec::scanner(schema, &mut probes, ScanOptions { validates: false, max_nesting })
        .map_err(|why| Exit::bad(ErrorClass::Unsupported, why))?;
    if root == Root::Value && !probes[0].selected.is_empty() {
        return Err(exit);
    }
    Ok((probes[0].unmatched().count() < count).then_some(Search { scanner, root, exit }))
}

/// The fields that each name of a path means. Where none is declared, it also says whether a map's key can be meant.
fn levels<'a>(schema: &'a Schema, path: &[String]) -> Vec<(Vec<&'a Field>, bool)> {
    let mut types = vec![schema.root];
    let mut levels = Vec::new();
    for name in path {
        let inner = through_containers(schema, &types);
        let mut fields: Vec<_> = inner.iter().flat_map(|ty| record_fields(schema, *ty)).collect();
        fields.retain(|field| field.name == *name || field.aliases.contains(name));
        let is_key = fields.is_empty() && inner.iter().any(|ty| matches!(schema[*ty].kind, Kind::Map(_)));
        if !is_key {
            types = fields.iter().map(|field| field.ty).collect();
        }
        levels.push((fields, is_key));
    }
    levels
}

fn through_containers(schema: &Schema, types: &[TypeId]) -> Vec<TypeId> {
    let mut found = types.to_vec();
    for ty in types.iter().map(|ty| &schema[*ty]).filter(|ty| !matches!(ty.kind, Kind::Record(_))) {
        found.extend(through_containers(schema, &ty.children()));
    }
    found
}

fn record_fields(schema: &Schema, ty: TypeId) -> &[Field] {
    if let Kind::Record(fields) = &schema[ty].kind { fields } else { &[] }
}

/// Paths for all that `secret` can name at or inside the column `within`.
fn paths_within(schema: &Schema, within: &[String], secret: &Pattern) -> Vec<Pattern> {
    let mut open = BTreeSet::from([0]);
    for (name, (fields, is_key)) in within.iter().zip(levels(schema, within)) {
        // A path may name a map's key or leave it out, and one that has ended covers all below.
        let mut next = open.clone();
        next.retain(|matched| is_key || *matched == secret.parts.len());
        for matched in open {
            let mut note = |reached| next.extend([reached]);
            secret.advance(matched, name, &[], &mut note);
            fields.iter().for_each(|field| secret.advance(matched, &field.name, &field.aliases, &mut note));
        }
        open = next;
    }
    open.into_iter().map(|matched| secret.rest_behind(within, matched)).collect()
}

/// Whether a field with the tag lies on the way to a column, or inside it.
fn is_tagged(schema: &Schema, within: &[String], tag: &str) -> bool {
    let levels = levels(schema, within);
    let innermost = levels.iter().rev().find(|(_, is_key)| !is_key);
    let types = innermost.map_or(vec![schema.root], |(fields, _)| fields.iter().map(|field| field.ty).collect());
    let inside = schema.reachable_from(&types).into_iter().flat_map(|ty| record_fields(schema, ty));
    levels.iter().flat_map(|(fields, _)| fields.iter().copied()).chain(inside).any(|field| field.has_tag(tag))
}
