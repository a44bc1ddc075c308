//! Deleting the topics and groups that have been used and are no longer.
//!
//! Only masters know of consumers and of temporary groups. Each reports when it has had none for a
//! while, and when it has one again. The report that makes all sets agree deletes. A master's word
//! ends with its epoch, so a set that is down keeps everything of which it has a part.

use apogeemq_protocol::wire::{Group, Subscription, Tenancy, Topic, Usage, Vacancy};

use super::{Catalog, Change, Plan, UsageReport};

/// What it changes in `topic` that a group has this subscription to it.
pub(super) fn occupy(topic: &Topic, subscription: &Subscription) -> Option<Change> {
    if !(deletes_itself(topic) && holds(subscription)) {
        return None;
    }
    let mut tenancy = topic.tenancy.clone().unwrap_or_default();
    tenancy.vacancies.clear();
    tenancy.revision += 1;
    Some(Change::Topic(Topic { tenancy: Some(tenancy), ..topic.clone() }.into()))
}

impl Catalog {
    pub(super) fn note_usage(&self, report: &UsageReport) -> Plan {
        let UsageReport { process, usage } = report;
        let (set, name) = (&process.set, &usage.name);
        let group = self.group(name).filter(|group| group.id == usage.id);
        match (self.topic(name).filter(|topic| topic.id == usage.id), group) {
            _ if !self.is_master(process) || !self.is_ruling(set, usage.epoch) => Ok(Vec::new()),
            (Some(topic), _) => self.note_topic_usage(topic, set, usage),
            (_, Some(group)) => self.note_group_usage(group, set, usage),
            (None, None) => Ok(Vec::new()),
        }
    }

    /// Whether a group has a binding to `topic`, or takes all of it.
    pub(super) fn is_held(&self, topic: &Topic) -> bool {
        self.subscribers(topic.id).filter_map(|group| group.subscription(topic.id)).any(holds)
    }

    fn note_topic_usage(&self, topic: &Topic, set: &str, usage: &Usage) -> Plan {
        let is_outdated = usage.vacant_at.is_some() && self.is_held(topic);
        if !deletes_itself(topic) || is_outdated {
            return Ok(Vec::new());
        }
        match self.weigh(&topic.tenancy, topic, set, usage) {
            Finding::Same => Ok(Vec::new()),
            Finding::Unused => self.delete_topic(&topic.name),
            Finding::Changed(new) => {
                Ok(vec![Change::Topic(Topic { tenancy: Some(new), ..topic.clone() }.into())])
            }
        }
    }

    fn note_group_usage(&self, group: &Group, set: &str, usage: &Usage) -> Plan {
        let deletes_itself = group.settings.as_ref().is_some_and(|it| it.auto_delete);
        // No master can tell whether a group without a topic has a consumer.
        if usage.vacant_at.is_some() && group.subscriptions.is_empty() {
            return Ok(Vec::new());
        }
        // Its retry topic is on every set where it can have a consumer.
        let Some(retries) = self.topics_of(&group.name).next().filter(|_| deletes_itself) else {
            return Ok(Vec::new());
        };
        match self.weigh(&group.tenancy, retries, set, usage) {
            Finding::Same => Ok(Vec::new()),
            Finding::Unused => self.delete_group(&group.name),
            Finding::Changed(new) => {
                Ok(vec![Change::Group(Group { tenancy: Some(new), ..group.clone() }.into())])
            }
        }
    }

    /// What follows from the report of `set`, where the sets of `spread` have a say.
    fn weigh(&self, old: &Option<Tenancy>, spread: &Topic, set: &str, usage: &Usage) -> Finding {
        let sets = || spread.shares.iter().map(|share| &share.set);
        let has = |tenancy: &Tenancy, set: &str| tenancy.vacancies.iter().any(|it| it.set == set);
        let mut new = old.clone().unwrap_or_default();
        // Dropping them also tells the other masters that they need not repeat their reports.
        new.vacancies.retain(|it| self.is_ruling(&it.set, it.epoch));
        let was_vacant = has(&new, set);
        match usage.vacant_at {
            _ if sets().all(|known| known != set) => return Finding::Same,
            Some(revision) if revision != new.revision => return Finding::Same,
            Some(_) => {
                let vacancy = Vacancy { set: set.into(), epoch: usage.epoch };
                new.vacancies.extend((!was_vacant).then_some(vacancy));
                if sets().all(|known| has(&new, known)) {
                    return Finding::Unused;
                }
            }
            None => {
                new.vacancies.retain(|it| it.set != set);
                new.revision += u64::from(was_vacant);
            }
        }
        if old.as_ref() == Some(&new) { Finding::Same } else { Finding::Changed(new) }
    }

    /// Whether `set` has a live master, and in this epoch.
    fn is_ruling(&self, set: &str, epoch: u64) -> bool {
        self.sets.get(set).is_some_and(|it| it.view.master.is_some() && it.view.epoch == epoch)
    }
}

enum Finding {
    Same,
    Changed(Tenancy),
    Unused,
}

fn deletes_itself(topic: &Topic) -> bool {
    topic.settings.is_some_and(|settings| settings.auto_delete)
}

fn holds(subscription: &Subscription) -> bool {
    !subscription.bound || !subscription.bindings.is_empty()
}
