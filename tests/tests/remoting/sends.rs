//! Sends, and finding what they stored.

use apogeemq_client::{Client, Message};
use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::{push, request, response};
use apogeemq_tests::{Cluster, within_deadline};
use std::io::Write;

use crate::stock::*;
use crate::{TOPIC, apogee, start};

fn view(handle: u64) -> Command {
    Command::new(request::VIEW_MESSAGE).with("offset", handle)
}

#[test]
fn sends_that_come_together_keep_their_order_and_each_its_own_answer() {
    let cluster = start(Cluster::builder().broker_flags(["--max-body-size", "1KiB"]));
    let mut stock = Stock::to(cluster.broker(0));
    let text = |n: usize| if n == 7 { "x".repeat(2000) } else { n.to_string() };
    let delay = |n| if n == 3 { vec![("DELAY", "99")] } else { Vec::new() };
    let opaques = stock.post((0..100).map(|n| send(TOPIC, &text(n), &delay(n))));
    let mut answers: Vec<_> =
        opaques.into_iter().map(|it| stock.response(it)).enumerate().collect();

    assert_eq!(answers.remove(7).1.code, response::MESSAGE_ILLEGAL);
    for (n, sent) in &answers {
        assert_eq!(texts(&stock.ok(view(handle(sent)))), [text(*n)]);
    }
    answers.remove(3);
    assert!(answers.iter().map(|(_, sent)| number(sent, "queueOffset")).eq(0..98));
    let pulled = stock.ok(held_pull(TOPIC, 0));
    assert_eq!(texts(&pulled), Vec::from_iter(answers[..32].iter().map(|(n, _)| text(*n))));
    assert_eq!(["nextBeginOffset", "maxOffset"].map(|it| number(&pulled, it)), [32, 98]);
    assert_eq!(apogee(&cluster, "topic show orders")["pending"], 1);
    stock.expect(response::SYSTEM_ERROR, view(handle(&answers[0].1) ^ 1));
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    let entry = |text: &str| {
        [&[0; 16][..], &(text.len() as u32).to_be_bytes(), text.as_bytes(), &[0, 0]].concat()
    };
    let (whole, batch) = ([entry("a"), entry("b")].concat(), || send(TOPIC, "", &[]).with("m", 1));
    stock.expect(response::MESSAGE_ILLEGAL, batch().with_body(whole[..whole.len() - 1].to_vec()));
    let sent = stock.ok(batch().with_body(whole).binary());
    assert_eq!((number(&sent, "queueOffset"), sent.fields.text("msgId").unwrap().len()), (0, 65));
    let last = messages(&stock.ok(view(handle(&sent)))).remove(0);
    assert_eq!((&*last.body, last.properties.get("UNIQ_KEY")), ("b", None));
}

#[test]
fn a_topic_is_created_only_from_the_template_and_has_its_route_at_once() {
    let cluster = Cluster::builder().nameservers(3).start();
    let mut stock = Stock::to(cluster.broker(0));
    stock.expect(response::TOPIC_NOT_EXIST, send("new", "x", &[]));
    stock
        .expect(response::NO_PERMISSION, send("SCHEDULE_TOPIC_XXXX", "x", &[]).with("c", "TBW102"));
    stock.ok(send("new", "x", &[]).with("c", "TBW102").with("d", 4));
    for nameserver in cluster.nameservers() {
        let route = Stock::to(nameserver).ok(Command::new(request::GET_ROUTE).with("topic", "new"));
        assert_eq!(body(&route)["queueDatas"][0]["writeQueueNums"], 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_cross_over_in_both_directions() {
    let cluster = start(Cluster::builder());
    let (client, mut stock) =
        (Client::connect(cluster.addresses()).await.unwrap(), Stock::to(cluster.broker(0)));
    stock.ok(send(
        TOPIC,
        "theirs",
        &[("UNIQ_KEY", "id-1"), ("TAGS", "paid"), ("KEYS", "k1 k2"), ("city", "杭州")],
    ));
    let mut deliveries = client.consumer("native").topic(TOPIC).subscribe().await.unwrap();
    let got = within_deadline("a delivery", deliveries.next()).await.unwrap().unwrap();
    assert_eq!(
        (&*got.id().to_string(), got.tag(), got.property("city")),
        ("id-1", Some("paid"), Some("杭州"))
    );
    assert_eq!((Vec::from_iter(got.keys()), got.body()), (vec!["k1", "k2"], &b"theirs"[..]));

    let ours = Message::new("ours").tag("due").key("k2").property("city", "Oslo");
    client.producer(TOPIC).send(ours).await.unwrap();
    let got = messages(&stock.ok(held_pull(TOPIC, 1))).remove(0);
    assert_eq!(["TAGS", "KEYS", "city"].map(|it| &*got.properties[it]), ["due", "k2", "Oslo"]);

    let query =
        |key: &str| Command::new(request::QUERY_MESSAGE).with("topic", TOPIC).with("key", key);
    assert_eq!(texts(&stock.ok(query("k2"))), ["ours", "theirs"]);
    assert_eq!(
        texts(&stock.ok(query(&got.properties["UNIQ_KEY"]).with("_UNIQUE_KEY_QUERY", true))),
        ["ours"]
    );
    stock.expect(response::QUERY_NOT_FOUND, query("k2").with("endTimestamp", 1000));
}

#[test]
fn a_timer_can_be_recalled_once() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    let sent = stock.ok(send(TOPIC, "later", &[("TIMER_DELAY_SEC", "3600")]));
    let recall = |handle: &str| {
        Command::new(request::RECALL).with("topic", TOPIC).with("recallHandle", handle)
    };
    stock.expect(response::ILLEGAL_OPERATION, recall("bm9uc2Vuc2U"));
    stock.ok(recall(sent.fields.text("recallHandle").unwrap()));
    stock.expect(response::ILLEGAL_OPERATION, recall(sent.fields.text("recallHandle").unwrap()));
    assert_eq!(apogee(&cluster, "topic show orders")["pending"], 0);
}

#[test]
fn a_reply_reaches_the_client_that_asked_or_fails() {
    let cluster = start(Cluster::builder());
    let (mut asker, mut replier) = (Stock::to(cluster.broker(0)), Stock::to(cluster.broker(0)));
    let mut reply = send("DefaultCluster_REPLY_TOPIC", "pong", &[("REPLY_TO_CLIENT", "asker")]);
    reply.code = request::REPLY_SHORT;
    replier.expect(response::SYSTEM_ERROR, reply.clone());

    asker.join("asker", "*");
    let opaque = replier.post([reply])[0];
    let pushed = asker.pushed(push::REPLY);
    assert_eq!(pushed.body, "pong");
    asker.stream.write_all(&Command::success().answering(&pushed).encode().concat()).unwrap();
    assert_eq!(replier.response(opaque).code, response::SUCCESS);
}
