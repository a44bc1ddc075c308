//! A client of RocketMQ that only reads.

pub mod bodies;
mod connection;
mod scan;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use apogeemq_protocol::remoting::code::{admin, request, response};
use apogeemq_protocol::remoting::{Command, dialect};
use serde::de::DeserializeOwned;

pub use connection::Terms;
use connection::{Peer, refusal};
pub use scan::{Pulled, Scan};

use crate::failure::Failure;

/// Two requests that ApogeeMQ itself does not answer.
const ALL_POSITIONS: i32 = 43;
const DELAY_POSITIONS: i32 = 45;
/// Enough for a few hundred thousand topics or subscriptions on one broker.
const MAX_BODY_VALUES: usize = 8_000_000;

/// The cluster that is imported.
pub struct Source {
    pub cluster: String,
    /// By name.
    pub brokers: Vec<Broker>,
}

/// The master of one of its broker names.
pub struct Broker {
    pub name: String,
    peer: Peer,
}

/// By group and topic, the next offset to consume in each queue.
pub type Positions = BTreeMap<(String, String), BTreeMap<u32, u64>>;

impl Source {
    /// Asks the first of `nameservers` that answers.
    pub async fn find(
        nameservers: &str,
        cluster: Option<&str>,
        terms: Terms,
    ) -> Result<Self, Failure> {
        let (terms, mut faults) = (Rc::new(terms), Vec::new());
        for address in nameservers.split(',') {
            match Peer::new(address.into(), terms.clone())
                .ask_once(&Command::new(admin::CLUSTER))
                .await
            {
                Ok(answer) => {
                    let context = format!("cannot list the brokers of RocketMQ's {address}");
                    let clusters = body(&answer).map_err(|failure| failure.context(context))?;
                    return Self::choose(clusters, cluster, &terms);
                }
                Err(error) => faults.push(format!("{address}: {error}")),
            }
        }
        Err(Failure::new(format!("cannot reach RocketMQ: {}", faults.join("; ")))
            .hint("--from names RocketMQ's nameservers, and -n those of ApogeeMQ"))
    }

    fn choose(
        clusters: bodies::Clusters,
        wanted: Option<&str>,
        terms: &Rc<Terms>,
    ) -> Result<Self, Failure> {
        let table = clusters.broker_addr_table;
        let names = BTreeSet::from_iter(table.values().map(|it| it.cluster.as_str()));
        let cluster = match (wanted, &Vec::from_iter(names)[..]) {
            (_, []) => return Err(Failure::new("no broker has registered with RocketMQ")),
            (Some(wanted), names) if names.contains(&wanted) => wanted.to_owned(),
            (None, &[only]) => only.to_owned(),
            (_, names) => {
                return Err(Failure::new(format!("RocketMQ has the clusters {names:?}"))
                    .hint("name one of them with --cluster"));
            }
        };
        let brokers = table.into_iter().filter(|(_, it)| it.cluster == cluster);
        let brokers = brokers.map(|(name, mut data)| match data.broker_addrs.remove("0") {
            Some(address) => Ok(Broker { name, peer: Peer::new(address, terms.clone()) }),
            None => Err(Failure::new(format!("RocketMQ's broker {name:?} has no master"))
                .hint("bring it back, since a slave may lack its latest messages and positions")),
        });
        Ok(Self { brokers: brokers.collect::<Result<_, _>>()?, cluster })
    }
}

impl Broker {
    pub fn address(&self) -> &str {
        &self.peer.address
    }

    pub async fn topics(&self) -> Result<bodies::Topics, Failure> {
        self.get("topics", Command::new(admin::ALL_TOPIC_CONFIGS), body).await
    }

    pub async fn groups(&self) -> Result<bodies::Groups, Failure> {
        self.get("groups", Command::new(admin::ALL_GROUP_CONFIGS), body).await
    }

    /// `None` if it has none.
    pub async fn members(&self, group: &str) -> Result<Option<bodies::Members>, Failure> {
        let ask = Command::new(admin::CONSUMER_CONNECTIONS).with("consumerGroup", group);
        let read = |answer: &Command| {
            (answer.code != response::CONSUMER_NOT_ONLINE).then(|| body(answer)).transpose()
        };
        self.get("consumers", ask, read).await
    }

