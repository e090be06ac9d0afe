//! Version 2 of the ciphertext, under a person's own data key. `docs/erasure.md` describes it.
//!
//! Each record of a batch has another key, so nothing is derived: the data key encrypts, with a random nonce.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::envelope::{MAGIC, TAG_SIZE};
use super::person_table::{KeyId, PersonKey};

const VERSION: u8 = 2;

/// The nonces of one step's run, which count on from a random start. It must never be `Clone`.
pub struct Nonces(u128);

impl Nonces {
    pub fn random() -> Result<Self, getrandom::Error> {
        let mut start = [0; 16];
        getrandom::fill(&mut start)?;
        Ok(Self(u128::from_be_bytes(start)))
    }

    #[inline]
    fn next(&mut self) -> [u8; NONCE_LEN] {
        self.0 = self.0.wrapping_add(1);
        let bytes = self.0.to_be_bytes();
        std::array::from_fn(|index| bytes[bytes.len() - NONCE_LEN + index])
    }
}

#[inline(always)]
fn cipher(key: &PersonKey) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key.key.0).expect("the key has 256 bits"))
}

#[inline]
pub fn seal(key: &PersonKey, nonces: &mut Nonces, plain: &[u8], out: &mut Vec<u8>) {
    let nonce = nonces.next();
    out.extend_from_slice(&MAGIC);
    out.push(VERSION);
    out.extend_from_slice(&key.id);
    out.extend_from_slice(&nonce);
    let start = out.len();
    out.extend_from_slice(plain);
    let nonce = Nonce::assume_unique_for_key(nonce);
    let tag = cipher(key).seal_in_place_separate_tag(nonce, Aad::empty(), &mut out[start..]);
    out.extend_from_slice(tag.expect("GCM takes up to 64 GiB").as_ref());
}

/// A ciphertext that is parsed, but not yet authenticated.
pub struct PersonEnvelope<'a> {
    pub key_id: &'a KeyId,
    nonce: [u8; NONCE_LEN],
    encrypted: &'a [u8],
    tag: [u8; TAG_SIZE],
}

impl<'a> PersonEnvelope<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [VERSION, rest @ ..] = bytes.strip_prefix(&MAGIC)? else { return None };
        let (key_id, rest) = rest.split_first_chunk()?;
        let (nonce, rest) = rest.split_first_chunk()?;
        let (encrypted, tag) = rest.split_last_chunk()?;
        Some(Self { key_id, nonce: *nonce, encrypted, tag: *tag })
    }

    /// Appends the plaintext. Returns false if it is not authentic.
    #[inline]
    pub fn open(&self, key: &PersonKey, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        out.extend_from_slice(self.encrypted);
        let nonce = Nonce::assume_unique_for_key(self.nonce);
        cipher(key).open_in_place_separate_tag(nonce, Aad::empty(), self.tag.into(), &mut out[start..], 0..).is_ok()
    }
}
