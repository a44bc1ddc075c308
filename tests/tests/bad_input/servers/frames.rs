//! Frames that claim a huge size, that are nested deeply, or that come a byte a second.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_protocol::wire::{self, RefusalCode};
use apogeemq_tests::{Cluster, wait_until};
use serde_json::json;

use super::Capped;
use super::door::{Door, HELLO, Line, framed, native};
use crate::TOPIC;
use crate::stock::Stock;

/// The start of a frame of `size` bytes.
fn claim(size: u32, sent: usize) -> Vec<u8> {
    [&(size - 4).to_be_bytes()[..], &vec![0; sent]].concat()
}

#[test]
fn a_claimed_size_is_refused_or_costs_nothing() {
    let (cluster, mut waiting) = (Capped::start(Cluster::builder()), Vec::new());
    for door in Door::ALL {
        // A first byte above 0x0F would be no start of remoting.
        for size in [door.frame_limit() + 1, if door.is_native { u32::MAX } else { 1 << 28 }] {
            let mut line = door.open(&cluster);
            line.write(&claim(size, 4));
            assert!(!door.is_native || line.refusal().code() == RefusalCode::OverLimit);
            assert_eq!(line.frame(), None, "{door:?}");
        }
        // Together these are allowed more than the cap.
        for _ in 0..=super::MEMORY_CAP / u64::from(door.frame_limit()) {
            waiting.push(door.open(&cluster));
            waiting.last_mut().unwrap().write(&claim(door.frame_limit(), 100));
        }
    }
    cluster.carry_on();
    assert!(!waiting.iter().any(Line::has_news));
}

#[test]
fn deep_nesting_is_refused() {
    let cluster = Capped::start(Cluster::builder());
    let brackets = "[".repeat(200_000);
    for door in Door::ALL {
        let mut line = door.open(&cluster);
        if door.is_native {
            // Each pair opens a group, in a field that no request has.
            line.write(&framed(&[0xBB, 0x3E].repeat(100_000), &[]));
            assert!(line.refusal().reason.contains("recursion limit"));
        } else {
            line.write(&framed(format!(r#"{{"code":105,"unknown":{brackets}"#).as_bytes(), &[]));
        }
        assert_eq!(line.frame(), None, "{door:?}");
    }

    let selector = format!("{}a = 1{}", "(".repeat(2000), ")".repeat(2000));
    let filter = Some(wire::Filter { selector: selector.clone(), ..Default::default() });
    let subscribe =
        wire::Subscribe { group: "deep".into(), topic: TOPIC.into(), filter, ..Default::default() };
    let mut line = Door::NAMESERVER.open(&cluster);
    line.write(&native(0, wire::request::Kind::Subscribe(subscribe), &[]));
    assert_eq!(line.refusal().code(), RefusalCode::Invalid);

    let mut stock = Stock::to(cluster.broker(0));
    let body = json!({"subscriptionData": {"subString": selector, "expressionType": "SQL92"}});
    let check = Command::new(request::CHECK_FILTER).with_body(body.to_string());
    stock.expect(response::SUBSCRIPTION_PARSE_FAILED, check);
    let body = format!(r#"{{"clientID":"c","consumerDataSet":[{{"consumeType":{brackets}"#);
    let refusal = stock.ask(Command::new(request::HEARTBEAT).with_body(body));
    assert!(refusal.remark.contains("recursion limit"), "{}", refusal.remark);
    cluster.carry_on();
}

#[test]
fn clients_that_send_a_byte_a_second_are_served_or_closed_and_hold_up_nobody() {
    const CROWD: usize = 100;
    let cluster = Capped::start(Cluster::builder());
    let mut scripts: Vec<(Line, Vec<u8>)> = Vec::new();
    // A login of a long name, which would take four minutes.
    let login = [&b"APMU"[..], &HELLO[4..], &[255]].concat();
    for door in [Door::BROKER, Door::NAMESERVER] {
        scripts.push((door.open_with(&cluster, &login), vec![b'a'; 255]));
    }
    for door in Door::ALL {
        let (mut line, mut ping) = (door.open(&cluster), door.ping());
        let end = ping.split_off(ping.len() - 3);
        line.write(&ping);
        scripts.push((line, end));
    }
    // Enough of the largest frame to be given memory for the rest.
    for door in Door::ALL.repeat(CROWD) {
        let mut line = door.open(&cluster);
        line.write(&claim(door.frame_limit(), 70 << 10));
        scripts.push((line, vec![0; 300]));
    }

    let scripts = &scripts;
    std::thread::scope(|scope| {
        let (_until_dropped, stop) = mpsc::channel::<()>();
        scope.spawn(move || {
            let seconds = (0..).take_while(|_| {
                stop.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout)
            });
            for second in seconds {
                for (Line(stream), bytes) in scripts {
                    _ = { stream }.write(bytes.get(second..=second).unwrap_or_default());
                }
            }
        });
        cluster.carry_on();
        let (few, crowd) = scripts.split_at(6);
        // Those that the budgets have room for may stay until their memory is wanted.
        let is_open = |it: &&(Line, _)| !it.0.has_news();
        wait_until("the large frames to be closed", || crowd.iter().filter(is_open).count() <= 20);
        wait_until("logins to end and pings to be answered", || !few.iter().any(|it| is_open(&it)));
        let answers =
            few.iter().map(|(line, _)| Line(line.0.try_clone().unwrap()).frame().is_some());
        assert_eq!(Vec::from_iter(answers), [false, false, true, true, true, true]);
    });
}
