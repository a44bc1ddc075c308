//! `apogee broker`.

mod drain;
mod loss;

use std::fmt;
use std::time::Duration;

use apogeemq_client::Admin;
use apogeemq_client::admin::{BrokerInfo, Drain, SetInfo};
use serde::Serialize;
use tokio::time::{Instant, sleep};

pub use self::drain::stranded_topics;
use self::loss::Loss;
use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Consent, Done, Escaped, note};
use crate::values;

const SEE_STATUS: &str = "`apogee cluster status` shows the sets and their brokers";

#[derive(Debug, clap::Subcommand)]
pub enum Broker {
    /// Have a set's master hand over to an in-sync slave, which loses nothing
    #[command(after_help = "Examples:
  apogee broker switch broker-a
  apogee broker switch broker-a --to 0")]
    Switch {
        /// The name of the set
        #[arg(value_parser = values::set)]
        set: String,
        /// The id of the new master [default: the lowest among the in-sync slaves]
        #[arg(long, value_name = "ID")]
        to: Option<u32>,
    },
    /// Make a broker the master of a set that has none, after saying what that would lose
    #[command(after_help = "Example:\n  apogee broker elect broker-a 1 --force")]
    Elect {
        #[command(flatten)]
        member: Member,
        /// Even if it may lack committed messages, which are then lost
        #[arg(long)]
        force: bool,
    },
    /// Forget a dead broker, so that one with another data folder can take its place
    #[command(after_help = "Example:\n  apogee broker remove broker-a 0 --yes")]
    Remove {
        #[command(flatten)]
        member: Member,
        /// Even if it is its set's last in-sync copy, whose messages are then lost
        #[arg(long)]
        force: bool,
    },
    /// Stop new sends to a set, which goes on delivering what it holds
    #[command(after_help = "Examples:
  apogee broker drain broker-b --keep-keys
  apogee broker drain broker-b")]
    Drain {
        /// The name of the set
        #[arg(value_parser = values::set)]
        set: String,
        /// Go on taking sends with an order key, which can go to no other set
        #[arg(long)]
        keep_keys: bool,
    },
    /// Have a draining set take sends again
    #[command(after_help = "Example:\n  apogee broker undrain broker-b")]
    Undrain {
        /// The name of the set
        #[arg(value_parser = values::set)]
        set: String,
    },
}

#[derive(Debug, clap::Args)]
pub struct Member {
    /// The name of its set
    #[arg(value_parser = values::set)]
    set: String,
    /// Its id within the set
    id: u32,
    #[command(flatten)]
    consent: Consent,
}

impl Broker {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let admin = global.admin().await?;
        match self {
            Self::Switch { set, to } => {
                let before = find_set(&admin, &set).await?;
                if before.master.is_none() {
                    return Err(Failure::new(format!("{set} has no master to hand over"))
                        .hint(format!("`apogee broker elect {set} ID` gives it one")));
                }
                admin.switch_master(&set, to).await?;
                global.print(&Leader::after(&before, to, &admin, global.timeout).await?)
            }
            Self::Elect { member, force } => {
                let before = member.elect(&admin, force).await?;
                let leader = Leader::after(&before, Some(member.id), &admin, global.timeout);
                global.print(&leader.await?)
            }
            Self::Drain { set, keep_keys } => {
                let drain = if keep_keys { Drain::Unkeyed } else { Drain::All };
                drain::change(global, &admin, set, drain).await
            }
            Self::Undrain { set } => drain::change(global, &admin, set, Drain::Off).await,
            Self::Remove { member, force } => {
                member.remove(&admin, force).await?;
                global.print(&Done::new(
                    "removed",
                    "broker",
                    format!("{}/{}", member.set, member.id),
                ))
            }
        }
    }
}

