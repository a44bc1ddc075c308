//! The links to all peers, which come and go with the members.

use std::collections::BTreeMap;
use std::time::Duration;

use apogeemq_node::Env;
use apogeemq_protocol::wire::Nameserver;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::link::{Link, Parcel};
use crate::catalog::MAX_NAMESERVERS;
use crate::{Config, Error};

/// Stands for whichever nameserver is at one of the addresses in `--join`.
pub const ANYONE: u64 = raft::INVALID_ID;
/// The members, and as many again that this nameserver is too far behind to know of.
const MAX_ROUTES: usize = 2 * MAX_NAMESERVERS + 1;
/// Time to answer the operator who asked this very nameserver for its removal.
const LAST_ANSWERS: Duration = Duration::from_millis(250);

/// The driver's end.
pub struct Links {
    env: Env,
    own_id: u64,
    routes: BTreeMap<u64, Route>,
    /// From the flags. Without them, members that have all moved at once would never meet again.
    configured: BTreeMap<u64, Vec<String>>,
    /// At most [`MAX_ROUTES`] for each change of the members.
    new_links: mpsc::UnboundedSender<Link>,
}

struct Route {
    parcels: mpsc::Sender<Parcel>,
    addresses: watch::Sender<Vec<String>>,
}

/// Runs the links, apart from the driver, which waits for the disk.
pub struct Dialer {
    own_id: u64,
    new_links: mpsc::UnboundedReceiver<Link>,
}

impl Links {
    pub fn new(env: &Env, config: &Config) -> (Self, Dialer) {
        let (own_id, (sender, new_links)) = (config.own_id(), mpsc::unbounded_channel());
        let peers = config.peers.iter().map(|peer| (peer.id, vec![peer.address.clone()]));
        let configured = peers.chain([(ANYONE, config.join.clone())]).collect();
        let routes = BTreeMap::new();
        let mut links = Self { env: env.clone(), own_id, routes, configured, new_links: sender };
        if let Some(first) = config.join.first() {
            links.direct(ANYONE, first);
        }
        (links, Dialer { own_id, new_links })
    }

    /// Links to `members`, and to nobody else. An empty list changes nothing.
    pub fn follow(&mut self, members: &[Nameserver]) {
        self.routes.retain(|id, _| members.is_empty() || members.iter().any(|m| m.id == *id));
        members.iter().for_each(|member| self.direct(member.id, &member.address));
    }

    /// Makes `address` the first to try for nameserver `id`.
    pub fn direct(&mut self, id: u64, address: &str) {
        let route = self.routes.get(&id);
        let is_known = route.is_some_and(|route| route.addresses.borrow()[0] == address);
        if is_known || id == self.own_id || route.is_none() && self.routes.len() >= MAX_ROUTES {
            return;
        }
        let others = self.configured.get(&id).into_iter().flatten().filter(|a| *a != address);
        let addresses = [address.to_owned()].into_iter().chain(others.cloned()).collect();
        if let Some(route) = route {
            route.addresses.send_replace(addresses);
        } else {
            let addresses = watch::Sender::new(addresses);
            let (link, parcels) =
                Link::new(self.env.clone(), self.own_id, id, addresses.subscribe());
            let _ = self.new_links.send(link);
            self.routes.insert(id, Route { parcels, addresses });
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.routes.keys().copied()
    }

    /// Says whether the parcel was queued.
    pub fn send(&self, id: u64, parcel: Parcel) -> bool {
        self.routes.get(&id).is_some_and(|route| route.parcels.try_send(parcel).is_ok())
    }
}

impl Dialer {
    /// Fails once a peer says that this nameserver has been removed.
    pub async fn run(mut self) -> Result<(), Error> {
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(link) = self.new_links.recv() => running.push(link.run()),
                Some(is_dismissed) = running.next() => if is_dismissed {
                    sleep(LAST_ANSWERS).await;
                    return Err(Error::Removed { id: self.own_id });
                },
                else => return Ok(()),
            }
        }
    }
}
