//! Runs a contract on one record.
//!
//! A producer may have run the rules already. So before a write, each value that decrypts under its rule's key is
//! decrypted, for the conditions to see. No field transform touches it, and it gets its own ciphertext back.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::contract::{Action, Contract, Planned};
use super::expression::{Expression, of_field};
use super::failure::{Failure, FailureKind};
use super::keys::Keys;
use crate::cel::{Budget, Variable};
use crate::codec::Scalar;
use crate::codec::dynamic::{self, Datum, FieldSet, Site, Value};
use crate::schema::dek::KeyParams;
use crate::schema::model::Field;
use crate::schema::rules::Mode;

/// A datum's new bytes, or `None` if it stays as it is.
pub type Outcome = Result<Option<Vec<u8>>, Failure>;

/// Gets the name and the plaintext of each value that weir encrypts.
pub type OnEncrypted<'f> = &'f mut dyn FnMut(&str, Scalar);

/// The ciphertexts that a record came with, by the addresses of their rule and field, and by their plaintext.
type Ciphertexts = HashMap<(*const Planned, *const Field, Vec<u8>), VecDeque<Vec<u8>>>;

/// A contract at work on the records of one batch.
pub struct Run<'c> {
    contract: &'c Contract,
    keys: Keys<'c>,
    max_nesting: usize,
    /// The time in Unix nanoseconds.
    now: i64,
    /// Whether records leave under their own schema. A derived one merges the branches of a JSON Schema, and so
    /// promises ciphertext in all of them.
    keeps_schema: bool,
    ciphertexts: Ciphertexts,
}

impl<'c> Run<'c> {
    pub fn new(contract: &'c Contract, keys: Keys<'c>, max_nesting: usize, now: i64, keeps_schema: bool) -> Self {
        Self { contract, keys, max_nesting, now, keeps_schema, ciphertexts: Ciphertexts::new() }
    }

    /// Decrypts what follows the schema prefix. Before a write, that may be plaintext.
    pub fn open_payload(&mut self, bytes: &[u8]) -> Outcome {
        let mut opened: Option<Vec<u8>> = None;
        for (name, params) in self.contract.payload.iter().rev() {
            let sealed = opened.as_deref().unwrap_or(bytes);
            let plain = match self.contract.mode {
                Mode::Write => self.keys.try_decrypt(params, sealed),
                Mode::Read => self.keys.decrypt(params, sealed).map(Some),
            };
            let Some(plain) = plain.map_err(|failure| failure.within("rule", name))? else { return Ok(None) };
            opened = Some(plain);
        }
        Ok(opened)
    }

    pub fn seal_payload(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut sealed = Cow::Borrowed(bytes);
        for (name, params) in &self.contract.payload {
            sealed = self.keys.encrypt(params, &sealed).map_err(|failure| failure.within("rule", name))?.into();
        }
        Ok(sealed.into_owned())
    }

    /// Runs the rules on a datum that has passed the scanner. `is_repeat` says that an earlier pipeline has run the
    /// registry's rules on it, whose transforms must not apply twice.
    pub fn record(&mut self, bytes: &[u8], is_repeat: bool, on_encrypted: OnEncrypted) -> Outcome {
        let contract = self.contract;
        let mut current = Cow::Borrowed(bytes);
        self.ciphertexts.clear();
        for rule in contract.rules.iter().rev().filter(|_| contract.mode == Mode::Write) {
            if let Action::Encrypt(params, fields) = &rule.action
                && let Some(opened) = (self.take_ciphertexts(rule, params, fields, &current))
                    .map_err(|failure| failure.within("rule", &rule.name))?
            {
                current = opened.into();
            }
        }
        for rule in contract.rules.iter().filter(|rule| !(is_repeat && rule.is_registered && rule.params().is_none())) {
            match self.rule(rule, &current, on_encrypted) {
                Ok(_) if rule.fails_on_success => {
                    let failure = Failure::new(FailureKind::Condition, "it succeeds, and its onSuccess is an error");
                    return Err(failure.within("rule", &rule.name));
                }
                Ok(Some(new)) => current = new.into(),
                Ok(None) => {}
                Err(failure) if rule.passes_on_failure && failure.is_verdict() => {}
                Err(failure) => return Err(failure.within("rule", &rule.name)),
            }
        }
        Ok((*current != *bytes).then(|| current.into_owned()))
    }

