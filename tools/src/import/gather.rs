//! Filling the spool with a broker's delayed messages, retries and dead letters.

use std::time::SystemTime;

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::limits::MAX_DELAY;
use apogeemq_protocol::names::{DEAD_PREFIX, RETRY_PREFIX};
use apogeemq_protocol::remoting::Record;
use apogeemq_protocol::remoting::properties::RETRY_TOPIC;

use super::delayed::{self, Delivered};
use super::leftovers::{Kind, Leftovers};
use super::marks::Marks;
use super::message::{self, property};
use super::meter::Meter;
use super::source::{Pulled, Scan};
use super::spool::{self, Destination, Role};
use super::state::State;
use super::survey::{Holdings, Survey};
use super::{Part, Rocketmq};
use crate::failure::Failure;

pub struct Gatherer<'a> {
    pub survey: &'a Survey<'a>,
    pub state: &'a State,
    pub flags: &'a Rocketmq,
    pub spool: spool::Writer,
    pub left: &'a mut Leftovers,
}

impl Gatherer<'_> {
    pub async fn gather(
        &mut self,
        it: &Holdings<'_>,
        delivered: &Delivered,
        marks: &Marks,
    ) -> Result<(), Failure> {
        let survey = self.survey;
        let failed = Vec::from_iter(marks.iter().filter_map(|(topic, queue, mut rest)| {
            if let Some(group) = survey.owner(topic, RETRY_PREFIX) {
                rest.start =
                    it.position(group, topic, queue).unwrap_or(0).clamp(rest.start, rest.end);
                return Some((Kind::Retries, group, topic, queue, rest));
            }
            Some((Kind::DeadLetters, survey.owner(topic, DEAD_PREFIX)?, topic, queue, rest))
        }));
        let stretches =
            delivered.stretches(marks).map(|it| it.2).chain(failed.iter().map(|it| it.4.clone()));
        let total = stretches.map(|it| it.end - it.start).fold(0, u64::saturating_add);
        let what = format!("that {} has delayed, or that have failed there", it.broker.name);
        let meter = Meter::start("Reading", total, &what);

        for (kind, group, topic, queue, rest) in failed {
            if !it.can_read(topic, queue) {
                let detail = format!("RocketMQ does not serve {topic}: see its `perm`");
                self.left.add_messages(kind, group, rest.end - rest.start, detail);
                continue;
            }
            let mut scan = Scan::new(it.broker, topic, queue, rest);
            while let Some(pulled) = scan.next().await? {
                meter.add(1);
                self.add(it, (topic, queue), 0, &pulled)?;
            }
        }
        let waiting = delayed::find_waiting(it, (delivered, marks), &meter, self.left).await?;
        for ((parking, queue), offsets) in waiting {
            let end = offsets.last().map_or(0, |last| last + 1);
            let mut scan = Scan::new(it.broker, parking, queue, 0..end);
            for offset in offsets {
                scan.skip_to(offset);
                let Some(pulled) = scan.next().await?.filter(|it| it.record.offset == offset)
                else {
                    let cause = format!("a delayed message has just expired on {}", it.broker);
                    return Err(Failure::new(cause).hint("run the same command again"));
                };
                if let Some(place) = delayed::destination(&pulled.record) {
                    self.add(it, place, delayed::due_ms(it, &pulled.record), &pulled)?;
                }
            }
        }
        Ok(())
    }

    /// Adds a record that is in, or waits for, that queue of the source's.
    fn add(
        &mut self,
        it: &Holdings<'_>,
        (holder, queue): (&str, u32),
        due_ms: u64,
        pulled: &Pulled<'_>,
    ) -> Result<(), Failure> {
        let (survey, record) = (self.survey, &pulled.record);
        let (part, kind, group) =
            match (survey.owner(holder, RETRY_PREFIX), survey.owner(holder, DEAD_PREFIX)) {
                (Some(group), _) => (Part::Retries, Kind::Retries, Some(group)),
                (_, Some(group)) => (Part::DeadLetters, Kind::DeadLetters, Some(group)),
                (None, None) => (Part::Delayed, Kind::DelayedMessages, None),
            };
        let topic = if group.is_some() { failed_in(survey, holder, record) } else { Some(holder) };
        let lanes = match topic {
            Some(topic) if survey.topics.contains(topic) => &self.state.lanes[topic][..],
            _ => &[],
        };
        let mut own = lanes.iter().filter(|lane| lane.broker == it.broker.name);
        // A consumer may send a message back to a broker that does not have its topic.
        let lane = own.find(|lane| group.is_some() || lane.source_queue == queue).or(lanes.first());
        let obstacle = match topic.zip(lane) {
            _ if self.flags.without.contains(&part) => "as --without asks",
            _ if !pulled.is_usable(it.broker, self.flags.force)? => "they fail their checksums",
            _ if due_ms > Timestamp::from(SystemTime::now() + MAX_DELAY).0 => {
                "they are due in more than 366 days"
            }
            None => "the topic that they came from is not imported",
            Some((topic, lane)) => {
                let role = match group {
                    None => Role::Delayed { queue: lane.queue },
                    Some(group) if part == Part::Retries => Role::Retry { group: group.into() },
                    Some(group) => Role::Dead { group: group.into() },
                };
                let to = Destination { topic: topic.into(), set: lane.set.clone(), role };
                return self.spool.push(to, due_ms, pulled.bytes);
            }
        };
        let id = message::id(record).to_string();
        self.left.add_message(kind, group.unwrap_or(holder), id, obstacle);
        Ok(())
    }
}

/// The topic that a retry or a dead letter in `holder` came from. If it does not say, and its group
/// has only one, it is that.
pub fn failed_in<'a>(survey: &'a Survey<'_>, holder: &str, record: &Record<'a>) -> Option<&'a str> {
    property(record, RETRY_TOPIC).filter(|topic| *topic != holder).or_else(|| {
        let group = survey.owner(holder, RETRY_PREFIX).or(survey.owner(holder, DEAD_PREFIX))?;
        let mut own = survey.subscriptions().filter(|it| it.0 == group).map(|it| it.1);
        own.next().filter(|_| own.next().is_none() && !survey.is_partial)
    })
}
