//! Runs pipelines or a topology on rows of JSON.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use super::catalog::MemoryCatalog;
use super::compare::{Rules, differences};
use super::encode::{self, ValueFormat, Writer};
use super::expect::{named_topic, parse_expected_row};
use super::json::Json;
use super::pipelines::PipelineRun;
use super::run::{Outcome, SentRecord};
use super::tables::Tables;
use super::topology::TopologyRun;
use super::{Error, Schema, decode};
use crate::config::Config;
use crate::engine::config::{InputConfig, InputFormat};
use crate::framing::Framing;

/// Runs pipelines or a topology of a config in memory, with the code that serves them.
///
/// Rows are JSON, as in `[[test]]`: the value's fields, with any of `__key`, `__headers`, `__timestamp`, `__topic` and
/// `__partition`. Each goes through pipelines in a batch of its own. A made-up key stands in for a key service's.
///
/// A row whose `__topic` is that of a table fills the table, for the rows that are sent after it.
pub struct Driver {
    run: Run,
    tables: Tables,
    /// The records that were sent since the last run, or that wait behind one for a table.
    waiting: VecDeque<SentRecord>,
    has_ended: bool,
    framing: Framing,
    schemas: Arc<MemoryCatalog>,
    /// The writer of each topic's values.
    writers: HashMap<String, Writer>,
    /// The latest version of each subject.
    latest: HashMap<String, Writer>,
    /// The topic of the rows that name none.
    pub(super) topic: Option<String>,
    principal: Option<String>,
    unwritable: BTreeSet<String>,
    sent: usize,
    pub(super) outcome: Outcome,
}

enum Run {
    Pipelines(Box<PipelineRun>),
    Topology(Box<TopologyRun>),
}

/// A failure around weir that a test can inject. It lasts until [`Driver::heal`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The registry is down, so weir has only what it has looked up before. Records that need more wait, and hold back
    /// later ones.
    RegistryDown,
    /// This sink, dead-letter or divert topic refuses every record.
    Unwritable(String),
    /// A topology's slots work in random order, and crash between commits. The same seed gives the same crashes.
    Crashes(u64),
}

/// Returns a copy of the config that needs no key service, and has empty tables.
fn offline(config: &Config) -> Config {
    let mut config = config.clone();
    config.make_keys_local();
    config.make_table_rows(true);
    config
}

impl Driver {
    /// Runs one pipeline, or a view behind its topic's fetch pipelines. Rows go to the first topic that it reads, unless
    /// they have a `__topic`.
    pub fn pipeline(config: &Config, name: &str) -> Result<Self, Error> {
        Self::pipelines(config, &[name])
    }

    /// Runs pipelines of either direction, each on the output of the one before.
    pub fn pipelines(config: &Config, names: &[&str]) -> Result<Self, Error> {
        let config = &offline(config);
        let run = PipelineRun::new(config, names)?;
        let topic = run.default_topic().map(str::to_owned);
        Self::new(config, topic, Run::Pipelines(Box::new(run)))
    }

    /// Runs a topology. Rows go to its first source topic, unless they have a `__topic`.
    pub fn topology(config: &Config, name: &str) -> Result<Self, Error> {
        let config = &offline(config);
        let run = TopologyRun::new(config, name)?;
        let topic = run.config.source_topics().next().map(str::to_owned);
        Self::new(config, topic, Run::Topology(Box::new(run)))
    }

    fn new(config: &Config, topic: Option<String>, run: Run) -> Result<Self, Error> {
        Ok(Self {
            run,
            tables: Tables::new(config)?,
            waiting: VecDeque::new(),
            has_ended: false,
            framing: config.framing,
            schemas: Arc::default(),
            writers: HashMap::new(),
            latest: HashMap::new(),
            topic,
            principal: None,
            unwritable: BTreeSet::new(),
            sent: 0,
            outcome: Outcome::default(),
        })
    }

    /// Registers a schema under the topic's subject, and writes the topic's later rows with it.
    pub fn write_with(&mut self, topic: &str, schema: &Schema) -> Result<(), Error> {
        let record = schema.parsed.at(&schema.indexes).map_err(Error)?.record_name();
        let subject = self.input(topic)?.subject_strategy.subject(topic, &record);
        let writer = self.add(&subject, schema)?;
        self.writers.insert(topic.to_owned(), writer);
        Ok(())
    }

    /// Registers a subject's latest version. Keys are written with that of `<topic>-key`.
    pub fn register(&mut self, subject: &str, schema: &Schema) -> Result<(), Error> {
        self.latest.insert(subject.to_owned(), self.add(subject, schema)?);
        Ok(())
    }

