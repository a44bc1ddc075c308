//! The pass over the kept files and the segments.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use apogeemq_protocol::Sequence;

use super::Verdict::{self, Damage, Rebuildable, TornTail};
use super::{Finding, Inspection, Seen};
use crate::error::{During, Result, StoreError};
use crate::fs::File;
use crate::index::Coverage;
use crate::kept::Listing;
use crate::layout::FileName;
use crate::record::Tip;
use crate::segment::{Scanner, SegmentHeader};

pub(super) const MISSING: &str = "the file is missing";
/// Further damaged records of a file are only counted.
const NAMED_PER_FILE: u64 = 16;

pub(super) struct Walk<'a> {
    pub of: &'a Inspection,
    pub checks_indexes: bool,
    visit: &'a mut dyn FnMut(Seen<'_>) -> ControlFlow<()>,
    is_stopped: bool,
    /// That of the first segment whose header can be read.
    store_id: Option<u64>,
}

/// Where and why the records of a file end before they should, or at the end of the log.
struct Break {
    /// The sequence number that is due there.
    at: Sequence,
    position: u64,
    fault: String,
    /// Whether only zeros follow.
    is_blank: bool,
}

impl<'a> Walk<'a> {
    pub fn new(
        of: &'a Inspection,
        checks_indexes: bool,
        visit: &'a mut dyn FnMut(Seen<'_>) -> ControlFlow<()>,
    ) -> Self {
        Self { of, checks_indexes, visit, is_stopped: false, store_id: None }
    }

    fn show(&mut self, seen: Seen<'_>) {
        self.is_stopped = self.is_stopped || (self.visit)(seen).is_break();
    }

    pub fn find(&mut self, verdict: Verdict, path: &Path, position: u64, fault: impl Into<String>) {
        let finding = Finding { verdict, path: path.into(), position, fault: fault.into() };
        self.show(Seen::Finding(finding));
    }

    /// Makes a finding of `error`, unless it says nothing about the file.
    pub fn fail(&mut self, verdict: Verdict, error: StoreError) -> Result<()> {
        let (path, position, fault) = explain(error)?;
        self.find(verdict, &path, position, fault);
        Ok(())
    }

    pub fn records(&mut self, from: Sequence) -> Result<()> {
        let Inspection { folder, anchors, segments, .. } = self.of;
        let log = &segments[segments.partition_point(|&name| name < anchors.log_start)..];
        let header = log.iter().find_map(|&name| self.header(FileName::Log(name), name).ok());
        self.store_id = header.map(|header| header.store_id);
        if anchors.base.as_ref().zip(self.store_id).is_some_and(|(base, id)| base.store_id != id) {
            self.foreign_state();
        }
        for listing in anchors.manifest.files.iter().filter(|file| file.end.next > from) {
            if !self.is_stopped {
                self.kept_file(listing)?;
            }
        }
        let is_new = segments.is_empty() && anchors.synced() == Sequence(0);
        if log.first() != Some(&anchors.log_start) && !is_new {
            let fault = "the file is missing, and no snapshot covers it";
            self.find(Damage, &folder.segment(anchors.log_start), 0, fault);
        }
        let first = log.partition_point(|&name| name <= from).saturating_sub(1);
        for number in first..log.len() {
            let (name, later) = (log[number], &log[number + 1..]);
            if self.is_stopped {
                break;
            }
            if self.segment(name, number == 0, later.first().copied())?.is_break() {
                for &name in later {
                    self.find(TornTail, &folder.segment(name), 0, "it follows the torn tail");
                }
                break;
            }
        }
        Ok(())
    }

    fn foreign_state(&mut self) {
        let fault = "it or the snapshot was made from another log";
        self.find(Damage, &self.of.folder.checkpoint(), 0, fault);
    }

    fn open(&self, name: FileName) -> Result<Arc<dyn File>> {
        let path = self.of.folder.file(name);
        self.of.folder.fs.open(&path).during("open", &path)
    }

    fn header(&self, name: FileName, first: Sequence) -> Result<SegmentHeader> {
        let path = self.of.folder.file(name);
        let header = SegmentHeader::read(&*self.open(name)?, &path)?;
        if header.start.next != first || self.store_id.is_some_and(|id| id != header.store_id) {
            return Err(StoreError::damaged(&path, 0, "the file belongs elsewhere"));
        }
        Ok(header)
    }

    fn kept_file(&mut self, listing: &Listing) -> Result<()> {
        let Listing { name, start, end, bytes, .. } = *listing;
        let path = self.of.folder.file(name);
        if bytes == 0 {
            self.find(
                Rebuildable,
                &path,
                0,
                "its messages are still to be fetched from the master",
            );
            return Ok(());
        }
        let store_id = match self.header(name, start.next) {
            Ok(header) => header.store_id,
            Err(error) => return self.fail(Damage, error),
        };
        match self.scan(name, Some(start), start.next, Some(end.next), true)? {
            Ok(tip) if tip.is_none_or(|tip| tip == end) => {}
            Ok(_) => self.find(Damage, &path, 0, "it holds other records than the snapshot lists"),
            Err(broken) => self.find(Damage, &path, broken.position, broken.hiding()),
        }
        self.index(name, Coverage { store_id, start, end })
    }

    /// Breaks if the log is torn in this segment.
    fn segment(
        &mut self,
        first: Sequence,
        is_oldest: bool,
        next: Option<Sequence>,
    ) -> Result<ControlFlow<()>> {
        let Inspection { folder, anchors, .. } = self.of;
        let (name, path) = (FileName::Log(first), folder.segment(first));
        let header = match self.header(name, first) {
            Ok(header) => Some(header),
            Err(error @ StoreError::Damaged { .. })
                if !is_oldest && anchors.is_torn(first, false) =>
            {
                return self.fail(TornTail, error).map(ControlFlow::Break);
            }
            Err(error) => self.fail(Damage, error).map(|()| None)?,
        };
        let following = next.and_then(|next| self.header(FileName::Log(next), next).ok());
        match self.scan(name, header.map(|header| header.start), first, next, false)? {
            Ok(tip) => {
                if let Some((tip, following)) = tip.zip(following)
                    && tip != following.start
                {
                    let fault = "it does not follow the segment before it";
                    self.find(Damage, &folder.segment(following.start.next), 0, fault);
                }
            }
            Err(broken) if anchors.is_torn(broken.at, broken.is_blank && next.is_none()) => {
                if !broken.is_blank || next.is_some() {
                    self.find(TornTail, &path, broken.position, broken.fault);
                }
                return Ok(ControlFlow::Break(()));
            }
            Err(broken) => self.damaged_end(first, broken, next, following),
        }
        if let Some((SegmentHeader { store_id, start, .. }, following)) = header.zip(following)
            && following.previous == first
        {
            self.index(name, Coverage { store_id, start, end: following.start })?;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn damaged_end(
        &mut self,
        first: Sequence,
        broken: Break,
        next: Option<Sequence>,
        following: Option<SegmentHeader>,
    ) {
        let (folder, at) = (&self.of.folder, broken.at);
        let path = folder.segment(first);
        let missing = following.filter(|following| following.previous != first);
        if !broken.is_blank {
            self.find(Damage, &path, broken.position, broken.hiding());
        } else if missing.is_none() {
            let end = next.unwrap_or(self.of.anchors.synced());
            let mut fault = format!("its records end at sequence number {at}, and not at {end}");
            if next.is_none() && at != first {
                let successor = folder.segment(at);
                let successor = successor.file_name().unwrap_or_default().display();
                fault += &format!("; it is cut short, or {successor} is missing");
            }
            self.find(Damage, &path, broken.position, fault);
        }
        if let Some(SegmentHeader { previous, .. }) = missing {
            // Of several in a row, only the first and the last are named by a neighbour.
            if broken.is_blank && at < previous {
                let fault = format!("{MISSING}, with any others before sequence number {previous}");
                self.find(Damage, &folder.segment(at), 0, fault);
            }
            self.find(Damage, &folder.segment(previous), 0, MISSING);
        }
    }

    /// Shows a file's records up to `end`, stepping over those whose messages alone are damaged.
    /// Returns the tip that it has reached, if it knows one and was not stopped.
    fn scan(
        &mut self,
        name: FileName,
        mut tip: Option<Tip>,
        mut at: Sequence,
        end: Option<Sequence>,
        is_kept: bool,
    ) -> Result<Result<Option<Tip>, Break>> {
        let (anchors, path, file) =
            (&self.of.anchors, &self.of.folder.file(name), self.open(name)?);
        let scanner = match tip {
            Some(start) => Scanner::from_start(&*file, path.clone(), start),
            None => Scanner::at(&*file, path.clone(), SegmentHeader::BYTES, 1 << 20),
        };
        let mut scanner = scanner.with_gaps(matches!(name, FileName::Kept(_)));
        let (mut damaged, mut first_unnamed) = (0, 0);
        let outcome = loop {
            if self.is_stopped || end.is_some_and(|end| at >= end) {
                break Ok(tip.filter(|_| !self.is_stopped));
            }
            let position = scanner.position();
            let record = match scanner.next_record() {
                Ok(record) => {
                    self.show(Seen::Record { path, position, is_kept, record: &record });
                    record
                }
                Err(error) => {
                    let (_, _, fault) = explain(error)?;
                    let may_be_torn = !is_kept && anchors.is_torn(at, false);
                    let skipped = if may_be_torn { None } else { scanner.skip_messages() };
                    let Some((header, _)) = skipped else {
                        let is_blank = scanner.rest_is_blank().unwrap_or(false);
                        break Err(Break { at, position, fault, is_blank });
                    };
                    damaged += 1;
                    if damaged <= NAMED_PER_FILE {
                        let fault = format!("{fault}, at sequence number {}", header.sequence());
                        self.find(Damage, path, position, fault);
                    } else if damaged == NAMED_PER_FILE + 1 {
                        first_unnamed = position;
                    }
                    header
                }
            };
            (tip, at) = (Some(record.tip()), record.tip().next);
            let saved = anchors.base.as_ref().filter(|base| Some(base.store_id) == self.store_id);
            if !is_kept && saved.is_some_and(|base| base.tip.next == at && Some(base.tip) != tip) {
                self.foreign_state();
            }
        };
        if damaged > NAMED_PER_FILE {
            let fault =
                format!("{} more records are damaged from here on", damaged - NAMED_PER_FILE);
            self.find(Damage, path, first_unnamed, fault);
        }
        Ok(outcome)
    }
}

impl Break {
    fn hiding(&self) -> String {
        format!("{}, so the file is unreadable from sequence number {} on", self.fault, self.at)
    }
}

/// The file, the offset and the fault. An error that says nothing about the file is passed on.
fn explain(error: StoreError) -> Result<(std::path::PathBuf, u64, String)> {
    let is_out_of_files = error.is_out_of_files();
    match error {
        StoreError::Damaged { path, position, fault } => Ok((path, position, fault)),
        StoreError::Io { path, cause, .. } if cause.kind() == ErrorKind::NotFound => {
            Ok((path, 0, MISSING.into()))
        }
        StoreError::Io { path, cause, .. }
            if cause.kind() != ErrorKind::PermissionDenied && !is_out_of_files =>
        {
            Ok((path, 0, format!("it cannot be read: {cause}")))
        }
        error => Err(error),
    }
}
