//! The library, on a disk that can fail.

use std::sync::Arc;

use apogeemq_nameserver::{Config, Error, Nameserver};
use apogeemq_node::Env;
use apogeemq_protocol::wire::RefusalCode;
use apogeemq_store::fs::SimulatedFileSystem;

use crate::caller::*;

async fn start(disk: &SimulatedFileSystem) -> Result<Nameserver, Error> {
    let (mut config, mut env) = (Config::new("/data"), Env::system());
    (config.listen, env.fs) = ("127.0.0.1:0".into(), Arc::new(disk.clone()));
    Nameserver::start(config, env).await
}

#[tokio::test]
async fn a_failed_sync_stops_it_and_power_loss_takes_only_what_was_not_acknowledged() {
    let disk = SimulatedFileSystem::default();
    // A shutdown frees the folder for the next start.
    start(&disk).await.unwrap().shutdown().await;
    let nameserver = start(&disk).await.unwrap();
    let mut caller = Caller::connect(nameserver.address()).await;
    assert_eq!(caller.insist(create_group("kept")).await, DONE);

    disk.fail_syncs(true);
    assert_refused(caller.ask(create_group("lost")).await, RefusalCode::OutcomeUnknown, "stopping");
    assert!(matches!(nameserver.failed().await, Error::Disk { .. }));
    nameserver.shutdown().await;

    let nameserver = start(&disk.after_power_loss(0, 0.0)).await.unwrap();
    let groups = Caller::connect(nameserver.address()).await.groups().await.groups;
    assert_eq!(groups.iter().map(|group| &group.name).collect::<Vec<_>>(), ["kept"]);
}

#[tokio::test]
async fn a_disk_that_fails_at_any_step_of_the_start_gives_an_error() {
    for steps in 0.. {
        let disk = SimulatedFileSystem::default();
        disk.fail_after_changes(steps);
        match start(&disk).await {
            Ok(_) => return assert!(steps > 10),
            Err(error) => assert!(error.to_string().contains("simulated disk failure"), "{error}"),
        }
    }
}
