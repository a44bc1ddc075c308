//! Copying the messages of topics.

use apogeemq_protocol::remoting::sys_flag;

use super::*;

#[test]
fn a_message_keeps_its_id_and_contents_and_is_not_delayed_or_held_back_again() {
    let scene = Scene::with_queues(1);
    let full = message("full").with("TAGS", "paid").with("KEYS", "k1 k2").with("region", "欧洲");
    let mut without_id = message("without");
    without_id.properties.clear();
    // "hello" in zlib.
    let body = b"\x78\x9c\xcb\x48\xcd\xc9\xc9\x07\x00\x06\x2c\x02\x15".to_vec();
    let zipped = Draft { body, sys_flag: sys_flag::COMPRESSED, ..message("zipped") };
    let fired = message("fired").with("DELAY", 18).bound_for("orders", 0);
    let committed = message("committed").with("TRAN_MSG", true).with("PGROUP", "shop");
    let committed = Draft { sys_flag: sys_flag::COMMITTED, ..committed };
    scene.old.a().put("orders", 0, [full, without_id, zipped, fired, committed]);
    assert_eq!(scene.import("--messages")["messages"], 5);

    let got = scene.take("orders", "reader", 5);
    let stored_at = "0A00000700002A9F0000000000001001";
    assert_eq!(names(&got), ["full", stored_at, "zipped", "fired", "committed"]);
    let contents = ["tag", "keys", "properties", "body"].map(|field| got[0][field].clone());
    assert_eq!(json!(contents), json!(["paid", ["k1", "k2"], {"region": "欧洲"}, "full"]));
    assert_eq!(got[2]["body"], "hello");
    scene.ask("message query orders --key k2");
}

#[test]
fn each_run_adds_what_is_new_and_counts_what_expired_before_its_turn() {
    let scene = Scene::with_queues(2);
    scene.old.a().put("orders", 0, numbered(0..100));
    scene.old.a().expire("orders", 0, 40);
    let report = scene.import("--messages");
    assert_eq!((&report["messages"], left_behind(&report)), (&json!(60), json!([])));
    assert_eq!(scene.import("--messages")["messages"], 0);

    scene.old.a().put("orders", 0, numbered(100..200));
    scene.old.a().put("orders", 1, numbered(200..210));
    scene.old.a().expire("orders", 0, 130);
    scene.old.a().queue("orders", 0).records.remove(&150);
    scene.old.a().commit("billing", "orders", 0, 150);
    scene.old.a().commit("billing", "orders", 1, 7);
    let report = scene.import(CUT_OVER);
    assert_eq!(left_behind(&report), json!([["messages", "orders", 31]]));
    scene.assert_holds((40..100).chain(130..150).chain(151..210));
    let rest = Vec::from_iter((151..200).chain(207..210).map(|number| number.to_string()));
    assert_eq!(names(&scene.take("orders", "billing", rest.len())), rest);
}

#[test]
fn a_queue_that_rocketmq_has_dropped_since_keeps_its_position() {
    let scene = Scene::with_queues(2);
    scene.old.a().put("orders", 1, numbered(0..5));
    scene.old.a().commit("billing", "orders", 1, 3);
    scene.import("--messages");
    scene.old.a().add_topic("orders", 1);
    scene.import(CUT_OVER);
    assert_eq!(names(&scene.take("orders", "billing", 2)), ["3", "4"]);
}

