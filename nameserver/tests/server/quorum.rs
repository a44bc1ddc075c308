//! Three and five nameservers.

use apogeemq_protocol::wire::*;
use futures_util::future::join_all;
use rustix::process::Signal;

use crate::caller::*;
use crate::process::{Node, eventually};

pub async fn started_group(count: usize, flags: &[&str]) -> Vec<Node> {
    let mut nodes = Node::group(count, flags);
    join_all(nodes.iter_mut().map(Node::start)).await;
    nodes
}

/// Stops counting the leader among `nodes`, and returns it.
pub async fn take_leader(nodes: &mut Vec<Node>) -> Node {
    let place = eventually("a leader", async || {
        let views =
            join_all(nodes.iter().map(async |node| node.caller().await.cluster().await)).await;
        views.iter().position(|view| view.leader == Some(view.answered_by))
    });
    let place = place.await;
    nodes.remove(place)
}

/// Waits until all of `nodes` give the same groups at the same version, and returns their names.
pub async fn agreed_groups(nodes: &[Node]) -> Vec<String> {
    let groups = eventually("the nameservers to agree", async || {
        let mut lists =
            join_all(nodes.iter().map(async |node| node.caller().await.groups().await)).await;
        lists.dedup();
        lists.pop().filter(|_| lists.is_empty())
    });
    groups.await.groups.into_iter().map(|group| group.name).collect()
}

pub async fn add_group(node: &Node, name: &str) {
    assert_eq!(node.caller().await.insist(create_group(name)).await, DONE);
}

