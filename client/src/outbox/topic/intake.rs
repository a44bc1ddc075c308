//! Deciding whether a fresh message goes to the cluster, waits, is kept or is refused.

use std::time::Duration;

use apogeemq_protocol::limits::MAX_DELAY_STEPS;

use super::Topic;
use super::line::Bucket;
use super::packing::MAX_MESSAGES;
use crate::outbox::desk::Desk;
use crate::outbox::letter::Fresh;
use crate::outbox::shipment::Shipment;
use crate::outbox::{Accepted, OutboxError};
use crate::producer::message_id;
use crate::{Error, SendError};

/// How long a send waits for the last of a backlog to leave, before it is kept behind it. Without
/// this a busy key would never catch up, and would go by way of the disk for ever.
pub(super) const CATCH_UP: Duration = Duration::from_millis(250);

#[derive(PartialEq)]
pub(super) enum Triage {
    /// It may join a batch.
    Go,
    /// It holds up its bucket for now.
    Wait,
    /// It has left its line.
    Gone,
}

impl Topic {
    /// Keeps or refuses the fresh messages that are not to go straight to the cluster.
    pub fn sweep(&mut self, desk: &mut Desk) {
        for shipment in std::mem::take(&mut self.shipments) {
            let is_settled_here = !shipment.is_kept && (!shipment.is_out || desk.is_stopping);
            match is_settled_here.then(|| self.reason_to_give_up(&shipment, desk)).flatten() {
                Some(cause) => self.keep_in_doubt(shipment, &cause, desk),
                None => self.shipments.push(shipment),
            }
        }
        for bucket in self.buckets() {
            while let Some((number, _)) = self.direct.first(bucket)
                && self.triage(bucket, number, desk) == Triage::Gone
            {}
        }
    }

    /// Judges the oldest fresh message of `bucket`.
    pub(super) fn triage(&mut self, bucket: Bucket, number: u64, desk: &mut Desk) -> Triage {
        let letter = &self.fresh[&number].letter;
        let (key, cost) = (letter.label.key, letter.label.cost());
        // That batch may yet fail, and then its messages must be ahead of this one.
        let is_ahead = |it: &Shipment| !it.is_kept && key.is_some_and(|key| it.keys.contains(&key));
        if self.shipments.iter().any(is_ahead) {
            return Triage::Wait;
        }
        let checked = match &self.route {
            Some(route) => letter.check(&route.limits, route.delay_levels, &desk.context),
            None => letter.check(&desk.assumed_limits, MAX_DELAY_STEPS, &desk.context),
        };
        let is_behind = key.is_some_and(|key| self.held_keys.contains_key(&key));
        let may_catch_up = self.backlog.len() <= MAX_MESSAGES
            && desk.now < self.fresh[&number].sender.sent_at + CATCH_UP;
        let cause = self.reason_not_to_wait(bucket, number, desk);
        let room = || desk.spool.check_room(cost).map_err(Error::from);
        let verdict = match (checked, &cause) {
            // The real limits may be higher than those assumed.
            (Err(_), None) if self.route.is_none() => return Triage::Wait,
            (Err(error), _) => Err(error),
            (Ok(()), None) if !is_behind => return Triage::Go,
            (Ok(()), None) if may_catch_up => return Triage::Wait,
            // The backlog is on the move, and is about to make room.
            (Ok(()), None) if room().is_err() => return Triage::Wait,
            (Ok(()), _) => room(),
        };
        self.direct.remove(bucket, number);
        let fresh = self.take(number);
        match verdict {
            Ok(()) => {
                self.queue(&fresh.letter.label);
                keep(fresh, cause, desk);
            }
            Err(cause) => refuse(fresh, cause, false, desk),
        }
        Triage::Gone
    }

    pub(super) fn take(&mut self, number: u64) -> Fresh {
        self.suspects.remove(&number);
        self.fresh.remove(&number).expect("a message is fresh until its sender is told")
    }

    fn reason_not_to_wait(&mut self, bucket: Bucket, number: u64, desk: &Desk) -> Option<Error> {
        let Fresh { attempts, failure, deadline, .. } = &self.fresh[&number];
        if desk.is_stopping {
            return Some(OutboxError::Closed.into());
        }
        if let Some(failure) = failure.as_ref().filter(|_| *attempts > desk.retries) {
            return Some(failure.clone());
        }
        let outage = self.outage(bucket, desk);
        if outage.is_some() || *deadline > desk.now {
            return outage;
        }
        let Some(route) = self.route.clone() else {
            let error = desk.context.timed_out(desk.routes.nameservers.obstacle());
            return Some(self.route_failure.insert(error).clone());
        };
        let shares = bucket.map_or(&route.shares[..], |share| &route.shares[share..=share]);
        let failure =
            shares.iter().fold(None, |last, it| self.standing(&it.set).outlasted().or(last));
        let cause = failure.map_or_else(|| shares[0].link.obstacle(), |error| error.to_string());
        Some(desk.context.timed_out(cause))
    }

    /// Why a direct batch in doubt is not to be repeated while its senders wait.
    fn reason_to_give_up(&mut self, shipment: &Shipment, desk: &Desk) -> Option<Error> {
        self.reason_not_to_wait(self.bucket_of(shipment), shipment.manifest.numbers[0], desk)
    }

    /// Keeps a batch that its set may have, in one frame with the manifest that says so.
    fn keep_in_doubt(&mut self, shipment: Shipment, cause: &Error, desk: &mut Desk) {
        self.standing(&shipment.manifest.set).retire_direct_id();
        let messages: Vec<_> = shipment.manifest.numbers.iter().map(|&n| self.take(n)).collect();
        let cost = messages.iter().map(|fresh| fresh.letter.label.cost()).sum();
        if let Err(full) = desk.spool.check_room(cost) {
            return messages.into_iter().for_each(|it| refuse(it, full.clone().into(), true, desk));
        }
        for fresh in messages {
            self.hold(fresh.letter.label.key);
            keep(fresh, Some(cause.clone()), desk);
        }
        desk.spool.open_manifest(shipment.manifest.clone());
        self.shipments.push(Shipment { is_kept: true, is_in_doubt: true, ..shipment });
    }
}

fn keep(fresh: Fresh, cause: Option<Error>, desk: &mut Desk) {
    desk.spool.keep(fresh.letter.label, &fresh.letter.batch);
    let kept = Accepted::Kept { message_id: message_id(fresh.id), cause };
    desk.results.push((fresh.sender, Ok(kept)));
}

pub(super) fn refuse(fresh: Fresh, cause: Error, may_be_stored: bool, desk: &mut Desk) {
    let message_id = message_id(fresh.id);
    let error = match may_be_stored {
        true => SendError::Unknown { message_id, cause },
        false => SendError::NotStored { message_id, cause },
    };
    desk.results.push((fresh.sender, Err(error)));
}
