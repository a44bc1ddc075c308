//! Finding the source's undecided transactions, which stay behind.
//!
//! RocketMQ keeps half messages in one queue, and notes the offsets of decided ones in another.

use std::collections::{BTreeMap, HashSet};

use apogeemq_protocol::names::HALF_TOPIC;
use apogeemq_protocol::remoting::Record;
use apogeemq_protocol::remoting::properties::{PGROUP, REAL_TOPIC};

use super::leftovers::{Kind, Leftovers};
use super::message::{self, number, property};
use super::source::Scan;
use super::survey::{Holdings, Survey};
use crate::failure::Failure;

const DECISIONS_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
const ABANDONED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// Its positions in both queues are how far the broker has dealt with them.
const CHECKING_GROUP: &str = "CID_RMQ_SYS_TRANS";
/// Where a half message was before it was stored again because it is not to be checked yet.
const FIRST_OFFSET: &str = "TRAN_PREPARED_QUEUE_OFFSET";
/// How far a producer's clock may be ahead of its broker's.
const CLOCK_MARGIN_MS: u64 = 600_000;

/// A half message is stored again for each check, and a decision names only one of the copies.
#[derive(Default)]
struct Half {
    offsets: Vec<u64>,
    detail: String,
}

pub async fn note_undecided(survey: &Survey<'_>, left: &mut Leftovers) -> Result<(), Failure> {
    for it in &survey.brokers {
        let mut halves = BTreeMap::<_, Half>::new();
        for (holder, state) in [(HALF_TOPIC, "undecided"), (ABANDONED_TOPIC, "given up")] {
            visit(it, holder, dealt_with(it, holder), left, |record| {
                let topic = property(record, REAL_TOPIC).unwrap_or_default();
                if survey.topics.contains(topic) {
                    let key = (record.born_at, topic.to_owned(), message::id(record));
                    let half = halves.entry(key).or_default();
                    half.offsets.extend(number(record, FIRST_OFFSET));
                    half.offsets.extend((holder == HALF_TOPIC).then_some(record.offset));
                    let group = property(record, PGROUP).unwrap_or_default();
                    half.detail = format!("{state}, of the producers {group}");
                }
            })
            .await?;
        }
        let Some(((born_at, ..), _)) = halves.first_key_value() else { continue };
        // The broker itself overlooks a decision that names a copy which it has passed.
        let since = born_at.saturating_sub(CLOCK_MARGIN_MS);
        let start = it.broker.offset_at(DECISIONS_TOPIC, 0, since).await?;
        let mut open: HashSet<_> = halves.values().flat_map(|it| &it.offsets).copied().collect();
        visit(it, DECISIONS_TOPIC, start.min(dealt_with(it, DECISIONS_TOPIC)), left, |record| {
            let offsets = str::from_utf8(record.body).unwrap_or_default().split(',');
            offsets.filter_map(|it| it.parse().ok()).for_each(|offset| _ = open.remove(&offset));
        })
        .await?;
        for ((_, topic, id), Half { offsets, detail }) in halves {
            if offsets.iter().all(|offset| open.contains(offset)) {
                left.add_message(Kind::HalfMessages, &topic, id.to_string(), detail);
            }
        }
    }
    Ok(())
}

fn dealt_with(it: &Holdings<'_>, topic: &str) -> u64 {
    it.position(CHECKING_GROUP, topic, 0).unwrap_or(0)
}

/// Shows `visitor` a topic's one queue from `start` on.
async fn visit(
    it: &Holdings<'_>,
    topic: &str,
    start: u64,
    left: &mut Leftovers,
    mut visitor: impl FnMut(&Record<'_>),
) -> Result<(), Failure> {
    let bounds = it.broker.bounds(topic, 0).await?;
    let rest = bounds.start.max(start)..bounds.end;
    if rest.is_empty() {
        return Ok(());
    }
    if !it.can_read(topic, 0) {
        let detail = format!("it may have some, but does not serve {topic}");
        left.add(Kind::HalfMessages, &it.broker.name, detail);
        return Ok(());
    }
    let mut scan = Scan::new(it.broker, topic, 0, rest);
    while let Some(pulled) = scan.next().await? {
        visitor(&pulled.record);
    }
    Ok(())
}
