//! Reading queues with a cursor.

mod builder;
mod cursor;
mod source;

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use futures_util::future::{BoxFuture, join_all, try_join_all};
use futures_util::{FutureExt, Stream};
use tokio::time::Instant;

pub use builder::ReaderBuilder;

use self::cursor::{Cursor, Fetched};
use self::source::{Origin, Source};
use crate::cluster::Route;
use crate::{Client, Error, RefusalCode, StoredMessage};

/// Where [`Reader::seek`] goes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Seek {
    /// In every queue, to the oldest message that is still kept.
    First,
    /// In every queue, to after the newest message.
    Last,
    /// In every queue, to the first message stored at or after this time.
    Time(SystemTime),
    /// To an offset in one queue. The others stay where they are.
    Offset {
        /// The name of the broker set.
        broker: String,
        /// The queue's number on that set.
        queue: u32,
        /// The offset of the next message to read.
        offset: u64,
    },
}

/// A cursor over a topic's queues: a [`Stream`] of their messages, each queue's in order.
///
/// It takes no leases, so readers do not share work or affect each other. It outlasts broken
/// connections and restarts. After [`Error::PositionMoved`] or [`Error::Undecodable`] the stream goes
/// on. Any other error is its last item. It also ends when the client shuts down. Messages whose time
/// to live has ended are left out.
///
/// ```no_run
/// # use {apogeemq_client::{Client, Error, Seek}, std::time::{Duration, SystemTime}};
/// # async fn run(client: Client) -> Result<(), Error> {
/// let mut reader = client.reader("orders").open().await?;
/// reader.seek(Seek::Time(SystemTime::now() - Duration::from_secs(3600))).await?;
/// while let Some(message) = reader.try_next().await? {
///     println!("{} {:?}", message.id(), message.tag());
/// }
/// # Ok(()) }
/// ```
pub struct Reader {
    client: Client,
    route: Arc<Route>,
    /// Zero without a group.
    group_id: u64,
    chosen: Vec<(String, u32)>,
    cursors: Vec<Cursor>,
    /// Each with the index of its cursor. Answers are taken only when this is empty, which bounds it.
    fetched: VecDeque<(usize, Fetched)>,
    change: BoxFuture<'static, Result<Arc<Route>, Error>>,
    has_ended: bool,
}

