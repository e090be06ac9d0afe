//! A pipeline's `input` and `output`.

use std::sync::Arc;

use arrow::ipc::CompressionType;

use crate::document::declare::{Key, declare_table};
use crate::document::{Item, Table};
use crate::engine::effects::Guard;
use crate::schema::model::{Format, Schema};

const INPUT_FORMATS: [(&str, InputFormat); 4] = [
    ("registry", InputFormat::Registry),
    ("json", InputFormat::Json),
    ("arrow", InputFormat::Arrow),
    ("bytes", InputFormat::Bytes),
];
const BYTES_SPELLINGS: [(&str, bool); 2] = [("auto", false), ("code-points", true)];
const ENVELOPES: [(&str, Envelope); 2] = [("connect", Envelope::Connect), ("debezium", Envelope::Debezium)];
const KEY_FORMATS: [(&str, KeyFormat); 3] =
    [("bytes", KeyFormat::Bytes), ("string", KeyFormat::Text), ("registry", KeyFormat::Registry)];
const OUTPUT_FORMATS: [(&str, OutputFormat); 5] = [
    ("avro", OutputFormat::Avro),
    ("protobuf", OutputFormat::Protobuf),
    ("json-schema", OutputFormat::JsonSchema),
    ("json", OutputFormat::Json),
    ("arrow", OutputFormat::Arrow),
];
const STRATEGIES: [(&str, &SubjectNameStrategy); 3] = [
    ("topic", &SubjectNameStrategy::Topic),
    ("record", &SubjectNameStrategy::Record),
    ("topic-record", &SubjectNameStrategy::TopicRecord),
];
pub const REGISTER_MODES: [(&str, Register); 3] =
    [("auto", Register::Auto), ("lookup", Register::Lookup), ("latest", Register::Latest)];
const CODECS: [(&str, Option<CompressionType>); 3] =
    [("none", None), ("lz4", Some(CompressionType::LZ4_FRAME)), ("zstd", Some(CompressionType::ZSTD))];

declare_table! {
    pub mod input_keys {
        /// What values are: behind a registry's schema id, plain JSON, Arrow streams or any bytes. A list is tried in turn.
        format: List(&Choice(&INPUT_FORMATS)) => Default("registry"),
        /// The subject of the values' schemas, in place of `strategy`. For plain JSON, its latest version is the schema.
        subject: Text,
        /// How the subject is named: `<topic>-value`, by the record's full name, or `<topic>-<that name>`.
        strategy: Choice(&STRATEGIES) => Default("topic"),
        /// An .avsc, .proto or JSON Schema file that describes plain JSON.
        schema_file: Text,
        /// How plain JSON under an Avro schema has bytes, fixed and decimals. Set "code-points" for Avro's JSON encoding.
        bytes: Choice(&BYTES_SPELLINGS) => Default("auto"),
        /// Where paths start: inside the `payload` of Kafka Connect's JSON, or in the row of a Debezium change event.
        envelope: Choice(&ENVELOPES),
        /// How expressions read `__key`.
        key: Choice(&KEY_FORMATS) => Default("bytes"),
    }
}

