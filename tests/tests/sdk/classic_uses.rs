//! The examples of the classic uses, compiled in and run as [`crate::examples`] does it.
#![allow(clippy::duplicate_mod, reason = "each example is a program with its own `support`")]

#[path = "../../../embedded/examples/chat.rs"]
mod chat;
#[path = "../../../embedded/examples/flash_sale.rs"]
mod flash_sale;
#[path = "../../../embedded/examples/logs.rs"]
mod logs;
#[path = "../../../embedded/examples/sign_up.rs"]
mod sign_up;
#[path = "../../../embedded/examples/stock.rs"]
mod stock;

use apogeemq_tests::{Cluster, Program};

const IS_EXAMPLE: &str = "RUN_AS_EXAMPLE";
const BEGIN: &str = "<example>\n";
const END: &str = "</example>";

/// Runs an example with no server, and then twice on one cluster of two sets, where it must leave
/// no backlog. `check` gets the lines of each run, and whether that had one set.
fn run(main: fn() -> Result<(), Box<dyn std::error::Error>>, check: fn(Vec<&str>, bool)) {
    if std::env::var_os(IS_EXAMPLE).is_some() {
        print!("{BEGIN}");
        main().unwrap();
        return println!("{END}");
    }
    let run_once = |program: Program, has_one_set| {
        let output = program.env(IS_EXAMPLE, "1").run();
        let (_, text) = output.assert_success().stdout_text().split_once(BEGIN).unwrap();
        check(text.split_once(END).unwrap().0.lines().collect(), has_one_set);
    };
    run_once(Program::this_test(), true);
    let cluster = Cluster::builder().sets(2).start();
    for _ in 0..2 {
        run_once(Program::this_test().env("APOGEE_NAMESERVERS", cluster.addresses()), false);
        let lag = cluster.apogee(["lag", "--json"]).run().assert_success().json();
        assert!(lag["total"] == 0 && lag["groups"][0].is_object(), "{lag}");
    }
}

fn sorted(mut lines: Vec<&str>) -> Vec<&str> {
    lines.sort_unstable();
    lines
}

#[test]
fn a_sign_ups_jobs_wait_for_the_worker_and_come_by_priority() {
    run(sign_up::main, |lines, has_one_set| {
        let expected = vec![
            "web: ada has signed up",
            "web: bo has signed up",
            "worker: send ada a confirmation code",
            "worker: send bo a confirmation code",
            "worker: welcome ada",
            "worker: welcome bo",
            "worker: suggest friends to ada",
            "worker: suggest friends to bo",
        ];
        match has_one_set {
            true => assert_eq!(lines, expected),
            false => assert_eq!(sorted(lines), sorted(expected)),
        }
    });
}

#[test]
fn each_order_gives_one_slip_though_one_fails_at_first() {
    run(stock::main, |lines, _| {
        let expected = [
            "stock: order 2 failed, and will come again",
            "warehouse: pick a cup for order 3",
            "warehouse: pick a kettle for order 1",
            "warehouse: pick a teapot for order 2",
        ];
        assert_eq!(sorted(lines), expected);
    });
}

#[test]
fn each_purchase_of_a_flash_sale_is_served_or_expires() {
    run(flash_sale::main, |lines, _| {
        let counts = lines.iter().map(|line| line.split(' ').nth(1).unwrap().parse().unwrap());
        let [queued, served, expired] = Vec::<u32>::from_iter(counts)[..] else { panic!() };
        assert!(queued == served + expired && expired > 0, "{lines:?}");
    });
}

#[test]
fn each_reader_of_the_logs_gets_what_it_is_bound_to() {
    run(logs::main, |lines, _| {
        let expected = [
            "example-archive: [db.error] disk full",
            "example-archive: [db.info] vacuum finished",
            "example-archive: [web.error] stack overflow",
            "example-archive: [web.info] served the front page",
            "example-db-team: [db.error] disk full",
            "example-db-team: [db.info] vacuum finished",
            "example-pager: [db.error] disk full",
            "example-pager: [web.error] stack overflow",
        ];
        assert_eq!(sorted(lines), expected);
    });
}

#[test]
fn people_in_a_chat_hear_their_room_from_when_they_join_and_the_bot_answers() {
    run(chat::main, |lines, _| {
        let expected = [
            "ada hears: is anybody here?",
            "ada hears: bo has come",
            "bo hears: bo has come",
            "the bot tells bo: garden, kitchen",
        ];
        assert_eq!(lines, expected);
    });
}
