//! Request and reply.

use apogeemq_client::{RefusalCode, ReplyError, ReplyTo, RequestError, blocking};
use tokio::task::JoinHandle;

use super::*;

/// Answers each request with its body in upper case, from a client of its own.
async fn serve(cluster: &Cluster) -> JoinHandle<()> {
    let client = connect(cluster).await;
    let mut requests = subscribe(&client).await;
    tokio::spawn(async move {
        while let Some(request) = requests.try_next().await.unwrap() {
            _ = client.reply(&request, Message::text(text(&request).to_uppercase())).await;
            request.ack();
        }
    })
}

fn ask(client: &Client, message: Message) -> JoinHandle<Result<StoredMessage, RequestError>> {
    let producer = client.producer(TOPIC);
    tokio::spawn(async move { producer.request(message, DEADLINE).await })
}

async fn answer_to(client: &Client, body: &str) -> String {
    text(&ask(client, Message::text(body)).await.unwrap().unwrap()).into()
}

#[tokio::test]
async fn many_requests_at_once_each_get_their_own_reply_through_every_set() {
    let (cluster, client) = start_sets(3).await;
    let (_responder, other) = (serve(&cluster).await, connect(&cluster).await);
    let asked = (0..600).map(|n| {
        let message = Message::text(format!("n{n}")).order_key(n.to_string());
        ask(if n % 2 == 0 { &client } else { &other }, message)
    });
    let mut sets = BTreeSet::new();
    for (n, reply) in try_join_all(asked).await.unwrap().into_iter().enumerate() {
        let reply = reply.unwrap();
        assert_eq!((reply.text().unwrap(), reply.topic()), (&*format!("N{n}"), TOPIC));
        sets.insert(reply.broker().to_owned());
    }
    assert_eq!((sets.len(), stored_count(&client).await), (3, 600));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_large_replies_reaches_a_requester_that_reads() {
    let (cluster, client) = start().await;
    let responder = connect(&cluster).await;
    let mut consumer = subscribe(&responder).await;
    let asked: Vec<_> = (0..24).map(|_| ask(&client, Message::text("much"))).collect();
    let (requests, large) = (consume(&mut consumer, 24).await, Message::bytes(vec![7; 1 << 20]));
    try_join_all(requests.iter().map(|it| responder.reply(it, large.clone()))).await.unwrap();
    for reply in try_join_all(asked).await.unwrap() {
        assert_eq!(reply.unwrap().body().len(), 1 << 20);
    }
}

#[tokio::test]
async fn late_and_second_replies_are_dropped() {
    let (_cluster, client) = start().await;
    let mut consumer = subscribe(&client).await;
    let abandoned = ask(&client, Message::text("abandoned"));
    let stale = consume(&mut consumer, 1).await.remove(0);
    abandoned.abort();
    assert!(abandoned.await.unwrap_err().is_cancelled());

    let asked = ask(&client, Message::text("wanted").correlation_id("c-17"));
    let request = consume(&mut consumer, 1).await.remove(0);
    assert!(matches!(request.reply_to(), Some(ReplyTo::Requester(_))));
    let twin = ask(&client, Message::text("twin").correlation_id("c-17")).await.unwrap();
    assert!(twin.unwrap_err().to_string().contains("another request has the correlation id"));
    for (to, body) in [(&stale, "late"), (&request, "first"), (&request, "second")] {
        client.reply(to, Message::text(body)).await.unwrap();
    }
    let reply = asked.await.unwrap().unwrap();
    assert_eq!((text(&reply), reply.correlation_id()), ("first", Some("c-17")));
}

#[tokio::test]
async fn the_error_tells_a_request_that_was_not_sent_from_one_that_was_not_answered() {
    let (cluster, client) = start().await;
    let producer = client.producer(TOPIC);
    wait_until_async("a stored request times out", async || {
        let result = producer.request(Message::text("anyone?"), Duration::from_millis(200)).await;
        matches!(result, Err(RequestError::TimedOut { is_stored: true, .. }))
    })
    .await;
    for (message, timeout, cause) in [
        (Message::new(vec![0; 5 << 20]), DEADLINE, "limit"),
        (Message::text("x").reply_to("answers"), DEADLINE, "use `send`"),
        (Message::text("x"), Duration::ZERO, "the time-out is zero"),
    ] {
        let error = producer.request(message, timeout).await.unwrap_err();
        assert!(matches!(error, RequestError::NotSent(_)), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    take_down(&cluster, &client, 0).await;
    let error = producer.request(Message::text("x"), Duration::from_millis(200)).await.unwrap_err();
    assert!(matches!(error, RequestError::NotSent(Error::Timeout { .. })), "{error}");
}

#[tokio::test]
async fn a_mandatory_request_that_no_group_takes_fails_at_once() {
    let (cluster, client) = start().await;
    let producer = client.producer(TOPIC).mandatory(true);
    let unheard = producer.request(Message::text("anyone?"), DEADLINE).await;
    assert!(matches!(unheard, Err(RequestError::Unrouted)), "{unheard:?}");
    let line = ["request", TOPIC, "anyone?", "--mandatory", "--timeout", "1m"];
    cluster.apogee(line).run().assert_exit(1).assert_stderr("no group takes the request");
    let _responder = serve(&cluster).await;
    assert_eq!(text(&producer.request(Message::text("now"), DEADLINE).await.unwrap()), "NOW");
}

#[tokio::test]
async fn a_request_expires_with_its_time_out_unless_it_has_a_time_to_live() {
    let (_cluster, client) = start().await;
    let (mut consumer, day) = (subscribe(&client).await, Duration::from_secs(86_400));
    let mut lifetime_of = async |message| {
        let _asked = ask(&client, message);
        let request = consume(&mut consumer, 1).await.remove(0);
        request.expires_at().unwrap().duration_since(request.stored_at()).unwrap()
    };
    assert!(lifetime_of(Message::text("brief")).await <= DEADLINE);
    assert_eq!(lifetime_of(Message::text("lasting").ttl(day)).await, day);
}

#[tokio::test]
async fn a_responder_learns_why_its_reply_went_nowhere() {
    let (cluster, client) = start().await;
    let (mut consumer, requester) = (subscribe(&client).await, connect(&cluster).await);
    let asked = ask(&requester, Message::text("hello"));
    let request = consume(&mut consumer, 1).await.remove(0);
    for bad in [Message::new(vec![0; 5 << 20]), Message::text("x").delay(SHORT)] {
        assert!(matches!(client.reply(&request, bad).await, Err(ReplyError::NotRelayed(_))));
    }
    requester.shutdown().await.unwrap();
    assert!(matches!(asked.await.unwrap(), Err(RequestError::NotReceived(Error::Closed))));
    wait_until_async("the requester is gone", async || {
        matches!(client.reply(&request, Message::text("x")).await, Err(ReplyError::RequesterGone))
    })
    .await;

    send(&client, "plain").await;
    let plain = consume(&mut consumer, 1).await.remove(0);
    assert!(matches!(client.reply(&plain, Message::text("x")).await, Err(ReplyError::NotARequest)));
}

#[tokio::test]
async fn a_reply_to_a_topic_is_stored_under_the_correlation_id_or_the_message_id() {
    let (_cluster, client) = start().await;
    let (mut consumer, question) =
        (subscribe(&client).await, Message::text("?").reply_to("answers"));
    let questions = [question.clone().correlation_id("c-17"), question];
    let receipts = client.producer(TOPIC).send_batch(questions).await.unwrap();
    for request in consume(&mut consumer, 2).await {
        assert_eq!(request.reply_to(), Some(ReplyTo::Topic("answers")));
        client.reply(&request, Message::text("!")).await.unwrap();
    }
    let replies = take(&mut client.reader("answers").open().await.unwrap(), 2).await;
    let ids = BTreeSet::from_iter(replies.iter().map(|it| it.correlation_id().unwrap()));
    assert_eq!(ids, BTreeSet::from(["c-17", &receipts[1].message_id().to_string()]));
}

#[tokio::test]
async fn a_responder_keeps_no_task_for_each_topic_that_it_has_replied_to() {
    let (_cluster, client) = start().await;
    let mut consumer = subscribe(&client).await;
    let questions = (0..200).map(|n| Message::text("?").reply_to(format!("answers-{n}")));
    client.producer(TOPIC).send_batch(questions).await.unwrap();
    let requests = consume(&mut consumer, 200).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    // All at once, so that none can be retired under its reply, and then the first one again.
    try_join_all(requests.iter().map(|it| client.reply(it, Message::text("!")))).await.unwrap();
    for request in [&requests[199], &requests[0]] {
        client.reply(request, Message::text("!")).await.unwrap();
    }
    wait_until_async("the oldest to end", async || tasks() < before + 150).await;
    take(&mut client.reader("answers-0").open().await.unwrap(), 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_is_answered_across_a_failover_and_so_are_later_ones() {
    let cluster = replicated(3);
    let (client, responder) = (connect(&cluster).await, connect(&cluster).await);
    let mut consumer = subscribe(&responder).await;
    let asked = ask(&client, Message::text("before"));
    let request = consume(&mut consumer, 1).await.remove(0);
    consumer.close().await.unwrap();

    cluster.broker(0).kill();
    responder.reply(&request, Message::text("after")).await.unwrap();
    assert_eq!(text(&asked.await.unwrap().unwrap()), "after");
    let _responder = serve(&cluster).await;
    assert_eq!(answer_to(&client, "later").await, "LATER");
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_go_on_while_one_set_is_down_and_use_it_again_when_it_is_back() {
    let (cluster, client) = start_sets(2).await;
    let _responder = serve(&cluster).await;
    take_down(&cluster, &client, 1).await;
    assert_eq!(answer_to(&client, "one").await, "ONE");
    cluster.broker(1).start();
    wait_until_async("a reply through the other set", async || {
        ask(&client, Message::text("two")).await.unwrap().unwrap().broker() == "broker-b"
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_requester_that_does_not_read_is_refused_further_replies_and_holds_up_no_other() {
    let (cluster, client) = start().await;
    let mut consumer = subscribe(&client).await;
    let frozen = cluster.apogee(["request", TOPIC, "much", "--timeout", "5m"]).spawn();
    let request = consume(&mut consumer, 1).await.remove(0);
    frozen.pause();

    let (large, mut taken) = (Message::bytes(vec![7; 1 << 20]), 0);
    let refusal = loop {
        match client.reply(&request, large.clone()).await {
            Ok(()) => taken += 1,
            Err(error) => break error,
        }
        // The rest is in the kernel's buffers.
        assert!(taken < 64, "the broker keeps taking replies");
    };
    let ReplyError::NotRelayed(cause) = refusal else { panic!("{refusal}") };
    assert_eq!(cause.refusal_code(), Some(RefusalCode::OverLimit), "{cause}");

    let asked = ask(&client, Message::text("little"));
    client.reply(&consume(&mut consumer, 1).await[0], large).await.unwrap();
    assert_eq!(asked.await.unwrap().unwrap().body().len(), 1 << 20);
}

#[test]
fn a_blocking_client_asks_and_answers() {
    let cluster = Cluster::start();
    let builder = Client::builder(cluster.addresses()).timeout(DEADLINE);
    let client = blocking::Client::connect_with(builder).unwrap();
    let mut consumer = client.subscribe(GROUP, TOPIC).unwrap();
    std::thread::scope(|scope| {
        let asked = scope.spawn(|| client.producer(TOPIC).request(Message::text("ping"), DEADLINE));
        let request = consumer.receive(DEADLINE).unwrap().unwrap();
        client.reply(&request, Message::text("pong")).unwrap();
        assert_eq!(asked.join().unwrap().unwrap().text(), Ok("pong"));
    });
}
