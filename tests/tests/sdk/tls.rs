//! TLS between clients and servers, and among servers.

use std::path::PathBuf;

use apogeemq_client::TlsFiles;
use apogeemq_tests::{ClusterBuilder, Program};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;

/// An authority, and a certificate of its own for one host.
struct Files(tempfile::TempDir);

impl Files {
    fn new(host: &str) -> Self {
        let (files, mut authority) =
            (Self(tempfile::tempdir().unwrap()), CertificateParams::default());
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, files.text("ca"));
        let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new([host.into()]).unwrap().signed_by(&key, &issuer).unwrap();
        // As an editor on Windows saves it.
        let authority = format!("\u{feff}{}", issuer.pem().replace('\n', "\r\n"));
        for (name, pem) in
            [("ca", authority), ("cert", certificate.pem()), ("key", key.serialize_pem())]
        {
            std::fs::write(files.path(name), pem).unwrap();
        }
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn text(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    fn flags(&self) -> Vec<String> {
        ["ca", "cert", "key"]
            .into_iter()
            .flat_map(|name| [format!("--tls-{name}"), self.text(name)])
            .collect()
    }

    fn cluster(&self, mode: &str) -> ClusterBuilder {
        let flags = [self.flags(), vec!["--tls-mode".into(), mode.into()]].concat();
        Cluster::builder().nameserver_flags(flags.clone()).broker_flags(flags)
    }

    fn trust(&self) -> TlsFiles {
        TlsFiles::trusting(self.path("ca"))
    }

    fn shown_by(&self, other: &Self) -> TlsFiles {
        self.trust().identity(other.path("cert"), other.path("key"))
    }
}

async fn connect_with(cluster: &Cluster, files: TlsFiles) -> Result<Client, String> {
    Client::builder(cluster.addresses())
        .timeout(DEADLINE)
        .tls(files)
        .connect()
        .await
        .map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(outcome: Result<Client, String>, text: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(text)), "{:?}", outcome.err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_under_mutual_tls_replicates_fails_over_and_keeps_strangers_out() {
    let (files, foreign) = (Files::new("127.0.0.1"), Files::new("127.0.0.1"));
    let cluster = files
        .cluster("mutual")
        .nameservers(3)
        .replicas(2)
        .master_flags(["--role", "SYNC_MASTER"])
        .start();
    assert_refused(
        Client::connect(cluster.addresses()).await.map_err(|error| error.to_string()),
        "only connections with TLS",
    );
    assert_refused(connect_with(&cluster, files.trust()).await, "CertificateRequired");
    assert_refused(connect_with(&cluster, files.shown_by(&foreign)).await, "UnknownCA");
    assert_refused(connect_with(&cluster, foreign.shown_by(&files)).await, "UnknownIssuer");

    let client = connect_with(&cluster, files.shown_by(&files)).await.unwrap();
    let (producer, body) = (client.producer(TOPIC), vec![7; 300_000]);
    futures_util::future::try_join_all((0..40).map(|_| producer.send(Message::new(body.clone()))))
        .await
        .unwrap();
    cluster.broker(0).kill();
    cluster.replica(0, 1).wait_for_log("leading as master");
    let mut consumer = client.consumer("g").topic(TOPIC).subscribe().await.unwrap();
    for _ in 0..40 {
        let delivery = within_deadline("a delivery", consumer.next()).await.unwrap().unwrap();
        assert_eq!(delivery.body(), &body[..]);
        delivery.ack().await.unwrap();
    }
    cluster.apogee(["lag", "--max", "0"]).args(files.flags()).run().assert_success();
    cluster.apogee(["lag"]).run().assert_exit(1).assert_stderr("--tls-ca");
    assert!(cluster.apogee(["doctor"]).run().assert_exit(1).stdout_text().contains("--tls-ca"));
    cluster.apogee(["lag", "--tls-cert", "x"]).run().assert_exit(2);
}

#[tokio::test(flavor = "multi_thread")]
async fn servers_of_neighbouring_modes_work_together_and_take_both_kinds_of_client() {
    let files = Files::new("127.0.0.1");
    let cluster =
        files.cluster("permissive").replicas(2).master_flags(["--role", "SYNC_MASTER"]).build();
    cluster.replica(0, 1).set_flag("--tls-mode", "preferred");
    cluster.servers().for_each(|server| server.start());
    for client in [connect(&cluster).await, connect_with(&cluster, files.trust()).await.unwrap()] {
        wait_until_async("SEND_OK", async || {
            client.producer(TOPIC).send(Message::new("1")).await.is_ok()
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn new_certificates_are_taken_up_while_running_and_broken_ones_are_not() {
    let (files, next) = (Files::new("127.0.0.1"), Files::new("127.0.0.1"));
    let cluster = files.cluster("required").start();
    let replace = |name| std::fs::copy(next.path(name), files.path(name)).unwrap();
    replace("cert");
    let has_warned = async || {
        connect_with(&cluster, files.trust()).await.unwrap();
        cluster.nameserver(0).log().contains("keeping the earlier certificates")
    };
    wait_until_async("a warning", has_warned).await;

    let running = connect_with(&cluster, files.trust()).await.unwrap();
    ["key", "ca"].into_iter().for_each(|name| _ = replace(name));
    wait_until_async("the new certificate", async || {
        connect_with(&cluster, next.trust()).await.is_ok()
    })
    .await;
    running.producer(TOPIC).send(Message::new("1")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn each_mistake_is_named_and_no_key_is_shown() {
    let (files, elsewhere) = (Files::new("127.0.0.1"), Files::new("elsewhere.invalid"));
    assert_refused(
        connect_with(&Cluster::start(), files.trust()).await,
        "may not be set up for it",
    );
    let misnamed = elsewhere.cluster("required").build();
    misnamed.nameserver(0).start();
    assert_refused(connect_with(&misnamed, elsewhere.trust()).await, "not valid for name");
    assert_refused(
        connect_with(&misnamed, TlsFiles::trusting(files.path("none"))).await,
        "none\" for TLS",
    );

    let secret = std::fs::read_to_string(files.path("key")).unwrap();
    for (certificate, key, cause) in [
        (files.text("key"), files.text("key"), "no certificate"),
        (files.text("cert"), files.text("cert"), "no unencrypted private key"),
        (elsewhere.text("cert"), files.text("key"), "does not go with"),
    ] {
        let flags = ["--tls-ca", &files.text("ca"), "--tls-cert", &certificate, "--tls-key", &key];
        let broker = Program::broker().current_dir(files.0.path()).args(flags).spawn();
        broker.wait_for_stderr(cause);
        assert!(
            !broker.wait().success() && !broker.stderr().contains(secret.lines().nth(1).unwrap())
        );
    }
    Program::broker().args(["--tls-mode", "mutual"]).run().assert_exit(2);
}
