//! A consumer that calls a handler.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::claim::{Claim, Grip, confirm_all};
use super::feed::Feed;
use super::member::Member;
use super::running::{Running, Several};
use super::settlement::Fate;
use super::temporary::{Change, rebind};
use super::{Delivery, Received};
use crate::context::OnDrop;
use crate::meter::Handled;
use crate::outcome::{Outcome, Watcher};
use crate::{AckMode, Binding, Client, Error, trace};

/// What a listener's handler makes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is finished, and is acked.
    Success,
    /// It is to be delivered again when the group's schedule says, or to become a dead letter. An
    /// error or a panic means the same, and its text is kept as the reason.
    ReconsumeLater,
}

/// Any error of a listener's handler.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// A running handler, from [`ConsumerBuilder::listen`](crate::ConsumerBuilder::listen).
///
/// A call that outlasts the group's consume time-out is cancelled, unless it has
/// [extended](Received::extend) its lease, and its message is delivered again.
#[must_use = "dropping a listener shuts it down"]
pub struct Listener {
    result: Watcher<Result<(), Error>>,
    stop_on_drop: DropGuard,
    member: Arc<Member>,
    _client: Client,
}

impl Listener {
    pub(super) fn spawn<P: Portion, H, F>(
        client: Client,
        feed: Feed,
        concurrency: usize,
        portion: P,
        handler: H,
    ) -> Self
    where
        H: Fn(P::Input) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Verdict, HandlerError>> + Send + 'static,
    {
        let (core, stop, outcome) =
            (client.core.clone(), client.core.closing.child_token(), Outcome::new());
        let (result, stop_on_drop, for_stop) =
            (outcome.watch(), stop.clone().drop_guard(), outcome.clone());
        let cut_short = OnDrop(move || for_stop.set(Err(Error::Closed)));
        let member = feed.member.clone();
        let handler = Handler { function: handler, member: member.clone() };
        let task = async move {
            let _cut_short = cut_short;
            let result = run(feed, concurrency, portion, Arc::new(handler), stop).await;
            if let Err(error) = &result {
                tracing::error!("a listener has stopped: {error}");
                core.report_to_shutdown(error);
            }
            outcome.set(result);
        };
        client.core.context.spawn(client.core.consuming.track_future(task));
        Self { result, stop_on_drop, member, _client: client }
    }

    /// Like [`Consumer::member`](crate::Consumer::member).
    pub fn member(&self) -> &str {
        &self.member.terms.name
    }

    /// Like [`Consumer::topics`](crate::Consumer::topics).
    pub fn topics(&self) -> Vec<String> {
        self.member.topics()
    }

    /// Like [`Consumer::bind`](crate::Consumer::bind).
    pub async fn bind(&self, topic: &str, binding: Binding) -> Result<(), Error> {
        rebind(self.member.clone(), topic.into(), Change::Bind(binding)).await
    }

    /// Like [`Consumer::unbind`](crate::Consumer::unbind).
    pub async fn unbind(&self, topic: &str, binding: Binding) -> Result<(), Error> {
        rebind(self.member.clone(), topic.into(), Change::Unbind(binding)).await
    }

    /// Waits until the listener stops by itself: with an error if its last topic or its group is deleted, or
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

/// What the calls of a handler share.
struct Handler<H> {
    function: H,
    member: Arc<Member>,
}

/// What one call of a handler is given.
pub(super) trait Portion: Send + Sync + 'static {
    type Input: Send;

    fn take(&self, feed: &mut Feed) -> impl Future<Output = Taken<Self::Input>> + Send;

    fn messages(input: &Self::Input) -> &[Received];
}

type Taken<T> = Result<Option<(T, Several<Claim>)>, Error>;

pub(super) struct Singles;

pub(super) struct Batches {
    pub most: usize,
    pub wait: Duration,
}

impl Portion for Singles {
    type Input = Received;

    async fn take(&self, feed: &mut Feed) -> Taken<Received> {
        let parts = poll_fn(|cx| feed.poll_next(cx)).await?.map(Delivery::into_parts);
        Ok(parts.map(|(message, first)| (message, Several { first, rest: Vec::new() })))
    }

    fn messages(input: &Received) -> &[Received] {
        std::slice::from_ref(input)
    }
}

