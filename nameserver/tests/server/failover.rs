//! Sets of several brokers.

use apogeemq_protocol::wire::*;
use futures_util::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use crate::caller::*;
use crate::process::{Node, eventually};
use crate::quorum::{started_group, take_leader};

fn replica(id: u32) -> Register {
    let mut replica =
        Register { broker_id: id, address: format!("a{id}.invalid:1"), ..broker("a") };
    replica.settings.as_mut().unwrap().auto_failover = true;
    replica
}

async fn run_on(nodes: &[Node], broker: &Register) -> Vec<AbortOnDropHandle<()>> {
    join_all(nodes.iter().map(|node| run_broker(&node.address, broker))).await
}

async fn await_set(node: &Node, holds: impl Fn(&BrokerSet) -> bool) -> BrokerSet {
    let set = async || node.caller().await.cluster().await.sets.pop().filter(&holds);
    eventually("the set to change", set).await
}

/// Repeats a motion of `master`, as a broker does, until the set's revision has risen.
async fn propose(node: &Node, master: &Register, motion: impl Fn(u64) -> Ask) -> BrokerSet {
    let mut caller = node.caller().await;
    caller.register(master).await;
    let revision = caller.cluster().await.sets[0].revision;
    eventually("a later revision", async || {
        caller.tell(motion(revision)).await;
        caller.cluster().await.sets.pop().filter(|set| set.revision > revision)
    })
    .await
}

fn both_in_sync(revision: u64) -> Ask {
    Ask::ChangeInSync(ChangeInSync { revision, in_sync: vec![0, 1], vouched: vec![1] })
}

#[tokio::test]
async fn a_master_hands_over_and_its_successor_is_replaced_when_it_dies_with_the_leader() {
    let mut nodes = started_group(3, &[]).await;
    let (_first, second) = (run_on(&nodes, &replica(0)).await, run_on(&nodes, &replica(1)).await);
    let mut leader = take_leader(&mut nodes).await;
    assert!(propose(&nodes[0], &replica(0), both_in_sync).await.brokers[1].in_sync);
    let resign = |revision| Ask::Resign(Resign { revision, successor: 1, leaving: false });
    let set = propose(&leader, &replica(0), resign).await;
    assert_eq!((set.epoch, set.master), (2, Some(1)));

    leader.kill();
    drop(second);
    let set = await_set(&nodes[0], |set| set.epoch > 2).await;
    assert_eq!((set.epoch, set.master, set.brokers[1].in_sync), (3, Some(0), true));
}

#[tokio::test]
async fn a_master_that_only_followers_hear_stays_master() {
    let mut nodes = started_group(3, &[]).await;
    let leader = take_leader(&mut nodes).await;
    let _master = run_on(&nodes, &replica(0)).await;
    // The slave's death shows that the leader has had its time to judge both.
    drop(run_broker(&leader.address, &replica(0)).await);
    let mut silent = leader.caller().await;
    silent.register(&replica(1)).await;
    let set = await_set(&leader, |set| !set.brokers[1].alive).await;
    assert_eq!((set.epoch, set.master), (1, Some(0)));
}

#[tokio::test]
async fn a_wiped_machine_takes_its_id_only_once_the_old_process_has_gone() {
    let node = Node::started(&[]).await;
    let _master = run_broker(&node.address, &replica(0)).await;
    let slave = run_broker(&node.address, &replica(1)).await;
    propose(&node, &replica(0), both_in_sync).await;
    let (wiped, mut caller) =
        (Register { store_id: 8, incarnation: 2, ..replica(1) }, node.caller().await);
    let early = caller.ask(Ask::Register(wiped.clone())).await;
    assert_refused(early, RefusalCode::Unavailable, "still running with another data folder");
    drop(slave);
    assert_eq!(caller.register(&wiped).await.epoch, 1);
    assert!(!caller.cluster().await.sets[0].brokers[1].in_sync);
}

#[tokio::test]
async fn an_operator_sees_how_far_each_log_had_come_and_forces_an_election() {
    let node = Node::started(&[]).await;
    let (mut master, mut operator) = (node.caller().await, node.caller().await);
    master.register(&replica(0)).await;
    let _slave =
        run_broker(&node.address, &Register { log_epoch: 1, log_end: 4, ..replica(1) }).await;
    let position = Some(LogPosition { epoch: 1, end: 9, committed: 8 });
    payload!(Pulse, master.ask(Ask::Heartbeat(Heartbeat { position })).await);
    drop(master);
    await_set(&node, |set| set.master.is_none()).await;
    let logs = operator.cluster().await.logs;
    let ends: Vec<_> = logs.iter().map(|log| (log.broker_id, log.position.unwrap().end)).collect();
    assert_eq!(ends, [(0, 9), (1, 4)]);

    let elect = |force| Ask::ElectMaster(ElectMaster { set: "a".into(), broker_id: 1, force });
    assert_refused(operator.insist(elect(false)).await, RefusalCode::Conflict, "--force");
    assert_eq!(operator.insist(elect(true)).await, DONE);
    assert_eq!(operator.cluster().await.sets[0].master, Some(1));
}

#[tokio::test]
async fn without_a_quorum_the_pulse_says_so_and_motions_hold_up_no_heartbeat() {
    let mut nodes = started_group(3, &[]).await;
    let _running = run_on(&nodes, &replica(0)).await;
    let (leader, mut master) = (take_leader(&mut nodes).await, nodes[0].caller().await);
    master.register(&replica(0)).await;
    let mut await_quorum = async |wanted| {
        let pulse =
            async || (payload!(Pulse, master.ask(HEARTBEAT).await).quorum == wanted).then_some(());
        eventually("the pulse to change", pulse).await;
    };
    await_quorum(true).await;
    drop(leader);
    nodes[1].kill();
    await_quorum(false).await;

    let revision = master.cluster().await.sets[0].revision;
    let motion = Ask::ChangeInSync(ChangeInSync { revision, in_sync: vec![0], vouched: vec![] });
    // Far more than a connection runs at once. Only the first waits for the quorum.
    for _ in 0..1000 {
        master.tell(motion.clone()).await;
    }
    assert!(!payload!(Pulse, master.ask(HEARTBEAT).await).quorum);
    let ids =
        [master.send(Some(motion.clone()), 0, &[]).await, master.send(Some(motion), 0, &[]).await];
    let (id, answer) = master.receive().await.unwrap();
    assert!(ids.contains(&id));
    assert_refused(answer, RefusalCode::Unavailable, "under way");
    nodes[1].start().await;
    assert_eq!(
        propose(&nodes[0], &replica(0), |revision| {
            Ask::ChangeInSync(ChangeInSync { revision, in_sync: vec![0], vouched: vec![] })
        })
        .await
        .epoch,
        1
    );
}

#[tokio::test]
async fn a_registration_that_waits_does_not_displace_one_that_overtook_it() {
    let mut nodes = started_group(3, &[]).await;
    let _leader = take_leader(&mut nodes).await;
    let _first = run_broker(&nodes[0].address, &replica(0)).await;
    // Its machine has lost power, and has come back with its clock behind.
    let [gone, live] = [3, 2].map(|incarnation| Register { incarnation, ..replica(0) });
    let mut waiting = nodes[0].caller().await;
    waiting.send(Some(Ask::Register(gone)), 0, &[]).await;
    nodes[0].caller().await.cluster().await;
    let _live = run_broker(&nodes[1].address, &live).await;
    assert_refused(waiting.receive().await.unwrap().1, RefusalCode::Unavailable, "broker 0");
    assert_eq!(nodes[0].caller().await.cluster().await.sets[0].brokers[0].incarnation, 2);
}
