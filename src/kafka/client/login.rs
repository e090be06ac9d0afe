//! Gives librdkafka's clients the tokens of a workload identity.
//!
//! librdkafka asks for a token through a client's main queue, so a client has one only once it has been polled.

use std::error::Error;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryResult, ProducerContext};

use crate::identity::WorkloadIdentity;

/// librdkafka asks again after four fifths of a token's lifetime. Asking this often leaves renewals in the background,
/// so that no thread which polls must wait for one.
const LONGEST_LIFETIME: Duration = Duration::from_secs(900);

/// A client's own context, with the source of its tokens.
pub struct WithLogin<C> {
    pub own: C,
    pub tokens: Option<Arc<WorkloadIdentity>>,
}

impl<C> WithLogin<C> {
    /// Returns whether the client must be polled to log in.
    pub fn needs_polls(&self) -> bool {
        self.tokens.is_some()
    }
}

impl<C> Deref for WithLogin<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.own
    }
}

impl<C: ClientContext> ClientContext for WithLogin<C> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let identity = self.tokens.as_ref().ok_or("kafka.sasl names no source of tokens")?;
        // On a runtime's thread, the task's spent budget would keep this from ever ending.
        let token = futures_executor::block_on(tokio::task::coop::unconstrained(identity.token()));
        let token = token.map_err(|failure| failure.cause)?;
        let expires_at = token.expires_at.min(SystemTime::now() + LONGEST_LIFETIME);
        Ok(OAuthToken {
            token: token.value.0,
            // Only librdkafka's logs use it.
            principal_name: "weir".to_owned(),
            lifetime_ms: expires_at.duration_since(SystemTime::UNIX_EPOCH)?.as_millis().try_into()?,
        })
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.own.log(level, facility, message);
    }

    fn stats_raw(&self, json: &[u8]) {
        self.own.stats_raw(json);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.own.error(error, reason);
    }
}

impl<C: ClientContext> ConsumerContext for WithLogin<C> {}

impl<C: ProducerContext> ProducerContext for WithLogin<C> {
    type DeliveryOpaque = C::DeliveryOpaque;

    fn delivery(&self, result: &DeliveryResult<'_>, opaque: Self::DeliveryOpaque) {
        self.own.delivery(result, opaque);
    }
}
