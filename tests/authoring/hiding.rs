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

/// Returns a set of rules `own`, whose transform gives the field `target` the value of an expression.
fn transform(target: &str, cel: &str) -> String {
    format!("[[rules.own]]\nname = 'fill'\ntype = 'CEL_FIELD'\nexpr = \"name == '{target}' ; {cel}\"\n")
}

fn pipeline(name: &str, on: &str, keys: &str, steps: &str) -> String {
    format!("[[pipeline]]\nname = '{name}'\non = '{on}'\ntopics = 'orders'\n{keys}\nsteps = [{steps}]\n")
}

/// Returns the row that the pipeline `p` makes of [`ROW`].
fn through_rules(toml: &str) -> Result<String, String> {
    let mut driver = Driver::pipeline(&config(toml), "p").unwrap();
    driver.write_with("orders", &Schema::avro(ORDER).unwrap()).unwrap();
    driver.send(ROW).unwrap();
    driver.run().map_err(|error| error.to_string())?;
    driver.rows("orders").pop().ok_or_else(|| driver.errors().concat())
}

#[test]
fn a_rule_cannot_copy_a_column_past_the_step_that_hides_it() {
    const RULES: &str = "{ rules = 'own' }";
    let masking = |keys: &str, mask: &str| pipeline("p", "produce", keys, &format!("{RULES}, {{ mask.{mask} }}"));
    let alone = pipeline("p", "produce", "", RULES);
    let on_fetch = pipeline("hide", "fetch", "", "{ mask.columns = 'mail' }");
    let mail = transform("note", "'to ' + message.mail");
    let phone = transform("country", "message.phone");
    let whole = "[[rules.own]]\nname = 'fill'\ntype = 'CEL'\n\
                 expr = \"{'id': message.id, 'mail': message.mail, 'note': message.mail, 'customer': message.customer}\"\n";
    let seal = "[[rules.own]]\nname = 'seal'\ntype = 'ENCRYPT'\ntags = ['PII']\n\
                params.encrypt = { kek.name = 'k', kms.type = 'local-kms', kms.key.id = 'k' }\n";
    for (toml, copy) in [
        (masking("", "columns = 'mail'") + &mail, "`mail` to `note`"),
        (masking("", "columns = 'email'") + &mail, "`mail` to `note`"),
        (masking("", "columns = 'mail'") + whole, "`mail` to `note`"),
        (masking("", "tags = 'PII'") + &phone, "`customer.phone` to `customer.country`"),
        (format!("{alone}{on_fetch}{mail}"), "`mail` to `note`"),
        (format!("{alone}{phone}{seal}"), "`customer.phone` to `customer.country`"),
    ] {
        let refusal = through_rules(&toml).unwrap_err();
        assert!(refusal.contains(&format!("the rule `fill` copies {copy}")), "{toml}\n{refusal}");
    }
    for (toml, is_shown) in [
        (masking("", "columns = ['mail', 'note']") + &mail, false),
        (masking("", "columns = 'mail'") + &transform("note", "message.mail.substring(4)"), false),
        (masking("", "columns = 'mail'") + &phone, false),
        (masking("", "tags = 'PII'") + whole, true),
        (masking("allow_clear = 'note'", "columns = 'mail'") + &mail, true),
    ] {
        assert_eq!(through_rules(&toml).unwrap().contains("kim@"), is_shown, "{toml}");
    }

    let topology = "[[topology]]\nname = 't'\nnode = [{ name = 'in', source.topics = 'orders', steps = [{ rules = 'own' }] }, \
                    { name = 'out', from = 'in', steps = [{ select = ['note'] }], sink = { topic = 'out', format = 'json' } }]\n";
    let mut driver = Driver::topology(&config(&format!("{on_fetch}{topology}{mail}")), "t").unwrap();
    driver.write_with("orders", &Schema::avro(ORDER).unwrap()).unwrap();
    driver.send(ROW).unwrap();
    assert!(driver.finish().unwrap_err().to_string().contains("the rule `fill` copies `mail` to `note`"));
}
