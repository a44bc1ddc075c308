//! Where the source's queues start and end at one time.

use std::collections::BTreeMap;
use std::ops::Range;

use apogeemq_protocol::limits::MAX_QUEUES_PER_SET;
use apogeemq_protocol::names::{DEAD_PREFIX, RETRY_PREFIX};
use serde::{Deserialize, Serialize};

use super::survey::{Holdings, Survey};
use crate::failure::Failure;

/// Where messages with a delay level wait, in a queue for each level.
pub const LEVELS_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
/// Where those with a time wait.
pub const TIMERS_TOPIC: &str = "rmq_sys_wheel_timer";

/// Of one broker: by topic, the offsets that each queue holds.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Marks(BTreeMap<String, Vec<Range<u64>>>);

impl Marks {
    /// Of the imported topics.
    pub async fn of_topics(survey: &Survey<'_>, it: &Holdings<'_>) -> Result<Self, Failure> {
        let mut marks = Self::default();
        for (topic, config) in it.topics.iter().filter(|(name, _)| survey.topics.contains(*name)) {
            marks.add(it, topic, config.queues()).await?;
        }
        Ok(marks)
    }

    /// Also of the groups' own topics, and of those in which messages wait. These come last, so a
    /// delayed message that is within the marks of its queue is within theirs too.
    pub async fn of_everything(survey: &Survey<'_>, it: &Holdings<'_>) -> Result<Self, Failure> {
        let mut marks = Self::of_topics(survey, it).await?;
        for (topic, config) in &it.topics {
            if survey.owner(topic, RETRY_PREFIX).or(survey.owner(topic, DEAD_PREFIX)).is_some() {
                marks.add(it, topic, config.queues()).await?;
            }
        }
        marks.add(it, LEVELS_TOPIC, it.delay_levels.len() as u32).await?;
        marks.add(it, TIMERS_TOPIC, 1).await?;
        Ok(marks)
    }

    /// `None` if that queue was not looked at.
    pub fn get(&self, topic: &str, queue: u32) -> Option<Range<u64>> {
        self.0.get(topic)?.get(queue as usize).cloned()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u32, Range<u64>)> {
        self.0.iter().flat_map(|(topic, queues)| {
            (0..).zip(queues).map(move |(queue, bounds)| (&topic[..], queue, bounds.clone()))
        })
    }

    async fn add(&mut self, it: &Holdings<'_>, topic: &str, queues: u32) -> Result<(), Failure> {
        let mut bounds = Vec::new();
        for queue in 0..queues.min(MAX_QUEUES_PER_SET) {
            bounds.push(it.broker.bounds(topic, queue).await?);
        }
        self.0.insert(topic.into(), bounds);
        Ok(())
    }
}