    fn datum<'a>(&self, bytes: &'a [u8]) -> Datum<'a>
    where
        'c: 'a,
    {
        Datum { schema: &self.contract.schema, bytes, max_nesting: self.max_nesting }
    }

    fn rule(&mut self, rule: &'c Planned, bytes: &[u8], on_encrypted: OnEncrypted) -> Outcome {
        let datum = self.datum(bytes);
        match (&rule.action, self.contract.mode) {
            (Action::OnMessage(expression), _) => self.on_message(expression, datum),
            (Action::OnFields(expression, fields), _) => self.on_fields(rule, expression, fields, datum),
            (Action::Encrypt(params, fields), Mode::Write) => {
                each_field(datum, fields, |site, value| self.encrypt(rule, params, site, value, on_encrypted))
            }
            (Action::Encrypt(params, fields), Mode::Read) => {
                each_field(datum, fields, |site, value| match self.decrypt(params, value) {
                    Err(failure) if failure.is_verdict() && rule.passes_over(site) => Ok(None),
                    outcome => outcome,
                })
            }
        }
    }

    fn on_message<'a>(&self, expression: &'a Expression, datum: Datum<'a>) -> Outcome {
        let message = datum.read()?;
        let bindings = |variable: Variable| Ok(if variable == Variable::Now { self.clock() } else { message.clone() });
        match expression.run(&bindings, &mut Budget::default())? {
            None => Ok(None),
            Some(Value::Null) => Err(Failure::new(FailureKind::Expression, "its result is null")),
            Some(result) => Ok(Some(dynamic::encode(datum.schema, &result)?)),
        }
    }

    fn on_fields<'a>(
        &self,
        rule: &Planned,
        expression: &'a Expression,
        fields: &FieldSet,
        datum: Datum<'a>,
    ) -> Outcome {
        let mut budget = Budget::default();
        each_field(datum, fields, |site, value| {
            if matches!(site.type_name, "ENUM" | "FIXED")
                || rule.passes_over(site)
                || !expression.is_condition && self.was_encrypted(site, value)
            {
                return Ok(None);
            }
            let bindings = |variable: Variable| {
                Ok(match variable {
                    Variable::Message => Value::Record(site.holder.clone()),
                    Variable::Now => self.clock(),
                    Variable::Value => value.clone(),
                    Variable::FullName => Value::text(site.full_name()),
                    Variable::TypeName => Value::text(site.type_name),
                    Variable::Name | Variable::Tags => of_field(site.field, variable).unwrap_or(Value::Null),
                })
            };
            expression.run(&bindings, &mut budget)
        })
    }

    fn clock<'a>(&self) -> Value<'a> {
        Value::Timestamp(self.now.into(), None)
    }

    /// Decrypts the values that the producer has encrypted, and keeps their ciphertexts.
    fn take_ciphertexts(
        &mut self,
        rule: &Planned,
        params: &Arc<KeyParams>,
        fields: &FieldSet,
        bytes: &[u8],
    ) -> Outcome {
        each_field(self.datum(bytes), fields, |site, value| {
            let Some(sealed) = ciphertext_in(value).filter(|_| self.seals(rule, site)) else { return Ok(None) };
            let Some(plain) = self.keys.try_decrypt(params, &sealed)? else { return Ok(None) };
            let Some(opened) = with_plaintext(value, plain.clone()) else { return Ok(None) };
            self.ciphertexts.entry(key_of(rule, site, plain)).or_default().push_back(sealed.into_owned());
            Ok(Some(opened))
        })
    }

    fn seals(&self, rule: &Planned, site: &Site) -> bool {
        !(self.keeps_schema && rule.passes_over(site))
    }

    fn was_encrypted(&self, site: &Site, value: &Value) -> bool {
        let Some(plain) = bytes_of(value).filter(|_| !self.ciphertexts.is_empty()) else { return false };
        let is_waiting =
            |rule: &Planned| self.ciphertexts.get(&key_of(rule, site, plain.to_vec())).is_some_and(|it| !it.is_empty());
        self.contract.rules.iter().filter(|rule| rule.params().is_some()).any(is_waiting)
    }

    fn encrypt<'a>(
        &mut self,
        rule: &Planned,
        params: &Arc<KeyParams>,
        site: &Site,
        value: &Value,
        on_encrypted: OnEncrypted,
    ) -> Result<Option<Value<'a>>, Failure> {
        let is_text = matches!(value, Value::Text(_));
        let plain = match (site.type_name, bytes_of(value)) {
            ("NULL", _) => return Ok(None),
            _ if !self.seals(rule, site) => return Ok(None),
            ("STRING" | "BYTES", Some(plain)) => plain,
            _ => return Err(Failure::new(FailureKind::Expression, "only plain text and bytes can hold ciphertext")),
        };
        let key = (!self.ciphertexts.is_empty()).then(|| key_of(rule, site, plain.to_vec()));
        let sealed = match key.and_then(|key| self.ciphertexts.get_mut(&key)?.pop_front()) {
            Some(own) => own,
            None => {
                on_encrypted(&site.field.name, if is_text { Scalar::Text(plain) } else { Scalar::Bytes(plain) });
                self.keys.encrypt(params, plain)?
            }
        };
        Ok(Some(if is_text { Value::text(BASE64_STANDARD.encode(sealed)) } else { Value::Bytes(sealed.into()) }))
    }

    fn decrypt<'a>(&mut self, params: &Arc<KeyParams>, value: &Value) -> Result<Option<Value<'a>>, Failure> {
        let failure = |why| Failure::new(FailureKind::Decrypt, why);
        // An empty value is what a field of Protobuf reads as if its writer did not know it.
        if bytes_of(value).is_none_or(<[u8]>::is_empty) {
            return Ok(None);
        }
        let plain = self.keys.decrypt(params, &ciphertext_in(value).ok_or_else(|| failure("it is no ciphertext"))?)?;
        with_plaintext(value, plain).map(Some).ok_or_else(|| failure("its plaintext is not UTF-8"))
    }
}

