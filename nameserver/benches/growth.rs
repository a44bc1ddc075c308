//! What three real nameservers spend on a cluster as it grows. The brokers are simulated: like real
//! ones, each registers with every nameserver, watches the catalog and sends two heartbeats a second.
//!
//! `cargo bench -p apogeemq-nameserver --bench growth -- [BROKERS...]`, on Linux.

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../tests/server/caller.rs"]
mod caller;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/server/process.rs"]
mod process;

use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::wire::{ChangeInSync, Register};
use futures_util::future::join_all;
use prost::Message;
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, interval, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::caller::*;
use crate::process::{Node, eventually};

const REPLICAS: u32 = 2;
const TOPICS: u32 = 1000;
const REST: Duration = Duration::from_secs(10);

/// What a broker has heard.
#[derive(Default)]
struct Heard {
    version: u64,
    bytes: usize,
    is_master: bool,
}

struct Simulated {
    heard: Arc<watch::Sender<Heard>>,
    links: Vec<AbortOnDropHandle<()>>,
}

impl Simulated {
    fn start(nodes: &[Node], number: u32) -> Self {
        let (set, broker_id) = (format!("broker-{}", number / REPLICAS), number % REPLICAS);
        let address = format!("host-{number}.invalid:10911");
        let mut me = Register { broker_id, address, ..broker(&set) };
        me.settings.as_mut().unwrap().auto_failover = true;
        let heard = Arc::new(watch::Sender::default());
        let link =
            |node: &Node| spawn_local(follow(node.address.clone(), me.clone(), heard.clone()));
        Self { links: nodes.iter().map(link).map(AbortOnDropHandle::new).collect(), heard }
    }

    async fn until(&self, holds: impl FnMut(&Heard) -> bool) {
        let mut heard = self.heard.subscribe();
        tokio::time::timeout(process::PATIENCE, heard.wait_for(holds)).await.unwrap().unwrap();
    }
}

async fn follow(address: String, me: Register, heard: Arc<watch::Sender<Heard>>) {
    let mut caller = Caller::connect(&address).await;
    caller.register(&me).await;
    caller.send(Some(WATCH_CATALOG), 0, &[]).await;
    let (mut heartbeats, mut motion) = (interval(Duration::from_millis(500)), None);
    loop {
        let update = tokio::select! {
            _ = heartbeats.tick() => {
                caller.send(Some(HEARTBEAT), 0, &[]).await;
                if let Some(motion) = motion.clone() {
                    caller.tell(Ask::ChangeInSync(motion)).await;
                }
                continue;
            }
            frame = caller.receive() => match frame.expect("the nameserver stays").1 {
                Answer::CatalogUpdate(update) => update,
                _ => continue,
            },
        };
        let own = update.sets.iter().find(|set| set.name == me.set);
        let is_master = own.map(|set| set.master == Some(me.broker_id));
        if let Some(set) = own {
            let in_sync = Vec::from_iter(set.brokers.iter().filter(|it| it.alive).map(|it| it.id));
            let has_newcomer = set.brokers.iter().any(|it| it.alive && !it.in_sync);
            let change = ChangeInSync { revision: set.revision, vouched: in_sync.clone(), in_sync };
            motion = (is_master == Some(true) && has_newcomer).then_some(change);
        }
        heard.send_modify(|heard| {
            heard.bytes += update.encoded_len();
            if !update.more && update.catalog_version > heard.version {
                heard.version = update.catalog_version;
                heard.is_master = is_master.unwrap_or(heard.is_master);
            }
        });
    }
}

fn cpu_seconds(node: &Node) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", node.pid())).unwrap();
    let times = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

fn memory_mb(node: &Node) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let kib = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap();
    kib.parse::<f64>().unwrap() * 1024.0 / 1e6
}

async fn row(count: u32) -> String {
    let mut nodes = Node::group(3, &[]);
    join_all(nodes.iter_mut().map(Node::start)).await;
    let (mut admin, started) = (nodes[0].caller().await, Instant::now());
    let mut brokers = Vec::from_iter((0..count).map(|number| Simulated::start(&nodes, number)));
    let is_formed = async || {
        let sets = admin.cluster().await.sets;
        let in_sync = sets.iter().flat_map(|set| &set.brokers).filter(|it| it.in_sync).count();
        (in_sync == count as usize).then_some(())
    };
    eventually("every broker to be in sync", is_formed).await;
    let forming = started.elapsed().as_secs_f64();

    let before = Vec::from_iter(nodes.iter().map(cpu_seconds));
    sleep(REST).await;
    let spent = nodes.iter().zip(before).map(|(node, before)| cpu_seconds(node) - before);
    let idle = 100.0 * spent.fold(0.0, f64::max) / REST.as_secs_f64();

    let (epochs, bytes) = (admin.cluster().await.sets, brokers[0].heard.borrow().bytes);
    let started = Instant::now();
    for number in 0..TOPICS {
        payload!(Route, admin.insist(create_topic(&format!("topic-{number}"), 0)).await);
    }
    let cluster = admin.cluster().await;
    join_all(brokers.iter().map(|it| it.until(|it| it.version >= cluster.catalog_version))).await;
    let per_topic = started.elapsed().as_secs_f64() * 1e3 / f64::from(TOPICS);
    let bytes = (brokers[0].heard.borrow().bytes - bytes) / TOPICS as usize;
    assert_eq!(cluster.sets, epochs, "a live broker was taken for dead");
    let memory = nodes.iter().map(memory_mb).fold(0.0, f64::max);

    let started = Instant::now();
    brokers.iter_mut().filter(|it| it.heard.borrow().is_master).for_each(|it| it.links.clear());
    brokers.retain(|broker| !broker.links.is_empty());
    assert_eq!(brokers.len() as u32, count / REPLICAS);
    join_all(brokers.iter().map(|broker| broker.until(|heard| heard.is_master))).await;
    let failover = started.elapsed().as_millis();
    format!(
        "| {count} | {forming:.1} | {idle:.1} | {per_topic:.1} | {bytes} | {memory:.0} | {failover} |"
    )
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    apogeemq_node::raise_open_file_limit();
    let counts: Vec<u32> = std::env::args().filter_map(|it| it.parse().ok()).collect();
    println!(
        "| Brokers | Until all are in sync, s | Idle CPU, % of a core | A new topic, ms | Its bytes to \
         each broker, from all three | Memory, MB | Replacing every master, ms |\n|---|---|---|---|---|---|---|"
    );
    for count in if counts.is_empty() { vec![10, 100, 200] } else { counts } {
        println!("{}", LocalSet::new().run_until(row(count)).await);
    }
}
