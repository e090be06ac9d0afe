//! What an expression can read of a record beside its value.

use weir_sql::Input;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Metadata {
    Key,
    /// A path into a decoded key.
    KeyField(Vec<String>),
    Timestamp,
    Topic,
    Partition,
    Offset,
    Headers,
    Principal,
    ClientId,
    Header(String),
    Now,
}

static COLUMNS: [(&str, Metadata); 8] = [
    ("__key", Metadata::Key),
    ("__timestamp", Metadata::Timestamp),
    ("__topic", Metadata::Topic),
    ("__partition", Metadata::Partition),
    ("__offset", Metadata::Offset),
    ("__headers", Metadata::Headers),
    ("__principal", Metadata::Principal),
    ("__client_id", Metadata::ClientId),
];

impl Metadata {
    /// Returns the metadata that an input reads, or `None` for a field of the value.
    pub fn of(input: &Input) -> Option<Self> {
        match input {
            Input::Header(name) => Some(Self::Header(name.clone())),
            Input::Now => Some(Self::Now),
            Input::Path(path) if path.len() > 1 && path[0] == "__key" => Some(Self::KeyField(path[1..].to_vec())),
            Input::Path(path) => COLUMNS.iter().find(|(name, _)| path[..] == [*name]).map(|(_, column)| column.clone()),
        }
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        COLUMNS.iter().map(|(name, _)| *name)
    }
}
