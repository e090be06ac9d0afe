//! The LZ4 frame that Kafka's clients write: independent blocks of up to 64 KiB, with no checksums.
//!
//! The library's frame codec clears 128 KiB of new buffers for each batch, so this one reuses its own.

use std::cell::RefCell;
use std::io;

use lz4_flex::block::{CompressTable, compress_into_with_table, decompress_into, get_maximum_output_size};

use super::compression::InflateError;

/// The magic number, the flags, the block size, and a checksum of those two. Java reads independent blocks only.
pub const HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
const BLOCK: usize = 64 * 1024;

/// In a block's length, for one that is not compressed.
const STORED: u32 = 1 << 31;

thread_local! {
    static SCRATCH: RefCell<(Vec<u8>, CompressTable)> =
        RefCell::new((vec![0; get_maximum_output_size(BLOCK)], CompressTable::large()));
}

/// `blocks` follow the header. Gives what follows the frame.
pub fn inflate<'a>(mut blocks: &'a [u8], limit: usize, out: &mut Vec<u8>) -> Result<&'a [u8], InflateError> {
    SCRATCH.with_borrow_mut(|(scratch, _)| {
        loop {
            let (length, rest) = blocks.split_first_chunk().ok_or(InflateError::Corrupt)?;
            let length @ 1.. = u32::from_le_bytes(*length) else { return Ok(rest) };
            let split = rest.split_at_checked((length & !STORED) as usize).filter(|(block, _)| block.len() <= BLOCK);
            let (mut block, rest) = split.ok_or(InflateError::Corrupt)?;
            if length & STORED == 0 {
                let size = decompress_into(block, &mut scratch[..BLOCK]).map_err(|_| InflateError::Corrupt)?;
                block = &scratch[..size];
            }
            super::compression::make_room(out, block.len(), limit)?;
            out.extend_from_slice(block);
            blocks = rest;
        }
    })
}

pub fn deflate(records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(&HEADER);
    SCRATCH.with_borrow_mut(|(scratch, table)| {
        for block in records.chunks(BLOCK) {
            let size = compress_into_with_table(block, scratch, table).map_err(io::Error::other)?;
            let (bytes, flag) = if size < block.len() { (&scratch[..size], 0) } else { (block, STORED) };
            out.extend_from_slice(&(bytes.len() as u32 | flag).to_le_bytes());
            out.extend_from_slice(bytes);
        }
        out.extend_from_slice(&[0; 4]);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

    use super::super::compression::Codec;
    use super::*;

    fn by_library(format: FrameInfo, bytes: &[u8]) -> Vec<u8> {
        let mut encoder = FrameEncoder::with_frame_info(format, Vec::new());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn frames_are_the_librarys_in_both_directions() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (size, letters) in [(0, 1), (1, 1), (900, 3), (BLOCK, 255), (BLOCK + 1, 2), (3 * BLOCK, 255)] {
            let bytes = Vec::from_iter((0..size).map(|_| rng.u8(..=letters)));
            let (mut ours, mut read) = (Vec::new(), Vec::new());
            deflate(&bytes, &mut ours).unwrap();
            FrameDecoder::new(&ours[..]).read_to_end(&mut read).unwrap();
            assert_eq!(read, bytes);
            let usual = by_library(FrameInfo::new().block_size(BlockSize::Max64KB), &bytes);
            let other = by_library(FrameInfo::new().block_mode(BlockMode::Linked).content_checksum(true), &bytes);
            assert!(usual.starts_with(&HEADER) && !other.starts_with(&HEADER));
            for frame in [&usual, &other] {
                assert_eq!(Codec::Lz4.inflate(frame, size).unwrap(), bytes);
                assert!(size == 0 || Codec::Lz4.inflate(frame, size - 1) == Err(InflateError::TooLarge));
                assert_eq!(Codec::Lz4.inflate(&frame.repeat(2), size * 2), Err(InflateError::Corrupt));
            }
            assert_eq!(Codec::Lz4.inflate(&usual[..usual.len() - 1], size), Err(InflateError::Corrupt));
        }
    }
}
