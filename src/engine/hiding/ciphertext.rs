//! Keeps clear text out of the fields that a schema's `ENCRYPT` rules cover.
//!
//! Such a field can hold only what the writer's own rule has encrypted, unchanged, be it in the producer or in weir.

use std::collections::HashSet;
use std::sync::Arc;

use crate::engine::errors::{ErrorClass, RecordError};
use crate::rules;
use crate::schema::model::{Field, Kind, Schema, TypeId};
use crate::schema::rules::{ENCRYPT, Mode, Rule, RuleSet};
use crate::schema::versions::{FieldPair, VersionError, Versions, all_fields, leaves};
use crate::schema::{Encryption, Format, Registered};

#[derive(Debug, thiserror::Error)]
enum ClearTextError {
    #[error(
        "its ENCRYPT_PAYLOAD rule promises ciphertext, which weir cannot write; \
         set output.subject to a subject without that rule"
    )]
    Payload,
    #[error(
        "its ENCRYPT rule promises ciphertext in `{0}`, and the record brings none there; \
         drop the column, or set output.subject to a subject without that rule"
    )]
    NotEncrypted(String),
    #[error(
        "its ENCRYPT rule promises ciphertext in `{0}`, which a step overwrites; \
         leave the column as it is, drop it, or mask it with null"
    )]
    Overwritten(String),
    #[error("its ENCRYPT rule cannot be checked: {0}")]
    Unchecked(#[from] VersionError),
}

/// The values that one step replaces with something other than null.
#[derive(Debug)]
pub struct Write {
    /// The schema that the steps before it have left, with the names that later steps give its columns.
    pub schema: Arc<Schema>,
    pub types: Vec<TypeId>,
    /// Whether the writer's rules run behind the step, and so encrypt what it writes.
    pub precedes_rules: bool,
}

/// Where the values that a plan leaves come from.
#[derive(Debug)]
pub struct Provenance {
    pub writer: Arc<Schema>,
    /// The writer's schema, with the names that steps have given its columns.
    pub renamed: Arc<Schema>,
    /// The writer's rules, without those that a step has run in the consumer's place.
    pub rules: Option<RuleSet>,
    /// What those rules have encrypted.
    pub encryption: Encryption,
    pub writes: Vec<Write>,
    /// The schema that the steps leave.
    pub derived: Arc<Schema>,
}

impl Provenance {
    /// Checks that the values may leave under the id of `registered`, as its message of that name.
    pub fn check(&self, registered: &Registered, record: &str) -> Result<(), RecordError> {
        let encryption = &registered.encryption;
        if encryption.is_none() {
            return Ok(());
        }
        let refuse = |why: &dyn std::fmt::Display| {
            RecordError::new(
                ErrorClass::Unsupported,
                format!("the value cannot be written under the output schema: {why}"),
            )
        };
        if encryption.of_payload {
            return Err(refuse(&ClearTextError::Payload));
        }
        let parsed = registered.parsed.as_ref().map_err(|why| refuse(why))?;
        let (output, _) = parsed.counterpart(record).map_err(|why| refuse(&why))?;
        self.check_sources(&output, encryption)
            .and_then(|()| check_writes(&self.writes, &output, encryption))
            .map_err(|why| refuse(&why))
    }

    /// Returns the rules that consumers must run on the values once they have the `output` schema, if the writer has any.
    pub fn rules_for(&self, output: &Schema) -> Option<RuleSet> {
        let has_ciphertext = |rule: &Rule| {
            let encryption = encryption_of(rule);
            let mut fields = output.reachable().into_iter().flat_map(|ty| all_fields(&output[ty]));
            fields.any(|field| encryption.covers(output, field))
                && self.check_sources(output, &encryption).is_ok()
                && check_writes(&self.writes, output, &encryption).is_ok()
        };
        Some(rules::for_consumers(self.rules.as_ref()?, &self.writer, output, has_ciphertext))
    }

    /// Refuses to leave out of the `kept` rules one whose ciphertext stays in the `output`, as nobody could read that.
    pub fn check_readable(&self, output: &Schema, kept: &RuleSet) -> Result<(), String> {
        let is_lost = |rule: &&Rule| rule.is(ENCRYPT) && rule.runs_on(Mode::Read) && !kept.all().contains(rule);
        for rule in self.rules.iter().flat_map(RuleSet::all).filter(is_lost) {
            let encryption = encryption_of(rule);
            let pairs = Versions { own: output, other: &self.derived }.field_pairs().map_err(|why| why.to_string())?;
            let overwritten = overwritten(&self.writes, output).map_err(|why| why.to_string())?;
            let stays = |pair: &&FieldPair| {
                pair.counterparts.iter().any(|source| encryption.covers(&self.derived, source))
                    && !overwritten.iter().any(|field| std::ptr::eq(*field, pair.field))
            };
            if let Some(FieldPair { field, .. }) = pairs.iter().find(stays) {
                return Err(format!(
                    "`{}` would hold ciphertext that no reader decrypts, as the rule `{}` does not fit the output schema; \
                     leave all of its columns and their types as they are, or drop them",
                    field.name,
                    rule.name()
                ));
            }
        }
        Ok(())
    }

