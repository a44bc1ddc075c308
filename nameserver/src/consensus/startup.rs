//! Reading a nameserver's data folder, and making a member of the group from it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use apogeemq_node::Env;
use apogeemq_protocol::format;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};

use super::driver::{self, Driver};
use super::links::{Dialer, Links};
use super::members::Membership;
use super::waiters::Waiters;
use super::{Consensus, Identity, MAX_QUEUED_BYTES, MAX_QUEUED_INPUTS, Status};
use crate::catalog::{Catalog, Command};
use crate::log::{Base, Contents, LogFile};
use crate::registry::Registry;
use crate::{Config, Error};

/// A data folder that has been locked and read.
pub struct Recovered {
    file: LogFile,
    contents: Contents,
    catalog: Catalog,
}

/// What a file's snapshot and committed entries add up to, unless the snapshot is malformed.
pub fn committed_catalog(contents: &Contents) -> Option<Catalog> {
    let mut catalog = Catalog::from_image(&contents.base.image)?;
    for entry in contents.split_at_commit().0 {
        if driver::valid_ticket(entry).is_some() {
            // A command that is refused now was refused when it was first applied.
            let _ = catalog.run(&Command::from_entry(&entry.data));
        }
    }
    Some(catalog)
}

/// To go on would pass over commands that the others carry out, and drop what they have stored.
pub(super) fn check_understood(dir: &Path, level: u32) -> Result<(), Error> {
    format::check_understood(level).map_err(|cause| Error::NewerFormat { dir: dir.into(), cause })
}

impl Recovered {
    /// Blocks.
    pub fn open(env: &Env, config: &Config) -> Result<Self, Error> {
        let mut members = BTreeMap::new();
        if config.join.is_empty() {
            members.extend(config.peers.iter().map(|peer| (peer.id, peer.address.clone())));
            members.entry(config.own_id()).or_insert_with(|| config.listen.clone());
        }
        let founders: Vec<_> = members.keys().copied().collect();
        let fresh = Base {
            cluster: config.cluster.clone(),
            nameserver_id: config.own_id(),
            voters: founders.clone(),
            image: Catalog::new(members).to_image().into(),
            ..Base::default()
        };
        let (file, contents) = LogFile::open(env.fs.clone(), &config.data_dir, fresh)?;
        check_understood(&config.data_dir, Catalog::level_of(&contents.base.image))?;
        let catalog = committed_catalog(&contents).ok_or_else(|| file.bad_snapshot())?;
        check_understood(&config.data_dir, catalog.format_level())?;
        // Flags that name other founders would have those found a second cluster. Once the members
        // have changed, no list is the right one.
        if config.join.is_empty()
            && !catalog.has_changed_members()
            && catalog.founders() != founders
        {
            return Err(Error::ForeignFolder {
                dir: config.data_dir.clone(),
                owner: format!(
                    "a cluster of nameservers {:?}, not {founders:?}",
                    catalog.founders()
                ),
                advice: "check --peers, --join and --data-dir; `apogee nameserver add` and `remove` \
                         change the members",
            });
        }
        Ok(Self { file, contents, catalog })
    }

    /// The parts of the group's member at `address`. The driver and the dialer are to be run as
    /// tasks.
    pub fn into_parts(
        self,
        env: &Env,
        config: &Config,
        address: &str,
    ) -> (Consensus, Driver, Dialer) {
        let Self { file, contents, catalog } = self;
        let identity = Identity {
            id: config.own_id(),
            cluster: config.cluster.clone(),
            address: address.into(),
        };
        let (links, dialer) = Links::new(env, config);
        let (sender, inputs) = mpsc::channel(MAX_QUEUED_INPUTS);
        let (status, testimony) =
            (watch::Sender::new(Status::of(&catalog)), watch::Sender::default());
        let consensus = Consensus {
            env: env.clone(),
            identity: identity.clone(),
            registry: Arc::new(Registry::new(catalog, env.access.clone())),
            inputs: sender,
            queued_bytes: Semaphore::new(MAX_QUEUED_BYTES).into(),
            status: status.subscribe(),
            testimony,
            left_behind: OnceLock::new(),
        };
        let mut driver = Driver {
            env: env.clone(),
            node: driver::new_node(contents).expect("the ids have been checked"),
            file: Arc::new(Mutex::new(file)),
            status,
            registry: consensus.registry.clone(),
            links,
            membership: Membership::default(),
            identity,
            inputs,
            waiters: Waiters::new(env.random_u64()),
            data_dir: config.data_dir.clone(),
            snapshot_entries: config.snapshot_entries,
            election_ticks: 0,
            heard: BTreeMap::new(),
            testimony: consensus.testimony.subscribe(),
        };
        driver.follow_members();
        (consensus, driver, dialer)
    }
}
