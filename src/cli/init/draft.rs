//! Writes one topic's part of the config: its columns in a comment, a pipeline, and tests.

use std::collections::HashSet;
use std::fmt::Write;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::columns::{self, Column};
use super::masks::{Mask, Masks};
use super::schema_file::SchemaFile;
use super::survey::Survey;
use super::text::{self, string};
use super::{example, path};
use crate::config::{Config, Overrides};
use crate::document::problem::printable;
use crate::schema::Format;
use crate::schema::model::Schema;
use crate::testing::Driver;

/// A topic with more record types has the columns and a test of only this many. The masks cover them all.
const MAX_RECORD_TYPES: usize = 10;

const MAX_MASKED_IN_TEST: usize = 100;
const MAX_DOC_LENGTH: usize = 70;
const MAX_TYPE_LENGTH: usize = 50;

/// Leaves space in a name of 249 characters, or a file's, for a prefix, a number and an extension.
const MAX_STEM_LENGTH: usize = 200;

/// One topic's part of the config, and the files that go with it.
pub struct Draft {
    pub pipeline: String,
    pub text: String,
    /// The path from the config's folder, and the text, of each schema file.
    pub schema_files: Vec<(String, String)>,
    /// A line that says what the pipeline masks.
    pub summary: String,
    /// A config that has only this pipeline.
    pub config: Config,
}

/// The names of pipelines and files that are taken.
#[derive(Default)]
pub struct TakenNames(HashSet<String>);

impl TakenNames {
    /// Takes a name that is still free. Names that differ only in case are one file on some systems.
    fn unique(&mut self, prefix: &str, topic: &str, suffix: &str) -> String {
        let stem = &topic[..topic.len().min(MAX_STEM_LENGTH)];
        let mut name = format!("{prefix}{stem}{suffix}");
        let mut number = 1;
        while !self.0.insert(name.to_lowercase()) {
            number += 1;
            name = format!("{prefix}{stem}-{number}{suffix}");
        }
        name
    }
}

/// One kind of value in the topic, with its columns in all the versions that the survey found.
struct RecordType<'a> {
    /// The record's name, or `None` for JSON with no schema.
    name: Option<String>,
    /// The newest version.
    schema: &'a Schema,
    columns: Vec<Column>,
}

/// The parts that a `[[test]]` is made from.
struct Test<'a> {
    record_type: &'a RecordType<'a>,
    /// The test's schema file, or `None` for JSON with no schema.
    schema: Option<SchemaFile>,
    columns: Vec<Column>,
}

impl Draft {
    /// Drafts a topic's part for a config that has the tables in `settings`.
    pub fn new(survey: &Survey, names: &mut TakenNames, settings: &str, overrides: &Overrides) -> Result<Self> {
        let topic = &survey.topic;
        let record_types = record_types(survey);
        let shown = &record_types[..record_types.len().min(MAX_RECORD_TYPES)];
        // Where the topic has a subject, JSON with no schema id is read under that.
        let tested = shown.iter().filter(|record_type| record_type.name.is_some() || survey.subject.is_none());
        let tests: Vec<_> = tested.map(|record_type| Test::new(record_type, topic)).collect::<Result<_>>()?;
        let masks = pick_masks(survey, &record_types, &tests);

        let pipeline = names.unique("mask-", topic, "");
        let table = pipeline_table(&pipeline, survey, &masks)?;
        let summary = match masks.names() {
            masked if masked.is_empty() => "no name or tag suggests personal data, so nothing is masked".to_owned(),
            masked => format!("masks {}", masked.join(", ")),
        };
        let config = Config::parse(&format!("{settings}{table}"), "", overrides)?;
        let mut draft = Self { pipeline, text: String::new(), schema_files: Vec::new(), summary, config };
        for record_type in shown {
            draft.add_columns(topic, record_type, &masks)?;
        }
        if let more @ 1.. = record_types.len() - shown.len() {
            writeln!(draft.text, "# The masks also cover {more} more record type(s).")?;
        }
        draft.text.push_str(&table);
        for test in &tests {
            draft.add_test(topic, test, &masks, names, tests.len() > 1)?;
        }
        Ok(draft)
    }