/// Visits the values of some fields, and names the field in a failure.
fn each_field<'a>(
    datum: Datum<'a>,
    fields: &FieldSet,
    mut visit: impl FnMut(&Site<'_, 'a>, &Value<'a>) -> Result<Option<Value<'a>>, Failure>,
) -> Outcome {
    datum.rewrite(fields, &mut |site, value| {
        visit(site, value).map_err(|failure| failure.within("field", &site.field.name))
    })
}

fn key_of(rule: &Planned, site: &Site, plain: Vec<u8>) -> (*const Planned, *const Field, Vec<u8>) {
    (std::ptr::from_ref(rule), std::ptr::from_ref(site.field), plain)
}

fn bytes_of<'v>(value: &'v Value) -> Option<&'v [u8]> {
    match value {
        Value::Text(text) => Some(text.as_bytes()),
        Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

/// Returns the bytes that a value would hold as its ciphertext. Text has them in base64.
fn ciphertext_in<'v>(value: &'v Value) -> Option<Cow<'v, [u8]>> {
    match value {
        Value::Text(text) => BASE64_STANDARD.decode(text.as_bytes()).ok().map(Cow::Owned),
        other => bytes_of(other).map(Cow::Borrowed),
    }
}

/// Returns a plaintext as a value of the type that its ciphertext has.
fn with_plaintext<'a>(sealed: &Value, plain: Vec<u8>) -> Option<Value<'a>> {
    match sealed {
        Value::Text(_) => String::from_utf8(plain).ok().map(Value::text),
        _ => Some(Value::Bytes(plain.into())),
    }
}
