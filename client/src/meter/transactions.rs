//! How transactions are decided and checked.

use apogeemq_protocol::wire;

use super::instruments::{Counter, Labels};
use super::{IS_ON, Metric};
use crate::{CheckAnswer, Decision};

const DECISIONS: Metric =
    Metric("apogeemq_client_decisions_total", "Commits and rollbacks, by what came of them");
const CHECKS: Metric =
    Metric("apogeemq_client_checks_total", "Calls of checkers, by their answers");

pub(crate) struct DecisionMeter {
    /// For commits and for rollbacks: those that were confirmed, refused and unconfirmed.
    counters: [[Counter; 3]; 2],
}

impl DecisionMeter {
    pub fn new(topic: &str) -> Self {
        let labels = Labels::new(&[("topic", topic)]);
        let counters = ["commit", "rollback"].map(|decision| {
            ["confirmed", "refused", "unconfirmed"].map(|result| {
                labels.with("decision", decision).with("result", result).counter(DECISIONS)
            })
        });
        Self { counters }
    }

    /// Counts a request with that many equal decisions, which may have got no answer.
    pub fn count(&self, decision: Decision, decisions: u64, answer: Option<&wire::Decided>) {
        if !IS_ON {
            return;
        }
        let [confirmed, refused, unconfirmed] =
            &self.counters[usize::from(decision == Decision::RollBack)];
        let Some(wire::Decided { contradicted, forgotten, lost }) = answer else {
            return unconfirmed.increment(decisions);
        };
        let ranges = contradicted.iter().chain(forgotten).chain(lost);
        let lengths = ranges.map(|range| range.end.saturating_sub(range.start));
        let refusals = lengths.fold(0, u64::saturating_add).min(decisions);
        refused.increment(refusals);
        confirmed.increment(decisions - refusals);
    }
}

pub(crate) struct CheckMeter {
    commit: Counter,
    rollback: Counter,
    unknown: Counter,
    failed: Counter,
}

impl CheckMeter {
    pub fn new(producer_group: &str) -> Self {
        let labels = Labels::new(&[("producer_group", producer_group)]);
        let [commit, rollback, unknown, failed] = ["commit", "rollback", "unknown", "failed"]
            .map(|result| labels.with("result", result).counter(CHECKS));
        Self { commit, rollback, unknown, failed }
    }

    pub fn count(&self, answer: Option<CheckAnswer>) {
        let counter = match answer {
            Some(CheckAnswer::Commit) => &self.commit,
            Some(CheckAnswer::RollBack) => &self.rollback,
            Some(CheckAnswer::Unknown) => &self.unknown,
            None => &self.failed,
        };
        counter.increment(1);
    }
}
