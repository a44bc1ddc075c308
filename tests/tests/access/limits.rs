//! Users' limits on connections and on the rate of sends.

use std::time::Duration;

use apogeemq_client::SendError;
use apogeemq_tests::wait_until_async;
use futures_util::future::try_join_all;

use super::*;

fn publisher() -> UserOptions {
    with([Right::Publish("*".into())])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_at_its_limit_of_connections_is_told_so_until_one_closes() {
    let guarded = Guarded::start();
    guarded.create("shop", publisher().max_connections(1)).await;
    let first = guarded.connect("shop").await;
    let error = guarded.client("shop").connect().await.unwrap_err();
    assert!(error.to_string().contains("its limit is 1") && error.is_transient(), "{error}");
    guarded.connect("cluster").await;

    first.shutdown().await.unwrap();
    wait_until_async("room for it", async || guarded.client("shop").connect().await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sends_over_a_users_rate_are_slowed_in_their_order_or_fail_as_not_stored() {
    let guarded = Guarded::start_as(Cluster::builder().monitored());
    guarded.create("shop", publisher().max_messages_per_second(100)).await;
    let (root, shop) = (guarded.connect("cluster").await, guarded.connect("shop").await);
    let (producer, message) = (shop.producer("orders"), || Message::new("").order_key("one"));
    let throttled = || {
        let metrics = guarded.cluster.broker(0).metrics();
        metrics.sum("apogee_sends_refused_total", &[("cause", "THROTTLED")]).unwrap()
    };

    let mut next = 0;
    while throttled() == 0.0 {
        assert!(next < 5000, "nothing was throttled");
        for receipt in try_join_all((0..150).map(|_| producer.send(message()))).await.unwrap() {
            assert_eq!(receipt.offset(), next);
            next += 1;
        }
    }

    // One large batch puts it in debt for hours.
    guarded.create("slow", publisher().max_bytes_per_second(1)).await;
    guarded
        .connect("slow")
        .await
        .producer("orders")
        .send(Message::new(vec![7; 10_000]))
        .await
        .unwrap();
    let hasty = guarded.client("slow").timeout(Duration::from_secs(2)).connect().await.unwrap();
    let error = hasty.producer("orders").send(message()).await.unwrap_err();
    assert!(matches!(error, SendError::NotStored { .. }), "{error:?}");
    assert!(error.to_string().contains("may send 1 bytes a second"), "{error}");
    root.producer("orders").send(message()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn forward_counts_no_attempt_when_it_is_throttled_or_loses_its_right() {
    let guarded = Guarded::start();
    let run = |line| _ = guarded.apogee("cluster", line).run().assert_success();
    run("topic create t --queues 1");
    run("topic create u --queues 1");
    run("group create f --max-retries 0");
    run("user create slow --new-secret-file slow --consume t --group f --publish u --max-rate 1");
    let root = guarded.connect("cluster").await;
    root.producer("t").send_batch(vec![Message::new("x"); 3000]).await.unwrap();

    let forward = guarded.apogee("slow", "forward t u --group f --timeout 2s --json").spawn();
    forward.wait_for_stderr("may send 1 messages a second");
    run("user revoke slow --publish u");
    let ended = forward.finish();
    ended.assert_exit(1).assert_stderr("apogee user grant");
    let [forwarded, not_committed] =
        ["forwarded", "not_committed"].map(|field| ended.json()[field].as_u64().unwrap());
    assert!(not_committed > 0);

    let rest = format!("forward t u --group f --count {} --json", 3000 - forwarded);
    assert_eq!(guarded.apogee("cluster", &rest).run().assert_success().json()["dead_letters"], 0);
    assert_eq!(root.admin().topic("u").await.unwrap().queues[0].end, 3000);
}
