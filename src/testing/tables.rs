//! The part of a driver that fills the tables which steps look up.

use super::Error;
use super::run::SentRecord;
use crate::config::Config;
use crate::engine::config::InputConfig;
use crate::engine::table::Filler;
use crate::schema::Catalog;

pub struct Tables(Vec<Filler>);

impl Tables {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let environment = config.environment();
        let fillers = environment.tables.iter().map(|source| Filler::new(source.clone(), &environment));
        fillers.collect::<Result<_, _>>().map(Self).map_err(|error| Error(error.to_string()))
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|filler| &*filler.source.topic)
    }

    /// Returns the settings with which a topic's records are read, if it fills a table.
    pub fn input(&self, topic: &str) -> Option<&InputConfig> {
        self.0.iter().find(|filler| *filler.source.topic == *topic).map(|filler| &filler.source.input)
    }

    /// Applies a record to the tables of its topic. Returns false if it must wait for the registry.
    pub fn fill(&self, sent: &SentRecord, catalog: &dyn Catalog) -> bool {
        let mut fillers = self.0.iter().filter(|filler| *filler.source.topic == sent.topic);
        fillers.all(|filler| filler.apply(std::slice::from_ref(&sent.record), catalog).is_ok())
    }
}
