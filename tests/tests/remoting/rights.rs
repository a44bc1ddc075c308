//! Signatures, and the rights of those who sign.

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::{push, request, response, version};
use apogeemq_protocol::remoting::sys_flag::COMMITTED;
use apogeemq_tests::{Cluster, wait_until};
use serde_json::json;
use tempfile::TempDir;

use crate::stock::*;
use crate::transactions::{end, half};
use crate::{GROUP, TOPIC};

fn secret(user: &str) -> String {
    format!("the long secret of {user}")
}

/// A set of two that knows the users `owner` and `other`, with the folder of their secrets.
fn guarded() -> (TempDir, Cluster) {
    let folder = tempfile::tempdir().unwrap();
    for user in ["cluster", "owner", "other"] {
        std::fs::write(folder.path().join(user), secret(user)).unwrap();
    }
    let file = folder.path().join("cluster");
    let flags = ["--cluster-secret-file", file.to_str().unwrap()];
    let cluster = Cluster::builder()
        .replicas(2)
        .monitored()
        .nameserver_flags(flags)
        .broker_flags(flags)
        .start();
    for line in [
        "topic create orders --queues 1",
        "user create other --new-secret-file other --publish x --consume x --group x",
        "user create owner --new-secret-file owner --publish orders --consume orders --group billing",
    ] {
        let login = ["--user", "cluster", "--secret-file", "cluster"];
        cluster
            .apogee(line.split(' '))
            .args(login)
            .current_dir(folder.path())
            .run()
            .assert_success();
    }
    for id in [0, 1] {
        wait_until("the users", || {
            let mut owner = Stock::to(cluster.replica(0, id)).signing("owner", &secret("owner"));
            owner.ask(send(TOPIC, "a", &[])).code == 0
        });
    }
    (folder, cluster)
}

#[test]
fn another_user_gets_no_replies_by_stating_the_askers_id() {
    let (_folder, cluster) = guarded();
    let [mut asker, mut other, mut replier] = ["owner", "other", "cluster"]
        .map(|user| Stock::to(cluster.broker(0)).signing(user, &secret(user)));
    let hello =
        Command::new(request::HEARTBEAT).with_body(json!({"clientID": "asker"}).to_string());
    asker.ok(hello.clone());
    other.ok(hello);
    let mut reply = send("DefaultCluster_REPLY_TOPIC", "pong", &[("REPLY_TO_CLIENT", "asker")]);
    reply.code = request::REPLY_SHORT;
    replier.post([reply]);
    assert_eq!(asker.pushed(push::REPLY).body, "pong");
}

#[test]
fn every_request_needs_its_right_at_a_master_and_through_a_slave() {
    let (_folder, cluster) = guarded();
    let connect =
        |id, user: &str, secret: &str| Stock::to(cluster.replica(0, id)).signing(user, secret);
    let mut owner = connect(0, "owner", &secret("owner"));
    let [plain, open] =
        [send(TOPIC, "b", &[("KEYS", "k")]), half("c")].map(|it| handle(&owner.ok(it)));
    let timer = owner.ok(send(TOPIC, "d", &[("TIMER_DELAY_SEC", "3600")]));
    let requests = [
        heartbeat("one", json!({"topic": TOPIC, "subString": "*"})),
        Command::new(request::LIST_MEMBERS).with("consumerGroup", GROUP),
        send(TOPIC, "a", &[]),
        send("%RETRY%billing", "a", &[]),
        held_pull(TOPIC, 0),
        held_pull("%RETRY%billing", 0),
        commit(TOPIC, 1),
        on_queue(request::QUERY_OFFSET, TOPIC),
        on_queue(request::MIN_OFFSET, TOPIC),
        on_queue(request::MAX_OFFSET, TOPIC),
        on_queue(request::EARLIEST_STORE_TIME, TOPIC),
        on_queue(request::OFFSET_BY_TIME, TOPIC).with("timestamp", 0),
        lock(request::LOCK_QUEUES, "one"),
        lock(request::UNLOCK_QUEUES, "one"),
        send_back(plain, 0, 16),
        end(open, 0, COMMITTED),
        Command::new(request::VIEW_MESSAGE).with("offset", plain),
        Command::new(request::QUERY_MESSAGE).with("topic", TOPIC).with("key", "k"),
        Command::new(request::RECALL)
            .with("topic", TOPIC)
            .with("recallHandle", timer.fields.text("recallHandle").unwrap()),
    ];
    for request in requests {
        for id in [0, 1] {
            let strangers = [
                Stock::to(cluster.replica(0, id)),
                connect(id, "owner", "a wrong secret"),
                connect(id, "other", &secret("other")),
            ];
            for mut stranger in strangers {
                let refused = stranger.ask(request.clone());
                assert_eq!(
                    refused.code,
                    response::NO_PERMISSION,
                    "{}: {}",
                    request.code,
                    refused.remark
                );
            }
        }
        owner.ok(request);
    }

    let (mut old, mut query) =
        (connect(0, "other", &secret("other")), on_queue(request::QUERY_OFFSET, TOPIC));
    query.version = version::V4_9_4;
    old.post([query]);
    old.expect(response::NO_PERMISSION, on_queue(request::MAX_OFFSET, TOPIC));
    assert_eq!(old.unclaimed, [], "an old client takes any error for a missing position");

    assert!(cluster.broker(0).metrics().sum("apogee_logins_refused_total", &[]) >= Some(38.0));
    let lingerers = [cluster.nameserver(0), cluster.broker(0)].map(|server| {
        let mut stranger = Stock::to(server);
        stranger.expect(response::NO_PERMISSION, on_queue(request::GET_ROUTE, TOPIC));
        stranger
    });
    for mut stranger in lingerers {
        assert_eq!(stranger.claim(|_| true).unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    }
}
