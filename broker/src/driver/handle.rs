//! How other tasks reach the driver, and through it the core.

use std::sync::Arc;

use apogeemq_protocol::wire::LogPosition;
use apogeemq_protocol::{Sequence, TopicId};
use apogeemq_store::{Pins, Tip};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use super::Probed;
use crate::core::{Input, LimitedPage, Meters, Outlook, Output, SessionId, SlaveMessage, Survey};

/// What other tasks send to the driver.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a box would cost each send an allocation")]
pub(crate) enum Command {
    Input(Input),
    /// The channel is unbounded, but the gateway's window and the core's outbox bound what is in it.
    Attach(SessionId, mpsc::UnboundedSender<Output>),
    Detach(SessionId),
    Describe {
        with_state: bool,
        reply: oneshot::Sender<Committed>,
    },
    /// With the most subscriptions to count.
    Survey(usize, oneshot::Sender<Survey>),
    Limited(TopicId, oneshot::Sender<Option<LimitedPage>>),
    /// Only a broker with [`Controls`](crate::controls::Controls) answers it.
    Probe(oneshot::Sender<Probed>),
}

/// How far the log is committed.
#[derive(Debug)]
pub(crate) struct Committed {
    pub tip: Tip,
    pub catalog_version: u64,
    pub expired_before: Sequence,
    /// The saved state at `tip`, if it was asked for.
    pub state: Bytes,
    pub pins: Pins,
}

/// Reaches the core. The driver finishes its work and ends once every handle is gone.
#[derive(Clone, Debug)]
pub(crate) struct CoreHandle {
    pub(super) commands: mpsc::Sender<Command>,
    pub outlook: watch::Receiver<Outlook>,
    /// The latest message for the master, with the number of the connection that it is for. Only progress is ever overwritten.
    pub to_master: watch::Receiver<Option<(u64, SlaveMessage)>>,
    pub(super) position: Arc<Mutex<LogPosition>>,
    pub meters: Arc<Meters>,
}

impl CoreHandle {
    /// Does nothing once the driver has failed; whoever waits for an answer then finds it dropped.
    pub async fn send(&self, command: Command) {
        let _ = self.commands.send(command).await;
    }

    pub fn position(&self) -> LogPosition {
        *self.position.lock()
    }

    pub async fn input(&self, input: Input) {
        self.send(Command::Input(input)).await;
    }

    pub async fn describe(&self, with_state: bool) -> Option<Committed> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::Describe { with_state, reply }).await;
        answer.await.ok()
    }

    pub async fn limited_topics(&self, from: TopicId) -> Option<LimitedPage> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::Limited(from, reply)).await;
        answer.await.ok()?
    }

    pub async fn survey(&self, max_subscriptions: usize) -> Option<Survey> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::Survey(max_subscriptions, reply)).await;
        answer.await.ok()
    }
}
