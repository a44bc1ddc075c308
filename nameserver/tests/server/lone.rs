//! The requests, against one nameserver.

use apogeemq_protocol::wire::*;
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;

use crate::caller::*;
use crate::process::Node;

#[tokio::test]
async fn topics_and_groups_survive_a_kill_and_a_move_to_another_address() {
    let mut node = Node::started(&["--snapshot-entries=4"]).await;
    let mut caller = node.caller().await;
    assert_refused(caller.ask(create_topic("t", 4)).await, RefusalCode::Unavailable, "no broker");
    caller.register(&broker("a")).await;
    let route = payload!(Route, caller.insist(create_topic("t", 4)).await);
    assert_eq!(route.sets[0].master_address(), Some("a.invalid:10911"));
    let subscribed = payload!(Subscribed, caller.insist(subscribe("g", "t")).await);
    assert_eq!(caller.insist(create_group("gone")).await, DONE);
    assert_eq!(caller.ask(Ask::DeleteGroup(DeleteGroup { name: "gone".into() })).await, DONE);
    let groups = caller.groups().await.groups;
    assert_eq!(groups.iter().map(|group| group.id).collect::<Vec<_>>(), [subscribed.group_id]);

    node.address = "127.0.0.1:0".into();
    node.start().await;
    let address =
        node.log().split("address=").nth(1).unwrap().split(' ').next().unwrap().to_owned();
    let mut caller = Caller::connect(&address).await;
    assert_eq!(caller.cluster().await.nameservers, [Nameserver { id: 1, address }]);
    assert_eq!(caller.groups().await.groups, groups);
    let topics = payload!(Topics, caller.ask(Ask::ListTopics(ListTopics::default())).await);
    let names: Vec<_> = topics.topics.iter().map(|topic| &topic.name).collect();
    assert_eq!(names, ["%DLQ%g", "%RETRY%g", "t"]);
    assert_eq!((topics.topics.last(), topics.more), (route.topic.as_ref(), false));
    assert_refused(caller.ask(get_route("u", false)).await, RefusalCode::UnknownTopic, "\"u\"");
}

#[tokio::test]
async fn routes_and_the_catalog_are_pushed_as_they_change() {
    let node = Node::started(&[]).await;
    let _broker = run_broker(&node.address, &broker("a")).await;
    let (mut admin, mut client, mut watcher) =
        (node.caller().await, node.caller().await, node.caller().await);
    let route = payload!(Subscribed, client.insist(subscribe("g", "t")).await).route.unwrap();
    let (version, topic) = (route.catalog_version, route.topic.unwrap());

    assert_eq!(watcher.ask(WATCH_CATALOG).await, DONE);
    let whole = payload!(CatalogUpdate, watcher.push().await);
    assert_eq!((whole.catalog_version, whole.reset, whole.more), (version, true, false));
    assert_eq!((&whole.topics[2], &whole.sets, whole.groups.len()), (&topic, &route.sets, 1));

    assert_eq!(admin.ask(delete_topic("t")).await, DONE);
    let removed = RouteRemoved { catalog_version: version + 1, topic: "t".into() };
    assert_eq!(client.push().await, Answer::RouteRemoved(removed));
    let change = payload!(CatalogUpdate, watcher.push().await);
    assert_eq!((change.catalog_version, change.reset), (version + 1, false));
    assert_eq!((change.removed_topics, change.groups[0].subscriptions.len()), (vec![topic.id], 0));

    let recreated = admin.insist(create_topic("t", 2)).await;
    assert_eq!(client.push().await, recreated);
}

#[tokio::test]
async fn a_request_waits_for_its_catalog_version_and_holds_up_those_behind_it() {
    let node = Node::started(&[]).await;
    let (mut early, mut admin) = (node.caller().await, node.caller().await);
    let next = admin.cluster().await.catalog_version + 1;
    let held = early.send(Some(Ask::ListGroups(ListGroups::default())), next, &[]).await;
    let behind = early.send(Some(PING), 0, &[]).await;
    assert_eq!(admin.insist(create_group("g")).await, DONE);
    assert_eq!(early.receive().await, Some((held, Answer::Groups(admin.groups().await))));
    assert_eq!(early.receive().await, Some((behind, DONE)));

    early.send(Some(PING), 99, &[]).await;
    assert_refused(early.receive().await.unwrap().1, RefusalCode::Unavailable, "version 99");
}