#[tokio::test]
async fn five_start_in_any_order_and_outlive_two_leaders() {
    let mut nodes = Node::group(5, &[]);
    nodes[4].start().await;
    nodes[1].start().await;
    let mut early = nodes[4].caller().await;
    for ask in [get_route("t", false), Ask::Register(Register { cluster_id: 9, ..broker("a") })] {
        assert_refused(early.ask(ask).await, RefusalCode::Unavailable, "3 of the 5 nameservers");
    }
    nodes[2].start().await;
    add_group(&nodes[4], "a").await;
    nodes[0].start().await;
    nodes[3].start().await;
    assert_eq!(agreed_groups(&nodes).await, ["a"]);

    for name in ["b", "c"] {
        take_leader(&mut nodes).await.kill();
        add_group(&nodes[0], name).await;
    }
    assert_eq!(agreed_groups(&nodes).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn what_one_nameserver_has_acknowledged_the_others_show_at_once() {
    let nodes = started_group(3, &[]).await;
    let mut callers = join_all(nodes.iter().map(Node::caller)).await;
    let registrations =
        join_all(callers.iter_mut().map(async |c| c.register(&broker("a")).await)).await;
    assert!(
        registrations.iter().all(|r| (r.epoch, r.cluster_id) == (1, registrations[0].cluster_id))
    );
    for round in 0..30 {
        let name = format!("t{round}");
        let created = payload!(Route, callers[round % 3].insist(create_topic(&name, 1)).await);
        let found = payload!(Route, callers[(round + 1) % 3].ask(get_route(&name, false)).await);
        assert_eq!(found.topic, created.topic);
    }
}

#[tokio::test]
async fn a_new_leader_keeps_the_live_broker_and_finds_the_dead_one() {
    let mut nodes = started_group(3, &[]).await;
    let run = async |set| {
        join_all(nodes.iter().map(async |n| run_broker(&n.address, &broker(set)).await)).await
    };
    let (_live, doomed) = (run("a").await, run("b").await);
    let mut leader = take_leader(&mut nodes).await;
    let mut client = nodes[0].caller().await;
    payload!(Route, client.insist(get_route("t", true)).await);
    leader.kill();
    drop(doomed);
    let sets = payload!(Route, client.push().await).sets;
    assert_eq!(
        sets.iter().map(|set| (set.epoch, set.master)).collect::<Vec<_>>(),
        [(1, Some(0)), (1, None)]
    );
}

#[tokio::test]
async fn without_a_quorum_even_after_a_restart_only_changes_are_refused() {
    let mut nodes = started_group(3, &[]).await;
    let mut caller = nodes[0].caller().await;
    let registered = caller.register(&broker("a")).await;
    let subscribed = payload!(Subscribed, caller.insist(subscribe("g", "t")).await);
    nodes.iter_mut().for_each(Node::kill);

    nodes[0].start().await;
    let mut caller = nodes[0].caller().await;
    assert_eq!(
        payload!(Subscribed, caller.ask(subscribe("g", "t")).await).group_id,
        subscribed.group_id
    );
    for ask in [get_route("t", false), get_route("t", true), create_topic("t", 8)] {
        assert_eq!(
            payload!(Route, caller.ask(ask).await).topic,
            subscribed.route.clone().unwrap().topic
        );
    }
    let again = payload!(Registered, caller.ask(Ask::Register(broker("a"))).await);
    assert_eq!((again.epoch, again.cluster_id), (1, registered.cluster_id));
    assert_eq!(caller.cluster().await.leader, None);
    // The others may have paused it.
    let resume = Ask::PauseGroup(PauseGroup { name: "g".into(), paused: false });
    let asks =
        [create_group("refused"), delete_topic("unknown"), resume, get_route("unknown", false)];
    let answers = join_all(asks.map(async |ask| nodes[0].caller().await.ask(ask).await)).await;
    let [change, doubtful, idle, read] = answers.try_into().unwrap();
    assert_refused(idle, RefusalCode::Unavailable, "no quorum");
    assert_refused(change, RefusalCode::Unavailable, "no quorum: 2 of the 3");
    assert_refused(doubtful, RefusalCode::Unavailable, "no quorum");
    assert_refused(read, RefusalCode::UnknownTopic, "");

    join_all(nodes[1..].iter_mut().map(Node::start)).await;
    add_group(&nodes[2], "h").await;
    assert_eq!(agreed_groups(&nodes).await, ["g", "h"]);
}

#[tokio::test]
async fn a_frozen_leader_is_replaced_and_then_follows() {
    let mut nodes = started_group(3, &[]).await;
    let frozen = take_leader(&mut nodes).await;
    frozen.signal(Signal::STOP);
    add_group(&nodes[0], "a").await;
    frozen.signal(Signal::CONT);
    add_group(&frozen, "b").await;
    nodes.push(frozen);
    assert_eq!(agreed_groups(&nodes).await, ["a", "b"]);
}

#[tokio::test]
async fn one_that_is_far_behind_or_has_lost_its_disk_catches_up_from_a_snapshot() {
    let mut nodes = started_group(3, &["--snapshot-entries=5"]).await;
    let leader = take_leader(&mut nodes).await;
    nodes.push(leader);
    nodes[0].kill();
    // Long names, so that the snapshot is a large frame.
    let names: Vec<_> = (0..400).map(|number| format!("{number:0255}")).collect();
    join_all(names.chunks(10).map(async |names| {
        for name in names {
            add_group(&nodes[2], name).await;
        }
    }))
    .await;
    for wipe in [false, true] {
        nodes[0].kill();
        if wipe {
            std::fs::remove_dir_all(nodes[0].data_dir()).unwrap();
        }
        nodes[0].start().await;
        nodes[0].await_log("installed a snapshot").await;
        assert_eq!(agreed_groups(&nodes).await, names);
    }
    nodes.iter_mut().for_each(Node::kill);
    nodes[0].start().await;
    assert_eq!(agreed_groups(&nodes[..1]).await, names);
}

#[tokio::test]
async fn a_peer_that_is_configured_for_another_cluster_is_told_so() {
    let mut nodes = Node::group(3, &[]);
    nodes[1].flags.push("--cluster=Other".into());
    let spare = Node::new(&[]);
    nodes[2].flags[1] += &format!(",4={}", spare.address);
    join_all(nodes.iter_mut().map(Node::start)).await;
    nodes[0].await_log("belongs to cluster \"Other\", not \"DefaultCluster\"").await;
    nodes[0].await_log("--peers has the ids [1, 2, 3, 4]").await;
}
