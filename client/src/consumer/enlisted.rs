//! A delivery whose ack a transacted session has taken over.

use apogeemq_protocol::wire;

use super::Delivery;
use super::claim::{Claim, Grip};
use super::settlement::{Fate, Settlement};
use super::settler::{Holder, Settler};
use crate::Error;
use crate::cluster::Share;
use crate::meter::Settled;

pub(crate) struct Enlisted(Claim);

impl Enlisted {
    pub fn new(delivery: Delivery) -> Result<Self, Error> {
        const AUTOMATIC: &str = "a session cannot ack for a consumer with `AckMode::Auto` or `Lazy`, \
                                 which acks messages whether or not their sends are committed";
        if !delivery.hold.is_automatic() {
            return delivery.hold.into_claim().map(Self);
        }
        // Left in the ledger, it would be acked.
        if let Ok(claim) = delivery.hold.into_claim() {
            Self(claim).roll_back(AUTOMATIC);
        }
        Err(Error::invalid(AUTOMATIC))
    }

    /// The set that it came from.
    pub fn share(&self) -> &Share {
        &self.settler().share
    }

    pub fn catalog_version(&self) -> u64 {
        self.settler().route.version
    }

    /// Its queue and offset.
    pub fn place(&self) -> (u32, u64) {
        (self.0.grip.queue, self.0.grip.offset)
    }

    /// Who holds it, with no ranges yet.
    pub fn holder(&self) -> wire::Acks {
        let Holder { consumer_id, epoch, generation } = self.0.grip.lease.holder;
        let settler = self.settler();
        let (group_id, topic_id) = (settler.subscription.group_id(), settler.route.topic_id);
        wire::Acks { consumer_id, group_id, topic_id, epoch, generation, ranges: Vec::new() }
    }

    pub fn is_held(&self) -> bool {
        let Grip { lease, queue, offset } = &self.0.grip;
        // A broker recalls what follows a failed message, and may have leased it here again.
        lease.holds(*queue, *offset) && lease.chain.iter().all(|chain| chain.unsettled().is_some())
    }

    /// Waits until the broker has the plain acks of the messages that this one follows.
    pub async fn catch_up(&self) {
        if self.0.grip.lease.chain.is_some() {
            self.settler().flush().await;
        }
    }

    pub fn committed(mut self) {
        let mut settled = Settled::default();
        settled.note_ack();
        self.settler().subscription.meter.settled(&settled, true);
        self.0.settle(Settlement::Committed);
    }

    /// Has it delivered again at once, unless the broker has it as acked.
    pub fn roll_back(self, reason: &str) {
        drop(self.0.fail(Fate::After(std::time::Duration::ZERO), reason.into()));
    }

    /// Leaves it to go back when its consumer closes, which does not count as an attempt.
    pub fn abandon(self) {
        self.0.abandon();
    }

    fn settler(&self) -> &Settler {
        &self.0.grip.lease.tenure.settler
    }
}
