mod records;
mod scenarios;
mod simulation;
mod succession;

fn roles(prefix: &str, slots: usize) -> Vec<String> {
    (0..slots).map(|slot| format!("{prefix}-{slot}")).collect()
}
