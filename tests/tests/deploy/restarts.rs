//! Each deployment under load, while its servers are restarted and moved.

use std::thread;

use apogeemq_tests::{wait_for, wait_until};

use crate::hosts::{Host, Load, Site};
use crate::plans::{self, Tls};

/// What every deployment promises before anyone has changed a setting.
fn assert_is_safe(site: &Site) {
    wait_until("a clean bill", || site.apogee("doctor").run().status.success());
    let status = site.apogee("cluster status --json").run().assert_success().json();
    assert_eq!(crate::items(&status["nameservers"]).count(), 3);
    assert_eq!(crate::items(&status["sets"]).count(), site.groups().len() - 1);
    for set in crate::items(&status["sets"]) {
        assert!(set["flush"] == "SYNC_FLUSH" && set["replication"] == "SYNC_MASTER", "{set}");
        assert_eq!(crate::items(&set["in_sync"]).count(), 3);
    }
    site.apogee("send misspelt hello").run().assert_exit(1).assert_stderr("misspelt");
    site.stranger().args(["topic", "list"]).run().assert_exit(1).assert_stderr("log in");
}

/// The next is stopped the moment that readiness allows, which is the hardest case for that gate.
fn restart_in_turn<'a>(hosts: impl IntoIterator<Item = &'a Host>) {
    for host in hosts {
        host.stop();
        host.launch();
        host.wait_ready();
    }
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn no_send_fails_while_compose_restarts_each_server() {
    let site = Site::start(plans::compose(Tls::Off));
    assert_is_safe(&site);
    let load = Load::start(&site);
    restart_in_turn(site.hosts());
    load.wait_for_progress();
    restart_in_turn(site.hosts().iter().rev());
    load.finish();
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn no_send_fails_while_systemd_restarts_each_server() {
    let site = Site::start(plans::systemd());
    assert_is_safe(&site);
    let load = Load::start(&site);
    restart_in_turn(site.hosts());
    load.finish();
}

/// As at `helm upgrade`: all StatefulSets at once, each from its last pod to its first.
#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn no_send_fails_while_kubernetes_replaces_each_pod_at_a_new_address() {
    let site = Site::start(plans::helm(Tls::On));
    assert_is_safe(&site);
    let load = Load::start(&site);
    for _upgrade in 0..2 {
        thread::scope(|scope| {
            for pods in site.groups().into_values() {
                scope.spawn(|| {
                    for pod in pods.into_iter().rev() {
                        pod.stop();
                        pod.unplug();
                        pod.return_elsewhere();
                        pod.wait_ready();
                    }
                });
            }
        });
        load.wait_for_progress();
    }
    load.finish();
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn no_send_fails_when_the_leader_and_the_masters_vanish_and_return_at_new_addresses() {
    let site = Site::start(plans::helm(Tls::Off));
    let load = Load::start(&site);
    for hosts in site.groups().into_values() {
        let leader = wait_for("a leader", || hosts.iter().find(|host| host.leads()));
        leader.vanish();
        load.wait_for_progress();
        leader.return_elsewhere();
        leader.wait_ready();
    }
    load.finish();
}

/// As after `docker compose down` and `up`, which hands the addresses out again.
#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn a_client_carries_on_after_all_servers_return_at_each_others_addresses() {
    let site = Site::start(plans::compose(Tls::Off));
    let load = Load::start(&site);
    let paused = load.pause();
    thread::scope(|scope| site.hosts().iter().for_each(|host| _ = scope.spawn(|| host.stop())));
    site.rotate_addresses();
    site.hosts().iter().for_each(Host::publish_address);
    site.hosts().iter().for_each(Host::launch);
    site.hosts().iter().for_each(Host::wait_ready);
    drop(paused);
    load.finish();
}
