//! The clients that librdkafka provides, behind weir's own types. No other folder names the crate `rdkafka`.

mod admin;
mod admin_client;
mod admin_requests;
mod asynchronous;
mod consumer;
mod context;
mod error;
mod heartbeat;
mod login;
mod mock;
mod own_admin;
mod record;
mod settings;
mod side_output;
mod transactional;

pub use admin::{Admin, append, list_topics};
pub use asynchronous::{AsyncAdmin, AsyncConsumer, AsyncProducer};
pub use consumer::{Consumer, ListedOffset, Offset};
pub use error::{ClientError, ClientErrorKind, describe_error_code};
pub use heartbeat::HeartbeatProducer;
pub use mock::MockCluster;
pub use record::ConsumedRecord;
pub use settings::{ClientSettings, refused_properties};
pub use side_output::{SideOutputError, SideOutputProducer, SideOutputRecord};
pub use transactional::{OutgoingRecord, TransactionError, TransactionalProducer};
