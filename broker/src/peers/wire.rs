//! Between the core's replication messages and their frames.

use std::sync::Arc;

use apogeemq_protocol::wire::{self, request, response};
use apogeemq_protocol::{Epoch, Sequence};
use apogeemq_store::{PinnedPage, Record, Tip};
use bytes::Bytes;

use crate::core::{Follow, MasterEvent, Peer, PeerOperation, Progress, Shipment, Snapshot};

pub(super) fn follow(peer: wire::Peer, follow: Follow) -> request::Kind {
    let epochs = follow
        .epochs
        .into_iter()
        .map(|(epoch, at)| wire::EpochStart { epoch: epoch.0, sequence: at.0 });
    request::Kind::Follow(wire::Follow {
        peer: Some(peer),
        epoch: follow.epoch.0,
        tip: Some(tip(follow.tip)),
        committed: follow.committed.0,
        borrowed: follow.borrowed.map(tip),
        epochs: epochs.collect(),
    })
}

pub(crate) fn follow_from(follow: wire::Follow) -> PeerOperation {
    let epochs = follow
        .epochs
        .into_iter()
        .map(|start| (Epoch(start.epoch), Sequence(start.sequence)))
        .collect();
    PeerOperation::Follow(
        peer_from(follow.peer),
        Follow {
            epoch: Epoch(follow.epoch),
            tip: tip_from(follow.tip),
            epochs,
            committed: Sequence(follow.committed),
            borrowed: follow.borrowed.map(|tip| tip_from(Some(tip))),
        },
    )
}

pub(super) fn progress(Progress { written, synced, unfit }: Progress) -> request::Kind {
    request::Kind::Progress(wire::Progress { written: written.0, synced: synced.0, unfit })
}

pub(crate) fn progress_from(
    wire::Progress { written, synced, unfit }: wire::Progress,
) -> PeerOperation {
    PeerOperation::Progress(Progress {
        written: Sequence(written),
        synced: Sequence(synced),
        unfit,
    })
}

pub(crate) fn fetch_from(fetch: wire::FetchRecords) -> PeerOperation {
    PeerOperation::Fetch {
        peer: peer_from(fetch.peer),
        from: Sequence(fetch.sequence),
        uncommitted: fetch.uncommitted,
    }
}

pub(crate) fn fetch_pinned_from(fetch: wire::FetchPinned) -> PeerOperation {
    let range = Sequence(fetch.start)..Sequence(fetch.end);
    PeerOperation::FetchPinned { peer: peer_from(fetch.peer), range }
}

pub(crate) fn pinned(page: &PinnedPage) -> (response::Kind, Vec<Bytes>) {
    // One buffer, since a page may have tens of thousands of small records.
    let parts: Vec<&[u8]> =
        page.records.iter().flat_map(Record::parts).map(|part| &part[..]).collect();
    (response::Kind::Pinned(wire::Pinned { next: page.next.0 }), vec![parts.concat().into()])
}

pub(crate) fn shipment(shipment: &Shipment) -> (response::Kind, Vec<Bytes>) {
    let header = wire::Shipment { epoch: shipment.epoch.0, committed: shipment.committed.0 };
    (
        response::Kind::Shipment(header),
        shipment.records.iter().flat_map(|record| record.parts()).cloned().collect(),
    )
}

pub(crate) fn snapshot(snapshot: Snapshot) -> (response::Kind, Vec<Bytes>) {
    let header =
        wire::Snapshot { start: Some(tip(snapshot.start)), state: Some(tip(snapshot.tip)) };
    (response::Kind::Snapshot(header), vec![snapshot.state])
}

/// What a frame from a master means to its slave, if anything.
pub(super) fn event_from(
    kind: response::Kind,
    attachment: Bytes,
) -> Result<Option<MasterEvent>, &'static str> {
    Ok(Some(match kind {
        response::Kind::Diverged(diverged) => MasterEvent::Diverged(Sequence(diverged.sequence)),
        response::Kind::Snapshot(snapshot) => MasterEvent::Snapshot(Snapshot {
            start: tip_from(snapshot.start),
            tip: tip_from(snapshot.state),
            state: attachment,
        }),
        response::Kind::Shipment(shipment) => {
            let records = records_from(attachment)?.into_iter().map(Arc::new).collect();
            MasterEvent::Shipment(Shipment {
                epoch: Epoch(shipment.epoch),
                committed: Sequence(shipment.committed),
                records,
            })
        }
        _ => return Ok(None),
    }))
}

/// Checks every record's checksums.
pub(super) fn records_from(mut bytes: Bytes) -> Result<Vec<Record>, &'static str> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| Record::take(&mut bytes))).collect()
}

pub(crate) fn tip(tip: Tip) -> wire::Tip {
    wire::Tip { sequence: tip.next.0, epoch: tip.epoch.0, checksum: tip.checksum }
}

fn tip_from(tip: Option<wire::Tip>) -> Tip {
    let wire::Tip { sequence, epoch, checksum } = tip.unwrap_or_default();
    Tip { next: Sequence(sequence), epoch: Epoch(epoch), checksum }
}

fn peer_from(peer: Option<wire::Peer>) -> Peer {
    let wire::Peer { cluster_id, set, broker_id, incarnation } = peer.unwrap_or_default();
    Peer { cluster_id, set, id: broker_id, incarnation }
}
