//! Plans the rules of one mode for one schema.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::expression::Expression;
use super::selection;
use crate::codec::dynamic::{FieldSet, Site};
use crate::schema::dek::KeyParams;
use crate::schema::model::Schema;
use crate::schema::rules::{CEL, CEL_FIELD, ENCRYPT, ENCRYPT_PAYLOAD, Mode, Rule, RuleSet};

/// The rule sets that apply to a schema, and what the step allows.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub registered: Option<&'a RuleSet>,
    pub configured: Option<&'a RuleSet>,
    /// Whether the tags of a configured transform may be on no field.
    pub is_optional: bool,
    /// Whether a rule may read `now`.
    pub allows_clock: bool,
}

pub struct Contract {
    pub mode: Mode,
    pub(super) schema: Arc<Schema>,
    /// The rules on the decoded record, in the order in which they run.
    pub(super) rules: Vec<Planned>,
    /// The name and keys of each `ENCRYPT_PAYLOAD` rule, in the order of writing.
    pub(super) payload: Vec<(String, Arc<KeyParams>)>,
}

pub(super) struct Planned {
    pub name: String,
    /// Whether it is the registry's, and not the config's.
    pub is_registered: bool,
    pub tags: Vec<String>,
    pub action: Action,
    pub fails_on_success: bool,
    pub passes_on_failure: bool,
}

pub(super) enum Action {
    OnMessage(Expression),
    OnFields(Expression, FieldSet),
    Encrypt(Arc<KeyParams>, FieldSet),
}

