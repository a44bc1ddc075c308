//! The sends and acks of one transaction, checked as they are added.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogeemq_protocol::batch::RunBuilder;
use apogeemq_protocol::limits::{
    MAX_CONSUMERS_PER_TRANSACT, MAX_RANGES_PER_SETTLE, MAX_RUNS_PER_BATCH,
};
use apogeemq_protocol::wire;

use super::site::Site;
use crate::Error;
use crate::cluster::Route;
use crate::consumer::{Enlisted, Ranges};
use crate::context::Context;
use crate::producer::{Delay, FRAME_OVERHEAD_BYTES, Parcel, first_id};

/// Dropping it rolls it back.
#[derive(Default)]
pub(super) struct Work {
    pub site: Site,
    pub runs: Vec<OpenRun>,
    /// Of each send: its run, and its place there.
    pub places: Vec<(usize, u32)>,
    /// That of the first send. The others follow on.
    pub first_id: u128,
    pub deliveries: Vec<Enlisted>,
    /// Whether a rollback leaves the deliveries leased.
    pub keeps_leases: bool,
    /// Where in `runs` each is.
    run_of: BTreeMap<(u64, Option<u32>, Option<Delay>), usize>,
    /// No less than the sends take up in a frame.
    bytes: usize,
    /// The first refusal. To commit the rest would be to commit a part.
    fault: Option<Error>,
}

pub(super) struct OpenRun {
    pub route: Arc<Route>,
    /// `None` if any queue of the transaction's set will do.
    pub queue: Option<u32>,
    pub delay: Option<Delay>,
    pub builder: RunBuilder,
}

impl Work {
    pub fn check(&self) -> Result<(), Error> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    pub fn spoil(&mut self, fault: &Error) {
        self.fault.get_or_insert_with(|| fault.clone());
    }

    pub fn send(
        &mut self,
        route: Arc<Route>,
        parcel: Parcel,
        context: &Context,
    ) -> Result<(), Error> {
        parcel.check(Some(&route.limits))?;
        let delay = parcel.delay();
        delay.map_or(Ok(()), |delay| delay.check(route.delay_levels, context))?;
        self.bytes += parcel.frame_bytes();
        // A broker's settings leave room for any one message that is within its limits.
        if !self.places.is_empty() {
            self.check_size(0, route.max_frame_bytes)?;
        }

        let keyed = parcel.keyed_queue(&route.keys).map(|index| route.locate(index));
        if let Some((share, _)) = keyed {
            self.site.fix(&route.shares[share], || format!("an order key in {:?}", route.topic))?;
        }
        let queue = keyed.map(|(_, queue)| queue);
        let run = *self.run_of.entry((route.topic_id, queue, delay)).or_insert(self.runs.len());
        if run == MAX_RUNS_PER_BATCH {
            return Err(Error::invalid(format!(
                "a transaction can have {MAX_RUNS_PER_BATCH} different queues and delays; commit more often"
            )));
        }
        if run == self.runs.len() {
            self.site.narrow(&route)?;
            self.runs.push(OpenRun { route, queue, delay, builder: RunBuilder::default() });
        }
        if self.places.is_empty() {
            self.first_id = first_id(context);
        }
        let (builder, id) =
            (&mut self.runs[run].builder, self.first_id + self.places.len() as u128);
        self.places.push((run, builder.count()));
        parcel.push_onto(builder, id, context.wall_time());
        Ok(())
    }

    pub fn ack(&mut self, delivery: Enlisted, context: &Arc<Context>) -> Result<(), Error> {
        let share = delivery.share();
        let checked = self.check().and_then(|()| match Arc::ptr_eq(&share.link.context, context) {
            true => self.site.fix(share, || "an acked message".into()),
            false => Err(Error::invalid("a session can ack only its own client's deliveries")),
        });
        match &checked {
            Ok(()) => self.deliveries.push(delivery),
            Err(error) => self.let_go(delivery, &error.to_string()),
        }
        checked
    }

    /// The acks as a request has them, if they are within its limits.
    pub fn acks(&self) -> Result<Vec<wire::Acks>, Error> {
        let mut consumers = BTreeMap::<u64, (wire::Acks, Ranges)>::new();
        for delivery in &self.deliveries {
            let (holder, (queue, offset)) = (delivery.holder(), delivery.place());
            let entry = consumers.entry(holder.consumer_id).or_insert((holder, Ranges::default()));
            entry.1.add(queue, offset..offset + 1);
        }
        let acks = consumers
            .into_values()
            .map(|(holder, mut ranges)| wire::Acks { ranges: ranges.merged(), ..holder });
        let acks: Vec<_> = acks.collect();
        // Of two deliveries of one message the first has lapsed, but a broker sees only the offset.
        let offsets = acks.iter().flat_map(|it| &it.ranges).map(|range| range.end - range.start);
        if offsets.sum::<u64>() < self.deliveries.len() as u64 {
            return Err(Error::LeaseLapsed);
        }
        let (consumers, ranges) =
            (acks.len(), acks.iter().map(|it| it.ranges.len()).sum::<usize>());
        if consumers > MAX_CONSUMERS_PER_TRANSACT || ranges > MAX_RANGES_PER_SETTLE {
            return Err(Error::invalid(format!(
                "the transaction acks {ranges} ranges of offsets for {consumers} subscriptions, but the \
                 limits are {MAX_RANGES_PER_SETTLE} and {MAX_CONSUMERS_PER_TRANSACT}; commit more often"
            )));
        }
        let limit = self.runs.iter().map(|run| run.route.max_frame_bytes).min();
        if let Some(limit) = limit.filter(|_| self.places.len() > 1 || ranges > 1) {
            self.check_size(64 * consumers + 32 * ranges, limit)?;
        }
        Ok(acks)
    }

    pub fn roll_back(&mut self, reason: &str) {
        std::mem::take(&mut self.deliveries).into_iter().for_each(|it| self.let_go(it, reason));
    }

    /// Takes the transaction, and leaves the next one in its place.
    pub fn take(&mut self) -> Self {
        let work = std::mem::take(self);
        self.keeps_leases = work.keeps_leases;
        work
    }

    fn let_go(&self, delivery: Enlisted, reason: &str) {
        if self.keeps_leases { delivery.abandon() } else { delivery.roll_back(reason) }
    }

    fn check_size(&self, ack_bytes: usize, limit: usize) -> Result<(), Error> {
        let size = FRAME_OVERHEAD_BYTES + self.bytes + ack_bytes;
        if size > limit { Err(Error::BatchTooLarge { size, limit }) } else { Ok(()) }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.roll_back("its transaction was rolled back");
    }
}
