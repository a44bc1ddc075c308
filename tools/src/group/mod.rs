//! `apogee group`.

mod details;
mod reset;
mod settings;

use std::fmt;

use apogeemq_client::admin::{GroupOptions, Rollout};
use clap::ArgGroup;
use serde::Serialize;

use self::details::{Activity, Details};
use self::settings::SettingsFlags;
use crate::arguments::Global;
use crate::bindings::BindingFlags;
use crate::failure::Failure;
use crate::filter::FilterFlags;
use crate::output::{Consent, Done, Table};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Group {
    /// Create a group. It subscribes to a topic when it first consumes from it
    #[command(after_help = "Examples:
  apogee group create billing --max-retries 5 --retry-delays 1s,10s,5m
  apogee group create ledger --order key
  apogee group create caches --broadcast
  apogee group create --auto-delete")]
    Create {
        /// Its name [default: a new one that begins with gen-]
        #[arg(value_parser = values::group)]
        group: Option<String>,
        #[command(flatten)]
        settings: SettingsFlags,
    },
    /// List the groups and their topics
    #[command(after_help = "Example:\n  apogee group list --json")]
    List,
    /// Show a group's settings, filters, bindings, members and stuck keys
    #[command(after_help = "Example:\n  apogee group show billing")]
    Show(Named),
    /// Change a group's settings, or which messages of a topic it takes
    #[command(group(ArgGroup::new("filtering").args(["tag", "selector", "rolling"]).multiple(true).requires("topic")))]
    #[command(after_help = "Examples:
  apogee group update billing --max-retries 3 --consume-timeout 30s
  apogee group update billing --topic orders --tag paid --rolling
  apogee group update billing --topic orders --tag paid")]
    Update {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        settings: SettingsFlags,
        /// The topic whose filter to set. A part of it that is left out takes all
        #[arg(short, long, value_parser = values::topic)]
        topic: Option<String>,
        #[command(flatten)]
        filter: FilterFlags,
        /// Let consumers that state the old filter stay, until an update without this
        #[arg(long)]
        rolling: bool,
    },
    /// Route to a group the messages of a topic that match, from now on
    #[command(after_help = "Examples:
  apogee group bind pager logs --pattern '*.error.#' --direct audit
  apogee group bind printer documents --header format=pdf --header urgent --any")]
    Bind(Rebinding),
    /// Remove bindings. What they have routed stays with the group
    #[command(after_help = "Example:\n  apogee group unbind pager logs --direct audit")]
    Unbind(Rebinding),
    /// Move a group in a topic, to skip messages or get them again. Its consumers may be running
    Reset(reset::Reset),
    /// Give up the messages and retries that a group has not finished. Other groups keep theirs
    Purge(crate::purge::PurgeGroup),
    /// Stop deliveries to a group's consumers
    #[command(after_help = "Example:\n  apogee group pause billing")]
    Pause(Named),
    /// Let deliveries to a paused group go on
    #[command(after_help = "Example:\n  apogee group resume billing")]
    Resume(Named),
    /// Delete a group with its positions and dead letters, and end its consumers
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

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("binding").args(["direct", "pattern", "fanout", "header"]).multiple(true).required(true)))]
pub struct Rebinding {
    /// The group's name
    #[arg(value_parser = values::group)]
    group: String,
    /// The topic's name
    #[arg(value_parser = values::topic)]
    topic: String,
    #[command(flatten)]
    flags: BindingFlags,
}

impl Group {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Create { group: None, settings } => {
                let group = global.admin().await?.create_unnamed_group(&settings.options()).await?;
                global.print(&Done::new("created", "group", group))
            }
            Self::Create { group: Some(group), settings } => {
                global.admin().await?.create_group_with(&group, &settings.options()).await?;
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
                let admin = global.admin().await?;
                let details = Details::from(admin.group(&group).await?);
                let activity = Activity::new(details, &admin.lag(Some(&group), None).await?);
                global.print(&activity)?;
                activity.unreachable.check("members and stuck keys may be missing")
            }
            Self::Update { named: Named { group }, settings, topic, filter, rolling } => {
                let options =
                    Some(settings.options()).filter(|stated| *stated != GroupOptions::new());
                if options.is_none() && topic.is_none() {
                    return Err(Failure::usage("there is nothing to update")
                        .hint("give a setting such as --max-retries, or --topic and a filter"));
                }
                let admin = global.admin().await?;
                // Settings go first, because a filter subscribes the group and so fixes some.
                if let Some(options) = options {
                    admin.update_group(&group, &options).await?;
                }
                if let Some(topic) = topic {
                    let rollout = if rolling { Rollout::Rolling } else { Rollout::AtOnce };
                    admin.set_filter(&group, &topic, &filter.filter(), rollout).await?;
                }
                global.print(&Details::from(admin.group(&group).await?))
            }
            Self::Bind(Rebinding { group, topic, flags }) => {
                let admin = global.admin().await?;
                admin.bind(&group, &topic, flags.bindings()).await?;
                global.print(&Details::from(admin.group(&group).await?))
            }
            Self::Unbind(Rebinding { group, topic, flags }) => {
                let admin = global.admin().await?;
                admin.unbind(&group, &topic, flags.bindings()).await?;
                global.print(&Details::from(admin.group(&group).await?))
            }
            Self::Reset(reset) => reset.run(global).await,
            Self::Purge(purge) => purge.run(global).await,
            Self::Pause(Named { group }) => {
                global.admin().await?.pause_group(&group).await?;
                global.print(&Done::new("paused", "group", group))
            }
            Self::Resume(Named { group }) => {
                global.admin().await?.resume_group(&group).await?;
                global.print(&Done::new("resumed", "group", group))
            }
            Self::Delete { group, consent } => {
                consent.ask(&format!(
                    "delete the group {group} with its positions and dead letters"
                ))?;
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

fn state(paused: bool) -> &'static str {
    if paused { "paused" } else { "active" }
}
