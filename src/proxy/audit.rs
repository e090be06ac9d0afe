//! Counts and logs who logged in, and what was refused to whom.

use std::net::SocketAddr;

use tracing::{debug, info, warn};

use super::closed::Closed;
use super::listener::Listener;

/// The target of audit events. `WEIR_LOG` can select them by it.
pub const AUDIT: &str = "weir::audit";

/// A name that nobody has checked is cut to this many characters.
const LONGEST_CLAIM: usize = 200;

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_CLAIM)]
}

impl Listener {
    pub(super) fn report_login(&self, client: SocketAddr, mechanism: &str, principal: Option<&str>) {
        let listener = self.config.name.as_str();
        self.proxy.metrics.logins.with_label_values(&[listener, "accepted"]).inc();
        info!(target: AUDIT, event = "login", listener, %client, mechanism, principal, "a client logged in");
    }

    pub(super) fn report_failed_login(&self, client: SocketAddr, mechanism: &str, claimed: Option<&str>) {
        let (listener, mechanism, claimed) = (self.config.name.as_str(), cut(mechanism), claimed.map(cut));
        self.proxy.metrics.logins.with_label_values(&[listener, "failed"]).inc();
        warn!(target: AUDIT, event = "login_failed", listener, %client, mechanism, claimed, "a login failed");
    }

    /// Clients try again at once, so a refusal that repeats is counted each time but not logged each time.
    pub(super) fn report_refusal(&self, client: SocketAddr, principal: Option<&str>, reason: &str, message: &str) {
        let listener = self.config.name.as_str();
        self.proxy.metrics.refusals.with_label_values(&[listener, reason]).inc();
        if self.proxy.is_news(&format!("{listener} {} {principal:?} {message}", client.ip())) {
            warn!(target: AUDIT, event = "refusal", listener, %client, principal, reason, "{message}");
        }
    }

    pub(super) fn report_closed(&self, client: SocketAddr, principal: Option<&str>, closed: &Closed) {
        let (listener, message) = (self.config.name.as_str(), format!("closed a connection: {closed}"));
        self.proxy.metrics.connections_closed.with_label_values(&[listener, closed.reason()]).inc();
        if closed.is_refusal() {
            self.report_refusal(client, principal, closed.reason(), &message);
        } else if !closed.is_routine() && self.proxy.is_news(&message) {
            warn!(listener, %client, "{message}");
        } else {
            debug!(listener, %client, "{message}");
        }
    }
}
