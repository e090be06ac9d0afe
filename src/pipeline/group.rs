//! Sorts rows by the schema that their frames name.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use smallvec::SmallVec;

use super::outcome::{Class, Exit};
use super::run::{Row, Run};
use crate::codec::framing::{Framed, FramingError, Indexes, KEY_SCHEMA_HEADER, VALUE_SCHEMA_HEADER};
use crate::schema::model::Schema;
use crate::schema::{Catalog, Parsed, Question, Registered, Reply, SchemaRef};

#[derive(Clone, Copy)]
pub enum Part {
    Key,
    Value,
}

impl Part {
    #[inline(always)]
    fn bytes<'a>(self, row: &Row<'a>) -> Option<&'a [u8]> {
        if let Self::Key = self { row.record.key } else { row.record.value }
    }

    #[inline(always)]
    pub fn framed<'a>(self, row: &Row<'a>) -> Result<Framed<'a>, FramingError> {
        match self {
            Self::Key => Framed::read(row.record.key.unwrap_or_default(), row.record.headers, KEY_SCHEMA_HEADER),
            Self::Value => Framed::read(row.value(), row.record.headers, VALUE_SCHEMA_HEADER),
        }
    }

    #[cold]
    fn malformed(self, error: FramingError) -> Exit {
        let part = if let Self::Key = self { "key" } else { "value" };
        Exit::bad(Class::Decode, format!("the {part} cannot be read: {error}"))
    }
}

/// Rows of one schema and, for Protobuf, one message.
pub struct Group {
    pub named: SchemaRef,
    pub writer: Arc<Registered>,
    pub indexes: Indexes,
    pub rows: Vec<u32>,
}

/// Tells `found` each row's datum. Rows with no frame or no known schema leave.
#[inline]
pub fn by_schema<'a>(
    run: &mut Run<'_, 'a>,
    step: usize,
    part: Part,
    alive: &[u32],
    mut found: impl FnMut(&mut Row<'a>, u32, &'a [u8]),
) -> SmallVec<[Group; 1]> {
    // Nearly always, every row has the first one's id before its datum, and no headers.
    let mut only = None;
    for row in alive {
        let own = &mut run.rows[*row as usize];
        match part.bytes(own).and_then(<[u8]>::split_first_chunk::<5>) {
            Some(([0, id @ ..], datum)) if own.record.headers.is_empty() && *only.get_or_insert(*id) == *id => {
                found(own, *row, datum)
            }
            _ => {
                only = None;
                break;
            }
        }
    }
    let name = |row: u32| {
        let own = &mut run.rows[row as usize];
        let framed = part.framed(own).inspect(|framed| found(own, row, framed.rest));
        framed.map(|framed| framed.schema).map_err(|error| run.leave(row, step, part.malformed(error))).ok()
    };
    let sorted = match only {
        Some(id) => [(SchemaRef::Id(u32::from_be_bytes(id)), alive.to_vec())].into(),
        None => sort(alive, name),
    };
    let mut groups = SmallVec::new();
    for (named, rows) in sorted {
        let unknown = || Exit::bad(Class::Schema, format!("the registry does not know schema {named}"));
        let writer = match ask(run.origin.catalog, Question::Schema(named)).and_then(|found| found.ok_or_else(unknown))
        {
            Ok(writer) => writer,
            Err(exit) => {
                run.leave_all(&rows, step, &exit);
                continue;
            }
        };
        // And nearly always, a Protobuf record is its file's first message, which one zero byte says.
        let mut is_first = |row: &u32| {
            let own = &mut run.rows[*row as usize];
            let Some([_, _, _, _, _, 0, datum @ ..]) = part.bytes(own) else { return false };
            found(own, *row, datum);
            true
        };
        if !matches!(writer.parsed, Ok(Parsed::Messages(_))) {
            groups.push(Group { named, writer, indexes: Indexes::new(), rows });
        } else if only.is_some() && rows.iter().all(&mut is_first) {
            groups.push(Group { named, writer, indexes: Indexes::from_slice(&[0]), rows });
        } else {
            let indexes = |row: u32| {
                let own = &mut run.rows[row as usize];
                let message =
                    part.framed(own).and_then(|framed| framed.message()).inspect(|(_, datum)| found(own, row, datum));
                message.map(|(indexes, _)| indexes).map_err(|error| run.leave(row, step, part.malformed(error))).ok()
            };
            let messages = sort(&rows, indexes).into_iter();
            groups.extend(messages.map(|(indexes, rows)| Group { named, writer: writer.clone(), indexes, rows }));
        }
    }
    groups
}

type Sorted<K> = SmallVec<[(K, Vec<u32>); 1]>;

/// Quick for the usual case, in which a row has the key of the one before.
#[inline]
pub fn sort<K: Eq + Hash + Clone>(rows: &[u32], mut key: impl FnMut(u32) -> Option<K>) -> Sorted<K> {
    let (mut groups, mut later, mut current): (Sorted<K>, _, _) = (Sorted::new(), HashMap::new(), 0);
    for row in rows {
        let Some(key) = key(*row) else { continue };
        match groups.first() {
            None => groups.push((key, Vec::with_capacity(rows.len()))),
            _ if groups[current].0 == key => {}
            Some((first, _)) if *first == key => current = 0,
            _ => {
                current = *later.entry(key.clone()).or_insert_with(|| {
                    groups.push((key, Vec::new()));
                    groups.len() - 1
                });
            }
        }
        groups[current].1.push(*row);
    }
    groups
}

/// `None` if the registry has no such thing.
pub fn ask(catalog: &dyn Catalog, question: Question) -> Result<Option<Arc<Registered>>, Exit> {
    match catalog.reply(&question) {
        Some(Reply::Found(found)) => Ok(Some(found)),
        Some(Reply::Unknown) => Ok(None),
        Some(Reply::Refused(why)) => {
            Err(Exit::bad(Class::Unsupported, format!("the registry refuses the output schema: {why}")))
        }
        None => Err(Exit::Waiting(question)),
    }
}

pub fn parsed(registered: &Registered) -> Result<&Parsed, Exit> {
    let name = || registered.id.map_or("the schema".to_owned(), |id| format!("schema {id}"));
    registered.parsed.as_ref().map_err(|why| Exit::bad(Class::Unsupported, format!("{} cannot be used: {why}", name())))
}

pub fn schema_at(registered: &Registered, indexes: &[u32]) -> Result<Arc<Schema>, Exit> {
    parsed(registered)?.at(indexes).map_err(|why| Exit::bad(Class::Schema, why))
}
