//! Adding queues and sets to a topic that is in use.

use apogeemq_client::admin::OrderKeys;
use apogeemq_client::{RefusalCode, Start};

use super::*;

fn places(receipts: &[Receipt]) -> Vec<(String, u32)> {
    receipts.iter().map(|receipt| (receipt.broker().into(), receipt.queue())).collect()
}

#[tokio::test]
async fn order_keys_stay_until_they_are_spread_and_no_first_message_is_skipped() {
    let (cluster, client) = start_sets(2).await;
    let admin = connect(&cluster).await.admin();
    admin.create_topic(TOPIC, 2, &["broker-a"]).await.unwrap();
    let consumer = client.consumer(GROUP).topic(TOPIC).start(Start::Last);
    let mut consumer = consumer.subscribe().await.unwrap();
    let before = places(&send_numbers(&client, 0..100).await);

    admin.grow_topic(TOPIC, 3, &["broker-b"], OrderKeys::Stay).await.unwrap();
    let (mut used, mut keyless) = (BTreeSet::new(), 0);
    wait_until_async("keyless sends to reach every queue", async || {
        used.extend(places(&[send(&client, "keyless").await]));
        keyless += 1;
        used.len() == 6
    })
    .await;
    assert_eq!(places(&send_numbers(&client, 0..100).await), before);

    client.admin().grow_topic(TOPIC, 0, &[], OrderKeys::Spread).await.unwrap();
    assert_eq!(BTreeSet::from_iter(places(&send_numbers(&client, 0..100).await)), used);
    let ids = consume(&mut consumer, 300 + keyless).await.into_iter().map(|m| m.id().to_string());
    assert_eq!(BTreeSet::from_iter(ids).len(), 300 + keyless);

    let shrunk = admin.grow_topic(TOPIC, 2, &[], OrderKeys::Stay).await;
    assert_eq!(shrunk.unwrap_err().refusal_code(), Some(RefusalCode::Conflict));
}
