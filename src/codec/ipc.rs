//! Reads and writes Arrow IPC streams.
//!
//! Arrow's reader trusts the sizes in a stream, so they are checked here first.

use std::io::Read;
use std::panic::catch_unwind;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::CastOptions;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow::ipc::{CompressionType, MetadataVersion};
use arrow::util::display::FormatOptions;

use super::CodecError;

/// The marker that each message of a stream starts with.
pub const CONTINUATION: [u8; 4] = [0xff; 4];

/// The options for a cast that fails where Arrow's default makes a null.
pub const EXACT_CAST: CastOptions = CastOptions { safe: false, format_options: FormatOptions::new() };

/// The least alignment that the format allows. Arrow's default of 64 doubles the size of short streams.
const ALIGNMENT: usize = 8;

/// The size of the widest value, which a null or a dictionary's key can become.
const VALUE_COST: usize = 32;

/// The limit on a message's metadata, which is enough for the schema of several thousand columns.
const MAX_METADATA: usize = 1 << 20;

const MALFORMED: CodecError = CodecError::Undecodable(std::borrow::Cow::Borrowed("it is malformed or cut off"));

pub fn write(table: &RecordBatch, compression: Option<CompressionType>) -> Result<Vec<u8>, ArrowError> {
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?.try_with_compression(compression)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), table.schema_ref(), options)?;
    writer.write(table)?;
    writer.into_inner()
}

/// Reads all the rows of a stream, if they take no more than `budget` bytes once decompressed and unpacked.
pub fn read(stream: &[u8], budget: usize) -> Result<RecordBatch, CodecError> {
    check_sizes(stream, budget)?;
    let decode = || {
        let reader = StreamReader::try_new(stream, None).map_err(|_| MALFORMED)?;
        let schema = reader.schema();
        let mut batches = Vec::new();
        let mut left = budget;
        for batch in reader {
            let batch = batch.map_err(|_| MALFORMED)?;
            batch.columns().iter().try_for_each(|column| spend_unpacked(column, &mut left))?;
            batches.push(batch);
        }
        arrow::compute::concat_batches(&schema, &batches).map_err(|_| MALFORMED)
    };
    // The reader asserts some of what it should check.
    catch_unwind(decode).unwrap_or(Err(MALFORMED))
}

fn spend(budget: &mut usize, bytes: impl TryInto<usize>) -> Result<(), CodecError> {
    *budget = budget.checked_sub(bytes.try_into().map_err(|_| MALFORMED)?).ok_or(CodecError::OutOfMemory)?;
    Ok(())
}

fn take<'a>(bytes: &mut &'a [u8], length: impl TryInto<usize>) -> Result<&'a [u8], CodecError> {
    bytes.split_off(..length.try_into().map_err(|_| MALFORMED)?).ok_or(MALFORMED)
}

fn check_sizes(mut stream: &[u8], mut budget: usize) -> Result<(), CodecError> {
    while !stream.is_empty() {
        let (start, mut rest) = stream.split_first_chunk::<8>().ok_or(MALFORMED)?;
        let [0xff, 0xff, 0xff, 0xff, length @ ..] = *start else { return Err(MALFORMED) };
        if length == [0; 4] {
            // Readers stop at the end marker, so what follows it could carry anything past a mask.
            return if rest.is_empty() { Ok(()) } else { Err(CodecError::Undecodable("bytes follow its end".into())) };
        }
        let metadata = take(&mut rest, i32::from_le_bytes(length))?;
        // Its parts can point at each other, so that a short message stands for a vast one.
        let options = flatbuffers::VerifierOptions { max_apparent_size: MAX_METADATA, ..Default::default() };
        let message = arrow::ipc::root_as_message_with_opts(&options, metadata).map_err(|_| MALFORMED)?;
        if message.header_as_dictionary_batch().is_some_and(|dictionary| dictionary.isDelta()) {
            return Err(CodecError::Undecodable("it has a delta dictionary".into()));
        }
        let body = take(&mut rest, message.bodyLength())?;
        let dictionary = message.header_as_dictionary_batch().and_then(|dictionary| dictionary.data());
        if let Some(batch) = message.header_as_record_batch().or(dictionary) {
            check_batch(batch, body, &mut budget)?;
        }
        stream = rest;
    }
    Ok(())
}

