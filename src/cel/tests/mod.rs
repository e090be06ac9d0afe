use super::*;
use crate::codec::dynamic::{self, Datum};
use crate::schema::model::Schema;

const RECORD: &str = r#"{"id": 7, "card": "4111-SECRET", "total": 2.5, "tags": ["a", "b"], "who": {"name": "Zoë"}}"#;

/// Evaluates an expression on [`RECORD`], and returns its result as JSON.
fn evaluate(text: &str) -> std::result::Result<String, String> {
    let schema = Schema::free_form();
    let program = Program::parse(text, &[])?;
    let message = Datum { schema: &schema, bytes: RECORD.as_bytes(), max_nesting: 100 }.read().unwrap();
    let result =
        program.evaluate(&|_| Ok(message.clone()), &mut Budget::default()).map_err(|error| error.to_string())?;
    Ok(String::from_utf8(dynamic::encode(&schema, &result).unwrap()).unwrap())
}

#[test]
fn what_the_language_defines_holds() {
    for text in [
        "1 + 2 * 3 == 7 && -7 / 2 == -3 && -7 % 2 == -1 && 0x10u == 16u && 1e3 == 1000.0 && .5 < 1",
        "-9223372036854775808 < 0 && 1 == 1.0 && 2u > -1 && 1 != 'a' && null == null",
        r#"'\x41\u00e9\n' == "Aé\012" && r'\n'.size() == 2 && b'\xff'.size() == 1 && """a"b""" == 'a"b'"#,
        "[1, 2] + [3] == [1, 2, 3] && {'a': 1} == {'a': 1.0} && 2 in [1, 2] && 'a' in {'a': 1} && [4][0] == 4",
        "(1 / 0 > 0 || true) && !(1 / 0 > 0 && false) && (false ? 1 / 0 : 2) == 2",
        "message.id == 7 && message.who.name.size() == 3 && message['total'] > 2 && 'id' in message",
        "has(message.who.name) && !has(message.who.age) && !has({'a': 1}.b)",
        "message.tags.all(t, t.size() == 1) && message.tags.exists_one(t, t == 'b') && ![].exists(t, t)",
        "[1, 2, 3].filter(n, n > 1).map(n, n * 2) == [4, 6] && [1, 2].map(n, n > 1, [n].map(m, m + n)) == [[4]]",
        r"message.card.matches('^\\d{4}-') && !'٣'.matches('\\d') && 'ab'.matches('a' + 'b')",
        "'Zoë!'.substring(2, 3) == 'ë' && 'aëa'.lastIndexOf('a') == 2 && 'aëa'.indexOf('a', 1) == 2",
        "'a,b,c'.split(',', 2) == ['a', 'b,c'] && ['a', 'b'].join('-').upperAscii().replace('-', '') == 'AB'",
        "int('12') == 12 && int(-2.9) == -2 && string(1.5) == '1.5' && double(1) == 1.0 && type(1) == int",
        "timestamp('2026-01-01T00:00:00Z') + duration('1h30m') == timestamp('2026-01-01T02:30:00+01:00')",
        "timestamp(0).getDayOfWeek() == 4 && timestamp(0).getHours('+02:00') == 2 && duration('-1.5s').getMilliseconds() == -1500",
        "math.greatest(1, 2.5) == 2.5 && math.least([3, 2]) == 2 && math.abs(-1) == 1",
        "decimals.eq(decimals.add(decimal('0.1'), decimal('0.2')), decimal('0.30'))",
        "string(decimals.div(2, 3)).size() == 40 && string(decimals.div('10.00', 4)) == '2.50' && decimals.eq(decimals.mod(-7, 2), -1)",
        "[decimals.round('2.345', 2), decimals.trunc('2.9', 3), decimals.floor('-2.1')].map(d, string(d)) == ['2.35', '2.9', '-3']",
        "decimals.sign(decimals.neg(decimals.greatest(1, 2))) == -1 && math.sign(-3) == -1 && math.isFinite(math.sqrt(4))",
        "'%s: %d%% of %.2f, %x'.format(['é', 5, 1.5, b'a']) == 'é: 5% of 1.50, 61'",
        "'ann@example.com'.isEmail() && !'ann@'.isEmail() && '::1'.isIpv6() && !'a b'.isUri() // A comment.",
    ] {
        assert_eq!(evaluate(text).as_deref(), Ok("true"), "{text}");
    }
}

