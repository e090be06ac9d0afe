//! `format=serialized`: a Protobuf schema as the base64 of its descriptor, the only form that Python reads.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto};
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::{Compiler, Error};

/// The name that Confluent gives the file.
const ROOT: &str = "default";

/// The text of each file, by its import path.
struct Files(BTreeMap<String, String>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        let Some(text) = self.0.get(name) else { return GoogleFileResolver::new().open_file(name) };
        match decoded(text) {
            Some(file) => Ok(File::from_file_descriptor_proto(FileDescriptorProto { name: Some(name.into()), ..file })),
            None => File::from_source(name, text),
        }
    }
}

pub fn serialized(text: &str, mut imports: BTreeMap<String, String>) -> Option<String> {
    if decoded(text).is_some() {
        return Some(text.to_owned());
    }
    imports.insert(ROOT.to_owned(), text.to_owned());
    let mut file = match Compiler::with_file_resolver(Files(imports)).open_file(ROOT) {
        Ok(compiler) => compiler.file_descriptor_set().file.pop()?,
        // protox lacks `confluent/` and `google/type/`. Readers have those, and resolve the names themselves.
        Err(error) if error.is_file_not_found() => {
            FileDescriptorProto { source_code_info: None, ..File::from_source(ROOT, text).ok()?.into() }
        }
        Err(_) => return None,
    };
    for message in &mut file.message_type {
        put_map_entries_last(message, text);
    }
    Some(BASE64_STANDARD.encode(file.encode_to_vec()))
}

fn decoded(text: &str) -> Option<FileDescriptorProto> {
    FileDescriptorProto::decode(&*BASE64_STANDARD.decode(text).ok()?).ok()
}

/// Moves the generated map entry messages to the end, as message indexes count only the messages that the text writes
/// out.
fn put_map_entries_last(message: &mut DescriptorProto, text: &str) {
    message.nested_type.sort_by_cached_key(|nested| {
        let is_entry = nested.options.as_ref().is_some_and(|options| options.map_entry());
        is_entry && !text.contains(&format!("message {} ", nested.name()))
    });
    for nested in &mut message.nested_type {
        put_map_entries_last(nested, text);
    }
}
