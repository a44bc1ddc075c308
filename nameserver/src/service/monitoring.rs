//! What a nameserver shows to its monitor: whether it is ready, and its levels.

use apogeemq_node::{Levels, Metric, Subject};
use apogeemq_protocol::wire::{BrokerSet, ReplicationMode};
use futures_util::future::BoxFuture;

use super::Service;

impl Subject for Service {
    fn readiness(&self) -> Result<(), String> {
        let status = self.consensus.status();
        // A lone nameserver's leader is itself, and a slow disk does not stop it answering.
        let is_led =
            status.leader.is_some() && (self.consensus.has_quorum() || self.consensus.is_lone());
        if !is_led {
            Err(self.consensus.no_quorum().reason)
        } else if status.cluster_id == 0 || !status.has_caught_up {
            Err("it has not yet applied what the leader has committed".into())
        } else {
            Ok(())
        }
    }

    fn measure<'a>(&'a self, out: &'a Levels) -> BoxFuture<'a, ()> {
        self.measure_raft(out);
        self.measure_catalog(out);
        Box::pin(async {})
    }
}

impl Service {
    #[rustfmt::skip]
    fn measure_raft(&self, out: &Levels) {
        const ELECTIONS: Metric =
            Metric::counter("apogee_raft_elections_total", "Terms whose leader it has known since it started");
        let set = |name, help, value: u64| out.set(Metric::gauge(name, help), value as f64);
        let status = self.consensus.status();
        set("apogee_ready", "1 if /readyz holds this server to be ready", self.readiness().is_ok().into());
        set("apogee_raft_leader", "1 if this nameserver leads", status.leading.is_some().into());
        set("apogee_raft_quorum", "1 if a change could be committed now", self.consensus.has_quorum().into());
        set("apogee_raft_term", "Its Raft term", status.term);
        set("apogee_raft_members", "The nameservers that the cluster has", status.members.len() as u64);
        out.set(ELECTIONS, status.elections as f64);
    }

    #[rustfmt::skip]
    fn measure_catalog(&self, out: &Levels) {
        let (version, (topics, groups, subscriptions), sets) = {
            let catalog = &self.registry.lock().catalog;
            (catalog.version(), catalog.counts(), catalog.sets().cloned().collect::<Vec<_>>())
        };
        let set = |name, help, value: usize| out.set(Metric::gauge(name, help), value as f64);
        out.set(Metric::gauge("apogee_catalog_version", "The version that it has applied"), version as f64);
        set("apogee_topics", "Topics, without the groups' own", topics);
        set("apogee_groups", "Groups", groups);
        set("apogee_subscriptions", "Subscriptions, over all groups", subscriptions);
        set("apogee_sets", "Broker sets", sets.len());
        sets.iter().for_each(|set| measure_set(out, set));
    }
}

#[rustfmt::skip]
fn measure_set(out: &Levels, view: &BrokerSet) {
    let set = |name, help, value: u64| {
        out.set_for(Metric::gauge(name, help), &[("set", &view.name)], value as f64)
    };
    let alive = || view.brokers.iter().filter(|broker| broker.alive);
    let copies = alive().filter(|broker| broker.in_sync).count() as u64;
    let waits = view.settings.as_ref().filter(|it| it.replication() == ReplicationMode::Sync);
    let needed = waits.map_or(1, |settings| settings.min_in_sync.into());
    set("apogee_set_has_master", "1 if the set has a live master", view.master.is_some().into());
    set("apogee_set_epoch", "Rises whenever a broker is made the set's master", view.epoch);
    set("apogee_set_brokers", "The set's registered brokers", view.brokers.len() as u64);
    set("apogee_set_brokers_alive", "Those that are alive", alive().count() as u64);
    set("apogee_set_brokers_in_sync", "Those that are alive and in sync", copies);
    set("apogee_set_copies_short", "How many more of those a SEND_OK needs", u64::saturating_sub(needed, copies));
}
