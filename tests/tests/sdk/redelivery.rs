//! Retries, time-outs and dead letters.

use std::time::Instant;

use apogeemq_client::admin::GroupOptions;

use super::*;

#[tokio::test]
async fn a_message_follows_the_schedule_to_the_dead_letters_and_no_other_group_notices() {
    let (_cluster, client) = start().await;
    let delays = [100, 300].map(Duration::from_millis);
    create_group(&client, GroupOptions::new().max_retries(3).retry_delays(delays)).await;
    let mut consumer = subscribe(&client).await;
    let mut other = client.consumer("audit").topic(TOPIC).subscribe().await.unwrap();
    let message = Message::new("17").tag("paid").key("order-17").property("region", "eu");
    let receipt = client.producer(TOPIC).send(message).await.unwrap();
    let assert_kept = |message: &StoredMessage| {
        assert_eq!((message.id(), text(message)), (receipt.message_id(), "17"));
        assert_eq!((message.tag(), message.property("region")), (Some("paid"), Some("eu")));
        assert!(message.keys().eq(["order-17"]));
    };

    let mut failed_at = Instant::now();
    for (attempt, delay) in (1..).zip([Duration::ZERO, delays[0], delays[1], delays[1]]) {
        let delivery = next(&mut consumer).await.unwrap();
        // The broker counts in whole milliseconds.
        assert!(failed_at.elapsed() + Duration::from_millis(1) >= delay, "{attempt} came early");
        assert_kept(&delivery);
        let place = (delivery.topic(), delivery.queue(), delivery.offset(), delivery.attempt());
        assert_eq!(place, (TOPIC, receipt.queue(), receipt.offset(), attempt));
        let reason = (attempt > 1).then(|| format!("failure {}", attempt - 1));
        assert_eq!(delivery.failure_reason(), reason.as_deref());
        failed_at = Instant::now();
        delivery.because(format_args!("failure {attempt}")).retry().await.unwrap();
    }

    let [letter] = dead_letters(&client).await;
    assert_kept(&letter);
    let origin = letter.origin().unwrap();
    assert_eq!((origin.topic, origin.queue, origin.offset), (TOPIC, receipt.queue(), 0));
    assert_eq!((origin.attempts, origin.reason), (4, "failure 4"));
    assert_eq!(lag(&client).await, Some(0));
    let [seen] = consume(&mut other, 1).await.try_into().unwrap();
    assert_eq!((seen.attempt(), seen.origin()), (1, None));
    other.close().await.unwrap();
    assert_eq!(client.admin().lag(Some("audit"), None).await.unwrap().total(), Some(0));
}

#[tokio::test]
async fn a_waiting_retry_and_a_dead_letter_outlive_the_broker() {
    let (cluster, client) = start().await;
    let mut consumer = subscribe(&client).await;
    send_numbers(&client, 0..2).await;
    let [later, bad] = take(&mut consumer, 2).await.try_into().unwrap();
    let ids = (later.id(), bad.id());
    bad.reject("not a number").await.unwrap();
    later.because("busy").retry_after(Duration::from_secs(1)).await.unwrap();
    consumer.close().await.unwrap();
    cluster.broker(0).kill();
    cluster.broker(0).start();

    let [retry] = consume(&mut subscribe(&client).await, 1).await.try_into().unwrap();
    assert_eq!((retry.id(), retry.attempt(), retry.failure_reason()), (ids.0, 2, Some("busy")));
    let [letter] = dead_letters(&client).await;
    assert_eq!((letter.id(), letter.failure_reason()), (ids.1, Some("not a number")));
}

#[tokio::test]
async fn dead_letters_are_read_past_their_gaps_and_by_other_groups() {
    use apogeemq_client::admin::Letters;
    let (_cluster, client) = start().await;
    client.admin().create_topic(TOPIC, 1, &[]).await.unwrap();
    let mut consumer = subscribe(&client).await;
    let receipts = send_numbers(&client, 0..5).await;
    for _ in 0..5 {
        next(&mut consumer).await.unwrap().reject("bad").await.unwrap();
    }
    for purged in [0, 2] {
        let which = Letters::Id(receipts[purged].message_id());
        assert_eq!(client.admin().purge_dead_letters(GROUP, &which).await.unwrap(), 1);
    }
    let letters: [_; 3] = dead_letters(&client).await;
    assert_numbers(&letters, [1, 3, 4].into_iter());
    let mut undertaker = client.consumer("undertaker").topic(DEAD).subscribe().await.unwrap();
    let letters = consume(&mut undertaker, 3).await;
    assert_numbers(&letters, [1, 3, 4].into_iter());
    assert!(letters.iter().all(|m| m.attempt() == 1 && m.origin().unwrap().topic == TOPIC));
}

#[tokio::test]
async fn a_message_held_too_long_comes_again_unless_its_lease_is_extended() {
    let (_cluster, client) = start().await;
    create_group(&client, GroupOptions::new().consume_timeout(SHORT)).await;
    let mut consumer = subscribe(&client).await;
    send(&client, "extended").await;
    let extended = next(&mut consumer).await.unwrap();
    extended.extend(DEADLINE).await.unwrap();
    let sent_at = Instant::now();
    send(&client, "held").await;
    let held = next(&mut consumer).await.unwrap();

    let again = next(&mut consumer).await.unwrap();
    assert_eq!((text(&again), again.attempt()), ("held", 2));
    assert!(sent_at.elapsed() + Duration::from_millis(1) >= SHORT);
    again.ack().await.unwrap();
    assert!(matches!(held.extend(DEADLINE).await, Err(Error::LeaseLapsed)));
    extended.extend(Duration::ZERO).await.unwrap();
    extended.ack().await.unwrap();
    assert_eq!(lag(&client).await, Some(0));
}
