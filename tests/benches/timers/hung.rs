//! A backlog that is consumed with and without one handler that never returns.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use apogeemq_client::{Message, Verdict};
use apogeemq_tests::{Cluster, wait_until_async, within_deadline};
use tokio::sync::mpsc::unbounded_channel;

use crate::{TOPIC, connect, heap, send_all};

const BODY_BYTES: usize = 1024;
const CONCURRENCY: usize = 16;
/// At how many even steps of the way the memory is read.
const STEPS: u64 = 5;

/// This program runs again with these as the consumer, whose heap then owes nothing to the sending.
#[derive(clap::Args)]
pub struct Consumer {
    #[arg(long, hide = true, required = false)]
    nameservers: String,
    #[arg(long, hide = true, required = false)]
    group: String,
    #[arg(long, hide = true, required = false)]
    broker_pid: u32,
    #[arg(long, hide = true)]
    hang: bool,
}

pub async fn report(messages: u64, runs: u32) {
    let cluster = Cluster::start();
    let backlog = (0..messages).map(|_| Message::new(&[0; BODY_BYTES][..]));
    send_all(&connect(&cluster.addresses()).await, backlog).await;
    println!(
        "\n{messages} messages of {BODY_BYTES} bytes and {CONCURRENCY} handlers, with the heap \
         after each {}%:\n",
        100 / STEPS
    );
    println!("| First handler | Seconds for the rest | Broker's heap, MB | Consumer's heap, MB |");
    println!("|---|---|---|---|");
    // In turns, so that a change in the machine's speed touches both alike.
    for run in 0..2 * runs {
        cluster.broker(0).restart();
        let status = Command::new(std::env::current_exe().expect("find this program"))
            .args(["--nameservers", &cluster.addresses(), "--group", &format!("run-{run}")])
            .args(["--broker-pid", &cluster.broker(0).pid().to_string()])
            .args(["--messages", &messages.to_string()])
            .args((run % 2 == 1).then_some("--hang"))
            .status();
        assert!(status.expect("start the consumer").success());
    }
}

impl Consumer {
    /// Prints one row of the table.
    pub async fn run(self, messages: u64) {
        let Self { nameservers, group, broker_pid, hang } = self;
        let (client, begun) = (connect(&nameservers).await, Arc::new(AtomicU64::new(0)));
        let ((step_taken, mut steps), began) = (unbounded_channel(), Instant::now());
        let listener = client.consumer(&group).topic(TOPIC).listen(CONCURRENCY, move |message| {
            let count = begun.fetch_add(1, Ordering::Relaxed) + 1;
            if count * STEPS / messages > (count - 1) * STEPS / messages {
                step_taken.send(()).expect("the steps are awaited");
            }
            async move {
                if hang && count == 1 {
                    std::future::pending::<()>().await;
                }
                drop(message);
                Ok(Verdict::Success)
            }
        });
        let _listener = listener.await.expect("subscribe");

        let mut heaps = [broker_pid, std::process::id()].map(|pid| (pid, Vec::new()));
        for _ in 0..STEPS {
            within_deadline("more messages", steps.recv()).await;
            for (pid, heap) in &mut heaps {
                heap.push(format!("{:.0}", heap::now(*pid)));
            }
        }
        wait_until_async("the rest to be acked", async || {
            let lag = client.admin().lag(Some(&group), Some(TOPIC)).await.expect("ask for the lag");
            lag.total() == Some(hang.into())
        })
        .await;
        let (first, seconds) =
            (if hang { "hangs" } else { "returns" }, began.elapsed().as_secs_f64());
        let [broker, consumer] = heaps.map(|(_, heap)| heap.join(", "));
        println!("| {first} | {seconds:.2} | {broker} | {consumer} |");
    }
}
