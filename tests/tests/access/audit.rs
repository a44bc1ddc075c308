//! What the audit log says of a change whose sender does not see it through.

use std::time::Duration;

use apogeemq_protocol::frame::{FrameDecoder, FrameQueue};
use apogeemq_protocol::handshake;
use apogeemq_protocol::wire::{self, request::Kind};
use apogeemq_tests::Stallable;
use futures_util::StreamExt;
use tokio::net::TcpStream;
use tokio_util::codec::FramedRead;

use super::*;

fn stalled_nameserver() -> (Cluster, Stallable) {
    let cluster = Cluster::builder().sets(0).nameserver_flags(["--log-level", "debug"]).build();
    let nameserver = Stallable::launch(cluster.nameserver(0));
    wait_until("a group", || cluster.apogee(["group", "create", "billing"]).run().status.success());
    nameserver.stall();
    (cluster, nameserver)
}

/// Asks for the group's deletion, and returns once the nameserver is at work on that.
async fn begin_deleting(cluster: &Cluster) -> FramedRead<TcpStream, FrameDecoder<wire::Response>> {
    let mut stream = TcpStream::connect(cluster.addresses()).await.unwrap();
    handshake::greet(&mut stream).await.unwrap();
    let (delete, mut queue) = (wire::DeleteGroup { name: "billing".into() }, FrameQueue::default());
    for (id, kind) in [(1, Kind::DeleteGroup(delete)), (2, Kind::Ping(wire::Ping {}))] {
        queue.push(&wire::Request { id, catalog_version: 0, kind: Some(kind) }, &[]);
    }
    queue.write_all(&mut stream).await.unwrap();
    let mut answers = FramedRead::new(stream, FrameDecoder::responses());
    assert_eq!(within_deadline("the ping", answers.next()).await.unwrap().unwrap().header.id, 2);
    answers
}

fn assert_deleted_and_logged_as_unknown(cluster: &Cluster, nameserver: &Stallable) {
    nameserver.recover();
    nameserver.process().wait_for_stderr("group deleted");
    assert!(!cluster.apogee(["group", "show", "billing"]).run().status.success());
    let line = r#"change=DeleteGroup { name: "billing" } outcome="unknown""#;
    nameserver.process().wait_for_stderr(line);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_is_logged_though_its_connection_breaks() {
    let (cluster, nameserver) = stalled_nameserver();
    let stream = begin_deleting(&cluster).await.into_inner();
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    let peer = stream.local_addr().unwrap();
    drop(stream);
    nameserver.process().wait_for_stderr(&format!("(os error 104) peer={peer}"));
    assert_deleted_and_logged_as_unknown(&cluster, &nameserver);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_may_yet_take_effect_is_not_logged_as_failed() {
    let (cluster, nameserver) = stalled_nameserver();
    let mut answers = begin_deleting(&cluster).await;
    within_deadline("the answer", answers.next()).await.unwrap().unwrap();
    assert_deleted_and_logged_as_unknown(&cluster, &nameserver);
}
