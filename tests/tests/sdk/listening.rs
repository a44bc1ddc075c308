//! Consumers as handlers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use apogeemq_client::admin::GroupOptions;
use apogeemq_client::{Listener, RefusalCode, Verdict};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::*;

#[tokio::test]
async fn reconsume_later_an_error_and_a_panic_each_bring_the_message_back_with_the_reason() {
    let (_cluster, client) = start().await;
    create_group(&client, GroupOptions::new().retry_delays([Duration::from_millis(50)])).await;
    send_numbers(&client, 0..4).await;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let record = calls.clone();
    let listener = client.consumer(GROUP).topic(TOPIC).listen(2, move |message| {
        let call = (number(&message), message.attempt());
        record.lock().push(format!("{call:?} {}", message.failure_reason().unwrap_or("-")));
        async move {
            match call {
                (1, 1) => Ok(Verdict::ReconsumeLater),
                (2, 1) => Err("the database is away".into()),
                (3, 1) => panic!("on purpose"),
                _ => Ok(Verdict::Success),
            }
        }
    });
    let listener = listener.await.unwrap();
    wait_until_async("all are acked", async || lag(&client).await == Some(0)).await;
    listener.shutdown().await.unwrap();
    calls.lock().sort();
    assert_eq!(
        *calls.lock(),
        [
            "(0, 1) -",
            "(1, 1) -",
            "(1, 2) the handler asked to consume it later",
            "(2, 1) -",
            "(2, 2) the database is away",
            "(3, 1) -",
            "(3, 2) the handler panicked: on purpose"
        ]
    );
}

#[tokio::test]
async fn a_handler_that_always_hangs_holds_up_nothing_and_its_message_becomes_a_dead_letter() {
    let (_cluster, client) = start().await;
    let options = GroupOptions::new().consume_timeout(SHORT / 2).max_retries(2);
    create_group(&client, options).await;
    send_numbers(&client, 0..1).await;
    let listener =
        client.consumer(GROUP).topic(TOPIC).max_in_flight(16).listen(2, |message| async move {
            if number(&message) == 0 {
                std::future::pending::<()>().await;
            }
            Ok(Verdict::Success)
        });
    let _listener = listener.await.unwrap();
    send_numbers(&client, 1..2000).await;
    wait_until_async("all are settled", async || lag(&client).await == Some(0)).await;
    let [letter] = dead_letters(&client).await;
    assert_eq!((number(&letter), letter.origin().unwrap().attempts), (0, 3));
}

/// Returns once five handlers are waiting at the gate. Each that passes sends to `invoices`.
async fn gated_listener(client: &Client) -> (Listener, Arc<Semaphore>) {
    send_numbers(client, 0..50).await;
    let (gate, started) = (Arc::new(Semaphore::new(0)), Arc::new(AtomicUsize::new(0)));
    let shared = (gate.clone(), started.clone(), client.producer("invoices"));
    let listener = client.consumer(GROUP).topic(TOPIC).listen(5, move |_| {
        let (gate, started, invoices) = shared.clone();
        async move {
            started.fetch_add(1, SeqCst);
            drop(gate.acquire().await?);
            invoices.send(Message::new("invoice")).await?;
            Ok(Verdict::Success)
        }
    });
    let listener = listener.await.unwrap();
    wait_until_async("five handlers run", async || started.load(SeqCst) == 5).await;
    (listener, gate)
}

#[tokio::test]
async fn either_shutdown_lets_running_handlers_finish_and_starts_no_more() {
    for whole_client in [false, true] {
        let (cluster, client) = start().await;
        let (listener, gate) = gated_listener(&client).await;
        let mut shutdown =
            if whole_client { client.shutdown().boxed() } else { listener.shutdown().boxed() };
        assert!((&mut shutdown).now_or_never().is_none());
        gate.add_permits(50);
        shutdown.await.unwrap();

        let client = connect(&cluster).await;
        assert_eq!(lag(&client).await, Some(45));
        let rest = consume(&mut subscribe(&client).await, 45).await;
        assert!(rest.iter().all(|message| message.attempt() == 1));
    }
}

#[tokio::test]
async fn a_listener_says_why_it_stopped() {
    let (_cluster, client) = start().await;
    let listener =
        client.consumer(GROUP).topic(TOPIC).listen(1, |_| async { Ok(Verdict::Success) });
    let mut listener = listener.await.unwrap();
    client.admin().delete_topic(TOPIC).await.unwrap();
    let error = within_deadline("the listener stops", listener.stopped()).await.unwrap_err();
    assert_eq!(error.refusal_code(), Some(RefusalCode::UnknownTopic));
}
