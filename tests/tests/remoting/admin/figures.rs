//! A broker's traffic and settings.

use apogeemq_client::Client;
use apogeemq_protocol::remoting::code::{request, response};
use apogeemq_tests::{Cluster, wait_until};

use super::*;
use crate::stock::*;
use crate::{TOPIC, apogee, start};

fn settings(stock: &mut Stock) -> String {
    String::from_utf8(stock.ok(Command::new(admin::GET_CONFIG)).body.into()).unwrap()
}

#[test]
fn counters_have_what_was_stored_and_what_passed_the_filter_and_each_broker_speaks_for_itself() {
    let cluster = start(Cluster::builder().replicas(2));
    let [mut master, mut slave] = [0, 1].map(|id| Stock::to(cluster.replica(0, id)));
    master.join("one", "a");
    master.send_tagged(&["a", "b", "a"]);
    master.ok(send(TOPIC, "later", &[("TIMER_DELAY_SEC", "3600")]));
    // The sends were answered before the slave had them, and this is answered only after.
    master.ok(commit(TOPIC, 0));
    master.ok(held_pull(TOPIC, 2));
    master.ok(pull(TOPIC, 0));
    let counter =
        |name, key| Command::new(admin::COUNTERS).with("statsName", name).with("statsKey", key);
    let sums = [counter("TOPIC_PUT_NUMS", TOPIC), counter("GROUP_GET_NUMS", "orders@billing")];
    assert_eq!(sums.map(|it| tree(&master.ok(it))["statsHour"]["sum"].take()), [3, 3]);
    master.expect(response::NOT_SUPPORTED, counter("TOPIC_PUT_SIZE", TOPIC));
    master.expect(response::SYSTEM_ERROR, counter("GROUP_GET_NUMS", "orders@absent"));

    let figures = |stock: &mut Stock| {
        let table = tree(&stock.ok(Command::new(admin::RUNTIME)))["table"].take();
        json!(
            ["brokerActive", "msgPutTotalTodayNow", "msgGetTotalTodayNow", "timerCongestNum"]
                .map(|it| &table[it])
        )
    };
    assert_eq!(figures(&mut master), json!(["true", "3", "3", "1"]));
    wait_until("the slave's figures", || figures(&mut slave) == json!(["false", "3", "0", null]));
    assert!(settings(&mut master).contains("brokerRole=ASYNC_MASTER\n"));
    assert!(settings(&mut slave).contains("brokerRole=SLAVE\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_uses_the_sdk_is_online_and_counted() {
    let cluster = start(Cluster::builder());
    let mut stock = Stock::to(cluster.broker(0));
    stock.send_tagged(&["a", "b"]);
    let client = Client::connect(cluster.addresses()).await.unwrap();
    let mut consumer = client.consumer(GROUP).topic(TOPIC).subscribe().await.unwrap();
    let _held = [consumer.next().await.unwrap().unwrap(), consumer.next().await.unwrap().unwrap()];
    let listed = tree(&stock.ok(of_group(admin::CONSUMER_CONNECTIONS)));
    assert_eq!(listed["connectionSet"][0]["language"], "OTHER");
    assert_eq!(listed["subscriptionTable"][TOPIC]["subString"], "*");
    let progress = stock.ok(of_group(admin::CONSUME_STATS));
    assert_eq!(row(&progress, TOPIC)["pullOffset"], 2);
    let counter = Command::new(admin::COUNTERS).with("statsName", "GROUP_GET_NUMS");
    assert_eq!(tree(&stock.ok(counter.with("statsKey", "orders@billing")))["statsHour"]["sum"], 2);
}

#[test]
fn only_a_few_typed_settings_change_and_only_until_broker_0_starts_again() {
    let cluster = start(Cluster::builder());
    let (mut stock, mut nameserver) =
        (Stock::to(cluster.broker(0)), Stock::to(cluster.nameserver(0)));
    let before = settings(&mut stock);
    assert!(!before.contains(cluster.broker(0).data_dir().to_str().unwrap()), "{before}");
    for (code, lines) in [
        (response::NOT_SUPPORTED, "autoCreateTopicEnable=false\nstorePathRootDir=sesame\n"),
        (response::NOT_SUPPORTED, "brokerConfigPath=sesame"),
        (response::INVALID_PARAMETER, "autoCreateTopicEnable=sesame"),
        (response::INVALID_PARAMETER, "autoCreateTopicEnable=false\ndefaultTopicQueueNums=0"),
        (response::INVALID_PARAMETER, "defaultTopicQueueNums=4000000000\nbrokerPermission=4"),
        (response::INVALID_PARAMETER, "brokerPermission=2"),
        (response::INVALID_PARAMETER, "sesame"),
        (response::INVALID_PARAMETER, ""),
    ] {
        assert!(!stock.expect(code, configure(lines)).remark.contains("sesame"));
    }
    assert_eq!(settings(&mut stock), before);
    assert!(!cluster.broker(0).log().contains("sesame"));

    stock.ok(configure("brokerPermission=4\n"));
    stock.expect(response::SERVICE_NOT_AVAILABLE, send(TOPIC, "a", &[]));
    stock.ok(configure(
        "brokerPermission=6\r\ndefaultTopicQueueNums = 3\r\nautoCreateTopicEnable=FALSE",
    ));
    stock.send_tagged(&["a"]);
    nameserver.expect(response::TOPIC_NOT_EXIST, about(request::GET_ROUTE, "TBW102"));
    apogee(&cluster, "topic create new");
    assert_eq!(tree(&stock.ok(about(admin::TOPIC_CONFIG, "new")))["readQueueNums"], 3);

    drop(stock);
    cluster.broker(0).restart();
    assert_eq!(settings(&mut Stock::to(cluster.broker(0))), before);
}

#[test]
fn extreme_fields_in_any_request_harm_nothing() {
    const NUMBERS: &str = "readQueueNums writeQueueNums perm queueId offset timestamp topicSeq maxTopicNum groupSeq maxGroupNum";
    const TEXTS: &str =
        "topic topicList key value namespace cluster attributes statsKey subject username resource";
    let numbers = [
        "0",
        "1",
        "1",
        "6",
        "-1",
        "4294967295",
        "9223372036854775807",
        "18446744073709551615",
        "x",
    ];
    let texts = [
        TOPIC,
        TOPIC,
        TOPIC,
        "orders@billing",
        "%RETRY%billing",
        "%DLQ%billing",
        "TBW102",
        "+=,-",
        "é\n",
    ];
    let ids =
        ["0".repeat(32), "f".repeat(56), "é".repeat(15) + "xx", format!("x{}x", "é".repeat(15))];
    let bodies = [
        put_group(json!({"retryMaxTimes": u32::MAX, "consumeTimeoutMinute": u32::MAX})).body,
        json!({"topic": TOPIC, "consumerGroup": GROUP, "clientId": "one", "strategyName": "AVG"})
            .to_string()
            .into(),
        "[".repeat(10_000).into(),
        vec![0xff; 40].into(),
    ];
    let codes =
        [17, 21, 25, 26, 28, 100, 101, 102, 106, 200, 201, 202, 203, 204, 206, 208, 222, 224];
    let codes = Vec::from_iter(
        codes.into_iter().chain([300, 304, 305, 309, 315, 351, 352, 400, 401]).chain(3001..=3010),
    );

    let (cluster, mut random) = (start(Cluster::builder()), fastrand::Rng::with_seed(8));
    let mut servers = [cluster.broker(0), cluster.nameserver(0)].map(Stock::to);
    servers[0].join("one", "*");
    for code in codes.repeat(8) {
        let mut request =
            of_group(code).with("clientId", "one").with("statsName", "GROUP_GET_NUMS");
        request.fields.push("msgId", random.choice(&ids).unwrap());
        NUMBERS
            .split(' ')
            .for_each(|name| request.fields.push(name, random.choice(numbers).unwrap()));
        TEXTS.split(' ').for_each(|name| request.fields.push(name, random.choice(texts).unwrap()));
        let request = request.with_body(random.choice(&bodies).unwrap().clone());
        servers.iter_mut().for_each(|server| _ = server.ask(request.clone()));
    }
    servers[0].ok(send("broker-a", "last", &[]));
    assert!(cluster.servers().all(|server| !server.log().contains("panicked")));
}
