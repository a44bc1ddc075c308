//! `/metrics`, `/healthz` and `/readyz`.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::process::{Node, eventually};

const HTTP: &[&str] = &["--http", "127.0.0.1:0"];

/// The whole answer, from the port that the log names.
async fn get(node: &Node, path: &str) -> String {
    let log = node.log();
    let address = log.split("http=").nth(1).and_then(|rest| rest.lines().next()).expect(&log);
    let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

async fn figure(node: &Node, name: &str) -> u64 {
    let (text, prefix) = (get(node, "/metrics").await, format!("{name}{{"));
    let line = text.lines().find(|line| line.starts_with(&prefix)).expect(&text);
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

async fn await_readiness(node: &Node, status: &str, words: &str) {
    let is_so = |answer: String| answer.starts_with(status) && answer.contains(words);
    eventually(words, async || is_so(get(node, "/readyz").await).then_some(())).await;
    assert!(get(node, "/healthz").await.starts_with("HTTP/1.1 200"));
}

/// Waits until all are ready and exactly one leads.
async fn leader(nodes: &[Node]) -> usize {
    for node in nodes {
        await_readiness(node, "HTTP/1.1 200", "ready").await;
    }
    let only_leader = async || {
        let mut leaders = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            leaders.extend((figure(node, "apogee_raft_leader").await == 1).then_some(index));
        }
        leaders.pop().filter(|_| leaders.is_empty())
    };
    eventually("one leader", only_leader).await
}

#[tokio::test]
async fn readiness_and_the_figures_follow_the_quorum() {
    let mut nodes = Node::group(3, HTTP);
    nodes[0].start().await;
    await_readiness(&nodes[0], "HTTP/1.1 503", "2 of the 3 nameservers must be running").await;
    assert_eq!(figure(&nodes[0], "apogee_raft_elections_total").await, 0);
    assert_eq!(figure(&nodes[0], "apogee_raft_members").await, 3);

    nodes[1].start().await;
    nodes[2].start().await;
    let first = nodes.remove(leader(&nodes).await);
    let term = figure(&first, "apogee_raft_term").await;
    assert!(figure(&first, "apogee_catalog_version").await > 0);
    drop(first);
    let second = leader(&nodes).await;
    assert!(figure(&nodes[second], "apogee_raft_term").await > term);
    assert!(figure(&nodes[second], "apogee_raft_elections_total").await >= 2);

    nodes[1 - second].kill();
    await_readiness(&nodes[second], "HTTP/1.1 503", "no quorum").await;
    assert_eq!(figure(&nodes[second], "apogee_raft_quorum").await, 0);
}
