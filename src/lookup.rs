//! Sends the lookups that pipelines wait for to the service that has their results: the registry or a key service.

use crate::kms;
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::schema::Lookup;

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
    has_key || has_schema
}
