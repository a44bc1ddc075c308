//! A request that has failed, as RocketMQ's clients are told.

use std::fmt::Display;

use super::code::response;
use super::dialect::BadBody;
use super::{BadField, BadMessage, Command};
use crate::wire::{Refusal, RefusalCode};

/// A reason may quote a client's text, of any length.
const MAX_REMARK_CHARS: usize = 2048;

/// One of the [`response`] codes, and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{remark}")]
pub struct Failure {
    /// What clients act on.
    pub code: i32,
    /// For people.
    pub remark: String,
}

impl Failure {
    /// With `cause` as its remark.
    pub fn new(code: i32, cause: impl Display) -> Self {
        Self { code, remark: cause.to_string().chars().take(MAX_REMARK_CHARS).collect() }
    }

    /// The user lacks a right.
    pub fn denied(cause: impl Display) -> Self {
        Self::new(response::NO_PERMISSION, cause)
    }

    /// The request is wrong in itself.
    pub fn invalid(cause: impl Display) -> Self {
        Self::new(response::INVALID_PARAMETER, cause)
    }
}

impl From<Failure> for Command {
    fn from(Failure { code, remark }: Failure) -> Self {
        Self::error(code, remark)
    }
}

impl From<BadField> for Failure {
    fn from(fault: BadField) -> Self {
        Self::invalid(fault)
    }
}

impl From<BadBody> for Failure {
    fn from(fault: BadBody) -> Self {
        Self::invalid(fault)
    }
}

impl From<BadMessage> for Failure {
    fn from(fault: BadMessage) -> Self {
        Self::new(response::MESSAGE_ILLEGAL, fault)
    }
}

impl From<Refusal> for Failure {
    /// `SERVICE_NOT_AVAILABLE` is the one code on which every client's producer tries another set.
    fn from(refusal: Refusal) -> Self {
        use RefusalCode::*;
        let code = match refusal.code() {
            Invalid | OverLimit => response::INVALID_PARAMETER,
            Unsupported => response::NOT_SUPPORTED,
            UnknownTopic => response::TOPIC_NOT_EXIST,
            UnknownGroup => response::GROUP_NOT_EXIST,
            Unauthenticated | Denied => response::NO_PERMISSION,
            Unavailable | NotMaster | DiskFull | Draining | Throttled => {
                response::SERVICE_NOT_AVAILABLE
            }
            _ => response::SYSTEM_ERROR,
        };
        Self::new(code, refusal)
    }
}
