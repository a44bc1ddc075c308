//! What replicas say to each other.

use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::{Record, Tip};
use bytes::Bytes;

/// Each side says something at least this often.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(200);
/// A shipment ends with the record that takes it past this.
pub(crate) const SHIPMENT_BYTES: usize = 1 << 20;

/// One run of one broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Peer {
    /// Zero until it has joined a cluster.
    pub cluster_id: u64,
    pub set: String,
    pub id: u32,
    pub incarnation: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Follow {
    /// Of the master that the slave means to follow.
    pub epoch: Epoch,
    pub tip: Tip,
    /// Where each epoch begins in the slave's log.
    pub epochs: Vec<(Epoch, Sequence)>,
    pub committed: Sequence,
    /// The end of another replica's state, while its log has not reached that.
    pub borrowed: Option<Tip>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub written: Sequence,
    pub synced: Sequence,
    /// It has damage that is not mended yet, a stalled disk, or a snapshot still to fill in.
    pub unfit: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shipment {
    pub epoch: Epoch,
    pub committed: Sequence,
    pub records: Vec<Arc<Record>>,
}

impl Shipment {
    pub fn size(&self) -> usize {
        self.records.iter().map(|record| record.size()).sum()
    }
}

/// Where a slave starts whose next records the master no longer has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot {
    /// What the first record to be shipped follows.
    pub start: Tip,
    /// The end of the records that `state` is the result of.
    pub tip: Tip,
    pub state: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SlaveMessage {
    Follow(Follow),
    Progress(Progress),
    /// Close the connection, for this reason.
    HangUp(&'static str),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum MasterEvent {
    Connected,
    Diverged(Sequence),
    Snapshot(Snapshot),
    Shipment(Shipment),
    /// The connection has broken or gone silent.
    Lost,
}
