//! SQL expressions in `filter`, `with_columns` and `set_headers`.

use super::*;

fn shop() -> Schemas {
    let user = record(
        "User",
        &[field("email", json!("string")), field("tags", json!({ "type": "array", "items": "string" }))],
    );
    Schemas::of(&[json!([
        field("orderId", json!("long")),
        field("qty", json!(["null", "int"])),
        field("price", json!("double")),
        field("status", json!({ "type": "enum", "name": "Status", "symbols": ["NEW", "TEST"] })),
        field("user", json!(["null", user])),
        field("items", json!({ "type": "array", "items": record("Item", &[field("sku", json!("string"))]) })),
        field("labels", json!({ "type": "map", "values": "string" })),
        field("either", json!(["long", "string"])),
    ])])
}

fn order(changes: Json) -> Json {
    let mut order = json!({
        "orderId": 1, "qty": 2, "price": 10.5, "status": "NEW", "user": { "email": "A@x.org", "tags": ["vip"] },
        "items": [{ "sku": "a" }, { "sku": "b" }], "labels": { "colour": "red" }, "either": "text",
    });
    order.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    order
}

#[test]
fn filters_read_every_kind_of_column() {
    let other = json!({ "orderId": 2, "qty": null, "price": 0.5, "status": "TEST", "user": null, "items": [], "labels": {}, "either": 5 });
    for condition in [
        "orderId = 1",
        "qty > 0",
        "price * 1.19 > 12",
        "status <> 'TEST'",
        "LOWER(user.email) LIKE 'a@%'",
        "user IS NOT NULL",
        "user.tags[1] = 'vip'",
        "array_has(user.tags, 'vip')",
        "items[2].sku = 'b'",
        "cardinality(items) > 0",
        "labels['colour'] = 'red'",
        "labels.colour = 'red'",
        "either.string = 'text'",
        "coalesce(qty, 0) BETWEEN 1 AND 3",
        "__offset = 0 AND __partition = 3 AND __topic = 'orders' AND __principal = 'alice' AND __client_id = 'till-1'",
        "orderId = 1 AND __timestamp > '2023-01-01' AND __key IS NULL AND header('x') IS NULL AND cardinality(__headers) = 0",
    ] {
        let outcomes = shop().run(&format!("{{ filter = \"{condition}\" }}"), &[order(json!({})), other.clone()]);
        assert_eq!(outcomes, [order(json!({})), Json::Null], "{condition}");
    }
}

#[test]
fn each_expression_sees_its_steps_input_and_later_steps_see_its_output() {
    let steps = r#"{ with_columns = { orderId = "qty", qty = "orderId", user.email = "lower(user.email)", status = "'TEST'" } },
        { filter = "user.email = 'a@x.org' OR user IS NULL" }, { with_columns = { orderId = "orderId * 100" } }"#;
    let changed =
        json!({ "orderId": 200, "qty": 1, "status": "TEST", "user": { "email": "a@x.org", "tags": ["vip"] } });
    let without_user = json!({ "orderId": 200, "qty": 1, "status": "TEST", "user": null });
    assert_eq!(
        shop().run(steps, &[order(json!({})), order(json!({ "user": null }))]),
        [order(changed), order(without_user)]
    );
}

