//! Managing and inspecting a cluster: [`Admin`], and what its calls return.

mod cluster;
mod groups;
mod lag;
mod lookup;
mod members;
mod topics;

use std::sync::Arc;

use apogeemq_protocol::wire::request;
use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

pub use cluster::{BrokerInfo, ClusterInfo, LogPosition, NameserverInfo, SetInfo};
pub use groups::GroupInfo;
pub use lag::{Lag, QueueLag};
pub use lookup::Found;
pub use topics::{QueueInfo, TopicDetails, TopicInfo, TopicShare};

use crate::cluster::{Nameservers, Route};
use crate::link::{FromReply, Link};
use crate::{Client, Error, Server};

/// Manages topics and groups, reports lag and the cluster's members, and looks messages up.
///
/// A change whose call fails with a [transient](Error::is_transient) error, or whose future is
/// dropped, may still take effect.
///
/// ```no_run
/// # use apogeemq_client::{Client, Error};
/// # async fn run(client: Client) -> Result<(), Error> {
/// let admin = client.admin();
/// admin.create_topic("orders", 16, &[]).await?;
/// match admin.lag(Some("billing"), None).await?.total() {
///     Some(total) => println!("{total} messages to go"),
///     None => println!("a broker set is out of reach"),
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
}

/// A broker set that could not be asked, so that a result lacks its part.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unreachable {
    /// The name of the set.
    pub broker: String,
    /// Why.
    pub cause: Error,
}

/// A set to ask, with the link to its master if it has one.
type Target = (Arc<str>, Option<Arc<Link>>);

/// What some sets answered, and which others did not.
type Survey<T> = (Vec<(Arc<str>, T)>, Vec<Unreachable>);

impl Admin {
    pub(crate) fn new(client: Client) -> Self {
        Self { client }
    }

    fn nameservers(&self) -> &Nameservers {
        &self.client.core.routes.nameservers
    }

    fn deadline(&self) -> Instant {
        self.client.core.context.deadline()
    }

    /// Asks each set that holds queues of `route`.
    async fn survey_route<T: FromReply>(
        &self,
        route: &Route,
        request: request::Kind,
        deadline: Instant,
    ) -> Result<Survey<T>, Error> {
        let targets =
            route.shares.iter().map(|s| (s.set.clone(), s.has_master.then(|| s.link.clone())));
        self.survey(targets.collect(), route.version, request, deadline).await
    }

    /// Asks sets side by side. One that is plainly down is not waited for.
    async fn survey<T: FromReply>(
        &self,
        targets: Vec<Target>,
        catalog_version: u64,
        request: request::Kind,
        deadline: Instant,
    ) -> Result<Survey<T>, Error> {
        let ask = async |(set, link): &Target| {
            let Some(link) = link else {
                let server = Server::Broker(set.clone());
                return Err(Error::CannotConnect { server, attempts: Vec::new() });
            };
            let reachable = timeout_at(deadline, link.reachable()).await;
            reachable.map_err(|_| link.context.timed_out(link.obstacle()))??;
            link.call(None, catalog_version, request.clone(), deadline).await
        };
        let mut asked = Vec::new();
        for target in &targets {
            asked.push(ask(target));
        }
        let results = join_all(asked).await;
        let (mut answers, mut unreachable) = (Vec::new(), Vec::new());
        for ((set, _), result) in targets.iter().zip(results) {
            match result {
                Ok(answer) => answers.push((set.clone(), answer)),
                Err(cause) if cause.is_transient() => {
                    unreachable.push(Unreachable { broker: set.to_string(), cause });
                }
                Err(error) => return Err(error),
            }
        }
        Ok((answers, unreachable))
    }
}
