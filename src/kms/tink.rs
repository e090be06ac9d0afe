//! The ciphers of Confluent's encrypting rules: Tink's, with no prefix and no associated data.

use ring::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::siv::Siv;
use crate::schema::dek::Algorithm;

const NO_RANDOMNESS: &str = "the system gives no random bytes";

/// How many nonces are taken from the system at once.
const NONCES: usize = 64;

pub enum Cipher {
    Gcm {
        key: Box<LessSafeKey>,
        /// Random bytes that no nonce has used.
        unused: Vec<u8>,
    },
    Siv(Box<Siv>),
}

/// Returns the Protobuf tag under which Tink's key message has the key, and the key's length.
fn layout(algorithm: Algorithm) -> [u8; 2] {
    match algorithm {
        Algorithm::Aes128Gcm => [0x1a, 16],
        Algorithm::Aes256Gcm => [0x1a, 32],
        Algorithm::Aes256Siv => [0x12, 64],
    }
}

/// Makes a random key, as the message of Tink's that a KEK wraps.
pub fn new_key_message(algorithm: Algorithm) -> Result<Vec<u8>, &'static str> {
    let mut key = vec![0; key_length(algorithm)];
    getrandom::fill(&mut key).map_err(|_| NO_RANDOMNESS)?;
    Ok([&layout(algorithm)[..], &key].concat())
}

pub fn key_length(algorithm: Algorithm) -> usize {
    layout(algorithm)[1].into()
}

/// Returns the key in one of Tink's messages, which may also state its version, 0.
pub fn key_in(message: &[u8], algorithm: Algorithm) -> Option<&[u8]> {
    let key = message.strip_prefix(&[0x08, 0]).unwrap_or(message).strip_prefix(&layout(algorithm))?;
    (key.len() == key_length(algorithm)).then_some(key)
}

impl Cipher {
    /// Returns `None` if the key has the wrong length.
    pub fn new(algorithm: Algorithm, key: &[u8]) -> Option<Self> {
        let gcm = match algorithm {
            Algorithm::Aes128Gcm => &AES_128_GCM,
            Algorithm::Aes256Gcm => &AES_256_GCM,
            Algorithm::Aes256Siv => return Some(Self::Siv(Box::new(Siv::new(key)?))),
        };
        Some(Self::Gcm { key: Box::new(LessSafeKey::new(UnboundKey::new(gcm, key).ok()?)), unused: Vec::new() })
    }

    pub fn seal(&mut self, plain: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
        match self {
            Self::Siv(siv) => siv.seal(plain, out),
            Self::Gcm { key, unused } => {
                if unused.is_empty() {
                    let mut random = vec![0; NONCES * NONCE_LEN];
                    getrandom::fill(&mut random).map_err(|_| NO_RANDOMNESS)?;
                    *unused = random;
                }
                let nonce = *unused.last_chunk::<NONCE_LEN>().ok_or(NO_RANDOMNESS)?;
                unused.truncate(unused.len() - NONCE_LEN);
                out.extend(nonce);
                let start = out.len();
                out.extend_from_slice(plain);
                let nonce = Nonce::assume_unique_for_key(nonce);
                let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut out[start..]);
                out.extend_from_slice(tag.map_err(|_| "the value is too long for AES-GCM")?.as_ref());
            }
        }
        Ok(())
    }

    /// Returns `None` unless the bytes are a ciphertext under this key.
    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Siv(siv) => siv.open(sealed),
            Self::Gcm { key, .. } => {
                let (nonce, rest) = sealed.split_first_chunk()?;
                let mut plain = rest.to_vec();
                let length =
                    key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut plain).ok()?.len();
                plain.truncate(length);
                Some(plain)
            }
        }
    }
}
