//! `apogee request` and `apogee reply`.

use super::*;

#[test]
fn a_request_prints_its_reply_and_the_responder_prints_the_request() {
    let cluster = Cluster::start();
    let responder = apogee(&cluster, "reply quotes 4.20 --group pricing --count 1").spawn();
    assert_eq!(succeed(&cluster, "request quotes tea --timeout 1m").stdout_text(), "4.20\n");
    assert_eq!(responder.finish().assert_success().stdout_text(), "tea\n");
    assert_eq!(total_lag(&cluster), 0);
}

#[test]
fn a_responder_without_a_body_echoes_and_goes_on_past_what_it_cannot_answer() {
    let cluster = cluster_with("no request\n");
    succeed(&cluster, "send t astray --property REPLY_TO=no.topic");
    let responder = apogee(&cluster, "reply t --group echo --count 3").spawn();
    let line = "request t [1] --content-type application/json --correlation-id c-17 --timeout 1m";
    let reply = succeed(&cluster, &format!("{line} --json")).json();
    assert_eq!(reply["body"], "[1]");
    assert_eq!(
        reply["properties"],
        serde_json::json!({"CONTENT_TYPE": "application/json", "CORRELATION_ID": "c-17"})
    );
    let output = responder.finish();
    output.assert_success().assert_stderr("has no reply-to").assert_stderr("\"no.topic\"");
}

#[test]
fn a_send_can_ask_for_a_stored_reply() {
    let cluster = Cluster::start();
    succeed(&cluster, "send t [1] --reply-to done --correlation-id 17 --content-type text/csv");
    succeed(&cluster, "reply t --group echo --count 1");
    let reply = succeed(&cluster, "consume done --group asker --count 1 --json").json();
    let properties = serde_json::json!({"CONTENT_TYPE": "text/csv", "CORRELATION_ID": "17"});
    assert_eq!((&reply["body"], &reply["properties"]), (&"[1]".into(), &properties));
    apogee(&cluster, "send t x --reply-to no.topic").run().assert_exit(2);
}

#[test]
fn a_request_that_nobody_answers_fails() {
    let cluster = cluster_with("");
    // On a busy machine, the time may be up before the request has left.
    apogeemq_tests::wait_until("a request that was sent", || {
        let output = apogee(&cluster, "request t anyone --timeout 500ms").run();
        output.assert_exit(1).stderr.contains("no reply came within 500ms")
    });
}
