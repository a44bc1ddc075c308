//! Managing users, and what that does to their clients.

use apogeemq_client::{Check, CheckAnswer, SendError};
use serde_json::json;

use super::*;

#[test]
fn an_operator_makes_users_who_can_do_their_own_work_and_no_other() {
    let guarded = Guarded::start_as(Cluster::builder().nameserver_flags(["--log-level", "debug"]));
    let run = |user, line| guarded.apogee(user, line).run();
    let stranger = guarded.cluster.apogee(["topic", "list"]).run();
    stranger.assert_exit(1).assert_stderr("only clients that log in").assert_stderr("--user");

    run("cluster", "user create ops --new-secret-file ops --admin").assert_success();
    let shop = "user create shop --new-secret-file shop --publish orders*,refunds --max-rate 5000 --max-byte-rate 1GB";
    run("ops", shop).assert_success().assert_stderr("Wrote a new secret to shop");
    run("ops", shop).assert_success();
    run("ops", "user create shop --new-secret-file shop")
        .assert_exit(1)
        .assert_stderr("other rights");
    run("ops", "user create shop --new-secret-file unused")
        .assert_exit(1)
        .assert_stderr("another secret");
    assert!(!guarded.secret_file("unused").exists());
    run("ops", "user create billing --new-secret-file billing --consume orders --group bill*")
        .assert_success();
    let rights = json!([{"kind": "publish", "pattern": "orders*"}, {"kind": "publish", "pattern": "refunds"}]);
    assert_eq!(
        run("ops", "user show shop --json").json(),
        json!({"name": "shop", "rights": rights, "max_connections": null, "max_rate": 5000, "max_byte_rate": 1 << 30})
    );

    run("shop", "send orders paid").assert_success();
    run("shop", "send stock 7")
        .assert_exit(1)
        .assert_stderr("may not publish to the topic \"stock\"");
    run("shop", "consume orders --group billing --count 1")
        .assert_exit(1)
        .assert_stderr("may not consume");
    run("billing", "consume orders --group stock --count 1")
        .assert_exit(1)
        .assert_stderr("the group \"stock\"");
    assert_eq!(run("billing", "consume orders --group billing --count 1").stdout_text(), "paid\n");
    assert_eq!(run("billing", "lag --group billing --json").json()["total"], 0);
    run("billing", "dlq list billing").assert_success();
    run("billing", "lag").assert_exit(1).assert_stderr("may not monitor");
    run("billing", "topic delete orders --yes").assert_exit(1).assert_stderr("may not administer");
    run("ops", "user create watcher --new-secret-file watcher --monitor").assert_success();
    for line in [
        "lag",
        "doctor",
        "send-status",
        "cluster status",
        "topic show orders",
        "group show billing",
    ] {
        run("watcher", line).assert_success();
    }

    run("ops", "user revoke shop --publish orders").assert_exit(1).assert_stderr("has no right");
    run("ops", "user grant shop --publish orders").assert_success();
    run("ops", "user revoke shop --publish orders")
        .assert_exit(1)
        .assert_stderr("through the pattern");
    run("ops", "user grant shop --publish a.b").assert_exit(1).assert_stderr("contains '.'");
    run("ops", "user create cluster --new-secret-file shop")
        .assert_exit(1)
        .assert_stderr("built in");
    run("ops", "group reset billing --topic orders --to first --yes").assert_success();
    run("ops", "user delete shop").assert_exit(2).assert_stderr("--yes");
    run("ops", "user delete shop --yes").assert_success();
    run("shop", "send orders late")
        .assert_exit(1)
        .assert_stderr("no user \"shop\" with that secret");

    let (nameserver, broker) = (guarded.cluster.nameserver(0), guarded.cluster.broker(0));
    for (server, words) in [
        (nameserver, ["user=\"cluster\"", "CreateUser { name: \"ops\"", "outcome=\"done\""]),
        (nameserver, ["user=\"billing\"", "DeleteTopic { name: \"orders\"", "outcome=\"failed\""]),
        (broker, ["user=\"ops\"", "reset the group \"billing\"", "peer=127.0.0.1:"]),
    ] {
        let has_all = |line: &str| words.iter().all(|word| line.contains(word));
        wait_until(&format!("an audit line with {words:?}"), || server.log().lines().any(has_all));
    }
    let catalog = std::fs::read(nameserver.data_dir().join("catalog.raft")).unwrap();
    let listed = run("ops", "user list --json").stdout;
    for user in ["cluster", "ops", "shop"] {
        let secret = Secret::read(guarded.secret_file(user)).unwrap();
        for text in [nameserver.log().as_bytes(), broker.log().as_bytes(), &catalog, &listed] {
            assert!(!String::from_utf8_lossy(text).contains(secret.reveal()), "{user}");
        }
    }
}

#[test]
fn a_context_keeps_its_user_for_its_own_nameservers() {
    let guarded = Guarded::start();
    let home = guarded.folder.path();
    guarded
        .apogee("cluster", "context add prod")
        .env("XDG_CONFIG_HOME", home)
        .run()
        .assert_success();
    let apogee = |line: &str| Program::apogee().args(line.split(' ')).env("XDG_CONFIG_HOME", home);
    apogee("context use prod").run().assert_success();
    apogee("user list").run().assert_success();
    assert_eq!(apogee("context list --json").run().json()["contexts"][0]["user"], "cluster");
    let saved = std::fs::read_to_string(home.join("apogee/contexts.toml")).unwrap();
    assert!(!saved.contains(CLUSTER_SECRET));

    apogee("user list --user other").run().assert_exit(2).assert_stderr("needs its secret");
    let elsewhere = || apogee("user list -n").arg(guarded.cluster.addresses());
    elsewhere().run().assert_exit(1).assert_stderr("only clients that log in");
    elsewhere()
        .env("APOGEE_USER", "cluster")
        .env("APOGEE_SECRET", CLUSTER_SECRET)
        .run()
        .assert_success();
}

