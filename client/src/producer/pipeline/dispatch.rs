//! A pipeline's side towards the cluster: batches leave, answers return, and time passes.

use std::sync::Arc;

use apogeemq_protocol::wire;
use tokio::time::{Instant, sleep_until};

use super::{Pipeline, State};
use crate::producer::flight::{Concluded, Next};
use crate::producer::health::SLOW;
use crate::producer::lane::{Attempt, Lane};
use crate::producer::lanes::Lanes;
use crate::producer::receipt::SendStatus;
use crate::producer::ticket::{LaneKey, Ticket};
use crate::{Error, RefusalCode};

impl State {
    /// The lanes and the index of one of them, if it still exists.
    fn find(&mut self, key: &LaneKey) -> Option<(&mut Lanes, usize)> {
        let lanes = self.lanes.as_mut()?;
        let index = lanes.lanes.iter().position(|lane| lane.ledger.producer == key.producer)?;
        Some((lanes, index))
    }
}

impl Pipeline {
    /// Uses up a lane's ticket. Returns what to write, with its catalog version.
    pub(in crate::producer) fn take(
        self: &Arc<Self>,
        key: &LaneKey,
    ) -> Option<(Attempt, wire::Numbering, u64)> {
        let (now, mut expired) = (Instant::now(), Concluded::new());
        let mut state = self.state.lock();
        let (lanes, index) = state.find(key)?;
        let (version, lane) = (lanes.route.version, &mut lanes.lanes[index]);
        lane.has_ticket = false;
        let taken = lane.take(now, &mut expired);
        Ticket::offer(self, key.topic_id, lane);
        self.set_alarm(&mut state, Some(now + SLOW));
        drop(state);
        if !expired.is_empty() {
            self.conclude(expired);
        }
        taken.map(|(attempt, numbering)| (attempt, numbering, version))
    }

    /// Replaces a ticket that its link has given back unused.
    pub(in crate::producer) fn renew_ticket(self: &Arc<Self>, key: &LaneKey) {
        if let Some((lanes, index)) = self.state.lock().find(key) {
            lanes.lanes[index].has_ticket = false;
            Ticket::offer(self, key.topic_id, &mut lanes.lanes[index]);
        }
    }

    /// Takes back a flight whose attempt has ended.
    pub(in crate::producer) fn land(
        self: &Arc<Self>,
        key: &LaneKey,
        mut attempt: Attempt,
        end: &Result<SendStatus, Error>,
        next: Next,
    ) {
        if next == Next::Nowhere {
            self.context.buffers.keep(std::mem::take(&mut attempt.flight.runs));
        }
        let mut concluded = Concluded::new();
        let mut state = self.state.lock();
        match state.find(key) {
            Some((lanes, index)) => {
                if lanes.land(index, attempt, end, next, &mut concluded) {
                    self.redistribute(&mut state);
                } else {
                    Ticket::offer(self, key.topic_id, &mut lanes.lanes[index]);
                }
            }
            None => concluded = attempt.flight.conclude(),
        }
        drop(state);
        self.conclude(concluded);
    }

    pub(super) fn set_alarm(&self, state: &mut State, due: Option<Instant>) {
        if due.is_some_and(|due| state.alarm.is_none_or(|alarm| due < alarm)) {
            state.alarm = due;
            self.has_earlier_alarm.notify_one();
        }
    }

    /// Keeps the lanes in step with the route, the state of the links and the time.
    pub(super) async fn follow_cluster(self: &Arc<Self>) {
        let mut route = self.routes.watch(&self.topic);
        let mut links = self.context.links_changed.subscribe();
        loop {
            self.review();
            loop {
                let alarm = self.state.lock().alarm;
                tokio::select! {
                    biased;
                    _ = route.changed() => break,
                    _ = links.changed() => break,
                    () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => break,
                    () = self.has_earlier_alarm.notified() => {}
                }
            }
        }
    }

    /// Concludes the batches of lanes that lead nowhere any more, along with `concluded`.
    pub(super) fn abandon(
        self: &Arc<Self>,
        lanes: Vec<Lane>,
        error: &Error,
        mut concluded: Concluded,
    ) {
        lanes.into_iter().for_each(|mut lane| lane.give_up(|_| true, error, &mut concluded));
        self.conclude(concluded);
    }

    fn review(self: &Arc<Self>) {
        let (now, mut expired) = (Instant::now(), Concluded::new());
        let mut state = self.state.lock();
        let route = state.route.borrow_and_update().route.clone();
        let previous = state.lanes.take();
        state.alarm = None;
        let both = route.as_ref().zip(previous.as_ref());
        let error = if both.is_some_and(|(new, old)| new.topic_id == old.route.topic_id) {
            let reason = format!("its broker set was removed from the topic {:?}", self.topic);
            Error::Refused { code: RefusalCode::Unavailable, reason }
        } else {
            Error::topic_deleted(&self.topic)
        };
        let orphans = if let Some(route) = route {
            let (mut lanes, orphans) = Lanes::new(route, previous, &self.context);
            lanes.lanes.iter_mut().for_each(|lane| lane.review(now, &mut expired));
            state.lanes = Some(lanes);
            self.redistribute(&mut state);
            orphans
        } else {
            self.needs_route.notify_one();
            previous.map_or(Vec::new(), |lanes| lanes.lanes)
        };
        drop(state);
        self.abandon(orphans, &error, expired);
    }

    /// Moves what is better off on another set, and has every lane go on.
    fn redistribute(self: &Arc<Self>, state: &mut State) {
        let Some(lanes) = &mut state.lanes else { return };
        lanes.evacuate();
        lanes.lanes.iter_mut().for_each(|lane| Ticket::offer(self, lanes.route.topic_id, lane));
        let due = lanes.lanes.iter().filter_map(Lane::next_review).min();
        self.set_alarm(state, due);
    }
}
