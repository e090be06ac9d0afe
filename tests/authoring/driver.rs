//! `weir::testing`, as another crate uses it.

use weir::Config;
use weir::testing::{Driver, Fault, Schema};

use super::*;

fn example(name: &str) -> Config {
    Config::load(root().join("examples").join(name).join("proxy.toml"), &Default::default()).unwrap()
}

fn schema(path: &str) -> Schema {
    Schema::load(root().join("examples").join(path)).unwrap()
}

fn revenue() -> Driver {
    let mut driver = Driver::topology(&example("revenue"), "revenue").unwrap();
    driver.write_with("orders", &schema("order.avsc")).unwrap();
    driver
}

fn paid(second: i64, partition: i64) -> String {
    format!(r#"{{"placedAt": {}, "status": "PAID", "amount": 1.5, "__partition": {partition}}}"#, second * 1000)
}

#[test]
fn a_window_closes_with_event_time_or_with_the_end_of_the_input() {
    let mut driver = revenue();
    for (second, rows) in [(10, 0), (89, 0), (90, 1)] {
        driver.send(&paid(second, 0)).unwrap();
        driver.run().unwrap();
        assert_eq!(driver.rows("revenue").len(), rows);
    }
    driver.finish().unwrap();
    driver.expect(&[r#"{"orders": 1}"#, r#"{"orders": 2}"#]).unwrap();
    let differences = driver.expect(&[r#"{"orders": 1}"#, r#"{"orders": 3}"#]).unwrap_err().to_string();
    assert_eq!(differences, "expected row 2 differs from what came:\n  orders: expected 3, got 2");
}

#[test]
fn crashes_change_no_result() {
    for seed in 0..8 {
        let mut driver = revenue();
        for second in 0..180 {
            driver.send(&paid(second, second % 3)).unwrap();
        }
        driver.inject(Fault::Crashes(seed));
        driver.finish().unwrap();
        driver.expect(&[r#"{"orders": 60, "revenue": 90}"#; 3]).unwrap();
    }
}

#[test]
fn a_topology_waits_out_its_registry_and_its_sink_and_then_writes_once() {
    for (fault, errors) in [(Fault::RegistryDown, 0), (Fault::Unwritable("revenue".to_owned()), 1)] {
        let mut driver = revenue();
        driver.send(&paid(1, 0)).unwrap();
        driver.inject(fault);
        driver.finish().unwrap();
        assert_eq!((driver.rows("revenue").len(), driver.errors().len()), (0, errors));
        driver.heal();
        driver.finish().unwrap();
        driver.expect(&[r#"{"orders": 1}"#]).unwrap();
        assert!(driver.errors().is_empty());
    }
}

#[test]
fn a_record_whose_dead_letter_cannot_be_written_fails() {
    let mut driver = Driver::pipeline(&example("protobuf-contract"), "payment-contract").unwrap();
    driver.write_with("payments", &schema("protobuf-contract/payments.proto")).unwrap();
    for fault in [Fault::Crashes(0), Fault::Unwritable("payments-dead".to_owned())] {
        driver.inject(fault);
        driver.send("{}").unwrap();
        driver.run().unwrap();
    }
    assert_eq!((driver.rows("payments").len(), driver.rows("payments-dead").len()), (0, 1));
    assert!(driver.errors()[1].ends_with("step has-id: the record cannot be written to payments-dead"));
}

#[test]
fn cached_schemas_serve_through_an_outage_and_a_new_one_holds_back_later_rows() {
    let mut driver = Driver::pipeline(&example("polars"), "orders-as-arrow").unwrap();
    let text = std::fs::read_to_string(root().join("examples/order.avsc")).unwrap();
    let [old, new] = [&text, &text.replace("\"long\" },", "\"int\" },")].map(|text| Schema::avro(text).unwrap());
    for (id, schema) in [&old, &old, &new, &old].into_iter().enumerate() {
        driver.write_with("orders", schema).unwrap();
        driver.send(&format!(r#"{{"id": {id}}}"#)).unwrap();
        driver.run().unwrap();
        driver.inject(Fault::RegistryDown);
    }
    let rows = [0, 1, 2, 3].map(|id| format!(r#"{{"id": {id}}}"#));
    driver.expect(&rows[..2]).unwrap();
    driver.heal();
    driver.run().unwrap();
    driver.expect(&rows).unwrap();
}
