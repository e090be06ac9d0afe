//! `mask`, `drop`, `encrypt` and `decrypt` on keys and headers, and `select_headers`.

mod headers;
mod key;
pub mod key_format;

use std::sync::Arc;

pub use headers::select_headers;
use key::KeyPlan;
use key_format::PerKeySchema;

use super::cipher::Cipher;
use super::hidden::Tracker;
use super::outcome::Exit;
use super::run::Run;
use crate::codec::{Redact, Redacted, RowErrors, Scalar};
use crate::config::{Action, MetadataPaths};
use crate::operator::Mask;

/// The part of a step that works on the key and headers. It needs no value, so it also runs on tombstones.
pub struct MetadataEdit {
    action: Action,
    pub paths: MetadataPaths,
    edit: Edit,
    /// `None` for `decrypt`.
    tracker: Option<Tracker>,
    key_plans: PerKeySchema<Result<Arc<KeyPlan>, Exit>>,
}

enum Edit {
    Mask(Mask),
    Null,
    Cipher(Cipher),
    Remove,
}

impl MetadataEdit {
    /// `None` for a step that names neither the key nor a header.
    pub fn new(action: &Action) -> Option<Self> {
        let paths = action.metadata()?.clone();
        let edit = match action {
            Action::Mask(mask) => Mask::new(&mask.with).map_or(Edit::Null, Edit::Mask),
            Action::Cipher(cipher) => Edit::Cipher(Cipher::new(cipher, 0, paths.texts().join(", "))),
            _ => Edit::Remove,
        };
        Some(Self {
            action: action.clone(),
            paths,
            edit,
            tracker: Tracker::new(action),
            key_plans: PerKeySchema::new(),
        })
    }

    pub fn removes(&self) -> bool {
        matches!(self.edit, Edit::Remove)
    }

    pub fn run(&self, run: &mut Run, step: usize, alive: &mut Vec<u32>) {
        if !self.paths.headers.is_empty() {
            self.edit_headers(run, step, alive);
            run.forget_gone(alive);
        }
        if self.paths.names_key() {
            self.edit_keys(run, step, alive);
        }
    }

    /// Calls `replace` with what makes the new values, or with nothing where they become null or are removed.
    /// A cipher that has no key for `rows` does not call it.
    fn redact(
        &self,
        run: &mut Run,
        step: usize,
        rows: &[u32],
        replace: impl FnOnce(Option<&dyn Redact>, &mut RowErrors),
    ) {
        let mask = match &self.edit {
            Edit::Cipher(cipher) => return cipher.apply(run, step, rows, |how, errors| replace(Some(how), errors)),
            Edit::Mask(mask) => Some(mask as &dyn Redact),
            Edit::Null | Edit::Remove => None,
        };
        let mut errors = RowErrors::new();
        replace(mask, &mut errors);
        let verb = if self.removes() { "removed" } else { "masked" };
        run.flawed(step, errors, || format!("{} cannot be {verb}", self.paths.texts().join(", ")));
    }
}

/// Bytes with no schema are text if they are UTF-8.
fn redact_plain(how: &dyn Redact, bytes: &[u8], out: &mut Vec<u8>) -> Redacted {
    how.unchecked_text(bytes, out).unwrap_or_else(|| how.bytes(bytes, out))
}

fn plain_scalar(bytes: &[u8]) -> Scalar<'_> {
    let is_text = str::from_utf8(bytes).is_ok() && !bytes.contains(&0);
    if is_text { Scalar::Text(bytes) } else { Scalar::Bytes(bytes) }
}
