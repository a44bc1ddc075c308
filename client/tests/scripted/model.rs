//! Seeded faults against a model of the Numbering rule: every result must be true of the logs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apogeemq_client::{Guarantee, Message, Producer, Receipt, SendError};
use apogeemq_protocol::wire::{self, RefusalCode::*, SendStatus::*, response};
use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::network::{Asked, Host};
use crate::{Rig, route};

const BROKERS: [[&str; 2]; 2] = [["a:0", "a:1"], ["b:0", "b:1"]];
const MESSAGES: usize = 400;

/// A set whose two brokers share one log, as replicas that are in sync do.
#[derive(Default)]
struct Set {
    master: usize,
    queues: [Vec<usize>; 4],
    /// What each number has been sent with. A repeat must be the same.
    seen: BTreeMap<u64, (Vec<wire::Target>, Vec<String>)>,
    /// The offsets of the last 64 batches that were stored, by their first numbers.
    receipts: BTreeMap<u64, Vec<u64>>,
    next: u64,
    /// For each broker, since a former master may work through old requests late.
    settled_below: [u64; 2],
    repeats: usize,
}

impl Set {
    fn append(&mut self, asked: &Asked, refuse: bool) -> Result<Vec<u64>, wire::RefusalCode> {
        let (first, settled_below) = asked.numbers();
        let next = self.next.max(settled_below);
        if first > next {
            return Err(OutOfOrder);
        }
        if first < next {
            self.repeats += 1;
            return self.receipts.get(&first).cloned().ok_or(OutcomeUnknown);
        }
        if refuse {
            return Err(DiskFull);
        }
        let (batch, mut offsets) = (asked.batch(), Vec::new());
        for (target, run) in asked.send().targets.iter().zip(batch.runs()) {
            let queue = &mut self.queues[target.queue as usize];
            offsets.push(queue.len() as u64);
            let number = |body| String::from_utf8_lossy(body).parse::<usize>().unwrap();
            queue.extend(run.messages().map(|(_, body)| number(body)));
        }
        self.next = first + u64::from(batch.message_count());
        self.receipts.insert(first, offsets.clone());
        if self.receipts.len() > 64 {
            self.receipts.pop_first();
        }
        Ok(offsets)
    }

    /// Checks the producer's side of the rule.
    fn inspect(&mut self, broker: usize, asked: &Asked) {
        let (first, settled_below) = asked.numbers();
        assert!(settled_below <= first && self.settled_below[broker] <= first);
        self.settled_below[broker] = settled_below;
        let content = (asked.send().targets.clone(), asked.bodies());
        assert_eq!(*self.seen.entry(first).or_insert(content.clone()), content);
    }
}

async fn serve(mut host: Host, id: usize, set: Arc<Mutex<Set>>, mut rng: fastrand::Rng) {
    while let Some(asked) = host.next().await {
        set.lock().inspect(id, &asked);
        // Requests pile up meanwhile, and may be acted on after their connection is gone.
        sleep(Duration::from_millis(rng.u64(..4))).await;
        let (mut set, fault) = (set.lock(), rng.u32(..60));
        let outcome = match fault {
            _ if set.master != id => Err(NotMaster),
            0 => Err(NotMaster),
            1 => Err(Unavailable),
            2 => Err(OverLimit),
            3 => Err(OutcomeUnknown),
            _ => set.append(&asked, fault == 4),
        };
        match (outcome, fault) {
            (_, 5 | 6) => asked.hang_up(),
            (Ok(_), 7) => asked.refuse(OutcomeUnknown, "by chance"),
            (Err(code), _) => asked.refuse(code, "by the model"),
            (Ok(offsets), _) => {
                let status = if fault == 8 { FlushSlaveTimeout } else { SendOk }.into();
                let sent = wire::Sent { status, offsets, ..Default::default() };
                let delay = Duration::from_millis(rng.u64(..10));
                tokio::spawn(sleep(delay).map(move |()| asked.answer(response::Kind::Sent(sent))));
            }
        }
    }
}

/// Changes a master now and then, and tells the client a little later.
async fn fail_over(sets: [Arc<Mutex<Set>>; 2], pushes: Asked, mut rng: fastrand::Rng) {
    for version in 11.. {
        sleep(Duration::from_millis(rng.u64(..300))).await;
        sets[rng.usize(..2)].lock().master ^= 1;
        sleep(Duration::from_millis(rng.u64(..30))).await;
        pushes.push_route(route(version, &[0, 1].map(|n| BROKERS[n][sets[n].lock().master])));
    }
}

#[derive(Clone, Copy, Debug)]
struct Kind {
    guarantee: Guarantee,
    is_synchronous: bool,
    key: Option<u32>,
}

