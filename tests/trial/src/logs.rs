//! Reading the log of a stopped broker.

use std::path::Path;
use std::sync::Arc;

use apogeemq_store::fs::FileSystem;
use apogeemq_store::{OnDamage, Options, Record, Store, StoreError};

/// Every record from the start of the log in `dir`.
pub fn read_log(fs: Arc<dyn FileSystem>, dir: &Path) -> Result<Vec<Record>, StoreError> {
    let options = Options {
        segment_bytes: Options::MAX_SEGMENT_BYTES,
        holder: "a test".into(),
        new_id: 1,
        on_damage: OnDamage::Refuse,
    };
    let (store, ()) = Store::open(fs, dir, &options)?;
    let (mut records, mut next) = (Vec::new(), store.start());
    while next < store.tip().next {
        records.extend(store.read_log(next, 1 << 20)?);
        next = records.last().map(Record::tip).expect("a log has no gap").next;
    }
    store.finish()?;
    Ok(records)
}
