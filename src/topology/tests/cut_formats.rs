//! The records of cuts and the notes of commands, as the first release wrote them and as krabka has them.

use super::formats::{NODES, hex_lines, sample};
use super::*;
use crate::store::{Rows, Store};
use crate::topology::Names;
use crate::topology::cut::archive::{Begun, Entry, Stored};
use crate::topology::cut::record::{self, Cut};
use crate::topology::cut::{container, snapshot};
use crate::topology::exec::shuffle::{self, Message};
use crate::topology::history::{CreatedTopic, History, RegisteredSchema, SchemaId};
use crate::topology::state::barrier::{Barrier, Mark};
use crate::topology::state::changelog;

fn lines(name: &str) -> Vec<String> {
    std::fs::read_to_string(sample(name)).unwrap().lines().map(str::to_owned).collect()
}

#[test]
fn the_first_formats_of_a_cut_still_open() {
    let [published, snapshot, mark, barrier] = &hex_lines("cut-v1.hex")[..] else { panic!("a line is missing") };
    let cut = Cut {
        triggered_at: 16,
        completed_at: 32,
        is_partial: true,
        offsets: vec![("a".to_owned(), vec![(0, 2)])],
        missing: vec![("a".to_owned(), 1)],
    };
    assert_eq!(*published, [record::key("weir-t-v1", 3), cut.encode()]);
    assert_eq!((record::epoch_of(&published[0], "weir-t-v1"), Cut::decode(&published[1])), (Some(3), Some(cut)));
    assert_eq!(record::epoch_of(&published[0], "weir-t-v2"), None);
    assert!((0..published[1].len()).all(|length| Cut::decode(&published[1][..length]).is_none()));

    let row =
        |record: &Vec<Vec<u8>>| (record[0][..].into(), changelog::decode(Some(&record[1])).unwrap().unwrap().into());
    let rows: Rows = hex_lines("changelog-v1.hex").iter().map(row).collect();
    assert_eq!(snapshot::parse(&snapshot[0]).as_ref(), Ok(&rows));
    assert!((0..snapshot[0].len()).all(|length| snapshot::parse(&snapshot[0][..length]).is_err()));
    let mut cluster = Cluster::new(NODES, 1);
    cluster.restart_on_disk();
    for store in [(cluster.restore)(rows.clone()), Store::new(rows, Arc::default())] {
        assert_eq!(Vec::from_iter(snapshot::chunks(&cluster.plan, &store, "shuffle").unwrap()), *snapshot);
    }

    let first = Mark { epoch: 3, step: 1 };
    assert!(matches!(shuffle::parse(&mark[0]), Ok((0, Message::Mark { sender: 1, mark })) if mark == first));
    assert_eq!(
        Barrier::new(2, 1, Some(&barrier[0])).unwrap().next_mark(Some(3), true),
        Some(Mark { step: 2, ..first })
    );

    let index =
        Vec::from_iter(lines("cut-index-v1.jsonl").iter().map(|line| serde_json::from_str::<Entry>(line).unwrap()));
    let offsets = vec![("a".to_owned(), 0, 2)];
    let stored = Stored { epoch: 3, slot: 0, bytes: 90, checksum: "00000000000000ff".to_owned(), offsets };
    assert_eq!(
        index,
        [Entry::Begun(Begun { epoch: 3, state_id: "id".to_owned(), from: vec![4, 9] }), Entry::Stored(stored)]
    );
}

