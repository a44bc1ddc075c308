//! A lane's turn on its link: it takes the next batch, writes it and brings back the answer.

use std::sync::Arc;

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::wire::{self, request};

use super::Pipeline;
use super::lane::{Attempt, Lane};
use super::receipt::{PendingIn, SendStatus};
use super::routing::Routing;
use crate::link::{FromReply, Job, Outgoing, Reply};
use crate::{Error, RefusalCode};

/// Names a lane in a way that outlasts changes of the route.
pub(super) struct LaneKey {
    pub topic_id: u64,
    pub set: Arc<str>,
    /// Tells it from a successor, if its route goes away and comes back.
    pub producer: u128,
}

pub(super) struct Ticket {
    pipeline: Arc<Pipeline>,
    lane: LaneKey,
    written: Option<Attempt>,
}

impl Ticket {
    /// Gives the lane's link a ticket, if the lane has a batch to write and the link has none.
    pub fn offer(pipeline: &Arc<Pipeline>, topic_id: u64, lane: &mut Lane) {
        if lane.has_ticket || !lane.is_ready() {
            return;
        }
        let (link, producer) = (&lane.share.link, lane.ledger.producer);
        let key = LaneKey { topic_id, set: lane.share.set.clone(), producer };
        let ticket = Self { pipeline: pipeline.clone(), lane: key, written: None };
        // A link refuses only when the client has stopped, and then the pipeline fails its batches.
        lane.has_ticket = link.submit(Box::new(ticket), None, link.context.deadline()).is_ok();
    }
}

impl Job for Ticket {
    fn start(&mut self) -> Option<Outgoing> {
        let (attempt, numbering, catalog_version) = self.pipeline.take(&self.lane)?;
        let flight = &self.written.insert(attempt).flight;
        let topic_id = self.lane.topic_id;
        let targets =
            flight.targets.iter().map(|&target| wire::Target { topic_id, ..target }).collect();
        Some(Outgoing {
            kind: request::Kind::Send(wire::Send {
                targets,
                numbering: Some(numbering),
                mandatory: flight.terms.is_mandatory,
            }),
            catalog_version,
            // The checksum is computed here, outside the lock that senders need.
            attachment: Batch::encode(flight.runs.iter()),
            deadline: flight.deadline,
        })
    }

    fn can_be_repeated(&self) -> bool {
        self.written.as_ref().is_none_or(|attempt| attempt.flight.survives_a_lost_attempt())
    }

    fn finish(self: Box<Self>, result: Result<Reply, Error>) {
        let Self { pipeline, lane, written } = *self;
        let Some(mut attempt) = written else { return pipeline.renew_ticket(&lane) };
        let flight = &mut attempt.flight;
        let earlier_attempts = flight.attempts;
        let sent = result.and_then(wire::Sent::from_reply).and_then(|mut sent| {
            let unrouted = sent.unrouted.take().filter(|_| flight.terms.is_mandatory);
            let routing = unrouted.map(|it| Routing::of(it, flight.messages())).transpose()?;
            Ok((SendStatus::of(&sent, flight.runs.len())?, routing, sent))
        });
        let (end, next) = match sent {
            Ok((status, routing, wire::Sent { offsets, epoch, .. })) => {
                let pending_in =
                    || PendingIn { topic: pipeline.topic.clone(), topic_id: lane.topic_id, epoch };
                (Ok(status), flight.on_stored(&lane.set, status, (offsets, routing), pending_in))
            }
            Err(mut error) => {
                if error.refusal_code() == Some(RefusalCode::UnknownTopic) {
                    pipeline.routes.doubt(&pipeline.topic);
                    error = Error::topic_deleted(&pipeline.topic);
                }
                (Err(error.clone()), flight.on_failed(&lane.set, error))
            }
        };
        if earlier_attempts > 0 && flight.attempts > earlier_attempts {
            pipeline.meter.retried(flight.messages());
        }
        pipeline.land(&lane, attempt, &end, next);
    }
}
