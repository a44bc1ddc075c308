//! A reader's positions on one broker set, and the read that is in flight there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::wire::{self, request};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use tokio::time::Instant;

use crate::backoff::pause_for_master;
use crate::cluster::{Replicas, Roster, Route, Share};
use crate::link::FromReply;
use crate::stored::Arrivals;
use crate::{Error, StoredMessage};

/// A read that a seek abandons stays on the broker for this long.
const WAIT: Duration = Duration::from_secs(10);
const MAX_MESSAGES: u32 = 4096;
const MAX_BYTES: u64 = 1 << 20;

/// Where all of a set's queues start.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    First,
    Last,
    Floors,
    Time(Timestamp),
    /// What `Last` was at that time, for a set that had no master then.
    EndAt(Timestamp),
}

impl Origin {
    /// A slave's end may lie before messages that are already acknowledged.
    fn needs_master(self) -> bool {
        matches!(self, Self::Last | Self::EndAt(_))
    }
}

/// An offset, with the epoch in which it was learnt, by which a broker tells whether it still holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    offset: u64,
    epoch: u64,
}

#[derive(Default)]
struct Queue {
    /// Where the next read starts.
    fetched: Position,
    /// After the last message that the user was given.
    taken: Position,
    committed: Option<Position>,
}

pub(super) enum Fetched {
    Run {
        messages: Arrivals,
        epoch: u64,
    },
    /// The error is taken when the user is told.
    Moved {
        queue: u32,
        to: u64,
        epoch: u64,
        error: Option<Error>,
    },
}

/// A topic on one set.
pub(super) struct Source {
    pub set: Arc<str>,
    replicas: Replicas,
    route: Arc<Route>,
    queues: u32,
    group_id: u64,
}

enum Answer {
    Place(wire::Offsets),
    Messages(wire::Messages, Bytes),
}

pub(super) struct Cursor {
    pub source: Arc<Source>,
    queues: BTreeMap<u32, Queue>,
    /// Where to go once the set answers. The positions mean nothing until then.
    unplaced: Option<Origin>,
    request: MaybeDone<BoxFuture<'static, Result<Answer, Error>>>,
    /// The broker serves the first queues of a read first, so they take turns.
    reads: usize,
}

impl Source {
    pub fn new(share: &Share, route: &Arc<Route>, group_id: u64) -> Arc<Self> {
        let (set, queues, replicas) =
            (share.set.clone(), share.queues, Replicas::new(share.clone()));
        Arc::new(Self { set, replicas, route: route.clone(), queues, group_id })
    }

    /// The offset of `origin` in each of the set's queues.
    pub async fn locate(&self, origin: Origin, deadline: Instant) -> Result<wire::Offsets, Error> {
        let (Share { link, roster, .. }, since) = (&self.replicas.share, Instant::now());
        loop {
            let Roster { epoch, has_master, .. } = *roster.borrow();
            let place = self.ask_for_place(origin, deadline).await?;
            // A former master answers as a slave does, and so does a new one before it serves.
            if !origin.needs_master() || place.epoch > epoch || place.epoch == epoch && has_master {
                return Ok(place);
            }
            let pause = pause_for_master(since.elapsed());
            if Instant::now() + pause >= deadline {
                let cause = format!("{} has no master that serves yet", link.server);
                return Err(link.context.timed_out(cause));
            }
            link.pause(pause).await;
        }
    }

    async fn ask<T: FromReply>(
        &self,
        origin: Origin,
        kind: request::Kind,
        deadline: Instant,
    ) -> Result<T, Error> {
        if !origin.needs_master() {
            return self.replicas.ask(self.route.version, kind, deadline).await;
        }
        self.replicas.share.link.ask(self.route.version, kind, deadline).await
    }

