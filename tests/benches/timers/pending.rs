//! The broker's heap with many pending timers, and its recovery with them.

use std::ops::Range;
use std::time::{Duration, Instant};

use apogeemq_client::Message;
use apogeemq_tests::Cluster;
use tokio::time::sleep;

use crate::heap::{self, Peak};
use crate::{TOPIC, connect, send_all};

pub const BODY_BYTES: usize = 32;
const DAY_MS: u64 = 24 * 3600 * 1000;
const DELAYS_MS: Range<u64> = DAY_MS..8 * DAY_MS;
/// Long enough for an idle broker to give freed memory back.
const REST: Duration = Duration::from_secs(10);

/// Leaves `count` timers pending, and returns how many were sent in a second.
pub async fn report(cluster: &Cluster, count: u64) -> f64 {
    println!("\n{count} timers of {BODY_BYTES} bytes, due at random in 1 to 8 days:\n");
    println!("| Stage | Seconds | Broker's heap, MB |\n|---|---|---|");
    let (client, broker) = (connect(&cluster.addresses()).await, cluster.broker(0));
    let (peak, mut rng) = (Peak::watch(broker.pid()), fastrand::Rng::with_seed(1));
    let delays = (0..count).map(|_| Duration::from_millis(rng.u64(DELAYS_MS)));
    let timers = delays.map(|delay| Message::new(&[0; BODY_BYTES][..]).delay(delay));
    let loading = send_all(&client, timers).await.as_secs_f64();
    println!("| Loading (peak) | {loading:.1} | {:.0} |", peak.finish());
    sleep(REST).await;
    println!("| At rest | {} | {:.0} |", REST.as_secs(), heap::now(broker.pid()));

    broker.kill();
    let began = Instant::now();
    broker.launch();
    let peak = Peak::watch(broker.pid());
    broker.wait_ready();
    let (recovery, ready) = (began.elapsed().as_secs_f64(), heap::now(broker.pid()));
    println!("| Starting after kill -9 (peak) | {recovery:.2} | {:.0} |", peak.finish());
    println!("| Ready again | | {ready:.0} |");
    let timers = connect(&cluster.addresses()).await.admin().timers(TOPIC).await;
    assert_eq!(timers.expect("count the timers").total(), Some(count));
    count as f64 / loading
}
