//! What a broker pushes to one attachment. It is taken on the link's task.

use std::sync::{Arc, Weak};
use std::time::Duration;

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::limits::MAX_LEASE;
use apogeemq_protocol::wire::{self, response};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::chain::Chain;
use super::inbox::Leased;
use super::lease::{Lease, Tenure, Term};
use super::member::Member;
use super::settler::Holder;
use crate::cluster::Share;
use crate::link::Reply;
use crate::stored::Arrivals;
use crate::{Error, Event};

/// A push was sent after the last request that was answered before it, and with pings usually within
/// this time. One that is read later may have lain in the socket, so its lease is dated back.
const PUSH_ALLOWANCE: Duration = Duration::from_secs(1);

pub(super) struct Intake {
    pub tenure: Arc<Tenure>,
    member: Arc<Member>,
    /// The ordered leases of this set's earlier attachments.
    earlier: Vec<Weak<Lease>>,
    /// Those of this one.
    ordered: Mutex<Vec<Weak<Lease>>>,
}

impl Intake {
    pub fn new(member: Arc<Member>, tenure: Arc<Tenure>, earlier: Vec<Weak<Lease>>) -> Arc<Self> {
        Arc::new(Self { tenure, member, earlier, ordered: Mutex::default() })
    }

    /// The ordered leases, its own and earlier ones, under which something may still be running.
    pub fn leftovers(&self) -> Vec<Weak<Lease>> {
        let ordered = self.ordered.lock();
        self.earlier.iter().chain(&*ordered).filter(|l| l.strong_count() > 0).cloned().collect()
    }

    /// An error ends the attachment.
    pub fn take(&self, push: Reply) -> Result<(), Error> {
        let Share { set, link, .. } = &self.tenure.settler.share;
        match push.kind {
            response::Kind::Delivery(delivery) => self.take_delivery(delivery, push.attachment),
            response::Kind::Expired(wire::Expired { messages, .. }) => {
                let (group, topic) = (self.member.terms.group.clone(), self.tenure.settler.topic());
                tracing::warn!(
                    group = &*group,
                    topic = &**topic,
                    messages,
                    "retention removed messages that were not acked"
                );
                let (topic, broker) = (topic.clone(), set.clone());
                _ = link.context.events.send(Event::Expired { group, topic, broker, messages });
                Ok(())
            }
            response::Kind::ConsumerEnded(ended) => {
                Err(Error::refused(&link.server, &ended.cause.unwrap_or_default()))
            }
            _ => Ok(()),
        }
    }

    fn take_delivery(&self, delivery: wire::Delivery, attachment: Bytes) -> Result<(), Error> {
        let wire::Delivery {
            consumer_id,
            epoch,
            spans,
            generation,
            lease_ms,
            backlog,
            ordered,
            now_ms,
            topic_ttl_ms,
        } = delivery;
        let (settler, inbox) = (&self.tenure.settler, &self.member.inbox);
        if lease_ms == 0 {
            return Err(Error::Protocol("a delivery has no lease".into()));
        }
        let runs =
            Arrivals::parse(settler.topic(), &settler.share.set, &spans, topic_ttl_ms, attachment)?;
        settler.subscription.meter.received(runs.iter().map(Arrivals::remaining).sum());
        let is_fenced = spans.iter().any(|span| span.fencing_token != 0);
        if is_fenced {
            self.tenure.become_owner();
        }
        let holder = Holder { consumer_id, epoch, generation };
        let length = Duration::from_millis(lease_ms).min(MAX_LEASE);
        let (now, confirmed) = (Instant::now(), settler.share.link.confirmed_at());
        // Elsewhere a late start only makes a duplicate, and a busy link must not void every lease.
        let confirmed = confirmed.filter(|_| ordered || is_fenced);
        let since = confirmed.map_or(now, |confirmed| now.min(confirmed + PUSH_ALLOWANCE));
        let (term, clock) = (Term { since, length }, (Timestamp(now_ms), now));
        let lease = |chain| Lease::new(self.tenure.clone(), holder, term, clock, chain);
        if !ordered {
            let lease = lease(None);
            let leased = |messages| Leased { lease: lease.clone(), messages };
            inbox.push(consumer_id, backlog, runs.into_iter().map(leased));
            return Ok(());
        }

        let mut known = self.ordered.lock();
        if known.len() + runs.len() > known.capacity() {
            known.retain(|lease| lease.strong_count() > 0);
            let kept = known.len();
            known.reserve(kept + runs.len());
        }
        let leased = |messages| {
            let lease = lease(Some(Chain::new(&messages, term.begin_by(), &self.earlier)));
            known.push(Arc::downgrade(&lease));
            Leased { lease, messages }
        };
        inbox.push(consumer_id, backlog, runs.into_iter().map(leased));
        Ok(())
    }
}
