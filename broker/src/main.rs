//! `apogee-broker`.

use std::process::ExitCode;

use apogeemq_broker::{Broker, Config};

fn main() -> ExitCode {
    apogeemq_node::run(Config::settings(), async |config, env, stop| {
        let broker = Broker::start(config, env).await?;
        match stop.run_until_cancelled(broker.failed()).await {
            Some(failure) => Err(failure),
            None => broker.shutdown().await,
        }
    })
}
