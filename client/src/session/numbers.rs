//! The numbers under which commits are repeated.
//!
//! A set remembers only so many producers. So a client uses as many ids as it has commits under way
//! at once, however many sessions it makes.

use apogeemq_protocol::wire;
use parking_lot::Mutex;

use crate::context::Context;

/// The producer ids that no commit is using, each with its next number.
#[derive(Default)]
pub(super) struct Numbers(Mutex<Vec<wire::Numbering>>);

impl Numbers {
    pub fn lend(&self, context: &Context) -> wire::Numbering {
        self.0.lock().pop().unwrap_or_else(|| {
            let producer = context.new_producer_id().to_be_bytes().to_vec();
            wire::Numbering { producer, first: 0, settled_below: 0 }
        })
    }

    /// Takes back the numbering of a commit of that many `messages`, which is never sent again. So
    /// the next may go to any set, where the numbers in between are no hole.
    pub fn take_back(&self, numbering: wire::Numbering, messages: usize) {
        let first = numbering.first + messages.max(1) as u64;
        self.0.lock().push(wire::Numbering { first, settled_below: first, ..numbering });
    }
}
