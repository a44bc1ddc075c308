//! RocketMQ's three ways to replicate, each as a broker set that promises no less.

use apogeemq_node::Property;

use super::{Conf, Outcome, number, rename, switched_on};
use crate::Role;

pub(super) fn translate(conf: &mut Conf<'_>) -> Outcome {
    match (switched_on(conf, "enableDLegerCommitLog")?, switched_on(conf, "enableControllerMode")?)
    {
        (None, None) => master_and_slaves(conf)?,
        (Some(switch), None) => dledger(conf, &switch)?,
        (None, Some(switch)) => controller(conf, &switch)?,
        (Some(_), Some(switch)) => {
            return Err(switch.error("`enableControllerMode` excludes `enableDLegerCommitLog`"));
        }
    }
    if conf.config().role() == Role::Slave
        && let Some(flush) = conf.get("flushDiskType")
        && flush.raw_value().eq_ignore_ascii_case("SYNC_FLUSH")
    {
        conf.warn(format!(
            "{}: a whole set has the `flushDiskType` of its broker 0, so this SYNC_FLUSH holds \
             only if that broker has it too",
            flush.origin()
        ));
    }
    Ok(())
}

fn master_and_slaves(conf: &mut Conf<'_>) -> Outcome {
    let role = rename(conf, "brokerRole", "role")?;
    if let Some(id) = rename(conf, "brokerId", "id")?
        && !conf.is_given("id")
        && !conf.is_given("role")
        && conf.config().id != 0
        && conf.config().role != Some(Role::Slave)
    {
        conf.config().id = 0;
        conf.warn(format!(
            "{}: as in RocketMQ, `brokerId` counts only with `brokerRole=SLAVE`, so this is \
             broker 0, its set's master",
            id.origin()
        ));
    }
    if let Some(role) = role.filter(|_| !conf.is_given("role") && !conf.is_given("id"))
        && (conf.config().id, conf.config().role()) == (0, Role::Slave)
    {
        return Err(role.error("`brokerRole` is SLAVE, which needs a `brokerId` above 0"));
    }

    let Some(wanted) = rename(conf, "inSyncReplicas", "min_in_sync")? else { return Ok(()) };
    if conf.config().role() == Role::AsyncMaster && number::<u32>(&wanted)? > 1 {
        conf.warn(format!(
            "{}: as in RocketMQ, `inSyncReplicas` does nothing under ASYNC_MASTER, and sends wait \
             for no slave; `brokerRole=SYNC_MASTER` makes them",
            wanted.origin()
        ));
    }
    // RocketMQ lowers its demand only if both are on.
    let acts = conf.get("enableSlaveActingMaster");
    if acts.is_some_and(|acts| acts.raw_value().eq_ignore_ascii_case("true"))
        && let Some(lowers) = switched_on(conf, "enableAutoInSyncReplicas")?
        && rename(conf, "minInSyncReplicas", "min_in_sync")?.is_none()
    {
        conf.set("min_in_sync", "1", &lowers)?;
    }
    Ok(())
}

fn dledger(conf: &mut Conf<'_>, switch: &Property) -> Outcome {
    let (Some(peers), Some(own)) = (conf.take("dLegerPeers"), conf.take("dLegerSelfId")) else {
        return Err(switch.error("`enableDLegerCommitLog` needs `dLegerPeers` and `dLegerSelfId`"));
    };
    // Each is `NAME-HOST:PORT`. Sorting gives every member the same ids, whatever order its file has.
    let entries = peers.value()?.split(';').map(str::trim).filter(|peer| !peer.is_empty());
    let mut names: Vec<_> =
        entries.map(|peer| peer.split_once('-').map_or(peer, |(name, _)| name)).collect();
    names.sort_unstable();
    let name = own.value()?;
    let Some(id) = names.iter().position(|peer| *peer == name) else {
        return Err(own.error(format!("`dLegerSelfId` is {name:?}, which is not in `dLegerPeers`")));
    };
    conf.set("id", &id.to_string(), &own)?;
    conf.set("min_in_sync", &(names.len() / 2 + 1).to_string(), &peers)?;
    synchronous_set(conf, switch)
}

fn controller(conf: &mut Conf<'_>, switch: &Property) -> Outcome {
    if !conf.is_given("id") {
        return Err(switch.error(
            "under `enableControllerMode` a controller numbers the brokers, and there is none \
             here. Add `id=0` to one file of the set, `id=1` to the next, and so on; the \
             nameservers then fail it over",
        ));
    }
    let mut demands = Vec::new();
    for demand in ["inSyncReplicas", "minInSyncReplicas"].map(|key| conf.take(key)).iter().flatten()
    {
        demands.push((number::<u32>(demand)?, demand.clone()));
    }
    if let Some((copies, source)) = demands.iter().max_by_key(|(copies, _)| *copies) {
        conf.set("min_in_sync", &copies.to_string(), source)?;
    }
    // Sends always wait for the whole in-sync set.
    conf.take("allAckInSyncStateSet");
    synchronous_set(conf, switch)
}

/// Both modes elect their masters, and pay no heed to `brokerId` and `brokerRole`.
fn synchronous_set(conf: &mut Conf<'_>, switch: &Property) -> Outcome {
    let id = conf.config().id;
    conf.set("role", if id == 0 { "SYNC_MASTER" } else { "SLAVE" }, switch)?;
    let config = conf.config();
    let place = match config.role() {
        Role::SyncMaster => format!("with SYNC_MASTER and `min_in_sync` {}", config.min_in_sync),
        Role::AsyncMaster => "whose sends wait for no slave, because `role` says so".into(),
        Role::Slave => "with the modes of its broker 0".into(),
    };
    conf.warn(format!(
        "{}: in place of `{}`, the nameservers elect masters; this is broker {id} of a set {place}",
        switch.origin(),
        switch.key()
    ));
    Ok(())
}
