//! Real servers under a memory cap. Each kind of abuse is refused or held back, and ordinary clients
//! carry on meanwhile.

mod bombs;
mod crowds;
mod deaf;
mod door;
mod frames;
mod names;

use std::ops::Deref;

use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::request;
use apogeemq_tests::{Cluster, ClusterBuilder, Program, Server};

use crate::stock::{self, Stock};
use crate::{GROUP, TOPIC};

const MEMORY_CAP: u64 = 512 << 20;

/// A nameserver and a broker, each under [`MEMORY_CAP`].
struct Capped(Cluster);

impl Deref for Capped {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

/// Threads' stacks and arenas count too, so their number must not depend on the machine.
fn capped(server: &Server, bytes: u64) -> Program {
    server
        .program()
        .memory_limit(bytes)
        .env("TOKIO_WORKER_THREADS", "2")
        .env("MALLOC_ARENA_MAX", "4")
}

impl Capped {
    fn start(shape: ClusterBuilder) -> Self {
        apogeemq_node::raise_open_file_limit();
        let cluster = Self(shape.build());
        for server in cluster.servers() {
            server.launch_as(capped(server, MEMORY_CAP));
            server.wait_ready();
        }
        cluster.create_topic(TOPIC);
        cluster.carry_on();
        cluster
    }

    fn create_topic(&self, name: &str) {
        self.apogee(["topic", "create", name, "--queues", "1"]).run().assert_success();
    }

    /// New clients of both protocols, with their usual time-outs, find the route and send. The
    /// messages are too large for a connection's own buffer, and each is read by the other kind.
    #[track_caller]
    fn carry_on(&self) {
        let body = "x".repeat(200 << 10);
        Stock::to(self.nameserver(0)).ok(Command::new(request::GET_ROUTE).with("topic", TOPIC));
        self.apogee(["send", TOPIC]).stdin(&body).run().assert_success();
        let mut stock = Stock::to(self.broker(0));
        let offset = stock::number(&stock.ok(stock::send(TOPIC, &body, &[])), "queueOffset");
        assert!(stock::texts(&stock.ok(stock::held_pull(TOPIC, offset - 1)))[0] == body);
        let consumed = self.apogee(["consume", TOPIC, "--group", GROUP, "--count", "2"]).run();
        assert!(consumed.assert_success().stdout_text().lines().eq([&body; 2]));
    }
}

#[test]
fn the_cap_ends_a_server_that_needs_more() {
    let cluster = Cluster::builder().build();
    let ended = capped(cluster.nameserver(0), 4 << 20).run();
    assert!(!ended.status.success() && !ended.stderr.contains("listening"), "{}", ended.stderr);
}
