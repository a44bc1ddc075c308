//! `apogee nameserver recover`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use apogeemq_client::Admin;
use apogeemq_nameserver::recovery::{Plan, Recovery, Unheard};
use apogeemq_node::Env;
use apogeemq_protocol::transport::parse_address_list;
use apogeemq_protocol::wire::Drain;
use clap::{ArgGroup, value_parser};
use futures_util::future::join_all;
use serde::Serialize;

use crate::arguments::Global;
use crate::backup::{Opened, check_vacant};
use crate::failure::Failure;
use crate::output::{Consent, Escaped, Table, counted, note};
use crate::values;

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("source").required(true).multiple(true))]
#[command(after_help = "Examples:
  apogee nameserver recover --from-folder /var/lib/apogee/nameserver --into /var/lib/apogee/recovered
  apogee nameserver recover --from-backup /backups/monday --brokers c0:10911,c1:10911 --into data
  apogee nameserver recover --brokers a0:10911,b0:10911 --without broker-a/2 --into data")]
pub struct Recover {
    /// Start from the data folder of a surviving nameserver, which is stopped
    #[arg(long, group = "source", value_name = "DIR", conflicts_with = "from_backup")]
    from_folder: Option<PathBuf>,
    /// Start from the metadata in a backup, however old
    #[arg(long, group = "source", value_name = "DIR")]
    from_backup: Option<PathBuf>,
    /// Brokers to ask besides those that are known: any that are newer than the copy, or have moved
    #[arg(long, group = "source", value_name = "HOST:PORT,...", value_parser = values::address_list)]
    brokers: Option<String>,
    /// Go on without this broker or set, and without what only it holds; may be repeated
    #[arg(long, value_name = "SET[/ID]", value_parser = Absentee::parse)]
    without: Vec<Absentee>,
    /// The nameserver's new data folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    /// The id of that nameserver
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    id: u64,
    #[command(flatten)]
    consent: Consent,
}

/// A set, or one of its brokers.
#[derive(Clone, Debug)]
struct Absentee(String, Option<u32>);

impl Absentee {
    fn parse(text: &str) -> Result<Self, String> {
        let (set, id) = text.split_once('/').map_or((text, None), |(set, id)| (set, Some(id)));
        let id = id.map(str::parse).transpose().map_err(|_| "a broker's id is a number")?;
        Ok(Self(values::set(set).map_err(|error| error.to_string())?, id))
    }

    fn covers(&self, unheard: &Unheard) -> bool {
        let id = unheard.broker.as_ref().map(|(id, _)| *id);
        self.0 == unheard.set && (self.1.is_none() || self.1 == id)
    }
}

impl Recover {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let env = Env::system();
        check_vacant(&self.into)?;
        let mut recovery = match (&self.from_folder, &self.from_backup) {
            (Some(dir), _) => Recovery::from_folder(&env, dir).map_err(Failure::new)?,
            (None, Some(dir)) => Opened::open(dir)?.metadata()?,
            (None, None) => Recovery::default(),
        };
        let named = self.brokers.iter().flat_map(|list| parse_address_list(list)).flatten();
        let named: BTreeSet<_> = named.collect();
        let admin = global.client()?.connect_in_background().await?.admin();
        let silent = hear_all(&admin, &mut recovery, named.clone()).await?;
        if let Some((address, why)) = silent.iter().find(|(address, _)| named.contains(*address)) {
            return Err(Failure::new(format!("the broker at {address} was not heard: {why}"))
                .hint("start it, or leave it out of --brokers"));
        }

        let unheard = recovery.unheard();
        let is_excused = |it: &&Unheard| self.without.iter().any(|absentee| absentee.covers(it));
        let missing = unheard.iter().filter(|it| !is_excused(it));
        let missing: String = missing.map(|it| format!("\n  {}", account(it, &silent))).collect();
        if !missing.is_empty() {
            let cause = "these were not heard, and may have what no other broker has";
            return Err(Failure::new(format!("{cause}:{missing}")).hint(
                "start them, name their addresses with --brokers, or give them up with --without; \
                 a broker that has restarted knows only the user `cluster`",
            ));
        }

        let plan = recovery.plan(&env, self.id).map_err(Failure::new)?;
        if !unheard.is_empty() {
            let names: Vec<_> = unheard.iter().map(name).collect();
            self.consent.ask(&format!("give up whatever is only on {}", names.join(", ")))?;
        }
        if !plan.dropped_topics().is_empty() {
            let topics = plan.dropped_topics().join(", ");
            note(format_args!("Deleted while some brokers were away: {topics}"));
            self.consent.ask("have those brokers delete these topics too")?;
        }
        if plan.has_old_users() {
            note(
                "warning: the users are those of an older catalog, since brokers forget them when \
                 they restart; repeat any later deletions, revocations and changes of secrets",
            );
        }
        plan.write(&env, &self.into).map_err(Failure::new)?;
        Recovered::show(global, &plan, self.id, &self.into)
    }
}

