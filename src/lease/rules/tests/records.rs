use serde_json::Value;

use crate::lease::rules::record::{Lease, Record, partition_of};

const LEASE_KEY: &str = "0000 0001 0002 7231 0000";
const LEASE_VALUE: &str = "0000 0001 61 0000000000000102 0003 0000000000000010 0000000000000020";

fn bytes(spaced: &str) -> Vec<u8> {
    hex::decode(spaced.replace(' ', "")).unwrap()
}

fn decode(key: &str, value: &str) -> Option<Record> {
    Record::decode(Some(&bytes(key)), Some(&bytes(value)))
}

#[test]
fn records_have_krabkas_layout() {
    let lease = Lease { member: "a".into(), token: (258, 3), granted_at: 16, deadline: 32 };
    let registration = |at| Record::Registration { role: "é".into(), member: "a".into(), at };
    for (record, key, value) in [
        (Record::Lease { role: "r1".into(), lease: Some(lease) }, LEASE_KEY, LEASE_VALUE),
        (Record::Lease { role: "r1".into(), lease: None }, LEASE_KEY, ""),
        (registration(Some(255)), "0000 0000 0002 c3a9 0001 61", "0000 0001 61 00000000000000ff"),
        (registration(None), "0000 0000 0002 c3a9 0001 61", ""),
    ] {
        assert_eq!((record.key(), record.value().unwrap_or_default()), (bytes(key), bytes(value)));
        assert_eq!(Record::decode(Some(&record.key()), record.value().as_deref()).as_ref(), Some(&record));
        assert_eq!(decode(key, value), Some(record));
    }
}

#[test]
fn malformed_records_are_refused() {
    let key = bytes(LEASE_KEY);
    let value = bytes(LEASE_VALUE);
    assert_eq!(Record::decode(None, Some(&value)), None);
    assert!((0..key.len()).all(|cut| Record::decode(Some(&key[..cut]), None).is_none()));
    assert!((1..value.len()).all(|cut| Record::decode(Some(&key), Some(&value[..cut])).is_none()));
    assert_eq!(decode(LEASE_KEY, &format!("{LEASE_VALUE} 00")), None);
    assert_eq!(decode(LEASE_KEY, &LEASE_VALUE.replace("0000000000000102", "8000000000000102")), None);
    let long_role = format!("0000 0001 00fa {} 0000", "61".repeat(250));
    for key in ["0007 0001 0001 61 0000", "0000 0009 0001 61 0000", "0000 0001 0001 61 0001 61", &long_role] {
        assert_eq!(decode(key, ""), None, "{key}");
    }
}

#[test]
fn roles_are_hashed_as_kafka_hashes_keys() {
    assert_eq!(["controller", "role-a", "orders-0"].map(|role| partition_of(role, 16)), [12, 10, 15]);
}

/// Runs where `WEIR_PUBLIC_FILES` names a folder of other projects' test files, as CI has it.
#[test]
fn krabkas_vectors_hold() {
    let Some(root) = std::env::var_os("WEIR_PUBLIC_FILES") else { return };
    let file = std::fs::read(std::path::Path::new(&root).join("../krabka-vectors.json")).unwrap();
    let vectors: Value = serde_json::from_slice(&file).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let number = |value: &Value| value.as_i64().unwrap();

    let mut checked = 0;
    for vector in vectors["records"].as_array().unwrap() {
        let fields = &vector["decoded"];
        let layout = text(&vector["layout"]);
        let member = || text(&fields["member"]);
        let record = match layout.as_str() {
            "coordination_key" if fields["kind"] == 1 => Record::Lease { role: text(&fields["role"]), lease: None },
            "coordination_key" => Record::Registration { role: text(&fields["role"]), member: member(), at: None },
            "registration_value" => {
                Record::Registration { role: "r".into(), member: member(), at: Some(number(&fields["registered_at"])) }
            }
            "lease_value" => {
                let token = (number(&fields["producer_id"]), number(&fields["producer_epoch"]) as i16);
                let granted_at = number(&fields["granted_at"]);
                let deadline = number(&fields["deadline"]);
                Record::Lease { role: "r".into(), lease: Some(Lease { member: member(), token, granted_at, deadline }) }
            }
            _ => continue,
        };
        assert_eq!(hex::encode(record.value().unwrap_or(record.key())), text(&vector["hex"]));
        assert_eq!(Record::decode(Some(&record.key()), record.value().as_deref()), Some(record));
        checked += 1;
    }
    for vector in vectors["must_reject"].as_array().unwrap() {
        let decoded = match text(&vector["layout"]).as_str() {
            "coordination_key" => decode(&text(&vector["hex"]), ""),
            "lease_value" => decode(LEASE_KEY, &text(&vector["hex"])),
            _ => continue,
        };
        assert_eq!(decoded, None, "{}", vector["reason"]);
        checked += 1;
    }
    for case in vectors["role_partition"]["cases"].as_array().unwrap() {
        assert_eq!(partition_of(&text(&case["role"]), number(&case["partitions"]) as i32), case["partition"]);
        checked += 1;
    }
    assert!(checked >= 24);
}
