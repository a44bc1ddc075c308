//! Priority, time to live and persistence on their way out, and mandatory sends.

use std::time::Duration;

use apogeemq_client::{Compression, Message, Receipt, SendError};
use apogeemq_protocol::batch::{Lifetime, Terms};
use apogeemq_protocol::wire::SendStatus::SendOk;
use apogeemq_protocol::wire::{self, response};
use futures_util::future::{join_all, try_join_all};

use crate::Rig;
use crate::network::Asked;

fn terms_of(send: &Asked) -> Vec<Terms> {
    send.batch().runs().iter().flat_map(|run| run.entries()).map(|entry| entry.terms()).collect()
}

fn store(send: &Asked, unrouted: Option<&[u32]>) {
    send.answer(response::Kind::Sent(wire::Sent {
        status: SendOk.into(),
        offsets: vec![0; send.batch().runs().len()],
        unrouted: unrouted.map(|messages| wire::Unrouted { messages: messages.into() }),
        ..Default::default()
    }));
}

#[tokio::test(start_paused = true)]
async fn a_compressed_batch_keeps_each_messages_terms_and_a_bad_priority_fails_alone() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let producer = rig.producer(&["a:1"]).await.0.compression(Compression::Zstd);
    let (plain, ttl) = (Message::new(vec![b'x'; 1000]), Duration::from_secs(30));
    let refused = producer.send(plain.clone().priority(10)).await.unwrap_err();
    assert!(refused.to_string().contains("from 0 to 9"), "{refused}");

    let special = plain.clone().priority(9).ttl(ttl).persistent(false);
    let (sent, terms) = tokio::join!(producer.send_batch([special, plain]), async {
        let send = broker.asked().await;
        assert!(send.batch().bytes().len() < 1000);
        send.store(SendOk);
        terms_of(&send)
    });
    let special = Terms { priority: 9, persistent: false, lifetime: Some(Lifetime::For(ttl)) };
    assert_eq!((sent.unwrap().len(), terms), (2, vec![special, Terms::default()]));
}

#[tokio::test(start_paused = true)]
async fn non_persistent_messages_have_batches_of_their_own_and_keep_the_order_of_a_key() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (producer, _) = rig.producer(&["a:1"]).await;
    for (key, expected) in [(None, &["035", "124"][..]), (Some("k"), &["0", "12", "3", "4", "5"])] {
        let sends =
            [true, false, false, true, false, true].into_iter().enumerate().map(|(n, is)| {
                let message = Message::new(n.to_string()).persistent(is);
                producer.send(key.into_iter().fold(message, Message::order_key))
            });
        let (sent, ()) = tokio::join!(try_join_all(sends), async {
            for &bodies in expected {
                let send = broker.asked().await;
                assert_eq!(send.bodies().concat(), bodies);
                assert!(terms_of(&send).is_sorted_by(|one, next| one == next));
                send.store(SendOk);
            }
        });
        sent.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_mandatory_receipt_says_whether_its_own_message_is_routed() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let (plain, _) = rig.producer(&["a:1"]).await;
    let producer = plain.clone().mandatory(true);
    let sends =
        (0..12).map(|n| producer.send(Message::new(n.to_string()).order_key(n.to_string())));
    let (receipts, ()) = tokio::join!(try_join_all(sends), async {
        let send = broker.asked().await;
        assert!(send.send().mandatory && send.batch().runs().len() > 1);
        let places =
            (0..).zip(send.bodies()).filter(|(_, body)| ["2", "7", "11"].contains(&&**body));
        store(&send, Some(&places.map(|(place, _)| place).collect::<Vec<_>>()));
    });
    let routed: Vec<_> = receipts.unwrap().iter().map(Receipt::routed).collect();
    assert_eq!(routed, (0..12).map(|n| Some(![2, 7, 11].contains(&n))).collect::<Vec<_>>());

    let (receipts, ()) = tokio::join!(producer.send_batch(["a", "b"].map(Message::new)), async {
        store(&broker.asked().await, Some(&[1]));
    });
    assert!(receipts.unwrap().iter().map(Receipt::routed).eq([Some(true), Some(false)]));

    // The broker did not know in time, or was not asked.
    let sends = [&producer, &plain].map(|producer| producer.send(Message::new("x")));
    let (receipts, ()) = tokio::join!(try_join_all(sends), async {
        store(&broker.asked().await, None);
        let unasked = broker.asked().await;
        assert!(!unasked.send().mandatory);
        store(&unasked, Some(&[0]));
    });
    assert!(receipts.unwrap().iter().all(|receipt| receipt.routed().is_none()));
}

#[tokio::test(start_paused = true)]
async fn a_nonsensical_list_of_unrouted_messages_is_not_believed() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let producer = rig.producer(&["a:1"]).await.0.mandatory(true).retries(0);
    for nonsense in [&[2][..], &[1, 0], &[0, 0], &[u32::MAX]] {
        let sends = join_all(["a", "b"].map(|body| producer.send(Message::new(body))));
        let (results, ()) =
            tokio::join!(sends, async { store(&broker.asked().await, Some(nonsense)) });
        assert!(
            results.iter().all(|it| matches!(it, Err(SendError::Unknown { .. }))),
            "{results:?}"
        );
    }
}
