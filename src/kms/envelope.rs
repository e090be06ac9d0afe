//! Version 1 of the ciphertext, which `docs/encryption.md` describes.
//!
//! No configured key encrypts anything itself. A [`Sealer`] derives a key of its own from a random
//! salt and counts its nonces from 0, so replicas and restarts have nothing to agree on or remember.

use hmac::{Hmac, KeyInit, Mac};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use sha2::Sha256;

use super::key_bytes::KeyBytes;

/// The first bytes of a ciphertext. No UTF-8 text starts with them, and in base64 they read "weir".
pub const MAGIC: [u8; 3] = [0xc1, 0xe8, 0xab];

/// The first characters of a ciphertext in base64: the magic, and any version below 4.
pub const TEXT_PREFIX: &str = "weirA";

/// The longest fingerprint or wrapped key, as the header stores its length in one byte.
pub const MAX_KEY_NAME: usize = u8::MAX as usize;

const VERSION: u8 = 1;
const BY_FINGERPRINT: u8 = 1;
const BY_KEY_SERVICE: u8 = 2;
pub(super) const TAG_SIZE: usize = 16;

pub type Fingerprint = [u8; 8];
pub type Salt = [u8; 16];

/// The name by which a ciphertext refers to its key.
#[derive(Clone, Copy)]
pub enum KeyName<'a> {
    /// The fingerprint of a key from the config.
    Fingerprint(&'a [u8]),
    /// A data key that a key service has wrapped, of at most [`MAX_KEY_NAME`] bytes.
    Wrapped(&'a [u8]),
}

fn derive(key: &KeyBytes, purpose: &[u8]) -> [u8; 32] {
    let keyed = Hmac::<Sha256>::new_from_slice(&key.0).expect("HMAC takes a key of any length");
    keyed.chain_update(purpose).finalize().into_bytes().into()
}

pub fn fingerprint(key: &KeyBytes) -> Fingerprint {
    let digest = derive(key, b"weir key fingerprint");
    std::array::from_fn(|index| digest[index])
}

/// Derives the cipher for a header. Every byte of the header goes into the key, so GCM needs no associated data
/// to protect it.
fn cipher(key: &KeyBytes, header: &[u8]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &derive(key, header)).expect("the key has 256 bits"))
}

fn nonce(counter: [u8; 4]) -> Nonce {
    let mut nonce = [0; 12];
    nonce[8..].copy_from_slice(&counter);
    Nonce::assume_unique_for_key(nonce)
}

/// Encrypts the values of one step's run. It must never be `Clone`: the copy would repeat its nonces.
pub struct Sealer {
    header: Vec<u8>,
    cipher: LessSafeKey,
    sealed: u32,
}

impl Sealer {
    pub(super) fn new(name: KeyName, key: &KeyBytes, salt: Salt) -> Self {
        let (source, name) = match name {
            KeyName::Fingerprint(name) => (BY_FINGERPRINT, name),
            KeyName::Wrapped(name) => (BY_KEY_SERVICE, name),
        };
        let length = u8::try_from(name.len()).expect("a longer wrapped key is refused when it is generated");
        let header = [&MAGIC[..], &[VERSION, source, length], name, &salt].concat();
        Self { cipher: cipher(key, &header), header, sealed: 0 }
    }

    #[inline]
    pub fn seal(&mut self, plain: &[u8], out: &mut Vec<u8>) {
        self.seal_with(&[], plain, out);
    }

    /// Seals a value with associated data. With any, no `decrypt` step can open it.
    #[inline(always)]
    pub fn seal_with(&mut self, associated: &[u8], plain: &[u8], out: &mut Vec<u8>) {
        let counter = self.sealed.to_be_bytes();
        self.sealed = self.sealed.checked_add(1).expect("a run's memory budget holds far fewer values");
        out.extend_from_slice(&self.header);
        out.extend_from_slice(&counter);
        let start = out.len();
        out.extend_from_slice(plain);
        let tag = self.cipher.seal_in_place_separate_tag(nonce(counter), Aad::from(associated), &mut out[start..]);
        out.extend_from_slice(tag.expect("GCM takes up to 64 GiB").as_ref());
    }
}

/// A ciphertext that is parsed, but not yet authenticated.
pub struct Envelope<'a> {
    pub name: KeyName<'a>,
    header: &'a [u8],
    counter: [u8; 4],
    encrypted: &'a [u8],
    tag: [u8; TAG_SIZE],
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [VERSION, source, length, rest @ ..] = bytes.strip_prefix(&MAGIC)? else { return None };
        let (name, rest) = rest.split_at_checked((*length).into())?;
        let rest = rest.get(size_of::<Salt>()..)?;
        let header = &bytes[..bytes.len() - rest.len()];
        let (counter, rest) = rest.split_first_chunk()?;
        let (encrypted, tag) = rest.split_last_chunk()?;
        let name = match *source {
            BY_FINGERPRINT => KeyName::Fingerprint(name),
            BY_KEY_SERVICE => KeyName::Wrapped(name),
            _ => return None,
        };
        Some(Self { name, header, counter: *counter, encrypted, tag: *tag })
    }
}

/// Decrypts what one [`Sealer`] has encrypted.
pub struct Opener {
    header: Vec<u8>,
    cipher: LessSafeKey,
}

impl Opener {
    pub fn new(envelope: &Envelope, key: &KeyBytes) -> Self {
        Self { header: envelope.header.to_vec(), cipher: cipher(key, envelope.header) }
    }

    /// Returns true if the envelope has the header that this opener was made for.
    #[inline]
    pub fn matches(&self, envelope: &Envelope) -> bool {
        self.header == envelope.header
    }

    /// Appends the plaintext of an envelope that has this opener's header. Returns false if it is not authentic.
    #[inline]
    pub fn open(&self, envelope: &Envelope, out: &mut Vec<u8>) -> bool {
        self.open_with(&[], envelope, out)
    }

    #[inline(always)]
    pub fn open_with(&self, associated: &[u8], envelope: &Envelope, out: &mut Vec<u8>) -> bool {
        let start = out.len();
        let nonce = nonce(envelope.counter);
        out.extend_from_slice(envelope.encrypted);
        self.cipher
            .open_in_place_separate_tag(nonce, Aad::from(associated), envelope.tag.into(), &mut out[start..], 0..)
            .is_ok()
    }
}
