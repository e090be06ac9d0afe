//! Which local port stands for which broker, and where each broker really is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::wire::endpoints::Endpoint;

pub const FILE: &str = "brokers.json";
const VERSION: u32 = 1;

/// What is kept between runs. Clients remember ports, and dial them with no bootstrap first.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// Addresses learnt through other bootstrap servers may be another cluster's.
    bootstrap_servers: Vec<String>,
    /// Each broker's real `host:port`.
    brokers: BTreeMap<i32, String>,
    /// For each listener, the broker behind each port.
    listeners: BTreeMap<String, BTreeMap<u16, i32>>,
}

impl Stored {
    fn port_of(&self, listener: &str, broker: i32) -> Option<u16> {
        self.listeners.get(listener)?.iter().find(|(_, id)| **id == broker).map(|(port, _)| *port)
    }
}

struct State {
    stored: Stored,
    /// The brokers of the last Metadata response.
    live: BTreeSet<i32>,
}

pub struct Addresses {
    state: Mutex<State>,
    /// Each listener's broker ports.
    ranges: BTreeMap<String, Vec<u16>>,
    path: Option<PathBuf>,
    generation: AtomicU64,
}

impl Addresses {
    pub fn open(data_dir: Option<&Path>, bootstrap_servers: &[String], ranges: BTreeMap<String, Vec<u16>>) -> Self {
        let path = data_dir.map(|folder| folder.join(FILE));
        let mut stored = path.as_deref().and_then(read).unwrap_or_default();
        if stored.bootstrap_servers != bootstrap_servers {
            stored.brokers.clear();
        }
        stored.version = VERSION;
        stored.bootstrap_servers = bootstrap_servers.to_vec();
        for (listener, ports) in &mut stored.listeners {
            ports.retain(|port, _| ranges.get(listener).is_some_and(|range| range.contains(port)));
        }
        let live = stored.brokers.keys().copied().collect();
        Self { state: Mutex::new(State { stored, live }), ranges, path, generation: AtomicU64::new(0) }
    }

    /// Returns a number that changes whenever a port or an address does.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// Returns the real address of the broker behind a port.
    pub fn address_behind(&self, listener: &str, port: u16) -> Option<String> {
        let stored = &self.state.lock().stored;
        stored.brokers.get(stored.listeners.get(listener)?.get(&port)?).cloned()
    }

    pub fn address_of(&self, broker: i32) -> Option<String> {
        self.state.lock().stored.brokers.get(&broker).cloned()
    }

    pub fn port_of(&self, listener: &str, broker: i32) -> Option<u16> {
        self.state.lock().stored.port_of(listener, broker)
    }

    /// Returns the id and the real address of each live broker.
    pub fn live_brokers(&self) -> Vec<(i32, String)> {
        let state = self.state.lock();
        state.live.iter().filter_map(|id| Some((*id, state.stored.brokers.get(id)?.clone()))).collect()
    }

    /// Takes in a whole cluster's brokers. They get their ports in the order of their ids, so that
    /// a run with no file comes to the same ones.
    pub fn learn_cluster(&self, brokers: &[Endpoint]) {
        let by_id: BTreeMap<_, _> = brokers.iter().map(|broker| (broker.node_id, broker)).collect();
        let mut state = self.state.lock();
        if !by_id.is_empty() {
            state.live = by_id.keys().copied().collect();
        }
        self.learn(&mut state, by_id.into_values());
    }

    /// Notes a broker's address, and returns the port that stands for it. Returns `None` if live brokers have all the
    /// ports.
    pub fn learn_port(&self, listener: &str, broker: &Endpoint) -> Option<u16> {
        let mut state = self.state.lock();
        self.learn(&mut state, [broker].into_iter());
        state.stored.port_of(listener, broker.node_id)
    }

    fn learn<'b>(&self, state: &mut State, brokers: impl Iterator<Item = &'b Endpoint<'b>>) {
        let mut changed = false;
        for broker in brokers {
            let id = broker.node_id;
            let address = broker.address();
            state.live.insert(id);
            changed |= state.stored.brokers.insert(id, address.clone()).is_none_or(|before| before != address);
            for (listener, range) in &self.ranges {
                let ports = state.stored.listeners.entry(listener.clone()).or_default();
                if let Some(port) = assign(ports, range, id, &state.live) {
                    info!(listener, broker = id, address, port, "a broker has its port");
                    changed = true;
                }
            }
        }
        if changed {
            let Stored { brokers, listeners, .. } = &mut state.stored;
            brokers.retain(|id, _| {
                state.live.contains(id) || listeners.values().any(|ports| ports.values().any(|owner| owner == id))
            });
            self.generation.fetch_add(1, Ordering::Release);
            if let Some(Err(cause)) = self.path.as_deref().map(|path| write(path, &state.stored)) {
                warn!(%cause, "cannot save {FILE}; after a restart, clients may have to bootstrap again");
            }
        }
    }
}

/// Gives a broker that has no port a free one, else that of a broker which has left.
fn assign(ports: &mut BTreeMap<u16, i32>, range: &[u16], id: i32, live: &BTreeSet<i32>) -> Option<u16> {
    if range.is_empty() || ports.values().any(|owner| *owner == id) {
        return None;
    }
    let candidates = || range.iter().cycle().skip(id.unsigned_abs() as usize % range.len()).take(range.len());
    let free = candidates().find(|port| !ports.contains_key(port));
    let port = *free.or_else(|| candidates().find(|port| !live.contains(&ports[port])))?;
    ports.insert(port, id);
    Some(port)
}

fn read(path: &Path) -> Option<Stored> {
    let stored =
        serde_json::from_slice::<Stored>(&std::fs::read(path).ok()?).ok().filter(|stored| stored.version == VERSION);
    if stored.is_none() {
        warn!("{FILE} is damaged or from a later weir; brokers get their ports anew");
    }
    stored
}

fn write(path: &Path, stored: &Stored) -> std::io::Result<()> {
    let draft = path.with_extension("new");
    std::fs::write(&draft, serde_json::to_vec_pretty(stored)?)?;
    std::fs::rename(draft, path)
}
