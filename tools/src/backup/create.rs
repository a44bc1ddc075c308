//! `apogee backup create`.
//!
//! A set is copied in an order that needs nothing to stand still:
//!
//! 1. The pinned messages from before the log's start. Those are only ever released, so they include
//!    all that any later state pins.
//! 2. The state.
//! 3. The log from that start to that state, oldest first, which is ahead of retention. If retention
//!    overtakes it all the same, it goes back to 1 for the stretch that has expired.
//!
//! The metadata comes after the sets, so that it knows every topic that they have.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use apogeemq_client::admin::{BackupPoint, SetReader};

use super::folder;
use super::manifest::{Manifest, MetadataCopy, Place, SetCopy, catalog_file, set_files};
use super::parts::{PartWriter, messages_in, records_in};
use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Progress, millis};
use crate::values;

/// How often retention may overtake the copy of one set.
const MAX_ROUNDS: usize = 20;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee backup create /backups/monday
  apogee backup create /backups/monday-a --set broker-a
  apogee backup create /backups/metadata-0900 --metadata")]
pub struct Create {
    /// A folder that is new or empty
    dir: PathBuf,
    /// Copy this set rather than everything; may be repeated
    #[arg(long = "set", value_name = "NAME", value_parser = values::set)]
    sets: Vec<String>,
    /// Copy the metadata rather than everything; may be given with --set
    #[arg(long)]
    metadata: bool,
}

impl Create {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let Self { dir, sets: mut names, metadata } = self;
        folder::check_vacant(&dir)?;
        let started_at_ms =
            millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
        let admin = global.admin().await?;
        let (cluster, is_whole) = (admin.cluster().await?, names.is_empty() && !metadata);
        let known = || cluster.sets.iter().map(|set| &set.name);
        if let Some(name) = names.iter().find(|&name| known().all(|known| known != name)) {
            return Err(Failure::new(format!("there is no broker set {name:?}"))
                .hint("`apogee cluster status` lists the sets"));
        }
        names.extend(known().filter(|_| is_whole).cloned());
        names.sort();
        names.dedup();

        folder::create(&dir)?;
        let unfinished =
            |failure: Failure| failure.context(format!("{dir:?} is not a whole backup"));
        let mut sets = Vec::new();
        for (index, name) in names.into_iter().enumerate() {
            let copy = copy_set(admin.read_set(&name)?, &name, &dir, index).await;
            sets.push(copy.map_err(|failure| unfinished(failure.context(format!("set {name}"))))?);
        }
        let mut manifest = Manifest { cluster: cluster.name, started_at_ms, sets, metadata: None };
        if is_whole || metadata {
            let copy = admin.metadata().await.map_err(|error| unfinished(error.into()))?;
            let catalog = PartWriter::whole(catalog_file(&dir), &copy.image).map_err(unfinished)?;
            manifest.metadata = Some(MetadataCopy { catalog_version: copy.version, catalog });
        }
        folder::sync(&dir).and_then(|()| manifest.write(&dir)).map_err(unfinished)?;
        global.print(&manifest)
    }
}

async fn copy_set(
    mut reader: SetReader,
    name: &str,
    dir: &Path,
    index: usize,
) -> Result<SetCopy, Failure> {
    let [state_file, pinned_file, log_file] = set_files(dir, index);
    let (mut pinned, mut log) = (PartWriter::create(pinned_file)?, PartWriter::create(log_file)?);
    let (first, mut pinned_to, mut pinned_messages) = (reader.point(false).await?, 0, 0);
    let mut start = first.start;
    for _ in 0..MAX_ROUNDS {
        while pinned_to < start.sequence {
            let (page, next) = reader.pinned(pinned_to..start.sequence).await?;
            if next <= pinned_to || next > start.sequence {
                return Err(Failure::new("its master has not committed as far as it had"));
            }
            pinned_messages += messages_in(&records_in(page.clone()).map_err(Failure::new)?);
            pinned.push(next, &page)?;
            pinned_to = next;
        }
        let point = reader.point(true).await?;
        check_nothing_was_lost(&first, &point)?;
        let (from, end) = (Place::from(start), Place::from(point.end));
        if let Some(messages) = copy_log(&mut reader, &mut log, from, end).await? {
            return Ok(SetCopy {
                name: name.into(),
                start: from,
                end,
                messages: messages + pinned_messages,
                catalog_version: point.catalog_version,
                state: PartWriter::whole(state_file, &point.state)?,
                pinned: pinned.finish()?,
                log: log.finish()?,
            });
        }
        log.start_over()?;
        let later = reader.point(false).await?;
        check_nothing_was_lost(&first, &later)?;
        start = if later.start.sequence > start.sequence { later.start } else { start };
    }
    Err(Failure::new(format!("retention overtook the copy {MAX_ROUNDS} times"))
        .hint("copy it when it takes fewer messages, or raise its `retention` or `retention_size`"))
}

/// Returns how many messages that was, or `None` if some of the records were gone.
async fn copy_log(
    reader: &mut SetReader,
    log: &mut PartWriter,
    start: Place,
    end: Place,
) -> Result<Option<u64>, Failure> {
    let progress = Progress::start("Copying", Some(end.sequence.saturating_sub(start.sequence)));
    let (mut tip, mut messages) = (start.tip(), 0);
    while tip.next.0 < end.sequence {
        let page = reader.records(tip.next.0).await?;
        let mut records = records_in(page.clone()).map_err(Failure::new)?;
        if records.is_empty() {
            return Ok(None);
        }
        records.retain(|record| record.sequence().0 < end.sequence);
        let continues = |record: &apogeemq_store::Record| {
            record.follows(std::mem::replace(&mut tip, record.tip()))
        };
        if records.is_empty() || !records.iter().all(continues) {
            return Err(history_changed());
        }
        log.push(tip.next.0, &page[..records.iter().map(|record| record.size()).sum()])?;
        messages += messages_in(&records);
        progress.set_at(messages, tip.next.0 - start.sequence);
    }
    if tip == end.tip() { Ok(Some(messages)) } else { Err(history_changed()) }
}

/// Pinned messages form no chain, so only this shows that they are of the same history.
fn check_nothing_was_lost(earlier: &BackupPoint, later: &BackupPoint) -> Result<(), Failure> {
    if earlier.lossy_epoch == later.lossy_epoch { Ok(()) } else { Err(history_changed()) }
}

fn history_changed() -> Failure {
    Failure::new("it has meanwhile elected a master that may lack records which were copied")
        .hint("start the backup again")
}
