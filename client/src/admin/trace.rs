//! What has become of a message.

use std::cmp::Reverse;
use std::time::SystemTime;

use apogeemq_protocol::wire::{self, request, trace_message::By};
use apogeemq_protocol::{MessageId, Timestamp};
use futures_util::future::join_all;

use super::Admin;
use crate::link::OwnLink;
use crate::{Error, Server};

const MAX_IDS: u32 = 32;
const MAX_ROUNDS: usize = 4;

/// What the brokers know of the messages with an id or a key.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trace {
    /// Newest first. A message that was stored twice is here twice.
    pub messages: Vec<TracedMessage>,
    /// The brokers that did not answer.
    pub silent: Vec<SilentBroker>,
    /// The sets whose masters did not answer, so that their part is missing or may be out of date.
    pub sets_without_master: Vec<String>,
    /// Whether messages or groups were left out because there are too many.
    pub more: bool,
}

/// A broker that could not be asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SilentBroker {
    /// The name of its set.
    pub broker: String,
    /// Its id in that set.
    pub id: u32,
    /// Why.
    pub cause: Error,
}

/// One stored message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TracedMessage {
    /// The id that its producer gave it.
    pub id: MessageId,
    /// The topic that it was sent to.
    pub topic: String,
    /// The name of the set that holds it.
    pub broker: String,
    /// Its queue there.
    pub queue: u32,
    /// Its offset. Half and scheduled messages have offsets of their own.
    pub offset: u64,
    /// When its latest copy was stored.
    pub stored_at: SystemTime,
    /// When it is due, if it has a delay.
    pub due_at: Option<SystemTime>,
    /// How far it has come.
    pub stage: Stage,
    /// Each broker of the set.
    pub replicas: Vec<ReplicaCopy>,
    /// Each group of the topic, or each member of a broadcasting one, once it has been visible.
    pub groups: Vec<GroupFate>,
}

/// What one broker has of a message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReplicaCopy {
    /// The broker's id in its set.
    pub id: u32,
    /// `HOST:PORT`.
    pub address: String,
    /// Whether the nameservers take it for the master.
    pub is_master: bool,
    /// What it has.
    pub state: CopyState,
}

/// Where one group stands with a message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupFate {
    /// The name of the group.
    pub group: String,
    /// The member of a broadcasting group that this is about, or the one that holds the message.
    pub member: Option<String>,
    /// Where it stands.
    pub fate: Fate,
    /// How many attempts are known to have failed.
    pub attempts: u32,
    /// Why the last one did, if that is known.
    pub reason: Option<String>,
    /// When it is to be retried.
    pub due_at: Option<SystemTime>,
}

/// An enum whose variants each have a word, and the same names as those of a wire enum if one is given.
macro_rules! worded {
    ($(#[$doc:meta])* $name:ident $(from $wire:ident)? { $($(#[$about:meta])* $variant:ident $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* $variant,)*
            /// The broker did not answer, or is newer than this client.
            Unknown,
        }

        impl $name {
            /// Its name in lower case, with hyphens.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                    Self::Unknown => "unknown",
                }
            }
        }

        worded!(@convert $name $($wire)?; $($variant)*);
    };
    (@convert $name:ident; $($variant:ident)*) => {};
    (@convert $name:ident $wire:ident; $($variant:ident)*) => {
        impl $name {
            fn from_wire(code: wire::$wire) -> Self {
                match code {
                    $(wire::$wire::$variant => Self::$variant,)*
                    wire::$wire::Unspecified => Self::Unknown,
                }
            }
        }
    };
}

worded! {
    /// How safe a message is on one broker.
    CopyState {
        /// It is on the broker's disk.
        Synced "synced",
        /// It is in the broker's log, and a power cut could take it.
        Written "written",
        /// The broker does not have it.
        Missing "missing",
    }
}

worded! {
    /// How far a message has come in its topic.
    Stage from MessageStage {
        /// It waits for a disk or an in-sync slave, and no consumer sees it yet.
        Uncommitted "uncommitted",
        /// Its transaction is open.
        Half "half",
        /// Its transaction waits for an operator.
        Parked "parked",
        /// Its transaction was rolled back.
        RolledBack "rolled-back",
        /// Its time has not come.
        Scheduled "scheduled",
        /// It was cancelled before its time.
        Cancelled "cancelled",
        /// It is in its queue.
        Visible "visible",
        /// Retention has taken it from its queue.
        Removed "removed",
    }
}

worded! {
    /// Where a group stands with a message.
    Fate from Fate {
        /// No consumer has it.
        Waiting "waiting",
        /// A consumer holds it.
        InFlight "in-flight",
        /// It has failed, and waits for another attempt.
        Retrying "retrying",
        /// It is a dead letter.
        Dead "dead",
        /// Its dead letter was dropped.
        Purged "purged",
        /// Or skipped by the group's start, a reset or an earlier filter, which leave the same mark.
        Acked "acked",
        /// The group's present filter rejects it.
        FilteredOut "filtered-out",
        /// Retention has taken it, and some messages of its queue before they were acked.
        AckedOrExpired "acked-or-expired",
        /// It is a dead letter of a broadcasting group, which does not record of which member.
        AckedOrDead "acked-or-dead",
        /// A slave has answered, which does not see what consumers hold.
        WaitingOrInFlight "waiting-or-in-flight",
    }
}

