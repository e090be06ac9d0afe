//! Parses a file and all that it imports. Imports come from the registry or from weir, never from a disk.

use std::collections::HashMap;

use base64::Engine;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::{builtin, notes};
use crate::schema::model::{Annotations, Referenced};

/// The most files in one schema. Each may see every other, so linking takes the square of this.
const MAX_FILES: usize = 1000;

const EDITIONS: &str = "it uses Protobuf editions, and weir reads only proto2 and proto3";

pub struct Loaded {
    /// The path that it is imported by. The name in a descriptor is of no use: registries call them all `default`.
    pub path: String,
    pub descriptor: FileDescriptorProto,
    pub is_text: bool,
    pub is_builtin: bool,
    /// The index of the file for each of the descriptor's dependencies.
    pub imports: Vec<usize>,
}

/// Parses a file and its imports. The file itself comes first in the result.
pub fn load(text: &str, annotations: &Annotations) -> Result<Vec<Loaded>, String> {
    let mut files = vec![parse("", text)?];
    let mut by_path = HashMap::new();
    let mut next = 0;
    while let Some(file) = files.get(next) {
        for path in file.descriptor.dependency.clone() {
            let index = *by_path.entry(path.clone()).or_insert(files.len());
            if index == MAX_FILES {
                return Err(format!("it imports over {MAX_FILES} files"));
            } else if index == files.len() {
                files.push(import(&path, annotations).map_err(|reason| format!("import `{path}`: {reason}"))?);
            }
            files[next].imports.push(index);
        }
        next += 1;
    }
    Ok(files)
}

pub fn referenced<'a>(annotations: &'a Annotations, path: &str) -> Option<&'a Referenced> {
    annotations.references.iter().rfind(|referenced| referenced.reference.name == path)
}

fn import(path: &str, annotations: &Annotations) -> Result<Loaded, String> {
    if let Some(referenced) = referenced(annotations, path) {
        return parse(path, &referenced.text);
    }
    let descriptor = match builtin::text(path) {
        Some(text) => from_text(&text)?,
        None => GoogleFileResolver::new().open_file(path).map_err(|_| "the schema has no such reference")?.into(),
    };
    Ok(Loaded { path: path.to_owned(), descriptor, is_text: false, is_builtin: true, imports: Vec::new() })
}

fn parse(path: &str, text: &str) -> Result<Loaded, String> {
    // No text that declares anything is valid base64.
    let binary = base64::engine::general_purpose::STANDARD.decode(text.trim()).ok();
    let descriptor = binary.as_deref().map_or_else(|| from_text(text), from_binary)?;
    Ok(Loaded { path: path.to_owned(), descriptor, is_text: binary.is_none(), is_builtin: false, imports: Vec::new() })
}

/// Parses `.proto` text. protox bounds how deep messages nest, and leaves the values of options unparsed.
pub fn from_text(text: &str) -> Result<FileDescriptorProto, String> {
    let names_edition = |(at, word): (usize, &str)| {
        let value = text[at + word.len()..].trim_start().strip_prefix('=');
        value.is_some_and(|value| value.trim_start().starts_with(['"', '\'']))
    };
    match File::from_source("schema", text) {
        Ok(file) => Ok(file.into()),
        Err(_) if text.match_indices("edition").any(names_edition) => Err(EDITIONS.to_owned()),
        // Only this form has the line and column.
        Err(error) => Err(format!("it is not valid Protobuf: {error:?}")),
    }
}

fn from_binary(bytes: &[u8]) -> Result<FileDescriptorProto, String> {
    let not_one = |error| format!("it is base64, but not of a Protobuf file descriptor: {error}");
    let mut descriptor = FileDescriptorProto::decode(bytes).map_err(not_one)?;
    if !matches!(descriptor.syntax(), "" | "proto2" | "proto3") {
        return Err(EDITIONS.to_owned());
    }
    notes::restore_options(bytes, &mut descriptor).map_err(not_one)?;
    Ok(descriptor)
}
