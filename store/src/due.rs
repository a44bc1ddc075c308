//! Reading delayed messages in the order in which they fall due.
//!
//! Each segment's index has its own in that order. A read merges those of the segments whose due
//! times reach into the span that is asked for, a few rows of each at a time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::batch::Batch;
use apogeemq_protocol::{QueueOffset, Timestamp, TopicId};

use crate::error::{During, Result, StoreError};
use crate::found::Found;
use crate::fs::Readable;
use crate::index::{DueKey, DueRun};
use crate::pins::Pins;
use crate::segment_state::Segment;
use crate::store::Store;

/// How many rows are taken from one segment's index at a time.
const ROWS_PER_STEP: usize = 128;

/// Which delayed messages to read.
#[derive(Clone, Debug)]
pub struct DueQuery {
    /// The first place that is wanted.
    pub from: DueKey,
    /// The last due time that is wanted.
    pub until: Timestamp,
    /// The only topic that is wanted, if not all are.
    pub topic: Option<TopicId>,
    /// The messages that are still pending.
    pub pins: Pins,
    /// A page has no more messages than this, but at least one.
    pub max_messages: usize,
    /// A page has no more bytes than this, but at least one message.
    pub max_bytes: usize,
}

impl DueQuery {
    /// The stretches of `run` that are wanted.
    fn stretches_of(&self, run: &DueRun) -> impl Iterator<Item = Range<u64>> {
        let (first, queue) = (run.first().max(self.from), run.end.queue);
        let wanted = self.topic.is_none_or(|topic| topic == queue.topic);
        wanted
            .then(|| self.pins.ranges(queue, first.offset.0..run.end.offset.0))
            .into_iter()
            .flatten()
    }
}

/// The answer to a [`DueQuery`].
#[derive(Debug)]
pub struct DuePage {
    /// Unbroken stretches of pinned messages, in due order. None keeps a larger buffer alive.
    pub runs: Vec<Found>,
    /// Where to go on. It is past the query's last time if nothing more is due by then.
    pub next: DueKey,
    /// The first place of a run that could not be read, and why. It ends the page, and `next` is
    /// just past it.
    pub unreadable: Option<(DueKey, StoreError)>,
}

/// How far the merge has got in one segment.
struct Cursor<'a> {
    segment: &'a Segment,
    /// Its place among the readable files.
    number: usize,
    file: Option<Arc<dyn Readable>>,
    /// Wanted runs that have been taken from the index.
    runs: VecDeque<DueRun>,
    /// Where the index goes on after them, if it may have more.
    rest: Option<DueKey>,
}

impl Cursor<'_> {
    /// No run that is still to come ends before this.
    fn key(&self) -> Option<DueKey> {
        self.runs.front().map(|run| run.end).or(self.rest)
    }
}

impl Store {
    /// The pinned messages that have a due time, in due order. Every one from `query.from` up to the
    /// page's `next` is in it, but for an unreadable run.
    pub fn read_due(&self, query: &DueQuery) -> Result<DuePage> {
        self.table.reading(|segments| {
            let mut cursors = Vec::new();
            for (number, segment) in segments.iter().enumerate() {
                if let Some((earliest, latest)) = self.table.due_span(segment)?
                    && earliest <= query.until
                    && latest >= query.from.time
                {
                    let rest = Some(query.from.max(DueKey { time: earliest, ..DueKey::default() }));
                    cursors.push(Cursor {
                        segment,
                        number,
                        file: None,
                        runs: VecDeque::new(),
                        rest,
                    });
                }
            }
            let page = self.merge(&mut cursors, query)?;
            // Only now, since it may be the merge that finds an index in need of rebuilding.
            for cursor in cursors {
                self.check_pinned_are_indexed(segments, cursor.number, &query.pins, query.topic)?;
            }
            match page.unreadable {
                // The run has only moved, and the read is made again.
                Some((_, error)) if self.table.has_replaced(segments) => Err(error),
                _ => Ok(page),
            }
        })
    }

