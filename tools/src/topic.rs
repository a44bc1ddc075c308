//! `apogee topic`.

use std::fmt;

use apogeemq_client::admin::{TopicDetails, TopicInfo, TopicShare};
use serde::Serialize;

use crate::arguments::Global;
use crate::failure::{Failure, MissingSets};
use crate::output::{Consent, Done, Table, counted};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Topic {
    /// Create a topic. Repeating it with the same settings is harmless
    #[command(after_help = "Examples:
  apogee topic create orders --queues 16
  apogee topic create audit --queues 1 --set broker-a")]
    Create {
        /// Its name
        #[arg(value_parser = values::topic)]
        topic: String,
        /// Queues on each broker set [default: the set's own, usually 8]
        #[arg(long, value_name = "N", value_parser = values::queues())]
        queues: Option<u32>,
        /// A broker set to put it on; may be repeated [default: every set]
        #[arg(long = "set", value_name = "SET", value_parser = values::set)]
        sets: Vec<String>,
    },
    /// List the topics
    #[command(after_help = "Example:\n  apogee topic list --json")]
    List,
    /// Show what each queue of a topic holds
    #[command(after_help = "Example:\n  apogee topic show orders")]
    Show {
        /// Its name
        #[arg(value_parser = values::topic)]
        topic: String,
    },
    /// Delete a topic with its messages and subscriptions
    #[command(after_help = "Example:\n  apogee topic delete orders --yes")]
    Delete {
        /// Its name
        #[arg(value_parser = values::topic)]
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Topic {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Create { topic, queues, sets } => {
                let sets: Vec<_> = sets.iter().map(String::as_str).collect();
                let admin = global.admin().await?;
                let created = admin.create_topic(&topic, queues.unwrap_or(0), &sets).await?;
                global.print(&Summary::from(created))
            }
            Self::List => {
                let topics = global.admin().await?.topics().await?;
                global.print(&List { topics: topics.into_iter().map(Summary::from).collect() })
            }
            Self::Show { topic } => {
                let details = Details::from(global.admin().await?.topic(&topic).await?);
                global.print(&details)?;
                details.unreachable.check("some queues are not shown")
            }
            Self::Delete { topic, consent } => {
                consent.ask(&format!("delete the topic {topic} and all its messages"))?;
                global.admin().await?.delete_topic(&topic).await?;
                global.print(&Done::new("deleted", "topic", topic))
            }
        }
    }
}

#[derive(Serialize)]
struct Summary {
    name: String,
    sets: Vec<Share>,
}

#[derive(Serialize)]
struct Share {
    name: String,
    queues: u32,
}

#[derive(Serialize)]
struct List {
    topics: Vec<Summary>,
}

#[derive(Serialize)]
struct Details {
    #[serde(flatten)]
    summary: Summary,
    /// Unknown while a set is out of reach.
    messages: Option<u64>,
    queues: Vec<Queue>,
    unreachable: MissingSets,
}

#[derive(Serialize)]
struct Queue {
    broker: String,
    queue: u32,
    start: u64,
    end: u64,
    messages: u64,
}

impl Summary {
    fn new(name: String, sets: Vec<TopicShare>) -> Self {
        let sets = sets.into_iter().map(|share| Share { name: share.broker, queues: share.queues });
        Self { name, sets: sets.collect() }
    }

    fn queues(&self) -> u64 {
        self.sets.iter().map(|share| u64::from(share.queues)).sum()
    }

    fn set_names(&self) -> String {
        self.sets.iter().map(|share| share.name.as_str()).collect::<Vec<_>>().join(",")
    }
}

impl From<TopicInfo> for Summary {
    fn from(topic: TopicInfo) -> Self {
        Self::new(topic.name, topic.sets)
    }
}

impl From<TopicDetails> for Details {
    fn from(topic: TopicDetails) -> Self {
        let queues = topic.queues.into_iter().map(|queue| Queue {
            broker: queue.broker,
            queue: queue.queue,
            start: queue.start,
            end: queue.end,
            messages: queue.end.saturating_sub(queue.start),
        });
        let queues: Vec<_> = queues.collect();
        let unreachable = MissingSets::new(&topic.unreachable);
        let messages = unreachable.is_empty().then(|| queues.iter().map(|q| q.messages).sum());
        Self { summary: Summary::new(topic.name, topic.sets), messages, queues, unreachable }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queues = counted(self.queues(), "queue");
        write!(f, "Topic {} has {queues} on {}", self.name, self.set_names())
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self
            .topics
            .iter()
            .map(|topic| [(&topic.name).into(), topic.queues().into(), topic.set_names().into()]);
        Table::new(["TOPIC", "QUEUES", "SETS"], rows).fmt(f)
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary.fmt(f)?;
        if let Some(messages) = self.messages {
            write!(f, " and holds {}", counted(messages, "message"))?;
        }
        let rows = self.queues.iter().map(|Queue { broker, queue, start, end, messages }| {
            [broker.into(), (*queue).into(), (*start).into(), (*end).into(), (*messages).into()]
        });
        write!(f, "\n\n{}", Table::new(["SET", "QUEUE", "START", "END", "MESSAGES"], rows))
    }
}
