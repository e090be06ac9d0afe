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

/// Bounds the files and the kernel's memory. While all are lent out, other connections copy.
const MOST_PIPES: usize = 16;

/// Pipes that are empty, and `None` for each that is yet to be made.
static SPARE: LazyLock<Mutex<Vec<Option<Ends>>>> =
    LazyLock::new(|| Mutex::new((0..MOST_PIPES).map(|_| None).collect()));

struct Ends {
    read: OwnedFd,
    write: OwnedFd,
}

pub struct Pipe {
    ends: Option<Ends>,
    held: usize,
}

impl Pipe {
    pub fn borrow() -> Option<Self> {
        let mut pipe = Self { ends: SPARE.lock().pop()?, held: 0 };
        if pipe.ends.is_none() {
            let (read, write) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            fcntl_setpipe_size(&write, CAPACITY).ok();
            pipe.ends = Some(Ends { read, write });
        }
        Some(pipe)
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    fn ends(&self) -> io::Result<&Ends> {
        self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe.into())
    }

    /// The pipe must be empty: only then does "would block" speak of the socket.
    pub async fn fill(&mut self, from: &TcpStream, most: usize) -> io::Result<usize> {
        // A pipe counts its room in fragments, which can be many pages each.
        let (into, most) = (&self.ends()?.write, most.min(CAPACITY));
        let moving = || Ok(splice(from, None, into, None, most, SpliceFlags::NONBLOCK)?);
        self.held = from.async_io(Interest::READABLE, moving).await?;
        Ok(self.held)
    }

    pub async fn drain(&mut self, into: &TcpStream) -> io::Result<usize> {
        let from = &self.ends()?.read;
        let moving = || Ok(splice(from, None, into, None, self.held, SpliceFlags::NONBLOCK)?);
        let moved = into.async_io(Interest::WRITABLE, moving).await?;
        self.held -= moved;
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

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    async fn pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn what_one_borrower_leaves_behind_never_reaches_the_next() {
        let ((mut sender, inlet), (outlet, mut receiver)) = (pair().await, pair().await);
        for _ in 0..2 * MOST_PIPES {
            sender.write_all(b"secretpublic").await.unwrap();
            assert_eq!(Pipe::borrow().unwrap().fill(&inlet, 6).await.unwrap(), 6);
            let (mut pipe, mut received) = (Pipe::borrow().unwrap(), [0; 6]);
            assert_eq!(pipe.fill(&inlet, 6).await.unwrap(), 6);
            assert_eq!(pipe.drain(&outlet).await.unwrap(), 6);
            receiver.read_exact(&mut received).await.unwrap();
            assert_eq!(&received, b"public");
        }
    }
}
