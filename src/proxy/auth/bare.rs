//! Where a SASL exchange ends after SaslHandshake v0. Its tokens are bare frames, and nothing marks the last.

use super::sasl::SaslStep;

/// The way in which a mechanism's exchange ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BareExchange {
    /// It ends when [`super::SaslTracker`] sees the client accepted.
    Tracked,
    /// It ends with the first token that gets no challenge. The broker then sends no frame at all.
    Kerberos,
    OneToken,
}

impl BareExchange {
    /// Returns `None` for a mechanism whose end weir cannot tell.
    pub fn of(mechanism: &str) -> Option<Self> {
        match mechanism {
            "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" | "OAUTHBEARER" => Some(Self::Tracked),
            "GSSAPI" => Some(Self::Kerberos),
            "AWS_MSK_IAM" => Some(Self::OneToken),
            _ => None,
        }
    }

    /// Returns whether the client expects a frame for this challenge.
    pub fn sends(self, challenge: &[u8]) -> bool {
        self != Self::Kerberos || !challenge.is_empty()
    }

    /// Returns whether requests follow a token that the broker has accepted with this challenge.
    pub fn ends_with(self, step: &SaslStep, challenge: &[u8]) -> bool {
        match self {
            Self::Tracked => *step == SaslStep::Accepted,
            Self::Kerberos => challenge.is_empty(),
            Self::OneToken => true,
        }
    }
}
