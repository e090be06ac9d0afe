//! The part of `weir check --online` that says who gets which columns.

use std::collections::BTreeSet;

use super::Online;
use crate::cli::common::DryRunCatalog;
use crate::config::Config;
use crate::config::hiding::{self, Exposure, SchemaColumn, Visibility};
use crate::document::problem::printable;
use crate::engine::effects::{Column, Root};
use crate::rewrite::Pipelines;
use crate::schema::model::{FieldRole, Kind, Schema, TypeId};

/// A short schema can unfold into a vast tree. Beyond this many columns, a record counts as one.
const MAX_COLUMNS: usize = 2000;

/// The most paths that one column is known by, through its aliases and those of the records around it.
const MAX_ALIAS_PATHS: usize = 64;

pub(super) async fn print(config: &Config, pipelines: &Pipelines, online: Online<'_>) -> anyhow::Result<()> {
    let named = config.pipelines.iter().flat_map(|pipeline| pipeline.topic_names());
    let topics: BTreeSet<_> = named.chain(online.topics.into_iter().flatten().map(String::as_str)).collect();
    for topic in topics {
        let mut own: Vec<_> = pipelines.iter().filter(|pipeline| pipelines.has_topic(pipeline, topic)).collect();
        // The first to see a record knows the schema that it was written with.
        own.sort_by_key(|pipeline| (!pipeline.config.reads_value(), pipeline.config.direction as u8));
        let Some(first) = own.first() else { continue };
        let mut catalog = DryRunCatalog::default();
        let schema = loop {
            match first.input_schema(pipelines.topic_of_view(topic).unwrap_or(topic), &catalog) {
                Ok(schema) => break schema,
                Err(lookup) => catalog.resolve(lookup, online.registry).await?,
            }
        };
        println!("topic {topic} comes out");
        for Exposure { readers, columns } in
            hiding::exposure(&config.dataflow(), topic, schema.as_deref().and_then(columns))
        {
            println!("  for {}", printable(&readers));
            for (visibility, names) in columns {
                println!("    {}: {}", label(visibility), printable(&names.join(", ")));
            }
        }
    }
    Ok(())
}

fn label(visibility: Visibility) -> &'static str {
    match visibility {
        Visibility::Clear => "clear",
        Visibility::Rewritten => "rewritten",
        Visibility::Hidden => "hidden",
        Visibility::Absent => "not at all",
    }
}

/// Lists the columns of a schema. Returns `None` for JSON that declares no columns.
fn columns(schema: &Schema) -> Option<Vec<SchemaColumn>> {
    let root = SchemaColumn { name: String::new(), paths: vec![Column::whole(Root::Value)], tags: Vec::new() };
    let mut columns = Vec::new();
    add_inside(schema, schema.root, &root, &mut Vec::new(), &mut columns).then_some(columns)
}

/// Adds the columns inside a value of `ty`. Returns false if it declares none.
fn add_inside(
    schema: &Schema,
    ty: TypeId,
    outer: &SchemaColumn,
    enclosing: &mut Vec<TypeId>,
    columns: &mut Vec<SchemaColumn>,
) -> bool {
    let Kind::Record(fields) = &schema[ty].kind else {
        let added: Vec<_> = schema[ty]
            .children()
            .into_iter()
            .map(|inner| add_inside(schema, inner, outer, enclosing, columns))
            .collect();
        return added.contains(&true);
    };
    let is_structure = fields.iter().any(|field| field.role != FieldRole::Column);
    if fields.is_empty() || is_structure || enclosing.contains(&ty) || columns.len() > MAX_COLUMNS {
        return false;
    }
    enclosing.push(ty);
    for field in fields {
        let names: Vec<_> = [&field.name].into_iter().chain(&field.aliases).cloned().collect();
        let alias_paths = |outer: &Column| {
            Vec::from_iter(names.chunks(1).map(|name| outer.join(&Column::new(Root::Value, name).names)))
        };
        let paths: Vec<_> = outer.paths.iter().flat_map(alias_paths).take(MAX_ALIAS_PATHS).collect();
        let tags = [&outer.tags[..], &field.tags].concat();
        let column = SchemaColumn { name: paths[0].to_string(), paths, tags };
        if !add_inside(schema, field.ty, &column, enclosing, columns) {
            match columns.iter_mut().find(|known| known.name == column.name) {
                // Among a union's records, the one with the fewest tags shows the most.
                Some(known) => known.tags.retain(|tag| column.tags.contains(tag)),
                None => columns.push(column),
            }
        }
    }
    enclosing.pop();
    true
}
