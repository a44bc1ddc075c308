//! Which messages of a mandatory send no group takes.

use std::sync::Arc;

use apogeemq_protocol::wire;

use crate::Error;

/// One message's place in a batch, and the places of those that no group takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Routing {
    /// Rising. Behind a thin pointer, since every receipt has room for it.
    unrouted: Arc<Vec<u32>>,
    place: u32,
}

impl Routing {
    /// That of the first of a batch of that many `messages`, if the broker's list is well formed.
    pub(super) fn of(unrouted: wire::Unrouted, messages: u64) -> Result<Self, Error> {
        let unrouted = unrouted.messages;
        let is_within = unrouted.last().is_none_or(|&last| u64::from(last) < messages);
        if !is_within || !unrouted.is_sorted_by(|one, next| one < next) {
            return Err(Error::Protocol(format!(
                "the unrouted messages in a send's answer are not rising, or not among its {messages}"
            )));
        }
        Ok(Self { unrouted: Arc::new(unrouted), place: 0 })
    }

    /// That of the message `count` later in the batch.
    pub(super) fn later(&self, count: u32) -> Self {
        Self { unrouted: self.unrouted.clone(), place: self.place.saturating_add(count) }
    }

    pub(super) fn is_routed(&self) -> bool {
        self.unrouted.binary_search(&self.place).is_err()
    }
}
