//! Half messages and their decisions.

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::{push, request, response};
use apogeemq_protocol::remoting::sys_flag::{COMMITTED, PREPARED, ROLLED_BACK};
use apogeemq_tests::Cluster;

use crate::stock::*;
use crate::{TOPIC, start};

pub fn half(text: &str) -> Command {
    send(TOPIC, text, &[("TRAN_MSG", "true"), ("PGROUP", "shop")]).with("f", PREPARED)
}

pub fn end(handle: u64, offset: u64, verdict: i32) -> Command {
    let request = Command::new(request::END_TRANSACTION).with("producerGroup", "shop");
    request
        .with("commitLogOffset", handle)
        .with("tranStateTableOffset", offset)
        .with("commitOrRollback", verdict)
}

#[test]
fn only_a_committed_message_is_delivered_and_the_first_decision_stands() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    let [no, yes] = ["no", "yes"].map(|text| handle(&stock.ok(half(text))));
    stock.ok(end(no, 0, ROLLED_BACK));
    stock.expect(response::ILLEGAL_OPERATION, end(no, 0, COMMITTED));
    stock.expect(response::SYSTEM_ERROR, end(yes, 0, ROLLED_BACK));
    Stock::to(cluster.broker(0)).ok(end(yes, 1, COMMITTED));
    stock.ok(end(yes, 1, COMMITTED));
    assert_eq!(texts(&stock.ok(held_pull(TOPIC, 0))), ["yes"]);
}

#[test]
fn any_producer_of_the_group_is_asked_after_a_crash() {
    let cluster = start(Cluster::builder().broker_flags(["--transaction-check-after", "100ms"]));
    Stock::to(cluster.broker(0)).ok(half("open"));
    cluster.broker(0).kill();
    cluster.broker(0).start();
    let mut stock = Stock::to(cluster.broker(0));
    stock.join("one", "*");
    let check = stock.pushed(push::CHECK_TRANSACTION);
    assert_eq!(messages(&check)[0].properties["PGROUP"], "shop");
    let answer =
        end(number(&check, "commitLogOffset"), number(&check, "tranStateTableOffset"), COMMITTED);
    stock.post([answer.with("fromTransactionCheck", true).one_way()]);
    assert_eq!(texts(&stock.ok(held_pull(TOPIC, 0))), ["open"]);
}
