//! From the core's outputs to native responses.

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::wire::response::Kind;
use apogeemq_protocol::wire::{self, TransactionState};
use apogeemq_store::Found;
use bytes::Bytes;

use crate::core::{
    Check, Decided, Delivery, Held, Lag, Leased, Listing, Offsets, Outcome, Output, Stuck, Ticket,
    Transaction,
};
use crate::gateway::verdicts::{refusal, send_status};
use crate::peers;
use crate::state::{Standing, queue_of};

/// The request that an output answers, if any, and the frame's header and attachment.
pub(super) fn translate(output: Output) -> (Option<Ticket>, Kind, Vec<Bytes>) {
    match output {
        Output::Answer(ticket, Ok(outcome)) => {
            let (kind, attachment) = answer(outcome);
            (Some(ticket), kind, attachment)
        }
        Output::Answer(ticket, Err(refused)) => {
            (Some(ticket), Kind::Refusal(refusal(refused)), Vec::new())
        }
        Output::Delivery(Delivery {
            consumer,
            epoch,
            generation,
            lease,
            backlog,
            ordered,
            now,
            ttl_ms,
            runs,
        }) => {
            let spans = runs.iter().map(
                |&Leased { ref found, queue, attempt, suspect, was_returned, fencing_token }| {
                    // Leases are not logged, so an earlier master may have given out anything that it had.
                    let redelivered = was_returned || attempt > 1 || found.epoch < epoch;
                    wire::Span {
                        queue,
                        attempt,
                        suspect,
                        redelivered,
                        fencing_token,
                        ..span(found)
                    }
                },
            );
            let delivery = wire::Delivery {
                consumer_id: consumer,
                epoch: epoch.0,
                spans: spans.collect(),
                generation,
                lease_ms: lease.as_millis() as u64,
                backlog,
                ordered,
                now_ms: now.0,
                topic_ttl_ms: ttl_ms,
            };
            (None, Kind::Delivery(delivery), Batch::encode(runs.iter().map(|run| &run.found.run)))
        }
        Output::Check(Check { checker, topic, epoch, half, number }) => {
            let (topic_id, spans) =
                (half.queue.topic.0, vec![wire::Span { attempt: number, ..span(&half) }]);
            let check = wire::Check { checker_id: checker, topic_id, topic, epoch: epoch.0, spans };
            (None, Kind::Check(check), Batch::encode([&half.run].into_iter()))
        }
        Output::Expired { consumer, messages } => {
            (None, Kind::Expired(wire::Expired { consumer_id: consumer, messages }), Vec::new())
        }
        Output::ConsumerEnded { consumer, cause } => {
            let ended = wire::ConsumerEnded { consumer_id: consumer, cause: Some(refusal(cause)) };
            (None, Kind::ConsumerEnded(ended), Vec::new())
        }
        Output::Shipment(shipment) => {
            let (kind, records) = peers::wire::shipment(&shipment);
            (None, kind, records)
        }
        Output::Unfollowed(refused) => (None, Kind::Refusal(refusal(refused)), Vec::new()),
    }
}

fn answer(outcome: Outcome) -> (Kind, Vec<Bytes>) {
    let mut attachment = Vec::new();
    let kind = match outcome {
        Outcome::Done => Kind::Done(wire::Done {}),
        Outcome::Stored { status, offsets, epoch, sequence, unrouted } => {
            let offsets = offsets.into_iter().map(|offset| offset.0).collect();
            Kind::Sent(wire::Sent {
                status: send_status(status).into(),
                offsets,
                epoch: epoch.0,
                sequence: sequence.0,
                unrouted: unrouted.map(|messages| wire::Unrouted { messages }),
            })
        }
        Outcome::Messages { epoch, runs, moved, skipped, clock } => {
            if !runs.is_empty() {
                attachment = Batch::encode(runs.iter().map(|found| &found.run));
            }
            let spans = runs.iter().map(span).collect();
            let [moved, skipped] = [moved, skipped].map(|places| {
                places
                    .into_iter()
                    .map(|(queue, offset)| wire::Moved { queue, offset: offset.0 })
                    .collect()
            });
            let (now_ms, topic_ttl_ms) = clock.map_or((0, 0), |(now, ttl_ms)| (now.0, ttl_ms));
            Kind::Messages(wire::Messages {
                epoch: epoch.0,
                spans,
                moved,
                skipped,
                now_ms,
                topic_ttl_ms,
            })
        }
        Outcome::Bounds { epoch, generation, queues, may_be_behind } => {
            let queues = queues.iter().map(|queue| wire::QueueBounds {
                start: queue.start.0,
                end: queue.end.0,
                floor: queue.floor.0,
                messages: queue.messages,
                pending: queue.pending,
            });
            Kind::Queues(wire::Queues {
                epoch: epoch.0,
                generation,
                queues: queues.collect(),
                may_be_behind,
            })
        }
        Outcome::Offsets { epoch, offsets } => Kind::Offsets(wire::Offsets {
            epoch: epoch.0,
            offsets: offsets.into_iter().map(|offset| offset.0).collect(),
        }),
        Outcome::Diverged(at) => Kind::Diverged(wire::Diverged { sequence: at.0 }),
        Outcome::Snapshot(snapshot) => return peers::wire::snapshot(snapshot),
        Outcome::Pinned(page) => return peers::wire::pinned(&page),
        Outcome::Records(shipment) => return peers::wire::shipment(&shipment),
        Outcome::BackupPoint(point) => return super::backup::point(point),
        Outcome::Inventory(inventory) => super::backup::inventory(inventory),
        Outcome::Lag(report) => Kind::Lag(lag(report)),
        Outcome::Trace(trace) => Kind::Trace(super::diagnosis::trace(trace)),
        Outcome::Holdings(holdings) => Kind::Holdings(super::diagnosis::holdings(holdings)),
        Outcome::Sightings(_) => unreachable!("the core makes a trace of them"),
        Outcome::Pulled(_) | Outcome::Cursor { .. } | Outcome::Locked(_) => {
            unreachable!("no native request asks for it")
        }
        Outcome::Counted(messages) => Kind::Counted(wire::Counted { messages }),
        Outcome::Settled { lapsed } => Kind::Settled(wire::Settled { lapsed: ranges(lapsed) }),
        Outcome::Decided(Decided { contradicted, forgotten, lost }) => {
            Kind::Decided(wire::Decided {
                contradicted: ranges(contradicted),
                forgotten: ranges(forgotten),
                lost: ranges(lost),
            })
        }
        Outcome::Transactions(Listing { epoch, transactions, open, parked }) => {
            let halves: Vec<_> =
                transactions.iter().filter_map(|it| Some(&it.half.as_ref()?.run)).collect();
            if !halves.is_empty() {
                attachment = Batch::encode(halves.into_iter());
            }
            let transactions = transactions.into_iter().map(transaction).collect();
            Kind::Transactions(wire::Transactions { epoch: epoch.0, transactions, open, parked })
        }
    };
    (kind, attachment)
}

