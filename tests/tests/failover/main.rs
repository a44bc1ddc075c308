//! Whole clusters of real processes that are killed, frozen and partitioned under load.
//!
//! Most tests start the one [`workload`], do harm, repair it, and have [`apogeemq_trial::check`] judge
//! what the clients were told against what the set holds in the end. Those of timers and groups
//! each play a short story on a [`scene`].

mod exclusive;
mod groups;
mod masters;
mod nameservers;
mod planned;
mod reading;
mod routing;
mod scene;
mod sessions;
mod slaves;
mod timers;
mod together;
mod upgrades;
mod workload;

use apogeemq_tests::{Cluster, ClusterBuilder, Server};

/// The only set of these clusters, by the harness's number and by name.
const SET: usize = 0;
const SET_NAME: &str = "broker-a";
const ALL: &[u32] = &[0, 1, 2];

/// Three nameservers and a set of three, with the default time-outs.
fn shape(role: &str) -> ClusterBuilder {
    Cluster::builder().nameservers(3).replicas(3).master_flags(["--role", role])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Kill,
    Freeze,
    Isolate,
}

impl Fault {
    /// Only a partition needs proxies. The others are truer without, since a dead port then refuses.
    fn start(self, shape: ClusterBuilder) -> Cluster {
        if self == Self::Isolate { shape.partitionable() } else { shape }.start()
    }

    fn inflict(self, cluster: &Cluster, server: &Server) {
        match self {
            Self::Kill => server.kill(),
            Self::Freeze => server.pause(),
            Self::Isolate => cluster.network().isolate(server),
        }
    }

    fn repair(self, cluster: &Cluster, server: &Server) {
        match self {
            Self::Kill => server.launch(),
            Self::Freeze => server.resume(),
            Self::Isolate => cluster.network().heal(),
        }
    }
}

/// Makes a module of three tests, one for each [`Fault`], of the function with the same name.
macro_rules! for_each_fault {
    ($scenario:ident) => {
        mod $scenario {
            #[test]
            fn killed() {
                super::$scenario(crate::Fault::Kill);
            }

            #[test]
            fn frozen() {
                super::$scenario(crate::Fault::Freeze);
            }

            #[test]
            fn isolated() {
                super::$scenario(crate::Fault::Isolate);
            }
        }
    };
}
use for_each_fault;

fn epoch(cluster: &Cluster) -> u64 {
    cluster.wait_for_set(SET, "a nameserver to answer", |_| true).epoch
}

fn all_but(id: u32) -> Vec<u32> {
    ALL.iter().copied().filter(|&other| other != id).collect()
}
