//! `apogee nameserver`.

mod recover;

use clap::value_parser;
pub use recover::Recovered;

use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Consent, Done};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Nameserver {
    /// Add a nameserver, which is started with --id and --join
    #[command(after_help = "Example:\n  apogee nameserver add 4 ns4:9876")]
    Add {
        /// Its id, which no nameserver of the cluster has had before
        #[arg(value_parser = value_parser!(u64).range(1..))]
        id: u64,
        /// Where the others reach it
        #[arg(value_name = "HOST:PORT", value_parser = values::address)]
        address: String,
    },
    /// Take a nameserver out of the cluster for good, alive or dead
    #[command(after_help = "Example:\n  apogee nameserver remove 2 --yes")]
    Remove {
        /// Its id
        id: u64,
        #[command(flatten)]
        consent: Consent,
    },
    /// Write a nameserver's new data folder after the quorum, or every disk, is lost for good
    Recover(recover::Recover),
}

impl Nameserver {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Recover(recover) => recover.run(global).await,
            Self::Add { id, address } => {
                global.admin().await?.add_nameserver(id, &address).await?;
                global.print(&Done::new("added", "nameserver", id.to_string()))
            }
            Self::Remove { id, consent } => {
                consent.ask(&format!("remove nameserver {id} from the cluster"))?;
                global.admin().await?.remove_nameserver(id).await?;
                global.print(&Done::new("removed", "nameserver", id.to_string()))
            }
        }
    }
}
