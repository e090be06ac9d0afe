//! AES-SIV (RFC 5297) with one empty header, as Tink's deterministic encryption uses it.
//!
//! The crate `aes-siv` would turn on a feature of every hash that weir and DataFusion share, for these few lines.

use aes::Aes256;
use aes::cipher::{KeyIvInit, StreamCipher};
use cmac::{Cmac, KeyInit, Mac};

const BLOCK: usize = 16;

pub struct Siv {
    mac: Cmac<Aes256>,
    counter_key: [u8; 32],
    /// The state of S2V behind the header.
    after_header: u128,
}

fn doubled(block: u128) -> u128 {
    (block << 1) ^ ((block >> 127) * 0x87)
}

impl Siv {
    /// Takes the key of the MAC, and behind it that of the counter mode.
    pub fn new(key: &[u8]) -> Option<Self> {
        let (mac_key, counter_key) = key.split_at_checked(32)?;
        let mac = Cmac::<Aes256>::new_from_slice(mac_key).ok()?;
        let of = |bytes: &[u8]| u128::from_be_bytes(mac.clone().chain_update(bytes).finalize().into_bytes().into());
        let after_header = doubled(of(&[0; BLOCK])) ^ of(&[]);
        Some(Self { mac, counter_key: counter_key.try_into().ok()?, after_header })
    }

    /// Returns the MAC whose result is a plaintext's synthetic IV.
    fn s2v(&self, plain: &[u8]) -> Cmac<Aes256> {
        let (head, last) = match plain.split_last_chunk() {
            Some((head, last)) => (head, u128::from_be_bytes(*last) ^ self.after_header),
            None => {
                let mut padded = [0; BLOCK];
                padded[..plain.len()].copy_from_slice(plain);
                padded[plain.len()] = 0x80;
                (&[][..], u128::from_be_bytes(padded) ^ doubled(self.after_header))
            }
        };
        self.mac.clone().chain_update(head).chain_update(last.to_be_bytes())
    }

    fn apply_keystream(&self, mut iv: [u8; BLOCK], bytes: &mut [u8]) {
        iv[8] &= 0x7f;
        iv[12] &= 0x7f;
        ctr::Ctr128BE::<Aes256>::new(&self.counter_key.into(), &iv.into()).apply_keystream(bytes);
    }

    pub fn seal(&self, plain: &[u8], out: &mut Vec<u8>) {
        let iv: [u8; BLOCK] = self.s2v(plain).finalize().into_bytes().into();
        out.extend(iv);
        let start = out.len();
        out.extend_from_slice(plain);
        self.apply_keystream(iv, &mut out[start..]);
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (iv, rest) = sealed.split_first_chunk()?;
        let mut plain = rest.to_vec();
        self.apply_keystream(*iv, &mut plain);
        self.s2v(&plain).verify_slice(iv).is_ok().then_some(plain)
    }
}
