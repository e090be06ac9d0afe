//! Other projects' schemas and samples, in the folder that WEIR_PUBLIC_FILES names.

use std::path::{Path, PathBuf};

use fastrand::Rng;
use prost_reflect::{DynamicMessage, MessageDescriptor};

use super::oracle::{Edit, Verdict, decode, normal, view, view_arrow};
use super::*;
use crate::schema::protobuf::tests::{annotations, compiled, first_message};
use crate::schema::protobuf::{File, incompatibilities};
use crate::schema::{Annotations, Format};

const SAMPLES: [(&str, &str, &str); 4] = [
    ("golden_message", "unittest", "protobuf_unittest.TestAllTypes"),
    ("golden_message_oneof_implemented", "unittest", "protobuf_unittest.TestAllTypes"),
    ("golden_packed_fields_message", "unittest", "protobuf_unittest.TestPackedTypes"),
    ("golden_message_proto3", "unittest_proto3_arena", "proto3_arena_unittest.TestAllTypes"),
];

fn protos(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.flat_map(|path| if path.is_dir() { protos(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "proto")).collect()
}

/// Returns the files that `path` imports from a folder above it, each after those that it needs.
fn imports(path: &Path) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for line in std::fs::read_to_string(path).unwrap().lines().filter(|line| line.starts_with("import ")) {
        let name = line.split('"').nth(1).unwrap();
        if let Some(import) = path.ancestors().map(|folder| folder.join(name)).find(|import| import.is_file()) {
            found.extend(imports(&import));
            found.push((name.to_owned(), std::fs::read_to_string(import).unwrap()));
        }
    }
    found
}

fn load(path: &Path) -> (File, Vec<MessageDescriptor>) {
    let text = std::fs::read_to_string(path).unwrap();
    let imports = imports(path);
    let imports: Vec<_> = imports.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    let file = File::parse(&text, &annotations(&imports)).unwrap_or_else(|why| panic!("{path:?}: {why}"));
    let pool = compiled(&text, &imports);
    let own = pool.all_messages().filter(|message| message.parent_file().name() == "root.proto");
    let own: Vec<_> = own.filter(|message| file.indexes_of(message.full_name()).is_some()).collect();
    (file, own)
}

fn check(schema: &Arc<Schema>, oracle: &MessageDescriptor, datum: &[u8], most_fields: usize) {
    assert_eq!(run(schema, &[Selector::Whole], LENIENT, datum, |_, _| {}).unwrap(), datum);
    let before = decode(oracle, datum);
    for (field, _) in before.fields().take(most_fields) {
        let verdict = &|path: &str| if path == field.name() { Verdict::Take } else { Verdict::Keep };
        let expected = Edit { verdict, masks: true, drops_unknown: false }.applied(&before);
        let masked = mask(schema, any(field.name()), datum).unwrap();
        assert!(normal(&decode(oracle, &masked)) == expected, "{}", field.full_name());
    }
}

#[test]
fn public_schemas_parse_mask_and_convert() {
    let Some(folder) = std::env::var_os("WEIR_PUBLIC_FILES") else { return };
    let mut files = 0;
    let mut messages = 0;
    let mut rng = Rng::with_seed(1);
    for path in protos(folder.as_ref()) {
        if path.to_string_lossy().contains("edition") {
            let cause = File::parse(&std::fs::read_to_string(path).unwrap(), &Annotations::default()).unwrap_err();
            assert!(cause.contains("editions"), "{cause}");
            continue;
        }
        let (file, oracles) = load(&path);
        for oracle in oracles {
            let schema = file.message(&file.indexes_of(oracle.full_name()).unwrap()).unwrap();
            // A made-up unknown field may have the number of an extension.
            let mut datums = std::iter::repeat_with(|| arbitrary::datum(&oracle, &mut rng));
            let datum = datums.find(|datum| DynamicMessage::decode(oracle.clone(), &datum[..]).is_ok()).unwrap();
            check(&schema, &oracle, &datum, 2);
            let adopted = Format::Protobuf
                .render_and_parse((*schema).clone())
                .unwrap_or_else(|why| panic!("{}: {why}", oracle.full_name()));
            let mut differences = incompatibilities(&adopted.schema, &schema);
            differences.retain(|difference| !difference.contains("lacks the message"));
            assert_eq!(differences, Vec::<String>::new(), "{}", adopted.source.text);
            messages += 1;
        }
        files += 1;
    }
    println!("{files} files with {messages} messages");
    assert!(files > 0);
}

#[test]
fn public_samples_change_only_where_they_are_masked() {
    let Some(folder) = std::env::var_os("WEIR_PUBLIC_FILES") else { return };
    let folder = Path::new(&folder).join("protobuf-v21.12/google/protobuf");
    let check_sample = |sample: &str, schema: &Arc<Schema>, oracle: &MessageDescriptor| {
        let datum = std::fs::read(folder.join("testdata").join(sample)).unwrap();
        assert_eq!(validate(schema, &datum), Ok(()), "{sample}");
        check(schema, oracle, &datum, usize::MAX);
        assert_eq!(view_arrow(&read(schema, "", &datum).unwrap(), 0), view(&decode(oracle, &datum)), "{sample}");
    };
    for (sample, proto, name) in SAMPLES {
        let (file, oracles) = load(&folder.join(format!("{proto}.proto")));
        let oracle = oracles.iter().find(|oracle| oracle.full_name() == name).unwrap();
        check_sample(sample, &file.message(&file.indexes_of(name).unwrap()).unwrap(), oracle);
    }
    // The file that declares this one is not there. It has a map for each type of key.
    let maps = arbitrary::KEYS.iter().zip(1..).map(|(key, number)| format!("map<{key}, Inner> by_{key} = {number};"));
    let text = format!("message Maps {{ {} }} message Inner {{ map<int32, int32> m = 1; }}", maps.collect::<String>());
    let oracle = compiled(&text, &[]).get_message_by_name("Maps").unwrap();
    check_sample("golden_message_maps", &first_message(&text), &oracle);
}
