//! Other projects' schemas, from the folder that `WEIR_PUBLIC_FILES` names.

use std::path::{Path, PathBuf};

use super::*;

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Returns the file's own schema, or those of its cases if it is one of the JSON Schema test suite's.
fn schemas(path: &Path, protos: &[(String, String)]) -> Vec<Arc<Registered>> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("avsc") => vec![registered(Format::Avro, &text, &[])],
        Some("proto") => {
            let imports: Vec<_> = protos.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
            vec![registered(Format::Protobuf, &text, &imports)]
        }
        Some("json") => match serde_json::from_str(&text) {
            Ok(Value::Array(cases)) => {
                cases.iter().map(|case| registered(Format::Json, &case["schema"].to_string(), &[])).collect()
            }
            _ => vec![registered(Format::Json, &text, &[])],
        },
        _ => Vec::new(),
    }
}

#[test]
fn each_schema_that_weir_reads_gets_a_draft_that_passes() {
    let Some(folder) = std::env::var_os("WEIR_PUBLIC_FILES").map(PathBuf::from) else { return };
    let paths = files(&folder);
    // An import may start at any folder.
    let mut protos = Vec::new();
    for path in paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "proto")) {
        let names = path.ancestors().skip(1).map(|root| path.strip_prefix(root).unwrap().display().to_string());
        protos.extend(names.map(|name| (name, std::fs::read_to_string(path).unwrap())));
    }
    let mut drafts = 0;
    for path in &paths {
        for latest in schemas(path, &protos) {
            if latest.parsed.as_ref().is_ok_and(|parsed| parsed.at(&[0]).is_ok()) {
                println!("{}", path.display());
                println!("{}", draft_with_subject(empty_survey(), latest).summary);
                drafts += 1;
            }
        }
    }
    assert!(drafts > 100, "{drafts}");
}
