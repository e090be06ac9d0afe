//! Gets the data keys of encrypting rules from Confluent's DEK registry, and registers new ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::cache::Entry;
use super::client::{Body, Client, Outcome, Request, Unavailable, quoted};
use super::context::Subject;
use super::loader::Loader;
use crate::http::transport::Failure;
use crate::kms::kek::Kek;
use crate::kms::tink;
use crate::schema::LookupResult;
use crate::schema::dek::{Dek, DekQuery, DekVersion, KeyParams};

const KEKS: [&str; 3] = ["dek-registry", "v1", "keks"];
const WRITE_REFUSALS: &[u16] = &[401, 403, 405, 409, 422];
const LATEST: i64 = -1;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredKek {
    kms_type: String,
    kms_key_id: String,
    kms_props: Option<BTreeMap<String, Value>>,
    /// Whether the registry itself calls the key service.
    shared: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredDek {
    version: Option<u32>,
    encrypted_key_material: Option<String>,
    key_material: Option<String>,
    /// The time of its creation, in Unix milliseconds.
    ts: Option<u64>,
}

enum Error {
    /// The rule cannot be run until someone changes it, the KEK or weir's config.
    Refused(String),
    Unavailable(Unavailable),
}

impl From<Unavailable> for Error {
    fn from(error: Unavailable) -> Self {
        let hint = "the registry seems to have no DEK registry, which encrypting rules need";
        Self::Unavailable(if error.is_not_found() { Unavailable::because(format!("{hint}: {error}")) } else { error })
    }
}

pub async fn fetch(loader: &Loader, query: &DekQuery) -> Result<Entry, Unavailable> {
    let deks = Deks { client: &loader.client, params: &query.params, subject: loader.context.subject(&query.subject) };
    let found = match query.version {
        DekVersion::Numbered(version) => deks.numbered(version).await,
        DekVersion::Current => deks.current().await.map(Some),
        DekVersion::DryRun => deks.for_dry_run().await.map(Some),
    };
    match found {
        Ok(Some(dek)) => Ok(Entry { result: LookupResult::Key(Arc::new(dek)), weight: 0, is_provisional: false }),
        Ok(None) => Ok(Entry::UNKNOWN),
        Err(Error::Refused(why)) => Ok(Entry::refused(format!("the KEK `{}` {why}", quoted(&query.params.kek)))),
        Err(Error::Unavailable(error)) => Err(error),
    }
}

/// The DEKs of one KEK, subject and algorithm.
struct Deks<'a> {
    client: &'a Client,
    params: &'a KeyParams,
    subject: Subject,
}

