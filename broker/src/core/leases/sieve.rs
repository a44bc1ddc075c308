//! The tests that a feed's messages must pass when they are read.

use apogeemq_protocol::batch::Entry;
use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::retries::RETRY_QUEUE;
use apogeemq_protocol::routing::Router;

use crate::core::{Cause, Refused};
use crate::state::{Subscription, stored};

/// A subscription's filter and bindings, as the state has them and parsed.
#[derive(Debug, Default)]
pub(super) struct Sieve {
    pub stated: stored::Filter,
    filter: Filter,
    bindings: Option<(stored::Bindings, Router<()>)>,
}

/// Those that apply to some messages.
#[derive(Clone, Copy)]
pub(super) struct Tests<'a> {
    filter: &'a Filter,
    router: Option<&'a Router<()>>,
    /// With an entry's size, this bounds what testing it takes.
    pub weight: usize,
}

impl Sieve {
    pub fn follow(&mut self, logged: &Subscription) -> Result<(), Refused> {
        if logged.filter != self.stated {
            let parsed = Filter::parse(&logged.filter.tags, &logged.filter.selector);
            self.filter = parsed.map_err(|error| Cause::Invalid.because(error))?;
            self.stated = logged.filter.clone();
        }
        if logged.bindings.as_ref() != self.bindings.as_ref().map(|(stated, _)| stated) {
            self.bindings = logged.bindings.clone().map(|stated| {
                let router = stated.router();
                (stated, router)
            });
        }
        Ok(())
    }

    pub fn is_bound(&self) -> bool {
        self.bindings.is_some()
    }

    /// `None` if every message passes, of the queue that consumers call `number`.
    pub fn tests(&self, number: u32, were_routed: bool) -> Option<Tests<'_>> {
        let bindings = self.bindings.as_ref().filter(|_| !were_routed);
        let text = self.stated.tags.len() + self.stated.selector.len();
        let weight = 64 + text + bindings.map_or(0, |(stated, _)| stated.each.len());
        // A retry has passed them before.
        let applies = number != RETRY_QUEUE && (bindings.is_some() || !self.filter.takes_all());
        applies.then(|| Tests { filter: &self.filter, router: bindings.map(|it| &it.1), weight })
    }
}

impl Tests<'_> {
    pub fn pass(&self, entry: &Entry<'_>) -> bool {
        self.filter.matches(entry) && self.router.is_none_or(|router| router.matches(entry))
    }
}
