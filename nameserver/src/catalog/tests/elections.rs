//! Sets of several brokers.

use apogeemq_protocol::wire::Standing::{Cut, Suspect, Whole};
use apogeemq_protocol::wire::{ChangeInSync, ElectMaster, ReplicationMode, Resign, Standing};

use super::*;

/// The set "a". Each step checks that the revision rises exactly when the set changes, and that a
/// snapshot keeps all that the set remembers.
#[derive(Clone)]
struct Set {
    catalog: Catalog,
    /// The last registration of each broker.
    runs: BTreeMap<u32, Register>,
    auto_failover: bool,
}

impl Set {
    fn empty(auto_failover: bool) -> Self {
        Self { catalog: with_sets(&[]), runs: BTreeMap::new(), auto_failover }
    }

    /// Brokers 0 to 2, in sync, under broker 0 in epoch 1.
    fn of_three(auto_failover: bool) -> Self {
        let mut set = Self::empty(auto_failover);
        (0..3).for_each(|id| drop(set.start(id, Whole, (0, 0))));
        assert_eq!(set.must(set.in_sync(0, &[0, 1, 2], &[])), "1: *0 1 2");
        set
    }

    fn view(&self) -> &BrokerSet {
        &self.catalog.sets["a"].view
    }

    /// Runs `action`, and gives the epoch and the brokers: `*` marks the master, `-` one that is
    /// not in sync, `?` a suspect one and `x` a dead one.
    #[track_caller]
    fn must(&mut self, action: Action) -> String {
        let before = self.catalog.sets.get("a").map(|set| set.view.clone()).unwrap_or_default();
        self.catalog.must(action);
        assert_eq!(self.view().revision, before.revision + 1);
        assert_eq!(Catalog::from_image(&self.catalog.to_image()).as_ref(), Some(&self.catalog));
        let brokers = self.view().brokers.iter().map(|broker| {
            assert_eq!(broker.incarnation, self.runs[&broker.id].incarnation);
            let mark = |holds, mark| if holds { mark } else { "" };
            let master = mark(self.view().master == Some(broker.id), "*");
            let (out, suspect) = (mark(!broker.in_sync, "-"), mark(broker.suspect, "?"));
            format!(" {master}{out}{}{suspect}{}", broker.id, mark(!broker.alive, "x"))
        });
        format!("{}:{}", self.view().epoch, brokers.collect::<String>())
    }

    /// The next start of broker `id`.
    fn next_run(&self, id: u32) -> Register {
        let mut first = Register { broker_id: id, address: format!("a{id}:1"), ..broker("a") };
        first.settings.as_mut().unwrap().auto_failover = self.auto_failover;
        let last = self.runs.get(&id).cloned().unwrap_or(first);
        Register { incarnation: last.incarnation + 1, standing: Whole.into(), ..last }
    }

    fn registration(&self, run: Register) -> Action {
        let known = self.catalog.brokers().find(|(broker, _)| broker.id == run.broker_id);
        register(run, known.map(|(broker, _)| broker.incarnation))
    }

    #[track_caller]
    fn register(&mut self, run: Register) -> String {
        self.runs.insert(run.broker_id, run.clone());
        self.must(self.registration(run))
    }

    #[track_caller]
    fn start(&mut self, id: u32, standing: Standing, (log_epoch, log_end): (u64, u64)) -> String {
        self.register(Register {
            standing: standing.into(),
            log_epoch,
            log_end,
            ..self.next_run(id)
        })
    }

    #[track_caller]
    fn kill(&mut self, id: u32) -> String {
        self.must(judge(&self.runs[&id], false))
    }

    #[track_caller]
    fn revive(&mut self, id: u32) -> String {
        self.must(judge(&self.runs[&id], true))
    }

    fn petition(&self, id: u32, motion: Motion) -> Action {
        Action::Decide(Petition { process: (&self.runs[&id]).into(), motion: Some(motion) })
    }

    fn in_sync(&self, id: u32, in_sync: &[u32], vouched: &[u32]) -> Action {
        let (revision, in_sync, vouched) = (self.view().revision, in_sync.into(), vouched.into());
        self.petition(id, Motion::ChangeInSync(ChangeInSync { revision, in_sync, vouched }))
    }

