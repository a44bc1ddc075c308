//! A producer of half messages, whose database decides between it and its checker.

use apogeemq_client::{Check, CheckAnswer, DecideError, TransactionalProducer};
use tokio::sync::oneshot;

use super::layout::ORDERS;
use super::producing::compose;
use super::{Actor, Phase, Trial};
use crate::{Event, Kind, Label, Outcome, Terms};

/// Reports to `idle` once it has begun its last transaction, and goes on answering checks.
pub(super) async fn transact(mut actor: Actor, idle: oneshot::Sender<()>) {
    let trial = actor.trial.clone();
    let checker = move |check: Check| {
        let label = trial.history().identify(&check).map(|(_, label)| label);
        let answer = match label.map(|label| trial.decide(label, false)) {
            Some(true) => CheckAnswer::Commit,
            Some(false) => CheckAnswer::RollBack,
            None => CheckAnswer::Unknown,
        };
        std::future::ready(Ok(answer))
    };
    let builder = actor.client.transactional_producer("shop", ORDERS);
    let producer = actor.insist(|| builder.clone().build(checker.clone())).await;
    loop {
        actor.pause(1.0).await;
        let is_last = actor.phase() == Phase::Draining;
        if run(&mut actor, &producer).await && is_last {
            break;
        }
    }
    drop(idle);
    std::future::pending().await
}

/// Returns whether the decision was confirmed.
async fn run(actor: &mut Actor, producer: &TransactionalProducer) -> bool {
    let delay = actor.dares(8).then(|| actor.plan().pace * 4);
    let (label, message) =
        compose(actor, Terms { topic: ORDERS, kind: Kind::Half, delay, ..Terms::default() });
    let transaction = match producer.begin(message).await {
        Ok(transaction) => transaction,
        Err(error) => {
            // The SDK rolls back what is stored with a shortfall, so it is as good as unknown.
            actor.record(Event::Sent(label, Outcome::Doubtful(error.to_string())));
            return false;
        }
    };
    actor.record(Event::Sent(label, Outcome::Ok(None)));
    if actor.dares(4) {
        actor.pause(2.0).await;
    }
    if actor.dares(10) {
        return false;
    }
    let wish = !actor.dares(4);
    let commits = actor.trial.decide(label, wish);
    if actor.dares(6) {
        return false;
    }
    let result = if commits { transaction.commit().await } else { transaction.rollback().await };
    match &result {
        Ok(()) | Err(DecideError::Unknown { .. } | DecideError::Forgotten { .. }) => {}
        Err(DecideError::Lost { .. }) => actor.record(Event::HalfLost(label)),
        Err(error) => actor.record(Event::Surprise(format!("{label:?}: {error}"))),
    }
    result.is_ok()
}

impl Trial {
    /// Whether a local transaction commits: as `wish` says, unless that has been decided.
    fn decide(&self, label: Label, wish: bool) -> bool {
        *self.0.outcomes.lock().entry(label).or_insert_with(|| {
            self.history().record(Event::Decided { label, commits: wish });
            wish
        })
    }
}
