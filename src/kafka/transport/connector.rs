//! weir's own connections to brokers, with the TLS and the authentication of `[kafka]`.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::link::{self, Transport};
use super::tls;
use crate::config::KafkaConfig;
use crate::kafka::auth::sasl::{Credentials, Exchange, Reauthentication};
use crate::wire::api::RequestHeader;
use crate::wire::api_versions::{self, BrokerVersions};
use crate::wire::writer::Frame;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The size of the largest response, unless [`Connection::set_max_response`] says otherwise.
const MAX_RESPONSE: usize = 4 << 20;

pub const BROKER_WANTS_TLS: &str = "it speaks TLS; set tls under [kafka], or use its plaintext port";

/// Makes connections. Clones share their tokens and TLS sessions.
#[derive(Clone)]
pub struct Connector {
    tls: Option<TlsConnector>,
    pub credentials: Option<Arc<Credentials>>,
    pub has_client_certificate: bool,
}

impl Connector {
    pub fn new(config: &KafkaConfig) -> anyhow::Result<Self> {
        Ok(Self {
            tls: config.tls.as_ref().map(tls::connector).transpose()?,
            credentials: config.sasl.as_ref().map(Credentials::new).transpose()?.map(Arc::new),
            has_client_certificate: config.tls.as_ref().is_some_and(|tls| tls.identity.is_some()),
        })
    }

    /// Connects to `host:port`, and authenticates if weir has credentials.
    pub async fn connect(&self, address: &str) -> anyhow::Result<Connection> {
        let mut connection = self.connect_unauthenticated(address).await?;
        if let Some(credentials) = &self.credentials {
            let accepted = credentials.authenticate(&mut connection.channel).await?;
            connection.session = Some((credentials.clone(), accepted.reauthentication));
        }
        Ok(connection)
    }

    /// Connects to `host:port`, and does not authenticate.
    pub async fn connect_unauthenticated(&self, address: &str) -> anyhow::Result<Connection> {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.context("no connection in 3 s")??;
        link::set_socket_options(&stream)?;
        let link = match &self.tls {
            Some(tls) => tls_handshake(tls, address, stream).await?,
            None => Transport::Plain(stream),
        };
        Ok(Connection { channel: Channel { link, max_response: MAX_RESPONSE }, session: None })
    }
}

async fn tls_handshake(tls: &TlsConnector, address: &str, stream: TcpStream) -> anyhow::Result<Transport> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).context("TLS cannot check such a host name")?;
    let handshake = timeout(HANDSHAKE_TIMEOUT, tls.connect(name, link::under_tls(stream))).await;
    // A plaintext broker takes the first bytes for the length of a huge request, and hangs up.
    const HUNG_UP: &str = "the broker hung up on the TLS handshake; if this is its plaintext port, remove kafka.tls";
    let handshake = handshake.context("no TLS handshake in 10 s")?;
    handshake
        .map(Transport::tls)
        .map_err(|error| anyhow!(tls::explain_broker_error(&error).unwrap_or_else(|| HUNG_UP.to_owned())))
}

/// A connection with one request in flight at a time. It is unusable after an error or a cancelled request.
pub struct Connection {
    channel: Channel,
    session: Option<(Arc<Credentials>, Reauthentication)>,
}

impl Connection {
    /// Sets the size of the largest response, in bytes.
    pub fn set_max_response(&mut self, max_response: usize) {
        self.channel.max_response = max_response;
    }

    /// Sends a request, after reauthenticating if that is due, and returns the response without its length.
    /// The caller sets the timeout.
    pub async fn send_request(&mut self, call: RequestHeader, request: Frame) -> anyhow::Result<Bytes> {
        if let Some((credentials, renewal)) = self.session.as_mut().filter(|(_, renewal)| renewal.is_due()) {
            *renewal = credentials.reauthenticate(*renewal, &mut self.channel).await?.reauthentication;
        }
        self.channel.send_request(call, request).await
    }

    pub async fn versions(&mut self) -> anyhow::Result<BrokerVersions> {
        let response =
            self.send_request(api_versions::OLDEST, api_versions::OLDEST.start_request().into_frame()).await?;
        Ok(BrokerVersions::parse(api_versions::OLDEST, &response)?.unwrap_or_default())
    }

    /// Returns when the connection must reauthenticate.
    pub fn reauthentication(&self) -> Reauthentication {
        self.session.as_ref().map(|(_, renewal)| *renewal).unwrap_or_default()
    }

    pub fn into_transport(self) -> Transport {
        self.channel.link
    }
}

struct Channel {
    link: Transport,
    max_response: usize,
}

impl Channel {
    async fn read_exactly(&self, length: usize) -> io::Result<Bytes> {
        let mut bytes = BytesMut::with_capacity(length);
        while let missing @ 1.. = length - bytes.len() {
            if self.link.read(&mut bytes, missing).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(bytes.freeze())
    }

    async fn send(&self, request: &Frame) -> io::Result<()> {
        let mut pieces: Vec<_> = request.pieces().iter().map(|piece| IoSlice::new(piece)).collect();
        let mut pieces = &mut pieces[..];
        while !pieces.is_empty() {
            let written = self.link.write(pieces).await?;
            IoSlice::advance_slices(&mut pieces, written);
        }
        self.link.flush().await
    }
}

impl Exchange for Channel {
    async fn send_request(&mut self, call: RequestHeader, request: Frame) -> anyhow::Result<Bytes> {
        let explain =
            |error| anyhow!(tls::explain_broker_error(&error).unwrap_or_else(|| "the broker hung up".to_owned()));
        // If the broker has refused weir's certificate, the reason waits to be read.
        self.send(&request).await.ok();
        let mut prefix = self.read_exactly(4).await.map_err(explain)?;
        if let [0x15 | 0x16, 3, ..] = prefix[..] {
            bail!(BROKER_WANTS_TLS);
        }
        let length = prefix.get_u32() as usize;
        ensure!(
            length <= self.max_response,
            "it does not speak Kafka, or its answer is over {} bytes",
            self.max_response
        );
        let response = self.read_exactly(length).await.map_err(explain)?;
        ensure!(response.starts_with(&call.correlation_id.to_be_bytes()), "it answers another request");
        Ok(response)
    }
}