    fn add_columns(&mut self, topic: &str, record_type: &RecordType, masks: &Masks) -> Result<()> {
        let origin = match (&record_type.name, record_type.schema.format) {
            (None, _) => "the keys in a sample of its JSON, which may lack some".to_owned(),
            (Some(name), Format::Avro) => format!("the Avro schema {name}"),
            (Some(name), Format::Protobuf) => format!("the Protobuf message {name}"),
            (Some(name), Format::Json) => format!("the JSON Schema {name}"),
        };
        let row = |column: &Column| {
            let status = match column.tags.join(", ") {
                tags if !tags.is_empty() => format!("masked ({tags})"),
                _ if masks.hides(column, &record_type.columns) => "masked".to_owned(),
                _ => String::new(),
            };
            let doc = text::shortened(column.doc.as_deref().unwrap_or_default(), MAX_DOC_LENGTH);
            vec![path::pattern(&column.path), text::shortened(&column.type_name, MAX_TYPE_LENGTH), status, doc]
        };
        let rows: Vec<_> = record_type.columns.iter().map(row).collect();
        writeln!(self.text, "# The columns of {topic}, from {}:", printable(&origin))?;
        self.text.push_str(&text::table("#   ", &rows));
        Ok(())
    }

    fn add_test(
        &mut self,
        topic: &str,
        test: &Test,
        masks: &Masks,
        names: &mut TakenNames,
        is_one_of_many: bool,
    ) -> Result<()> {
        let masked = test.columns.iter().filter(|column| masks.hides(column, &test.columns));
        let masked: Vec<_> = masked.map(|column| &column.path).take(MAX_MASKED_IN_TEST).collect();
        let model = test.schema.as_ref().map_or(test.record_type.schema, |schema| &schema.model);
        let input = example::row(model, &masked);
        let expected = example::project(&self.output(topic, test, &input)?, &input);

        let record_name = test.record_type.name.as_deref().unwrap_or("plain JSON");
        let subject = if is_one_of_many { format!("{topic}, {record_name}") } else { topic.to_owned() };
        let claim = if masked.is_empty() { "a record passes as it is" } else { "personal columns are masked" };
        writeln!(self.text, "\n[[test]]\nname = {}", string(&format!("{subject}: {claim}")))?;
        writeln!(self.text, "pipeline = {}", string(&self.pipeline))?;
        if let Some(schema) = &test.schema {
            let file = names.unique("schemas/", topic, &format!(".{}", schema.extension));
            if !schema.omitted.is_empty() {
                let omitted = printable(&text::shortened(&schema.omitted.join(", "), MAX_DOC_LENGTH));
                writeln!(self.text, "# A row's type cannot contain itself or be vast, so this file lacks {omitted}.")?;
            }
            writeln!(self.text, "schema_file = {}", string(&file))?;
            if let Some(message) = &schema.message {
                writeln!(self.text, "message = {}", string(message))?;
            }
            self.schema_files.push((file, schema.text.clone()));
        }
        writeln!(self.text, "input = {}\nexpect = {}", text::row(&input), text::row(&expected))?;
        Ok(())
    }

    /// Returns what the pipeline makes of a row, using the code that `weir test` runs.
    fn output(&self, topic: &str, test: &Test, input: &Value) -> Result<Value> {
        let mut driver = Driver::pipeline(&self.config, &self.pipeline)?;
        if let Some(schema) = &test.schema {
            driver.write_with(topic, &schema.loaded)?;
        }
        driver.send(&input.to_string()).context("a made-up row cannot be written")?;
        driver.finish()?;
        match (&driver.rows(topic)[..], driver.errors()) {
            ([row], []) => Ok(serde_json::from_str(row)?),
            (_, errors) => bail!("a made-up row does not pass: {}", errors.join("; ")),
        }
    }
}

