//! Every order of a commit, a rollback and a check's answer, with a kill at every step.
//!
//! There is a transaction for each order and each step. All are brought to their step, one kill hits
//! them all, and then they go on.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::*;
use crate::puppet::{Puppet, obey_if_puppet, standing};

#[derive(Clone, Copy, Debug)]
enum Step {
    /// By the producer while it has the transaction, and otherwise by an operator.
    Ask(Decision),
    /// To a check that arrived while the transaction was undecided.
    Answer(Decision),
}

struct Story {
    steps: [Step; 3],
    /// How many of them come before the kill.
    before: usize,
    id: TransactionId,
    is_with_producer: bool,
}

/// The checks that wait for the test to answer them, by number. `None` once it has.
type Held = Arc<Mutex<BTreeMap<u32, Option<oneshot::Sender<CheckAnswer>>>>>;

fn every_order() -> impl Iterator<Item = [Step; 3]> {
    [Decision::Commit, Decision::RollBack].into_iter().flat_map(|answer| {
        let steps =
            [Step::Ask(Decision::Commit), Step::Ask(Decision::RollBack), Step::Answer(answer)];
        [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]
            .map(|order| order.map(|index| steps[index]))
    })
}

async fn hold_checks(client: &Client, held: Held) -> TransactionalProducer {
    let checker = move |check: Check| {
        let (answer, answered) = oneshot::channel();
        held.lock().entry(number(&check)).or_insert(Some(answer));
        async { Ok(answered.await.unwrap_or(CheckAnswer::Unknown)) }
    };
    let builder = client.transactional_producer(GROUP, TOPIC).concurrent_checks(1000);
    builder.build(checker).await.unwrap()
}

impl Story {
    fn winner(&self) -> Decision {
        let (Step::Ask(first) | Step::Answer(first)) = self.steps[0];
        first
    }

    async fn take(&mut self, step: Step, n: u32, with: (&Client, &Held, Option<&mut Puppet>)) {
        let (client, held, puppet) = with;
        match step {
            Step::Ask(decision) => {
                let decided = match puppet.filter(|_| std::mem::take(&mut self.is_with_producer)) {
                    Some(puppet) => puppet.decide(n, decision),
                    None => standing(decision, client.admin().decide(&self.id, decision).await),
                };
                assert_eq!(decided, self.winner(), "{:?} at {}", self.steps, self.before);
            }
            Step::Answer(decision) => {
                let commits = decision == Decision::Commit;
                let answer = if commits { CheckAnswer::Commit } else { CheckAnswer::RollBack };
                held.lock().get_mut(&n).unwrap().take().unwrap().send(answer).unwrap();
            }
        }
        wait_for_state(client, &self.id, self.end()).await;
    }

    fn end(&self) -> TransactionState {
        match self.winner() {
            Decision::Commit => TransactionState::Committed,
            Decision::RollBack => TransactionState::RolledBack,
        }
    }
}

/// `kill` returns the producer if it lives on.
async fn play(kill: impl FnOnce(&Cluster, Puppet) -> Option<Puppet>) {
    obey_if_puppet().await;
    let cluster = replicated(tireless());
    let (client, held, mut puppet) =
        (connect(&cluster).await, Held::default(), Puppet::start(&cluster));
    let checker = hold_checks(&client, held.clone()).await;
    let mut consumer = client.consumer("billing").topic(TOPIC).subscribe().await.unwrap();
    let cases = every_order().flat_map(|steps| (0..=3).map(move |before| (steps, before)));
    let begin = |((steps, before), n)| {
        (n, Story { steps, before, id: puppet.begin(n), is_with_producer: true })
    };
    let mut stories: Vec<_> = cases.zip(0..).map(begin).collect();
    wait_until_async("a check of each", async || held.lock().len() == stories.len()).await;
    assert!(stored(&client, TOPIC).await.is_empty());

    for (n, story) in &mut stories {
        for step in story.steps.into_iter().take(story.before) {
            story.take(step, *n, (&client, &held, Some(&mut puppet))).await;
        }
    }
    let mut puppet = kill(&cluster, puppet);
    for (n, story) in &mut stories {
        let expected = if story.before == 0 { TransactionState::Open } else { story.end() };
        assert_eq!(info(&client, &story.id).await.state, expected);
        for step in story.steps.into_iter().skip(story.before) {
            story.take(step, *n, (&client, &held, puppet.as_mut())).await;
        }
    }

    // This waits for the answers that came too late to matter.
    checker.shutdown().await.unwrap();
    for (_, story) in &stories {
        assert_eq!(info(&client, &story.id).await.state, story.end());
    }
    let committed = stories.iter().filter(|(_, story)| story.winner() == Decision::Commit);
    let committed: Vec<_> = committed.map(|(n, _)| *n).collect();
    assert_eq!((stories.len(), committed.len()), (48, 24));
    assert_eq!(stored_numbers(&client).await, committed);
    let mut delivered = Vec::new();
    for _ in &committed {
        let delivery = within_deadline("a delivery", consumer.try_next()).await.unwrap().unwrap();
        delivered.push(number(&delivery));
        delivery.ack().await.unwrap();
    }
    delivered.sort_unstable();
    assert_eq!(delivered, committed);
    cluster.stop_and_compare(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_decision_wins_with_the_producer_killed_at_every_step() {
    play(|_, puppet| {
        puppet.kill();
        None
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_decision_wins_with_the_master_killed_at_every_step() {
    play(|cluster, puppet| {
        fail_over(cluster);
        Some(puppet)
    })
    .await;
}