#[test]
fn an_error_names_its_cause_and_no_value() {
    for (text, cause) in [
        ("message.id +", "ends too early"),
        ("message.id ? 1", "ends too early"),
        ("'a", "at character 1"),
        ("massage.id", "no variable `massage`"),
        ("message.card.reverse()", "no function `reverse`"),
        ("message.card.matches('(')", "pattern"),
        ("message.card.matches(message.card + '(')", "pattern"),
        ("message.age", "no field `age`"),
        ("{'a': 1}[message.card]", "lacks a key"),
        ("int(message.card)", "a string is no int"),
        ("timestamp(message.card)", "a string is no timestamp"),
        ("message.card + 1", "does not take string and int"),
        ("message.card.substring(99)", "out of range"),
        ("9223372036854775807 + 1", "out of range"),
        ("1u - 2u", "out of range"),
        ("decimals.div(1, 0)", "divided by zero"),
        ("'%d'.format([message.card])", "do not fit"),
        ("1 % 0", "divided by zero"),
    ] {
        let error = evaluate(text).unwrap_err();
        assert!(error.contains(cause) && !error.contains("SECRET"), "{text}: {error}");
    }
}

#[test]
fn an_expression_is_bounded_in_depth_time_and_memory() {
    for deep in
        ["(".repeat(10_000), "!".repeat(10_000), "1+".repeat(10_000), "[".repeat(10_000), "message.a".repeat(300)]
    {
        assert!(evaluate(&format!("{deep}1")).unwrap_err().contains("nests too deeply"));
    }
    assert_eq!(evaluate(&format!("{}1{}", "(".repeat(40), ")".repeat(40))).as_deref(), Ok("1"));
    let nested = |start: &str, body: &str| (0..30).fold(start.to_owned(), |text, _| format!("{text}.map(x, {body})"));
    let loops = (0..8).fold("true".to_owned(), |body, _| format!("[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(x, {body})"));
    for costly in [nested("[message.card]", "x + x"), nested("[1]", "[x, x]"), format!("{loops} || true")] {
        assert_eq!(evaluate(&costly).unwrap_err(), TOO_COSTLY);
    }
}

#[test]
fn no_function_panics_on_any_arguments() {
    let values =
        ["message.card", "''", "-9223372036854775808", "9223372036854775807", "1e308", "[]", "null", "timestamp(0)"];
    for function in functions::ALL {
        for (first, second) in values.iter().flat_map(|first| values.map(|second| (*first, second))) {
            for count in (1..=4).filter(|count| function.arguments.contains(count)) {
                let text =
                    format!("type({}({})) == map", function.name, [first, second, second, first][..count].join(", "));
                assert!(!evaluate(&text).is_err_and(|error| error.contains("SECRET")), "{text}");
            }
        }
    }
}

#[test]
fn the_columns_of_an_expression_are_known() {
    let program = Program::parse("has(message.a.b) && message.c.all(x, x.d == message['e'])", &[]).unwrap();
    assert_eq!(Vec::from_iter(program.paths().iter().map(|path| path.join("."))), ["a.b", "c", ""]);
}

#[test]
fn the_columns_that_reach_a_result_whole_are_known() {
    let cases: [(&str, &[&str]); 9] = [
        ("'no. %s'.format([message.a])", &["a > "]),
        ("'no. ' + message.a.b.trim().replace('-', '')", &["a.b > "]),
        ("message.c == 1 ? message['a'][0].b : string(message.d)", &["a.b > ", "d > "]),
        ("{'a': message.a, 'b': {'c': [message.d]}, message.e: 1}", &["a > a", "d > b.c", "e > "]),
        ("{'a': message.a.filter(x, x.b).map(x, {'c': x.d.map(y, y.e + x.f)})}", &["a.d.e > a.c", "a.f > a.c"]),
        ("message.a.split('-').map(x, x + '.')", &["a > "]),
        ("message.a[message.b].c", &["a > "]),
        ("message.a.substring(12) + string(message.a.size()) + string(message.b.getFullYear())", &[]),
        ("message.a.exists(x, x == message.b)", &[]),
    ];
    for (text, expected) in cases {
        let copies = Program::parse(text, &[]).unwrap().copies();
        let found = Vec::from_iter(copies.iter().map(|it| format!("{} > {}", it.from.join("."), it.to.join("."))));
        assert_eq!(found, expected, "{text}");
    }
}
