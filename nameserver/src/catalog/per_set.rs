//! The changes that RocketMQ's tools make, which go to each set in turn.

use std::sync::Arc;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{
    PutShare, StockTerms, TopicShare, UpdateSet, WithdrawGroup, WithdrawShare,
};

use super::group_topics::check_own_topic;
use super::topics::check_queues;
use super::{Catalog, Change, Limits, Plan, check_name, conflict, invalid};

const MAX_TYPE_BYTES: usize = 32;

impl Catalog {
    pub(super) fn put_share(&self, request: &PutShare, limits: &Limits) -> Plan {
        let PutShare { topic: name, set, queues, stock_terms } = request;
        check_own_topic(name, "created or changed")?;
        check_name(NameKind::BrokerSet, set)?;
        check_queues(*queues)?;
        let terms = stock_terms.clone().unwrap_or_default();
        if *queues == 0 || terms.write_queues > Some(*queues) {
            return Err(invalid(
                "a topic needs a queue on the set, and cannot write to more than it reads",
            ));
        }
        if terms.message_type.len() > MAX_TYPE_BYTES {
            return Err(invalid(format_args!("a message type has at most {MAX_TYPE_BYTES} bytes")));
        }
        let stock_terms = Some(terms).filter(|it| *it != StockTerms::default());
        let Some(old) = self.topic(name) else {
            self.check_takes_queues(set)?;
            let mut topic = self.new_topic(name, *queues, &[&self.named_set(set)?.view], limits)?;
            Arc::make_mut(&mut topic).shares[0].stock_terms = stock_terms;
            return Ok(vec![Change::Topic(topic)]);
        };
        let mut topic = old.clone();
        match topic.shares.iter_mut().find(|share| share.set == *set) {
            Some(share) if share.queues > *queues => {
                return Err(conflict(format_args!(
                    "topic {name:?} has {} queues on set {set:?}, and cannot shrink to {queues}; \
                     lower only its write queues",
                    share.queues
                )));
            }
            Some(share) => {
                share.keyless_queues += queues - share.queues;
                (share.queues, share.stock_terms) = (*queues, stock_terms);
            }
            None => {
                self.check_takes_queues(set)?;
                let (set, queues) = (set.clone(), *queues);
                topic.shares.push(TopicShare { set, queues, keyless_queues: queues, stock_terms });
            }
        }
        self.reshape(old, topic)
    }

    /// A set cannot give up its queues and later have them anew, since a log knows a topic by its id.
    pub(super) fn withdraw_share(&self, request: &WithdrawShare) -> Plan {
        let WithdrawShare { topic: name, set } = request;
        check_name(NameKind::Topic, name)?;
        let Some(old) = self.topic(name) else { return Ok(Vec::new()) };
        check_own_topic(name, "deleted")?;
        let mut topic = old.clone();
        for share in topic.shares.iter_mut().filter(|share| share.set == *set) {
            share.stock_terms.get_or_insert_default().withdrawn = true;
        }
        if topic
            .shares
            .iter()
            .all(|share| share.stock_terms.as_ref().is_some_and(|it| it.withdrawn))
        {
            return self.delete_topic(name);
        }
        self.reshape(old, topic)
    }

    /// Nothing is lost until every set that can hold its retries and dead letters has asked.
    pub(super) fn withdraw_group(&self, request: &WithdrawGroup) -> Plan {
        let WithdrawGroup { group: name, set } = request;
        check_name(NameKind::Group, name)?;
        let Some(old) = self.group(name) else { return Ok(Vec::new()) };
        let mut holders = self.topics_of(name).flat_map(|topic| &topic.shares).map(|it| &it.set);
        if holders.all(|holder| holder == set || old.withdrawn_from.contains(holder)) {
            return self.delete_group(name);
        }
        self.named_set(set)?;
        let mut group = old.clone();
        group.withdrawn_from.extend((!old.withdrawn_from.contains(set)).then(|| set.clone()));
        Ok(Vec::from_iter((group != *old).then(|| Change::Group(group.into()))))
    }

    pub(super) fn update_set(&self, request: &UpdateSet) -> Plan {
        let (name, old) = (&request.set, self.named_set(&request.set)?);
        let mut set = old.clone();
        let Some(settings) = &mut set.view.settings else {
            return Err(conflict(format_args!("broker 0 of set {name:?} has never registered")));
        };
        if request.default_queues == Some(0) {
            return Err(invalid("a set needs at least one default queue"));
        }
        request.default_queues.map_or(Ok(()), check_queues)?;
        settings.auto_create_topics =
            request.auto_create_topics.unwrap_or(settings.auto_create_topics);
        settings.auto_create_groups =
            request.auto_create_groups.unwrap_or(settings.auto_create_groups);
        settings.default_queues = request.default_queues.unwrap_or(settings.default_queues);
        Ok((set.view != old.view).then(|| set.revised()).into_iter().collect())
    }
}
