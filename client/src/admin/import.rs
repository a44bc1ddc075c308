//! Filling a topic that is not in use yet with what another system holds.
//!
//! It is for `apogee`, and no part of the API: it takes messages in the batch format.

use std::fmt;
use std::time::SystemTime;

use apogeemq_protocol::batch::{Batch, Run};
use apogeemq_protocol::limits::MAX_RUNS_PER_BATCH;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, request, send_back, target};
use apogeemq_protocol::{MessageId, Timestamp};
use bytes::Bytes;

use super::listing::Stretch;
use super::site::Site;
use super::topics::describe_queues;
use super::{Admin, QueueInfo, not_subscribed};
use crate::link::FromReply;
use crate::{Error, RefusalCode};

/// Stores messages that already have their ids and attributes, in one topic on one set.
///
/// What a queue holds says how far an import has come, so one that was interrupted can go on with
/// no duplicate and no gap. Nobody else may use the topic meanwhile. Messages are given as the
/// [`Run`]s of `apogeemq-protocol`.
#[derive(Clone)]
pub struct Importer {
    admin: Admin,
    site: Site,
    import: u32,
}

/// Adds to one queue. After an error, count the queue again and begin a new one.
#[derive(Debug)]
pub struct Appender {
    importer: Importer,
    queue: u32,
    began_at: u64,
    next: u64,
}

/// Adds to what one group has failed of the topic.
#[derive(Debug)]
pub struct FailureImporter {
    importer: Importer,
    group: wire::Group,
    retry_queue: u32,
}

/// What becomes of messages that a group has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failed {
    /// They are retried at this time, or at once.
    Retry(Option<SystemTime>),
    /// They are dead letters.
    Dead,
}

impl Admin {
    /// Begins to fill `topic` on `set`. Give `import` the same random number whenever the same
    /// import goes on, so that the set can tell a late request of an earlier process from a new one.
    #[doc(hidden)]
    pub async fn importer(&self, topic: &str, set: &str, import: u32) -> Result<Importer, Error> {
        let site = self.sites(topic).await?.into_iter().find(|site| *site.share.set == *set);
        let absent = || Error::invalid(format!("the topic {topic:?} has no queues on {set:?}"));
        Ok(Importer { admin: self.clone(), site: site.ok_or_else(absent)?, import })
    }

    /// Subscribes as RocketMQ's clients do, so that such members set the filter. Returns the group's id.
    async fn subscribe_open(&self, group: &str, topic: &str) -> Result<u64, Error> {
        NameKind::Group.check(group)?;
        NameKind::Topic.check(topic)?;
        let subscribe = request::Kind::Subscribe(wire::Subscribe {
            group: group.into(),
            topic: topic.into(),
            start: wire::Start::Open.into(),
            any_filter: true,
            ..wire::Subscribe::default()
        });
        let answer: wire::Subscribed = self.nameservers().ask(subscribe, self.deadline()).await?;
        self.nameservers().saw_version(answer.route.map_or(0, |route| route.catalog_version));
        Ok(answer.group_id)
    }
}

impl Importer {
    /// The size up to which several messages may be given in one call. One message may be larger.
    pub fn batch_bytes(&self) -> usize {
        (self.site.route.max_frame_bytes / 4).min(1 << 20)
    }

    /// What each queue has committed, in the order of their numbers.
    pub async fn queues(&self) -> Result<Vec<QueueInfo>, Error> {
        self.queues_of(self.site.route.topic_id).await
    }

    /// The id of the message at `offset`, if the queue holds that and it can be decoded.
    pub async fn id_at(&self, queue: u32, offset: u64) -> Result<Option<MessageId>, Error> {
        let range = wire::OffsetRange { queue, start: offset, end: offset.saturating_add(1) };
        let page = Stretch { range, epoch: 0 }.read(&self.site, 1).await?;
        Ok(page.and_then(|page| page.into_messages().next()?.ok()).map(|message| message.id()))
    }

    /// For a queue whose end and pending messages, as [`Self::queues`] gave them, add up to `held`.
    pub fn appender(&self, queue: u32, held: u64) -> Appender {
        Appender { importer: self.clone(), queue, began_at: held, next: held }
    }

    /// Subscribes `group` if need be, and has it go on at these queues and offsets. When it returns,
    /// the set has committed everything that it took before.
    pub async fn place_group(&self, group: &str, offsets: &[(u32, u64)]) -> Result<(), Error> {
        let group_id = self.admin.subscribe_open(group, &self.site.route.topic).await?;
        let position = |&(queue, offset)| wire::Position { queue, offset, epoch: 0 };
        let (topic_id, positions) = (self.site.route.topic_id, offsets.iter().map(position));
        let reset = wire::ResetGroup {
            group_id,
            topic_id,
            positions: positions.collect(),
            drop_retries: false,
        };
        self.ask::<wire::Done>(request::Kind::ResetGroup(reset), Vec::new()).await.map(drop)
    }