    fn add(&self, subject: &str, schema: &Schema) -> Result<Writer, Error> {
        let id = self.schemas.add(subject, schema);
        let indexes = schema.indexes.clone();
        Ok(Writer { schema: schema.parsed.at(&indexes).map_err(Error)?, id, indexes })
    }

    /// Sets the principal of the client that sends or fetches the later rows. At first it is unknown.
    pub fn log_in(&mut self, principal: Option<&str>) {
        self.principal = principal.map(str::to_owned);
    }

    /// Returns true if anything that is tested reads the records' values.
    fn reads_value(&self) -> bool {
        match &self.run {
            Run::Pipelines(run) => run.tested.iter().any(|pipeline| pipeline.config.reads_value()),
            Run::Topology(_) => true,
        }
    }

    /// Returns the settings that the topic's values are read with.
    fn input(&self, topic: &str) -> Result<&InputConfig, Error> {
        if let Some(input) = self.tables.input(topic).filter(|_| !self.reads(topic)) {
            return Ok(input);
        }
        match &self.run {
            Run::Pipelines(run) if run.has_topic(topic) => Ok(&run.first_reader().config.input),
            Run::Pipelines(run) => {
                Err(Error(format!("`{topic}` is no topic of pipeline {}", run.tested[0].config.name)))
            }
            Run::Topology(run) => {
                let mut sources = run.config.nodes.iter().filter_map(|node| node.source());
                let source = sources.find(|source| source.topics.iter().any(|own| own == topic));
                let absent = || Error(format!("`{topic}` is no source of topology {}", run.config.name));
                Ok(&source.ok_or_else(absent)?.input)
            }
        }
    }

    /// Returns whether what is tested names a topic as its input.
    fn reads(&self, topic: &str) -> bool {
        match &self.run {
            Run::Pipelines(run) => run.tested.iter().any(|it| it.config.read_topics().any(|own| own == topic)),
            Run::Topology(run) => run.config.source_topics().any(|own| own == topic),
        }
    }

    /// Returns the topics of tables and of a topology's sources, which must have their schemas before any row is sent.
    pub(super) fn source_topics(&self) -> Vec<String> {
        let mut topics = Vec::from_iter(self.tables.topics().map(str::to_owned));
        if let Run::Topology(run) = &self.run {
            topics.extend(run.config.source_topics().map(str::to_owned));
        }
        topics
    }

    pub(super) fn topic_of(&self, row: &Json) -> Result<String, Error> {
        let unnamed =
            || Error("the pipeline has only globs for topics; set `topic`, or `__topic` in the row".to_owned());
        named_topic(row)?.or(self.topic.as_deref()).map(str::to_owned).ok_or_else(unnamed)
    }

    /// Adds a row to the input. Nothing works on it before [`Driver::run`].
    pub fn send(&mut self, row: &str) -> Result<(), Error> {
        let mut row = Json::parse(row).map_err(Error)?;
        let topic = self.topic_of(&row)?;
        let [_, partition, client_id] = ["__topic", "__partition", "__client_id"].map(|key| row.remove(key));
        let partition = partition.map_or(Some(0), |given| given.to_string().parse().ok()).filter(|number| *number >= 0);
        let partition = partition.ok_or_else(|| Error("`__partition` must be a number from 0".to_owned()))?;
        let client_id = match client_id {
            Some(Json::Text(name)) => name,
            Some(_) => return Err(Error("`__client_id` must be a string".to_owned())),
            None => String::new(),
        };
        let writer = self.writers.get(&topic);
        let format = self.input(&topic)?.formats.iter().find_map(|format| match format {
            InputFormat::Registry => writer.map(ValueFormat::Prefixed),
            InputFormat::Arrow => writer.map(ValueFormat::Arrow),
            _ => Some(ValueFormat::Json),
        });
        let format = format.unwrap_or(if self.reads_value() { ValueFormat::Unknown } else { ValueFormat::Json });
        let key_writer = self.latest.get(&format!("{topic}-key"));
        let record = encode::record(self.framing, row, format, key_writer).map_err(Error)?;
        self.sent += 1;
        let principal = self.principal.clone();
        self.waiting.push_back(SentRecord { number: self.sent, topic, partition, principal, client_id, record });
        Ok(())
    }

    /// Works until nothing more can be done. It fails only for a topology that would not start.
    pub fn run(&mut self) -> Result<(), Error> {
        while let Some(sent) = self.waiting.pop_front() {
            let fills_table = self.tables.input(&sent.topic).is_some();
            if fills_table && !self.fill_tables(&sent)? {
                self.waiting.push_front(sent);
                return Ok(());
            }
            if !fills_table || self.reads(&sent.topic) {
                match &mut self.run {
                    Run::Pipelines(run) => run.send(sent),
                    Run::Topology(run) => run.send(sent),
                }
            }
        }
        if let Run::Topology(run) = &mut self.run {
            run.has_ended = self.has_ended;
        }
        self.run_sent()
    }