impl<'a> Test<'a> {
    fn new(record_type: &'a RecordType, topic: &str) -> Result<Self> {
        let schema = record_type.name.as_ref().map(|_| SchemaFile::of(record_type.schema)).transpose()?;
        let columns = columns::list(schema.as_ref().map_or(record_type.schema, |schema| &schema.model), topic);
        Ok(Self { record_type, schema, columns })
    }
}

fn record_types(survey: &Survey) -> Vec<RecordType<'_>> {
    let named = survey.schemas.iter().map(|schema| (Some(schema.record_name()), &**schema));
    let unnamed = survey.plain_json.iter().map(|schema| (None, schema));
    let mut record_types: Vec<RecordType> = Vec::new();
    for (name, schema) in named.chain(unnamed) {
        let index = record_types.iter().position(|known| known.name == name).unwrap_or_else(|| {
            record_types.push(RecordType { name, schema, columns: Vec::new() });
            record_types.len() - 1
        });
        for column in columns::list(schema, &survey.topic) {
            merge(&mut record_types[index].columns, column);
        }
    }
    record_types
}

/// Adds a column to the list. A column that is personal in one version, or in one record of a union, is so in all.
fn merge(columns: &mut Vec<Column>, mut column: Column) {
    let Some(known) = columns.iter_mut().find(|known| known.path == column.path) else { return columns.push(column) };
    // `**` reaches all that the plain path does.
    if known.mask.as_ref().is_none_or(|mask| *mask == known.path) && column.mask.is_some() {
        known.mask = column.mask;
    }
    column.tags.retain(|tag| !known.tags.contains(tag));
    known.tags.extend(column.tags);
}

/// Picks the masks. A mask is required only if every schema that weir will plan it with has its column.
fn pick_masks(survey: &Survey, record_types: &[RecordType], tests: &[Test]) -> Masks {
    let schemas = survey.schemas.iter().chain(&survey.checked);
    let planned: Vec<_> = schemas.map(|schema| columns::list(schema, &survey.topic)).collect();
    let has_no_schema = survey.plain_json.is_some() && survey.subject.is_none();
    let is_certain = |mask: &Mask| {
        let mut all = planned.iter().chain(tests.iter().map(|test| &test.columns));
        !has_no_schema && all.all(|columns| mask.is_found_in(columns))
    };
    Masks::pick(record_types.iter().flat_map(|record_type| &record_type.columns), is_certain)
}

fn pipeline_table(name: &str, survey: &Survey, masks: &Masks) -> Result<String> {
    let mut text = format!("[[pipeline]]\nname = {}\n", string(name));
    text.push_str("on = \"fetch\" # masks what consumers read; \"produce\" masks what reaches the topic, for good\n");
    writeln!(text, "topics = [{}]", string(&survey.topic))?;
    let mut input = Vec::new();
    if survey.plain_json.is_some() {
        let formats = if survey.schemas.is_empty() { "\"json\"" } else { "[\"registry\", \"json\"]" };
        input.push(format!("format = {formats}"));
        if let Some(subject) = &survey.subject {
            input.push(format!("subject = {}", string(subject)));
        }
    }
    if let Some(strategy) = survey.strategy {
        input.push(format!("strategy = {}", string(strategy)));
    }
    if !input.is_empty() {
        writeln!(text, "input = {{ {} }}", input.join(", "))?;
    }
    text.push_str("steps = [\n");
    if !masks.required.is_empty() {
        text.push_str("  # A record that lacks one of these is bad, so a renamed column cannot pass in the clear.\n");
        writeln!(text, "  {{ mask = {{ {} }} }},", masks.required.keys())?;
    }
    if !masks.optional.is_empty() {
        text.push_str(
            "  # Not every record is sure to have these. One that has them under another name passes as it is.\n",
        );
        writeln!(text, "  {{ mask = {{ {}, optional = true }} }},", masks.optional.keys())?;
    }
    if masks.required.is_empty() && masks.optional.is_empty() {
        text.push_str(
            "  # No name or tag suggests personal data. This step keeps every record; put your own in its place.\n",
        );
        text.push_str("  { filter = \"true\" },\n");
    }
    text.push_str("]\n");
    Ok(text)
}
