//! What the outbox's thread works with, and what reaches it.

use std::sync::{Arc, mpsc};

use apogeemq_protocol::limits::MessageLimits;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::OutboxError;
use super::letter::{Fresh, Letter, SendResult, Sender};
use super::shipment::Landing;
use super::spool::{Spool, Stamp};
use crate::cluster::Routes;
use crate::context::Context;
use crate::{Error, Event};

/// The window bounds the sends in the channel, and each of the others has a task waiting on it.
pub(super) enum Input {
    Send(Box<Fresh>),
    /// A link or a route has changed.
    Look,
    /// The nameserver was asked for that topic's route.
    Asked(Arc<str>, Option<Error>),
    Landed(Arc<str>, Stamp, Landing),
    /// Asks for up to that many of the messages that are set aside.
    List(usize, oneshot::Sender<Vec<Letter>>),
    /// Has those messages that are set aside, or else all, tried again or discarded.
    Resolve {
        numbers: Option<Vec<u64>>,
        retries: bool,
        count: oneshot::Sender<u64>,
    },
    /// Is dropped once no send is waiting.
    Flush(oneshot::Sender<()>),
    /// Ends the thread once no send is waiting.
    Close,
    /// The client has stopped, so whatever is fresh has to be kept now.
    Stop,
}

pub(super) struct Desk {
    pub context: Arc<Context>,
    pub routes: Arc<Routes>,
    pub inputs: mpsc::Sender<Input>,
    pub spool: Spool,
    pub retries: u32,
    /// Stand in for those of a route that is not known.
    pub assumed_limits: MessageLimits,
    /// When the present turn began.
    pub now: Instant,
    pub is_stopping: bool,
    /// To be told after the next commit.
    pub results: Vec<(Sender, SendResult)>,
    pub events: Vec<Event>,
    /// Cancelled when the thread ends.
    pub ended: CancellationToken,
}

impl Desk {
    /// Runs `task` on the client's runtime, for no longer than the outbox is open.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.ended.clone().run_until_cancelled_owned(task);
        self.context.spawn(async move { _ = task.await });
    }

    pub fn read(&mut self, number: u64) -> Result<Letter, OutboxError> {
        Ok(Letter { batch: self.spool.read(number)?, label: self.spool.label(number).clone() })
    }
}
