//! Batching, the window, and the three ways in which a send fails.

use std::time::{Duration, UNIX_EPOCH};

use apogeemq_client::{Error, Message, SendError, SendStatus};
use apogeemq_protocol::wire::{self, RefusalCode, SendStatus::SendOk};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::network::{Asked, Mode};
use crate::{Rig, idle};

#[tokio::test(start_paused = true)]
async fn a_lone_send_leaves_at_once_and_later_ones_gather_behind_it() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    let started = Instant::now();
    producer.send_one_way(Message::new("first")).await.unwrap();
    let first = broker.asked().await;
    assert_eq!(started.elapsed(), Duration::ZERO);

    for n in 0..20 {
        producer.send_one_way(Message::new(n.to_string())).await.unwrap();
        idle().await;
    }
    assert_eq!(broker.asked().await.bodies(), ["0"]);
    first.store(SendOk);
    let rest = broker.asked().await.batch();
    assert_eq!((rest.runs().len(), rest.message_count()), (1, 19));
}

#[tokio::test(start_paused = true)]
async fn batches_are_capped_by_count_and_by_size() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    for (size, count, most) in [(1, 5000, 1024), (10_000, 100, 25)] {
        for _ in 0..count {
            producer.send_one_way(Message::new(vec![0; size])).await.unwrap();
        }
        let mut counts = Vec::new();
        while counts.iter().sum::<u32>() < count {
            let send = broker.asked().await;
            counts.push(send.batch().message_count());
            send.store(SendOk);
        }
        assert_eq!(counts.iter().max(), Some(&most), "{counts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_window_holds_senders_in_order_and_forgets_those_who_leave() {
    let mut rig = Rig::with(|client| client.send_window(2, 1 << 20)).await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    let message = |body: &'static str| Message::new(body).order_key("k");
    let mut sends = join_all(["a", "b", "c", "d"].map(|body| producer.send(message(body))));
    assert!((&mut sends).now_or_never().is_none());
    assert!(producer.enqueue(message("gives up")).now_or_never().is_none());

    for expected in [["a", "b"], ["c", "d"]] {
        let [send] = &broker.asked_until_idle().await[..] else { panic!("not one batch") };
        assert_eq!(send.bodies(), expected);
        send.store(SendOk);
    }
    assert!(sends.await.iter().all(Result::is_ok));
    assert!(broker.asked_until_idle().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn each_answer_becomes_the_right_kind_of_failure() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    let producer = producer.retries(0);
    let mut fails = async |answer: fn(Asked)| {
        let pending = producer.enqueue(Message::new("x")).await;
        let id = pending.message_id();
        answer(broker.asked().await);
        let error = pending.await.unwrap_err();
        assert_eq!(error.message_id(), id);
        error
    };
    let shortfall = fails(|send| send.store(wire::SendStatus::FlushSlaveTimeout)).await;
    let receipt = shortfall.receipt().unwrap();
    assert_eq!((receipt.status(), receipt.offset()), (SendStatus::FlushSlaveTimeout, 100));

    let refused = fails(|send| send.refuse(RefusalCode::DiskFull, "the disk is full")).await;
    assert!(refused.to_string().ends_with("was not stored: broker set set-0: the disk is full"));

    let doubts: [fn(Asked); 3] = [
        |send| send.refuse(RefusalCode::OutcomeUnknown, "the sync failed"),
        |send| send.store(wire::SendStatus::Unspecified),
        drop,
    ];
    for doubt in doubts {
        assert_eq!(fails(doubt).await.status_name(), "UNKNOWN");
    }
}

#[tokio::test(start_paused = true)]
async fn each_send_gets_its_own_deadline_whether_in_a_batch_or_in_line() {
    let mut rig = Rig::with(|client| client.send_window(2, 1 << 20)).await;
    let (producer, _) = rig.producer(&["nobody:1"]).await;
    let sends = (0..4).map(async |n| {
        sleep(Duration::from_secs(2 * n)).await;
        let started = Instant::now();
        let error = producer.send(Message::new("x")).await.unwrap_err();
        assert!(matches!(error, SendError::NotStored { cause: Error::Timeout { .. }, .. }));
        assert!(error.to_string().contains("nobody:1: connection refused"), "{error}");
        started.elapsed().as_secs()
    });
    assert_eq!(join_all(sends).await, [10; 4]);
}

#[tokio::test(start_paused = true)]
async fn only_unwritten_messages_without_an_order_key_move_to_another_set() {
    let mut rig = Rig::new().await;
    let (mut a, mut b) = (rig.network.host("a:1"), rig.network.host("b:1"));
    b.set(Mode::Down);
    let (producer, _) = rig.producer(&["a:1", "b:1"]).await;
    let producer = producer.retries(0);
    let mut written = Vec::new();
    for _ in 0..2 {
        written.push(producer.enqueue(Message::new("written")).await);
        a.asked().await;
    }
    let pinned = producer.clone().queue_selector(|_, _| 0).enqueue(Message::new("pinned")).await;
    let free = producer.enqueue(Message::new("free")).await;
    a.set(Mode::Down);
    b.set(Mode::Serving);

    for (host, body, pending, set) in
        [(&mut b, "free", free, "set-1"), (&mut a, "pinned", pinned, "set-0")]
    {
        host.set(Mode::Serving);
        let send = host.asked().await;
        assert_eq!(send.bodies(), [body]);
        send.store(SendOk);
        assert_eq!(pending.await.unwrap().broker(), set);
    }
    for pending in written {
        assert_eq!(pending.await.unwrap_err().status_name(), "UNKNOWN");
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_and_a_clock_fix_what_is_sent() {
    let mut sends = Vec::new();
    for _ in 0..2 {
        let mut rig =
            Rig::with(|client| client.wall_clock(|| UNIX_EPOCH + Duration::from_secs(5))).await;
        let mut broker = rig.network.host("a:1");
        rig.producer(&["a:1"]).await.0.send_one_way(Message::new("x")).await.unwrap();
        let send = broker.asked().await;
        assert_eq!(send.batch().runs()[0].first().0.born_at().0, 5000);
        sends.push((send.batch(), send.kind));
    }
    assert_eq!(sends[0], sends[1]);
}

#[test]
fn a_send_is_answered_even_if_its_runtime_goes_away() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (_rig, pending) = runtime().block_on(async {
        let mut rig = Rig::new().await;
        let pending = rig.producer(&["nobody:1"]).await.0.enqueue(Message::new("x")).await;
        (rig, pending)
    });
    let result = pending.now_or_never().expect("a result");
    assert!(matches!(result, Err(SendError::NotStored { cause: Error::Closed, .. })));
}
