//! The step `encrypt`. Text holds its ciphertext in base64.
//!
//! Empty values stay empty: Protobuf cannot tell them from absent ones, and a ciphertext shows its length anyway.

use std::cell::RefCell;
use std::sync::Arc;

use weir_sql::Expression;

use super::common::cipher::{check_types, cipher_keys, keyring, push_base64, read_key_name};
use super::common::kind::{ReadContext, StepKind};
use super::common::read::{allow_clear, hiding_keys, refuse_key_change, required_targets};
use super::encrypt_per;
use crate::codec::{Redact, RedactResult, RowErrors};
use crate::document::Item;
use crate::document::declare::declare_table;
use crate::engine::config::read_expression;
use crate::engine::context::ExecContext;
use crate::engine::edit::{self, Edit, EditKind, Replace};
use crate::engine::effects::{Effects, Hiding, Method, Reads, Targets};
use crate::engine::errors::{ErrorClass, Reason};
use crate::engine::expr::PlanError;
use crate::engine::step::{Step, StepPlan, StepPlanner};
use crate::kms::envelope::{Salt, Sealer};
use crate::kms::{KeyError, Keyring};
use crate::schema::model::Schema;
use crate::schema::selection::FieldSelector;

declare_table! {
    mod keys {
        /// Encrypts text and bytes with AES-GCM.
        encrypt: encrypt_keys::TABLE,
    }
}

declare_table! {
    mod encrypt_keys + cipher_keys + hiding_keys {
        /// A SQL expression for the person whom a record is about. Each person gets a key that `weir forget` can destroy.
        per: Text,
    }
}

pub const KIND: StepKind = StepKind { key: keys::encrypt, read };

#[derive(Debug)]
struct Encrypt {
    hiding: Hiding,
    key_name: String,
    per: Option<Expression>,
}

fn read(item: Item, context: &ReadContext) -> Option<Arc<dyn Step>> {
    let table = item.table()?;
    let allow_clear = Some(allow_clear(&table));
    let key_name = read_key_name(&table, context);
    let per = table.get(encrypt_keys::per).map(read_expression);
    let targets = required_targets(&table, "encrypt")?;
    refuse_key_change(context, &targets, "encrypt would split equal keys, as each ciphertext differs");
    let hiding = Hiding { targets: Targets::Named(targets), method: Method::Encrypt, allow_clear };
    let per = if let Some(per) = per { Some(per?) } else { None };
    Some(Arc::new(Encrypt { hiding, key_name: key_name?, per }))
}

impl Step for Encrypt {
    fn effects(&self) -> Effects {
        Effects {
            reads: self.per.clone().map_or(Reads::Nothing, Reads::Person),
            ..Effects::hiding(self.hiding.clone())
        }
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let keyring = keyring(planner, &self.key_name)?;
        match &self.per {
            Some(per) => encrypt_per::plan(planner, keyring, per),
            None => edit::plan(planner, Encryption(keyring)),
        }
    }
}

struct Encryption(Arc<Keyring>);

impl Encryption {
    fn encryptor(&self) -> Result<Encryptor, Reason> {
        let unable = |why: &str| Reason::error(ErrorClass::Unsupported, why);
        let mut salt = Salt::default();
        getrandom::fill(&mut salt).map_err(|_| unable("the system gives no random bytes"))?;
        match self.0.sealer(salt) {
            Ok(sealer) => Ok(Encryptor::new(sealer)),
            Err(KeyError::Waiting(lookup)) => Err(Reason::Waiting(lookup)),
            Err(KeyError::Unknown) => Err(unable("there is no key to encrypt with")),
        }
    }
}

impl Edit for Encryption {
    fn kind(&self) -> EditKind {
        EditKind::Replace
    }

    fn verbs(&self) -> (&'static str, &'static str) {
        ("encrypt", "encrypted")
    }

    fn apply(&self, context: &mut ExecContext, step: usize, rows: &[u32], replace: Replace) -> RowErrors {
        let mut errors = RowErrors::new();
        match self.encryptor() {
            Ok(encryptor) => replace(Some(&encryptor), &mut errors),
            Err(reason) => context.reject_all(rows, step, &reason),
        }
        errors
    }

    fn check(&self, selector: &FieldSelector, schema: &Schema) -> Result<(), String> {
        check_types(selector, schema, self.verbs().1)
    }
}

/// Encrypts the values of one batch.
pub struct Encryptor {
    sealer: RefCell<Sealer>,
    scratch: RefCell<Vec<u8>>,
}

impl Encryptor {
    pub fn new(sealer: Sealer) -> Self {
        Self { sealer: sealer.into(), scratch: Vec::with_capacity(256).into() }
    }
}

impl Redact for Encryptor {
    fn text(&self, text: &str, out: &mut Vec<u8>) -> RedactResult {
        let sealed = &mut *self.scratch.borrow_mut();
        sealed.clear();
        self.bytes(text.as_bytes(), sealed)?;
        push_base64(sealed, out);
        Ok(())
    }

    #[inline]
    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> RedactResult {
        if !bytes.is_empty() {
            self.sealer.borrow_mut().seal(bytes, out);
        }
        Ok(())
    }
}