async fn send(producer: Producer, n: usize, kind: Kind) -> Result<Receipt, SendError> {
    let producer = producer.guarantee(kind.guarantee).retry_shortfalls(n.is_multiple_of(7));
    let message = Message::new(n.to_string());
    let message = kind.key.iter().fold(message, |message, key| message.order_key(key.to_string()));
    if kind.is_synchronous {
        producer.send(message).await
    } else {
        producer.enqueue(message).await.await
    }
}

/// Returns how many sends succeeded, how many repeats the sets saw, and how many were duplicated.
async fn run(seed: u64) -> [usize; 3] {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut rig = Rig::with(|client| client.seed(seed)).await;
    let sets: [Arc<Mutex<Set>>; 2] = Default::default();
    let mut servers = Vec::new();
    for (set, addresses) in sets.iter().zip(BROKERS) {
        for (id, address) in addresses.into_iter().enumerate() {
            let host = rig.network.host(address);
            servers.push(tokio::spawn(serve(host, id, set.clone(), rng.fork())));
        }
    }
    let (producer, pushes) = rig.producer(&["a:0", "b:0"]).await;
    servers.push(tokio::spawn(fail_over(sets.clone(), pushes, rng.fork())));

    let (mut kinds, mut sends) = (Vec::new(), Vec::new());
    for n in 0..MESSAGES {
        use Guarantee::*;
        let guarantee = [AtMostOnce, AtLeastOnce, AtLeastOnce, ExactlyOnce][rng.usize(..4)];
        let key = rng.bool().then(|| rng.u32(..5));
        kinds.push(Kind { guarantee, is_synchronous: rng.bool(), key });
        // The first poll fixes its place in the order.
        let mut sending = Box::pin(send(producer.clone(), n, kinds[n]));
        assert!((&mut sending).now_or_never().is_none());
        sends.push(sending);
        if rng.bool() {
            sleep(Duration::from_millis(rng.u64(..20))).await;
        }
    }
    let results = join_all(sends).await;
    sleep(Duration::from_secs(1)).await;
    for server in servers {
        server.abort();
        assert!(server.await.unwrap_err().is_cancelled(), "seed {seed}");
    }

    let mut copies = vec![Vec::new(); MESSAGES];
    let mut newest_of_key = BTreeMap::new();
    for (index, set) in sets.iter().enumerate() {
        for (queue, log) in (0..).zip(&set.lock().queues) {
            for (offset, &n) in (0..).zip(log) {
                copies[n].push((format!("set-{index}"), queue, offset));
                let older = kinds[n].key.and_then(|k| newest_of_key.insert(k, (index, queue, n)));
                let follows = |(s, q, older)| (s, q) == (index, queue) && older < n;
                assert!(older.is_none_or(follows), "seed {seed}: {n} is out of order");
            }
        }
    }
    for ((result, copies), kind) in results.iter().zip(&copies).zip(&kinds) {
        let may_move =
            kind.is_synchronous && kind.key.is_none() && kind.guarantee == Guarantee::AtLeastOnce;
        let holders = BTreeSet::from_iter(copies.iter().map(|copy| &copy.0)).len();
        let is_true = match result.as_ref().map_or_else(SendError::receipt, Some) {
            Some(r) => {
                copies.contains(&(r.broker().into(), r.queue(), r.offset())) && r.attempts() <= 3
            }
            None => matches!(result, Err(SendError::Unknown { .. })) || copies.is_empty(),
        };
        let is_once = holders == copies.len() && (may_move || holders <= 1);
        assert!(is_true && is_once, "seed {seed}: {kind:?} got {result:?} but is at {copies:?}");
        let cause = result.as_ref().err().and_then(SendError::cause);
        let has_stalled = matches!(cause, Some(apogeemq_client::Error::Timeout { .. }));
        assert!(!has_stalled, "seed {seed}: {result:?}");
    }
    [
        results.iter().filter(|result| result.is_ok()).count(),
        sets.iter().map(|set| set.lock().repeats).sum(),
        copies.iter().filter(|copies| copies.len() > 1).count(),
    ]
}

#[tokio::test(start_paused = true)]
async fn under_random_faults_nothing_is_stored_twice_on_a_set_or_out_of_order() {
    const SEEDS: usize = 25;
    let mut totals = [0; 3];
    for seed in 0..SEEDS {
        let counts = run(seed as u64).await;
        totals = [0, 1, 2].map(|n| totals[n] + counts[n]);
    }
    let [successes, repeats, moved] = totals;
    assert!(successes > SEEDS * MESSAGES * 3 / 4 && repeats > SEEDS && moved > SEEDS, "{totals:?}");
}
