//! Reads and writes frames on a byte stream, within the memory budgets and the stall timeout.

mod budget;
mod buffer;
mod cork;
mod frames;
#[cfg(target_os = "linux")]
mod splice;
mod stall;
mod stream;

#[cfg(test)]
mod tests;

pub use budget::{Budget, Memory, Reservation};
pub use buffer::UNBUDGETED;
pub use cork::uncorking;
pub use frames::{BufferedFrame, FrameReader, FrameWriter, LENGTH_PREFIX, Purpose, split};
pub use stream::ByteStream;
