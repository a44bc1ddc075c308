//! The list of kept files, which is part of a snapshot and of a checkpoint.
//!
//! ```text
//! manifest  revision:u64  files:u32  file…
//! file      number, or zero for a segment:u64  start:tip  end:tip  bytes:u64  earliest due:u64  latest due:u64
//! ```

use std::io;
use std::sync::Arc;

use apogeemq_protocol::{Sequence, Timestamp};
use bytes::{Buf, BufMut, Bytes};

use crate::error::{During, Result};
use crate::index::{ANY_DUE_TIME, DueSpan};
use crate::layout::{FileName, Folder};
use crate::record::Tip;
use crate::segment_state::{Extent, Segment};

const LISTING_BYTES: usize = 32 + 2 * Tip::BYTES;

#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    /// Grows with each snapshot.
    pub revision: u64,
    /// In the order of their sequence numbers, which do not overlap.
    pub files: Vec<Listing>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Listing {
    pub name: FileName,
    pub start: Tip,
    pub end: Tip,
    /// Zero if the file stands for messages that are still to be fetched.
    pub bytes: u64,
    /// Here too, so that the loss of a file does not stop timers that it cannot have held.
    pub due_span: DueSpan,
}

impl Manifest {
    /// That of a log which starts at `start` and lacks whatever is pinned before it.
    pub fn owing(start: Sequence) -> Self {
        let files = vec![Listing::owed(FileName::Kept(1), Sequence(0)..start)];
        Self { revision: 2, files }
    }

    pub fn of(revision: u64, kept: &[Arc<Segment>]) -> Self {
        let listing = |file: &Arc<Segment>| {
            let state = file.state.read();
            let Extent { end, bytes, .. } = state.extent;
            let due_span = state.known_due_span().unwrap_or(ANY_DUE_TIME);
            Listing { name: file.name, start: file.start, end, bytes, due_span }
        };
        Self { revision, files: kept.iter().map(listing).collect() }
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.revision);
        out.put_u32_le(self.files.len() as u32);
        for file in &self.files {
            out.put_u64_le(if let FileName::Kept(number) = file.name { number } else { 0 });
            file.start.put(out);
            file.end.put(out);
            let (earliest, latest) = file.due_span.unwrap_or_default();
            [file.bytes, earliest.0, latest.0].into_iter().for_each(|field| out.put_u64_le(field));
        }
    }

    pub fn take(bytes: &mut Bytes) -> Option<Self> {
        let (revision, count) = (bytes.try_get_u64_le().ok()?, bytes.try_get_u32_le().ok()?);
        let listing = |_| {
            (bytes.len() >= LISTING_BYTES).then(|| {
                let (number, start, end) = (bytes.get_u64_le(), Tip::take(bytes), Tip::take(bytes));
                let [size, earliest, latest] = std::array::from_fn(|_| bytes.get_u64_le());
                Listing {
                    name: if number == 0 {
                        FileName::Log(start.next)
                    } else {
                        FileName::Kept(number)
                    },
                    start,
                    end,
                    bytes: size,
                    due_span: (latest > 0).then_some((Timestamp(earliest), Timestamp(latest))),
                }
            })
        };
        Some(Self { revision, files: (0..count).map(listing).collect::<Option<_>>()? })
    }

    /// Looks for each file, but reads none. `indexes` are the index files that exist, in order.
    pub fn open(&self, folder: &Folder, indexes: &[FileName]) -> Result<Vec<Segment>> {
        let open = |listing: &Listing| {
            let path = folder.file(listing.name);
            let size = match folder.fs.open(&path).and_then(|file| file.size()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
                size => size.during("open", &path)?,
            };
            if size < listing.bytes {
                tracing::error!(file = ?path, "a file of pinned messages is missing or cut short");
            }
            let mut file = listing.to_segment();
            let state = file.state.get_mut();
            state.missing |= size < listing.bytes;
            state.indexed = indexes.binary_search(&listing.name).is_ok();
            Ok(file)
        };
        self.files.iter().map(open).collect()
    }
}

impl Listing {
    pub fn owed(name: FileName, range: std::ops::Range<Sequence>) -> Self {
        let [start, end] = [range.start, range.end].map(|next| Tip { next, ..Tip::default() });
        Self { name, start, end, bytes: 0, due_span: ANY_DUE_TIME }
    }

    pub fn to_segment(self) -> Segment {
        let extent = Extent { end: self.end, bytes: self.bytes, newest: Timestamp(0) };
        let mut file = Segment { name: self.name, ..Segment::settled(self.start, extent) };
        let state = file.state.get_mut();
        (state.due_span, state.missing) = (Some(self.due_span), self.bytes == 0);
        file
    }
}
