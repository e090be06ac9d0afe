//! What identifies a topology's state: its manifest, the history behind it, and the names of its topics.

mod fingerprint;
pub mod history;
mod names;
mod registrations;

pub use fingerprint::Manifest;
pub use names::Names;
pub use registrations::Registrations;
