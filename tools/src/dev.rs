//! `apogee dev`: a whole cluster in one process.

use std::fmt;
use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;

use apogeemq_broker::{Broker, Flush};
use apogeemq_nameserver::Nameserver;
use apogeemq_node::{Env, log_to_stderr, raise_open_file_limit};
use apogeemq_protocol::transport::split_address;
use futures_util::future::{join_all, select_all};
use serde::Serialize;
use tracing::level_filters::LevelFilter;

use crate::arguments::{DEFAULT_NAMESERVER, Global};
use crate::failure::{Failure, stop_on_signal};
use crate::output::{Escaped, counted};

const DEFAULT_BROKER: &str = "127.0.0.1:10911";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee dev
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
    /// When a message counts as stored: once written, or once synced to disk
    #[arg(
        long,
        value_enum,
        ignore_case = true,
        value_name = "MODE",
        default_value = "ASYNC_FLUSH"
    )]
    flush: FlushMode,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum FlushMode {
    #[value(name = "ASYNC_FLUSH")]
    Async,
    #[value(name = "SYNC_FLUSH")]
    Sync,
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
        log_to_stderr(LevelFilter::INFO);
        raise_open_file_limit();
        let stop = stop_on_signal()?;

        let mut config = apogeemq_nameserver::Config::new(self.data_dir.join("nameserver"));
        config.listen.clone_from(&self.listen);
        let nameserver = Nameserver::start(config, Env::system()).await.map_err(Failure::new)?;
        let mut brokers = Vec::new();
        let mut outcome = self.start_brokers(&nameserver, &mut brokers).await;
        if outcome.is_ok() {
            let serving = self.serve(&nameserver, &brokers, global);
            outcome = stop.run_until_cancelled(serving).await.unwrap_or(Ok(()));
        }

        let stopped = join_all(brokers.into_iter().map(|(_, broker)| broker.shutdown())).await;
        nameserver.shutdown().await;
        outcome.and(stopped.into_iter().collect::<Result<(), _>>().map_err(Failure::new))
    }

    async fn start_brokers(
        &self,
        nameserver: &Nameserver,
        brokers: &mut Vec<(String, Broker)>,
    ) -> Result<(), Failure> {
        for (name, number) in ('a'..='z').map(|letter| format!("broker-{letter}")).zip(0..) {
            let folder = self.data_dir.join(&name);
            // Leaving out a set that the folder holds would leave its messages out of reach.
            if number >= self.sets && !folder.is_dir() {
                continue;
            }
            let mut config = apogeemq_broker::Config::new(folder);
            config.name.clone_from(&name);
            config.nameservers = vec![nameserver.address().into()];
            config.listen = self.broker_address(number);
            config.flush = match self.flush {
                FlushMode::Async => Flush::Async,
                FlushMode::Sync => Flush::Sync,
            };
            let broker = Broker::start(config, Env::system()).await;
            brokers.push((name.clone(), broker.map_err(|e| Failure::new(e).context(name))?));
        }
        Ok(())
    }

    fn broker_address(&self, number: u8) -> String {
        let is_first_of_default = number == 0 && self.listen == DEFAULT_NAMESERVER;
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
        brokers: &[(String, Broker)],
        global: &Global,
    ) -> Result<(), Failure> {
        let announce = async {
            for (name, broker) in brokers {
                broker.ready().await.map_err(|error| Failure::new(error).context(name))?;
            }
            let sets = brokers.iter().map(|(name, broker)| Set { name, master: broker.address() });
            global.print(&Ready {
                nameserver: nameserver.address(),
                data_dir: self.data_dir.display().to_string(),
                sets: sets.collect(),
            })?;
            std::future::pending().await
        };
        let broker_failures = brokers.iter().map(|(name, broker)| {
            Box::pin(async move { Failure::new(broker.failed().await).context(name) })
        });
        tokio::select! {
            outcome = announce => outcome,
            error = nameserver.failed() => Err(Failure::new(error)),
            (failure, ..) = select_all(broker_failures) => Err(failure),
        }
    }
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
    master: &'a str,
}

impl fmt::Display for Ready<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nameserver, data_dir, sets } = self;
        let (sets, folder) =
            (counted(sets.len() as u64, "broker set"), Escaped(data_dir.as_bytes()));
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
