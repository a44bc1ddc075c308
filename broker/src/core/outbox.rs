//! What is on its way to each session, and how much more may follow.
//!
//! Credit alone does not bound this: a client can ack, or let leases run out, without reading.

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_protocol::TopicId;

use super::{ConsumerId, Effect, Outcome, Output, Refused, SessionId, Ticket};

const SESSION_BYTES: usize = 4 << 20;
const TOTAL_BYTES: usize = 128 << 20;
/// What a session that has sent everything may have even when others hold the total.
const FALLBACK_BYTES: usize = 16 << 10;
/// Less room than this is not worth a delivery: more is about to come.
const LEAST_ROOM_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    outputs: Vec<Effect>,
    /// Only sessions with unsent messages have an entry.
    backlogs: BTreeMap<SessionId, Backlog>,
    total_bytes: usize,
}

#[derive(Debug, Default)]
struct Backlog {
    bytes: usize,
    /// The topics to look at again when there is room.
    waiting: BTreeSet<TopicId>,
}

impl Outbox {
    pub fn push(&mut self, session: SessionId, output: Output) {
        if let bytes @ 1.. = output.message_bytes() {
            self.backlogs.entry(session).or_default().bytes += bytes;
            self.total_bytes += bytes;
        }
        self.outputs.push(Effect::Output(session, output));
    }

    /// Passes on an effect that is not for a session.
    pub fn effect(&mut self, effect: Effect) {
        self.outputs.push(effect);
    }

    pub fn answer(&mut self, ticket: Ticket, outcome: Result<Outcome, Refused>) {
        self.push(ticket.session, Output::Answer(ticket, outcome));
    }

    pub fn end_consumer(&mut self, id: ConsumerId, cause: Refused) {
        self.push(id.0, Output::ConsumerEnded { consumer: id.1, cause });
    }

    /// How many bytes of `topic` a session may be given. If none, [`Self::on_sent`] will say when.
    pub fn room(&mut self, session: SessionId, topic: TopicId) -> usize {
        let shared = TOTAL_BYTES.saturating_sub(self.total_bytes);
        let Some(backlog) = self.backlogs.get_mut(&session) else {
            return shared.clamp(FALLBACK_BYTES, SESSION_BYTES);
        };
        match SESSION_BYTES.saturating_sub(backlog.bytes).min(shared) {
            room @ LEAST_ROOM_BYTES.. => room,
            _ => {
                backlog.waiting.insert(topic);
                0
            }
        }
    }

    /// The message bytes that are on their way to a session.
    pub fn backlog(&self, session: SessionId) -> usize {
        self.backlogs.get(&session).map_or(0, |backlog| backlog.bytes)
    }

    /// Whether a session must read what it has before it is given a large report.
    pub fn is_full_for(&self, session: SessionId) -> bool {
        self.backlog(session) > 0 && self.total_bytes >= TOTAL_BYTES
    }

    /// Returns the topics that waited for this room.
    pub fn on_sent(&mut self, session: SessionId, bytes: usize) -> BTreeSet<TopicId> {
        let Some(backlog) = self.backlogs.get_mut(&session) else { return BTreeSet::new() };
        let (bytes, waiting) = (bytes.min(backlog.bytes), std::mem::take(&mut backlog.waiting));
        backlog.bytes -= bytes;
        self.total_bytes -= bytes;
        if backlog.bytes == 0 {
            self.backlogs.remove(&session);
        }
        waiting
    }

    pub fn end_turn(&mut self, effects: &mut Vec<Effect>) {
        effects.append(&mut self.outputs);
    }
}
