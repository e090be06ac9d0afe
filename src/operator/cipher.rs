//! The replacements that `encrypt` and `decrypt` make. Text holds the ciphertext in base64.
//!
//! Empty values stay empty: Protobuf cannot tell them from absent ones, and a ciphertext shows its length anyway.

use std::cell::RefCell;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::codec::{CipherError, Redact, Redacted};
use crate::kms::envelope::{Envelope, MAGIC, Opener, Sealer, TEXT_PREFIX};
use crate::kms::{KeyError, Keyring};
use crate::schema::Lookup;

pub struct Encrypt {
    sealer: RefCell<Sealer>,
    scratch: RefCell<Vec<u8>>,
}

impl Encrypt {
    pub fn new(sealer: Sealer) -> Self {
        Self { sealer: sealer.into(), scratch: Vec::with_capacity(256).into() }
    }
}

impl Redact for Encrypt {
    fn text(&self, text: &str, out: &mut Vec<u8>) -> Redacted {
        let (sealed, start) = (&mut *self.scratch.borrow_mut(), out.len());
        sealed.clear();
        self.bytes(text.as_bytes(), sealed)?;
        out.resize(start + sealed.len().div_ceil(3) * 4, 0);
        BASE64_STANDARD.encode_slice(sealed, &mut out[start..]).expect("there are four characters for three bytes");
        Ok(())
    }

    #[inline]
    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> Redacted {
        if !bytes.is_empty() {
            self.sealer.borrow_mut().seal(bytes, out);
        }
        Ok(())
    }
}

pub struct Decrypt<'a> {
    keyring: &'a Keyring,
    allows_plaintext: bool,
    /// That of the last value, as the next was most likely sealed with it.
    opener: RefCell<Option<Opener>>,
    scratch: RefCell<Vec<u8>>,
    questions: RefCell<Vec<Lookup>>,
}

impl<'a> Decrypt<'a> {
    pub fn new(keyring: &'a Keyring, allows_plaintext: bool) -> Self {
        let (opener, scratch, questions) = Default::default();
        Self { keyring, allows_plaintext, opener, scratch, questions }
    }

    /// One for each time that it gave `CipherError::NoKeyYet`, in that order.
    pub fn into_questions(self) -> Vec<Lookup> {
        self.questions.into_inner()
    }

    fn open(&self, sealed: &[u8], out: &mut Vec<u8>) -> Redacted {
        let envelope = Envelope::parse(sealed).ok_or(CipherError::NotCiphertext)?;
        let last = &mut *self.opener.borrow_mut();
        let opener = match last {
            Some(opener) if opener.fits(&envelope) => opener,
            other => match self.keyring.find(envelope.name) {
                Ok(key) => other.insert(Opener::new(&envelope, &key)),
                Err(KeyError::Unknown) => return Err(CipherError::UnknownKey),
                Err(KeyError::Waiting(question)) => {
                    self.questions.borrow_mut().push(question);
                    return Err(CipherError::NoKeyYet);
                }
            },
        };
        opener.open(&envelope, out).then_some(()).ok_or(CipherError::Altered)
    }

    fn pass(&self, plain: &[u8], out: &mut Vec<u8>) -> Redacted {
        (self.allows_plaintext || plain.is_empty())
            .then(|| out.extend_from_slice(plain))
            .ok_or(CipherError::NotCiphertext)
    }
}

impl Redact for Decrypt<'_> {
    fn text(&self, text: &str, out: &mut Vec<u8>) -> Redacted {
        if !text.starts_with(TEXT_PREFIX) {
            return self.pass(text.as_bytes(), out);
        }
        let (sealed, start) = (&mut *self.scratch.borrow_mut(), out.len());
        sealed.clear();
        BASE64_STANDARD.decode_vec(text, sealed).map_err(|_| CipherError::NotCiphertext)?;
        self.open(sealed, out)?;
        str::from_utf8(&out[start..]).map(drop).map_err(|_| CipherError::WasBytes)
    }

    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> Redacted {
        if bytes.starts_with(&MAGIC) { self.open(bytes, out) } else { self.pass(bytes, out) }
    }
}