    /// Applies a record to its tables, once the records before it have run. Returns false if any of them must wait.
    fn fill_tables(&mut self, sent: &SentRecord) -> Result<bool, Error> {
        if self.has_unfinished() {
            self.run_sent()?;
        }
        Ok(!self.has_unfinished() && self.tables.fill(sent, &*self.schemas))
    }

    fn has_unfinished(&self) -> bool {
        match &self.run {
            Run::Pipelines(run) => run.has_waiting(),
            Run::Topology(run) => run.has_waiting(),
        }
    }

    fn run_sent(&mut self) -> Result<(), Error> {
        match &mut self.run {
            Run::Pipelines(run) => run.run(&*self.schemas, &self.unwritable, &mut self.outcome),
            Run::Topology(run) => self.outcome = run.run(&self.schemas, &self.unwritable)?,
        }
        Ok(())
    }

    /// Runs as if the input had ended for good: every window closes, and any later row is late.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.has_ended = true;
        self.run()
    }

    /// Adds a fault to those that are there.
    pub fn inject(&mut self, fault: Fault) {
        match (fault, &mut self.run) {
            (Fault::RegistryDown, _) => self.schemas.set_down(true),
            (Fault::Unwritable(topic), _) => _ = self.unwritable.insert(topic),
            (Fault::Crashes(seed), Run::Topology(run)) => run.crashes = Some(fastrand::Rng::with_seed(seed)),
            // A pipeline has no state to lose.
            (Fault::Crashes(_), Run::Pipelines(_)) => {}
        }
    }

    /// Ends every fault.
    pub fn heal(&mut self) {
        self.schemas.set_down(false);
        self.unwritable.clear();
        if let Run::Topology(run) = &mut self.run {
            run.crashes = None;
        }
    }

    /// Returns the rows that have come out on a topic so far, as JSON.
    pub fn rows(&self, topic: &str) -> Vec<String> {
        self.decoded(topic).iter().map(Json::to_string).collect()
    }

    fn decoded(&self, topic: &str) -> Vec<Json> {
        let own = self.outcome.records.iter().filter(|(own, _)| own == topic);
        own.flat_map(|(_, record)| decode::rows(self.framing, record, &|named, _| self.schemas.find(named))).collect()
    }

    /// Returns why each bad record so far was bad, whatever `on_error` did with it, and why a topology stands still.
    pub fn errors(&self) -> &[String] {
        &self.outcome.errors
    }

    /// Fails with the differences unless these rows, and no others, have come out.
    ///
    /// Fields that a row does not name are not compared. A row's `__topic` is by default the input's, or a topology's
    /// first sink. Dead letters count only if a row names their topic. A topology's rows may come in any order.
    pub fn expect(&self, rows: &[impl AsRef<str>]) -> Result<(), Error> {
        let lines = self.differences(rows, false)?;
        if lines.is_empty() { Ok(()) } else { Err(Error([lines, self.outcome.notes.clone()].concat().join("\n"))) }
    }

    /// Returns the differences between the expected rows and those that have come out, line by line.
    pub(super) fn differences(&self, rows: &[impl AsRef<str>], is_exact: bool) -> Result<Vec<String>, Error> {
        let default_topic = match &self.run {
            Run::Pipelines(_) => self.topic.as_deref(),
            Run::Topology(run) => run.config.sink_topics().next(),
        };
        let dead_letter_topics = self.dead_letter_topics();
        let mut expected = BTreeMap::new();
        for (topic, _) in &self.outcome.records {
            if !dead_letter_topics.contains(&topic.as_str()) {
                expected.insert(topic.clone(), Vec::new());
            }
        }
        for (row, number) in rows.iter().zip(1..) {
            let parsed = parse_expected_row(row.as_ref(), default_topic);
            let (topic, row) = parsed.map_err(|why| Error(format!("expected row {number}: {why}")))?;
            expected.entry(topic).or_default().push((number, row));
        }
        let rules = Rules { is_exact, is_ordered: matches!(self.run, Run::Pipelines(_)) };
        let mut lines = Vec::new();
        for (topic, rows) in &expected {
            let is_default = Some(topic.as_str()) == default_topic;
            for line in differences(rows, &self.decoded(topic), rules) {
                lines.push(if is_default || line.starts_with(' ') { line } else { format!("on {topic}, {line}") });
            }
        }
        Ok(lines)
    }

    fn dead_letter_topics(&self) -> Vec<&str> {
        match &self.run {
            Run::Pipelines(run) => {
                run.tested.iter().filter_map(|pipeline| pipeline.config.dead_letter_topic.as_deref()).collect()
            }
            Run::Topology(run) => Vec::from_iter(run.config.side_output_topic()),
        }
    }
}
