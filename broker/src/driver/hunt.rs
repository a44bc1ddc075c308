//! Finding every copy that a message has left in the log.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::{MessageId, TopicId};
use apogeemq_store::{Found, Needle, Store, StoreError};

use crate::core::{Chooser, Hunt, Sighting, Sightings};

/// Of one message in one topic. The newest say where it stands.
const MAX_COPIES: usize = 64;
const MAX_KEY_HITS: usize = 1000;
const MAX_BYTES: usize = 16 << 20;

pub(super) fn sightings(store: &Store, hunt: &Hunt) -> Result<Sightings, StoreError> {
    let (ids, topics, more) = match &hunt.needle {
        Needle::Id(id) => (vec![id.clone()], hunt.topics.keys().copied().collect(), false),
        Needle::Key(_) => ids_with_key(store, hunt)?,
    };
    let mut sightings = Sightings { by_id: Vec::new(), more };
    for id in ids {
        let (needle, mut copies) = (Needle::Id(id.clone()), Vec::new());
        for &topic in &topics {
            let found = store.find(topic, &needle, &|_| true, MAX_COPIES, MAX_BYTES)?;
            copies.extend(found.iter().map(|found| sighting(found, &hunt.topics[&topic])));
        }
        copies.sort_by_key(|copy| copy.sequence);
        sightings.by_id.push((id, copies));
    }
    Ok(sightings)
}

/// The newest ids, the topics that have any, and whether there may be further ids.
fn ids_with_key(
    store: &Store,
    hunt: &Hunt,
) -> Result<(Vec<MessageId>, BTreeSet<TopicId>, bool), StoreError> {
    let (mut hits, mut topics, mut more) = (Vec::new(), BTreeSet::new(), false);
    for &topic in hunt.topics.keys() {
        let found = store.find(topic, &hunt.needle, &|_| true, MAX_KEY_HITS, MAX_BYTES)?;
        if found.is_empty() {
            continue;
        }
        topics.insert(topic);
        let bytes: usize = found.iter().map(|found| found.run.size()).sum();
        more |= found.len() == MAX_KEY_HITS || bytes >= MAX_BYTES;
        hits.extend(found.iter().map(|found| (found.sequence, found.run.first().0.id())));
        hits.sort_by_key(|(sequence, _)| Reverse(*sequence));
        let mut seen = BTreeSet::new();
        hits.retain(|(_, id)| seen.insert(id.as_stored().to_vec()));
        more |= hits.len() > hunt.max_ids;
        hits.truncate(hunt.max_ids);
    }
    Ok((hits.into_iter().map(|(_, id)| id).collect(), topics, more))
}

fn sighting(found: &Found, filters: &[Chooser]) -> Sighting {
    let entry = found.run.first().0;
    let rejecting = filters.iter().filter(|(_, filter, bindings)| {
        bindings.as_ref().is_some_and(|bindings| !bindings.router().matches(&entry))
            || Filter::parse(&filter.tags, &filter.selector)
                .is_ok_and(|filter| !filter.matches(&entry))
    });
    Sighting {
        lane: found.queue,
        offset: found.offset.0,
        sequence: found.sequence,
        epoch: found.epoch,
        time: found.time,
        due: found.due,
        origin: entry
            .origin()
            .map(|it| ((it.topic.into(), it.queue, it.offset), it.attempts, it.reason.into())),
        rejected_by: rejecting.map(|(group, ..)| *group).collect(),
    }
}
