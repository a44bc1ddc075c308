//! What follows an attempt.
//!
//! | It ends with | A batch in doubt is | Any other is |
//! |---|---|---|
//! | `SEND_OK`, or a shortfall that a sender waits to hear of | done | done |
//! | a shortfall of kept messages | repeated as it is | in doubt from now on |
//! | a failure that may pass | repeated as it is | taken apart, and its messages wait again |
//! | DRAINING | taken apart, since the set does not have it | taken apart |
//! | another refusal | rejected | tried a message at a time, and the culprit rejected |
//!
//! Rejecting fails a send whose sender still waits, and sets a kept message aside.

use std::sync::Arc;

use apogeemq_protocol::limits::MAX_REASON_BYTES;
use apogeemq_protocol::wire;

use super::Topic;
use super::intake::refuse;
use super::standing::is_counted;
use crate::outbox::desk::Desk;
use crate::outbox::shipment::{Landing, Shipment, may_pass};
use crate::outbox::spool::{Refusal, Stamp};
use crate::outbox::{Accepted, OutboxError};
use crate::producer::{Fate, PendingIn, Stored};
use crate::{Error, Event, RefusalCode, SendStatus, meter};

/// A change of master explains a few OUTCOME_UNKNOWNs. After this many, the set cannot ever say.
const MAX_SHRUGS: u32 = 10;

impl Topic {
    pub fn land(
        &mut self,
        stamp: &Stamp,
        landing: Landing,
        desk: &mut Desk,
    ) -> Result<(), OutboxError> {
        let index = self.shipments.iter().position(|shipment| shipment.manifest.stamp == *stamp);
        let mut shipment = self.shipments.remove(index.expect("a batch stays while it is out"));
        if meter::IS_ON && !matches!(&landing, Landing::Failed { error, .. } if !is_counted(error))
        {
            self.count_retries(&shipment);
        }
        let (error, leaves_doubt) = match landing {
            Landing::Failed { error, leaves_doubt } => (error, leaves_doubt),
            // The set may yet lose them, and nobody else would send them again.
            Landing::Stored(status, _) if shipment.is_kept && status != SendStatus::SendOk => {
                let reason = format!(
                    "set {} answers {status}, so the messages stay kept",
                    shipment.manifest.set
                );
                (Error::Refused { code: RefusalCode::Unavailable, reason }, true)
            }
            Landing::Stored(status, sent) => {
                self.standing(&shipment.manifest.set).succeeded();
                self.conclude(shipment, status, &sent, desk);
                return Ok(());
            }
        };
        let code = error.refusal_code();
        shipment.is_out = false;
        // A draining set still recognises a repeat, so its refusal ends any doubt.
        let is_drained = code == Some(RefusalCode::Draining);
        shipment.is_in_doubt = !is_drained && (shipment.is_in_doubt || leaves_doubt);
        shipment.shrugs =
            if code == Some(RefusalCode::OutcomeUnknown) { shipment.shrugs + 1 } else { 0 };
        // Whether a topic is gone for good is for the nameserver to say.
        let is_stale = code == Some(RefusalCode::UnknownTopic);
        if is_stale {
            desk.routes.doubt(&self.name);
        }
        if !(is_stale || may_pass(&error)) || shipment.shrugs >= MAX_SHRUGS {
            if shipment.is_in_doubt || shipment.manifest.numbers.len() == 1 {
                return self.reject(shipment, &error, desk);
            }
            self.suspects.extend(&shipment.manifest.numbers);
            self.take_apart(shipment, desk);
            return Ok(());
        }
        self.standing(&shipment.manifest.set).failed(&error, desk.retries, &desk.context);
        for number in &shipment.manifest.numbers {
            if let Some(fresh) = self.fresh.get_mut(number) {
                fresh.attempts += u32::from(is_counted(&error) && !is_drained);
                fresh.failure = Some(error.clone());
            }
        }
        match shipment.is_in_doubt {
            true => self.shipments.push(shipment),
            false => self.take_apart(shipment, desk),
        }
        Ok(())
    }

