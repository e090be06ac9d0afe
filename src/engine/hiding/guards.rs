//! Holds each record against the guards that the check on hiding has left for its schema to decide.
//!
//! A record with a hidden column where none may be shows that the config leaks, so it fails whatever `on_error` says.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::find::is_in_metadata;
use crate::codec::json::Wrapper;
use crate::codec::{self, ScanOptions, Scanner};
use crate::engine::config::InputFormat;
use crate::engine::context::{Cache, ExecContext, PipelineInfo};
use crate::engine::effects::{Column, Columns, Guard, Root, RuleCopies};
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::expr::PathScope;
use crate::engine::input::{Writer, Writers, by_format, by_schema, compressed, lookup, scan, tags};
use crate::path::Pattern;
use crate::rules::{self, tags::Effect};
use crate::schema::debezium::AFTER;
use crate::schema::model::{Field, Kind, Schema, TypeId};
use crate::schema::rules::{NamedRules, RuleSet};
use crate::schema::selection::{FieldSelector, Selector};
use crate::schema::{Catalog, Format};

/// A pipeline that never reads the value need not say its format, so a guard tries each.
const FORMATS: [InputFormat; 3] = [InputFormat::Registry, InputFormat::Json, InputFormat::Bytes];

/// A pipeline's guards, compiled for each schema that it has met.
pub struct Guards(Cache<SchemaKey, Searches>);

/// The serials of a writer and of the version whose tags apply, and the writer's message indexes.
type SchemaKey = (u64, Option<u64>, Vec<u32>);

/// The searches that each datum of a schema needs, or the reason to reject all where the schema alone trips a guard.
type Searches = Result<Arc<[Search]>, Reason>;

/// A guard that only a datum can trip, as with a map or JSON text.
pub struct Search {
    scanner: Box<dyn Scanner>,
    /// Where a value that the scanner finds may not be.
    root: Root,
    reason: Reason,
}

impl Guards {
    pub fn new() -> Self {
        Self(Cache::new())
    }

    /// Rejects the selected rows that trip a guard. One that cannot be read is left to the steps.
    pub fn run(
        &self,
        writers: &Writers,
        context: &mut ExecContext,
        selection: &mut Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        let rows = selection.iter().copied().filter(|row| context.row(*row).record.value.is_some()).collect();
        let mut rejections = Vec::new();
        let mut trial = context.trial(&mut rejections);
        by_format(&FORMATS, &mut trial, rows, |trial, input, rows| self.run_as(input, writers, trial, rows))?;
        for rejection in rejections {
            let is_unreadable = matches!(
                &rejection.reason,
                Reason::Error(error) if !matches!(error.class, ErrorClass::Unsupported | ErrorClass::Leak)
            );
            if !is_unreadable {
                context.add_rejection(rejection);
            }
        }
        context.narrow(selection);
        Ok(())
    }

    fn run_as(
        &self,
        input: InputFormat,
        writers: &Writers,
        context: &mut ExecContext,
        rows: Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        let pipeline = context.pipeline();
        let topic = &context.chain.topic;
        let catalog = context.catalog();
        match input {
            InputFormat::Registry if catalog.is_configured() => {
                let inflated = compressed::inflate_values(context, &rows)?;
                for group in by_schema::values(context, 0, &rows) {
                    let writer = Writer {
                        input,
                        registered: &group.writer,
                        indexes: &group.indexes,
                        subject: None,
                        tagged_by: None,
                    };
                    search(&self.searches(pipeline, writer, topic, catalog), context, group.rows)?;
                }
                inflated.restore(context);
                Ok(())
            }
            InputFormat::Json => {
                for row in &rows {
                    context.rows[*row as usize].prefix_len = 0;
                }
                let searches = writers
                    .get(input, &pipeline.options.input, catalog)
                    .and_then(|schema| self.searches(pipeline, Writer::unprefixed(input, &schema), topic, catalog));
                let originals = Vec::from_iter(rows.iter().map(|row| (*row, context.row(*row).value())));
                for (row, value) in originals.iter().filter(|_| pipeline.options.input.envelope.is_some()) {
                    let payload = Wrapper::find(value, &[]).map_or(*value, |wrapper| &value[wrapper.payload]);
                    context.rows[*row as usize].record.value = Some(payload);
                }
                let outcome = search(&searches, context, rows);
                for (row, value) in originals {
                    context.rows[row as usize].record.value = Some(value);
                }
                outcome
            }
            _ => Ok(()),
        }
    }