/// Returns why weir could run a rule on no schema at all.
pub fn check(rule: &Rule) -> Result<(), String> {
    for mode in [Mode::Write, Mode::Read] {
        stops_record(&rule.on_success, mode)?;
        stops_record(&rule.on_failure, mode)?;
    }
    match rule.encrypts() {
        true if rule.is_condition() => Err("a condition cannot encrypt".to_owned()),
        true => KeyParams::of(rule).map(drop),
        false if rule.is(CEL) || rule.is(CEL_FIELD) => Expression::of(rule).map(drop),
        false => {
            Err(format!("weir has no executor for the type {}", rule.r#type.as_deref().unwrap_or("that it lacks")))
        }
    }
}

/// Returns whether an action makes the record bad, or `None` if the rule leaves that to the default.
fn stops_record(actions: &Option<String>, mode: Mode) -> Result<Option<bool>, String> {
    let actions = actions.as_deref().unwrap_or_default();
    let (on_write, on_read) = actions.split_once(',').unwrap_or((actions, actions));
    match if mode == Mode::Write { on_write.trim() } else { on_read.trim() } {
        "" => Ok(None),
        "NONE" => Ok(Some(false)),
        "ERROR" | "DLQ" => Ok(Some(true)),
        other => Err(format!("weir has no action {other}")),
    }
}

impl Contract {
    /// Plans the rules. An error names each rule that cannot be run.
    ///
    /// On writing, the config's rules come first, so that they see no ciphertext.
    pub fn new(schema: &Arc<Schema>, mode: Mode, sources: Sources) -> Result<Self, String> {
        let mut contract = Self { mode, schema: schema.clone(), rules: Vec::new(), payload: Vec::new() };
        let registered = sources.registered.map(RuleSet::all).unwrap_or_default();
        // A condition may differ in its actions, and does no harm if it runs twice.
        let is_in_registry = |rule: &Rule| {
            !rule.is_condition() && registered.iter().any(|other| other.runs_on(mode) && other.does_the_same_as(rule))
        };
        let mut problems = Vec::new();
        for (set, is_registered) in [(sources.configured, false), (sources.registered, true)] {
            let Some(set) = set else { continue };
            let encoding = set.encoding();
            for rule in set.all().into_iter().filter(|rule| rule.runs_on(mode)) {
                let added = if !is_registered && is_in_registry(rule) {
                    Ok(())
                } else if rule.is(ENCRYPT_PAYLOAD) != encoding.contains(&rule) {
                    Err("encodingRules is for ENCRYPT_PAYLOAD, and for no other type".to_owned())
                } else {
                    contract.add(rule, is_registered, sources)
                };
                problems.extend(added.err().map(|why| format!("the rule `{}` cannot be run: {why}", rule.name())));
            }
        }
        if mode == Mode::Read {
            contract.rules.reverse();
        }
        if problems.is_empty() { Ok(contract) } else { Err(problems.join("; ")) }
    }

    fn add(&mut self, rule: &Rule, is_registered: bool, sources: Sources) -> Result<(), String> {
        check(rule)?;
        let name = rule.name().to_owned();
        if rule.is(ENCRYPT_PAYLOAD) {
            self.payload.push((name, Arc::new(KeyParams::of(rule)?)));
            return Ok(());
        }
        let action = self.action(rule, sources.allows_clock)?;
        let seals = rule.is(ENCRYPT) && self.mode == Mode::Write;
        let hides = seals || rule.is(CEL_FIELD) && !rule.is_condition();
        // The config does not come with the schema, so a producer could leave its tags out.
        if !is_registered && hides && !sources.is_optional && action.fields().is_some_and(FieldSet::is_empty) {
            return Err("the schema has no field that it selects (optional = true allows that)".to_owned());
        }
        self.rules.push(Planned {
            name,
            is_registered,
            tags: rule.tags().to_vec(),
            action,
            fails_on_success: stops_record(&rule.on_success, self.mode)? == Some(true),
            // Plaintext never passes where a rule promises ciphertext.
            passes_on_failure: stops_record(&rule.on_failure, self.mode)? == Some(false) && !seals,
        });
        Ok(())
    }

    fn action(&self, rule: &Rule, allows_clock: bool) -> Result<Action, String> {
        let schema = &*self.schema;
        if !rule.is(CEL) && schema.is_free_form(schema.value_type()) {
            return Err("it works on fields, and the value has no schema that names any".to_owned());
        }
        if rule.is(ENCRYPT) {
            if let Some(field) = selection::unfit_for_ciphertext(schema, rule).filter(|_| self.mode == Mode::Write) {
                return Err(format!("`{}` has its tag, and only plain text and bytes can hold ciphertext", field.name));
            }
            return Ok(Action::Encrypt(Arc::new(KeyParams::of(rule)?), selection::encrypted(schema, rule)));
        }
        let expression = Expression::of(rule)?;
        if expression.reads_clock() && !allows_clock {
            let why = "a retry could decide otherwise, so `now` needs on_error = \"fail\", and no topology";
            return Err(why.to_owned());
        }
        if rule.is(CEL) {
            return Ok(Action::OnMessage(expression));
        }
        let fields = selection::evaluated(schema, rule, &expression);
        Ok(Action::OnFields(expression, fields))
    }

    /// Returns the contract for a reader who may not decrypt, or the name of a rule that needs the plaintext.
    pub fn without_decryption(mut self) -> Result<Self, String> {
        for (index, rule) in self.rules.iter().enumerate() {
            let mut sealed = self.rules[..index].iter().filter(|earlier| earlier.params().is_some());
            let needs_fields = sealed.any(|it| it.action.fields().is_some_and(|fields| self.touches(rule, fields)));
            if rule.params().is_none() && (needs_fields || self.has_payload()) {
                return Err(rule.name.clone());
            }
        }
        self.rules.retain(|rule| rule.params().is_none());
        self.payload.clear();
        Ok(self)
    }

    fn touches(&self, rule: &Planned, fields: &FieldSet) -> bool {
        match &rule.action {
            Action::OnMessage(expression) => selection::may_read(&self.schema, expression, fields),
            Action::OnFields(expression, own) => {
                own.overlaps(fields) || selection::may_read(&self.schema, expression, fields)
            }
            Action::Encrypt(_, own) => own.overlaps(fields),
        }
    }

    pub fn record_name(&self) -> String {
        self.schema.record_name()
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.payload.is_empty()
    }

    /// Returns whether any rule on the decoded record encrypts, decrypts or transforms.
    pub fn changes_values(&self) -> bool {
        self.rules.iter().any(|rule| rule.action.expression().is_none_or(|it| !it.is_condition))
    }

    pub fn has_payload(&self) -> bool {
        !self.payload.is_empty()
    }

    /// Returns the name and the keys of each rule that encrypts or decrypts.
    pub fn keys(&self) -> impl Iterator<Item = (&str, &Arc<KeyParams>)> {
        let of_fields = self.rules.iter().filter_map(|rule| Some((rule.name.as_str(), rule.params()?)));
        of_fields.chain(self.payload.iter().map(|(name, params)| (name.as_str(), params)))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| rule.name.as_str()).chain(self.payload.iter().map(|(name, _)| name.as_str()))
    }

    /// Returns the names of the columns that the rules read, and of those that they write.
    pub fn columns(&self) -> [BTreeSet<String>; 2] {
        const WHOLE: &str = "**";
        let mut read = BTreeSet::new();
        let mut written = BTreeSet::from_iter(self.has_payload().then(|| WHOLE.to_owned()));
        for Planned { action, .. } in &self.rules {
            let fields = action.fields().map(|fields| fields.fields(&self.schema));
            let names = fields.map_or(vec![WHOLE], |fields| fields.iter().map(|it| it.name.as_str()).collect());
            let names = names.into_iter().map(str::to_owned);
            match action.expression() {
                Some(expression) if expression.is_condition => read.extend(names.filter(|name| name != WHOLE)),
                _ => written.extend(names),
            }
            let paths = action.expression().into_iter().flat_map(Expression::paths);
            read.extend(paths.map(|path| if path.is_empty() { WHOLE.to_owned() } else { path.join(".") }));
        }
        [read, written]
    }
}

impl Planned {
    /// Returns whether a field has the rule's tags only in branches of a JSON Schema that its record does not take.
    pub fn passes_over(&self, site: &Site) -> bool {
        let applies = |tag: &String| site.field.has_own_tag(tag) && !site.absent_tags.contains(&tag.as_str());
        !site.absent_tags.is_empty() && !self.tags.is_empty() && !self.tags.iter().any(applies)
    }

    pub fn params(&self) -> Option<&Arc<KeyParams>> {
        if let Action::Encrypt(params, _) = &self.action { Some(params) } else { None }
    }
}

impl Action {
    fn fields(&self) -> Option<&FieldSet> {
        if let Self::OnFields(_, fields) | Self::Encrypt(_, fields) = self { Some(fields) } else { None }
    }

    fn expression(&self) -> Option<&Expression> {
        if let Self::OnMessage(expression) | Self::OnFields(expression, _) = self { Some(expression) } else { None }
    }
}
