//! Exactly-once forwarding, while workers and masters are killed.

use std::collections::BTreeMap;

use apogeemq_client::Message;
use apogeemq_client::admin::GroupOptions;
use apogeemq_tests::{wait_until_async, within_deadline};

use crate::scene::{Crash, GROUP, Scene, TOPIC};

const OUT: &str = "invoices";

async fn count(scene: &Scene, topic: &str) -> Option<u64> {
    let info = scene.client.admin().topic(topic).await.ok()?;
    Some(info.queues.iter().map(|queue| queue.end).sum())
}

async fn wait_for_progress(scene: &Scene) {
    let before = count(scene, OUT).await.unwrap_or_default();
    wait_until_async("outputs", async || count(scene, OUT).await > Some(before + 200)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_input_gives_one_output_while_workers_and_masters_are_killed() {
    let scene = Scene::start().await;
    let (admin, producer) = (scene.client.admin(), scene.client.producer(TOPIC));
    admin.create_topic(OUT, 2, &[]).await.unwrap();
    admin.create_group_with(GROUP, &GroupOptions::new().max_retries(1000)).await.unwrap();
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let feeder = tokio::spawn(async move {
        for round in (0..20_000).take_while(|_| !*stopped.borrow()) {
            let batch = (0..20).map(|n| Message::new(format!("{round}.{n}")));
            // What counts is what the topic holds in the end.
            _ = producer.send_batch(batch).await;
        }
    });

    let worker = || scene.cluster.apogee(["forward", TOPIC, OUT, "--group", GROUP]).spawn();
    let mut workers = [worker(), worker()];
    for round in 0..6 {
        wait_for_progress(&scene).await;
        // Dropping a process kills it.
        workers[round % 2] = worker();
        if round % 3 == 1 {
            scene.suffer(Crash::Master).await;
        }
    }
    stop.send_replace(true);
    feeder.await.unwrap();
    let lag = async || admin.lag(Some(GROUP), Some(TOPIC)).await.ok()?.total();
    wait_until_async("the end of the backlog", async || lag().await == Some(0)).await;
    assert!(workers.iter().all(|worker| worker.exit_status().is_none()));

    let mut balance = BTreeMap::<_, i64>::new();
    for (topic, sign) in [(TOPIC, 1), (OUT, -1)] {
        let mut reader = scene.client.reader(topic).open().await.unwrap();
        for _ in 0..count(&scene, topic).await.unwrap() {
            let message = within_deadline("a message", reader.next()).await.unwrap().unwrap();
            *balance.entry(String::from_utf8_lossy(message.body()).into_owned()).or_default() +=
                sign;
        }
    }
    assert!(balance.len() > 1200);
    balance.retain(|_, missing| *missing != 0);
    assert_eq!(balance, BTreeMap::new());
}
