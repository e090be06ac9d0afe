//! A rule set of Confluent's data contracts, as the registry and the config have it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::encryption::Encryption;

pub const CEL: &str = "CEL";
pub const CEL_FIELD: &str = "CEL_FIELD";
pub const ENCRYPT: &str = "ENCRYPT";
pub const ENCRYPT_PAYLOAD: &str = "ENCRYPT_PAYLOAD";

/// Whether rules run as in a serializer or as in a deserializer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Write,
    Read,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleSet {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enable_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain_rules: Option<Vec<Rule>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding_rules: Option<Vec<Rule>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration_rules: Option<Vec<Rule>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub name: Option<String>,
    pub kind: Option<String>,
    pub mode: Option<String>,
    pub r#type: Option<String>,
    pub tags: Option<Vec<String>>,
    pub params: Option<BTreeMap<String, Value>>,
    pub expr: Option<String>,
    pub on_success: Option<String>,
    pub on_failure: Option<String>,
    pub disabled: Option<bool>,
}

/// A `[[rules.NAME]]` list of the config.
#[derive(Debug)]
pub struct NamedRules {
    pub name: String,
    pub rules: RuleSet,
}

impl Rule {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    pub fn is(&self, r#type: &str) -> bool {
        self.r#type.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(r#type))
    }

    pub fn encrypts(&self) -> bool {
        self.is(ENCRYPT) || self.is(ENCRYPT_PAYLOAD)
    }

    pub fn is_condition(&self) -> bool {
        self.kind.as_deref() == Some("CONDITION")
    }

    pub fn tags(&self) -> &[String] {
        self.tags.as_deref().unwrap_or_default()
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.as_ref()?.get(name)?.as_str()
    }

    pub fn runs_on(&self, mode: Mode) -> bool {
        match self.mode.as_deref() {
            None | Some("WRITEREAD") => true,
            Some("WRITE") => mode == Mode::Write,
            Some("READ") => mode == Mode::Read,
            Some(_) => false,
        }
    }

    /// Returns whether two rules that run in one mode have the same effect there, whatever their names.
    pub fn does_the_same_as(&self, other: &Self) -> bool {
        let effect = |rule: &Self| {
            let tags = BTreeSet::from_iter(rule.tags().to_vec());
            let params = rule.params.clone().unwrap_or_default();
            (rule.r#type.as_deref().map(str::to_ascii_uppercase), rule.is_condition(), tags, params, rule.expr.clone())
        };
        effect(self) == effect(other)
    }

    /// Returns whether this rule keeps a `later` one from running, as a transform of the same fields.
    pub fn overrides(&self, later: &Self) -> bool {
        let is_field_transform = |rule: &Self| (rule.is(ENCRYPT) || rule.is(CEL_FIELD)) && !rule.is_condition();
        is_field_transform(self)
            && is_field_transform(later)
            && !self.tags().is_empty()
            && self.r#type == later.r#type
            && self.mode == later.mode
            && BTreeSet::from_iter(self.tags()) == BTreeSet::from_iter(later.tags())
    }
}

impl RuleSet {
    fn enabled<'a>(&self, list: &'a Option<Vec<Rule>>) -> Vec<&'a Rule> {
        let mut rules: Vec<&Rule> = Vec::new();
        for rule in list.iter().flatten().filter(|_| self.enable_at.as_deref() != Some("NONE")) {
            if rule.disabled != Some(true) && !rules.iter().any(|earlier| earlier.overrides(rule)) {
                rules.push(rule);
            }
        }
        rules
    }

    /// Returns the enabled rules on the decoded record, in the order of writing.
    pub fn domain(&self) -> Vec<&Rule> {
        self.enabled(&self.domain_rules)
    }

    /// Returns the enabled rules on the encoded record, in the order of writing.
    pub fn encoding(&self) -> Vec<&Rule> {
        self.enabled(&self.encoding_rules)
    }

    pub fn migrations(&self) -> Vec<&Rule> {
        self.enabled(&self.migration_rules)
    }

    /// Returns the domain rules and then the encoding rules.
    pub fn all(&self) -> Vec<&Rule> {
        [self.domain(), self.encoding()].concat()
    }

    pub fn is_empty(&self) -> bool {
        self.all().is_empty() && self.migrations().is_empty()
    }

    /// Returns whether Confluent's own clients run the rules too.
    pub fn is_for_clients(&self) -> bool {
        matches!(self.enable_at.as_deref(), None | Some("ALL" | "CLIENT"))
    }

    /// Returns a set with some of the enabled domain and encoding rules.
    pub fn retaining(&self, keeps: impl Fn(&Rule) -> bool) -> Self {
        let kept = |rules: Vec<&Rule>| {
            Some(Vec::from_iter(rules.into_iter().filter(|rule| keeps(rule)).cloned())).filter(|kept| !kept.is_empty())
        };
        let domain_rules = kept(self.domain());
        let encoding_rules = kept(self.encoding());
        let enable_at = self.enable_at.clone().filter(|_| domain_rules.is_some() || encoding_rules.is_some());
        Self { enable_at, domain_rules, encoding_rules, migration_rules: None }
    }

    pub fn encryption(&self) -> Encryption {
        let rules = self.all();
        Encryption {
            of_payload: rules.iter().any(|rule| rule.is(ENCRYPT_PAYLOAD)),
            of_tags: rules.iter().filter(|rule| rule.is(ENCRYPT)).map(|rule| rule.tags().to_vec()).collect(),
        }
    }

    /// Gives the encrypting rules the parameters that they leave to the `properties` of the schema's metadata.
    pub fn completed(mut self, properties: &BTreeMap<String, Value>) -> Self {
        let rules = self.domain_rules.iter_mut().chain(&mut self.encoding_rules).flatten();
        for rule in rules.filter(|rule| rule.encrypts()) {
            for (name, value) in properties.iter().filter(|(name, _)| name.starts_with("encrypt.")) {
                rule.params.get_or_insert_default().entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        self
    }

    /// Merges two rule sets. A rule of `later` replaces the one of the same name.
    pub fn merged(self, later: Self) -> Self {
        let merge = |earlier: Option<Vec<Rule>>, later: Option<Vec<Rule>>| {
            let later = later.unwrap_or_default();
            let mut rules = earlier.unwrap_or_default();
            rules.retain(|rule| later.iter().all(|other| other.name != rule.name));
            rules.extend(later);
            Some(rules)
        };
        Self {
            enable_at: later.enable_at.or(self.enable_at),
            domain_rules: merge(self.domain_rules, later.domain_rules),
            encoding_rules: merge(self.encoding_rules, later.encoding_rules),
            migration_rules: merge(self.migration_rules, later.migration_rules),
        }
    }
}
