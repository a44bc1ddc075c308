//! The commented configurations, as far as they can be run on one host.

use apogeemq_tests::Cluster;

use crate::{shipped, write};

#[test]
fn a_nameserver_on_every_interface_advertises_its_entry_in_peers() {
    let file = shipped("config/nameserver.toml");
    let words = ["apogee-nameserver", "--id", "2", "-c", file.to_str().unwrap()];
    let loaded =
        apogeemq_nameserver::Config::settings().load(words.map(std::ffi::OsString::from), |_| None);
    assert_eq!(loaded.unwrap().config.advertise.as_deref(), Some("ns2.internal:9876"));
}

#[test]
fn they_run_a_cluster_on_loopback() {
    let folder = tempfile::tempdir().unwrap();
    let secret = folder.path().join("secret").display().to_string();
    write(&secret, "a secret that only this test knows");
    let cluster = Cluster::builder().nameservers(3).replicas(3).monitored().build();
    cluster.replicas(0)[1..].iter().for_each(|slave| slave.set_flag("--role", "SLAVE"));
    for (kind, servers) in [("nameserver", cluster.nameservers()), ("broker", cluster.replicas(0))]
    {
        for server in servers {
            server.set_flag("--config", shipped(&format!("config/{kind}.toml")).to_str().unwrap());
            server.set_flag("--advertise", &server.address());
            server.set_flag("--cluster-secret-file", &secret);
            server.launch();
        }
    }
    cluster.servers().for_each(|server| server.wait_ready());
    assert!(cluster.broker(0).log().contains("SYNC_FLUSH: every"));
    let login = ["--user", "cluster", "--secret-file", &secret];
    cluster.apogee(["send", "orders", "first"]).args(login).run().assert_exit(1);
    cluster.apogee(["topic", "create", "orders"]).args(login).run().assert_success();
    cluster.apogee(["send", "orders", "first"]).args(login).run().assert_success();
}
