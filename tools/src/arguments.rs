//! The list of commands, and the flags that they all take.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use apogeemq_client::{Admin, Client, ClientBuilder};
use apogeemq_protocol::transport::parse_address_list;
use clap::Parser;

use crate::access::Access;
use crate::context::Contexts;
use crate::failure::{Failure, WRONG_USAGE};
use crate::output::{Format, Report, note};
use crate::{
    bench, broker, cluster, consume, dev, dlq, doctor, group, lag, message, nameserver, send,
    send_status, set, timer, topic, txn, values,
};

pub const DEFAULT_NAMESERVER: &str = "127.0.0.1:9876";
/// The first that is set counts. The second is RocketMQ's.
const NAMESERVER_VARIABLES: [&str; 2] = ["APOGEE_NAMESERVERS", "NAMESRV_ADDR"];

/// The command line of ApogeeMQ
#[derive(Debug, Parser)]
#[command(name = "apogee", version, max_term_width = 100)]
#[command(after_help = "Examples:
  apogee dev
  apogee send orders hello
  apogee consume orders --group billing --idle 2s
  apogee lag")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Run a nameserver and brokers in this process, for development
    Dev(dev::Dev),
    /// Send one message, or one for each line of stdin
    Send(send::Send),
    /// Show whether sends are healthy, or what became of a message
    SendStatus(send_status::SendStatus),
    /// Print a group's messages and ack them
    Consume(consume::Consume),
    /// Send each message of one topic to another, exactly once
    Forward(crate::forward::Forward),
    /// Send a message and print its reply
    Request(crate::request::Request),
    /// Answer a topic's requests, and print them
    Reply(crate::request::Reply),
    /// Show what groups have not acked yet
    Lag(lag::Lag),
    /// Check the cluster, and say what to do about each problem
    Doctor(doctor::Doctor),
    /// Create, list, show, grow, update, purge and delete topics
    #[command(subcommand)]
    Topic(topic::Topic),
    /// Create, show, update, bind, reset, pause, purge and delete consumer groups
    #[command(subcommand)]
    Group(group::Group),
    /// List, show, replay and purge a group's dead letters
    #[command(subcommand)]
    Dlq(dlq::Dlq),
    /// List and cancel messages that were sent with a delay
    #[command(subcommand)]
    Timer(timer::Timer),
    /// List, show, decide and recheck transactions
    #[command(subcommand)]
    Txn(txn::Txn),
    /// Look up stored messages by id or key, or follow a topic
    #[command(subcommand)]
    Message(message::Message),
    /// Show the nameservers and broker sets, or end an upgrade
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Switch or elect a set's master, drain a set, or remove a dead broker
    #[command(subcommand)]
    Broker(broker::Broker),
    /// Remove a broker set
    #[command(subcommand)]
    Set(set::Set),
    /// Add and remove nameservers, or recover from their loss
    #[command(subcommand)]
    Nameserver(nameserver::Nameserver),
    /// Create, list, show, change and delete users and their rights
    #[command(subcommand)]
    User(crate::user::User),
    /// Create, verify and restore backups
    #[command(subcommand)]
    Backup(crate::backup::Backup),
    /// Copy topics, groups and messages from another system
    #[command(subcommand)]
    Import(crate::import::Import),
    /// Verify or dump a stopped broker's data folder
    #[command(subcommand)]
    Store(crate::store::Store),
    /// Measure throughput and latency
    #[command(subcommand)]
    Bench(bench::Bench),
    /// Save clusters by name, and choose among them
    #[command(subcommand)]
    Context(crate::context::Context),
    /// Print a script with which a shell completes commands and flags
    Completions(crate::completions::Completions),
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The nameservers [default: $APOGEE_NAMESERVERS, $NAMESRV_ADDR, the current context's or 127.0.0.1:9876]
    #[arg(short, long, global = true, value_name = "HOST:PORT,...")]
    #[arg(value_parser = values::address_list)]
    nameservers: Option<String>,
    /// The saved context whose nameservers, user and TLS files to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Print JSON for scripts
    #[arg(long, global = true)]
    json: bool,
    /// How long to wait for any one answer from the cluster
    #[arg(long, global = true, value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = values::duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub access: Access,
}

impl Arguments {
    /// The process's arguments, or else the exit status once help or a mistake has been shown.
    pub fn from_process() -> Result<Self, ExitCode> {
        Self::try_parse().map_err(|error| {
            if error.use_stderr() {
                // Not `error.print()`, which repeats the offending argument unescaped.
                note(error.render());
                WRONG_USAGE.into()
            } else {
                let _ = error.print();
                ExitCode::SUCCESS
            }
        })
    }
}

