//! `apogee dev`: a whole cluster in one process.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;

use apogeemq_broker::{Broker, Flush, Role};
use apogeemq_client::Client;
use apogeemq_nameserver::Nameserver;
use apogeemq_node::{Env, LogFormat, Monitor, log_to_stderr, raise_open_file_limit};
use apogeemq_protocol::transport::split_address;
use futures_util::future::{join_all, select_all};
use serde::Serialize;
use tracing::level_filters::LevelFilter;

use crate::arguments::{DEFAULT_NAMESERVER, Global};
use crate::broker::master_of;
use crate::failure::{Failure, stop_on_signal};
use crate::output::{Escaped, counted};

const DEFAULT_BROKER: &str = "127.0.0.1:10911";
const MAX_REPLICAS: u32 = 9;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee dev
  apogee dev --replicas 3 --role SYNC_MASTER
  apogee dev --data-dir /tmp/second --listen 127.0.0.1:9877 --sets 2 --flush SYNC_FLUSH")]
pub struct Dev {
    /// Where the data is kept from one run to the next
    #[arg(long, value_name = "DIR", default_value = "apogee-data")]
    data_dir: PathBuf,
    /// The nameserver's address. The brokers take ports on the same host
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_NAMESERVER)]
    #[arg(value_parser = one_interface)]
    listen: String,
    /// How many broker sets to run, besides any others that the folder holds
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=26))]
    sets: u8,
    /// How many brokers each set has, besides any others that the folder holds
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_REPLICAS)))]
    replicas: u32,
    /// Whether a send waits for the slaves
    #[arg(long, value_enum, ignore_case = true, default_value = "ASYNC_MASTER")]
    role: MasterRole,
    /// When a message counts as stored: once written, or once synced to disk
    #[arg(
        long,
        value_enum,
        ignore_case = true,
        value_name = "MODE",
        default_value = "ASYNC_FLUSH"
    )]
    flush: FlushMode,
    /// Where to serve /metrics, /healthz and /readyz for the whole cluster
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    http: Option<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum FlushMode {
    #[value(name = "ASYNC_FLUSH")]
    Async,
    #[value(name = "SYNC_FLUSH")]
    Sync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum MasterRole {
    #[value(name = "ASYNC_MASTER")]
    Async,
    #[value(name = "SYNC_MASTER")]
    Sync,
}

/// One broker's place in the cluster.
struct Seat {
    set: String,
    id: u32,
}

impl fmt::Display for Seat {
    /// Also the name of its folder.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { set, id: 0 } => f.write_str(set),
            Self { set, id } => write!(f, "{set}-{id}"),
        }
    }
}

fn address(text: &str) -> Result<String, String> {
    split_address(text).map(|_| text.into()).map_err(|error| error.to_string())
}

fn one_interface(text: &str) -> Result<String, String> {
    let (host, _) = split_address(text).map_err(|error| error.to_string())?;
    if host.trim_matches(['[', ']']).parse().is_ok_and(|host: IpAddr| host.is_unspecified()) {
        return Err("name one interface, since clients are sent to the brokers at this host".into());
    }
    Ok(text.into())
}

impl Dev {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let seats = self.seats()?;
        log_to_stderr(LevelFilter::INFO, LogFormat::Text);
        raise_open_file_limit();
        let stop = stop_on_signal()?;
        let mut env = Env::system();
        if let Some(address) = &self.http {
            env.monitor = Monitor::listen(&env, address).await.map_err(Failure::new)?;
        }
        // Keeps /readyz from passing while only the first few servers have started.
        let starting = env.monitor.enrol("the cluster".into(), &[]);

        let mut config = apogeemq_nameserver::Config::new(self.data_dir.join("nameserver"));
        config.listen.clone_from(&self.listen);
        let nameserver = Nameserver::start(config, env.clone()).await.map_err(Failure::new)?;
        let mut brokers = Vec::new();
        let mut outcome = self.start_brokers(seats, &env, &nameserver, &mut brokers).await;
        drop(starting);
        if outcome.is_ok() {
            let serving = self.serve(&nameserver, &brokers, global);
            outcome = stop.run_until_cancelled(serving).await.unwrap_or(Ok(()));
        }

