//! What the nameservers say about a cluster. They are asked past any partition, and not through the
//! SDK, so that neither a fault nor the code under test clouds the answer.

use std::time::{Duration, Instant};

use apogeemq_protocol::Sequence;
use apogeemq_protocol::frame::{FrameDecoder, FrameQueue};
use apogeemq_protocol::handshake::greet;
use apogeemq_protocol::wire::{self, BrokerSet, GetCluster, Request, request, response};
use futures_util::StreamExt;
use tokio::net::TcpStream;
use tokio_util::codec::FramedRead;

use crate::background::block_on;
use crate::cluster::set_name;
use crate::records::assert_same_records;
use crate::{Cluster, DEADLINE, Server, wait_for};

/// Asking costs a connection to each nameserver, so it is done less often than other polls.
const ASKING_INTERVAL: Duration = Duration::from_millis(30);

impl Cluster {
    /// A set as the most up-to-date of the running nameservers has it.
    pub fn view(&self, set: usize) -> Option<BrokerSet> {
        let newest = self.answers().into_iter().max_by_key(|answer| answer.catalog_version)?;
        newest.sets.into_iter().find(|view| view.name == set_name(set))
    }

    /// Waits until a set's [`view`](Self::view) meets `condition`, and returns that view.
    #[track_caller]
    pub fn wait_for_set(
        &self,
        set: usize,
        what: &str,
        condition: impl Fn(&BrokerSet) -> bool,
    ) -> BrokerSet {
        let started = Instant::now();
        loop {
            match self.view(set) {
                Some(view) if condition(&view) => return view,
                view => assert!(
                    started.elapsed() < DEADLINE,
                    "waited {DEADLINE:?} in vain for: {what}; the set is {view:#?}"
                ),
            }
            std::thread::sleep(ASKING_INTERVAL);
        }
    }

    /// Waits until a set has a master that is neither dead nor paused, and returns its id.
    #[track_caller]
    pub fn wait_for_master(&self, set: usize) -> u32 {
        let is_active = |id| self.replica(set, id).is_active();
        let view = self.wait_for_set(set, "a master", |view| view.master.is_some_and(is_active));
        view.master.expect("it was waited for")
    }

    /// Waits until a set has a master other than `old`, and returns its id.
    #[track_caller]
    pub fn wait_for_new_master(&self, set: usize, old: u32) -> u32 {
        let is_new = |id| id != old && self.replica(set, id).is_active();
        let view = self.wait_for_set(set, "a new master", |view| view.master.is_some_and(is_new));
        view.master.expect("it was waited for")
    }

    /// Waits until exactly these brokers, given in rising order, are in sync, are alive and include
    /// the master.
    #[track_caller]
    pub fn wait_in_sync(&self, set: usize, ids: &[u32]) -> BrokerSet {
        // Without this, the nameservers could still be speaking of an earlier run.
        ids.iter().for_each(|&id| self.replica(set, id).wait_ready());
        self.wait_for_set(set, &format!("brokers {ids:?} in sync"), |view| {
            let in_sync = || view.brokers.iter().filter(|broker| broker.in_sync);
            view.master.is_some()
                && in_sync().map(|broker| broker.id).eq(ids.iter().copied())
                && in_sync().all(|broker| broker.alive)
        })
    }

    /// Waits until most nameservers follow one that runs, and returns its index.
    #[track_caller]
    pub fn wait_for_leader(&self) -> usize {
        wait_for("a nameserver to lead", || {
            let answers = self.answers();
            let leader = answers.iter().find(|answer| {
                let followers = answers.iter().filter(|a| a.leader == Some(answer.answered_by));
                followers.count() * 2 > answer.nameservers.len()
            });
            leader.map(|answer| answer.answered_by as usize - 1)
        })
    }

    /// Waits until the running brokers of an idle set have committed logs of one length, kills them
    /// all at once, and asserts that they hold the same records. Returns how many.
    #[track_caller]
    pub fn stop_and_compare(&self, set: usize) -> usize {
        let running: Vec<_> =
            self.replicas(set).iter().zip(0..).filter(|(server, _)| server.is_running()).collect();
        let called = Instant::now();
        let end = wait_for("the replicas' logs to be level", || {
            let since_call = called.elapsed().as_millis() as u64;
            self.answers().iter().find_map(|answer| {
                let position = |id| {
                    let mut logs = answer.logs.iter().filter(|log| log.age_ms < since_call);
                    logs.find(|log| log.set == set_name(set) && log.broker_id == id)?.position
                };
                let first = position(running[0].1).filter(|it| it.committed == it.end)?;
                let is_level = running.iter().all(|&(_, id)| position(id) == Some(first));
                is_level.then_some(Sequence(first.end))
            })
        });
        // Frozen first, so that none is promoted and writes a record as the others die.
        running.iter().for_each(|(server, _)| server.pause());
        running.iter().for_each(|(server, _)| server.kill());
        assert_same_records(running.into_iter().map(|(server, _)| server), end)
    }

    fn answers(&self) -> Vec<wire::Cluster> {
        let active = self.nameservers().iter().filter(|nameserver| nameserver.is_active());
        let ask = |nameserver: &Server| {
            let address = nameserver.listen_address();
            block_on(async {
                tokio::time::timeout(Duration::from_secs(5), ask(address)).await.ok()?
            })
        };
        active.filter_map(ask).collect()
    }
}

async fn ask(address: String) -> Option<wire::Cluster> {
    let mut stream = TcpStream::connect(address).await.ok()?;
    // A thousand closed connections would otherwise linger in the table that proxies search.
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).ok()?;
    greet(&mut stream).await.ok()?;
    let (mut queue, kind) = (FrameQueue::default(), request::Kind::GetCluster(GetCluster {}));
    queue.push(&Request { id: 1, catalog_version: 0, kind: Some(kind) }, &[]);
    queue.write_all(&mut stream).await.ok()?;
    match FramedRead::new(stream, FrameDecoder::responses()).next().await?.ok()?.header.kind? {
        response::Kind::Cluster(cluster) => Some(cluster),
        _ => None,
    }
}
