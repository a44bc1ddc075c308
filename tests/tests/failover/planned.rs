//! A master that hands over.

use apogeemq_trial::Promise;

use crate::workload::Workload;
use crate::{ALL, SET, SET_NAME, shape};

#[test]
fn no_send_fails_under_sync_master() {
    switch_and_restart_in_turn("SYNC_MASTER");
}

#[test]
fn no_send_fails_or_is_lost_under_async_master() {
    switch_and_restart_in_turn("ASYNC_MASTER");
}

fn switch_and_restart_in_turn(role: &str) {
    let cluster = shape(role).start();
    let mut load = Workload::start(&cluster);
    for successor in [2, 1, 0] {
        let switch = ["broker", "switch", SET_NAME, "--to", &successor.to_string()];
        cluster.apogee(switch).run().assert_success();
        assert_eq!(cluster.wait_in_sync(SET, ALL).master, Some(successor));
        load.wait_for_progress();
    }
    for _ in 0..2 {
        let old = cluster.wait_for_master(SET);
        let master = cluster.replica(SET, old);
        assert!(master.terminate().success());
        // It was replaced before it ended, and not because it had.
        assert!(master.log().contains("handing over"));
        assert!(cluster.view(SET).unwrap().master.is_some_and(|id| id != old));
        load.wait_for_progress();
        master.launch();
        cluster.wait_in_sync(SET, ALL);
    }
    load.verify(Promise::NoSendFails);
}
