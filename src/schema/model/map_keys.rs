//! Connect's maps whose keys are not strings. They are arrays: of records with a `key` and a `value`, or in an embedded
//! schema of pairs.

use std::sync::Arc;

use super::connect::ConnectType;
use super::{Detail, Kind, Schema, Type, TypeId};
use crate::path::{Part, Pattern};

const KEY: &str = "key";
const VALUE: &str = "value";

/// The detail of the type of a pair's items, if a mask keeps the first.
struct KeptKey;

impl Type {
    /// Returns whether it is the type of a key and its value in a pair, and a mask keeps the key.
    pub fn keeps_pair_key(&self) -> bool {
        self.detail.get::<KeptKey>().is_some()
    }
}

impl Schema {
    /// Returns the types of the entries of such maps.
    pub fn map_entries(&self) -> impl Iterator<Item = TypeId> {
        let is_marked = |ty: &Type| ty.connect == Some(ConnectType::Map);
        self.types.iter().filter_map(move |array| {
            let Kind::Array(item) = array.kind else { return None };
            let is_record = self.fields(&item).map(|field| &field.name).eq([KEY, VALUE])
                || self.fields(&item).map(|field| &field.name).eq([VALUE, KEY]);
            (is_marked(array) || is_record && is_marked(&self[item])).then_some(item)
        })
    }

    /// Returns the schema under which a mask of these paths keeps the keys of such maps, as it does those of any other.
    /// Returns `None` if there are none, or if a path may name them. A key that has tags or fields is never kept.
    pub fn with_kept_map_keys(&self, paths: &[Pattern]) -> Option<Arc<Self>> {
        if self.map_entries().next().is_none() || paths.iter().any(|path| self.may_name_map_key(path)) {
            return None;
        }
        let mut schema = self.clone();
        for entry in self.map_entries() {
            match &mut schema.types[entry as usize].kind {
                Kind::Record(fields) => {
                    for field in fields.iter_mut().filter(|field| field.name == KEY) {
                        field.is_kept_key =
                            field.tags.is_empty() && field.aliases.is_empty() && !self.holds_fields(field.ty);
                    }
                }
                Kind::Array(item) if matches!(self[*item].kind, Kind::Union(_)) => {
                    let item = *item as usize;
                    schema.types[item].detail = Detail::new(KeptKey);
                }
                _ => {}
            }
        }
        Some(Arc::new(schema))
    }

    fn may_name_map_key(&self, path: &Pattern) -> bool {
        let names_key = |part: &Part| match part {
            Part::Name(name) => name == KEY,
            Part::Glob(glob) => glob.glob().glob() != "*" && glob.is_match(KEY),
            Part::AnyDepth => false,
        };
        let is_column = self.resolve(&path.leading_names()).len() == path.parts.len();
        !is_column && path.parts.iter().any(names_key)
    }
}
