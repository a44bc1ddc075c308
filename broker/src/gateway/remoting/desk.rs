//! One connection's session with the core, as questions that each wait for their answer.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use apogeemq_node::Principal;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::core::{Cause, Input, Operation, Outcome, Refused, SessionId, Ticket};
use crate::gateway::Entrance;
use crate::gateway::logged::logged_bytes;

type Answer = Result<Outcome, Refused>;

pub(super) struct Desk<'a> {
    entrance: &'a Entrance,
    pub session: SessionId,
    next_request: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    /// A connection whose client does not read is not polled, so it waits for one place in the
    /// core's inbox at a time, or it could hold them all.
    door: tokio::sync::Mutex<()>,
    /// The same for the memory of uncommitted records. Reads do not wait for it.
    reserving: tokio::sync::Mutex<()>,
}

/// An operation that the core has. It goes on if this is dropped.
pub(super) struct Asked(oneshot::Receiver<Answer>);

impl<'a> Desk<'a> {
    pub fn new(entrance: &'a Entrance, session: SessionId) -> Self {
        let (next_request, waiting, door, reserving) = Default::default();
        Self { entrance, session, next_request, waiting, door, reserving }
    }

    /// `version` is that of the catalog from which the operation has its ids.
    pub async fn ask(&self, principal: Principal, version: u64, operation: Operation) -> Answer {
        self.submit(principal, version, operation).await?.answer().await
    }

    /// The first half of [`Self::ask`], after which later operations cannot overtake this one.
    pub async fn submit(
        &self,
        principal: Principal,
        version: u64,
        operation: Operation,
    ) -> Result<Asked, Refused> {
        self.entrance.catch_up(version, &operation).await?;
        let (_reserving, reservation) = match logged_bytes(&operation) {
            Some(bytes) => (Some(self.reserving.lock().await), self.entrance.reserve(bytes).await),
            None => (None, None),
        };
        let _door = self.door.lock().await;
        let (request, (answer, answered)) =
            (self.next_request.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.waiting.lock().insert(request, answer);
        let ticket = Ticket { session: self.session, request, weight: 0, send: None };
        self.entrance.core.input(Input::Operation(ticket, principal, operation, reservation)).await;
        Ok(Asked(answered))
    }

    pub fn on_answer(&self, ticket: Ticket, answer: Answer) {
        if let Some(asker) = self.waiting.lock().remove(&ticket.request) {
            let _ = asker.send(answer);
        }
    }
}

impl Asked {
    pub async fn answer(self) -> Answer {
        let stopped = |_| Err(Cause::OutcomeUnknown.because("the broker has stopped"));
        self.0.await.unwrap_or_else(stopped)
    }
}
