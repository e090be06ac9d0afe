//! The JSON Schema of `proxy.toml`.
