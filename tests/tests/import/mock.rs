//! A RocketMQ cluster that answers what an import asks, in the dialect and with the limits of 5.5.0.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::SystemTime;

use apogeemq_protocol::Timestamp;
use apogeemq_protocol::login::Secret;
use apogeemq_protocol::remoting::{Command, Record, dialect};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::{Value, json};

pub const LEVELS: &str = "SCHEDULE_TOPIC_XXXX";
pub const TIMERS: &str = "rmq_sys_wheel_timer";
pub const HALVES: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
pub const DECISIONS: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
const PULL_MESSAGES: usize = 32;

pub struct Mock {
    pub address: String,
    brokers: Arc<Mutex<BTreeMap<String, Broker>>>,
}

/// Sees each request first, and may change the broker or answer in its place.
pub type Hook = Box<dyn FnMut(&mut Broker, &Command) -> Option<Answer> + Send>;

pub enum Answer {
    With(Command),
    Close,
    /// Keeps the connection open and says nothing.
    Hang,
}

#[derive(Default)]
pub struct Broker {
    pub address: String,
    pub cluster: String,
    pub has_master: bool,
    pub topics: BTreeMap<String, Value>,
    pub groups: BTreeMap<String, Value>,
    /// By `topic@group`.
    pub positions: BTreeMap<String, BTreeMap<u32, u64>>,
    /// By group.
    pub members: BTreeMap<String, Value>,
    pub delay_positions: BTreeMap<u32, u64>,
    pub secret: Option<&'static str>,
    pub hook: Option<Hook>,
    queues: BTreeMap<(String, u32), Queue>,
}

#[derive(Default)]
pub struct Queue {
    pub records: BTreeMap<u64, Vec<u8>>,
    pub end: u64,
}

/// A message before it has a place.
#[derive(Clone)]
pub struct Draft {
    pub body: Vec<u8>,
    pub properties: BTreeMap<String, String>,
    pub sys_flag: i32,
    pub attempts: u32,
    pub stored_at: u64,
}

pub fn now_ms() -> u64 {
    Timestamp::from(SystemTime::now()).0
}

/// Its id is `id-` and its name, and its body the name.
pub fn message(name: impl ToString) -> Draft {
    let (name, properties) = (name.to_string(), BTreeMap::new());
    Draft { body: name.clone().into(), properties, sys_flag: 0, attempts: 0, stored_at: now_ms() }
        .with("UNIQ_KEY", format!("id-{name}"))
}

impl Draft {
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.properties.insert(name.into(), value.to_string());
        self
    }

    pub fn padded(mut self, bytes: usize) -> Self {
        self.body.resize(bytes, b' ');
        self
    }

    pub fn bound_for(self, topic: &str, queue: u32) -> Self {
        self.with("REAL_TOPIC", topic).with("REAL_QID", queue)
    }

    pub fn failed_in(self, topic: &str, attempts: u32) -> Self {
        Self { attempts, ..self.with("RETRY_TOPIC", topic) }
    }

    pub fn due_at(self, ms: u64) -> Self {
        self.with("TIMER_DELIVER_MS", ms).with("TIMER_OUT_MS", (ms - 1) / 1000 * 1000)
    }
}

impl Mock {
    pub fn start(names: &[&str]) -> Self {
        let brokers = Arc::<Mutex<BTreeMap<String, Broker>>>::default();
        for &name in names {
            let (all, own) = (brokers.clone(), name.to_owned());
            let address = listen(move |request| all.lock().get_mut(&own).unwrap().serve(request));
            let cluster = "DefaultCluster".into();
            let mut broker = Broker { address, cluster, has_master: true, ..Broker::default() };
            let own =
                [TIMERS, HALVES, DECISIONS, "TBW102", "BenchmarkTest", "DefaultCluster", name];
            own.iter().for_each(|topic| _ = broker.add_topic(topic, 1));
            broker.add_topic(LEVELS, 18);
            broker.add_group("TOOLS_CONSUMER");
            brokers.lock().insert(name.into(), broker);
        }
        let all = brokers.clone();
        let address = listen(move |request| {
            assert_eq!(request.code, 106);
            let all = all.lock();
            let table = all.iter().map(|(name, it)| {
                let addresses = json!({if it.has_master { "0" } else { "1" }: it.address});
                (name, json!({"cluster": it.cluster, "brokerName": name, "brokerAddrs": addresses}))
            });
            Answer::With(body(
                json!({"brokerAddrTable": BTreeMap::from_iter(table)}),
                &["brokerAddrs"],
            ))
        });
        Self { address, brokers }
    }

    pub fn broker(&self, name: &str) -> MappedMutexGuard<'_, Broker> {
        MutexGuard::map(self.brokers.lock(), |brokers| brokers.get_mut(name).unwrap())
    }

    /// The broker `broker-a`.
    pub fn a(&self) -> MappedMutexGuard<'_, Broker> {
        self.broker("broker-a")
    }
}

impl Broker {
    pub fn add_topic(&mut self, name: &str, queues: u32) -> &mut Value {
        let config = json!({"readQueueNums": queues, "writeQueueNums": queues, "perm": 6});
        self.topics.insert(name.into(), config);
        self.topics.get_mut(name).unwrap()
    }

    pub fn add_group(&mut self, name: &str) -> &mut Value {
        self.add_topic(&format!("%RETRY%{name}"), 1);
        self.add_topic(&format!("%DLQ%{name}"), 1);
        let config =
            json!({"consumeEnable": true, "retryMaxTimes": 16, "consumeTimeoutMinute": 15});
        self.groups.insert(name.into(), config);
        self.groups.get_mut(name).unwrap()
    }

