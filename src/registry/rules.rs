//! A schema's rule set, from which weir learns what producers encrypt.

use serde::Deserialize;

use crate::schema::Encryption;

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

    /// Merges two rule sets. A rule of `later` replaces the one of the same name.
    pub fn merged(self, later: Self) -> Self {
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
