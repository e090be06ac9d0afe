//! `include`: how files load, and each way in which the including file might weaken them.

use std::fs;

use tempfile::TempDir;
use weir::testing::{Driver, Schema};
use weir::{Config, Overrides};

use super::weir;

const HEAD: &str = "include = ['policy/*.toml']\n";
const REGISTRY: &str = "registry.url = 'http://r'\n";
const MASK: &str = "{ mask = { columns = ['card'] } }";
const SEAL: &str = "{ encrypt = { columns = ['card'], key = 'cards' } }";
const LOGIN: &str = "kafka.sasl = { mechanism = 'PLAIN', username = 'weir', password = 'hunter2' }\n";
const RULES: &str = "{ rules = true }";
const DEAD: &str = "on_error = 'dead-letter'\ndead_letter_topic = 'dead'\n";

const ORDER: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "long"},
    {"name": "card", "type": "string", "confluent:tags": ["PII"]}]}"#;
const ROW: &str = r#"{"id": 1, "card": "4111111111111111"}"#;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn check(files: &[(&str, &str)]) -> (i32, String) {
    weir(folder(files).path(), &["check"])
}

fn load(policy: &str, own: &str) -> Result<Config, String> {
    let folder = folder(&[("policy/a.toml", &format!("{REGISTRY}{policy}")), ("proxy.toml", &format!("{HEAD}{own}"))]);
    Config::load(folder.path().join("proxy.toml"), &Overrides::default()).map_err(|error| error.to_string())
}

fn pipeline(name: &str, on: &str, topics: &str, steps: &str) -> String {
    format!("[[pipeline]]\nname = '{name}'\non = '{on}'\ntopics = '{topics}'\nsteps = [{steps}]\n")
}

fn policy(on: &str, steps: &str) -> String {
    pipeline("rule", on, "orders", steps)
}

fn own(on: &str, steps: &str) -> String {
    pipeline("mine", on, "orders", steps)
}

fn key(name: &str, digit: &str) -> String {
    format!("keys.{name}.secrets = '{}'\n", digit.repeat(64))
}

fn topology(name: &str, from: &str, to: &str) -> String {
    let sink = format!("{{ name = 'out', from = 'in', sink = {{ topic = '{to}', format = 'json' }} }}");
    format!(
        "[[topology]]\nname = '{name}'\nallow_clear = '**'\nnode = [{{ name = 'in', source.topics = '{from}' }}, {sink}]\n"
    )
}

fn driver(policy: &str, own: &str, names: &[&str]) -> Driver {
    let mut driver = Driver::pipelines(&load(policy, own).unwrap(), names).unwrap();
    driver.write_with("orders", &Schema::avro(ORDER).unwrap()).unwrap();
    driver
}

#[test]
fn files_load_by_pattern_and_then_by_name_and_each_only_once() {
    let named = |name: &str| format!("\u{feff}{}", pipeline(name, "fetch", "orders", MASK).replace('\n', "\r\n"));
    let main = format!(
        "include = ['z.toml', 'policy/*.toml', 'teams/*/rules.toml', '*.toml']\n{REGISTRY}{}",
        pipeline("own", "fetch", "orders", MASK)
    );
    let (status, report) = check(&[
        ("proxy.toml", &main),
        ("z.toml", &named("z")),
        ("policy/9.toml", &named("nine")),
        ("policy/10.toml", &named("ten")),
        ("policy/.10.toml", "an editor's copy"),
        ("policy/notes.txt", "no TOML"),
        ("teams/a/rules.toml", &named("a").replace("[[pipeline]]", "[pipeline]")),
        ("teams/README", "no folder"),
    ]);
    let files: Vec<_> =
        report.lines().filter_map(|line| line.strip_prefix("includes ")?.strip_suffix(", as policy")).collect();
    assert_eq!(files, ["z.toml", "policy/10.toml", "policy/9.toml", "teams/a/rules.toml"], "{report}");
    assert!(status == 0 && report.contains("5 pipeline(s)"), "{report}");
}

