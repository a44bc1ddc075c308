//! What becomes of users when the nameservers are lost.

use apogeemq_tests::{Output, wait_for};

use super::*;

fn recover(guarded: &Guarded) -> Output {
    let nameserver = guarded.cluster.nameserver(0);
    nameserver.kill();
    nameserver.wipe();
    let recover = || guarded.apogee("cluster", "nameserver recover --from-backup backup");
    let output = wait_for("the broker to miss its nameserver", || {
        let output = recover().arg("--into").arg(nameserver.data_dir()).run();
        Some(output).filter(|output| !output.stderr.contains("with a quorum"))
    });
    output.assert_success();
    nameserver.start();
    output
}

#[test]
fn users_come_back_from_a_running_broker_or_else_with_a_warning_from_the_backup() {
    let guarded = Guarded::start();
    let run = |user, line: &str| guarded.apogee(user, line).run();
    run("cluster", "user create ops --admin --new-secret-file ops").assert_success();
    run("ops", "user create former --publish t --new-secret-file former").assert_success();
    run("ops", "backup create backup").assert_success();
    guarded.cluster.nameserver(0).wait_for_log("GetCatalogImage");
    guarded.cluster.broker(0).wait_for_log("take a backup");
    run("ops", "user delete former --yes").assert_success();
    run("ops", "user create later --publish t --new-secret-file later").assert_success();
    run("ops", "send t hello").assert_success();

    assert!(!recover(&guarded).stderr.contains("warning"));
    run("later", "send t hello").assert_success();
    run("former", "topic list").assert_exit(1);

    guarded.cluster.nameserver(0).kill();
    guarded.cluster.broker(0).kill();
    guarded.cluster.broker(0).launch();
    guarded.cluster.broker(0).wait_for_log("waiting for a nameserver");
    recover(&guarded).assert_stderr("the users are those of an older catalog");
    run("former", "send t hello").assert_success();
}
