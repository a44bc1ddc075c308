//! The manual's way back from a lost quorum, in each deployment and under load.

use std::fs;

use apogeemq_tests::{wait_for, wait_until};

use crate::hosts::{Load, Site};
use crate::items;
use crate::plans::{self, Plan, STATE, Tls};

/// The survivor is the second, so that nothing can depend on its being the first.
fn recover_from_a_lost_quorum(plan: Plan) {
    let site = Site::start(plan);
    let load = Load::start(&site);
    let nameservers = &site.groups()["nameserver"];
    for host in nameservers {
        host.stop();
        fs::rename(host.state().join("nameserver"), host.state().join("old")).unwrap();
    }
    load.wait_for_progress();

    let apogee = site.apogee_on(nameservers[1]);
    let recover =
        format!("nameserver recover --from-folder {STATE}/old --into {STATE}/nameserver --id 2");
    let output = wait_for("the brokers to miss their nameservers", || {
        Some(apogee(&recover).run()).filter(|output| !output.stderr.contains("with a quorum"))
    });
    output.assert_success();
    nameservers.iter().for_each(|host| host.launch_after_recovery());
    nameservers[1].wait_ready();
    for (id, host) in [(1, nameservers[0]), (3, nameservers[2])] {
        host.wait_for_log("listening");
        site.apogee(&format!("nameserver add {id} {}:9876", host.name())).run().assert_success();
        host.wait_ready();
    }
    load.wait_for_progress();

    // A machine can be replaced while they are told to join, and the usual settings work again.
    nameservers[1].stop();
    fs::remove_dir_all(nameservers[1].state().join("nameserver")).unwrap();
    nameservers[1].launch_after_recovery();
    nameservers[1].wait_ready();
    for host in nameservers {
        host.stop();
        host.launch();
        host.wait_ready();
    }
    wait_until("a clean bill", || site.apogee("doctor").run().status.success());
    let status = site.apogee("cluster status --json").run().assert_success().json();
    assert_eq!(items(&status["nameservers"]).filter(|it| it["knows_leader"] == true).count(), 3);
    load.finish();
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn no_send_fails_while_the_nameservers_are_recovered_under_compose() {
    recover_from_a_lost_quorum(plans::compose(Tls::Off));
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn no_send_fails_while_the_nameservers_are_recovered_under_kubernetes() {
    recover_from_a_lost_quorum(plans::helm(Tls::On));
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn no_send_fails_while_the_nameservers_are_recovered_under_systemd() {
    recover_from_a_lost_quorum(plans::systemd());
}
