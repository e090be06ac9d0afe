//! Sorts rows by the schema that their frames name.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use smallvec::SmallVec;

use super::ambiguous::{self, Rival};
use super::outcome::{ErrorClass, Exit};
use super::run::{Row, Run};
use crate::codec::framing::{Framed, FramingError, Indexes, KEY_SCHEMA_HEADER, VALUE_SCHEMA_HEADER};
use crate::schema::model::Schema;
use crate::schema::{Catalog, Lookup, LookupResult, Parsed, Registered, SchemaRef};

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
        Exit::bad(ErrorClass::Decode, format!("the {part} cannot be read: {error}"))
    }
}

/// Rows of one schema and, for Protobuf, one message.
pub struct Group {
    pub named: SchemaRef,
    pub writer: Arc<Registered>,
    pub indexes: Indexes,
    /// The other messages that these values may be. A key never has any.
    pub rivals: Vec<Rival>,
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
        let subject = match part {
            Part::Key => Some(run.chain.key_subject()),
            Part::Value => run.chain.value_subject(run.index),
        };
        let writer = match writer(run.origin.catalog, named, subject.cloned()) {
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
        let mut messages = SmallVec::<[_; 1]>::new();
        if !matches!(writer.parsed, Ok(Parsed::Messages(_))) || writer.encryption.of_payload {
            messages.push((Indexes::new(), rows));
        } else if only.is_some() && rows.iter().all(&mut is_first) {
            messages.push((Indexes::from_slice(&[0]), rows));
        } else {
            let indexes = |row: u32| {
                let own = &mut run.rows[row as usize];
                let message =
                    part.framed(own).and_then(|framed| framed.message()).inspect(|(_, datum)| found(own, row, datum));
                message.map(|(indexes, _)| indexes).map_err(|error| run.leave(row, step, part.malformed(error))).ok()
            };
            messages = sort(&rows, indexes);
        }
        for (indexes, rows) in messages {
            let group = Group { named, writer: writer.clone(), indexes, rivals: Vec::new(), rows };
            if subject.is_none() || group.indexes.len() > 1 {
                groups.extend(resolve(run, step, part, group));
            } else {
                groups.push(group);
            }
        }
    }
    groups
}

fn writer(catalog: &dyn Catalog, named: SchemaRef, subject: Option<Arc<str>>) -> Result<Arc<Registered>, Exit> {
    let unknown = || Exit::bad(ErrorClass::Schema, format!("the registry does not know schema {named}"));
    ask(catalog, Lookup::Schema(named, subject))?.ok_or_else(unknown)
}

/// Settles what an id and indexes leave open: which nested message the rows are, and the subject that is named after it.
fn resolve(run: &mut Run, step: usize, part: Part, group: Group) -> SmallVec<[Group; 1]> {
    let first_found = group.writer.clone();
    let mut groups = match &first_found.parsed {
        Ok(Parsed::Messages(file)) if group.indexes.len() > 1 => ambiguous::split(run, step, part, file, group),
        _ => [group].into(),
    };
    let naming = &run.pipeline().config.input.naming;
    if matches!(part, Part::Key) || !naming.needs_record() {
        return groups;
    }
    // As Confluent's deserializers do, it asks again once it knows the record's name.
    groups.retain(|group| {
        let again = schema_at(&group.writer, &group.indexes).and_then(|schema| {
            writer(run.origin.catalog, group.named, Some(run.subject(naming, &schema.record_name())))
        });
        match again {
            Ok(writer) if is_read_alike(&writer, group) => group.writer = writer,
            Ok(_) => {
                let why =
                    format!("schema {} means another message in a linked context; set registry.context", group.named);
                run.leave_all(&group.rows, step, &Exit::bad(ErrorClass::Unsupported, why));
                return false;
            }
            Err(exit) => {
                run.leave_all(&group.rows, step, &exit);
                return false;
            }
        }
        true
    });
    groups
}

/// Whether a group's datums and indexes, which were found under its writer, hold under `other` too.
fn is_read_alike(other: &Registered, group: &Group) -> bool {
    let is_protobuf = |registered: &Registered| matches!(registered.parsed, Ok(Parsed::Messages(_)));
    other.context == group.writer.context
        || is_protobuf(other) == is_protobuf(&group.writer) && group.indexes.len() <= 1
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
pub fn ask(catalog: &dyn Catalog, question: Lookup) -> Result<Option<Arc<Registered>>, Exit> {
    match catalog.reply(&question) {
        Some(LookupResult::Found(found)) => Ok(Some(found)),
        Some(LookupResult::Unknown) => Ok(None),
        Some(LookupResult::Refused(why)) => {
            Err(Exit::bad(ErrorClass::Unsupported, format!("the registry refuses the output schema: {why}")))
        }
        None => Err(Exit::Waiting(question)),
    }
}

pub fn parsed(registered: &Registered) -> Result<&Parsed, Exit> {
    let name = || registered.id.map_or("the schema".to_owned(), |id| format!("schema {id}"));
    let unusable = |why: &str| Exit::bad(ErrorClass::Unsupported, format!("{} cannot be used: {why}", name()));
    if registered.encryption.of_payload {
        return Err(unusable(
            "its ENCRYPT_PAYLOAD rule encrypts records whole, so weir can neither read nor write them",
        ));
    }
    registered.parsed.as_ref().map_err(|why| unusable(why))
}

pub fn schema_at(registered: &Registered, indexes: &[u32]) -> Result<Arc<Schema>, Exit> {
    parsed(registered)?.at(indexes).map_err(|why| Exit::bad(ErrorClass::Schema, why))
}
