//! What happens to a client's connections and consumers.

use std::fmt;
use std::sync::Arc;

use tokio::sync::broadcast::{self, error::RecvError};
use tokio_util::sync::CancellationToken;

/// The other end of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Server {
    /// Any of the nameservers.
    Nameserver,
    /// The master of the broker set with this name.
    Broker(Arc<str>),
}

/// Something that a program may want to log or to act on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A connection was opened.
    #[non_exhaustive]
    Connected {
        /// Its other end.
        server: Server,
        /// `HOST:PORT`.
        address: String,
    },
    /// A connection ended, and the client is dialling again.
    #[non_exhaustive]
    Disconnected {
        /// Its other end.
        server: Server,
        /// `HOST:PORT`.
        address: String,
        /// What happened.
        cause: String,
    },
    /// Retention removed messages that a group had not acked. One of its consumers is told.
    #[non_exhaustive]
    Expired {
        /// The group's name.
        group: Arc<str>,
        /// The topic that they were sent to.
        topic: Arc<str>,
        /// The name of the broker set that held them.
        broker: Arc<str>,
        /// How many there were.
        messages: u64,
    },
    /// A temporary consumer has been attached to a broker set late or anew, and may have missed
    /// messages there. It gets what is sent from now on.
    #[non_exhaustive]
    Interrupted {
        /// The consumer's [name](crate::Consumer::member).
        member: Arc<str>,
        /// The topic.
        topic: Arc<str>,
        /// The name of the broker set.
        broker: Arc<str>,
    },
    /// A consumer goes on without one of its topics, which was deleted or is no longer its group's.
    #[non_exhaustive]
    TopicGone {
        /// The consumer's [name](crate::Consumer::member).
        member: Arc<str>,
        /// The topic.
        topic: Arc<str>,
        /// What happened.
        cause: String,
    },
    /// The cluster refused a kept message for good. It stays in the outbox until it is retried or
    /// discarded: see [`Outbox::set_aside`](crate::outbox::Outbox::set_aside).
    #[cfg(feature = "outbox")]
    #[non_exhaustive]
    SetAside {
        /// The topic that it was sent to.
        topic: Arc<str>,
        /// The id that it was given.
        message_id: crate::MessageId,
        /// Why it was refused.
        cause: String,
    },
    /// An outbox's disk failed. It refuses every send until it is opened again.
    #[cfg(feature = "outbox")]
    #[non_exhaustive]
    OutboxFailed {
        /// What happened.
        cause: crate::outbox::OutboxError,
    },
    /// The subscriber fell behind and missed this many events.
    Missed(u64),
}

/// A subscription to [`Event`]s, from [`Client::events`](crate::Client::events).
#[derive(Debug)]
pub struct Events {
    pub(crate) receiver: broadcast::Receiver<Event>,
    pub(crate) stop: CancellationToken,
}

impl Events {
    /// The next event, or `None` once the client has shut down. Cancel safe.
    pub async fn next(&mut self) -> Option<Event> {
        tokio::select! {
            biased;
            received = self.receiver.recv() => match received {
                Ok(event) => Some(event),
                Err(RecvError::Lagged(count)) => Some(Event::Missed(count)),
                Err(RecvError::Closed) => None,
            },
            () = self.stop.cancelled() => None,
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nameserver => f.write_str("a nameserver"),
            Self::Broker(set) => write!(f, "broker set {}", set.escape_debug()),
        }
    }
}