    /// For a group that subscribes to the topic.
    pub async fn failures(&self, group: &str) -> Result<FailureImporter, Error> {
        let (group, route) = (self.admin.named_group(group).await?, &self.site.route);
        let subscription = group.subscriptions.iter().find(|it| it.topic_id == route.topic_id);
        let retry_queue =
            subscription.ok_or_else(|| not_subscribed(&group.name, &route.topic))?.retry_queue;
        Ok(FailureImporter { importer: self.clone(), group, retry_queue })
    }

    async fn queues_of(&self, topic_id: u64) -> Result<Vec<QueueInfo>, Error> {
        let get = request::Kind::GetQueues(wire::GetQueues { topic_id, group_id: 0 });
        Ok(describe_queues(&self.site.share.set, &self.ask(get, Vec::new()).await?).collect())
    }

    /// For a request that is harmless to repeat.
    async fn ask<T: FromReply>(&self, kind: request::Kind, batch: Vec<Bytes>) -> Result<T, Error> {
        let (link, deadline) = (&self.site.share.link, self.admin.deadline());
        link.ask_with(self.catalog_version(), (kind, batch), deadline, |_| ()).await
    }

    fn catalog_version(&self) -> u64 {
        self.admin.nameservers().version().max(self.site.route.version)
    }
}

impl Appender {
    /// Stores all of 1 to 4,096 runs or none. One with a time is pending until then, and those
    /// without come before any with one.
    ///
    /// If the queue holds more or less than was thought, the error is a [`RefusalCode::Conflict`] or
    /// [transient](Error::is_transient). A shortfall of copies is [`RefusalCode::Unavailable`].
    pub async fn append(&mut self, runs: &[(Run, Option<SystemTime>)]) -> Result<(), Error> {
        if !(1..=MAX_RUNS_PER_BATCH).contains(&runs.len()) {
            return Err(Error::invalid(format!("a batch has 1 to 4096 runs, not {}", runs.len())));
        }
        let Self { importer, queue, began_at, next } = self;
        let (topic_id, set) = (importer.site.route.topic_id, &importer.site.share.set);
        let targets = runs.iter().map(|(_, due)| wire::Target {
            topic_id,
            queue: *queue,
            delay: due.map(|due| target::Delay::DeliverAtMs(Timestamp::from(due).0)),
            half: false,
        });
        // Messages are numbered by their place, so the set takes a batch only where it belongs.
        let producer =
            [&importer.import.to_le_bytes()[..], &queue.to_le_bytes(), &topic_id.to_le_bytes()];
        let numbering =
            wire::Numbering { producer: producer.concat(), first: *next, settled_below: *began_at };
        let send =
            wire::Send { targets: targets.collect(), numbering: Some(numbering), mandatory: false };
        let batch = Batch::encode(runs.iter().map(|(run, _)| run));
        let sent: wire::Sent = importer.ask(request::Kind::Send(send), batch).await?;
        if runs[0].1.is_none() && sent.offsets.first() != Some(next) {
            let reason = format!("somebody else sends to queue {queue} on {set}");
            return Err(Error::Refused { code: RefusalCode::Conflict, reason });
        }
        if sent.status() != wire::SendStatus::SendOk {
            let status = sent.status().as_str_name().trim_start_matches("SEND_STATUS_");
            let reason = format!("{set} has stored messages with the shortfall {status}");
            return Err(Error::Refused { code: RefusalCode::Unavailable, reason });
        }
        *next += runs.iter().map(|(run, _)| u64::from(run.count())).sum::<u64>();
        Ok(())
    }
}

impl FailureImporter {
    /// How many retries, or else dead letters, the set has ever committed.
    pub async fn count(&self, dead: bool) -> Result<u64, Error> {
        let topic_id = if dead { self.group.dead_topic_id } else { self.group.retry_topic_id };
        let queues = self.importer.queues_of(topic_id).await?;
        Ok(queues.get(self.retry_queue as usize).map_or(0, |queue| queue.end + queue.pending))
    }

    /// Stores all of `run`, which has up to 2,048 messages, or nothing. `attempts` says how often each message has failed.
    ///
    /// It is tried once. After an error, [`Self::count`] shows whether it took effect.
    pub async fn add(
        &self,
        run: &Run,
        attempts: Vec<u32>,
        reason: &str,
        fate: Failed,
    ) -> Result<(), Error> {
        let Importer { admin, site, .. } = &self.importer;
        let kind = request::Kind::SendBack(wire::SendBack {
            group_id: self.group.id,
            topic_id: site.route.topic_id,
            topic: site.route.topic.to_string(),
            attempts,
            reason: reason.into(),
            fate: match fate {
                Failed::Retry(due) => {
                    due.map(|it| send_back::Fate::RetryAtMs(Timestamp::from(it).0))
                }
                Failed::Dead => Some(send_back::Fate::Dead(true)),
            },
        });
        let (version, request) =
            (self.importer.catalog_version(), (kind, Batch::encode([run].into_iter())));
        site.share
            .link
            .call_with::<wire::Sent>(None, version, request, admin.deadline())
            .await
            .map(drop)
    }
}

impl fmt::Debug for Importer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Importer")
            .field("topic", &self.site.route.topic)
            .field("set", &self.site.share.set)
            .finish_non_exhaustive()
    }
}
