//! Servers among themselves, and bringing authentication to a running cluster.

use apogeemq_tests::{Port, Server};

use super::*;

fn three_of_each() -> ClusterBuilder {
    Cluster::builder().nameservers(3).replicas(3).master_flags(["--role", "SYNC_MASTER"])
}

/// Restarts each server in turn, and after each sends a message as `client`.
async fn roll(cluster: &Cluster, client: &Client, change: impl Fn(&Server)) {
    for server in cluster.servers() {
        assert!(server.terminate().success());
        change(server);
        server.start();
        client.producer("orders").send(Message::new("meanwhile")).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_cluster_takes_up_authentication_and_then_another_secret() {
    let guarded =
        Guarded { cluster: three_of_each().start(), folder: tempfile::tempdir().unwrap() };
    let (cluster, file) = (&guarded.cluster, guarded.secret_file("cluster"));
    let anonymous = Client::builder(cluster.addresses()).timeout(DEADLINE).connect().await.unwrap();
    let options = with([Right::Publish("orders".into())]).secret(&secret_of("shop"));
    let early = anonymous.admin().create_user("shop", &options).await.unwrap_err();
    assert_eq!(early.refusal_code(), Some(RefusalCode::Unsupported));

    std::fs::write(&file, CLUSTER_SECRET).unwrap();
    roll(cluster, &anonymous, |server| {
        server.set_flag("--cluster-secret-file", file.to_str().unwrap());
        server.set_flag("--auth-mode", "permissive");
    })
    .await;
    guarded.create("shop", options).await;
    let shop = guarded.connect("shop").await;

    // The first step of replacing the secret, too.
    let new = "the next secret of the cluster";
    std::fs::write(&file, format!("{CLUSTER_SECRET}\n{new}\n")).unwrap();
    roll(cluster, &shop, |server| server.set_flag("--auth-mode", "required")).await;
    let refused = Client::connect(cluster.addresses()).await.unwrap_err();
    assert_eq!(refused.refusal_code(), Some(RefusalCode::Unauthenticated));

    for lines in [format!("{new}\n{CLUSTER_SECRET}\n"), format!("{new}\n")] {
        std::fs::write(&file, lines).unwrap();
        roll(cluster, &shop, |_| ()).await;
    }
    guarded.connect("shop").await;
    let old = guarded.client("cluster").connect().await.unwrap_err();
    assert_eq!(old.refusal_code(), Some(RefusalCode::Unauthenticated));
}

#[tokio::test(flavor = "multi_thread")]
async fn users_outlast_a_snapshot_and_brokers_know_them_with_no_nameserver_up() {
    let shape = Cluster::builder().nameserver_flags(["--snapshot-entries", "1"]).replicas(2);
    let guarded = Guarded::start_as(shape);
    guarded.create("shop", with([Right::Publish("orders".into())])).await;
    guarded.create("gone", with([Right::Admin])).await;
    guarded.connect("cluster").await.admin().delete_user("gone").await.unwrap();
    guarded.cluster.nameserver(0).restart();
    guarded.client("gone").connect().await.unwrap_err();
    guarded.connect("shop").await.producer("orders").send(Message::new("one")).await.unwrap();

    guarded.cluster.nameserver(0).kill();
    let mut stream =
        tokio::net::TcpStream::connect(guarded.cluster.broker(0).address()).await.unwrap();
    let credentials = Credentials::new("shop", secret_of("shop"));
    let verdict = apogeemq_protocol::login::log_in(&mut stream, &credentials).await.unwrap();
    assert_eq!(verdict, apogeemq_protocol::login::Verdict::Accepted);
}

#[test]
fn a_server_without_the_clusters_secret_stays_out_and_says_why() {
    let mut guarded = Guarded::start();
    let other = guarded.secret_file("other");
    std::fs::write(&other, "the secret of another cluster").unwrap();
    let flags = ["--cluster-secret-file", other.to_str().unwrap()];
    for (flags, words) in
        [(&flags[..], "it has another cluster secret"), (&[], "only clients that log in")]
    {
        let broker = guarded.cluster.add_set(flags.iter().copied());
        broker.launch();
        broker.wait_for_log(words);
    }
    let status = guarded.apogee("cluster", "cluster status --json").run().json();
    assert_eq!(status["sets"].as_array().unwrap().len(), 1);

    // Nor does a broker that has a secret take the word of a nameserver that has none.
    let mut open = Cluster::builder().sets(0).start();
    let broker = open.add_set(flags);
    broker.launch();
    broker.wait_for_log("cannot show that it belongs here");
}

#[test]
fn a_secret_that_cannot_be_used_stops_the_start() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "hush\n").unwrap();
    for (flags, status, words) in [
        (["--cluster-secret-file", file.path().to_str().unwrap()], 1, "16 characters at least"),
        (["--cluster-secret-file", "/no/such/file"], 1, "No such file"),
        (["--auth-mode", "required"], 2, "needs `cluster_secret_file`"),
    ] {
        for server in
            [Server::nameserver(Port::reserve(), flags), Server::broker(Port::reserve(), flags)]
        {
            let output = server.program().run();
            output.assert_exit(status).assert_stderr(words);
            assert!(!output.stderr.contains("hush"));
        }
    }
}

#[test]
fn changes_are_audited_whatever_the_log_level() {
    let cluster = Cluster::builder()
        .sets(0)
        .nameserver_flags(["--log-level", "error", "--log-format", "json"])
        .build();
    cluster.nameserver(0).launch();
    wait_until("a group", || cluster.apogee(["group", "create", "billing"]).run().status.success());
    cluster.nameserver(0).wait_for_log("}\n");
    let event: serde_json::Value = serde_json::from_str(&cluster.nameserver(0).log()).unwrap();
    assert_eq!(
        [&event["message"], &event["user"], &event["outcome"]],
        ["audit", "(anonymous)", "done"]
    );
}
