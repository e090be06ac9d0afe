//! The memory, threads and connections that the process has to give out.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Semaphore;

use crate::limits::Limits;
use crate::proxy::io::Memory;

/// How many ApiVersions and SASL requests that are too large for a socket's own buffer are read at a time.
const MAX_LARGE_HANDSHAKES: usize = 16;

pub struct Resources {
    pub limits: Limits,
    pub memory: Arc<Memory>,
    pub connections: Arc<Semaphore>,
    pub large_handshakes: Semaphore,
    /// The permits to rewrite batches off the I/O threads.
    pub threads: Arc<Semaphore>,
    connection_ids: AtomicU64,
}

impl Resources {
    pub fn new(limits: Limits) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            limits,
            memory: Arc::new(Memory::new(&limits)),
            connections: Arc::new(Semaphore::new(limits.max_connections)),
            large_handshakes: Semaphore::new(MAX_LARGE_HANDSHAKES),
            threads: Arc::new(Semaphore::new(cores)),
            connection_ids: AtomicU64::new(0),
        }
    }

    pub fn next_connection_id(&self) -> u64 {
        self.connection_ids.fetch_add(1, Ordering::Relaxed)
    }
}
