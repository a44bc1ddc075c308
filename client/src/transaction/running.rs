//! The transactions whose local work may still be going on in this client.

use std::collections::HashSet;

use apogeemq_protocol::MessageId;
use parking_lot::Mutex;

use crate::context::Context;
use crate::producer::first_id;

#[derive(Default)]
pub(crate) struct Running(Mutex<State>);

#[derive(Default)]
struct State {
    ids: HashSet<u128>,
    /// Drawn when first needed, so that a client without transactions uses no randomness for it.
    next_id: Option<u128>,
}

impl Running {
    /// A new message id, which is running until it is removed.
    pub(super) fn add(&self, context: &Context) -> u128 {
        let mut state = self.0.lock();
        let id = state.next_id.unwrap_or_else(|| first_id(context));
        state.next_id = Some(id + 1);
        state.ids.insert(id);
        id
    }

    pub(super) fn remove(&self, id: u128) {
        self.0.lock().ids.remove(&id);
    }

    pub(super) fn contains(&self, id: &MessageId) -> bool {
        let id = u128::from_str_radix(&id.to_string(), 16);
        id.is_ok_and(|id| self.0.lock().ids.contains(&id))
    }
}