        // A master that stopped while a slave still ran would hand over to it.
        let masters = masters(&nameserver).await.unwrap_or_default();
        let is_master = |seat: &Seat| seat.id == masters.get(&seat.set).map_or(0, |(id, _)| *id);
        let (masters, slaves): (Vec<_>, _) = brokers.into_iter().partition(|(s, _)| is_master(s));
        for group in [slaves, masters] {
            let stopped = join_all(group.into_iter().map(|(_, broker)| broker.shutdown())).await;
            outcome =
                outcome.and(stopped.into_iter().collect::<Result<_, _>>().map_err(Failure::new));
        }
        nameserver.shutdown().await;
        outcome
    }

    /// Those that the flags ask for, and those that the folder holds: leaving one of them out could
    /// leave messages out of reach.
    fn seats(&self) -> Result<Vec<Seat>, Failure> {
        let is_held = |seat: &Seat| self.data_dir.join(seat.to_string()).is_dir();
        let mut seats = Vec::new();
        for (letter, number) in ('a'..='z').zip(0..) {
            let all = || (0..MAX_REPLICAS).map(|id| Seat { set: format!("broker-{letter}"), id });
            if number >= self.sets && !all().any(|seat| is_held(&seat)) {
                continue;
            }
            let set: Vec<_> = all().filter(|s| s.id < self.replicas || is_held(s)).collect();
            if self.role == MasterRole::Sync && set.len() < 2 {
                return Err(Failure::usage("under SYNC_MASTER no send succeeds without a slave")
                    .hint("add --replicas 2"));
            }
            seats.extend(set);
        }
        Ok(seats)
    }

    async fn start_brokers(
        &self,
        seats: Vec<Seat>,
        env: &Env,
        nameserver: &Nameserver,
        brokers: &mut Vec<(Seat, Broker)>,
    ) -> Result<(), Failure> {
        for seat in seats {
            let mut config = apogeemq_broker::Config::new(self.data_dir.join(seat.to_string()));
            config.name.clone_from(&seat.set);
            config.id = seat.id;
            config.nameservers = vec![nameserver.address().into()];
            config.listen = self.broker_address(brokers.is_empty());
            config.role = Some(match (seat.id, self.role) {
                (0, MasterRole::Async) => Role::AsyncMaster,
                (0, MasterRole::Sync) => Role::SyncMaster,
                _ => Role::Slave,
            });
            config.flush = Some(match self.flush {
                FlushMode::Async => Flush::Async,
                FlushMode::Sync => Flush::Sync,
            });
            let broker = Broker::start(config, env.clone()).await;
            let broker = broker.map_err(|error| Failure::new(error).context(&seat))?;
            brokers.push((seat, broker));
        }
        Ok(())
    }

    fn broker_address(&self, is_first: bool) -> String {
        let is_first_of_default = is_first && self.listen == DEFAULT_NAMESERVER;
        if is_first_of_default && TcpListener::bind(DEFAULT_BROKER).is_ok() {
            return DEFAULT_BROKER.into();
        }
        let (host, _) = split_address(&self.listen).expect("the flag's parser checked it");
        format!("{host}:0")
    }

    /// Says when the cluster is ready, and returns only if a part of it fails.
    async fn serve(
        &self,
        nameserver: &Nameserver,
        brokers: &[(Seat, Broker)],
        global: &Global,
    ) -> Result<(), Failure> {
        let announce = async {
            for (seat, broker) in brokers {
                broker.ready().await.map_err(|error| Failure::new(error).context(seat))?;
            }
            let masters = masters(nameserver).await?;
            let sets = brokers.chunk_by(|(one, _), (other, _)| one.set == other.set).map(|set| {
                let name = &set[0].0.set;
                let master = masters.get(name).map(|(_, address)| address.as_str());
                Set { name, master, brokers: set.iter().map(|(_, b)| b.address()).collect() }
            });
            global.print(&Ready {
                nameserver: nameserver.address(),
                data_dir: self.data_dir.display().to_string(),
                sets: sets.collect(),
            })?;
            std::future::pending().await
        };
        let broker_failures = brokers.iter().map(|(seat, broker)| {
            Box::pin(async move { Failure::new(broker.failed().await).context(seat) })
        });
        tokio::select! {
            outcome = announce => outcome,
            error = nameserver.failed() => Err(Failure::new(error)),
            (failure, ..) = select_all(broker_failures) => Err(failure),
        }
    }
}

/// The id and address of each set's master, which after a switch is not broker 0.
async fn masters(nameserver: &Nameserver) -> Result<BTreeMap<String, (u32, String)>, Failure> {
    let client = Client::connect(nameserver.address()).await?;
    let sets = client.admin().cluster().await?.sets;
    let masters = sets.iter().filter_map(|set| {
        master_of(set).map(|master| (set.name.clone(), (master.id, master.address.clone())))
    });
    Ok(masters.collect())
}

#[derive(Serialize)]
struct Ready<'a> {
    nameserver: &'a str,
    data_dir: String,
    sets: Vec<Set<'a>>,
}

#[derive(Serialize)]
struct Set<'a> {
    name: &'a str,
    master: Option<&'a str>,
    brokers: Vec<&'a str>,
}

impl fmt::Display for Ready<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nameserver, data_dir, sets } = self;
        let brokers: usize = sets.iter().map(|set| set.brokers.len()).sum();
        let sets = match counted(sets.len() as u64, "broker set") {
            text if brokers == sets.len() => text,
            text => format!("{brokers} brokers in {text}"),
        };
        let folder = Escaped(data_dir.as_bytes());
        let flag = match *nameserver {
            DEFAULT_NAMESERVER => String::new(),
            address => format!(" -n {address}"),
        };
        write!(
            f,
            "ApogeeMQ is ready at {nameserver} with {sets}. Its data is in {folder}.
Ctrl-C stops it. In another terminal, try:

    apogee send demo hello{flag}
    apogee consume demo --group readers --idle 1s{flag}
    apogee lag{flag}"
        )
    }
}
