//! The byte stream under a connection. One task reads and writes it at once, so it is shared by reference.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader};

use crate::kafka::link::Transport;

pub trait AsyncStream: AsyncBufRead + AsyncWrite + Send {}

impl<T: AsyncBufRead + AsyncWrite + Send> AsyncStream for T {}

/// A socket, or any other stream. Sockets have their own variant, so that they need no dynamic call and
/// can be spliced and corked.
pub enum ByteStream {
    Socket(Transport),
    Other(Mutex<Pin<Box<dyn AsyncStream>>>),
}

impl ByteStream {
    #[cfg_attr(not(test), expect(dead_code, reason = "listeners and brokers are all sockets"))]
    pub fn new(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self::Other(Mutex::new(Box::pin(BufReader::new(stream))))
    }

    /// Returns the socket, if it has no TLS. Only such a socket can be spliced.
    #[cfg(target_os = "linux")]
    pub fn plaintext_socket(&self) -> Option<&tokio::net::TcpStream> {
        match self {
            Self::Socket(Transport::Plain(socket)) => Some(socket),
            _ => None,
        }
    }

    /// Polls until a read is likely to give something, so that no buffer is allocated just to wait.
    pub fn poll_readable(&self, context: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Socket(socket) => socket.poll_readable(context),
            Self::Other(stream) => stream.lock().as_mut().poll_fill_buf(context).map_ok(drop),
        }
    }

    /// Reads at most `limit` bytes, for which `buffer` must have space. 0 means that the peer has closed.
    pub fn poll_read(&self, context: &mut Context, buffer: &mut impl BufMut, limit: usize) -> Poll<io::Result<usize>> {
        match self {
            Self::Socket(socket) => socket.poll_read(context, buffer, limit),
            Self::Other(stream) => {
                let mut stream = stream.lock();
                let available = ready!(stream.as_mut().poll_fill_buf(context))?;
                let length = available.len().min(limit);
                buffer.put_slice(&available[..length]);
                stream.as_mut().consume(length);
                Poll::Ready(Ok(length))
            }
        }
    }

    pub async fn read(&self, buffer: &mut impl BufMut, limit: usize) -> io::Result<usize> {
        poll_fn(|context| self.poll_read(context, buffer, limit)).await
    }

    /// Writes some of `pieces`. If `is_corked`, a socket may keep them until the next write or [`Self::uncork`].
    pub async fn write(&self, pieces: &[IoSlice<'_>], is_corked: bool) -> io::Result<usize> {
        match self {
            Self::Socket(socket) => socket.write_corked(pieces, is_corked).await,
            Self::Other(stream) => poll_fn(|context| stream.lock().as_mut().poll_write_vectored(context, pieces)).await,
        }
    }

    pub fn uncork(&self) {
        if let Self::Socket(socket) = self {
            socket.uncork();
        }
    }

    pub async fn flush(&self) -> io::Result<()> {
        match self {
            Self::Socket(socket) => socket.flush().await,
            Self::Other(stream) => poll_fn(|context| stream.lock().as_mut().poll_flush(context)).await,
        }
    }

    /// Ends the writing side. A socket also discards what comes until the peer has ended its own.
    pub async fn close(&self) -> io::Result<()> {
        match self {
            Self::Socket(socket) => socket.close().await,
            Self::Other(stream) => poll_fn(|context| stream.lock().as_mut().poll_shutdown(context)).await,
        }
    }
}
