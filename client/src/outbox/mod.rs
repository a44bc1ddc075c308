//! Keeping sends on local disk while the cluster cannot take them. It needs the feature `outbox`.
//!
//! ```no_run
//! use apogeemq_client::{Client, Message, outbox::Accepted};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::builder("ns1:9876").connect_in_background().await?;
//! let outbox = client.outbox("/var/lib/shop/outbox").open().await?;
//! match outbox.producer("orders").send(Message::new("17 paid").order_key("17")).await? {
//!     Accepted::Stored(receipt) => println!("stored at offset {}", receipt.offset()),
//!     Accepted::Kept { .. } => println!("{} waiting", outbox.backlog().waiting),
//! }
//! outbox.drained().await?;
//! # Ok(()) }
//! ```
//!
//! Three rules give order and rule out duplicates:
//!
//! - An order key is in one batch at a time, and while it has kept messages, its later ones are kept.
//! - A batch that a set may have is only ever repeated: to that set, unchanged, under a producer id
//!   that nothing else uses meanwhile.
//! - A batch of kept messages is recorded on disk before it is written to the network.
//!
//! A plain [`Producer`](crate::Producer) lets batches overtake one that has failed, so an outbox
//! makes its own batches, and shares only the client's routes and connections.

mod aside;
pub(crate) mod blocking;
mod builder;
mod clerk;
mod desk;
mod error;
mod letter;
#[doc(hidden)]
pub mod probe;
mod producer;
mod shipment;
mod spool;
mod topic;

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::timeout;

pub use self::aside::SetAside;
pub use self::builder::OutboxBuilder;
use self::clerk::Status;
use self::desk::Input;
pub use self::error::OutboxError;
pub use self::producer::{Accepted, OutboxProducer, PendingAccept};
use crate::meter::{ByTopic, SendMeter};
use crate::{Client, Compression, Error};

/// A folder of messages that wait for the cluster, and the thread that delivers them.
///
/// Clones are cheap. It closes when the last clone and producer is dropped, or with its client.
#[derive(Clone)]
pub struct Outbox(Arc<Shared>);

struct Shared {
    client: Client,
    folder: PathBuf,
    inputs: mpsc::Sender<Input>,
    status: watch::Receiver<Status>,
    next_id: Mutex<u128>,
    window: Arc<Semaphore>,
    damage: Vec<OutboxError>,
    meters: ByTopic<SendMeter>,
}

/// What an outbox holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// How many messages are yet to be delivered.
    pub waiting: u64,
    /// How many the cluster has refused: see [`Outbox::set_aside`].
    pub set_aside: u64,
    /// What both kinds count for against [`OutboxBuilder::max_bytes`].
    pub bytes: u64,
}

impl Outbox {
    /// A producer for `topic`. This is cheap. The producers of one outbox share their order.
    pub fn producer(&self, topic: impl Into<String>) -> OutboxProducer {
        OutboxProducer { outbox: self.clone(), topic: topic.into(), compression: Compression::None }
    }

    /// What it holds now.
    pub fn backlog(&self) -> Backlog {
        self.0.status.borrow().backlog
    }

    /// The damage that [`OutboxBuilder::salvage`] passed over.
    pub fn damage(&self) -> &[OutboxError] {
        &self.0.damage
    }

    /// Waits, for however long, until no kept message is waiting. Some may have been set aside.
    /// It fails if the outbox ends first. Cancel safe.
    pub async fn drained(&self) -> Result<(), Error> {
        let mut status = self.0.status.clone();
        let is_over = |status: &Status| status.backlog.waiting == 0 || status.end.is_some();
        if status.wait_for(is_over).await.is_ok_and(|status| status.backlog.waiting == 0) {
            return Ok(());
        }
        Err(self.end().await.into())
    }

    /// Like [`Self::drained`], but fails with the cause once the sets that the rest needs are known
    /// to be down, or nothing has moved for the client's time-out.
    pub async fn try_drain(&self) -> Result<(), Error> {
        let (context, mut status) = (&self.0.client.core.context, self.0.status.clone());
        loop {
            let Status { backlog, obstacle, end } = status.borrow_and_update().clone();
            if backlog.waiting == 0 {
                return Ok(());
            }
            end.map(Error::from).or(obstacle).map_or(Ok(()), Err)?;
            let changed = timeout(context.timeout, status.changed()).await;
            let changed =
                changed.map_err(|_| context.timed_out("no kept message was delivered"))?;
            changed.map_err(|_| OutboxError::Closed)?;
        }
    }

    /// Refuses further sends, waits until the others are stored or kept, and unlocks the folder.
    /// What is kept stays there for the next time. It fails if the outbox had failed.
    pub async fn close(&self) -> Result<(), Error> {
        _ = self.0.inputs.send(Input::Close);
        match self.end().await {
            OutboxError::Closed => Ok(()),
            failure => Err(failure.into()),
        }
    }

    /// Waits for the thread to end, and says why it did.
    async fn end(&self) -> OutboxError {
        let mut status = self.0.status.clone();
        let ended = status.wait_for(|status| status.end.is_some()).await;
        ended.ok().and_then(|status| status.end.clone()).unwrap_or(OutboxError::Closed)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        _ = self.inputs.send(Input::Close);
    }
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox")
            .field("folder", &self.0.folder)
            .field("backlog", &self.backlog())
            .finish_non_exhaustive()
    }
}
