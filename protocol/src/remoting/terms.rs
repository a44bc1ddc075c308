//! A topic's queues on one set, as RocketMQ's routes and tools describe them.

use super::standard::Standard;
use crate::wire::TopicShare;

/// The bit of `perm` that lets consumers pull.
pub const READ: u32 = 4;
/// The bit that lets producers send.
pub const WRITE: u32 = 2;
/// The bit that marks a template for new topics.
pub const INHERIT: u32 = 1;

/// What RocketMQ's clients may do with a topic on one set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// All its queues.
    pub read_queues: u32,
    /// How many of them, from the first, producers use.
    pub write_queues: u32,
    /// [`READ`], [`WRITE`] and [`INHERIT`].
    pub permissions: u32,
}

impl Shape {
    /// Of a share in the catalog, whose topic may be a standard one.
    pub fn of(share: &TopicShare, standard: Option<Standard>) -> Self {
        let terms = share.stock_terms.as_ref();
        let closed = terms.map_or(0, |it| {
            READ * u32::from(it.no_reads || it.withdrawn)
                + WRITE * u32::from(it.no_writes || it.withdrawn)
        });
        let inherits =
            matches!(standard, Some(Standard::Template | Standard::OfCluster | Standard::OfSet));
        Self {
            read_queues: share.queues,
            write_queues: terms.and_then(|it| it.write_queues).unwrap_or(share.queues),
            permissions: (READ + WRITE - closed) | if inherits { INHERIT } else { 0 },
        }
    }
}
