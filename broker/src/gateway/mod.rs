//! Gateways: each translates one wire protocol into the core's operations, and back.

mod logged;
mod mailboxes;
pub(crate) mod native;
mod recent;
pub(crate) mod remoting;
mod tally;
mod verdicts;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use apogeemq_node::{Principal, ReadLimits};
use apogeemq_protocol::limits::MessageLimits;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use self::mailboxes::Mailboxes;
use self::tally::Tally;
use crate::Config;
use crate::core::{
    Cause, Input, Operation, Outlook, Output, Refused, Reservation, SessionId, Ticket,
};
use crate::driver::{Command, CoreHandle};

/// The memory for records that are not committed yet. When it is taken, gateways stop reading, and
/// TCP slows the senders down.
const UNCOMMITTED_BYTES: usize = 32 << 20;
/// About what an uncommitted record costs besides its own bytes.
const RECORD_OVERHEAD_BYTES: usize = 512;
/// The memory for large frames that are being read.
const READ_BUDGET_BYTES: usize = 64 << 20;
/// How much longer than the disk may take a closing connection waits for its last answers.
const CLOSING_MARGIN: Duration = Duration::from_secs(1);
const CATALOG_WAIT: Duration = Duration::from_secs(3);

/// The way into the core, which all gateways share.
#[derive(Debug)]
pub(crate) struct Entrance {
    pub core: CoreHandle,
    uncommitted: Arc<Semaphore>,
    next_session: AtomicU64,
    read_limits: ReadLimits,
    own_limits: MessageLimits,
    closing_time: Duration,
    tally: Tally,
    mailboxes: Mailboxes,
}

impl Entrance {
    pub fn new(config: &Config, core: CoreHandle) -> Self {
        Self {
            core,
            uncommitted: Arc::new(Semaphore::new(UNCOMMITTED_BYTES)),
            next_session: AtomicU64::new(1),
            read_limits: ReadLimits::new(config.frame_limit(), READ_BUDGET_BYTES),
            own_limits: config.message_limits(),
            closing_time: config.flush_timeout + CLOSING_MARGIN,
            tally: Tally::new(),
            mailboxes: Mailboxes::default(),
        }
    }

    /// A promoted slave keeps the limits that clients know for its set.
    fn message_limits(&self) -> MessageLimits {
        self.core.outlook.borrow().view.policy.map_or(self.own_limits, |policy| policy.limits)
    }

    pub async fn open_session(&self) -> (SessionId, mpsc::UnboundedReceiver<Output>) {
        let session = SessionId(self.next_session.fetch_add(1, Ordering::Relaxed));
        let (sender, outputs) = mpsc::unbounded_channel();
        self.core.send(Command::Attach(session, sender)).await;
        (session, outputs)
    }

    /// Waits, in turn with other connections, for the memory that a record of this size needs.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let share = (bytes + RECORD_OVERHEAD_BYTES).min(UNCOMMITTED_BYTES);
        self.uncommitted.clone().acquire_many_owned(share as u32).await.ok()
    }

    /// Waits until the core can answer `operation`, knowing what its sender learnt at `version`.
    pub fn catch_up(
        &self,
        version: u64,
        operation: &Operation,
    ) -> impl Future<Output = Result<(), Refused>> + use<'_> {
        // A new master needs its slaves before it can answer anyone else.
        // An inventory is for when there are no nameservers.
        self.catch_up_for(version, matches!(operation, Operation::Peer(_) | Operation::Inventory))
    }

    fn catch_up_for(
        &self,
        version: u64,
        is_peer: bool,
    ) -> impl Future<Output = Result<(), Refused>> + use<'_> {
        let is_ready = move |outlook: &Outlook| {
            if is_peer {
                outlook.seen_version >= version
            } else {
                outlook.answering_version >= Some(version)
            }
        };
        async move {
            if is_ready(&self.core.outlook.borrow()) {
                return Ok(());
            }
            match timeout(CATALOG_WAIT, self.core.outlook.clone().wait_for(is_ready)).await {
                Ok(Ok(_)) => Ok(()),
                _ => Err(Cause::Unavailable.because(
                    "the broker has not caught up with its nameservers; check that it can reach them and its slaves",
                )),
            }
        }
    }

    /// Lets the core finish what it has begun and, if it can, give its mastership to a slave.
    pub async fn retire(&self) {
        let (session, mut outputs) = self.open_session().await;
        let (ticket, retire) = (
            Ticket { session, request: 0, weight: 0, send: None },
            Operation::HandOver { successor: None, leaving: true },
        );
        self.core.input(Input::Operation(ticket, Principal::server(), retire, None)).await;
        outputs.recv().await;
    }
}
