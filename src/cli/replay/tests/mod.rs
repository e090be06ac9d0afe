use super::chain::{self, Producer};
use super::ledger;
use crate::config::{Config, Overrides};

#[test]
fn a_ledger_in_the_first_format_is_read() {
    let (key, value) = include_str!("../../../../tests/formats/replay-v1.txt").trim().split_once(' ').unwrap();
    let id = ledger::decode(Some(key.as_bytes()), Some(value.as_bytes()));
    assert_eq!(id, Some(0x00c0ffee_00c0ffee_00c0ffee_00c0ffee));
    assert_eq!(ledger::decode(Some(key.as_bytes()), Some(b"2")), None);
}

#[test]
fn of_one_listeners_pipelines_only_those_that_hide_run_in_case_of_doubt() {
    let pipeline = |name: &str, on: &str, keys: &str| {
        format!("[[pipeline]]\nname = '{name}'\non = '{on}'\ntopics = ['t']\ninput.format = 'json'\n{keys}\n")
    };
    let text = [
        "kafka.bootstrap_servers = ['localhost:9092']\n".to_owned(),
        "[[listener]]\nname = 'a'\nbind = '127.0.0.1:20000'\nbroker_ports = '20001-20009'\n".to_owned(),
        "[[listener]]\nname = 'b'\nbind = '127.0.0.1:21000'\nbroker_ports = '21001-21009'\n".to_owned(),
        pipeline("earlier", "produce", "steps = [{ filter = 'n > 0' }]"),
        pipeline("own", "produce", "steps = [{ require = 'who = __principal' }]"),
        pipeline("filters", "produce", "listeners = ['a']\nsteps = [{ filter = 'n > 1' }]"),
        pipeline("hides", "produce", "listeners = ['b']\nsteps = [{ mask = { columns = ['card'] } }]"),
        pipeline("reads", "fetch", "steps = [{ filter = 'n > 2' }]"),
    ];
    let config = Config::parse(&text.concat(), "proxy.toml", &Overrides::default()).unwrap();
    let on = |listener: Option<&str>| Producer { listener: listener.map(Into::into), ..Producer::default() };
    let remaining = |name, listener| chain::remaining(&config, name, &on(listener)).ok();
    assert_eq!([remaining("own", None), remaining("own", Some("a"))], [Some(vec![1, 3]), Some(vec![1, 2])]);
    assert_eq!([remaining("own", Some("c")), remaining("reads", None)], [None, None]);
    assert!(chain::check_inputs(&config.pipelines[1], &on(None)).unwrap_err().to_string().contains("--principal"));
}
