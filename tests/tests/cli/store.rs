//! `apogee store`, on the folder of a real broker.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use apogeemq_tests::{Cluster, Program, wait_until};
use serde_json::{Value, json};

use crate::{apogee, closed_pipe, cluster_with, column, numbered_lines, rows, succeed};

fn store(dir: &Path, line: &str) -> Program {
    Program::apogee().arg("store").args(line.split(' ')).arg(dir)
}

fn overwrite(path: &Path, position: u64, bytes: &[u8]) {
    fs::File::options().write(true).open(path).unwrap().write_all_at(bytes, position).unwrap();
}

fn nested<'a>(values: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<&'a Value> {
    values.into_iter().flat_map(|value| value[field].as_array().unwrap()).collect()
}

#[test]
fn a_dump_shows_messages_and_what_notes_do_from_a_place_and_for_a_topic() {
    let cluster = cluster_with(b"one\n\x1b[2J\n\xff\n");
    succeed(&cluster, "send other later --delay 1h --tag paid --key k --property a=b");
    succeed(&cluster, "consume t --group readers --count 3");
    succeed(&cluster, "topic delete t --yes");
    succeed(&cluster, "send other last");
    let dir = cluster.broker(0).data_dir();
    cluster.broker(0).terminate();

    let all = store(dir, "dump --json").run().assert_success().json_lines();
    assert_eq!((&all[0]["sequence"], &all[0]["epoch"]), (&json!(0), &json!(1)));
    assert_eq!(all[0]["changes"][0]["kind"], "begin_epoch");
    let of_t = store(dir, "dump --json --topic t --messages").run().assert_success().json_lines();
    let messages = nested(nested(&of_t, "placements"), "messages");
    assert_eq!(column(messages.clone(), "body"), json!(["one", "\x1b[2J", null]));
    assert_eq!((&messages[2]["body_base64"], &messages[2]["offset"]), (&json!("/w=="), &json!(2)));

    let table = store(dir, "dump --messages").run();
    assert_eq!(rows(&table)[0], "SEQUENCE EPOCH TIME CONTENT");
    for text in ["readers on t acked 0@", "(pending)@0..1 due 2", "tag=paid key=k a=b body=later"] {
        assert!(table.stdout_text().contains(text), "{text} in {table:?}");
    }
    assert!(!table.stdout.contains(&0x1b));

    let from = format!("dump --json --limit 2 --from {}", all[3]["sequence"]);
    assert_eq!(store(dir, &from).run().assert_success().json_lines(), all[3..5]);
    store(dir, "dump --topic nope").run().assert_exit(1).assert_stderr("no topic nope");
    store(dir, "dump").stdout_to(closed_pipe()).run().assert_success();
}

#[test]
fn only_damage_fails_and_nothing_is_repaired() {
    let cluster = cluster_with("one\n");
    succeed(&cluster, "send t two");
    let dir = cluster.broker(0).data_dir();
    for verb in ["verify", "dump"] {
        store(dir, verb).run().assert_exit(1).assert_stderr("in use by broker broker-a (process");
    }
    cluster.broker(0).terminate();
    let report = store(dir, "verify --json").run().assert_success().json();
    assert_eq!((&report["messages"], &report["findings"]), (&json!(2), &json!([])));

    let records = store(dir, "dump --json").run().json_lines();
    let end_of = |of: &Value| of["position"].as_u64().unwrap() + of["bytes"].as_u64().unwrap();
    let (file, end) = (records[0]["file"].as_str().unwrap(), end_of(records.last().unwrap()));
    overwrite(&dir.join(file), end, b"half a record");
    let torn = store(dir, "verify").run();
    assert!(rows(torn.assert_success())[1].starts_with(&format!("torn-tail {file} {end} ")));
    store(dir, "dump").run().assert_success().assert_stderr("a torn tail");

    let first = records.iter().find(|record| record["placements"] != json!([])).unwrap();
    overwrite(&dir.join(file), end_of(first) - 1, b"!");
    let before = fs::read(dir.join(file)).unwrap();
    let report = store(dir, "verify --json").run().assert_exit(1).json();
    assert_eq!(column(nested([&report], "findings"), "verdict"), json!(["damage", "torn-tail"]));
    assert_eq!(report["findings"][0]["offset"], first["position"]);
    let dump = store(dir, "dump --messages").run();
    assert!(dump.assert_exit(1).assert_stderr(file).stdout_text().contains("body=two"));
    assert!(fs::read(dir.join(file)).unwrap() == before);
}

#[test]
fn after_retention_the_snapshot_gives_names_and_kept_messages_are_shown() {
    let cluster = Cluster::builder().broker_flags(["--retention-size", "64KiB"]).start();
    let dir = cluster.broker(0).data_dir();
    succeed(&cluster, "send timers later --delay 1h");
    wait_until("the first segment to be compacted", || {
        apogee(&cluster, "send t").stdin(numbered_lines(200)).run().assert_success();
        !dir.join("log/00000000000000000000.log").exists()
    });
    cluster.broker(0).kill();
    let report = store(dir, "verify --json").run().assert_success().json();
    assert!(report["start"].as_u64() > Some(0));
    let kept = store(dir, "dump --json --topic timers --messages").run().json_lines();
    assert_eq!(kept[0]["kept"], true);
    assert_eq!(kept[0]["placements"][0]["messages"][0]["body"], "later");

    fs::remove_file(dir.join(kept[0]["file"].as_str().unwrap())).unwrap();
    let report = store(dir, "verify --json").run().assert_exit(1).json();
    let damage = nested([&report], "findings").into_iter().filter(|f| f["verdict"] == "damage");
    assert_eq!(column(damage, "file"), json!([kept[0]["file"]]));
}

#[test]
fn a_folder_without_a_log_is_refused_and_left_empty() {
    let dir = tempfile::tempdir().unwrap();
    store(dir.path(), "verify").run().assert_exit(1).assert_stderr("not a broker's data folder");
    store(&dir.path().join("gone"), "dump").run().assert_exit(1).assert_stderr("gone");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}
