//! The reply addresses of native connections, to which either gateway passes replies.
//!
//! Nothing here is logged or waits. A reply joins its requester's queue or is refused, so a
//! requester that does not read holds a bounded amount of memory and stalls no responder.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::replies::ReplyKey;
use apogeemq_protocol::wire::{Refusal, RefusalCode};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

/// With this much unwritten for one connection, or for all, further replies are refused.
const CONNECTION_BYTES: usize = 8 << 20;
const TOTAL_BYTES: usize = 64 << 20;
/// What each connection may have whatever the total, so that stalled ones cannot shut out the rest.
const RESERVED_BYTES: usize = 64 << 10;
/// About what a waiting reply costs besides its own bytes.
const OVERHEAD_BYTES: usize = 256;
/// A requester that has taken nothing for this long is not worth waiting for.
const STALL: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct Mailboxes {
    by_address: Mutex<HashMap<String, Arc<Queue>>>,
    total_bytes: Arc<AtomicUsize>,
    made: AtomicUsize,
}

/// A connection's claim to an address, which ends when this is dropped.
pub(crate) struct Mailbox<'a> {
    all: &'a Mailboxes,
    queue: Arc<Queue>,
    address: Mutex<Option<String>>,
}

#[derive(Debug)]
struct Queue {
    /// Higher for a later connection.
    number: usize,
    letters: mpsc::UnboundedSender<Letter>,
    backlog: Arc<Mutex<Backlog>>,
}

#[derive(Debug)]
struct Backlog {
    bytes: usize,
    /// When it last shrank, or began.
    moved_at: Instant,
}

/// A reply, which counts against the limits until it is dropped.
#[derive(Debug)]
pub(crate) struct Letter {
    pub batch: Bytes,
    backlog: Arc<Mutex<Backlog>>,
    total_bytes: Arc<AtomicUsize>,
}

impl Mailboxes {
    /// One without an address. Its connection writes what the receiver gives.
    pub fn mailbox(&self) -> (Mailbox<'_>, mpsc::UnboundedReceiver<Letter>) {
        let (letters, receiver) = mpsc::unbounded_channel();
        let backlog = Arc::new(Mutex::new(Backlog { bytes: 0, moved_at: Instant::now() }));
        let queue = Arc::new(Queue { number: self.made.fetch_add(1, Relaxed), letters, backlog });
        (Mailbox { all: self, queue, address: Mutex::default() }, receiver)
    }

    pub fn post(&self, address: &str, reply: &Batch) -> Result<(), Refusal> {
        let queue = self.by_address.lock().get(address).cloned().ok_or_else(gone)?;
        self.charge(&mut queue.backlog.lock(), reply.bytes().len() + OVERHEAD_BYTES)?;
        let letter = Letter {
            // The original may keep a whole read buffer alive.
            batch: Bytes::copy_from_slice(reply.bytes()),
            backlog: queue.backlog.clone(),
            total_bytes: self.total_bytes.clone(),
        };
        queue.letters.send(letter).map_err(|_| gone())
    }

    fn charge(&self, backlog: &mut Backlog, bytes: usize) -> Result<(), Refusal> {
        if backlog.bytes == 0 {
            backlog.moved_at = Instant::now();
        }
        let has_room =
            backlog.bytes < CONNECTION_BYTES && self.total_bytes.load(Relaxed) < TOTAL_BYTES;
        if has_room || backlog.bytes + bytes <= RESERVED_BYTES {
            backlog.bytes += bytes;
            self.total_bytes.fetch_add(bytes, Relaxed);
            Ok(())
        } else if backlog.moved_at.elapsed() < STALL {
            Err(Refusal::new(RefusalCode::Throttled, "too many replies are waiting to be written"))
        } else {
            Err(not_reading())
        }
    }
}

