//! From native requests to the core's operations.

use std::time::Duration;

use apogeemq_protocol::batch::{Batch, Origin, RunBuilder};
use apogeemq_protocol::limits::{
    MAX_DELAY, MAX_LEASE, MAX_REASON_BYTES, MAX_SENT_BACK_MESSAGES, MessageLimits,
};
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::request::Kind;
use apogeemq_protocol::wire::{
    self, Done, Refusal, RefusalCode, find_messages, response, send_back, trace_message,
};
use apogeemq_protocol::{Epoch, GroupId, QueueId, QueueOffset, Sequence, Timestamp, TopicId};
use apogeemq_store::{DueKey, Needle};
use bytes::Bytes;

use super::fields::{check_ranges, checked_batch, numbering_of, offsets, target};
use super::replies::Errand;
use crate::core::{
    Among, Amount, BackupOperation, Decide, Delay, Destination, Expired, Extension, Failure, Offer,
    Open, Operation, Position, Read, Reset, Selection, SendBack, Settle, Temporary, shortened,
};
use crate::peers;

pub(super) enum Translated {
    Operation(Operation),
    Answer(response::Kind),
    Health,
    Replies(Errand),
}

impl Translated {
    /// Of a send. A batch that could not be read counts as one.
    pub fn messages(&self) -> u32 {
        match self {
            Self::Operation(Operation::Append { batch, .. }) => batch.message_count(),
            Self::Operation(Operation::Transact(transact)) => {
                transact.batch.as_ref().map_or(1, Batch::message_count)
            }
            _ => 1,
        }
    }
}

pub(super) fn translate(
    kind: Option<Kind>,
    attachment: Bytes,
    limits: &MessageLimits,
) -> Translated {
    if let Some(Kind::Ping(_)) = kind {
        return Translated::Answer(response::Kind::Done(Done {}));
    }
    if let Some(Kind::GetHealth(_)) = kind {
        return Translated::Health;
    }
    let refused = |refusal| Translated::Answer(response::Kind::Refusal(refusal));
    match kind {
        Some(Kind::OpenReplyAddress(open)) => Translated::Replies(Errand::Open(open)),
        Some(Kind::SendReply(reply)) => Translated::Replies(Errand::Send(reply, attachment)),
        kind => operation(kind, attachment, limits).map_or_else(refused, Translated::Operation),
    }
}

