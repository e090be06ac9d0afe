mod sources;

use super::*;
use crate::document::expand::expand;
use crate::engine::effects::Writes;

const EXAMPLE: &str = include_str!("../../../proxy.toml");
const PIPELINE: &str = "registry.url = 'http://r'\n[[pipeline]]\nname = 'p'\non = 'fetch'\ntopics = ['orders']\n";

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, "conf/proxy.toml", &Overrides::default()).map_err(|error| error.to_string())
}

#[test]
fn a_file_as_windows_saves_it_reads_the_same() {
    let saved = format!("\u{feff}{}\r\n", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(format!("{:?}", parse(&saved).unwrap()), format!("{:?}", parse(EXAMPLE).unwrap()));
}

#[test]
fn an_empty_file_is_no_pass_through() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}\r\n").unwrap();
    assert!(Config::load(&file, &Overrides::default()).unwrap_err().to_string().contains("the file is empty"));
}

#[test]
fn flags_win_and_paths_start_at_the_file() {
    let overrides = Overrides {
        bootstrap_servers: Some("a:1, b:2".to_owned()),
        listen: Some("0.0.0.0:5000".to_owned()),
        ..Overrides::default()
    };
    let config =
        Config::parse("kafka.bootstrap_servers = '${NOT_SET_ANYWHERE}'", "conf/proxy.toml", &overrides).unwrap();
    assert_eq!(
        (config.kafka.bootstrap_servers, config.data_dir),
        (vec!["a:1".to_owned(), "b:2".to_owned()], "conf/data".into())
    );
    let listener = &config.listeners[0];
    assert_eq!((&*listener.advertised_host, &listener.broker_ports), ("localhost", &(5001..=5064).collect()));
}

#[test]
fn what_would_be_unsafe_or_ignored_is_refused() {
    for (keys, message) in [
        ("steps = [{ encrypt = { columns = ['card'] } }]", "`key` is missing"),
        ("steps = [{ drop = { optional = true } }]", "drops nothing"),
        ("steps = [{ select = ['__key.id'] }]", "not part of the value"),
        ("steps = [{ filter = '__key.id = 1' }]", "does not decode keys"),
        ("input.format = 'json'\noutput.format = 'avro'", "JSON that has no schema"),
        ("input.format = 'arrow'\noutput.format = 'json'", "would have no offsets"),
        ("input.format = ['bytes', 'json']\noutput.format = 'json'", "list it last"),
        ("input = { format = 'json', schema_file = 'none.avsc' }\noutput.format = 'json'", "none.avsc cannot be read"),
        ("output = { format = 'json', subject = 's' }", "`subject` does nothing"),
        ("output = { format = 'avro', subject = ':.other:s' }", "cannot name its context"),
        ("on_error = 'dead-letter'\noutput.format = 'json'", "`dead_letter_topic` is missing"),
        ("dead_letter_topic = 'd'\non_error = 'dead-letter'\nsteps = [{ select = ['id'] }]", "dead_letter_raw"),
        ("steps = [{ filter = 'x', mask = { columns = ['c'] } }]", "both `filter` and `mask`"),
        ("steps = [{ filter = 'x >' }]", "invalid SQL"),
        ("steps = [{ filter = '__timestmp > 0' }]", "did you mean `__timestamp`"),
        ("steps = [{ filter = 'at < now()' }]", "may not decide"),
        ("steps = [{ with_columns = { a.b = 'random()' } }, { require = 'a.b > 0.5' }]", "may not decide"),
        (
            "steps = [{ set_headers = { r = 'random()' } }]\n[[pipeline]]\nname = 'q'\non = 'fetch'\ntopics = 'ord*'\nsteps = [{ filter = '__headers IS NULL' }]",
            "may not decide",
        ),
        ("steps = [{ divert = { when = 'x', topic = 'y' } }]", "produce only"),
        ("steps = [{ mask = { columns = [] } }]", "`columns` is empty"),
        ("steps = [{ mask = { columns = ['c'], with = 'hmac' } }]", "`key` is missing"),
        ("steps = [{ set_headers = { __value_schema_id = 'x' } }]", "how the record is decoded"),
        ("on_error = 'dead-letter'\nsteps = [{ validate = true }]", "`dead_letter_topic` is missing"),
        (
            "dead_letter_topic = 'd'\nsteps = [{ mask = { tags = ['PII'] }, on_error = 'dead-letter' }]",
            "dead_letter_raw",
        ),
        ("dead_letter_topic = 'orders'\nsteps = [{ validate = true }]", "back into it"),
        ("listeners = ['ap']\nsteps = [{ validate = true }]", "did you mean `app`"),
        ("steps = [{ validate = true }]\n[[test]]", "a test must say what it tests"),
        ("steps = [{ validate = true }]\n[limits]\nmax_request = '5 parsecs'", "write a size"),
        ("steps = [{ validate = true }]\n[[listener]]\nbind = '127.0.0.1:9180'", "needs port 9190"),
    ] {
        let report = parse(&format!("{PIPELINE}{keys}")).unwrap_err();
        assert!(report.contains(message), "{keys}: {report}");
    }
    assert!(
        parse(&format!("{}steps = [{{ validate = true }}]", PIPELINE.replace("orders", "a,b")))
            .unwrap_err()
            .contains("neither a topic")
    );
}