#[test]
fn a_problem_has_its_own_file_and_line_and_shows_no_secret() {
    let reports = |policy: &str, own: &str, parts: &[&str]| {
        let main = format!("{HEAD}{own}");
        let (status, report) = check(&[("proxy.toml", &main), ("policy/a.toml", REGISTRY), ("policy/b.toml", policy)]);
        assert!(status == 2 && parts.iter().all(|part| report.contains(part)), "{report}");
        assert!(!report.contains("hunter2"), "{report}");
    };
    let unknown = ["policy/b.toml:2:1: unknown key `odd`", "2 | odd = ***", "proxy.toml:2:17:"];
    reports("# é\nodd = 'hunter2'", "drain_timeout = 'soon'", &unknown);
    reports("\n\nkafka.sasl.password = \"\"\"hunter2", "[admin", &["policy/b.toml:3:", "proxy.toml:2:", "2 | [admin"]);
    reports(&policy("fetch", "{ filter = 'x >' }"), "", &["policy/b.toml:5:21: invalid SQL"]);
    reports("include = 'a.toml'", "", &["policy/b.toml:1:1: an included file cannot include others"]);
    reports(LOGIN, LOGIN, &["proxy.toml:2:7: `kafka.sasl` is already set at policy/b.toml:1"]);
    reports("namespace = 'a'", "namespace = 'b'", &["proxy.toml:2:1: `namespace` is already set"]);
    reports(&policy("fetch", MASK), &policy("produce", MASK), &["proxy.toml:2:1: two pipelines are named `rule`"]);
    reports("\r\n", "", &["proxy.toml:1:12: policy/b.toml is empty"]);
}

#[test]
fn a_pattern_must_match_a_file() {
    for (pattern, message) in [
        ("none/*.toml", "matches no file"),
        ("policy/*.yaml", "matches no file"),
        ("policy/b.toml", "matches no file"),
        ("*.toml", "matches no file"),
        ("policy", "cannot read policy"),
        ("**/*.toml", "has `**`"),
        ("policy/[.toml", "is not a pattern"),
        ("${UNSET}/*.toml", "UNSET is not set"),
    ] {
        let main = format!("include = [\n'policy/a.toml',\n'{pattern}']");
        let (status, report) = check(&[("proxy.toml", &main), ("policy/a.toml", REGISTRY)]);
        assert!(status == 2 && report.starts_with("proxy.toml:3:1: ") && report.contains(message), "{report}");
    }
}

#[test]
fn paths_start_at_the_file_that_has_them_and_its_tests_run() {
    let test = format!(
        "[[test]]\nname = 'masks'\npipeline = 'rule'\nschema_file = 'order.avsc'\ninput = '{ROW}'\nexpect = '{{\"id\": 2}}'"
    );
    let steps = "{ mask = { columns = ['card'], with = 'hmac', key = '${file:mask.key}' } }";
    let rules = format!("keys.cards.files = 'cards.key'\n{}{test}", policy("produce", steps));
    let folder = folder(&[
        ("proxy.toml", &format!("{HEAD}{REGISTRY}{}", key("mine", "2"))),
        ("policy/a.toml", &rules),
        ("policy/order.avsc", ORDER),
        ("policy/mask.key", "a key that is long enough"),
        ("policy/cards.key", &"1".repeat(64)),
    ]);
    assert_eq!(weir(folder.path(), &["check"]).0, 0);
    let (status, report) = weir(folder.path(), &["test"]);
    assert!(status == 1 && report.contains("FAILED  masks (policy/a.toml:7)") && report.contains("id"), "{report}");
}

#[test]
fn with_the_flag_no_file_can_join_or_drop_the_policy() {
    let folder = folder(&[
        ("proxy.toml", "include = 'mine.toml'"),
        ("mine.toml", &topology("copy", "orders", "out")),
        ("platform/a.toml", &format!("{REGISTRY}{}", policy("fetch", MASK))),
    ]);
    let (status, report) = weir(folder.path(), &["check", "--include=platform/*.toml"]);
    assert!(status == 2 && report.contains("mine.toml:1:1: topology `copy` would read `orders` past"), "{report}");
    let (status, report) = weir(folder.path(), &["check", "--include=none/*.toml"]);
    assert!(status == 2 && report.starts_with("--include: \"none/*.toml\" matches no file"), "{report}");
}

