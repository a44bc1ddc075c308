//! Settings, the data folder and the process.

use std::process::Stdio;

use crate::caller::*;
use crate::process::{Node, eventually};

async fn assert_no_start(node: &mut Node, status: i32, words: &str) {
    let (actual, log) = node.refusal_to_start().await;
    assert!(actual == status && log.contains(words), "{actual}: {log}");
}

#[tokio::test]
async fn wrong_settings_exit_2_and_say_where() {
    let mut node = Node::new(&["-c", "ns.toml"]);
    std::fs::write(node.home().join("ns.toml"), "\u{feff}# ours\r\nmax_topcs = 5").unwrap();
    let words = "ns.toml, line 2: unknown setting \"max_topcs\"; did you mean `max_topics`?";
    assert_no_start(&mut node, 2, words).await;
    let cases: [(&[&str], _); 10] = [
        (&["-c", "missing.toml"], "missing.toml: cannot read"),
        (&["--max-topcs=5"], "--max-topics"),
        (&["--log-level=inof"], "did you mean info?"),
        (&["--listen=0.0.0.0:0"], "add --advertise"),
        (&["--peers=a:1"], "--peers: bad value for `peers`: \"a:1\" is not ID=HOST:PORT"),
        (&["--peers=1=a:1;2=b:1"], "--peers needs --id"),
        (&["--join=a:1"], "--join needs --id"),
        (&["--id=2", "--join=a"], "\"a\" is not HOST:PORT"),
        (&["--id=2", "--peers=1=a:1"], "not among the ids"),
        (&["--id=1", "--peers=1=a:1,1=b:1"], "an id twice"),
    ];
    for (flags, words) in cases {
        assert_no_start(&mut Node::new(flags), 2, words).await;
    }
}

#[tokio::test]
async fn variables_are_read_and_a_closed_stderr_does_no_harm() {
    let mut node = Node::new(&[]);
    let (mut command, (reader, writer)) = (node.command(), std::io::pipe().unwrap());
    drop(reader);
    command.env("APOGEE_CLUSTER", "FromVariable").stderr(Stdio::from(writer));
    node.spawn(command);
    let connect = async || tokio::net::TcpStream::connect(&node.address).await.ok();
    eventually("the nameserver to listen", connect).await;
    assert_eq!(node.caller().await.cluster().await.name, "FromVariable");
}

#[tokio::test]
async fn a_folder_or_an_address_that_is_someone_elses_is_refused() {
    let mut owner = Node::started(&[]).await;
    let folder = format!("--data-dir={}", owner.data_dir().display());
    assert_no_start(&mut Node::new(&[&folder]), 1, "is in use by apogee-nameserver (process").await;
    assert_no_start(&mut Node::new(&["--listen", &owner.address]), 1, "cannot listen on").await;
    assert_eq!(owner.caller().await.ask(PING).await, DONE);

    owner.kill();
    assert_no_start(&mut Node::new(&[&folder, "--id=2"]), 1, "nameserver 1, not 2").await;
    assert_no_start(&mut Node::new(&[&folder, "--cluster=B"]), 1, "\"DefaultCluster\", not \"B\"")
        .await;
    assert_no_start(&mut Node::group(3, &[&folder])[0], 1, "nameservers [1], not [1, 2, 3]").await;

    let mut intruder = Node::new(&[]);
    for name in ["log", "index"] {
        std::fs::create_dir_all(intruder.data_dir().join(name)).unwrap();
    }
    assert_no_start(&mut intruder, 1, "belongs to a broker").await;
}

#[tokio::test]
async fn a_torn_tail_is_cut_and_damage_is_reported() {
    let mut node = Node::started(&[]).await;
    assert_eq!(node.caller().await.insist(create_group("g")).await, DONE);
    node.kill();
    let path = node.data_dir().join("catalog.raft");
    let mut bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, [&bytes[..], &[9, 0, 0]].concat()).unwrap();
    node.start().await;
    assert!(node.log().contains("a torn tail of 3 bytes"));
    assert_eq!(node.caller().await.groups().await.groups.len(), 1);

    node.kill();
    bytes[40] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    assert_no_start(&mut node, 1, "catalog.raft\" is damaged at offset 24").await;
}
