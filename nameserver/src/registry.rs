//! The catalog and its watchers behind one lock, so that no change falls between a read and the
//! watch that follows it.

use apogeemq_protocol::wire::{Broker, BrokerSet, Refusal};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tracing::{debug, info};

use crate::catalog::{Catalog, Change, Command};
use crate::watchers::Watchers;

#[derive(Debug)]
pub struct Registry {
    state: Mutex<State>,
    version: watch::Sender<u64>,
}

#[derive(Debug)]
pub struct State {
    pub catalog: Catalog,
    pub watchers: Watchers,
}

impl Registry {
    pub fn new(catalog: Catalog) -> Self {
        let version = watch::Sender::new(catalog.version());
        Self { state: Mutex::new(State { catalog, watchers: Watchers::default() }), version }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn version(&self) -> u64 {
        *self.version.borrow()
    }

    /// Waits until the catalog has reached `version`.
    pub async fn reach(&self, version: u64) {
        let _ = self.version.subscribe().wait_for(|&reached| reached >= version).await;
    }

    /// Runs a committed command.
    pub fn apply(&self, command: &[u8]) -> Result<(), Refusal> {
        let changes = {
            let State { catalog, watchers } = &mut *self.lock();
            let changes = catalog.run(&Command::from_entry(command))?;
            if !changes.is_empty() {
                watchers.changed(catalog, changes.as_slice().into());
                self.version.send_replace(catalog.version());
            }
            changes
        };
        changes.iter().for_each(log);
        Ok(())
    }

    /// Takes the catalog of a snapshot.
    pub fn replace(&self, new: Catalog) {
        let State { catalog, watchers } = &mut *self.lock();
        watchers.replaced(catalog, &new);
        *catalog = new;
        self.version.send_replace(catalog.version());
    }
}

fn log(change: &Change) {
    match change {
        Change::ClusterId(id) => info!("founded the cluster with id {id:016x}"),
        Change::Set(set) => {
            let master = set.view.master_address().unwrap_or("none");
            let ids = |wanted: fn(&Broker) -> bool| -> Vec<u32> {
                set.view.brokers.iter().filter(|b| wanted(b)).map(|broker| broker.id).collect()
            };
            let (in_sync, suspect, dead) =
                (ids(|b| b.in_sync), ids(|b| b.suspect), ids(|b| !b.alive));
            let BrokerSet { name: set, epoch, .. } = &set.view;
            info!(set, epoch, master, ?in_sync, ?suspect, ?dead, "broker set changed");
        }
        Change::SetRemoved(set) => info!(set, "broker set removed"),
        Change::Topic(topic) => debug!(topic = topic.name, "topic created or changed"),
        Change::TopicRemoved(topic) => info!(topic = topic.name, "topic deleted"),
        Change::Group(group) => debug!(group = group.name, "group created or changed"),
        Change::GroupRemoved(group) => info!(group = group.name, "group deleted"),
        Change::Founders(_)
        | Change::Nameserver(_)
        | Change::NameserverRemoved(_)
        | Change::Retired(_) => {}
    }
}
