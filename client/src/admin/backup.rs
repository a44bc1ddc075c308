//! Reading a set's log and the catalog as they are stored, to back them up.
//!
//! It is for `apogee`, and no part of the API: it deals in stored bytes and protobuf messages.

use std::ops::Range;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::transport::parse_address_list;
use apogeemq_protocol::wire::{self, request};
use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::Admin;
use crate::backoff::Backoff;
use crate::link::{FromReply, OwnLink};
use crate::{Error, RefusalCode, Server};

/// A cluster's whole catalog.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metadata {
    /// The name of the cluster.
    pub cluster: String,
    /// The version of the catalog.
    pub version: u64,
    /// As the nameservers store it.
    pub image: Bytes,
}

/// The end of a log, which its next record must continue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogTip {
    /// The next sequence number.
    pub sequence: u64,
    /// The epoch of the last record.
    pub epoch: u64,
    /// The checksum of its header.
    pub checksum: u32,
}

/// What a set has committed at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackupPoint {
    /// What its oldest record follows. Of earlier messages it has only those that are pinned.
    pub start: LogTip,
    /// Its end.
    pub end: LogTip,
    /// The set's state at `end`, as a broker saves it, or nothing if that was not asked for.
    pub state: Bytes,
    /// The latest version of the catalog that the set has logged.
    pub catalog_version: u64,
    /// Rises when the set may have given up committed records, as in a forced election.
    pub lossy_epoch: u64,
}

/// Reads one set's committed log from its master, and from the next if that fails.
///
/// Records are in the format of `docs/storage-format.md`. `docs/backup.md` says in which order to
/// read, so that the parts fit together.
pub struct SetReader {
    admin: Admin,
    set: String,
    /// The link to the master, and the version of the catalog that named it.
    master: Option<(OwnLink, u64)>,
}

impl std::fmt::Debug for SetReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SetReader").field("set", &self.set).finish_non_exhaustive()
    }
}

impl Admin {
    /// The catalog, no older than any that this client has seen, in a set's log or elsewhere.
    #[doc(hidden)]
    pub async fn metadata(&self) -> Result<Metadata, Error> {
        let get = request::Kind::GetCatalogImage(wire::GetCatalogImage {});
        let wire::CatalogImage { cluster, catalog_version: version, image } =
            self.nameservers().ask(get, self.deadline()).await?;
        Ok(Metadata { cluster, version, image: image.into() })
    }

    /// Starts reading the log of `set`.
    #[doc(hidden)]
    pub fn read_set(&self, set: &str) -> Result<SetReader, Error> {
        NameKind::BrokerSet.check(set)?;
        Ok(SetReader { admin: self.clone(), set: set.into(), master: None })
    }

    /// Asks the broker at `address` what it holds, for the recovery of lost nameservers. That needs
    /// no nameserver, so the client may be [connecting](crate::ClientBuilder::connect_in_background).
    #[doc(hidden)]
    pub async fn inventory(&self, address: &str) -> Result<wire::Inventory, Error> {
        let (server, addresses) = (Server::Broker(address.into()), parse_address_list(address)?);
        let link = OwnLink::spawn(&self.client.core.context, server, addresses);
        let get = request::Kind::GetInventory(wire::GetInventory {});
        link.call_if_up(0, get, self.deadline()).await
    }
}

impl SetReader {
    /// Where the log now starts and ends.
    pub async fn point(&mut self, with_state: bool) -> Result<BackupPoint, Error> {
        let get = wire::GetBackupPoint { set: self.set.clone(), with_state };
        let (point, state): (wire::BackupPoint, _) =
            self.ask(request::Kind::GetBackupPoint(get)).await?;
        let wire::BackupPoint { start, end, catalog_version, lossy_epoch } = point;
        self.admin.nameservers().saw_version(catalog_version);
        let [start, end] = [start, end].map(|tip| {
            let wire::Tip { sequence, epoch, checksum } = tip.unwrap_or_default();
            LogTip { sequence, epoch, checksum }
        });
        Ok(BackupPoint { start, end, state, catalog_version, lossy_epoch })
    }

    /// About a megabyte of records from `sequence` on. There are none if retention has removed that
    /// one, or it is not committed yet.
    pub async fn records(&mut self, sequence: u64) -> Result<Bytes, Error> {
        let copy = wire::CopyRecords { set: self.set.clone(), sequence };
        let (_, records): (wire::Shipment, _) = self.ask(request::Kind::CopyRecords(copy)).await?;
        Ok(records)
    }

    /// A few megabytes at most of the messages in `range` that are pinned now, as records, and the
    /// sequence number at which to go on.
    pub async fn pinned(&mut self, range: Range<u64>) -> Result<(Bytes, u64), Error> {
        let copy = wire::CopyPinned { set: self.set.clone(), start: range.start, end: range.end };
        let (page, records): (wire::Pinned, _) = self.ask(request::Kind::CopyPinned(copy)).await?;
        Ok((records, page.next))
    }

    /// The time-out runs from the first failure, since a frozen master uses a whole one up.
    async fn ask<T: FromReply>(&mut self, kind: request::Kind) -> Result<T, Error> {
        let mut backoff = Backoff::new(&self.admin.client.core.context);
        let mut give_up_at = None;
        loop {
            let error = match self.ask_once(kind.clone()).await {
                Err(error) if error.is_transient() => error,
                result => return result,
            };
            self.master = None;
            if Instant::now() >= *give_up_at.get_or_insert_with(|| self.admin.deadline()) {
                return Err(error);
            }
            sleep(backoff.pause_after(&error)).await;
        }
    }

    async fn ask_once<T: FromReply>(&mut self, kind: request::Kind) -> Result<T, Error> {
        let (link, version) = match self.master.take() {
            Some(master) => master,
            None => self.find_master().await?,
        };
        let answer = link.call_if_up(version, kind, self.admin.deadline()).await;
        self.master = Some((link, version));
        answer
    }

    async fn find_master(&self) -> Result<(OwnLink, u64), Error> {
        let cluster = self.admin.get_cluster(self.admin.deadline()).await?;
        let Some(set) = cluster.sets.iter().find(|set| set.name == self.set) else {
            let reason = format!("there is no broker set {:?}", self.set);
            return Err(Error::Refused { code: RefusalCode::Invalid, reason });
        };
        let server = Server::Broker(self.set.as_str().into());
        let Some(master) = set.master_address() else {
            return Err(Error::CannotConnect { server, attempts: Vec::new() });
        };
        let link = OwnLink::spawn(&self.admin.client.core.context, server, vec![master.into()]);
        Ok((link, cluster.catalog_version))
    }
}
