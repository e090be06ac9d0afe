use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use super::tree::LONG_KEY;
use super::{Cache, Rows, Store, StoredRow};

type Change = (Vec<u8>, Option<Vec<u8>>);

fn empty(folder: &Path) -> Store {
    Store::with_folder(folder.to_owned(), Cache::new(1 << 16, 1), Arc::default())
}

fn collect<'s>(rows: impl Iterator<Item = StoredRow<'s>>) -> Vec<(Vec<u8>, Vec<u8>)> {
    rows.map(|(key, value)| (key.into_owned(), value.into_owned())).collect()
}

fn flush(store: &mut Store) -> Vec<Change> {
    let mut logged = Vec::new();
    let log = |key: &[u8], value: Option<&[u8]>| {
        logged.push((key.to_vec(), value.map(Vec::from)));
        Ok::<_, ()>(())
    };
    store.flush(log).unwrap();
    logged.sort();
    logged
}

/// Returns one of few keys, so that they meet. Some are too long for the tree, and differ only at their ends.
fn key(rng: &mut Rng) -> Vec<u8> {
    let mut key = match rng.u8(..12) {
        0 => Vec::new(),
        1 => vec![1; LONG_KEY - 1],
        2..6 => vec![1, 1, 1],
        6..9 => vec![1, 1, u8::MAX],
        _ => vec![u8::MAX; 3],
    };
    key.extend((0..rng.usize(..4)).map(|_| [0, 1, u8::MAX][rng.usize(..3)]));
    key
}

#[test]
fn a_store_that_spills_does_all_that_one_in_memory_does() {
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let mut model = Store::new(Rows::new(), Arc::default());
        let mut store = empty(folder.path());
        for step in 0..2500 {
            let (first, other) = (key(rng), key(rng));
            let prefix = &other[..other.len().min(rng.usize(..5))];
            match rng.u8(..100) {
                0..45 => {
                    let value = (rng.u8(..3) > 0).then(|| vec![rng.u8(..2); rng.usize(..3) * 3000]);
                    model.put(&first, value.as_deref());
                    store.put(&first, value.as_deref());
                }
                45..55 => {
                    let head = collect(model.with_prefix(prefix).take(1));
                    assert!(collect(store.with_prefix(prefix).take(1)) == head, "seed {seed}, step {step}");
                    for (key, _) in head {
                        model.put(&key, None);
                        store.put(&key, None);
                    }
                }
                55..75 => assert!(store.get(&first) == model.get(&first), "seed {seed}, step {step}"),
                75..98 => {
                    let scans =
                        |it: &Store| [collect(it.range(&first, &other)), collect(it.with_prefix_from(prefix, &first))];
                    assert!(scans(&store) == scans(&model), "seed {seed}, step {step}");
                }
                _ => {
                    assert!(flush(&mut store) == flush(&mut model), "seed {seed}, step {step}");
                    store.spill(b"label").unwrap();
                    match rng.u8(..12) {
                        0 => store.leave_disk().unwrap(),
                        1..4 => {
                            store = empty(folder.path());
                            assert_eq!(store.reopen(|label| Some(label.to_vec())).unwrap().unwrap(), b"label");
                        }
                        _ => {}
                    }
                }
            }
            assert_eq!((store.len(), store.total_bytes()), (model.len(), model.bytes()), "seed {seed}, step {step}");
        }
        store.check().unwrap();
    }
}

#[test]
fn only_a_store_with_more_than_its_part_of_a_full_cache_must_spill() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::new(4000, 2);
    let new = |name| Store::with_folder(folder.path().join(name), cache.clone(), Arc::default());
    let [mut large, mut small] = ["large", "small"].map(new);
    large.replay(b"key", Some(&[0; 2500]));
    assert!(!large.is_full());
    small.replay(b"key", Some(&[0; 500]));
    assert_eq!([small.is_full(), large.is_full()], [false, true]);
    large.spill(&[]).unwrap();
    assert_eq!([large.is_full(), large.fits_again(), folder.path().join("small").exists()], [false; 3]);
    large.put(b"key", None);
    assert!(large.fits_again());
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn sample() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/store-v1")
}

/// The changes of the two spills that made the sample.
fn sample_spills() -> [Vec<Change>; 2] {
    let row = |number: u8, value: Option<u8>| (vec![b'g', 0, 0, number], value.map(|value| vec![value; 3]));
    [(0..20).map(|number| row(number, Some(number))).collect(), vec![row(3, None), row(4, Some(44))]]
}

/// Copies the sample with one file changed, and returns its rows unless the store notices.
fn read_sample(changed: &Path, change: impl Fn(&mut Vec<u8>)) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    let folder = tempfile::tempdir().unwrap();
    for file in files(&sample()) {
        let copy = folder.path().join(file.strip_prefix(sample()).unwrap());
        let mut bytes = std::fs::read(&file).unwrap();
        if file == changed {
            change(&mut bytes);
        }
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::write(copy, bytes).unwrap();
    }
    let mut store = empty(folder.path());
    store.reopen(|label| (label == b"label").then_some(())).ok()??;
    let rows = collect(store.with_prefix(&[]));
    let is_found = rows.iter().all(|(key, value)| store.get(key).as_deref() == Some(value));
    if store.check().is_err() {
        drop(store);
        assert_eq!(files(folder.path()), [] as [PathBuf; 0]);
        return None;
    }
    assert!(is_found);
    Some(rows)
}

#[test]
fn a_folder_in_the_first_format_is_read_and_no_damage_gives_a_wrong_row() {
    let mut model = Store::new(Rows::new(), Arc::default());
    for (key, value) in sample_spills().concat() {
        model.put(&key, value.as_deref());
    }
    let expected = collect(model.with_prefix(&[]));
    assert_eq!(read_sample(Path::new(""), |_| ()), Some(expected.clone()));
    let mut noticed = 0;
    for file in files(&sample()) {
        let intact = std::fs::read(&file).unwrap();
        // The last byte of a table's count of sections would size an allocation.
        let is_count = |at: &usize| intact[at.saturating_sub(7)..].starts_with(b"TOC!");
        for at in (0..intact.len()).filter(|at| at % 23 == 0 || is_count(at)) {
            for rows in [read_sample(&file, |bytes| bytes[at] ^= 0xc1), read_sample(&file, |bytes| bytes.truncate(at))]
            {
                noticed += usize::from(rows.is_none());
                assert!(rows.is_none_or(|rows| rows == expected), "{file:?} at {at}");
            }
        }
    }
    assert!(noticed > 100, "{noticed}");
}

#[test]
fn half_a_table_from_a_write_that_did_not_finish_is_no_damage() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = empty(folder.path());
    store.replay(b"key", Some(b"value"));
    store.spill(&[]).unwrap();
    drop(store);
    std::fs::write(folder.path().join("v1/tables/1"), [7; 100]).unwrap();
    let mut store = empty(folder.path());
    assert_eq!(store.reopen(|_| Some(())).unwrap(), Some(()));
    assert_eq!(store.get(b"key").as_deref(), Some(&b"value"[..]));
}
