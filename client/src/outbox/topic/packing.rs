//! Making batches, of fresh messages or of kept ones. A set has one of each at a time.

use std::collections::HashSet;

use super::Topic;
use super::intake::Triage;
use super::line::{Bucket, Line, locate};
use crate::cluster::{Route, Share};
use crate::outbox::OutboxError;
use crate::outbox::desk::Desk;
use crate::outbox::shipment::Shipment;
use crate::outbox::spool::{Label, Manifest};

pub(super) const MAX_MESSAGES: usize = 4096;
const MAX_BYTES: usize = 1 << 20;
/// Each delayed run costs the broker index rows while it holds the log, so a batch has few of them.
const MAX_DELAYED_MESSAGES: usize = 64;
const MAX_DELAYED_BYTES: usize = 64 << 10;
/// The most that a message's target and its share of the request add to a frame.
const OVERHEAD_BYTES: usize = 128;

/// What a batch holds so far.
#[derive(Clone, Copy, Default)]
struct Fill {
    messages: usize,
    bytes: usize,
    delayed: usize,
    has_suspect: bool,
}

impl Fill {
    /// With one more message, if that fits. The first always does.
    fn with(self, label: &Label, is_suspect: bool, route: &Route) -> Option<Self> {
        let new = Self {
            messages: self.messages + 1,
            bytes: self.bytes + label.bytes as usize + OVERHEAD_BYTES,
            delayed: self.delayed + usize::from(label.due.is_some()),
            has_suspect: self.has_suspect || is_suspect,
        };
        let max_bytes = if new.delayed > 0 { MAX_DELAYED_BYTES } else { MAX_BYTES };
        let fits = new.messages <= MAX_MESSAGES
            && new.bytes <= max_bytes.min(route.max_frame_bytes)
            && new.delayed <= MAX_DELAYED_MESSAGES
            && !new.has_suspect;
        (fits || self.messages == 0).then_some(new)
    }
}

impl Topic {
    /// Makes a batch of kept or of fresh messages for each set that can take one.
    pub fn pack(&mut self, is_kept: bool, desk: &mut Desk) -> Result<(), OutboxError> {
        let Some(route) = self.route.clone() else { return Ok(()) };
        let trouble = |share: &Share| self.sets[&*share.set].trouble(share);
        let troubles: Vec<_> = route.shares.iter().map(trouble).collect();
        let (least, start) = (troubles.iter().min(), self.turn + 1);
        for index in (start..start + troubles.len()).map(|index| index % troubles.len()) {
            let set = &*route.shares[index].set;
            let is_taken = |it: &Shipment| it.is_kept == is_kept && it.manifest.set == set;
            if !self.sets[set].is_open() || self.shipments.iter().any(is_taken) {
                continue;
            }
            let mut buckets = vec![Some(index)];
            buckets.extend((Some(&troubles[index]) == least).then_some(None));
            let Some(shipment) = self.fill(&route, index, buckets, is_kept, desk)? else {
                continue;
            };
            if is_kept {
                desk.spool.open_manifest(shipment.manifest.clone());
            }
            self.shipments.push(shipment);
            self.turn = index;
        }
        Ok(())
    }

    /// Takes the oldest messages of `buckets`, up to the first of each that has to wait.
    fn fill(
        &mut self,
        route: &Route,
        index: usize,
        mut buckets: Vec<Bucket>,
        is_kept: bool,
        desk: &mut Desk,
    ) -> Result<Option<Shipment>, OutboxError> {
        let (share, mut fill) = (&route.shares[index], Fill::default());
        let (mut numbers, mut queues, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        let mut free_queue = None;
        loop {
            let line = self.line(is_kept);
            let firsts = buckets.iter().filter_map(|&bucket| Some((line.first(bucket)?, bucket)));
            let Some(((number, key), bucket)) = firsts.min() else { break };
            let triage = match is_kept {
                true => self.inspect(route, bucket, number, desk)?,
                false => self.triage(bucket, number, desk),
            };
            match triage {
                Triage::Gone => continue,
                Triage::Wait => {
                    buckets.retain(|&other| other != bucket);
                    continue;
                }
                Triage::Go => {}
            }
            let label =
                if is_kept { desk.spool.label(number) } else { &self.fresh[&number].letter.label };
            let Some(more) = fill.with(label, self.suspects.contains(&number), route) else {
                break;
            };
            fill = more;
            self.line(is_kept).remove(bucket, number);
            numbers.push(number);
            keys.extend(key);
            queues.push(match key {
                Some(key) => locate(key, route).1,
                None => {
                    *free_queue.get_or_insert_with(|| self.standing(&share.set).turn_queue(share))
                }
            });
        }
        Ok((!numbers.is_empty()).then(|| {
            let stamp = self.standing(&share.set).stamp(is_kept, numbers.len(), &desk.context);
            let (set, topic_id) = (share.set.to_string(), route.topic_id);
            Shipment::new(Manifest { stamp, set, topic_id, numbers, queues }, keys, is_kept)
        }))
    }

    /// Judges the oldest kept message of `bucket`.
    fn inspect(
        &mut self,
        route: &Route,
        bucket: Bucket,
        number: u64,
        desk: &mut Desk,
    ) -> Result<Triage, OutboxError> {
        // A change of the route may have left the key's last batch with another set.
        let key = desk.spool.label(number).key;
        if key.is_some_and(|key| self.shipments.iter().any(|it| it.keys.contains(&key))) {
            return Ok(Triage::Wait);
        }
        let checked = desk.read(number)?.check(&route.limits, route.delay_levels, &desk.context);
        let Err(error) = checked else { return Ok(Triage::Go) };
        self.backlog.remove(bucket, number);
        self.set_aside(number, &error, false, desk)?;
        Ok(Triage::Gone)
    }

    fn line(&mut self, is_kept: bool) -> &mut Line {
        if is_kept { &mut self.backlog } else { &mut self.direct }
    }
}
