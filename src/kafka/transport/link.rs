//! A TCP connection, with or without TLS. One task reads and writes it at once, so it is shared by reference.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BufMut;
use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncWrite, BufReader, Interest};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

/// The size of the read buffer under TLS. rustls on its own takes 4 KiB with each system call.
const TLS_READ_AHEAD: usize = 32 * 1024;

/// The most slices in one write. Linux refuses more.
#[cfg(target_os = "linux")]
const MAX_PIECES: usize = 1024;

pub type UnderTls = BufReader<TcpStream>;

pub enum Transport {
    Plain(TcpStream),
    Tls(Box<Mutex<TlsStream<UnderTls>>>),
}

/// Sets the options that every Kafka socket needs.
pub fn set_socket_options(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    socket2::SockRef::from(stream).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(Duration::from_secs(60)))
}

pub fn under_tls(stream: TcpStream) -> UnderTls {
    BufReader::with_capacity(TLS_READ_AHEAD, stream)
}

impl Transport {
    pub fn tls(stream: impl Into<TlsStream<UnderTls>>) -> Self {
        Self::Tls(Box::new(Mutex::new(stream.into())))
    }

    /// Polls until a read is likely to return bytes, so that no buffer is held while waiting.
    pub fn poll_readable(&self, context: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Plain(stream) => stream.poll_read_ready(context),
            Self::Tls(stream) => Pin::new(&mut *stream.lock()).poll_fill_buf(context).map_ok(drop),
        }
    }

    /// Reads at most `limit` bytes, for which `buffer` must have capacity. A result of 0 means that the peer has gone.
    pub fn poll_read(&self, context: &mut Context, buffer: &mut impl BufMut, limit: usize) -> Poll<io::Result<usize>> {
        match self {
            Self::Plain(stream) => read_plain(stream, context, &mut buffer.limit(limit), limit),
            Self::Tls(stream) => read_tls(Pin::new(&mut *stream.lock()), context, buffer, limit),
        }
    }

    pub async fn read(&self, buffer: &mut impl BufMut, limit: usize) -> io::Result<usize> {
        poll_fn(|context| self.poll_read(context, buffer, limit)).await
    }

    /// Writes some of the bytes. What TLS has accepted is only sure to go out with [`Self::flush`].
    pub async fn write(&self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write_corked(pieces, false).await
    }

    /// Writes some of the bytes. If `is_corked`, the kernel may keep them for up to 200 ms, until the next write or
    /// [`Self::uncork`].
    pub async fn write_corked(&self, pieces: &[IoSlice<'_>], is_corked: bool) -> io::Result<usize> {
        poll_fn(|context| match self {
            Self::Plain(stream) => loop {
                ready!(stream.poll_write_ready(context))?;
                let written = write_plain(stream, pieces, is_corked);
                if !written.as_ref().is_err_and(would_block) {
                    break Poll::Ready(written);
                }
            },
            Self::Tls(stream) => Pin::new(&mut *stream.lock()).poll_write_vectored(context, pieces),
        })
        .await
    }

    pub fn uncork(&self) {
        if let Self::Plain(stream) = self {
            // Setting it again sends what waits.
            stream.set_nodelay(true).ok();
        }
    }

    pub async fn flush(&self) -> io::Result<()> {
        let Self::Tls(stream) = self else { return Ok(()) };
        poll_fn(|context| Pin::new(&mut *stream.lock()).poll_flush(context)).await
    }

    /// Ends the writing, and throws away what comes until the peer has ended its own.
    pub async fn close(&self) -> io::Result<()> {
        match self {
            Self::Plain(stream) => socket2::SockRef::from(stream).shutdown(std::net::Shutdown::Write)?,
            Self::Tls(stream) => poll_fn(|context| Pin::new(&mut *stream.lock()).poll_shutdown(context)).await?,
        }
        let mut unread = vec![0; 8192];
        while self.read(&mut &mut unread[..], 8192).await? > 0 {}
        Ok(())
    }
}

fn would_block(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock
}

#[cfg(target_os = "linux")]
fn write_plain(stream: &TcpStream, pieces: &[IoSlice], is_corked: bool) -> io::Result<usize> {
    use rustix::net::{SendFlags, send, sendmsg};
    let flags = if is_corked { SendFlags::NOSIGNAL | SendFlags::MORE } else { SendFlags::NOSIGNAL };
    stream.try_io(Interest::WRITABLE, || match pieces {
        [piece] => Ok(send(stream, piece, flags)?),
        _ => Ok(sendmsg(stream, &pieces[..pieces.len().min(MAX_PIECES)], &mut Default::default(), flags)?),
    })
}

#[cfg(not(target_os = "linux"))]
fn write_plain(stream: &TcpStream, pieces: &[IoSlice], _is_corked: bool) -> io::Result<usize> {
    stream.try_write_vectored(pieces)
}

fn read_plain(
    stream: &TcpStream,
    context: &mut Context,
    buffer: &mut impl BufMut,
    limit: usize,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(stream.poll_read_ready(context))?;
        let mut read = 0;
        // A short read has emptied the socket. Saying so here saves the system call that would find it empty.
        let result = stream.try_io(Interest::READABLE, || {
            read = stream.try_read_buf(buffer)?;
            if (1..limit).contains(&read) { Err(ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        match result {
            Err(error) if read == 0 && would_block(&error) => {}
            Err(error) if read == 0 => return Poll::Ready(Err(error)),
            _ => return Poll::Ready(Ok(read)),
        }
    }
}

fn read_tls(
    mut stream: Pin<&mut TlsStream<UnderTls>>,
    context: &mut Context,
    buffer: &mut impl BufMut,
    limit: usize,
) -> Poll<io::Result<usize>> {
    let mut read = 0;
    while read < limit {
        let part = match stream.as_mut().poll_fill_buf(context) {
            Poll::Ready(Ok(plaintext @ [_, ..])) => &plaintext[..plaintext.len().min(limit - read)],
            // An error or the end will come again, after what was read before it.
            _ if read > 0 => break,
            other => return other.map_ok(|_| 0),
        };
        buffer.put_slice(part);
        let taken = part.len();
        stream.as_mut().consume(taken);
        read += taken;
    }
    Poll::Ready(Ok(read))
}
