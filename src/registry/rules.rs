//! A schema's rule set, and what a new version of a subject would inherit.

use reqwest::Method;
use serde::Deserialize;

use super::Shared;
use super::context::Subject;
use super::http::{Call, Outcome, Unavailable};
use super::stored::{Metadata, Stored};
use crate::schema::Encryption;

/// A login that may not read settings, or a registry that has none, leaves their rules unknown.
const SETTINGS_REFUSALS: &[u16] = &[401, 403, 404, 405];

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleSet {
    enable_at: Option<String>,
    domain_rules: Option<Vec<Rule>>,
    encoding_rules: Option<Vec<Rule>>,
}

#[derive(Clone, Deserialize)]
struct Rule {
    name: Option<String>,
    r#type: Option<String>,
    tags: Option<Vec<String>>,
    disabled: Option<bool>,
}

impl Rule {
    fn runs(&self, kind: &str) -> bool {
        self.disabled != Some(true) && self.r#type.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(kind))
    }
}

impl RuleSet {
    pub fn encryption(&self) -> Encryption {
        if self.enable_at.as_deref() == Some("NONE") {
            return Encryption::default();
        }
        let rules = self.domain_rules.iter().chain(&self.encoding_rules).flatten();
        let of_fields = rules.clone().filter(|rule| rule.runs("ENCRYPT"));
        Encryption {
            of_payload: rules.clone().any(|rule| rule.runs("ENCRYPT_PAYLOAD")),
            of_tags: of_fields.map(|rule| rule.tags.clone().unwrap_or_default()).collect(),
        }
    }

    /// A rule of `later` replaces the one of the same name.
    fn merged(self, later: Self) -> Self {
        let merge = |earlier: Option<Vec<Rule>>, later: Option<Vec<Rule>>| {
            let mut rules = later.unwrap_or_default();
            let mut earlier = earlier.unwrap_or_default();
            earlier.retain(|rule| rules.iter().all(|other| other.name != rule.name));
            rules.append(&mut earlier);
            Some(rules)
        };
        Self {
            enable_at: later.enable_at.or(self.enable_at),
            domain_rules: merge(self.domain_rules, later.domain_rules),
            encoding_rules: merge(self.encoding_rules, later.encoding_rules),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    default_rule_set: Option<RuleSet>,
    override_rule_set: Option<RuleSet>,
    default_metadata: Option<Metadata>,
    override_metadata: Option<Metadata>,
}

impl Shared {
    /// `new`, with the rules and tags that it would get as the subject's next version.
    pub(super) async fn inherit(&self, mut new: Stored, subject: &Subject) -> Result<Stored, Unavailable> {
        let previous = self.version(subject, "latest", &[]).await?.unwrap_or_default();
        let settings = self.settings(subject).await?;
        let rule_sets = [settings.default_rule_set, previous.rule_set, settings.override_rule_set];
        new.rule_set = rule_sets.into_iter().flatten().reduce(RuleSet::merged);
        let metadata = [settings.default_metadata, previous.metadata, settings.override_metadata];
        let tags = metadata.into_iter().flatten().filter_map(|metadata| metadata.tags).flatten();
        new.metadata = Some(Metadata { tags: Some(tags.collect()) });
        Ok(new)
    }

    async fn settings(&self, subject: &Subject) -> Result<Settings, Unavailable> {
        let name = subject.spelled();
        let own = (&["config", &name][..], &[("defaultToGlobal", "true")][..]);
        for (path, query) in [own, (&["config"], &[])] {
            let call = Call { method: Method::GET, path, query, body: None, refusals: SETTINGS_REFUSALS };
            if let Outcome::Done(settings) = self.http.call(&call).await? {
                return Ok(settings);
            }
        }
        Ok(Settings::default())
    }
}
