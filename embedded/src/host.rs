//! The thread that runs the two servers, and takes its owner's orders one at a time.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, fs};

use apogeemq_broker::Broker;
use apogeemq_broker::controls::Controls;
use apogeemq_nameserver::Nameserver;
use apogeemq_node::Env;
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};

use crate::{Builder, Config, Error};

const THREAD_NAME: &str = "apogeemq-embedded";
/// Holds the milliseconds by which the clock is ahead, so that it never runs backwards for a log.
const CLOCK_FILE: &str = "clock-lead";

type Reply<T = ()> = oneshot::Sender<Result<T, Error>>;
type Answer<T = ()> = oneshot::Receiver<Result<T, Error>>;
type Orders = mpsc::UnboundedReceiver<(Order, Reply)>;

#[derive(Debug)]
pub(crate) enum Order {
    Advance(Duration),
    Restart,
    Stop,
    /// Stop, for an owner that will not look at the outcome.
    Abandon,
}

/// Where the servers are, once they have started.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub address: String,
    pub data_dir: PathBuf,
    pub controls: Controls,
}

#[derive(Debug)]
pub(crate) struct Host {
    orders: mpsc::UnboundedSender<(Order, Reply)>,
    thread: Option<JoinHandle<()>>,
}

impl Host {
    pub fn spawn(settings: Builder) -> Result<(Self, Answer<Site>), Error> {
        let ((orders, inbox), (started, answer)) = (mpsc::unbounded_channel(), oneshot::channel());
        let thread = thread::Builder::new().name(THREAD_NAME.into());
        let thread = thread.spawn(|| run(settings, started, inbox)).map_err(Error::Thread)?;
        Ok((Self { orders, thread: Some(thread) }, answer))
    }

    pub fn ask(&self, order: Order) -> Answer {
        let (reply, answer) = oneshot::channel();
        _ = self.orders.send((order, reply));
        answer
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        drop(self.ask(Order::Abandon));
        // A panic of the thread has been printed, and reported as `Error::Stopped`.
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(mut settings: Builder, started: Reply<Site>, orders: Orders) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.thread_name(THREAD_NAME).enable_all().build().map_err(Error::Thread);
    let prepared = runtime.and_then(|runtime| {
        let (dir, temporary) = folder(settings.data_dir.take())?;
        let servers = runtime.block_on(Servers::start(settings, dir))?;
        Ok((runtime, temporary, servers))
    });
    let (runtime, temporary, servers) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return drop(started.send(Err(error))),
    };
    _ = started.send(Ok(servers.site.clone()));
    let last_word = runtime.block_on(servers.obey(orders, temporary.is_some()));
    // This waits for the disk's jobs, so nothing writes to the folder while it is removed.
    drop(runtime);
    drop(temporary);
    if let Some((reply, outcome)) = last_word {
        _ = reply.send(outcome);
    }
}

fn folder(lasting: Option<PathBuf>) -> Result<(PathBuf, Option<TempDir>), Error> {
    if let Some(dir) = lasting {
        return Ok((dir, None));
    }
    let temporary = TempDir::with_prefix("apogeemq-")
        .map_err(|cause| Error::File { path: env::temp_dir(), cause })?;
    Ok((temporary.path().into(), Some(temporary)))
}

struct Servers {
    site: Site,
    config: Config,
    nameserver: Nameserver,
    /// Unless a restart has failed.
    broker: Option<Broker>,
}

impl Servers {
    /// The folder is laid out like that of `apogee dev`.
    async fn start(settings: Builder, data_dir: PathBuf) -> Result<Self, Error> {
        let Builder { port, broker: mut config, .. } = settings;
        let mut names = apogeemq_nameserver::Config::new(data_dir.join("nameserver"));
        names.listen = format!("127.0.0.1:{port}");
        (names.cluster, names.tls, names.auth) =
            (config.cluster.clone(), config.tls.clone(), config.auth.clone());
        let nameserver = Nameserver::start(names, Env::system()).await?;

        let address = nameserver.address().to_owned();
        config.nameservers = vec![address.clone()];
        config.data_dir = data_dir.join(&config.name);
        let controls = Controls::ahead_by(read_lead(&data_dir)?);
        let site = Site { address, data_dir, controls };
        let mut servers = Self { site, config, nameserver, broker: None };
        servers.start_broker().await?;
        Ok(servers)
    }

    /// Returns the answer to [`Order::Stop`], which is to be given once everything is free.
    async fn obey(
        mut self,
        mut orders: Orders,
        is_temporary: bool,
    ) -> Option<(Reply, Result<(), Error>)> {
        loop {
            let (order, reply) = orders.recv().await?;
            let outcome = match order {
                Order::Advance(by) => self.advance(by).await,
                Order::Restart => self.restart().await,
                // Nobody will read the log again, so there is nothing to finish.
                Order::Abandon if is_temporary => return None,
                Order::Stop | Order::Abandon => {
                    let outcome = self.stop_broker().await;
                    self.nameserver.shutdown().await;
                    return Some((reply, outcome));
                }
            };
            _ = reply.send(outcome);
        }
    }

    async fn advance(&self, by: Duration) -> Result<(), Error> {
        let Site { data_dir, controls, .. } = &self.site;
        let broker = self.broker.as_ref().ok_or(Error::Stopped)?;
        let outcome = tokio::select! {
            biased;
            failure = broker.failed() => Err(failure.into()),
            outcome = controls.advance(by) => outcome.map_err(Error::from),
        };
        outcome.and(write_lead(data_dir, controls.lead()))
    }

    async fn restart(&mut self) -> Result<(), Error> {
        self.stop_broker().await?;
        self.start_broker().await
    }

    async fn start_broker(&mut self) -> Result<(), Error> {
        let controls = self.site.controls.clone();
        let broker = Broker::start_with(self.config.clone(), Env::system(), controls).await?;
        tokio::select! {
            ready = broker.ready() => ready?,
            failure = self.nameserver.failed() => return Err(failure.into()),
        }
        self.broker = Some(broker);
        Ok(())
    }

    async fn stop_broker(&mut self) -> Result<(), Error> {
        let Some(broker) = self.broker.take() else { return Ok(()) };
        Ok(broker.shutdown().await?)
    }
}

fn read_lead(data_dir: &Path) -> Result<Duration, Error> {
    let path = data_dir.join(CLOCK_FILE);
    let lead_ms = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        text => text.and_then(|text| text.trim().parse().map_err(io::Error::other)),
    };
    lead_ms.map(Duration::from_millis).map_err(|cause| Error::File { path, cause })
}

fn write_lead(data_dir: &Path, lead: Duration) -> Result<(), Error> {
    let path = data_dir.join(CLOCK_FILE);
    let draft = path.with_extension("new");
    fs::write(&draft, format!("{}\n", lead.as_millis()))
        .and_then(|()| fs::rename(&draft, &path))
        .map_err(|cause| Error::File { path, cause })
}