fn operation(
    kind: Option<Kind>,
    attachment: Bytes,
    limits: &MessageLimits,
) -> Result<Operation, Refusal> {
    let amount =
        |messages, bytes: u64| Amount { messages, bytes: bytes.try_into().unwrap_or(usize::MAX) };
    Ok(match kind {
        Some(Kind::Send(send)) => {
            let batch = checked_batch(attachment, limits)?;
            let halves = send.targets.iter().zip(batch.runs()).filter(|(target, _)| target.half);
            if halves.flat_map(|(_, run)| run.entries()).any(|entry| entry.transaction().is_none())
            {
                return Err(Refusal::new(
                    RefusalCode::Invalid,
                    "a half message names no producer group",
                ));
            }
            let targets = send.targets.iter().map(target).collect();
            let numbering = send.numbering.map(|numbering| numbering_of(&numbering)).transpose()?;
            Operation::Append { targets, batch, numbering, mandatory: send.mandatory }
        }
        Some(Kind::SendBack(request)) => {
            Operation::SendBack(send_back_of(&request, attachment, limits)?)
        }
        Some(Kind::Settle(settle)) => Operation::Settle(settle_of(settle)?),
        Some(Kind::Transact(transact)) => {
            Operation::Transact(super::transact::translate(transact, attachment, limits)?)
        }
        Some(Kind::Read(read)) => Operation::Read(Read {
            topic: TopicId(read.topic_id),
            positions: positions(&read.positions),
            limit: amount(read.max_messages, read.max_bytes),
            wait: Duration::from_millis(read.wait_ms.into()),
            expired: match read.with_expired {
                true => Expired::Show,
                false => Expired::Skip(unless_zero(read.group_id).map(GroupId)),
            },
        }),
        Some(Kind::Rebind(wire::Rebind { consumer_id, bindings })) => {
            Operation::Rebind { consumer: consumer_id, bindings }
        }
        Some(Kind::OpenConsumer(open)) => opening(
            open.temporary,
            Open {
                consumer: open.consumer_id,
                joined: unless_zero(open.joined_us),
                group: GroupId(open.group_id),
                topic: TopicId(open.topic_id),
                member: open.member,
                credit: amount(open.max_messages, open.max_bytes),
                filter_version: unless_zero(open.filter_version),
                durable: open.durable,
                start_at_end: open.start_at_end,
            },
        ),
        Some(Kind::ResetGroup(reset)) => Operation::Reset(Reset {
            group: GroupId(reset.group_id),
            topic: TopicId(reset.topic_id),
            positions: positions(&reset.positions),
            drop_retries: reset.drop_retries,
        }),
        Some(Kind::PurgeTopic(purge)) => Operation::Purge(TopicId(purge.topic_id)),
        Some(Kind::ListPending(list)) => {
            let topic = TopicId(list.topic_id);
            let after = list.after.map(|place| DueKey {
                time: Timestamp(place.due_ms),
                queue: QueueId { topic, number: place.queue },
                offset: QueueOffset(place.offset),
            });
            Operation::ListPending { topic, after, limit: list.limit }
        }
        Some(Kind::CancelPending(cancel)) => {
            check_ranges(cancel.ranges.len())?;
            Operation::CancelPending {
                topic: TopicId(cancel.topic_id),
                offsets: offsets(cancel.ranges),
                epoch: unless_zero(cancel.epoch).map(Epoch),
            }
        }
        Some(Kind::ReleaseDead(release)) => {
            check_ranges(release.ranges.len())?;
            Operation::ReleaseDead {
                group: GroupId(release.group_id),
                offsets: offsets(release.ranges),
                epoch: unless_zero(release.epoch).map(Epoch),
                replay: release.replay,
            }
        }
        Some(Kind::Decide(decide)) => {
            check_ranges(decide.commit.len() + decide.roll_back.len())?;
            Operation::Decide(Decide {
                topic: TopicId(decide.topic_id),
                epoch: unless_zero(decide.epoch).map(Epoch),
                commit: offsets(decide.commit),
                roll_back: offsets(decide.roll_back),
                by_operator: decide.by_operator,
            })
        }
        Some(Kind::OfferChecks(offer)) => Operation::OfferChecks(Offer {
            checker: offer.checker_id,
            group: offer.producer_group,
            topic: TopicId(offer.topic_id),
            credit: offer.credit,
        }),
        Some(Kind::CloseChecker(close)) => Operation::CloseChecker { checker: close.checker_id },
        Some(Kind::Recheck(recheck)) => {
            check_ranges(recheck.ranges.len())?;
            Operation::Recheck {
                topic: TopicId(recheck.topic_id),
                offsets: offsets(recheck.ranges),
                epoch: unless_zero(recheck.epoch).map(Epoch),
            }
        }
        Some(Kind::ListTransactions(list)) => Operation::Transactions(Selection::Undecided {
            topic: unless_zero(list.topic_id).map(TopicId),
            parked_only: list.parked_only,
            after: list.after.map(half_place),
            limit: list.limit,
        }),
        Some(Kind::GetTransaction(get)) => Operation::Transactions(Selection::One(
            half_place(get.place.unwrap_or_default()),
            unless_zero(get.epoch).map(Epoch),
        )),
        Some(Kind::CloseConsumer(close)) => {
            Operation::CloseConsumer { consumer: close.consumer_id, is_returning: close.returning }
        }
        Some(Kind::GetQueues(get)) => Operation::Bounds {
            topic: TopicId(get.topic_id),
            group: unless_zero(get.group_id).map(GroupId),
        },
        Some(Kind::GetLag(get)) => Operation::Lag {
            group: unless_zero(get.group_id).map(GroupId),
            topic: unless_zero(get.topic_id).map(TopicId),
        },
        Some(Kind::GetHoldings(_)) => Operation::Holdings,
        Some(Kind::FindOffsets(find)) => {
            Operation::OffsetsAt { topic: TopicId(find.topic_id), time: Timestamp(find.time_ms) }
        }
        Some(Kind::FindMessages(find)) => {
            let among = match (find.pending, find.half) {
                (false, false) => Among::Visible,
                (true, false) => Among::Pending,
                (false, true) => Among::Half,
                (true, true) => {
                    return Err(Refusal::new(
                        RefusalCode::Invalid,
                        "no message is both pending and half",
                    ));
                }
            };
            let needle = needle(find.by)?;
            Operation::Find { topic: TopicId(find.topic_id), needle, limit: find.limit, among }
        }
        Some(Kind::TraceMessage(trace)) => Operation::Trace {
            topic: unless_zero(trace.topic_id).map(TopicId),
            needle: needle(trace.by.map(|by| match by {
                trace_message::By::MessageId(id) => find_messages::By::MessageId(id),
                trace_message::By::Key(key) => find_messages::By::Key(key),
            }))?,
            limit: trace.limit,
        },
        Some(Kind::SwitchMaster(switch)) => {
            Operation::HandOver { successor: switch.successor, leaving: false }
        }
        Some(Kind::GetBackupPoint(get)) => {
            Operation::Backup(get.set, BackupOperation::Point { with_state: get.with_state })
        }
        Some(Kind::CopyRecords(copy)) => {
            Operation::Backup(copy.set, BackupOperation::Records(Sequence(copy.sequence)))
        }
        Some(Kind::CopyPinned(copy)) => {
            let range = Sequence(copy.start)..Sequence(copy.end);
            Operation::Backup(copy.set, BackupOperation::Pinned(range))
        }
        Some(Kind::GetInventory(_)) => Operation::Inventory,
        Some(Kind::Follow(follow)) => Operation::Peer(peers::wire::follow_from(follow)),
        Some(Kind::Progress(progress)) => Operation::Peer(peers::wire::progress_from(progress)),
        Some(Kind::FetchPinned(fetch)) => Operation::Peer(peers::wire::fetch_pinned_from(fetch)),
        Some(Kind::FetchRecords(fetch)) => Operation::Peer(peers::wire::fetch_from(fetch)),
        Some(_) => {
            let reason = "this is a broker, and the request is for a nameserver; check the address";
            return Err(Refusal::new(RefusalCode::Unsupported, reason));
        }
        None => {
            return Err(Refusal::new(
                RefusalCode::Unsupported,
                "this broker does not know the request's kind",
            ));
        }
    })
}

