//! Writing a nameserver's data folder after the quorum, or every nameserver's disk, is lost.
//!
//! A [`Recovery`] starts from whatever copy of the catalog is left, hears the brokers, and makes a
//! [`Plan`] for a lone nameserver, which others then join. Every call blocks.

use std::path::Path;

use apogeemq_node::Env;
use apogeemq_protocol::format;
use apogeemq_protocol::wire::{BrokerSet, Inventory};

use crate::Error;
pub use crate::catalog::Unheard;
use crate::catalog::{Catalog, Evidence};
use crate::consensus::committed_catalog;
use crate::log::{Base, create_folder, read_folder};

/// What is known of a cluster. The default knows nothing yet.
#[derive(Debug, Default)]
pub struct Recovery {
    cluster: Option<String>,
    evidence: Evidence,
}

/// A recovered catalog that has not been written yet.
#[derive(Debug)]
pub struct Plan {
    cluster: String,
    nameserver_id: u64,
    catalog: Catalog,
    dropped_topics: Vec<String>,
    has_old_users: bool,
}

impl Recovery {
    /// Starts from the image of a catalog, as a backup has it.
    pub fn from_image(cluster: &str, image: &[u8]) -> Result<Self, Error> {
        check_understood(Catalog::level_of(image))?;
        Self::from_copy(cluster, Catalog::from_image(image))
    }

    /// Starts from the data folder of a stopped nameserver, whose catalog stays as it is.
    pub fn from_folder(env: &Env, dir: &Path) -> Result<Self, Error> {
        let contents = read_folder(&*env.fs, dir)?.ok_or_else(|| {
            Error::Recovery(format!("{dir:?} is not the data folder of a nameserver"))
        })?;
        check_understood(Catalog::level_of(&contents.base.image))?;
        Self::from_copy(&contents.base.cluster, committed_catalog(&contents))
    }

    fn from_copy(cluster: &str, copy: Option<Catalog>) -> Result<Self, Error> {
        let copy = copy.ok_or_else(|| Error::Recovery("the catalog is malformed".into()))?;
        check_understood(copy.format_level())?;
        Ok(Self { cluster: Some(cluster.into()), evidence: Evidence::new(copy) })
    }

    /// Takes a broker's word, unless it is of another cluster or still has a quorum of nameservers.
    pub fn hear(&mut self, inventory: Inventory) -> Result<(), Error> {
        let theirs = inventory.registration.as_ref().map(|it| it.cluster.clone());
        let theirs = theirs.unwrap_or_default();
        if let Some(ours) = self.cluster.as_ref().filter(|&ours| *ours != theirs) {
            return Err(Error::Recovery(format!("it is of cluster {theirs:?}, not {ours:?}")));
        }
        check_understood(inventory.format_level)?;
        self.evidence.hear(inventory).map_err(|refusal| Error::Recovery(refusal.reason))?;
        self.cluster = Some(theirs);
        Ok(())
    }

    /// Who is known to exist and has not been heard. A plan leaves them out, with whatever only
    /// they hold.
    pub fn unheard(&self) -> Vec<Unheard> {
        self.evidence.unheard()
    }

    /// Rebuilds the catalog for the nameserver with this id.
    pub fn plan(&self, env: &Env, nameserver_id: u64) -> Result<Plan, Error> {
        if nameserver_id == 0 {
            return Err(Error::Config("nameserver ids start at 1".into()));
        }
        let cluster = self.cluster.clone().filter(|_| self.evidence.cluster_id() != 0);
        let cluster = cluster.ok_or_else(|| {
            Error::Recovery("there is no catalog, and no broker that has been in a cluster".into())
        })?;
        // With the time in it, a recovery outranks an earlier one of which it knows nothing.
        let floor = env.now().0 << 10;
        let catalog = self.evidence.rebuild(nameserver_id, floor);
        let catalog = catalog.map_err(|refusal| Error::Recovery(refusal.reason))?;
        let dropped_topics = self.evidence.topics_missing_from(&catalog).into_iter().collect();
        Ok(Plan {
            cluster,
            nameserver_id,
            catalog,
            dropped_topics,
            has_old_users: self.evidence.has_old_users(),
        })
    }
}

/// To write such a catalog again would drop what this release does not know.
fn check_understood(level: u32) -> Result<(), Error> {
    format::check_understood(level)
        .map_err(|newer| Error::Recovery(format!("the catalog is at {newer}")))
}

impl Plan {
    /// The name of the cluster.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// How many topics and groups it has.
    pub fn counts(&self) -> (usize, usize) {
        let (topics, groups, _) = self.catalog.counts();
        (topics, groups)
    }

    /// Its sets. One without brokers waits for a broker 0 to found it again.
    pub fn sets(&self) -> impl Iterator<Item = &BrokerSet> {
        self.catalog.sets()
    }

    /// The topics that were deleted while some broker was away, which will now delete them too.
    pub fn dropped_topics(&self) -> &[String] {
        &self.dropped_topics
    }

    /// Whether its users are older than the rest, because every broker has restarted since.
    pub fn has_old_users(&self) -> bool {
        self.has_old_users
    }

    /// Writes it to a data folder, unless that is a server's already.
    pub fn write(&self, env: &Env, dir: &Path) -> Result<(), Error> {
        let base = Base {
            cluster: self.cluster.clone(),
            nameserver_id: self.nameserver_id,
            // Past the start of a log, so that those who join are sent the snapshot.
            index: 1,
            term: 1,
            voters: vec![self.nameserver_id],
            image: self.catalog.to_image().into(),
        };
        create_folder(&*env.fs, dir, base)
    }
}