impl Admin {
    /// Asks every broker what has become of the message with this id, in one topic or in all.
    pub async fn trace_by_id(&self, topic: Option<&str>, id: &MessageId) -> Result<Trace, Error> {
        self.trace(topic, By::MessageId(id.to_string())).await
    }

    /// The same for the messages with this key: the newest 32 of each set.
    pub async fn trace_by_key(&self, topic: Option<&str>, key: &str) -> Result<Trace, Error> {
        if key.is_empty() {
            return Err(Error::invalid("the key is empty"));
        }
        self.trace(topic, By::Key(key.into())).await
    }

    async fn trace(&self, topic: Option<&str>, by: By) -> Result<Trace, Error> {
        let route = match topic {
            Some(topic) => Some(self.client.core.routes.current(topic, self.deadline()).await?),
            None => None,
        };
        let topic_id = route.as_ref().map_or(0, |route| route.topic_id);
        let ask = &wire::TraceMessage { topic_id, by: Some(by), limit: MAX_IDS };
        let mut sets = self.get_cluster(self.deadline()).await?.sets;
        sets.retain(|set| {
            route.as_ref().is_none_or(|it| it.shares.iter().any(|share| *share.set == set.name))
        });
        let asked = sets.iter().map(|set| {
            join_all(set.brokers.iter().map(|broker| self.trace_on(set, &broker.address, ask)))
        });
        let mut trace = Trace::default();
        for (set, answers) in sets.iter().zip(join_all(asked).await) {
            trace.add(set, &answers);
        }
        trace.messages.sort_by_key(|message| Reverse(message.stored_at));
        Ok(trace)
    }

    /// Asks until no message has moved during a search.
    async fn trace_on(
        &self,
        set: &wire::BrokerSet,
        address: &str,
        ask: &wire::TraceMessage,
    ) -> Result<wire::Trace, Error> {
        let server = Server::Broker(set.name.as_str().into());
        let link = OwnLink::spawn(&self.client.core.context, server, vec![address.into()]);
        let once = || {
            let request = request::Kind::TraceMessage(ask.clone());
            link.call_if_up::<wire::Trace>(0, request, self.deadline())
        };
        let mut answer = once().await?;
        for _ in 1..if answer.copies_seen == 0 { 1 } else { MAX_ROUNDS } {
            let next = once().await?;
            if next.copies_seen == answer.copies_seen {
                break;
            }
            answer = next;
        }
        Ok(answer)
    }
}

impl Trace {
    fn add(&mut self, set: &wire::BrokerSet, answers: &[Result<wire::Trace, Error>]) {
        let replicas = || set.brokers.iter().zip(answers);
        self.silent.extend(replicas().filter_map(|(broker, answer)| {
            let cause = answer.as_ref().err()?.clone();
            Some(SilentBroker { broker: set.name.clone(), id: broker.id, cause })
        }));
        let answered = replicas().filter_map(|(broker, it)| Some((broker, it.as_ref().ok()?)));
        // A master that has been replaced may not know it yet.
        let best = answered.max_by_key(|(broker, answer)| {
            (answer.is_master && set.master == Some(broker.id), broker.in_sync, answer.copies_seen)
        });
        if best.is_none_or(|(broker, it)| !it.is_master || set.master != Some(broker.id)) {
            self.sets_without_master.push(set.name.clone());
        }
        let Some((_, best)) = best else { return };
        self.more |= best.more;
        for message in &best.messages {
            let Ok(id) = message.message_id.parse() else { continue };
            let replicas = replicas().map(|(broker, answer)| ReplicaCopy {
                id: broker.id,
                address: broker.address.clone(),
                is_master: set.master == Some(broker.id),
                state: answer.as_ref().map_or(CopyState::Unknown, |it| copy_state(it, message)),
            });
            self.messages.push(TracedMessage {
                id,
                topic: message.topic.clone(),
                broker: set.name.clone(),
                queue: message.queue,
                offset: message.offset,
                stored_at: Timestamp(message.stored_at_ms).into(),
                due_at: time(message.due_ms),
                stage: Stage::from_wire(message.stage()),
                replicas: replicas.collect(),
                groups: message.groups.iter().map(group_fate).collect(),
            });
        }
    }
}

fn copy_state(answer: &wire::Trace, wanted: &wire::TracedMessage) -> CopyState {
    let mut copies = answer.messages.iter();
    match copies.find(|copy| (copy.sequence, copy.epoch) == (wanted.sequence, wanted.epoch)) {
        Some(copy) if copy.synced => CopyState::Synced,
        Some(_) => CopyState::Written,
        None => CopyState::Missing,
    }
}

fn group_fate(told: &wire::GroupFate) -> GroupFate {
    let text = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    GroupFate {
        group: told.group.clone(),
        member: text(&told.member),
        fate: Fate::from_wire(told.fate()),
        attempts: told.attempts,
        reason: text(&told.reason),
        due_at: time(told.due_ms),
    }
}

fn time(ms: u64) -> Option<SystemTime> {
    (ms != 0).then(|| Timestamp(ms).into())
}
