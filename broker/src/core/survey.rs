//! The core's figures for a scrape.

use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::{GroupId, QueueId, QueueOffset, TopicId};

use super::{Core, Now, lag};
use crate::state::is_pending;

/// Sends wait while the core counts, so the work is bounded by queues and members too.
const MAX_COUNTED: usize = 50_000;

#[derive(Debug)]
pub(crate) struct Survey {
    pub uncommitted: u64,
    pub disk_wait: Duration,
    /// Unless the file system does not say.
    pub free_bytes: Option<u64>,
    pub reserve_bytes: u64,
    pub mastery: Option<Mastery>,
}

/// What only a serving master reports, so that a sum over a set counts everything once.
#[derive(Debug)]
pub(crate) struct Mastery {
    pub slaves: Vec<SlaveLag>,
    pub pending: u64,
    pub parked: u64,
    /// Those of the oldest groups, so that the choice does not change from scrape to scrape.
    pub backlogs: Arc<[Backlog]>,
    pub omitted: u64,
}

#[derive(Debug)]
pub(crate) struct SlaveLag {
    pub id: u32,
    pub connected: bool,
    pub in_sync: bool,
    pub records: u64,
    pub time: Duration,
}

/// What a group has not acked of a topic.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    pub group: String,
    pub topic: String,
    pub waiting: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub dead: u64,
    pub expired: u64,
    pub consumers: u64,
    pub first_waiting: Vec<(QueueId, QueueOffset)>,
}

impl Core {
    pub fn survey(&self, now: Now, max_subscriptions: usize) -> Survey {
        let mastery = self.serving_master().map(|master| {
            let pins = &self.state.pins;
            let pending = pins.queues().filter(|&id| is_pending(id)).map(|id| pins.count(id));
            let (backlogs, omitted) = self.backlogs(now, max_subscriptions);
            let slaves = master.lags(now.instant, &self.journal);
            let parked = &self.state.transactions.parked;
            let parked = parked.queues().map(|lane| parked.count(lane)).sum();
            Mastery { slaves, pending: pending.sum(), parked, backlogs, omitted }
        });
        let (free_bytes, reserve_bytes) = self.disk.levels();
        Survey {
            uncommitted: self.journal.end().0.saturating_sub(self.journal.committed().0),
            disk_wait: self.journal.stalled_for(now.instant),
            free_bytes,
            reserve_bytes,
            mastery,
        }
    }

    fn backlogs(&self, now: Now, max_subscriptions: usize) -> (Arc<[Backlog]>, u64) {
        let (mut backlogs, mut omitted, mut counted) = (Vec::new(), 0, 0);
        for (&id, group) in self.state.durable_groups() {
            for (&topic, subscription) in &group.subscriptions {
                let Some(queues) = self.state.topics.get(&topic).map(|it| it.queues.len()) else {
                    continue;
                };
                if backlogs.len() < max_subscriptions && counted < MAX_COUNTED {
                    counted += queues * subscription.members.len().max(1);
                    backlogs.push(self.backlog(now, id, topic));
                } else {
                    omitted += 1;
                }
            }
        }
        (backlogs.into(), omitted)
    }

    fn backlog(&self, now: Now, id: GroupId, topic: TopicId) -> Backlog {
        let (group, mut queues) = (&self.state.groups[&id], Vec::new());
        let subscription = (topic, &group.subscriptions[&topic]);
        let whole = lag::count_subscription(
            (&self.state, &self.leases),
            now.wall,
            (id, group),
            subscription,
            &mut queues,
        );
        let mut backlog = Backlog {
            group: group.name.clone(),
            topic: self.state.topics[&topic].name.clone(),
            in_flight: whole.in_flight,
            retrying: whole.retrying,
            dead: whole.dead,
            consumers: whole.members.values().filter(|member| member.connected).count() as u64,
            ..Backlog::default()
        };
        for row in queues {
            backlog.waiting += row.waiting;
            backlog.in_flight += row.in_flight;
            backlog.expired = backlog.expired.saturating_add(row.expired);
            backlog.first_waiting.extend(row.first_waiting.map(|offset| (row.queue, offset)));
        }
        backlog
    }
}
