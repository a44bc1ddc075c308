//! Hearing of routes from every nameserver, and of nameservers that join.
//!
//! Requests go to one nameserver. But that one may be frozen or cut off from its quorum, often by
//! the very fault that takes a master, and then it cannot say that it knows nothing. So each of the
//! others pushes routes too, and the newest wins.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::wire::{self, request, response};
use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};
use tokio::time::{sleep, timeout};

use super::Routes;
use super::routes::CONCURRENT_REFRESHES;
use crate::backoff::Backoff;
use crate::link::{OwnLink, ROUTE_SINK, Reply, Session};
use crate::{Error, Server};

/// How often the list of nameservers is asked for.
const ROLL_CALL: Duration = Duration::from_secs(5);

impl Routes {
    /// Runs for as long as the client does.
    pub(super) async fn keep_lookouts(self: &Arc<Self>) {
        // A client that uses no route needs none of this.
        _ = self.new_topics.subscribe().wait_for(|count| *count > 0).await;
        join(self.call_the_roll(), self.post_lookouts()).await;
    }

    async fn call_the_roll(&self) {
        let link = &self.nameservers.link;
        loop {
            let session = link.connected().await;
            let get = request::Kind::GetCluster(wire::GetCluster {});
            if let Ok(cluster) = link.call(Some(session), 0, get, link.context.deadline()).await {
                self.nameservers.learn_members(&cluster);
            }
            _ = timeout(ROLL_CALL, link.ended(session)).await;
        }
    }

    async fn post_lookouts(self: &Arc<Self>) {
        let main = &self.nameservers.link;
        let mut addresses = main.watch_addresses();
        loop {
            let (all, taken) = (addresses.borrow_and_update().clone(), main.last_address());
            let others = all.iter().filter(|&address| Some(address) != taken.as_ref());
            let lookouts = join(join_all(others.map(|at| self.look_out(at))), pending::<()>());
            let main_has_moved = async {
                let mut session = main.connected().await;
                while main.last_address() == taken {
                    main.ended(session).await;
                    session = main.connected().await;
                }
            };
            tokio::select! {
                biased;
                _ = addresses.wait_for(|now| *now != all) => {}
                () = main_has_moved => {}
                _ = lookouts => {}
            }
        }
    }

    async fn look_out(self: &Arc<Self>, address: &str) {
        let context = &self.nameservers.link.context;
        let link = OwnLink::spawn(context, Server::Nameserver, vec![address.into()]);
        let routes = self.clone();
        let sink = move |push: Reply| match push.kind {
            response::Kind::Route(route) => routes.install_if_newer(route),
            _ => routes.take(push),
        };
        link.add_sink(ROUTE_SINK, Arc::new(sink));
        loop {
            let session = link.connected().await;
            tokio::select! {
                biased;
                () = link.ended(session) => {}
                () = self.order_pushes(&link, session) => {}
            }
        }
    }

    /// Asks once on `session` for each route in use, now and later.
    async fn order_pushes(&self, link: &OwnLink, session: Session) {
        let (mut ordered, mut new_topics) = (BTreeMap::new(), self.new_topics.subscribe());
        let mut backoff = Backoff::new(&link.context);
        let order = |(topic, id): (String, u64)| async move {
            let get =
                request::Kind::GetRoute(wire::GetRoute { topic: topic.clone(), create: false });
            let (version, deadline) = (self.nameservers.version(), link.context.deadline());
            let answer = link.call(Some(session), version, get, deadline).await;
            let answer = answer.map(|route| self.install_if_newer(route));
            (!answer.as_ref().is_err_and(Error::is_transient)).then_some((topic, id))
        };
        loop {
            let mut wanted = self.topic_ids();
            ordered.retain(|topic, id| wanted.get(topic) == Some(id));
            wanted.retain(|topic, _| !ordered.contains_key(topic));
            let answers = stream::iter(wanted).map(order).buffer_unordered(CONCURRENT_REFRESHES);
            let answers: Vec<_> = answers.collect().await;
            let is_complete = answers.iter().all(Option::is_some);
            ordered.extend(answers.into_iter().flatten());
            if is_complete {
                _ = new_topics.changed().await;
            } else {
                sleep(backoff.pause()).await;
            }
        }
    }
}
