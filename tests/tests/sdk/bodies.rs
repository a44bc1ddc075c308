//! Typed bodies.

use std::collections::BTreeMap;

use apogeemq_client::{BodyError, Compression};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    item: String,
    count: u32,
}

async fn stored<const N: usize>(messages: [Message; N]) -> [StoredMessage; N] {
    let (_cluster, client) = start().await;
    client.producer(TOPIC).compression(Compression::Zstd).send_batch(messages).await.unwrap();
    take(&mut client.reader(TOPIC).open().await.unwrap(), N).await.try_into().unwrap()
}

#[tokio::test]
async fn each_kind_of_body_comes_back_as_it_was_sent() {
    let order = Order { item: "thé".repeat(500), count: 2 };
    let [words, bytes, map, object, untyped, foreign] = stored([
        Message::text("grüß dich"),
        Message::bytes(vec![0, 255]),
        Message::map([("item", Value::from("tea")), ("count", 2.into())]),
        Message::object(&order).unwrap(),
        Message::new("[1]"),
        Message::new("{}").content_type("Application/Problem+JSON ; Charset=\"UTF-8\""),
    ])
    .await;
    assert_eq!(words.text(), Ok("grüß dich"));
    assert_eq!(words.content_type(), Some("text/plain; charset=utf-8"));
    assert_eq!(bytes.bytes(), Ok(&[0, 255][..]));
    assert_eq!(Value::from(map.map().unwrap()), json!({"item": "tea", "count": 2}));
    assert_eq!(map.object(), Ok(Order { item: "tea".into(), count: 2 }));
    assert_eq!((object.object(), object.content_type()), (Ok(order), Some("application/json")));
    assert_eq!((untyped.text(), untyped.object()), (Ok("[1]"), Ok([1])));
    assert_eq!((foreign.text(), foreign.map()), (Ok("{}"), Ok(Default::default())));
}

#[tokio::test]
async fn a_wrong_type_or_bad_data_is_an_error_that_says_which() {
    let [words, bytes, latin, broken, list, hostile] = stored([
        Message::text("{}"),
        Message::bytes("abc"),
        Message::new("abc").content_type("text/plain; charset=iso-8859-1"),
        Message::new(vec![b'a', 255]).content_type("text/plain"),
        Message::object(&[1, 2]).unwrap(),
        Message::map([("\u{1b}[2J", 1)]),
    ])
    .await;
    assert_eq!(
        bytes.text().unwrap_err().to_string(),
        "the body is not UTF-8 text: its content type is \"application/octet-stream\""
    );
    for wrong in [words.map().err(), words.bytes().err(), latin.text().err()] {
        assert!(matches!(wrong, Some(BodyError::WrongType { .. })), "{wrong:?}");
    }
    for bad in [broken.text().err(), list.map().err(), list.object::<Order>().err()] {
        assert!(matches!(bad, Some(BodyError::Malformed { .. })), "{bad:?}");
    }
    let quoted = hostile.object::<Order>().unwrap_err().to_string();
    assert!(quoted.contains("unknown field `\\u{1b}[2J`"), "{quoted}");
    let unwritable = Message::object(&BTreeMap::from([((1, 2), 3)]));
    assert!(matches!(unwritable, Err(BodyError::Unwritable(_))));
}

#[tokio::test]
async fn a_selector_sees_the_content_type_the_correlation_id_and_the_reply_to() {
    let (_cluster, client) = start().await;
    let selector =
        "CONTENT_TYPE LIKE 'text/%' AND CORRELATION_ID = 'c-17' AND REPLY_TO = 'answers'";
    let consumer = client.consumer(GROUP).topic(TOPIC).selector(selector);
    let mut consumer = consumer.subscribe().await.unwrap();
    let messages = [Message::bytes("no"), Message::text("yes")];
    let messages = messages.map(|it| it.correlation_id("c-17").reply_to("answers"));
    client.producer(TOPIC).send_batch(messages).await.unwrap();
    assert_eq!(text(&consume(&mut consumer, 1).await[0]), "yes");
}
