//! An exclusive consumer and its standby.

use std::time::Duration;

use apogeemq_client::Consumer;
use apogeemq_tests::{Party, wait_until_async};
use futures_util::FutureExt;

use crate::scene::*;
use crate::{ALL, SET, shape};

async fn join(client: &apogeemq_client::Client, name: &str) -> Consumer {
    client.consumer(GROUP).topic(TOPIC).exclusive().member(name).subscribe().await.unwrap()
}

/// Acks the next ten messages, and returns their numbers and the token that they all have.
async fn take_ten(consumer: &mut Consumer) -> (Vec<u32>, u64) {
    let (mut numbers, mut tokens) = (Vec::new(), Vec::new());
    for _ in 0..10 {
        let delivery = next(consumer).await;
        numbers.push(number(&delivery));
        tokens.push(delivery.fencing_token().unwrap());
        delivery.ack().await.unwrap();
    }
    tokens.dedup();
    assert_eq!(tokens.len(), 1);
    (sorted(numbers), tokens[0])
}

#[tokio::test(flavor = "multi_thread")]
async fn the_holder_stays_through_a_failover_and_the_standby_follows_it() {
    let scene = Scene::start().await;
    let mut holder = join(&scene.client, "z").await;
    let mut standby = join(&connect(scene.cluster.addresses()).await, "a").await;
    scene.send((0..10).map(numbered)).await;
    let (_, first) = take_ten(&mut holder).await;
    scene.suffer(Crash::Master).await;
    scene.send((10..20).map(numbered)).await;
    assert_eq!(take_ten(&mut holder).await.0, sorted(10..20));
    assert!(standby.try_next().now_or_never().is_none());

    scene.send((20..30).map(numbered)).await;
    holder.close().await.unwrap();
    let (numbers, second) = take_ten(&mut standby).await;
    assert!(numbers == sorted(20..30) && second > first);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_master_that_is_cut_off_with_the_holder_stops_it() {
    let cluster = shape("SYNC_MASTER").partitionable().start();
    let client = connect(cluster.addresses()).await;
    let scene = Scene { client, cluster };
    scene.client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    scene.cluster.wait_in_sync(SET, ALL);
    scene.send((0..1000).map(numbered)).await;
    let mut holder = join(&scene.client, "holder").await;
    let mut begun = vec![next(&mut holder).await];
    let master = scene.cluster.replica(SET, scene.cluster.wait_for_master(SET));
    scene.cluster.network().split_off([Party::Clients, master.into()]);
    // The master still answers, so only its own word can stop a holder that takes its time.
    wait_until_async("the holder to stop", async || {
        tokio::time::sleep(Duration::from_millis(50)).await;
        holder.try_next().now_or_never().map(|it| begun.push(it.unwrap().unwrap())).is_none()
    })
    .await;
    assert!(begun.len() < 1000, "it stopped only when it had begun them all");
}
