//! Messages that are in no batch yet, sorted by the set that each must go to.

use std::collections::BTreeMap;

use crate::cluster::Route;

/// The index of a share, or `None` for messages that any will do for. With no route, that is all.
pub(super) type Bucket = Option<usize>;

/// Each message's number and key.
#[derive(Default)]
pub(super) struct Line(BTreeMap<(Bucket, u64), Option<u32>>);

/// The share and the queue of an order key with that checksum.
pub(super) fn locate(key: u32, route: &Route) -> (usize, u32) {
    route.locate(route.keys.index_of(key))
}

impl Line {
    pub fn insert(&mut self, number: u64, key: Option<u32>, route: Option<&Route>) {
        let bucket = key.zip(route).map(|(key, route)| locate(key, route).0);
        self.0.insert((bucket, number), key);
    }

    pub fn remove(&mut self, bucket: Bucket, number: u64) {
        self.0.remove(&(bucket, number));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The oldest message of `bucket`.
    pub fn first(&self, bucket: Bucket) -> Option<(u64, Option<u32>)> {
        let mut messages = self.0.range((bucket, 0)..=(bucket, u64::MAX));
        messages.next().map(|(&(_, number), &key)| (number, key))
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = (u64, Option<u32>)> + use<> {
        std::mem::take(&mut self.0).into_iter().map(|((_, number), key)| (number, key))
    }

    pub fn rearrange(&mut self, route: Option<&Route>) {
        self.take_all().for_each(|(number, key)| self.insert(number, key, route));
    }
}
