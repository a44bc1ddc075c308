//! Shipping the log to one slave.
//!
//! Records go out from memory as soon as they exist, before the master's own write or sync. A slave
//! that is behind the commit point is served from the disk until it gets there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::Record;
use tokio::time::Instant;

use super::{HEARTBEAT, SHIPMENT_BYTES, Shipment};
use crate::core::journal::Journal;
use crate::core::outbox::Outbox;
use crate::core::{Effect, Output, SessionId};

/// How much a slave may have been sent and not have written.
const WINDOW_BYTES: usize = 8 << 20;
/// How long a new commit point waits for records to travel with.
const COMMIT_DELAY: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Stream {
    pub session: SessionId,
    epoch: Epoch,
    sent: Sequence,
    /// The end and the size of each shipment that the slave has not written.
    in_flight: VecDeque<(Sequence, usize)>,
    in_flight_bytes: usize,
    reading: bool,
    /// When the last shipment left, and the commit point that it gave.
    last: Option<(Instant, Sequence)>,
}

impl Stream {
    pub fn new(session: SessionId, epoch: Epoch, from: Sequence) -> Self {
        Self {
            session,
            epoch,
            sent: from,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            reading: false,
            last: None,
        }
    }

    /// The end of what has been shipped.
    pub fn sent(&self) -> Sequence {
        self.sent
    }

    pub fn on_written(&mut self, written: Sequence) {
        let done =
            self.in_flight.drain(..self.in_flight.partition_point(|&(end, _)| end <= written));
        self.in_flight_bytes -= done.map(|(_, bytes)| bytes).sum::<usize>();
    }

    /// Whether a read from `from` is the one that it waits for.
    pub fn awaits(&self, from: Sequence) -> bool {
        self.reading && from == self.sent
    }

    pub fn on_read(
        &mut self,
        now: Instant,
        records: Vec<Record>,
        journal: &Journal,
        outbox: &mut Outbox,
    ) {
        self.reading = false;
        self.push(now, records.into_iter().map(Arc::new).collect(), journal, outbox);
    }

    pub fn ship(&mut self, now: Instant, journal: &Journal, outbox: &mut Outbox) {
        while !self.reading
            && self.sent < journal.end()
            && self.in_flight_bytes.max(outbox.backlog(self.session)) < WINDOW_BYTES
        {
            if self.sent < journal.committed() {
                self.reading = true;
                outbox.effect(Effect::ReadLog(self.session, self.sent));
                break;
            }
            let mut bytes = 0;
            let has_room = |record: &&Arc<Record>| {
                let has_room = bytes < SHIPMENT_BYTES;
                bytes += record.size();
                has_room
            };
            let records: Vec<_> =
                journal.pending_from(self.sent).take_while(has_room).cloned().collect();
            if records.is_empty() {
                break;
            }
            self.push(now, records, journal, outbox);
        }
        let is_due = |(at, told)| {
            now >= at + if told < journal.committed() { COMMIT_DELAY } else { HEARTBEAT }
        };
        if self.last.is_none_or(is_due) {
            self.push(now, Vec::new(), journal, outbox);
        }
    }

    fn push(
        &mut self,
        now: Instant,
        records: Vec<Arc<Record>>,
        journal: &Journal,
        outbox: &mut Outbox,
    ) {
        let shipment = Shipment { epoch: self.epoch, committed: journal.committed(), records };
        if let Some(last) = shipment.records.last() {
            self.sent = last.tip().next;
            self.in_flight.push_back((self.sent, shipment.size()));
            self.in_flight_bytes += shipment.size();
        }
        self.last = Some((now, shipment.committed));
        outbox.push(self.session, Output::Shipment(shipment));
    }
}
