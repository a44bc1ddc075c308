use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use apogeemq_tests::{Cluster, Server, wait_until};
use serde_json::{Value, json};

use crate::{apogee, closed_pipe, cluster_with, column, numbered_lines, succeed};

/// Everything in the topic `t`, which must be `count` messages, as `consume` writes it to a file.
fn read_back(cluster: &Cluster, count: usize) -> Vec<u8> {
    let output = succeed(cluster, &format!("consume t --group g --count {count}"));
    succeed(cluster, "lag --max 0");
    output.stdout
}

#[test]
fn a_body_travels_with_its_tag_keys_and_properties() {
    let cluster = cluster_with("");
    let flags = "--tag paid --key a --key b --property region=eu --property query=x=1 --json";
    let receipt = succeed(&cluster, &format!("send t hello {flags}")).json();
    let id = receipt["message_id"].as_str().unwrap();
    assert_eq!(
        receipt,
        json!({
            "status": "SEND_OK", "message_id": id, "broker": "broker-a", "queue": 0, "offset": 0,
            "attempts": 1,
        })
    );

    let mut message = succeed(&cluster, "consume t --group g --count 1 --json").json();
    assert!(message.as_object_mut().unwrap().remove("stored_at").unwrap().is_string());
    assert_eq!(
        message,
        json!({
            "topic": "t", "message_id": id, "broker": "broker-a", "queue": 0, "offset": 0,
            "attempt": 1, "redelivered": false, "priority": 4, "persistent": true,
            "tag": "paid", "keys": ["a", "b"],
            "properties": {"region": "eu", "query": "x=1"}, "body": "hello",
        })
    );
}

#[test]
fn people_get_one_line_however_much_was_sent() {
    let cluster = cluster_with("");
    let one = succeed(&cluster, "send t hello");
    assert!(one.stdout_text().starts_with("SEND_OK"), "{one:?}");
    assert!(one.stdout_text().contains("broker-a, queue 0, offset 0"), "{one:?}");

    let many = apogee(&cluster, "send t").stdin(numbered_lines(1200)).run();
    assert!(many.stdout_text().starts_with("Sent 1,200 messages to t in "), "{many:?}");
    assert_eq!(many.assert_success().stdout_text().lines().count(), 1);
    assert_eq!(many.stderr, "");
}

#[test]
fn results_come_in_input_order() {
    let cluster = Cluster::builder().sets(2).start();
    let input = numbered_lines(20_000);
    let results = apogee(&cluster, "send t --json").stdin(&input).run();
    let stored = succeed(&cluster, "consume t --group g --count 20000 --json").json_lines();

    let place = |row: &Value| {
        ["message_id", "broker", "queue", "offset"].map(|field| row[field].to_string())
    };
    let bodies: HashMap<_, _> =
        stored.iter().map(|row| (place(row), row["body"].as_str().unwrap())).collect();
    let results = results.assert_success().json_lines();
    assert!(results.iter().map(|result| bodies[&place(result)]).eq(input.lines()));
}

#[test]
fn an_order_key_keeps_lines_in_order_on_one_queue() {
    let cluster = Cluster::builder().sets(2).start();
    let input = numbered_lines(20_000);
    let results = apogee(&cluster, "send t --order-key k --json").stdin(&input).run();
    let offsets = column(&results.assert_success().json_lines(), "offset");
    assert!(offsets == (0..20_000).collect::<Value>());
    assert!(read_back(&cluster, 20_000) == input.as_bytes());
}

#[test]
fn each_line_of_a_slow_pipe_is_answered_before_the_next() {
    let cluster = cluster_with("");
    let (reader, mut writer) = std::io::pipe().unwrap();
    let send = apogee(&cluster, "send t --json").stdin_from(reader).spawn();
    for (text, answers) in [("\n", 1), ("two\nthr", 2), ("ee\n", 3)] {
        writer.write_all(text.as_bytes()).unwrap();
        send.wait_for_stdout_lines(answers);
    }
    drop(writer);
    send.finish().assert_success();
    assert_eq!(read_back(&cluster, 3), b"\ntwo\nthree\n");
}

#[test]
fn input_is_taken_as_people_have_it() {
    let cluster = cluster_with(b"\xef\xbb\xbfmark\r\n\r\n\ncaf\xe9\0\nno newline");
    let utf16: Vec<_> = "\u{feff}订单\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    apogee(&cluster, "send t").stdin(utf16).run().assert_success();
    apogee(&cluster, "send t").arg(OsStr::from_bytes(b"\xff\xfe")).run().assert_success();
    apogee(&cluster, "send t").arg("").stdin("not read\n").run().assert_success();
    succeed(&cluster, "send t -5");

    let expected: [&[u8]; 3] =
        [b"mark\n\n\ncaf\xe9\0\nno newline\n", "订单\n".as_bytes(), b"\xff\xfe\n\n-5\n"];
    assert_eq!(read_back(&cluster, 9), expected.concat());
}

#[test]
fn compressed_bodies_come_back_whole_and_take_less_room() {
    let cluster = Cluster::builder().broker_flags(["--segment-size", "1MiB"]).start();
    let line = format!("{}\n", "compressible ".repeat(10_000));
    for codec in ["lz4", "zstd"] {
        apogee(&cluster, "send t --compress").arg(codec).stdin(&line).run().assert_success();
    }
    assert!(read_back(&cluster, 2) == line.repeat(2).as_bytes());

    let log_holds = |text: &str| folder_holds(cluster.broker(0).data_dir(), text);
    assert!(!log_holds(&line[..1000]));
    apogee(&cluster, "send t").stdin(&line).run().assert_success();
    assert!(log_holds(&line[..1000]));
}

