//! One member of a group: the task that runs its subscriptions, and later closes them.

use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::sync::{Arc, OnceLock};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::following;
use super::inbox::Inbox;
use super::settler::Settler;
use super::subscription::{Grounds, Subscription};
use crate::client::Core;
use crate::cluster::Route;
use crate::context::OnDrop;
use crate::outcome::Outcome;
use crate::{AckMode, Error, Event, RefusalCode, Sharing, StoredMessage};

/// Who it is, and what it asks of each set for each topic.
pub(super) struct Terms {
    /// A temporary consumer has a stand-in, for metrics and traces.
    pub group: Arc<str>,
    /// The group's id, if the member takes whatever topics that group has.
    pub follows: Option<u64>,
    pub sharing: Sharing,
    pub name: Arc<str>,
    /// Whether the user chose the name, so that another consumer may have it too.
    pub is_named: bool,
    pub is_listener: bool,
    pub ack_mode: AckMode,
    pub messages: u32,
    pub bytes: u64,
}

/// A topic that a member is to take up.
pub(super) type Topic = (Arc<Route>, Grounds);

pub(super) struct Member {
    pub core: Arc<Core>,
    pub terms: Terms,
    /// Tells a broker which of two members of one name is the later.
    pub joined_us: u64,
    pub inbox: Arc<Inbox>,
    /// By topic.
    pub subscriptions: Mutex<BTreeMap<Arc<str>, Arc<Subscription>>>,
    /// One for each topic and set.
    pub settlers: Mutex<Vec<Arc<Settler>>>,
    /// Tells the subscriptions to close.
    pub close: CancellationToken,
    /// What ended the member, if it did not end by being closed.
    pub failure: OnceLock<Error>,
    closed: Arc<Outcome<Result<(), Error>>>,
}

impl Member {
    /// Returns the member at once, and a future that waits until it is attached for those topics.
    pub fn spawn(
        core: &Arc<Core>,
        terms: Terms,
        topics: Vec<Topic>,
        close: CancellationToken,
        deadline: Instant,
    ) -> (Arc<Self>, impl Future<Output = Result<(), Error>> + use<>) {
        let (inbox, subscriptions, settlers, failure) = Default::default();
        let (core, joined_us, closed) = (core.clone(), core.context.wall_micros(), Outcome::new());
        let member = Arc::new(Self {
            core,
            terms,
            joined_us,
            inbox,
            subscriptions,
            settlers,
            close,
            failure,
            closed,
        });
        let first: Vec<_> = topics.into_iter().map(|topic| member.take_up(topic)).collect();
        let (for_task, for_stop, to_run) = (member.clone(), member.clone(), first.clone());
        let stop = OnDrop(move || {
            for_stop.inbox.end(None);
            for_stop.closed.set(Err(Error::Closed));
        });
        let task = async move {
            let _stop = stop;
            let result = for_task.run(to_run).await;
            if let Err(error) = &result {
                for_task.core.report_to_shutdown(error);
            }
            for_task.closed.set(result);
        };
        member.core.context.spawn(member.core.consuming.track_future(task));
        (member.clone(), async move {
            for subscription in first {
                let attached = subscription.until_attached(&member, 0, deadline).await;
                if member.terms.follows.is_none() || subscription.loss.get().is_none() {
                    attached?;
                }
            }
            Ok(())
        })
    }

    /// The span in which `messages` are handled.
    pub fn span<'a>(
        &self,
        messages: impl ExactSizeIterator<Item = &'a StoredMessage> + Clone,
    ) -> tracing::Span {
        self.core.tracing.span("process", &self.terms.group, messages)
    }

    pub fn topics(&self) -> Vec<String> {
        self.subscriptions.lock().keys().map(ToString::to_string).collect()
    }

    /// Ends a subscription. The member ends with it, unless the topic is merely gone and there are
    /// others, or may be.
    pub fn lose(&self, subscription: &Subscription, error: Error) {
        let (topic, code) = (&subscription.route.topic, error.refusal_code());
        if subscription.close.is_cancelled() {
            return;
        }
        if code == Some(RefusalCode::UnknownTopic) {
            self.core.routes.doubt(topic);
        }
        // A group that was deleted is unknown for each of its topics in turn.
        let is_gone = matches!(code, Some(RefusalCode::UnknownTopic | RefusalCode::UnknownGroup));
        let is_needed = self.terms.follows.is_none() && self.subscriptions.lock().len() == 1;
        if !is_gone || is_needed {
            return self.fail(error);
        }
        self.subscriptions.lock().remove(topic);
        tracing::info!(topic = &**topic, "a consumer goes on without a topic: {error}");
        let (member, topic, cause) = (self.terms.name.clone(), topic.clone(), error.to_string());
        _ = subscription.loss.set(error);
        subscription.close.cancel();
        _ = self.core.context.events.send(Event::TopicGone { member, topic, cause });
    }

    /// Waits until the member has closed, and tells whether its acks were confirmed.
    pub async fn closed(&self) -> Result<(), Error> {
        let mut closed = self.closed.watch();
        poll_fn(|cx| closed.poll(cx).map(Clone::clone)).await
    }

    /// Ends the member, with `error` as the last item of its stream.
    fn fail(&self, error: Error) {
        self.inbox.end(Some(error.clone()));
        _ = self.failure.set(error);
        self.close.cancel();
    }

    fn take_up(&self, (route, grounds): Topic) -> Arc<Subscription> {
        let subscription = Subscription::new(self, route, grounds);
        self.subscriptions.lock().insert(subscription.route.topic.clone(), subscription.clone());
        subscription
    }

    async fn new_topics(&self) -> Result<Vec<Topic>, Error> {
        let Some(group_id) = self.terms.follows else { return pending().await };
        following::new_topics(self, group_id).await
    }

    async fn run(self: &Arc<Self>, first: Vec<Arc<Subscription>>) -> Result<(), Error> {
        let mut running = FuturesUnordered::from_iter(first.into_iter().map(|it| it.run(self)));
        let (mut news, mut result) = (Box::pin(self.new_topics()), Ok(()));
        loop {
            tokio::select! {
                biased;
                () = self.close.cancelled() => break,
                Some(closed) = running.next() => result = result.and(closed),
                topics = &mut news => match topics {
                    Ok(topics) => {
                        running.extend(topics.into_iter().map(|it| self.take_up(it).run(self)));
                        news.set(self.new_topics());
                    }
                    Err(error) => self.fail(error),
                },
            }
        }
        self.inbox.end(None);
        while let Some(closed) = running.next().await {
            result = result.and(closed);
        }
        result
    }
}
