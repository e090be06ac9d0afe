//! Who a client is, and whether its connection is authenticated: by its own SASL exchange, which passes
//! through, or by weir on its behalf.

mod audit;
mod bare;
mod sasl;

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::time::Instant;

pub use audit::{AUDIT, Audit};
pub use bare::BareExchange;
pub use sasl::{SaslStep, SaslTracker, name_in_token};

use super::close::{CloseReason, Result};
use crate::config::Admission;
use crate::kafka::sasl::Reauthentication;

/// The client at the other end of one connection.
pub struct Client {
    pub connection_id: u64,
    pub address: SocketAddr,
    /// The listener's admission rules as they were when the client connected.
    pub admission: Admission,
    /// The name that the client gave in its ApiVersions request.
    pub software_name: String,
    pub sasl: SaslTracker,
    /// Whether weir has shown the broker its own certificate.
    pub shows_certificate: bool,
    /// When weir must authenticate again. It is set once weir has authenticated on the client's behalf.
    pub renewal: Option<Reauthentication>,
    /// Whether the broker has shown that it serves this connection.
    pub is_accepted: bool,
    /// When the client's own SASL session expires.
    pub expires: Option<Instant>,
}

impl Client {
    pub fn new(connection_id: u64, address: SocketAddr, admission: Admission) -> Self {
        Self {
            connection_id,
            address,
            admission,
            software_name: String::new(),
            sasl: SaslTracker::default(),
            shows_certificate: false,
            renewal: None,
            is_accepted: false,
            expires: None,
        }
    }

    pub fn principal(&self) -> Option<&str> {
        self.sasl.principal.as_deref()
    }

    /// Returns whether the broker is known to serve this connection now. Until then, weir buffers no frame of it.
    pub fn is_served(&self) -> bool {
        self.is_accepted && self.expires.is_none_or(|expires| Instant::now() < expires)
    }

    /// Refuses a client that would act as weir without being allowed to. To a broker that requires no
    /// SASL, weir's certificate alone would make any client weir.
    pub fn check_certificate_use(&self) -> Result {
        if self.shows_certificate && !self.admission.may_use_proxy_credentials && !self.sasl.has_begun {
            return Err(CloseReason::Refused(
                "the client has no login, so it would act under weir's certificate; bind the listener to 127.0.0.1, \
                 or set client_ca_file, or say allow_anonymous = true"
                    .to_owned(),
            ));
        }
        Ok(())
    }
}
