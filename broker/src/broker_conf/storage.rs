//! Where the log goes, and keeping it out of RocketMQ's own store.

use std::path::Path;

use apogeemq_store::Options;

use super::{Conf, Outcome, number, rename};

pub(super) fn translate(conf: &mut Conf<'_>) -> Outcome {
    let root = rename(conf, "storePathRootDir", "data_dir")?;
    if let Some(log) = conf.get("storePathCommitLog").filter(|_| !conf.is_given("data_dir")) {
        let Some(root) = root else {
            return Err(log.error(
                "`storePathCommitLog` cannot be followed, because the log is kept in the data \
                 folder; name that with `storePathRootDir`",
            ));
        };
        if !Path::new(log.raw_value()).starts_with(root.value()?) {
            conf.take(log.key());
            conf.warn(format!(
                "{}: `storePathCommitLog` is not used, and messages go to the disk of \
                 `storePathRootDir`; see that it has the room",
                log.origin()
            ));
        }
    }
    // The first is how early releases spelt it.
    for key in ["mapedFileSizeCommitLog", "mappedFileSizeCommitLog"] {
        if let Some(size) = conf.take(key) {
            let bytes = number::<u64>(&size)?.min(Options::MAX_SEGMENT_BYTES);
            conf.set("segment_size", &bytes.to_string(), &size)?;
        }
    }
    match conf.get("messageStorePlugIn") {
        Some(plug_in) if !conf.is_given("retention") => Err(plug_in.error(
            "`messageStorePlugIn` cannot be loaded, so nothing would keep the messages that expire \
             here, as tiered storage does; say how long they are needed, as in `retention=30d`",
        )),
        _ => Ok(()),
    }
}

/// Both products keep `checkpoint`, `index` and `lock` in their folder, so a broker that opened
/// RocketMQ's would spoil the way back, and look as if it had lost every message.
pub(crate) fn refuse_rocketmq_store(dir: &Path) -> Result<(), String> {
    // Guides have operators create some of these folders beforehand, and empty ones mean nothing.
    let is_used = |path: &Path| path.read_dir().is_ok_and(|mut files| files.next().is_some());
    let is_rocketmqs = |entry: std::fs::DirEntry| match entry.file_name().to_str() {
        Some("commitlog" | "consumequeue") => is_used(&entry.path()),
        Some("config") => entry.path().join("topics.json").exists(),
        name => name.is_some_and(|name| name.starts_with("dledger-")) && is_used(&entry.path()),
    };
    if dir.read_dir().into_iter().flatten().flatten().any(is_rocketmqs) {
        return Err(format!(
            "`data_dir` is {dir:?}, which holds a RocketMQ store. This broker cannot read that \
             format and would overwrite some of its files; give it a folder of its own with \
             --data-dir"
        ));
    }
    Ok(())
}
