//! This broker's traffic and state, under the names that RocketMQ's tools read.

use std::collections::BTreeMap;
use std::time::Duration;

use apogeemq_node::{Caller, Need};
use apogeemq_protocol::remoting::code::{response, version};
use apogeemq_protocol::remoting::{Command, Failure};
use apogeemq_protocol::{GroupId, QueueId, QueueOffset};
use serde_json::json;
use tokio::time::timeout;

use super::{Answer, Connection, reply, require, unsupported};
use crate::core::{Flow, Reading, Subject};
use crate::driver::now;

/// For the core and for the disk. The other figures are of most use when one of those is stuck.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

impl Connection<'_> {
    pub(super) async fn runtime(&self, caller: &Caller) -> Answer {
        require(caller, Need::Monitor)?;
        let (gateway, mut table) = (self.gateway, BTreeMap::<String, String>::new());
        let (core, now) = (&gateway.entrance.core, now(&gateway.env));
        let mut put =
            |name: &str, value: &dyn ToString| _ = table.insert(name.into(), value.to_string());
        put("brokerVersionDesc", &concat!("ApogeeMQ-", env!("CARGO_PKG_VERSION")));
        put("brokerVersion", &version::V5_5_0);
        put("brokerActive", &gateway.leads());
        put("bootTimestamp", &now.wall.minus(now.instant - gateway.began).0);

        let [stored, served] = core.meters.flows(now);
        put("putTps", &rates(&stored, Reading::rate));
        // Tools before 5.0 read the second spelling.
        for name in ["getTransferredTps", "getTransferedTps"] {
            put(name, &rates(&served, Reading::rate));
        }
        for name in ["getTotalTps", "getFoundTps"] {
            put(name, &rates(&served, |it| it.per_second(it.batches)));
        }
        for (direction, flow) in [("Put", stored), ("Get", served)] {
            for (time, total) in
                ["YesterdayMorning", "TodayMorning", "TodayNow"].iter().zip(flow.totals)
            {
                put(&format!("msg{direction}Total{time}"), &total);
            }
        }

        let store = gateway.store.clone();
        let disk = gateway.env.blocking(move || {
            let first = store.read_log(store.start(), 1).ok();
            (store.space().ok(), first.and_then(|records| Some(records.first()?.time())))
        });
        let (survey, disk) =
            tokio::join!(timeout(ANSWER_LIMIT, core.survey(0)), timeout(ANSWER_LIMIT, disk));
        if let Ok(Some(survey)) = survey {
            put("sendThreadPoolQueueSize", &survey.uncommitted);
            put("pageCacheLockTimeMills", &survey.disk_wait.as_millis());
            survey.mastery.iter().for_each(|it| put("timerCongestNum", &it.pending));
        }
        let (space, earliest) = disk.unwrap_or_default();
        earliest.iter().for_each(|time| put("earliestMessageTimeStamp", &time.0));
        if let Some(space) = space.filter(|it| it.total_bytes > 0) {
            put(
                "commitLogDiskRatio",
                &format!("{:.4}", 1.0 - space.free_bytes as f64 / space.total_bytes as f64),
            );
        }
        reply(&json!({ "table": table }))
    }

    pub(super) fn counters(&self, caller: &Caller, request: &Command) -> Answer {
        let key = request.fields.text("statsKey")?;
        let (topic, group) = match (request.fields.text("statsName")?, key.split_once('@')) {
            ("TOPIC_PUT_NUMS", _) => (key, None),
            ("GROUP_GET_NUMS", Some((topic, group))) => (topic, Some(group)),
            ("GROUP_GET_NUMS", None) => return Err(Failure::invalid("the key is `topic@group`")),
            (name, _) => return Err(unsupported(format_args!("the counter {name:?}"))),
        };
        require(caller, group.map_or(Need::SeeTopic(topic), Need::SeeGroup))?;
        let unknown = || {
            Failure::new(
                response::SYSTEM_ERROR,
                format_args!("this set has no counter for {key:?}"),
            )
        };
        let topic = self.local(topic).ok_or_else(unknown)?.id;
        let group =
            group.map(|name| self.gateway.directory.group(name).ok_or_else(unknown)).transpose()?;
        let [minute, hour, day] = self.readings((topic, group.map(|it| GroupId(it.entry.id)))).map(|it| {
            json!({ "sum": it.messages, "tps": it.rate(), "avgpt": it.messages as f64 / it.batches.max(1) as f64 })
        });
        reply(&json!({ "statsMinute": minute, "statsHour": hour, "statsDay": day }))
    }

    pub fn count_pull(
        &self,
        group: Option<GroupId>,
        queue: QueueId,
        messages: u32,
        next: QueueOffset,
    ) {
        let (meters, now) = (&self.gateway.entrance.core.meters, now(&self.gateway.env));
        meters.on_served(now, queue.topic, group, messages.into());
        group.into_iter().for_each(|group| meters.on_pulled(now, group, queue, next));
    }

    /// Of the last minute, hour and day.
    pub(super) fn readings(&self, subject: Subject) -> [Reading; 3] {
        self.gateway.entrance.core.meters.read(now(&self.gateway.env), subject)
    }
}

fn rates(flow: &Flow, rate: impl Fn(&Reading) -> f64) -> String {
    flow.windows.map(|it| format!("{:.3}", rate(&it))).join(" ")
}