fn ranges(offsets: Vec<Offsets>) -> Vec<wire::OffsetRange> {
    let range =
        |(queue, range): Offsets| wire::OffsetRange { queue, start: range.start, end: range.end };
    offsets.into_iter().map(range).collect()
}

fn transaction(
    Transaction { lane, offset, topic, standing, checks, half }: Transaction,
) -> wire::Transaction {
    let state = match standing {
        Standing::Open => TransactionState::Open,
        Standing::Parked => TransactionState::Parked,
        Standing::Committed => TransactionState::Committed,
        Standing::RolledBack => TransactionState::RolledBack,
        Standing::Forgotten => TransactionState::Forgotten,
        Standing::Lost => TransactionState::Lost,
    };
    let place =
        Some(wire::HalfPlace { topic_id: lane.topic.0, queue: queue_of(lane).number, offset });
    wire::Transaction { place, topic, state: state.into(), checks, span: half.as_ref().map(span) }
}

fn lag(report: Lag) -> wire::Lag {
    let queues = report.queues.into_iter().map(|row| wire::QueueLag {
        group_id: row.group.0,
        topic_id: row.queue.topic.0,
        queue: row.queue.number,
        floor: row.floor.0,
        end: row.end.0,
        waiting: row.waiting,
        in_flight: row.in_flight,
        expired: row.expired,
        oldest_age_ms: row.oldest_age_ms,
    });
    let subscriptions = report.subscriptions.into_iter().map(|row| {
        let members = row.members.into_iter().map(|(name, member)| wire::Member {
            name,
            connected: member.connected,
            in_flight: member.in_flight,
            queues: member.queues,
            behind: member.behind,
        });
        let stuck =
            row.stuck.into_iter().map(|Stuck { queue, offset, order_key, attempts, reason }| {
                wire::Stuck { queue, offset, order_key, attempts, reason }
            });
        // An unknown age may be any.
        let oldest = row.held.into_iter().max_by_key(|(_, held)| held.age_ms.unwrap_or(u64::MAX));
        let oldest_held = oldest.map(|(queue, Held { member, offset, age_ms, .. })| wire::Held {
            member,
            queue,
            offset: offset.0,
            age_ms,
        });
        wire::SubscriptionLag {
            group_id: row.group.0,
            topic_id: row.topic.0,
            retrying: row.retrying,
            in_flight: row.in_flight,
            dead: row.dead,
            members: members.collect(),
            stuck: stuck.collect(),
            oldest_held,
            due_retries: row.due_retries.as_ref().map_or(0, |due| due.count),
            oldest_retry_age_ms: row.due_retries.and_then(|due| due.age_ms),
        }
    });
    wire::Lag { queues: queues.collect(), subscriptions: subscriptions.collect() }
}

fn span(found: &Found) -> wire::Span {
    wire::Span {
        queue: queue_of(found.queue).number,
        offset: found.offset.0,
        sequence: found.sequence.0,
        epoch: found.epoch.0,
        stored_at_ms: found.time.0,
        due_ms: found.due.unwrap_or_default().0,
        ..wire::Span::default()
    }
}
