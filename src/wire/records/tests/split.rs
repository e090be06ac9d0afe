use crate::wire::records::batch::{Batch, BatchHeader, ProducerIdAndEpoch};
use crate::wire::records::compression::Codec;
use crate::wire::records::record::Record;
use crate::wire::records::split::IndexedBatch;

fn batch(codec: Codec, values: &[Vec<u8>]) -> Batch {
    let header = BatchHeader {
        producer: ProducerIdAndEpoch { id: 7, epoch: 1 },
        base_sequence: i32::MAX - 2,
        ..BatchHeader::plain(values.len() as i32, 1000)
    };
    let records = (0..).zip(values).map(|(index, value)| Record {
        offset_delta: index,
        timestamp_delta: index.into(),
        value: Some(value),
        ..Record::default()
    });
    header.with_records(codec, records).unwrap()
}

fn noise(rng: &mut fastrand::Rng, size: usize) -> Vec<u8> {
    (0..size).map(|_| rng.u8(..)).collect()
}

#[test]
fn parts_fit_and_keep_every_record_with_its_time_and_sequence() {
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<_> = (0..300).map(|index| noise(&mut rng, 20 + index % 90)).collect();
    for codec in [Codec::None, Codec::Gzip, Codec::Lz4, Codec::Zstd] {
        let indexed = IndexedBatch::new(&batch(codec, &values), 1 << 20).unwrap();
        let mut next = 0;
        while next < 300 {
            let part = indexed.slice(next..next + indexed.count_within(next..300, 2000)).unwrap();
            assert!(part.bytes.len() <= 2000 && part.codec() == Ok(codec));
            assert_eq!(part.header.base_sequence, (i32::MAX - 2).wrapping_add(next) & i32::MAX);
            let payload = part.records(1 << 20).unwrap();
            let mut at = 0;
            for offset_delta in 0..part.header.records_count {
                let record = Record::read(&payload, &mut at).unwrap();
                assert_eq!((record.offset_delta, record.value.unwrap()), (offset_delta, &values[next as usize][..]));
                assert_eq!(part.header.timestamp_of(&record), 1000 + i64::from(next));
                next += 1;
            }
            assert_eq!(part.header.max_timestamp, 999 + i64::from(next));
        }
    }
}

#[test]
fn a_record_is_oversized_only_if_it_is_once_compressed() {
    let values = [vec![1; 10], vec![0; 5000], noise(&mut fastrand::Rng::with_seed(2), 5000)];
    let oversized = |codec| IndexedBatch::new(&batch(codec, &values), 1 << 20).unwrap().oversized(2000).unwrap();
    assert_eq!(oversized(Codec::None), [1, 2]);
    assert_eq!(oversized(Codec::Gzip), [2]);
}
