//! What only a replica does to its log: cutting a fork, starting again from another's snapshot, and
//! mending damage with another's records.

use std::path::Path;

use apogeemq_protocol::Sequence;
use bytes::Bytes;

use crate::checkpoint::Checkpoint;
use crate::custody::Standing;
use crate::error::{During, Result, StoreError};
use crate::fs;
use crate::kept::Manifest;
use crate::pins::Pins;
use crate::record::{Record, Tip};
use crate::recovery::Cut;
use crate::salvage::{self, Leftovers};
use crate::segment::{Scanner, SegmentHeader};
use crate::segment_state::Segment;
use crate::store::Store;

/// The first damaged record of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hole {
    segment: Sequence,
    position: u64,
    after: Tip,
}

impl Hole {
    /// The sequence number of the record that belongs there.
    pub fn sequence(&self) -> Sequence {
        self.after.next
    }
}

impl Store {
    /// Drops the records from `end` on, durably. None of them may have been reported as committed.
    pub fn cut(&self, end: Sequence) -> Result<()> {
        let segments = self.table.all();
        let segment =
            &segments[segments.partition_point(|segment| segment.first() <= end).max(1) - 1];
        let (position, tip) = self.place_of(segment, end)?;
        self.writer.cut(&self.table, segment, position, tip).inspect_err(|error| self.note(error))
    }

    /// Closes the store, whose standing is [`Standing::Cut`] from now on.
    pub fn distrust(self) -> Result<()> {
        self.custody.doubt(Standing::Cut)
    }

    /// Syncs and closes a store that was written from a backup. Its standing says so from now on.
    pub fn finish_restoring(self) -> Result<()> {
        self.custody.doubt(Standing::Restored)?;
        self.finish()
    }

    /// Closes the store and drops the records from `end` on, even committed ones, which are kept in
    /// the `discarded` folder. If the snapshot rests on them, the whole log goes there.
    pub fn rewind(self, end: Sequence) -> Result<()> {
        self.custody.doubt(Standing::Cut)?;
        self.table.release_maps();
        let segments = self.table.all();
        if let Some(segment) = segments.iter().rfind(|segment| segment.first() <= end)
            && let Ok((position, tip)) = self.place_of(segment, end)
        {
            let cut = Cut { segment: segment.first(), position, kept: tip.next };
            if salvage::can_cut(&self.table.folder, cut) {
                return salvage::cut_log(&self.table.folder, cut);
            }
        }
        salvage::drop_log(&self.table.folder, Leftovers::Keep)?;
        self.begin_at(Tip::default())
    }

    /// Closes the store and replaces its log with an empty one whose first record will follow
    /// `start`, and whose state up to `tip` is another replica's. If that has `pins`, the messages
    /// from before `start` are one of the [`Store::missing_files`].
    pub fn replace(self, start: Tip, tip: Tip, state: Bytes, pins: &Pins) -> Result<()> {
        self.custody.doubt(Standing::Cut)?;
        let folder = &self.table.folder;
        salvage::drop_log(folder, Leftovers::Remove)?;
        let owes = start.next > Sequence(0) && pins.queues().next().is_some();
        let snapshot = Checkpoint {
            store_id: self.id(),
            tip,
            log_start: start.next,
            synced: start.next,
            manifest: if owes { Manifest::owing(start.next) } else { Manifest::default() },
            state,
        };
        snapshot.write(folder, &folder.snapshot())?;
        self.begin_at(start)
    }

    /// What the first record follows of the segment that holds `sequence`, or of the oldest.
    pub fn segment_start(&self, sequence: Sequence) -> Tip {
        let segments = self.table.all();
        segments[segments.partition_point(|segment| segment.first() <= sequence).max(1) - 1].start
    }

    /// The size of the segments that follow the one which holds `sequence`.
    pub fn bytes_after(&self, sequence: Sequence) -> u64 {
        let segments = self.table.all();
        let later = segments.iter().filter(|segment| segment.first() > sequence);
        later.map(|segment| segment.extent().bytes).sum()
    }

    /// Reads the segment at `path` up to its first damage, if it is still part of the log.
    pub fn find_hole(&self, path: &Path) -> Result<Option<Hole>> {
        let segments = self.table.all();
        let Some(segment) =
            segments.iter().find(|segment| self.table.folder.segment(segment.first()) == path)
        else {
            return Ok(None);
        };
        let file = self.table.folder.fs.open(path).during("open", path)?;
        let (mut scanner, end) =
            (Scanner::from_start(&*file, path.into(), segment.start), segment.extent().end.next);
        let mut after = segment.start;
        loop {
            match scanner.next_before(end) {
                Ok(Some((_, record))) => after = record.tip(),
                Ok(None) => return Ok(None),
                // A sector that cannot be read is mended by writing it, too.
                Err(_) => {
                    return Ok(Some(Hole {
                        segment: segment.first(),
                        position: scanner.position(),
                        after,
                    }));
                }
            }
        }
    }

    /// Writes those of a peer's committed `records` that belong in `hole` and are damaged here, and
    /// returns how many that is.
    pub fn mend(&self, hole: Hole, records: &[Record]) -> Result<usize> {
        let segments = self.table.all();
        let Some(segment) = segments.iter().find(|segment| segment.first() == hole.segment) else {
            return Ok(0);
        };
        let (path, extent) = (self.table.folder.segment(hole.segment), segment.extent());
        let file = self.table.folder.fs.open(&path).during("open", &path)?;
        let (mut position, mut tip, mut mended) = (hole.position, hole.after, 0);
        for record in records {
            let is_sound = Scanner::at(&*file, path.clone(), position, 0)
                .next_record()
                .is_ok_and(|own| own.follows(tip));
            if is_sound || !record.follows(tip) || record.tip().next > extent.end.next {
                break;
            }
            let parts: Vec<&[u8]> = record.parts().map(|part| &part[..]).collect();
            file.write(position, &parts).during("write", &path)?;
            (position, tip, mended) = (position + record.size() as u64, record.tip(), mended + 1);
        }
        if mended > 0 {
            self.writer.sync_also(&self.table, &file).inspect_err(|error| self.note(error))?;
            {
                let mut state = segment.state.write();
                (state.indexed, state.damage) = (false, None);
            }
            self.table.release_maps();
        }
        Ok(mended)
    }

    /// The position in `segment` of the first record that does not end by `end`, and what it follows.
    fn place_of(&self, segment: &Segment, end: Sequence) -> Result<(u64, Tip)> {
        let extent = segment.extent();
        if end >= extent.end.next {
            return Ok((extent.bytes, extent.end));
        }
        let path = self.table.folder.segment(segment.first());
        let file = self.table.folder.fs.open(&path).during("open", &path)?;
        let mut place = (SegmentHeader::BYTES, segment.start);
        if end > segment.first() {
            let mut scanner = Scanner::at(
                &*file,
                path.clone(),
                self.waypoint(segment, Sequence(end.0 - 1))?,
                64 << 10,
            );
            while let Some((_, record)) = scanner.next_before(end)? {
                place = (scanner.position(), record.tip());
            }
        }
        if place.1.next != end {
            return Err(StoreError::damaged(
                &path,
                place.0,
                format_args!("no record begins at sequence number {end}"),
            ));
        }
        Ok(place)
    }

    fn begin_at(&self, start: Tip) -> Result<()> {
        let (folder, header) = (
            &self.table.folder,
            SegmentHeader { store_id: self.id(), start, ..Default::default() },
        );
        let path = folder.segment(start.next);
        fs::replace(&*folder.fs, &path, &[&header.encode()]).during("create", &path)
    }
}
