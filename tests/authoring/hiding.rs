//! Leaks that only a schema or a record can show.

use weir::testing::{Driver, Schema};
use weir::{Config, Overrides};

const ORDER: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "long"},
    {"name": "mail", "type": "string", "aliases": ["email"]},
    {"name": "note", "type": "string"},
    {"name": "customer", "type": {"type": "record", "name": "Customer", "fields": [
        {"name": "phone", "type": "string", "confluent:tags": ["PII"]},
        {"name": "country", "type": "string"}]}}]}"#;

const ROW: &str =
    r#"{"id": 1, "mail": "kim@example.org", "note": "none", "customer": {"phone": "555-0100", "country": "DE"}}"#;

fn config(toml: &str) -> Config {
    Config::parse(&format!("registry.url = 'http://r'\n{toml}"), "proxy.toml", &Overrides::default()).unwrap()
}

/// Returns what a topology writes that selects one column of a row, beside a fetch pipeline with this mask.
fn select(mask: &str, column: &str, row: &str) -> Result<Vec<String>, String> {
    let config = config(&format!(
        "[[pipeline]]\nname = 'hide'\non = 'fetch'\ntopics = 'orders'\nsteps = [{{ mask = {{ {mask} }} }}]\n\
         [[topology]]\nname = 't'\nnode = [{{ name = 'in', source.topics = 'orders' }}, \
         {{ name = 'out', from = 'in', steps = [{{ select = ['{column}'] }}], sink = {{ topic = 'out', format = 'json' }} }}]"
    ));
    let mut driver = Driver::topology(&config, "t").unwrap();
    driver.write_with("orders", &Schema::avro(ORDER).unwrap()).unwrap();
    driver.send(row).unwrap();
    driver.finish().map_err(|error| error.to_string())?;
    driver.errors().first().cloned().map_or(Ok(driver.rows("out")), Err)
}

#[test]
fn a_topology_does_not_start_on_a_column_that_is_hidden_by_tag_alias_or_wildcard() {
    for (mask, column, words) in [
        ("tags = 'PII'", "customer.phone", "the columns tagged `PII` in `customer.phone`"),
        ("tags = 'PII'", "customer", "the columns tagged `PII` in `customer`"),
        ("columns = 'email'", "mail", "`email` in `mail`"),
        ("columns = '**.phone'", "customer", "`**.phone` in `customer`"),
    ] {
        let refusal = select(mask, column, ROW).unwrap_err();
        assert!(refusal.contains(words) && refusal.contains("to its sink `out`"), "{refusal}");
        assert_eq!(select(mask, "customer.country", ROW).unwrap().len(), 1);
    }
}

#[test]
fn a_topology_stops_at_a_record_that_has_a_hidden_value_in_json_text_or_its_key() {
    assert_eq!(select("columns = '**.phone'", "note", ROW).unwrap().len(), 1);
    let in_text = ROW.replace(r#""none""#, r#""{\"phone\": \"555-0100\"}""#);
    assert!(select("columns = '**.phone'", "note", &in_text).unwrap_err().contains("`**.phone` in `note`"));

    let keyed = |key: &str| ROW.replacen('{', &format!(r#"{{"__key": "{key}", "#), 1);
    assert_eq!(select("columns = 'mail'", "id", &keyed("order-1")).unwrap().len(), 1);
    assert!(select("columns = 'mail'", "id", &keyed("kim@example.org")).unwrap_err().contains("also in `__key`"));
    assert_eq!(select("columns = 'mail', allow_clear = '__key'", "id", &keyed("kim@example.org")).unwrap().len(), 1);
}

#[test]
fn no_dead_letter_is_written_where_a_constant_turns_out_to_replace_a_column() {
    for format in ["registry", "json"] {
        let dead_letters = |column: &str| {
            let config = config(&format!(
                "[[pipeline]]\nname = 'p'\non = 'produce'\ntopics = 'orders'\ninput.format = '{format}'\n\
                 on_error = 'dead-letter'\ndead_letter_topic = 'dead'\n\
                 steps = [{{ require = '__key IS NOT NULL' }}, {{ with_columns.{column} = \"'redacted'\" }}]"
            ));
            let mut driver = Driver::pipeline(&config, "p").unwrap();
            driver.write_with("orders", &Schema::avro(ORDER).unwrap()).unwrap();
            driver.send(ROW).unwrap();
            driver.run().unwrap();
            (driver.rows("dead").len(), driver.errors().concat())
        };
        assert_eq!(dead_letters("source").0, 1);
        let (count, error) = dead_letters("mail");
        assert!(count == 0 && error.contains("would write `mail`, which it replaces"), "{error}");
    }
}
