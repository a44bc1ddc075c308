//! Telling a cursor into a deleted topic from one into the topic that has its name now.
//!
//! Clients know topics only by name, and keep their cursors when one is deleted and created again.
//! Believed, such a cursor would skip the first messages of the new topic.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use apogeemq_protocol::TopicId;
use parking_lot::Mutex;

const MAX_BOOKMARKS: usize = 65_536;

/// The topic that each cursor of one connection is into.
#[derive(Default)]
pub(super) struct Bookmarks(Mutex<HashMap<Cursor, TopicId>>);

/// A hash of the names and the queue's number, so that a pull allocates nothing for it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Cursor(u64);

impl Cursor {
    pub fn of(group: &str, topic: &str, queue: u32) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one((group, topic, queue)))
    }
}

impl Bookmarks {
    /// Whether it is into an earlier topic of the name that `topic` has.
    pub fn is_void(&self, cursor: Cursor, topic: TopicId) -> bool {
        self.0.lock().get(&cursor).is_some_and(|marked| *marked != topic)
    }

    pub fn set(&self, cursor: Cursor, topic: TopicId) {
        let mut marks = self.0.lock();
        if marks.len() < MAX_BOOKMARKS || marks.contains_key(&cursor) {
            marks.insert(cursor, topic);
        }
    }

    pub fn forget(&self, cursor: Cursor) {
        self.0.lock().remove(&cursor);
    }
}
