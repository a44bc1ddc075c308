use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use apogeemq_broker::{Broker, Config, Flush};
use apogeemq_client::SendStatus;
use apogeemq_node::{Env, Monitor};
use apogeemq_protocol::batch::Attributes;
use apogeemq_protocol::wire::{self, response};
use apogeemq_store::fs::{FileSystem, SimulatedFileSystem};
use apogeemq_tests::{Cluster, Port, http_get, wait_until, wait_until_async, within_deadline};

use crate::support::{Raw, TOPIC, batch_of, connect, files, lag, numbered, send, take};

/// A real nameserver, and a broker in this process.
struct Embedded {
    cluster: Cluster,
    config: Config,
    fs: SimulatedFileSystem,
    broker: Broker,
}

impl Embedded {
    async fn start(adjust: impl FnOnce(&mut Config)) -> Self {
        let cluster = Cluster::builder().sets(0).start();
        let mut config = Config::new("/data");
        (config.listen, config.nameservers) = ("127.0.0.1:0".into(), vec![cluster.addresses()]);
        (config.flush, config.segment_bytes) = (Some(Flush::Sync), 64 << 10);
        adjust(&mut config);
        Self::on(cluster, config, SimulatedFileSystem::default()).await
    }

    async fn on(cluster: Cluster, config: Config, fs: SimulatedFileSystem) -> Self {
        let mut env = Env::system();
        env.fs = Arc::new(fs.clone());
        let broker = Broker::start(config.clone(), env).await.unwrap();
        within_deadline("the broker", broker.ready()).await.unwrap();
        Self { cluster, config, fs, broker }
    }

    async fn cut_power(self, seed: u64) -> Self {
        // The disk dies first, so that nothing is confirmed which the copy lacks.
        self.fs.fail_after_changes(0);
        let fs = self.fs.after_power_loss(seed, 0.5);
        let _ = self.broker.shutdown().await;
        Self::on(self.cluster, self.config, fs).await
    }
}

/// Lets syncs go on even if the test fails, since the runtime waits for them.
pub struct Stall(SimulatedFileSystem);

