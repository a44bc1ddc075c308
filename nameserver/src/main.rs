//! `apogee-nameserver`.

use std::process::ExitCode;

use apogeemq_nameserver::{Config, Error, Nameserver};

fn main() -> ExitCode {
    apogeemq_node::run(Config::settings(), async |config, env, stop| -> Result<(), Error> {
        let nameserver = Nameserver::start(config, env).await?;
        let failure = stop.run_until_cancelled(nameserver.failed()).await;
        nameserver.shutdown().await;
        failure.map_or(Ok(()), Err)
    })
}