impl Member {
    /// Returns the set as it was before.
    async fn elect(&self, admin: &Admin, force: bool) -> Result<SetInfo, Failure> {
        let Self { set: name, id, consent } = self;
        let set = find_set(admin, name).await?;
        let candidate = self.within(&set)?;
        if set.master.is_some() {
            return Err(Failure::new(format!("{name} has a master"))
                .hint(format!("`apogee broker switch {name} --to {id}` has it hand over")));
        }
        if !candidate.alive {
            return Err(Failure::new(format!("broker {id} of {name} is down")).hint(SEE_STATUS));
        }
        let loss = Loss::new(&set, candidate);
        note(&loss);
        if loss.may_be_committed() && !force {
            return Err(Failure::new(format!("broker {id} may lack committed messages"))
                .hint("start an in-sync broker, or pass --force to give them up"));
        }
        consent.ask(&format!("make broker {id} the master of {name}"))?;
        admin.elect_master(name, *id, force).await?;
        Ok(set)
    }

    async fn remove(&self, admin: &Admin, force: bool) -> Result<(), Failure> {
        let Self { set: name, id, consent } = self;
        let set = find_set(admin, name).await?;
        let broker = self.within(&set)?;
        let others = || set.brokers.iter().filter(|other| other.in_sync && other.id != *id);
        if broker.in_sync && !broker.alive && others().next().is_none() {
            note(format_args!(
                "warning: broker {id} is the last in-sync copy of {name}, so what only it holds is lost"
            ));
            if set.brokers.len() > 1 {
                note(format_args!(
                    "warning: the set then has no master until `apogee broker elect {name} ID --force`"
                ));
            }
        } else if broker.in_sync
            && !broker.alive
            && master_of(&set).is_none()
            && others().all(|it| it.suspect)
        {
            note(format_args!(
                "warning: the other in-sync copies of {name} are suspect, so what only broker {id} holds is lost"
            ));
        }
        consent.ask(&format!("remove broker {id} of {name}"))?;
        Ok(admin.remove_broker(name, *id, force).await?)
    }

    fn within<'a>(&self, set: &'a SetInfo) -> Result<&'a BrokerInfo, Failure> {
        let unknown = || Failure::new(format!("{} has no broker {}", set.name, self.id));
        set.brokers.iter().find(|b| b.id == self.id).ok_or_else(|| unknown().hint(SEE_STATUS))
    }
}

pub async fn find_set(admin: &Admin, name: &str) -> Result<SetInfo, Failure> {
    let set = admin.cluster().await?.sets.into_iter().find(|set| set.name == name);
    set.ok_or_else(|| Failure::new(format!("there is no broker set {name}")).hint(SEE_STATUS))
}

/// The broker that is master of a set, if one is.
pub fn master_of(set: &SetInfo) -> Option<&BrokerInfo> {
    set.brokers.iter().find(|broker| broker.alive && set.master.as_ref() == Some(&broker.address))
}

/// Who is master after a change.
#[derive(Serialize)]
struct Leader {
    set: String,
    epoch: u64,
    id: u32,
    master: String,
}

impl Leader {
    /// Waits for it, since the nameserver that is asked may not have applied the change yet.
    async fn after(
        before: &SetInfo,
        wanted: Option<u32>,
        admin: &Admin,
        patience: Duration,
    ) -> Result<Self, Failure> {
        let deadline = Instant::now() + patience;
        loop {
            let set = find_set(admin, &before.name).await?;
            let is_news = |id| set.epoch > before.epoch || wanted == Some(id);
            if let Some(broker) = master_of(&set).filter(|broker| is_news(broker.id)) {
                let (id, master) = (broker.id, broker.address.clone());
                return Ok(Self { set: set.name, epoch: set.epoch, id, master });
            }
            if Instant::now() >= deadline {
                let cause = format!("the change was made, but {} shows no new master", set.name);
                return Err(Failure::new(cause).hint(SEE_STATUS));
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}

impl fmt::Display for Leader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { set, epoch, id, master } = self;
        let master = Escaped(master.as_bytes());
        write!(f, "Broker {id} at {master} is the master of {set}, in epoch {epoch}")
    }
}