#[tokio::test(flavor = "multi_thread")]
async fn rights_that_are_granted_or_revoked_reach_clients_that_are_running() {
    let guarded = Guarded::start();
    guarded
        .create("billing", with([Right::Consume("orders".into()), Right::Group("billing".into())]))
        .await;
    let (root, client) = (guarded.connect("cluster").await, guarded.connect("billing").await);
    let mut consumer = client.consumer("billing").topic("orders").subscribe().await.unwrap();

    let refused = client.producer("orders").send(Message::new("early")).await.unwrap_err();
    assert!(matches!(refused, SendError::NotStored { .. }), "{refused:?}");
    assert_eq!(refused.cause().unwrap().refusal_code(), Some(RefusalCode::Denied));
    root.admin().update_user("billing", &with([Right::Publish("orders".into())])).await.unwrap();
    // The broker has the change once it has a topic that was made after it.
    root.producer("later").send(Message::new("")).await.unwrap();
    client.producer("orders").send(Message::new("mine")).await.unwrap();
    let delivery = within_deadline("a message", consumer.try_next()).await.unwrap().unwrap();
    assert_eq!(delivery.body(), b"mine");
    delivery.ack().await.unwrap();

    let revoke = UserOptions::new().revoke(Right::Consume("orders".into()));
    root.admin().update_user("billing", &revoke).await.unwrap();
    let ended = within_deadline("the consumer's end", consumer.try_next()).await.unwrap_err();
    assert_eq!(ended.refusal_code(), Some(RefusalCode::Denied), "{ended}");
    client.producer("orders").send(Message::new("still mine")).await.unwrap();

    root.admin()
        .update_user("billing", &UserOptions::new().secret(&"replaced".into()))
        .await
        .unwrap();
    let shut_out = guarded.client("billing").connect().await.unwrap_err();
    assert_eq!(shut_out.refusal_code(), Some(RefusalCode::Unauthenticated));
    guarded.cluster.broker(0).wait_for_log("no user \"billing\" with that secret");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_group_is_no_way_to_another_topics_half_messages() {
    let flags = ["--transaction-check-after", "100ms", "--transaction-check-interval", "100ms"];
    let shape =
        Cluster::builder().broker_flags(flags).broker_flags(["--transaction-max-checks", "1000"]);
    let guarded = Guarded::start_as(shape);
    guarded.create("spy", with([Right::Publish("own".into())])).await;
    let (root, spy) = (guarded.connect("cluster").await, guarded.connect("spy").await);

    let owner =
        root.transactional_producer("shop", "orders").build(async |_| Ok(CheckAnswer::Unknown));
    drop(owner.await.unwrap().begin(Message::new("private")).await.unwrap());
    root.shutdown().await.unwrap();

    let (seen, mut checks) = tokio::sync::mpsc::unbounded_channel();
    let producer = spy.transactional_producer("shop", "own").build(move |check: Check| {
        seen.send(check.body().to_vec()).unwrap();
        async { Ok(CheckAnswer::Unknown) }
    });
    let producer = producer.await.unwrap();
    drop(producer.begin(Message::new("own")).await.unwrap());
    // The older transaction is due whenever this one is.
    for _ in 0..3 {
        assert_eq!(within_deadline("a check", checks.recv()).await.unwrap(), b"own");
    }
}

#[test]
fn a_check_that_may_not_look_blames_the_login_and_not_the_cluster() {
    let guarded = Guarded::start();
    let create = "user create shop --new-secret-file shop --publish orders";
    guarded.apogee("cluster", create).run().assert_success();
    guarded.apogee("shop", "send orders paid").run().assert_success();

    let output = guarded.apogee("shop", "send-status").run();
    assert_eq!(output.assert_exit(1).assert_stderr("may not monitor").stdout_text(), "");
    let create = "user create watcher --new-secret-file watcher --monitor";
    guarded.apogee("cluster", create).run().assert_success();
    let output = guarded.apogee("watcher", "send-status --probe").run();
    assert!(!output.assert_exit(1).assert_stderr("apogee-probe").stderr.contains("not healthy"));
    for doctor in
        [guarded.apogee("shop", "doctor --json"), guarded.cluster.apogee(["doctor", "--json"])]
    {
        let report = doctor.run().assert_exit(1).json();
        let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_eq!(finding["check"], "unchecked");
        assert!(finding["advice"].as_str().unwrap().contains("--monitor"), "{report}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_secret_that_may_leave_the_machine_without_tls_brings_a_warning() {
    let guarded = Guarded::start();
    let create = "user create shop --new-secret-file shop";
    assert!(!guarded.apogee("cluster", create).run().assert_success().stderr.contains("warning"));
    // It is no loopback address, and still leads to the nameserver on this machine.
    let address = guarded.cluster.addresses().replace("127.0.0.1", "0.0.0.0");
    for line in [create, "user update shop --new-secret-file other --yes"] {
        let output = guarded.apogee("cluster", &format!("{line} -n {address}")).run();
        output.assert_success().assert_stderr("without TLS");
    }
}