    fn check_sources(&self, output: &Schema, encryption: &Encryption) -> Result<(), ClearTextError> {
        let carried = Versions { own: output, other: &self.derived }.field_pairs()?;
        let carried = carried.iter().filter(|pair| !pair.counterparts.is_empty());
        let carried: HashSet<TypeId> = carried.map(|pair| pair.field.ty).collect();
        for FieldPair { field, counterparts } in (Versions { own: output, other: &self.renamed }).field_pairs()? {
            if !encryption.covers(output, field) {
                continue;
            }
            let is_encrypted = |source: &&Field| {
                self.encryption.covers(&self.renamed, source)
                    && has_bytes(&self.renamed, source) == has_bytes(output, field)
            };
            let was_encrypted = !counterparts.is_empty() && counterparts.iter().all(is_encrypted);
            let is_safe = match (carried.contains(&field.ty), self.derived.format) {
                (true, _) => was_encrypted,
                // JSON may hold a key that its schema does not declare.
                (false, Format::Json) => was_encrypted && stays_empty(output, field),
                (false, _) => stays_empty(output, field),
            };
            if !is_safe {
                return Err(ClearTextError::NotEncrypted(field.name.clone()));
            }
        }
        Ok(())
    }
}

fn encryption_of(rule: &Rule) -> Encryption {
    Encryption { of_payload: false, of_tags: vec![rule.tags().to_vec()] }
}

/// Checks that values may keep their writer's id after these writes.
pub fn check_in_place(writes: &[Write], writer: &Schema, encryption: &Encryption) -> Result<(), RecordError> {
    check_writes(writes, writer, encryption)
        .map_err(|why| RecordError::new(ErrorClass::Unsupported, format!("the value cannot keep its schema: {why}")))
}

/// Returns whether a field holds its ciphertext raw. Readers take the plaintext of any other for UTF-8.
fn has_bytes(schema: &Schema, field: &Field) -> bool {
    let is_bytes = |ty| matches!(schema[ty].kind, Kind::Bytes | Kind::BareBytes);
    schema.format != Format::Json && leaves(schema, field.ty).into_iter().any(is_bytes)
}

/// Returns whether a field that gets no value holds nothing that readers would decrypt.
fn stays_empty(schema: &Schema, field: &Field) -> bool {
    match &field.default {
        Some(default) => {
            default.is_null()
                || default.as_array().is_some_and(Vec::is_empty)
                || default.as_object().is_some_and(serde_json::Map::is_empty)
        }
        None => schema.null_branch(field.ty).is_some(),
    }
}

fn check_writes(writes: &[Write], output: &Schema, encryption: &Encryption) -> Result<(), ClearTextError> {
    if encryption.is_none() {
        return Ok(());
    }
    let covered = overwritten(writes, output)?.into_iter().find(|field| encryption.covers(output, field));
    covered.map_or(Ok(()), |field| Err(ClearTextError::Overwritten(field.name.clone())))
}

/// Returns the fields of `output` whose text or bytes a step writes, and no rule encrypts afterwards.
fn overwritten<'s>(writes: &'s [Write], output: &'s Schema) -> Result<Vec<&'s Field>, VersionError> {
    let mut fields = Vec::new();
    for Write { schema, types, .. } in writes.iter().filter(|write| !write.precedes_rules) {
        let written = types_within(schema, types);
        let pairs = Versions { own: schema, other: output }.field_pairs()?.into_iter();
        fields.extend(
            pairs.filter(|pair| is_written(schema, pair.field.ty, &written)).flat_map(|pair| pair.counterparts),
        );
    }
    Ok(fields)
}

/// Returns these types, and all that they hold.
fn types_within(schema: &Schema, types: &[TypeId]) -> HashSet<TypeId> {
    let mut found = HashSet::new();
    let mut queue = types.to_vec();
    while let Some(ty) = queue.pop() {
        if found.insert(ty) {
            queue.extend(schema[ty].children());
            queue.extend(all_fields(&schema[ty]).map(|field| field.ty));
        }
    }
    found
}

/// Returns whether text or bytes in a value of `ty` are written. Each field has a type of its own for those.
fn is_written(schema: &Schema, ty: TypeId, written: &HashSet<TypeId>) -> bool {
    match schema[ty].kind {
        Kind::String | Kind::Bytes | Kind::BareBytes => written.contains(&ty),
        Kind::Union(_) | Kind::Array(_) | Kind::Map(_) => {
            schema[ty].children().into_iter().any(|child| is_written(schema, child, written))
        }
        _ => false,
    }
}