    pub async fn positions(&self) -> Result<Positions, Failure> {
        let table: bodies::Offsets<BTreeMap<String, i64>> =
            self.get("positions", Command::new(ALL_POSITIONS), body).await?;
        let positions = table.offset_table.into_iter().filter_map(|(key, queues)| {
            let (topic, group) = key.split_once('@')?;
            Some(((group.into(), topic.into()), by_number(queues)))
        });
        Ok(positions.collect())
    }

    /// By delay level, the offset in its queue of the next message to deliver.
    pub async fn delay_positions(&self) -> Result<BTreeMap<u32, u64>, Failure> {
        let table: bodies::Offsets<i64> =
            self.get("delayed messages", Command::new(DELAY_POSITIONS), body).await?;
        Ok(by_number(table.offset_table))
    }

    /// What its `broker.conf` comes to.
    pub async fn settings(&self) -> Result<BTreeMap<String, String>, Failure> {
        let read = |answer: &Command| {
            let text = String::from_utf8_lossy(&success(answer)?.body);
            let pairs = text.lines().filter_map(|line| line.split_once('='));
            Ok(pairs.map(|(key, value)| (key.into(), value.trim().into())).collect())
        };
        self.get("settings", Command::new(admin::GET_CONFIG), read).await
    }

    /// Some of its running figures. One that it does not state is zero.
    pub async fn figures<const N: usize>(&self, names: [&str; N]) -> Result<[u64; N], Failure> {
        let runtime: bodies::Runtime =
            self.get("state", Command::new(admin::RUNTIME), body).await?;
        Ok(names.map(|name| runtime.table.get(name).and_then(|it| it.parse().ok()).unwrap_or(0)))
    }

    /// The offsets that a queue holds.
    pub async fn bounds(&self, topic: &str, queue: u32) -> Result<Range<u64>, Failure> {
        let end = self.offset(Command::new(request::MAX_OFFSET), topic, queue).await?;
        if end == 0 {
            return Ok(0..0);
        }
        Ok(self.offset(Command::new(request::MIN_OFFSET), topic, queue).await?.min(end)..end)
    }

    /// An offset that is not past the first message stored at or after `time_ms`.
    pub async fn offset_at(&self, topic: &str, queue: u32, time_ms: u64) -> Result<u64, Failure> {
        let ask = Command::new(request::OFFSET_BY_TIME).with("timestamp", time_ms);
        self.offset(ask, topic, queue).await
    }

    async fn offset(&self, ask: Command, topic: &str, queue: u32) -> Result<u64, Failure> {
        let read = |answer: &Command| {
            let offset: i64 = success(answer)?.fields.number("offset").map_err(Failure::new)?;
            Ok(offset.max(0) as u64)
        };
        self.get("offsets", ask.with("topic", topic).with("queueId", queue), read).await
    }

    async fn get<T>(
        &self,
        what: &str,
        request: Command,
        read: impl FnOnce(&Command) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let result = self.peer.ask(&request).await.map_err(Failure::new).and_then(|it| read(&it));
        result.map_err(|failure| failure.context(format!("cannot get the {what} of {self}")))
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RocketMQ's {} at {}", self.name, self.peer.address)
    }
}

fn success(answer: &Command) -> Result<&Command, Failure> {
    if answer.code == response::SUCCESS { Ok(answer) } else { Err(refusal(answer)) }
}

fn body<T: DeserializeOwned>(answer: &Command) -> Result<T, Failure> {
    dialect::parse_up_to(&success(answer)?.body, MAX_BODY_VALUES).map_err(Failure::new)
}

/// A negative offset stands for none.
fn by_number(offsets: BTreeMap<String, i64>) -> BTreeMap<u32, u64> {
    let pairs = offsets.into_iter();
    pairs.filter_map(|(key, offset)| Some((key.parse().ok()?, offset.try_into().ok()?))).collect()
}
