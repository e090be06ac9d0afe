//! Drafts for schemas and samples that are given here, each run as `weir test` and `weir check --online` would.

mod json_keys;
mod names;
mod public_files;
mod schemas;

use std::sync::Arc;

use serde_json::Value;

use super::draft::{Draft, TakenNames};
use super::survey::Survey;
use crate::config::{Overrides, cases};
use crate::metrics::Metrics;
use crate::rewrite::Pipelines;
use crate::schema::{Annotations, Catalog, Format, Lookup, LookupResult, Reference, Referenced, Registered};
use crate::testing::{self, Driver};

const TOPIC: &str = "orders";

/// A registry in which every subject has this version.
struct Latest(Option<Arc<Registered>>);

impl Catalog for Latest {
    fn result(&self, _: &Lookup) -> Option<LookupResult> {
        Some(self.0.clone().map_or(LookupResult::Unknown, LookupResult::Found))
    }
}

fn registered(format: Format, text: &str, references: &[(&str, &str)]) -> Arc<Registered> {
    let referenced = |(name, text): &(&str, &str)| Referenced {
        reference: Reference { name: (*name).to_owned(), subject: (*name).to_owned(), version: 1 },
        text: (*text).to_owned(),
    };
    let annotations = Annotations { references: references.iter().map(referenced).collect(), tags: Vec::new() };
    Registered::new(Some(1), format.parse(text, &annotations))
}

fn empty_survey() -> Survey {
    Survey { topic: TOPIC.to_owned(), ..Survey::default() }
}

/// Makes the draft for an empty topic whose subject has this schema.
fn draft_of(format: Format, text: &str) -> Draft {
    draft_with_subject(empty_survey(), registered(format, text, &[]))
}

fn draft_with_subject(mut survey: Survey, latest: Arc<Registered>) -> Draft {
    survey.add_subject(format!("{}-value", survey.topic), &latest).unwrap();
    checked_draft(&survey, Latest(Some(latest)))
}

/// Makes the draft for a topic of plain JSON with no subject.
fn draft_of_sample(values: &[Value]) -> Draft {
    checked_draft(&Survey { plain_json: Some(super::json_keys::infer_schema(values)), ..empty_survey() }, Latest(None))
}

/// Writes the draft out, and asserts that its tests pass and that its steps fit the latest schema.
fn checked_draft(survey: &Survey, registry: Latest) -> Draft {
    let overrides = Overrides { schema_registry_url: Some("http://registry".to_owned()), ..Overrides::default() };
    let draft = Draft::new(survey, &mut TakenNames::default(), "", &overrides).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("proxy.toml");
    let mut files = super::Files::beside(&path).unwrap();
    for (name, text) in &draft.schema_files {
        files.add(name, text.clone());
    }
    files.write(draft.text.clone()).unwrap();

    let config =
        cases::load_offline(&path, &[], &Default::default()).unwrap_or_else(|error| panic!("{error}\n{}", draft.text));
    assert!(!config.cases.is_empty());
    for case in &config.cases {
        testing::cases::run(&config, case).unwrap_or_else(|error| panic!("{error}\n{}", draft.text));
    }
    for pipeline in Pipelines::new(&config, &Metrics::default()).unwrap().iter() {
        assert_eq!(pipeline.describe(&survey.topic, None, &registry).problems, [], "{}", draft.text);
    }
    draft
}

/// Returns what the draft's pipeline makes of a row that it has not seen.
fn output(draft: &Draft, schema: Option<testing::Schema>, row: Value) -> Value {
    let mut driver = Driver::pipeline(&draft.config, &draft.pipeline).unwrap();
    if let Some(schema) = schema {
        driver.write_with(TOPIC, &schema).unwrap();
    }
    driver.send(&row.to_string()).unwrap();
    driver.run().unwrap();
    assert_eq!(driver.errors(), [""; 0]);
    let mut output: Value = serde_json::from_str(&driver.rows(TOPIC)[0]).unwrap();
    output.as_object_mut().unwrap().shift_remove("__timestamp");
    output
}

/// Returns the rows of the draft's first test: its input, and what it expects.
fn test_rows(draft: &Draft) -> [Value; 2] {
    let config: toml::Table = draft.text.parse().unwrap();
    ["input", "expect"].map(|key| serde_json::from_str(config["test"][0][key].as_str().unwrap()).unwrap())
}

/// Returns the paths in the draft's comment.
fn listed(draft: &Draft) -> Vec<&str> {
    draft.text.lines().filter_map(|line| line.strip_prefix("#   ")?.split("  ").next()).collect()
}
