//! Why a call has failed.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RpcError {
    /// The server's own text, made printable.
    #[error("the server has answered: {0}")]
    Refused(String),
    #[error("no server can be reached: {0}")]
    Unreachable(String),
    #[error("the server has not answered in time")]
    TimedOut,
    #[error("the call has been cancelled")]
    Cancelled,
    #[error("a message is malformed: {0}")]
    Malformed(String),
    #[error("a message is over the limit of {0}")]
    OverLimit(String),
    #[error("{0}")]
    Tls(String),
}

impl RpcError {
    /// Whether the server's answer holds `text`, in any case. Nomad's errors have no codes.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        matches!(self, Self::Refused(message) if message.to_lowercase().contains(&text.to_lowercase()))
    }

    pub(crate) fn is_permission_denied(&self) -> bool {
        self.mentions("permission denied")
    }

    /// Whether the fault lies with the server or the way to it, so that another may do better.
    pub(crate) fn is_transient(&self) -> bool {
        /// What a server says when it cannot get a call to a leader.
        const NO_LEADER: [&str; 7] = [
            "no cluster leader",
            "not ready to serve consistent reads",
            "node is not the leader",
            "leadership lost",
            "failed to get conn",
            "failed to start stream",
            "stream closed",
        ];
        match self {
            Self::Unreachable(_) | Self::TimedOut => true,
            Self::Refused(message) => {
                message == "EOF" || NO_LEADER.iter().any(|it| self.mentions(it))
            }
            _ => false,
        }
    }
}

impl serde::de::Error for RpcError {
    fn custom<T: std::fmt::Display>(why: T) -> Self {
        Self::Malformed(printable_short(&why.to_string()))
    }
}

/// A peer's text, fit for a log.
pub(super) fn printable_short(text: &str) -> String {
    crate::model::printable(&crate::model::shorten(text, 2000)).into_owned()
}