declare_table! {
    pub mod output_keys {
        /// The format to convert values to. By default they stay in their own.
        format: Choice(&OUTPUT_FORMATS),
        /// The subject of the output schema. By default `<topic>-<pipeline>-value`, and in a sink `<topic>-value`.
        subject: Text,
        /// A strategy that names the subject, in place of `subject`.
        strategy: Choice(&STRATEGIES),
        /// "auto" registers the derived schema, "lookup" needs it registered, "latest" converts to the subject's latest.
        register: Choice(&REGISTER_MODES) => Default("auto"),
        /// The compression inside Arrow output.
        compression: Choice(&CODECS) => Default("none"),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum InputFormat {
    /// Avro, Protobuf or JSON that names its schema in a registry.
    Registry,
    Json,
    Arrow,
    Bytes,
    /// Avro datums with no prefix, in a schema that the caller gives.
    Rows,
}

/// What lies around the columns of a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Envelope {
    /// `{"schema": …, "payload": …}`, if the value has it.
    Connect,
    /// A change event, which may be inside Connect's wrapper.
    Debezium,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyFormat {
    Bytes,
    Text,
    Registry,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputFormat {
    Avro,
    Protobuf,
    JsonSchema,
    Json,
    Arrow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Register {
    Auto,
    Lookup,
    Latest,
}

/// How a subject gets its name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SubjectNameStrategy {
    Given(String),
    Topic,
    /// The topic's name with no suffix, as Glue's serializers have it.
    TopicAlone,
    Record,
    TopicRecord,
    /// weir's own subject for the pipeline of this name.
    Own(String),
    /// The subject of the view of this name, which is weir's own too.
    View(String),
    /// The inner strategy for this topic, whichever topic the records come from.
    For(String, Box<SubjectNameStrategy>),
}

impl SubjectNameStrategy {
    pub fn subject(&self, topic: &str, record: &str) -> String {
        match self {
            Self::Given(subject) => subject.clone(),
            Self::Topic => format!("{topic}-value"),
            Self::TopicAlone => topic.to_owned(),
            Self::Record => record.to_owned(),
            Self::TopicRecord => format!("{topic}-{record}"),
            Self::For(topic, strategy) => strategy.subject(topic, record),
            Self::Own(pipeline) => format!("{topic}-{pipeline}-value"),
            Self::View(view) => format!("{view}-value"),
        }
    }

    /// Makes the strategy that goes by the topic name a schema as Glue's serializers do.
    pub fn follow_glue(&mut self) {
        match self {
            Self::Topic => *self = Self::TopicAlone,
            Self::For(_, strategy) => strategy.follow_glue(),
            _ => {}
        }
    }

    /// Returns whether weir alone registers under the subject, and so turns its compatibility check off.
    pub fn is_own(&self) -> bool {
        matches!(self, Self::Own(_) | Self::View(_))
    }

    pub fn needs_record(&self) -> bool {
        matches!(self, Self::Record | Self::TopicRecord)
    }

    fn of_strategy(item: Item) -> Option<Self> {
        item.choice(&STRATEGIES).cloned()
    }

    fn read(table: &Table, subject: Key, strategy: Key) -> Option<Self> {
        match (table.get(subject), table.get(strategy)) {
            (Some(subject), None) => match subject.text()? {
                // Ids would still be looked up outside that context, and mean other schemas there.
                name if name.starts_with(":.") => {
                    subject.problem("a subject cannot name its context".to_owned(), "set context under [registry]")
                }
                name if name.is_empty() => subject.problem("the subject is empty".to_owned(), "name one, or remove it"),
                name => Some(Self::Given(name)),
            },
            (None, strategy) => Self::of_strategy(strategy?),
            _ => table.problem("both `subject` and `strategy` name the subject".to_owned(), "keep one of them"),
        }
    }
}

#[derive(Debug, Clone)]
pub struct SchemaFile {
    pub path: String,
    pub text: String,
}

#[derive(Debug, Clone)]
pub struct InputConfig {
    /// The formats, which are tried in turn.
    pub formats: Vec<InputFormat>,
    /// The strategy that names the subject of a value's schema.
    pub subject_strategy: SubjectNameStrategy,
    /// The schema of JSON that has no schema prefix.
    pub schema_file: Option<SchemaFile>,
    /// Whether JSON under an Avro schema always has bytes as code points.
    pub has_code_points: bool,
    pub envelope: Option<Envelope>,
    pub key: KeyFormat,
    /// What the check on hiding has left for each record's schema to decide.
    pub guards: Vec<Guard>,
}

impl Default for InputConfig {
    fn default() -> Self {
        let formats = vec![InputFormat::Registry];
        Self {
            formats,
            subject_strategy: SubjectNameStrategy::Topic,
            schema_file: None,
            has_code_points: false,
            envelope: None,
            key: KeyFormat::Bytes,
            guards: Vec::new(),
        }
    }
}

impl InputConfig {
    pub fn read(table: &Table) -> Self {
        use InputFormat::{Bytes, Json};
        let input = Self {
            formats: table.value(input_keys::format, |item| item.list(|item| item.choice(&INPUT_FORMATS))),
            subject_strategy: SubjectNameStrategy::read(table, input_keys::subject, input_keys::strategy)
                .unwrap_or_else(|| table.value(input_keys::strategy, SubjectNameStrategy::of_strategy)),
            schema_file: table.get(input_keys::schema_file).and_then(|item| schema_file(table, item)),
            has_code_points: table.value(input_keys::bytes, |item| item.choice(&BYTES_SPELLINGS)),
            envelope: table.get(input_keys::envelope).and_then(|item| item.choice(&ENVELOPES)),
            key: table.value(input_keys::key, |item| item.choice(&KEY_FORMATS)),
            guards: Vec::new(),
        };
        if input.formats.iter().rev().skip(1).any(|format| *format == Bytes) {
            table.problem::<()>(
                "\"bytes\" takes every value, so no format after it is tried".to_owned(),
                "list it last",
            );
        }
        if table.has(input_keys::schema_file) && !input.formats.contains(&Json) {
            table.problem::<()>("`schema_file` describes unframed JSON only".to_owned(), "add format = \"json\"");
        }
        if table.has(input_keys::bytes) && !input.formats.contains(&Json) {
            table.problem::<()>("`bytes` describes plain JSON only".to_owned(), "add format = \"json\"");
        }
        input
    }

    /// Returns a schema of any format as the one that JSON is read under.
    pub fn json_schema(&self, schema: &Schema) -> Arc<Schema> {
        let schema = schema.with_format(Format::Json);
        if self.has_code_points { schema.with_code_points() } else { schema }
    }

    /// Returns whether the config gives plain JSON a schema.
    pub fn has_json_schema(&self) -> bool {
        self.schema_file.is_some() || self.json_subject().is_some()
    }

    /// Returns whether values are plain JSON for which the config gives no schema.
    pub fn is_untyped_json(&self) -> bool {
        self.formats == [InputFormat::Json] && !self.has_json_schema()
    }

    pub fn has_change_events(&self) -> bool {
        self.envelope == Some(Envelope::Debezium)
    }

    /// Returns whether reading a record may take a schema from the registry.
    pub fn needs_registry(&self) -> bool {
        self.formats.contains(&InputFormat::Registry) || self.json_subject().is_some()
    }

    /// Returns the subject whose latest version describes JSON that has no schema prefix.
    pub fn json_subject(&self) -> Option<&str> {
        match (&self.subject_strategy, &self.schema_file) {
            (SubjectNameStrategy::Given(subject), None) if self.formats.contains(&InputFormat::Json) => Some(subject),
            _ => None,
        }
    }
}

fn schema_file(table: &Table, item: Item) -> Option<SchemaFile> {
    let path = item.text()?;
    match std::fs::read_to_string(table.folder().join(&path)) {
        Ok(text) => Some(SchemaFile { path, text: text.trim_start_matches('\u{feff}').to_owned() }),
        Err(error) => item.problem(format!("{path} cannot be read: {error}"), "give its path from this file's folder"),
    }
}

#[derive(Debug, Clone)]
pub struct OutputConfig {
    /// The format to write. If it is `None`, each record keeps its own.
    pub format: Option<OutputFormat>,
    pub subject_strategy: SubjectNameStrategy,
    pub register: Register,
    pub compression: Option<CompressionType>,
}

impl OutputConfig {
    pub fn own(pipeline: &str) -> Self {
        Self {
            format: None,
            subject_strategy: SubjectNameStrategy::Own(pipeline.to_owned()),
            register: Register::Auto,
            compression: None,
        }
    }

    pub fn read(table: &Table, pipeline: &str) -> Self {
        use OutputFormat::{Arrow, Json};
        let output = Self {
            format: table.get(output_keys::format).and_then(|item| item.choice(&OUTPUT_FORMATS)),
            subject_strategy: SubjectNameStrategy::read(table, output_keys::subject, output_keys::strategy)
                .unwrap_or_else(|| SubjectNameStrategy::Own(pipeline.to_owned())),
            register: table.value(output_keys::register, |item| item.choice(&REGISTER_MODES)),
            compression: table.value(output_keys::compression, |item| item.choice(&CODECS)),
        };
        if let Some(key) =
            [output_keys::subject, output_keys::strategy, output_keys::register].into_iter().find(|key| table.has(*key))
            && matches!(output.format, Some(Json | Arrow))
        {
            let remedy = "remove it, or use \"avro\", \"protobuf\" or \"json-schema\"";
            table
                .problem::<()>(format!("this format has no registered schema, so `{}` does nothing", key.name), remedy);
        }
        if table.has(output_keys::compression) && output.format != Some(Arrow) {
            table.problem::<()>("only Arrow output has a compression of its own".to_owned(), "remove `compression`");
        }
        output
    }

    /// Returns whether values are written anew, whatever the steps do.
    pub fn converts(&self) -> bool {
        self.format.is_some() || self.register == Register::Latest
    }

    /// Returns whether values are converted to a format that names its schema in a registry.
    pub fn needs_registry(&self) -> bool {
        self.converts() && !matches!(self.format, Some(OutputFormat::Json | OutputFormat::Arrow))
    }
}