/// Asks at `addresses`, and wherever the answers point. Returns why any did not answer.
async fn hear_all(
    admin: &Admin,
    recovery: &mut Recovery,
    mut addresses: BTreeSet<String>,
) -> Result<BTreeMap<String, String>, Failure> {
    let (mut asked, mut silent) = (BTreeSet::new(), BTreeMap::new());
    loop {
        let known = recovery.unheard().into_iter().filter_map(|unheard| unheard.broker);
        addresses.extend(known.map(|(_, address)| address));
        let round: Vec<_> = addresses.difference(&asked).cloned().collect();
        if round.is_empty() {
            return Ok(silent);
        }
        let answers = join_all(round.iter().map(|address| admin.inventory(address))).await;
        for (address, answer) in round.iter().zip(answers) {
            match answer {
                Ok(inventory) => recovery.hear(inventory).map_err(|error| {
                    Failure::new(error).context(format!("the broker at {address}"))
                })?,
                Err(error) => _ = silent.insert(address.clone(), error.to_string()),
            }
        }
        asked.extend(round);
    }
}

/// As `--without` takes it.
fn name(Unheard { set, broker, .. }: &Unheard) -> String {
    broker.as_ref().map_or_else(|| set.clone(), |(id, _)| format!("{set}/{id}"))
}

fn account(unheard: &Unheard, silent: &BTreeMap<String, String>) -> String {
    let why = match &unheard.broker {
        Some((_, address)) => {
            silent.get(address).cloned().unwrap_or(format!("another broker answers at {address}"))
        }
        None => "topics have queues there, but none of its brokers is known".into(),
    };
    format!("{}: {why}", name(unheard))
}

/// The report of a nameserver's new folder.
#[derive(Serialize)]
pub struct Recovered {
    cluster: String,
    id: u64,
    data_dir: String,
    topics: u64,
    groups: u64,
    dropped_topics: Vec<String>,
    sets: Vec<RecoveredSet>,
}

#[derive(Serialize)]
struct RecoveredSet {
    name: String,
    master: Option<u32>,
    brokers: Vec<u32>,
    drain: &'static str,
}

impl Recovered {
    pub fn show(global: &Global, plan: &Plan, id: u64, dir: &Path) -> Result<(), Failure> {
        // Drains are in no log, so this one may be an old copy's, and long undone.
        for set in plan.sets().filter(|set| set.drain() != Drain::Off) {
            note(format_args!(
                "warning: {0} was draining when last heard of, and refuses sends until `apogee \
                 broker undrain {0}`",
                set.name
            ));
        }
        global.print(&Self::new(plan, id, dir))
    }

    fn new(plan: &Plan, id: u64, dir: &Path) -> Self {
        let sets = plan.sets().map(|set| RecoveredSet {
            name: set.name.clone(),
            master: set.master,
            brokers: set.brokers.iter().map(|broker| broker.id).collect(),
            drain: match set.drain() {
                Drain::Off => "off",
                Drain::Unkeyed => "unkeyed",
                Drain::All => "all",
            },
        });
        Self {
            cluster: plan.cluster().into(),
            id,
            data_dir: dir.display().to_string(),
            topics: plan.counts().0 as u64,
            groups: plan.counts().1 as u64,
            dropped_topics: plan.dropped_topics().into(),
            sets: sets.collect(),
        }
    }
}

impl fmt::Display for Recovered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.sets.iter().map(|RecoveredSet { name, master, brokers, drain }| {
            let master = master.map_or("none: restore the set".into(), |id| id.to_string());
            let brokers: Vec<_> = brokers.iter().map(u32::to_string).collect();
            [name.into(), master.into(), brokers.join(", ").into(), (*drain).into()]
        });
        writeln!(f, "{}", Table::new(["SET", "MASTER", "BROKERS", "DRAIN"], rows))?;
        let (cluster, dir) = (Escaped(self.cluster.as_bytes()), Escaped(self.data_dir.as_bytes()));
        let (topics, groups) = (counted(self.topics, "topic"), counted(self.groups, "group"));
        writeln!(f, "Wrote the catalog, with {topics} and {groups}, to {dir}")?;
        write!(
            f,
            "Start one nameserver with --cluster {cluster} --id {} --data-dir {dir}, then add the \
             others with empty folders and --join",
            self.id
        )
    }
}