    /// Compiles the guards for one writer.
    pub fn searches(&self, pipeline: &PipelineInfo, writer: Writer, topic: &str, catalog: &dyn Catalog) -> Searches {
        let input = &pipeline.options.input;
        let schema = lookup::schema_for(pipeline, writer.registered, writer.indexes)?;
        let named =
            || input.guards.iter().filter_map(|it| if let Columns::Tag(tag) = &it.secret { Some(tag) } else { None });
        let is_declared = |tag: &&String| Effect::of(tag).is_none();
        let has_tags = named().any(|tag| is_declared(&tag));
        let tagging = if has_tags { writer.tagging_version(input, topic, &schema, catalog)? } else { None };
        let key = (writer.registered.serial, tagging.as_ref().map(|latest| latest.serial), writer.indexes.to_vec());
        let compile = || {
            let wanted: Vec<_> = named().filter(is_declared).cloned().collect();
            let mut tagged = tags::follow(&schema, tagging.as_deref(), &wanted)?.schema;
            if writer.is_transcoded(&tagged) {
                tagged = tagged.with_format(Format::Json);
            }
            let (registered, sets) = (writer.registered.rules.as_ref(), &pipeline.environment.rule_sets);
            if wanted.len() < named().count() {
                tagged = rules::tags::apply(&tagged, registered, sets);
            }
            let guards =
                Vec::from_iter(input.guards.iter().flat_map(|guard| narrowed(guard, &tagged, registered, sets)));
            let scope = if input.has_change_events() { PathScope::Image(AFTER) } else { PathScope::Value };
            let guards = guards.iter().flat_map(|guard| scope.each(&[]).into_iter().map(|start| behind(&start, guard)));
            let latest =
                tagging.as_ref().and_then(|it| it.parsed.as_ref().ok()?.counterpart(&schema.record_name()).ok());
            let searches = guards.map(|guard| {
                if let Some((latest, _)) = latest.as_ref().filter(|_| guard.is_written) {
                    search_for(&guard, latest, pipeline.scan_options())?;
                }
                search_for(&guard, &tagged, pipeline.scan_options())
            });
            searches.filter_map(Result::transpose).collect()
        };
        self.0.get_with(&key, || (compile(), schema.weight() * (1 + input.guards.len())))
    }
}

/// Returns a guard for the columns that lie behind `start` in the value.
fn behind(start: &[String], guard: &Guard) -> Guard {
    let secret = match &guard.secret {
        Columns::Path(Root::Value, path) => Columns::Path(Root::Value, path.rest_behind(start, 0)),
        other => other.clone(),
    };
    let mut within = guard.within.clone();
    if within.root == Root::Value {
        within.names = [start, &within.names].concat();
    }
    Guard { secret, within, ..guard.clone() }
}

/// Returns a guard as it is, or one for each column that its rules copy to where no step hides it.
fn narrowed(guard: &Guard, schema: &Schema, registered: Option<&RuleSet>, sets: &[Arc<NamedRules>]) -> Vec<Guard> {
    let Some(RuleCopies { mode, set, hidden, allowed }) = &guard.copied_by else { return vec![guard.clone()] };
    let configured = sets.iter().find(|named| Some(&named.name) == set.as_ref()).map(|named| &named.rules);
    let includes = |all: &[Columns], column: &Column| {
        all.iter().any(|columns| match columns {
            Columns::Tag(tag) => levels(schema, &column.names).iter().flat_map(|it| &it.0).any(|it| it.has_tag(tag)),
            _ => columns.include(column),
        })
    };
    let mut guards = Vec::new();
    let rules = registered.into_iter().chain(configured).flat_map(RuleSet::all);
    for rule in rules.filter(|rule| Effect::Transform(*mode).is_of(rule)) {
        for copy in rules::copies(schema, rule) {
            let [from, to] = [copy.from, copy.to].map(|names| Column::new(Root::Value, &names));
            if !(includes(hidden, &to) || includes(allowed, &to) || includes(allowed, &from)) {
                let message = format!("the rule `{}` copies `{from}` to `{to}`, and so {}", rule.name(), guard.message);
                guards.push(Guard::new(&guard.secret, from, message));
            }
        }
    }
    guards
}

