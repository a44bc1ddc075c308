//! Nonsense is refused, and the broker goes on.

use std::io::Write;

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_tests::Cluster;

use crate::stock::*;
use crate::{GROUP, TOPIC, start};

#[test]
fn a_malformed_frame_ends_its_connection_after_what_came_before() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    let pop = stock.expect(response::NOT_SUPPORTED, Command::new(200_050));
    assert_eq!(pop.remark, "request 200050 is not supported");
    let frames =
        [send(TOPIC, "kept", &[]).one_way().encode().concat(), vec![0, 0, 0, 5, 0, 0, 0, 1, b'{']];
    stock.stream.write_all(&frames.concat()).unwrap();
    assert_eq!(stock.claim(|_| true).unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    assert_eq!(texts(&Stock::to(cluster.broker(0)).ok(held_pull(TOPIC, 0))), ["kept"]);
}

#[test]
fn extreme_fields_in_any_request_harm_nothing() {
    const CODES: [i32; 24] = [
        10, 11, 12, 14, 15, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 41, 42, 46, 310, 320, 324, 325,
        361, 370,
    ];
    const NUMBERS: &str = "queueId queueOffset commitOffset maxMsgNums maxMsgBytes sysFlag subVersion timestamp offset \
        delayLevel maxReconsumeTimes commitLogOffset tranStateTableOffset commitOrRollback maxNum beginTimestamp \
        endTimestamp reconsumeTimes bornTimestamp e f g h j l m batch";
    let values = [
        "0",
        "0",
        "0",
        "1",
        "4",
        "8",
        "-1",
        "2147483647",
        "9223372036854775807",
        "18446744073709551615",
        "x",
    ];
    let topics =
        [TOPIC, TOPIC, TOPIC, "%RETRY%billing", "%DLQ%billing", "TBW102", "%RETRY%", "../\n"];
    let properties = [
        "",
        "DELAY\u{1}9223372036854775807",
        "TIMER_DELAY_SEC\u{1}9223372036854775807",
        "PGROUP\u{1}p",
        "\u{2}\u{1}",
    ];
    let bodies = [
        heartbeat("one", "x".into()).body,
        lock(0, "").body,
        lock(0, "one").body,
        "".into(),
        vec![0xff; 40].into(),
    ];

    let cluster = start(Cluster::builder());
    let (mut stock, mut random) = (Stock::to(cluster.broker(0)), fastrand::Rng::with_seed(8));
    stock.join("one", "*");
    let real = handle(&stock.ok(send(TOPIC, "first", &[]))).to_string();
    for _ in 0..30 {
        let requests = (0..100).map(|_| {
            let (topic, properties) =
                (random.choice(topics).unwrap(), random.choice(properties).unwrap());
            let mut request = Command::new(random.choice(CODES).unwrap())
                .with_body(random.choice(&bodies).unwrap().clone());
            for (name, value) in
                [("topic", topic), ("b", topic), ("properties", properties), ("i", properties)]
            {
                request.fields.push(name, value);
            }
            ["group", "consumerGroup", "producerGroup", "key", "recallHandle"]
                .iter()
                .for_each(|it| request.fields.push(it, GROUP));
            for name in NUMBERS.split_whitespace() {
                match random.u8(..8) {
                    0 => request.fields.push(name, &real),
                    1 | 2 => request.fields.push(name, random.choice(values).unwrap()),
                    _ => request.fields.push(name, 0),
                }
            }
            request
        });
        let requests = Vec::from_iter(requests);
        for opaque in stock.post(requests) {
            stock.response(opaque);
        }
    }
    stock.ok(send(TOPIC, "last", &[]));
    assert!(!cluster.broker(0).log().contains("panicked"));
}

/// How many of `requests` are answered before one behind them that takes no time.
fn answered_before_the_next(stock: &mut Stock, requests: impl Iterator<Item = Command>) -> usize {
    let opaques = stock.post(requests.chain([Command::new(200_050)]));
    stock.response(opaques[opaques.len() - 1]);
    stock.unclaimed.len()
}

#[test]
fn few_requests_with_large_answers_run_at_once() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.ok(send(TOPIC, "a", &[("KEYS", "k")]));
    let query = Command::new(request::QUERY_MESSAGE).with("topic", TOPIC).with("key", "k");
    assert!(answered_before_the_next(&mut stock, std::iter::repeat_n(query, 20)) > 16);
}

#[test]
fn few_requests_with_padded_headers_are_held_at_once() {
    let cluster = start(Cluster::builder());
    let held = pull(TOPIC, 0).with("sysFlag", 6).with("suspendTimeoutMillis", 5000);
    let mut padded = held.binary();
    padded.remark = "x".repeat(250 << 10);
    let mut stock = Stock::to(cluster.broker(0));
    assert!(answered_before_the_next(&mut stock, std::iter::repeat_n(padded, 80)) > 0);
}

#[test]
fn a_client_that_names_made_up_topics_and_does_not_read_holds_up_nobody_else() {
    let cluster = start(Cluster::builder());
    let [mut deaf, mut other] = [(); 2].map(|()| Stock::to(cluster.broker(0)));
    let large = handle(&other.ok(send(TOPIC, &"x".repeat(4 << 20), &[])));
    let view = Command::new(request::VIEW_MESSAGE).with("offset", large);
    deaf.post((0..1000).map(|n| held_pull(&format!("made-up-{n}"), 0)));
    let views = deaf.post(std::iter::repeat_n(view, 8));
    deaf.claim(|it| !it.body.is_empty()).map(|first| deaf.unclaimed.push(first)).unwrap();

    other.ok(send("new", "a", &[]).with("c", "TBW102").with("d", 1));
    // The other has not had to wait until this one was given up.
    views.into_iter().for_each(|view| assert_eq!(deaf.response(view).code, 0));
}
