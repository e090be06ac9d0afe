//! What lambdas, JSON functions and other dialects' names do at their edges. `tests/e2e/test_everyday_sql.py` compares
//! their values with DuckDB's.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use serde_json::{Value, json};
use weir::testing::{Driver, Schema};
use weir::{Config, Overrides};
use weir_sql::{Expression, Extent, Input, ListedFunction, Numbers, list_functions};

use super::root;

const TYPED: Numbers = Numbers { wants_exact: false, are_untyped: false };

fn config(toml: &str) -> Result<Config, String> {
    let toml = format!("registry.url = 'http://r'\n{toml}");
    Config::parse(&toml, "proxy.toml", &Overrides::default()).map_err(|report| report.to_string())
}

fn pipeline(steps: &str) -> Result<Config, String> {
    config(&format!("[[pipeline]]\nname = 'p'\non = 'produce'\ntopics = 't'\ninput.format = 'json'\nsteps = [{steps}]"))
}

/// Returns what some steps make of a JSON row with no schema.
fn run(steps: &str, row: &Value) -> Result<Vec<String>, String> {
    let mut driver = Driver::pipeline(&pipeline(steps)?, "p").unwrap();
    driver.send(&row.to_string()).unwrap();
    driver.run().unwrap();
    driver.errors().first().cloned().map_or(Ok(driver.rows("t")), Err)
}

fn compute(sql: &str, row: Value) -> Result<Value, String> {
    let rows = run(&format!("{{ with_columns.result = {sql:?} }}"), &row)?;
    Ok(serde_json::from_str::<Value>(&rows[0]).unwrap()["result"].take())
}

#[test]
fn a_key_that_items_lack_is_null_but_drops_no_record_unasked() {
    let row = json!({ "items": [{ "Price": 150 }] });
    assert_eq!(compute("array_transform(items, x -> coalesce(x.price, 0))", row.clone()), Ok(json!([0])));
    assert_eq!(compute("array_sum(array_transform(items, x -> x.price))", row.clone()), Ok(Value::Null));

    let filter = |sql: &str, row: &Value| run(&format!("{{ filter = {sql:?} }}"), row).map(|rows| rows.len());
    let any = "array_any_match(items, x -> x.price > 100)";
    assert!(filter(any, &row).unwrap_err().contains("lacks a key"));
    assert!(filter(any, &json!({})).unwrap_err().contains("no key `items`"));
    assert_eq!(filter(&format!("{any} IS TRUE"), &row), Ok(0));
    assert_eq!(filter(any, &json!({ "items": [] })), Ok(0));
    assert_eq!(filter(any, &json!({ "items": [{}, { "price": 101 }] })), Ok(1));
}

