//! Logging an operator's change, however the request ends.

use apogeemq_node::Principal;
use apogeemq_protocol::wire::{Refusal, RefusalCode};

/// It is logged when dropped, since a proposal goes on through Raft without its connection.
pub struct AuditEntry {
    principal: Principal,
    change: String,
    outcome: Result<&'static str, Refusal>,
}

impl AuditEntry {
    pub fn open(principal: Principal, change: String) -> Self {
        Self { principal, change, outcome: Ok("unknown") }
    }

    /// The request has been answered, with `refusal` or else with success.
    pub fn close(mut self, refusal: Option<&Refusal>) {
        match refusal {
            None => self.outcome = Ok("done"),
            Some(refusal) if refusal.code() == RefusalCode::OutcomeUnknown => {}
            Some(refusal) => self.outcome = Err(refusal.clone()),
        }
    }
}

impl Drop for AuditEntry {
    fn drop(&mut self) {
        self.principal.audit(&self.change, self.outcome.as_deref());
    }
}
