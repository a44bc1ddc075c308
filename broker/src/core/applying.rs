//! Taking up records as they become committed.

use std::time::Duration;

use apogeemq_protocol::{GroupId, TopicId};
use apogeemq_store::{Draft, Record};

use super::{Core, Now, Role, Status};
use crate::BrokerError;
use crate::state::stored::change::Kind;
use crate::state::{Applied, Numbering};

const MARK_DELAY: Duration = Duration::from_millis(100);

impl Core {
    /// Applies the records that have become committed, and answers those who waited for them.
    pub(super) fn commit(&mut self, now: Now) -> Result<(), BrokerError> {
        let (limit, has_readers) = match &self.role {
            Role::Master(master) => (master.commit_limit(&self.journal), true),
            Role::Slave(slave) => (slave.commit_limit(), !self.cursors.is_empty()),
            Role::Elected { completing } => (completing.unwrap_or_default(), false),
        };
        while let Some(record) = self.journal.pop_committed(limit) {
            if record.sequence() >= self.state.tip.next {
                self.apply(now, &record)?;
            } else if record.tip().next >= self.state.tip.next && record.tip() != self.state.tip {
                return Err(BrokerError::Inconsistent(format!(
                    "record {} is not the one that the snapshot was made after",
                    record.sequence()
                )));
            }
            if has_readers {
                self.cache.insert(&record, now.instant);
            }
        }
        self.logged_catalog.on_committed(self.journal.committed());
        let is_short = self.view.is_short_with(self.view.in_sync().count());
        self.waiters.answer(
            &self.journal,
            if is_short { Status::SlaveNotAvailable } else { Status::Ok },
            &mut self.outbox,
        );
        Ok(())
    }

    fn apply(&mut self, now: Now, record: &Record) -> Result<(), BrokerError> {
        let mut numbering = None;
        let Applied { changes, reached } =
            self.state.apply(record).map_err(BrokerError::Inconsistent)?;
        self.leases.on_routed(&reached);
        self.waiters.on_applied(&self.state, record);
        for change in changes {
            match change {
                Kind::Catalog(_) | Kind::Expiry(_) | Kind::BeginEpoch(_) => {
                    self.leases.follow(&self.state, &mut self.outbox, &mut self.stirred);
                    self.checks.on_catalog(&self.state);
                    self.commits.on_catalog(&self.state);
                    if self.usage.is_touched_by(&change) {
                        self.review_usage(now);
                    }
                    self.stirred.extend(self.cursors.topics());
                }
                Kind::Numbering(stored) => numbering = Numbering::from_stored(&stored),
                Kind::Release(release) => {
                    self.leaving.on_committed(&release);
                    self.checks.on_release(&release);
                    self.leases.on_release(&self.state, &release);
                }
                Kind::Review(review) => self.on_review(&review),
                Kind::Temporary(change) => {
                    self.leases.on_temporary(&self.state, &change, &mut self.outbox)
                }
                Kind::Purge(purge) => self.on_purge(now, &purge),
                Kind::Reset(reset) => self.leases.end_reset(
                    now.instant,
                    TopicId(reset.topic_id),
                    GroupId(reset.group_id),
                ),
                Kind::Ownership(change) => {
                    self.leases.on_ownership(&change);
                    self.stirred.insert(TopicId(change.topic_id));
                }
                Kind::Settlement(_) => self.stirred.extend(self.cursors.take_held_up()),
                Kind::TimerFloor(_) | Kind::Membership(_) => {}
            }
        }
        self.timers.iter_mut().for_each(|timers| timers.on_committed(record));
        self.admission.on_committed(record, numbering);
        for placement in record.placements() {
            self.stirred.insert(placement.queue.topic);
        }
        self.stored.add_record(record);
        self.meters.on_committed(now, record);
        Ok(())
    }

    /// Logs an empty record after a burst, because only a later record's commit mark tells a replica
    /// that restarts which records are committed.
    pub(super) fn mark_commit(&mut self, now: Now) {
        let is_quiet = self.unmarked_since.is_some_and(|since| now.instant >= since + MARK_DELAY)
            && self.journal.committed() == self.journal.end();
        if is_quiet
            && self.view.members.len() > 1
            && self.serving_master().is_some_and(|master| !master.is_handing_over())
        {
            self.write(now, Draft::default(), None);
            self.unmarked_since = None;
        }
    }
}