impl Stall {
    pub fn begin(fs: &SimulatedFileSystem) -> Self {
        fs.stall_syncs(true);
        Self(fs.clone())
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.stall_syncs(false);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn under_sync_flush_power_cuts_under_load_lose_no_acknowledged_send() {
    let mut rig = Embedded::start(|_| {}).await;
    let (client, sent) = (connect(&rig.cluster).await, Arc::new(AtomicUsize::new(0)));
    let senders = (0..8).map(|sender| {
        let (producer, sent) = (client.producer(TOPIC), sent.clone());
        tokio::spawn(async move {
            let mut acknowledged = Vec::new();
            for number in (0..250).map(|n| n * 8 + sender) {
                acknowledged.extend(producer.send(numbered(number)).await.map(|_| number));
                sent.fetch_add(1, Ordering::Relaxed);
            }
            acknowledged
        })
    });
    let senders: Vec<_> = senders.collect();
    for cut in 1..=4 {
        wait_until_async("more sends", async || sent.load(Ordering::Relaxed) >= cut * 400).await;
        rig = rig.cut_power(cut as u64).await;
    }
    let acknowledged = futures_util::future::try_join_all(senders).await.unwrap().concat();

    take(&client, "g", 0).await;
    let stored = take(&client, "g", lag(&client, "g").await.unwrap() as usize).await;
    assert!(acknowledged.len() > 1500 && acknowledged.iter().all(|number| stored.contains(number)));
    let _rig = rig.cut_power(5).await;
    wait_until_async("the lag", async || lag(&client, "g").await.is_some()).await;
    assert_eq!(lag(&client, "g").await, Some(0), "confirmed acks survive too");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clean_stop_syncs_what_async_flush_had_not() {
    let rig = Embedded::start(|config| {
        (config.flush, config.flush_interval) = (Some(Flush::Async), Duration::from_secs(3600))
    })
    .await;
    let client = connect(&rig.cluster).await;
    send(&client, 0..20).await;
    rig.broker.shutdown().await.unwrap();
    let _rig = Embedded::on(rig.cluster, rig.config, rig.fs.after_power_loss(0, 0.0)).await;
    assert_eq!(take(&client, "g", 20).await, Vec::from_iter(0..20));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_sync_gives_flush_disk_timeout_and_the_message_is_kept() {
    let rig = Embedded::start(|config| config.flush_timeout = Duration::from_secs(2)).await;
    let client = connect(&rig.cluster).await;
    send(&client, 0..1).await;
    let stall = Stall::begin(&rig.fs);
    let error = client.producer(TOPIC).send(numbered(1)).await.unwrap_err();
    assert_eq!(
        error.receipt().map(|receipt| receipt.status()),
        Some(SendStatus::FlushDiskTimeout),
        "{error}"
    );
    drop(stall);
    assert_eq!(take(&client, "g", 2).await, [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_disk_slows_the_sender_and_refuses_nothing() {
    const MEGABYTES: usize = 100;
    let rig = Embedded::start(|config| {
        (config.flush_timeout, config.segment_bytes) = (Duration::from_secs(600), 8 << 20)
    })
    .await;
    let (request, mut raw) =
        (Raw::send_request(&rig.cluster).await, Raw::open(rig.broker.address()).await);
    let batch = batch_of(&Attributes::default(), &vec![1; 1 << 20]);
    raw.ask(&request, batch.clone()).await;

    let used = || {
        rig.fs
            .space("/data".as_ref())
            .map(|space| (space.total_bytes - space.free_bytes) >> 20)
            .unwrap()
    };

    wait_until("the ballast", || {
        rig.fs.open("/data/ballast".as_ref()).is_ok_and(|file| file.size().unwrap() > 0)
    });
    let before = used();

    let (stall, posted) = (Stall::begin(&rig.fs), Arc::new(AtomicUsize::new(0)));
    let counter = posted.clone();
    let flood = tokio::spawn(async move {
        for _ in 0..MEGABYTES {
            raw.post(&request, batch.clone()).await;
            counter.fetch_add(1, Ordering::Relaxed);
        }
        for _ in 0..MEGABYTES {
            let answer = raw.next().await.unwrap().kind;
            assert!(
                matches!(&answer, Some(response::Kind::Sent(sent)) if sent.status() == wire::SendStatus::SendOk)
            );
        }
    });
    wait_until("the broker's memory for uncommitted records to fill", || used() >= before + 24);
    // A round trip on another connection gives a broker without backpressure time to read on.
    for _ in 0..20 {
        connect(&rig.cluster).await.admin().topic(TOPIC).await.unwrap();
    }
    assert!(used() <= before + 40 && posted.load(Ordering::Relaxed) < MEGABYTES, "{} MiB", used());
    drop(stall);
    flood.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_sync_stops_the_broker_and_confirms_nothing() {
    let rig = Embedded::start(|_| {}).await;
    let client = connect(&rig.cluster).await;
    send(&client, 0..1).await;
    rig.fs.fail_syncs(true);
    assert_eq!(
        client.producer(TOPIC).send(numbered(1)).await.unwrap_err().status_name(),
        "UNKNOWN"
    );
    let failure = within_deadline("the failure", rig.broker.failed()).await;
    assert!(failure.to_string().contains("syncing the log failed"), "{failure}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_refuses_sends_keeps_serving_and_recovers_by_itself() {
    let rig = Embedded::start(|_| {}).await;
    let client = connect(&rig.cluster).await;
    let producer = client.producer(TOPIC);
    send(&client, 0..10).await;
    rig.fs.set_capacity(1 << 20);
    let _ = rig.fs.remove("/data/ballast".as_ref());
    let mut stored = 10;
    wait_until_async("a refusal", async || {
        match producer.send_batch((stored..stored + 50).map(numbered)).await {
            Ok(_) => {
                stored += 50;
                false
            }
            Err(error) => {
                assert!(
                    error.status_name() == "NOT_STORED" && error.to_string().contains("reserve"),
                    "{error}"
                );
                true
            }
        }
    })
    .await;
    assert_eq!(take(&client, "g", stored as usize).await, Vec::from_iter(0..stored));

    rig.fs.set_capacity(1 << 30);
    wait_until_async("room", async || producer.send(numbered(stored)).await.is_ok()).await;
    assert_eq!(take(&client, "g", 1).await, [stored]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slave_with_no_room_for_its_masters_snapshot_waits_for_room() {
    let flags = ["--segment-size", "16KiB", "--retention-size", "128KiB"];
    let cluster = Cluster::builder().broker_flags(flags).start();
    send(&connect(&cluster).await, 0..1500).await;
    let oldest = || files(&cluster.broker(0).data_dir().join("log"), "log").remove(0);
    wait_until("retention", || !oldest().ends_with("00000000000000000000.log"));

    let (port, fs, mut env) = (Port::reserve(), SimulatedFileSystem::default(), Env::system());
    let mut config = Config::new("/data");
    (config.listen, config.nameservers) = ("127.0.0.1:0".into(), vec![cluster.addresses()]);
    (config.id, env.fs) = (1, Arc::new(fs.clone()));
    env.monitor = Monitor::listen(&env, &port.address()).await.unwrap();
    // It learns of its master only when its disk is full.
    cluster.nameserver(0).pause();
    let slave = Broker::start(config, env).await.unwrap();
    fs.set_capacity(1);
    cluster.nameserver(0).resume();
    let is_waiting = async || http_get(&port.address(), "/readyz").1.contains("disk is full");
    tokio::select! {
        () = wait_until_async("the slave to wait", is_waiting) => {}
        failure = slave.failed() => panic!("{failure}"),
    }
    fs.set_capacity(1 << 30);
    within_deadline("the slave", slave.ready()).await.unwrap();
}
