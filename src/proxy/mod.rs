//! The Kafka proxy: listeners, connections, and the rewriting of Produce, Fetch and ShareFetch.
//!
//! Each folder imports only those in the rows below its own, and the files beside this one.
//!
//! | Folders | Job |
//! |---|---|
//! | `connection` | Accepts clients, and runs the request half and the response half of each connection |
//! | `share` | Rewrites ShareFetch and ShareAcknowledge |
//! | `produce`, `fetch` | Rewrite Produce and Fetch |
//! | `views` | Sends reads of a view to its topic, and refuses writes |
//! | `upstream`, `rewriter` | Send requests to a connection's broker, and run batches through pipelines |
//! | `inflight`, `listener` | Keep the requests that await a response, and one listener's settings |
//! | `state`, `auth` | Keep what all connections share, and who one client is |
//! | `io`, `brokers`, `sequence` | Read and write frames, find brokers, and renumber batches |

mod auth;
mod brokers;
mod close;
mod connection;
mod data_dir;
mod fetch;
mod inflight;
mod io;
mod listener;
mod log_throttle;
mod produce;
mod quirks;
mod rewriter;
mod route;
mod sequence;
mod share;
mod state;
mod upstream;
mod versions;
mod views;

pub use auth::AUDIT;
pub use connection::{Ports, bind};
pub use listener::{CurrentListener, Listener};
pub use state::{Proxy, ProxyStatus};
