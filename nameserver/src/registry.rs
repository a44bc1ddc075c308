//! The catalog and its watchers behind one lock, so that no change falls between a read and the
//! watch that follows it.

use std::sync::Arc;

use apogeemq_node::{Access, UserChanges};
use apogeemq_protocol::wire::{Broker, BrokerSet, Refusal, User};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tracing::{debug, info};

use crate::catalog::{Catalog, Change, Command};
use crate::watchers::Watchers;

#[derive(Debug)]
pub struct Registry {
    state: Mutex<State>,
    version: watch::Sender<u64>,
    /// It has the catalog's users by the time a change is answered.
    pub access: Arc<Access>,
}

#[derive(Debug)]
pub struct State {
    pub catalog: Catalog,
    pub watchers: Watchers,
}

impl Registry {
    pub fn new(catalog: Catalog, access: Arc<Access>) -> Self {
        show_users(&catalog, &access);
        let version = watch::Sender::new(catalog.version());
        Self {
            state: Mutex::new(State { catalog, watchers: Watchers::default() }),
            version,
            access,
        }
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
                self.access.follow(catalog.version(), user_changes(&changes));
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
        show_users(catalog, &self.access);
        self.version.send_replace(catalog.version());
    }
}

fn show_users(catalog: &Catalog, access: &Access) {
    // The empty catalog of one that has yet to join would make every secret seem wrong.
    if catalog.cluster_id() != 0 {
        let users = catalog.users().cloned().collect();
        access
            .follow(catalog.version(), UserChanges { is_whole: true, users, removed: Vec::new() });
    }
}

fn user_changes(changes: &[Change]) -> UserChanges {
    let mut about_users = UserChanges::default();
    for change in changes {
        match change {
            Change::User(user) => about_users.users.push(User::clone(user)),
            Change::UserRemoved(name) => about_users.removed.push(name.clone()),
            _ => {}
        }
    }
    about_users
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
            let drain = set.view.drain();
            let BrokerSet { name: set, epoch, .. } = &set.view;
            info!(set, epoch, master, ?in_sync, ?suspect, ?dead, ?drain, "broker set changed");
        }
        Change::FormatLevel(level) => info!("the cluster is at format level {level}"),
        Change::SetRemoved(set) => info!(set, "broker set removed"),
        Change::Topic(topic) => debug!(topic = topic.name, "topic created or changed"),
        Change::TopicRemoved(topic) => info!(topic = topic.name, "topic deleted"),
        Change::Group(group) => debug!(group = group.name, "group created or changed"),
        Change::GroupRemoved(group) => info!(group = group.name, "group deleted"),
        Change::Founders(_)
        | Change::Nameserver(_)
        | Change::NameserverRemoved(_)
        | Change::NameserverLevel(..)
        | Change::User(_)
        | Change::UserRemoved(_)
        | Change::SetRetired(..)
        | Change::Retired(_) => {}
    }
}
