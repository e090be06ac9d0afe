//! Protobuf records whose message indexes depend on whether a map counts.

use super::library::Library;
use super::*;
use crate::framing::{Framing, Part, confluent_prefix};
use crate::schema::protobuf::File;

const MASK: &str = "steps = [{ mask = { columns = ['card'] } }]";

/// Field 1 is the text `a`, and field 2 the text `b`.
const TEXTS: &[u8] = b"\x0a\x01a\x12\x01b";
const FIRST_MASKED: &[u8] = b"\x0a\x01*\x12\x01b";
const SECOND_MASKED: &[u8] = b"\x0a\x01a\x12\x01*";

const MAP: &str = "map<string, string> labels = 1;";
const FIRST: &str = "message First { string card = 1; string note = 2; }";
const SWAPPED: &str = "message Second { string note = 1; string card = 2; }";

fn library(inside: &[&str]) -> Library {
    Library::of(&[(Format::Protobuf, &format!("syntax = 'proto3'; message Outer {{ {} }}", inside.join(" ")))])
}

/// Runs a record that names the message at `index` in `Outer`. Returns its new datum, or its error message.
fn run_message(library: &Library, keys: &str, index: u32, datum: &[u8]) -> Result<Option<Vec<u8>>, String> {
    let prefix = confluent_prefix(1, &[0, index]);
    let outcome = library.outcomes(keys, batch_of(&[[&prefix, datum].concat()])).remove(0);
    outcome.map(|value| value.map(|value| value.strip_prefix(&*prefix).unwrap().to_vec()))
}

fn passes(datum: &[u8]) -> Result<Option<Vec<u8>>, String> {
    Ok(Some(datum.to_vec()))
}

#[track_caller]
fn assert_ambiguous<T: std::fmt::Debug>(outcome: Result<T, String>) {
    let message = outcome.unwrap_err();
    assert!(message.contains("may be `Outer.First` or `Outer.Second`") && message.contains("top level"), "{message}");
}

#[test]
fn an_index_that_only_one_serializer_can_have_written_passes() {
    let library = library(&[MAP, FIRST, SWAPPED]);
    assert_eq!(run_message(&library, MASK, 0, TEXTS), passes(FIRST_MASKED));
    assert_eq!(run_message(&library, MASK, 2, TEXTS), passes(SECOND_MASKED));
    assert!(run_message(&library, MASK, 3, TEXTS).unwrap_err().contains("no message at the indexes [0, 3]"));
}

#[test]
fn an_index_that_both_can_have_written_is_not_guessed() {
    let library = library(&[MAP, FIRST, SWAPPED]);
    let optional = "steps = [{ mask = { columns = ['card'], optional = true } }]";
    for keys in [MASK, optional, "steps = [{ filter = \"card = 'a'\" }]", "steps = [{ drop = ['card'] }]"] {
        assert_ambiguous(run_message(&library, keys, 1, TEXTS));
    }
    assert_eq!(library.versions().len(), 1);
}

#[test]
fn a_message_that_lacks_fields_is_ruled_out_only_if_it_has_nothing_to_hide() {
    let library = library(&[MAP, FIRST, "message Second { string memo = 1; }"]);
    let mask = |columns| format!("steps = [{{ mask = {{ columns = {columns}, optional = true }} }}]");
    for keys in [MASK, &mask("['card']")] {
        assert_eq!(run_message(&library, keys, 1, TEXTS), passes(FIRST_MASKED));
        assert_ambiguous(run_message(&library, keys, 1, b"\x0a\x01a"));
    }
    // It may be a `Second` of a newer class.
    assert_ambiguous(run_message(&library, &mask("['note', 'memo']"), 1, TEXTS));
    assert!(run_message(&library, &mask("['note', 'memo']").replace("true", "false"), 1, TEXTS).is_err());
}

#[test]
fn a_registry_may_have_moved_a_map_before_the_messages() {
    assert_ambiguous(run_message(&library(&[MAP, "map<string, string> more = 2;", FIRST, SWAPPED]), MASK, 1, TEXTS));
}

#[test]
fn maps_that_follow_the_messages_or_are_written_out_leave_no_doubt() {
    assert_eq!(run_message(&library(&[FIRST, SWAPPED, MAP]), MASK, 1, TEXTS), passes(SECOND_MASKED));
    let entry = "message LabelsEntry { option map_entry = true; string key = 1; string value = 2; }";
    let library = library(&["repeated LabelsEntry labels = 1;", entry, FIRST, SWAPPED]);
    for (index, masked) in [(0, FIRST_MASKED), (1, FIRST_MASKED), (2, SECOND_MASKED)] {
        assert_eq!(run_message(&library, MASK, index, TEXTS), passes(masked));
    }
}

#[test]
fn the_bytes_of_each_record_can_rule_a_message_out() {
    let library = library(&[MAP, FIRST, "message Second { int64 id = 1; string card = 2; }"]);
    let prefixed = |datum: &[u8]| [&confluent_prefix(1, &[0, 1]), datum].concat();
    let outcomes =
        library.outcomes(MASK, batch_of(&[TEXTS, b"\x08\x07\x12\x01b", b"\x12\x01b", b"\x10\x07"].map(prefixed)));
    assert_eq!(outcomes[..2], [FIRST_MASKED, b"\x08\x07\x12\x01*"].map(|datum| Ok(Some(prefixed(datum)))));
    assert_ambiguous(outcomes[2].clone());
    assert_eq!(outcomes[3], Err("it does not decode as `Outer.First` or `Outer.Second`".to_owned()));
}

#[test]
fn a_record_passes_if_the_steps_do_the_same_under_each_message() {
    let library = library(&[MAP, FIRST, "message Second { string card = 1; string memo = 2; }"]);
    assert_eq!(run_message(&library, MASK, 1, TEXTS), passes(FIRST_MASKED));
    assert_eq!(run_message(&library, "steps = [{ filter = \"card = 'x'\" }]", 1, TEXTS), Ok(None));
    assert_ambiguous(run_message(&library, "steps = [{ set_headers = { note = 'note' } }]", 1, TEXTS));
}

#[test]
fn a_key_is_not_guessed_either() {
    let library = library(&[MAP, FIRST, SWAPPED]);
    let keys = "input.key = 'registry'\nsteps = [{ require = \"__key.card = 'b'\" }]";
    let outcome = |index| {
        let key = [&confluent_prefix(1, &[0, index]), TEXTS].concat();
        let record = Record { key: Some(&key), value: Some(b"kept"), ..Record::default() };
        library.outcomes(keys, batch_of_records(vec![record])).remove(0)
    };
    assert_ambiguous(outcome(1));
    assert_eq!(outcome(2), passes(b"kept"));
}

#[test]
fn the_indexes_of_a_derived_schema_mean_the_same_to_every_reader() {
    let second = "message Second { First first = 1; Outer outer = 2; string note = 3; }";
    let library = library(&[MAP, FIRST, second]);
    let value = [&confluent_prefix(1, &[0, 2])[..], b"\x1a\x01a"].concat();
    let written = library.outcomes("steps = [{ drop = ['note'] }]", batch_of(&[value])).remove(0).unwrap().unwrap();
    let prefixed =
        Framing::Confluent.read(Part::Value, &Record { value: Some(&written), ..Record::default() }).unwrap();
    let file = File::parse(&library.versions()[1].text, &Annotations::default()).unwrap();
    let (indexes, _) = Framing::Confluent.message(&prefixed, &file).unwrap();
    assert_eq!(file.message(&indexes).unwrap().record_name(), "Outer.Second");
    assert_eq!(file.candidates(&indexes).unwrap()[..], [indexes]);
}
