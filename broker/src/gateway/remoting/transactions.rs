//! Ending transactions, and asking producers about those that stay open.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogeemq_node::Caller;
use apogeemq_protocol::remoting::code::{push, response};
use apogeemq_protocol::remoting::{Command, Failure, offset_message_id, sys_flag};
use apogeemq_protocol::{Epoch, Handle, QueueId, QueueOffset, TopicId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::connection::Connection;
use super::dispatch::Answer;
use crate::core::{Check, Decide, Offer, Operation, Outcome};
use crate::state::{is_half, queue_of};

/// How many checks a producer may have unanswered. Java's client queues 2,000 and drops the rest.
const CREDIT: u32 = 256;
const MAX_GROUPS: usize = 1024;
const MAX_REMEMBERED: usize = 1024;
/// Every client has it, for its own use.
const INNER_GROUP: &str = "CLIENT_INNER_PRODUCER";

/// A half message's queue, its offset there, and the epoch in which it had that.
type HalfPlace = (QueueId, QueueOffset, Epoch);

/// One connection's part in transactions.
#[derive(Default)]
pub(super) struct Transactions {
    /// Spares most decisions a read of the log.
    recent: Mutex<BTreeMap<Handle, HalfPlace>>,
    checkers: Mutex<Checkers>,
    changed: Notify,
}

#[derive(Default)]
struct Checkers {
    by_group: BTreeMap<String, Checker>,
    last_id: u64,
    closed: Vec<u64>,
}

struct Checker {
    id: u64,
    caller: Arc<Caller>,
    /// Checks that have been sent and not answered.
    unanswered: u32,
    /// Credit that the core is still to be given.
    owed: u32,
}

impl Transactions {
    pub fn remember(&self, handle: Handle, place: HalfPlace) {
        let mut recent = self.recent.lock();
        recent.insert(handle, place);
        if recent.len() > MAX_REMEMBERED {
            recent.pop_first();
        }
    }

    /// From now on the client is asked about the transactions of these producer groups.
    pub fn answer_for(
        &self,
        caller: &Arc<Caller>,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) {
        let Checkers { by_group, last_id, .. } = &mut *self.checkers.lock();
        for group in groups {
            let group = group.as_ref();
            if group != INNER_GROUP && !by_group.contains_key(group) && by_group.len() < MAX_GROUPS
            {
                *last_id += 1;
                by_group.insert(
                    group.into(),
                    Checker { id: *last_id, caller: caller.clone(), unanswered: 0, owed: CREDIT },
                );
                self.changed.notify_one();
            }
        }
    }

    pub fn stop_answering_for(&self, group: &str) {
        let Checkers { by_group, closed, .. } = &mut *self.checkers.lock();
        closed.extend(by_group.remove(group).map(|checker| checker.id));
        self.changed.notify_one();
    }

    /// An answer may come on another connection, or never.
    pub fn restore_credit(&self) {
        for checker in self.checkers.lock().by_group.values_mut() {
            checker.owed += std::mem::take(&mut checker.unanswered);
        }
        self.changed.notify_one();
    }
}

impl Connection<'_> {
    pub async fn end_transaction(&self, caller: &Caller, request: &Command) -> Answer {
        let (fields, transactions) = (&request.fields, &self.transactions);
        let (handle, verdict) =
            (Handle(fields.number("commitLogOffset")?), fields.number("commitOrRollback")?);
        if fields.flag("fromTransactionCheck") == Some(true)
            && let Some(checker) =
                transactions.checkers.lock().by_group.get_mut(fields.text("producerGroup")?)
            && checker.unanswered > 0
        {
            (checker.unanswered, checker.owed) = (checker.unanswered - 1, checker.owed + 1);
            transactions.changed.notify_one();
        }
        let commits = match verdict {
            sys_flag::COMMITTED => true,
            sys_flag::ROLLED_BACK => false,
            0 => return Ok(Command::success()),
            _ => return Err(Failure::invalid("a transaction ends with 8, 12 or 0")),
        };
        let (turn, remembered) =
            (self.turn.lock().await, transactions.recent.lock().remove(&handle));
        let (queue, offset, epoch) = match remembered {
            Some(place) => place,
            None => match self.locate(caller, handle).await? {
                (found, _) if is_half(found.queue) => {
                    (queue_of(found.queue), found.offset, found.epoch)
                }
                _ => return Err(Failure::new(response::SYSTEM_ERROR, "that is no half message")),
            },
        };
        if fields.number::<u64>("tranStateTableOffset")? != offset.0 {
            return Err(Failure::new(
                response::SYSTEM_ERROR,
                "the two offsets are not of one half message",
            ));
        }
        let offsets = vec![(queue.number, offset.0..offset.0 + 1)];
        let (commit, roll_back) =
            if commits { (offsets, Vec::new()) } else { (Vec::new(), offsets) };
        let decide = Decide {
            topic: queue.topic,
            epoch: Some(epoch),
            commit,
            roll_back,
            by_operator: false,
        };
        let asked = self.desk.submit(caller.principal(), 0, Operation::Decide(decide)).await?;
        drop(turn);
        match asked.answer().await? {
            Outcome::Decided(decided) if decided == Default::default() => Ok(Command::success()),
            _ => Err(Failure::new(
                response::ILLEGAL_OPERATION,
                "the transaction has been decided otherwise, or is no longer known",
            )),
        }
    }

    pub fn on_check(&self, Check { checker, topic, half, number, .. }: Check) {
        let mut checkers = self.transactions.checkers.lock();
        checkers
            .by_group
            .values_mut()
            .filter(|it| it.id == checker)
            .for_each(|it| it.unanswered += 1);
        drop(checkers);
        // Without a heartbeat, the client is taken to read only what all can.
        let pulse = self.pulse.lock().as_ref().map(|pulse| pulse.requests[0].clone());
        let mut records = self.records(&pulse.unwrap_or(Command::success()), &topic);
        let (entry, body) = half.run.first();
        let (id, handle, mut offset_id) =
            (entry.id(), Handle::new(half.sequence, half.epoch), String::new());
        records.push(&half, 0, (entry, body), Some(number));
        offset_message_id(&mut offset_id, self.store_host, handle.0);
        self.transactions.remember(handle, (queue_of(half.queue), half.offset, half.epoch));
        let check = Command::new(push::CHECK_TRANSACTION)
            .with("commitLogOffset", handle.0)
            .with("tranStateTableOffset", half.offset)
            .with("msgId", &id)
            .with("transactionId", &id)
            .with("offsetMsgId", offset_id)
            .with("topic", &topic)
            .with("bname", &self.gateway.set);
        self.client.tell(check.with_body(records.bytes));
    }

    /// The broker has stopped being master, and the credit has gone with that.
    pub fn on_checker_ended(&self, id: u64) {
        let mut checkers = self.transactions.checkers.lock();
        for checker in checkers.by_group.values_mut().filter(|checker| checker.id == id) {
            (checker.unanswered, checker.owed) = (0, CREDIT);
        }
    }

    /// Keeps the core told who can be asked, for as long as the connection lasts. What it refuses,
    /// as it does while this broker is no master, is offered again at the next tick.
    pub async fn keep_offering(&self) {
        let transactions = &self.transactions;
        loop {
            transactions.changed.notified().await;
            let closed = std::mem::take(&mut transactions.checkers.lock().closed);
            for checker in closed {
                let _ = self
                    .desk
                    .ask(apogeemq_node::Principal::server(), 0, Operation::CloseChecker { checker })
                    .await;
            }
            let offers: Vec<_> = (transactions.checkers.lock().by_group.iter())
                .filter(|(_, checker)| checker.owed > 0 && self.gateway.leads())
                .map(|(group, it)| {
                    (
                        it.caller.principal(),
                        Offer {
                            checker: it.id,
                            group: group.clone(),
                            topic: TopicId::default(),
                            credit: it.owed,
                        },
                    )
                })
                .collect();
            for (principal, offer) in offers {
                let (group, credit) = (offer.group.clone(), offer.credit);
                if self.desk.ask(principal, 0, Operation::OfferChecks(offer)).await.is_ok()
                    && let Some(checker) = transactions.checkers.lock().by_group.get_mut(&group)
                {
                    checker.owed = checker.owed.saturating_sub(credit);
                }
            }
        }
    }
}
