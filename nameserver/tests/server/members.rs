//! Adding and removing nameservers.

use apogeemq_protocol::wire::*;
use futures_util::future::join_all;

use crate::caller::*;
use crate::process::{Node, eventually};
use crate::quorum::{add_group, agreed_groups, started_group, take_leader};

fn joiner(id: u64, member: &Node) -> Node {
    Node::new(&[&format!("--id={id}"), &format!("--join={}", member.address)])
}

fn add(id: u64, node: &Node) -> Ask {
    Ask::AddNameserver(AddNameserver { id, address: node.address.clone() })
}

fn remove(id: u64) -> Ask {
    Ask::RemoveNameserver(RemoveNameserver { id })
}

async fn must(node: &Node, ask: Ask) {
    assert_eq!(node.caller().await.insist(ask).await, DONE);
}

async fn id_of(node: &Node) -> u64 {
    node.caller().await.cluster().await.answered_by
}

async fn assert_stops_as_removed(node: &mut Node) {
    assert_eq!(node.exit_status().await, 1);
    assert!(node.log().contains("has been removed from the cluster"));
}

#[tokio::test]
async fn a_lost_machine_is_replaced_and_the_survivors_keep_their_flags() {
    let mut nodes = started_group(3, &[]).await;
    add_group(&nodes[0], "a").await;
    let mut lost = nodes.remove(2);
    lost.kill();
    let refused = nodes[0].caller().await.ask(remove(2)).await;
    assert_refused(refused, RefusalCode::Unavailable, "quorum");
    must(&nodes[0], remove(3)).await;
    let mut new = joiner(4, &nodes[0]);
    let reused = nodes[0].caller().await.insist(add(3, &new)).await;
    assert_refused(reused, RefusalCode::Conflict, "never reused");
    must(&nodes[1], add(4, &new)).await;
    new.start().await;
    add_group(&new, "b").await;
    nodes.push(new);

    // The removed one comes back with its old folder, with none, and as a newcomer.
    let version = nodes[2].caller().await.cluster().await.catalog_version;
    for _ in 0..2 {
        lost.start().await;
        assert_stops_as_removed(&mut lost).await;
        std::fs::remove_dir_all(lost.data_dir()).unwrap();
    }
    let mut again = joiner(3, &nodes[0]);
    again.start().await;
    assert_stops_as_removed(&mut again).await;
    assert_eq!(nodes[2].caller().await.cluster().await.catalog_version, version);

    nodes.iter_mut().for_each(Node::kill);
    join_all(nodes[1..].iter_mut().map(Node::start)).await;
    add_group(&nodes[1], "c").await;
    std::fs::remove_dir_all(nodes[0].data_dir()).unwrap();
    nodes[0].start().await;
    assert_eq!(agreed_groups(&nodes).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_lone_one_grows_only_by_one_that_answers_and_brokers_learn_of_it() {
    let mut first = Node::started(&[]).await;
    let (mut second, mut caller) = (joiner(2, &first), first.caller().await);
    let cluster_id = caller.register(&broker("a")).await.cluster_id;
    assert_refused(caller.ask(add(2, &second)).await, RefusalCode::Unavailable, "no quorum");
    let foreign = Node::started(&["--id=2"]).await;
    assert_refused(caller.ask(add(2, &foreign)).await, RefusalCode::Unavailable, &foreign.address);
    add_group(&first, "a").await;

    second.start().await;
    let registration = Register { cluster_id, ..broker("a") };
    for ask in [Ask::Register(registration.clone()), Ask::GetCluster(GetCluster {})] {
        let early = second.caller().await.ask(ask).await;
        assert_refused(early, RefusalCode::Unavailable, "`apogee nameserver add 2");
    }
    must(&first, add(2, &second)).await;
    assert_eq!(second.caller().await.register(&registration).await.cluster_id, cluster_id);
    let listed = payload!(Pulse, caller.ask(HEARTBEAT).await).nameservers;
    let addresses: Vec<_> = listed.iter().map(|nameserver| &nameserver.address).collect();
    assert_eq!(addresses, [&first.address, &second.address]);

    first.start().await;
    add_group(&first, "b").await;
    must(&second, remove(1)).await;
    assert_stops_as_removed(&mut first).await;
    second.start().await;
    assert_eq!(agreed_groups(&[second]).await, ["a", "b"]);
}

#[tokio::test]
async fn a_leader_that_is_removed_stops_and_the_rest_carry_on_down_to_one() {
    let mut nodes = started_group(3, &[]).await;
    for name in ["a", "b"] {
        let mut leader = take_leader(&mut nodes).await;
        must(&nodes[0], remove(id_of(&leader).await)).await;
        assert_stops_as_removed(&mut leader).await;
        add_group(&nodes[0], name).await;
        leader.start().await;
        assert_stops_as_removed(&mut leader).await;
    }
    let last = nodes[0].caller().await.insist(remove(id_of(&nodes[0]).await)).await;
    assert_refused(last, RefusalCode::Conflict, "the only one");
    assert_eq!(agreed_groups(&nodes).await, ["a", "b"]);
}

#[tokio::test]
async fn one_that_was_away_follows_a_leader_that_it_has_never_heard_of() {
    let mut nodes = started_group(3, &[]).await;
    add_group(&nodes[2], "a").await;
    nodes[2].kill();
    for id in [4, 5] {
        let mut new = joiner(id, &nodes[0]);
        new.start().await;
        must(&nodes[0], add(id, &new)).await;
        add_group(&new, "a").await;
        nodes.push(new);
    }
    for id in [1, 2] {
        must(&nodes[3], remove(id)).await;
    }
    add_group(&nodes[3], "b").await;
    nodes[2].start().await;
    assert_eq!(agreed_groups(&nodes[2..]).await, ["a", "b"]);
}

#[tokio::test]
async fn nameservers_that_have_all_moved_meet_again_through_their_flags() {
    let mut old = started_group(3, &[]).await;
    add_group(&old[0], "a").await;
    agreed_groups(&old).await;
    old.iter_mut().for_each(Node::kill);
    let mut moved = Node::group(3, &[]);
    for (node, old) in moved.iter_mut().zip(&old) {
        node.flags.push(format!("--data-dir={}", old.data_dir().display()));
        node.start().await;
    }
    eventually("the new addresses", async || {
        let listed = moved[0].caller().await.cluster().await.nameservers;
        listed.iter().map(|n| &n.address).eq(moved.iter().map(|n| &n.address)).then_some(())
    })
    .await;
    assert_eq!(agreed_groups(&moved).await, ["a"]);
}
