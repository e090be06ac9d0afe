//! Writes logs to standard error, as text or JSON.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;

/// The default filter of `weir run`.
pub const SERVER_FILTER: &str = "info";

/// The default filter of the other commands, whose logs appear beside their output.
///
/// It hides the warnings about topics and leases, because the demo's topics need not survive the loss of a broker, and
/// are read the moment they are made.
pub const COMMAND_FILTER: &str = "off,weir=warn,weir::kafka::topics=error,weir::lease=error,weir::audit=off";

/// The default filter of a command whose work is an audit event.
pub const AUDITED_FILTER: &str = "off,weir=warn";

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Installs the logger and the panic hook. `WEIR_LOG` overrides `default_filter`.
pub fn init(format: LogFormat, default_filter: &str) {
    let filter = EnvFilter::try_from_env("WEIR_LOG").unwrap_or_else(|_| EnvFilter::new(default_filter));
    // The store's library logs each write, and can quote keys. weir reports its errors itself.
    let filter = filter.add_directive("lsm_tree=off".parse().expect("the directive is a constant"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    // A panic's message may quote a record.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("a task panicked at {}", panic.location().map(ToString::to_string).unwrap_or_default())
    }));
}