fn folder_holds(folder: &Path, text: &str) -> bool {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => folder_holds(&path, text),
        false => fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text)),
    })
}

#[test]
fn an_over_long_line_is_refused_alone_with_its_size_and_the_limit() {
    let cluster = Cluster::builder().broker_flags(["--max-body-size", "1024"]).start();
    let input = ["x".repeat(1024), "x".repeat(1025), "x".repeat(3_000_000), "y".into()].join("\n");

    let output = apogee(&cluster, "send t --json").stdin(&input).run();
    let results = output.assert_exit(1).json_lines();
    assert_eq!(
        column(&results, "status"),
        json!(["SEND_OK", "NOT_STORED", "NOT_STORED", "SEND_OK"])
    );
    assert!(results[1]["error"].as_str().unwrap().contains("1025 bytes but the limit is 1024"));
    // This one was measured but not kept, so it never became a message.
    assert_eq!(results[2]["error"], "the body is 3000000 bytes but no set's limit is above 1024");
    assert_eq!(results[2]["message_id"], Value::Null);

    let output = apogee(&cluster, "send t").stdin(&input).run();
    output.assert_exit(1).assert_stderr("line 3: NOT_STORED").assert_stderr("2 of 4 messages");
}

#[test]
fn the_limit_on_a_line_follows_the_brokers() {
    let cluster = Cluster::builder().broker_flags(["--max-body-size", "6MiB"]).start();
    let line = format!("{}\n", "x".repeat(5 << 20));
    apogee(&cluster, "send t").stdin(&line).run().assert_success();
    assert!(read_back(&cluster, 1) == line.as_bytes());
}

#[test]
fn a_topic_that_may_not_be_created_fails_every_line() {
    let cluster = Cluster::builder().broker_flags(["--auto-create-topics", "false"]).start();
    let output = apogee(&cluster, "send t --json").stdin("a\nb\n").run();
    output.assert_exit(1).assert_stderr("apogee topic create");
    assert_eq!(column(&output.json_lines(), "status"), json!(["NOT_STORED", "NOT_STORED"]));
}

#[test]
fn a_cluster_that_goes_away_mid_file_leaves_a_line_for_each_line() {
    for fault in [Server::kill, Server::pause] {
        let cluster = cluster_with("");
        let (reader, mut writer) = std::io::pipe().unwrap();
        let send = apogee(&cluster, "send t --json --timeout 3s").stdin_from(reader).spawn();
        writer.write_all(numbered_lines(10).as_bytes()).unwrap();
        send.wait_for_stdout_lines(10);
        cluster.servers().for_each(fault);
        // So many that waiting out the time-out for each windowful would pass the test's deadline.
        std::thread::spawn(move || writer.write_all(&b"x\n".repeat(600_000)));

        let output = send.finish();
        let results: Vec<_> = output.assert_exit(1).stdout_text().lines().collect();
        assert_eq!(results.len(), 600_010);
        let has = |line: &str, status| line.starts_with(&format!(r#"{{"status":"{status}""#));
        assert!(results[..10].iter().all(|line| has(line, "SEND_OK")));
        assert!(results[10..].iter().all(|line| has(line, "NOT_STORED") || has(line, "UNKNOWN")));
    }
}

#[test]
fn a_long_lived_pipe_carries_on_when_the_broker_is_back() {
    let cluster = cluster_with("");
    let (reader, mut writer) = std::io::pipe().unwrap();
    let send = apogee(&cluster, "send t --json --timeout 3s").stdin_from(reader).spawn();
    let mut lines = 0;
    let mut is_stored = || {
        writer.write_all(b"x\n").unwrap();
        lines += 1;
        send.wait_for_stdout_lines(lines);
        String::from_utf8(send.stdout()).unwrap().lines().last().unwrap().contains("SEND_OK")
    };
    assert!(is_stored());
    cluster.broker(0).kill();
    assert!(!is_stored());
    cluster.broker(0).start();
    wait_until("a line to be stored again", is_stored);
    drop(writer);
    send.finish().assert_exit(1);
}

#[test]
fn a_closed_stdout_stops_a_send_that_could_no_longer_report() {
    let cluster = cluster_with("");
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"one\n").unwrap();
    let output =
        apogee(&cluster, "send t --json").stdin_from(reader).stdout_to(closed_pipe()).run();
    output.assert_exit(1).assert_stderr("cannot write to stdout");
}

#[test]
fn unreadable_input_is_a_failure() {
    let cluster = cluster_with("");
    let folder = fs::File::open(std::env::temp_dir()).unwrap();
    apogee(&cluster, "send t").stdin_from(folder).run().assert_exit(1).assert_stderr("read stdin");
}

#[test]
fn a_signal_ends_the_input_and_every_stored_line_has_its_result() {
    let (cluster, (reader, mut writer)) = (Cluster::start(), std::io::pipe().unwrap());
    let send = cluster.apogee(["send", "orders", "--json"]).stdin_from(reader).spawn();
    let feeder =
        std::thread::spawn(move || while writer.write_all(&b"line\n".repeat(500)).is_ok() {});
    send.wait_for_stdout_lines(2000);
    send.signal(apogeemq_tests::Signal::INT);
    let output = send.finish();
    let results = output.json_lines().len();
    output.assert_exit(1).assert_stderr(&format!("interrupted after line {results};"));
    feeder.join().unwrap();

    cluster.apogee(["consume", "orders", "--group", "g", "--count", "0"]).run().assert_success();
    assert_eq!(cluster.apogee(["lag", "--json"]).run().json()["total"], results);
}
