//! Dropping synced records from a log that is not open, and keeping their files aside.

use std::path::{Path, PathBuf};

use crate::checkpoint::Checkpoint;
use crate::error::{During, Result};
use crate::layout::{FileName, Folder};
use crate::recovery::Cut;

const COPY_CHUNK_BYTES: usize = 1 << 20;

/// What becomes of the files of a dropped log.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Leftovers {
    Keep,
    Remove,
}

/// Whether the log would open after `cut`. It would not if the snapshot rests on records that go.
pub(crate) fn can_cut(folder: &Folder, cut: Cut) -> bool {
    let snapshot = Checkpoint::read(folder, &folder.snapshot());
    snapshot.is_ok_and(|snapshot| snapshot.is_none_or(|snapshot| snapshot.tip.next <= cut.kept))
}

/// Leaves no log. A crash on the way leaves a shorter or a damaged one.
pub(crate) fn drop_log(folder: &Folder, leftovers: Leftovers) -> Result<()> {
    // The disk may be full, and the next log begins with a few small files.
    folder.remove(&folder.ballast())?;
    let aside = (leftovers == Leftovers::Keep).then(|| new_folder(folder)).transpose()?;
    folder.remove(&folder.checkpoint())?;
    folder.remove(&folder.sync_mark())?;
    folder.sync_dir(&folder.root)?;
    let dir = folder.log_dir();
    for name in folder.fs.list(&dir).during("list", &dir)?.into_iter().rev() {
        let path = dir.join(&name);
        match &aside {
            Some(aside) => folder.fs.rename(&path, &aside.join(name)).during("move", &path)?,
            None => folder.remove(&path)?,
        }
    }
    folder.indexes()?.into_iter().try_for_each(|name| folder.remove(&folder.index(name)))?;
    if let Some(aside) = aside {
        folder.sync_dir(&aside)?;
        tracing::warn!(kept_in = ?aside, "set the whole log aside");
    }
    folder.sync_dir(&dir)
}

/// Moves everything from `cut` on into the `discarded` folder. With no room for that, the log stays as it is.
pub(crate) fn cut_log(folder: &Folder, cut: Cut) -> Result<()> {
    // The disk may be full, and one file is copied.
    folder.remove(&folder.ballast())?;
    let aside = new_folder(folder)?;
    let put_aside = |path: &Path| aside.join(path.file_name().unwrap_or_default());
    let is_split = |name| name == cut.segment && cut.position > 0;
    let mut names = folder.segments()?;
    names.retain(|&name| name >= cut.segment);
    if names.first().is_some_and(|&name| is_split(name)) {
        let path = folder.segment(cut.segment);
        let copy_path = put_aside(&path);
        copy(folder, &path, &copy_path).inspect_err(|_| _ = folder.remove(&copy_path))?;
        folder.sync_dir(&aside)?;
    }
    // Until the cut is complete, the next start must find the same damage, so the mark goes last.
    folder.remove(&folder.checkpoint())?;
    folder.sync_dir(&folder.root)?;
    for name in names.into_iter().rev() {
        let path = folder.segment(name);
        folder.remove(&folder.index(FileName::Log(name)))?;
        if is_split(name) {
            folder.sync_dir(&aside)?;
            let file = folder.fs.open(&path).during("open", &path)?;
            file.truncate(cut.position).and_then(|()| file.sync()).during("cut", &path)?;
        } else {
            folder.fs.rename(&path, &put_aside(&path)).during("move", &path)?;
        }
    }
    folder.sync_dir(&aside)?;
    folder.sync_dir(&folder.log_dir())?;
    folder.remove(&folder.sync_mark())?;
    folder.sync_dir(&folder.root)?;
    tracing::warn!(kept_in = ?aside, "cut the log; acknowledged messages may be among the records cut");
    Ok(())
}

fn copy(folder: &Folder, from: &Path, to: &Path) -> Result<()> {
    let file = folder.fs.open(from).during("open", from)?;
    let size = file.size().during("measure", from)?;
    let copy = folder.fs.open_or_create(to).during("create", to)?;
    copy.allocate(size).during("allocate", to)?;
    for position in (0..size).step_by(COPY_CHUNK_BYTES) {
        let chunk = file.read(position, COPY_CHUNK_BYTES).during("read", from)?;
        copy.write(position, &[&chunk]).during("write", to)?;
    }
    copy.sync().during("sync", to)
}

/// An empty one, which may be what an earlier attempt has left.
fn new_folder(folder: &Folder) -> Result<PathBuf> {
    let parent = folder.discarded_dir();
    folder.fs.create_dir(&parent).during("create", &parent)?;
    let earlier = folder.fs.list(&parent).during("list", &parent)?;
    let latest = earlier.iter().filter_map(|name| name.parse::<u32>().ok()).max().unwrap_or(0);
    let numbered = |number: u64| parent.join(number.to_string());
    let is_unused = folder.fs.list(&numbered(latest.into())).is_ok_and(|files| files.is_empty());
    let dir = numbered(u64::from(latest) + u64::from(!is_unused || latest == 0));
    folder.fs.create_dir(&dir).during("create", &dir)?;
    Ok(dir)
}