fn search(searches: &Searches, context: &mut ExecContext, mut rows: Vec<u32>) -> Result<(), OutOfMemory> {
    let searches = match searches {
        Ok(searches) => searches,
        Err(reason) => {
            context.reject_all(&rows, 0, reason);
            return Ok(());
        }
    };
    let framing = context.framing();
    for Search { scanner, root, reason } in searches.iter() {
        let datums = context.datums();
        let (scan, _unreadable) = scan::scan(&**scanner, &datums, &mut rows, context.scope.budget)?;
        scan.leaves(0, &rows, &mut |leaf| {
            if *root == Root::Value || is_in_metadata(&leaf, framing, &context.row(leaf.row).record, *root) {
                context.reject(leaf.row, 0, reason.clone());
            }
        });
    }
    Ok(())
}

/// Returns the search that each datum needs, if any. It fails if the schema alone trips the guard.
fn search_for(guard: &Guard, schema: &Arc<Schema>, options: ScanOptions) -> Result<Option<Search>, Reason> {
    let root = guard.within.root;
    let reason = Reason::error(
        if root == Root::Value { ErrorClass::Unsupported } else { ErrorClass::Leak },
        guard.message.as_str(),
    );
    let within = schema.as_declared(&guard.within.names);
    let (paths, tags) = match &guard.secret {
        Columns::Path(_, path) => (paths_within(schema, &within, path), Vec::new()),
        Columns::Tag(tag) if root != Root::Value => (Vec::new(), vec![tag.clone()]),
        Columns::Tag(tag) if is_tagged(schema, &within, tag) => return Err(reason),
        Columns::Tag(_) | Columns::AllBut(..) => return Ok(None),
    };
    let count = paths.len() + tags.len();
    if count == 0 {
        return Ok(None);
    }
    let mut selectors = [FieldSelector::new(Selector::Any { paths, tags, optional: true })];
    let scanner =
        codec::scanner(schema, &mut selectors, options).map_err(|why| Reason::error(ErrorClass::Unsupported, why))?;
    if root == Root::Value && !selectors[0].selected.is_empty() {
        return Err(reason);
    }
    Ok((selectors[0].unmatched().count() < count).then_some(Search { scanner, root, reason }))
}

/// Returns the fields that each name of a path means. Where none is declared, it also says whether a map's key can be meant.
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

/// Returns paths for all that `secret` can name at or inside the column `within`.
fn paths_within(schema: &Schema, within: &[String], secret: &Pattern) -> Vec<Pattern> {
    let mut open = BTreeSet::from([0]);
    for (name, (fields, is_key)) in within.iter().zip(levels(schema, within)) {
        // A path may name a map's key or leave it out, and one that has ended covers all below.
        let mut next = open.clone();
        next.retain(|matched| is_key || *matched == secret.parts.len());
        for matched in open {
            let mut note = |reached| next.extend([reached]);
            secret.advance(matched, name, &[], &mut note);
            for field in &fields {
                secret.advance(matched, &field.name, &field.aliases, &mut note);
            }
        }
        open = next;
    }
    open.into_iter().map(|matched| secret.rest_behind(within, matched)).collect()
}

/// Returns whether a field with the tag lies on the path to a column, or inside it.
fn is_tagged(schema: &Schema, within: &[String], tag: &str) -> bool {
    let levels = levels(schema, within);
    let innermost = levels.iter().rev().find(|(_, is_key)| !is_key);
    let types = innermost.map_or(vec![schema.root], |(fields, _)| fields.iter().map(|field| field.ty).collect());
    let inside = schema.reachable_from(&types).into_iter().flat_map(|ty| record_fields(schema, ty));
    levels.iter().flat_map(|(fields, _)| fields.iter().copied()).chain(inside).any(|field| field.has_tag(tag))
}
