//! What the tests of priorities, lifetimes and routing send and set, and sends that are not persistent.

use apogeemq_protocol::batch::{Lifetime, Terms};
use apogeemq_protocol::wire::{Binding, binding};

use super::*;

/// One batch of messages whose tags are their bodies up to a `/`.
pub(super) fn on_terms(queue: u32, messages: &[(&str, Terms)]) -> Operation {
    let mut run = RunBuilder::default();
    for &(body, terms) in messages {
        let attributes = Attributes { tag: body.split('/').next(), terms, ..Attributes::default() };
        run.push(&MessageId::from_bytes([1; 16]), &attributes, body.as_bytes());
    }
    let batch = Batch::from_runs(&[run.finish().unwrap()]);
    Operation::Append { targets: to(queue), batch, numbering: None, mandatory: false }
}

pub(super) fn priority(priority: u8) -> Terms {
    Terms { priority, ..Terms::default() }
}

pub(super) fn ttl(seconds: u64) -> Terms {
    Terms { lifetime: Some(Lifetime::For(Duration::from_secs(seconds))), ..Terms::default() }
}

pub(super) fn direct(keys: &[&str]) -> Vec<Binding> {
    keys.iter().map(|&key| Binding { kind: Some(binding::Kind::Direct(key.into())) }).collect()
}

impl Rig {
    pub(super) fn send_on(&mut self, queue: u32, messages: &[(&str, Terms)]) {
        self.ask(PRODUCER, on_terms(queue, messages)).unwrap();
    }

    pub(super) fn send_tagged(&mut self, queue: u32, bodies: &[&str]) {
        self.send_on(queue, &Vec::from_iter(bodies.iter().map(|body| (*body, Terms::default()))));
    }

    pub(super) fn set_topic(&mut self, rules: stored::TopicRules) {
        let topic = stored::Topic {
            id: TOPIC.0,
            name: "orders".into(),
            queues: 2,
            rules: Some(rules),
            ..Default::default()
        };
        self.catalog(stored::CatalogChange { topics: vec![topic], ..Default::default() });
    }

    pub(super) fn set_group(&mut self, group: stored::Group) {
        self.catalog(stored::CatalogChange { groups: vec![group], ..Default::default() });
    }

    pub(super) fn remove_group(&mut self, id: GroupId) {
        self.catalog(stored::CatalogChange { removed_groups: vec![id.0], ..Default::default() });
    }

    /// Gives a group these direct bindings and no others.
    pub(super) fn bind(&mut self, id: GroupId, keys: &[&str]) {
        let mut group = group(id, true);
        group.rules.iter_mut().for_each(|rules| *rules = self.rules.clone());
        group.subscriptions[0].bindings = Some(stored::Bindings::of(&direct(keys)));
        self.set_group(group);
    }

    /// Acks what a session is delivered until nothing more comes, and returns the bodies.
    pub(super) fn take_all(&mut self, group: GroupId, session: u64) -> Vec<String> {
        let mut bodies = Vec::new();
        while let seen @ [_, ..] = &self.delivered(session)[..] {
            let acked =
                seen.iter().map(|&(queue, offset, ..)| (queue, offset..offset + 1)).collect();
            self.settle(session, Settle { group, acked, ..self.settlement(session) });
            bodies.extend(seen.iter().map(|(_, _, body, _)| body.clone()));
        }
        bodies
    }

    /// The bodies in a queue from an offset on, as a reader gets them.
    pub(super) fn read_all(
        &mut self,
        queue: QueueId,
        mut offset: u64,
        expired: Expired,
    ) -> Vec<String> {
        let mut bodies = Vec::new();
        loop {
            let positions =
                vec![Position { queue: queue.number, offset: QueueOffset(offset), epoch: None }];
            let limit = Amount { messages: 100, bytes: usize::MAX };
            let read = Read { topic: queue.topic, positions, limit, wait: Duration::ZERO, expired };
            let Ok(Outcome::Messages { runs, moved, skipped, .. }) =
                self.ask(PRODUCER, Operation::Read(read))
            else {
                panic!("a read fails")
            };
            bodies.extend(runs.iter().flat_map(|run| messages_of(run, 0)).map(|seen| seen.2));
            let jump = moved.iter().chain(&skipped).next().map(|(_, to)| *to);
            let Some(next) = runs.last().map(Found::end).or(jump) else { return bodies };
            offset = next.0;
        }
    }
}

#[test]
fn only_a_batch_with_no_persistent_message_is_answered_before_the_sync() {
    let mut rig = Rig::new(Flush::Sync);
    let fleeting = Terms { persistent: false, ..Terms::default() };
    rig.stall_syncs = true;
    let mixed = rig.begin(PRODUCER, on_terms(0, &[("a", fleeting), ("b", Terms::default())]));
    let plain = rig.begin(PRODUCER, on_terms(0, &[("c", fleeting)]));
    assert_eq!(
        (status(rig.answer(mixed)), status(rig.answer(plain))),
        (None, Some((Status::Ok, 2)))
    );
    rig.open(1, 10);
    assert_eq!(rig.bodies(1), NOTHING);
    rig.stall_syncs = false;
    rig.input(Input::Tick);
    assert_eq!(status(rig.answer(mixed)), Some((Status::Ok, 0)));
    assert_eq!(rig.bodies(1), ["a", "b", "c"]);
}
