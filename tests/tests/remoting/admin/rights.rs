//! Who may ask what, and users and their rights through these tools.

use apogeemq_protocol::remoting::code::response;
use apogeemq_tests::{Cluster, Server};
use tempfile::TempDir;

use super::*;
use crate::TOPIC;
use crate::stock::*;

fn secret(user: &str) -> String {
    format!("the long secret of {user}")
}

fn connect(server: &Server, user: &str) -> Stock {
    Stock::to(server).signing(user, &secret(user))
}

fn create_user(name: &str) -> Command {
    with_json(admin::CREATE_USER, json!({"username": name, "password": secret(name)}))
}

fn acl(code: i32, user: &str, entry: Value) -> Command {
    with_json(code, json!({"subject": format!("User:{user}"), "policies": [{"entries": [entry]}]}))
}

fn allow(user: &str, resource: &str, actions: &str) -> Command {
    let actions = Vec::from_iter(actions.split(','));
    acl(
        admin::CREATE_ACL,
        user,
        json!({"resource": resource, "actions": actions, "decision": "Allow"}),
    )
}

/// With [`TOPIC`], and a connection of its administrator `ops` to the broker.
fn guarded() -> (TempDir, Cluster, Stock) {
    let folder = tempfile::tempdir().unwrap();
    for user in ["cluster", "ops"] {
        std::fs::write(folder.path().join(user), secret(user)).unwrap();
    }
    let file = folder.path().join("cluster");
    let flags = ["--cluster-secret-file", file.to_str().unwrap()];
    let cluster = Cluster::builder().nameserver_flags(flags).broker_flags(flags).start();
    let line = "user create ops --admin --new-secret-file ops --user cluster --secret-file cluster";
    cluster.apogee(line.split(' ')).current_dir(folder.path()).run().assert_success();
    apogeemq_tests::wait_until("the user", || {
        connect(cluster.broker(0), "ops").ask(put_topic(TOPIC, [1, 1, 6])).code == 0
    });
    let ops = connect(cluster.broker(0), "ops");
    (folder, cluster, ops)
}