/// Each case is valid as one file, so it is the policy that refuses it.
#[test]
fn the_including_file_cannot_weaken_the_policy() {
    let require = "{ require = 'amount > 0' }";
    let public = "{ filter = 'secret IS NOT TRUE' }";
    let set = |column: &str, sql: &str| format!("{{ with_columns = {{ {column} = \"{sql}\" }} }}");
    let open = |key: &str| format!("{{ decrypt = {{ columns = ['card'], key = '{key}' }} }}");
    let sealing = key("cards", "1") + &policy("produce", SEAL);
    let view = |name: &str, keys: &str| format!("[[view]]\nname = '{name}'\ntopic = 'orders'\n{keys}\n");
    let by_principal = policy("fetch", MASK) + "except_principals = 'billing'\n";
    let elsewhere = |steps: &str| pipeline("mine", "produce", "other", steps);
    let table = |topic: &str| format!("[[table]]\nname = 'all'\ntopic = '{topic}'\n");
    let lookup = |key: &str| format!("{{ lookup = {{ table = 'all', key = '{key}', as = 'row' }} }}");
    let cases: Vec<(String, String, &str)> = vec![
        // Undoing what it has done on produce
        (policy("produce", require), own("produce", &set("amount", "-1")), "has checked it"),
        (policy("produce", require), own("produce", "{ rename = { other = 'amount' } }"), "has checked it"),
        (policy("produce", require), own("produce", "{ select = ['id'] }"), "has checked it"),
        (
            policy("produce", "{ set_headers = { by = '__principal' } }"),
            own("produce", "{ select_headers = ['trace'] }"),
            "has set it",
        ),
        (policy("produce", MASK), own("produce", &set("card", "note")), "has hidden it"),
        (policy("produce", "{ select = ['id'] }"), own("produce", &set("more", "header('x')")), "has hidden it"),
        (policy("produce", "{ validate = true }"), own("produce", "{ drop = ['id'] }"), "change the schema"),
        (policy("produce", require), own("produce", "") + "output.register = 'latest'", "would convert"),
        (
            policy("produce", require) + "input.envelope = 'debezium'",
            own("produce", &set("after.amount", "-1")),
            "another input.envelope",
        ),
        // Moving a column away from a fetch pipeline
        (policy("fetch", MASK), own("produce", &set("part", "substring(card, 5, 4)")), "would carry `card`"),
        (policy("fetch", "{ drop = ['card'] }"), own("produce", &set("copy", "card")), "would carry `card`"),
        (policy("fetch", MASK), own("produce", &set("copy", "card")) + "allow_clear = 'card'", "lift no policy"),
        (policy("fetch", "{ select = ['id'] }"), own("produce", &set("id", "card")), "from `card` to `id`"),
        (policy("fetch", "{ mask.tags = 'PII' }"), own("produce", "") + "output.format = 'json'", "would convert"),
        (view("large", "steps = [{ filter = 'amount > 9' }]"), own("fetch", &set("amount", "10")), "would run before"),
        (
            policy("fetch", "{ drop = { columns = 'card', optional = true } }")
                + "input.format = ['registry', 'bytes']",
            own("produce", "") + "output.format = 'json'",
            "would convert",
        ),
        // Changing what a fetch pipeline goes by
        (policy("fetch", public), own("produce", "{ select = ['id'] }"), "change `secret` before"),
        (policy("fetch", public), own("produce", "{ rename.secret = 'private' }"), "change `secret` before"),
        (
            policy("fetch", "{ filter = \"header('class') IS NULL\" }"),
            own("produce", "{ select_headers = ['trace'] }"),
            "change `__headers.class` before",
        ),
        (
            policy("fetch", &format!("{}, {public}", set("secret", "country = 'DE'"))),
            own("produce", "{ mask.columns = 'country' }"),
            "change `country` before",
        ),
        (
            view("open", &format!("steps = [{{ rename.flag = 'secret' }}, {public}]")),
            own("produce", "{ drop = 'flag' }"),
            "change `flag` before",
        ),
        // Side doors
        (policy("fetch", MASK), own("produce", require) + DEAD + "dead_letter_raw = true", "lift no policy"),
        (by_principal.clone(), own("fetch", require) + DEAD + "allow_clear = 'card'", "lift no policy"),
        (pipeline("rule", "produce", "*", require), elsewhere(require) + DEAD, "write to `dead` past"),
        (policy("produce", require), elsewhere("{ divert = { when = 'true', topic = 'orders' } }"), "`orders` past"),
        (policy("produce", require), topology("copy", "other", "orders"), "write to `orders` past"),
        (
            policy("fetch", "{ filter = 'tenant = __principal' }"),
            topology("copy", "orders", "out"),
            "read `orders` past",
        ),
        (policy("fetch", require), table("orders"), "table `all` would read `orders` past"),
        (view("large", "read_as = 'weir'"), topology("copy", "orders", "out"), "past the policy's view"),
        (policy("produce", require) + DEAD, topology("copy", "dead", "out"), "belongs to the policy"),
        (table("consent"), topology("copy", "other", "consent"), "belongs to the policy"),
        // Tables
        (table("orders") + &policy("fetch", require), elsewhere(&lookup("id")), "would read `orders` past"),
        (policy("fetch", &lookup("id")), table("consent"), "cannot use the table `all`"),
        (policy("fetch", MASK), table("cards") + &own("produce", &lookup("card")), "from `card` to `row`"),
        (topology("copy", "a", "b").replace("topics = 'a'", "table = 'all'"), table("a"), "cannot use the table `all`"),
        // Keys
        (policy("produce", RULES), pipeline("mine", "fetch", "mirror", RULES), "may decrypt what the rules"),
        (sealing.clone(), pipeline("mine", "fetch", "mirror", &open("cards")), "only the policy may decrypt"),
        (
            "keys.cards.vault = { url = 'http://a', key = 'k', token = 't' }\n".to_owned(),
            "keys.mine.vault = { url = 'http://b', key = 'k', token = 't', timeout = '9s' }\n".to_owned(),
            "has the secret or the topic",
        ),
        (sealing.clone(), key("same", "1"), "has the secret or the topic"),
        (sealing.clone(), key("mine", "2") + "keys.mine.topic = 'weir-keys-cards'", "has the secret or the topic"),
        (sealing.clone(), key("mine", "2") + &own("fetch", &open("mine")), "may decrypt `card`"),
        (policy("produce", SEAL), key("cards", "1"), "the including file declares that"),
        (sealing.replace("'cards' }", "'cards', per = 'id' }"), "namespace = 'mine'\n".into(), "would rename"),
        (topology("copy", "a", "b"), "lease.topic = 'mine'\n".into(), "move the leases"),
        // Listeners and logins
        ("[[listener]]\n".into(), "[[listener]]\nname = 'b'\nbind = '127.0.0.1:29092'".into(), "cannot add one"),
        (
            policy("fetch", MASK) + "listeners = 'app'\n",
            "[[listener]]\n[[listener]]\nname = 'b'\nbind = '127.0.0.1:29092'".into(),
            "would not run on this listener",
        ),
        (by_principal, "[[listener]]\nprincipal_claim = 'nickname'".into(), "who a client is"),
        (LOGIN.into(), "[[listener]]\nauth = 'proxy'".into(), "lend the policy's login"),
        (LOGIN.into(), view("all", "read_as = 'weir'"), "lend the policy's login"),
        // Other schemas, or another cluster
        (
            policy("fetch", "{ mask.tags = 'PII' }"),
            elsewhere("{ drop = 'a' }") + "output.subject = 'orders-value'",
            "register",
        ),
        (
            policy("produce", "{ validate = true }"),
            own("fetch", "{ drop = 'a' }") + "output.strategy = 'topic'",
            "register",
        ),
        (String::new(), "registry.framing = 'apicurio-header'\n".into(), "cannot add `framing`"),
        (String::new(), "registry.context = '.mine'\n".into(), "cannot add `context`"),
        (LOGIN.into(), "kafka.bootstrap_servers = 'mine:1'\n".into(), "cannot add `bootstrap_servers`"),
    ];
    for (policy, own, message) in cases {
        let own = own.replace("steps = []\n", "");
        let report = load(&policy, &own).err().unwrap_or_default();
        assert!(report.contains(message), "{policy}\n{own}\n{report}");
        let as_one = Config::parse(&joined(&policy, &own), "proxy.toml", &Overrides::default());
        assert!(as_one.is_ok(), "{policy}\n{own}\n{}", as_one.unwrap_err());
    }
}

