//! `apogee topic`.

use std::fmt;

use apogeemq_client::admin::{
    OrderKeys, TopicDetails, TopicInfo, TopicOptions, TopicSettings, TopicShare,
};
use clap::ArgGroup;
use serde::Serialize;

use crate::arguments::Global;
use crate::failure::{Failure, MissingSets};
use crate::output::{Consent, Done, Table, counted, grouped};
use crate::topic_settings::{SettingsFlags, ShownSettings};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Topic {
    /// Create a topic. Repeating it with the same settings is harmless
    #[command(after_help = "Examples:
  apogee topic create orders --queues 16
  apogee topic create audit --queues 1 --set broker-a
  apogee topic create jobs --point-to-point --ttl 1h")]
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
        #[command(flatten)]
        settings: SettingsFlags,
    },
    /// Change a topic's settings. Those that are left out stay as they are
    #[command(after_help = "Examples:
  apogee topic update logs --retention 6h --retention-size 20GB
  apogee topic update jobs --ttl none")]
    Update {
        /// Its name
        #[arg(value_parser = values::topic)]
        topic: String,
        #[command(flatten)]
        settings: SettingsFlags,
    },
    /// List the topics
    #[command(after_help = "Example:\n  apogee topic list --json")]
    List {
        /// Include the groups' own %RETRY% and %DLQ% topics
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's settings, and what each of its queues holds
    #[command(after_help = "Example:\n  apogee topic show orders")]
    Show {
        /// Its name
        #[arg(value_parser = values::topic)]
        topic: String,
    },
    /// Add queues or sets to a live topic. Order keys stay where they are
    #[command(group(ArgGroup::new("change").args(["queues", "add_sets", "force"]).multiple(true).required(true)))]
    #[command(after_help = "Examples:
  apogee topic grow orders --queues 16
  apogee topic grow orders --add-set broker-b --force")]
    Grow {
        /// Its name
        #[arg(value_parser = values::topic)]
        topic: String,
        /// Queues to have on each broker set [default: as many as now]
        #[arg(long, value_name = "N", value_parser = values::queues())]
        queues: Option<u32>,
        /// A further broker set to put it on; may be repeated
        #[arg(long = "add-set", value_name = "SET", value_parser = values::set)]
        add_sets: Vec<String>,
        /// Spread order keys over all queues. A key's new messages may then be consumed before its
        /// old ones, unless its producers are stopped and its groups have caught up
        #[arg(long)]
        force: bool,
    },
    /// Remove the messages that a topic holds. Pending ones and dead letters stay
    Purge(crate::purge::PurgeTopic),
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
            Self::Create { topic, queues, sets, settings } => {
                let options = settings.options().queues(queues.unwrap_or(0)).sets(sets);
                let created = global.admin().await?.create_topic_with(&topic, &options).await?;
                global.print(&Declared(created.into()))
            }
            Self::Update { topic, settings } => {
                let options = settings.options();
                if options == TopicOptions::new() {
                    return Err(Failure::usage("there is nothing to update")
                        .hint("give a setting such as --ttl or --retention"));
                }
                let updated = global.admin().await?.update_topic(&topic, &options).await?;
                global.print(&Declared(updated.into()))
            }
            Self::List { all } => {
                let topics = global.admin().await?.topics().await?.into_iter();
                let topics = topics.filter(|topic| all || !topic.belongs_to_group);
                global.print(&List { topics: topics.map(Summary::from).collect() })
            }
            Self::Grow { topic, queues, add_sets, force } => {
                let sets: Vec<_> = add_sets.iter().map(String::as_str).collect();
                let keys = if force { OrderKeys::Spread } else { OrderKeys::Stay };
                let admin = global.admin().await?;
                let grown = admin.grow_topic(&topic, queues.unwrap_or(0), &sets, keys).await?;
                global.print(&Grown(grown.into()))
            }
            Self::Show { topic } => {
                let details = Details::from(global.admin().await?.topic(&topic).await?);
                global.print(&details)?;
                details.unreachable.check("some queues are not shown")
            }
            Self::Purge(purge) => purge.run(global).await,
            Self::Delete { topic, consent } => {
                consent.ask(&format!(
                    "delete the topic {topic} and all its messages, pending and undecided ones too"
                ))?;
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
    #[serde(flatten)]
    settings: ShownSettings,
}

#[derive(Serialize)]
struct Declared(Summary);

#[derive(Serialize)]
struct Share {
    name: String,
    queues: u32,
    keyless_queues: u32,
}

#[derive(Serialize)]
struct Grown(Summary);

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
    pending: Option<u64>,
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
    pending: u64,
}

