//! `weir test`.

use super::*;

const HIDE: &str = "[[pipeline]]\nname = 'hide'\non = 'produce'\ntopics = ['orders']\n\
    steps = [{ require = 'amount >= 0' }, { filter = \"status <> 'TEST'\" }, { mask = { columns = ['card'], keep_last = 4 } }]\n";

/// Runs `weir test` on a config, beside `order.avsc` and these other files.
pub fn test(config: &str, files: &[(&str, &str)]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(root().join("examples/order.avsc"), folder.path().join("order.avsc")).unwrap();
    for (name, text) in [("proxy.toml", config)].iter().chain(files) {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    weir(folder.path(), &["test"])
}

pub fn passes(config: &str, files: &[(&str, &str)]) {
    let (status, report) = test(config, files);
    assert_eq!(status, 0, "{report}");
}

#[test]
fn every_example_passes_its_tests_and_its_check_also_as_windows_saves_it() {
    let windows = tempfile::tempdir().unwrap();
    copy_as_windows(&root().join("examples"), &windows.path().join("examples"));
    for example in examples() {
        let tested = weir(&example, &["test"]);
        let checked = weir(&example, &["check"]);
        assert!(tested.0 == 0 && checked.0 == 0, "{example:?}\n{}{}", tested.1, checked.1);
        assert!(example.join("README.md").exists());
        if example != root() {
            assert_eq!(weir(&windows.path().join(example.strip_prefix(root()).unwrap()), &["test"]), tested);
        }
    }
}

#[test]
fn a_failure_says_what_differs_and_what_became_of_the_rows() {
    let cases = r#"
[[test]]
name = "wrong"
pipeline = "hide"
schema_file = "order.avsc"
input = ['{"id": 1, "card": "\u001b[2J"}', '{"id": 2, "status": "TEST"}', '{"id": 3, "amount": -1}']
expect = ['{"id": 1, "card": "4111", "customer": {"emial": ""}}', '{"id": 2}']

[[test]]
name = "misspelt"
pipeline = "hide"
schema_file = "order.avsc"
input = ['{"id": 1}', '{"crad": "4111"}']
expect = []

[[test]]
name = "right"
pipeline = "hide"
input = ['null']
expect = ['null']
"#;
    let report = r#"FAILED  wrong (proxy.toml:7)
          an error came that was not expected: input row 3, pipeline hide, step 1-require: the requirement on `amount` is not met
          expected row 1 differs from what came:
            card: expected "4111", got "****"
            customer.emial: expected "", but there is no such field
          expected row 2 did not come: {"id":2}
          note: dropped: input row 2, pipeline hide, step 2-filter: the condition on `status` is not true
FAILED  misspelt (proxy.toml:14)
          input row 2: `Order` has no field `crad` (did you mean `card`?)
ok      right

1 passed, 2 failed
weir: 2 test(s) failed
"#;
    assert_eq!(test(&format!("{HIDE}{cases}"), &[]), (1, report.to_owned()));
}

#[test]
fn a_run_with_nothing_to_test_does_not_pass() {
    assert_eq!(test(HIDE, &[]).0, 2);
    assert_eq!(weir(root(), &["test", "no such name"]).0, 2);
    assert_eq!(
        weir(root(), &["test", "refunds"]),
        (0, "ok      refunds are refused\n\n1 passed, 0 failed\n".to_owned())
    );
}

#[test]
fn an_input_file_may_be_lines_or_spread_out_or_a_list() {
    let case = "[[test]]\nname = 't'\npipeline = 'hide'\nschema_file = 'order.avsc'\ninput_file = 'rows'\n\
        expect = ['{\"id\": 1}', '{\"id\": 2}']";
    let config = format!("{HIDE}{case}");
    for rows in
        ["\n{\"id\": 1}\n\n{\"id\": 2}", "{\n \"id\": 1\n}\n{\n \"id\": 2\n}\n", "[{\"id\": 1},\n {\"id\": 2}]\n"]
    {
        passes(&config, &[("rows", rows)]);
    }
    for (rows, message) in [
        ("{\"id\": 1}\n\n{\"id\": \"2\"}\n", "rows:3: it does not fit its schema: in `id`,"),
        ("{\"id\": 1}\n{id: 2}\n", "rows is not JSON: key must be a string at line 2"),
        ("\n", "rows has no rows"),
    ] {
        let (status, report) = test(&config, &[("rows", rows)]);
        assert!(status == 1 && report.contains(message), "{report}");
    }
}

#[test]
fn encryption_is_tested_with_none_of_the_deployment_s_secrets() {
    let config = r#"
        kafka.sasl = { mechanism = "PLAIN", username = "weir", password = "${UNSET}" }
        registry = { url = "https://registry.invalid", tls.ca_file = "absent.pem" }
        listener = [{ name = "inside", bind = "${UNSET}" }]
        keys.cards.vault = { url = "https://vault.invalid", key = "cards", token_file = "absent" }

        [[pipeline]]
        name = "seal"
        on = "produce"
        topics = ["orders"]
        listeners = ["inside"]
        steps = [{ encrypt = { columns = ["card"], key = "cards" } }]

        [[pipeline]]
        name = "open"
        on = "fetch"
        topics = ["orders"]
        principals = ["billing"]
        steps = [{ decrypt = { columns = ["card"], key = "cards" } }]

        [[test]]
        name = "round trip"
        pipeline = ["seal", "open"]
        principal = "billing"
        schema_file = "order.avsc"
        input = ['{"card": "4111111111111111"}']
        expect = ['{"card": "4111111111111111"}']
    "#;
    passes(config, &[]);
    let (status, report) = test(&config.replace("principal = \"billing\"", "principal = \"support\""), &[]);
    assert!(status == 1 && report.contains("card: expected") && report.contains("open does not apply"), "{report}");
}

#[test]
fn rows_carry_keys_headers_times_and_older_schemas() {
    let config = r#"
        [[pipeline]]
        name = "p"
        on = "produce"
        topics = ["orders-*"]
        input.key = "registry"
        steps = [
          { divert = { when = "header('size') = 'large'", topic = "large" } },
          { set_headers = { seen = "concat_ws(' ', __key.id, __topic, __partition, __client_id, region)", size = "NULL" } },
        ]

        [[test]]
        name = "t"
        pipeline = "p"
        topic = "orders-eu"
        schema_file = "order.avsc"
        subjects = { "orders-eu-key" = "key.avsc", "orders-eu-value" = "later.avsc" }
        input = [
          '{"id": 1, "__key": {"id": 7}, "__headers": {"size": "small", "b": {"__base64": "/w=="}}, "__timestamp": 1000, "__partition": 3, "__client_id": "till"}',
          '{"id": 2, "__headers": {"size": "large", "__value_schema_id": "from a preview"}}',
        ]
        expect = [
          '{"id": 1, "__key": {"id": 7}, "__headers": {"seen": "7 orders-eu 3 till north", "size": null, "b": {"__base64": "/w=="}}, "__timestamp": "1970-01-01T00:00:01Z"}',
          '{"id": 2, "__topic": "large", "__key": null}',
        ]
    "#;
    let record = |field: &str| format!(r#"{{"type": "record", "name": "Order", "fields": [{field}]}}"#);
    let later = record(r#"{"name": "region", "type": "string", "default": "north"}"#);
    passes(config, &[("key.avsc", &record(r#"{"name": "id", "type": "long"}"#)), ("later.avsc", &later)]);
}

#[test]
fn rows_can_be_a_nested_message_an_arrow_stream_or_a_bare_value() {
    let config = r#"
        pipeline = [
          { name = "proto", on = "produce", topics = "a", steps = [{ with_columns.twice = "price.cents * 2" }] },
          { name = "arrow", on = "produce", topics = "b", input.format = "arrow", output.format = "json" },
          { name = "bare", on = "fetch", topics = "c", steps = [{ with_columns.value = "upper(value)" }] },
        ]
        test = [
          { name = "1", pipeline = "proto", schema_file = "cart.proto", message = "shop.Cart.Line", input = '{"price": {"cents": 4}}', expect = '{"twice": 8}' },
          { name = "2", pipeline = "arrow", schema_file = "order.avsc", input = '{"id": 4, "__key": "k"}', expect = '{"id": 4, "status": "NEW", "__key": "k"}' },
          { name = "3", pipeline = "bare", schema_file = "text.avsc", input = '"abc"', expect = '{"__value": "ABC"}' },
        ]
    "#;
    let cart =
        "syntax = 'proto3'; package shop; import 'money.proto'; message Cart { message Line { Money price = 1; } }";
    let money = "syntax = 'proto3'; package shop; message Money { int64 cents = 1; }";
    passes(config, &[("cart.proto", cart), ("money.proto", money), ("text.avsc", "\"string\"")]);
}

#[test]
fn a_topology_s_bad_records_are_errors_under_every_policy() {
    for (policy, rows) in [("fail", 1), ("skip", 2), ("dead-letter", 2)] {
        let config = format!(
            r#"
            [[topology]]
            name = "t"
            on_error = "{policy}"
            dead_letter_topic = "dead"
            node = [
              {{ name = "in", source.topics = ["orders"], steps = [{{ require = "id > 0" }}] }},
              {{ name = "all", from = "in", group_by.aggregates.n = "count(*)" }},
              {{ name = "out", from = "all", sink.topic = "out" }},
            ]

            [[test]]
            name = "t"
            topology = "t"
            schema_file = "order.avsc"
            input = ['{{"id": 1}}', '{{"id": 0}}', '{{"id": 2}}']
            expect = '{{"n": {rows}}}'
            expect_errors = "node in, step 1-require"
            "#
        );
        passes(&config, &[]);
    }
}

#[test]
fn every_config_in_tests_cases_passes() {
    let folder = root().join("tests/cases");
    for config in entries(&folder).iter().filter(|path| path.extension().is_some_and(|ending| ending == "toml")) {
        let (status, report) = weir(&folder, &["test", "-c", config.to_str().unwrap()]);
        assert_eq!(status, 0, "{config:?} gives:\n{report}");
    }
}
