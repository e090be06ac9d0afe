//! Why a connection ends.

use crate::kafka::tls;
use crate::wire::Malformed;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Client,
    Broker,
}

impl std::fmt::Display for Peer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(if *self == Self::Client { "client" } else { "broker" })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CloseReason {
    #[error("the {0} closed the connection")]
    PeerClosed(Peer),
    #[error("weir is stopping")]
    Draining,
    #[error("the broker behind this port has another address now")]
    Rerouted,
    #[error("the listener's tls or auth has changed")]
    Reconfigured,
    #[error("{1}")]
    Tls(Peer, String),
    #[error("the {0} sent a malformed frame: {1}")]
    Malformed(Peer, String),
    #[error("the {0} stopped reading, or stopped in mid-frame (limits.stall_timeout)")]
    Stalled(Peer),
    #[error("{0}")]
    Limit(String),
    /// weir will not pass a well-formed request. Earlier requests still get their responses.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Internal(&'static str),
}

/// A result whose error, by default, closes the connection.
pub type Result<T = (), E = CloseReason> = std::result::Result<T, E>;

impl CloseReason {
    /// Returns the reason for a failed read or write.
    pub fn from_io(peer: Peer, error: &std::io::Error) -> Self {
        let mismatch =
            if peer == Peer::Client { tls::explain_client_error(error) } else { tls::explain_broker_error(error) };
        mismatch.map_or(Self::PeerClosed(peer), |mismatch| Self::Tls(peer, mismatch))
    }

    /// Returns the `reason` label of `weir_connections_closed_total`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::PeerClosed(Peer::Client) => "client_closed",
            Self::PeerClosed(Peer::Broker) => "broker_closed",
            Self::Draining => "draining",
            Self::Rerouted => "rerouted",
            Self::Reconfigured => "reconfigured",
            Self::Tls(..) => "tls",
            Self::Malformed(..) => "malformed",
            Self::Stalled(_) => "stalled",
            Self::Limit(_) => "limit",
            Self::Refused(_) => "refused",
            Self::Unreachable(_) => "unreachable",
            Self::Internal(_) => "internal",
        }
    }

    pub fn is_routine(&self) -> bool {
        matches!(self, Self::PeerClosed(_) | Self::Draining | Self::Rerouted | Self::Reconfigured)
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Limit(_) | Self::Tls(Peer::Client, _))
    }

    /// Returns whether the client first gets the responses to its earlier requests.
    pub fn waits_for_responses(&self) -> bool {
        matches!(self, Self::Draining | Self::Reconfigured | Self::Refused(_))
    }
}

/// Turns a parse error into a close reason that names the peer who sent the frame.
pub trait MalformedBy<T> {
    fn malformed_by(self, peer: Peer) -> Result<T>;
}

impl<T> MalformedBy<T> for Result<T, Malformed> {
    fn malformed_by(self, peer: Peer) -> Result<T> {
        self.map_err(|error| match error {
            Malformed::TooManyBrokers => CloseReason::Limit(error.to_string()),
            _ => CloseReason::Malformed(peer, error.to_string()),
        })
    }
}