impl Portion for Batches {
    type Input = Vec<Received>;

    async fn take(&self, feed: &mut Feed) -> Taken<Vec<Received>> {
        Ok(feed.next_batch(self.most, self.wait).await?.map(|batch| {
            let (messages, mut rest): (_, Vec<_>) =
                batch.into_iter().map(Delivery::into_parts).unzip();
            (messages, Several { first: rest.remove(0), rest })
        }))
    }

    fn messages(input: &Vec<Received>) -> &[Received] {
        input
    }
}

async fn run<P: Portion, H, F>(
    mut feed: Feed,
    concurrency: usize,
    portion: P,
    handler: Arc<Handler<H>>,
    stop: CancellationToken,
) -> Result<(), Error>
where
    H: Fn(P::Input) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Verdict, HandlerError>> + Send + 'static,
{
    let mut running = Running::new();
    let dispatch = async {
        loop {
            let is_full = running.count() >= concurrency;
            let taken = tokio::select! {
                biased;
                () = running.watch(is_full) => continue,
                taken = portion.take(&mut feed), if !is_full => taken,
            };
            match taken {
                Ok(Some((input, claims))) => {
                    let grips = claims.map(|claim| claim.grip.clone());
                    running.spawn(grips, handle::<P, H, F>(handler.clone(), input, claims));
                }
                Ok(None) => return Ok(()),
                Err(error @ Error::Undecodable(_)) => tracing::error!("{error}"),
                Err(error) => return Err(error),
            }
        }
    };
    let dispatched = tokio::select! {
        biased;
        () = stop.cancelled() => Ok(()),
        result = dispatch => result,
    };

    let context = feed.member.core.context.clone();
    let finished = timeout(context.timeout, running.finish()).await;
    let finished = finished.map_err(|_| context.timed_out("a handler was still running"));
    running.cancel().await;
    dispatched.and(finished).and(feed.close().await)
}

async fn handle<P: Portion, H, F>(handler: Arc<Handler<H>>, input: P::Input, claims: Several<Claim>)
where
    H: Fn(P::Input) -> F,
    F: Future<Output = Result<Verdict, HandlerError>>,
{
    let Grip { lease, queue, offset } = &claims.first.grip;
    let topic = &**lease.tenure.settler.topic();
    let meter = lease.tenure.settler.subscription.handler_meter.as_ref();
    let meter = meter.expect("a listener's subscriptions have one");
    let span = handler.member.span(P::messages(&input).iter().map(|received| &**received));
    let (function, call) = (&handler.function, meter.begin());
    let work = AssertUnwindSafe(async move { function(input).await }).catch_unwind();
    let result = work.instrument(span.clone()).await;
    call.end(match &result {
        Ok(Ok(Verdict::Success)) => Handled::Success,
        Ok(Ok(Verdict::ReconsumeLater)) => Handled::Later,
        Ok(Err(_)) => Handled::Error,
        Err(_) => Handled::Panic,
    });
    if handler.member.terms.ack_mode == AckMode::Auto && matches!(result, Ok(Ok(Verdict::Success)))
    {
        // The task keeps its place meanwhile. A failure is logged, and the shutdown returns it.
        let mut acks = Vec::new();
        claims.for_each(|claim| acks.push(claim.ack()));
        return drop(confirm_all(acks).await);
    }
    let _in_span = span.enter();
    let reason = match result {
        Ok(Ok(Verdict::Success)) => return claims.for_each(|claim| drop(claim.ack())),
        Ok(Ok(Verdict::ReconsumeLater)) => "the handler asked to consume it later".into(),
        Ok(Err(error)) => {
            let reason = error.to_string();
            trace::fail(&span);
            tracing::warn!(topic, queue, offset, error = ?reason, "a handler failed");
            reason
        }
        Err(panic) => {
            trace::fail(&span);
            tracing::error!(topic, queue, offset, "a handler panicked");
            describe_panic(&*panic)
        }
    };
    claims.for_each(|claim| drop(claim.fail(Fate::Scheduled, reason.clone())));
}

fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    match owned.or_else(|| panic.downcast_ref::<&str>().copied()) {
        Some(text) => format!("the handler panicked: {text}"),
        None => "the handler panicked".into(),
    }
}
