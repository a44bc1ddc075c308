//! What became of a message.

use std::fmt;

use apogeemq_client::admin::{Fate, Trace, TracedMessage};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Escaped, Table, abridged, moment, note};

pub fn show(global: &Global, trace: &Trace, wanted: &str) -> Result<(), Failure> {
    global.print(&Report(trace))?;
    for it in &trace.silent {
        note(format!("warning: broker {} of {} did not answer: {}", it.id, it.broker, it.cause));
    }
    if trace.more {
        note("warning: there are more messages or groups than are shown");
    }
    if !trace.sets_without_master.is_empty() {
        let sets = trace.sets_without_master.join(", ");
        return Err(Failure::new(format!("this may be incomplete: no master of {sets} answered"))
            .hint("`apogee cluster status` shows which servers are up"));
    }
    if trace.messages.is_empty() {
        return Err(Failure::new(format!(
            "no message has {wanted}: it was never stored, or retention has removed it"
        )));
    }
    Ok(())
}

struct Report<'a>(&'a Trace);

impl Serialize for Report<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let silent = (self.0.silent.iter())
            .map(|it| json!({"broker": it.broker, "id": it.id, "error": it.cause.to_string()}));
        json!({
            "messages": self.0.messages.iter().map(to_json).collect::<Value>(),
            "unreachable": silent.collect::<Value>(),
            "more": self.0.more,
        })
        .serialize(serializer)
    }
}

fn to_json(message: &TracedMessage) -> Value {
    let replicas = message.replicas.iter().map(|it| {
        json!({"id": it.id, "address": it.address, "master": it.is_master, "copy": it.state.as_str()})
    });
    let groups = message.groups.iter().map(|it| {
        json!({
            "group": it.group, "state": it.fate.as_str(), "member": it.member,
            "failed_attempts": it.attempts, "reason": it.reason, "due_at": it.due_at.map(moment),
        })
    });
    json!({
        "message_id": message.id.to_string(), "topic": message.topic, "broker": message.broker,
        "queue": message.queue, "offset": message.offset, "state": message.stage.as_str(),
        "stored_at": moment(message.stored_at), "due_at": message.due_at.map(moment),
        "replicas": replicas.collect::<Value>(), "groups": groups.collect::<Value>(),
    })
}

/// What the broker cannot tell apart.
const DOUBTS: [(Fate, &str); 5] = [
    (Fate::Acked, "or skipped by the group's start, a reset or an earlier filter"),
    (Fate::FilteredOut, "by the group's present filter; an earlier one may have taken it"),
    (Fate::AckedOrExpired, "the broker counts what expired, and does not record which"),
    (Fate::AckedOrDead, "a dead letter does not record which member failed it"),
    (Fate::WaitingOrInFlight, "only a master knows what consumers hold"),
];

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for message in &self.0.messages {
            let TracedMessage { id, topic, broker, queue, offset, stage, .. } = message;
            let due = message.due_at.map(|at| format!(", due {}", moment(at))).unwrap_or_default();
            let head = format!(
                "{id} is {} in {topic}: {broker}, queue {queue}, offset {offset}, stored {}{due}",
                stage.as_str(),
                moment(message.stored_at)
            );
            let replicas = message.replicas.iter().map(|it| {
                let role = if it.is_master { "master" } else { "slave" };
                [it.id.into(), (&it.address).into(), role.into(), it.state.as_str().into()]
            });
            let replicas = Table::new(["BROKER", "ADDRESS", "ROLE", "COPY"], replicas);
            writeln!(f, "{}\n\n{replicas}", Escaped(head.as_bytes()))?;
            let groups = message.groups.iter().map(|it| {
                [
                    (&it.group).into(),
                    it.fate.as_str().into(),
                    it.member.as_deref().unwrap_or_default().into(),
                    it.attempts.into(),
                    it.due_at.map(moment).unwrap_or_default().into(),
                    abridged(it.reason.as_deref().unwrap_or_default()).into(),
                ]
            });
            if !message.groups.is_empty() {
                let header = ["GROUP", "STATE", "MEMBER", "FAILED", "RETRY_AT", "REASON"];
                writeln!(f, "{}", Table::new(header, groups))?;
            }
        }
        for (fate, doubt) in DOUBTS {
            if self.0.messages.iter().flat_map(|it| &it.groups).any(|it| it.fate == fate) {
                writeln!(f, "{}: {doubt}", fate.as_str())?;
            }
        }
        Ok(())
    }
}
