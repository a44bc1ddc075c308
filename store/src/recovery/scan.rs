//! Replaying a log's records, and finding where they end.

use std::path::Path;
use std::sync::Arc;

use apogeemq_protocol::Sequence;

use super::{Anchors, Cut, Replay, Stopped};
use crate::error::{During, Result, StoreError};
use crate::fs::File;
use crate::layout::Folder;
use crate::segment::{Scanner, SegmentHeader};
use crate::segment_state::Segment;

/// The pass over the records.
pub(super) struct Scan<'a, R> {
    folder: &'a Folder,
    anchors: &'a Anchors,
    pub state: R,
    pub segments: Vec<Segment>,
    /// How many of `segments` are known to be settled.
    settled: usize,
}

impl<'a, R: Replay> Scan<'a, R> {
    pub fn begin(folder: &'a Folder, anchors: &'a Anchors, store_id: u64) -> Result<Self> {
        let state = match &anchors.base {
            None => R::default(),
            Some(base) if base.store_id != store_id => return Err(foreign_checkpoint(folder)),
            Some(base) => R::restore(base.state.clone(), base.tip)
                .map_err(|why| unsupported(&folder.checkpoint(), why))?,
        };
        Ok(Self { folder, anchors, state, segments: Vec::new(), settled: 0 })
    }

    /// Reads one segment, and returns its file if the log ends in it.
    pub fn read_segment(
        &mut self,
        header: SegmentHeader,
        next: Option<SegmentHeader>,
        more_files: bool,
    ) -> Result<Option<Arc<dyn File>>, Stopped> {
        let path = self.folder.segment(header.start.next);
        let file = self.folder.fs.open(&path).during("open", &path)?;
        let mut segment = Segment::empty(header.start, file.clone());
        let mut scanner = Scanner::from_start(&*file, path.clone(), header.start);
        let mut commit_mark = Sequence(0);
        let ends_here = loop {
            let tip = segment.state.get_mut().extent.end;
            if self
                .anchors
                .base
                .as_ref()
                .is_some_and(|base| base.tip.next == tip.next && base.tip != tip)
            {
                return Err(foreign_checkpoint(self.folder).into());
            }
            if next.is_some_and(|next| next.start == tip) {
                break false;
            }
            match scanner.next_record() {
                Ok(record) => {
                    if self.anchors.mark.is_some() && record.sequence() >= self.anchors.synced() {
                        // After a failed sync the kernel serves pages that it will never write. Only writing
                        // them again makes the next sync mean something.
                        let parts: Vec<&[u8]> = record.parts().map(|part| &part[..]).collect();
                        file.write(segment.extent().bytes, &parts).during("write", &path)?;
                    }
                    segment.state.get_mut().add(&record);
                    commit_mark = record.commit_mark();
                    if record.sequence() >= self.anchors.checkpointed() {
                        self.state.replay(record).map_err(|why| unsupported(&path, why))?;
                    }
                }
                Err(error @ StoreError::Damaged { .. }) => {
                    let blank = !more_files && scanner.rest_is_blank()?;
                    if !self.anchors.is_torn(tip.next, blank) {
                        let cut = Cut {
                            segment: header.start.next,
                            position: scanner.position(),
                            kept: tip.next,
                        };
                        return Err(Stopped { error, cut: Some(cut) });
                    }
                    if !blank {
                        tracing::warn!(file = ?path, offset = scanner.position(), "cutting a tail that was never synced");
                    }
                    break true;
                }
                Err(error) => return Err(error.into()),
            }
        };
        // After a kill, what was just read may exist only in the page cache.
        if !ends_here && segment.extent().end.next > self.anchors.synced() {
            file.sync().during("sync", &path)?;
        }
        self.settle_before(commit_mark);
        self.segments.push(segment);
        Ok(ends_here.then_some(file))
    }

    /// Lets go of the files and indexes of committed segments, so that replaying a long log takes
    /// no more memory than a short one.
    fn settle_before(&mut self, committed: Sequence) {
        while let Some(segment) = self.segments.get_mut(self.settled) {
            let state = segment.state.get_mut();
            if state.live.is_some() && state.extent.end.next > committed {
                break;
            }
            state.live = None;
            self.settled += 1;
        }
    }
}

fn unsupported(path: &Path, reason: String) -> StoreError {
    StoreError::Unsupported { path: path.into(), reason }
}

fn foreign_checkpoint(folder: &Folder) -> StoreError {
    StoreError::damaged(&folder.checkpoint(), 0, "it or the snapshot was made from another log")
}
