//! Comments, and the few options that matter to weir.
//!
//! Other options are never looked at: registries hold schemas whose options no compiler would resolve.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost_reflect::prost::DecodeError;
use prost_reflect::prost_types::uninterpreted_option::NamePart;
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto, UninterpretedOption};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use super::declared::Note;
use super::{builtin, load};

pub const FIELD_META: &str = "confluent.field_meta";
pub const MESSAGE_META: &str = "confluent.message_meta";

/// Returns a message of `descriptor.proto`, as extended by `confluent/meta.proto`.
fn known_message(name: &str) -> MessageDescriptor {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        let meta = builtin::text(builtin::META).and_then(|text| load::from_text(&text).ok());
        let mut pool = DescriptorPool::global();
        pool.add_file_descriptor_protos(meta).expect("the built-in file is valid");
        pool
    });
    POOL.get_message_by_name(name).expect("the message is built in")
}

/// Returns a file's leading comments, by the path of what they stand before.
pub fn comments(file: &FileDescriptorProto) -> HashMap<&[i32], String> {
    let tidy = |comment: &str| {
        let lines: Vec<_> = comment.lines().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect();
        lines.join("\n").trim().to_owned()
    };
    let locations = file.source_code_info.iter().flat_map(|info| &info.location);
    locations.filter_map(|location| Some((&location.path[..], tidy(location.leading_comments.as_ref()?)))).collect()
}

/// Returns whether a text imports Confluent's options and sets none. Karapace turns a descriptor into such a text.
pub fn imports_meta_without_options(text: &str) -> bool {
    let options = ["file", "message", "field", "enum", "enum_value"];
    let is_import = |line: &str| line.trim_start().starts_with("import") && line.contains(builtin::META);
    text.split([';', '\n']).any(is_import) && !options.iter().any(|owner| text.contains(&format!("{owner}_meta")))
}

/// Reads a boolean option of a file that was parsed from text.
pub fn flag(options: &[UninterpretedOption], name: &str) -> Option<bool> {
    let is_it = |parts: &[NamePart]| matches!(parts, [only] if !only.is_extension && only.name_part == name);
    options.iter().rfind(|option| is_it(&option.name))?.identifier_value().parse().ok()
}

/// Reads the option `extension`, whether it is set whole or member by member.
pub fn note(options: &[UninterpretedOption], extension: &str, comment: Option<String>) -> Result<Note, String> {
    let mut note = Note { comment, ..Note::default() };
    for option in options {
        let [first, rest @ ..] = &option.name[..] else { continue };
        if first.name_part.trim_start_matches('.') != extension {
            continue;
        }
        let text = || String::from_utf8_lossy(option.string_value()).into_owned();
        let whole = match rest.first().map(|part| part.name_part.as_str()) {
            None => option.aggregate_value().to_owned(),
            Some("params") => format!("params {{ {} }}", option.aggregate_value()),
            Some("tags") => {
                note.tags.push(text().into());
                continue;
            }
            Some("doc") => {
                note.doc = Some(text());
                continue;
            }
            Some(member) => {
                note.has_rules |= member == "rules";
                continue;
            }
        };
        // A tag that went unread would let its field pass a mask.
        let meta = DynamicMessage::parse_text_format(known_message("confluent.Meta"), &whole);
        add_meta(&meta.map_err(|error| format!("its option `{extension}` is not valid: {error}"))?, &mut note);
    }
    note.params.sort();
    Ok(note)
}

fn add_meta(meta: &DynamicMessage, note: &mut Note) {
    note.has_rules |= meta.has_field_by_name("rules");
    for (_, value) in meta.fields() {
        note.doc = value.as_str().map(str::to_owned).or(note.doc.take());
        note.tags.extend(value.as_list().into_iter().flatten().filter_map(|tag| Some(tag.as_str()?.into())));
        let params = value.as_map().into_iter().flatten();
        note.params.extend(params.filter_map(|(key, value)| Some((key.as_str()?.into(), value.as_str()?.into()))));
    }
}

/// Puts Confluent's options back as text would have them, since decoding a descriptor loses its extension options.
pub fn restore_options(bytes: &[u8], file: &mut FileDescriptorProto) -> Result<(), DecodeError> {
    let whole = DynamicMessage::decode(known_message("google.protobuf.FileDescriptorProto"), bytes)?;
    restore_messages(parts(&whole, "message_type"), &mut file.message_type);
    Ok(())
}

fn restore_messages(wholes: Vec<&DynamicMessage>, messages: &mut [DescriptorProto]) {
    for (whole, message) in wholes.into_iter().zip(messages) {
        message.options.get_or_insert_default().uninterpreted_option.extend(meta_option(whole));
        for (whole, field) in parts(whole, "field").into_iter().zip(&mut message.field) {
            field.options.get_or_insert_default().uninterpreted_option.extend(meta_option(whole));
        }
        restore_messages(parts(whole, "nested_type"), &mut message.nested_type);
    }
}

/// Returns the messages in a field.
fn parts<'a>(whole: &'a DynamicMessage, name: &str) -> Vec<&'a DynamicMessage> {
    let values = whole.fields().filter(|(field, _)| field.name() == name);
    let values = values.flat_map(|(_, value)| value.as_list().unwrap_or(std::slice::from_ref(value)));
    values.filter_map(|value| value.as_message()).collect()
}

fn meta_option(owner: &DynamicMessage) -> Option<UninterpretedOption> {
    let (extension, meta) = parts(owner, "options").pop()?.extensions().next()?;
    Some(UninterpretedOption {
        name: vec![NamePart { name_part: extension.full_name().to_owned(), is_extension: true }],
        aggregate_value: Some(meta.as_message()?.to_text_format()),
        ..UninterpretedOption::default()
    })
}
