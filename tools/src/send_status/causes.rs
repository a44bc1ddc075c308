//! Why sends to a set fall short.

use std::time::Duration;

use apogeemq_client::admin::{BrokerHealth, Health, SetInfo};

use crate::doctor::SLOW_DISK;
use crate::output::{age, counted, grouped};

/// Any sync or shipment takes a moment.
const NOTICEABLE: Duration = Duration::from_secs(1);

/// The master's own account, or why there is none.
fn master<'a>(health: &'a Health, set: &SetInfo) -> Result<&'a BrokerHealth, String> {
    let master = set.brokers.iter().find(|it| Some(&it.address) == set.master.as_ref());
    let master = master.ok_or("it has no master")?;
    let answer = health.brokers[&(set.name.clone(), master.id)].as_ref();
    answer.map_err(|why| format!("its master at {} does not answer: {why}", master.address))
}

/// What would keep a send from `SEND_OK` now.
pub fn obstacle(health: &Health, set: &SetInfo) -> Option<String> {
    let master = match master(health, set) {
        Ok(master) => master,
        Err(why) => return Some(why),
    };
    if let Some(why) = &master.unready {
        return Some(format!("its master takes no sends: {why}"));
    }
    if let Some(free) = master.free_bytes.filter(|&free| free <= master.reserve_bytes) {
        let (free, reserve) = (grouped(free), grouped(master.reserve_bytes));
        return Some(format!("its master has {free} bytes free, within its reserve of {reserve}"));
    }
    // Under ASYNC_FLUSH sends still get SEND_OK, while a power cut would lose ever more of them.
    if master.disk_wait >= SLOW_DISK {
        return Some(format!("its master has waited {} for its disk", age(master.disk_wait)));
    }
    set.short_of_copies.then(|| format!("it is short of copies: {}", copies(set, master)))
}

/// As far as the set's present state shows it.
pub fn of_shortfall(health: &Health, set: &SetInfo, status: &str) -> String {
    match master(health, set) {
        Err(why) => why,
        Ok(master) if status != "FLUSH_DISK_TIMEOUT" => copies(set, master),
        Ok(master) if master.disk_wait >= NOTICEABLE => {
            format!("the master has waited {} for its disk", age(master.disk_wait))
        }
        Ok(_) => "a master's disk was too slow to sync, and the present one keeps up".into(),
    }
}

fn copies(set: &SetInfo, master: &BrokerHealth) -> String {
    let in_sync = set.brokers.iter().filter(|broker| broker.in_sync).count();
    let mut text = format!("{in_sync} in sync now, and {} needed", set.min_in_sync);
    for slave in &master.slaves {
        if !slave.connected || !slave.in_sync || slave.behind_for >= NOTICEABLE {
            text += &format!(
                "; slave {} is {}{} behind, for {}",
                slave.id,
                if slave.connected { "" } else { "disconnected and " },
                counted(slave.behind, "record"),
                age(slave.behind_for)
            );
        }
    }
    text
}
