//! A client that sends what RocketMQ's clients send, one frame at a time.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use apogeemq_protocol::login::Secret;
use apogeemq_protocol::remoting::code::request;
use apogeemq_protocol::remoting::{Command, Language, Record, properties};
use apogeemq_tests::{DEADLINE, Server};
use serde_json::{Value, json};

use crate::{GROUP, TOPIC};

pub struct Stock {
    pub stream: TcpStream,
    pub language: Language,
    signer: Option<(String, Secret)>,
    last_opaque: i32,
    /// What has been read while waiting for something else.
    pub unclaimed: Vec<Command>,
}

/// A message out of a response.
#[derive(Clone, Debug, PartialEq)]
pub struct Got {
    pub body: String,
    pub topic: String,
    pub offset: u64,
    pub handle: u64,
    pub reconsume_times: u32,
    pub properties: BTreeMap<String, String>,
}

impl Stock {
    pub fn to(server: &Server) -> Self {
        let stream = TcpStream::connect(server.address()).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self {
            stream,
            language: Language::JAVA,
            signer: None,
            last_opaque: 0,
            unclaimed: Vec::new(),
        }
    }

    pub fn signing(self, user: &str, secret: &str) -> Self {
        Self { signer: Some((user.into(), secret.into())), ..self }
    }

    /// Writes them all at once, and returns their opaques.
    pub fn post(&mut self, requests: impl IntoIterator<Item = Command>) -> Vec<i32> {
        let (mut bytes, mut opaques) = (Vec::new(), Vec::new());
        for mut request in requests {
            self.last_opaque += 1;
            (request.opaque, request.language) = (self.last_opaque, self.language);
            if let Some((user, secret)) = &self.signer {
                request.fields.push("AccessKey", user);
                let signature = apogeemq_node::signature(&request, secret);
                request.fields.push("Signature", signature);
            }
            bytes.extend(request.encode().concat());
            opaques.push(request.opaque);
        }
        self.stream.write_all(&bytes).unwrap();
        opaques
    }

    #[track_caller]
    pub fn response(&mut self, opaque: i32) -> Command {
        self.claim(|it| it.is_response() && it.opaque == opaque).expect("a response")
    }

    /// The next request with this code that the server sends.
    #[track_caller]
    pub fn pushed(&mut self, code: i32) -> Command {
        self.claim(|it| !it.is_response() && it.code == code).expect("a request from the server")
    }

    pub fn claim(&mut self, is_wanted: impl Fn(&Command) -> bool) -> io::Result<Command> {
        loop {
            if let Some(at) = self.unclaimed.iter().position(&is_wanted) {
                return Ok(self.unclaimed.remove(at));
            }
            let mut frame = vec![0; 4];
            self.stream.read_exact(&mut frame)?;
            frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
            self.stream.read_exact(&mut frame[4..])?;
            self.unclaimed.push(Command::parse_from_broker(frame.into()).unwrap());
        }
    }

    #[track_caller]
    pub fn ask(&mut self, request: Command) -> Command {
        let opaque = self.post([request])[0];
        self.response(opaque)
    }

    /// Asks, and expects this code.
    #[track_caller]
    pub fn expect(&mut self, code: i32, request: Command) -> Command {
        let response = self.ask(request);
        assert_eq!(response.code, code, "{}", response.remark);
        response
    }

    #[track_caller]
    pub fn ok(&mut self, request: Command) -> Command {
        self.expect(0, request)
    }

    /// Sends each text with itself as its tag.
    #[track_caller]
    pub fn send_tagged(&mut self, texts: &[&str]) {
        texts.iter().for_each(|text| _ = self.ok(send(TOPIC, text, &[("TAGS", text)])));
    }

    /// Becomes a push consumer of [`GROUP`].
    #[track_caller]
    pub fn join(&mut self, id: &str, tags: &str) {
        self.ok(heartbeat(id, json!({"topic": TOPIC, "subString": tags, "subVersion": 1})));
    }

    #[track_caller]
    pub fn committed(&mut self) -> u64 {
        number(&self.ok(on_queue(request::QUERY_OFFSET, TOPIC)), "offset")
    }

    #[track_caller]
    pub fn members(&mut self) -> Value {
        body(&self.ok(Command::new(request::LIST_MEMBERS).with("consumerGroup", GROUP)))["consumerIdList"].take()
    }
}

pub fn heartbeat(id: &str, subscription: Value) -> Command {
    let consumer = json!({
        "groupName": GROUP, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
        "subscriptionDataSet": [subscription],
    });
    let body = json!({"clientID": id, "consumerDataSet": [consumer], "producerDataSet": [{"groupName": "shop"}]});
    Command::new(request::HEARTBEAT).with_body(body.to_string())
}

/// To queue 0.
pub fn send(topic: &str, text: &str, pairs: &[(&str, &str)]) -> Command {
    let properties: String =
        pairs.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}")).collect();
    let request = Command::new(request::SEND_SHORT).with("a", "shop").with("b", topic).with("e", 0);
    request.with("g", 1_700_000_000_000u64).with("i", properties).with_body(text.to_owned())
}

/// A request of [`GROUP`] about queue 0.
pub fn on_queue(code: i32, topic: &str) -> Command {
    Command::new(code).with("consumerGroup", GROUP).with("topic", topic).with("queueId", 0)
}

pub fn commit(topic: &str, offset: u64) -> Command {
    on_queue(request::COMMIT_OFFSET, topic).with("commitOffset", offset)
}

/// By the filter of the heartbeat. It is answered at once.
pub fn pull(topic: &str, offset: u64) -> Command {
    on_queue(request::PULL, topic).with("queueOffset", offset).with("maxMsgNums", 1000)
}

/// Of every message, whatever the heartbeat says. It waits for one.
pub fn held_pull(topic: &str, offset: u64) -> Command {
    pull(topic, offset)
        .with("sysFlag", 6)
        .with("subscription", "*")
        .with("suspendTimeoutMillis", 25_000)
}

pub fn lock(code: i32, member: &str) -> Command {
    let queue = json!({"brokerName": "broker-a", "queueId": 0, "topic": TOPIC});
    Command::new(code).with_body(
        json!({"consumerGroup": GROUP, "clientId": member, "mqSet": [queue]}).to_string(),
    )
}

pub fn send_back(handle: u64, level: i32, most: u32) -> Command {
    let request = Command::new(request::SEND_BACK).with("group", GROUP).with("offset", handle);
    request.with("delayLevel", level).with("maxReconsumeTimes", most)
}

#[track_caller]
pub fn number(response: &Command, name: &'static str) -> u64 {
    response.fields.number(name).unwrap()
}

/// Of the last message that a send has stored.
pub fn handle(sent: &Command) -> u64 {
    let id = sent.fields.text("msgId").unwrap();
    u64::from_str_radix(&id[id.len() - 16..], 16).unwrap()
}

pub fn body(response: &Command) -> Value {
    serde_json::from_slice(&response.body).unwrap()
}

pub fn messages(response: &Command) -> Vec<Got> {
    let (mut bytes, mut all) = (&response.body[..], Vec::new());
    while !bytes.is_empty() {
        let record = Record::take(&mut bytes).unwrap();
        all.push(Got {
            body: String::from_utf8_lossy(record.body).into(),
            topic: record.topic.into(),
            offset: record.offset,
            handle: record.handle,
            reconsume_times: record.reconsume_times,
            properties: properties::pairs(record.properties)
                .map(|(a, b)| (a.into(), b.into()))
                .collect(),
        });
    }
    all
}

pub fn texts(response: &Command) -> Vec<String> {
    messages(response).into_iter().map(|message| message.body).collect()
}