/// Returns two files as one, with the top-level keys of both before any table.
fn joined(first: &str, second: &str) -> String {
    let split = |text: &str| {
        let (keys, tables) = text.split_at(text.find("[[").unwrap_or(text.len()));
        (keys.to_owned(), tables.to_owned())
    };
    let ((first_keys, first_tables), (second_keys, second_tables)) = (split(first), split(second));
    [REGISTRY, &first_keys, &second_keys, &first_tables, &second_tables].join("\n")
}

#[test]
fn the_including_file_can_still_do_its_own_work() {
    let rules = key("cards", "1")
        + "kafka.bootstrap_servers = 'kafka:9092'\n"
        + &policy("produce", &format!("{{ require = 'amount > 0' }}, {SEAL}"))
        + &pipeline("hide", "fetch", "customers", "{ mask.tags = 'PII' }");
    let steps = "{ filter = 'amount > 5' }, { with_columns.gross = 'amount * 1.19' }, { drop = ['card'] }";
    let open = "{ decrypt = { columns = ['note'], key = 'mine' } }";
    let mine = key("mine", "2")
        + LOGIN
        + "registry.token = 'hunter2'\nnamespace = 'shop'\n[[listener]]\nauth = 'proxy'\n"
        + &own("produce", steps)
        + &pipeline("open", "fetch", "orders", open)
        + &pipeline("strict", "fetch", "customers", "{ require = 'id > 0' }")
        + DEAD
        + "[[view]]\nname = 'some'\ntopic = 'customers'\nsteps = [{ filter = 'id > 5' }]\n"
        + &topology("copy", "orders", "out").replace("'**'", "['card', 'note']");
    load(&rules, &mine).unwrap();
}

