//! What the tests of all parsers share with the fuzzers.

use std::path::Path;

/// Adds `input` to the corpus of a fuzzer. `fuzz/run` sets the variable, so that its fuzzers start from the inputs of
/// these tests.
pub fn seed_fuzzer(target: &str, input: &[u8]) {
    if let Some(corpus) = std::env::var_os("WEIR_FUZZ_CORPUS") {
        let name = format!("{:x}", xxhash_rust::xxh3::xxh3_64(input));
        std::fs::write(Path::new(&corpus).join(target).join(name), input).unwrap();
    }
}

/// Runs the inputs on which a fuzzer once failed.
pub fn replay_fuzz_inputs(target: &str, run: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/found").join(target);
    for entry in folder.read_dir().into_iter().flatten() {
        run(&std::fs::read(entry.unwrap().path()).unwrap());
    }
}