    async fn ask_for_place(
        &self,
        origin: Origin,
        deadline: Instant,
    ) -> Result<wire::Offsets, Error> {
        let topic_id = self.route.topic_id;
        let place =
            if let Origin::Time(Timestamp(time_ms)) | Origin::EndAt(Timestamp(time_ms)) = origin {
                let find = request::Kind::FindOffsets(wire::FindOffsets { topic_id, time_ms });
                self.ask(origin, find, deadline).await?
            } else {
                let get =
                    request::Kind::GetQueues(wire::GetQueues { topic_id, group_id: self.group_id });
                let wire::Queues { epoch, queues, .. } = self.ask(origin, get, deadline).await?;
                let offsets = queues.iter().map(|queue| match origin {
                    Origin::Last => queue.end,
                    Origin::Floors => queue.floor,
                    _ => queue.start,
                });
                wire::Offsets { epoch, offsets: offsets.collect() }
            };
        if place.offsets.len() < self.queues as usize {
            return Err(Error::Protocol("a broker knows fewer queues than the route".into()));
        }
        Ok(place)
    }

    /// Finds `origin` or else makes `read`, and goes on trying for as long as the set is away.
    async fn fetch(
        self: Arc<Self>,
        origin: Option<Origin>,
        read: wire::Read,
    ) -> Result<Answer, Error> {
        loop {
            let deadline = self.replicas.share.link.context.deadline() + WAIT;
            let answer = match origin {
                Some(origin) => self.locate(origin, deadline).await.map(Answer::Place),
                None => {
                    let read = request::Kind::Read(read.clone());
                    let answer = self.replicas.ask(self.route.version, read, deadline).await;
                    answer.map(|(messages, attachment)| Answer::Messages(messages, attachment))
                }
            };
            if !answer.as_ref().is_err_and(Error::is_transient) {
                return answer;
            }
        }
    }
}

impl Cursor {
    pub fn new(source: Arc<Source>, queues: &[u32], origin: Origin) -> Self {
        let queues = queues.iter().map(|&queue| (queue, Queue::default())).collect();
        Self { source, queues, unplaced: Some(origin), request: MaybeDone::Gone, reads: 0 }
    }

    pub fn reads(&self, set: &str, queue: u32) -> bool {
        *self.source.set == *set && self.queues.contains_key(&queue)
    }

    /// `place` is an answer of [`Source::locate`].
    pub fn move_to(&mut self, place: &wire::Offsets) {
        for (&number, queue) in &mut self.queues {
            let position = Position { offset: place.offsets[number as usize], epoch: place.epoch };
            (queue.fetched, queue.taken) = (position, position);
        }
        (self.unplaced, self.request) = (None, MaybeDone::Gone);
    }

    pub fn move_later(&mut self, origin: Origin) {
        (self.unplaced, self.request) = (Some(origin), MaybeDone::Gone);
    }

    /// Moves one queue. The caller drops what this cursor had fetched, which is then read again.
    pub async fn seek_queue(
        &mut self,
        number: u32,
        offset: u64,
        deadline: Instant,
    ) -> Result<(), Error> {
        // Even a cursor that has its place asks, to learn the epoch that the offset belongs to.
        let place = self.source.locate(self.unplaced.unwrap_or(Origin::First), deadline).await?;
        if self.unplaced.is_some() {
            self.move_to(&place);
        }
        self.queue(number)?.taken = Position { offset, epoch: place.epoch };
        self.queues.values_mut().for_each(|queue| queue.fetched = queue.taken);
        self.request = MaybeDone::Gone;
        Ok(())
    }

