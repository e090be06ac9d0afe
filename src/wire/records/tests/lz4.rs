use std::io::{Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::wire::records::compression::{Codec, DecompressError};
use crate::wire::records::lz4::{BLOCK, HEADER, compress};

fn by_library(format: FrameInfo, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(format, Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn frames_are_the_librarys_in_both_directions() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (size, max_byte) in [(0, 1), (1, 1), (900, 3), (BLOCK, 255), (BLOCK + 1, 2), (3 * BLOCK, 255)] {
        let bytes = Vec::from_iter((0..size).map(|_| rng.u8(..=max_byte)));
        let mut ours = Vec::new();
        let mut read = Vec::new();
        compress(&bytes, &mut ours).unwrap();
        FrameDecoder::new(&ours[..]).read_to_end(&mut read).unwrap();
        assert_eq!(read, bytes);
        let usual = by_library(FrameInfo::new().block_size(BlockSize::Max64KB), &bytes);
        let other = by_library(FrameInfo::new().block_mode(BlockMode::Linked).content_checksum(true), &bytes);
        assert!(usual.starts_with(&HEADER) && !other.starts_with(&HEADER));
        for frame in [&usual, &other] {
            assert_eq!(Codec::Lz4.decompress(frame, size).unwrap(), bytes);
            assert!(size == 0 || Codec::Lz4.decompress(frame, size - 1) == Err(DecompressError::TooLarge));
            assert_eq!(Codec::Lz4.decompress(&frame.repeat(2), size * 2), Err(DecompressError::Corrupt));
        }
        assert_eq!(Codec::Lz4.decompress(&usual[..usual.len() - 1], size), Err(DecompressError::Corrupt));
    }
}
