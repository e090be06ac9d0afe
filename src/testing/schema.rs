//! The schemas that a test's rows are written with.

use std::path::Path;

use super::Error;
use crate::schema::{Annotations, Format, Parsed, Reference, Referenced};

/// An Avro schema, a `.proto` file or a JSON Schema.
#[derive(Debug, Clone)]
pub struct Schema {
    pub(super) text: String,
    pub(super) imports: Vec<Referenced>,
    pub(super) parsed: Parsed,
    /// The message indexes, for Protobuf.
    pub(super) indexes: Vec<u32>,
}

impl Schema {
    /// Parses the text of an `.avsc` file.
    pub fn avro(text: &str) -> Result<Self, Error> {
        Self::parse(Format::Avro, text, Vec::new())
    }

    /// Parses the text of a `.proto` file. Rows are its first message, unless [`Schema::message`] picks another.
    pub fn protobuf(text: &str) -> Result<Self, Error> {
        Self::parse(Format::Protobuf, text, Vec::new())
    }

    /// Parses the text of a JSON Schema.
    pub fn json(text: &str) -> Result<Self, Error> {
        Self::parse(Format::Json, text, Vec::new())
    }

    /// Reads an `.avsc` file, a `.proto` file with the files that it imports from its folder, or a JSON Schema under
    /// any other ending.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text = read(path)?;
        let parsed = match path.extension().and_then(|ending| ending.to_str()) {
            Some("avsc") => Self::avro(&text),
            Some("proto") => Self::parse(Format::Protobuf, &text, imports(&text, path.parent().unwrap_or(path))?),
            _ => Self::json(&text),
        };
        parsed.map_err(|why| Error(format!("{}: {why}", path.display())))
    }

    /// Picks a message of a `.proto` file by its full name, such as `shop.Order`.
    pub fn message(self, full_name: &str) -> Result<Self, Error> {
        let Parsed::Messages(file) = &self.parsed else {
            return Err(Error("only a .proto file has messages to pick from".to_owned()));
        };
        match file.indexes_of(full_name) {
            Some(indexes) => Ok(Self { indexes, ..self }),
            None => {
                let first = file.message(&[0]).map_err(Error)?.record_name();
                Err(Error(format!("the schema has no message `{full_name}`; give its full name, as in `{first}`")))
            }
        }
    }

    fn parse(format: Format, text: &str, imports: Vec<Referenced>) -> Result<Self, Error> {
        let annotations = Annotations { references: imports, ..Annotations::default() };
        let parsed =
            format.parse(text, &annotations).map_err(|why| Error(format!("the schema cannot be used: {why}")))?;
        let indexes = if format == Format::Protobuf { vec![0] } else { Vec::new() };
        Ok(Self { text: text.to_owned(), imports: annotations.references, parsed, indexes })
    }
}

/// Reads a file's text, without a byte order mark.
pub fn read(path: &Path) -> Result<String, Error> {
    let text =
        std::fs::read_to_string(path).map_err(|error| Error(format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads the files that a `.proto` file imports from its folder. Any other import is one that weir has built in, or the
/// parser will report it.
fn imports(text: &str, folder: &Path) -> Result<Vec<Referenced>, Error> {
    let named = |text: &str| -> Vec<String> {
        let file = protox::file::File::from_source("schema", text);
        file.map(|file| file.file_descriptor_proto().dependency.clone()).unwrap_or_default()
    };
    let mut found = Vec::<Referenced>::new();
    let mut pending = named(text);
    while let Some(name) = pending.pop() {
        if found.iter().all(|known| known.reference.name != name) && folder.join(&name).is_file() {
            let text = read(&folder.join(&name))?;
            pending.extend(named(&text));
            found.push(Referenced { reference: Reference { subject: name.clone(), name, version: 1 }, text });
        }
    }
    Ok(found)
}
