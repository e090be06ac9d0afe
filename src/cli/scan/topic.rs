//! Scans one topic's sample, and runs it through the fetch pipelines of each kind of reader.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use weir_sql::Expression;

use super::decode::{Decoded, Decoder};
use super::findings::{self, Found, Subject};
use super::leaves::{self, Location, Root};
use super::names::Names;
use super::report::{Finding, TopicReport};
use crate::cli::common::sample::{self, SampledRecord};
use crate::cli::common::{DryRunCatalog, Progress, dry_run};
use crate::cli::init::path::Segment;
use crate::config::hiding::{self, Readers, SchemaColumn, Visibility};
use crate::config::{Config, Direction, ReadAs, ViewConfig};
use crate::engine::effects::{self, Column, Reads};
use crate::erasure::Access;
use crate::followers::Followers;
use crate::glob::FILLER;
use crate::kafka::Connector;
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::rewrite::Pipelines;
use crate::rewrite::trace::Tracer;
use crate::steps::filter::Filter;

const DIRECT_READER: &str = "a reader that goes straight to the brokers";

pub struct Scanner<'s> {
    config: &'s Config,
    /// The config's pipelines, with conditions that are always true.
    pipelines: Pipelines,
    registry: Option<Registry>,
    metrics: Metrics,
    progress: &'s Progress,
    _followers: Followers,
}

/// What one kind of reader gets of a sample.
#[derive(Default)]
struct Delivery {
    clear: BTreeSet<Subject>,
    /// What steps have added that the stored records do not show, with the number of records.
    added: BTreeMap<Subject, usize>,
    bad_records: usize,
}

impl<'s> Scanner<'s> {
    pub fn new(config: &'s Config, progress: &'s Progress) -> Result<Self> {
        let metrics = Metrics::default();
        // A filter that drops this sample passes the next record of its kind, so it hides no column.
        let mut unfiltered = config.clone();
        let always = Expression::parse("true")?;
        for step in unfiltered.pipelines.iter_mut().flat_map(|pipeline| &mut pipeline.steps) {
            if matches!(step.effects.reads, Reads::Condition(_)) {
                step.replace(Filter(always.clone()));
            }
        }
        let registry = config.registry.as_ref().map(|registry| Registry::new(registry, &metrics)).transpose()?;
        let pipelines = Pipelines::new(&unfiltered, &metrics)?;
        let _followers = Followers::start(config, &Connector::new(&config.kafka)?, &metrics, Access::ReadOnly);
        Ok(Self { config, pipelines, registry, metrics, progress, _followers })
    }

    /// Scans a topic with its views, or one view by itself.
    pub async fn scan(&self, name: &str, limit: u32) -> Result<TopicReport> {
        let topic = self.config.own_topics.topic_of_view(name).unwrap_or(name);
        let sample = &sample::both_ends(topic, limit, self.config).await?;
        let catalog = &mut DryRunCatalog::default();
        let registry = self.registry.as_ref();
        let mut decoder = Decoder { topic, framing: self.config.framing, registry, catalog, declared: HashSet::new() };
        let mut records = Vec::new();
        for sampled in sample {
            self.progress.set(format!("{topic}: decoded {} of {} records", records.len(), sample.len()));
            records.push(decoder.decode(&sampled.record).await?);
        }
        self.progress.set(format!("{topic}: searching {} records", sample.len()));
        let names = Names::infer(&records, decoder.declared.clone());
        let leaves: Vec<_> = records.iter().map(|record| leaves::list(record, &names)).collect();
        let found = findings::search(&leaves);

        let mut report = TopicReport::new(name, sample.len());
        report.encodings = records.iter().filter_map(|record| Some(record.value.as_ref()?.encoding)).collect();
        let headers = records.iter().flat_map(|record| &record.headers);
        report.header_names = headers.filter(|(name, _)| names.has(name)).map(|(name, _)| name.clone()).collect();
        let unreadable = records.iter().filter(|record| record.is_unreadable).count();
        if unreadable > 0 {
            let cause = if registry.is_some() { "that does not decode them" } else { "and no registry is set" };
            report.notes.push(format!("{unreadable} value(s) name a schema {cause}, so they were searched as text"));
        }
        report.notes.extend(self.view_notes(name));
        let mut deliveries = Vec::new();
        for readers in self.readers(name) {
            let delivery = self.deliver(&readers, sample, &found, &names, &mut decoder).await?;
            if delivery.bad_records > 0 {
                let count = delivery.bad_records;
                report.notes.push(format!("{count} record(s) are bad for {}, and are withheld", readers.description));
            }
            deliveries.push((readers, delivery));
        }
        let stored = findings::count(&found);
        let mut counts = stored.clone();
        for (subject, records) in deliveries.iter().flat_map(|(_, delivery)| &delivery.added) {
            let total = records + stored.get(subject).unwrap_or(&0);
            let count = counts.entry(subject.clone()).or_default();
            *count = total.max(*count);
        }
        for (subject, records) in counts {
            let is_stored = stored.contains_key(&subject);
            let (clear, hidden): (Vec<_>, Vec<_>) = deliveries.iter().partition(|(_, it)| it.clear.contains(&subject));
            let describe = |all: &[&(Readers, _)]| all.iter().map(|(readers, _)| readers.description.clone()).collect();
            let mut hidden_from: Vec<_> = describe(&hidden);
            hidden_from.extend((!is_stored).then(|| DIRECT_READER.to_owned()));
            report.findings.push(Finding {
                records,
                is_stored,
                is_exposed: clear.iter().any(|(readers, _)| readers.has_unnamed),
                is_allowed: false,
                is_hidden_on_produce: is_stored && self.is_hidden_on_produce(topic, &subject.0),
                hidden_from,
                clear_for: describe(&clear),
                location: subject.0,
                kind: subject.1,
            });
        }
        Ok(report)
    }

