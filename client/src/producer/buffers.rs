//! The buffers of large runs, kept for the next ones.
//!
//! Allocators tend to give such a buffer back to the system, and the next costs a page fault for
//! every 4 KiB.

use std::ops::RangeInclusive;

use apogeemq_protocol::batch::{Run, RunBuilder};
use parking_lot::Mutex;

use super::lane::FULL_BATCH;

const KEPT_BYTES: RangeInclusive<usize> = FULL_BATCH.bytes / 4..=FULL_BATCH.bytes;
const MAX_KEPT: usize = 16;

/// One client's.
#[derive(Default)]
pub(crate) struct Buffers(Mutex<Vec<Vec<u8>>>);

impl Buffers {
    /// A run that holds `room` bytes of bodies without growing.
    pub(super) fn open_run(&self, room: usize) -> RunBuilder {
        let kept = KEPT_BYTES.contains(&room).then(|| self.0.lock().pop());
        let mut buffer = kept.flatten().unwrap_or_default();
        buffer.clear();
        buffer.reserve_exact(room);
        RunBuilder::reusing(buffer)
    }

    pub(super) fn keep(&self, runs: Vec<Run>) {
        let large = runs.into_iter().filter(|run| run.size() >= KEPT_BYTES.start() / 2);
        for buffer in large.filter_map(Run::into_buffer) {
            let mut kept = self.0.lock();
            if KEPT_BYTES.contains(&buffer.capacity()) && kept.len() < MAX_KEPT {
                kept.push(buffer);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use apogeemq_protocol::MessageId;
    use apogeemq_protocol::batch::Attributes;

    use super::*;

    fn full_run(buffers: &Buffers, byte: u8) -> Run {
        let mut run = buffers.open_run(FULL_BATCH.bytes);
        run.push(&MessageId::from_bytes([7; 16]), &Attributes::default(), &[byte; 100_000]);
        run.finish().unwrap()
    }

    #[test]
    fn only_a_few_buffers_are_kept_and_none_that_is_still_being_written_to_a_socket() {
        let buffers = Buffers::default();
        let shared = full_run(&buffers, 1);
        buffers.keep(vec![shared.clone()]);
        assert_eq!(buffers.0.lock().len(), 0);
        buffers.keep((0..2 * MAX_KEPT).map(|_| full_run(&buffers, 2)).collect());
        assert_eq!(buffers.0.lock().len(), MAX_KEPT);
        assert_eq!(full_run(&buffers, 1), shared);
        assert_eq!(buffers.0.lock().len(), MAX_KEPT - 1);
    }
}