fn opening(temporary: Option<wire::Temporary>, open: Open) -> Operation {
    let Some(wire::Temporary { filter, bound, bindings }) = temporary else {
        return Operation::OpenConsumer(open);
    };
    let wire::Filter { tags, selector } = filter.unwrap_or_default();
    let bindings = (bound || !bindings.is_empty()).then_some(bindings);
    Operation::OpenTemporary(open, Temporary { tags, selector, bindings })
}

fn needle(by: Option<find_messages::By>) -> Result<Needle, Refusal> {
    match by {
        Some(find_messages::By::MessageId(id)) => {
            id.parse().map(Needle::Id).map_err(|error| Refusal::new(RefusalCode::Invalid, error))
        }
        Some(find_messages::By::Key(key)) => Ok(Needle::Key(key)),
        None => Err(Refusal::new(RefusalCode::Invalid, "a look-up needs a message id or a key")),
    }
}

fn unless_zero(number: u64) -> Option<u64> {
    (number != 0).then_some(number)
}

fn half_place(place: wire::HalfPlace) -> (QueueId, u64) {
    (QueueId { topic: TopicId(place.topic_id), number: place.queue }, place.offset)
}

fn positions(positions: &[wire::Position]) -> Vec<Position> {
    let positions = positions.iter().map(|position| Position {
        queue: position.queue,
        offset: QueueOffset(position.offset),
        epoch: unless_zero(position.epoch).map(Epoch),
    });
    positions.collect()
}

