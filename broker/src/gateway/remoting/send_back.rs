//! Failed messages on their way to a group's retry or dead-letter topic.

use apogeemq_node::Caller;
use apogeemq_protocol::batch::{Lifetime, Origin, Run, RunBuilder, Terms};
use apogeemq_protocol::names::{DEAD_PREFIX, RETRY_PREFIX};
use apogeemq_protocol::remoting::code::response;
use apogeemq_protocol::remoting::properties::{
    self, DELAY, ORIGIN_MESSAGE_ID, REAL_QID, REAL_TOPIC, RETRY_TOPIC,
};
use apogeemq_protocol::remoting::{
    Command, Failure, Timing, offset_message_id, own_property, push_amended,
};
use apogeemq_protocol::retries::RetryPolicy;
use apogeemq_protocol::wire::Group;
use apogeemq_protocol::{GroupId, Handle, TopicId};

use super::connection::Connection;
use super::dispatch::Answer;
use super::sends::{Header, stored_at};
use crate::core::{Delay, Destination, Operation, Outcome, SendBack};
use crate::state::queue_of;

/// The delay level of a first retry.
const FIRST_LEVEL: u32 = 3;
/// These clients do not say why.
const REASON: &str = "its consumer sent it back";

impl Connection<'_> {
    pub async fn send_back(&self, caller: &Caller, request: &Command) -> Answer {
        let (fields, directory) = (&request.fields, &self.gateway.directory);
        let (name, handle) = (fields.text("group")?, Handle(fields.number("offset")?));
        let (found, source) = self.locate(caller, handle).await?;
        if found.queue != queue_of(found.queue) {
            return Err(Failure::invalid("the message has not been delivered"));
        }
        let (entry, body) = found.run.first();
        let is_retry =
            directory.group(name).is_some_and(|it| it.entry.retry_topic_id == found.queue.topic.0);
        let first = Origin {
            topic: &source,
            queue: found.queue.number,
            offset: found.offset.0,
            ..Origin::default()
        };
        let earlier = entry.origin().filter(|_| is_retry).unwrap_or(first);
        let local = self.topic(caller, earlier.topic).await?;
        let group = self.subscriber(caller, name, (earlier.topic, local)).await?;

        let level = match fields.number_or("delayLevel", 0i32)? {
            _ if earlier.attempts
                >= most_retries(fields.number_or("maxReconsumeTimes", -1)?, &group.entry) =>
            {
                None
            }
            0 => Some(FIRST_LEVEL.saturating_add(earlier.attempts)),
            level => level.try_into().ok(),
        };
        let delay = level.and_then(|level| self.delay(Timing::Level(level)));
        let level = if let Some(Delay::Level(level)) = delay { level } else { 0 };
        let (mut first_id, level, queue) =
            (String::new(), level.to_string(), found.queue.number.to_string());
        offset_message_id(&mut first_id, self.store_host, handle.0);
        let first_id = own_property(&entry, ORIGIN_MESSAGE_ID).unwrap_or(&first_id);
        let mut amendments = vec![
            (RETRY_TOPIC, earlier.topic),
            (ORIGIN_MESSAGE_ID, first_id),
            (DELAY, &level),
            ("WAIT", "false"),
        ];
        if is_retry && delay.is_none() {
            amendments.extend([(REAL_TOPIC, &*source), (REAL_QID, &queue)]);
        }
        let mut amended = RunBuilder::default();
        push_amended(&mut amended, &entry, body, &amendments);
        let origin =
            Origin { attempts: earlier.attempts.saturating_add(1), reason: REASON, ..earlier };
        let settings = directory.topic_with(found.queue.topic).and_then(|it| it.entry.settings);
        let expiry = entry.terms().expiry(found.time, settings.map_or(0, |it| it.ttl_ms));
        let lifetime = expiry.filter(|_| delay.is_some()).map(Lifetime::Until);
        let send_back = SendBack {
            group: GroupId(group.entry.id),
            topic: local.id,
            run: with_origin(amended, &origin, lifetime),
            to: if delay.is_some() { Destination::Retry(delay) } else { Destination::Dead },
        };
        self.desk
            .ask(caller.principal(), group.since.max(local.since), Operation::SendBack(send_back))
            .await?;
        Ok(Command::success())
    }

    /// A send to a group's own topic, which is what a client falls back on, and how an orderly
    /// consumer gives a message up.
    pub async fn send_to_group(&self, caller: &Caller, request: &Command) -> Answer {
        let (header, directory) = (Header(request), &self.gateway.directory);
        let (topic, posted) = (header.topic()?, header.posted(self.client.address())?);
        let is_dead = topic.starts_with(DEAD_PREFIX);
        let name =
            topic.strip_prefix(if is_dead { DEAD_PREFIX } else { RETRY_PREFIX }).unwrap_or(topic);
        let timing =
            posted.check(&self.gateway.entrance.message_limits(), self.gateway.env.now())?;
        if header.is_batch() || timing == Timing::Half {
            return Err(Failure::new(
                response::MESSAGE_ILLEGAL,
                "a group's own topics take no batches and no transactions",
            ));
        }
        let unknown = || {
            Failure::new(
                response::GROUP_NOT_EXIST,
                format_args!("no group {name:?} subscribes to a topic of this set"),
            )
        };
        let group = directory.group(name).ok_or_else(unknown)?;
        let subscribed = group
            .entry
            .subscriptions
            .iter()
            .filter_map(|it| Some((it, directory.topic_with(TopicId(it.topic_id))?)));
        let (named, here) = (properties::get(posted.properties, RETRY_TOPIC), |name: &str| {
            self.local(name).is_some()
        });
        // The client chooses the set without regard to the topic, which need not be on this one.
        let (subscription, source) = subscribed
            .max_by_key(|(_, it)| (here(&it.entry.name), Some(&*it.entry.name) == named))
            .filter(|(_, it)| here(&it.entry.name))
            .ok_or_else(unknown)?;

        let attempts = header.number("reconsumeTimes", "j", 0i32)?.max(0) as u32;
        let most = header.number("maxReconsumeTimes", "l", -1)?;
        let to = if is_dead || attempts > most_retries(most, &group.entry) {
            Destination::Dead
        } else {
            Destination::RetryUnlessLocked(self.delay(timing))
        };
        let mut posting = RunBuilder::default();
        let id = posted.push(&mut posting, timing, || self.new_id());
        let origin = Origin {
            topic: named.filter(|it| it.len() < 256).unwrap_or(&source.entry.name),
            attempts,
            reason: REASON,
            ..Origin::default()
        };
        let send_back = SendBack {
            group: GroupId(group.entry.id),
            topic: TopicId(source.entry.id),
            run: with_origin(posting, &origin, None),
            to,
        };
        let version = group.since.max(source.since);
        let Outcome::Stored { offsets, epoch, sequence, .. } =
            self.desk.ask(caller.principal(), version, Operation::SendBack(send_back)).await?
        else {
            unreachable!("a copy is answered with where it is stored")
        };
        let mut message_id = String::new();
        offset_message_id(&mut message_id, self.store_host, Handle::new(sequence, epoch).0);
        Ok(stored_at(response::SUCCESS, message_id, subscription.retry_queue, offsets[0].0)
            .with("transactionId", id))
    }
}

/// The client's limit if it states one, and otherwise the group's.
fn most_retries(stated: i32, group: &Group) -> u32 {
    let own = || RetryPolicy::of(&group.settings.clone().unwrap_or_default()).max_retries;
    u32::try_from(stated).ok().or_else(own).unwrap_or(u32::MAX)
}

fn with_origin(single: RunBuilder, origin: &Origin<'_>, lifetime: Option<Lifetime>) -> Run {
    let (single, mut copy) = (single.finish().expect("it has a message"), RunBuilder::default());
    let (entry, body) = single.first();
    copy.push_copy_on(&Terms { lifetime, ..entry.terms() }, &entry, origin, body);
    copy.finish().expect("it has a message")
}
