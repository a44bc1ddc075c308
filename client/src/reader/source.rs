//! Asking one broker set where a topic's queues stand, and for their messages.

use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::wire::{self, request};
use bytes::Bytes;
use tokio::time::Instant;

use crate::Error;
use crate::backoff::pause_for_master;
use crate::cluster::{Replicas, Route, Share};
use crate::link::FromReply;

/// A read that a seek abandons stays on the broker for this long.
pub(super) const WAIT: Duration = Duration::from_secs(10);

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
    /// A slave's end may lie before messages that are acknowledged, and its floors before commits
    /// that are confirmed.
    fn needs_master(self) -> bool {
        matches!(self, Self::Last | Self::EndAt(_) | Self::Floors)
    }
}

/// An offset in each of a set's queues.
pub(super) struct Place {
    pub offsets: Vec<u64>,
    pub epoch: u64,
    /// The group's, or zero without one.
    pub generation: u64,
}

/// A topic on one set.
pub(super) struct Source {
    pub set: Arc<str>,
    pub replicas: Replicas,
    pub route: Arc<Route>,
    queues: u32,
    pub group_id: u64,
}

pub(super) enum Answer {
    Place(Place),
    Messages(wire::Messages, Bytes),
}

impl Source {
    pub fn new(share: &Share, route: &Arc<Route>, group_id: u64) -> Arc<Self> {
        let (set, queues, replicas) =
            (share.set.clone(), share.queues, Replicas::new(share.clone()));
        Arc::new(Self { set, replicas, route: route.clone(), queues, group_id })
    }

    /// The offset of `origin` in each of the set's queues.
    pub async fn locate(&self, origin: Origin, deadline: Instant) -> Result<Place, Error> {
        let (Share { link, roster, .. }, since) = (&self.replicas.share, Instant::now());
        loop {
            let (place, may_be_behind) = self.ask_for_place(origin, deadline).await?;
            // A master that has been replaced may not know it yet.
            if !origin.needs_master() || !may_be_behind && place.epoch >= roster.borrow().epoch {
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

    /// Also says whether the broker that answered may be behind.
    async fn ask_for_place(
        &self,
        origin: Origin,
        deadline: Instant,
    ) -> Result<(Place, bool), Error> {
        let topic_id = self.route.topic_id;
        let get = request::Kind::GetQueues(wire::GetQueues { topic_id, group_id: self.group_id });
        let wire::Queues { epoch, queues, generation, may_be_behind } = match origin {
            Origin::Time(_) if self.group_id == 0 => wire::Queues::default(),
            _ => self.ask(origin, get, deadline).await?,
        };
        let place =
            if let Origin::Time(Timestamp(time_ms)) | Origin::EndAt(Timestamp(time_ms)) = origin {
                let find = request::Kind::FindOffsets(wire::FindOffsets { topic_id, time_ms });
                let wire::Offsets { epoch, offsets } = self.ask(origin, find, deadline).await?;
                Place { offsets, epoch, generation }
            } else {
                let offsets = queues.iter().map(|queue| match origin {
                    Origin::Last => queue.end,
                    Origin::Floors => queue.floor,
                    _ => queue.start,
                });
                Place { offsets: offsets.collect(), epoch, generation }
            };
        if place.offsets.len() < self.queues as usize {
            return Err(Error::Protocol("a broker knows fewer queues than the route".into()));
        }
        Ok((place, may_be_behind))
    }

    /// Finds `origin` or else makes `read`, and goes on trying for as long as the set is away.
    pub async fn fetch(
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
