//! Kernel pipes, through which `splice` moves bytes between two sockets without a copy.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

/// The most that Linux gives an ordinary user by default. A smaller pipe works too.
const CAPACITY: usize = 1 << 20;

/// The limit on pipes, which bounds file descriptors and kernel memory. While all are in use, other connections copy.
pub const MAX_PIPES: usize = 16;

/// Pipes that are empty, and `None` for each that is yet to be made.
static SPARE: LazyLock<Mutex<Vec<Option<Ends>>>> = LazyLock::new(|| Mutex::new((0..MAX_PIPES).map(|_| None).collect()));

struct Ends {
    read: OwnedFd,
    write: OwnedFd,
}

pub struct Pipe {
    ends: Option<Ends>,
    length: usize,
}

impl Pipe {
    pub fn borrow() -> Option<Self> {
        let mut pipe = Self { ends: SPARE.lock().pop()?, length: 0 };
        if pipe.ends.is_none() {
            let (read, write) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            fcntl_setpipe_size(&write, CAPACITY).ok();
            pipe.ends = Some(Ends { read, write });
        }
        Some(pipe)
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    fn ends(&self) -> io::Result<&Ends> {
        self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe.into())
    }

    /// Moves at most `limit` bytes from a socket into the pipe. The pipe must be empty: only then does "would block"
    /// refer to the socket.
    pub async fn fill(&mut self, from: &TcpStream, limit: usize) -> io::Result<usize> {
        // A pipe counts its capacity in fragments, which can be many pages each.
        let into = &self.ends()?.write;
        let limit = limit.min(CAPACITY);
        let moving = || Ok(splice(from, None, into, None, limit, SpliceFlags::NONBLOCK)?);
        self.length = from.async_io(Interest::READABLE, moving).await?;
        Ok(self.length)
    }

    pub async fn drain(&mut self, into: &TcpStream) -> io::Result<usize> {
        let from = &self.ends()?.read;
        let moving = || Ok(splice(from, None, into, None, self.length, SpliceFlags::NONBLOCK)?);
        let moved = into.async_io(Interest::WRITABLE, moving).await?;
        self.length -= moved;
        Ok(moved)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // Bytes left in it are one client's records, and must never reach the next borrower's.
        let ends = self.ends.take().filter(|_| self.is_empty());
        SPARE.lock().push(ends);
    }
}