#[test]
fn every_request_is_refused_without_its_right_and_only_then() {
    use admin::*;
    const ANY: &str = "stranger member topics groups monitor";
    const SEE_TOPIC: &str = "member topics monitor";
    const SEE_GROUP: &str = "member groups monitor";
    const ADMIN: &str = "";

    let (_folder, cluster, mut ops) = guarded();
    let users = ["nobody", "stranger", "member", "topics", "groups", "monitor"];
    users.iter().for_each(|user| _ = ops.ok(create_user(user)));
    for (user, resource, actions) in [
        ("stranger", "Topic:other", "All"),
        ("stranger", "Group:other", "All"),
        ("member", "Topic:orders", "Pub,Sub"),
        ("member", "Group:billing", "Sub"),
        ("topics", "Topic:ord*", "All"),
        ("groups", "Group:bill*", "All"),
        ("monitor", "*", "Get,List"),
    ] {
        ops.ok(allow(user, resource, actions));
    }
    ops.ok(commit(TOPIC, 0));

    let plain = Command::new;
    let counter = |name, key| plain(COUNTERS).with("statsName", name).with("statsKey", key);
    let question = json!({"topic": TOPIC, "consumerGroup": GROUP, "messageModel": "BROADCASTING", "mode": "PULL"});
    let to_member = |code| of_group(code).with("clientId", "one").with("msgId", "0");
    let of_user = |code| plain(code).with("username", "absent").with("subject", "User:absent");
    let at_broker = vec![
        (put_topic(TOPIC, [1, 1, 6]).with("order", true), "topics"),
        (about(TOPIC_CONFIG, TOPIC), SEE_TOPIC),
        (about(TOPIC_STATS, TOPIC), SEE_TOPIC),
        (about(GROUPS_OF_TOPIC, TOPIC), SEE_TOPIC),
        (about(DELETE_TOPIC, "orders-absent"), "topics"),
        (plain(ALL_TOPIC_CONFIGS), ANY),
        (plain(SYSTEM_TOPICS_OF_BROKER), ANY),
        (plain(ALL_GROUP_CONFIGS), ANY),
        (put_group(json!({})), "groups"),
        (of_group(GROUP_CONFIG), SEE_GROUP),
        (of_group(CONSUME_STATS), SEE_GROUP),
        (of_group(CONSUMER_CONNECTIONS), SEE_GROUP),
        (to_member(RUNNING_INFO), SEE_GROUP),
        (to_member(RUNNING_INFO).with("jstackEnable", true), "groups"),
        (to_member(CONSUME_DIRECTLY), "groups"),
        // It takes a right to the topic as well.
        (of_group(RESET_OFFSET).with("topic", TOPIC).with("timestamp", 0), ADMIN),
        (with_json(ASSIGNMENT, question.clone()), "member monitor"),
        (with_json(SET_CONSUME_MODE, question), "groups"),
        (plain(DELETE_GROUP).with("groupName", "billing-absent"), "groups"),
        (plain(PRODUCER_CONNECTIONS).with("producerGroup", "shop"), "monitor"),
        (counter("TOPIC_PUT_NUMS", TOPIC), SEE_TOPIC),
        (counter("GROUP_GET_NUMS", "orders@billing"), SEE_GROUP),
        (plain(RUNTIME), "monitor"),
        (plain(GET_CONFIG), "monitor"),
        (configure("defaultTopicQueueNums=2"), ADMIN),
        (create_user("new"), ADMIN),
        (with_json(UPDATE_USER, json!({"username": "absent", "userType": "Super"})), ADMIN),
        (allow("absent", "Topic:*", "All"), ADMIN),
        (with_json(UPDATE_ACL, json!({"subject": "User:absent", "policies": []})), ADMIN),
    ];
    let of_users = [DELETE_USER, GET_USER, LIST_USERS, DELETE_ACL, GET_ACL, LIST_ACLS]
        .map(|it| (of_user(it), ADMIN));
    let order = |code| plain(code).with("namespace", "ORDER_TOPIC_CONFIG").with("key", TOPIC);
    let at_nameserver = vec![
        (plain(CLUSTER), ANY),
        (plain(ALL_TOPICS), ANY),
        (plain(SYSTEM_TOPICS), ANY),
        (plain(TOPICS_OF_CLUSTER).with("cluster", "c"), ANY),
        (about(DELETE_ROUTE, TOPIC), "topics"),
        (order(GET_VALUE), SEE_TOPIC),
        (order(PUT_VALUE), "topics"),
        (order(DELETE_VALUE), "topics"),
        (plain(WIPE_WRITE_PERMISSION).with("brokerName", "broker-a"), ADMIN),
        (plain(ADD_WRITE_PERMISSION).with("brokerName", "broker-a"), ADMIN),
    ];
    for (server, table) in [
        (cluster.broker(0), [at_broker, of_users.into()].concat()),
        (cluster.nameserver(0), at_nameserver),
    ] {
        for (request, expected) in table {
            let passes =
                |mut stock: Stock| stock.ask(request.clone()).code != response::NO_PERMISSION;
            let allowed =
                Vec::from_iter(users.into_iter().filter(|user| passes(connect(server, user))));
            assert_eq!(allowed.join(" "), expected, "request {}", request.code);
            assert!(
                passes(connect(server, "ops")) && !passes(Stock::to(server)),
                "request {}",
                request.code
            );
        }
    }

    let logs: String = cluster.servers().map(Server::log).collect();
    for (user, change, outcome) in [
        ("topics", "PutShare", "done"),
        ("member", "create or change the topic", "failed"),
        ("member", "DeleteTopic", "failed"),
        ("ops", "reset the group", "accepted"),
        ("monitor", "reset the group", "failed"),
        ("ops", "UpdateSet", "done"),
        ("ops", "DrainSet", "done"),
        ("ops", "CreateUser", "done"),
        ("groups", "change the rights", "failed"),
    ] {
        let parts =
            [format!("user={user:?}"), format!("change={change}"), format!("outcome={outcome:?}")];
        assert!(
            logs.lines().any(|line| parts.iter().all(|part| line.contains(part))),
            "{parts:?} in {logs}"
        );
    }
    assert!(!logs.contains("the long secret"));
}

