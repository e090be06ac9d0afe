use super::*;

#[test]
fn heavy_schemas_evict_the_oldest_and_unknown_ids_evict_none() {
    let results = crate::registry::cache::new(1 << 20);
    for id in 0..10 {
        results.insert(schema(id), Entry::found(Registered::new(Some(id), Err(String::new())), 300_000));
    }
    for id in 10..5000 {
        results.insert(schema(id), Entry::UNKNOWN);
    }
    results.run_pending_tasks();
    assert_eq!(Vec::from_iter((0..10).filter(|id| results.get(&schema(*id)).is_some())), [7, 8, 9]);
}
