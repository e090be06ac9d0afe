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

use super::serve_socket;
use crate::config::ListenerConfig;
use crate::proxy::close::CloseReason;
use crate::proxy::listener::CurrentListener;

const BACKLOG: u32 = 4096;

/// The pause after a failed accept, which mostly means that there are no file descriptors left.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// A listener's bound sockets. All are bound at the start, so a client may dial a broker's port first.
pub struct Ports {
    pub config: ListenerConfig,
    bootstrap: TcpListener,
    brokers: Vec<TcpListener>,
}

impl Ports {
    /// Binds every port, and fills in those that the config leaves to the system.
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
    pub fn serve(self, current: &Arc<CurrentListener>, tasks: &TaskTracker) {
        let draining = current.get().proxy.lifecycle.draining.clone();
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

/// Keeps the gauge of open connections right however a connection's task ends.
struct OpenConnection(IntGauge);

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.dec();
    }
}

async fn accept(current: Arc<CurrentListener>, socket: TcpListener, port: Option<u16>, tasks: TaskTracker) {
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
        let Ok(permit) = listener.proxy.resources.connections.clone().try_acquire_owned() else {
            let limit = listener.proxy.resources.limits.max_connections;
            let reason = CloseReason::Limit(format!("{limit} connections are open already (limits.max_connections)"));
            listener.audit.report_closed(address, None, &reason);
            continue;
        };
        listener.metrics.open.inc();
        let open = OpenConnection(listener.metrics.open.clone());
        let current = current.clone();
        // Each task gets a token of its own, as each poll locks it.
        tasks.spawn(listener.proxy.lifecycle.stopped.child_token().run_until_cancelled_owned(async move {
            Box::pin(serve_socket(&current, client, address, port)).await;
            drop((open, permit));
        }));
    }
}
