//! Counts and logs who has authenticated, and what was refused to whom.

use std::net::SocketAddr;

use tracing::{debug, info, warn};

use super::Client;
use crate::identity::AWS_MSK_IAM;
use crate::metrics::Metrics;
use crate::proxy::close::CloseReason;
use crate::proxy::log_throttle::LogThrottle;

/// The target of audit events. `WEIR_LOG` can select them by it.
pub const AUDIT: &str = "weir::audit";

/// A name that nobody has checked is cut to this many characters.
const LONGEST_CLAIM: usize = 200;

const IAM_REMEDY: &str = "a client's AWS_MSK_IAM login cannot pass through, as it signs weir's address and not the \
                          broker's; have the client use IAM through OAUTHBEARER, or remove its SASL settings and set \
                          auth = \"proxy\" on the listener, with sasl = { mechanism = \"AWS_MSK_IAM\" } under [kafka]";

fn truncate(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_CLAIM)]
}

/// The audit trail of one listener.
pub struct Audit {
    listener: String,
    metrics: Metrics,
    log_throttle: LogThrottle,
}

impl Audit {
    pub fn new(listener: &str, metrics: &Metrics, log_throttle: &LogThrottle) -> Self {
        // A series that begins at 1 shows no increase, and so raises no alert.
        for outcome in ["accepted", "failed"] {
            metrics.logins.with_label_values(&[listener, outcome]);
        }
        Self { listener: listener.to_owned(), metrics: metrics.clone(), log_throttle: log_throttle.clone() }
    }

    pub fn report_authentication(&self, client: SocketAddr, mechanism: &str, principal: Option<&str>) {
        let listener = self.listener.as_str();
        self.metrics.logins.with_label_values(&[listener, "accepted"]).inc();
        info!(target: AUDIT, event = "login", listener, %client, mechanism, principal, "a client logged in");
    }

    pub fn report_failed_authentication(&self, client: SocketAddr, mechanism: &str, claimed: Option<&str>) {
        let listener = self.listener.as_str();
        let mechanism = truncate(mechanism);
        let claimed = claimed.map(truncate);
        self.metrics.logins.with_label_values(&[listener, "failed"]).inc();
        warn!(target: AUDIT, event = "login_failed", listener, %client, mechanism, claimed, "a login failed");
    }

    /// Explains why a client's own login has failed, if its mechanism is one that cannot pass a proxy.
    pub fn explain_failed_passthrough(&self, client: SocketAddr, mechanism: &str) {
        let listener = self.listener.as_str();
        if mechanism == AWS_MSK_IAM && self.log_throttle.should_log(&format!("{listener} {} {mechanism}", client.ip()))
        {
            warn!(listener, %client, "{IAM_REMEDY}");
        }
    }

    pub fn report_refusal(&self, client: &Client, reason: &str, message: &str) {
        self.log_refusal(client.address, client.principal(), reason, message);
    }

    /// Clients try again at once, so a refusal that repeats is counted each time but not logged each time.
    fn log_refusal(&self, client: SocketAddr, principal: Option<&str>, reason: &str, message: &str) {
        let listener = self.listener.as_str();
        self.metrics.refusals.with_label_values(&[listener, reason]).inc();
        if self.log_throttle.should_log(&format!("{listener} {} {principal:?} {message}", client.ip())) {
            warn!(target: AUDIT, event = "refusal", listener, %client, principal, reason, "{message}");
        }
    }

    pub fn report_closed(&self, client: SocketAddr, principal: Option<&str>, reason: &CloseReason) {
        let listener = self.listener.as_str();
        let message = format!("closed a connection: {reason}");
        self.metrics.connections_closed.with_label_values(&[listener, reason.label()]).inc();
        if reason.is_refusal() {
            self.log_refusal(client, principal, reason.label(), &message);
        } else if !reason.is_routine() && self.log_throttle.should_log(&message) {
            warn!(listener, %client, "{message}");
        } else {
            debug!(listener, %client, "{message}");
        }
    }
}
