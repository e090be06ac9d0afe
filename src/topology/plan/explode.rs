//! The step `explode`, which splits a value into one for each item of a list.
//!
//! The steps before it end in JSON that has no schema, or else in the columns of the latest schema. In either, an item
//! is encoded as a column of its type is, so each new value is the old one with an item spliced over the list.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};

use crate::codec::json;
use crate::document::suggest;
use crate::engine::Chain;
use crate::engine::errors::{ErrorClass, OnError, Reason};
use crate::schema::model::{Kind, Schema, TypeId};
use crate::store::encoding::{CorruptState, Reader};

pub struct Explosion {
    /// The indexes among the path's steps of the first that the chain runs, and of the `explode` that follows it.
    pub first_step: usize,
    pub step: usize,
    pub chain: Chain,
    /// As for a [`PlannedPath`](super::PlannedPath).
    pub unwraps_events: bool,
    pub on_error: OnError,
    pub list: ListFinder,
}

/// Finds a list in a value.
pub enum ListFinder {
    Json {
        path: Vec<String>,
        max_nesting: usize,
    },
    /// It has the schema of the rows, and the index of each field on the way.
    Rows(Arc<Schema>, Vec<usize>),
}

/// The spans of a list and of its items. A list that is null or absent has none.
#[derive(Default)]
pub struct List {
    pub span: Range<usize>,
    pub items: Vec<Range<usize>>,
}

/// Returns the columns with the item in the place of the list at a path, and the index of each field on the way.
pub fn exploded_columns(columns: &Fields, path: &[String]) -> Result<(Fields, Vec<usize>), String> {
    let name = &path[0];
    let Some((index, field)) = columns.find(name) else {
        let hint = suggest(name, columns.iter().map(|column| column.name().as_str()));
        return Err(format!(
            "the schema has no column `{name}`{}",
            hint.map(|hint| format!(" ({hint})")).unwrap_or_default()
        ));
    };
    let (replacement, inner) = match (field.data_type(), &path[1..]) {
        (DataType::List(item), []) => ((**item).clone().with_name(name), Vec::new()),
        (other, []) => return Err(format!("`{name}` is {other}, and no list")),
        (DataType::Struct(members), rest) => {
            let (members, inner) = exploded_columns(members, rest)?;
            ((**field).clone().with_data_type(DataType::Struct(members)), inner)
        }
        _ => return Err(format!("`{name}` is no record; if it is a list, explode it first")),
    };
    let mut columns = columns.to_vec();
    columns[index] = replacement.into();
    Ok((columns.into(), [vec![index], inner].concat()))
}

impl ListFinder {
    pub fn find(&self, value: &[u8]) -> Result<List, Reason> {
        match self {
            Self::Json { path, max_nesting } => find_in_json(value, path, *max_nesting),
            Self::Rows(schema, fields) => find_in_row(value, schema, fields)
                .map_err(|_| Reason::error(ErrorClass::Decode, "the row does not decode")),
        }
    }
}

fn find_in_json(value: &[u8], path: &[String], max_nesting: usize) -> Result<List, Reason> {
    let text = str::from_utf8(value).ok().map(|text| text.trim_start_matches('\u{feff}').trim());
    let text = text.filter(|text| json::check(text, max_nesting).is_ok());
    let mut found = text.ok_or_else(|| Reason::error(ErrorClass::Decode, "the value is not valid JSON"))?;
    let no_list = || Reason::error(ErrorClass::Schema, format!("`{}` is no list", path.join(".")));
    for name in path {
        if !found.starts_with('{') {
            return Err(no_list());
        }
        match json::members(found).filter(|(key, _)| key == name).last() {
            None | Some((_, "null")) => return Ok(List::default()),
            Some((_, member)) => found = member,
        }
    }
    if !found.starts_with('[') {
        return Err(no_list());
    }
    let span = |part: &str| {
        let start = part.as_ptr().addr() - value.as_ptr().addr();
        start..start + part.len()
    };
    Ok(List { span: span(found), items: json::items(found).map(span).collect() })
}

fn find_in_row(value: &[u8], schema: &Schema, path: &[usize]) -> Result<List, CorruptState> {
    let mut reader = Reader(value);
    let position = |reader: &Reader| value.len() - reader.0.len();
    let mut list = List::default();
    let mut ty = schema.root;
    for index in path {
        let Kind::Record(fields) = &schema[ty].kind else { return Err(CorruptState) };
        fields[..*index].iter().try_for_each(|field| skip(schema, field.ty, &mut reader))?;
        list.span.start = position(&reader);
        ty = *schema.branches(&fields[*index].ty).get(reader.long()? as usize).ok_or(CorruptState)?;
        if matches!(schema[ty].kind, Kind::Null) {
            return Ok(List::default());
        }
    }
    let Kind::Array(item) = schema[ty].kind else { return Err(CorruptState) };
    each_item(&mut reader, |reader| {
        let start = position(reader);
        skip(schema, item, reader)?;
        list.items.push(start..position(reader));
        Ok(())
    })?;
    list.span.end = position(&reader);
    Ok(list)
}

/// Skips a value that weir has encoded, under a schema that it has made of Arrow types.
fn skip(schema: &Schema, ty: TypeId, reader: &mut Reader) -> Result<(), CorruptState> {
    match &schema[ty].kind {
        Kind::Null => Ok(()),
        Kind::Boolean | Kind::Int | Kind::Long | Kind::Enum(_) => reader.long().map(drop),
        Kind::Float => reader.take(size_of::<f32>()).map(drop),
        Kind::Double => reader.take(size_of::<f64>()).map(drop),
        Kind::Fixed(length) => reader.take(*length).map(drop),
        Kind::Bytes | Kind::BareBytes | Kind::String => reader.bytes().map(drop),
        Kind::Array(item) => each_item(reader, |reader| skip(schema, *item, reader)),
        Kind::Map(value) => each_item(reader, |reader| reader.bytes().and_then(|_| skip(schema, *value, reader))),
        Kind::Union(branches) => skip(schema, *branches.get(reader.long()? as usize).ok_or(CorruptState)?, reader),
        Kind::Record(fields) => fields.iter().try_for_each(|field| skip(schema, field.ty, reader)),
    }
}

fn each_item(
    reader: &mut Reader,
    mut read: impl FnMut(&mut Reader) -> Result<(), CorruptState>,
) -> Result<(), CorruptState> {
    loop {
        match reader.long()? {
            0 => return Ok(()),
            count => (0..count).try_for_each(|_| read(reader))?,
        }
    }
}
