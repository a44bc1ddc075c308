//! The answers to a backup's and a recovery's requests.

use apogeemq_protocol::wire::response::Kind;
use apogeemq_protocol::wire::{self, Refusal, RefusalCode};
use bytes::Bytes;
use prost::Message;

use crate::core::{BackupPoint, Inventory};
use crate::peers::wire::tip;

pub(super) fn point(point: BackupPoint) -> (Kind, Vec<Bytes>) {
    let header = wire::BackupPoint {
        start: Some(tip(point.start)),
        end: Some(tip(point.end)),
        catalog_version: point.catalog_version,
        lossy_epoch: point.lossy_epoch.0,
    };
    (Kind::BackupPoint(header), vec![point.state])
}

/// The core's part of it. The broker's enrolment has the rest.
pub(super) fn inventory(inventory: Inventory) -> Kind {
    let (Some(topics), Some(groups)) = (decode(&inventory.topics), decode(&inventory.groups))
    else {
        let reason = "the log has a topic or a group without its entry in the catalog";
        return Kind::Refusal(Refusal::new(RefusalCode::Damaged, reason));
    };
    Kind::Inventory(Box::new(wire::Inventory {
        registration: Some(wire::Register {
            cluster_id: inventory.cluster_id,
            log_epoch: inventory.tip.epoch.0,
            log_end: inventory.tip.next.0,
            ..wire::Register::default()
        }),
        catalog_version: inventory.catalog_version,
        format_level: inventory.format_level,
        topics,
        groups,
        leading: inventory.leading,
        copying: !inventory.has_whole_log,
        has_quorum: inventory.has_quorum,
        ..wire::Inventory::default()
    }))
}

fn decode<T: Message + Default>(entries: &[Vec<u8>]) -> Option<Vec<T>> {
    entries.iter().map(|entry| T::decode(&entry[..]).ok().filter(|_| !entry.is_empty())).collect()
}
