//! Every kind of request, made by every kind of user.

use std::collections::BTreeSet;

use apogeemq_protocol::batch::{Attributes, Batch, RunBuilder};
use apogeemq_protocol::frame::{FrameDecoder, FrameQueue};
use apogeemq_protocol::login::{Verdict, log_in};
use apogeemq_protocol::wire::request::Kind::{self, *};
use apogeemq_protocol::wire::{self, RefusalCode as Code, response};
use apogeemq_protocol::{MessageId, handshake};
use futures_util::StreamExt;
use tokio::net::TcpStream;
use tokio_util::codec::FramedRead;

use super::*;

const SCHEMA: &str = include_str!("../../../protocol/proto/envelope.proto");

fn users() -> Vec<(&'static str, Vec<Right>)> {
    let (topics, groups, others) = (|| "orders*".into(), || "billing*".into(), || "other*".into());
    vec![
        ("nobody", vec![]),
        ("stranger", vec![Right::AdminTopics(others()), Right::AdminGroups(others())]),
        ("publisher", vec![Right::Publish(topics())]),
        ("reader", vec![Right::Consume(topics())]),
        ("joiner", vec![Right::Group(groups())]),
        ("member", vec![Right::Consume(topics()), Right::Group(groups())]),
        ("topics", vec![Right::AdminTopics(topics())]),
        ("groups", vec![Right::AdminGroups(groups())]),
        ("owner", vec![Right::AdminTopics(topics()), Right::AdminGroups(groups())]),
        ("monitor", vec![Right::Monitor]),
        ("admin", vec![Right::Admin]),
    ]
}

// Who may, besides the cluster's own user.
const EVERYONE: &str =
    "nobody stranger publisher reader joiner member topics groups owner monitor admin";
const ANY_RIGHT: &str = "stranger publisher reader joiner member topics groups owner monitor admin";
const SEE_TOPIC: &str = "publisher reader member topics owner monitor admin";
const SEE_GROUP: &str = "joiner member groups owner monitor admin";
const PUBLISH: &str = "publisher topics owner admin";
const CONSUME: &str = "reader member topics owner admin";
const MEMBER: &str = "member owner admin";
const ADMIN_TOPIC: &str = "topics owner admin";
const ADMIN_GROUP: &str = "groups owner admin";
const MONITOR: &str = "monitor admin";
const ADMIN: &str = "admin";
const NODE: &str = "";

/// A request whose other fields are left at their defaults.
macro_rules! ask {
    ($kind:ident $(, $field:ident $(: $value:expr)?)*) => {{
        #[allow(clippy::needless_update, reason = "some requests have no other fields")]
        let request = wire::$kind { $($field $(: $value)?,)* ..Default::default() };
        $kind(request)
    }};
}

/// Those that destroy name something that does not exist.
fn for_a_nameserver() -> Vec<(Kind, &'static str)> {
    let (topic, group, missing) = (|| "orders".into(), || "billing".into(), || "missing".into());
    vec![
        (ask!(Ping), EVERYONE),
        (ask!(GetRoute, topic: topic()), SEE_TOPIC),
        (
            ask!(GetRoute, topic: topic(), create: true),
            "publisher reader member topics owner admin",
        ),
        (ask!(GetRoute, topic: "%DLQ%billing".into()), SEE_GROUP),
        (ask!(UseTopic, name: topic()), "publisher reader member topics owner admin"),
        (ask!(GetCluster), ANY_RIGHT),
        (ask!(ListTopics), ANY_RIGHT),
        (ask!(ListGroups), ANY_RIGHT),
        (ask!(Subscribe, topic: topic(), group: group()), MEMBER),
        (ask!(GetGroupTopics, group: group()), "joiner member groups owner admin"),
        (ask!(CreateTopic, name: topic()), ADMIN_TOPIC),
        (ask!(UpdateTopic, name: topic()), ADMIN_TOPIC),
        (ask!(Bind, topic: topic(), group: group()), MEMBER),
        (ask!(Unbind, topic: topic(), group: group()), MEMBER),
        (ask!(CreateUnnamedGroup), ADMIN),
        (ask!(ReportUsage), NODE),
        (ask!(GrowTopic, name: topic()), ADMIN_TOPIC),
        (ask!(DeleteTopic, name: "orders-missing".into()), ADMIN_TOPIC),
        (ask!(PutShare, topic: topic()), ADMIN_TOPIC),
        (ask!(WithdrawShare, topic: "orders-missing".into()), ADMIN_TOPIC),
        (ask!(WithdrawGroup, group: "billing-missing".into()), ADMIN_GROUP),
        (ask!(CreateGroup, name: group()), ADMIN_GROUP),
        (ask!(UpdateGroup, name: group()), ADMIN_GROUP),
        (ask!(PauseGroup, name: group()), ADMIN_GROUP),
        (ask!(DeleteGroup, name: "billing-missing".into()), ADMIN_GROUP),
        (ask!(SetFilter, topic: topic(), group: group()), "owner admin"),
        (ask!(RemoveBroker, set: missing()), ADMIN),
        (ask!(DrainSet, set: missing()), ADMIN),
        (ask!(UpdateSet, set: missing()), ADMIN),
        (ask!(RemoveSet, set: missing()), ADMIN),
        (ask!(ElectMaster, set: missing()), ADMIN),
        (ask!(AddNameserver), ADMIN),
        (ask!(RemoveNameserver, id: 9), ADMIN),
        (ask!(UpgradeCluster, format_level: 9), ADMIN),
        (ask!(CreateUser), ADMIN),
        (ask!(UpdateUser, name: missing()), ADMIN),
        (ask!(DeleteUser, name: missing()), ADMIN),
        (ask!(ListUsers), ADMIN),
        (ask!(GetCatalogImage), ADMIN),
        (ask!(Register), NODE),
        (ask!(Heartbeat), NODE),
        (ask!(WatchCatalog), NODE),
        (ask!(RaftMessage), NODE),
        (ask!(ChangeInSync), NODE),
        (ask!(Resign), NODE),
    ]
}

