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
//!
//! A program can also add its own [steps](step) and [processors](processor), and run the command line with [`main`].

#![forbid(unsafe_code)]

mod admin;
mod aws;
mod cel;
mod cli;
mod clock;
mod codec;
mod config;
mod document;
mod engine;
mod erasure;
mod followers;
mod framing;
mod glob;
mod http;
mod identity;
mod kafka;
mod kms;
mod lease;
mod limits;
mod lookup;
mod metrics;
mod operators;
mod path;
mod proxy;
mod registry;
mod rewrite;
mod rules;
mod schema;
mod server;
mod steps;
mod store;
mod table;
pub mod testing;
mod tls;
mod topology;
mod views;
mod wire;

/// The version of Arrow whose arrays steps and processors take and give.
pub use arrow;
pub use cli::main;
pub use config::{Config, Extensions, Overrides};
pub use document::problem::ConfigError;
pub use server::{Server, StartError};

/// What a program's own step is made of. Register it with [`Extensions::step`].
pub mod step {
    pub use crate::engine::effects::Effects;
    pub use crate::engine::expr::PlanError;
    pub use crate::engine::step::{KernelOutput, Step, StepPlan, StepPlanner};
}

/// What a program's own stateful processor is made of. Register it with [`Extensions::processor`].
pub mod processor {
    pub use crate::engine::step::KernelOutput;
    pub use crate::operators::processor::{KeyedStore, Processor, ProcessorEffects};
}

/// Compiles the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../docs/extending.md")]
struct ExtendingExamples;

/// For this package's own benchmarks. Nothing here is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::testing::bench;
}
