//! What a broker tells its nameservers and last heard from them, kept for the day they are lost.

use std::sync::Arc;

use apogeemq_node::Access;
use apogeemq_protocol::wire::{BrokerSet, CatalogUpdate, Inventory, Register, SetSettings};
use apogeemq_store::Store;
use parking_lot::Mutex;

#[derive(Debug)]
pub(crate) struct Enrolment {
    pub(super) registration: Register,
    store: Arc<Store>,
    access: Arc<Access>,
    /// With the version of the catalog that gave it.
    set: Mutex<(u64, Option<BrokerSet>)>,
}

impl Enrolment {
    pub(super) fn new(registration: Register, store: Arc<Store>, access: Arc<Access>) -> Self {
        Self { registration, store, access, set: Mutex::default() }
    }

    pub(super) fn note(&self, update: &CatalogUpdate) {
        let Some(own) = update.sets.iter().find(|set| set.name == self.registration.set) else {
            return;
        };
        let mut known = self.set.lock();
        if update.catalog_version > known.0 {
            *known = (update.catalog_version, Some(own.clone()));
        }
    }

    /// The settings of this broker's set, once a nameserver has given them.
    pub fn settings(&self) -> Option<SetSettings> {
        self.set.lock().1.as_ref()?.settings.clone()
    }

    /// Adds what the core does not know.
    pub fn complete(&self, inventory: &mut Inventory) {
        let Register { cluster_id, log_epoch, log_end, .. } =
            inventory.registration.take().unwrap_or_default();
        inventory.registration =
            Some(Register { cluster_id, log_epoch, log_end, ..self.registration.clone() });
        inventory.set.clone_from(&self.set.lock().1);
        (inventory.users_version, inventory.users) = self.access.users();
        inventory.copying |= self.store.owes_files();
        inventory.lacks_files = !self.store.missing_files().is_empty();
    }
}
