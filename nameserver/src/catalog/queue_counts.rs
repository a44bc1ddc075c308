//! How many queues each set has, for the limit that bounds its brokers' memory.
//!
//! A broker keeps a position in every queue of a topic for each group that subscribes to it. So a
//! queue counts once for itself and once for each of those.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogeemq_protocol::wire::{Group, Refusal, Topic};

use super::{Catalog, Change, over_limit};

/// Signed for differences, and so wide that no catalog overflows it.
type Count = i128;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct QueueCounts {
    by_topic_id: BTreeMap<u64, Usage>,
    by_set: BTreeMap<String, Count>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Usage {
    topic: Option<Arc<Topic>>,
    subscribers: Count,
}

impl Usage {
    fn add_to(&self, by_set: &mut BTreeMap<String, Count>, sign: Count) {
        for share in self.topic.iter().flat_map(|topic| &topic.shares) {
            let count = by_set.entry(share.set.clone()).or_default();
            *count += sign * Count::from(share.queues) * (1 + self.subscribers);
            if *count == 0 {
                by_set.remove(&share.set);
            }
        }
    }
}

impl QueueCounts {
    pub fn replace_topic(&mut self, id: u64, topic: Option<Arc<Topic>>) {
        self.change(id, |usage| usage.topic = topic);
    }

    pub fn replace_group(&mut self, old: Option<&Group>, new: Option<&Group>) {
        for (id, more) in subscription_changes(old, new) {
            self.change(id, |usage| usage.subscribers += more);
        }
    }

    fn change(&mut self, id: u64, change: impl FnOnce(&mut Usage)) {
        let usage = self.by_topic_id.entry(id).or_default();
        usage.add_to(&mut self.by_set, -1);
        change(usage);
        usage.add_to(&mut self.by_set, 1);
        if *usage == Usage::default() {
            self.by_topic_id.remove(&id);
        }
    }
}

/// Topics' ids, each with one subscriber more or less.
fn subscription_changes<'a>(
    old: Option<&'a Group>,
    new: Option<&'a Group>,
) -> impl Iterator<Item = (u64, Count)> {
    let [old, new] = [old, new].map(|group| group.map_or(&[][..], |it| &it.subscriptions));
    let kept = old.iter().zip(new).take_while(|(a, b)| a.topic_id == b.topic_id).count();
    let gone = old[kept..].iter().map(|it| (it.topic_id, -1));
    gone.chain(new[kept..].iter().map(|it| (it.topic_id, 1)))
}

impl Catalog {
    /// Refuses changes that would add queues to a set beyond `limit`, whichever command makes them.
    pub(super) fn check_queue_counts(&self, changes: &[Change], limit: u64) -> Result<(), Refusal> {
        let QueueCounts { by_topic_id, by_set } = &self.queue_counts;
        let before = |id: &u64| by_topic_id.get(id).cloned().unwrap_or_default();
        let (mut after, mut growth) = (BTreeMap::new(), BTreeMap::new());
        for change in changes.iter().filter(|_| limit > 0) {
            match change {
                Change::Topic(new) => {
                    after.entry(new.id).or_insert_with_key(before).topic = Some(new.clone());
                }
                Change::Group(new) => {
                    for (id, more) in subscription_changes(self.group(&new.name), Some(new)) {
                        after.entry(id).or_insert_with_key(before).subscribers += more;
                    }
                }
                _ => {}
            }
        }
        for (id, usage) in after {
            before(&id).add_to(&mut growth, -1);
            usage.add_to(&mut growth, 1);
        }
        for (set, more) in growth {
            let count = by_set.get(&set).unwrap_or(&0) + more;
            if more > 0 && count > limit.into() {
                return Err(over_limit(format_args!(
                    "this would make {count} queues on set {set:?} but the limit is {limit}, where \
                     each counts again for every group that subscribes to it; remove some topics \
                     or groups, or raise the nameservers' `max_queues`"
                )));
            }
        }
        Ok(())
    }
}
