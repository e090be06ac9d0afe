//! `weir check` on each config in `tests/broken`, whose exact report lies beside it.

use super::*;

/// `WEIR_BLESS=1` writes the reports anew, for reading the difference.
#[test]
fn each_broken_config_gets_its_report_and_keeps_its_secrets() {
    let folder = root().join("tests/broken");
    let windows = tempfile::tempdir().unwrap();
    for part in ["tests/broken", "examples"] {
        copy_as_windows(&root().join(part), &windows.path().join(part));
    }
    let configs = entries(&folder).into_iter().filter(|path| path.extension().is_some_and(|ending| ending == "toml"));
    for config in configs {
        let arguments = ["check", "-c", config.file_name().unwrap().to_str().unwrap()];
        let (status, report) = weir(&folder, &arguments);
        let saved = config.with_extension("txt");
        if std::env::var_os("WEIR_BLESS").is_some() {
            std::fs::write(&saved, &report).unwrap();
        }
        assert!(status == 2 && report == std::fs::read_to_string(saved).unwrap(), "{config:?} gives:\n{report}");
        assert!(!["hunter2", "staple", "1234567"].iter().any(|secret| report.contains(secret)), "{report}");
        assert_eq!(weir(&windows.path().join("tests/broken"), &arguments), (status, report));
    }
}

#[test]
fn no_slip_of_one_character_reveals_a_secret() {
    let text = "[kafka]\nsasl = { mechanism = 'PLAIN', username = \"weir\", password = \"hunter2\" }\n\
        [registry]\nurl = \"http://weir:hunter2@r\"\ntoken = 'hunter2' # hunter2\n\
        [[pipeline]]\nname = 'p'\non = 'fetch'\ntopics = ['t']\n\
        steps = [{ filter = \"a > 0\" }, { mask = { columns = [\"c\"], with = 'hmac', key = \"hunter2\" } }]\n";
    let mut reports = 0;
    for at in 0..text.len() {
        for put in ["", "\"", "'", "\n", "=", "é"] {
            for slipped in [[&text[..at], put, &text[at + 1..]].concat(), [&text[..at], put, &text[at..]].concat()] {
                let Err(report) = weir::Config::parse(&slipped, "proxy.toml", &Default::default()) else { continue };
                assert!(!report.to_string().contains("hunter"), "{slipped}\n{report}");
                reports += 1;
            }
        }
    }
    assert!(reports > 1500);
}

/// Returns copies of the config, with each of its values in turn made one of a type that no key takes.
fn spoilt(value: &toml::Value) -> Vec<toml::Value> {
    let with = |index: &dyn toml::value::Index, inner| {
        let mut outer = value.clone();
        outer[index] = inner;
        outer
    };
    let inner: Vec<_> = match value {
        toml::Value::Table(table) => {
            table.iter().flat_map(|(key, inner)| spoilt(inner).into_iter().map(|inner| with(key, inner))).collect()
        }
        toml::Value::Array(items) => {
            (0..items.len()).flat_map(|at| spoilt(&items[at]).into_iter().map(move |inner| with(&at, inner))).collect()
        }
        _ => Vec::new(),
    };
    [inner, vec![0.5.into()]].concat()
}

#[test]
fn one_wrong_value_makes_no_other_key_unknown() {
    for path in examples().iter().map(|example| example.join("proxy.toml")) {
        let text = std::fs::read_to_string(&path).unwrap().replace("{ mask", "{ optional = true, mask");
        for config in spoilt(&toml::from_str(&text).unwrap()).iter().filter_map(toml::Value::as_table) {
            let report = weir::Config::parse(&config.to_string(), &path, &Default::default()).unwrap_err().to_string();
            assert!(report.contains("is of type float") && !report.contains("unknown key"), "{report}");
        }
    }
}

#[test]
fn a_topology_that_reads_past_a_mask_is_warned_of() {
    let folder = tempfile::tempdir().unwrap();
    let config = std::fs::read_to_string(root().join("proxy.toml")).unwrap();
    std::fs::write(folder.path().join("proxy.toml"), config.replace("\"produce\"", "\"fetch\"")).unwrap();
    let (status, report) = weir(folder.path(), &["check"]);
    assert!(status == 0 && report.starts_with("warning: topology revenue reads orders past the pipeline clean-orders"));
    assert!(!weir(root(), &["check"]).1.contains("warning"));
}
