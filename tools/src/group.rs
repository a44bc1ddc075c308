//! `apogee group`.

use std::fmt;

use serde::Serialize;

use crate::arguments::Global;
use crate::failure::Failure;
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

impl Group {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Create { group } => {
                global.admin().await?.create_group(&group).await?;
                global.print(&Done::new("created", "group", group))
            }
            Self::List => {
                let groups = global.admin().await?.groups().await?.into_iter();
                let groups = groups.map(|group| Summary { name: group.name, topics: group.topics });
                global.print(&List { groups: groups.collect() })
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
    topics: Vec<String>,
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |group: &Summary| [(&group.name).into(), group.topics.join(",").into()];
        Table::new(["GROUP", "TOPICS"], self.groups.iter().map(row)).fmt(f)
    }
}
