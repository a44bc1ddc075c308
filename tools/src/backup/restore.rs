//! `apogee backup restore`.

use std::fmt;
use std::path::{Path, PathBuf};

use apogeemq_broker::restore::Restoration;
use apogeemq_node::Env;
use apogeemq_protocol::Sequence;
use clap::{ArgGroup, value_parser};
use serde::Serialize;

use super::check_vacant;
use super::verify::{Opened, Piece};
use crate::arguments::Global;
use crate::failure::Failure;
use crate::nameserver::Recovered;
use crate::output::{Escaped, counted};
use crate::values;

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("part").required(true))]
#[command(after_help = "Examples:
  apogee backup restore /backups/monday --set broker-a --into /var/lib/apogee/broker
  apogee backup restore /backups/monday --metadata --into /var/lib/apogee/nameserver")]
pub struct Restore {
    /// The backup's folder
    dir: PathBuf,
    /// Write a data folder for broker 0 of this set
    #[arg(long, group = "part", value_name = "NAME", value_parser = values::set)]
    set: Option<String>,
    /// Write a data folder for the first nameserver of a cluster whose sets are all restored. If
    /// brokers have kept their data, use `apogee nameserver recover`
    #[arg(long, group = "part")]
    metadata: bool,
    /// The data folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    /// The id of that nameserver
    #[arg(long, conflicts_with = "set", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    id: u64,
}

#[derive(Serialize)]
struct RestoredSet {
    set: String,
    data_dir: String,
    messages: u64,
}

impl Restore {
    pub fn run(self, global: &Global) -> Result<(), Failure> {
        let (backup, env) = (Opened::open(&self.dir)?, Env::system());
        check_vacant(&self.into)?;
        if let Some(name) = self.set {
            return global.print(&restore_set(&backup, env, name, &self.into)?);
        }
        let plan = backup.metadata()?.plan(&env, self.id).map_err(Failure::new)?;
        plan.write(&env, &self.into).map_err(Failure::new)?;
        Recovered::show(global, &plan, self.id, &self.into)
    }
}

fn restore_set(
    backup: &Opened,
    env: Env,
    name: String,
    dir: &Path,
) -> Result<RestoredSet, Failure> {
    let sets = &backup.manifest.sets;
    let index = sets.iter().position(|set| set.name == name).ok_or_else(|| {
        Failure::new(format!("the backup has no set {name:?}"))
            .hint("`apogee backup verify` shows what it holds")
    })?;
    // First, so that a damaged backup leaves nothing behind.
    backup.verify_set(index)?;

    let (set, state) = (&sets[index], backup.state(index)?);
    let write = || {
        let span = (set.start.tip(), set.end.tip());
        let mut folder = Restoration::begin(env, dir, span, state).map_err(Failure::new)?;
        backup.read_set(index, "Restoring", |piece| {
            let added = match piece {
                Piece::Pinned(records, next) => folder.add_pinned(records, Sequence(next)),
                Piece::Log(records) => folder.add_records(records),
            };
            added.map_err(Failure::new)
        })?;
        folder.finish().map_err(Failure::new)
    };
    write().map_err(|failure| failure.context(format!("{dir:?} was not restored")))?;
    Ok(RestoredSet { set: name, data_dir: dir.display().to_string(), messages: set.messages })
}

impl fmt::Display for RestoredSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { set, data_dir, messages } = self;
        let (dir, messages) = (Escaped(data_dir.as_bytes()), counted(*messages, "message"));
        writeln!(f, "Restored {set}, with {messages}, to {dir}")?;
        write!(
            f,
            "Remove any brokers that the cluster still lists for {set}, then start one with \
             --name {set} --id 0 --data-dir {dir}"
        )
    }
}
