//! Logs that releases have written, with every kind of command. They must add up as they did.

use std::collections::HashSet;
use std::mem::discriminant;
use std::path::{Path, PathBuf};

use apogeemq_protocol::format::LATEST_LEVEL;
use apogeemq_protocol::remoting::standard::TRACE_TOPIC;
use apogeemq_protocol::wire;
use apogeemq_store::fs::OsFileSystem;
use prost::Message;

use super::bindings::{bind, direct, unbind};
use super::*;
use crate::catalog::command::UserUpdate;
use crate::consensus::committed_catalog;
use crate::log::{Base, Contents, Entry, LogFile, Record, read_folder};

fn folder(level: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/data/level-{level}/commands"))
}

fn contents(level: u32) -> Contents {
    let copy = tempfile::tempdir().unwrap();
    std::fs::copy(folder(level).join("catalog.raft"), copy.path().join("catalog.raft")).unwrap();
    read_folder(&OsFileSystem, copy.path()).unwrap().unwrap()
}

#[test]
fn each_log_adds_up_to_the_catalog_that_it_did() {
    for level in 1..=LATEST_LEVEL {
        let catalog = committed_catalog(&contents(level)).unwrap();
        let image = std::fs::read(folder(level).join("image")).unwrap();
        assert_eq!(Catalog::from_image(&image).as_ref(), Some(&catalog));
        assert_eq!(catalog.shares("t"), [("a", 4), ("b", 4)]);
        assert!(catalog.groups["g"].paused && catalog.topic("gone").is_none());
        assert_eq!(Vec::from_iter(catalog.users().map(|user| &user.name)), ["shop"]);
        assert_eq!(catalog.nameserver_ids(), [1, 2]);
    }
}

#[test]
fn the_latest_log_has_every_kind_of_command() {
    let log = contents(LATEST_LEVEL);
    let logged = log.split_at_commit().0.iter().flat_map(|it| Command::from_entry(&it.data).action);
    let logged: HashSet<_> = logged.map(|action| discriminant(&action)).collect();
    // Each field number, as a zero and as an empty message.
    let known = (2..1024).flat_map(|number| [number << 3, number << 3 | 2]).flat_map(|key| {
        let mut field = Vec::new();
        prost::encoding::encode_varint(key, &mut field);
        field.push(0);
        Command::from_entry(&field).action
    });
    let known = Vec::from_iter(known);
    let missing = Vec::from_iter(known.iter().filter(|it| !logged.contains(&discriminant(it))));
    assert!(missing.is_empty() && known.len() == logged.len(), "{missing:?}");
}

/// A catalog, and the log that leads to it.
struct History(Catalog, Vec<Entry>);

impl History {
    #[track_caller]
    fn add(&mut self, action: Action) {
        // A release cannot go past its own level.
        let is_idle = matches!(action, Action::Upgrade(_));
        let command = command(action);
        assert_eq!(self.0.run(&command).unwrap().is_empty(), is_idle, "{command:?}");
        let index = self.1.len() as u64 + 1;
        let context = [1, 1, index].map(u64::to_le_bytes).concat().into();
        let data = command.encode_to_vec().into();
        self.1.push(Entry { index, term: 1, context, data, ..Entry::default() });
    }

    fn add_servers(&mut self) {
        let (cluster_id, format_level) = (CLUSTER_ID, LATEST_LEVEL);
        self.add(Action::Found(Found { cluster_id, format_level, ..Found::default() }));
        self.add(Action::MoveNameserver(wire::Nameserver { id: 1, address: "moved:1".into() }));
        let address = Some("ns:2".into());
        self.add(Action::ChangeMembers(MemberChange { id: 2, address, members: vec![1] }));
        let level = wire::ServerLevel { set: String::new(), id: 2, level: LATEST_LEVEL + 1 };
        self.add(Action::NoteLevel(level));
        self.add(Action::Upgrade(LATEST_LEVEL));

        let mut master = broker("a");
        master.settings.as_mut().unwrap().auto_failover = true;
        let slave = Register { broker_id: 1, address: "a:2".into(), ..master.clone() };
        for request in [master.clone(), slave.clone(), broker("b"), broker("c"), broker("d")] {
            self.add(register(request, None));
        }
        let decide = |by: &Register, motion| {
            Action::Decide(Petition { process: by.into(), motion: Some(motion) })
        };
        let (revision, in_sync) = (self.0.sets["a"].view.revision, vec![0, 1]);
        let joins = wire::ChangeInSync { revision, in_sync, vouched: vec![1] };
        self.add(decide(&master, Motion::ChangeInSync(joins)));
        let resign = wire::Resign { revision: revision + 1, successor: 1, leaving: false };
        self.add(decide(&master, Motion::Resign(resign)));
        self.add(register(Register { broker_id: 1, address: "c:2".into(), ..broker("c") }, None));
        self.add(judge(&broker("c"), false));
        let forced = wire::ElectMaster { set: "c".into(), broker_id: 1, force: true };
        self.add(Action::ElectMaster(forced));
        self.add(remove("c"));
        self.add(Action::DrainSet(wire::DrainSet {
            set: "d".into(),
            drain: wire::Drain::All.into(),
        }));
        self.add(judge(&broker("d"), false));
        self.add(give_up("d"));
        let (set, default_queues) = ("b".into(), Some(2));
        self.add(Action::UpdateSet(wire::UpdateSet { set, default_queues, ..Default::default() }));
    }