    /// Rejects everything that is not out, because the topic cannot be had.
    pub(super) fn refuse_all(&mut self, error: &Error, desk: &mut Desk) -> Result<(), OutboxError> {
        for shipment in self.shipments.extract_if(.., |it| !it.is_out).collect::<Vec<_>>() {
            self.reject(shipment, error, desk)?;
        }
        for (number, _) in self.direct.take_all() {
            refuse(self.take(number), error.clone(), false, desk);
        }
        self.backlog.take_all().try_for_each(|(n, _)| self.set_aside(n, error, false, desk))
    }

    pub(super) fn reject(
        &mut self,
        shipment: Shipment,
        error: &Error,
        desk: &mut Desk,
    ) -> Result<(), OutboxError> {
        let Shipment { manifest, is_kept, is_in_doubt, .. } = shipment;
        for number in manifest.numbers {
            match is_kept {
                true => self.set_aside(number, error, is_in_doubt, desk)?,
                false => refuse(self.take(number), error.clone(), is_in_doubt, desk),
            }
        }
        if is_kept {
            desk.spool.close_manifest(manifest.stamp);
        }
        Ok(())
    }

    pub(super) fn set_aside(
        &mut self,
        number: u64,
        error: &Error,
        may_be_stored: bool,
        desk: &mut Desk,
    ) -> Result<(), OutboxError> {
        let letter = desk.read(number)?;
        self.release(&letter.label);
        let cause: String = error.to_string().chars().take(MAX_REASON_BYTES / 4).collect();
        let (topic, message_id) = (self.name.clone(), letter.message_id());
        tracing::warn!(%topic, %message_id, "the outbox set a message aside: {cause}");
        desk.events.push(Event::SetAside { topic, message_id, cause: cause.clone() });
        desk.spool.judge(number, Some(Refusal { cause, may_be_stored }));
        Ok(())
    }

    /// Counts the messages whose senders have waited through an earlier attempt.
    fn count_retries(&self, shipment: &Shipment) {
        let fresh = shipment.manifest.numbers.iter().filter_map(|number| self.fresh.get(number));
        let mut retried = fresh.filter(|fresh| fresh.attempts > 0);
        if let Some(first) = retried.next() {
            first.sender.meter.retried(1 + retried.count() as u64);
        }
    }

    /// Puts the messages of a batch that is known not to be stored back in their line.
    fn take_apart(&mut self, shipment: Shipment, desk: &mut Desk) {
        let route = self.route.as_deref();
        for number in shipment.manifest.numbers {
            match shipment.is_kept {
                true => self.backlog.insert(number, desk.spool.label(number).key, route),
                false => self.direct.insert(number, self.fresh[&number].letter.label.key, route),
            }
        }
        if shipment.is_kept {
            desk.spool.close_manifest(shipment.manifest.stamp);
        }
    }

    fn conclude(
        &mut self,
        shipment: Shipment,
        status: SendStatus,
        sent: &wire::Sent,
        desk: &mut Desk,
    ) {
        let Shipment { manifest, is_kept, places, .. } = shipment;
        if is_kept {
            for number in manifest.numbers {
                self.release(desk.spool.label(number));
                desk.spool.remove(number);
            }
            return desk.spool.close_manifest(manifest.stamp);
        }
        let (broker, topic_id) = (Arc::<str>::from(manifest.set), manifest.topic_id);
        let pending_in =
            Arc::new(PendingIn { topic: self.name.to_string(), topic_id, epoch: sent.epoch });
        for ((number, queue), (run, index)) in
            manifest.numbers.into_iter().zip(manifest.queues).zip(places)
        {
            let fresh = self.take(number);
            let stored = Stored {
                broker: broker.clone(),
                queue,
                offset: sent.offsets[run].saturating_add(index),
                status,
                attempts: fresh.attempts + 1,
                pending_in: fresh.letter.label.due.map(|_| pending_in.clone()),
                routing: None,
            };
            let result = Fate::Stored(stored).result(fresh.id, 0).map(Accepted::Stored);
            desk.results.push((fresh.sender, result));
        }
    }
}
