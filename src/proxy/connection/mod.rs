//! One client connection, and the broker connection that it has to itself.

mod accept;
mod handshake;
mod requests;
mod responses;

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use accept::{Ports, bind};
use requests::{RequestHandler, Session};
use responses::{Destination, ResponseHandler};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::auth::{Client, SaslTracker};
use super::brokers::Target;
use super::close::{CloseReason, Peer, Result};
use super::inflight::Queue;
use super::io::{self, ByteStream, FrameReader, FrameWriter};
use super::listener::{CurrentListener, Listener};
use super::upstream::Upstream;
use crate::kafka::link::{self, Transport};
use crate::kafka::tls;
use crate::wire::api::RequestHeader;

/// A broker closes idle connections after this, but has none yet of a client that has sent nothing.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a closing connection waits for the client to close its own side.
const LINGER: Duration = Duration::from_secs(1);

/// A new connection to the broker that a client wants.
struct BrokerConnection {
    stream: ByteStream,
    address: String,
    /// Whether weir has shown the broker its own certificate.
    shows_certificate: bool,
}

/// The two sides of the stream to one peer.
struct Framed {
    reader: FrameReader,
    writer: FrameWriter,
}

impl Framed {
    fn new(stream: Arc<ByteStream>, peer: Peer, listener: &Listener) -> Self {
        let resources = &listener.proxy.resources;
        let received = match peer {
            Peer::Client => listener.metrics.from_clients.clone(),
            Peer::Broker => listener.metrics.from_brokers.clone(),
        };
        let (reader, writer) = io::split(stream, peer, &resources.memory, &resources.limits, received);
        Self { reader, writer }
    }
}

/// Serves a client that has dialled a broker's `port`, or the bootstrap address if that is `None`.
async fn serve_socket(current: &CurrentListener, socket: TcpStream, address: SocketAddr, port: Option<u16>) {
    let listener = current.get();
    let mut session = Session::new(&listener, address);
    let handshake = Box::pin(tls_handshake(&listener, socket, port, &mut session.client));
    let handshake = listener.proxy.lifecycle.draining.run_until_cancelled(handshake).await;
    let (socket, target) = match handshake.unwrap_or(Err(CloseReason::Draining)) {
        Ok(accepted) => accepted,
        Err(reason) => return listener.audit.report_closed(address, None, &reason),
    };
    drop(listener);
    serve(current, &mut session, ByteStream::Socket(socket), &target, Box::pin(dial(current, &target))).await;
}

/// Does the TLS handshake if there is one, which tells which broker the client wants and who it is.
async fn tls_handshake(
    listener: &Listener,
    socket: TcpStream,
    port: Option<u16>,
    client: &mut Client,
) -> Result<(Transport, Target)> {
    link::set_socket_options(&socket).map_err(|_| CloseReason::PeerClosed(Peer::Client))?;
    let by_port = port.map_or(Target::Any, |port| Target::Port(listener.config.name.clone(), port));
    let Some(acceptor) = &listener.tls else { return Ok((Transport::Plain(socket), by_port)) };
    let stream = timeout(TLS_HANDSHAKE_TIMEOUT, acceptor.accept(link::under_tls(socket)))
        .await
        .map_err(|_| CloseReason::Stalled(Peer::Client))?
        .map_err(|error| CloseReason::from_io(Peer::Client, &error))?;
    let (_, handshake) = stream.get_ref();
    if let Some([certificate, ..]) = handshake.peer_certificates() {
        client.sasl = SaslTracker::named(tls::subject(certificate));
        listener.audit.report_authentication(client.address, "certificate", client.principal());
    }
    let hosts = listener.config.broker_hosts.as_ref();
    let broker = hosts.zip(handshake.server_name()).and_then(|(hosts, name)| hosts.broker(name));
    Ok((Transport::tls(stream), broker.map_or(by_port, Target::Broker)))
}

