//! A producer in a process of its own, which does what the test tells it to.

use std::collections::BTreeMap;
use std::io::{PipeWriter, Write};

use apogeemq_tests::{Process, Program, Signal};

use super::*;

const ADDRESSES: &str = "PUPPET_OF";
const READY: &str = "awaiting orders";

pub struct Puppet {
    process: Process,
    orders: PipeWriter,
    given: u32,
}

impl Puppet {
    /// Runs the calling test again, which must begin with [`obey_if_puppet`].
    pub fn start(cluster: &Cluster) -> Self {
        let (reader, orders) = std::io::pipe().unwrap();
        let program = Program::this_test().env(ADDRESSES, cluster.addresses());
        let process = program.stdin_from(reader).spawn();
        process.wait_for_stderr(READY);
        Self { process, orders, given: 0 }
    }

    pub fn begin(&mut self, n: u32) -> TransactionId {
        self.order("begin", n).parse().unwrap()
    }

    /// Returns what is decided, by its account.
    pub fn decide(&mut self, n: u32, decision: Decision) -> Decision {
        match &*self.order(if decision == Decision::Commit { "commit" } else { "rollback" }, n) {
            "Commit" => Decision::Commit,
            "RollBack" => Decision::RollBack,
            other => panic!("{other}"),
        }
    }

    pub fn kill(self) {
        self.process.signal(Signal::KILL);
        self.process.wait();
    }

    fn order(&mut self, verb: &str, n: u32) -> String {
        self.given += 1;
        writeln!(self.orders, "{verb} {n}").unwrap();
        let end = format!(" <{}>", self.given);
        self.process.wait_for_stderr(&end);
        self.process.stderr().lines().find_map(|line| line.strip_suffix(&end)).unwrap().into()
    }
}

/// What is decided, going by the result of asking for `decision`.
pub fn standing(decision: Decision, result: Result<(), DecideError>) -> Decision {
    match result {
        Ok(()) => decision,
        Err(DecideError::Contradicted { decided, .. }) if decided != decision => decided,
        Err(error) => panic!("{error}"),
    }
}

/// Its only credit is spent on a check that never ends, so every other goes to the test.
async fn deaf_producer(client: &Client) -> TransactionalProducer {
    let (asked, mut is_asked) = tokio::sync::watch::channel(false);
    let builder = client.transactional_producer(GROUP, TOPIC).concurrent_checks(1);
    let producer = builder.check_timeout(HOUR).build(move |_| {
        asked.send_replace(true);
        std::future::pending()
    });
    let producer = producer.await.unwrap();
    let decoy = producer.begin(numbered(u32::MAX)).await.unwrap().id();
    is_asked.changed().await.unwrap();
    client.admin().decide(&decoy, Decision::RollBack).await.unwrap();
    producer
}

pub async fn obey_if_puppet() {
    let Ok(addresses) = std::env::var(ADDRESSES) else { return };
    let client = Client::builder(addresses).timeout(DEADLINE).connect().await.unwrap();
    let (producer, mut open) = (deaf_producer(&client).await, BTreeMap::new());
    eprintln!("{READY}");
    for (line, count) in std::io::stdin().lines().map(Result::unwrap).zip(1..) {
        let (verb, n) = line.split_once(' ').unwrap();
        let n: u32 = n.parse().unwrap();
        let reply = match (verb, open.remove(&n)) {
            ("begin", None) => {
                open.entry(n).or_insert(producer.begin(numbered(n)).await.unwrap()).id().to_string()
            }
            ("commit", Some(it)) => format!("{:?}", standing(Decision::Commit, it.commit().await)),
            ("rollback", Some(it)) => {
                format!("{:?}", standing(Decision::RollBack, it.rollback().await))
            }
            _ => panic!("cannot {line}"),
        };
        eprintln!("{reply} <{count}>");
    }
    std::process::exit(0);
}