    fn add_topics(&mut self) {
        self.add(create("t", 2, &["a"]));
        self.add(grow("t", 4, &["b"], false));
        let (name, ttl_ms) = ("t".into(), Some(60_000));
        self.add(Action::UpdateTopic(wire::UpdateTopic { name, ttl_ms, ..Default::default() }));
        self.add(Action::UseTopic("gone".into()));
        self.add(Action::DeleteTopic("gone".into()));
        self.add(Action::UseTopicUpTo(wire::UseTopic { name: "stock".into(), max_queues: 1 }));
        self.add(Action::UseStandardTopic(TRACE_TOPIC.into()));
        let (topic, set) = (String::from("stock"), String::from("a"));
        let share =
            wire::PutShare { topic: topic.clone(), set: set.clone(), queues: 3, stock_terms: None };
        self.add(Action::PutShare(share));
        self.add(Action::WithdrawShare(wire::WithdrawShare { topic, set }));
    }

    fn add_groups(&mut self) {
        self.add(subscribe("g", "t", Start::Last));
        let filter = Some(wire::Filter { tags: "paid".into(), selector: String::new() });
        let (group, topic) = ("g".into(), "t".into());
        self.add(Action::SetFilter(wire::SetFilter { group, topic, filter, rolling: false }));
        self.add(Action::PauseGroup(wire::PauseGroup { name: "g".into(), paused: true }));
        self.add(Action::WithdrawGroup(wire::WithdrawGroup { group: "g".into(), set: "a".into() }));
        self.add(bind("bound", &[direct("x"), direct("y")]));
        self.add(unbind("bound", &[direct("x")]));
        let (name, auto_delete) = ("bound".into(), Some(true));
        self.add(Action::UpdateGroup(wire::UpdateGroup {
            name,
            auto_delete,
            ..Default::default()
        }));
        let (id, epoch) = (self.0.groups["bound"].id, self.0.sets["b"].view.epoch);
        let usage = wire::Usage { id, name: "bound".into(), vacant_at: Some(0), epoch };
        self.add(Action::NoteUsage(UsageReport { process: (&broker("b")).into(), usage }));
        self.add(Action::CreateUnnamedGroup(wire::CreateUnnamedGroup { token: 7, settings: None }));
        self.add(create_group("idle"));
        self.add(Action::DeleteGroup("idle".into()));
    }

    fn add_users(&mut self) {
        for name in ["shop", "gone"] {
            let (name, sealed_secret) = (name.into(), b"sealed".into());
            self.add(Action::CreateUser(wire::User { name, sealed_secret, ..Default::default() }));
        }
        let (name, connections) = ("shop".into(), Some(9));
        let request = wire::UpdateUser { name, connections, ..Default::default() };
        self.add(Action::UpdateUser(UserUpdate { request, sealed_secret: None, replaces: None }));
        self.add(Action::DeleteUser("gone".into()));
    }
}

#[test]
#[ignore = "writes the folder of a new format level; see tests/data/README.md"]
fn record() {
    let (dir, empty) = (folder(LATEST_LEVEL), Catalog::new([(1, "ns:1".into())].into()));
    assert!(!dir.exists(), "a released folder never changes");
    let (cluster, image) = ("DefaultCluster".into(), empty.to_image().into());
    let base = Base { cluster, nameserver_id: 1, voters: vec![1], image, ..Base::default() };
    let mut history = History(empty, Vec::new());
    history.add_servers();
    history.add_topics();
    history.add_groups();
    history.add_users();

    let History(catalog, entries) = history;
    let (mut file, _) = LogFile::open(Arc::new(OsFileSystem), &dir, base).unwrap();
    let commit = entries.len() as u64;
    file.write(&Record { base: None, entries, term: 1, vote: 1, commit }).unwrap();
    std::fs::write(dir.join("image"), catalog.to_image()).unwrap();
    std::fs::remove_file(dir.join("lock")).unwrap();
}
