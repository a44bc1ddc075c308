//! Taking peers' messages, and refusing those who do not belong to this cluster as it now is.

use std::cmp::Ordering;

use apogeemq_protocol::format::check_understood;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{RaftMessage, Refusal};
use bytes::Bytes;

use super::links::ANYONE;
use super::{Consensus, Input, MAX_QUEUED_BYTES, Status, link};
use crate::catalog::{check_address, check_name, conflict};

impl Consensus {
    /// Takes a peer's message, and returns the peer's id if it is a member. A refusal means that
    /// the connection should end.
    pub async fn receive(
        &self,
        header: &RaftMessage,
        attachment: Bytes,
    ) -> Result<Option<u64>, Refusal> {
        self.check_cluster(header)?;
        self.check_format(header)?;
        let bytes = attachment.len().min(MAX_QUEUED_BYTES) as u32;
        let memory =
            self.queued_bytes.clone().acquire_many_owned(bytes).await.expect("never closed");
        let message = link::unpack(header, attachment)?;
        let (id, from, to) = (self.identity.id, message.from, message.to);
        self.check_recovery(header, from)?;
        if self.registry.lock().catalog.has_removed(from) {
            return Err(link::dismissal(from));
        }
        self.check_founders(header)?;
        if ![id, ANYONE].contains(&to) {
            return Err(conflict(format_args!(
                "this is nameserver {id}, not {to}; check --id and the address"
            )));
        }
        let member = Some(from).filter(|from| self.status.borrow().members.contains(from));
        // A stranger that knows the cluster may have joined it while this nameserver was away.
        if link::is_knock(&message) || to != id || member.is_none() && header.cluster_id == 0 {
            return Ok(None);
        }
        check_address(&header.address)?;
        let (message, address) = (message.into(), header.address.clone());
        let sent = self.inputs.send(Input::Peer { message, address, _memory: memory }).await;
        sent.map(|()| member).map_err(|_| self.no_quorum())
    }

    /// Refuses those who are configured for another cluster.
    pub fn check_cluster_name(&self, name: &str) -> Result<(), Refusal> {
        check_name(NameKind::Cluster, name)?;
        if name == self.identity.cluster {
            return Ok(());
        }
        Err(conflict(format_args!(
            "this nameserver belongs to cluster {:?}, not {name:?}; check --cluster and the address",
            self.identity.cluster
        )))
    }

    /// Until both sides know the cluster, they must agree on who founds it. One that joins has no
    /// part in that.
    fn check_founders(&self, header: &RaftMessage) -> Result<(), Refusal> {
        let Status { cluster_id, founders, .. } = &*self.status.borrow();
        let agree = match (*cluster_id, header.cluster_id) {
            (1.., 1..) => true,
            (0, 1..) if founders.is_empty() => true,
            _ => header.members.is_empty() || header.members == *founders,
        };
        agree.then_some(()).ok_or_else(|| {
            conflict(format_args!(
                "this nameserver's --peers has the ids {founders:?}; give every founder the same \
                 ones, and a later nameserver --join"
            ))
        })
    }

    /// A recovery starts a new Raft log, whose terms and indexes mean nothing in the old one.
    fn check_recovery(&self, header: &RaftMessage, from: u64) -> Result<(), Refusal> {
        let Status { cluster_id, recovered_at, .. } = *self.status.borrow();
        match header.recovered_at.cmp(&recovered_at) {
            _ if cluster_id == 0 || header.cluster_id == 0 => Ok(()),
            Ordering::Equal => Ok(()),
            Ordering::Less => Err(link::dismissal(from)),
            Ordering::Greater => Err(conflict(
                "this nameserver's data folder is from before the catalog was recovered; start it \
                 with an empty one and --join",
            )),
        }
    }

    fn check_format(&self, header: &RaftMessage) -> Result<(), Refusal> {
        check_understood(header.format_level).map_err(|newer| {
            conflict(self.left_behind.get_or_init(|| {
                let reason = format!(
                    "nameserver {} cannot follow: the cluster is at {newer}",
                    self.identity.id
                );
                tracing::error!("{reason}");
                reason
            }))
        })
    }

    fn check_cluster(&self, header: &RaftMessage) -> Result<(), Refusal> {
        self.check_cluster_name(&header.cluster)?;
        match (self.status.borrow().cluster_id, header.cluster_id) {
            (ours @ 1.., theirs @ 1..) if ours != theirs => Err(conflict(format_args!(
                "this nameserver keeps the cluster with id {ours:016x}, not {theirs:016x}; one of \
                 the two has the data folder of another cluster"
            ))),
            _ => Ok(()),
        }
    }
}