async fn dial(current: &CurrentListener, target: &Target) -> Result<BrokerConnection> {
    let listener = current.get();
    let brokers = &listener.proxy.brokers;
    let broker = brokers.cluster.dial(&brokers.connector, target).await?;
    Ok(BrokerConnection {
        stream: ByteStream::Socket(broker.socket),
        address: broker.address,
        shows_certificate: brokers.connector.has_client_certificate,
    })
}

/// Serves a client on any byte stream, and returns why the connection has ended. `connect` is first polled
/// when the client has begun a request.
async fn serve(
    current: &CurrentListener,
    session: &mut Session,
    stream: ByteStream,
    target: &Target,
    connect: impl Future<Output = Result<BrokerConnection>>,
) -> CloseReason {
    let stream = Arc::new(stream);
    let client = Framed::new(stream.clone(), Peer::Client, &current.get());
    let reason =
        connect_and_relay(current, session, client, target, connect).await.err().unwrap_or(CloseReason::Draining);
    current.get().audit.report_closed(session.client.address, session.client.principal(), &reason);
    // Closing with requests unread would reset the connection, and with it the last responses.
    if reason.waits_for_responses() || matches!(reason, CloseReason::Rerouted | CloseReason::PeerClosed(Peer::Broker)) {
        timeout(LINGER, stream.close()).await.ok();
    }
    reason
}

async fn connect_and_relay(
    current: &CurrentListener,
    session: &mut Session,
    mut client: Framed,
    target: &Target,
    connect: impl Future<Output = Result<BrokerConnection>>,
) -> Result {
    let draining = current.get().proxy.lifecycle.draining.clone();
    // Waiting for a request header first means that port probes and other protocols cost the brokers no connection.
    let opening = Box::pin(async {
        timeout(FIRST_REQUEST_TIMEOUT, client.reader.idle())
            .await
            .map_err(|_| CloseReason::Stalled(Peer::Client))??;
        client.reader.peek(RequestHeader::SIZE).await?;
        connect.await
    });
    let BrokerConnection { stream, address, shows_certificate } =
        draining.run_until_cancelled(opening).await.ok_or(CloseReason::Draining)??;
    session.client.shows_certificate = shows_certificate;
    let mut broker = Framed::new(Arc::new(stream), Peer::Broker, &current.get());
    let destination = Destination { target, address, versions: OnceLock::new() };
    let corks = [client.writer.cork.clone(), broker.writer.cork.clone()];
    io::uncorking(corks, pin!(relay(current, session, &mut client, &mut broker, &destination))).await
}

/// Runs the two halves once for each config. The requests of one config get their responses before the next begins.
async fn relay(
    current: &CurrentListener,
    session: &mut Session,
    client: &mut Framed,
    broker: &mut Framed,
    destination: &Destination<'_>,
) -> Result {
    while !current.get().proxy.lifecycle.draining.is_cancelled() {
        let listener = &*current.get();
        let queue = &Queue::default();
        if listener.config.admission != session.client.admission {
            return Err(CloseReason::Reconfigured);
        }
        let upstream = Upstream {
            listener,
            client: &mut session.client,
            address: &destination.address,
            writer: &mut broker.writer,
            queue,
            versions: &destination.versions,
            max_response: broker.reader.max_buffered(),
        };
        let requests = RequestHandler::new(&mut client.reader, upstream, &mut session.state);
        let responses =
            ResponseHandler { listener, reader: &mut broker.reader, writer: &mut client.writer, queue, destination };
        let mut responses = pin!(responses.run());
        // Poll requests first: `Queue::next` registers no waker, so responses must be polled after each push.
        let ended = tokio::select! {
            biased;
            ended = requests.run() => ended,
            ended = &mut responses => return ended,
        };
        match ended {
            Ok(()) => responses.await?,
            Err(reason) => {
                if reason.waits_for_responses() {
                    responses.await.ok();
                }
                return Err(reason);
            }
        }
    }
    Ok(())
}