impl Deks<'_> {
    async fn numbered(&self, version: u32) -> Result<Option<Dek>, Error> {
        let Some(kek) = self.kek(true).await? else { return Ok(None) };
        let masters = self.masters(&kek)?;
        let Some(dek) = self.dek(version.into(), true).await? else { return Ok(None) };
        self.unwrap(&dek, &masters).await.map(Some)
    }

    async fn current(&self) -> Result<Dek, Error> {
        let kek = match self.kek(false).await? {
            Some(kek) => kek,
            None => self.register_kek().await?,
        };
        let masters = self.masters(&kek)?;
        let dek = match self.last().await? {
            None => self.register_dek(1, &masters).await?,
            Some(last) if !self.has_expired(&last) => last,
            Some(last) => match self.register_dek(last.version.unwrap_or(1).saturating_add(1), &masters).await {
                Err(Error::Refused(reason)) => {
                    warn!(kek = self.params.kek, reason, "an expired DEK cannot be replaced, so it stays in use");
                    last
                }
                registered => registered?,
            },
        };
        self.unwrap(&dek, &masters).await
    }

    async fn for_dry_run(&self) -> Result<Dek, Error> {
        let stored = self.kek(false).await?;
        let last = if stored.is_some() { self.last().await? } else { None };
        let masters = self.masters(&stored.map_or_else(|| self.kek_of_rule(), Ok)?)?;
        match last {
            Some(last) => self.unwrap(&last, &masters).await,
            None => self.parse(1, &self.new_key()?),
        }
    }

    fn context_query(&self) -> Option<String> {
        (!self.subject.context.is_default()).then(|| self.subject.context.prefix().trim_matches(':').to_owned())
    }

    async fn kek(&self, with_deleted: bool) -> Result<Option<StoredKek>, Unavailable> {
        let context = self.context_query();
        let mut query = vec![("deleted", if with_deleted { "true" } else { "false" })];
        query.extend(context.as_deref().map(|context| ("context", context)));
        self.client.get(&[&KEKS[..], &[self.params.kek.as_str()]].concat(), &query).await
    }

    fn kek_of_rule(&self) -> Result<StoredKek, Error> {
        let Some((kms_type, kms_key_id)) = self.params.kms_type.clone().zip(self.params.kms_key_id.clone()) else {
            let why = "is not registered, and the rule lacks encrypt.kms.type or encrypt.kms.key.id";
            return Err(Error::Refused(why.to_owned()));
        };
        Ok(StoredKek { kms_type, kms_key_id, kms_props: None, shared: None })
    }

    async fn register_kek(&self) -> Result<StoredKek, Error> {
        let kek = self.kek_of_rule()?;
        self.masters(&kek)?;
        let body =
            json!({ "name": self.params.kek, "kmsType": kek.kms_type, "kmsKeyId": kek.kms_key_id, "shared": false });
        let context = self.context_query();
        let query = Vec::from_iter(context.as_deref().map(|context| ("context", context)));
        match self.post(&KEKS, &query, &body).await? {
            Ok(registered) => Ok(registered),
            // Another client may have been first.
            Err(why) => self.kek(false).await?.ok_or_else(|| Error::Refused(format!("cannot be registered: {why}"))),
        }
    }

    /// Returns the keys that can wrap and unwrap for a KEK, in the order in which to try them. A shared KEK needs none.
    fn masters(&self, kek: &StoredKek) -> Result<Vec<Kek>, Error> {
        let differs = |given: &Option<String>, stored: &String| given.as_ref().is_some_and(|given| given != stored);
        if differs(&self.params.kms_type, &kek.kms_type) || differs(&self.params.kms_key_id, &kek.kms_key_id) {
            return Err(Error::Refused("is registered with another KMS type or key id than the rule's".to_owned()));
        }
        if kek.shared == Some(true) {
            return Ok(Vec::new());
        }
        let alternates = kek.kms_props.as_ref().and_then(|props| props.get("encrypt.alternate.kms.key.ids")?.as_str());
        let alternates =
            alternates.into_iter().flat_map(|ids| ids.split(',')).map(str::trim).filter(|id| !id.is_empty());
        let master = |key_id: &str| self.client.kek_services().kek(&kek.kms_type, key_id);
        let mut masters = Vec::from_iter(alternates.filter_map(|key_id| master(key_id).ok()));
        match master(&kek.kms_key_id) {
            Ok(first) => masters.insert(0, first),
            Err(why) if masters.is_empty() => {
                return Err(Error::Refused(format!("of type {} cannot be used: {why}", quoted(&kek.kms_type))));
            }
            Err(_) => {}
        }
        Ok(masters)
    }

    async fn dek(&self, version: i64, with_deleted: bool) -> Result<Option<StoredDek>, Unavailable> {
        let subject = self.subject.request_name();
        let version = version.to_string();
        let path = [&KEKS[..], &[self.params.kek.as_str(), "deks", &subject, "versions", &version]].concat();
        let query =
            [("algorithm", self.params.algorithm.name()), ("deleted", if with_deleted { "true" } else { "false" })];
        self.client.get(&path, &query).await
    }

    /// Returns the last version that writers have used.
    async fn last(&self) -> Result<Option<StoredDek>, Unavailable> {
        self.dek(if self.params.rotates() { LATEST } else { 1 }, false).await
    }

    fn has_expired(&self, dek: &StoredDek) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let age = now.saturating_sub(Duration::from_millis(dek.ts.unwrap_or_default()));
        self.params.rotates() && age >= DAY * self.params.expiry_days
    }

    /// Registers a version, or returns the one that another client has registered first.
    async fn register_dek(&self, version: u32, masters: &[Kek]) -> Result<StoredDek, Error> {
        let subject = self.subject.request_name();
        let mut body = json!({ "subject": subject, "version": version, "algorithm": self.params.algorithm.name() });
        if !masters.is_empty() {
            let key = self.new_key()?;
            let mut wrapped = Err(Failure::fatal("it has no key"));
            for master in masters {
                if wrapped.is_err() {
                    wrapped = master.wrap(&key).await;
                }
            }
            let wrapped = wrapped.map_err(|failure| self.outage("wrap", &failure.cause))?;
            body["encryptedKeyMaterial"] = BASE64_STANDARD.encode(wrapped).into();
        }
        let path = [&KEKS[..], &[self.params.kek.as_str(), "deks", &subject]].concat();
        let mut reasons = Vec::new();
        // Older registries take the subject in the body alone.
        for path in [&path[..], &path[..path.len() - 1]] {
            match self.post(path, &[], &body).await? {
                Ok(registered) => {
                    info!(kek = self.params.kek, subject, version, "registered a DEK");
                    return Ok(registered);
                }
                Err(why) => reasons.push(why),
            }
            if let Some(winner) = self.dek(version.into(), false).await? {
                return Ok(winner);
            }
        }
        reasons.dedup();
        Err(Error::Refused(format!("cannot get a DEK for {}: {}", quoted(&subject), reasons.join("; "))))
    }

    /// Returns what a request has registered, or why the registry refuses it.
    async fn post<T: Body>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
        body: &Value,
    ) -> Result<Result<T, String>, Unavailable> {
        let request = Request { method: Method::POST, path, query, body: Some(body), refusals: WRITE_REFUSALS };
        Ok(match self.client.send(&request).await? {
            Outcome::Done(registered) => Ok(registered),
            Outcome::Refused(why) => Err(why),
            Outcome::Absent => Err("the registry answers 404".to_owned()),
        })
    }

    async fn unwrap(&self, dek: &StoredDek, masters: &[Kek]) -> Result<Dek, Error> {
        let decoded = |text: &Option<String>| BASE64_STANDARD.decode(text.as_ref()?).ok();
        let mut key = decoded(&dek.key_material).ok_or_else(|| Failure::fatal("the registry gives no key material"));
        if let Some(wrapped) = decoded(&dek.encrypted_key_material) {
            for master in masters {
                if key.is_err() {
                    key = master.unwrap(&wrapped).await;
                }
            }
        }
        self.parse(dek.version.unwrap_or(1), &key.map_err(|failure| self.outage("unwrap", &failure.cause))?)
    }

    fn new_key(&self) -> Result<Vec<u8>, Error> {
        tink::new_key_message(self.params.algorithm).map_err(|why| self.outage("make", why))
    }

    fn parse(&self, version: u32, message: &[u8]) -> Result<Dek, Error> {
        let algorithm = self.params.algorithm;
        let key = tink::key_in(message, algorithm)
            .ok_or_else(|| Error::Refused(format!("has a DEK that is no key for {}", algorithm.name())))?;
        Ok(Dek { version, key: key.to_vec() })
    }

    fn outage(&self, verb: &str, cause: &str) -> Error {
        let kek = quoted(&self.params.kek);
        Error::Unavailable(Unavailable::because(format!("the KEK `{kek}` cannot {verb} a DEK: {cause}")))
    }
}
