//! Comparing the logs in brokers' folders.

use std::sync::Arc;

use apogeemq_protocol::Sequence;
use apogeemq_store::Record;
use apogeemq_store::fs::OsFileSystem;
use apogeemq_trial::read_log;

use crate::Server;

/// Asserts that stopped brokers hold the same records from the latest of their logs' starts on, and
/// returns how many that is. Each record's checksum covers those before it too.
///
/// From `end` on a log may lack records, since even an idle master writes one now and then.
#[track_caller]
pub fn assert_same_records<'a>(
    brokers: impl IntoIterator<Item = &'a Server>,
    end: Sequence,
) -> usize {
    let logs: Vec<_> = brokers.into_iter().map(|b| (b.address(), read_records(b))).collect();
    let start = logs.iter().filter_map(|(_, log)| log.first().map(Record::sequence)).max();
    let shared = |log: &[Record]| log.partition_point(|record| Some(record.sequence()) < start);
    let (first, expected) = (&logs[0].0, &logs[0].1[shared(&logs[0].1)..]);
    for (other, log) in &logs[1..] {
        let found = &log[shared(log)..];
        let same = expected.iter().zip(found).take_while(|(one, other)| one == other).count();
        let [ours, theirs] = [expected, found].map(|log| log.get(same).map(Record::tip));
        let surplus = expected.get(same).xor(found.get(same));
        assert!(
            ours.or(theirs).is_none() || surplus.is_some_and(|record| record.sequence() >= end),
            "after {same} equal records, {first} has {ours:?} but {other} has {theirs:?}"
        );
    }
    expected.len()
}

/// Every record in the folder of a stopped broker.
#[track_caller]
pub fn read_records(broker: &Server) -> Vec<Record> {
    assert!(!broker.is_running(), "the broker at {} is still running", broker.address());
    read_log(Arc::new(OsFileSystem), broker.data_dir()).expect("read a log")
}
