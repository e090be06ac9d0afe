//! The four compression codecs of record batches. Decompression always has a size limit.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use lz4_flex::frame::FrameDecoder;

use super::lz4;

/// Java's snappy framing: this header, then raw blocks behind big-endian lengths.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC: usize = 8;
const XERIAL_BLOCK: usize = 32 * 1024;

/// The fastest levels that still compress well: on a compressed topic the codec costs more than
/// the pipeline does.
const ZSTD_LEVEL: i32 = 1;
const GZIP_LEVEL: u32 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    XerialSnappy,
    Lz4,
    Zstd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecompressError {
    TooLarge,
    Corrupt,
}

impl From<io::Error> for DecompressError {
    fn from(_: io::Error) -> Self {
        Self::Corrupt
    }
}

impl From<snap::Error> for DecompressError {
    fn from(_: snap::Error) -> Self {
        Self::Corrupt
    }
}

thread_local! {
    // Making a context costs more than a small batch does.
    static ZSTD_COMPRESSOR: RefCell<zstd::zstd_safe::CCtx<'static>> = RefCell::default();
    static ZSTD_DECOMPRESSOR: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
    static SNAPPY_COMPRESSOR: RefCell<snap::raw::Encoder> = RefCell::new(snap::raw::Encoder::new());
}

impl Codec {
    /// Returns the codec that a batch's attribute bits name, in the framing that its payload has.
    pub fn of(bits: i16, payload: &[u8]) -> Option<Self> {
        Some(match bits {
            0 => Self::None,
            1 => Self::Gzip,
            2 if payload.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC]) => Self::XerialSnappy,
            2 => Self::Snappy,
            3 => Self::Lz4,
            4 => Self::Zstd,
            _ => return None,
        })
    }

    pub fn bits(self) -> i16 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::Snappy | Self::XerialSnappy => 2,
            Self::Lz4 => 3,
            Self::Zstd => 4,
        }
    }

    pub fn decompress(self, payload: &[u8], limit: usize) -> Result<Vec<u8>, DecompressError> {
        let mut out = Vec::new();
        match self {
            Self::None => read_at_most(payload, limit, payload.len(), &mut out)?,
            Self::Gzip => read_at_most(flate2::bufread::MultiGzDecoder::new(payload), limit, payload.len(), &mut out)?,
            Self::Lz4 => {
                let mut rest = payload;
                match payload.strip_prefix(&lz4::HEADER) {
                    Some(blocks) => rest = lz4::decompress(blocks, limit, &mut out)?,
                    None => read_at_most(FrameDecoder::new(&mut rest), limit, payload.len(), &mut out)?,
                }
                // Some readers go on to a second frame, which an unchanged batch would carry past the pipelines.
                if !rest.is_empty() {
                    return Err(DecompressError::Corrupt);
                }
            }
            Self::Snappy => decompress_snappy(payload, limit, &mut out)?,
            Self::XerialSnappy => {
                let mut blocks = payload.get(XERIAL_HEADER.len()..).ok_or(DecompressError::Corrupt)?;
                while !blocks.is_empty() {
                    let (length, rest) = blocks.split_first_chunk().ok_or(DecompressError::Corrupt)?;
                    let length = u32::from_be_bytes(*length) as usize;
                    let (block, rest) = rest.split_at_checked(length).ok_or(DecompressError::Corrupt)?;
                    decompress_snappy(block, limit, &mut out)?;
                    blocks = rest;
                }
            }
            Self::Zstd => decompress_zstd(payload, limit, &mut out)?,
        }
        Ok(out)
    }

    /// Appends `records`, compressed, to `out`.
    pub fn compress(self, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.extend_from_slice(records),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::new(GZIP_LEVEL));
                encoder.write_all(records)?;
                encoder.finish()?;
            }
            Self::Snappy => compress_snappy(records, out)?,
            Self::XerialSnappy => {
                out.extend_from_slice(XERIAL_HEADER);
                for block in records.chunks(XERIAL_BLOCK) {
                    let at = out.len();
                    out.extend_from_slice(&[0; 4]);
                    compress_snappy(block, out)?;
                    let length = (out.len() - at - 4) as u32;
                    out[at..at + 4].copy_from_slice(&length.to_be_bytes());
                }
            }
            Self::Lz4 => lz4::compress(records, out)?,
            Self::Zstd => {
                out.reserve(zstd::zstd_safe::compress_bound(records.len()));
                let end = out.len() as u64;
                let mut tail = io::Cursor::new(out);
                tail.set_position(end);
                ZSTD_COMPRESSOR
                    .with_borrow_mut(|context| context.compress(&mut tail, records, ZSTD_LEVEL))
                    .map_err(|code| io::Error::other(zstd::zstd_safe::get_error_name(code)))?;
            }
        }
        Ok(())
    }
}

/// Reads all of `source` into a buffer that never grows past `limit`.
fn read_at_most(
    mut source: impl Read,
    limit: usize,
    compressed: usize,
    out: &mut Vec<u8>,
) -> Result<(), DecompressError> {
    let mut capacity = first_guess(compressed);
    loop {
        let step = capacity.min(limit + 1 - out.len());
        out.reserve_exact(step);
        if source.by_ref().take(step as u64).read_to_end(out)? < step {
            return Ok(());
        }
        if out.len() > limit {
            return Err(DecompressError::TooLarge);
        }
        capacity *= 4;
    }
}

fn first_guess(compressed: usize) -> usize {
    compressed * 5 + 1024
}

/// Decodes straight into `out`, and tries again with a larger buffer if that was too small. Streaming would have the
/// library allocate a window of whatever size the frame declares, up to 128 MiB.
fn decompress_zstd(payload: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), DecompressError> {
    use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall;
    let declared = zstd::zstd_safe::get_frame_content_size(payload).ok().flatten();
    let mut capacity = declared.map_or(first_guess(payload.len()), |size| size.try_into().unwrap_or(usize::MAX));
    if declared.is_some() && capacity > limit {
        return Err(DecompressError::TooLarge);
    }
    loop {
        *out = Vec::with_capacity(capacity.min(limit));
        match ZSTD_DECOMPRESSOR.with_borrow_mut(|context| context.decompress(out, payload)) {
            Ok(_) => return Ok(()),
            Err(code) if code.wrapping_neg() != ZSTD_error_dstSize_tooSmall as usize => {
                return Err(DecompressError::Corrupt);
            }
            Err(_) if capacity >= limit => return Err(DecompressError::TooLarge),
            Err(_) => capacity = first_guess(capacity),
        }
    }
}

/// Reserves `length` more bytes in a buffer that never grows past `limit`.
pub(super) fn reserve_within(out: &mut Vec<u8>, length: usize, limit: usize) -> Result<(), DecompressError> {
    let start = out.len();
    if length > limit - start {
        return Err(DecompressError::TooLarge);
    }
    if start + length > out.capacity() {
        out.reserve_exact(length.max(start).min(limit - start));
    }
    Ok(())
}

fn decompress_snappy(block: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), DecompressError> {
    let start = out.len();
    let length = snap::raw::decompress_len(block)?;
    reserve_within(out, length, limit)?;
    out.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
    Ok(())
}

fn compress_snappy(block: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.resize(start + snap::raw::max_compress_len(block.len()), 0);
    let length = SNAPPY_COMPRESSOR.with_borrow_mut(|encoder| encoder.compress(block, &mut out[start..]))?;
    out.truncate(start + length);
    Ok(())
}
