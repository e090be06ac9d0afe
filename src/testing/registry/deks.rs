//! The DEK registry in memory.

use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::kms::tink;
use crate::schema::dek::Algorithm;

type ApiResult = Result<Value, (u32, &'static str)>;

const NOT_FOUND: (u32, &str) = (40470, "Key not found");
const EXISTS: (u32, &str) = (40971, "Key already exists");
const INVALID: (u32, &str) = (42271, "Invalid key");

#[derive(Default)]
pub struct Deks {
    keks: BTreeMap<String, Value>,
    /// The versions for each KEK, subject and algorithm.
    deks: BTreeMap<[String; 3], BTreeMap<u64, Value>>,
}

impl Deks {
    /// Responds to a request whose path goes on from `/dek-registry/v1/keks`.
    pub fn respond(&mut self, method: &str, path: &[&str], algorithm: Option<&str>, body: Value) -> ApiResult {
        match (method, path) {
            ("POST", []) => self.add_kek(body),
            ("GET", [kek]) => self.keks.get(*kek).cloned().ok_or(NOT_FOUND),
            ("POST", [kek, "deks", subject]) => self.add_dek(kek, subject, body),
            ("GET", [kek, "deks", subject, "versions", version]) => {
                let versions = self.deks.get(&name(kek, subject, algorithm)).ok_or(NOT_FOUND)?;
                let found = match *version {
                    "-1" | "latest" => versions.values().next_back(),
                    number => versions.get(&number.parse().map_err(|_| INVALID)?),
                };
                found.cloned().ok_or(NOT_FOUND)
            }
            _ => Err((40500, "Method not allowed")),
        }
    }

    fn add_kek(&mut self, mut kek: Value) -> ApiResult {
        let name = kek["name"].as_str().ok_or(INVALID)?.to_owned();
        if self.keks.contains_key(&name) {
            return Err(EXISTS);
        }
        kek["shared"] = (kek["shared"] == true).into();
        self.keks.insert(name, kek.clone());
        Ok(kek)
    }

    /// Adds a DEK. A test may give it a `ts`, to make it old.
    fn add_dek(&mut self, kek: &str, subject: &str, mut dek: Value) -> ApiResult {
        let is_shared = self.keks.get(kek).ok_or(NOT_FOUND)?["shared"] == true;
        let version = dek.as_object().ok_or(INVALID)?.get("version").and_then(Value::as_u64).unwrap_or(1);
        let name = name(kek, subject, dek["algorithm"].as_str());
        if is_shared {
            let message = tink::new_key_message(Algorithm::named(&name[2]).ok_or(INVALID)?).map_err(|_| INVALID)?;
            dek["keyMaterial"] = BASE64_STANDARD.encode(message).into();
            dek["encryptedKeyMaterial"] = BASE64_STANDARD.encode("only the registry can unwrap it").into();
        }
        if dek["ts"].is_null() {
            dek["ts"] = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64).into();
        }
        dek["kekName"] = kek.into();
        dek["version"] = version.into();
        let versions = self.deks.entry(name).or_default();
        if versions.contains_key(&version) {
            return Err(EXISTS);
        }
        versions.insert(version, dek.clone());
        Ok(dek)
    }
}

fn name(kek: &str, subject: &str, algorithm: Option<&str>) -> [String; 3] {
    [kek, subject, algorithm.unwrap_or(Algorithm::Aes256Gcm.name())].map(str::to_owned)
}
