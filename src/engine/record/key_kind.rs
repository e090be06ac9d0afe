//! The encodings of a key that has fields.

use crate::framing::Indexes;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum KeyKind {
    /// A key that names its schema, with that schema's serial and the key's message indexes.
    Prefixed(u64, Indexes),
    Json,
    /// Kafka Connect's `{"schema": …, "payload": …}`, with the serial of that schema if it can be used.
    ConnectJson(Option<u64>),
}
