//! Why a request got no reply, and why a reply did not go out.

use std::time::Duration;

use crate::{Error, SendError};

/// Why [`Producer::request`](crate::Producer::request) has no reply. Only after `NotSent` is it
/// certain that nobody acts on the request.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The request is not stored.
    #[error("the request was not sent: {0}")]
    NotSent(Error),
    /// No group takes the request, which is stored all the same. Only a
    /// [mandatory](crate::Producer::mandatory) producer is told this.
    #[error("no group takes the request")]
    Unrouted,
    /// No reply came in time.
    #[error("no reply came within {waited:?}{}", if *is_stored { "" } else { ", and the request may not be stored" })]
    #[non_exhaustive]
    TimedOut {
        /// The request's time-out.
        waited: Duration,
        /// Whether a broker had confirmed the request. If not, it may still be stored.
        is_stored: bool,
    },
    /// The client was shut down meanwhile, or the reply cannot be decompressed.
    #[error("the reply was not received: {0}")]
    NotReceived(Error),
}

/// Why [`Client::reply`](crate::Client::reply) failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplyError {
    /// The message names nowhere to reply to.
    #[error("the message is no request, for it has no reply-to")]
    NotARequest,
    /// The client that asked is not connected to the set that stored the request.
    #[error("the requester is no longer connected")]
    RequesterGone,
    /// The reply to a waiting client was refused, or no broker confirmed it in time.
    #[error("the reply was not relayed: {0}")]
    NotRelayed(Error),
    /// The send to the reply's topic failed.
    #[error(transparent)]
    Send(#[from] SendError),
}
