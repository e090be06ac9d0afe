//! What planning a topology, or checking its plan, has found to be wrong or missing.

use super::paths::{Location, Path};
use crate::config::TopologyConfig;
use crate::engine::Description;
use crate::schema::Lookup;

#[derive(Debug, Default)]
pub struct Findings {
    pub problems: Vec<Problem>,
    /// What is not there yet, such as a subject's first schema.
    pub missing: Vec<String>,
    /// The lookups that need results first.
    pub lookups: Vec<Lookup>,
}

/// A mistake in the config.
#[derive(Debug, PartialEq, Eq)]
pub struct Problem {
    pub location: Option<Location>,
    /// The message, which starts with the name of the location.
    pub message: String,
}

impl Problem {
    pub fn at(location: Location, config: &TopologyConfig, why: &str) -> Self {
        Self { location: Some(location), message: format!("{}: {why}", location.name(config)) }
    }
}

impl From<String> for Problem {
    fn from(message: String) -> Self {
        Self { location: None, message }
    }
}

impl From<Problem> for Findings {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem], ..Self::default() }
    }
}

impl From<String> for Findings {
    fn from(message: String) -> Self {
        Problem::from(message).into()
    }
}

impl Findings {
    pub fn problem_messages(&self) -> Vec<&str> {
        self.problems.iter().map(|problem| problem.message.as_str()).collect()
    }

    /// Adds what the description of a path's steps from the index `first` on has found.
    pub(super) fn note(&mut self, config: &TopologyConfig, path: &Path, first: usize, description: &Description) {
        for (step, message) in &description.problems {
            let problem = Problem::at(path.location(first + step), config, message);
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }
        for warning in &description.warnings {
            let missing = format!("node {}: {warning}", config.nodes[path.start].name);
            if !self.missing.contains(&missing) {
                self.missing.push(missing);
            }
        }
        self.lookups.extend(description.lookups.iter().cloned());
    }
}