impl Reader {
    /// Waits for the next message, for as long as that takes. Cancel safe.
    pub async fn next(&mut self) -> Option<Result<StoredMessage, Error>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }

    /// Like [`Self::next`], in the shape that suits `?`. Cancel safe.
    pub async fn try_next(&mut self) -> Result<Option<StoredMessage>, Error> {
        self.next().await.transpose()
    }

    /// Moves the reader. If this fails or is dropped, the reader stays where it was.
    pub async fn seek(&mut self, to: Seek) -> Result<(), Error> {
        let deadline = self.client.core.context.deadline();
        self.catch_up();
        let (broker, queue, offset) = match to {
            Seek::First => return self.place(Origin::First, deadline).await,
            Seek::Last => return self.place(Origin::Last, deadline).await,
            Seek::Time(time) => return self.place(Origin::Time(time.into()), deadline).await,
            Seek::Offset { broker, queue, offset } => (broker, queue, offset),
        };
        let Some(index) = self.cursors.iter().position(|cursor| cursor.reads(&broker, queue))
        else {
            return Err(Error::invalid(format!("the reader has no queue {queue} on {broker:?}")));
        };
        self.cursors[index].seek_queue(queue, offset, deadline).await?;
        self.fetched.retain(|(cursor, _)| *cursor != index);
        Ok(())
    }

    /// The offset at which the reader goes on in that queue, unless it does not read the queue or
    /// has yet to find its place there. It moves past expired messages while the stream is polled.
    pub fn position(&self, broker: &str, queue: u32) -> Option<u64> {
        self.cursors.iter().find(|cursor| cursor.reads(broker, queue))?.position(queue)
    }

    /// Acks, for the reader's group, everything before the reader's position in each of its queues.
    /// A floor never moves back. If this fails or is dropped, some queues may have been committed.
    ///
    /// A commit never undoes a reset of the group. It fails with [`RefusalCode::Reset`] instead, and
    /// the reader goes on from the group's new floors.
    pub async fn commit(&mut self) -> Result<(), Error> {
        if self.group_id == 0 {
            return Err(Error::invalid("a reader without a group cannot commit"));
        }
        let deadline = self.client.core.context.deadline();
        self.catch_up();
        // A set that has been removed has taken its queues with it.
        let is_there = |set| self.route.shares.iter().any(|share| share.set == set);
        let cursors = self.cursors.iter_mut().filter(|cursor| is_there(cursor.source.set.clone()));
        let commits = cursors.map(|cursor| cursor.commit(deadline));
        let results = join_all(commits).await;
        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        if let Some(reset) = errors.find(|error| error.refusal_code() == Some(RefusalCode::Reset)) {
            // Every set, since one with nothing to commit has not been asked.
            self.cursors.iter_mut().for_each(Cursor::follow_reset);
            self.fetched.clear();
            return Err(reset.clone());
        }
        results.into_iter().collect()
    }

    /// Moves every cursor, or none. One whose set is down finds its place later.
    async fn place(&mut self, origin: Origin, deadline: Instant) -> Result<(), Error> {
        let (core, route) = (self.client.core.clone(), self.route.clone());
        let shares = &route.shares;
        let sources: Vec<_> = self.cursors.iter().map(|cursor| cursor.source.clone()).collect();
        let now = core.context.wall_time();
        let places = sources.iter().map(|source| async move {
            if shares.iter().any(|share| share.set == source.set && share.has_master) {
                source.locate(origin, deadline).await.map(Some)
            } else {
                Ok(None)
            }
        });
        let places = try_join_all(places).await?;
        for (cursor, place) in self.cursors.iter_mut().zip(places) {
            match (place, origin) {
                (Some(place), _) => cursor.move_to(&place),
                // Its end when it returns may lie past messages that were sent after this call.
                (None, Origin::Last) => cursor.move_later(Origin::EndAt(now)),
                (None, origin) => cursor.move_later(origin),
            }
        }
        self.fetched.clear();
        Ok(())
    }

    /// Takes in the latest route, whether or not the stream has been polled since it came.
    fn catch_up(&mut self) {
        let latest = self.client.core.routes.watch(&self.route.topic).borrow().route.clone();
        if let Some(latest) = latest.filter(|latest| latest.topic_id == self.route.topic_id) {
            self.route = latest;
        }
        self.add_cursors();
    }

    /// Adds a cursor for the wanted queues of each set that have none. Those that are added to a
    /// live topic are read from their start, wherever the reader began.
    fn add_cursors(&mut self) {
        for share in &self.route.shares {
            let is_chosen = |queue: &u32| {
                self.chosen.is_empty()
                    || self.chosen.iter().any(|(set, n)| **set == *share.set && n == queue)
            };
            let is_new = |&queue: &u32| !self.cursors.iter().any(|c| c.reads(&share.set, queue));
            let queues: Vec<_> = (0..share.queues).filter(is_chosen).filter(is_new).collect();
            if !queues.is_empty() {
                let source = Source::new(share, &self.route, self.group_id);
                let origin = if self.group_id == 0 { Origin::First } else { Origin::Floors };
                self.cursors.push(Cursor::new(source, &queues, origin));
            }
        }
    }

    fn take_fetched(&mut self) -> Option<Result<StoredMessage, Error>> {
        loop {
            let (cursor, fetched) = self.fetched.front_mut()?;
            let cursor = *cursor;
            // The broker is the judge, and makes it a dead letter if the reader has a group.
            if fetched.may_have_expired() {
                self.cursors[cursor].read_again();
                self.fetched.retain(|(other, _)| *other != cursor);
                continue;
            }
            if let Some(item) = self.cursors[cursor].take(fetched) {
                return Some(item);
            }
            self.fetched.pop_front();
        }
    }

    /// Ready once something has been fetched.
    fn poll_fetch(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while let Poll::Ready(route) = self.change.poll_unpin(cx) {
            self.route = route?;
            self.change = next_change(&self.client, &self.route);
            self.add_cursors();
        }
        for (index, cursor) in self.cursors.iter_mut().enumerate() {
            if let Poll::Ready(fetched) = cursor.poll_fetch(cx) {
                self.fetched.extend(fetched?.into_iter().map(|fetched| (index, fetched)));
            }
        }
        if self.fetched.is_empty() { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

/// The next route of the same topic, or why there will be none.
fn next_change(
    client: &Client,
    seen: &Arc<Route>,
) -> BoxFuture<'static, Result<Arc<Route>, Error>> {
    let (mut watch, seen) = (client.core.routes.watch(&seen.topic), seen.clone());
    let closing = client.core.closing.clone();
    Box::pin(async move {
        let changed =
            watch.wait_for(|now| !now.route.as_ref().is_some_and(|r| Arc::ptr_eq(r, &seen)));
        let known = closing.run_until_cancelled(changed).await.and_then(Result::ok);
        let route = known.ok_or(Error::Closed)?.route.clone();
        route
            .filter(|r| r.topic_id == seen.topic_id)
            .ok_or_else(|| Error::topic_deleted(&seen.topic))
    })
}

impl Stream for Reader {
    type Item = Result<StoredMessage, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // Without this, a loop over what was fetched keeps the link from writing the next read.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        while !self.has_ended {
            if let Some(item) = self.take_fetched() {
                budget.made_progress();
                return Poll::Ready(Some(item));
            }
            if let Err(error) = ready!(self.poll_fetch(cx)) {
                self.has_ended = true;
                if error.refusal_code() == Some(RefusalCode::UnknownTopic) {
                    self.client.core.routes.doubt(&self.route.topic);
                }
                if !matches!(error, Error::Closed) {
                    return Poll::Ready(Some(Err(error)));
                }
            }
        }
        Poll::Ready(None)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("topic", &self.route.topic).finish_non_exhaustive()
    }
}
