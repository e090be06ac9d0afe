//! Dotted column names with wildcards.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use globset::{GlobBuilder, GlobMatcher};

#[derive(Debug, Clone)]
pub enum Part {
    Name(String),
    /// A part with wildcards. `*` and `?` stay within one part of a path.
    Glob(GlobMatcher),
    /// `**` stands for any number of parts.
    AnyDepth,
}

impl Part {
    fn name(&self) -> Option<&String> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }
}

/// A dotted path, which may have wildcards.
#[derive(Debug, Clone)]
pub struct Pattern {
    pub text: String,
    pub parts: Vec<Part>,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let part = |part: &str| match part {
            "" => Err(format!("`{text}` has an empty part")),
            "**" => Ok(Part::AnyDepth),
            _ if part.contains(['*', '?', '[', '{']) => match GlobBuilder::new(part).build() {
                Ok(glob) => Ok(Part::Glob(glob.compile_matcher())),
                Err(error) => Err(format!("`{text}` is not a valid pattern: {}", error.kind())),
            },
            _ => Ok(Part::Name(part.to_owned())),
        };
        Ok(Self { text: text.to_owned(), parts: text.split('.').map(part).collect::<Result<_, _>>()? })
    }

    pub fn literal(names: &[String]) -> Self {
        Self { text: names.join("."), parts: names.iter().cloned().map(Part::Name).collect() }
    }

    /// Returns the parts that are plain names, which is all of them in a pattern with no wildcards.
    pub fn names(&self) -> Vec<String> {
        self.parts.iter().filter_map(Part::name).cloned().collect()
    }

    /// Returns the parts before the first wildcard.
    pub fn leading_names(&self) -> Vec<String> {
        self.parts.iter().map_while(Part::name).cloned().collect()
    }

    /// Returns the pattern with its first `matched` parts replaced by `names`.
    pub fn rest_behind(&self, names: &[String], matched: usize) -> Self {
        let text: Vec<_> = names.iter().map(String::as_str).chain(self.text.split('.').skip(matched)).collect();
        let parts = names.iter().cloned().map(Part::Name).chain(self.parts[matched..].iter().cloned());
        Self { text: text.join("."), parts: parts.collect() }
    }

    /// Given that `matched` parts match the path so far, calls `reached` with each number of parts that can match after
    /// one more field.
    ///
    /// A name with dots counts as one part, and also as the parts between its dots. A pattern that
    /// ends among those matches too: `client` names the key `client.ip`, as it would the nested form.
    pub fn advance(&self, matched: usize, name: &str, aliases: &[String], reached: &mut impl FnMut(usize)) {
        if !name.contains('.') {
            return self.advance_one(matched, name, aliases, reached);
        }
        let (mut positions, ends_inside) = self.advance_dotted(matched, name, aliases);
        if ends_inside {
            positions.insert(self.parts.len());
        }
        for position in positions {
            reached(position);
        }
    }

    /// Advances like [`Self::advance`], for a pattern that names one column: the key `client.ip` is not the value of
    /// `client`.
    pub fn advance_exactly(&self, matched: usize, name: &str, aliases: &[String], reached: &mut impl FnMut(usize)) {
        let (positions, _) = self.advance_dotted(matched, name, aliases);
        for position in positions {
            reached(position);
        }
    }

    /// Returns the positions after a name that may have dots, and whether the pattern can end at one of the dots.
    fn advance_dotted(&self, matched: usize, name: &str, aliases: &[String]) -> (BTreeSet<usize>, bool) {
        let mut positions = BTreeSet::from([matched]);
        let mut ends_inside = false;
        for part in name.split('.') {
            ends_inside |= positions.contains(&self.parts.len());
            for position in std::mem::take(&mut positions) {
                self.advance_one(position, part, &[], &mut |reached| positions.extend([reached]));
            }
        }
        self.advance_one(matched, name, aliases, &mut |reached| positions.extend([reached]));
        (positions, ends_inside)
    }

    /// Returns whether the last of the first `matched` parts is a name, and no wildcard.
    pub fn is_named_at(&self, matched: usize) -> bool {
        matches!(self.parts[..matched].last(), Some(Part::Name(_)))
    }

    /// Returns whether only one sequence of names leads to the position after `matched` parts.
    pub fn is_literal_to(&self, matched: usize) -> bool {
        self.parts[..matched].iter().all(|part| matches!(part, Part::Name(_)))
            && !matches!(self.parts.get(matched), Some(Part::AnyDepth))
    }

    pub fn matches_everything(&self) -> bool {
        matches!(self.parts[..], [Part::AnyDepth]) || self.text == "*"
    }

    /// Advances like [`Self::advance`], but takes `name` as one part even if it has dots.
    pub fn advance_one(&self, matched: usize, name: &str, aliases: &[String], reached: &mut impl FnMut(usize)) {
        match self.parts.get(matched) {
            Some(Part::AnyDepth) if matched + 1 == self.parts.len() => reached(matched + 1),
            Some(Part::AnyDepth) => {
                reached(matched);
                self.advance_one(matched + 1, name, aliases, reached);
            }
            Some(Part::Name(wanted)) if wanted == name || aliases.contains(wanted) => reached(matched + 1),
            Some(Part::Glob(glob)) if glob.is_match(name) => reached(matched + 1),
            _ => {}
        }
    }
}
