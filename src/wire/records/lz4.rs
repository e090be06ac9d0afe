//! The LZ4 frame that Kafka's clients write: independent blocks of up to 64 KiB, with no checksums.
//!
//! The library's frame codec clears 128 KiB of new buffers for each batch, so this one reuses its own.

use std::cell::RefCell;
use std::io;

use lz4_flex::block::{CompressTable, compress_into_with_table, decompress_into, get_maximum_output_size};

use super::compression::DecompressError;

/// The magic number, the flags, the block size, and a checksum of those two. Java reads independent blocks only.
pub const HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
pub(super) const BLOCK: usize = 64 * 1024;

/// The bit of a block's length that marks the block as not compressed.
const STORED: u32 = 1 << 31;

thread_local! {
    static SCRATCH: RefCell<(Vec<u8>, CompressTable)> =
        RefCell::new((vec![0; get_maximum_output_size(BLOCK)], CompressTable::large()));
}

/// Decompresses `blocks`, which follow the header, into `out`. Returns what follows the frame.
pub fn decompress<'a>(mut blocks: &'a [u8], limit: usize, out: &mut Vec<u8>) -> Result<&'a [u8], DecompressError> {
    SCRATCH.with_borrow_mut(|(scratch, _)| {
        loop {
            let (length, rest) = blocks.split_first_chunk().ok_or(DecompressError::Corrupt)?;
            let length @ 1.. = u32::from_le_bytes(*length) else { return Ok(rest) };
            let split = rest.split_at_checked((length & !STORED) as usize).filter(|(block, _)| block.len() <= BLOCK);
            let (mut block, rest) = split.ok_or(DecompressError::Corrupt)?;
            if length & STORED == 0 {
                let size = decompress_into(block, &mut scratch[..BLOCK]).map_err(|_| DecompressError::Corrupt)?;
                block = &scratch[..size];
            }
            super::compression::reserve_within(out, block.len(), limit)?;
            out.extend_from_slice(block);
            blocks = rest;
        }
    })
}

pub fn compress(records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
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
