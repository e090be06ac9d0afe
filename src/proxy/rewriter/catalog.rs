//! The registry as one frame's pipelines see it.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::registry::Registry;
use crate::schema::{Catalog, Lookup, LookupResult};
use crate::table::Rewind;

/// A catalog that keeps "unknown" results for the length of one frame. A frame may have so many that the first would
/// expire from the registry's cache before the last are resolved.
pub struct FrameCatalog {
    registry: Option<Registry>,
    unknown: Mutex<HashSet<Lookup>>,
    pub rewind: Mutex<Option<Arc<Rewind>>>,
}

impl FrameCatalog {
    pub fn new(registry: Option<Registry>) -> Self {
        Self { registry, unknown: Mutex::default(), rewind: Mutex::default() }
    }
}

impl Catalog for FrameCatalog {
    fn result(&self, lookup: &Lookup) -> Option<LookupResult> {
        if self.unknown.lock().contains(lookup) {
            return Some(LookupResult::Unknown);
        }
        let result = self.registry.as_ref()?.result(lookup);
        if matches!(result, Some(LookupResult::Unknown)) {
            self.unknown.lock().insert(lookup.clone());
        }
        result
    }

    fn is_configured(&self) -> bool {
        self.registry.is_some()
    }

    fn rewind(&self) -> Option<Arc<Rewind>> {
        self.rewind.lock().clone()
    }
}
