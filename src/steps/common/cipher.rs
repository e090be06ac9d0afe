//! What `encrypt` and `decrypt` share: the key that they name, and the types that can hold ciphertext.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::kind::ReadContext;
use crate::codec::{CipherError, CodecError, RowErrors};
use crate::document::declare::declare_table;
use crate::document::{Table, suggest};
use crate::engine::context::ExecContext;
use crate::engine::edit::first_unfit;
use crate::engine::errors::Reason;
use crate::engine::expr::PlanError;
use crate::engine::step::StepPlanner;
use crate::kms::Keyring;
use crate::schema::Lookup;
use crate::schema::model::{Logical, Schema};
use crate::schema::selection::FieldSelector;

declare_table! {
    pub mod cipher_keys {
        /// The name of a [keys.NAME] table.
        key: Text => Required("cards"),
    }
}

pub fn read_key_name(table: &Table, context: &ReadContext) -> Option<String> {
    let item = table.require(cipher_keys::key)?;
    let name = item.text()?;
    if !context.key_names.contains(&name.as_str()) {
        // It is not quoted, since a mask's `key` is the secret itself, and so might this be.
        let remedy = suggest(&name, context.key_names.iter().copied());
        let remedy = remedy.as_deref().unwrap_or("add a [keys.NAME] table, and write key = \"NAME\"");
        table.problem_at(item.offset(), "`key` is not the name of a [keys.NAME] table".to_owned(), remedy);
    }
    item.refers_to("key", &name);
    Some(name)
}

pub fn keyring(planner: &StepPlanner, name: &str) -> Result<Arc<Keyring>, PlanError> {
    let found = planner.state.pipeline.environment.keyrings.iter().find(|(known, _)| known == name);
    found.map(|(_, keyring)| keyring.clone()).ok_or_else(|| PlanError::new("the step's key is not configured"))
}

/// Appends a ciphertext as text.
#[inline]
pub fn push_base64(sealed: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + sealed.len().div_ceil(3) * 4, 0);
    BASE64_STANDARD.encode_slice(sealed, &mut out[start..]).expect("there are four characters for three bytes");
}

/// Has each row whose key has not come yet wait for the next of the `lookups`.
pub fn wait_for_keys(
    context: &mut ExecContext,
    step: usize,
    errors: &RowErrors,
    lookups: impl Iterator<Item = Lookup>,
) {
    let waiting = errors.iter().filter(|(_, error)| *error == CodecError::Cipher(CipherError::NoKeyYet));
    for ((row, _), lookup) in waiting.zip(lookups) {
        context.reject(*row, step, Reason::Waiting(lookup));
    }
}

/// Refuses the types that could not hold their ciphertext. Free-form JSON shows its types only in each record.
pub fn check_types(selector: &FieldSelector, schema: &Schema, participle: &str) -> Result<(), String> {
    match first_unfit(selector, schema, |ty| ty.is_text_or_bytes() || ty.logical == Logical::Json) {
        Some(name) => Err(format!("`{name}` cannot be {participle}: {}", CipherError::NotText)),
        None => Ok(()),
    }
}
