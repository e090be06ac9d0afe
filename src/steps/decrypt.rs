//! The step `decrypt`.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::{Arc, Once};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::RwLockReadGuard;
use tracing::warn;

use super::common::cipher::{check_types, cipher_keys, keyring, read_key_name, wait_for_keys};
use super::common::kind::{ReadContext, StepKind};
use super::common::read::{column_keys, refuse_key_change, required_targets};
use crate::codec::{CipherError, Redact, RedactResult, RowErrors};
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::context::{ExecContext, StepInfo};
use crate::engine::edit::{self, Edit, EditKind, Replace};
use crate::engine::effects::{Effects, NamedTargets, Targets, Writes};
use crate::engine::errors::{ErrorClass, Reason};
use crate::engine::expr::PlanError;
use crate::engine::step::{Step, StepPlan, StepPlanner};
use crate::kms::envelope::{Envelope, MAGIC, Opener, TEXT_PREFIX};
use crate::kms::person_envelope::PersonEnvelope;
use crate::kms::{KeyError, Keyring, PersonTable};
use crate::schema::Lookup;
use crate::schema::model::Schema;
use crate::schema::selection::FieldSelector;

declare_table! {
    mod keys {
        /// Decrypts what `encrypt` wrote.
        decrypt: decrypt_keys::TABLE,
    }
}

declare_table! {
    mod decrypt_keys + cipher_keys + column_keys {
        /// Passes values that are no ciphertext, for a topic whose older records are in the clear.
        allow_plaintext: Boolean => Default(false),
        /// Also decrypts for a client whose principal is unknown.
        allow_anonymous: Boolean => Default(false),
    }
}

pub const KIND: StepKind = StepKind { key: keys::decrypt, read };

#[derive(Debug)]
struct Decrypt {
    targets: NamedTargets,
    key_name: String,
    allows_plaintext: bool,
    allows_anonymous: bool,
}

fn read(item: Item, context: &ReadContext) -> Option<Arc<dyn Step>> {
    let table = item.table()?;
    let allows_plaintext = table.flag(decrypt_keys::allow_plaintext);
    let allows_anonymous = table.flag(decrypt_keys::allow_anonymous);
    let key_name = read_key_name(&table, context);
    if let Some(name) = key_name.as_deref().filter(|name| !table.is_policy() && table.policy_declares("key", name)) {
        let message = format!("only the policy may decrypt with its key `{name}`");
        table.problem::<()>(message, "remove the step, or move it to a policy file");
    }
    let targets = required_targets(&table, "decrypt")?;
    refuse_key_change(context, &targets, "decrypt would merge different keys");
    Some(Arc::new(Decrypt { targets, key_name: key_name?, allows_plaintext, allows_anonymous }))
}

impl Step for Decrypt {
    fn effects(&self) -> Effects {
        let targets = Targets::Named(self.targets.clone());
        Effects::writing(Writes::Plaintext { targets, allows_anonymous: self.allows_anonymous })
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let decryption = Decryption {
            keyring: keyring(planner, &self.key_name)?,
            allows_plaintext: self.allows_plaintext,
            allows_anonymous: self.allows_anonymous,
            has_warned: Once::new(),
        };
        edit::plan(planner, decryption)
    }
}

struct Decryption {
    keyring: Arc<Keyring>,
    allows_plaintext: bool,
    allows_anonymous: bool,
    has_warned: Once,
}

impl Decryption {
    /// Leaves the ciphertext as it is. A later condition was written for the plaintext, and might let through what it
    /// should not, so the rows are rejected if there is one.
    fn withhold(&self, context: &mut ExecContext, step: usize, rows: &[u32]) {
        let pipeline = context.pipeline();
        self.has_warned.call_once(|| {
            let pipeline = &*pipeline.options.name;
            warn!(pipeline, "a client that has not logged in gets no decrypt; see allow_anonymous");
        });
        let names_metadata = pipeline.steps[step].effects.metadata().is_some();
        let may_judge_plaintext = |later: &StepInfo| {
            !later.effects.conditions().is_empty() && (names_metadata || later.effects.reads_value())
        };
        if pipeline.steps[step..].iter().any(may_judge_plaintext) {
            let why = "a client that has not logged in gets no decrypt, and a later condition may depend on it";
            context.reject_all(rows, step, &Reason::error(ErrorClass::Unsupported, why));
        }
    }
}

impl Edit for Decryption {
    fn kind(&self) -> EditKind {
        EditKind::Replace
    }

    fn verbs(&self) -> (&'static str, &'static str) {
        ("decrypt", "decrypted")
    }

