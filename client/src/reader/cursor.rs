//! A reader's positions in some queues of one broker set, and the read that is in flight there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::names::{DEAD_PREFIX, RETRY_PREFIX};
use apogeemq_protocol::wire::{self, request};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use tokio::time::Instant;

use super::source::{Answer, Origin, Place, Source, WAIT};
use crate::stored::Arrivals;
use crate::{Error, StoredMessage};

const MAX_MESSAGES: u32 = 4096;
const MAX_BYTES: u64 = 1 << 20;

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
        /// The broker's clock in its answer, and a time before that answer.
        clock: (Timestamp, Instant),
    },
    /// The error, if there is one, is taken when the user is told.
    Moved { queue: u32, to: u64, epoch: u64, error: Option<Error> },
}

impl Fetched {
    /// An answer may lie unseen for long, so this counts from the question and errs towards yes.
    pub fn may_have_expired(&mut self) -> bool {
        let Self::Run { messages, clock: (answered_at, asked_at), .. } = self else { return false };
        messages.is_next_expired(|| answered_at.plus(asked_at.elapsed()))
    }
}

pub(super) struct Cursor {
    pub source: Arc<Source>,
    queues: BTreeMap<u32, Queue>,
    /// Where to go once the set answers. The positions mean nothing until then.
    unplaced: Option<Origin>,
    /// The group's when the cursor was first placed. A seek keeps it, or a commit could undo a reset
    /// that the user has not been told of.
    generation: Option<u64>,
    request: MaybeDone<BoxFuture<'static, Result<Answer, Error>>>,
    asked_at: Instant,
    /// Off for one answer after [`Self::read_again`], or abandoned reads could pile up at the broker.
    reads_ahead: bool,
    /// The broker serves the first queues of a read first, so they take turns.
    reads: usize,
}

impl Cursor {
    pub fn new(source: Arc<Source>, queues: &[u32], origin: Origin) -> Self {
        let queues = queues.iter().map(|&queue| (queue, Queue::default())).collect();
        let (unplaced, request) = (Some(origin), MaybeDone::Gone);
        Self {
            source,
            queues,
            unplaced,
            generation: None,
            request,
            asked_at: Instant::now(),
            reads_ahead: true,
            reads: 0,
        }
    }

    pub fn reads(&self, set: &str, queue: u32) -> bool {
        *self.source.set == *set && self.queues.contains_key(&queue)
    }

    pub fn position(&self, queue: u32) -> Option<u64> {
        self.queues.get(&queue).filter(|_| self.unplaced.is_none()).map(|queue| queue.taken.offset)
    }

    pub fn move_to(&mut self, place: &Place) {
        self.generation.get_or_insert(place.generation);
        for (&number, queue) in &mut self.queues {
            let position = Position { offset: place.offsets[number as usize], epoch: place.epoch };
            (queue.fetched, queue.taken) = (position, position);
        }
        (self.unplaced, self.request) = (None, MaybeDone::Gone);
    }

    pub fn move_later(&mut self, origin: Origin) {
        (self.unplaced, self.request) = (Some(origin), MaybeDone::Gone);
    }

    /// Goes on from the group's floors. The caller drops what this cursor had fetched.
    pub fn follow_reset(&mut self) {
        self.generation = None;
        self.queues.values_mut().for_each(|queue| queue.committed = None);
        self.move_later(Origin::Floors);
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
        self.read_again();
        Ok(())
    }

    /// Goes back to what the user was given. The caller drops what this cursor had fetched.
    pub fn read_again(&mut self) {
        self.queues.values_mut().for_each(|queue| queue.fetched = queue.taken);
        (self.request, self.reads_ahead) = (MaybeDone::Gone, false);
    }

    pub async fn commit(&mut self, deadline: Instant) -> Result<(), Error> {
        let (None, Some(generation)) = (self.unplaced, self.generation) else { return Ok(()) };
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
            let settle =
                wire::Settle { group_id, topic_id, epoch, acked, generation, ..Default::default() };
            link.ask::<wire::Settled>(route.version, request::Kind::Settle(settle), deadline)
                .await?;
        }
        self.queues.values_mut().for_each(|queue| queue.committed = Some(queue.taken));
        Ok(())
    }

    /// Hands out the next item of something that this cursor fetched, and moves past it.
    pub fn take(&mut self, fetched: &mut Fetched) -> Option<Result<StoredMessage, Error>> {
        let (queue, position, item) = match fetched {
            Fetched::Run { messages, epoch, .. } => {
                let (offset, item) = messages.next()?;
                (messages.queue(), Position { offset: offset + 1, epoch: *epoch }, Some(item))
            }
            Fetched::Moved { queue, to, epoch, error } => {
                (*queue, Position { offset: *to, epoch: *epoch }, error.take().map(Err))
            }
        };
        self.queues.entry(queue).and_modify(|queue| queue.taken = position);
        item
    }

    /// Ready with at least one item, and as a rule with the next read already on its way.
    pub fn poll_fetch(&mut self, cx: &mut Context<'_>) -> Poll<Result<Vec<Fetched>, Error>> {
        loop {
            ready!(self.poll_request(cx));
            let answer = std::pin::Pin::new(&mut self.request).take_output();
            match answer.expect("the request was just seen to be done")? {
                Answer::Place(place) => self.move_to(&place),
                Answer::Messages(messages, attachment) => {
                    let fetched = self.accept(messages, attachment)?;
                    if !fetched.is_empty() {
                        if std::mem::replace(&mut self.reads_ahead, true) {
                            _ = self.poll_request(cx);
                        }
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
            (self.reads, self.asked_at) = (self.reads + 1, Instant::now());
            let read = wire::Read {
                topic_id: self.source.route.topic_id,
                positions,
                max_messages: MAX_MESSAGES,
                max_bytes: MAX_BYTES,
                wait_ms: WAIT.as_millis() as u32,
                group_id: self.source.group_id,
                with_expired: false,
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
            // A gap in a group's own topic is what has been acked, replayed or purged, and no loss.
            let has_gaps =
                [DEAD_PREFIX, RETRY_PREFIX].iter().any(|p| source.route.topic.starts_with(p));
            let is_gap = has_gaps && to > from;
            let error = (!is_gap).then_some(Error::PositionMoved { broker, queue, from, to });
            fetched.push(Fetched::Moved { queue, to, epoch, error });
        }
        for wire::Moved { queue, offset: to } in answer.skipped {
            self.queue(queue)?.fetched = Position { offset: to, epoch };
            fetched.push(Fetched::Moved { queue, to, epoch, error: None });
        }
        for messages in Arrivals::parse(
            &source.route.topic,
            &source.set,
            &answer.spans,
            answer.topic_ttl_ms,
            attachment,
        )? {
            self.queue(messages.queue())?.fetched =
                Position { offset: messages.offsets.end, epoch };
            let clock = (Timestamp(answer.now_ms), self.asked_at);
            fetched.push(Fetched::Run { messages, epoch, clock });
        }
        Ok(fetched)
    }

    fn queue(&mut self, number: u32) -> Result<&mut Queue, Error> {
        let unasked = || Error::Protocol(format!("queue {number} was not asked for"));
        self.queues.get_mut(&number).ok_or_else(unasked)
    }
}