    fn resign(&self, id: u32, successor: u32, leaving: bool) -> Action {
        let revision = self.view().revision;
        self.petition(id, Motion::Resign(Resign { revision, successor, leaving }))
    }
}

fn elect(broker_id: u32, force: bool) -> Action {
    Action::ElectMaster(ElectMaster { set: "a".into(), broker_id, force })
}

fn forget(broker_id: u32) -> Action {
    Action::RemoveBroker(RemoveBroker { set: "a".into(), broker_id, force: true })
}

#[test]
fn slaves_may_come_first_but_only_broker_0_founds_the_set() {
    let mut set = Set::empty(true);
    assert_eq!(set.register(Register { settings: None, ..set.next_run(2) }), "0: -2");
    assert_eq!(set.start(1, Whole, (0, 0)), "0: -1 -2");
    assert_eq!(set.view().settings, None);
    set.catalog.refuses(create("t", 1, &[]), RefusalCode::Unavailable, "as broker 0");
    set.catalog.refuses(elect(1, true), RefusalCode::Conflict, "until its broker 0");
    assert_eq!(set.start(0, Whole, (0, 0)), "1: *0 -1 -2");
    set.catalog.must(create("t", 1, &[]));
}

#[test]
fn a_founder_with_a_shorter_log_leaves_the_election_to_an_operator() {
    let mut set = Set::empty(true);
    set.start(1, Whole, (7, 10));
    assert_eq!(set.clone().start(0, Whole, (7, 10)), "8: *0 -1");
    assert_eq!(set.start(0, Whole, (6, 99)), "0: -0 -1");
    assert_eq!(set.start(0, Whole, (7, 10)), "0: -0 -1");
    assert_eq!(set.must(elect(1, true)), "8: -0 *1");
}

#[test]
fn the_settings_are_those_of_broker_0_at_its_last_registration_even_once_it_is_removed() {
    let mut set = Set::of_three(true);
    let synchronous = |mut run: Register| {
        run.settings.as_mut().unwrap().set_replication(ReplicationMode::Sync);
        run
    };
    let mode = |set: &Set| set.view().settings.as_ref().unwrap().replication();
    set.register(synchronous(set.next_run(1)));
    assert_eq!(set.kill(0), "2: 0x *1 2");
    assert_eq!(mode(&set), ReplicationMode::Async);
    assert_eq!(set.register(synchronous(set.next_run(0))), "2: 0 *1 2");
    set.kill(0);
    assert_eq!(set.must(forget(0)), "2: *1 2");
    assert_eq!(mode(&set), ReplicationMode::Sync);
    assert_eq!(set.start(0, Whole, (2, 50)), "2: -0 *1 2");
}

#[test]
fn a_slave_that_dies_or_restarts_causes_no_election_and_keeps_what_its_standing_allows() {
    let mut set = Set::of_three(true);
    assert_eq!(set.kill(1), "1: *0 1x 2");
    assert_eq!(set.start(1, Whole, (1, 5)), "1: *0 1 2");
    assert_eq!(set.start(1, Suspect, (1, 5)), "1: *0 1? 2");
    assert_eq!(set.start(1, Whole, (1, 5)), "1: *0 1? 2");
    assert_eq!(set.start(2, Cut, (1, 5)), "1: *0 1? -2?");
    assert_eq!(set.must(set.in_sync(0, &[0, 1, 2], &[2])), "1: *0 1? 2");
    assert_eq!(set.must(set.in_sync(0, &[0, 1, 2], &[1])), "1: *0 1 2");
}

#[test]
fn a_log_that_was_cut_stays_in_sync_only_if_its_set_has_no_other_broker() {
    let mut set = Set::empty(true);
    set.start(0, Whole, (0, 0));
    assert_eq!(set.start(0, Cut, (1, 5)), "2: *0?");
    set.start(1, Whole, (0, 0));
    assert_eq!(set.start(0, Cut, (1, 5)), "2: -0? -1");
}

