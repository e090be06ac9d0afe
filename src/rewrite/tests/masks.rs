//! The step `mask` on values.

use super::*;

fn people() -> Schemas {
    let email = json!({ "name": "email", "type": ["null", "string"], "confluent:tags": ["PII"] });
    let contact = record("Contact", &[email, field("age", json!("int"))]);
    Schemas::of(&[json!([
        field("card", json!("string")),
        field("owner", contact),
        field("friends", json!({ "type": "array", "items": "Contact" }))
    ])])
}

fn person(card: &str, email: Json, age: i32, friend: Json) -> Json {
    json!({ "card": card, "owner": { "email": email, "age": age }, "friends": [{ "email": friend, "age": age }, { "email": null, "age": age }] })
}

fn masked(steps: &str, card: &str) -> Json {
    people().run(steps, &[person(card, json!("ab"), 30, json!("cde"))]).remove(0)
}

#[test]
fn text_is_starred_by_character_and_short_values_whole() {
    let step = "{ mask = { columns = ['card'], keep_first = 1, keep_last = 2 } }";
    let long = "x".repeat(200);
    for (card, expected) in [
        ("411122", "4***22"),
        ("éa語bç", "é**bç"),
        ("123", "***"),
        ("", ""),
        (&long, &format!("x{}xx", "*".repeat(197))),
    ] {
        assert_eq!(masked(step, card)["card"], expected);
    }
}

#[test]
fn columns_are_picked_by_path_glob_tag_or_exception() {
    for (pick, expected) in [
        ("columns = ['friends.email']", person("41", json!("ab"), 30, json!("***"))),
        ("columns = ['*.email']", person("41", json!("**"), 30, json!("***"))),
        ("tags = ['PII'], with = 'null'", person("41", Json::Null, 30, Json::Null)),
        ("columns = ['owner', 'friends', 'owner.age'], tags = ['PII']", person("41", json!("**"), 0, json!("***"))),
        ("except = ['*.age']", person("**", json!("**"), 30, json!("***"))),
    ] {
        assert_eq!(masked(&format!("{{ mask = {{ {pick} }} }}"), "41"), expected, "{pick}");
    }
}

#[test]
fn an_hmac_is_the_one_of_rfc_4231() {
    let card = masked("{ mask = { columns = ['card'], with = 'hmac', key = 'Jefe' } }", "what do ya want for nothing?");
    assert_eq!(card["card"], "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
}

#[test]
fn a_mask_that_finds_nothing_fails_unless_it_is_optional() {
    for pick in ["columns = ['card', 'owner.mail']", "columns = ['*r.mail']", "tags = ['PII', 'SECRET']"] {
        let outcome = masked(&format!("{{ mask = {{ {pick} }} }}"), "41");
        assert!(
            outcome.as_str().is_some_and(|message| message.starts_with("the schema has no column or tag")),
            "{pick}: {outcome}"
        );
    }
    // `card` could hold JSON text with that key.
    assert_eq!(
        masked("{ mask = { columns = ['*.mail'] } }", "41"),
        "*.mail cannot be masked: the value has no `*.mail` (optional = true allows that)"
    );
    assert_eq!(masked("{ mask = { columns = ['card', 'pin'], optional = true } }", "41")["card"], "**");
    assert_eq!(
        masked("{ mask = { columns = ['card'], with = 'null' } }", "41"),
        "`card` cannot be masked with null, as its type has no null"
    );
}

#[test]
fn steps_that_touch_the_same_bytes_run_one_after_the_other() {
    let steps = r#"{ mask = { tags = ['PII'], keep_last = 1 } }, { filter = "friends[1].email = '**e'" },
        { with_columns = { card = "owner.email || card" } }, { mask = { columns = ['card', 'owner'], keep_first = 2 } }"#;
    let mut expected = person("*b**", json!("**"), 30, json!("**e"));
    expected["owner"]["age"] = json!(0);
    assert_eq!(masked(steps, "41"), expected);
}

#[test]
fn nothing_passes_a_mask_unread() {
    let schemas = numbered();
    let good = number(&numbered(), 1);
    let values = [
        [&good[..], b"4111"].concat(),
        b"{\"card\": 4111}".to_vec(),
        Vec::new(),
        vec![0, 0, 0, 0, 9, 2],
        vec![0, 0, 0, 0, 1, 2, 2, 0xff],
    ];
    let reasons = ["bytes follow", "does not start with", "does not start with", "does not know", "not UTF-8"];
    for (outcome, reason) in schemas.run_encoded("{ mask = { columns = ['card'] } }", &values).iter().zip(reasons) {
        assert!(outcome.as_str().is_some_and(|message| message.contains(reason)), "{outcome}");
    }
}

#[test]
fn a_schema_named_in_a_header_is_followed() {
    let schemas = numbered();
    let chain = chain("steps = [{ mask = { columns = ['card'] } }]");
    // The datum starts with a zero, as a schema prefix does.
    let datum = number(&schemas, 0).split_off(5);
    let name = &b"__value_schema_id"[..];
    let run = |headers: &[Header]| {
        let headers = encode_headers(headers);
        let record = Record { value: Some(&datum), headers: Headers::parse(&headers).unwrap(), ..Record::default() };
        values_of(schemas.rewrite(&chain, batch_of_records(vec![record]), Mode::Produce).batch.as_ref())
    };
    assert_eq!(run(&[(name, Some(&[1; 17]))]), [(0, Some(b"\x00\x08****".to_vec()))]);
    assert_eq!(run(&[(name, Some(&[0, 0, 0, 0, 1]))]), [(0, Some(b"\x00\x08****".to_vec()))]);
    assert_eq!(run(&[(name, Some(&[0, 0, 0, 0, 1])), (name, Some(&[0, 0, 0, 0, 2]))]), []);
}
