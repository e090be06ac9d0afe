//! Reads the catalog. Whatever keeps a row from its schema becomes the reason for a rejection.

use std::sync::Arc;

use crate::engine::context::PipelineInfo;
use crate::engine::errors::{ErrorClass, Reason};
use crate::schema::model::Schema;
use crate::schema::{Catalog, Lookup, LookupResult, Parsed, Registered, SchemaRef};

/// Returns a lookup's result, which is `None` if the registry has no such thing.
pub fn find(catalog: &dyn Catalog, lookup: Lookup) -> Result<Option<Arc<Registered>>, Reason> {
    match catalog.result(&lookup) {
        Some(LookupResult::Found(found)) => Ok(Some(found)),
        Some(LookupResult::Unknown | LookupResult::Key(_)) => Ok(None),
        Some(LookupResult::Refused(why)) => {
            Err(Reason::error(ErrorClass::Unsupported, format!("the registry refuses the output schema: {why}")))
        }
        None => Err(Reason::Waiting(lookup)),
    }
}

/// Returns the schema that a record names, as the readers of `subject` find it.
pub fn writer(catalog: &dyn Catalog, named: SchemaRef, subject: Option<Arc<str>>) -> Result<Arc<Registered>, Reason> {
    // Four bytes of an id of eight are 0, which no schema has.
    let hint = if named == SchemaRef::Id(0) { "; if ids have 8 bytes, set registry.framing" } else { "" };
    let unknown = || Reason::error(ErrorClass::Schema, format!("the registry does not know schema {named}{hint}"));
    find(catalog, Lookup::Schema(named, subject))?.ok_or_else(unknown)
}

/// Returns the latest version of a subject that must have one.
pub fn latest(catalog: &dyn Catalog, subject: Arc<str>) -> Result<Arc<Registered>, Reason> {
    let absent = || Reason::error(ErrorClass::Unsupported, format!("the subject {subject} has no schema"));
    let latest = find(catalog, Lookup::Latest(subject.clone()))?.ok_or_else(absent)?;
    parsed(&latest, false)?;
    Ok(latest)
}

/// Returns the schema of the records that have these message indexes.
pub fn schema_at(registered: &Registered, indexes: &[u32]) -> Result<Arc<Schema>, Reason> {
    parsed(registered, false)?.at(indexes).map_err(|why| Reason::error(ErrorClass::Schema, why))
}

/// Returns the same as [`schema_at`], also for encrypted payloads if the pipeline runs their rules.
pub fn schema_for(pipeline: &PipelineInfo, registered: &Registered, indexes: &[u32]) -> Result<Arc<Schema>, Reason> {
    let parsed = parsed(registered, registered.encryption.of_payload && pipeline.rules().is_some())?;
    parsed.at(indexes).map_err(|why| Reason::error(ErrorClass::Schema, why))
}

fn parsed(registered: &Registered, opens_payload: bool) -> Result<&Parsed, Reason> {
    let name = || registered.name().map_or("the schema".to_owned(), |id| format!("schema {id}"));
    let unusable = |why: &str| Reason::error(ErrorClass::Unsupported, format!("{} cannot be used: {why}", name()));
    if registered.encryption.of_payload && !opens_payload {
        let why =
            "its ENCRYPT_PAYLOAD rule encrypts records whole, so weir reads them only as values, with the step `rules`";
        return Err(unusable(why));
    }
    registered.parsed.as_ref().map_err(|why| unusable(why))
}
