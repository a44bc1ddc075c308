//! Replacing a kept file that is damaged, missing or still to be fetched with a peer's messages.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use apogeemq_protocol::{Epoch, Sequence};

use super::writer::{KeptWriter, Unlisted};
use super::{Listing, PinnedPage};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, StoreError};
use crate::found::Found;
use crate::layout::FileName;
use crate::segment_state::Segment;
use crate::store::Store;

/// The replacing of one kept file. Dropping it removes what it has written and not yet put in place.
#[derive(Debug)]
pub struct Refill {
    replaced: FileName,
    /// Whether there is no old file. Only then is each new one put in place at once, so that a
    /// restart goes on from there. An old one stays until all of it can be replaced.
    is_owed: bool,
    wanted: Range<Sequence>,
    epoch: Epoch,
    writer: KeptWriter,
    finished: Vec<(Arc<Segment>, Unlisted)>,
}

impl Refill {
    /// What to ask of a peer's [`Store::read_pinned`] next.
    pub fn wanted(&self) -> Range<Sequence> {
        self.wanted.clone()
    }

    /// Whether `page` is an answer to [`Refill::wanted`] that gets it further.
    pub fn accepts(&self, page: &PinnedPage) -> bool {
        let start = (self.wanted.start, self.epoch);
        let end = page.records.iter().try_fold(start, |(next, epoch), record| {
            let (sequence, end) = (record.sequence(), record.tip().next);
            (next <= sequence && sequence < end && epoch <= record.epoch())
                .then_some((end, record.epoch()))
        });
        end.is_some_and(|(end, _)| end <= page.next)
            && self.wanted.start < page.next
            && page.next <= self.wanted.end
    }
}

impl Store {
    /// Begins to replace the file at `path`, if it is a kept file.
    pub fn begin_refill(&self, path: &Path) -> Option<Refill> {
        let kept = self.table.kept();
        let file = kept.iter().find(|file| self.table.path_of(file) == path)?;
        Some(Refill {
            replaced: file.name,
            is_owed: file.extent().bytes == 0,
            wanted: file.first()..file.extent().end.next,
            epoch: Epoch(0),
            writer: KeptWriter::new(self),
            finished: Vec::new(),
        })
    }

    /// Takes a page from a peer that is in sync, and returns `refill` unless it is done.
    ///
    /// What the peer has released is left out, although this replica's state may not know of that
    /// yet. The release is committed, so it will before it can lead.
    ///
    /// # Panics
    /// Unless `refill` [accepts](Refill::accepts) the page.
    pub fn refill(&self, mut refill: Refill, page: &PinnedPage) -> Result<Option<Refill>> {
        assert!(refill.accepts(page));
        for stretch in page.records.iter().flat_map(Found::all_in) {
            refill.writer.push(self, &stretch)?;
            refill.epoch = stretch.epoch;
        }
        refill.wanted.start = page.next;
        let is_done = refill.wanted.is_empty();
        if is_done || refill.writer.is_full(self) {
            let full = std::mem::replace(&mut refill.writer, KeptWriter::new(self));
            refill.finished.extend(full.finish(self)?);
            if (is_done || refill.is_owed) && !self.put_in_place(&mut refill)? {
                return Ok(None);
            }
        }
        Ok((!is_done).then_some(refill))
    }

    /// Returns whether the old file was still needed.
    fn put_in_place(&self, refill: &mut Refill) -> Result<bool> {
        let (mut ledger, mut kept) = (self.keeper.ledger.lock(), self.table.kept().to_vec());
        let Some(old) = kept.iter().position(|file| file.name == refill.replaced) else {
            return Ok(false);
        };
        let (mut files, mut fresh): (Vec<_>, Vec<_>) = refill.finished.drain(..).unzip();
        if !refill.wanted.is_empty() {
            files.push(Arc::new(Listing::owed(refill.replaced, refill.wanted()).to_segment()));
        }
        kept.splice(old..=old, files);

        let (folder, path) = (&self.table.folder, self.table.folder.snapshot());
        let snapshot = Checkpoint::read(folder, &path)?;
        let snapshot =
            snapshot.ok_or_else(|| StoreError::damaged(&path, 0, "the file is missing"))?;
        let mut snapshot = Checkpoint { log_start: self.start(), ..snapshot };
        self.install(&mut ledger, &mut snapshot, kept, &mut fresh).map(|()| true)
    }
}
