//! The order of keys, the positions of broadcasting members, resets, filters and pauses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_client::admin::GroupOptions;
use apogeemq_client::{Order, Seek, StoredMessage, Verdict};
use apogeemq_tests::wait_until_async;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::task::block_in_place;

use crate::scene::*;

const KEYS: u32 = 20;

/// What the members of an ordered group have done. The key of message `n` is `n % KEYS`.
#[derive(Default)]
struct Ledger {
    /// How many messages of each key are finished.
    finished: [u32; KEYS as usize],
    /// The latest fencing token of each queue.
    tokens: BTreeMap<u32, u64>,
    faults: Vec<String>,
}

impl Ledger {
    /// A key may step back to repeat what was not confirmed, but never passes what is unfinished.
    fn handle(&mut self, message: &StoredMessage) -> Verdict {
        let (n, token) = (number(message), message.fencing_token().unwrap_or_default());
        let latest = self.tokens.insert(message.queue(), token).unwrap_or(1);
        let finished = &mut self.finished[(n % KEYS) as usize];
        if n / KEYS > *finished || token < latest {
            self.faults
                .push(format!("{n} after {finished} of its key; token {token} after {latest}"));
        }
        if n % 13 == 0 && message.attempt() < 3 {
            return Verdict::ReconsumeLater;
        }
        *finished = (*finished).max(n / KEYS + 1);
        Verdict::Success
    }
}

/// A listener with a runtime of its own. Dropping it is like a crash: the broker is told nothing.
struct Member(Option<Runtime>);

impl Member {
    fn join(scene: &Scene, ledger: &Arc<Mutex<Ledger>>) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (addresses, ledger) = (scene.cluster.addresses(), ledger.clone());
        runtime.spawn(async move {
            let client = connect(addresses).await;
            let listener = client.consumer(GROUP).topic(TOPIC).listen(8, move |message| {
                let verdict = ledger.lock().handle(&message);
                async move {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    Ok(verdict)
                }
            });
            listener.await.unwrap().stopped().await.unwrap();
        });
        Self(Some(runtime))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        block_in_place(|| drop(self.0.take()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_key_keeps_its_order_and_no_fencing_token_goes_back() {
    const PER_ROUND: u32 = 20 * KEYS;
    let (scene, ledger) = (Scene::start().await, Arc::<Mutex<Ledger>>::default());
    let options = GroupOptions::new().order(Order::Key).retry_delays([Duration::from_millis(20)]);
    scene.client.admin().create_group_with(GROUP, &options).await.unwrap();
    scene.subscribe().await.close().await.unwrap();
    let mut members = Vec::new();
    for (round, crash) in (0..).zip([None, Some(Crash::Master), Some(Crash::Everything)]) {
        while members.len() < 2 {
            members.push(Member::join(&scene, &ledger));
        }
        wait_until_async("both members to own queues", async || {
            let members = scene.lag().await.into_iter().flat_map(|lag| lag.members);
            members.filter(|member| member.connected && !member.queues.is_empty()).count() == 2
        })
        .await;
        let numbers = round * PER_ROUND..(round + 1) * PER_ROUND;
        scene.send(numbers.map(|n| numbered(n).order_key((n % KEYS).to_string()))).await;
        let finished = || ledger.lock().finished.iter().sum::<u32>();
        wait_until_async("progress", async || finished() > round * PER_ROUND + 100).await;
        match crash {
            Some(crash) => scene.suffer(crash).await,
            None => drop(members.remove(0)),
        }
    }
    wait_until_async("all to be acked", async || scene.unfinished().await == Some(0)).await;
    let ledger = ledger.lock();
    assert_eq!(ledger.faults, [""; 0]);
    assert_eq!(ledger.finished, [3 * PER_ROUND / KEYS; KEYS as usize]);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_named_broadcasting_member_resumes_where_it_was() {
    let scene = Scene::start().await;
    scene.send((0..100).map(numbered)).await;
    let group = scene.client.consumer(GROUP).topic(TOPIC).broadcast();
    let take = async |name: &str, count| {
        finish(group.clone().member(name).subscribe().await.unwrap(), count).await
    };
    let (mut slow, mut fast) = (Vec::new(), Vec::new());
    for crash in CRASHES {
        slow.extend(take("slow", 10).await);
        fast.extend(take("fast", 40).await);
        scene.suffer(crash).await;
    }
    slow.extend(take("slow", 80).await);
    fast.extend(take("fast", 20).await);
    assert_eq!([sorted(slow), sorted(fast)], [0..100, 0..100].map(Vec::from_iter));
    assert_eq!(scene.unfinished().await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reset_holds_both_back_and_forward() {
    let scene = Scene::start().await;
    let reset = async |to| scene.client.admin().reset_group(GROUP, TOPIC, &to).await.unwrap();
    scene.send((0..40).map(numbered)).await;
    finish(scene.subscribe().await, 40).await;
    reset(Seek::First).await;
    scene.suffer(Crash::Master).await;
    assert_eq!(sorted(finish(scene.subscribe().await, 40).await), Vec::from_iter(0..40));

    scene.send((40..80).map(numbered)).await;
    let mut consumer = scene.subscribe().await;
    next(&mut consumer).await.retry_after(Duration::from_secs(3600)).await.unwrap();
    consumer.close().await.unwrap();
    reset(Seek::Last).await;
    scene.send((80..90).map(numbered)).await;
    for crash in CRASHES {
        scene.suffer(crash).await;
        assert_eq!(scene.unfinished().await, Some(10));
    }
    assert_eq!(sorted(finish(scene.subscribe().await, 10).await), Vec::from_iter(80..90));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_and_a_pause_hold() {
    let scene = Scene::start().await;
    let (admin, group) = (scene.client.admin(), scene.client.consumer(GROUP).topic(TOPIC));
    let subscribe = async || group.clone().selector("parity = 0").subscribe().await.unwrap();
    let marked = |n: u32| numbered(n).property("parity", (n % 2).to_string());
    subscribe().await.close().await.unwrap();
    for (first, crash) in [0, 40].into_iter().zip(CRASHES) {
        admin.pause_group(GROUP).await.unwrap();
        scene.send((first..first + 40).map(marked)).await;
        scene.suffer(crash).await;
        let consumer = subscribe().await;
        assert_eq!(scene.lag().await.map(|lag| (lag.waiting, lag.in_flight)), Some((40, 0)));
        admin.resume_group(GROUP).await.unwrap();
        let even = Vec::from_iter((first..first + 40).step_by(2));
        assert_eq!(sorted(finish(consumer, 20).await), even);
        wait_until_async("no lag", async || scene.unfinished().await == Some(0)).await;
    }
}