impl Global {
    pub fn format(&self) -> Format {
        if self.json { Format::Json } else { Format::People }
    }

    pub fn print(&self, report: &impl Report) -> Result<(), Failure> {
        self.format().print(report)
    }

    pub fn client(&self) -> Result<ClientBuilder, Failure> {
        let (nameservers, saved) = self.cluster()?;
        self.access.clone().or(saved).apply(Client::builder(nameservers).timeout(self.timeout))
    }

    pub async fn connect(&self) -> Result<Client, Failure> {
        Ok(self.client()?.connect().await?)
    }

    pub async fn admin(&self) -> Result<Admin, Failure> {
        Ok(self.connect().await?.admin())
    }

    /// Whether requests to the nameservers may leave this machine without TLS.
    pub fn is_in_the_clear(&self) -> Result<bool, Failure> {
        let (nameservers, saved) = self.cluster()?;
        let is_local = |address: &String| match address.parse::<SocketAddr>() {
            Ok(address) => address.ip().is_loopback(),
            Err(_) => address.starts_with("localhost:"),
        };
        let is_local = parse_address_list(&nameservers).is_ok_and(|all| all.iter().all(is_local));
        Ok(!is_local && self.access.clone().or(saved).tls_ca.is_none())
    }

    /// What `-n` was given.
    pub fn nameservers_flag(&self) -> Option<&str> {
        self.nameservers.as_deref()
    }

    /// The nameservers, and what a context has saved for them. The current context is left out
    /// whole when other nameservers are named, so that its user is not shown to another cluster.
    fn cluster(&self) -> Result<(String, Access), Failure> {
        if let Some(name) = &self.context {
            let (list, access) = Contexts::load()?.cluster_of(name)?;
            return Ok((self.nameservers.clone().unwrap_or(list), access));
        }
        let list = match (&self.nameservers, nameserver_variable()) {
            (Some(list), _) => list.clone(),
            (None, Some((name, list))) => values::address_list(&list.to_string_lossy())
                .map_err(|error| Failure::usage(format!("in the variable {name}: {error}")))?,
            (None, None) => match Contexts::load()? {
                ref saved @ Contexts { current: Some(ref name), .. } => {
                    return saved.cluster_of(name);
                }
                _ => DEFAULT_NAMESERVER.into(),
            },
        };
        Ok((list, Access::default()))
    }
}

/// The variable that names the nameservers, if one does, and its value.
pub fn nameserver_variable() -> Option<(&'static str, OsString)> {
    let set = |name| Some((name, std::env::var_os(name).filter(|value| !value.is_empty())?));
    NAMESERVER_VARIABLES.into_iter().find_map(set)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// Checks that each line of `text` that runs `apogee` parses, and returns those lines.
    fn parse_examples(text: &str) -> Vec<&str> {
        let commands =
            text.lines().filter(|line| !line.starts_with('|')).flat_map(|line| line.split(" | "));
        let commands = commands.map(|command| command.trim().trim_start_matches("$ "));
        let examples: Vec<_> = commands.filter(|command| command.starts_with("apogee ")).collect();
        for example in &examples {
            let words = example.split(' ').take_while(|word| !["<", ">", "#"].contains(word));
            if let Err(error) = Arguments::try_parse_from(words.filter(|word| !word.is_empty())) {
                panic!("`{example}`: {error}");
            }
        }
        examples
    }

    fn for_each_command(parent: &clap::Command, path: &str, visit: fn(&clap::Command, &str)) {
        if !parent.has_subcommands() {
            visit(parent, path);
        }
        for child in parent.get_subcommands() {
            for_each_command(child, &format!("{path} {}", child.get_name()), visit);
        }
    }

    #[test]
    fn every_command_has_examples_of_itself_that_parse() {
        let root = Arguments::command();
        assert!(!parse_examples(&root.get_after_help().unwrap().to_string()).is_empty());
        for_each_command(&root, "apogee", |command, path| {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(parse_examples(&help).iter().any(|line| line.starts_with(path)), "{path}");
        });
    }

    #[test]
    fn the_manual_covers_every_command_and_flag_with_examples_that_parse() {
        const MANUAL: &str = include_str!("../../docs/cli.md");
        assert!(!parse_examples(MANUAL).is_empty());
        for_each_command(&Arguments::command(), "apogee", |command, path| {
            assert!(MANUAL.contains(path), "{path}");
            for flag in command.get_arguments().filter_map(clap::Arg::get_long) {
                assert!(MANUAL.contains(&format!("--{flag}")), "{path} --{flag}");
            }
        });
    }
}
