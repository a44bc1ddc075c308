//! Managing and inspecting a cluster: [`Admin`], and what its calls return.

mod backup;
mod bindings;
mod cluster;
mod dead;
mod deaths;
mod groups;
mod health;
mod import;
mod lag;
mod listing;
mod lookup;
mod members;
mod page;
mod probe;
mod purge;
mod reset;
mod retirement;
mod settings;
mod site;
mod timers;
mod topic_settings;
mod topics;
mod trace;
mod transactions;
mod undecided;
mod users;

use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::wire::request;
use tokio::time::{Instant, sleep_until};

#[doc(hidden)]
pub use backup::{BackupPoint, LogTip, Metadata, SetReader};
pub use cluster::{BrokerInfo, ClusterInfo, LogPosition, NameserverInfo, SetInfo};
pub use dead::Letters;
pub use groups::{GroupInfo, Rollout, SubscriptionInfo};
pub use health::{BrokerHealth, Health, RecentSends, RefusalCount, SlaveHealth};
#[doc(hidden)]
pub use import::{Appender, Failed, FailureImporter, Importer};
pub use lag::{HeldMessage, Lag, MemberInfo, QueueLag, QueuePlace, StuckMessage, SubscriptionLag};
pub use listing::Listing;
pub use lookup::Found;
pub use probe::{PROBE_TOPIC, Probe};
pub use reset::QueueReset;
pub use retirement::{Drain, HoldingKind, Holdings, SetHolding};
pub use settings::{GroupOptions, GroupSettings};
pub use timers::Timers;
pub use topic_settings::{Routing, TopicOptions, TopicSettings};
pub use topics::{OrderKeys, QueueInfo, TopicDetails, TopicInfo, TopicShare};
pub use trace::{
    CopyState, Fate, GroupFate, ReplicaCopy, SilentBroker, Stage, Trace, TracedMessage,
};
pub use transactions::FoundTransactions;
pub use undecided::{TransactionInfo, TransactionState, Transactions, Undecided};
pub use users::{Right, UserInfo, UserLimits, UserOptions};

use crate::backoff::Backoff;
use crate::cluster::{Nameservers, Share};
use crate::link::FromReply;
use crate::{Client, Error, RefusalCode, Server};

/// Manages topics, groups, users, timers, dead letters and transactions, reports lag and the cluster's
/// members, and looks messages up.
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

/// How long a survey waits for a set that is between two masters.
const NEW_MASTER_PATIENCE: Duration = Duration::from_secs(3);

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

    /// Repeats `attempt` for a short while, as long as its result shows a change of master.
    async fn await_master<T, F: Future<Output = T>>(
        &self,
        deadline: Instant,
        attempt: impl Fn() -> F,
        is_worth_waiting: impl Fn(&T) -> bool,
    ) -> T {
        let mut result = attempt().await;
        let (since, mut backoff) = (Instant::now(), Backoff::new(&self.client.core.context));
        while is_worth_waiting(&result) {
            let again = Instant::now() + backoff.pause().min(Duration::from_millis(200));
            // An attempt that the deadline cuts short would say less than the last.
            if again + Duration::from_millis(500) >= deadline
                || again >= since + NEW_MASTER_PATIENCE
            {
                break;
            }
            sleep_until(again).await;
            result = attempt().await;
        }
        result
    }
}

fn unknown_group(name: &str) -> Error {
    Error::Refused {
        code: RefusalCode::UnknownGroup,
        reason: format!("there is no group {name:?}"),
    }
}

fn not_subscribed(group: &str, topic: &str) -> Error {
    let reason = format!("the group {group:?} does not subscribe to {topic:?}");
    Error::Refused { code: RefusalCode::UnknownGroup, reason }
}

fn is_not_master(error: &Error) -> bool {
    error.refusal_code() == Some(RefusalCode::NotMaster)
}

/// Asks once. A set that is plainly down is not waited for.
async fn ask_master<T: FromReply>(
    share: &Share,
    catalog_version: u64,
    request: &request::Kind,
    deadline: Instant,
) -> Result<T, Error> {
    if !share.roster.borrow().has_master {
        let server = Server::Broker(share.set.clone());
        return Err(Error::CannotConnect { server, attempts: Vec::new() });
    }
    share.link.call_if_up(catalog_version, request.clone(), deadline).await
}

/// Asks the master, and then each live slave. If none can answer, the error is the master's.
async fn ask_any_replica<T: FromReply>(
    share: &Share,
    catalog_version: u64,
    request: &request::Kind,
    deadline: Instant,
) -> Result<T, Error> {
    let error = match ask_master(share, catalog_version, request, deadline).await {
        Err(error) if error.is_transient() => error,
        result => return result,
    };
    let slaves = share.roster.borrow().slaves.clone();
    for slave in slaves {
        let link = share.link_to(&slave);
        if let Ok(answer) = link.call_if_up(catalog_version, request.clone(), deadline).await {
            return Ok(answer);
        }
    }
    Err(error)
}

/// Parts the sets that answered from those that may later. Any other failure is the survey's.
fn sort_out<T>(results: Vec<(Arc<str>, Result<T, Error>)>) -> Result<Survey<T>, Error> {
    let (mut answers, mut unreachable) = (Vec::new(), Vec::new());
    for (set, result) in results {
        match result {
            Ok(answer) => answers.push((set, answer)),
            Err(cause) if cause.is_transient() => {
                unreachable.push(Unreachable { broker: set.to_string(), cause });
            }
            Err(error) => return Err(error),
        }
    }
    Ok((answers, unreachable))
}
