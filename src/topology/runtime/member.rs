//! What all the topologies of this member share.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;

use crate::config::Config;
use crate::kafka::{Admin, Connector};
use crate::lease::{self, Coordinator};
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::schema::{Catalog, Lookup, NoRegistry};
use crate::topology::manifest::Registrations;

pub struct Member {
    pub config: Config,
    pub id: String,
    pub coordinator: Coordinator,
    pub admin: Admin,
    /// The connector of weir's own fetcher. There is none if only librdkafka has the settings to reach the brokers.
    pub connector: Option<Connector>,
    pub metrics: Metrics,
    pub tokio: Handle,
    registry: Option<Registry>,
    is_stopping: Mutex<bool>,
    stop_signal: Condvar,
}

impl Member {
    pub fn start(config: &Config, metrics: &Metrics, registry: Option<Registry>) -> anyhow::Result<Self> {
        let id = lease::member_id(config)?;
        Ok(Self {
            coordinator: Coordinator::start(config, id.clone())?,
            admin: Admin::new(config)?,
            connector: if config.kafka.is_secured_by_properties() {
                None
            } else {
                Some(Connector::new(&config.kafka)?)
            },
            config: config.clone(),
            id,
            metrics: metrics.clone(),
            tokio: Handle::current(),
            registry,
            is_stopping: Mutex::new(false),
            stop_signal: Condvar::new(),
        })
    }

    pub fn catalog(&self) -> &dyn Catalog {
        self.registry.as_ref().map_or(&NoRegistry, |registry| registry)
    }

    /// Waits a short while for the registry, and returns whether another try would know more.
    pub fn resolve(&self, registrations: &Registrations, lookups: &[Lookup]) -> bool {
        registrations.resolve(self.catalog(), lookups, |lookups| {
            self.tokio.block_on(crate::lookup::resolve(self.registry.as_ref(), &self.metrics, lookups, false))
        })
    }

    /// Writes a note of each schema that has been registered since the last call.
    pub fn note_registrations(&self, registrations: &Registrations) {
        registrations.write_notes(&self.config, self.catalog());
    }

    pub fn begin_stop(&self) {
        *self.is_stopping.lock() = true;
        self.stop_signal.notify_all();
    }

    pub fn is_stopping(&self) -> bool {
        *self.is_stopping.lock()
    }

    /// Sleeps for `time` or until the member stops. Returns false if it is stopping.
    pub fn sleep(&self, time: Duration) -> bool {
        let mut is_stopping = self.is_stopping.lock();
        self.stop_signal.wait_while_for(&mut is_stopping, |is_stopping| !*is_stopping, time);
        !*is_stopping
    }
}
