//! Problems that show only once a config is planned, reported at their lines like any other.

use std::path::Path;

pub use super::dataflow::PathSegment;
use super::dataflow::find_span;
use super::{Config, Overrides};
use crate::document::Document;
use crate::document::files::Files;
use crate::document::problem::ConfigError;

/// A problem with one value of the config file.
pub struct Finding {
    /// The path from the top-level table to the value. It is followed as far as the file has it.
    pub path: Vec<PathSegment>,
    pub message: String,
    pub remedy: &'static str,
}

/// Reads the files again, and returns the findings as one error with their lines. Returns `None` if there are none.
pub fn report(file: &Path, overrides: &Overrides, findings: Vec<Finding>) -> Option<ConfigError> {
    if findings.is_empty() {
        return None;
    }
    let reread = |files: Files| {
        Document::read(&files, &super::root_keys::KEYS, |root| {
            Config::read_unwatched(root, overrides);
            for Finding { path, message, remedy } in findings {
                root.problem_within(|entries| find_span(entries, &path), message, remedy);
            }
            None::<()>
        })
    };
    Files::read(file, &overrides.include).and_then(reread).err()
}
