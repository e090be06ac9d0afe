//! The hashes of a config and of its policy, which the metrics show.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toml::{Table, Value};

use crate::document::files::{File, Files};

const HASH_BYTES: usize = 6;
const SECRET_WORDS: [&str; 3] = ["password", "secret", "token"];

/// The hashes by which a fleet tells configs apart. They cover the values as they are written, but for secrets and
/// tests, so they are the same in every pod that has the same files.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Hashes {
    pub config: String,
    pub policy: Option<String>,
}

impl Hashes {
    pub(super) fn of(files: &Files) -> Self {
        let policy: Vec<_> = files.included.iter().filter(|file| file.is_policy).collect();
        let policy = (!policy.is_empty()).then(|| public_hash(policy.into_iter()));
        Self { config: public_hash(files.in_order()), policy }
    }
}

/// Returns the top-level keys of a file that `weir run` uses, with their values.
pub(super) fn served_sections(file: &File) -> Table {
    let mut root: Table = file.text.0.parse().unwrap_or_default();
    root.remove("test");
    root
}

fn public_hash<'a>(files: impl Iterator<Item = &'a File>) -> String {
    let mut digest = Sha256::new();
    for file in files {
        let mut root = Value::Table(served_sections(file));
        remove_secrets(&mut root, &[]);
        digest.update(serde_json::json!(root).to_string());
    }
    hex::encode(&digest.finalize()[..HASH_BYTES])
}

/// Empties each secret that is written in a file, since a hash of it would let anyone test guesses.
fn remove_secrets(value: &mut Value, path: &[&str]) {
    match (value, path) {
        (Value::Table(table), _) => {
            for (key, value) in table.iter_mut() {
                remove_secrets(value, &[path, &[key.as_str()]].concat());
            }
        }
        (Value::Array(values), _) => {
            for value in values {
                remove_secrets(value, path);
            }
        }
        (Value::String(text), ["kafka" | "registry" | "keys", .., key]) if key.ends_with("url") => {
            *text = text.rsplit('@').next().unwrap_or_default().to_owned();
        }
        (value, ["kafka" | "registry" | "keys" | "rules", .., key])
            if SECRET_WORDS.iter().any(|word| key.contains(word)) =>
        {
            *value = Value::from("");
        }
        (value, ["kafka", "properties", ..] | [.., "mask", "key"]) => *value = Value::from(""),
        _ => {}
    }
}