#[test]
fn unread_starts_each_queue_at_its_slowest_group_and_a_topic_can_go_alone() {
    let scene = Scene::with_queues(2);
    {
        let mut a = scene.old.a();
        a.put("orders", 0, numbered(0..10));
        a.put("orders", 1, numbered(10..20));
        a.add_group("ledger");
        a.commit("billing", "orders", 0, 8);
        a.commit("billing", "orders", 1, 9);
        a.commit("ledger", "orders", 0, 6);
        a.add_topic("other", 1);
        a.add_group("others");
        a.commit("others", "other", 0, 0);
    }
    let report = scene.import("--messages --unread --topic orders");
    assert_eq!(
        (&report["messages"], &report["groups"]),
        (&json!(14), &json!(["billing", "ledger"]))
    );
    scene.assert_holds(6..20);
    scene.apogee("topic show other").run().assert_exit(1);

    scene.old.a().commit("ledger", "orders", 0, 2);
    let report = scene.import(&format!("{CUT_OVER} --topic orders"));
    assert_eq!(left_behind(&report), json!([["messages", "ledger", 4]]));
    assert_eq!(names(&scene.take("orders", "billing", 3)), ["8", "9", "19"]);
}

#[test]
fn a_damaged_message_stops_the_import_unless_it_is_forced() {
    let scene = Scene::with_queues(1);
    scene.old.a().put("orders", 0, numbered(0..5));
    // The body's first byte.
    scene.old.a().queue("orders", 0).records.get_mut(&2).unwrap()[88] ^= 1;
    scene.refuse("--messages", "offset 2 of queue 0 of \"orders\"").assert_stderr("checksum");
    assert_eq!(
        left_behind(&scene.import("--messages --force")),
        json!([["messages", "orders", 1]])
    );
    scene.assert_holds([0, 1, 3, 4]);
}

#[test]
fn a_queue_that_is_not_a_copy_is_never_added_to() {
    let scene = Scene::with_queues(1);
    scene.old.a().put("orders", 0, numbered(0..5));
    scene.import("--messages");
    let other = Scene { state: TempDir::new().unwrap(), ..scene };
    other.refuse("--messages", "has messages that this import did not copy");

    other.apogee("topic delete orders --yes").run().assert_success();
    other.import("--messages");
    other.ask("send orders stray");
    other.refuse("--messages", "is no longer a copy");
    other.old.a().put("orders", 0, numbered(5..10));
    other.refuse("--messages", "is no longer a copy");
    assert_eq!(other.take("orders", "reader", 6)[5]["body"], "stray");

    // Its own state serves for a topic that has been deleted, too.
    other.apogee("topic delete orders --yes").run().assert_success();
    other.import("--messages");
    other.assert_holds(0..10);
}

#[test]
fn a_gap_before_a_queues_first_message_is_counted_too() {
    let scene = Scene::with_queues(2);
    scene.import("--messages");
    scene.old.a().put("orders", 0, numbered(0..3));
    scene.old.a().queue("orders", 0).records.get_mut(&0).unwrap()[88] ^= 1;
    scene.old.a().put("orders", 1, numbered(3..9));
    scene.old.a().expire("orders", 1, 4);
    scene.old.a().commit("billing", "orders", 1, 5);
    let report = scene.import("--cut-over --force");
    assert_eq!(left_behind(&report), json!([["messages", "orders", 5]]));
    scene.assert_holds([1, 2, 7, 8]);
    assert_eq!(names(&scene.take("orders", "billing", 3)), ["1", "2", "8"]);
}

#[test]
fn what_a_dropped_queue_has_taken_is_listed_and_what_waits_for_it_is_copied() {
    let (scene, now) = (Scene::with_queues(2), now_ms());
    let timer = |name, due| message(name).due_at(due).bound_for("orders", 1);
    let fired = timer("fired", now - 5000);
    scene.old.a().put(TIMERS, 0, [fired.clone(), timer("waiting", now + HOUR_MS)]);
    scene.old.a().put("orders", 1, [fired]);
    scene.import("--messages");
    scene.old.a().put("orders", 1, numbered(0..2));
    scene.old.a().add_topic("orders", 1);
    assert_eq!(left_behind(&scene.import(CUT_OVER)), json!([["messages", "orders", 2]]));
    assert_eq!(names(&scene.listed("timer list orders")), ["waiting"]);
    scene.assert_holds(["fired"]);
}
