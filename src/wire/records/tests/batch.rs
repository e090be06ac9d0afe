use fastrand::Rng;

use crate::wire::fuzzing;
use crate::wire::records::batch::{self, Batch, BatchError, BatchHeader};
use crate::wire::records::compression::Codec;
use crate::wire::records::record::{Headers, Record};
use crate::wire::tests::{replay_fuzz_inputs, seed_fuzzer};

const CODECS: [Codec; 6] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::XerialSnappy, Codec::Lz4, Codec::Zstd];

#[test]
fn a_batch_keeps_every_header_field_and_record_under_each_codec() {
    let mut headers = Vec::new();
    let value = vec![b'v'; 100_000];
    Headers::encode([(&b"k"[..], Some(&b"1"[..])), (b"\xff", None), (b"k", Some(b""))].into_iter(), &mut headers);
    let first = Record {
        timestamp_delta: -5,
        offset_delta: 2,
        key: Some(b""),
        headers: Headers::parse(&headers).unwrap(),
        ..Record::default()
    };
    let records = [first, Record { offset_delta: 5, value: Some(&value), ..Record::default() }];
    let header = BatchHeader {
        base_offset: 100,
        partition_leader_epoch: 3,
        attributes: 0x58,
        last_offset_delta: 9,
        ..BatchHeader::plain(2, 1234)
    };
    for codec in CODECS {
        let mut bytes = header.with_records(codec, records).unwrap().bytes;
        let batch = Batch::split_off(&mut bytes).unwrap();
        assert_eq!(
            (batch.header, batch.codec()),
            (BatchHeader { attributes: 0x58 | codec.bits(), ..header }, Ok(codec))
        );
        let payload = batch.records(1 << 20).unwrap();
        let mut at = 0;
        assert_eq!([Record::read(&payload, &mut at), Record::read(&payload, &mut at)], records.map(Some));
        if codec != Codec::None {
            assert_eq!(batch.records(payload.len()).as_ref(), Ok(&payload));
            assert_eq!(batch.records(payload.len() - 1), Err(BatchError::TooLarge), "{codec:?}");
        }
    }
}

#[test]
fn damaged_batches_are_told_from_cut_off_ones() {
    let mut rng = Rng::with_seed(1);
    let value = b"value value value value";
    for codec in CODECS {
        let batch = BatchHeader::plain(1, 0)
            .with_records(codec, [Record { value: Some(value), ..Record::default() }])
            .unwrap()
            .bytes;
        seed_fuzzer("batch", &[&[codec.bits() as u8, 1], &batch[batch::HEADER_SIZE..]].concat());
        for length in 0..batch.len() {
            assert_eq!(Batch::split_off(&mut batch.slice(..length)), Err(BatchError::CutOff));
        }
        for at in 17..batch.len() {
            let mut damaged = batch.to_vec();
            damaged[at] ^= 1 << rng.u8(..8);
            fuzzing::batch(&[&[codec.bits() as u8, 1], &damaged[batch::HEADER_SIZE..]].concat());
            assert_eq!(Batch::split_off(&mut damaged.into()), Err(BatchError::Checksum));
        }
    }
    replay_fuzz_inputs("batch", fuzzing::batch);
    replay_fuzz_inputs("frame", fuzzing::frame);
}
