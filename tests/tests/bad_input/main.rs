//! Bytes that no sound client or disk gives: at each parser, and at real servers under a memory cap.
//! `docs/bad-input.md` says how to run more of it.

mod parsers;
mod seeded;
#[cfg(target_os = "linux")]
mod servers;
#[path = "../remoting/stock.rs"]
#[allow(dead_code, reason = "the tests of remoting use the rest")]
mod stock;

/// Where ordinary clients send, and the group as which they consume.
const TOPIC: &str = "orders";
const GROUP: &str = "billing";
