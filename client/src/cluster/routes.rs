//! The routes of the topics in use, kept fresh by the nameserver's pushes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::wire::{self, request, response};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::{Masters, Nameservers, Route};
use crate::backoff::Backoff;
use crate::consumer::Mode;
use crate::context::{Context, OnDrop};
use crate::link::{ROUTE_SINK, Reply};
use crate::{Error, Filter, RefusalCode, Start};

pub(super) const CONCURRENT_REFRESHES: usize = 32;

/// What is known of a topic name.
#[derive(Default)]
pub(crate) struct Known {
    /// The catalog version at which this was true.
    version: u64,
    /// `None` if there is no such topic, or nobody has asked yet.
    pub route: Option<Arc<Route>>,
}

pub(crate) type RouteWatch = watch::Receiver<Known>;

pub(crate) struct Routes {
    pub nameservers: Nameservers,
    pub masters: Masters,
    topics: Mutex<BTreeMap<String, watch::Sender<Known>>>,
    /// The topics to ask about again.
    doubted: Mutex<BTreeSet<String>>,
    has_doubts: Notify,
    /// Rises whenever a name comes to lead to a topic, or to another than before.
    pub(super) new_topics: watch::Sender<u64>,
}

impl Routes {
    pub fn spawn(context: &Arc<Context>, addresses: Vec<String>) -> Arc<Self> {
        let routes = Arc::new(Self {
            nameservers: Nameservers::new(context, addresses),
            masters: Masters::new(context),
            topics: Mutex::default(),
            doubted: Mutex::default(),
            has_doubts: Notify::new(),
            new_topics: watch::Sender::new(0),
        });
        let (for_pushes, for_task) = (routes.clone(), routes.clone());
        routes.nameservers.link.add_sink(ROUTE_SINK, Arc::new(move |push| for_pushes.take(push)));
        context.spawn(async move {
            tokio::join!(biased; for_task.keep_fresh(), for_task.keep_lookouts());
        });
        routes
    }

    pub fn watch(&self, topic: &str) -> RouteWatch {
        self.topics.lock().entry(topic.into()).or_default().subscribe()
    }

    /// Has the route asked for again, because a broker contradicts it.
    pub fn doubt(&self, topic: &str) {
        self.doubted.lock().insert(topic.into());
        self.has_doubts.notify_one();
    }

    /// The route of an existing topic: from a nameserver if one is connected, or else as cached.
    pub async fn current(&self, topic: &str, deadline: Instant) -> Result<Arc<Route>, Error> {
        NameKind::Topic.check(topic)?;
        let Some(cached) = self.cached(topic) else {
            return self.fetch(topic, false, deadline).await;
        };
        let link = &self.nameservers.link;
        if link.is_down() {
            return Ok(cached);
        }
        tokio::select! {
            biased;
            route = self.fetch(topic, false, deadline) => route,
            () = async { link.ended(link.connected().await).await } => Ok(cached),
        }
    }

    /// The route as it was last pushed, or else as [`Self::fetch`] gives it.
    pub async fn cached_or_fetched(
        &self,
        topic: &str,
        create: bool,
        deadline: Instant,
    ) -> Result<Arc<Route>, Error> {
        match self.cached(topic) {
            Some(route) => Ok(route),
            None => self.fetch(topic, create, deadline).await,
        }
    }

    fn cached(&self, topic: &str) -> Option<Arc<Route>> {
        self.topics.lock().get(topic).and_then(|known| known.borrow().route.clone())
    }

    /// Asks for a route, which is pushed from then on.
    pub async fn fetch(
        &self,
        topic: &str,
        create: bool,
        deadline: Instant,
    ) -> Result<Arc<Route>, Error> {
        let _interest = self.interest(topic);
        let asked_at = self.nameservers.version();
        let request = request::Kind::GetRoute(wire::GetRoute { topic: topic.into(), create });
        match self.nameservers.ask(request, deadline).await {
            Ok(route) => self.install(route),
            Err(error) => {
                if error.refusal_code() == Some(RefusalCode::UnknownTopic) {
                    self.record(topic, Known { version: asked_at, route: None });
                }
                Err(error)
            }
        }
    }

    /// Subscribes a group to a topic, with `filter` or else whichever it has. Returns the answer,
    /// and a route that is pushed from then on.
    pub async fn subscribe(
        &self,
        group: &str,
        topic: &str,
        start: Start,
        filter: Option<&Filter>,
        mode: Mode,
        deadline: Instant,
    ) -> Result<(wire::Subscribed, Arc<Route>), Error> {
        NameKind::Group.check(group)?;
        NameKind::Topic.check(topic)?;
        let _interest = self.interest(topic);
        let start = match start {
            Start::First => wire::Start::First,
            Start::Last => wire::Start::Last,
        };
        let (any_filter, filter) = (filter.is_none(), filter.map(Filter::to_wire).transpose()?);
        let request = wire::Subscribe {
            group: group.into(),
            topic: topic.into(),
            start: start.into(),
            filter,
            any_filter,
            sharing: mode.sharing.map(|sharing| sharing.to_wire().into()),
            order: mode.order.map(|order| order.to_wire().into()),
            exclusive: mode.exclusive,
        };
        let mut answer: wire::Subscribed =
            self.nameservers.ask(request::Kind::Subscribe(request), deadline).await?;
        let route = self.install(answer.route.take().unwrap_or_default())?;
        Ok((answer, route))
    }

