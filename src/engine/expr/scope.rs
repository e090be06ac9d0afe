//! Where in a value a step's paths start.

use crate::path::Pattern;
use crate::schema::connect::{SCHEMA, has_wrapper};
use crate::schema::debezium::{AFTER, BEFORE, IMAGES, OP, SOURCE};
use crate::schema::model::Schema;

/// The names by which an expression reads the fields of a change event.
const EVENT_FIELDS: [(&str, &str); 4] = [("__op", OP), ("__before", BEFORE), ("__after", AFTER), ("__source", SOURCE)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathScope {
    Value,
    /// A row of a change event. Expressions read and write this image, and other steps work on both.
    Image(&'static str),
}

/// Returns the field of a change event that a path starts at, unless it names a column of the row.
pub fn event_field(path: &[String]) -> Option<&'static str> {
    EVENT_FIELDS.iter().find(|(name, _)| path.first().is_some_and(|first| first == name)).map(|(_, field)| *field)
}

fn behind(first: &str, path: &[String]) -> Vec<String> {
    [&[first.to_owned()], path].concat()
}

impl PathScope {
    /// Returns how many paths into the value each of a step's paths stands for.
    pub fn copies(self) -> usize {
        if self == Self::Value { 1 } else { IMAGES.len() }
    }

    /// Returns the path into the value that an expression reads.
    pub fn read(self, path: &[String]) -> Vec<String> {
        match event_field(path) {
            Some(field) if self != Self::Value => behind(field, &path[1..]),
            _ => self.own(path),
        }
    }

    /// Returns the path into the value that a column has in this image.
    pub fn own(self, path: &[String]) -> Vec<String> {
        if let Self::Image(image) = self { behind(image, path) } else { path.to_vec() }
    }

    /// Returns a column's path into the value for each image.
    pub fn each(self, path: &[String]) -> Vec<Vec<String>> {
        if self == Self::Value { vec![path.to_vec()] } else { IMAGES.map(|image| behind(image, path)).into() }
    }

    /// Returns patterns into the value, with the copies of each one next to each other.
    pub fn patterns(self, patterns: &[Pattern]) -> Vec<Pattern> {
        let starts = self.each(&[]);
        patterns.iter().flat_map(|pattern| starts.iter().map(|start| pattern.rest_behind(start, 0))).collect()
    }

    /// Returns the patterns for a step that keeps these columns, and so also all that lies around the row.
    pub fn kept(self, schema: &Schema, patterns: &[Pattern]) -> Vec<Pattern> {
        let is_around = |name: &&String| match self {
            Self::Value => *name == SCHEMA && has_wrapper(schema),
            Self::Image(_) => !IMAGES.contains(&name.as_str()),
        };
        let around = schema.fields(&schema.root).map(|field| &field.name).filter(is_around);
        let around = around.map(|name| Pattern::literal(std::slice::from_ref(name)));
        self.patterns(patterns).into_iter().chain(around).collect()
    }
}
