//! Kills and faults leave no duplicate and no gap.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use apogeemq_protocol::remoting::Command;
use apogeemq_tests::{Process, Signal, wait_until};

use super::*;

/// About 250 make a batch.
fn large(numbers: Range<u32>) -> impl Iterator<Item = Draft> {
    numbered(numbers).map(|draft| draft.padded(4000))
}

impl Scene {
    /// Starts an import, and returns once the source has answered that many pulls and then hangs.
    fn import_until(&self, mut pulls: u32) -> Process {
        let hangs = Arc::new(AtomicBool::new(false));
        let flag = hangs.clone();
        self.old.a().hook = Some(Box::new(move |_, request| {
            if request.code == 11 && pulls == 0 {
                flag.store(true, SeqCst);
                return Some(Answer::Hang);
            }
            pulls -= u32::from(request.code == 11);
            None
        }));
        let import = self.importing("--messages").spawn();
        wait_until("the source to hang", || hangs.load(SeqCst));
        import
    }

    fn stored(&self) -> u64 {
        let topic = self.ask("topic show orders");
        topic["queues"].as_array().unwrap().iter().map(|it| it["end"].as_u64().unwrap()).sum()
    }
}

#[test]
fn a_copy_goes_on_after_kills_and_a_crash_of_the_target() {
    let scene = Scene::with_queues(2);
    scene.old.a().put("orders", 0, large(0..1500));
    scene.old.a().put("orders", 1, large(1500..3000));
    for pulls in [0, 23, 30] {
        let import = scene.import_until(pulls);
        scene.refuse("--messages", "another import is using it");
        import.signal(Signal::KILL);
        import.wait();
    }
    scene.new.broker(0).kill();
    scene.new.broker(0).start();
    let stored = scene.stored();
    assert!((1..3000).contains(&stored), "{stored}");
    scene.old.a().hook = None;
    assert_eq!(scene.import("--messages")["messages"], 3000 - stored);
    scene.assert_holds(0..3000);
}

#[test]
fn a_copy_outlasts_a_failover_of_the_target() {
    let shape = Cluster::builder().replicas(3).master_flags(["--role", "SYNC_MASTER"]);
    let scene = Scene::on(shape.start(), 1);
    scene.new.wait_in_sync(0, &[0, 1, 2]);
    scene.old.a().put("orders", 0, large(0..1000));
    let halfway = Arc::new(AtomicBool::new(false));
    let flag = halfway.clone();
    scene.old.a().hook = Some(Box::new(move |_, request| {
        let is_held = request.fields.number("queueOffset").is_ok_and(|offset: u64| offset > 500);
        flag.fetch_or(is_held, SeqCst);
        is_held.then(|| Answer::With(Command::error(2, "busy")))
    }));
    let import = scene.importing("--messages").spawn();
    wait_until("half of the copy", || halfway.load(SeqCst));
    scene.new.broker(0).kill();
    scene.old.a().hook = None;
    assert_eq!(import.finish().assert_success().json()["messages"], 1000);
    scene.assert_holds(0..1000);
}

#[test]
fn what_the_target_has_lost_is_copied_again() {
    let scene = Scene::with_queues(1);
    let broker = scene.new.broker(0);
    scene.old.a().put("orders", 0, numbered(0..50));
    scene.import("--messages");
    let backup = TempDir::new().unwrap();
    scene.ask(&format!("backup create {} --set broker-a", backup.path().display()));
    scene.old.a().put("orders", 0, numbered(50..100));
    scene.old.a().queue("orders", 0).records.remove(&70);
    scene.import("--messages");

    broker.terminate();
    broker.wipe();
    let (from, into) = (backup.path().display(), broker.data_dir().display());
    scene.ask(&format!("backup restore {from} --set broker-a --into {into}"));
    wait_until("the broker to be known as dead", || {
        scene.apogee("broker remove broker-a 0 --force --yes").run().status.success()
    });
    broker.start();
    assert_eq!(scene.import("--messages")["messages"], 49);
    scene.assert_holds((0..70).chain(71..100));
}