fn settle_of(settle: wire::Settle) -> Result<Settle, Refusal> {
    let within = |what, ms, limit: Duration| match Duration::from_millis(ms) {
        span if span <= limit => Ok(span),
        _ => Err(Refusal::new(
            RefusalCode::OverLimit,
            format!("the {what} is {ms} ms but the limit is {} ms", limit.as_millis()),
        )),
    };
    check_ranges(settle.failed.len() + settle.extended.len())?;
    let failed = settle.failed.into_iter().map(|failure| {
        Ok(Failure {
            delay: failure.delay_ms.map(|ms| within("delay", ms, MAX_DELAY)).transpose()?,
            reject: failure.reject,
            expired: failure.expired,
            reason: shortened(&failure.reason, MAX_REASON_BYTES).into(),
            offsets: offsets(failure.ranges),
        })
    });
    let extended = settle.extended.into_iter().map(|extension| {
        Ok(Extension {
            lease: within("extension", extension.lease_ms, MAX_LEASE)?,
            offsets: offsets(extension.ranges),
        })
    });
    let mut settle = Settle {
        group: GroupId(settle.group_id),
        topic: TopicId(settle.topic_id),
        consumer: settle.consumer_id,
        member: settle.member,
        epoch: unless_zero(settle.epoch).map(Epoch),
        generation: unless_zero(settle.generation),
        acked: offsets(settle.acked),
        failed: failed.collect::<Result<_, Refusal>>()?,
        extended: extended.collect::<Result<_, Refusal>>()?,
        begun: offsets(settle.begun),
    };
    check_ranges(settle.offsets_mut().count()).map(|()| settle)
}

fn send_back_of(
    request: &wire::SendBack,
    attachment: Bytes,
    limits: &MessageLimits,
) -> Result<SendBack, Refusal> {
    let wire::SendBack { group_id, topic_id, topic, attempts, reason, fate } = request;
    NameKind::Topic.check(topic).map_err(|error| Refusal::new(RefusalCode::Invalid, error))?;
    // Each message grows by its origin.
    if attempts.len() > MAX_SENT_BACK_MESSAGES {
        let reason = format!("at most {MAX_SENT_BACK_MESSAGES} messages are sent back at a time");
        return Err(Refusal::new(RefusalCode::OverLimit, reason));
    }
    let batch = checked_batch(attachment, limits)?;
    let (mut copies, reason) = (RunBuilder::default(), shortened(reason, MAX_REASON_BYTES));
    if let [run] = batch.runs()
        && run.count() as usize == attempts.len()
    {
        for ((entry, body), &attempts) in run.messages().zip(attempts) {
            copies.push_copy(
                &entry,
                &Origin { topic, attempts, reason, ..Origin::default() },
                body,
            );
        }
    }
    let run = copies.finish().ok_or_else(|| {
        Refusal::new(RefusalCode::Invalid, "it needs one run, and attempts for each message")
    })?;
    let to = match *fate {
        Some(send_back::Fate::Dead(true)) => Destination::Dead,
        Some(send_back::Fate::RetryAtMs(ms)) => {
            Destination::Retry(Some(Delay::Until(Timestamp(ms))))
        }
        Some(send_back::Fate::Dead(false)) | None => Destination::Retry(None),
    };
    Ok(SendBack { group: GroupId(*group_id), topic: TopicId(*topic_id), run, to })
}
