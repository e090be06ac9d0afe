//! The settings that the consumers of topologies share.

use crate::config::Config;
use crate::kafka::client::ClientSettings;

const DEFAULTS: [(&str, &str); 6] = [
    // A member may have a consumer for each of 16 slots.
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.max.bytes", "8388608"),
    // By default a full queue pauses fetching for a second.
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "250"),
    ("fetch.error.backoff.ms", "200"),
    ("reconnect.backoff.max.ms", "1000"),
];

#[derive(Clone, Copy)]
pub enum IsolationLevel {
    ReadCommitted,
    ReadUncommitted,
}

/// Returns the settings of a consumer that never joins its `group`, which only shows the lag.
pub fn consumer_settings(config: &Config, group: &str, isolation: IsolationLevel) -> ClientSettings {
    let isolation = match isolation {
        IsolationLevel::ReadCommitted => "read_committed",
        IsolationLevel::ReadUncommitted => "read_uncommitted",
    };
    let mut settings = ClientSettings::new(config, &DEFAULTS);
    settings.set("group.id", group).set("isolation.level", isolation).set("auto.offset.reset", "error");
    settings.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    settings.set("enable.partition.eof", "false").set("check.crcs", "true");
    settings
}
