//! A consumer that calls a handler.

use std::fmt;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::member::Member;
use super::{Delivery, Feed};
use crate::context::OnDrop;
use crate::outcome::{Outcome, Watcher};
use crate::{Client, Error, StoredMessage};

/// What a listener's handler makes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is finished, and is acked.
    Success,
    /// It is to be delivered again, a second later. An error or a panic means the same.
    ReconsumeLater,
}

/// Any error of a listener's handler.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// A running handler, from [`ConsumerBuilder::listen`](crate::ConsumerBuilder::listen).
#[must_use = "dropping a listener shuts it down"]
pub struct Listener {
    result: Watcher<Result<(), Error>>,
    stop_on_drop: DropGuard,
    _client: Client,
}

impl Listener {
    pub(super) fn spawn<H, F>(client: Client, feed: Feed, concurrency: usize, handler: H) -> Self
    where
        H: Fn(StoredMessage) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Verdict, HandlerError>> + Send + 'static,
    {
        let (core, stop, outcome) =
            (client.core.clone(), client.core.closing.child_token(), Outcome::new());
        let (result, stop_on_drop, for_stop) =
            (outcome.watch(), stop.clone().drop_guard(), outcome.clone());
        let cut_short = OnDrop(move || for_stop.set(Err(Error::Closed)));
        let task = async move {
            let _cut_short = cut_short;
            let result = run(feed, concurrency, Arc::new(handler), stop).await;
            if let Err(error) = &result {
                tracing::error!("a listener has stopped: {error}");
                core.report_to_shutdown(error);
            }
            outcome.set(result);
        };
        client.core.context.spawn(client.core.consuming.track_future(task));
        Self { result, stop_on_drop, _client: client }
    }

    /// Waits until the listener stops by itself: with an error if its topic or group is deleted, or
    /// because the client shuts down. Cancel safe.
    pub async fn stopped(&mut self) -> Result<(), Error> {
        poll_fn(|cx| self.result.poll(cx).map(Clone::clone)).await
    }

    /// Takes no more messages, waits for the running handlers, and closes the consumer.
    ///
    /// Handlers that outlast the client's time-out are cancelled, their messages count as failed,
    /// and this returns an error. The shutdown goes on if this future is dropped.
    pub async fn shutdown(mut self) -> Result<(), Error> {
        drop(self.stop_on_drop);
        poll_fn(|cx| self.result.poll(cx).map(Clone::clone)).await
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("result", &self.result.get()).finish_non_exhaustive()
    }
}

async fn run<H, F>(
    mut feed: Feed,
    concurrency: usize,
    handler: Arc<H>,
    stop: CancellationToken,
) -> Result<(), Error>
where
    H: Fn(StoredMessage) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Verdict, HandlerError>> + Send + 'static,
{
    let mut running = JoinSet::new();
    let dispatch = async {
        loop {
            while running.try_join_next().is_some() {}
            if running.len() >= concurrency {
                running.join_next().await;
            }
            match poll_fn(|cx| feed.poll_next(cx)).await {
                Some(Ok(delivery)) => {
                    running.spawn(handle(feed.member.clone(), handler.clone(), delivery));
                }
                Some(Err(error @ Error::Undecodable(_))) => tracing::error!("{error}"),
                Some(Err(error)) => return Err(error),
                None => return Ok(()),
            }
        }
    };
    let dispatched = tokio::select! {
        biased;
        () = stop.cancelled() => Ok(()),
        result = dispatch => result,
    };

    let context = feed.member.core.context.clone();
    let finished = timeout(context.timeout, async { while running.join_next().await.is_some() {} });
    let finished = finished.await.map_err(|_| context.timed_out("a handler was still running"));
    running.shutdown().await;
    dispatched.and(finished).and(feed.close().await)
}

async fn handle<H, F>(member: Arc<Member>, handler: Arc<H>, delivery: Delivery)
where
    H: Fn(StoredMessage) -> F,
    F: Future<Output = Result<Verdict, HandlerError>>,
{
    let (message, claim) = delivery.into_parts();
    let (queue, offset, topic) = (message.queue(), message.offset(), &*member.route.topic);
    match AssertUnwindSafe(async move { handler(message).await }).catch_unwind().await {
        Ok(Ok(Verdict::Success)) => return drop(claim.ack()),
        Ok(Ok(Verdict::ReconsumeLater)) => {}
        Ok(Err(error)) => {
            tracing::warn!(topic, queue, offset, error = ?error.to_string(), "a handler failed");
        }
        Err(_) => tracing::error!(topic, queue, offset, "a handler panicked"),
    }
    member.inbox.hold(claim);
}
