//! Encrypts and decrypts under the data keys of one subject.
//!
//! The ciphertext of a rule whose keys rotate starts with a zero, and the key's version in four bytes.

use std::sync::Arc;

use super::failure::{Failure, FailureKind};
use crate::kms::tink::Cipher;
use crate::schema::dek::{DekQuery, DekVersion, KeyParams};
use crate::schema::{Catalog, Lookup, LookupResult};

/// How far another client's version may be ahead of the one that weir has cached. A value that names a later one is
/// plaintext, which spares the registry a request for each that starts with zeros.
const MAX_VERSIONS_AHEAD: u32 = 8;

/// A key's version and cipher, or `None` if the registry has no such key.
type Found = Option<(u32, Cipher)>;

/// The keys that one batch has needed.
pub struct Keys<'c> {
    catalog: &'c dyn Catalog,
    subject: Arc<str>,
    /// The version to encrypt with.
    current: DekVersion,
    known: Vec<(DekQuery, Result<Found, Failure>)>,
}

impl<'c> Keys<'c> {
    /// With `is_dry_run`, no key is registered.
    pub fn new(catalog: &'c dyn Catalog, subject: Arc<str>, is_dry_run: bool) -> Self {
        let current = if is_dry_run { DekVersion::DryRun } else { DekVersion::Current };
        Self { catalog, subject, current, known: Vec::new() }
    }

    fn find(&mut self, params: &Arc<KeyParams>, version: DekVersion) -> Result<&mut Found, Failure> {
        let known = self.known.iter().position(|(query, _)| query.version == version && query.params == *params);
        let index = known.unwrap_or_else(|| {
            let query = DekQuery { params: params.clone(), subject: self.subject.clone(), version };
            let found = look_up(self.catalog, &query);
            self.known.push((query, found));
            self.known.len() - 1
        });
        self.known[index].1.as_mut().map_err(|failure| failure.clone())
    }

    fn current(&mut self, params: &Arc<KeyParams>) -> Result<&mut (u32, Cipher), Failure> {
        let missing = || Failure::new(FailureKind::Unsupported, "there is no DEK to encrypt with");
        self.find(params, self.current)?.as_mut().ok_or_else(missing)
    }

    pub(super) fn encrypt(&mut self, params: &Arc<KeyParams>, plain: &[u8]) -> Result<Vec<u8>, Failure> {
        let (version, cipher) = self.current(params)?;
        let mut sealed = Vec::with_capacity(plain.len() + 33);
        if params.rotates() {
            sealed.push(0);
            sealed.extend(version.to_be_bytes());
        }
        cipher.seal(plain, &mut sealed).map_err(|why| Failure::new(FailureKind::Unsupported, why))?;
        Ok(sealed)
    }

    pub(super) fn decrypt(&mut self, params: &Arc<KeyParams>, sealed: &[u8]) -> Result<Vec<u8>, Failure> {
        let failure = |why| Failure::new(FailureKind::Decrypt, why);
        let (version, rest) = split_version(params, sealed).ok_or_else(|| failure("it is no ciphertext"))?;
        let found = self.find(params, DekVersion::Numbered(version))?;
        let (_, cipher) = found.as_ref().ok_or_else(|| failure("the DEK registry does not have its key"))?;
        cipher.open(rest).ok_or_else(|| failure("it is no ciphertext under the rule's key, or has been altered"))
    }

    /// Returns the plaintext of a value that is about to be written, if its producer has encrypted it already.
    pub(super) fn try_decrypt(&mut self, params: &Arc<KeyParams>, value: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        let Some((version, rest)) = split_version(params, value) else { return Ok(None) };
        let (current, cipher) = self.current(params)?;
        if version == *current {
            return Ok(cipher.open(rest));
        }
        if version > current.saturating_add(MAX_VERSIONS_AHEAD) {
            return Ok(None);
        }
        Ok(self.find(params, DekVersion::Numbered(version))?.as_ref().and_then(|(_, cipher)| cipher.open(rest)))
    }
}

fn look_up(catalog: &dyn Catalog, query: &DekQuery) -> Result<Found, Failure> {
    let lookup = Lookup::Dek(query.clone());
    match catalog.result(&lookup) {
        None if !catalog.is_configured() => {
            Err(Failure::new(FailureKind::Unsupported, "its keys are in the DEK registry, and no registry is set"))
        }
        None => Err(Failure::Waiting(lookup)),
        Some(LookupResult::Key(dek)) => Ok(Cipher::new(query.params.algorithm, &dek.key).map(|it| (dek.version, it))),
        Some(LookupResult::Refused(why)) => Err(Failure::new(FailureKind::Unsupported, &why)),
        Some(LookupResult::Unknown | LookupResult::Found(_)) => Ok(None),
    }
}

/// Returns the version of a ciphertext's key, and the rest. Every cipher adds at least 16 bytes.
fn split_version<'s>(params: &KeyParams, sealed: &'s [u8]) -> Option<(u32, &'s [u8])> {
    let (version, rest) = if params.rotates() {
        let (version, rest) = sealed.strip_prefix(&[0])?.split_first_chunk()?;
        (i32::from_be_bytes(*version).try_into().ok()?, rest)
    } else {
        (1, sealed)
    };
    (version > 0 && rest.len() >= 16).then_some((version, rest))
}
