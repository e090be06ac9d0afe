use super::*;
use crate::config::hiding::less_hidden;

const RULES: &str = "{ rules = true }";
const OWN_RULES: &str = "{ rules = 'cards' }";

fn cards() -> String {
    "[[rules.cards]]\nname = 'seal'\ntype = 'ENCRYPT'\ntags = ['PII']\nparams.encrypt.kek.name = 'k'\n".to_owned()
}

#[test]
fn what_the_configs_rules_encrypt_reaches_no_side_topic_in_the_clear() {
    let hidden = "the columns that rules encrypt";
    leaks(&[on_produce(DEAD_LETTERS, OWN_RULES), cards()], hidden);
    leaks(&[on_produce("", &format!("{DIVERT}, {OWN_RULES}")), cards()], hidden);
    leaks(&[on_fetch(RULES), checking("fetch", "")], hidden);
    passes(&[on_produce("", &format!("{OWN_RULES}, {DIVERT}")), checking("produce", ""), cards()]);
    passes(&[on_produce(&format!("{DEAD_LETTERS}\nallow_clear = '__rules.encrypt.cards'"), OWN_RULES), cards()]);
}

#[test]
fn the_registrys_rules_are_left_to_a_guard() {
    let config = passes(&[on_produce(DEAD_LETTERS, RULES)]);
    let guards = config.pipelines[0].input.guards.iter().filter(|guard| guard.copied_by.is_none());
    let guarded = guards.map(|guard| guard.secret.text());
    assert_eq!(Vec::from_iter(guarded), ["__rules.encrypt", "__rules.write"]);
}

#[test]
fn a_reload_that_removes_rules_hides_less() {
    let changes = less_hidden(&passes(&[on_produce("", RULES)]).dataflow(), &passes(&[]).dataflow());
    assert!(changes.iter().any(|change| change.column == "__rules.encrypt"), "{changes:?}");
}

#[test]
fn an_including_file_cannot_get_past_the_policys_rules() {
    let own = |on, steps| pipeline("mine", on, "orders", "", steps);
    let copies = "[[rules.cards]]\nname = 'r'\ntype = 'CEL_FIELD'\nexpr = 'message.card'\n";
    for (policy, including, message) in [
        (on_produce("", OWN_RULES), cards(), "the including file declares that"),
        (on_produce("", RULES), own("produce", "{ with_columns.amount = '0' }"), "get past the rules"),
        (on_fetch(RULES), own("produce", "{ drop = 'note' }"), "get past the rules"),
        (on_produce("", RULES), own("fetch", RULES), "may decrypt"),
        (on_fetch(MASK), own("produce", OWN_RULES) + copies, "could copy or change any column"),
        (on_fetch(RULES), copying(""), "policy's pipeline `reading`"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("policy.toml"), format!("registry.url = 'http://r'\n{policy}")).unwrap();
        let text = format!("include = 'policy.toml'\n{including}");
        let parsed = Config::parse(&text, folder.path().join("proxy.toml"), &Overrides::default());
        let report = parsed.err().map(|error| error.to_string()).unwrap_or_default();
        assert!(report.contains(message), "{policy}{including}\n{report}");
    }
}

#[test]
fn mistakes_in_rules_are_refused() {
    let rule = |keys: &str| format!("[[rules.cards]]\nname = 'r'\n{keys}\n");
    for (toml, message) in [
        (on_produce("", "{ rules = false }"), "does nothing"),
        (on_produce("", "{ rules = 'card' }") + &cards(), "did you mean `cards`"),
        (on_produce("", "{ rules.allow_anonymous = true }"), "decrypt for nobody"),
        (pipeline("p", "fetch", "t", "principals = 'a'", "{ rules.allow_anonymous = true }"), "anyone with none"),
        (on_produce("", "{ drop = 'a' }") + &pipeline("p", "produce", "o*", "", RULES), "may have changed the schema"),
        (cards() + &cards(), "two rules are named `seal`"),
        (cards() + &cards().replace("seal", "again"), "would never run"),
        (rule("type = 'ENCRYPT'"), "encrypt.kek.name"),
        (rule("type = 'CEL'\nexpr = 'value > 1'"), "no variable `value`"),
        (rule("type = 'CEL'\nexpr = 'true'\non_failure = 'RETRY'"), "no action RETRY"),
        (rule("type = 'JSONATA'"), "CEL_FIELD"),
    ] {
        let report = parse(&toml).err().unwrap_or_default();
        assert!(report.contains(message), "{toml}\n{report}");
    }
}