#[test]
fn whole_arrays_can_be_replaced() {
    let outcomes = shop()
        .run(r#"{ with_columns = { "user.tags" = "['x', user.email]", items = "items[1:1]" } }"#, &[order(json!({}))]);
    assert_eq!(
        outcomes,
        [order(json!({ "user": { "email": "A@x.org", "tags": ["x", "A@x.org"] }, "items": [{ "sku": "a" }] }))]
    );
}

#[test]
fn a_failing_row_is_one_bad_record_and_its_message_has_no_value() {
    let rows: Vec<_> = [5, 0, 4, 0, 0, 200].map(|qty| order(json!({ "qty": qty }))).into();
    let bad = json!("the condition cannot be computed: division by zero");
    assert_eq!(
        shop().run("{ filter = '100 / qty > 1' }", &rows),
        [rows[0].clone(), bad.clone(), rows[2].clone(), bad.clone(), bad, Json::Null]
    );
    let outcomes = shop().run("{ filter = 'CAST(user.email AS INT) > 1' }", &rows[..1]);
    assert_eq!(outcomes, ["the condition cannot be computed: a value cannot be converted"]);
}

#[test]
fn numbers_are_right_or_refused() {
    for (assignment, row, expected) in [
        ("orderId = 'orderId + 1'", json!({ "orderId": i64::MAX }), "overflows"),
        ("orderId = 'orderId * 2'", json!({ "orderId": i64::MAX }), "overflows"),
        ("orderId = '-orderId'", json!({ "orderId": i64::MIN }), "overflows"),
        ("orderId = 'abs(orderId)'", json!({ "orderId": i64::MIN }), "cannot be computed"),
        ("orderId = '9223372036854775807 + 1'", json!({}), "overflows"),
        ("qty = 'orderId'", json!({ "orderId": 1_i64 << 31 }), "does not fit"),
        ("orderId = 'price'", json!({}), "does not fit"),
        ("orderId = 'qty'", json!({ "qty": null }), "not nullable"),
        ("status = 'user.email'", json!({}), "not one of the enum's symbols"),
    ] {
        let outcome = shop().run(&format!("{{ with_columns = {{ {assignment} }} }}"), &[order(row)]).remove(0);
        assert!(outcome.as_str().is_some_and(|message| message.contains(expected)), "{assignment}: {outcome}");
    }
    assert_eq!(
        shop().run("{ with_columns = { orderId = 'price * 2' } }", &[order(json!({}))]),
        [order(json!({ "orderId": 21 }))]
    );
}

#[test]
fn decimals_stay_exact() {
    let money = json!({ "type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2 });
    let schemas = Schemas::of(&[json!([field("net", money), field("rate", json!("double"))])]);
    let prefixed = |cents: i64| {
        let bytes = cents.to_be_bytes();
        let digits = &bytes[(cents.leading_zeros() as usize - 1) / 8..];
        [&[0, 0, 0, 0, 1, digits.len() as u8 * 2], digits, &1e30_f64.to_le_bytes()].concat()
    };
    let run = |expression: &str, cents| {
        schemas.run_encoded(&format!("{{ with_columns = {{ net = '{expression}' }} }}"), &[prefixed(cents)]).remove(0)
    };
    // These have more digits than a float holds.
    assert_eq!(run("net * 1.1", 900_719_925_474_099_310), schemas.decode(&prefixed(990_791_918_021_509_241)));
    assert_eq!(run("round(net * 1.19, 2)", 1001), schemas.decode(&prefixed(1191)));
    assert_eq!(run("net * 1.19", 1001), "the new value of net does not fit its type, Decimal128(20, 2)");
    // A decimal literal must not drag a float column into a decimal that it overflows.
    assert_eq!(run("CASE WHEN rate > 0.5 AND net > 0.5 THEN net END", 1001), schemas.decode(&prefixed(1001)));
}

#[test]
fn the_clock_is_read_for_each_batch() {
    let schemas = Schemas::of(&[json!([field("at", json!({ "type": "long", "logicalType": "timestamp-millis" }))])]);
    assert_eq!(
        schemas.run("{ with_columns = { at = 'now()' } }", &[json!({ "at": 0 })]),
        [json!({ "at": 1_800_000_000_123_i64 })]
    );
}

#[test]
fn headers_are_set_removed_and_otherwise_kept_in_order() {
    let schemas = numbered();
    let value = number(&schemas, 7);
    let before = encode_headers(&[(b"a", Some(b"1")), (b"n", None), (b"a", Some(b"2")), (b"gone", Some(b""))]);
    let batch = batch_of_records(vec![Record {
        value: Some(&value),
        headers: Headers::parse(&before).unwrap(),
        ..Record::default()
    }]);
    let chain = chain(
        r#"steps = [{ set_headers = { n = "n", gone = "NULL", last = "header('a')" } }, { filter = "header('n') = '7'" }]"#,
    );
    let after = encode_headers(&[(b"a", Some(b"1")), (b"a", Some(b"2")), (b"n", Some(b"7")), (b"last", Some(b"2"))]);
    let kept = schemas.rewrite(&chain, batch, Mode::Produce).batch;
    assert_eq!(map_records(kept.as_ref(), |_, record| record.headers == Headers::parse(&after).unwrap()), [true]);
}

#[test]
fn integers_and_casts_do_not_pass_through_floats() {
    let large = order(json!({ "orderId": 9_007_199_254_740_993_i64 }));
    for step in [
        "with_columns = { orderId = 'orderId * 1.0' }",
        "filter = 'CAST(orderId AS DECIMAL(30, 0)) * 1.0 > 9007199254740992'",
    ] {
        assert_eq!(
            shop().run(&format!("{{ {step} }}"), std::slice::from_ref(&large)),
            std::slice::from_ref(&large),
            "{step}"
        );
    }
}

#[test]
fn a_literal_never_reaches_a_message() {
    let outcome = shop().run(r#"{ filter = "orderId <> 'hunter2'" }"#, &[order(json!({}))]).remove(0);
    assert!(outcome.as_str().is_some_and(|message| !message.contains("hunter2")), "{outcome}");
}

#[test]
fn a_number_beside_a_null_member_must_still_fit() {
    let price = record("Price", &[field("amount", json!("long")), field("note", json!(["null", "string"]))]);
    let schemas = Schemas::of(&[json!([field("price", price)])]);
    let row = |amount| json!({ "price": { "amount": amount, "note": null } });
    let step = "{ with_columns.price = \"named_struct('amount', price.amount / 2.0, 'note', NULL)\" }";
    let outcomes = schemas.run(step, &[row(20), row(21)]);
    assert!(outcomes[0] == row(10) && outcomes[1].to_string().contains("does not fit"), "{outcomes:?}");
}

fn chained(count: usize, operator: &str, term: impl Fn(usize) -> String) -> String {
    Vec::from_iter((1..=count).map(term)).join(operator)
}

#[test]
fn long_expressions_work_on_a_small_stack() {
    let kept = order(json!({ "orderId": 999 }));
    let dropped = order(json!({ "orderId": 5000 }));
    for condition in [
        chained(1000, " OR ", |n| format!("orderId = {n}")),
        chained(1000, " OR ", |n| format!("(orderId = {n} AND user.email LIKE 'A%')")),
        chained(1000, " AND ", |n| format!("orderId <> {}", 4500 + n)),
        format!("orderId IN ({})", chained(4000, ", ", |n| n.to_string())),
        format!("CASE {} END", chained(1000, " ", |n| format!("WHEN orderId = {n} THEN true"))),
        format!("{} < 1000000", chained(250, " + ", |_| "orderId".to_owned())),
    ] {
        let outcomes = shop().run(&format!("{{ filter = \"{condition}\" }}"), &[kept.clone(), dropped.clone()]);
        assert_eq!(outcomes, [kept.clone(), Json::Null], "{}", &condition[..60]);
    }
}

#[test]
fn an_expression_beyond_the_limits_is_refused() {
    for (sql, reason) in [
        (chained(300, " + ", |_| "a".to_owned()), "over 256 operations deep"),
        (chained(49_000, " + ", |_| "a".to_owned()), "over 256 operations deep"),
        (chained(49_000, " + ", |_| "a".to_owned()) + " +", "Expected: an expression"),
        (chained(30_000, " OR ", |n| format!("a = {n}")), "over 100000 words"),
        ("coalesce(".repeat(22) + "a" + &", b)".repeat(22), "read an operand twice"),
        (format!("CAST(a AS INT{})", "[]".repeat(3000)), "over 32 brackets"),
        ("(".repeat(5000) + "a" + &")".repeat(5000), "limit"),
    ] {
        let error = weir_sql::Expression::parse(&sql).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn only_the_record_whose_function_result_is_too_large_is_bad() {
    let small = order(json!({ "qty": 3 }));
    let large = order(json!({ "qty": 2_000_000_000 }));
    for call in [
        "length(repeat('*', qty))",
        "length(lpad(status, qty))",
        "length(rpad(status, qty, 'é'))",
        "cardinality(array_repeat(user, qty))",
        "cardinality(array_resize(user.tags, qty))",
        "cardinality(range(qty))",
        "cardinality(generate_series(1, qty))",
        "cardinality(range(TIMESTAMP '2026-01-01', to_timestamp(1767225600 + qty), INTERVAL '1 second'))",
        "length(replace(repeat('a', qty / 200000 + 1), 'a', repeat('b', qty / 200000 + 1)))",
        "length(regexp_replace(repeat('a', qty / 200000 + 1), 'a', repeat('b', qty / 200000 + 1), 'g'))",
        "length(array_to_string(range(qty / 200000 + 1), repeat(',', qty / 200000)))",
    ] {
        let outcomes =
            shop().run(&format!("{{ filter = \"{call} > 0\" }}"), &[small.clone(), large.clone(), small.clone()]);
        let message = json!("the condition cannot be computed: a function's result would be over 16 MiB");
        assert_eq!(outcomes, [small.clone(), message, small.clone()], "{call}");
    }
}
