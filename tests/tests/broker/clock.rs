//! Timers under a wall clock that jumps.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use apogeemq_broker::{Broker, Config};
use apogeemq_node::{Clock, Env};
use apogeemq_protocol::Timestamp;
use apogeemq_store::fs::SimulatedFileSystem;
use apogeemq_tests::{Cluster, within_deadline};

use crate::support::{TOPIC, connect, numbered, take};

const DAY_MS: i64 = 24 * 3600 * 1000;

#[derive(Debug, Default)]
struct Shifted(AtomicI64);

impl Clock for Shifted {
    fn now(&self) -> Timestamp {
        Timestamp(Timestamp::from(SystemTime::now()).0.saturating_add_signed(self.0.load(SeqCst)))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_jump_either_way_neither_fires_a_timer_nor_holds_one_back() {
    let (cluster, clock) = (Cluster::builder().sets(0).start(), Arc::new(Shifted::default()));
    let (mut config, mut env) = (Config::new("/data"), Env::system());
    (config.listen, config.nameservers) = ("127.0.0.1:0".into(), vec![cluster.addresses()]);
    config.segment_bytes = 64 << 10;
    (env.fs, env.clock) = (Arc::new(SimulatedFileSystem::default()), clock.clone());
    let broker = Broker::start(config, env).await.unwrap();
    within_deadline("the broker", broker.ready()).await.unwrap();
    let client = connect(&cluster).await;
    let producer = client.producer(TOPIC);

    producer.send(numbered(0).delay(Duration::from_secs(3600))).await.unwrap();
    for (number, days) in [(1, 10), (2, -10)] {
        producer.send(numbered(number).delay(Duration::from_millis(500))).await.unwrap();
        clock.0.store(days * DAY_MS, SeqCst);
        assert_eq!(take(&client, "g", 1).await, [number]);
        assert_eq!(client.admin().timers(TOPIC).await.unwrap().total(), Some(1));
    }
}
