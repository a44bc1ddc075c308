//! Reading from a set's slaves while it has no master.

use std::sync::Arc;

use apogeemq_protocol::wire::{self, request};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Share;
use crate::backoff::Backoff;
use crate::link::{FromReply, OwnLink};
use crate::{Error, Server};

/// The newest that is known of a set's brokers.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Roster {
    pub epoch: u64,
    pub has_master: bool,
    /// The addresses of the other live brokers, those in sync first.
    pub slaves: Vec<String>,
}

impl Roster {
    pub fn of(set: &wire::BrokerSet) -> Self {
        let is_slave = |broker: &&wire::Broker| broker.alive && Some(broker.id) != set.master;
        let mut slaves: Vec<_> = set.brokers.iter().filter(is_slave).collect();
        slaves.sort_by_key(|broker| !broker.in_sync);
        let slaves = slaves.into_iter().map(|broker| broker.address.clone()).collect();
        Self { epoch: set.epoch, has_master: set.master_address().is_some(), slaves }
    }
}

/// Makes the requests that any replica can answer.
pub(crate) struct Replicas {
    pub share: Share,
    stand_in: Mutex<StandIn>,
}

/// The slave that is asked in the master's place.
#[derive(Default)]
struct StandIn {
    /// Rises when a slave fails, so that the next is tried.
    turn: usize,
    link: Option<(String, Arc<OwnLink>)>,
}

impl Replicas {
    pub fn new(share: Share) -> Self {
        Self { share, stand_in: Mutex::default() }
    }

    /// Asks until there is an answer or the deadline passes: the master, or a slave
    /// while the master is missing or out of reach.
    pub async fn ask<T: FromReply>(
        &self,
        catalog_version: u64,
        kind: request::Kind,
        deadline: Instant,
    ) -> Result<T, Error> {
        let (master, mut roster) = (&self.share.link, self.share.roster.clone());
        let mut backoff = Backoff::new(&master.context);
        loop {
            let is_down = master.is_down();
            let slave = self.choose_slave(&roster.borrow_and_update(), is_down);
            let attempt = async {
                let result = match &slave {
                    Some(slave) => slave.call_if_up(catalog_version, kind.clone(), deadline).await,
                    None => master.ask(catalog_version, kind.clone(), deadline).await,
                };
                match result {
                    Err(error) if error.is_transient() && Instant::now() < deadline => {
                        self.stand_in.lock().turn += 1;
                        let left = deadline.saturating_duration_since(Instant::now());
                        sleep(backoff.pause_after(&error).min(left)).await;
                        None
                    }
                    result => Some(result),
                }
            };
            tokio::select! {
                biased;
                result = attempt => if let Some(result) = result {
                    return result;
                },
                Ok(()) = roster.changed() => self.stand_in.lock().turn = 0,
                () = master.until_down_is(!is_down) => {}
            }
        }
    }

    fn choose_slave(&self, roster: &Roster, master_is_down: bool) -> Option<Arc<OwnLink>> {
        let mut stand_in = self.stand_in.lock();
        if roster.has_master && !master_is_down || roster.slaves.is_empty() {
            *stand_in = StandIn::default();
            return None;
        }
        let address = &roster.slaves[stand_in.turn % roster.slaves.len()];
        stand_in.link.take_if(|(present, _)| present != address);
        let (_, link) = stand_in
            .link
            .get_or_insert_with(|| (address.clone(), Arc::new(self.share.link_to(address))));
        Some(link.clone())
    }
}

impl Share {
    /// A link of the caller's own to one of the set's brokers.
    pub fn link_to(&self, address: &str) -> OwnLink {
        OwnLink::spawn(&self.link.context, Server::Broker(self.set.clone()), vec![address.into()])
    }
}
