use apogeemq_protocol::batch::Attributes;
use apogeemq_protocol::wire::{self, RefusalCode, Request, request, response};
use apogeemq_tests::{Cluster, wait_until_async};
use bytes::Bytes;

use crate::support::{Raw, batch_of, connect, send, take};

const PING: Request =
    Request { id: 1, catalog_version: 0, kind: Some(request::Kind::Ping(wire::Ping {})) };

fn assert_refused(answer: response::Kind, code: RefusalCode, text: &str) {
    let response::Kind::Refusal(refusal) = answer else { panic!("{answer:?}") };
    assert!(refusal.code() == code && refusal.reason.contains(text), "{refusal:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_default_limits_are_exact_and_a_refusal_gives_both_numbers() {
    let cluster = Cluster::start();
    let (request, mut raw) =
        (Raw::send_request(&cluster).await, Raw::open(&cluster.broker(0).address()).await);
    let mut attempt = async |body_bytes, tag_bytes| {
        let tag = "t".repeat(tag_bytes);
        raw.ask(
            &request,
            batch_of(
                &Attributes { tag: Some(&tag), ..Attributes::default() },
                &vec![0; body_bytes],
            ),
        )
        .await
    };
    assert_refused(
        attempt((4 << 20) + 1, 0).await,
        RefusalCode::OverLimit,
        "4194305 bytes but the limit is 4194304",
    );
    assert_refused(
        attempt(0, (32 << 10) + 1).await,
        RefusalCode::OverLimit,
        "32769 bytes but the limit is 32768",
    );
    assert!(
        matches!(attempt(4 << 20, 32 << 10).await, response::Kind::Sent(sent) if sent.offsets == [0])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_request_is_refused_and_its_connection_goes_on() {
    let cluster = Cluster::start();
    let (request, mut raw) =
        (Raw::send_request(&cluster).await, Raw::open(&cluster.broker(0).address()).await);
    let good = batch_of(&Attributes::default(), b"body");
    let mut flipped = good.to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    assert_refused(raw.ask(&request, flipped.into()).await, RefusalCode::Invalid, "checksum");
    assert_refused(raw.ask(&request, Bytes::new()).await, RefusalCode::Invalid, "malformed");

    let other = |kind| Request { kind, ..request.clone() };
    let for_nameserver = other(Some(request::Kind::GetCluster(wire::GetCluster {})));
    assert_refused(
        raw.ask(&for_nameserver, Bytes::new()).await,
        RefusalCode::Unsupported,
        "this is a broker",
    );
    assert_refused(
        raw.ask(&other(None), Bytes::new()).await,
        RefusalCode::Unsupported,
        "does not know",
    );
    let from_the_future = Request { catalog_version: u64::MAX, ..request.clone() };
    assert_refused(
        raw.ask(&from_the_future, good.clone()).await,
        RefusalCode::Unavailable,
        "nameservers",
    );

    assert!(
        matches!(raw.ask(&request, good).await, response::Kind::Sent(sent) if sent.offsets == [0])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_frame_closes_its_own_connection_only() {
    let cluster = Cluster::start();
    let (client, address) = (connect(&cluster).await, cluster.broker(0).address());
    let mut bystander = Raw::open(&address).await;
    send(&client, 0..1).await;
    for (bytes, code, text) in [
        (&[0xFF; 4][..], RefusalCode::OverLimit, "4294967299 bytes but the limit is 16777216"),
        (&[0, 0, 0, 2, 0, 0], RefusalCode::Invalid, "too short"),
        (&[0, 0, 0, 6, 0, 0, 0, 2, 0xFF, 0xFF], RefusalCode::Invalid, "malformed"),
    ] {
        let mut raw = Raw::open(&address).await;
        raw.write(bytes).await;
        assert_refused(response::Kind::Refusal(raw.farewell().await), code, text);
    }
    assert_eq!(bystander.ask(&PING, Bytes::new()).await, response::Kind::Done(wire::Done {}));
    send(&client, 1..2).await;
    assert_eq!(take(&client, "g", 2).await, [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_over_the_limit_is_told_so_and_a_later_one_gets_in() {
    let cluster = Cluster::builder().broker_flags(["--max-connections", "1"]).start();
    let address = cluster.broker(0).address();
    let first = Raw::open(&address).await;
    let refusal = Raw::open(&address).await.farewell().await;
    assert!(refusal.reason.contains("2 connections but the limit is 1"), "{refusal:?}");
    drop(first);
    wait_until_async("a free place", async || {
        let mut raw = Raw::open(&address).await;
        raw.post(&PING, Bytes::new()).await;
        raw.next().await.is_some_and(|response| response.id == PING.id)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn more_connections_than_the_process_may_have_files_do_not_stop_the_log() {
    let cluster = Cluster::builder().build();
    cluster.nameserver(0).start();
    let broker =
        cluster.broker(0).program().args(["--segment-size", "16KiB"]).open_file_limit(256).spawn();
    broker.wait_for_stderr("ready to serve");
    let client = connect(&cluster).await;
    send(&client, 0..10).await;
    let idle = (0..300).map(|_| std::net::TcpStream::connect(cluster.broker(0).address()).unwrap());
    let _idle: Vec<_> = idle.collect();
    send(&client, 10..500).await;
    assert_eq!(take(&client, "g", 500).await, Vec::from_iter(0..500));
    assert!(broker.stderr().contains("serving at most 128 connections"));
}
