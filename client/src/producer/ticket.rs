//! A lane's turn on its link: it takes the oldest batch, writes it and hands out the results.

use std::sync::Arc;

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::wire::{self, request};
use tokio::time::Instant;

use super::Pipeline;
use super::batch::{OpenRun, Promise};
use super::lane::Lane;
use super::receipt::{Fate, SendStatus, Stored};
use crate::link::{FromReply, Job, Outgoing, Reply};
use crate::{Error, RefusalCode};

/// Names a lane in a way that outlasts changes of the route.
#[derive(Clone)]
pub(super) struct LaneKey {
    pub topic_id: u64,
    pub set: Arc<str>,
}

pub(super) struct Ticket {
    pipeline: Arc<Pipeline>,
    lane: LaneKey,
    /// The queue and the promise of each run, once the batch is written.
    written: Vec<(u32, Promise)>,
}

impl Ticket {
    /// Gives the lane's link a ticket, if the lane has a batch to write and the link has none.
    pub fn offer(pipeline: &Arc<Pipeline>, topic_id: u64, lane: &mut Lane) {
        if lane.has_ticket || !lane.is_ready() {
            return;
        }
        let Some(deadline) = lane.batches.iter().map(|batch| batch.deadline).min() else { return };
        let key = LaneKey { topic_id, set: lane.share.set.clone() };
        let ticket = Self { pipeline: pipeline.clone(), lane: key, written: Vec::new() };
        // A link refuses only when the client has stopped, and then the pipeline fails its batches.
        lane.has_ticket = lane.share.link.submit(Box::new(ticket), None, deadline).is_ok();
    }

    fn stored(&self, reply: Reply) -> Result<Vec<Fate>, Error> {
        let sent = wire::Sent::from_reply(reply)?;
        let status = match sent.status() {
            wire::SendStatus::SendOk => SendStatus::SendOk,
            wire::SendStatus::FlushDiskTimeout => SendStatus::FlushDiskTimeout,
            wire::SendStatus::FlushSlaveTimeout => SendStatus::FlushSlaveTimeout,
            wire::SendStatus::SlaveNotAvailable => SendStatus::SlaveNotAvailable,
            wire::SendStatus::Unspecified => {
                return Err(Error::Protocol(format!("{} is no send status", sent.status)));
            }
        };
        if sent.offsets.len() != self.written.len() {
            return Err(Error::Protocol("a send's answer lacks an offset for each run".into()));
        }
        let fates = self.written.iter().zip(sent.offsets).map(|(&(queue, _), offset)| {
            Fate::Stored(Stored { broker: self.lane.set.clone(), queue, offset, status })
        });
        Ok(fates.collect())
    }

    fn failed(&self, error: Error) -> Fate {
        if error.refusal_code() == Some(RefusalCode::UnknownTopic) {
            self.pipeline.routes.doubt(&self.pipeline.topic);
            Fate::NotStored(Error::topic_deleted(&self.pipeline.topic))
        } else if error.leaves_doubt() {
            Fate::Unknown(error)
        } else {
            Fate::NotStored(error)
        }
    }
}

impl Job for Ticket {
    fn start(&mut self) -> Option<Outgoing> {
        let (batch, catalog_version) = self.pipeline.with_lane(&self.lane, |lane, route| {
            lane.has_ticket = false;
            Some((lane.take()?, route.version))
        })??;
        // The checksum is computed here, outside the lock that senders need.
        let (mut targets, mut runs) = (Vec::new(), Vec::new());
        for OpenRun { queue, builder, promise } in batch.runs {
            let queue = queue.expect("the lane has chosen a queue for each run");
            targets.push(wire::Target { topic_id: self.lane.topic_id, queue });
            runs.push(builder.finish().expect("a run is opened by its first message"));
            self.written.push((queue, promise));
        }
        Some(Outgoing {
            kind: request::Kind::Send(wire::Send { targets, numbering: None }),
            catalog_version,
            attachment: Batch::encode(runs.iter()),
            deadline: batch.deadline,
        })
    }

    fn finish(self: Box<Self>, result: Result<Reply, Error>) {
        if self.written.is_empty() {
            let expired = self.pipeline.with_lane(&self.lane, |lane, _| {
                lane.has_ticket = false;
                lane.take_expired(Instant::now())
            });
            if let (Some(expired), Err(error)) = (expired, result) {
                self.pipeline.fail(expired, &error);
            }
            return;
        }
        let fates = result
            .and_then(|reply| self.stored(reply))
            .unwrap_or_else(|error| vec![self.failed(error); self.written.len()]);
        self.pipeline.with_lane(&self.lane, |lane, _| {
            // The lane is a new one if its route went away and came back meanwhile.
            lane.unanswered = lane.unanswered.saturating_sub(1);
        });
        let promises = self.written.into_iter().map(|(_, promise)| promise).collect();
        self.pipeline.conclude(promises, fates);
    }
}