    fn merge(&self, cursors: &mut [Cursor<'_>], query: &DueQuery) -> Result<DuePage> {
        let keys = cursors.iter().enumerate().map(|(number, cursor)| (cursor.key(), number));
        let mut order: BinaryHeap<_> = keys.map(Reverse).collect();

        let end = DueKey { time: query.until.plus(Duration::from_millis(1)), ..DueKey::default() };
        let mut page = DuePage { runs: Vec::new(), next: end.max(query.from), unreadable: None };
        let mut room = Room { messages: query.max_messages.max(1), bytes: query.max_bytes.max(1) };
        while let Some(Reverse((_, number))) = order.pop() {
            let cursor = &mut cursors[number];
            match cursor.runs.pop_front() {
                None => self.take_rows(cursor, query)?,
                Some(run) => {
                    if let Some(next) = self.add_run(cursor, &run, query, &mut room, &mut page) {
                        return Ok(DuePage { next, ..page });
                    }
                }
            }
            order.extend(cursor.key().map(|key| Reverse((Some(key), number))));
        }
        Ok(page)
    }

    fn take_rows(&self, cursor: &mut Cursor<'_>, query: &DueQuery) -> Result<()> {
        let Some(from) = cursor.rest else { return Ok(()) };
        let (segment, until) = (cursor.segment, query.until);
        let live = (segment.state.read().live.as_ref())
            .map(|live| live.index.due_runs(from, until, ROWS_PER_STEP));
        let runs = live.map_or_else(
            || self.table.ask_index(segment, |index| index.due_runs(from, until, ROWS_PER_STEP)),
            Ok,
        )?;
        cursor.rest = runs.get(ROWS_PER_STEP - 1).map(|last| last.end);
        cursor.runs.extend(runs.iter().filter(|run| query.stretches_of(run).next().is_some()));
        Ok(())
    }

    /// Adds what is wanted of `run`. If the page ends there, returns where the next begins.
    fn add_run(
        &self,
        cursor: &mut Cursor<'_>,
        run: &DueRun,
        query: &DueQuery,
        room: &mut Room,
        page: &mut DuePage,
    ) -> Option<DueKey> {
        let key_at = |offset| DueKey { offset: QueueOffset(offset), ..run.end };
        let mut stretches = query.stretches_of(run).peekable();
        let first = key_at(stretches.peek()?.start);
        if room.messages == 0 || room.bytes == 0 {
            return Some(first);
        }
        let whole = match self.read_due_run(cursor, run) {
            Ok(whole) => whole,
            Err(error) => {
                page.unreadable = Some((first, error));
                return Some(run.end);
            }
        };
        for stretch in whole.stretches(stretches) {
            let messages = room.messages.try_into().unwrap_or(u32::MAX);
            let fits = |part: &Found| page.runs.is_empty() || part.run.size() <= room.bytes;
            let Some(part) =
                stretch.slice(0, messages, room.bytes).filter(fits).filter(|_| messages > 0)
            else {
                return Some(key_at(stretch.offset.0));
            };
            room.messages -= part.run.count() as usize;
            room.bytes = room.bytes.saturating_sub(part.run.size());
            page.runs.push(part.detached());
            if part.end() < stretch.end() {
                return Some(key_at(part.end().0));
            }
        }
        None
    }

    fn read_due_run(&self, cursor: &mut Cursor<'_>, run: &DueRun) -> Result<Found> {
        let file = match &cursor.file {
            Some(file) => file,
            None => cursor.file.insert(self.table.bytes_of(cursor.segment)?),
        };
        let (path, position) = (|| self.table.path_of(cursor.segment), run.position.into());
        let bytes = file
            .read(position, run.bytes as usize)
            .or_else(|cause| Err(cause).during("read", &path()))?;
        let batch = Batch::parse([&run.batch_prefix[..], &bytes].concat().into())
            .map_err(|_| StoreError::damaged(&path(), position, "messages fail their checksum"))?;
        let Some(messages) = batch.runs().first().filter(|it| it.count() == run.count) else {
            let fault = "the messages are not those that were indexed";
            return Err(StoreError::damaged(&path(), position, fault));
        };
        Ok(Found {
            run: messages.clone(),
            queue: run.end.queue,
            offset: run.first().offset,
            sequence: run.sequence,
            epoch: run.epoch,
            time: run.stored,
            due: Some(run.end.time),
        })
    }
}

/// What a page can still take.
struct Room {
    messages: usize,
    bytes: usize,
}
