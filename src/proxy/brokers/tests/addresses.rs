use std::path::Path;

use crate::proxy::brokers::addresses::{Addresses, FILE};
use crate::wire::endpoints::Endpoint;
use crate::wire::reader::Reader;
use crate::wire::writer::Writer;

fn open(folder: Option<&Path>, seed: &str) -> Addresses {
    Addresses::open(folder, &[seed.to_owned()], [("app".to_owned(), vec![100, 101, 102])].into())
}

/// Returns the ports that these brokers get when a Metadata response lists them.
fn ports(addresses: &Addresses, ids: &[i32]) -> Vec<Option<u16>> {
    let mut writer = Writer::new(false);
    ids.iter().fold(writer.length(ids.len()), |writer, id| writer.i32(*id).string(&format!("kafka-{id}")).i32(9092));
    let bytes = writer.into_vec();
    let brokers = Reader::new(&bytes, false).structs(Endpoint::read).unwrap();
    addresses.learn_cluster(&brokers);
    brokers.iter().map(|broker| addresses.learn_port("app", broker)).collect()
}

#[test]
fn sparse_ids_get_the_same_ports_in_any_order() {
    assert_eq!(ports(&open(None, "seed:9092"), &[1, 70_000, i32::MAX]), [Some(101), Some(102), Some(100)]);
    assert_eq!(ports(&open(None, "seed:9092"), &[i32::MAX, 70_000, 1]), [Some(100), Some(102), Some(101)]);
}

#[test]
fn a_broker_keeps_its_port_across_a_restart_and_a_newcomer() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(ports(&open(Some(folder.path()), "seed:9092"), &[4]), [Some(101)]);
    let restarted = open(Some(folder.path()), "seed:9092");
    assert_eq!(restarted.address_behind("app", 101).unwrap(), "kafka-4:9092");
    assert_eq!(ports(&restarted, &[1, 4]), [Some(102), Some(101)]);
}

#[test]
fn a_port_is_reused_only_when_its_broker_has_left() {
    let addresses = open(None, "seed:9092");
    assert_eq!(ports(&addresses, &[0, 1, 2, 3]), [Some(100), Some(101), Some(102), None]);
    assert_eq!(ports(&addresses, &[0, 2, 3]), [Some(100), Some(102), Some(101)]);
}

#[test]
fn a_version_1_file_opens_whole_but_gives_no_address_for_another_cluster() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(FILE), include_str!("../../../../tests/formats/brokers-v1.json")).unwrap();
    assert_eq!(open(Some(folder.path()), "seed:9092").address_behind("app", 102).unwrap(), "kafka-a:9092");
    assert_eq!(open(Some(folder.path()), "other:9092").address_behind("app", 102), None);
}
