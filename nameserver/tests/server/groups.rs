//! Groups' settings and topics, and topics that grow.

use apogeemq_protocol::wire::*;

use crate::caller::*;
use crate::process::Node;

#[tokio::test]
async fn a_grown_topic_and_its_groups_are_pushed_together_and_survive_a_kill() {
    let mut node = Node::started(&["--snapshot-entries=4"]).await;
    let _a = run_broker(&node.address, &broker("a")).await;
    let (mut admin, mut client, mut watcher) =
        (node.caller().await, node.caller().await, node.caller().await);
    let mut settings = GroupSettings { max_retries: Some(2), ..GroupSettings::default() };
    let create = CreateGroup { name: "g".into(), settings: Some(settings.clone()) };
    assert_eq!(admin.insist(Ask::CreateGroup(create)).await, DONE);
    let missing = admin.ask(get_route("%DLQ%g", true)).await;
    assert_refused(missing, RefusalCode::UnknownTopic, "first subscribes");
    let update =
        UpdateGroup { name: "g".into(), order: Some(Order::Key.into()), ..Default::default() };
    assert_eq!(admin.insist(Ask::UpdateGroup(update)).await, DONE);
    settings.set_order(Order::Key);
    let subscribed = payload!(Subscribed, client.insist(subscribe("g", "t")).await);
    assert_eq!(subscribed.settings, Some(settings));

    let _b = run_broker(&node.address, &broker("b")).await;
    assert_eq!(watcher.ask(WATCH_CATALOG).await, DONE);
    assert!(payload!(CatalogUpdate, watcher.push().await).reset);
    let grow = GrowTopic { name: "t".into(), add_sets: vec!["b".into()], ..Default::default() };
    let grown = admin.insist(Ask::GrowTopic(grow)).await;
    assert_eq!(client.push().await, grown);
    let change = payload!(CatalogUpdate, watcher.push().await);
    let sets: Vec<_> = change.topics.iter().map(|t| (&*t.name, t.shares.len())).collect();
    assert_eq!(sets, [("%RETRY%g", 2), ("%DLQ%g", 2), ("t", 2)]);

    let groups = admin.groups().await.groups;
    node.start().await;
    let mut caller = node.caller().await;
    assert_eq!(caller.groups().await.groups, groups);
    for topic in change.topics {
        let route = payload!(Route, caller.insist(get_route(&topic.name, false)).await);
        assert_eq!(route.topic, Some(topic));
    }
}
