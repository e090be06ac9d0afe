mod changes;
mod exposure;
mod lookups;
mod own_topics;
mod pipelines;
mod renames;
mod rules;
mod topologies;
mod views;

use crate::config::{Config, Overrides};

const MASK: &str = "{ mask.columns = 'card' }";
const DEAD_LETTERS: &str = "on_error = 'dead-letter'\ndead_letter_topic = 'orders-dead'";
const DIVERT: &str = "{ divert = { when = 'amount > 9', topic = 'orders-large' } }";
const SINK: &str = "sink.topic = 'copy'";

fn pipeline(name: &str, on: &str, topics: &str, keys: &str, steps: &str) -> String {
    format!("[[pipeline]]\nname = '{name}'\non = '{on}'\ntopics = '{topics}'\n{keys}\nsteps = [{steps}]\n")
}

fn on_produce(keys: &str, steps: &str) -> String {
    pipeline("writing", "produce", "orders", keys, steps)
}

fn on_fetch(steps: &str) -> String {
    pipeline("reading", "fetch", "orders", "", steps)
}

fn checking(on: &str, keys: &str) -> String {
    pipeline("checking", on, "orders", &format!("{DEAD_LETTERS}\n{keys}"), "{ require = 'amount > 0' }")
}

/// Returns a topology with a source of orders, and a node that has the keys `node`. Unless that is a sink, one follows.
fn topology(keys: &str, node: &str) -> String {
    let sink = format!("[[topology.node]]\nname = 'out'\nfrom = 'next'\n{SINK}\n");
    format!(
        "[[topology]]\nname = 't'\n{keys}\n[[topology.node]]\nname = 'in'\nsource.topics = 'orders'\n\
         [[topology.node]]\nname = 'next'\nfrom = 'in'\n{node}\n{}",
        if node.contains("sink.") { "" } else { &sink }
    )
}

fn grouping(keys: &str, aggregate: &str) -> String {
    topology("", &format!("group_by = {{ keys.k = \"{keys}\", aggregates.n = \"{aggregate}\" }}"))
}

fn copying(steps: &str) -> String {
    topology("", &format!("steps = [{steps}]\n{SINK}"))
}

fn parse(toml: &str) -> Result<Config, String> {
    let text = format!("registry.url = 'http://r'\nkeys.k.secrets = '{}'\n{toml}", "ab".repeat(32));
    Config::parse(&text, "proxy.toml", &Overrides::default()).map_err(|error| error.to_string())
}

#[track_caller]
fn passes(parts: &[String]) -> Config {
    parse(&parts.concat()).unwrap_or_else(|report| panic!("{}\n{report}", parts.concat()))
}

#[track_caller]
fn leaks(parts: &[String], message: &str) {
    let Err(report) = parse(&parts.concat()) else { panic!("it passed:\n{}", parts.concat()) };
    assert!(report.contains(message) && report.contains("allow_clear"), "{}\n{report}", parts.concat());
}

fn matches(config: &Config, pipeline: &str, topic: &str) -> bool {
    config.pipelines.iter().find(|config| config.name == pipeline).unwrap().has_topic(topic, &config.own_topics)
}
