//! Refuses the settings by which an including file could weaken its policy. `hiding` checks its steps and topics.

use std::sync::Arc;

use super::dataflow::Dataflow;
use super::kafka::kafka_keys;
use super::lease::lease_keys;
use super::listener::listener_keys;
use super::registry::registry_keys;
use super::{PipelineConfig, ReadAs, root_keys};
use crate::document::declare::Key;
use crate::document::{Item, Table};
use crate::engine::effects::Reads;
use crate::kms::config::KeyConfig;
use crate::tls::listener_tls_keys;

const IN_POLICY: &str = "remove it, or move it to a policy file";

/// The keys that any file may add to the policy's `[kafka]`. They say who weir is, and not which cluster it serves.
const OPEN_KAFKA_KEYS: &[Key] = &[kafka_keys::sasl, kafka_keys::tls];

/// The keys that any file may add to the policy's `[registry]`. They have no bearing on which schema a record has.
const OPEN_REGISTRY_KEYS: &[Key] = &[
    registry_keys::username,
    registry_keys::password,
    registry_keys::token,
    registry_keys::oauth,
    registry_keys::identity_pool,
    registry_keys::tls,
    registry_keys::timeout,
    registry_keys::retries,
];

pub(super) fn check_settings(root: &Table, dataflow: &Dataflow, keys: &[Arc<KeyConfig>]) {
    let policy: Vec<_> = dataflow.pipelines.iter().filter(|pipeline| pipeline.is_policy).collect();
    check_section(root, root_keys::kafka, OPEN_KAFKA_KEYS);
    check_section(root, root_keys::registry, OPEN_REGISTRY_KEYS);
    check_topic_names(root, dataflow, &policy);
    check_keys(root, keys);
    check_listeners(root, &policy);
    check_login(root, dataflow);
}

/// Returns the entries of a table. Its own reader reports a value of another type, and the keys that are unknown.
fn entries(table: Option<Item<'_>>) -> Vec<(&str, Item<'_>)> {
    table.filter(|table| table.is_table()).map(Item::named_entries).unwrap_or_default()
}

fn entry(table: Option<Item<'_>>, key: Key) -> Option<Item<'_>> {
    entries(table).into_iter().find(|(name, _)| *name == key.name).map(|(_, item)| item)
}

fn list<'a>(root: &Table<'a>, key: Key) -> Vec<Item<'a>> {
    root.get(key).map(Item::one_or_many).unwrap_or_default()
}

/// Notes a problem at a value, if it is there and no policy file has it.
fn refuse(item: Option<Item>, message: String) {
    if let Some(item) = item.filter(|item| !item.is_policy()) {
        item.problem::<()>(message, IN_POLICY);
    }
}

fn check_section(root: &Table, section: Key, open: &[Key]) {
    let entries = entries(root.get(section));
    if !entries.iter().any(|(_, item)| item.is_policy()) {
        return;
    }
    for (name, item) in entries.into_iter().filter(|(name, _)| open.iter().all(|key| key.name != *name)) {
        refuse(Some(item), format!("the policy sets [{}], so this file cannot add `{name}` to it", section.name));
    }
}

/// Checks the settings that name the topics of the policy's topologies, and of its keys for people.
fn check_topic_names(root: &Table, dataflow: &Dataflow, policy: &[&PipelineConfig]) {
    let has_topology = dataflow.topologies.iter().any(|topology| topology.is_policy);
    let mut steps = policy.iter().flat_map(|pipeline| &pipeline.steps);
    if has_topology || steps.any(|step| matches!(step.effects.reads, Reads::Person(_))) {
        refuse(root.get(root_keys::namespace), "`namespace` would rename the policy's own topics".to_owned());
    }
    if has_topology {
        let topic = entry(root.get(root_keys::lease), lease_keys::topic);
        refuse(topic, "this would move the leases of the policy's topologies".to_owned());
    }
}

/// Refuses a key that is one of the policy's under another name.
fn check_keys(root: &Table, keys: &[Arc<KeyConfig>]) {
    for (name, item) in entries(root.get(root_keys::keys)) {
        let Some(own) = keys.iter().find(|key| key.name == name) else { continue };
        let is_shared = |key: &&Arc<KeyConfig>| own.may_be_same_as(key);
        if let Some(key) = keys.iter().filter(|key| root.policy_declares("key", &key.name)).find(is_shared) {
            refuse(Some(item), format!("key `{name}` has the secret or the topic of the policy's key `{}`", key.name));
        }
    }
}

fn check_listeners(root: &Table, policy: &[&PipelineConfig]) {
    let listeners = list(root, root_keys::listener);
    let are_fixed = listeners.iter().any(|listener| listener.is_policy());
    let enforcing = || policy.iter().filter(|pipeline| !pipeline.observe);
    for listener in listeners.into_iter().map(Some) {
        if are_fixed {
            refuse(listener, "the policy has the listeners, so this file cannot add one".to_owned());
            continue;
        }
        let name = entry(listener, listener_keys::name).and_then(Item::text);
        let name = name.as_deref().unwrap_or("app");
        if let Some(pipeline) = enforcing().find(|pipeline| !pipeline.has_listener(name)) {
            refuse(listener, format!("the policy's {} would not run on this listener", pipeline.owner()));
        }
        if let Some(pipeline) = enforcing().find(|pipeline| pipeline.depends_on_principal()) {
            let authority = entry(entry(listener, listener_keys::tls), listener_tls_keys::client_ca_file);
            for item in [authority, entry(listener, listener_keys::principal_claim)] {
                let owner = pipeline.owner();
                refuse(item, format!("this would decide who a client is, and the policy's {owner} goes by that"));
            }
        }
    }
}

/// Refuses to lend clients a login that the policy has given weir.
fn check_login(root: &Table, dataflow: &Dataflow) {
    let kafka = root.get(root_keys::kafka);
    let certificate = entry(entry(kafka, kafka_keys::tls), crate::tls::tls_keys::cert_file);
    if ![entry(kafka, kafka_keys::sasl), certificate].into_iter().flatten().any(Item::is_policy) {
        return;
    }
    let lends = "this would lend the policy's login to clients";
    for listener in list(root, root_keys::listener).into_iter().map(Some) {
        let auth = entry(listener, listener_keys::auth);
        refuse(auth.filter(|auth| auth.text().as_deref() == Some("proxy")), lends.to_owned());
        let anonymous = entry(listener, listener_keys::allow_anonymous);
        refuse(anonymous.filter(|flag| flag.boolean() == Some(true)), lends.to_owned());
    }
    let views = dataflow.pipelines.iter().filter_map(|pipeline| pipeline.view.as_ref());
    for (item, view) in list(root, root_keys::view).into_iter().zip(views) {
        refuse(Some(item).filter(|_| view.read_as == ReadAs::Weir), lends.to_owned());
    }
}
