//! What a producer's own calls do.

use std::convert::Infallible;
use std::time::Instant;

use apogeemq_client::{Compression, SendError, TransactionError, blocking};
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn a_half_is_seen_by_nobody_and_its_commit_keeps_all_that_it_had() {
    let cluster = Cluster::builder().sets(2).start();
    let client = connect(&cluster).await;
    let producer = answering(&client, CheckAnswer::Unknown).await.compression(Compression::Lz4);
    let mut consumer = client.consumer("billing").topic(TOPIC).subscribe().await.unwrap();
    let mut reader = client.reader(TOPIC).open().await.unwrap();
    let body = "half ".repeat(100);
    let message = Message::new(body.clone()).tag("paid").key("k").property("p", "v").order_key("o");
    let transaction = producer.begin(message).await.unwrap();
    let (id, message_id) = (transaction.id(), transaction.message_id());
    producer.begin(numbered(0).order_key("o")).await.unwrap().rollback().await.unwrap();

    // It goes to the same queue, so a half that could be seen would come before it.
    let plain = client.producer(TOPIC).send(numbered(1).order_key("o")).await.unwrap();
    let first = consumer.try_next().await.unwrap().unwrap();
    assert_eq!([number(&first), number(&reader.try_next().await.unwrap().unwrap())], [1, 1]);
    assert!(client.admin().find_by_id(TOPIC, &message_id).await.unwrap().messages.is_empty());

    transaction.commit().await.unwrap();
    let got = consumer.try_next().await.unwrap().unwrap();
    assert_eq!((got.id(), got.body()), (message_id.clone(), body.as_bytes()));
    assert_eq!((got.broker(), got.queue(), got.offset()), (plain.broker(), plain.queue(), 1));
    assert_eq!(
        (got.tag(), got.order_key(), got.property("p")),
        (Some("paid"), Some("o"), Some("v"))
    );
    assert!(got.keys().eq(["k"]));
    let found = client.admin().find_transaction(TOPIC, &message_id).await.unwrap().transactions;
    let found: Vec<_> = found.into_iter().map(|found| (found.id, found.state)).collect();
    assert_eq!(found, [(id, TransactionState::Committed)]);
}

#[tokio::test]
async fn a_delayed_one_waits_for_both_its_commit_and_its_time() {
    const DELAY: Duration = Duration::from_secs(1);
    let cluster = Cluster::start();
    let client = connect(&cluster).await;
    let producer = answering(&client, CheckAnswer::Unknown).await;
    let (mut reader, began) = (client.reader(TOPIC).open().await.unwrap(), Instant::now());
    let undecided = producer.begin(numbered(0).delay(DELAY / 2)).await.unwrap();
    for (n, delay) in [(1, DELAY), (2, HOUR)] {
        producer.begin(numbered(n).delay(delay)).await.unwrap().commit().await.unwrap();
    }
    let mut next = async || within_deadline("one", reader.try_next()).await.unwrap().unwrap();
    assert_eq!(number(&next().await), 1);
    assert!(began.elapsed() + Duration::from_millis(1) >= DELAY, "it came early");
    undecided.commit().await.unwrap();
    assert_eq!(number(&next().await), 0);
    assert_eq!(client.admin().timers(TOPIC).await.unwrap().total(), Some(1));
}

#[tokio::test]
async fn concurrent_ones_share_batches_and_requests_and_each_gets_its_own_result() {
    const COUNT: u32 = 6000;
    let cluster = Cluster::start();
    let client = connect(&cluster).await;
    let producer = answering(&client, CheckAnswer::Unknown).await;
    let begun = join_all((0..COUNT).map(|n| producer.begin(numbered(n)))).await;
    let (begun, admin): (Vec<_>, _) = (begun.into_iter().flatten().collect(), client.admin());
    let thirds: Vec<_> = begun.iter().step_by(3).map(|transaction| transaction.id()).collect();
    let vetoes = join_all(thirds.iter().map(|id| admin.decide(id, Decision::RollBack))).await;
    assert!(vetoes.iter().all(Result::is_ok));
    let results = join_all(begun.into_iter().map(|transaction| transaction.commit())).await;
    for (n, result) in results.into_iter().enumerate() {
        let expected = if n % 3 == 0 { Decision::RollBack } else { Decision::Commit };
        assert_eq!(puppet::standing(Decision::Commit, result), expected);
    }
    assert_eq!(stored_numbers(&client).await, Vec::from_iter((0..COUNT).filter(|n| n % 3 > 0)));
    let records = cluster.stop_and_compare(0);
    assert!(records < COUNT as usize / 10, "{records} records");
}