    /// Whether a route is cached under that name.
    pub fn knows(&self, topic: &str) -> bool {
        self.topics.lock().get(topic).is_some_and(|known| known.borrow().route.is_some())
    }

    /// Forgets the names that lead nowhere and that nobody watches.
    pub fn forget_unused(&self) {
        self.topics.lock().retain(|_, known| !is_unused(known));
    }

    /// Lists `topic` while a question about it is open, so that a reconnect right after the answer
    /// renews its pushes. A name that leads nowhere is forgotten again.
    fn interest(&self, topic: &str) -> impl Send {
        let mut watch = Some(self.watch(topic));
        OnDrop(move || {
            drop(watch.take());
            let mut topics = self.topics.lock();
            if topics.get(topic).is_some_and(is_unused) {
                topics.remove(topic);
            }
        })
    }

    /// The name and the id of each topic whose route is known.
    pub(super) fn topic_ids(&self) -> BTreeMap<String, u64> {
        let topics = self.topics.lock();
        let id = |known: &watch::Sender<Known>| known.borrow().route.as_ref().map(|r| r.topic_id);
        topics.iter().filter_map(|(name, known)| Some((name.clone(), id(known)?))).collect()
    }

    /// Takes a route that another nameserver may have brought already.
    pub(super) fn install_if_newer(&self, route: wire::Route) {
        let name = route.topic.as_ref().map_or("", |topic| &topic.name);
        let known = self.topics.lock().get(name).map(|known| known.borrow().version);
        if known.is_some_and(|version| route.catalog_version > version) {
            self.take(Reply { kind: response::Kind::Route(route), attachment: Default::default() });
        }
    }

    pub(super) fn take(&self, push: Reply) {
        match push.kind {
            response::Kind::Route(route) => {
                if let Err(error) = self.install(route) {
                    tracing::warn!("ignored a pushed route: {error}");
                }
            }
            response::Kind::RouteRemoved(removed) => {
                self.record(
                    &removed.topic,
                    Known { version: removed.catalog_version, route: None },
                );
            }
            _ => {}
        }
    }

    fn install(&self, route: wire::Route) -> Result<Arc<Route>, Error> {
        let route = Arc::new(Route::new(route, &self.masters)?);
        self.record(&route.topic, Known { version: route.version, route: Some(route.clone()) });
        Ok(route)
    }

    fn record(&self, topic: &str, news: Known) {
        self.nameservers.saw_version(news.version);
        let id = |known: &Known| known.route.as_ref().map(|route| route.topic_id);
        self.topics.lock().entry(topic.into()).or_default().send_if_modified(|known| {
            let is_current = news.version >= known.version;
            if is_current {
                if id(&news).is_some() && id(&news) != id(known) {
                    self.new_topics.send_modify(|count| *count += 1);
                }
                *known = news;
            }
            is_current
        });
    }

    /// Pushes end with their connection, so each new one is asked for every route.
    async fn keep_fresh(&self) {
        let link = &self.nameservers.link;
        let mut session = link.connected().await;
        loop {
            tokio::select! {
                biased;
                () = link.ended(session) => {}
                () = self.settle_doubts() => {}
            }
            session = link.connected().await;
            let topics: Vec<_> = self.topics.lock().keys().cloned().collect();
            self.doubted.lock().extend(topics);
        }
    }

    async fn settle_doubts(&self) {
        let context = &self.nameservers.link.context;
        let mut backoff = Backoff::new(context);
        loop {
            let topics = std::mem::take(&mut *self.doubted.lock());
            if topics.is_empty() {
                let since = Instant::now();
                self.has_doubts.notified().await;
                backoff.succeeded_for(since.elapsed());
                continue;
            }
            let refresh = |topic: String| async move {
                let fetched = self.fetch(&topic, false, context.deadline()).await;
                if fetched.is_err_and(|error| error.is_transient()) {
                    self.doubt(&topic);
                }
            };
            stream::iter(topics).for_each_concurrent(CONCURRENT_REFRESHES, refresh).await;
            sleep(backoff.pause()).await;
        }
    }
}

fn is_unused(known: &watch::Sender<Known>) -> bool {
    known.receiver_count() == 0 && known.borrow().route.is_none()
}
