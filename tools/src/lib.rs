//! `apogee`, the command line of ApogeeMQ. `docs/cli.md` is its manual.
//!
//! Each noun is a module that holds its flags, its work and its report. It reaches a cluster only
//! through the SDK, except that `dev` starts the servers' libraries in this process, and that those
//! also read and write the folders of stopped servers.
//!
//! The library is there for the program and its tests, and its API may change in any release.

#[doc(hidden)]
pub mod probe;

mod access;
mod arguments;
mod backup;
mod bench;
mod bindings;
mod broker;
mod cluster;
mod completions;
mod consume;
mod context;
mod dev;
mod dlq;
mod doctor;
mod failure;
mod filter;
mod forward;
mod group;
mod guarantee;
mod import;
mod in_order;
mod lag;
mod listing;
mod message;
mod nameserver;
mod output;
mod purge;
mod request;
mod send;
mod send_status;
mod set;
mod store;
mod tail;
mod timer;

mod topic;
mod topic_settings;
mod txn;
mod user;
mod values;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use bench::Bench;
use failure::Failure;
use tokio::runtime::Builder;

/// The whole of `apogee`'s `main`.
pub fn main() -> ExitCode {
    // Tokio would outlive a task's panic, and leave a command waiting or `dev` half alive.
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        describe(panic);
        std::process::abort();
    }));

    let arguments = match Arguments::from_process() {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let mut runtime = match arguments.command {
        // As in an application's task, a send then reaches its connection without waking a thread.
        Command::Bench(Bench::Send(_) | Bench::Txn(_)) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let outcome = (runtime.enable_all().build())
        .map_err(|error| Failure::new(format!("cannot start: {error}")))
        .and_then(|runtime| {
            // Any other command has this thread to itself, so it may block without stalling a connection.
            let outcome = runtime.block_on(run(arguments));
            // A read of stdin or a write to stdout may be blocked for good.
            runtime.shutdown_background();
            outcome
        });
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

async fn run(Arguments { global, command }: Arguments) -> Result<(), Failure> {
    match command {
        Command::Dev(dev) => dev.run(&global).await,
        Command::Send(send) => send.run(&global).await,
        Command::SendStatus(status) => status.run(&global).await,
        Command::Consume(consume) => consume.run(&global).await,
        Command::Forward(forward) => forward.run(&global).await,
        Command::Request(request) => request.run(&global).await,
        Command::Reply(reply) => reply.run(&global).await,
        Command::Lag(lag) => lag.run(&global).await,
        Command::Doctor(doctor) => doctor.run(&global).await,
        Command::Topic(topic) => topic.run(&global).await,
        Command::Group(group) => group.run(&global).await,
        Command::Dlq(dlq) => dlq.run(&global).await,
        Command::Timer(timer) => timer.run(&global).await,
        Command::Txn(txn) => txn.run(&global).await,
        Command::Message(message) => message.run(&global).await,
        Command::Cluster(cluster) => cluster.run(&global).await,
        Command::Broker(broker) => broker.run(&global).await,
        Command::Set(set) => set.run(&global).await,
        Command::Nameserver(nameserver) => nameserver.run(&global).await,
        Command::User(user) => user.run(&global).await,
        Command::Backup(backup) => backup.run(&global).await,
        Command::Import(import) => import.run(&global).await,
        Command::Store(store) => store.run(&global),
        Command::Bench(bench) => bench.run(&global).await,
        Command::Context(context) => context.run(&global),
        Command::Completions(completions) => completions.run(),
    }
}
