//! One client connection, and the broker connection that it has to itself.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::closed::{Closed, Flow, Peer};
use super::cluster::{Target, Upstream};
use super::cork;
use super::inflight::{Queue, Uplink};
use super::listener::{Current, Listener};
use super::requests::{Requests, Session};
use super::responses::{Destination, Responses};
use super::sasl::Login;
use super::socket::{self, Inlet, Outlet};
use crate::kafka::link::{self, Link};
use crate::kafka::tls;
use crate::wire::api::Call;

/// A broker closes idle connections after this, but has none yet of a client that has said nothing.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(1);

/// Serves a client that dialled a broker's `port`, or with none the bootstrap address.
pub async fn serve(current: &Current, client: TcpStream, address: SocketAddr, port: Option<u16>) {
    let listener = current.get();
    let mut session = Session::new(&listener, address);
    let greeting = listener.proxy.draining.run_until_cancelled(Box::pin(greet(&listener, client, port, &mut session)));
    let (client, target) = match greeting.await.unwrap_or(Err(Closed::Draining)) {
        Ok((client, target)) => (Arc::new(client), target),
        Err(closed) => return listener.report_closed(address, None, &closed),
    };
    let sides = socket::split(client.clone(), Peer::Client, &listener);
    drop(listener);
    let closed = run(current, sides, target, &mut session).await.err().unwrap_or(Closed::Draining);
    current.get().report_closed(address, session.login.principal.as_deref(), &closed);
    // Closing with requests unread would reset the connection, and with it the last answers.
    if closed.follows_answers() || matches!(closed, Closed::Rerouted | Closed::Left(Peer::Broker)) {
        timeout(LINGER, client.close()).await.ok();
    }
}

/// Does the TLS handshake if there is one, which tells whom the client wants and who it is.
async fn greet(
    listener: &Listener,
    client: TcpStream,
    port: Option<u16>,
    session: &mut Session,
) -> Flow<(Link, Target)> {
    link::tune(&client).map_err(|_| Closed::Left(Peer::Client))?;
    let by_port = port.map_or(Target::Any, |port| Target::Port(listener.config.name.clone(), port));
    let Some(acceptor) = &listener.tls else { return Ok((Link::Plain(client), by_port)) };
    let shaken = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(link::under_tls(client))).await;
    let stream =
        shaken.map_err(|_| Closed::Stalled(Peer::Client))?.map_err(|error| Closed::by(Peer::Client, &error))?;
    let (_, handshake) = stream.get_ref();
    if let Some([certificate, ..]) = handshake.peer_certificates() {
        session.login = Login::named(tls::subject(certificate));
        listener.report_login(session.client, "certificate", session.login.principal.as_deref());
    }
    let hosts = listener.config.broker_hosts.as_ref();
    let broker = hosts.zip(handshake.server_name()).and_then(|(hosts, name)| hosts.broker(name));
    Ok((Link::tls(stream), broker.map_or(by_port, Target::Broker)))
}

async fn run(
    current: &Current,
    (mut from_client, mut to_client): (Inlet, Outlet),
    target: Target,
    session: &mut Session,
) -> Flow {
    let draining = current.get().proxy.draining.clone();
    // Port probes and other protocols cost the brokers no connection.
    let opening = async {
        timeout(FIRST_REQUEST_TIMEOUT, from_client.idle()).await.map_err(|_| Closed::Stalled(Peer::Client))??;
        from_client.peek(Call::SIZE).await?;
        let listener = current.get();
        let Upstream { link, address } = listener.proxy.cluster.dial(&listener.proxy.connector, &target).await?;
        session.shows_certificate = listener.proxy.connector.shows_certificate;
        Ok((socket::split(Arc::new(link), Peer::Broker, &listener), address))
    };
    let ((mut from_broker, mut to_broker), address) =
        draining.run_until_cancelled(Box::pin(opening)).await.ok_or(Closed::Draining).flatten()?;
    let corks = [to_client.cork.clone(), to_broker.cork.clone()];
    let (client, broker) = ((&mut from_client, &mut to_client), (&mut from_broker, &mut to_broker));
    let destination = Destination { target, address, versions: OnceLock::new() };
    cork::pulling(corks, pin!(relay(current, client, broker, &destination, session))).await
}

async fn relay(
    current: &Current,
    (from_client, to_client): (&mut Inlet, &mut Outlet),
    (from_broker, to_broker): (&mut Inlet, &mut Outlet),
    destination: &Destination,
    session: &mut Session,
) -> Flow {
    // Once for each config. What was asked under one is answered before the next begins.
    while !current.get().proxy.draining.is_cancelled() {
        let (listener, queue) = (&*current.get(), &Queue::default());
        if listener.config.admission != session.admission {
            return Err(Closed::Reconfigured);
        }
        let uplink = Uplink::new(to_broker, queue, &destination.versions);
        let requests = Requests::new(listener, session, from_client, uplink, from_broker.largest());
        let responses = Responses { listener, inlet: from_broker, outlet: to_client, queue, destination };
        let mut responses = pin!(responses.run());
        // The queue relies on this order.
        let ended = tokio::select! {
            biased;
            ended = requests.run() => ended,
            ended = &mut responses => return ended,
        };
        match ended {
            Ok(()) => responses.await?,
            Err(closed) => {
                if closed.follows_answers() {
                    responses.await.ok();
                }
                return Err(closed);
            }
        }
    }
    Ok(())
}
