//! An exclusive consumer and its standby.

use std::time::Duration;

use apogeemq_client::admin::GroupOptions;
use apogeemq_client::{Consumer, Order};
use apogeemq_tests::{Party, Process, Program, wait_until_async};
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

#[tokio::test(flavor = "multi_thread")]
async fn an_ordered_group_keeps_its_order_through_a_retry_and_a_change_of_holder() {
    for order in [Order::Queue, Order::Key] {
        let scene = Scene::start().await;
        let options = GroupOptions::new().order(order).retry_delays([Duration::from_millis(20)]);
        scene.client.admin().create_group_with(GROUP, &options.exclusive(true)).await.unwrap();
        let mut holder = join(&scene.client, "z").await;
        let mut standby = join(&scene.client, "a").await;
        // An ordered group that is not exclusive would give the standby half of the queues.
        scene.send((0..10).map(numbered)).await;
        let (numbers, first) = take_ten(&mut holder).await;
        assert_eq!(numbers, sorted(0..10));

        scene.send((10..21).map(|n| numbered(n).order_key("one"))).await;
        next(&mut holder).await.retry_after(Duration::from_millis(20)).await.unwrap();
        let again = next(&mut holder).await;
        assert_eq!((number(&again), again.attempt()), (10, 2));
        again.ack().await.unwrap();
        assert!(standby.try_next().now_or_never().is_none());
        holder.close().await.unwrap();
        for n in 11..21 {
            let delivery = next(&mut standby).await;
            assert_eq!(number(&delivery), n);
            assert!(delivery.fencing_token().unwrap() > first);
            delivery.ack().await.unwrap();
        }
    }
}

/// The fencing tokens of the messages that a standby in another process has begun.
fn tokens_of(standby: &Process) -> Vec<u64> {
    let printed = String::from_utf8(standby.stdout()).unwrap();
    let token = |line: &str| line.split_once("began under ")?.1.strip_suffix('.')?.parse().ok();
    printed.lines().filter_map(token).collect()
}

/// The standby runs in a copy of this process, so that it can be on the other side of the cut.
#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_is_cut_off_with_its_master_begins_nothing_once_the_standby_has() {
    const STANDBY_OF: &str = "STANDBY_OF";
    const COUNT: u32 = 1000;
    if let Ok(addresses) = std::env::var(STANDBY_OF) {
        let mut standby = join(&connect(addresses).await, "standby").await;
        eprintln!("standing by");
        loop {
            let delivery = standby.try_next().await.unwrap().unwrap();
            println!("began under {}.", delivery.fencing_token().unwrap());
            delivery.ack();
        }
    }
    let cluster = shape("SYNC_MASTER").partitionable().start();
    let scene = Scene { client: connect(cluster.addresses()).await, cluster };
    scene.client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    scene.cluster.wait_in_sync(SET, ALL);
    let holder = scene.client.consumer(GROUP).topic(TOPIC).exclusive().member("holder");
    let mut holder = holder.max_in_flight(COUNT).subscribe().await.unwrap();
    let network = scene.cluster.network();
    let standby =
        network.set_apart(Program::this_test().env(STANDBY_OF, scene.cluster.addresses()));
    standby.wait_for_stderr("standing by");
    scene.send((0..COUNT).map(numbered)).await;
    let mut begun = vec![next(&mut holder).await];
    let first = begun[0].fencing_token().unwrap();
    let master = scene.cluster.replica(SET, scene.cluster.wait_for_master(SET));
    network.split_off([Party::Clients, master.into()]);
    network.cut(Party::Outsider, master);

    // The holder works slowly, so that it always has more that it could begin.
    let mut work_until = async |count: u32| {
        wait_until_async("the standby to begin them all", async || {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let taken = tokens_of(&standby).len();
            if let Some(delivery) = holder.try_next().now_or_never() {
                assert_eq!(taken, 0, "the old holder began {delivery:?}");
                begun.push(delivery.unwrap().unwrap());
            }
            taken >= count as usize
        })
        .await;
    };
    work_until(COUNT).await;
    network.heal();
    wait_until_async("the old holder to stand by", async || {
        let members = scene.lag().await.into_iter().flat_map(|lag| lag.members);
        members.filter(|member| member.connected).count() == 2
    })
    .await;
    scene.send((COUNT..COUNT + 10).map(numbered)).await;
    work_until(COUNT + 10).await;
    assert!(begun.len() < COUNT as usize, "it stopped only when it had begun them all");
    let tokens = tokens_of(&standby);
    assert!(tokens.is_sorted() && tokens[0] > first, "{first}, then {tokens:?}");

    wait_until_async("the acks", async || scene.unfinished().await == Some(0)).await;
    drop(standby);
    scene.send([numbered(0)].into_iter()).await;
    assert!(next(&mut holder).await.fencing_token() > tokens.last().copied());
}
