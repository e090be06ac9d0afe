//! Sorts keys or values by the schema that they name.

use smallvec::SmallVec;

use super::group::{Group, Sorted, sort};
use super::{compressed, lookup, nested};
use crate::engine::context::ExecContext;
use crate::engine::errors::{ErrorClass, Reason};
use crate::engine::record::Row;
use crate::framing::{FramingError, Indexes, Part};
use crate::schema::protobuf::File;
use crate::schema::{Parsed, Registered, SchemaRef};

pub type Groups = SmallVec<[Group; 1]>;

/// Sorts values, and notes in each row where its datum starts. Rows with no known schema are rejected.
///
/// The caller [inflates](compressed::inflate_values) the values first.
#[inline]
pub fn values(context: &mut ExecContext, step: usize, selection: &[u32]) -> Groups {
    by_schema(context, step, Part::Value, selection, |row, _, datum| row.set_datum(datum))
}

/// Sorts keys, and puts each one's datum into `datums` at its row. Rows with no known schema are rejected.
pub fn keys<'a>(context: &mut ExecContext<'_, 'a>, step: usize, selection: &[u32], datums: &mut [&'a [u8]]) -> Groups {
    let inflated = compressed::inflate_keys(context, step, selection);
    let groups = by_schema(context, step, Part::Key, selection, |_, row, datum| datums[row as usize] = datum);
    inflated.restore(context);
    groups
}

/// Calls `found` with each row, its index and its datum. A later call for a row overrides an earlier one.
#[inline]
fn by_schema<'a>(
    context: &mut ExecContext<'_, 'a>,
    step: usize,
    part: Part,
    selection: &[u32],
    mut found: impl FnMut(&mut Row<'a>, u32, &'a [u8]),
) -> Groups {
    let framing = context.framing();
    let common_id = common_id(context, part, selection, &mut found);
    let by_id = match common_id {
        Some(id) => [(SchemaRef::Id(id), selection.to_vec())].into(),
        None => sort(selection, |row| match framing.read(part, &context.row(row).record) {
            Ok(prefixed) => {
                found(&mut context.rows[row as usize], row, prefixed.rest);
                Some(prefixed.schema)
            }
            Err(error) => reject_malformed(context, row, step, part, error),
        }),
    };
    let subject = match part {
        Part::Key => Some(&context.chain.key_subject),
        Part::Value => context.value_subject(),
    };
    let mut groups = Groups::new();
    for (named, rows) in by_id {
        let writer = match lookup::writer(context.catalog(), named, subject.cloned()) {
            Ok(writer) => writer,
            Err(reason) => {
                context.reject_all(&rows, step, &reason);
                continue;
            }
        };
        let by_message = match &writer.parsed {
            Ok(Parsed::Messages(file)) if !writer.encryption.of_payload || context.pipeline().rules().is_some() => {
                by_message(context, step, part, file, rows, common_id.is_some(), &mut found)
            }
            _ => [(Indexes::new(), rows)].into(),
        };
        let writers = std::iter::repeat_n(writer, by_message.len());
        for ((indexes, rows), writer) in by_message.into_iter().zip(writers) {
            let group = Group { named, writer, indexes, candidates: Vec::new(), rows };
            if subject.is_none() || group.indexes.len() > 1 {
                groups.extend(resolve(context, step, part, group));
            } else {
                groups.push(group);
            }
        }
    }
    groups
}

/// Returns the id that all rows have before their datums, if none has headers. That is nearly always so.
#[inline(always)]
fn common_id<'a>(
    context: &mut ExecContext<'_, 'a>,
    part: Part,
    selection: &[u32],
    found: &mut impl FnMut(&mut Row<'a>, u32, &'a [u8]),
) -> Option<u32> {
    let framing = context.framing();
    let mut common = None;
    for index in selection {
        let row = &mut context.rows[*index as usize];
        let (id, datum) = framing.split_id(part.of(&row.record)?)?;
        if !row.record.headers.is_empty() || *common.get_or_insert(id) != id {
            return None;
        }
        found(row, *index, datum);
    }
    common
}

/// Sorts Protobuf records of one file by their message indexes.
#[inline(always)]
fn by_message<'a>(
    context: &mut ExecContext<'_, 'a>,
    step: usize,
    part: Part,
    file: &File,
    rows: Vec<u32>,
    have_plain_ids: bool,
    found: &mut impl FnMut(&mut Row<'a>, u32, &'a [u8]),
) -> Sorted<Indexes> {
    let framing = context.framing();
    // Nearly always, a record is its file's first message.
    let is_first_message = |index: &u32| {
        let row = &mut context.rows[*index as usize];
        let Some(datum) = framing.first_message(part.of(&row.record).unwrap_or_default()) else { return false };
        found(row, *index, datum);
        true
    };
    if have_plain_ids && rows.iter().all(is_first_message) {
        return [(Indexes::from_slice(&[0]), rows)].into();
    }
    sort(&rows, |row| match framing.read(part, &context.row(row).record).and_then(|it| framing.message(&it, file)) {
        Ok((indexes, datum)) => {
            found(&mut context.rows[row as usize], row, datum);
            Some(indexes)
        }
        Err(error) => reject_malformed(context, row, step, part, error),
    })
}

#[cold]
fn reject_malformed<K>(context: &mut ExecContext, row: u32, step: usize, part: Part, error: FramingError) -> Option<K> {
    let message = format!("the {} cannot be read: {error}", part.name());
    context.reject(row, step, Reason::error(ErrorClass::Decode, message));
    None
}

/// Decides what an id and indexes leave open: which nested message the rows are, and the subject named after it.
fn resolve(context: &mut ExecContext, step: usize, part: Part, group: Group) -> Groups {
    let first_found = group.writer.clone();
    let is_open = group.indexes.len() > 1 && context.framing().has_counted_indexes();
    let mut groups = match &first_found.parsed {
        Ok(Parsed::Messages(file)) if is_open => nested::split(context, step, part, file, group),
        _ => [group].into(),
    };
    if part == Part::Value && context.pipeline().options.input.subject_strategy.needs_record() {
        groups.retain(|group| {
            let outcome = look_up_by_record_name(context, group);
            outcome.inspect_err(|reason| context.reject_all(&group.rows, step, reason)).is_ok()
        });
    }
    groups
}

/// Looks a group's schema up again now that the record's name is known, as Confluent's deserializers do.
fn look_up_by_record_name(context: &ExecContext, group: &mut Group) -> Result<(), Reason> {
    let schema = lookup::schema_for(context.pipeline(), &group.writer, &group.indexes)?;
    let subject = context.subject(&context.pipeline().options.input.subject_strategy, &schema.record_name());
    let writer = lookup::writer(context.catalog(), group.named, Some(subject))?;
    // The datums and indexes were found under the first writer, and must hold under this one too.
    let is_read_alike = writer.context == group.writer.context
        || is_protobuf(&writer) == is_protobuf(&group.writer) && group.indexes.len() <= 1;
    if !is_read_alike {
        let why = format!("schema {} means another message in a linked context; set registry.context", group.named);
        return Err(Reason::error(ErrorClass::Unsupported, why));
    }
    group.writer = writer;
    Ok(())
}

fn is_protobuf(registered: &Registered) -> bool {
    matches!(registered.parsed, Ok(Parsed::Messages(_)))
}
