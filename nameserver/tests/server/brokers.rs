//! Registration and liveness.

use std::time::Duration;

use apogeemq_protocol::wire::*;
use rustix::process::Signal;

use crate::caller::*;
use crate::process::{Node, eventually};

/// The epoch and the master in the next route that is pushed.
async fn next_master(client: &mut Caller) -> (u64, Option<String>) {
    let set = payload!(Route, client.push().await).sets.remove(0);
    (set.epoch, set.master_address().map(Into::into))
}

async fn await_death(caller: &mut Caller, set: usize) -> Cluster {
    let dead = async || Some(caller.cluster().await).filter(|c| !c.sets[set].brokers[0].alive);
    eventually("the broker to be found dead", dead).await
}

#[tokio::test]
async fn clients_follow_a_broker_through_silence_death_restart_and_removal() {
    let node = Node::started(&[]).await;
    let (mut first, mut client) = (node.caller().await, node.caller().await);
    first.register(&broker("a")).await;
    payload!(Route, client.insist(get_route("t", true)).await);
    assert_eq!(next_master(&mut client).await, (1, None));
    payload!(Pulse, first.ask(HEARTBEAT).await);
    assert_eq!(next_master(&mut client).await, (2, Some(broker("a").address)));
    assert_eq!(next_master(&mut client).await, (2, None));

    let restarted = Register { incarnation: 2, address: "moved.invalid:1".into(), ..broker("a") };
    let running = run_broker(&node.address, &restarted).await;
    assert_eq!(next_master(&mut client).await, (3, Some(restarted.address)));
    assert_refused(first.ask(HEARTBEAT).await, RefusalCode::Conflict, "replaced");
    assert_refused(first.ask(Ask::Register(broker("a"))).await, RefusalCode::Conflict, "replaced");

    let remove = Ask::RemoveBroker(RemoveBroker { set: "a".into(), broker_id: 0, force: true });
    assert_refused(client.ask(remove.clone()).await, RefusalCode::Conflict, "is alive");
    drop(running);
    assert_eq!(next_master(&mut client).await, (3, None));
    assert_eq!(client.ask(remove).await, DONE);
    assert_eq!(first.register(&Register { store_id: 8, ..broker("a") }).await.epoch, 4);
}

#[tokio::test]
async fn an_earlier_start_displaces_a_later_one_only_once_that_is_found_dead() {
    let node = Node::started(&[]).await;
    let (mut later, mut client) = (node.caller().await, node.caller().await);
    later.register(&Register { incarnation: 2, ..broker("a") }).await;
    payload!(Route, client.insist(get_route("t", true)).await);
    drop(later);
    node.caller().await.register(&broker("a")).await;
    assert_eq!(next_master(&mut client).await, (1, None));
}

#[tokio::test]
async fn nobody_takes_the_place_or_the_address_of_a_running_broker() {
    let node = Node::started(&[]).await;
    let (running, mut other) = (run_broker(&node.address, &broker("a")).await, node.caller().await);
    let same_address = Register { address: broker("a").address, ..broker("b") };
    for (request, code, words) in [
        (
            Register { cluster: "Other".into(), ..broker("b") },
            RefusalCode::Conflict,
            "not \"Other\"",
        ),
        (Register { store_id: 8, ..broker("a") }, RefusalCode::Conflict, "check --data-dir"),
        (same_address.clone(), RefusalCode::Conflict, "in use by broker 0 of set \"a\""),
        (Register { incarnation: 2, ..broker("a") }, RefusalCode::Unavailable, "still running"),
    ] {
        assert_refused(other.ask(Ask::Register(request)).await, code, words);
    }
    drop(running);
    assert_eq!(other.register(&same_address).await.epoch, 1);
}

#[tokio::test]
async fn a_registration_from_a_process_that_has_gone_is_not_acted_on() {
    let node = Node::started(&[]).await;
    let (mut gone, mut live) = (node.caller().await, node.caller().await);
    live.register(&broker("b")).await;
    node.signal(Signal::STOP);
    gone.send(Some(Ask::Register(broker("a"))), 0, &[]).await;
    tokio::io::AsyncWriteExt::shutdown(gone.stream()).await.unwrap();
    node.signal(Signal::CONT);
    assert_refused(gone.receive().await.unwrap().1, RefusalCode::Unavailable, "connection ended");
    assert_eq!(live.cluster().await.sets.len(), 1);
}

#[tokio::test]
async fn a_pause_or_a_restart_of_the_nameserver_kills_only_the_broker_that_is_gone() {
    let mut node = Node::started(&[]).await;
    let healthy = run_broker(&node.address, &broker("a")).await;
    let others = [
        run_broker(&node.address, &broker("b")).await,
        run_broker(&node.address, &broker("c")).await,
    ];
    let version = node.caller().await.cluster().await.catalog_version;

    node.signal(Signal::STOP);
    let [gone, survivor] = others;
    drop(gone);
    // The pause is the fault under test: it must outlast the limit on a broker's silence.
    tokio::time::sleep(Duration::from_millis(3500)).await;
    node.signal(Signal::CONT);
    assert_eq!(await_death(&mut node.caller().await, 1).await.catalog_version, version + 1);

    node.start().await;
    drop((healthy, survivor));
    let _healthy = run_broker(&node.address, &broker("a")).await;
    let cluster = await_death(&mut node.caller().await, 2).await;
    assert_eq!((cluster.catalog_version, cluster.sets[0].epoch), (version + 2, 1));
}
