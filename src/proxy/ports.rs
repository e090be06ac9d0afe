//! A listener's sockets: its bootstrap port, and unless it routes by host name, one more for each broker.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use prometheus::IntGauge;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::closed::Closed;
use super::connection;
use super::listener::Current;
use crate::config::ListenerConfig;

const BACKLOG: u32 = 4096;

/// The pause after a failed accept, which mostly means that there are no file descriptors left.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// All are bound at the start, so a client may dial a broker's port first.
pub struct Ports {
    pub config: ListenerConfig,
    bootstrap: TcpListener,
    brokers: Vec<TcpListener>,
}

impl Ports {
    /// Ports that the config leaves to the system are filled in.
    pub fn bind(config: &ListenerConfig) -> anyhow::Result<Self> {
        let bind = |port| {
            let address = SocketAddr::new(config.bind.ip(), port);
            bind(address).with_context(|| format!("listener `{}` cannot bind {address}", config.name))
        };
        let bootstrap = bind(config.bind.port())?;
        let brokers: Vec<_> = config.broker_ports.iter().map(|port| bind(*port)).collect::<Result<_, _>>()?;
        let broker_ports = brokers.iter().map(|socket| Ok(socket.local_addr()?.port())).collect::<io::Result<_>>()?;
        Ok(Self {
            config: ListenerConfig { bind: bootstrap.local_addr()?, broker_ports, ..config.clone() },
            bootstrap,
            brokers,
        })
    }

    /// Accepts connections until the proxy drains.
    pub fn serve(self, current: &Arc<Current>, tasks: &TaskTracker) {
        let draining = current.get().proxy.draining.clone();
        let brokers = self.brokers.into_iter().zip(self.config.broker_ports.into_iter().map(Some));
        for (socket, port) in brokers.chain([(self.bootstrap, None)]) {
            let accepting = accept(current.clone(), socket, port, tasks.clone());
            tasks.spawn(draining.clone().run_until_cancelled_owned(accepting));
        }
    }
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Keeps the gauge right however a connection's task ends.
struct Open(IntGauge);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.dec();
    }
}

async fn accept(current: Arc<Current>, socket: TcpListener, port: Option<u16>, tasks: TaskTracker) {
    loop {
        let accepted = socket.accept().await;
        let listener = current.get();
        let (client, address) = match accepted {
            Ok(accepted) => accepted,
            Err(cause) => {
                warn!(listener = listener.config.name, %cause, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_BACKOFF).await;
                continue;
            }
        };
        let Ok(slot) = listener.proxy.connection_slots.clone().try_acquire_owned() else {
            let limit = listener.proxy.limits.max_connections;
            let closed = Closed::Limit(format!("{limit} connections are open already (limits.max_connections)"));
            listener.report_closed(address, None, &closed);
            continue;
        };
        listener.meters.open.inc();
        let (open, current) = (Open(listener.meters.open.clone()), current.clone());
        // A token of its own, as each poll locks it.
        tasks.spawn(listener.proxy.stopped.child_token().run_until_cancelled_owned(async move {
            Box::pin(connection::serve(&current, client, address, port)).await;
            drop((open, slot));
        }));
    }
}