#[test]
fn notes_record_unfinished_commands_and_created_resources_outlast_a_reset() {
    let manifest = std::fs::read(sample("manifest-v1.json")).unwrap();
    let mut history = History::default();
    history.apply(&manifest).unwrap();
    history.apply(br#"{"of_a_later_release":1}"#).unwrap();
    let state = |note: &String| {
        history.apply(note.as_bytes()).unwrap();
        (history.manifest.is_some() && history.has_begun, history.unfinished().is_some())
    };
    let states = Vec::from_iter(lines("notes-v1.jsonl").iter().map(state));
    let usable = (true, false);
    let unfinished = (true, true);
    assert_eq!(states, [usable, usable, usable, unfinished, usable, unfinished, (false, false)]);
    assert_eq!(history.topics, [CreatedTopic { name: "groups".to_owned(), id: Some("0f".repeat(16)) }]);
    history.apply(lines("notes-glue-v1.jsonl")[0].as_bytes()).unwrap();
    let first = |subject: &str, id| RegisteredSchema { subject: subject.to_owned(), id, is_first: true };
    let in_glue = first("groups", SchemaId::Uuid("58a74bda-2d87-4623-b1d7-e127800b5548".to_owned()));
    assert_eq!(history.schemas, [first("groups-value", SchemaId::Number(2)), in_glue]);
    assert!(history.apply(b"no manifest").is_err());
    assert!(history.apply(&manifest).is_ok() && history.manifest.is_some());
}

#[test]
fn only_versions_of_the_same_topology_are_taken_for_its_own() {
    let prefix = |topic: &str| Names::with_prefix("weir-t-v2").of_manifest_topic(topic).map(|names| names.prefix);
    assert_eq!(prefix("weir-t-v13-manifest").as_deref(), Some("weir-t-v13"));
    for other in ["weir-t-v-manifest", "weir-t-v1-v1-manifest", "weir-t2-v1-manifest", "weir-t-v1-changelog"] {
        assert_eq!(prefix(other), None);
    }
}

/// This test runs only where `WEIR_PUBLIC_FILES` names a folder of other projects' test files, as CI has it.
#[test]
fn krabkas_test_vectors_match() {
    let Some(root) = std::env::var_os("WEIR_PUBLIC_FILES") else { return };
    let file = std::fs::read(std::path::Path::new(&root).join("../krabka-vectors.json")).unwrap();
    let vectors: Json = serde_json::from_slice(&file).unwrap();
    let text = |value: &Json| value.as_str().unwrap().to_owned();
    let number = |value: &Json| value.as_i64().unwrap();
    let bytes = |value: &Json| hex::decode(text(value)).unwrap();
    let list = |value: &Json| value.as_array().unwrap().clone();

    let mut checked = 0;
    for vector in list(&vectors["records"]) {
        let fields = &vector["decoded"];
        let encoded = bytes(&vector["hex"]);
        match text(&vector["layout"]).as_str() {
            "barrier_key" => {
                let epoch = (fields["kind"] == 2).then(|| number(&fields["epoch"]));
                assert_eq!(record::epoch_of(&encoded, &text(&fields["group"])), epoch);
            }
            "barrier_cut_value" => {
                let offset = |entry: &Json| (number(&entry["partition"]) as i32, number(&entry["offset"]));
                let topic =
                    |topic: &Json| (text(&topic["topic"]), list(&topic["partitions"]).iter().map(offset).collect());
                let missing = |entry: &Json| (text(&entry["topic"]), number(&entry["partition"]) as i32);
                let cut = Cut {
                    triggered_at: number(&fields["triggered_at"]),
                    completed_at: number(&fields["completed_at"]),
                    is_partial: fields["status"] == 1,
                    offsets: list(&fields["topics"]).iter().map(topic).collect(),
                    missing: list(&fields["missing"]).iter().map(missing).collect(),
                };
                assert_eq!((cut.encode(), Cut::decode(&encoded)), (encoded, Some(cut)));
            }
            "snapshot_container" => {
                let entry = |entry: &Json| (text(&entry["name"]), bytes(&entry["value_hex"]));
                let entries = BTreeMap::from_iter(list(&fields["entries"]).iter().map(entry));
                let entries = Vec::from_iter(entries.iter().map(|(name, state)| (name.as_str(), &state[..])));
                let written = entries
                    .iter()
                    .flat_map(|(name, state)| [container::entry_header(name, state.len()).unwrap(), state.to_vec()]);
                assert_eq!([container::header(entries.len()), written.flatten().collect()].concat(), encoded);
                assert_eq!(container::parse(&encoded), Some(entries));
            }
            _ => continue,
        }
        checked += 1;
    }
    for vector in list(&vectors["must_reject"]) {
        match text(&vector["layout"]).as_str() {
            "barrier_cut_value" => assert_eq!(Cut::decode(&bytes(&vector["hex"])), None, "{}", vector["reason"]),
            "snapshot_container" => assert_eq!(container::parse(&bytes(&vector["hex"])), None, "{}", vector["reason"]),
            _ => continue,
        }
        checked += 1;
    }
    for case in list(&vectors["barrier_group_partition"]["cases"]) {
        assert_eq!(record::partition_of(&text(&case["group"]), number(&case["partitions"]) as i32), case["partition"]);
        checked += 1;
    }
    assert!(checked >= 17);
}
