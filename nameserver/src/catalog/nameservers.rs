//! Who the nameservers are. Raft's voters follow this list.

use apogeemq_protocol::wire::{Nameserver, Refusal, RefusalCode};

use super::{
    Catalog, Change, Found, MemberChange, Plan, check_address, conflict, invalid, unavailable,
};

/// `raft` has room for no more voters when it campaigns.
pub const MAX_NAMESERVERS: usize = 7;
/// Each id is remembered for ever.
const MAX_REMOVED: usize = 10_000;

impl Catalog {
    pub fn nameservers(&self) -> impl Iterator<Item = Nameserver> {
        self.nameservers.iter().map(|(&id, address)| Nameserver { id, address: address.clone() })
    }

    /// Rising. Empty on a nameserver that is waiting to join.
    pub fn nameserver_ids(&self) -> Vec<u64> {
        self.nameservers.keys().copied().collect()
    }

    /// The ids that the cluster started with, rising.
    pub fn founders(&self) -> &[u64] {
        &self.founders
    }

    pub fn has_removed(&self, nameserver: u64) -> bool {
        self.removed_nameservers.contains(&nameserver)
    }

    pub fn has_changed_members(&self) -> bool {
        self.recovered_at > 0
            || !self.removed_nameservers.is_empty()
            || self.nameserver_ids() != self.founders
    }

    pub(super) fn found(&self, found: &Found) -> Plan {
        if self.cluster_id != 0 {
            return Ok(Vec::new());
        }
        // Each founder started from its own --peers. From here on they all have the leader's.
        let mut changes = vec![Change::ClusterId(found.cluster_id)];
        for nameserver in found.nameservers.iter().take(MAX_NAMESERVERS) {
            check_nameserver(nameserver)?;
            if !self.nameservers.is_empty() {
                self.move_nameserver(nameserver)?;
            }
            changes.push(Change::Nameserver(nameserver.clone()));
        }
        if found.format_level > self.format_level() {
            changes.push(Change::FormatLevel(found.format_level));
        }
        if self.founders.is_empty() {
            changes.push(Change::Founders(found.nameservers.iter().map(|n| n.id).collect()));
        }
        Ok(changes)
    }

    pub(super) fn move_nameserver(&self, nameserver: &Nameserver) -> Plan {
        check_address(&nameserver.address)?;
        match self.nameservers.get(&nameserver.id) {
            Some(address) if *address == nameserver.address => Ok(Vec::new()),
            Some(_) => Ok(vec![Change::Nameserver(nameserver.clone())]),
            None => Err(unknown(nameserver.id)),
        }
    }

    pub(super) fn change_members(&self, request: &MemberChange) -> Plan {
        let MemberChange { id, address, members } = request;
        let change = match address {
            Some(address) => self.addition(Nameserver { id: *id, address: address.clone() })?,
            None => self.removal(*id)?,
        };
        if change.is_some() && (self.cluster_id == 0 || *members != self.nameserver_ids()) {
            return Err(unavailable(
                "the nameservers changed meanwhile; make one change at a time",
            ));
        }
        Ok(change.into_iter().collect())
    }

    fn addition(&self, new: Nameserver) -> Result<Option<Change>, Refusal> {
        check_nameserver(&new)?;
        let over_limit = |reason| Err(Refusal::new(RefusalCode::OverLimit, reason));
        match self.nameservers().find(|old| old.id == new.id || old.address == new.address) {
            Some(old) if old == new => Ok(None),
            Some(Nameserver { id, address }) => Err(conflict(format_args!(
                "nameserver {id} is at {address} already; a new one needs an id and an address of \
                 its own"
            ))),
            None if self.has_removed(new.id) => Err(conflict(format_args!(
                "nameserver {} was removed, and ids are never reused; choose another",
                new.id
            ))),
            None if self.nameservers.len() >= MAX_NAMESERVERS => {
                over_limit(format!("the limit is {MAX_NAMESERVERS} nameservers; remove one first"))
            }
            None if self.removed_nameservers.len() >= MAX_REMOVED => {
                over_limit(format!("the limit of {MAX_REMOVED} removed nameservers is reached"))
            }
            None => Ok(Some(Change::Nameserver(new))),
        }
    }

    fn removal(&self, id: u64) -> Result<Option<Change>, Refusal> {
        if self.has_removed(id) {
            Ok(None)
        } else if !self.nameservers.contains_key(&id) {
            Err(unknown(id))
        } else if self.nameservers.len() == 1 {
            Err(conflict(format_args!("nameserver {id} is the only one; add another first")))
        } else {
            Ok(Some(Change::NameserverRemoved(id)))
        }
    }
}

pub(super) fn check_nameserver(nameserver: &Nameserver) -> Result<(), Refusal> {
    if nameserver.id == 0 {
        return Err(invalid("nameserver ids start at 1"));
    }
    check_address(&nameserver.address)
}

fn unknown(id: u64) -> Refusal {
    conflict(format_args!("there is no nameserver {id}; `apogee cluster status` lists them"))
}
