//! `dlq`, and what `lag` and `group show` say of messages that fail.

use std::time::{Duration, Instant};

use apogeemq_client::{Client, Consumer, Delivery};
use apogeemq_tests::{Cluster, Signal, wait_until, within_deadline};
use serde_json::{Value, json};

use crate::{apogee, cluster_with, column, numbered_lines, rows, succeed};

async fn member(cluster: &Cluster) -> Consumer {
    let client = Client::connect(cluster.addresses()).await.unwrap();
    client.consumer("g").topic("t").member("me").subscribe().await.unwrap()
}

async fn next(consumer: &mut Consumer) -> Delivery {
    within_deadline("a delivery", consumer.try_next()).await.unwrap().unwrap()
}

/// A cluster where the group `g` has rejected `count` numbered lines.
async fn cluster_with_letters(count: usize) -> Cluster {
    let cluster = cluster_with(numbered_lines(count));
    let mut consumer = member(&cluster).await;
    for _ in 0..count {
        next(&mut consumer).await.reject("bad\n\x1b[2J").await.unwrap();
    }
    consumer.close().await.unwrap();
    cluster
}

fn dead(cluster: &Cluster) -> u64 {
    succeed(cluster, "dlq list g --limit 0 --json").json()["total"].as_u64().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters_are_listed_shown_replayed_and_purged() {
    let cluster = cluster_with_letters(13).await;
    let list = succeed(&cluster, "dlq list g --topic t --limit 2 --json").json();
    let letters = list["messages"].as_array().unwrap();
    assert_eq!(
        (&list["total"], column(letters, "body")),
        (&json!(13), json!(["line 0", "line 1"]))
    );
    assert_eq!(
        letters[1]["origin"],
        json!({"topic": "t", "queue": 0, "offset": 1, "attempts": 1, "reason": "bad\n\x1b[2J"})
    );
    let [first, second] = [0, 1].map(|n| letters[n]["message_id"].as_str().unwrap());
    let table = rows(&succeed(&cluster, "dlq list g"));
    assert!(table[1].ends_with(&format!(r"{first} t 1 bad\n\u{{1b}}[2J")), "{table:?}");
    assert_eq!(table.last().unwrap(), "Dead letters: 13");
    assert_eq!(rows(&succeed(&cluster, "dlq list g --topic other")), ["Dead letters: 0"]);
    assert_eq!(
        rows(&succeed(&cluster, &format!("dlq show g {second}")))[3..],
        ["From t, queue 0, offset 1", "Failed 1 time", r"Reason bad\n\u{1b}[2J", "Body line 1"]
    );

    assert_eq!(
        rows(&succeed(&cluster, &format!("dlq purge g {first} -y"))),
        ["1 dead letter purged"]
    );
    assert_eq!(
        succeed(&cluster, &format!("dlq replay g {second} --json")).json(),
        json!({"result": "replayed", "messages": 1})
    );
    let again = succeed(&cluster, "consume t -g g --count 1 --json").json();
    assert_eq!((&again["message_id"], &again["attempt"]), (&json!(second), &json!(1)));
    for verb in ["show", "replay", "purge -y"] {
        let output = apogee(&cluster, &format!("dlq {verb} g {first}")).run();
        output.assert_exit(1).assert_stderr("no dead letter");
    }

    let began = Instant::now();
    assert_eq!(rows(&succeed(&cluster, "dlq replay g --rate 20")), ["11 dead letters replayed"]);
    assert!(began.elapsed() >= Duration::from_millis(500));
    assert_eq!(succeed(&cluster, "consume t -g g --idle 100ms").stdout_text().lines().count(), 11);
    apogee(&cluster, "dlq list typo").run().assert_exit(1).assert_stderr("apogee group list");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_replay_leaves_the_rest_dead() {
    let cluster = cluster_with_letters(200).await;
    let replay = apogee(&cluster, "dlq replay g --rate 1").spawn();
    wait_until("the replay to begin", || dead(&cluster) < 200);
    replay.signal(Signal::INT);
    replay.finish().assert_exit(1).assert_stderr("interrupted");
    let purged = succeed(&cluster, "dlq purge g -y --json").json()["messages"].as_u64().unwrap();
    let replayed = succeed(&cluster, "consume t -g g --idle 100ms").stdout_text().lines().count();
    assert_eq!((purged + replayed as u64, dead(&cluster)), (200, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn lag_counts_each_state_apart_and_own_topics_are_hidden() {
    let cluster = cluster_with(numbered_lines(6));
    succeed(&cluster, "group create g --retry-delays 1h");
    let mut consumer = member(&cluster).await;
    next(&mut consumer).await.reject("").await.unwrap();
    for _ in 0..2 {
        next(&mut consumer).await.retry_after(Duration::from_secs(3600)).await.unwrap();
    }
    succeed(&cluster, "group pause g");
    apogee(&cluster, "send t").stdin(numbered_lines(4)).run().assert_success();

    let lag = succeed(&cluster, "lag --json").json();
    let counts = ["total", "waiting", "in_flight", "retrying", "dead"]
        .map(|name| lag["groups"][0][name].clone());
    assert_eq!((&lag["total"], Value::from(counts)), (&json!(9), json!([9, 4, 3, 2, 1])));
    assert!(rows(&succeed(&cluster, "lag"))[1].starts_with("g t 9 4 3 2 1 0 "));
    assert_eq!(
        succeed(&cluster, "group show g --json").json()["members"],
        json!([{"topic": "t", "name": "me", "connected": true, "in_flight": 3, "behind": null, "queues": []}])
    );

    let names = |line| column(succeed(&cluster, line).json()["topics"].as_array().unwrap(), "name");
    assert_eq!(names("topic list --json"), json!(["t"]));
    assert_eq!(names("topic list --all --json"), json!(["%DLQ%g", "%RETRY%g", "t"]));
    assert_eq!(succeed(&cluster, "topic show %DLQ%g --json").json()["messages"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_key_is_shown_with_its_reason() {
    let cluster = cluster_with("");
    succeed(&cluster, "group create g --order key --retry-delays 1h");
    apogee(&cluster, "send t --order-key order\x07").stdin("pay\nrefund\n").run().assert_success();
    let mut consumer = member(&cluster).await;
    let delivery = next(&mut consumer).await.because("locked");
    delivery.retry_after(Duration::from_secs(3600)).await.unwrap();

    let stuck = json!([{
        "group": "g", "topic": "t", "broker": "broker-a", "queue": 0, "offset": 0,
        "order_key": "order\x07", "attempts": 1, "reason": "locked",
    }]);
    let lag = succeed(&cluster, "lag --json").json();
    assert_eq!((&lag["groups"][0]["stuck"], &lag["total"]), (&stuck, &json!(2)));
    let shown = succeed(&cluster, "group show g --json").json();
    assert_eq!(shown["stuck"], stuck);
    assert_eq!(shown["members"][0]["queues"], json!([{"broker": "broker-a", "queue": 0}]));
    for line in ["lag", "group show g"] {
        let table = rows(&succeed(&cluster, line));
        assert!(table.contains(&r"order\u{7} g t broker-a 0 0 1 locked".into()), "{table:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broadcasting_groups_letters_can_be_purged_but_not_replayed() {
    let cluster = cluster_with("x\ny\n");
    succeed(&cluster, "group create g --broadcast");
    let mut consumer = member(&cluster).await;
    next(&mut consumer).await.reject("").await.unwrap();
    assert_eq!(succeed(&cluster, "group show g --json").json()["members"][0]["behind"], 1);
    apogee(&cluster, "dlq replay g").run().assert_exit(1).assert_stderr("broadcast");
    assert_eq!(succeed(&cluster, "dlq purge g -y --json").json()["messages"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_reset_of_the_whole_topic_gives_up_retries() {
    let cluster = cluster_with("x\n");
    let mut consumer = member(&cluster).await;
    next(&mut consumer).await.retry_after(Duration::from_secs(3600)).await.unwrap();
    for (place, retrying) in [("--set broker-a --queue 0 --offset 1", 1), ("--to last", 0)] {
        succeed(&cluster, &format!("group reset g -t t {place} -y"));
        assert_eq!(succeed(&cluster, "lag --json").json()["groups"][0]["retrying"], retrying);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_letters_of_a_deleted_topic_stay_but_cannot_be_replayed() {
    let cluster = cluster_with_letters(2).await;
    succeed(&cluster, "topic delete t -y");
    let replay = apogee(&cluster, "dlq replay g").run();
    replay.assert_exit(1).assert_stderr("has been deleted");
    assert_eq!(dead(&cluster), 2);
}