impl Summary {
    fn new(name: String, sets: Vec<TopicShare>, settings: TopicSettings) -> Self {
        let sets = sets.into_iter().map(|share| Share {
            name: share.broker,
            queues: share.queues,
            keyless_queues: share.keyless_queues,
        });
        Self { name, sets: sets.collect(), settings: settings.into() }
    }

    fn queues(&self) -> u64 {
        self.sets.iter().map(|share| u64::from(share.queues)).sum()
    }

    fn keyed_queues(&self) -> u64 {
        self.sets
            .iter()
            .map(|share| u64::from(share.queues.saturating_sub(share.keyless_queues)))
            .sum()
    }

    fn set_names(&self) -> String {
        self.sets.iter().map(|share| share.name.as_str()).collect::<Vec<_>>().join(",")
    }
}

impl From<TopicInfo> for Summary {
    fn from(topic: TopicInfo) -> Self {
        Self::new(topic.name, topic.sets, topic.settings)
    }
}

impl From<TopicDetails> for Details {
    fn from(topic: TopicDetails) -> Self {
        let queues = topic.queues.into_iter().map(|queue| Queue {
            broker: queue.broker,
            queue: queue.queue,
            start: queue.start,
            end: queue.end,
            messages: queue.messages,
            pending: queue.pending,
        });
        let queues: Vec<_> = queues.collect();
        let unreachable = MissingSets::new(&topic.unreachable);
        let sum = |count: fn(&Queue) -> u64| {
            unreachable.is_empty().then(|| queues.iter().map(count).sum())
        };
        let (messages, pending) = (sum(|queue| queue.messages), sum(|queue| queue.pending));
        Self {
            summary: Summary::new(topic.name, topic.sets, topic.settings),
            messages,
            pending,
            queues,
            unreachable,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queues = counted(self.queues(), "queue");
        write!(f, "Topic {} has {queues} on {}", self.name, self.set_names())
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, self.0.settings)
    }
}

impl fmt::Display for Grown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(topic) = self;
        if topic.keyed_queues() == topic.queues() {
            return write!(f, "{topic}.\nOrder keys are spread over all of them.");
        }
        write!(
            f,
            "{topic}.\nOrder keys stay where they are, on {}, and so keep their order. The added \
             queues take only messages without one, unless --force spreads the keys.",
            counted(topic.keyed_queues(), "queue")
        )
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
        if let Some(pending @ 1..) = self.pending {
            write!(f, ", with {} more pending", grouped(pending))?;
        }
        if self.summary.keyed_queues() < self.summary.queues() {
            write!(f, ". Order keys use {}", counted(self.summary.keyed_queues(), "queue"))?;
        }
        self.summary.settings.fmt(f)?;
        let rows = self.queues.iter().map(
            |&Queue { ref broker, queue, start, end, messages, pending }| {
                [
                    broker.into(),
                    queue.into(),
                    start.into(),
                    end.into(),
                    messages.into(),
                    pending.into(),
                ]
            },
        );
        write!(
            f,
            "\n\n{}",
            Table::new(["SET", "QUEUE", "START", "END", "MESSAGES", "PENDING"], rows)
        )
    }
}
