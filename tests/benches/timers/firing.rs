//! How long after its due time a timer reaches a consumer.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use apogeemq_client::Message;
use apogeemq_tests::{Cluster, DEADLINE};
use tokio::time::timeout;

use crate::heap::Peak;
use crate::pending::BODY_BYTES;
use crate::{TOPIC, connect, send_all};

/// How long the consumer stays for repeats once it has had every timer.
const LINGER: Duration = Duration::from_secs(2);

pub async fn report(cluster: &Cluster, rate: u64, seconds: u64, sends_per_second: f64) {
    let (client, count) = (connect(&cluster.addresses()).await, rate * seconds);
    let mut consumer =
        client.consumer("firings").topic(TOPIC).subscribe().await.expect("subscribe");
    // Brokers round due times up to milliseconds, which must not count as lateness.
    let lead = Duration::from_secs_f64(4.0 + 2.0 * count as f64 / sends_per_second);
    let first = (UNIX_EPOCH.elapsed().expect("it is after 1970") + lead).as_secs();
    let due = |n: u64| UNIX_EPOCH + Duration::from_millis(first * 1000 + n * 1000 / rate);

    let (peak, mut numbers) = (Peak::watch(cluster.broker(0).pid()), Vec::from_iter(0..count));
    fastrand::Rng::with_seed(2).shuffle(&mut numbers);
    let timer = |n: u64| Message::new(format!("{n:0BODY_BYTES$}")).deliver_at(due(n));
    send_all(&client, numbers.into_iter().map(timer)).await;
    assert!(SystemTime::now() < due(0), "sending took over {lead:?}, so some were due already");

    let (mut has_come, mut missing) = (vec![false; count as usize], count);
    let (mut late_ms, mut early, mut repeated) = (Vec::with_capacity(count as usize), 0, 0);
    let patience = |missing| if missing > 0 { lead + DEADLINE } else { LINGER };
    while let Ok(next) = timeout(patience(missing), consumer.try_next()).await {
        let (now, delivery) = (SystemTime::now(), next.expect("consume").expect("a delivery"));
        let n = str::from_utf8(delivery.body()).ok().and_then(|body| body.parse::<u64>().ok());
        let n = n.expect("the body is a number");
        delivery.ack();
        match std::mem::replace(&mut has_come[n as usize], true) {
            true => repeated += 1,
            false => missing -= 1,
        }
        match now.duration_since(due(n)) {
            Ok(lateness) => late_ms.push(lateness.as_secs_f64() * 1e3),
            Err(_) => early += 1,
        }
    }

    late_ms.sort_by(f64::total_cmp);
    let [p50, p99, max] = [50, 99, 100].map(|percent| {
        let rank = (late_ms.len() * percent).div_ceil(100);
        late_ms.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
    });
    let heap = peak.finish();
    println!("\nBeside those, {rate} firings a second for {seconds} s, sent in random order:\n");
    println!(
        "| Lateness p50, ms | p99 | Max | Early | Missing | Repeated | Broker's peak heap, MB |"
    );
    println!("|---|---|---|---|---|---|---|");
    println!("| {p50:.1} | {p99:.1} | {max:.1} | {early} | {missing} | {repeated} | {heap:.0} |");
    assert_eq!((early, missing, repeated), (0, 0, 0), "each must come once, and none early");
}
