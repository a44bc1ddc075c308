//! Committing and rolling back. Decisions take effect in the order in which they arrive.

use std::collections::VecDeque;

use apogeemq_protocol::{Epoch, QueueId, TopicId};
use metrics::counter;

use crate::core::moves::{Advance, Work};
use crate::core::transfer::Transfer;
use crate::core::{Cause, Core, Now, Offsets, Outcome, Refused, Ticket, queries};
use crate::state::{Standing, count, half_lane, pending_lane, queue_of};

const MAX_DECISIONS: u64 = 65_536;

#[derive(Debug, Default)]
pub(crate) struct Decide {
    pub topic: TopicId,
    pub epoch: Option<Epoch>,
    pub commit: Vec<Offsets>,
    pub roll_back: Vec<Offsets>,
    /// In place of the producer.
    pub by_operator: bool,
}

/// The transactions that are not decided as was asked.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Decided {
    pub contradicted: Vec<Offsets>,
    pub forgotten: Vec<Offsets>,
    pub lost: Vec<Offsets>,
}

#[derive(Debug)]
pub(in crate::core) struct Deciding {
    topic: TopicId,
    /// Each with whether it is to be rolled back.
    left: VecDeque<(Offsets, bool)>,
    decided: Decided,
    has_begun: bool,
}

impl Core {
    pub(in crate::core) fn decide(
        &mut self,
        ticket: Ticket,
        decide: Decide,
    ) -> Result<(), Refused> {
        let Decide { topic, epoch, commit, roll_back, .. } = decide;
        self.check_epoch(epoch)?;
        let mut deciding = Deciding {
            topic,
            left: VecDeque::new(),
            decided: Decided::default(),
            has_begun: false,
        };
        let mut total = 0u64;
        let commit = commit.into_iter().map(|offsets| (offsets, false));
        for ((number, range), rolls_back) in
            commit.chain(roll_back.into_iter().map(|offsets| (offsets, true)))
        {
            let id = QueueId { topic, number };
            queries::queue(&self.state, id)?;
            total = total.saturating_add(range.end.saturating_sub(range.start));
            if range.is_empty() || total > MAX_DECISIONS {
                return Err(Cause::Invalid.because(format_args!("a request decides 1 to {MAX_DECISIONS} transactions, in ranges that are not empty")));
            }
            // A send may have been answered before it is committed, and is then of this epoch.
            let end = match epoch.filter(|&epoch| epoch < self.view.epoch) {
                Some(epoch) => self
                    .state
                    .queue(half_lane(id))
                    .map(|lane| lane.end_as_of(epoch))
                    .unwrap_or_default(),
                None => self.admission.end(&self.state, half_lane(id)),
            };
            let cut = end.0.clamp(range.start, range.end);
            deciding.decided.lost.extend((cut < range.end).then_some((number, cut..range.end)));
            deciding
                .left
                .extend((range.start < cut).then_some(((number, range.start..cut), rolls_back)));
        }
        self.moves.add(Some(ticket), Work::Decide(deciding));
        Ok(())
    }

    /// Fills one transfer.
    pub(in crate::core) fn decide_some(
        &mut self,
        now: Now,
        deciding: &mut Deciding,
        transfer: &mut Transfer,
    ) -> Advance {
        while let Some(((number, range), rolls_back)) = deciding.left.front_mut() {
            let lane = half_lane(QueueId { topic: deciding.topic, number: *number });
            let Some(end) = self.state.queue(lane).map(|queue| queue.end.0) else {
                return Advance::Ended(Err(
                    Cause::UnknownTopic.because("the topic has been deleted")
                ));
            };
            if range.end > end {
                return Advance::Waiting;
            }
            if transfer.is_full() {
                return Advance::Further;
            }
            let live =
                self.leaving.live(&self.state, lane, range).next().unwrap_or(range.end..range.end);
            for offset in range.start..live.start {
                let standing = match self.state.standing(lane, offset) {
                    Standing::Open | Standing::Parked
                        if self.leaving.is_rolling_back(lane, offset) =>
                    {
                        Standing::RolledBack
                    }
                    Standing::Open | Standing::Parked => Standing::Committed,
                    decided => decided,
                };
                let list = match standing {
                    Standing::Committed | Standing::RolledBack
                        if (standing == Standing::RolledBack) == *rolls_back =>
                    {
                        continue;
                    }
                    Standing::Committed | Standing::RolledBack => {
                        &mut deciding.decided.contradicted
                    }
                    _ => &mut deciding.decided.forgotten,
                };
                match list
                    .last_mut()
                    .filter(|(queue, last)| (*queue, last.end) == (*number, offset))
                {
                    Some((_, last)) => last.end += 1,
                    None => list.push((*number, offset..offset + 1)),
                }
            }
            range.start = live.start;

            if *rolls_back {
                counter!("apogee_transactions_rolled_back_total").increment(count([live.clone()]));
                self.leaving.roll_back(transfer, lane, live.clone());
                range.start = live.end;
            } else if !live.is_empty() {
                let room = if self.disk.has_room_to_move() { Ok(()) } else { self.disk.admit(0) };
                let found = match room.and_then(|()| self.read(lane, &live)) {
                    Ok(Some(found)) => found,
                    Ok(None) => return Advance::Waiting,
                    Err(fault) if deciding.has_begun => {
                        return Advance::Ended(Err(Cause::OutcomeUnknown.because(fault.reason)));
                    }
                    Err(fault) => return Advance::Ended(Err(fault)),
                };
                let due = found.due.filter(|&due| due > now.wall);
                let target =
                    if due.is_some() { pending_lane(queue_of(lane)) } else { queue_of(lane) };
                transfer.copies(target, due, found.run.size()).append(&found.run);
                self.leaving.release(transfer, lane, live.start..found.end().0);
                counter!("apogee_transactions_committed_total").increment(found.run.count().into());
                range.start = found.end().0;
            }
            deciding.has_begun = true;
            if range.is_empty() {
                deciding.left.pop_front();
            }
        }
        Advance::Ended(Ok(Outcome::Decided(std::mem::take(&mut deciding.decided))))
    }
}