    /// Returns the names of a topic's views, or the name itself if it is a view's.
    fn views(&self, name: &str) -> impl Iterator<Item = (&str, &ViewConfig)> {
        let all = self.config.pipelines.iter().filter_map(|it| Some((it.name.as_str(), it.view.as_ref()?)));
        all.filter(move |(own, view)| *own == name || view.topic == name)
    }

    /// Returns each kind of reader of a topic and of its views, or those of one view.
    fn readers(&self, name: &str) -> Vec<Readers> {
        let dataflow = self.config.dataflow();
        let views: Vec<_> = self.views(name).map(|(view, _)| view).filter(|view| *view != name).collect();
        let mut all = hiding::readers(&dataflow, name);
        if let ([only], [_, ..]) = (&mut all[..], &views[..]) {
            only.description = "readers of the topic".to_owned();
        }
        for view in views {
            let of_view = hiding::readers(&dataflow, view);
            let is_only = of_view.len() == 1;
            all.extend(of_view.into_iter().map(|readers| {
                let who = if is_only { "readers of" } else { &format!("{} on", readers.description) };
                Readers { description: format!("{who} view {view}"), ..readers }
            }));
        }
        all
    }

    /// Names the views whose readers can read the topic instead.
    fn view_notes(&self, name: &str) -> impl Iterator<Item = String> {
        let open = self.views(name).filter(|(_, view)| view.read_as == ReadAs::Client);
        open.map(|(own, ViewConfig { topic, .. })| {
            format!("the readers of view {own} may also read {topic}, as the view has no read_as = \"weir\"")
        })
    }

    async fn deliver(
        &self,
        readers: &Readers,
        sample: &[SampledRecord],
        found: &[Found<'_>],
        names: &Names,
        decoder: &mut Decoder<'_>,
    ) -> Result<Delivery> {
        let topic = readers.topic.as_str();
        let principal = readers.principal.as_deref().map(Into::into);
        let Some(chain) = self.pipelines.chain(&readers.listener, Direction::Fetch, &topic.into(), principal.as_ref())
        else {
            return Ok(Delivery { clear: found.iter().flat_map(Found::subjects).collect(), ..Delivery::default() });
        };
        let may_add = self.may_add_data(topic);
        let tracer = Tracer::new(chain, &self.config.limits);
        let mut delivered = Vec::new();
        let mut delivery = Delivery::default();
        for (done, (sampled, found)) in sample.iter().zip(found).enumerate() {
            if !may_add && found.subjects().is_subset(&delivery.clear) {
                continue;
            }
            self.progress.set(format!("{topic}: ran {done} records through the fetch pipelines"));
            let trace = dry_run(&tracer, sampled, decoder.catalog, decoder.registry, &self.metrics).await?;
            delivery.bad_records += usize::from(trace.stop.is_some_and(|stop| stop.is_error()));
            for record in &trace.passed {
                let record = decoder.decode(record).await?;
                delivery.clear.extend(found.subjects_in(&leaves::list(&record, names)));
                delivered.extend(may_add.then_some((found, record)));
            }
        }
        delivery.added = count_added(delivered, decoder.declared.clone());
        delivery.clear.extend(delivery.added.keys().cloned());
        Ok(delivery)
    }

    /// Returns whether a reader of the topic may get data that its records do not show: plaintext, or a table's rows.
    fn may_add_data(&self, topic: &str) -> bool {
        let own = self.config.pipelines.iter().filter(|it| it.has_topic(topic, &self.config.own_topics));
        let mut steps = own.flat_map(|pipeline| &pipeline.steps);
        steps.any(|step| step.effects.decrypts() || step.effects.lookup().is_some())
    }

    /// Returns whether produce pipelines would have kept the location's values out of the topic.
    fn is_hidden_on_produce(&self, topic: &str, location: &Location) -> bool {
        let name = |segment: &Segment| if let Segment::Name(name) = segment { name.clone() } else { FILLER.to_owned() };
        let root = match location.root {
            Root::Value => effects::Root::Value,
            Root::Key => effects::Root::Key,
            Root::Headers => effects::Root::Headers,
        };
        let paths = vec![Column { root, names: location.path.iter().map(name).collect() }];
        let column = SchemaColumn { name: FILLER.to_owned(), paths, tags: Vec::new() };
        // The last kind of reader gets what the topic stores.
        let stored = hiding::exposure(&self.config.dataflow(), topic, Some(vec![column])).pop();
        let mut columns = stored.into_iter().flat_map(|exposure| exposure.columns);
        !location.is_names
            && columns
                .any(|(visibility, names)| visibility >= Visibility::Hidden && names.iter().any(|it| it == FILLER))
    }
}

/// Searches delivered records, each of which comes with what its stored record holds, and counts what is new in them.
fn count_added(delivered: Vec<(&Found, Decoded)>, declared: HashSet<String>) -> BTreeMap<Subject, usize> {
    let (stored, records): (Vec<_>, Vec<_>) = delivered.into_iter().unzip();
    let names = Names::infer(&records, declared);
    let leaves: Vec<_> = records.iter().map(|record| leaves::list(record, &names)).collect();
    let mut found = findings::search(&leaves);
    for (found, stored) in found.iter_mut().zip(stored) {
        found.remove_known(stored);
    }
    findings::count(&found)
}
