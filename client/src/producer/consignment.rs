//! The messages of one send, on their way into the runs of a batch.

use std::collections::BTreeSet;

use apogeemq_protocol::batch::RunBuilder;
use tokio::time::Instant;

use super::batch::{Load, OpenBatch, OpenRun, Promise, RunKey};
use super::parcel::{self, Parcel, Selector};
use super::pending::{PendingSend, Results};
use super::terms::{Terms, Timing};
use crate::outcome::Outcome;

/// The runs that have no result yet.
#[derive(Default)]
pub(super) struct Unfinished {
    pub load: Load,
    pub serials: BTreeSet<u64>,
    pub next_serial: u64,
}

/// One or more messages that are stored together or not at all.
pub(super) struct Consignment<'a> {
    pub parcels: &'a [Parcel],
    pub selector: Option<&'a Selector>,
    pub terms: Terms,
    pub load: Load,
    pub first_id: u128,
    pub deadline: Instant,
}

impl Consignment<'_> {
    /// Copies the messages into the runs of `batch` for `queue`. `open` makes a new run.
    pub fn copy_into(
        &self,
        batch: &mut OpenBatch,
        queue: Option<u32>,
        open: &impl Fn() -> RunBuilder,
        unfinished: &mut Unfinished,
    ) -> Results {
        if batch.terms.timing != Timing::Apart {
            return Results::Consecutive(self.copy_into_one_run(batch, queue, open, unfinished));
        }
        // In this order each new run goes at the end, however many there are.
        let mut order: Vec<_> = (0..self.parcels.len()).collect();
        order.sort_by_key(|&index| self.parcels[index].delay());
        let each = order.into_iter().map(|index| {
            let (parcels, first_id) = (&self.parcels[index..=index], self.first_id + index as u128);
            let one = Self { parcels, first_id, load: parcel::load(parcels), ..*self };
            (index, one.copy_into_one_run(batch, queue, open, unfinished))
        });
        let mut each: Vec<_> = each.collect();
        each.sort_by_key(|&(index, _)| index);
        Results::Each(each.into_iter().map(|(_, pending)| pending).collect())
    }

    fn copy_into_one_run(
        &self,
        batch: &mut OpenBatch,
        queue: Option<u32>,
        open: &impl Fn() -> RunBuilder,
        unfinished: &mut Unfinished,
    ) -> PendingSend {
        let &Self { parcels, load, first_id, .. } = self;
        let (key, born_at) = (RunKey { queue, delay: parcels[0].delay() }, batch.born_at);
        let deadline = batch.deadline;
        batch.load += load;
        let run = batch.run(key, || {
            let serial = unfinished.next_serial;
            unfinished.next_serial += 1;
            unfinished.serials.insert(serial);
            let promise =
                Promise { serial, load: Load::default(), deadline, outcome: Outcome::new() };
            OpenRun { key, builder: open(), promise }
        });
        let pending = PendingSend::new(first_id, run.promise.outcome.watch(), run.builder.count());
        for (parcel, id) in parcels.iter().zip(first_id..) {
            parcel.push_onto(&mut run.builder, id, born_at);
        }
        run.promise.load += load;
        unfinished.load += load;
        pending
    }
}