impl Mailbox<'_> {
    /// Takes the key's address, also from an earlier connection whose end has not been noticed yet.
    /// A later one keeps it, since this request was then read after its client had moved on.
    pub fn open(&self, key: &ReplyKey) {
        let address = key.address();
        if self.address.lock().as_ref() != Some(&address) {
            self.close();
        }
        let mut all = self.all.by_address.lock();
        if all.get(&address).is_none_or(|holder| holder.number < self.queue.number) {
            all.insert(address.clone(), self.queue.clone());
        }
        drop(all);
        *self.address.lock() = Some(address);
    }

    pub fn close(&self) {
        let Some(address) = self.address.lock().take() else { return };
        let mut all = self.all.by_address.lock();
        if all.get(&address).is_some_and(|holder| Arc::ptr_eq(holder, &self.queue)) {
            all.remove(&address);
        }
    }
}

impl Drop for Mailbox<'_> {
    fn drop(&mut self) {
        self.close();
    }
}

impl Drop for Letter {
    fn drop(&mut self) {
        let (bytes, mut backlog) = (self.batch.len() + OVERHEAD_BYTES, self.backlog.lock());
        *backlog = Backlog { bytes: backlog.bytes - bytes, moved_at: Instant::now() };
        self.total_bytes.fetch_sub(bytes, Relaxed);
    }
}

pub(super) fn gone() -> Refusal {
    Refusal::new(RefusalCode::RequesterGone, "the requester is not connected to this set")
}

pub(super) fn not_reading() -> Refusal {
    Refusal::new(RefusalCode::OverLimit, "the requester is not reading its replies")
}

#[cfg(test)]
mod tests {
    use apogeemq_protocol::MessageId;
    use apogeemq_protocol::batch::{Attributes, RunBuilder};

    use super::*;

    fn reply(body_bytes: usize) -> Batch {
        let mut run = RunBuilder::default();
        run.push(&MessageId::from_bytes([1; 16]), &Attributes::default(), &vec![0; body_bytes]);
        Batch::from_runs(&[run.finish().unwrap()])
    }

    fn key(number: u8) -> ReplyKey {
        ReplyKey::from_bytes(&[number; 32]).unwrap()
    }

    fn post(all: &Mailboxes, to: u8, reply: &Batch) -> Result<(), RefusalCode> {
        all.post(&key(to).address(), reply).map_err(|refusal| refusal.code())
    }

    #[test]
    fn an_address_goes_with_its_newest_connection_and_a_connection_has_one() {
        let (all, small) = (Mailboxes::default(), reply(1));
        let ((old, mut for_old), (new, mut for_new)) = (all.mailbox(), all.mailbox());
        old.open(&key(1));
        new.open(&key(1));
        old.open(&key(1));
        drop(old);
        assert_eq!(post(&all, 1, &small), Ok(()));
        assert!(for_new.try_recv().is_ok() && for_old.try_recv().is_err());
        new.open(&key(2));
        assert_eq!(post(&all, 1, &small), Err(RefusalCode::RequesterGone));
        drop(new);
        assert!(all.by_address.lock().is_empty());
    }

    #[test]
    fn requesters_that_do_not_read_hold_little_and_leave_room_for_small_replies_to_others() {
        let (all, large) = (Mailboxes::default(), reply(1 << 20));
        let mailboxes: Vec<_> = (0..11).map(|_| all.mailbox()).collect();
        mailboxes.iter().zip(0..).for_each(|((mailbox, _), number)| mailbox.open(&key(number)));
        let taken = |to| (0..20).take_while(|_| post(&all, to, &large).is_ok()).count();
        assert_eq!(Vec::from_iter((0..10).map(taken)), [8, 8, 8, 8, 8, 8, 8, 8, 0, 0]);
        assert_eq!(post(&all, 10, &reply(100)), Ok(()));
        assert_eq!(post(&all, 9, &large), Err(RefusalCode::Throttled));
        mailboxes[0].0.queue.backlog.lock().moved_at -= STALL;
        assert_eq!(post(&all, 0, &large), Err(RefusalCode::OverLimit));
        drop(mailboxes);
        assert_eq!(all.total_bytes.load(Relaxed), 0);
    }
}