#[test]
fn a_source_that_is_busy_or_drops_connections_is_asked_again() {
    let scene = Scene::with_queues(1);
    scene.old.a().put("orders", 0, numbered(0..200));
    let mut requests = 0;
    scene.old.a().hook = Some(Box::new(move |_, _| {
        requests += 1;
        match requests % 7 {
            2 => Some(Answer::Close),
            5 => Some(Answer::With(Command::error(2, "busy"))),
            _ => None,
        }
    }));
    scene.import("--messages");
    scene.assert_holds(0..200);
}

/// Retries, dead letters and timers, with a large one halfway through the timers.
fn fill_with_parked(scene: &Scene, count: u32) {
    let (mut a, now) = (scene.old.a(), now_ms());
    a.put("orders", 0, numbered(0..10));
    a.commit("billing", "orders", 0, 10);
    a.put("%DLQ%billing", 0, large(0..count).map(|it| it.failed_in("orders", 17)));
    for (number, draft) in (0..count).zip(large(0..count)) {
        let retry = draft.clone().failed_in("orders", 1).bound_for("%RETRY%billing", 0);
        let stored_at = now - 1000 * u64::from(count - number);
        a.put(LEVELS, 17, [Draft { stored_at, ..retry }]);
        let timer = draft.padded(if number == count / 2 { 20_000 } else { 4000 });
        a.put(TIMERS, 0, [timer.due_at(now + HOUR_MS + u64::from(number)).bound_for("orders", 0)]);
    }
}

#[track_caller]
fn assert_parked_once(scene: &Scene, count: u32) {
    let expected = Vec::from_iter((0..count).map(|number| number.to_string()));
    assert_eq!(names(&scene.listed("timer list orders")), expected);
    assert_eq!(names(&scene.listed("dlq list billing")), expected);
    assert_eq!(names(&scene.listed("timer list %RETRY%billing")), expected);
    scene.assert_holds(0..10);
}

#[test]
fn a_cut_over_that_failed_halfway_is_finished_without_the_source() {
    let scene = Scene::on(Cluster::builder().broker_flags(["--max-body-size", "8KiB"]).start(), 1);
    fill_with_parked(&scene, 600);
    scene.refuse(CUT_OVER, "max_body_size");
    let timers = scene.listed("timer list orders").len();
    assert!((1..600).contains(&timers), "{timers}");

    scene.new.broker(0).set_flag("--max-body-size", "1MiB");
    scene.new.broker(0).restart();
    let spool = scene.state.path().join("spool");
    let whole = std::fs::read(&spool).unwrap();
    std::fs::write(&spool, &whole[..whole.len() - 1]).unwrap();
    scene.refuse(CUT_OVER, "is damaged");
    std::fs::write(&spool, whole).unwrap();
    scene.old.a().has_master = false;
    scene.refuse(CUT_OVER, "the cut-over is complete, but is not checked");
    assert_parked_once(&scene, 600);
}

#[test]
fn a_cut_over_goes_on_after_kills() {
    let scene = Scene::with_queues(1);
    fill_with_parked(&scene, 1200);
    let retrying = || scene.ask("lag --group billing")["total"].as_u64().unwrap();
    for goal in [1, 300, 700] {
        let import = scene.importing(CUT_OVER).spawn();
        wait_until("some retries", || {
            import.exit_status().is_some()
                || import.stderr().contains("Loading") && retrying() >= goal
        });
    }
    scene.import(CUT_OVER);
    assert_parked_once(&scene, 1200);
}

#[test]
fn a_cut_over_is_not_finished_on_a_target_that_has_lost_what_was_copied() {
    let scene = Scene::on(Cluster::builder().broker_flags(["--max-body-size", "8KiB"]).start(), 1);
    scene.old.a().put("orders", 0, numbered(0..10));
    let timer = message("large").padded(20_000).due_at(now_ms() + HOUR_MS);
    scene.old.a().add_topic("reminders", 1);
    scene.old.a().put(TIMERS, 0, [timer.bound_for("reminders", 0)]);
    scene.refuse(CUT_OVER, "max_body_size");

    scene.new.broker(0).set_flag("--max-body-size", "1MiB");
    scene.new.broker(0).restart();
    scene.ask("topic delete orders --yes");
    scene.ask("topic create orders --queues 1");
    scene.refuse(CUT_OVER, "queue 0 of \"orders\" on broker-a lacks some of what it took");
}