#[test]
fn another_data_folder_is_not_in_sync_and_never_replaces_the_only_copy() {
    let mut set = Set::of_three(true);
    let wiped = |set: &Set, id| Register { store_id: 8, ..set.next_run(id) };
    assert_eq!(set.register(wiped(&set, 0)), "2: -0 *1 2");
    assert_eq!(set.register(wiped(&set, 2)), "2: -0 *1 -2");
    set.kill(1);
    let last = set.registration(wiped(&set, 1));
    set.catalog.refuses(last, RefusalCode::Conflict, "no other broker is in sync");
}

#[test]
fn a_master_that_restarts_ends_its_epoch_and_leads_again_only_if_it_is_whole() {
    let mut set = Set::of_three(true);
    assert_eq!(set.must(set.resign(0, 2, false)), "2: 0 1 *2");
    let late = set.in_sync(2, &[2], &[]);
    assert_eq!(set.start(2, Whole, (2, 9)), "3: 0 1 *2");
    set.catalog.ignores(late);
    assert_eq!(set.clone().start(2, Cut, (2, 9)), "4: *0 1 -2?");
    assert_eq!(set.start(2, Suspect, (3, 9)), "4: *0 1 2?");
}

#[test]
fn a_dead_master_is_followed_by_the_lowest_live_id_in_sync_and_is_not_put_back() {
    let mut set = Set::of_three(true);
    assert_eq!(set.kill(0), "2: 0x *1 2");
    assert_eq!(set.revive(0), "2: 0 *1 2");
    assert_eq!(set.must(set.in_sync(1, &[1, 2], &[])), "2: -0 *1 2");
    assert_eq!(set.kill(2), "2: -0 *1 2x");
    assert_eq!(set.kill(1), "2: -0 1x 2x");
    assert_eq!(set.clone().revive(1), "3: -0 *1 2x");
    assert_eq!(set.revive(2), "3: -0 1x *2");
}

#[test]
fn a_new_epoch_is_above_every_log_that_has_registered() {
    let mut set = Set::of_three(true);
    assert_eq!(set.start(3, Whole, (40, 1)), "1: *0 1 2 -3");
    set.kill(3);
    set.must(forget(3));
    assert_eq!(set.kill(0), "41: 0x *1 2");
}

#[test]
fn a_suspect_broker_waits_for_a_dead_one_that_is_not_until_that_is_removed() {
    let mut set = Set::of_three(true);
    set.kill(2);
    set.start(1, Suspect, (1, 8));
    assert_eq!(set.start(0, Suspect, (1, 7)), "1: 0? 1? 2x");
    assert_eq!(set.clone().revive(2), "2: 0? 1? *2");
    set.catalog.must(create("t", 1, &[]));
    let unforced = RemoveBroker { set: "a".into(), broker_id: 2, force: false };
    set.catalog.refuses(Action::RemoveBroker(unforced), RefusalCode::Conflict, "--force");
    assert_eq!(set.must(forget(2)), "2: 0? *1?");
}

#[test]
fn when_all_are_suspect_the_longest_log_wins_once_all_are_alive() {
    let mut set = Set::of_three(true);
    [2, 1, 0].into_iter().for_each(|id| drop(set.kill(id)));
    set.start(0, Suspect, (1, 90));
    set.start(1, Suspect, (2, 20));
    set.kill(0);
    assert_eq!(set.start(2, Suspect, (2, 30)), "1: 0?x 1? 2?");
    assert_eq!(set.revive(0), "3: 0? 1? *2?");

    // Broker 2 has written since it registered, and has lost none of that.
    set.start(1, Suspect, (3, 40));
    assert_eq!(set.kill(2), "3: 0? 1? 2?x");
    assert_eq!(set.revive(2), "4: 0? 1? *2?");
}

#[test]
fn fixed_roles_elect_broker_0_alone_and_an_operator_any_sound_one() {
    let mut set = Set::of_three(false);
    assert_eq!(set.kill(0), "1: 0x 1 2");
    assert_eq!(set.start(0, Suspect, (1, 5)), "2: *0? 1 2");
    assert_eq!(set.must(set.in_sync(0, &[0, 1, 2], &[0])), "2: *0 1 2");
    assert_eq!(set.start(0, Cut, (1, 5)), "2: -0? 1 2");
    assert_eq!(set.must(elect(2, false)), "3: -0? 1 *2");
}

