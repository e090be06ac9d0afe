//! Output that several commands write.

use std::io::Write;

use crate::config::{Extensions, json_schema};

/// Prints to standard output. A broken pipe is no error, as the reader may be `head`, which stops early.
pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Returns the text of the JSON Schema of `proxy.toml`.
pub fn config_json_schema(extensions: &Extensions) -> String {
    format!("{:#}\n", json_schema::generate(extensions))
}
