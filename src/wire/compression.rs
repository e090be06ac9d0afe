//! The four codecs of record batches. Decompression always has a ceiling.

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
pub enum InflateError {
    TooLarge,
    Corrupt,
}

impl From<io::Error> for InflateError {
    fn from(_: io::Error) -> Self {
        Self::Corrupt
    }
}

impl From<snap::Error> for InflateError {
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
    /// The codec that a batch's attribute bits name, in the framing that its payload has.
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

    pub fn inflate(self, payload: &[u8], limit: usize) -> Result<Vec<u8>, InflateError> {
        let mut out = Vec::new();
        match self {
            Self::None => read_at_most(payload, limit, payload.len(), &mut out)?,
            Self::Gzip => read_at_most(flate2::bufread::MultiGzDecoder::new(payload), limit, payload.len(), &mut out)?,
            Self::Lz4 => {
                let mut rest = payload;
                match payload.strip_prefix(&lz4::HEADER) {
                    Some(blocks) => rest = lz4::inflate(blocks, limit, &mut out)?,
                    None => read_at_most(FrameDecoder::new(&mut rest), limit, payload.len(), &mut out)?,
                }
                // Some readers go on to a second frame, which an unchanged batch would carry past the pipelines.
                if !rest.is_empty() {
                    return Err(InflateError::Corrupt);
                }
            }
            Self::Snappy => inflate_snappy(payload, limit, &mut out)?,
            Self::XerialSnappy => {
                let mut blocks = payload.get(XERIAL_HEADER.len()..).ok_or(InflateError::Corrupt)?;
                while !blocks.is_empty() {
                    let (length, rest) = blocks.split_first_chunk().ok_or(InflateError::Corrupt)?;
                    let length = u32::from_be_bytes(*length) as usize;
                    let (block, rest) = rest.split_at_checked(length).ok_or(InflateError::Corrupt)?;
                    inflate_snappy(block, limit, &mut out)?;
                    blocks = rest;
                }
            }
            Self::Zstd => inflate_zstd(payload, limit, &mut out)?,
        }
        Ok(out)
    }

    /// Appends `records`, compressed, to `out`.
    pub fn deflate(self, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.extend_from_slice(records),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::new(GZIP_LEVEL));
                encoder.write_all(records)?;
                encoder.finish()?;
            }
            Self::Snappy => deflate_snappy(records, out)?,
            Self::XerialSnappy => {
                out.extend_from_slice(XERIAL_HEADER);
                for block in records.chunks(XERIAL_BLOCK) {
                    let at = out.len();
                    out.extend_from_slice(&[0; 4]);
                    deflate_snappy(block, out)?;
                    let length = (out.len() - at - 4) as u32;
                    out[at..at + 4].copy_from_slice(&length.to_be_bytes());
                }
            }
            Self::Lz4 => lz4::deflate(records, out)?,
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

/// Reads everything, in a buffer that never grows past `limit`.
fn read_at_most(mut source: impl Read, limit: usize, compressed: usize, out: &mut Vec<u8>) -> Result<(), InflateError> {
    let mut room = first_guess(compressed);
    loop {
        let step = room.min(limit + 1 - out.len());
        out.reserve_exact(step);
        if source.by_ref().take(step as u64).read_to_end(out)? < step {
            return Ok(());
        }
        if out.len() > limit {
            return Err(InflateError::TooLarge);
        }
        room *= 4;
    }
}

fn first_guess(compressed: usize) -> usize {
    compressed * 5 + 1024
}

/// Decodes straight into `out`, trying again with more room where that was too little. Streaming
/// would have the library allocate a window of whatever size the frame asks for, up to 128 MiB.
fn inflate_zstd(payload: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), InflateError> {
    use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall;
    let declared = zstd::zstd_safe::get_frame_content_size(payload).ok().flatten();
    let mut room = declared.map_or(first_guess(payload.len()), |size| size.try_into().unwrap_or(usize::MAX));
    if declared.is_some() && room > limit {
        return Err(InflateError::TooLarge);
    }
    loop {
        *out = Vec::with_capacity(room.min(limit));
        match ZSTD_DECOMPRESSOR.with_borrow_mut(|context| context.decompress(out, payload)) {
            Ok(_) => return Ok(()),
            Err(code) if code.wrapping_neg() != ZSTD_error_dstSize_tooSmall as usize => {
                return Err(InflateError::Corrupt);
            }
            Err(_) if room >= limit => return Err(InflateError::TooLarge),
            Err(_) => room = first_guess(room),
        }
    }
}

/// For `length` more bytes, in a buffer that never grows past `limit`.
pub(super) fn make_room(out: &mut Vec<u8>, length: usize, limit: usize) -> Result<(), InflateError> {
    let start = out.len();
    if length > limit - start {
        return Err(InflateError::TooLarge);
    }
    if start + length > out.capacity() {
        out.reserve_exact(length.max(start).min(limit - start));
    }
    Ok(())
}

fn inflate_snappy(block: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), InflateError> {
    let (start, length) = (out.len(), snap::raw::decompress_len(block)?);
    make_room(out, length, limit)?;
    out.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
    Ok(())
}

fn deflate_snappy(block: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.resize(start + snap::raw::max_compress_len(block.len()), 0);
    let length = SNAPPY_COMPRESSOR.with_borrow_mut(|encoder| encoder.compress(block, &mut out[start..]))?;
    out.truncate(start + length);
    Ok(())
}