fn for_a_broker(topic_id: u64, group: &wire::Group) -> Vec<(Kind, &'static str)> {
    let (group_id, positions) = (group.id, || vec![wire::Position::default()]);
    let key = || Some(wire::find_messages::By::Key("k".into()));
    let traced = || Some(wire::trace_message::By::Key("k".into()));
    let place = Some(wire::HalfPlace { topic_id, queue: 0, offset: 0 });
    let numbering = || Some(wire::Numbering { producer: vec![1; 16], ..Default::default() });
    let targets = || vec![wire::Target { topic_id, ..Default::default() }];
    let ranges = || vec![wire::OffsetRange { queue: 0, start: 0, end: 1 }];
    let acks = || vec![wire::Acks { topic_id, group_id, ranges: ranges(), ..Default::default() }];
    vec![
        (ask!(Ping), EVERYONE),
        (ask!(CloseConsumer), EVERYONE),
        (ask!(CloseChecker), EVERYONE),
        (ask!(Send, targets: vec![wire::Target { topic_id, ..Default::default() }]), PUBLISH),
        (ask!(Transact, numbering: numbering(), targets: targets(), withdraw: true), PUBLISH),
        (ask!(Transact, numbering: numbering(), acks: acks()), MEMBER),
        (
            ask!(Transact, numbering: numbering(), acks: acks(), targets: targets(), withdraw: true),
            "owner admin",
        ),
        (ask!(Decide, topic_id), PUBLISH),
        (ask!(OfferChecks, topic_id, producer_group: "shop".into()), PUBLISH),
        (ask!(CancelPending, topic_id), PUBLISH),
        (ask!(OpenConsumer, topic_id, group_id), MEMBER),
        (ask!(OpenConsumer, topic_id, temporary: Some(Default::default())), CONSUME),
        (ask!(Rebind), ANY_RIGHT),
        (ask!(Settle, topic_id, group_id), MEMBER),
        (ask!(SendBack, topic_id, group_id, topic: "orders".into(), attempts: vec![1]), MEMBER),
        (ask!(Read, topic_id, positions: positions()), CONSUME),
        (
            ask!(Read, topic_id: group.dead_topic_id, positions: positions()),
            "joiner member groups owner admin",
        ),
        (ask!(FindMessages, topic_id, by: key()), CONSUME),
        (ask!(ListPending, topic_id), CONSUME),
        (ask!(ListTransactions, topic_id, limit: 1), CONSUME),
        (ask!(GetTransaction, place), CONSUME),
        (ask!(OpenReplyAddress), ANY_RIGHT),
        // It takes the right to publish to the cluster's reply topic.
        (ask!(SendReply), ADMIN),
        (ask!(GetHoldings), MONITOR),
        (ask!(ListTransactions, limit: 0), MONITOR),
        (ask!(ListTransactions, limit: 1), ADMIN),
        (ask!(GetQueues, topic_id), SEE_TOPIC),
        (ask!(GetQueues, topic_id, group_id), "member owner monitor admin"),
        (ask!(FindOffsets, topic_id), SEE_TOPIC),
        (ask!(TraceMessage, topic_id, by: traced()), SEE_TOPIC),
        (ask!(TraceMessage, by: traced()), MONITOR),
        (ask!(GetLag, group_id), SEE_GROUP),
        (ask!(GetLag, topic_id), SEE_TOPIC),
        (ask!(GetLag), MONITOR),
        (ask!(GetHealth), MONITOR),
        (ask!(Decide, topic_id, by_operator: true), ADMIN_TOPIC),
        (ask!(Recheck, topic_id), ADMIN_TOPIC),
        (ask!(PurgeTopic, topic_id), ADMIN_TOPIC),
        (ask!(ResetGroup, topic_id, group_id), ADMIN_GROUP),
        (ask!(ReleaseDead, group_id), ADMIN_GROUP),
        (ask!(SwitchMaster), ADMIN),
        (ask!(GetBackupPoint), ADMIN),
        (ask!(CopyRecords), ADMIN),
        (ask!(CopyPinned), ADMIN),
        (ask!(GetInventory), ADMIN),
        (ask!(Follow), NODE),
        (ask!(Progress), NODE),
        (ask!(FetchRecords), NODE),
        (ask!(FetchPinned), NODE),
    ]
}

