//! The program in `examples/extensions`, by its command line.

use std::path::Path;

use serde_json::Value;

use crate::{root, run, weir};

fn example(arguments: &[&str]) -> (i32, String) {
    let program = Path::new(env!("CARGO_BIN_EXE_weir")).with_file_name("examples/extensions");
    assert!(program.exists(), "run `cargo build --examples` first");
    run(&program, &root().join("examples/extensions"), arguments)
}

#[test]
fn the_example_passes_its_check_and_its_tests() {
    for (command, expected) in [("check", "The config is valid"), ("test", "2 passed, 0 failed")] {
        let (status, printed) = example(&[command]);
        assert!(status == 0 && printed.contains(expected), "{printed}");
    }
}

#[test]
fn its_config_schema_has_its_own_keys() {
    let (status, printed) = example(&["schema"]);
    assert_eq!(status, 0);
    serde_json::from_str::<Value>(&printed).unwrap();
    assert!(printed.contains("\"check_card\": {") && printed.contains("\"balance\": {"));
}

#[test]
fn plain_weir_refuses_its_config() {
    let (status, printed) = weir(&root().join("examples/extensions"), &["check"]);
    assert_ne!(status, 0);
    assert!(printed.contains("check_card") && printed.contains("balance"), "{printed}");
}
