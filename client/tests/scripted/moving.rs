//! Which sends move to another set, and which sets are avoided.

use std::collections::BTreeSet;
use std::time::Duration;

use apogeemq_client::{Guarantee, Message, Producer, Receipt, SendError};
use apogeemq_protocol::wire::{self, RefusalCode::*, SendStatus::*};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::network::{Asked, Host};
use crate::{Rig, idle, route};

const MASTERS: [&str; 2] = ["a:1", "b:1"];

struct TwoSets {
    hosts: [Host; 2],
    producer: Producer,
    pushes: Asked,
    _rig: Rig,
}

impl TwoSets {
    async fn new() -> Self {
        let mut rig = Rig::new().await;
        let hosts = MASTERS.map(|address| rig.network.host(address));
        let (producer, pushes) = rig.producer(&MASTERS).await;
        Self { hosts, producer, pushes, _rig: rig }
    }

    /// The next request, and the set that got it.
    async fn asked(&mut self) -> (usize, Asked) {
        let [a, b] = &mut self.hosts;
        tokio::select! {
            biased;
            asked = a.asked() => (0, asked),
            asked = b.asked() => (1, asked),
        }
    }

    /// The sets that a few free messages go to.
    async fn in_use(&mut self) -> Vec<usize> {
        let mut sets = BTreeSet::new();
        for _ in 0..4 {
            let pending = self.producer.enqueue(Message::new("probe")).await;
            let (set, send) = self.asked().await;
            send.store(SendOk);
            pending.await.unwrap();
            sets.insert(set);
        }
        sets.into_iter().collect()
    }
}

fn send(producer: &Producer, message: Message) -> JoinHandle<Result<Receipt, SendError>> {
    let producer = producer.clone();
    tokio::spawn(async move { producer.send(message).await })
}

