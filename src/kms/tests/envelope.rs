//! The stored format of a ciphertext.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::codec::{CipherError, Redact};
use crate::steps::decrypt::Decryptor;
use crate::steps::encrypt::Encryptor;

fn texts(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

fn through(how: &impl Redact, texts: &[String]) -> Result<Vec<String>, CipherError> {
    let one = |text: &String| {
        let mut out = Vec::new();
        how.text(text, &mut out).map(|()| String::from_utf8(out).unwrap())
    };
    texts.iter().map(one).collect()
}

#[tokio::test]
async fn ciphertexts_of_the_first_format_open_and_are_still_what_is_written() {
    let sample = sample();
    let vault = vault(Arc::default()).await;
    let plain = texts(&sample["plain"]);
    let key = KeyBytes::parse(sample["key"].as_str().unwrap()).unwrap();
    let salt = hex::decode(sample["salt"].as_str().unwrap()).unwrap().try_into().unwrap();
    let local = Keyring::shared(&Arc::new(KeyConfig { versions: vec![key], ..KeyConfig::default() }));
    let both = Keyring::shared(&Arc::new(KeyConfig { versions: vec![key], ..(*config(&vault, HOUR)).clone() }));
    let by_fingerprint = texts(&sample["by_fingerprint"]);
    let by_vault = texts(&sample["by_vault"]);

    let decrypt = Decryptor::new(&both, false);
    assert_eq!(through(&decrypt, &by_fingerprint).unwrap(), plain);
    assert_eq!(through(&decrypt, &by_vault), Err(CipherError::NoKeyYet));
    assert!(look_up(&decrypt.into_lookups()).await && look_up(&[pending_lookup(both.sealer(salt))]).await);
    assert_eq!(through(&Decryptor::new(&both, false), &by_vault).unwrap(), plain);
    assert_eq!(through(&Decryptor::new(&local, false), &by_vault), Err(CipherError::UnknownKey));

    for (keyring, stored) in [(local, by_fingerprint), (both, by_vault)] {
        assert_eq!(through(&Encryptor::new(keyring.sealer(salt).unwrap()), &plain).unwrap(), stored);
    }
    assert_eq!(vault.lines(), ["POST /v1/teams/shop/decrypt/cards", "POST /v1/teams/shop/datakey/plaintext/cards"]);
    let seen = &vault.seen()[0];
    assert_eq!((seen.header("authorization"), seen.header("x-vault-namespace")), ("Bearer hvs.token", "emea"));
}

#[test]
fn no_changed_bit_and_no_shortening_goes_unnoticed() {
    let sample = sample();
    let versions = vec![KeyBytes::parse(sample["key"].as_str().unwrap()).unwrap()];
    let keyring = Keyring::shared(&Arc::new(KeyConfig { versions, ..KeyConfig::default() }));
    let decrypt = Decryptor::new(&keyring, false);
    let text = texts(&sample["by_fingerprint"]).remove(1);
    let sealed = BASE64_STANDARD.decode(&text).unwrap();
    let flipped = |bytes: &[u8], bit: usize| {
        let mut bytes = bytes.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    };
    for bit in 0..sealed.len() * 8 {
        assert_eq!(decrypt.bytes(&sealed, &mut Vec::new()), Ok(()));
        assert!(decrypt.bytes(&flipped(&sealed, bit), &mut Vec::new()).is_err(), "bit {bit}");
    }
    for altered in (0..text.len() * 8).filter_map(|bit| String::from_utf8(flipped(text.as_bytes(), bit)).ok()) {
        assert!(decrypt.text(&altered, &mut Vec::new()).is_err(), "{altered}");
    }
    assert!((1..sealed.len()).all(|length| decrypt.bytes(&sealed[..length], &mut Vec::new()).is_err()));
}