fn check_batch(batch: arrow::ipc::RecordBatch, body: &[u8], budget: &mut usize) -> Result<(), CodecError> {
    spend(budget, batch.length())?;
    batch.nodes().into_iter().flatten().try_for_each(|node| spend(budget, node.length()))?;
    batch.variadicBufferCounts().into_iter().flatten().try_for_each(|count| spend(budget, count.saturating_mul(32)))?;
    for buffer in batch.buffers().into_iter().flatten() {
        let mut rest = body;
        take(&mut rest, buffer.offset())?;
        let bytes = take(&mut rest, buffer.length())?;
        spend(budget, bytes.len())?;
        let Some(compression) = batch.compression() else { continue };
        let Some((size, packed)) = bytes.split_first_chunk() else { continue };
        // A size of -1 marks a buffer that was left as it is.
        let size @ 0.. = i64::from_le_bytes(*size) else { continue };
        spend(budget, size)?;
        // Arrow inflates LZ4 to its end, whatever size was stated.
        if compression.codec() == CompressionType::LZ4_FRAME {
            let mut inflated = lz4_flex::frame::FrameDecoder::new(packed).take(size as u64 + 1);
            if std::io::copy(&mut inflated, &mut std::io::sink()).ok() != Some(size as u64) {
                return Err(MALFORMED);
            }
        }
    }
    Ok(())
}

/// Returns whether the size of a dictionary with such values is known without unpacking it.
fn is_plain(values: &DataType) -> bool {
    use DataType::{Binary, BinaryView, Boolean, LargeBinary, Null};
    values.is_primitive() || values.is_string() || matches!(values, Null | Boolean | Binary | LargeBinary | BinaryView)
}

/// Charges the budget for an array's unpacked size. Dictionaries and views can name one long value many times.
fn spend_unpacked(array: &dyn Array, budget: &mut usize) -> Result<(), CodecError> {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().lengths().try_for_each(|length| spend(budget, length)),
        DataType::BinaryView => array.as_binary_view().lengths().try_for_each(|length| spend(budget, length)),
        DataType::Dictionary(_, values) if !is_plain(values) => {
            Err(CodecError::Undecodable("it has a dictionary of nested, run-end encoded or fixed-size values".into()))
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            // Each batch can keep a dictionary of its own.
            spend(budget, dictionary.values().to_data().get_slice_memory_size().map_err(|_| MALFORMED)?)?;
            spend_unpacked(dictionary.values(), budget)?;
            if dictionary.values().is_empty() {
                return spend(budget, array.len().saturating_mul(VALUE_COST));
            }
            let values = arrow::compute::cast(dictionary.values(), &DataType::LargeBinary).ok();
            let length = |key| values.as_ref().map_or(VALUE_COST, |values| values.as_binary::<i64>().value(key).len());
            dictionary.normalized_keys().into_iter().try_for_each(|key| spend(budget, length(key)))
        }
        _ => {
            let data = array.to_data();
            for child in data.child_data() {
                spend_unpacked(&arrow::array::make_array(child.clone()), budget)?;
            }
            Ok(())
        }
    }
}

/// Returns whether two types differ at most in how they store their leaves.
pub fn has_same_fields(one: &DataType, other: &DataType) -> bool {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    match (one, other) {
        (Struct(one), Struct(other)) => {
            let is_same = |(one, other): (&arrow::datatypes::FieldRef, &arrow::datatypes::FieldRef)| {
                one.name() == other.name() && has_same_fields(one.data_type(), other.data_type())
            };
            one.len() == other.len() && one.iter().zip(other).all(is_same)
        }
        (List(one) | LargeList(one) | FixedSizeList(one, _), List(other)) | (Map(one, _), Map(other, _)) => {
            has_same_fields(one.data_type(), other.data_type())
        }
        _ => !one.is_nested() && !other.is_nested(),
    }
}

/// Returns the entry point of the Arrow fuzzer, and of the tests on the inputs that it has found.
#[cfg(any(test, fuzzing))]
pub fn fuzz(input: &[u8]) {
    if let Ok(table) = read(input, 1 << 20)
        && crate::schema::model::Schema::of_arrow("Row", table.schema_ref().fields()).is_ok()
        && let Ok(stream) = write(&table, None)
    {
        assert_eq!(read(&stream, 1 << 26).map(|again| again.num_rows()), Ok(table.num_rows()));
    }
}