#[tokio::test(start_paused = true)]
async fn a_synchronous_send_moves_on_with_its_id_after_each_kind_of_failure() {
    type Failure = fn(&Asked);
    let failures: [(Failure, u32); 5] = [
        (Asked::hang_up, 2),
        (|send| send.refuse(OutcomeUnknown, "deposed"), 2),
        (|send| send.refuse(Unavailable, "cut off"), 2),
        (|send| send.refuse(DiskFull, "full"), 2),
        (|send| send.refuse(NotMaster, "handing over"), 1),
    ];
    for (fail, attempts) in failures {
        let mut sets = TwoSets::new().await;
        let sent = send(&sets.producer, Message::new("x"));
        let (from, first) = sets.asked().await;
        fail(&first);
        let (to, second) = sets.asked().await;
        assert_eq!((to, second.batch()), (1 - from, first.batch()));
        second.store(SendOk);
        let receipt = sent.await.unwrap().unwrap();
        assert_eq!((receipt.broker(), receipt.attempts()), (&*format!("set-{to}"), attempts));
        assert_eq!(receipt.queue(), second.send().targets[0].queue);
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_never_returns_under_a_new_number_to_a_set_that_may_have_it() {
    let mut sets = TwoSets::new().await;
    let sent = send(&sets.producer, Message::new("x"));
    let mut visited = Vec::new();
    for code in [OutcomeUnknown, Unavailable, Unavailable] {
        let (set, send) = sets.asked().await;
        send.refuse(code, "no");
        visited.push(set);
    }
    assert_eq!(visited[1..], [1 - visited[0]; 2]);
    assert_eq!(sent.await.unwrap().unwrap_err().status_name(), "UNKNOWN");
}

#[tokio::test(start_paused = true)]
async fn asynchronous_ordered_selected_and_exactly_once_sends_stay_on_their_set() {
    for kind in 0..4 {
        let mut sets = TwoSets::new().await;
        let (producer, message) = (sets.producer.clone(), Message::new("x"));
        let sent = match kind {
            0 => tokio::spawn(producer.enqueue(message).await),
            1 => send(&producer, message.order_key("k")),
            2 => send(&producer.queue_selector(|_, _| 5), message),
            _ => send(&producer.guarantee(Guarantee::ExactlyOnce), message),
        };
        let (home, first) = sets.asked().await;
        first.hang_up();
        for last in [false, true] {
            let (set, again) = sets.asked().await;
            assert_eq!((set, again.send()), (home, first.send()));
            if last { again.store(SendOk) } else { again.refuse(Unavailable, "not now") }
        }
        assert_eq!(sent.await.unwrap().unwrap().attempts(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_free_message_moves_without_the_ordered_ones_that_were_sent_beside_it() {
    let mut sets = TwoSets::new().await;
    let on = |set: usize| sets.producer.clone().queue_selector(move |_, _| 4 * set);
    let sends = [(on(0), "on 0"), (on(1), "on 1"), (sets.producer.clone(), "free")];
    let sends = sends.map(|(producer, body)| send(&producer, Message::new(body)));
    idle().await;
    let (mut free_on, mut written) = (0, Vec::new());
    for _ in 0..3 {
        let (set, send) = sets.asked().await;
        assert_eq!(send.bodies().len(), 1);
        free_on = if send.bodies() == ["free"] { set } else { free_on };
        written.push((set, send));
    }
    for (set, send) in written {
        if set == free_on { send.hang_up() } else { send.store(SendOk) }
    }
    for _ in 0..2 {
        sets.asked().await.1.store(SendOk);
    }
    for (sent, set) in sends.into_iter().zip([0, 1, 1 - free_on]) {
        assert_eq!(sent.await.unwrap().unwrap().broker(), format!("set-{set}"));
    }
}

#[tokio::test(start_paused = true)]
async fn at_most_once_moves_only_while_it_is_certainly_not_stored() {
    let mut sets = TwoSets::new().await;
    let producer = sets.producer.clone().guarantee(Guarantee::AtMostOnce).retry_shortfalls(true);
    let sent = send(&producer, Message::new("x"));
    let (from, first) = sets.asked().await;
    first.refuse(Unavailable, "cut off");
    sets.hosts[1 - from].asked().await.hang_up();
    assert_eq!(sent.await.unwrap().unwrap_err().status_name(), "UNKNOWN");

    let sent = send(&producer, Message::new("x"));
    sets.asked().await.1.store(SlaveNotAvailable);
    assert_eq!(sent.await.unwrap().unwrap_err().receipt().unwrap().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_shortfall_is_retried_elsewhere_only_on_request_and_is_never_forgotten() {
    let mut sets = TwoSets::new().await;
    let sent = send(&sets.producer, Message::new("x"));
    sets.asked().await.1.store(SlaveNotAvailable);
    assert_eq!(sent.await.unwrap().unwrap_err().status_name(), "SLAVE_NOT_AVAILABLE");

    let producer = sets.producer.clone().retry_shortfalls(true);
    for succeeds in [true, false] {
        let sent = send(&producer, Message::new("x"));
        let (from, first) = sets.asked().await;
        first.store(FlushSlaveTimeout);
        let second = sets.hosts[1 - from].asked().await;
        if succeeds {
            second.store(SendOk)
        } else {
            second.refuse(DiskFull, "full")
        }
        let result = sent.await.unwrap();
        assert_eq!(result.is_ok(), succeeds);
        let receipt = result.unwrap_or_else(|error| error.receipt().unwrap().clone());
        let set = if succeeds { 1 - from } else { from };
        assert_eq!((receipt.broker(), receipt.attempts()), (&*format!("set-{set}"), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_or_slow_set_is_avoided_and_tried_again_later() {
    for is_slow in [false, true] {
        let mut sets = TwoSets::new().await;
        assert_eq!(sets.in_use().await, [0, 1]);
        sets.producer.send_one_way(Message::new("x")).await.unwrap();
        let (bad, send) = sets.asked().await;
        if is_slow {
            sleep(Duration::from_millis(1100)).await;
            assert_eq!(sets.in_use().await, [1 - bad], "even before it answers");
        }
        send.store(if is_slow { SendOk } else { FlushDiskTimeout });
        sleep(Duration::from_secs(1)).await;
        assert_eq!(sets.in_use().await, [1 - bad]);
        sleep(Duration::from_secs(2)).await;
        assert_eq!(sets.in_use().await, [0, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_is_avoided_for_as_long_as_its_route_shows_too_few_copies() {
    let mut sets = TwoSets::new().await;
    for (version, min_in_sync, in_use) in [(11, 2, &[1][..]), (12, 1, &[0, 1])] {
        let mut route = route(version, &MASTERS);
        route.sets[0].brokers[0].in_sync = true;
        route.sets[0].settings = Some(wire::SetSettings {
            replication: wire::ReplicationMode::Sync.into(),
            min_in_sync,
            max_body_bytes: 1 << 20,
            max_attribute_bytes: 1 << 10,
            max_frame_bytes: 2 << 20,
            ..Default::default()
        });
        sets.pushes.push_route(route);
        idle().await;
        assert_eq!(sets.in_use().await, in_use);
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_that_waits_for_a_set_fails_when_the_set_is_removed() {
    let mut rig = Rig::new().await;
    let (producer, pushes) = rig.producer(&MASTERS).await;
    let pending = producer.queue_selector(|_, _| 4).enqueue(Message::new("x")).await;
    pushes.push_route(route(11, &MASTERS[..1]));
    let error = pending.await.unwrap_err().to_string();
    assert!(error.ends_with("not stored: its broker set was removed from the topic \"orders\""));
}

#[tokio::test(start_paused = true)]
async fn a_draining_set_costs_no_retry_and_even_an_exactly_once_send_leaves_it() {
    let mut sets = TwoSets::new().await;
    let once = sets.producer.clone().guarantee(Guarantee::ExactlyOnce).retries(0);
    let sent = send(&once, Message::new("x"));
    let (from, first) = sets.asked().await;
    first.refuse(Draining, "draining");
    let (to, second) = sets.asked().await;
    assert_eq!((to, second.batch()), (1 - from, first.batch()));
    second.store(SendOk);
    assert_eq!(sent.await.unwrap().unwrap().attempts(), 1);
    assert_eq!(sets.in_use().await, [to]);

    let sent = send(&once, Message::new("y"));
    sets.asked().await.1.refuse(Draining, "draining");
    assert_eq!(sent.await.unwrap().unwrap_err().status_name(), "NOT_STORED");
}

#[tokio::test(start_paused = true)]
async fn an_exactly_once_send_that_a_draining_set_may_have_stays_unknown() {
    let mut sets = TwoSets::new().await;
    let sent = send(&sets.producer.clone().guarantee(Guarantee::ExactlyOnce), Message::new("x"));
    for code in [OutcomeUnknown, Draining] {
        sets.asked().await.1.refuse(code, "no");
    }
    assert_eq!(sent.await.unwrap().unwrap_err().status_name(), "UNKNOWN");
    assert!(sets.hosts[0].asked_until_idle().await.is_empty());
    assert!(sets.hosts[1].asked_until_idle().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn free_messages_leave_a_draining_set_without_the_keyed_ones_of_their_batch() {
    let mut sets = TwoSets::new().await;
    let mut pending = Vec::new();
    for key in 0..8 {
        let message = Message::new("keyed").order_key(key.to_string());
        pending.push(sets.producer.enqueue(message).await);
    }
    let free = sets.producer.enqueue(Message::new("free")).await;
    let has_free = |asked: &Asked| asked.bodies().contains(&"free".into());
    let mut batches = [sets.asked().await, sets.asked().await];
    batches.sort_by_key(|(_, asked)| has_free(asked));
    let [(other, plain), (_, mixed)] = batches;
    let keyed = mixed.bodies().len() - 1;
    assert!(has_free(&mixed) && keyed > 0);
    plain.store(SendOk);
    mixed.refuse(Draining, "draining");

    let (to, moved) = sets.asked().await;
    assert_eq!((to, moved.bodies()), (other, vec!["free".into()]));
    moved.store(SendOk);
    free.await.unwrap();
    let results = futures_util::future::join_all(pending).await;
    let failures = results.iter().filter_map(|result| result.as_ref().err());
    assert_eq!(Vec::from_iter(failures.map(SendError::status_name)), vec!["NOT_STORED"; keyed]);
}
