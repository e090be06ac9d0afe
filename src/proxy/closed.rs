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
pub enum Closed {
    #[error("the {0} closed the connection")]
    Left(Peer),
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
    /// A well-formed request that weir will not pass. Earlier requests still get their answers.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Internal(&'static str),
}

pub type Flow<T = ()> = Result<T, Closed>;

impl Closed {
    /// What a failed read or write means.
    pub fn by(peer: Peer, error: &std::io::Error) -> Self {
        let mismatch = if peer == Peer::Client { tls::client_mismatch(error) } else { tls::broker_mismatch(error) };
        mismatch.map_or(Self::Left(peer), |mismatch| Self::Tls(peer, mismatch))
    }

    /// The label of `weir_connections_closed_total`.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Left(Peer::Client) => "client_closed",
            Self::Left(Peer::Broker) => "broker_closed",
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
        matches!(self, Self::Left(_) | Self::Draining | Self::Rerouted | Self::Reconfigured)
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Limit(_) | Self::Tls(Peer::Client, _))
    }

    /// Whether the client first gets the answers to its earlier requests.
    pub fn follows_answers(&self) -> bool {
        matches!(self, Self::Draining | Self::Reconfigured | Self::Refused(_))
    }
}

/// Says whose frame it was that could not be read.
pub trait Blame<T> {
    fn blame(self, peer: Peer) -> Flow<T>;
}

impl<T> Blame<T> for Result<T, Malformed> {
    fn blame(self, peer: Peer) -> Flow<T> {
        self.map_err(|error| match error {
            Malformed::TooManyBrokers => Closed::Limit(error.to_string()),
            _ => Closed::Malformed(peer, error.to_string()),
        })
    }
}
