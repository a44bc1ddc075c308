//! What a listener makes of its handler's verdicts, and of handlers that hang.

use std::time::Duration;

use apogeemq_client::{HandlerError, Listener, Received, Verdict};
use tokio::time::{Instant, sleep};

use crate::Rig;
use crate::leasing::*;
use crate::network::{Asked, DONE, Host};

async fn listen<F>(
    concurrency: usize,
    handler: impl Fn(Received) -> F + Send + Sync + 'static,
) -> (Rig, Host, Listener, Asked)
where
    F: Future<Output = Result<Verdict, HandlerError>> + Send + 'static,
{
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let listen = billing(&rig).listen(concurrency, handler);
    let (listener, open) = tokio::join!(listen, admit(&mut rig.nameserver, &mut broker));
    (rig, broker, listener.unwrap(), open)
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_reported_at_once_and_a_shutdown_cancels_a_stuck_handler() {
    let (_rig, mut broker, listener, open) = listen(2, |message| async move {
        if message.offset() == 1 {
            std::future::pending::<()>().await;
        }
        Err("the database is away".into())
    })
    .await;
    let started = Instant::now();
    deliver(&open, 2);
    let asked = confirm(&mut broker, "retry 0..1").await;
    assert_eq!(settle(&asked).failed[0].reason, "the database is away");
    assert_eq!(started.elapsed(), Duration::ZERO);

    let (stopped, ()) = tokio::join!(listener.shutdown(), async {
        confirm(&mut broker, "retry 1..2 after 0").await;
        broker.asked().await.answer(DONE);
    });
    assert_eq!(stopped.unwrap_err().to_string(), "gave up after 10s: a handler was still running");
}

#[tokio::test(start_paused = true)]
async fn a_message_that_hangs_at_every_delivery_takes_one_place() {
    let (_rig, mut broker, _listener, open) = listen(2, |message| async move {
        if message.queue() == 0 {
            std::future::pending::<()>().await;
        }
        Ok(Verdict::Success)
    })
    .await;
    for round in 0..5 {
        let started = Instant::now();
        deliver(&open, 1);
        Push::new(1, round..round + 1).to(&open);
        confirm(&mut broker, &format!("ack 1:{round}..{}", round + 1)).await;
        assert_eq!(started.elapsed(), Duration::ZERO);
        sleep(LEASE).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_extends_its_lease_or_began_late_in_it_is_not_cancelled() {
    let (_rig, mut broker, _listener, open) = listen(1, |message| async move {
        if message.queue() == 1 {
            message.extend(3 * LEASE).await?;
            sleep(2 * LEASE).await;
        }
        sleep(LEASE * 2 / 3).await;
        Ok(Verdict::Success)
    })
    .await;
    deliver(&open, 2);
    confirm(&mut broker, "ack 0..1").await;
    confirm(&mut broker, "ack 1..2").await;
    Push::new(1, 0..1).to(&open);
    confirm(&mut broker, "extend 1:0..1 by 180000").await;
    confirm(&mut broker, "ack 1:0..1").await;
}

#[tokio::test(start_paused = true)]
async fn a_verdict_is_for_the_whole_batch() {
    let mut rig = Rig::new().await;
    let mut broker = rig.network.host("a:1");
    let listen =
        billing(&rig).listen_in_batches(1, 3, Duration::from_secs(1), |batch| async move {
            Ok(if batch[0].offset() == 0 { Verdict::Success } else { Verdict::ReconsumeLater })
        });
    let (_listener, open) = tokio::join!(listen, admit(&mut rig.nameserver, &mut broker));
    deliver(&open, 5);
    confirm(&mut broker, "ack 0..3").await;
    confirm(&mut broker, "retry 3..5").await;
    Push::new(1, 4..9).ordered().to(&open);
    confirm(&mut broker, "retry 1:4..5").await;
    assert!(broker.asked_until_idle().await.is_empty());
}
