//! Sends the lookups that pipelines wait for to what has their results: the registry, a key service or a table.

use crate::kms;
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::schema::Lookup;
use crate::table;

/// Runs the lookups and waits a short while for them. Returns true if any has a result, so that a retry gets further.
///
/// With `persistent`, it waits for as long as they take, for a client that will not send its request again.
pub async fn resolve(registry: Option<&Registry>, metrics: &Metrics, lookups: &[Lookup], persistent: bool) -> bool {
    let needs_keys = lookups.iter().any(Lookup::is_for_keys);
    let has_key = needs_keys && kms::resolve(lookups, metrics, persistent).await;
    let has_schema = match registry {
        Some(registry) => registry.resolve(lookups, persistent).await,
        None => false,
    };
    // Each of many records may wait for the same table.
    let table = lookups.iter().find_map(|lookup| if let Lookup::Table(serial) = lookup { Some(*serial) } else { None });
    let has_table = match table {
        Some(serial) => table::resolve(serial, persistent).await,
        None => false,
    };
    has_key || has_schema || has_table
}
