//! `apogee cluster`.

mod status;

use std::fmt;

use serde::Serialize;

use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::Consent;

#[derive(Debug, clap::Subcommand)]
pub enum Cluster {
    /// Show each nameserver and broker, and who leads
    #[command(after_help = "Example:\n  apogee cluster status -n ns1:9876,ns2:9876")]
    Status,
    /// Raise the format level once every server runs the new release; there is no way back
    #[command(after_help = "Example:\n  apogee cluster upgrade --yes")]
    Upgrade(Consent),
}

impl Cluster {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Status => status::show(global).await,
            Self::Upgrade(consent) => upgrade(global, &consent).await,
        }
    }
}

async fn upgrade(global: &Global, consent: &Consent) -> Result<(), Failure> {
    let admin = global.admin().await?;
    let cluster = admin.cluster().await?;
    let format_level = cluster.latest_format_level();
    if format_level > cluster.format_level {
        consent
            .ask(&format!("raise the format level to {format_level}, which cannot be undone"))?;
    }
    admin.upgrade_cluster(format_level).await?;
    global.print(&Upgraded { previous_level: cluster.format_level, format_level })
}

#[derive(Serialize)]
struct Upgraded {
    previous_level: u32,
    format_level: u32,
}

impl fmt::Display for Upgraded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { previous_level: from, format_level: to } = self;
        if from == to {
            writeln!(
                f,
                "The cluster is at format level {to}, and no server understands a later one"
            )
        } else {
            writeln!(f, "Raised the cluster's format level from {from} to {to}")
        }
    }
}
