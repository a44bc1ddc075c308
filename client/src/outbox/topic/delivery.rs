//! Sending batches off.

use super::Topic;
use crate::link::Outgoing;
use crate::outbox::OutboxError;
use crate::outbox::desk::{Desk, Input};
use crate::outbox::shipment::attempt;
use crate::{Error, RefusalCode};

impl Topic {
    /// Gives up the batches in doubt whose set can no longer be asked about them.
    pub fn abandon_strays(&mut self, desk: &mut Desk) -> Result<(), OutboxError> {
        let Some(route) = self.route.clone() else { return Ok(()) };
        while let Some(index) =
            self.shipments.iter().position(|it| !it.is_out && self.bucket_of(it).is_none())
        {
            let shipment = self.shipments.remove(index);
            let error = if shipment.manifest.topic_id == route.topic_id {
                let reason = format!("its broker set was removed from the topic {:?}", self.name);
                Error::Refused { code: RefusalCode::Conflict, reason }
            } else {
                Error::topic_deleted(&self.name)
            };
            self.reject(shipment, &error, desk)?;
        }
        Ok(())
    }

    /// Makes an attempt with each batch that is due one. The manifests must have been committed.
    pub fn dispatch(&mut self, desk: &mut Desk) -> Result<(), OutboxError> {
        let Some(route) = self.route.clone() else { return Ok(()) };
        for index in 0..self.shipments.len() {
            let Some(share) = self.bucket_of(&self.shipments[index]) else { continue };
            let (share, shipment) = (&route.shares[share], &mut self.shipments[index]);
            if shipment.is_out || !self.sets[&*share.set].is_open() {
                continue;
            }
            let numbers = shipment.manifest.numbers.iter();
            let (letters, deadline): (Vec<_>, _) = if shipment.is_kept {
                let letters = numbers.map(|&number| desk.read(number)).collect::<Result<_, _>>()?;
                (letters, desk.context.deadline())
            } else {
                let letters = numbers.map(|number| self.fresh[number].letter.clone()).collect();
                (letters, self.fresh[&shipment.manifest.numbers[0]].deadline)
            };
            let (kind, attachment) = shipment.request(&letters, share);
            let runs = shipment.places.iter().map(|&(run, _)| run + 1).max().unwrap_or(0);
            let request = Outgoing { kind, catalog_version: route.version, attachment, deadline };
            shipment.is_out = true;
            let (topic, stamp) = (self.name.clone(), shipment.manifest.stamp.clone());
            let (link, inputs) = (share.link.clone(), desk.inputs.clone());
            desk.spawn(async move {
                _ = inputs.send(Input::Landed(topic, stamp, attempt(&link, request, runs).await));
            });
        }
        Ok(())
    }
}
