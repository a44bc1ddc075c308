//! `apogee import`. `docs/migration.md` has the procedure.
//!
//! An import only reads the source. Topics' queues are copied one to one, in as many passes as the
//! user likes. The cut-over then fixes one moment of the source: it copies the queues up to there,
//! spools what is delayed or has failed, saves that cut, and loads the spool and the positions.
//!
//! No progress is recorded on the side. What the target holds says how far each step has come, so
//! a kill at any point leaves neither a duplicate nor a gap.

mod copy;
mod cut;
mod delayed;
mod gather;
mod halves;
mod lane;
mod layout;
mod leftovers;
mod load;
mod marks;
mod message;
mod meter;
mod report;
mod run;
mod source;
pub(crate) mod spool;
mod state;
mod survey;

use std::path::PathBuf;
use std::time::Duration;

use apogeemq_client::{Secret, TlsFiles};
use apogeemq_protocol::tls::Tls;

use self::report::Report;
use self::run::Run;
use self::source::{Source, Terms};
use self::state::{Folder, State};
use crate::arguments::Global;
use crate::failure::Failure;
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Import {
    /// Copy topics, groups and messages from a running RocketMQ cluster
    Rocketmq(Rocketmq),
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee import rocketmq --from old-ns:9876 --cut-over --dry-run
  apogee import rocketmq --from old-ns:9876
  apogee import rocketmq --from old-ns:9876 --messages --state import-state
  apogee import rocketmq --from old-ns:9876 --cut-over --state import-state")]
pub struct Rocketmq {
    /// RocketMQ's nameservers
    #[arg(long, value_name = "HOST:PORT,...", value_parser = values::address_list)]
    from: String,
    /// Also copy the topics' messages; a later run adds those that are new
    #[arg(long)]
    messages: bool,
    /// The last run: also copy positions, delayed messages, retries and dead letters
    #[arg(long)]
    cut_over: bool,
    /// The folder in which the import keeps what it needs to go on; needed to copy messages
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Show what would be copied and left behind, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Import this topic and its groups rather than all; may be repeated
    #[arg(long = "topic", value_name = "NAME", value_parser = values::topic)]
    topics: Vec<String>,
    /// Leave out the messages that every group of their topic has consumed
    #[arg(long)]
    unread: bool,
    /// What the cut-over is to leave behind
    #[arg(long, value_name = "PART,...", value_delimiter = ',', requires = "cut_over")]
    without: Vec<Part>,
    /// Put a broker's queues on this set [default: the set of the same name, or the only one]
    #[arg(long, value_name = "BROKER=SET", value_parser = mapping)]
    map: Vec<(String, String)>,
    /// Which of RocketMQ's clusters, if its nameservers have several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// How many queues to copy at a time
    #[arg(long, value_name = "N", default_value_t = 8)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    parallel: u16,
    /// How long RocketMQ must be unused before the cut-over goes ahead
    #[arg(long, value_name = "DURATION", default_value = "6s", value_parser = values::duration)]
    quiet_for: Duration,
    /// Cut over although RocketMQ is in use, and leave damaged messages behind
    #[arg(long)]
    force: bool,
    /// Sign requests to RocketMQ with this access key
    #[arg(long, value_name = "KEY", requires = "secret_key_file")]
    access_key: Option<String>,
    /// The file with its secret key
    #[arg(long, value_name = "FILE", requires = "access_key")]
    secret_key_file: Option<PathBuf>,
    /// Use TLS with RocketMQ, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    from_tls_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Positions,
    Delayed,
    Retries,
    DeadLetters,
}

impl Import {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Rocketmq(rocketmq) => rocketmq.run(global).await,
        }
    }
}

impl Rocketmq {
    async fn run(self, global: &Global) -> Result<(), Failure> {
        if (self.messages || self.cut_over) && !self.dry_run && self.state.is_none() {
            return Err(Failure::usage("copying messages needs a folder for its state")
                .hint("add --state DIR, and give the same one to every later run"));
        }
        let terms = self.terms(global.timeout)?;
        let find_source = Source::find(&self.from, self.cluster.as_deref(), terms);
        let folder =
            self.state.as_deref().filter(|_| !self.dry_run).map(Folder::open).transpose()?;
        let mut state = State::read(self.state.as_deref())?;
        if let Some(cut) = &state.cut
            && (!self.cut_over || self.dry_run || cut.wanted != self.topics)
        {
            return Err(Failure::new("this import has been cut over, so it copies nothing more")
                .hint("--cut-over with the same topics finishes or checks it; give others a new --state"));
        }
        let run =
            Run { flags: &self, admin: global.admin().await?, timeout: global.timeout, folder };
        let (source, mut report) = match &state.cut {
            None => {
                let source = find_source.await?;
                let report = run.copy(&source, &mut state).await?;
                (Ok(source), report)
            }
            Some(cut) => (find_source.await, cut.report.clone()),
        };
        run.load(&mut state).await?;
        let Some(cut) = &state.cut else { return global.print(&report) };

        let changes = async { run::changes(&source?, &cut.wanted, &cut.seen).await }.await;
        let late = changes.as_ref().map_or(&[][..], |changes| changes);
        report = Report { left_behind: [late, &report.left_behind].concat(), ..report };
        global.print(&report)?;
        match changes {
            Err(failure) => Err(failure.context("the cut-over is complete, but is not checked")),
            Ok(changes) if changes.is_empty() || self.force => Ok(()),
            Ok(_) => {
                Err(Failure::new("the cut-over is complete, but RocketMQ has been used since")
                    .hint("find the clients that have not moved, and send the late messages again"))
            }
        }
    }

    fn terms(&self, timeout: Duration) -> Result<Terms, Failure> {
        let secret = self.secret_key_file.as_ref().map(|path| {
            Secret::read(path).map_err(|error| {
                Failure::usage(format!("cannot read a secret key from {path:?}: {error}"))
            })
        });
        let tls = self.from_tls_ca.as_ref().map(|authority| {
            let files = TlsFiles::trusting(authority);
            let pem = files.read(|path| std::fs::read(path))?;
            Tls::new(files, pem, false)
        });
        let keys = self.access_key.clone().zip(secret.transpose()?);
        Ok(Terms { keys, tls: tls.transpose().map_err(Failure::usage)?, timeout })
    }
}

fn mapping(text: &str) -> Result<(String, String), String> {
    let (broker, set) = text.split_once('=').ok_or("write BROKER=SET, such as broker-a=east")?;
    Ok((broker.into(), values::set(set).map_err(|error| error.to_string())?))
}
