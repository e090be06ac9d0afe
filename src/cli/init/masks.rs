//! Picks what a topic's masks name.

use std::sync::Arc;

use super::columns::Column;
use super::path::{self, Path};
use super::text::list;

/// The paths and tags that one `mask` step names.
#[derive(Default)]
pub struct Mask {
    paths: Vec<Path>,
    tags: Vec<Arc<str>>,
}

/// A topic's two masks. A record that lacks what `required` names is bad, so that a renamed column cannot pass in the
/// clear.
#[derive(Default)]
pub struct Masks {
    pub required: Mask,
    pub optional: Mask,
}

impl Masks {
    /// Masks every personal one of `columns`. Its mask is required if `is_certain` holds for it.
    pub fn pick<'a>(columns: impl Iterator<Item = &'a Column>, is_certain: impl Fn(&Mask) -> bool) -> Self {
        let mut masks = Self::default();
        for column in columns {
            let by_path = column.mask.iter().map(|path| Mask { paths: vec![path.clone()], tags: Vec::new() });
            let by_tag = column.tags.iter().map(|tag| Mask { paths: Vec::new(), tags: vec![tag.clone()] });
            for one in by_path.chain(by_tag) {
                let mask = if is_certain(&one) { &mut masks.required } else { &mut masks.optional };
                mask.add(one);
            }
        }
        masks
    }

    /// Returns true if a mask names the column, or a record around it, by its path.
    fn covers(&self, column: &Column) -> bool {
        self.required.paths.iter().chain(&self.optional.paths).any(|mask| path::covers(mask, &column.path))
    }

    /// Returns true if `column`, which is one of `columns`, comes out masked.
    pub fn hides(&self, column: &Column, columns: &[Column]) -> bool {
        let is_tagged_around = |outer: &Column| !outer.tags.is_empty() && column.path.starts_with(&outer.path);
        self.covers(column) || columns.iter().any(is_tagged_around)
    }

    /// Returns the paths and tags in words.
    pub fn names(&self) -> Vec<String> {
        let paths = self.required.paths.iter().chain(&self.optional.paths).map(|path| path::pattern(path));
        let tags = self.required.tags.iter().chain(&self.optional.tags).map(|tag| format!("the tag {tag}"));
        paths.chain(tags).collect()
    }
}

impl Mask {
    fn add(&mut self, mut other: Self) {
        other.paths.retain(|path| !self.paths.contains(path));
        other.tags.retain(|tag| !self.tags.contains(tag));
        self.paths.extend(other.paths);
        self.tags.extend(other.tags);
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.tags.is_empty()
    }

    /// Returns true if a schema with these columns has all that the mask names.
    pub fn is_found_in(&self, columns: &[Column]) -> bool {
        self.paths.iter().all(|mask| columns.iter().any(|column| path::covers(mask, &column.path)))
            && self.tags.iter().all(|tag| columns.iter().any(|column| column.tags.contains(tag)))
    }

    /// Formats the keys of the step's table, as in `columns = ["email"], tags = ["PII"]`.
    pub fn keys(&self) -> String {
        let paths: Vec<_> = self.paths.iter().map(|path| path::pattern(path)).collect();
        let tags: Vec<_> = self.tags.iter().map(ToString::to_string).collect();
        let keys = [("columns", paths), ("tags", tags)].into_iter().filter(|(_, names)| !names.is_empty());
        keys.map(|(key, names)| format!("{key} = {}", list(&names))).collect::<Vec<_>>().join(", ")
    }
}
