//! Decisions on their way to the brokers.
//!
//! A round is one Decide request. It collects decisions for as long as it waits for its turn, so
//! rounds grow with the load and nothing waits on a timer.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::wire::{self, request};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::{DecideError, Decision, Place, TransactionId};
use crate::Error;
use crate::client::Core;
use crate::consumer::{Ranges, covers};
use crate::context::OnDrop;
use crate::meter::{ByTopic, DecisionMeter, Shared};
use crate::outcome::{Outcome, Watcher};

/// For each set. Writing more would not get them stored sooner.
const MAX_UNANSWERED: usize = 4;
/// What a broker takes in one request.
const MAX_RANGES: usize = 4096;
const MAX_DECISIONS: usize = 65_536;

type Answer = Result<wire::Decided, Error>;

/// The rounds of one client, by set.
#[derive(Default)]
pub(crate) struct Deciders {
    sets: Mutex<BTreeMap<String, Decider>>,
    meters: ByTopic<DecisionMeter>,
}

struct Decider {
    /// Those that have not had their turn, oldest first.
    rounds: Vec<Round>,
    turns: Arc<Semaphore>,
}

struct Round {
    subject: Subject,
    ranges: Ranges,
    decisions: usize,
    /// A decision that came later would lose too much of its time-out to the round's deadline.
    open_until: Instant,
    answer: Arc<Outcome<Answer>>,
}

/// What the decisions of a round have in common. If it held both a commit and a rollback of one
/// transaction, its answer would not say which of them was contradicted.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Subject {
    topic_id: u64,
    epoch: u64,
    decision: Decision,
    by_operator: bool,
}

/// A decision that is being sent, whether or not this is kept.
pub(crate) struct Deciding {
    answer: Watcher<Answer>,
    place: Place,
    decision: Decision,
}

impl Deciders {
    pub fn decide(
        core: &Arc<Core>,
        topic: &str,
        set: &str,
        place: Place,
        decision: Decision,
    ) -> Deciding {
        Self::send(core, topic, set, place, decision, false)
    }

    /// Decides in place of the producer.
    pub fn overrule(
        core: &Arc<Core>,
        topic: &str,
        set: &str,
        place: Place,
        decision: Decision,
    ) -> Deciding {
        Self::send(core, topic, set, place, decision, true)
    }

    fn send(
        core: &Arc<Core>,
        topic: &str,
        set: &str,
        place: Place,
        decision: Decision,
        by_operator: bool,
    ) -> Deciding {
        let subject =
            Subject { topic_id: place.topic_id, epoch: place.epoch, decision, by_operator };
        let (now, range) = (Instant::now(), place.range());
        let mut sets = core.deciders.sets.lock();
        let Decider { rounds, turns } = match sets.get_mut(set) {
            Some(decider) => decider,
            None => sets.entry(set.into()).or_insert(Decider {
                rounds: Vec::new(),
                turns: Arc::new(Semaphore::new(MAX_UNANSWERED)),
            }),
        };
        let newest = rounds.iter_mut().rev().find(|round| round.subject == subject);
        if let Some(round) = newest.filter(|round| round.has_room(now)) {
            round.add(range);
            return Deciding { answer: round.answer.watch(), place, decision };
        }
        let (answer, turns) = (Outcome::new(), turns.clone());
        let open_until = now + (core.context.timeout / 20).min(Duration::from_millis(100));
        let ranges = Ranges::default();
        let mut round = Round { subject, ranges, decisions: 0, open_until, answer: answer.clone() };
        round.add(range);
        rounds.push(round);
        drop(sets);
        let deciding = Deciding { answer: answer.watch(), place, decision };
        let meter = core.deciders.meters.get(topic, DecisionMeter::new);
        spawn_round(core.clone(), set.into(), turns, answer, meter);
        deciding
    }

    /// Closes the round that has this answer, unless it is closed.
    fn take(&self, set: &str, answer: &Arc<Outcome<Answer>>) -> Option<Round> {
        let mut sets = self.sets.lock();
        let rounds = &mut sets.get_mut(set)?.rounds;
        let index = rounds.iter().position(|round| Arc::ptr_eq(&round.answer, answer))?;
        Some(rounds.remove(index))
    }
}

fn spawn_round(
    core: Arc<Core>,
    set: Arc<str>,
    turns: Arc<Semaphore>,
    answer: Arc<Outcome<Answer>>,
    meter: Shared<DecisionMeter>,
) {
    let (context, consuming) = (core.context.clone(), core.consuming.clone());
    let deadline = context.deadline();
    let for_stop = (core.clone(), set.clone(), answer.clone());
    let stop = OnDrop(move || {
        let (core, set, answer) = &for_stop;
        core.deciders.take(set, answer);
        answer.set(Err(Error::Closed));
    });
    context.spawn(consuming.track_future(async move {
        let _stop = stop;
        // Without a turn the deadline has passed, and the link says what was in the way.
        let _turn = timeout_at(deadline, turns.acquire()).await;
        let round = core.deciders.take(&set, &answer);
        let Some((round, link)) = round.zip(core.routes.masters.link(&set)) else { return };
        let (decision, decisions) = (round.subject.decision, round.decisions as u64);
        let result = link.ask(0, round.into_request(), deadline).await;
        meter.count(decision, decisions, result.as_ref().ok());
        if let Err(error) = &result {
            core.report_to_shutdown(error);
        }
        answer.set(result);
    }));
}

impl Round {
    fn has_room(&self, now: Instant) -> bool {
        self.ranges.len() < MAX_RANGES && self.decisions < MAX_DECISIONS && now <= self.open_until
    }

    fn add(&mut self, range: wire::OffsetRange) {
        self.ranges.add(range.queue, range.start..range.end);
        self.decisions += 1;
    }

    fn into_request(mut self) -> request::Kind {
        let Subject { topic_id, epoch, decision, by_operator } = self.subject;
        let (commit, roll_back) = match decision {
            Decision::Commit => (self.ranges.merged(), Vec::new()),
            Decision::RollBack => (Vec::new(), self.ranges.merged()),
        };
        request::Kind::Decide(wire::Decide { topic_id, epoch, commit, roll_back, by_operator })
    }
}

impl Deciding {
    /// Waits for the answer. Only an error needs the `id`.
    pub async fn confirmed(self, id: impl Fn() -> TransactionId) -> Result<(), DecideError> {
        let Self { mut answer, place, decision } = self;
        let is_in = |ranges: &[_]| covers(ranges, place.queue, place.offset);
        let judge = |answer: &Answer| match answer {
            Err(cause) => Err(DecideError::of(id(), cause.clone())),
            Ok(answer) if is_in(&answer.contradicted) => {
                Err(DecideError::Contradicted { id: id(), decided: decision.opposite() })
            }
            Ok(answer) if is_in(&answer.forgotten) => Err(DecideError::Forgotten { id: id() }),
            Ok(answer) if is_in(&answer.lost) => Err(DecideError::Lost { id: id() }),
            Ok(_) => Ok(()),
        };
        poll_fn(|cx| answer.poll(cx).map(judge)).await
    }
}
