//! The JSON Schema, and shell completions.

use serde_json::Value;

use super::*;

const SCHEMA: &str = "docs/proxy.schema.json";

fn validation_errors(toml: &str) -> Vec<String> {
    let schema: Value = serde_json::from_str(&std::fs::read_to_string(root().join(SCHEMA)).unwrap()).unwrap();
    let validator = jsonschema::validator_for(&schema).unwrap();
    let config = toml::from_str(toml).unwrap();
    validator.iter_errors(&config).map(|error| format!("{}: {error}", error.instance_path())).collect()
}

#[test]
fn the_published_schema_is_current() {
    let published = std::fs::read_to_string(root().join(SCHEMA)).unwrap();
    assert!(weir(root(), &["schema"]) == (0, published), "run `weir schema > {SCHEMA}`");
}

/// Returns every key in a schema, at any depth, with its name.
fn keys(schema: &Value) -> Vec<(&str, &Value)> {
    let own = schema["properties"].as_object().into_iter().flatten().map(|(name, key)| (name.as_str(), key));
    let forms = schema["anyOf"].as_array().into_iter().flatten().chain(schema.get("additionalProperties"));
    let inner = own.clone().map(|(_, key)| key).chain(forms).flat_map(keys);
    own.chain(inner).collect()
}

#[test]
fn every_key_has_a_description_and_every_default_is_valid() {
    let schema: Value = serde_json::from_str(&weir(root(), &["schema"]).1).unwrap();
    let keys = keys(&schema);
    assert!(keys.iter().any(|(name, _)| *name == "cache_time"), "the walk reaches the deepest tables");
    for (name, key) in keys {
        assert!(key["description"].as_str().is_some_and(|text| text.ends_with('.')), "{name}");
        if let Some(default) = key.get("default") {
            let mut alone = key.clone();
            alone["definitions"] = schema["definitions"].clone();
            assert!(jsonschema::is_valid(&alone, default), "{name}");
        }
    }
    assert_eq!(schema["properties"]["limits"]["properties"]["max_producers"]["default"], 100_000);
}

#[test]
fn the_schema_accepts_every_example() {
    for example in examples() {
        assert_eq!(
            validation_errors(&std::fs::read_to_string(example.join("proxy.toml")).unwrap()),
            [""; 0],
            "{example:?}"
        );
    }
}

#[test]
fn the_schema_takes_each_form_of_a_step_and_refuses_mistakes() {
    let pipeline = |keys: &str| validation_errors(&format!("[[pipeline]]\nname = 'p'\ntopics = 't'\n{keys}"));
    for sound in [
        "on = '${DIRECTION}'\noutput.format = 'json'",
        "on = 'fetch'\nsteps = [{ drop = 'a', optional = true }, { drop = ['a'] }, { drop = { tags = ['PII'] } }]",
        "on = 'fetch'\n[[pipeline.steps]]\nwith_columns.customer.email = 'lower(customer.email)'",
        "on = 'fetch'\nsteps = [{ encrypt = { columns = ['c'], key = 'k' } }]\n[keys.k]\nvault = { url = 'u', key = 'k' }",
    ] {
        assert_eq!(pipeline(sound), [""; 0]);
    }
    for mistake in [
        "steps = [{ validate = true }]",
        "on = 'consume'",
        "on = 'fetch'\nsteps = [{ filtr = 'a' }]",
        "on = 'fetch'\nsteps = [{ mask = { columns = ['a'], keep_last = '4' } }]",
        "on = 'fetch'\n[keys.k]\nfile = 'k'",
    ] {
        assert_eq!(pipeline(mistake).len(), 1, "{mistake}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let (status, script) = weir(root(), &["completions", "bash"]);
    let complete = |words: &str| {
        let call = format!(
            "COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _weir weir \"${{COMP_WORDS[COMP_CWORD]}}\" \"${{COMP_WORDS[COMP_CWORD-1]}}\"; echo \"${{COMPREPLY[*]}}\""
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{script}\n{call}")).unwrap();
        String::from_utf8(Command::new("bash").arg(file.path()).output().unwrap().stdout).unwrap()
    };
    assert_eq!((status, &*complete("weir prev"), &*complete("weir check --onl")), (0, "preview\n", "--online\n"));
}
