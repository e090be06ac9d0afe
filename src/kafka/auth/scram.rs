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

/// This header asks for no channel binding, and for no other name to act as.
const GS2_HEADER: &str = "n,,";

pub struct Scram {
    pub username: String,
    password: Secret,
    is_sha512: bool,
    /// The last salted password. Salting is slow on purpose, and every connection gets the same salt.
    salted: Mutex<Option<SaltedPassword>>,
}

struct SaltedPassword {
    salt: Vec<u8>,
    iterations: u32,
    password: Vec<u8>,
}

pub struct ClientFirst {
    pub message: String,
    nonce: String,
}

pub struct ClientFinal {
    pub message: String,
    /// The response of a broker that knows the password.
    pub server_final: String,
}

impl Scram {
    pub fn new(mechanism: &str, username: &str, password: &Secret) -> Self {
        let is_sha512 = mechanism == "SCRAM-SHA-512";
        Self { username: username.to_owned(), password: password.clone(), is_sha512, salted: Mutex::default() }
    }

    pub fn client_first(&self) -> anyhow::Result<ClientFirst> {
        let mut random = [0; 24];
        getrandom::fill(&mut random)?;
        Ok(self.client_first_with(hex::encode(random)))
    }

    pub(super) fn client_first_with(&self, nonce: String) -> ClientFirst {
        let name = self.username.replace('=', "=3D").replace(',', "=2C");
        ClientFirst { message: format!("{GS2_HEADER}n={name},r={nonce}"), nonce }
    }

    pub fn client_final(&self, first: &ClientFirst, challenge: &str) -> anyhow::Result<ClientFinal> {
        if self.is_sha512 {
            self.client_final_with::<Sha512>(first, challenge)
        } else {
            self.client_final_with::<Sha256>(first, challenge)
        }
    }

    fn client_final_with<H: EagerHash + Digest>(
        &self,
        first: &ClientFirst,
        challenge: &str,
    ) -> anyhow::Result<ClientFinal> {
        let field = |name| {
            challenge
                .split(',')
                .find_map(|field| field.strip_prefix(name))
                .context("the broker's challenge lacks a field")
        };
        let nonce = field("r=")?;
        let salt = BASE64.decode(field("s=")?)?;
        let iterations = field("i=")?.parse()?;
        ensure!(nonce.starts_with(&first.nonce), "the broker's challenge is for another login");
        ensure!(ITERATIONS.contains(&iterations), "the broker asks for {iterations} iterations, not {ITERATIONS:?}");

        let salted = self.salted::<H>(salt, iterations);
        let without_proof = format!("c={},r={nonce}", BASE64.encode(GS2_HEADER));
        let auth_message = format!("{},{challenge},{without_proof}", &first.message[GS2_HEADER.len()..]);
        let client_key = sign::<H>(&salted, "Client Key")?;
        let signature = sign::<H>(&H::digest(&client_key), &auth_message)?;
        let proof: Vec<u8> = client_key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();
        let server_key = sign::<H>(&salted, "Server Key")?;
        let server_signature = sign::<H>(&server_key, &auth_message)?;
        Ok(ClientFinal {
            message: format!("{without_proof},p={}", BASE64.encode(proof)),
            server_final: format!("v={}", BASE64.encode(server_signature)),
        })
    }

    fn salted<H: EagerHash + Digest>(&self, salt: Vec<u8>, iterations: u32) -> Vec<u8> {
        let mut cached = self.salted.lock();
        cached.take_if(|cached| cached.salt != salt || cached.iterations != iterations);
        let derive = || {
            let mut password = vec![0; <H as Digest>::output_size()];
            pbkdf2::pbkdf2_hmac::<H>(self.password.0.as_bytes(), &salt, iterations, &mut password);
            SaltedPassword { salt, iterations, password }
        };
        cached.get_or_insert_with(derive).password.clone()
    }
}

fn sign<H: EagerHash>(key: &[u8], text: &str) -> anyhow::Result<Vec<u8>> {
    Ok(Hmac::<H>::new_from_slice(key)?.chain_update(text).finalize().into_bytes().to_vec())
}
