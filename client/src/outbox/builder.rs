//! Opening an outbox.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use apogeemq_protocol::limits::MessageLimits;
use tokio::sync::{Mutex, Semaphore, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::clerk::{Clerk, Status};
use super::desk::{Desk, Input};
use super::producer::WINDOW_BYTES;
use super::spool::Spool;
use super::{Outbox, OutboxError, Shared};
use crate::client::Core;
use crate::context::OnDrop;
use crate::meter::{ByTopic, OutboxMeter};
use crate::producer::first_id;
use crate::{Client, Error};

/// The settings of an [`Outbox`], from [`Client::outbox`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OutboxBuilder {
    client: Client,
    folder: PathBuf,
    max_bytes: u64,
    retries: u32,
    assumed_limits: MessageLimits,
    salvages: bool,
}

impl Client {
    /// Starts on an outbox in `folder`, which is created if need be.
    pub fn outbox(&self, folder: impl Into<PathBuf>) -> OutboxBuilder {
        OutboxBuilder {
            client: self.clone(),
            folder: folder.into(),
            max_bytes: 256 << 20,
            retries: 2,
            assumed_limits: MessageLimits::default(),
            salvages: false,
        }
    }
}

impl OutboxBuilder {
    /// How many bytes of messages it holds before it is full. The default is 256 MiB. The folder
    /// may take about twice that.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// How often a failed attempt is followed by another before the message is kept. The default is 2.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// The brokers' limit on a body, for as long as no nameserver has told the real one. A larger
    /// message is refused and not kept. The default is the brokers' default, 4 MiB.
    pub fn assume_max_body_bytes(mut self, bytes: usize) -> Self {
        self.assumed_limits.max_body_bytes = bytes;
        self
    }

    /// Opens a damaged outbox with what can still be read. Messages in the damaged parts are lost,
    /// and others may be delivered twice. [`Outbox::damage`] lists those parts, and each file that
    /// has one is copied to `NUMBER.damaged`.
    pub fn salvage(self, salvages: bool) -> Self {
        Self { salvages, ..self }
    }

    /// Locks and reads the folder, and starts delivering what it holds. It needs no connection.
    pub async fn open(self) -> Result<Outbox, Error> {
        let Self { client, folder, max_bytes, retries, assumed_limits, salvages } = self;
        let core = client.core.clone();
        if core.closing.is_cancelled() {
            return Err(Error::Closed);
        }
        let ((inputs, arrivals), (status, seen)) =
            (mpsc::channel(), watch::channel(Status::default()));
        let ended = CancellationToken::new();
        let mut shared = Shared {
            next_id: Mutex::new(first_id(&core.context)),
            window: Arc::new(Semaphore::new(WINDOW_BYTES)),
            inputs: inputs.clone(),
            status: seen,
            damage: Vec::new(),
            meters: ByTopic::default(),
            folder: folder.clone(),
            client,
        };
        let (opened, opening) = oneshot::channel();
        let running = core.context.tasks.token();
        let meter = OutboxMeter::new(&folder, max_bytes);
        let work = move || {
            let (spool, damage) = match Spool::open(&folder, max_bytes, salvages) {
                Ok(opened) => opened,
                Err(error) => return drop(opened.send(Err(error))),
            };
            damage.iter().for_each(|damage| tracing::error!("salvaged: {damage}"));
            let desk = Desk {
                context: core.context.clone(),
                routes: core.routes.clone(),
                inputs,
                spool,
                retries,
                assumed_limits,
                now: Instant::now(),
                is_stopping: false,
                results: Vec::new(),
                events: Vec::new(),
                ended,
            };
            desk.spawn(follow_client(core, desk.inputs.clone()));
            let clerk = Clerk::new(desk, status, meter);
            _ = opened.send(Ok(damage));
            clerk.run(arrivals);
            drop(running);
        };
        let thread = std::thread::Builder::new().name("apogeemq-outbox".into()).spawn(work);
        thread.map_err(|error| Error::Runtime(error.to_string()))?;
        shared.damage = opening.await.unwrap_or(Err(OutboxError::Closed))?;
        Ok(Outbox(Arc::new(shared)))
    }
}

/// Tells the thread of changes to links, and of the client's end.
fn follow_client(core: Arc<Core>, inputs: mpsc::Sender<Input>) -> impl Future<Output = ()> {
    let for_stop = inputs.clone();
    let stop = OnDrop(move || _ = for_stop.send(Input::Stop));
    let (mut links, awaited) = (core.context.links_changed.subscribe(), core.consuming.token());
    async move {
        let _stop = stop;
        let follow_links =
            async { while links.changed().await.is_ok() && inputs.send(Input::Look).is_ok() {} };
        // The outbox stays open through this step of a shutdown, since handlers may still send.
        let flush = async {
            core.closing.cancelled().await;
            let (flushed, flushing) = oneshot::channel();
            _ = inputs.send(Input::Flush(flushed));
            _ = flushing.await;
            drop(awaited);
        };
        tokio::join!(follow_links, flush);
    }
}
