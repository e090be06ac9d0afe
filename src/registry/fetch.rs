//! Runs a lookup of any kind against the registry.

use serde_json::json;

use super::cache::Entry;
use super::client::Unavailable;
use super::connect::add_deleted_version;
use super::copy::copy;
use super::deks;
use super::glue::Glue;
use super::reader::Reader;
use super::register::{find_by_file_text, register};
use crate::http::lookup_cache::Cacheable;
use crate::schema::Lookup;

pub async fn fetch(reader: &Reader, lookup: &Lookup) -> Result<Entry, Unavailable> {
    if let Some(glue) = Glue::of(&reader.loader) {
        return glue.fetch(lookup).await;
    }
    let context = &reader.loader.context;
    match lookup {
        Lookup::Schema(schema, subject) => {
            let subject = subject.as_deref().map(|subject| context.subject(subject));
            reader.by_ref(*schema, subject.as_ref()).await
        }
        Lookup::Latest(subject) | Lookup::Tags(subject) => reader.latest(&context.subject(subject)).await,
        Lookup::Under(schema, subject) => reader.under_subject_or_alias(*schema, &context.subject(subject)).await,
        Lookup::Version(source, subject) => find_by_file_text(&reader.loader, source, &context.subject(subject)).await,
        Lookup::Register { source, subject, is_own, for_connect } => {
            let subject = context.subject(subject);
            let mut entry = register(reader, source, &subject, *is_own).await?;
            // What it has inherited are the rules of another writer's records.
            if *is_own && source.rule_set.is_none() && entry.has_rules() {
                entry = register(reader, &source.with_rule_set(Some(json!({}))), &subject, true).await?;
            }
            if let Some(subject) = for_connect.as_ref().filter(|_| entry.is_found()) {
                add_deleted_version(&reader.loader.client, source, &context.subject(subject)).await?;
            }
            Ok(entry)
        }
        Lookup::Copy { schema, from, to } => {
            let entry = reader.by_ref(*schema, from.as_deref().map(|from| context.subject(from)).as_ref()).await?;
            // Apicurio's global ids mean other schemas in this API, and its own clients need no subject.
            if entry.is_found() && reader.loader.global_ids.is_none() {
                copy(&reader.loader.client, *schema, &context.subject(to)).await?;
            }
            Ok(entry)
        }
        Lookup::Dek(query) => deks::fetch(&reader.loader, query).await,
        Lookup::DataKey { .. } | Lookup::PersonKey { .. } | Lookup::Table(_) => {
            Err(Unavailable::because("a registry has no keys or tables".to_owned()))
        }
    }
}