#[test]
fn keys_that_name_their_schemas_need_a_registry() {
    let input = "input = { format = 'json', key = 'registry' }";
    let source = format!("{{ name = 'in', source = {{ topics = 'a', {input} }} }}");
    for text in [
        format!("topology = [{{ name = 't', node = [{source}, {{ name = 'out', from = 'in', sink.topic = 'b' }}] }}]"),
        format!("table = [{{ name = 't', topic = 'a', {input} }}]"),
    ] {
        assert!(parse(&text).unwrap_err().contains("no schema registry is set"), "{text}");
        parse(&format!("{text}\nregistry.url = 'http://r'")).unwrap();
    }
}

#[test]
fn a_login_in_the_properties_is_refused_where_weir_reads_on_its_own_connections() {
    let key = format!("[keys.k]\nsecrets = '{}'\n", "ab".repeat(32));
    let with_step = |step: &str, rest: &str| format!("{PIPELINE}steps = [{{ {step} }}]\n{rest}");
    for text in [
        "[[view]]\nname = 'v'\ntopic = 't'".to_owned(),
        with_step("lookup = { table = 'u', key = 'id', as = 'x' }", "[[table]]\nname = 'u'\ntopic = 'u'"),
        with_step("encrypt = { columns = 'c', key = 'k', per = 'id' }", &key),
        with_step("decrypt = { columns = 'c', key = 'k', allow_anonymous = true }", &format!("{key}topic = 'keys'")),
    ] {
        parse(&text).unwrap();
        let report = parse(&format!("kafka.properties.'sasl.mechanism' = 'PLAIN'\n{text}")).unwrap_err();
        assert_eq!(report.matches("set tls and sasl under [kafka] instead").count(), 1, "{report}");
    }
}

#[test]
fn steps_may_be_tables_of_their_own() {
    let config = parse(&format!(
        "{PIPELINE}[[pipeline.steps]]\nname = 'tidy'\nwith_columns.customer.email = 'lower(customer.email)'"
    ))
    .unwrap();
    assert!(
        matches!(&config.pipelines[0].steps[0].effects.writes, Writes::Columns(columns) if columns[0].0 == ["customer", "email"])
    );
}

#[test]
fn variables_and_files_expand_once() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key"), "\u{feff}s3cret\r\n").unwrap();
    let expand = |text| expand(text, folder.path(), |name| (name == "SET").then(|| "${file:key}".to_owned()));
    assert_eq!(expand("a${SET}b ${UNSET:-c} ${file:key} $${SET} $1").unwrap().0, "a${file:key}b c s3cret ${SET} $1");
    assert_eq!(expand("${UNSET}").unwrap_err(), "the variable UNSET is not set");
}

#[test]
fn debug_output_holds_no_secret() {
    let text = "registry.url = 'http://u:hunter2@r'\nkafka.sasl = { mechanism = 'PLAIN', username = 'u', password = 'hunter2' }";
    assert!(!format!("{:?}", parse(text).unwrap()).contains("hunter2"));
}
