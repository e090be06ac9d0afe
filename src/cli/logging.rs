//! Logs, as text or JSON, on standard error.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;

/// The demo's topics need not survive the loss of a broker, and are read the moment they are made.
const BESIDE_OUTPUT: &str = "off,weir=warn,weir::kafka::topics=error,weir::lease=error,weir::audit=off";

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn init(format: LogFormat, is_serving: bool) {
    let default_level = if is_serving { "info" } else { BESIDE_OUTPUT };
    let filter = EnvFilter::try_from_env("WEIR_LOG").unwrap_or_else(|_| EnvFilter::new(default_level));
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
