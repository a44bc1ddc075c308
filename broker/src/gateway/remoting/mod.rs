//! The gateway for RocketMQ's clients. `docs/rocketmq-compatibility.md` says what they see.
//!
//! Each connection has one task, in which its requests run side by side. Those whose order matters
//! take the connection's *turn* until the core has them. What only a master can do, any other
//! broker relays to it, since these clients hear of a new master only when they next poll.

mod admin;
mod bookmarks;
mod client;
mod connection;
mod desk;
mod dispatch;
mod heartbeats;
mod locks;
mod lookups;
mod names;
mod offsets;
mod pulls;
mod relay;
mod replies;
mod roster;
mod send_back;
mod sends;
mod transactions;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use apogeemq_node::{Env, Remoting};
use apogeemq_protocol::remoting::code::response;
use apogeemq_protocol::remoting::{Command, Failure, Recipient};
use apogeemq_store::Store;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info};

use self::roster::Roster;
use super::{Entrance, verdicts};
use crate::Config;
use crate::allowance::Allowance;
use crate::core::{Cause, Lag, MemberLag, Refused};
use crate::membership::{Directory, Enrolment, Errands, Membership};

/// Clients ask for their routes, and send their heartbeats, every 30 s.
const CLIENT_PERIOD: Duration = Duration::from_secs(31);
const MAX_LINGER: Duration = Duration::from_secs(34);
/// After this long without a request to relay, clients are taken to have moved.
const QUIET: Duration = Duration::from_secs(1);
const LOOKUP_LIMIT: Duration = Duration::from_secs(2);
/// The memory for large responses. Each is a copy of its own, and may be far larger than what is stored.
const RESPONSE_BYTES: usize = 128 << 20;

#[derive(Debug)]
pub(crate) struct RemotingGateway {
    env: Env,
    recent_log_bytes: u64,
    entrance: Arc<Entrance>,
    directory: Arc<Directory>,
    errands: Errands,
    enrolment: Arc<Enrolment>,
    roster: Roster,
    responses: Allowance,
    /// For the figures that only the disk knows.
    store: Arc<Store>,
    config: Config,
    cluster: String,
    set: String,
    address: String,
    began: Instant,
    /// Its `true` says that this broker leads, and the time is that of the last change.
    role: Mutex<Option<(bool, Instant)>>,
    last_relayed: Mutex<Instant>,
    connections: watch::Sender<usize>,
    stop: CancellationToken,
}

impl RemotingGateway {
    pub fn new(
        config: &Config,
        (env, address): (Env, &str),
        (entrance, store): (Arc<Entrance>, Arc<Store>),
        membership: &Membership,
        stop: CancellationToken,
    ) -> Self {
        Self {
            env,
            recent_log_bytes: config.recent_log_bytes,
            entrance,
            directory: membership.directory(),
            errands: membership.errands(&config.nameservers),
            enrolment: membership.enrolment(),
            roster: Roster::default(),
            responses: Allowance::new(RESPONSE_BYTES),
            store,
            config: config.clone(),
            cluster: config.cluster.clone(),
            set: config.name.clone(),
            address: address.into(),
            began: Instant::now(),
            role: Mutex::default(),
            last_relayed: Mutex::new(Instant::now()),
            connections: watch::Sender::default(),
            stop,
        }
    }

    fn recipient(&self, request: &Command, store_host: SocketAddr) -> Recipient<'_> {
        let mut recipient = Recipient::of(request, &self.cluster, store_host);
        recipient.max_body_bytes = self.entrance.message_limits().max_body_bytes;
        recipient
    }

    pub async fn serve(self: Arc<Self>, connection: Remoting) {
        let peer = connection.peer;
        self.connections.send_modify(|open| *open += 1);
        if let Err(error) = connection::serve(&self, connection).await {
            debug!(%peer, "a RocketMQ client's connection failed: {error}");
        }
        self.connections.send_modify(|open| *open -= 1);
    }

    /// Notes, for ever, when this broker stops being master.
    pub async fn watch_role(self: Arc<Self>) {
        let mut outlook = self.entrance.core.outlook.clone();
        while outlook.changed().await.is_ok() {
            self.deposed_at();
        }
    }

    /// Goes on relaying until clients have had the time to find the new master, if this broker was
    /// the last. Says whether there was anyone to wait for.
    pub async fn linger(&self) -> bool {
        let Some(moved_by) = self.deposed_at().map(|at| at + CLIENT_PERIOD) else { return false };
        if *self.connections.borrow() == 0 || moved_by <= Instant::now() {
            return false;
        }
        info!(
            "relaying for RocketMQ clients until they have found the new master, for at most {MAX_LINGER:?}"
        );
        let (mut connections, limit) = (self.connections.subscribe(), Instant::now() + MAX_LINGER);
        if timeout_at(moved_by, connections.wait_for(|open| *open == 0)).await.is_err() {
            while self.last_relayed.lock().elapsed() < QUIET && Instant::now() + QUIET / 10 < limit
            {
                sleep(QUIET / 10).await;
            }
        }
        true
    }

    /// The core knows only the members that hold leases.
    pub fn add_members(&self, lag: &mut Lag) {
        for row in &mut lag.subscriptions {
            let named =
                self.directory.group_with(row.group).zip(self.directory.topic_with(row.topic));
            let Some((group, topic)) = named else { continue };
            for member in self.roster.members(&group.entry.name) {
                if member.wishes.contains_key(&topic.entry.name) {
                    let connected = MemberLag { connected: true, ..MemberLag::default() };
                    row.members.entry(member.client_id.clone()).or_insert(connected);
                }
            }
        }
    }

    /// For how long this broker has been master, if it is.
    pub fn led_for(&self) -> Option<Duration> {
        self.deposed_at();
        self.role.lock().filter(|(leads, _)| *leads).map(|(_, since)| since.elapsed())
    }

    pub fn now(&self) -> apogeemq_protocol::Timestamp {
        self.env.now()
    }

    pub fn is_exclusive(&self, group: apogeemq_protocol::GroupId) -> bool {
        let group = self.directory.group_with(group);
        group.is_some_and(|it| it.entry.settings.as_ref().is_some_and(|it| it.exclusive))
    }

    fn leads(&self) -> bool {
        self.entrance.core.outlook.borrow().leads
    }

    fn deposed_at(&self) -> Option<Instant> {
        let (leads, mut role) = (self.leads(), self.role.lock());
        if role.is_some_and(|(led, _)| led) != leads {
            *role = Some((leads, Instant::now()));
        }
        role.filter(|(leads, _)| !leads).map(|(_, since)| since)
    }

    /// This broker as records and message ids name it. Some clients read only IPv4.
    async fn store_host(&self) -> SocketAddr {
        if let Ok(address) = self.address.parse() {
            return address;
        }
        let found = timeout(LOOKUP_LIMIT, tokio::net::lookup_host(&self.address)).await;
        let found = found.into_iter().flatten().flatten().min_by_key(SocketAddr::is_ipv6);
        let port = self.address.rsplit(':').next().and_then(|port| port.parse().ok());
        found.unwrap_or((Ipv4Addr::UNSPECIFIED, port.unwrap_or(0)).into())
    }
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        match refused.cause {
            Cause::NotMaster => Self::new(response::NOT_MASTER, refused.reason),
            _ => verdicts::refusal(refused).into(),
        }
    }
}
