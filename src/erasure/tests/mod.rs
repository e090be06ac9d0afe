//! The stored formats of a key topic and of a person's ciphertext. The samples were made from the manual's description.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::format::{KeyRecord, erased_batch, filler_batch, unwrap, wrapped_batch};
use crate::codec::{CipherError, Redact};
use crate::kms::config::KeyConfig;
use crate::kms::envelope::Opener;
use crate::kms::{KeyBytes, Keyring, Person, PersonKey, PersonTable};
use crate::steps::decrypt::Decryptor;
use crate::wire::batch::Batch;
use crate::wire::record::Record;

fn sample(name: &str) -> Vec<u8> {
    let sample: Value = serde_json::from_str(include_str!("../../../tests/formats/key-topic-v1.json")).unwrap();
    hex::decode(sample[name].as_str().unwrap()).unwrap()
}

/// Returns a keyring that no other test shares, and the sample's key.
fn keyring(name: &str) -> (Arc<Keyring>, PersonKey) {
    let versions = vec![KeyBytes(sample("key").try_into().unwrap())];
    let keyring = Keyring::shared(&Arc::new(KeyConfig { name: name.to_owned(), versions, ..KeyConfig::default() }));
    let (id, value) = (sample("id"), sample("wrapped"));
    let record = Record { key: Some(&id), value: Some(&value), ..Record::default() };
    let Some(KeyRecord::Wrapped(id, envelope)) = KeyRecord::parse(&record) else { panic!("it is no wrapped key") };
    let opener = Opener::new(&envelope, &keyring.find(envelope.name).unwrap());
    assert!(unwrap([0; 16], &envelope, &opener).is_none(), "a key can be moved to another id");
    let key = unwrap(id, &envelope, &opener).unwrap();
    (keyring, key)
}

fn only_value(batch: Batch) -> Vec<u8> {
    Record::read(&batch.records(1024).unwrap(), &mut 0).unwrap().value.unwrap().to_vec()
}

fn decrypted(keyring: &Keyring, sealed: &[u8]) -> Result<(Vec<u8>, bool), CipherError> {
    let decryptor = Decryptor::new(keyring, false);
    let mut plain = Vec::new();
    decryptor.bytes(sealed, &mut plain).map(|()| (plain, decryptor.take_erased()))
}

#[test]
fn key_records_of_the_first_format_open_and_are_still_what_is_written() {
    let (keyring, key) = keyring("records");
    assert_eq!(key.person, Person::named("42"));
    let mut sealer = keyring.sealer(sample("salt").try_into().unwrap()).unwrap();
    assert_eq!(only_value(wrapped_batch(&[key], &mut sealer).unwrap()), sample("wrapped"));
    assert_eq!(only_value(erased_batch(&[key.id]).unwrap()), sample("erased"));
    assert_eq!(only_value(filler_batch().unwrap()), sample("filler"));
}

#[test]
fn a_wrapped_key_that_is_copied_into_a_field_does_not_decrypt() {
    let (keyring, _) = keyring("copied");
    assert_eq!(decrypted(&keyring, &sample("wrapped")[2..]), Err(CipherError::Altered));
}

#[test]
fn a_ciphertext_of_the_second_format_opens_until_its_key_is_erased_and_never_once_altered() {
    let sample: Value = serde_json::from_str(include_str!("../../../tests/formats/ciphertext-v2.json")).unwrap();
    let sealed = BASE64_STANDARD.decode(sample["sealed"].as_str().unwrap()).unwrap();
    let (keyring, key) = keyring("ciphertext");
    keyring.people.table.write().insert(key);

    assert_eq!(decrypted(&keyring, &sealed), Ok((sample["plain"].as_str().unwrap().into(), false)));
    for bit in 0..sealed.len() * 8 {
        let mut altered = sealed.clone();
        altered[bit / 8] ^= 1 << (bit % 8);
        assert!(decrypted(&keyring, &altered).is_err(), "bit {bit}");
    }
    keyring.people.table.write().erase(key.id);
    assert_eq!(decrypted(&keyring, &sealed), Ok((Vec::new(), true)));
}

#[test]
fn a_persons_first_key_encrypts_and_an_erased_key_never_comes_back() {
    let person = Person::named("42");
    let [first, second, third] = [(); 3].map(|()| PersonKey::generate(person).unwrap());
    let mut table = PersonTable::default();
    table.insert(first);
    table.insert(second);
    assert_eq!(table.current(person).unwrap().id, first.id);

    for id in table.ids_of(person) {
        table.erase(id);
    }
    table.insert(first);
    assert!(table.current(person).is_none() && table.get(&second.id).unwrap().is_erased());

    table.insert(third);
    assert_eq!((table.current(person).unwrap().id, table.counts()), (third.id, (1, 2)));
}

#[test]
fn a_key_takes_less_than_100_bytes() {
    let mut table = PersonTable::default();
    for number in 1..=100_000u128 {
        table.insert(PersonKey {
            id: number.to_be_bytes(),
            person: Person(number.to_be_bytes()),
            key: KeyBytes([1; 32]),
        });
        assert!(number < 20_000 || table.memory_size() < 100 * number as usize, "at {number}");
    }
}