#[test]
fn json_text_keeps_its_digits_and_its_last_key() {
    let row = json!({ "doc": r#"{"a": 1, "\u0061": 0.10000000000000000000010, "half": "\ud800"}"# });
    assert_eq!(compute("doc ->> 'a'", row), Ok(json!("0.10000000000000000000010")));
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(compute("json_array_length(doc, 0)", json!({ "doc": deep })), Ok(json!(1)));
}

#[test]
fn a_value_that_cannot_be_computed_makes_a_bad_record_that_quotes_nothing() {
    let many = Vec::from_iter(0..3000);
    let row = json!({ "s": "secret(", "big": [i64::MAX, 1], "many": many, "long": "x".repeat(10_000) });
    let escaped = format!("{}s || repeat('\"', 9){}", "to_json(lower(".repeat(22), "))".repeat(22));
    for (sql, cause) in [
        ("s ->> 'a'", "not valid JSON"),
        ("'{}' ->> ('$[' || s)", "refuses its argument"),
        ("'{}' ->> long", "over 2 KiB"),
        ("regexp_extract('a', s)", "refuses its argument"),
        ("regexp_extract('a', long)", "over 2 KiB"),
        ("regexp_extract(s, 'e', 1)", "refuses its argument"),
        ("date_diff('day', s, '2026-01-01')", "cannot be converted"),
        ("timestampadd(DAY, big[1], '2026-01-01')", "overflows"),
        ("array_transform(big, x -> x + 1)", "overflows"),
        ("array_sum(array_transform(big, x -> x))", "overflows"),
        ("array_transform(many, x -> long)", "over 16 MiB"),
        ("array_transform(many, x -> repeat('x', 10000))", "over 16 MiB"),
        ("array_any_match(many, x -> array_any_match(many, y -> x = y))", "over 16 MiB"),
        (&escaped, "over 16 MiB"),
    ] {
        let error = compute(sql, row.clone()).unwrap_err();
        assert!(
            error.contains("result cannot") && error.contains(cause) && !error.contains("secret"),
            "{sql}: {error}"
        );
    }
}

#[test]
fn a_mistake_is_reported_with_the_config() {
    for (sql, words) in [
        ("yaer(t) = 1", "did you mean `year`?"),
        ("array_any_mach(a, x -> x)", "did you mean `array_any_match`?"),
        ("sum(a) > 1", "did you mean `array_sum`?"),
        ("\"json extract\"(a)", "there is no function"),
        ("mod(a) = 1", "`mod` is called as mod(a, b)"),
        ("year(DISTINCT a) = 1", "`year` is called as year(time)"),
        ("array_filter(a, (x, i) -> x > i)", "a lambda of one parameter"),
        ("array_any_match(a, x -> x >)", "Expected: an expression"),
        ("date_diff('fortnight', a, b) > 1", "a unit is year"),
        ("regexp_extract(a, '(') = ''", "regular expression is not valid"),
        ("a ->> '$.items[*].sku' = ''", "only keys and indexes"),
        ("unix_timestamp() > a", "may not decide"),
        ("array_any_match(a, x -> x > random())", "may not decide"),
    ] {
        let report = pipeline(&format!("{{ filter = {sql:?} }}")).expect_err(sql);
        assert!(report.contains(words), "{report}");
    }
}

#[test]
fn a_long_chain_behind_an_arrow_is_refused() {
    for link in [" || s", " ->> 'a'"] {
        let error = Expression::parse(&format!("doc -> 'a'{}", link.repeat(49_000))).unwrap_err();
        assert!(error.to_string().contains("operations deep"), "{error}");
    }
}

#[test]
fn a_lambda_that_does_not_fit_its_list_does_not_plan() {
    let list = [(DataType::new_list(DataType::Utf8, false), 0)];
    for (sql, words) in [
        ("array_filter(a, x -> upper(x))", "must be a condition"),
        ("array_any_match(a, x -> 'text' ~ x)", "cannot come from a lambda"),
        ("array_transform([9223372036854775807], x -> x + 1)", "overflows"),
    ] {
        let error = Expression::parse(sql).unwrap().compile(&list, TYPED).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_row_has_the_same_result_alone_as_among_others() {
    let lists = [Some(vec![Some(1), None, Some(3)]), None, Some(vec![]), Some(vec![Some(5)])];
    let columns: [ArrayRef; 2] = [
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        Arc::new(StringArray::from(vec![Some("[7, 8]"), Some("{}"), None, Some("[1, 2, 3, 4, 5, 6]")])),
    ];
    for sql in [
        "transform(a, x -> s ->> x)",
        "filter(a, x -> x < json_length(s))",
        "forall(a, x -> s -> x > 0)",
        "array_sum(transform(a, x -> len(filter(a, y -> y < x + len(s)))))",
        "json_array(a, json_keys(s), json_exists(s, 1), regexp_extract_all(s, '[0-9]'))",
    ] {
        let expression = Expression::parse(sql).unwrap();
        let column = |input: &Input| columns[usize::from(input.to_string() == "s")].clone();
        let inputs = Vec::from_iter(expression.inputs().iter().map(column));
        let types = Vec::from_iter(inputs.iter().map(|input| (input.data_type().clone(), 0)));
        let compiled = expression.compile(&types, TYPED).unwrap();
        let together = compiled.evaluate(&inputs, 4, &mut (1 << 20)).unwrap();
        for row in 0..4 {
            let alone =
                compiled.evaluate(&Vec::from_iter(inputs.iter().map(|input| input.slice(row, 1))), 1, &mut (1 << 20));
            assert_eq!(&alone.unwrap(), &together.slice(row, 1), "{sql}");
        }
    }
}

#[test]
fn an_expression_discloses_what_its_lambdas_and_paths_reach() {
    use Extent::{Copy, Derived, Identity};
    let cases: [(&str, &[(&str, Extent)]); 21] = [
        ("transform(items, x -> x.card)", &[("items.card", Copy)]),
        ("transform(items, x -> x)", &[("items", Copy)]),
        ("transform(items, x -> card)", &[("card", Copy)]),
        ("transform(items, card -> 1) || card", &[("card", Copy)]),
        ("transform(a, x -> transform(x.b, y -> y['c'] || x.d))", &[("a.b.c", Copy), ("a.d", Copy)]),
        ("transform(filter(items, x -> x.card = pin), x -> x.sku)", &[("items.sku", Copy)]),
        ("transform(transform(items, x -> x.owner), x -> x.card)", &[("items.owner", Copy)]),
        ("transform(split(card, ''), x -> left(x, 1))", &[("card", Copy)]),
        ("transform(range(16), i -> substr(card, i, 1))", &[("card", Copy)]),
        ("transform(cards, x -> right(x, 4))", &[]),
        ("transform(__headers, h -> h.value)", &[("__headers", Copy)]),
        ("filter(items, x -> x.flag)", &[("items", Identity)]),
        ("array_first(items, x -> x.flag)", &[("items", Copy)]),
        ("forall(items, x -> x.flag)", &[]),
        ("array_sum(transform(items, x -> x.price))", &[("items.price", Derived)]),
        ("doc -> 'a' -> 0 ->> 'b'", &[("doc.a.b", Copy)]),
        ("json_value(doc, '$.a[0].b')", &[("doc.a.b", Copy)]),
        ("doc #>> '{a,0,b}'", &[("doc.a", Copy)]),
        ("doc -> k ->> 'b'", &[("doc", Copy), ("k", Copy)]),
        ("if(len(pin) > 0, lcase(a), hex(to_json(b)))", &[("a", Copy), ("b", Copy)]),
        ("regexp_extract(card, '.*')", &[("card", Copy)]),
    ];
    for (sql, expected) in cases {
        let expression = Expression::parse(sql).unwrap();
        let found = Vec::from_iter(expression.disclosures().iter().map(|it| (it.input.to_string(), it.extent)));
        assert_eq!(Vec::from_iter(found.iter().map(|(path, extent)| (&**path, *extent))), expected, "{sql}");
    }
}

#[test]
fn a_copy_through_a_lambda_or_a_path_does_not_escape_a_mask() {
    let row = json!({ "items": [{ "sku": "a", "card": "4111" }], "doc": r#"{"sku": "a", "card": "4111"}"# });
    let masked = |column: &str, sql: &str| {
        run(&format!("{{ with_columns.{column} = {sql:?} }}, {{ mask.columns = ['items.card', 'doc.card'] }}"), &row)
    };
    for sql in ["transform(items, x -> x.card)", "filter(items, x -> true)", "doc ->> 'card'", "to_json(items)"] {
        assert!(masked("copy", sql).unwrap_err().contains("card`"), "{sql}");
    }
    for (column, sql) in
        [("skus", "transform(items, x -> x.sku)"), ("sku", "doc ->> 'sku'"), ("items", "filter(items, x -> true)")]
    {
        assert!(!masked(column, sql).unwrap()[0].contains("4111"), "{sql}");
    }
}

#[test]
fn a_topology_reads_no_hidden_column_through_a_lambda_or_a_path() {
    let schema = r#"{"type": "record", "name": "Order", "fields": [
        {"name": "doc", "type": "string", "aliases": ["body"]},
        {"name": "tagged", "type": "string", "confluent:tags": ["PII"]},
        {"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
            {"name": "sku", "type": "string"},
            {"name": "card", "type": "string", "confluent:tags": ["PII"]}]}}}]}"#;
    let doc = r#"{"sku": "a", "in": {"card": "4111"}}"#;
    let row = json!({ "doc": doc, "tagged": doc, "items": [{ "sku": "a", "card": "4111" }] });
    let sink = |mask: &str, sql: &str| {
        let config = config(&format!(
            "[[pipeline]]\nname = 'hide'\non = 'fetch'\ntopics = 'orders'\nsteps = [{{ mask = {{ {mask} }} }}]\n\
             [[topology]]\nname = 't'\nnode = [{{ name = 'in', source.topics = 'orders' }}, {{ name = 'out', from = 'in', \
             steps = [{{ with_columns.r = {sql:?} }}, {{ select = ['r'] }}], sink = {{ topic = 'out', format = 'json' }} }}]"
        ))?;
        let mut driver = Driver::topology(&config, "t").unwrap();
        driver.write_with("orders", &Schema::avro(schema).unwrap()).unwrap();
        driver.send(&row.to_string()).unwrap();
        driver.finish().map_err(|error| error.to_string())?;
        driver.errors().first().cloned().map_or(Ok(driver.rows("out").len()), Err)
    };
    for (mask, sql) in [
        ("tags = 'PII'", "transform(items, x -> x.card)"),
        ("tags = 'PII'", "tagged ->> 'sku'"),
        ("tags = 'PII'", "items -> 0 ->> 'card'"),
        ("columns = 'body'", "doc ->> 'sku'"),
        ("columns = 'doc.in.card'", "doc ->> 'in'"),
        ("columns = '**.card'", "doc ->> 'in'"),
        ("columns = '**.card'", "transform(items, x -> to_json(x))"),
    ] {
        let refusal = sink(mask, sql).expect_err(sql);
        assert!(refusal.contains("sink"), "{refusal}");
        assert_eq!(sink(mask, "transform(items, x -> x.sku)"), Ok(1), "{mask}");
    }
}

#[test]
fn aggregates_take_lambdas_and_json() {
    let config = config(
        r#"[[topology]]
        name = 't'
        [[topology.node]]
        name = 'in'
        source = { topics = 'orders', input.format = 'json' }
        [[topology.node]]
        name = 'sums'
        from = 'in'
        group_by.keys = { kind = "doc ->> 'kind'" }
        group_by.aggregates.total = """sum(CAST(array_sum(transform(a, x -> mod(x, 10))) AS BIGINT))
            FILTER (WHERE exists(a, x -> x > 10))"""
        [[topology.node]]
        name = 'out'
        from = 'sums'
        sink = { topic = 'out', format = 'json' }"#,
    );
    let mut driver = Driver::topology(&config.unwrap(), "t").unwrap();
    for items in [[11, 2], [1, 2]] {
        driver.send(&json!({ "doc": r#"{"kind": "k"}"#, "a": items }).to_string()).unwrap();
    }
    driver.finish().unwrap();
    let last: Value = serde_json::from_str(driver.rows("out").last().unwrap()).unwrap();
    assert_eq!((&last["kind"], &last["total"]), (&json!("k"), &json!(3)));
}

/// `WEIR_BLESS=1` writes the list anew.
#[test]
fn the_docs_list_every_function() {
    const MARK: &str = "<!-- The rest is generated: WEIR_BLESS=1 cargo test --test authoring the_docs_list -->\n";
    let path = root().join("docs/functions.md");
    let saved = std::fs::read_to_string(&path).unwrap();
    let mut page = format!("{}{MARK}", saved.split_once(MARK).unwrap().0);
    for topic in list_functions().chunk_by(|one, other| one.topic == other.topic) {
        page += &match topic[0].usage {
            Some(_) => format!("\n## {}\n\n| Function | Result | Other names |\n|---|---|---|\n", topic[0].topic),
            None => format!("\n## DataFusion's {}\n\n", topic[0].topic.to_lowercase()),
        };
        page.extend(topic.iter().map(line));
    }
    if std::env::var_os("WEIR_BLESS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(page == std::fs::read_to_string(path).unwrap(), "docs/functions.md is out of date; set WEIR_BLESS=1");
}

fn line(ListedFunction { names, usage, .. }: &ListedFunction) -> String {
    let others = Vec::from_iter(names[1..].iter().map(|name| format!("`{name}`"))).join(", ");
    match usage {
        Some((parameters, result)) => format!("| `{}({parameters})` | {result} | {others} |\n", names[0]),
        None if others.is_empty() => format!("- `{}`\n", names[0]),
        None => format!("- `{}`, also {others}\n", names[0]),
    }
}

#[test]
fn no_name_of_weirs_hides_one_of_datafusions() {
    let (own, built_in): (Vec<_>, Vec<_>) = list_functions().into_iter().partition(|it| it.usage.is_some());
    for name in own.iter().flat_map(|function| &function.names) {
        assert!(!built_in.iter().any(|function| function.names.contains(name)), "{name}");
    }
}
