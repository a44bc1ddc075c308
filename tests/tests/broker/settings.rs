use apogeemq_tests::{Cluster, Output, Program};

use crate::support::{TOPIC, connect, numbered};

fn start_with_file(contents: &str) -> Output {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("broker.toml"), contents).unwrap();
    Program::broker().args(["-c", "broker.toml"]).current_dir(&dir).run()
}

#[test]
fn a_mistake_in_the_file_gives_its_line_and_the_nearest_spelling() {
    let unknown_key = start_with_file("name = \"broker-a\"\n\nretension = \"3d\"\n");
    unknown_key.assert_exit(2).assert_stderr("line 3").assert_stderr("did you mean `retention`?");
    let bad_value = start_with_file("\u{feff}# Durability\r\nflush = \"SYNCFLUSH\"");
    bad_value.assert_exit(2).assert_stderr("line 2").assert_stderr("did you mean SYNC_FLUSH?");
    start_with_file("segment_size = \"9GiB\"")
        .assert_exit(2)
        .assert_stderr("line 1")
        .assert_stderr("at most 1GiB");
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    let output = start_with_file("max_frame_size = \"1MiB\"");
    output
        .assert_exit(2)
        .assert_stderr("`max_frame_size` is 1048576 bytes")
        .assert_stderr("max_body_size");
    start_with_file("role = \"SLAVE\"").assert_exit(2).assert_stderr("another `id`");
    start_with_file("id = 1\nrole = \"SYNC_MASTER\"").assert_exit(2).assert_stderr("only broker 0");
}

#[test]
fn a_misspelt_variable_is_pointed_out() {
    let cluster = Cluster::builder().build();
    let program = cluster.broker(0).program().env("APOGEE_FLUSHH", "SYNC_FLUSH");
    // These are meant for `apogee`.
    let broker = program.env("APOGEE_USER", "ops").env("APOGEE_SECRET_FILE", "ops").spawn();
    broker.wait_for_stderr("did you mean APOGEE_FLUSH?");
    broker.wait_for_stderr("listening");
    assert_eq!(broker.stderr().matches("ignoring the variable").count(), 1);
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let (cluster, file) = (Cluster::builder().build(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "flush = \"SYNC_FLUSH\"\nflush_interval = \"1s\"").unwrap();
    let program = || cluster.broker(0).program().arg("-c").arg(file.path());
    program().spawn().wait_for_stderr("SYNC_FLUSH: every");
    let program =
        || program().env("APOGEE_FLUSH", "ASYNC_FLUSH").env("APOGEE_FLUSH_INTERVAL", "2s");
    program().spawn().wait_for_stderr("in the last 2s");
    program().args(["--flush-interval", "3s"]).spawn().wait_for_stderr("in the last 3s");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_creation_on_first_use_off_topics_and_groups_come_by_command() {
    let flags =
        ["--auto-create-topics", "false", "--auto-create-groups", "false", "--default-queues", "3"];
    let cluster = Cluster::builder().broker_flags(flags).start();
    let client = connect(&cluster).await;
    let error = client.producer(TOPIC).send(numbered(0)).await.unwrap_err();
    assert!(error.status_name() == "NOT_STORED" && error.to_string().contains(TOPIC), "{error}");

    client.admin().create_topic(TOPIC, 0, &[]).await.unwrap();
    assert_eq!(client.admin().topic(TOPIC).await.unwrap().queues.len(), 3);
    client.producer(TOPIC).send(numbered(0)).await.unwrap();
    let error = client.consumer("billing").topic(TOPIC).subscribe().await.unwrap_err();
    assert!(error.to_string().contains("billing"), "{error}");
    client.admin().create_group("billing").await.unwrap();
    assert_eq!(crate::support::take(&client, "billing", 1).await, [0]);
}

#[test]
fn the_manual_explains_every_setting() {
    let (help, manual) =
        (Program::broker().arg("--help").run(), include_str!("../../../docs/broker.md"));
    let flags = help
        .stdout_text()
        .lines()
        .filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    let keys: Vec<_> = flags.map(|flag| format!("`{}`", flag.replace('-', "_"))).collect();
    let missing: Vec<_> = keys.iter().filter(|key| !manual.contains(*key)).collect();
    assert!(keys.len() > 20 && missing.is_empty(), "{missing:?}");
}
