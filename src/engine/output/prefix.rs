//! The schema prefix of a value that has a new schema.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::config::{OutputConfig, Register, SubjectNameStrategy};
use crate::engine::context::ExecContext;
use crate::engine::errors::{ErrorClass, Reason};
use crate::engine::hiding::ciphertext::Provenance;
use crate::engine::input::lookup;
use crate::framing::{Label, Part};
use crate::schema::model::Schema;
use crate::schema::{Lookup, Registered, SchemaRef, Source};

pub enum Prefix {
    /// The label, which is empty for a format that names no schema.
    Known(Label),
    /// The registry has yet to give the schema's id.
    Derived {
        schema: Arc<Schema>,
        source: Arc<Source>,
        /// Whether the topic's own subject must know the schema too, for Connect's converters.
        is_marked: bool,
        indexes: Vec<u32>,
        provenance: Arc<Provenance>,
        /// The serial of the last registered schema whose rules the values were found to keep.
        checked: Mutex<Option<u64>>,
    },
}

impl Prefix {
    pub fn label(&self, context: &ExecContext) -> Result<Label, Reason> {
        let options = &context.pipeline().options;
        let (schema, source, is_marked, indexes, provenance, checked) = match self {
            Self::Known(label) => return Ok(label.clone()),
            // What such a pipeline makes is thrown away, so it registers nothing.
            Self::Derived { .. } if options.observe => return Ok(Label::default()),
            Self::Derived { schema, source, is_marked, indexes, provenance, checked } => {
                (schema, source, is_marked, indexes, provenance, checked)
            }
        };
        let subject = context.subject(&options.output.subject_strategy, &schema.record_name());
        let for_connect = is_marked.then(|| context.subject(&options.input.subject_strategy, &schema.record_name()));
        let registered = lookup::find(
            context.catalog(),
            registration(&options.output, source.clone(), subject.clone(), for_connect),
        )?;
        let label = registered.as_ref().and_then(|registered| context.framing().label_of(registered, schema, indexes));
        let (Some(registered), Some(label)) = (&registered, label) else {
            let why = format!("the output schema is not registered under {subject}; `weir check --online` prints it");
            return Err(Reason::error(ErrorClass::Unsupported, why));
        };
        if !registered.encryption.is_none() && *checked.lock() != Some(registered.serial) {
            provenance.check(registered, &schema.record_name()).map_err(Reason::Error)?;
            *checked.lock() = Some(registered.serial);
        }
        if let Some(id) = registered.id {
            check_unclaimed(context, registered, id, &subject)?;
        }
        Ok(label)
    }
}

/// Refuses an id that a linked context has too, since readers and later pipelines look it up under the topic's subject.
fn check_unclaimed(context: &ExecContext, registered: &Registered, id: u32, subject: &str) -> Result<(), Reason> {
    let stays_on_topic = !matches!(
        context.pipeline().options.output.subject_strategy,
        SubjectNameStrategy::For(..) | SubjectNameStrategy::View(_)
    );
    let Some(of_topic) = context.value_subject().filter(|own| stays_on_topic && ***own != *subject) else {
        return Ok(());
    };
    let found = lookup::find(context.catalog(), Lookup::Schema(SchemaRef::Id(id), Some(of_topic.clone())))?;
    let Some(found) = found.filter(|found| found.context != registered.context) else { return Ok(()) };
    let linked = found.subject(of_topic.clone());
    let why = format!(
        "readers would take the output schema's id {id} for that of {linked}; \
         set registry.context to the topic's context, or use output.format = \"json\""
    );
    Err(Reason::error(ErrorClass::Unsupported, why))
}

/// Has a view's subject list the schema of values that keep their own, as Connect's converters look for it there.
pub fn copy_to_view(context: &ExecContext, named: SchemaRef) -> Result<(), Reason> {
    let output = &context.pipeline().options.output;
    if matches!(output.subject_strategy, SubjectNameStrategy::View(_)) && output.register == Register::Auto {
        let to = context.subject(&output.subject_strategy, "");
        lookup::find(context.catalog(), Lookup::Copy { schema: named, from: context.value_subject().cloned(), to })?;
    }
    Ok(())
}

/// Returns the lookup that gives a derived schema's id.
pub fn registration(
    output: &OutputConfig,
    source: Arc<Source>,
    subject: Arc<str>,
    for_connect: Option<Arc<str>>,
) -> Lookup {
    match output.register {
        Register::Lookup => Lookup::Version(source, subject),
        _ => Lookup::Register { source, subject, is_own: output.subject_strategy.is_own(), for_connect },
    }
}

/// Puts `prefix` before each selected datum, in place of the one that it has.
pub fn replace_prefixes(context: &mut ExecContext, selection: &[u32], prefix: &[u8]) {
    let mut encoded = Vec::new();
    let mut spans = Vec::with_capacity(selection.len());
    for index in selection {
        let row = context.row(*index);
        if row.value()[..row.prefix_len.into()] != *prefix {
            let start = encoded.len();
            encoded.extend_from_slice(prefix);
            encoded.extend_from_slice(row.datum());
            spans.push((*index, start..encoded.len()));
        }
    }
    context.replace(Part::Value, encoded, spans);
}

/// Notes that the selected values now start with the label's prefix, and gives their records its headers.
pub fn relabel(context: &mut ExecContext, selection: &[u32], label: &Label) {
    let framing = context.framing();
    let adds_headers = label.headers().next().is_some();
    let mut encoded = Vec::new();
    let mut spans = Vec::new();
    for index in selection {
        let row = &mut context.rows[*index as usize];
        let had_prefix = std::mem::replace(&mut row.prefix_len, label.prefix.len() as u16) > 0;
        let old = row.record.headers;
        if old.is_empty() && !adds_headers {
            continue;
        }
        // The value keeps the layout that its producer chose.
        if !had_prefix && framing.can_omit_prefix(label, old) {
            row.record.value = Some(row.datum());
            row.prefix_len = 0;
        }
        let start = encoded.len();
        framing.relabel(label, old, &mut encoded);
        if encoded[start..] == *old.as_bytes() {
            encoded.truncate(start);
        } else {
            spans.push((*index, start..encoded.len()));
        }
    }
    if !spans.is_empty() {
        context.replace_headers(encoded, spans);
    }
}
