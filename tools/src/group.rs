//! `apogee group`.

use std::fmt;

use apogeemq_client::admin::{GroupInfo, Rollout};
use serde::Serialize;

use crate::arguments::Global;
use crate::failure::Failure;
use crate::filter::{FilterFlags, ShownFilter};
use crate::output::{Consent, Done, Table};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Group {
    /// Create a group. It subscribes to a topic when it first consumes from it
    #[command(after_help = "Example:\n  apogee group create billing")]
    Create {
        /// Its name
        #[arg(value_parser = values::group)]
        group: String,
    },
    /// List the groups and their topics
    #[command(after_help = "Example:\n  apogee group list --json")]
    List,
    /// Show a group's topics and filters
    #[command(after_help = "Example:\n  apogee group show billing")]
    Show(Named),
    /// Set which messages of a topic a group takes. A part that is left out takes all
    #[command(
        after_help = "Examples:\n  apogee group update billing --topic orders --tag paid --rolling\n  apogee group update billing --topic orders --tag paid"
    )]
    Update {
        #[command(flatten)]
        named: Named,
        /// The topic that the filter is for
        #[arg(short, long, value_parser = values::topic)]
        topic: String,
        #[command(flatten)]
        filter: FilterFlags,
        /// Let consumers that state the old filter stay, until an update without this
        #[arg(long)]
        rolling: bool,
    },
    /// Stop deliveries to a group's consumers
    #[command(after_help = "Example:\n  apogee group pause billing")]
    Pause(Named),
    /// Let deliveries to a paused group go on
    #[command(after_help = "Example:\n  apogee group resume billing")]
    Resume(Named),
    /// Delete a group with its positions, and end its consumers
    #[command(after_help = "Example:\n  apogee group delete billing --yes")]
    Delete {
        /// Its name
        #[arg(value_parser = values::group)]
        group: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, clap::Args)]
pub struct Named {
    /// Its name
    #[arg(value_parser = values::group)]
    group: String,
}

impl Group {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Create { group } => {
                global.admin().await?.create_group(&group).await?;
                global.print(&Done::new("created", "group", group))
            }
            Self::List => {
                let groups = global.admin().await?.groups().await?.into_iter();
                let groups = groups.map(|group| {
                    let topics =
                        group.subscriptions.into_iter().map(|subscription| subscription.topic);
                    Summary { name: group.name, paused: group.paused, topics: topics.collect() }
                });
                global.print(&List { groups: groups.collect() })
            }
            Self::Show(Named { group }) => {
                global.print(&Details::from(global.admin().await?.group(&group).await?))
            }
            Self::Update { named: Named { group }, topic, filter, rolling } => {
                let (admin, rollout) = (
                    global.admin().await?,
                    if rolling { Rollout::Rolling } else { Rollout::AtOnce },
                );
                admin.set_filter(&group, &topic, &filter.filter(), rollout).await?;
                global.print(&Details::from(admin.group(&group).await?))
            }
            Self::Pause(Named { group }) => {
                global.admin().await?.pause_group(&group).await?;
                global.print(&Done::new("paused", "group", group))
            }
            Self::Resume(Named { group }) => {
                global.admin().await?.resume_group(&group).await?;
                global.print(&Done::new("resumed", "group", group))
            }
            Self::Delete { group, consent } => {
                consent.ask(&format!("delete the group {group} and forget what it has acked"))?;
                global.admin().await?.delete_group(&group).await?;
                global.print(&Done::new("deleted", "group", group))
            }
        }
    }
}

#[derive(Serialize)]
struct List {
    groups: Vec<Summary>,
}

#[derive(Serialize)]
struct Summary {
    name: String,
    paused: bool,
    topics: Vec<String>,
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |group: &Summary| {
            [(&group.name).into(), state(group.paused).into(), group.topics.join(",").into()]
        };
        Table::new(["GROUP", "STATE", "TOPICS"], self.groups.iter().map(row)).fmt(f)
    }
}

#[derive(Serialize)]
struct Details {
    name: String,
    paused: bool,
    subscriptions: Vec<Subscription>,
}

#[derive(Serialize)]
struct Subscription {
    topic: String,
    filter: ShownFilter,
    filter_version: u64,
    previous_filter: Option<ShownFilter>,
}

impl From<GroupInfo> for Details {
    fn from(group: GroupInfo) -> Self {
        let subscriptions = group.subscriptions.into_iter().map(|subscription| Subscription {
            topic: subscription.topic,
            filter: subscription.filter.into(),
            filter_version: subscription.filter_version,
            previous_filter: subscription.previous_filter.map(ShownFilter::from),
        });
        Self { name: group.name, paused: group.paused, subscriptions: subscriptions.collect() }
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.subscriptions.iter().flat_map(|subscription| {
            let previous =
                subscription.previous_filter.as_ref().map(|filter| ("still allowed", filter));
            [("in effect", &subscription.filter)].into_iter().chain(previous).map(
                |(standing, filter)| {
                    [
                        (&subscription.topic).into(),
                        standing.into(),
                        (&filter.tags).into(),
                        (&filter.selector).into(),
                    ]
                },
            )
        });
        let table = Table::new(["TOPIC", "FILTER", "TAGS", "SELECTOR"], rows);
        write!(f, "The group {} is {}.\n\n{table}", self.name, state(self.paused))
    }
}

fn state(paused: bool) -> &'static str {
    if paused { "paused" } else { "active" }
}