    fn apply(&self, context: &mut ExecContext, step: usize, rows: &[u32], replace: Replace) -> RowErrors {
        let mut errors = RowErrors::new();
        if context.chain.is_anonymous && !self.allows_anonymous {
            self.withhold(context, step, rows);
            return errors;
        }
        let decryptor = Decryptor::new(&self.keyring, self.allows_plaintext);
        replace(Some(&decryptor), &mut errors);
        wait_for_keys(context, step, &errors, decryptor.into_lookups().into_iter());
        errors
    }

    fn check(&self, selector: &FieldSelector, schema: &Schema) -> Result<(), String> {
        check_types(selector, schema, self.verbs().1)
    }
}

/// Decrypts the values of one batch.
pub struct Decryptor<'a> {
    keyring: &'a Keyring,
    allows_plaintext: bool,
    /// The opener of the last value, as the next was most likely sealed with the same key.
    opener: RefCell<Option<Opener>>,
    scratch: RefCell<Vec<u8>>,
    lookups: RefCell<Vec<Lookup>>,
    /// The keys of people once a value has needed them, or `None` if they are not current.
    people: OnceCell<Option<RwLockReadGuard<'a, PersonTable>>>,
    is_erased: Cell<bool>,
}

impl<'a> Decryptor<'a> {
    pub fn new(keyring: &'a Keyring, allows_plaintext: bool) -> Self {
        Self {
            keyring,
            allows_plaintext,
            opener: RefCell::default(),
            scratch: RefCell::default(),
            lookups: RefCell::default(),
            people: OnceCell::new(),
            is_erased: Cell::new(false),
        }
    }

    /// Returns a lookup for each time that it gave `CipherError::NoKeyYet`, in that order.
    pub fn into_lookups(self) -> Vec<Lookup> {
        self.lookups.into_inner()
    }

    fn open(&self, sealed: &[u8], out: &mut Vec<u8>) -> RedactResult {
        self.is_erased.set(false);
        let Some(envelope) = Envelope::parse(sealed) else { return self.open_for_person(sealed, out) };
        let last = &mut *self.opener.borrow_mut();
        let opener = match last {
            Some(opener) if opener.matches(&envelope) => opener,
            other => match self.keyring.find(envelope.name) {
                Ok(key) => other.insert(Opener::new(&envelope, &key)),
                Err(KeyError::Unknown) => return Err(CipherError::UnknownKey),
                Err(KeyError::Waiting(lookup)) => {
                    self.lookups.borrow_mut().push(lookup);
                    return Err(CipherError::NoKeyYet);
                }
            },
        };
        if opener.open(&envelope, out) { Ok(()) } else { Err(CipherError::Altered) }
    }

    /// Decrypts a value under a person's key. It writes nothing if that key is erased.
    fn open_for_person(&self, sealed: &[u8], out: &mut Vec<u8>) -> RedactResult {
        let envelope = PersonEnvelope::parse(sealed).ok_or(CipherError::NotCiphertext)?;
        let people = self.people.get_or_init(|| self.keyring.people.current());
        match people.as_ref().and_then(|table| table.get(envelope.key_id)) {
            Some(key) if key.is_erased() => self.is_erased.set(true),
            Some(key) if envelope.open(key, out) => {}
            Some(_) => return Err(CipherError::Altered),
            None if self.keyring.people.is_local => return Err(CipherError::UnknownKey),
            // Only a record of its erasure says that a key is gone for good.
            None => {
                self.lookups.borrow_mut().push(self.keyring.person_lookup(Some(*envelope.key_id)));
                return Err(CipherError::NoKeyYet);
            }
        }
        Ok(())
    }

    fn pass_plaintext(&self, plain: &[u8], out: &mut Vec<u8>) -> RedactResult {
        self.is_erased.set(false);
        if !self.allows_plaintext && !plain.is_empty() {
            return Err(CipherError::NotCiphertext);
        }
        out.extend_from_slice(plain);
        Ok(())
    }
}

impl Redact for Decryptor<'_> {
    fn take_erased(&self) -> bool {
        self.is_erased.take()
    }

    fn text(&self, text: &str, out: &mut Vec<u8>) -> RedactResult {
        if !text.starts_with(TEXT_PREFIX) {
            return self.pass_plaintext(text.as_bytes(), out);
        }
        let sealed = &mut *self.scratch.borrow_mut();
        sealed.clear();
        BASE64_STANDARD.decode_vec(text, sealed).map_err(|_| CipherError::NotCiphertext)?;
        let start = out.len();
        self.open(sealed, out)?;
        str::from_utf8(&out[start..]).map(drop).map_err(|_| CipherError::WasBytes)
    }

    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> RedactResult {
        if bytes.starts_with(&MAGIC) { self.open(bytes, out) } else { self.pass_plaintext(bytes, out) }
    }
}