#[test]
fn a_motion_counts_only_from_the_holder_of_the_epoch_at_the_current_revision() {
    let mut set = Set::of_three(true);
    set.catalog.ignores(set.in_sync(1, &[1], &[]));
    set.catalog.ignores(set.resign(1, 2, false));
    let unchanged = set.in_sync(0, &[0, 1, 2], &[]);
    assert_eq!(set.must(unchanged.clone()), "1: *0 1 2");
    set.catalog.ignores(unchanged);

    set.kill(2);
    set.start(1, Suspect, (1, 5));
    assert_eq!(set.kill(0), "1: 0x 1? 2x");
    assert_eq!(set.must(set.in_sync(0, &[0, 1], &[])), "1: 0x 1? -2x");
    assert_eq!(set.must(set.in_sync(0, &[0, 1], &[1])), "2: 0x *1 -2x");
    set.catalog.ignores(set.in_sync(0, &[0], &[]));
}

#[test]
fn a_malformed_motion_is_refused() {
    let set = Set::of_three(true);
    for (action, words) in [
        (set.in_sync(0, &[0, 7], &[]), "has no broker 7"),
        (set.in_sync(0, &[1, 2], &[]), "lacks broker 0"),
        (set.in_sync(0, &[0, 1], &[2]), "lacks broker 2"),
        (set.resign(0, 0, false), "no slave 0"),
        (set.resign(0, 7, false), "no slave 7"),
    ] {
        set.catalog.refuses(action, RefusalCode::Invalid, words);
    }
}

#[test]
fn resigning_to_an_unfit_successor_raises_the_revision_and_nothing_else() {
    let mut set = Set::of_three(true);
    assert_eq!(set.clone().must(set.resign(0, 1, true)), "2: -0 *1 2");
    set.kill(1);
    set.start(2, Suspect, (1, 5));
    set.start(3, Whole, (1, 5));
    for successor in 1..=3 {
        assert_eq!(set.must(set.resign(0, successor, true)), "1: *0 1x 2? -3");
    }
}

#[test]
fn with_fixed_roles_an_operator_needs_no_force_for_the_longest_log_after_a_power_cut() {
    let (mut set, conflict) = (Set::of_three(false), RefusalCode::Conflict);
    set.start(0, Cut, (1, 3));
    set.start(1, Suspect, (1, 5));
    assert_eq!(set.start(2, Suspect, (1, 6)), "1: -0? 1? 2?");
    set.catalog.refuses(elect(1, false), conflict, "is suspect");
    assert_eq!(set.must(elect(2, false)), "2: -0? 1? *2?");
}

#[test]
fn an_operator_elects_a_doubtful_broker_only_by_force() {
    let (mut set, conflict) = (Set::of_three(true), RefusalCode::Conflict);
    set.catalog.refuses(elect(1, true), conflict, "`apogee broker switch`");
    set.start(1, Suspect, (1, 5));
    set.start(2, Cut, (1, 5));
    assert_eq!(set.kill(0), "1: 0x 1? -2?");
    set.catalog.refuses(elect(0, true), conflict, "is not alive");
    set.catalog.refuses(elect(7, true), conflict, "has no broker 7");
    for (id, why) in [(1, "is suspect"), (2, "is not in sync")] {
        set.catalog.refuses(elect(id, false), conflict, why);
        set.catalog.refuses(elect(id, false), conflict, "--force is needed");
    }
    assert_eq!(set.must(elect(2, true)), "2: -0x -1? *2");
    assert_eq!(set.revive(0), "2: -0 -1? *2");
}

#[test]
fn removing_may_leave_nobody_in_sync_and_a_new_broker_0_does_not_found_the_set_again() {
    let mut set = Set::of_three(true);
    set.must(set.in_sync(0, &[0], &[]));
    set.catalog.refuses(forget(1), RefusalCode::Conflict, "is alive");
    set.kill(0);
    assert_eq!(set.must(forget(0)), "1: -1 -2");
    assert_eq!(set.start(0, Whole, (0, 0)), "1: -0 -1 -2");
}
