//! One member of a group: the task that attaches it to each set, and later closes it.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::attachment;
use super::inbox::Inbox;
use super::settler::Settler;
use crate::client::Core;
use crate::cluster::Route;
use crate::context::OnDrop;
use crate::meter::ConsumerMeter;
use crate::outcome::Outcome;
use crate::{Error, RefusalCode, Sharing, Start, StoredMessage};

/// Who it is, and what it asks of each set.
pub(super) struct Terms {
    pub group: Arc<str>,
    pub group_id: u64,
    pub filter_version: u64,
    pub sharing: Sharing,
    pub name: String,
    /// Whether the user chose the name, so that another consumer may have it too.
    pub is_named: bool,
    pub start: Start,
    pub messages: u32,
    pub bytes: u64,
}

pub(super) struct Member {
    pub core: Arc<Core>,
    /// The route that the subscription came with.
    pub route: Arc<Route>,
    pub terms: Terms,
    pub inbox: Arc<Inbox>,
    /// One for each set.
    pub settlers: Mutex<Vec<Arc<Settler>>>,
    /// Tells the attachments to close.
    pub close: CancellationToken,
    pub progress: watch::Sender<Progress>,
    pub meter: Arc<ConsumerMeter>,
    closed: Arc<Outcome<Result<(), Error>>>,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The sets that have answered OpenConsumer at least once.
    pub attached: BTreeSet<Arc<str>>,
    /// What ended the member, if it did not end by being closed.
    failure: Option<Error>,
}

impl Member {
    pub fn spawn(
        core: &Arc<Core>,
        route: Arc<Route>,
        terms: Terms,
        close: CancellationToken,
    ) -> Arc<Self> {
        let (inbox, settlers, progress) = Default::default();
        let (core, closed) = (core.clone(), Outcome::new());
        let meter = Arc::new(ConsumerMeter::new(&terms.group, &route.topic));
        let member =
            Arc::new(Self { core, route, terms, inbox, settlers, close, progress, meter, closed });
        let (for_task, for_stop) = (member.clone(), member.clone());
        let stop = OnDrop(move || {
            for_stop.inbox.end(None);
            for_stop.closed.set(Err(Error::Closed));
        });
        let task = async move {
            let _stop = stop;
            let result = for_task.run().await;
            if let Err(error) = &result {
                for_task.core.report_to_shutdown(error);
            }
            for_task.closed.set(result);
        };
        member.core.context.spawn(member.core.consuming.track_future(task));
        member
    }

    /// The span in which `messages` are handled.
    pub fn span<'a>(
        &self,
        messages: impl ExactSizeIterator<Item = &'a StoredMessage> + Clone,
    ) -> tracing::Span {
        self.core.tracing.span("process", &self.terms.group, messages)
    }

    /// Ends the member, with `error` as the last item of its stream.
    pub fn fail(&self, error: Error) {
        if error.refusal_code() == Some(RefusalCode::UnknownTopic) {
            self.core.routes.doubt(&self.route.topic);
        }
        self.inbox.end(Some(error.clone()));
        self.progress.send_modify(|progress| _ = progress.failure.get_or_insert(error));
        self.close.cancel();
    }

    /// Waits until every set that has a live master has attached the member.
    pub async fn until_attached(&self, deadline: Instant) -> Result<(), Error> {
        let mut route = self.core.routes.watch(&self.route.topic);
        let mut progress = self.progress.subscribe();
        loop {
            let current = route.borrow_and_update().route.clone();
            let shares = &current.as_ref().unwrap_or(&self.route).shares;
            let missing = {
                let progress = progress.borrow_and_update();
                progress.failure.clone().map_or(Ok(()), Err)?;
                shares.iter().find(|s| s.has_master && !progress.attached.contains(&s.set))
            };
            let Some(missing) = missing else { return Ok(()) };
            tokio::select! {
                biased;
                _ = progress.changed() => {}
                _ = route.changed() => {}
                () = self.core.closing.cancelled() => return Err(Error::Closed),
                () = sleep_until(deadline) => {
                    return Err(self.core.context.timed_out(missing.link.obstacle()));
                }
            }
        }
    }

    /// Waits until the member has closed, and tells whether its acks were confirmed.
    pub async fn closed(&self) -> Result<(), Error> {
        let mut closed = self.closed.watch();
        poll_fn(|cx| closed.poll(cx).map(Clone::clone)).await
    }

    async fn run(self: &Arc<Self>) -> Result<(), Error> {
        let mut route = self.core.routes.watch(&self.route.topic);
        let (mut sets, mut attachments) = (BTreeSet::new(), FuturesUnordered::new());
        let mut result = Ok(());
        while !self.close.is_cancelled() {
            let current = route.borrow_and_update().route.clone();
            let Some(current) = current.filter(|now| now.topic_id == self.route.topic_id) else {
                self.fail(Error::topic_deleted(&self.route.topic));
                break;
            };
            for share in current.shares.iter().filter(|share| sets.insert(share.set.clone())) {
                attachments.push(attachment::maintain(self, share.clone(), current.clone()));
            }
            tokio::select! {
                biased;
                () = self.close.cancelled() => {}
                _ = route.changed() => {}
                Some(closed) = attachments.next() => result = result.and(closed),
            }
        }
        self.inbox.end(None);
        while let Some(closed) = attachments.next().await {
            result = result.and(closed);
        }
        result
    }
}
