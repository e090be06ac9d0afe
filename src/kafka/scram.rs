//! The client's half of SCRAM (RFC 5802). Like Kafka, it takes a password as it is, with no SASLprep.

use std::ops::RangeInclusive;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use sha2::{Digest, Sha256, Sha512};

use crate::document::values::Secret;

/// Kafka allows 4,096 to 16,384. Fewer would let an impostor guess the password cheaply.
const ITERATIONS: RangeInclusive<u32> = 4096..=65_536;

/// No channel binding, and no other name to act as.
const HEADER: &str = "n,,";

pub struct Scram {
    pub username: String,
    password: Secret,
    is_sha512: bool,
    /// Salting is slow on purpose, and every connection gets the same salt.
    salted: Mutex<Option<Salted>>,
}

struct Salted {
    under: (Vec<u8>, u32),
    password: Vec<u8>,
}

pub struct Opening {
    pub message: String,
    nonce: String,
}

pub struct Proof {
    pub message: String,
    /// The answer of a broker that knows the password.
    pub expected: String,
}

impl Scram {
    pub fn new(mechanism: &str, username: &str, password: &Secret) -> Self {
        let is_sha512 = mechanism == "SCRAM-SHA-512";
        Self { username: username.to_owned(), password: password.clone(), is_sha512, salted: Mutex::default() }
    }

    pub fn open(&self) -> anyhow::Result<Opening> {
        let mut random = [0; 24];
        getrandom::fill(&mut random)?;
        Ok(self.open_with(hex::encode(random)))
    }

    fn open_with(&self, nonce: String) -> Opening {
        let name = self.username.replace('=', "=3D").replace(',', "=2C");
        Opening { message: format!("{HEADER}n={name},r={nonce}"), nonce }
    }

    pub fn prove(&self, opening: &Opening, challenge: &str) -> anyhow::Result<Proof> {
        if self.is_sha512 {
            self.prove_with::<Sha512>(opening, challenge)
        } else {
            self.prove_with::<Sha256>(opening, challenge)
        }
    }

    fn prove_with<H: EagerHash + Digest>(&self, opening: &Opening, challenge: &str) -> anyhow::Result<Proof> {
        let field = |name| {
            challenge
                .split(',')
                .find_map(|field| field.strip_prefix(name))
                .context("the broker's challenge lacks a field")
        };
        let (nonce, salt, iterations) = (field("r=")?, BASE64.decode(field("s=")?)?, field("i=")?.parse()?);
        ensure!(nonce.starts_with(&opening.nonce), "the broker's challenge is for another login");
        ensure!(ITERATIONS.contains(&iterations), "the broker asks for {iterations} iterations, not {ITERATIONS:?}");

        let salted = self.salted::<H>((salt, iterations));
        let unproved = format!("c={},r={nonce}", BASE64.encode(HEADER));
        let transcript = format!("{},{challenge},{unproved}", &opening.message[HEADER.len()..]);
        let client_key = sign::<H>(&salted, "Client Key")?;
        let signature = sign::<H>(&H::digest(&client_key), &transcript)?;
        let proof: Vec<u8> = client_key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();
        Ok(Proof {
            message: format!("{unproved},p={}", BASE64.encode(proof)),
            expected: format!("v={}", BASE64.encode(sign::<H>(&sign::<H>(&salted, "Server Key")?, &transcript)?)),
        })
    }

    fn salted<H: EagerHash + Digest>(&self, under: (Vec<u8>, u32)) -> Vec<u8> {
        let mut kept = self.salted.lock();
        kept.take_if(|kept| kept.under != under);
        let salt = || {
            let mut password = vec![0; <H as Digest>::output_size()];
            pbkdf2::pbkdf2_hmac::<H>(self.password.0.as_bytes(), &under.0, under.1, &mut password);
            Salted { under, password }
        };
        kept.get_or_insert_with(salt).password.clone()
    }
}

fn sign<H: EagerHash>(key: &[u8], text: &str) -> anyhow::Result<Vec<u8>> {
    Ok(Hmac::<H>::new_from_slice(key)?.chain_update(text).finalize().into_bytes().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_that_weakens_or_replays_the_login_is_refused() {
        let scram = Scram::new("SCRAM-SHA-256", "a,b=", &Secret("password".to_owned()));
        let opening = scram.open_with("mine".to_owned());
        assert_eq!(opening.message, "n,,n=a=2Cb=3D,r=mine");
        let refusal = |challenge| scram.prove(&opening, challenge).err().map(|error| error.to_string());
        assert_eq!(refusal("r=mine+theirs,s=c2FsdA==,i=4096"), None);
        assert!(refusal("r=other,s=c2FsdA==,i=4096").unwrap().contains("another login"));
        assert!(refusal("r=mine+theirs,s=c2FsdA==,i=1").unwrap().contains("1 iterations"));
        assert!(refusal("r=mine+theirs,s=c2FsdA==,i=4000000000").unwrap().contains("iterations"));
        assert!(refusal("r=mine+theirs").unwrap().contains("lacks a field"));
    }
}
