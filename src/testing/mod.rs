//! Tests pipelines and topologies with no broker, and stands in for a schema registry.
//!
//! A [`Driver`] is what `weir test` runs. It takes and gives rows as JSON, and can inject [`Fault`]s:
//!
//! ```
//! use weir::testing::{Driver, Fault, Schema};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config = r#"
//!     registry.url = "http://localhost:8081"
//!
//!     [[pipeline]]
//!     name = "hide"
//!     on = "produce"
//!     topics = ["orders"]
//!     steps = [{ mask = { columns = ["card"], keep_last = 4 } }]
//! "#;
//! let config = weir::Config::parse(config, "proxy.toml", &weir::Overrides::default())?;
//! let order = r#"{"type": "record", "name": "Order", "fields": [{"name": "card", "type": "string"}]}"#;
//!
//! let mut driver = Driver::pipeline(&config, "hide")?;
//! driver.write_with("orders", &Schema::avro(order)?)?;
//! driver.send(r#"{"card": "4111111111111111"}"#)?;
//!
//! // With no schema, the record waits: it is neither bad nor passed on unmasked.
//! driver.inject(Fault::RegistryDown);
//! driver.run()?;
//! assert!(driver.rows("orders").is_empty() && driver.errors().is_empty());
//!
//! driver.heal();
//! driver.run()?;
//! driver.expect(&[r#"{"card": "************1111"}"#])?;
//! # Ok(())
//! # }
//! ```
//!
//! A [`MemoryRegistry`] serves real clients, and a [`Server`](crate::Server), over HTTP.

#[doc(hidden)]
pub mod bench;
pub(crate) mod cases;
mod catalog;
mod compare;
pub(crate) mod decode;
mod driver;
mod encode;
mod expect;
pub(crate) mod json;
pub(crate) mod orders;
mod pipelines;
mod registry;
mod run;
mod schema;
mod tables;
mod topology;

#[cfg(test)]
mod tests;

pub use driver::{Driver, Fault};
pub use registry::MemoryRegistry;
pub use schema::Schema;

/// The reason why a test cannot run, or how its result differs from what it expects.
#[derive(thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A failed `unwrap` shows the differences line by line.
impl std::fmt::Debug for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}
