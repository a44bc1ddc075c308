//! Provoking each way in which a send can end.

use apogeemq_embedded::SendFault;

use super::*;

/// Each with its status, and how many copies of the message it leaves.
const FAULTS: [(SendFault, &str, u64); 5] = [
    (SendFault::FlushDiskTimeout, "FLUSH_DISK_TIMEOUT", 1),
    (SendFault::FlushSlaveTimeout, "FLUSH_SLAVE_TIMEOUT", 1),
    (SendFault::SlaveNotAvailable, "SLAVE_NOT_AVAILABLE", 1),
    (SendFault::NotStored, "NOT_STORED", 0),
    (SendFault::Unknown, "UNKNOWN", 1),
];

async fn status(client: &Client) -> &'static str {
    let sent = client.producer(TOPIC).retry_shortfalls(true).send(Message::new("x")).await;
    sent.map_or_else(|error| error.status_name(), |receipt| receipt.status().as_str())
}

#[tokio::test]
async fn the_next_sends_end_as_provoked_and_are_stored_as_their_status_says() {
    let (broker, client) = embed().await;
    let mut stored = 0;
    for (fault, name, copies) in FAULTS {
        broker.provoke_next(2, fault);
        for expected in [name, name, "SEND_OK"] {
            assert_eq!(status(&client).await, expected);
        }
        stored += 2 * copies + 1;
        assert_eq!(held(&client).await, stored, "{name}");
    }
}

#[tokio::test]
async fn a_fault_lasts_until_it_is_stopped_and_spares_acks() {
    let (broker, client) = embed().await;
    send(&client, "first").await;
    let (mut consumer, mut stored) = (subscribe(&client).await, 1);
    for (fault, name, copies) in FAULTS {
        broker.provoke(fault);
        let statuses = futures_util::future::join_all((0..50).map(|_| status(&client))).await;
        assert_eq!(statuses, [name; 50]);
        next(&mut consumer).await.unwrap().ack().await.unwrap();
        broker.stop_provoking();
        assert_eq!(status(&client).await, "SEND_OK");
        stored += 50 * copies + 1;
        assert_eq!(held(&client).await, stored, "{name}");
    }
}

#[tokio::test]
async fn a_session_meets_the_same_faults() {
    let (broker, client) = embed().await;
    let (mut session, mut stored) = (client.session(), 0);
    // An unknown commit is repeated for as long as the client's time-out.
    for (fault, name, copies) in FAULTS.into_iter().filter(|it| it.0 != SendFault::Unknown) {
        broker.provoke_next(1, fault);
        session.send(TOPIC, Message::new("x")).await.unwrap();
        assert_eq!(session.commit().await.unwrap_err().status_name(), name);
        stored += copies;
        assert_eq!(held(&client).await, stored, "{name}");
    }
}
