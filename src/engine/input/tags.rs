//! Applies the tags of a subject's latest version to the records of its other versions.

use std::sync::Arc;

use crate::engine::errors::{ErrorClass, Reason};
use crate::schema::model::Schema;
use crate::schema::versions::{self, all_fields};
use crate::schema::{Parsed, Registered};

pub struct Tagged {
    /// The writer's schema, with the tags of both versions.
    pub schema: Arc<Schema>,
    /// The tags that only the latest version has, as they are on fields that the writer lacks.
    pub latest_tags: Vec<String>,
}

/// Refuses a schema that has had tags which weir cannot see, as a step that picks by them would hide nothing.
pub fn check_kept(writer: &Registered, wanted: &[String]) -> Result<(), Reason> {
    if !wanted.is_empty() && matches!(&writer.parsed, Ok(Parsed::Messages(file)) if file.has_lost_options) {
        let why = "the schema imports confluent/meta.proto and sets none of its options, so the registry may have \
            dropped its tags; register it as text, remove the import, or pick the columns by path";
        return Err(Reason::error(ErrorClass::Unsupported, why));
    }
    Ok(())
}

/// Gives the writer's fields those of the `wanted` tags that their counterparts have in the `latest` version.
pub fn follow(writer: &Arc<Schema>, latest: Option<&Registered>, wanted: &[String]) -> Result<Tagged, Reason> {
    let Some(latest) = latest else { return Ok(Tagged { schema: writer.clone(), latest_tags: Vec::new() }) };
    let refuse = |why: &dyn std::fmt::Display| {
        Reason::error(
            ErrorClass::Unsupported,
            format!("the tags of the subject's latest version cannot be applied: {why}"),
        )
    };
    let parsed = latest.parsed.as_ref().map_err(|why| refuse(why))?;
    let (latest, _) = parsed.counterpart(&writer.record_name()).map_err(|why| refuse(&why))?;
    let schema = versions::with_tags_of(writer, &latest, wanted).map_err(|why| refuse(&why))?;
    let latest_tags = wanted.iter().filter(|tag| has_tag(&latest, tag) && !has_tag(&schema, tag)).cloned().collect();
    Ok(Tagged { schema, latest_tags })
}

fn has_tag(schema: &Schema, tag: &str) -> bool {
    schema.reachable().into_iter().any(|ty| all_fields(&schema[ty]).any(|field| field.has_tag(tag)))
}