    pub async fn commit(&mut self, deadline: Instant) -> Result<(), Error> {
        if self.unplaced.is_some() {
            return Ok(());
        }
        let mut by_epoch = BTreeMap::<u64, Vec<_>>::new();
        for (&number, Queue { taken, committed, .. }) in &self.queues {
            if taken.offset > 0 && *committed != Some(*taken) {
                let range = wire::OffsetRange { queue: number, start: 0, end: taken.offset };
                by_epoch.entry(taken.epoch).or_default().push(range);
            }
        }
        let Source { replicas, route, group_id, .. } = &*self.source;
        let link = &replicas.share.link;
        for (epoch, acked) in by_epoch {
            let (group_id, topic_id) = (*group_id, route.topic_id);
            let settle = wire::Settle { group_id, topic_id, epoch, acked, ..Default::default() };
            link.ask::<wire::Settled>(route.version, request::Kind::Settle(settle), deadline)
                .await?;
        }
        self.queues.values_mut().for_each(|queue| queue.committed = Some(queue.taken));
        Ok(())
    }

    /// Hands out the next item of something that this cursor fetched, and moves past it.
    pub fn take(&mut self, fetched: &mut Fetched) -> Option<Result<StoredMessage, Error>> {
        let (queue, position, item) = match fetched {
            Fetched::Run { messages, epoch } => {
                let (offset, item) = messages.next()?;
                (messages.queue(), Position { offset: offset + 1, epoch: *epoch }, item)
            }
            Fetched::Moved { queue, to, epoch, error } => {
                (*queue, Position { offset: *to, epoch: *epoch }, Err(error.take()?))
            }
        };
        self.queues.entry(queue).and_modify(|queue| queue.taken = position);
        Some(item)
    }

    /// Ready with at least one item, and with the next read already on its way.
    pub fn poll_fetch(&mut self, cx: &mut Context<'_>) -> Poll<Result<Vec<Fetched>, Error>> {
        loop {
            ready!(self.poll_request(cx));
            let answer = std::pin::Pin::new(&mut self.request).take_output();
            match answer.expect("the request was just seen to be done")? {
                Answer::Place(place) => self.move_to(&place),
                Answer::Messages(messages, attachment) => {
                    let fetched = self.accept(messages, attachment)?;
                    if !fetched.is_empty() {
                        _ = self.poll_request(cx);
                        return Poll::Ready(Ok(fetched));
                    }
                }
            }
        }
    }

    fn poll_request(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if matches!(self.request, MaybeDone::Gone) {
            let positions = self.queues.iter().map(|(&queue, Queue { fetched, .. })| {
                wire::Position { queue, offset: fetched.offset, epoch: fetched.epoch }
            });
            let mut positions: Vec<_> = positions.collect();
            positions.rotate_left(self.reads % self.queues.len());
            self.reads += 1;
            let read = wire::Read {
                topic_id: self.source.route.topic_id,
                positions,
                max_messages: MAX_MESSAGES,
                max_bytes: MAX_BYTES,
                wait_ms: WAIT.as_millis() as u32,
            };
            self.request = maybe_done(self.source.clone().fetch(self.unplaced, read).boxed());
        }
        self.request.poll_unpin(cx)
    }

    fn accept(&mut self, answer: wire::Messages, attachment: Bytes) -> Result<Vec<Fetched>, Error> {
        let (source, epoch) = (self.source.clone(), answer.epoch);
        let mut fetched = Vec::new();
        for wire::Moved { queue, offset: to } in answer.moved {
            let position = &mut self.queue(queue)?.fetched;
            let (broker, from) = (source.set.to_string(), position.offset);
            *position = Position { offset: to, epoch };
            let error = Some(Error::PositionMoved { broker, queue, from, to });
            fetched.push(Fetched::Moved { queue, to, epoch, error });
        }
        for messages in
            Arrivals::parse(&source.route.topic, &source.set, &answer.spans, attachment)?
        {
            self.queue(messages.queue())?.fetched =
                Position { offset: messages.offsets.end, epoch };
            fetched.push(Fetched::Run { messages, epoch });
        }
        Ok(fetched)
    }

    fn queue(&mut self, number: u32) -> Result<&mut Queue, Error> {
        let unasked = || Error::Protocol(format!("queue {number} was not asked for"));
        self.queues.get_mut(&number).ok_or_else(unasked)
    }
}
