//! Both servers as the next release would be if it raised the format level and changed nothing else.
//! It is run under the name of the one that it is to be.

use std::process::ExitCode;

use apogeemq_node::Env;

fn main() -> ExitCode {
    let name = std::env::args_os().next().unwrap_or_default();
    if name == "apogee-broker" { broker() } else { nameserver() }
}

fn one_level_up(mut env: Env) -> Env {
    env.format_level += 1;
    env
}

fn broker() -> ExitCode {
    use apogeemq_broker::{Broker, Config};
    apogeemq_node::run(Config::settings(), async |config, env, stop| {
        let broker = Broker::start(config, one_level_up(env)).await?;
        match stop.run_until_cancelled(broker.failed()).await {
            Some(failure) => Err(failure),
            None => broker.shutdown().await,
        }
    })
}

fn nameserver() -> ExitCode {
    use apogeemq_nameserver::{Config, Error, Nameserver};
    apogeemq_node::run(Config::settings(), async |config, env, stop| -> Result<(), Error> {
        let nameserver = Nameserver::start(config, one_level_up(env)).await?;
        let failure = stop.run_until_cancelled(nameserver.failed()).await;
        nameserver.shutdown().await;
        failure.map_or(Ok(()), Err)
    })
}
