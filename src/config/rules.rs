//! Reads the `[[rules.NAME]]` lists, and checks where pipelines run rules.

use std::sync::Arc;

use super::PipelineConfig;
use crate::document::declare::declare_table;
use crate::document::{Item, NAME_RULE, Table, is_name};
use crate::schema::rules::{CEL, CEL_FIELD, ENCRYPT, ENCRYPT_PAYLOAD, NamedRules, Rule, RuleSet};

const TYPES: [(&str, &str); 4] = words([CEL, CEL_FIELD, ENCRYPT, ENCRYPT_PAYLOAD]);
const KINDS: [(&str, &str); 2] = words(["TRANSFORM", "CONDITION"]);
const MODES: [(&str, &str); 3] = words(["WRITEREAD", "WRITE", "READ"]);

const fn words<const N: usize>(words: [&'static str; N]) -> [(&'static str, &'static str); N] {
    let mut choices = [("", ""); N];
    let mut index = 0;
    while index < N {
        choices[index] = (words[index], words[index]);
        index += 1;
    }
    choices
}

declare_table! {
    pub(super) mod rule_keys {
        /// Names the rule in errors.
        name: Text => Required("seal"),
        /// An expression on the record or on each field, or the encryption of fields or of the whole value.
        r#type: Choice(&TYPES) => Required("ENCRYPT"),
        /// Whether the expression gives a new value, or says if the record passes.
        kind: Choice(&KINDS) => Default("TRANSFORM"),
        /// Whether it runs on produce, on fetch or on both.
        mode: Choice(&MODES) => Default("WRITEREAD"),
        /// The expression in CEL. What stands before a semicolon is a guard.
        expr: Text,
        /// Picks the fields that have one of these tags themselves. By default all fields.
        tags: List(&Text),
        /// Confluent's parameters, such as "encrypt.kek.name".
        params: DottedMap(&Scalar),
        /// "ERROR" or "NONE", or one for produce and one for fetch, as in "ERROR,NONE". By default "ERROR".
        on_failure: Text,
        /// The same for a record on which the rule succeeds. By default "NONE".
        on_success: Text,
    }
}

pub(super) fn read_all(sets: Option<Item>) -> Vec<Arc<NamedRules>> {
    sets.into_iter().flat_map(Item::named_entries).map(|(name, list)| Arc::new(read_set(name, list))).collect()
}

fn read_set(name: &str, list: Item) -> NamedRules {
    list.declares("set of rules", name);
    if !is_name(name) {
        list.problem::<()>(format!("`{name}` is not a valid name for rules"), NAME_RULE);
    }
    let mut rules: Vec<Rule> = Vec::new();
    for table in list.one_or_many().into_iter().filter_map(Item::table) {
        let Some(rule) = read_rule(&table) else { continue };
        if rules.iter().any(|other| other.name == rule.name) {
            table.problem::<()>(format!("two rules are named `{}`", rule.name()), "give each its own name");
        } else if let Some(earlier) = rules.iter().find(|earlier| earlier.overrides(&rule)) {
            let message =
                format!("the rule `{}` would never run, as `{}` has the same tags", rule.name(), earlier.name());
            table.problem::<()>(message, "make one rule of them");
        }
        rules.push(rule);
    }
    let (encoding, domain) = rules.into_iter().partition(|rule| rule.is(ENCRYPT_PAYLOAD));
    let rules = RuleSet { domain_rules: Some(domain), encoding_rules: Some(encoding), ..RuleSet::default() };
    NamedRules { name: name.to_owned(), rules }
}

fn read_rule(table: &Table) -> Option<Rule> {
    let text = |key| table.get(key).and_then(Item::text);
    let param = |(name, value): (String, Item)| Some((name, value.scalar_text()?.into()));
    let rule = Rule {
        name: table.require(rule_keys::name).and_then(Item::text),
        r#type: table.require(rule_keys::r#type).and_then(|item| item.choice(&TYPES)).map(str::to_owned),
        kind: Some(table.value(rule_keys::kind, |item| item.choice(&KINDS)).to_owned()),
        mode: Some(table.value(rule_keys::mode, |item| item.choice(&MODES)).to_owned()),
        expr: text(rule_keys::expr),
        tags: table.get(rule_keys::tags).and_then(Item::texts),
        params: table.get(rule_keys::params).map(|item| item.dotted_entries().into_iter().filter_map(param).collect()),
        on_failure: text(rule_keys::on_failure),
        on_success: text(rule_keys::on_success),
        disabled: None,
    };
    rule.name.as_ref().and(rule.r#type.as_ref())?;
    match crate::rules::check(&rule) {
        Ok(()) => Some(rule),
        Err(why) => table.problem(format!("the rule `{}` cannot be run: {why}", rule.name()), "correct it"),
    }
}

/// Refuses rules behind a pipeline that may give records another schema, which need not have those rules.
pub(super) fn check_order(table: &Table, pipeline: &PipelineConfig, earlier: &[PipelineConfig]) {
    let loses_rules = |other: &&PipelineConfig| {
        other.direction == pipeline.direction
            && !other.observe
            && other.may_reshape()
            && !other.runs_rules()
            && other.shares_topics_with(pipeline)
    };
    if let Some(other) = earlier.iter().find(loses_rules).filter(|_| pipeline.runs_rules()) {
        let message = format!("{} runs rules after {} may have changed the schema", pipeline.owner(), other.owner());
        table.problem::<()>(message, "put the pipeline with the rules first");
    }
}
