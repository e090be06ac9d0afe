//! A second connection to a client's broker, under weir's own login.

use std::sync::Arc;

use crate::kafka::sasl::Reauthentication;
use crate::proxy::close::{CloseReason, Peer, Result};
use crate::proxy::io::{self, BufferedFrame, ByteStream, FrameReader, FrameWriter, Purpose};
use crate::proxy::listener::Listener;
use crate::wire::api::RequestHeader;
use crate::wire::writer::Frame;

pub struct OwnConnection {
    reader: FrameReader,
    writer: FrameWriter,
    reauthentication: Reauthentication,
}

impl OwnConnection {
    pub async fn open(listener: &Listener, address: &str) -> Result<Self> {
        let connection = listener.proxy.brokers.connector.connect(address).await;
        let connection = connection.map_err(|cause| CloseReason::Unreachable(format!("{address}: {cause:#}")))?;
        let reauthentication = connection.reauthentication();
        let stream = Arc::new(ByteStream::Socket(connection.into_transport()));
        let resources = &listener.proxy.resources;
        let received = listener.metrics.from_brokers.clone();
        let (reader, writer) = io::split(stream, Peer::Broker, &resources.memory, &resources.limits, received);
        Ok(Self { reader, writer, reauthentication })
    }

    /// Returns whether its session is about to end, so that a new connection must take its place.
    pub fn has_expired(&self) -> bool {
        self.reauthentication.is_due()
    }

    /// Sends a request, and returns the response with memory to rewrite it.
    pub async fn request(&mut self, header: RequestHeader, request: &Frame) -> Result<BufferedFrame> {
        self.writer.send(request).await?;
        let (length, id) = self.reader.peek(4).await?;
        if id != header.correlation_id.to_be_bytes() {
            return Err(CloseReason::Malformed(Peer::Broker, "it answers another request".to_owned()));
        }
        self.reader.read_frame(length, Purpose::Rewrite).await
    }
}