    pub fn commit(&mut self, group: &str, topic: &str, queue: u32, offset: u64) {
        self.positions.entry(format!("{topic}@{group}")).or_default().insert(queue, offset);
    }

    pub fn queue(&mut self, topic: &str, queue: u32) -> &mut Queue {
        self.queues.entry((topic.into(), queue)).or_default()
    }

    /// Retention removes everything before `offset`.
    pub fn expire(&mut self, topic: &str, queue: u32, offset: u64) {
        self.queue(topic, queue).records.retain(|at, _| *at >= offset);
    }

    pub fn put(&mut self, topic: &str, queue: u32, drafts: impl IntoIterator<Item = Draft>) {
        let (host, held): (SocketAddr, _) =
            ("10.0.0.7:10911".parse().unwrap(), self.queue(topic, queue));
        for Draft { body, properties, sys_flag, attempts, stored_at } in drafts {
            let pairs = properties.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}"));
            let record = Record {
                topic,
                queue,
                offset: held.end,
                handle: 0x1000 + held.end,
                flag: 0,
                sys_flag,
                born_at: 1_700_000_000_000,
                born_host: host,
                stored_at,
                store_host: host,
                reconsume_times: attempts,
                body: &body,
                properties: &String::from_iter(pairs),
            };
            record.put(held.records.entry(held.end).or_default());
            held.end += 1;
        }
    }

    fn serve(&mut self, request: &Command) -> Answer {
        if let Some(mut hook) = self.hook.take() {
            let answer = hook(self, request);
            self.hook = Some(hook);
            if let Some(answer) = answer {
                return answer;
            }
        }
        let signature = self.secret.map(|it| apogeemq_node::signature(request, &Secret::from(it)));
        if signature.is_some_and(|right| request.fields.get("Signature") != Some(&right)) {
            return Answer::With(Command::error(16, "check signature failed"));
        }
        let text = |name| request.fields.text(name).unwrap();
        let number = |name| request.fields.number::<u64>(name).unwrap();
        let offset = |offset: u64| Command::success().with("offset", offset);
        Answer::With(match request.code {
            21 => body(json!({"topicConfigTable": self.topics}), &[]),
            201 => body(json!({"subscriptionGroupTable": self.groups}), &[]),
            26 => Command::success().with_body(format!(
                "aclEnable={}\nmessageDelayLevel=1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h\n",
                self.secret.is_some()
            )),
            28 => body(json!({"table": {"dispatchBehindBytes": "0", "timerReadBehind": "0"}}), &[]),
            43 => {
                let tables = Vec::from_iter(self.positions.keys().map(String::as_str));
                body(json!({"offsetTable": self.positions}), &tables)
            }
            45 => body(json!({"offsetTable": self.delay_positions}), &["offsetTable"]),
            203 => match self.members.get(text("consumerGroup")) {
                Some(members) => body(members.clone(), &[]),
                None => Command::error(206, "not online"),
            },
            29..=31 => {
                let queue = self.queue(text("topic"), number("queueId") as u32);
                let mut records = queue.records.values().map(|it| Record::take(&mut &it[..]).unwrap());
                let found = match request.code {
                    29 => records.find(|it| it.stored_at >= number("timestamp")),
                    30 => None,
                    _ => records.next(),
                };
                offset(found.map_or(queue.end, |record| record.offset))
            }
            11 if number("sysFlag") & 1 == 0 => {
                self.pull(text("topic"), number("queueId") as u32, number("queueOffset"))
            }
            code => Command::error(3, format!("an import must only read, and {code} does not")),
        })
    }

    fn pull(&mut self, topic: &str, number: u32, offset: u64) -> Command {
        match self.topics.get(topic).map(|config| config["perm"].as_u64().unwrap() & 4) {
            None => return Command::error(17, "no such topic"),
            Some(0) => return Command::error(16, "pulling is forbidden"),
            Some(_) => {}
        }
        let queue = self.queue(topic, number);
        let start = queue.records.keys().next().copied().unwrap_or(queue.end);
        let records = Vec::from_iter(queue.records.range(offset..).take(PULL_MESSAGES));
        match records.last() {
            _ if offset < start => Command::error(21, "too small").with("nextBeginOffset", start),
            None => Command::error(19, "nothing new").with("nextBeginOffset", offset),
            Some((last, _)) => {
                let bytes = Vec::from_iter(records.iter().map(|(_, bytes)| &bytes[..])).concat();
                Command::success().with("nextBeginOffset", *last + 1).with_body(bytes)
            }
        }
    }
}

fn body(tree: Value, tables: &[&str]) -> Command {
    Command::success().with_body(dialect::write(&tree, tables))
}

/// Serves until the test's process ends, and returns the address.
fn listen(serve: impl Fn(&Command) -> Answer + Send + Sync + 'static) -> String {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || converse(stream, &*serve));
        }
    });
    address
}

fn converse(mut stream: TcpStream, serve: &impl Fn(&Command) -> Answer) -> std::io::Result<()> {
    loop {
        let mut frame = vec![0; 4];
        stream.read_exact(&mut frame)?;
        frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
        stream.read_exact(&mut frame[4..])?;
        let request = Command::parse(frame.into()).unwrap();
        match serve(&request) {
            Answer::With(answer) => {
                stream.write_all(&answer.answering(&request).encode().concat())?
            }
            Answer::Close => return Ok(()),
            Answer::Hang => {}
        }
    }
}
