//! weir is a Kafka proxy that filters, masks and validates records in flight with SQL.
//!
//! This library runs it inside another program:
//!
//! ```no_run
//! # async fn embed() -> Result<(), Box<dyn std::error::Error>> {
//! let config = weir::Config::load("proxy.toml", &weir::Overrides::default())?;
//! let server = weir::Server::start(config).await?;
//! println!("point clients at {:?}", server.bootstrap_address("app"));
//! server.stop().await;
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod admin;
mod cli;
mod codec;
mod config;
mod document;
mod glob;
mod http;
mod kafka;
mod kms;
mod lease;
mod limits;
mod lookup;
mod metrics;
mod operator;
mod path;
mod pipeline;
mod proxy;
mod registry;
mod schema;
mod server;
pub mod testing;
mod tls;
mod topology;
mod wire;

pub use config::{Config, Overrides};
pub use document::problem::ConfigError;
pub use server::{Server, StartError};

/// For this package's own binary and benchmarks. Nothing here is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::cli::main;
    pub use crate::testing::bench;
}
