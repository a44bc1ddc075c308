//! Ten thousand connections.

use apogeemq_tests::Cluster;

use super::Capped;
use super::door::{Door, Line};

const ROOM_FOR_OTHERS: usize = 50;

/// Fewer where `ulimit -Hn` is under 20,000, since the other tests need files too.
fn crowd_size() -> usize {
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    files.map_or(10_000, |files| (files / 200 * 100).min(10_000) as usize)
}

#[test]
fn ten_thousand_connections_are_served_and_those_beyond_the_limit_are_refused() {
    let (size, limit) = (crowd_size(), crowd_size() + ROOM_FOR_OTHERS);
    println!("the crowd has {size} connections");
    let flags = ["--max-connections".into(), limit.to_string()];
    let cluster = Capped::start(Cluster::builder().nameserver_flags(&flags).broker_flags(&flags));

    for native in [Door::BROKER, Door::NAMESERVER] {
        let (doors, mut crowd) = ([native, native.remoting()], Vec::<Line>::new());
        // In waves that the listener's backlog holds.
        while crowd.len() < size {
            let mut wave = Vec::from_iter(doors.repeat(50).into_iter().map(|door| {
                let mut line = door.open(&cluster);
                line.write(&door.ping());
                line
            }));
            assert!(wave.iter_mut().all(|line| line.frame().is_some()));
            crowd.append(&mut wave);
        }
        cluster.carry_on();

        let more = Vec::from_iter((0..ROOM_FOR_OTHERS).map(|_| native.open(&cluster)));
        assert!(native.open(&cluster).refusal().reason.contains(&format!("the limit is {limit}")));
        let mut stock = native.remoting().open(&cluster);
        stock.write(&native.remoting().ping());
        assert_eq!(stock.frame(), None);
        for (line, door) in crowd.iter_mut().zip(doors) {
            line.write(&door.ping());
            assert!(line.frame().is_some());
        }
        // A reset leaves no port waiting, of which other tests would run short.
        for line in crowd.iter().chain(&more) {
            rustix::net::sockopt::set_socket_linger(&line.0, Some(Default::default())).unwrap();
        }
    }
}
