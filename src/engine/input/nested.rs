//! Protobuf records whose message indexes could name several nested messages.
//!
//! Serializers differ on whether a map's entry counts among the nested messages, and a record does not say which wrote
//! it. Its bytes rule some messages out; the others stay candidates.

use smallvec::SmallVec;

use super::group::{Candidate, Group, sort};
use super::lookup;
use crate::codec::protobuf::{Fit, fit};
use crate::engine::context::ExecContext;
use crate::engine::errors::{ErrorClass, Reason};
use crate::framing::{Indexes, Part};
use crate::schema::Registered;
use crate::schema::protobuf::File;

/// Splits rows that have the same indexes by the messages that they can be.
pub fn split(context: &mut ExecContext, step: usize, part: Part, file: &File, group: Group) -> SmallVec<[Group; 1]> {
    let Group { named, writer, indexes, rows, .. } = group;
    let mut messages = match file.candidates(&indexes) {
        Ok(messages) => messages,
        Err(why) => {
            let reason = Reason::error(ErrorClass::Schema, format!("schema {named} cannot be used: {why}"));
            context.reject_all(&rows, step, &reason);
            return SmallVec::new();
        }
    };
    if messages.len() == 1 {
        return [Group { named, writer, indexes: messages.remove(0), candidates: Vec::new(), rows }].into();
    }
    if writer.encryption.of_payload {
        let why = "its payload is encrypted, and its indexes may name several nested messages; \
                   declare the message at the top level of its file";
        context.reject_all(&rows, step, &Reason::error(ErrorClass::Unsupported, why));
        return SmallVec::new();
    }
    let framing = context.framing();
    let max_nesting = context.pipeline().environment.max_nesting;
    let fitting = |row: u32| {
        let prefixed = framing.read(part, &context.row(row).record).ok()?;
        let (_, datum) = framing.message(&prefixed, file).ok()?;
        let fit_of =
            |indexes: &Indexes| file.message(indexes).map_or(Fit::Partial, |schema| fit(&schema, datum, max_nesting));
        let mut fitting: SmallVec<[(Fit, usize); 4]> = messages.iter().map(fit_of).zip(0..).collect();
        fitting.retain(|(fit, _)| *fit != Fit::Impossible);
        fitting.sort_unstable();
        Some(fitting)
    };
    let mut groups = SmallVec::new();
    for (fitting, rows) in sort(&rows, fitting) {
        let Some(((best, index), others)) = fitting.split_first() else {
            let message = format!("it does not decode as {}", names(&writer, &messages));
            context.reject_all(&rows, step, &Reason::error(ErrorClass::Decode, message));
            continue;
        };
        let candidate =
            |(fit, index): &(Fit, usize)| Candidate { indexes: messages[*index].clone(), is_partial: fit != best };
        let candidates = others.iter().map(candidate).collect();
        let group = Group { named, writer: writer.clone(), indexes: messages[*index].clone(), candidates, rows };
        if part == Part::Key && !group.candidates.is_empty() {
            context.reject_all(&group.rows, step, &undecided(part, &group));
        } else {
            groups.push(group);
        }
    }
    groups
}

/// Returns the reason to reject a row for which it matters which of the group's messages it is.
pub fn undecided(part: Part, group: &Group) -> Reason {
    let mut messages: Vec<_> = group.candidates.iter().map(|candidate| candidate.indexes.clone()).collect();
    messages.push(group.indexes.clone());
    messages.sort_unstable();
    let message = format!(
        "the {} may be {}, as serializers differ on whether a map counts in a message index; \
         declare these messages at the top level of their file, or register the schema with its map entries written out",
        part.name(),
        names(&group.writer, &messages)
    );
    Reason::error(ErrorClass::Schema, message)
}

fn names(writer: &Registered, messages: &[Indexes]) -> String {
    let schemas = messages.iter().filter_map(|indexes| lookup::schema_at(writer, indexes).ok());
    schemas.map(|schema| format!("`{}`", schema.record_name())).collect::<Vec<_>>().join(" or ")
}