#[test]
fn a_copy_fails_its_records_if_only_their_schema_shows_that_the_policy_hides_the_column() {
    for (column, errors) in [("card", 1), ("id", 0)] {
        let copy = own("produce", &format!("{{ with_columns.copy = 'md5(CAST({column} AS VARCHAR))' }}"));
        let mut driver = driver(&policy("fetch", "{ mask.tags = 'PII' }"), &copy, &["mine"]);
        driver.send(ROW).unwrap();
        driver.finish().unwrap();
        assert_eq!((driver.errors().len(), driver.rows("orders").len()), (errors, 1 - errors));
        assert!(driver.errors().iter().all(|error| error.contains("would carry the columns tagged `PII`")));
    }
}

#[test]
fn a_change_fails_its_records_if_only_their_schema_shows_that_the_policy_needs_the_column() {
    let schema = Schema::avro(&ORDER.replace(r#""name": "card","#, r#""name": "card", "aliases": ["pan"],"#)).unwrap();
    let overwrite = "{ with_columns.card = 'CAST(id AS VARCHAR)' }";
    for (on, rule, step, errors) in [
        ("produce", "{ mask.tags = 'PII' }", overwrite, 1),
        ("produce", "{ mask.tags = 'PII' }", "{ rename.card = 'number' }", 1),
        ("produce", "{ mask.tags = 'PII' }", "{ with_columns = { id = 'id + 1', shown = 'card' } }", 0),
        ("produce", "{ drop.tags = 'PII' }", overwrite, 1),
        ("produce", "{ drop.tags = 'PII' }", "{ with_columns.next = 'id + 1' }", 0),
        ("produce", "{ mask.columns = 'pan' }", overwrite, 1),
        ("produce", "{ require = 'card IS NOT NULL' }", "{ drop.tags = 'PII' }", 1),
        ("fetch", "{ filter = 'card IS NULL' }", "{ drop.tags = 'PII' }", 1),
        ("fetch", "{ filter = 'id > 0' }", "{ drop.tags = 'PII' }", 0),
    ] {
        let config = load(&policy(on, rule), &own("produce", step)).unwrap();
        let names: &[&str] = if on == "produce" { &["rule", "mine"] } else { &["mine"] };
        let mut driver = Driver::pipelines(&config, names).unwrap();
        driver.write_with("orders", &schema).unwrap();
        driver.send(ROW).unwrap();
        driver.finish().unwrap();
        assert_eq!((driver.errors().len(), driver.rows("orders").len()), (errors, 1 - errors), "{rule} {step}");
        assert!(driver.errors().iter().all(|error| error.contains("would change `card`")), "{:?}", driver.errors());
    }
}

#[test]
fn no_later_step_disguises_a_hidden_value_in_a_header() {
    let disguise = own("fetch", "{ set_headers = { card = \"reverse(header('card'))\" } }");
    let mut driver = driver(&policy("fetch", MASK), &disguise, &["rule", "mine"]);
    let card = "4111222233334444";
    driver.send(&format!(r#"{{"id": 1, "card": "{card}", "__headers": {{"card": "{card}"}}}}"#)).unwrap();
    driver.send(ROW).unwrap();
    driver.finish().unwrap();
    assert_eq!(driver.rows("orders").len(), 1);
    assert!(matches!(driver.errors(), [error] if error.contains("is still in a header")), "{:?}", driver.errors());
}

#[test]
fn the_policy_validates_against_no_subject_that_the_including_file_names() {
    let reshape = own("fetch", "{ drop = ['card'] }") + "output.subject = 'anything'\n";
    // The driver registers its rows' schema under the subject of the first pipeline.
    let first = pipeline("first", "produce", "orders", "{ filter = 'id > 0' }") + "input.subject = 'anything'\n";
    let validate = first + &policy("produce", "{ validate = true }");
    let as_one = Config::parse(&joined(&validate, &reshape), "proxy.toml", &Overrides::default()).unwrap();
    for (config, errors) in [(as_one, 0), (load(&validate, &reshape).unwrap(), 1)] {
        let mut driver = Driver::pipelines(&config, &["first", "rule"]).unwrap();
        let other = Schema::avro(&ORDER.replace("Order", "Other")).unwrap();
        driver.write_with("orders", &other).unwrap();
        driver.register("orders-value", &Schema::avro(ORDER).unwrap()).unwrap();
        driver.send(ROW).unwrap();
        driver.finish().unwrap();
        assert_eq!(driver.errors().len(), errors, "{:?}", driver.errors());
    }
}

#[test]
fn with_glue_the_subject_that_the_policy_trusts_has_the_topics_name() {
    let glue = "registry.glue = { region = 'unused', endpoint = 'http://unused' }\n";
    let trusting = format!("{glue}{}", policy("produce", "{ validate = true }"));
    for (subject, is_refused) in [("orders", true), ("orders-value", false)] {
        let own = pipeline("mine", "fetch", "other", "{ drop = 'a' }") + &format!("output.subject = '{subject}'\n");
        let (status, report) = check(&[("policy/a.toml", &trusting), ("proxy.toml", &format!("{HEAD}{own}"))]);
        assert_eq!((status != 0, report.contains("would register schemas")), (is_refused, is_refused), "{report}");
    }
}
