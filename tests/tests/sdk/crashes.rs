//! A message that takes its consumer's process down every time.

use std::env;
use std::process::{Command, Stdio};

use apogeemq_client::admin::GroupOptions;
use apogeemq_client::{Order, Verdict};
use apogeemq_tests::wait_until;

use super::*;

const ADDRESSES: &str = "CRASHING_CONSUMER_NAMESERVERS";
const POISON: u32 = 7;
const MESSAGES: u32 = 40;
const RETRIES: u32 = 3;

/// Prints what it handles, and aborts on the poison. It ends by itself once nothing is left.
async fn be_the_consumer(addresses: String) {
    use rustix::process::{Resource, Rlimit, setrlimit};
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
    let client = Client::builder(addresses).timeout(DEADLINE).connect().await.unwrap();
    let listener = client.consumer(GROUP).topic(TOPIC).listen(8, |message| async move {
        if number(&message) == POISON {
            std::process::abort();
        }
        // So that neighbours are running when it happens.
        tokio::time::sleep(Duration::from_millis(5)).await;
        println!("\nhandled {}", number(&message));
        Ok(Verdict::Success)
    });
    let listener = listener.await.unwrap();
    wait_until_async("nothing is left", async || lag(&client).await == Some(0)).await;
    listener.shutdown().await.unwrap();
}

/// Runs the consumer in a copy of this process. Returns whether it survived, and what it handled.
fn run_the_consumer(addresses: &str) -> (bool, Vec<u32>) {
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "crashes::it_becomes_a_dead_letter_and_its_neighbours_do_not"])
        .arg("--nocapture")
        .env(ADDRESSES, addresses)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("the consumer ends", || child.try_wait().unwrap().is_some());
    let output = child.wait_with_output().unwrap();
    assert!(matches!(output.status.code(), Some(0) | None), "it failed in another way");
    let stdout = String::from_utf8(output.stdout).unwrap();
    let handled = stdout.lines().filter_map(|line| line.strip_prefix("handled ")?.parse().ok());
    (output.status.success(), handled.collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn it_becomes_a_dead_letter_and_its_neighbours_do_not() {
    if let Ok(addresses) = env::var(ADDRESSES) {
        return be_the_consumer(addresses).await;
    }
    for (sets, order) in [(1, Order::None), (2, Order::None), (2, Order::Key)] {
        let (cluster, client) = start_sets(sets).await;
        let options = GroupOptions::new().order(order).retry_delays([Duration::from_millis(10)]);
        create_group(&client, options.max_retries(RETRIES)).await;
        let receipts = send_numbers(&client, 0..MESSAGES).await;
        assert_eq!(brokers(&receipts).len(), sets);

        let (mut all_handled, mut crashes) = (BTreeSet::new(), 0);
        loop {
            let (survived, handled) = run_the_consumer(&cluster.addresses());
            all_handled.extend(handled);
            if survived {
                break;
            }
            crashes += 1;
            assert!(crashes < 5 * RETRIES, "{sets} sets, {order:?}: it is never given up");
        }
        assert!(crashes > RETRIES, "{sets} sets, {order:?}: given up after {crashes} crashes");
        assert!(all_handled.into_iter().eq((0..MESSAGES).filter(|&n| n != POISON)));
        let [letter] = dead_letters(&client).await;
        assert_eq!(number(&letter), POISON);
        assert!(letter.failure_reason().is_some());
    }
}