#[tokio::test]
async fn pipelined_requests_are_all_answered_after_the_sender_has_closed_its_side() {
    let node = Node::started(&[]).await;
    let mut caller = node.caller().await;
    for number in 0..500 {
        caller.send(Some(create_group(&format!("g{number}"))), 0, &[]).await;
    }
    caller.stream().shutdown().await.unwrap();
    let mut answered = Vec::new();
    while let Some((id, answer)) = caller.receive().await {
        assert_eq!(answer, DONE);
        answered.push(id);
    }
    answered.sort();
    assert_eq!(answered, (1..=500).collect::<Vec<_>>());
    assert_eq!(node.caller().await.groups().await.groups.len(), 500);
}

#[tokio::test]
async fn limits_are_refused_with_their_numbers() {
    let node =
        Node::started(&["--max-topics=2", "--max-watched-topics=1", "--max-connections=1"]).await;
    let mut caller = node.caller().await;
    caller.register(&broker("a")).await;
    payload!(Route, caller.insist(get_route("t", true)).await);
    let over = RefusalCode::OverLimit;
    assert_refused(
        caller.ask(get_route("u", true)).await,
        over,
        "watch 2 topics but the limit is 1",
    );
    payload!(Route, caller.insist(create_topic("v", 0)).await);
    assert_refused(caller.ask(create_topic("u", 0)).await, over, "3 topics but the limit is 2");
    let second = node.caller().await.last_words().await;
    assert_refused(second, RefusalCode::Unavailable, "2 connections but the limit is 1");
}

#[tokio::test]
async fn a_bad_request_is_refused_and_a_bad_frame_closes_its_connection_only() {
    let node = Node::started(&[]).await;
    let mut bystander = node.caller().await;
    let frames: [(&[u8], _, _); 3] = [
        (&[0, 0, 0, 0], RefusalCode::Invalid, "too short"),
        (&[0, 0, 0, 5, 0, 0, 0, 1, 0xFF], RefusalCode::Invalid, "malformed"),
        (&[1, 0, 0, 0], RefusalCode::OverLimit, "16777220 bytes but the limit is 524288"),
    ];
    for (bytes, code, words) in frames {
        let mut caller = node.caller().await;
        caller.stream().write_all(bytes).await.unwrap();
        assert_refused(caller.last_words().await, code, words);
    }
    let mut peer = node.caller().await;
    let header =
        RaftMessage { cluster: "DefaultCluster".into(), members: vec![1], ..Default::default() };
    peer.send(Some(Ask::RaftMessage(header)), 0, &[vec![0xFF; 9].into()]).await;
    assert_refused(peer.last_words().await, RefusalCode::Invalid, "Raft message is malformed");

    let unsupported = RefusalCode::Unsupported;
    assert_refused(
        bystander.ask(Ask::GetLag(GetLag::default())).await,
        unsupported,
        "for a broker",
    );
    bystander.send(None, 0, &[]).await;
    assert_refused(bystander.receive().await.unwrap().1, unsupported, "does not know");
    assert_refused(bystander.ask(HEARTBEAT).await, RefusalCode::Invalid, "send Register first");
    assert_refused(bystander.ask(get_route("a\n", false)).await, RefusalCode::Invalid, r#""a\n""#);
}

#[tokio::test]
async fn either_signal_says_goodbye_and_exits_cleanly() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut node = Node::started(&[]).await;
        let mut caller = node.caller().await;
        assert_eq!(caller.ask(PING).await, DONE);
        node.signal(signal);
        assert_refused(caller.last_words().await, RefusalCode::Unavailable, "stopping");
        assert_eq!(node.exit_status().await, 0);
    }
}