#[test]
fn a_policy_is_never_widened_and_no_reply_has_a_secret() {
    let (_folder, cluster, mut ops) = guarded();
    ops.ok(create_user("shop"));
    let entry = |decision, ips| json!({"resource": "Topic:orders", "actions": ["Pub"], "decision": decision, "sourceIps": ips});
    for request in [
        acl(admin::CREATE_ACL, "shop", entry("Deny", json!([]))),
        acl(admin::CREATE_ACL, "shop", entry("Allow", json!(["127.0.0.2"]))),
        allow("shop", "Topic:orders", "Get"),
        allow("shop", "Topic:orders", "Pub,Create"),
        allow("shop", "Cluster:DefaultCluster", "Get"),
        allow("shop", "*", "All"),
        with_json(admin::UPDATE_USER, json!({"username": "shop", "userStatus": "disable"})),
    ] {
        ops.expect(response::NOT_SUPPORTED, request);
    }
    ops.expect(response::USER_NOT_EXIST, allow("absent", "Topic:orders", "Pub"));
    let get_acl = || Command::new(admin::GET_ACL).with("subject", "User:shop");
    assert!(ops.ok(get_acl()).body.is_empty());

    for (actions, code) in [("Pub", response::SUCCESS), ("Sub", response::NO_PERMISSION)] {
        ops.ok(allow("shop", "Topic:orders", actions));
        assert_eq!(
            tree(&ops.ok(get_acl()))["policies"][0]["entries"][0]["actions"],
            json!([actions])
        );
        connect(cluster.broker(0), "shop").expect(code, send(TOPIC, "a", &[]));
    }
    let user = |name, kind| json!({"username": name, "userType": kind, "userStatus": "enable"});
    assert_eq!(
        tree(&ops.ok(Command::new(admin::LIST_USERS))),
        json!([user("ops", "Super"), user("shop", "Normal")])
    );
    let misshapen =
        with_json(admin::CREATE_USER, json!({"username": "x", "password": 123_456_789}));
    assert!(!ops.expect(response::INVALID_PARAMETER, misshapen).remark.contains("123456789"));
    let settings = String::from_utf8(ops.ok(Command::new(admin::GET_CONFIG)).body.into()).unwrap();
    assert!(!settings.to_lowercase().contains("secret") && !settings.contains('/'), "{settings}");
}

#[test]
fn whoever_may_delete_a_group_may_make_the_requests_that_follow() {
    let (_folder, cluster, mut ops) = guarded();
    ops.ok(create_user("owner"));
    ops.ok(allow("owner", "Group:billing", "All"));
    ops.ok(commit(TOPIC, 0));
    let [mut broker, mut nameserver] =
        [cluster.broker(0), cluster.nameserver(0)].map(|server| connect(server, "owner"));
    nameserver.expect(response::NO_PERMISSION, about(admin::DELETE_ROUTE, "%RETRY%billing"));
    broker.ok(of_group(admin::DELETE_GROUP));
    for topic in ["%RETRY%billing", "%DLQ%billing"] {
        broker.ok(about(admin::DELETE_TOPIC, topic));
        nameserver.ok(about(admin::DELETE_ROUTE, topic));
        let order = Command::new(admin::DELETE_VALUE).with("namespace", "ORDER_TOPIC_CONFIG");
        nameserver.ok(order.with("key", topic));
    }
    nameserver.expect(response::NO_PERMISSION, about(admin::DELETE_ROUTE, "%DLQ%other"));
}