/// Makes one request on a connection of its own, and returns the answer or the farewell.
async fn answer(address: &str, user: Option<&str>, version: u64, kind: &Kind) -> response::Kind {
    let mut stream = TcpStream::connect(address).await.unwrap();
    match user.map(|user| Credentials::new(user, secret_of(user))) {
        Some(user) => assert_eq!(log_in(&mut stream, &user).await.unwrap(), Verdict::Accepted),
        None => drop(handshake::greet(&mut stream).await.unwrap()),
    }
    let (mut run, mut queue) = (RunBuilder::default(), FrameQueue::default());
    run.push(&MessageId::from_bytes([7; 16]), &Attributes::default(), b"body");
    let batch =
        matches!(kind, Send(_) | SendBack(_)).then(|| Batch::from_runs(&[run.finish().unwrap()]));
    let request = wire::Request { id: 1, catalog_version: version, kind: Some(kind.clone()) };
    queue.push(&request, batch.map(|batch| batch.bytes().clone()).as_slice());
    queue.write_all(&mut stream).await.unwrap();
    let mut frames = FramedRead::new(stream, FrameDecoder::responses());
    within_deadline("an answer", frames.next()).await.unwrap().unwrap().header.kind.unwrap()
}

#[tokio::test]
async fn every_kind_of_request_is_refused_without_its_right_and_taken_with_it() {
    let guarded = Guarded::start();
    for (user, rights) in users() {
        guarded.create(user, with(rights)).await;
    }
    let (nameserver, broker) = (guarded.cluster.addresses(), guarded.cluster.broker(0).address());
    let as_cluster = async |kind| answer(&nameserver, Some("cluster"), 0, &kind).await;
    as_cluster(ask!(Subscribe, topic: "orders".into(), group: "billing".into())).await;
    let response::Kind::Groups(listed) = as_cluster(ask!(ListGroups)).await else { panic!() };
    let (version, group) = (listed.catalog_version, &listed.groups[0]);
    let topic_id = group.subscriptions[0].topic_id;
    // Once the broker has that version, it knows the users.
    answer(&broker, Some("cluster"), version, &ask!(GetLag)).await;

    let mut covered = BTreeSet::new();
    for (address, table) in
        [(&nameserver, for_a_nameserver()), (&broker, for_a_broker(topic_id, group))]
    {
        for (kind, allowed) in table {
            let code = async |user| match answer(address, user, version, &kind).await {
                response::Kind::Refusal(refusal) => Some(refusal.code()),
                _ => None,
            };
            assert_eq!(code(None).await, Some(Code::Unauthenticated), "{kind:?}");
            for user in EVERYONE.split(' ').chain(["cluster"]) {
                let may = user == "cluster" || allowed.split(' ').any(|name| name == user);
                let code = code(Some(user)).await;
                assert_eq!(code != Some(Code::Denied), may, "{user} got {code:?} for {kind:?}");
            }
            covered.insert(format!("{kind:?}").split('(').next().unwrap().to_owned());
        }
    }

    let kinds = SCHEMA.split("oneof kind {").nth(1).unwrap().split('}').next().unwrap();
    let kinds = kinds.lines().filter_map(|line| line.split_whitespace().next());
    assert_eq!(covered, kinds.filter(|word| *word != "//").map(String::from).collect());
}