#[tokio::test]
async fn a_closure_decides_and_its_error_its_panic_or_a_drop_leaves_that_to_the_check() {
    let cluster = tireless().start();
    let client = connect(&cluster).await;
    let producer = answering(&client, CheckAnswer::Commit).await;
    for (n, decision) in [(0, Decision::Commit), (1, Decision::RollBack)] {
        let run = producer.run(numbered(n), async |_| Ok::<_, Infallible>(decision));
        assert_eq!(run.await.unwrap(), decision);
    }
    let failed = producer.run(numbered(2), async |_| Err("no answer from the database")).await;
    assert!(matches!(failed, Err(TransactionError::Local(_))));
    let for_task = producer.clone();
    let panic = async |_| -> Result<Decision, Infallible> { panic!("on purpose") };
    let task = tokio::spawn(async move { for_task.run(numbered(3), panic).await });
    assert!(task.await.unwrap_err().is_panic());
    drop(producer.begin(numbered(4)).await.unwrap());
    wait_for_totals(&client, 0, 0).await;
    assert_eq!(stored_numbers(&client).await, [0, 2, 3, 4]);
}

#[tokio::test]
async fn what_cannot_begin_is_refused_and_runs_nothing() {
    let cluster = Cluster::builder().broker_flags(["--max-body-size", "1024"]).start();
    let client = connect(&cluster).await;
    let builder = |group, topic| client.transactional_producer(group, topic);
    for (builder, fault) in [
        (builder("a b", TOPIC), "group name"),
        (builder(GROUP, ""), "topic name"),
        (builder(GROUP, "RMQ_SYS_TRANS_HALF_TOPIC"), "is reserved"),
        (builder(GROUP, TOPIC).concurrent_checks(0), "from 1 to"),
        (builder(GROUP, TOPIC).check_timeout(Duration::ZERO), "is zero"),
    ] {
        let error = builder.build(async |_| Ok(CheckAnswer::Commit)).await.unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
    let producer = answering(&client, CheckAnswer::Commit).await;
    for (producer, message, fault) in [
        (producer.clone(), Message::new(vec![0; 2000]), "the limit is 1024"),
        (producer.clone().check_after(Duration::MAX), numbered(0), "366 days"),
    ] {
        let result = producer.run(message, async |_| Err("it ran")).await;
        let Err(TransactionError::NotBegun(error @ SendError::NotStored { .. })) = result else {
            panic!("{result:?}");
        };
        assert!(error.to_string().contains(fault), "{error}");
    }
}

#[tokio::test]
async fn a_shutdown_refuses_new_ones_and_waits_for_open_ones() {
    let cluster = Cluster::start();
    let client = connect(&cluster).await;
    let producer = answering(&client, CheckAnswer::Unknown).await;
    let open = producer.begin(numbered(0)).await.unwrap();
    assert!(producer.shutdown().now_or_never().is_none());
    let refusal = producer.begin(numbered(1)).await.unwrap_err();
    assert!(matches!(refusal.cause(), Some(Error::Closed)));
    assert!(client.shutdown().now_or_never().is_none());
    open.commit().await.unwrap();
    producer.shutdown().await.unwrap();
    client.shutdown().await.unwrap();
    assert_eq!(stored_numbers(&connect(&cluster).await).await, [0]);
}

#[test]
fn the_blocking_form_decides_and_answers_checks() {
    let cluster = tireless().start();
    let client = blocking::Client::connect(cluster.addresses()).unwrap();
    let producer =
        client.transactional_producer(GROUP, TOPIC, |_| Ok(CheckAnswer::Commit)).unwrap();
    let mut consumer = client.subscribe("billing", TOPIC).unwrap();
    let mut next = || {
        let delivery = consumer.receive(DEADLINE).unwrap().unwrap();
        (number(&delivery), delivery.ack().unwrap()).0
    };
    producer.begin(numbered(0)).unwrap().rollback().unwrap();
    producer.begin(numbered(1)).unwrap().commit().unwrap();
    assert_eq!(next(), 1);
    producer.run(numbered(2), |_| Ok::<_, Infallible>(Decision::Commit)).unwrap();
    assert_eq!(next(), 2);
    drop(producer.begin(numbered(3)).unwrap());
    assert_eq!(next(), 3);
    producer.shutdown().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_goes_with_its_topic_and_its_decision_says_so() {
    let cluster = Cluster::start();
    let client = connect(&cluster).await;
    let id = abandon(&client, 0..1).await.remove(0);
    client.admin().delete_topic(TOPIC).await.unwrap();
    let is_gone = async || {
        matches!(
            client.admin().decide(&id, Decision::RollBack).await,
            Err(DecideError::Gone { .. })
        )
    };
    wait_until_async("the topic to be gone", is_gone).await;
}
