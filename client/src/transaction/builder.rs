//! The settings of a transactional producer, and the task that lives as long as it does.

use std::sync::Arc;
use std::time::Duration;

use apogeemq_protocol::limits::MAX_CREDIT_MESSAGES;
use apogeemq_protocol::names::NameKind;
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::checker::Checker;
use super::{Check, CheckAnswer, TransactionalProducer, offer};
use crate::cluster::RouteWatch;
use crate::context::OnDrop;
use crate::meter::CheckMeter;
use crate::outcome::Outcome;
use crate::{Client, Error, HandlerError};

/// The settings of a [`TransactionalProducer`], from [`Client::transactional_producer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TransactionalProducerBuilder {
    client: Client,
    group: String,
    topic: String,
    concurrent_checks: u32,
    check_timeout: Duration,
}

impl TransactionalProducerBuilder {
    pub(crate) fn new(client: Client, group: String, topic: String) -> Self {
        let check_timeout = client.core.context.timeout;
        Self { client, group, topic, concurrent_checks: 16, check_timeout }
    }

    /// How many calls of the checker may run at once, from 1 to 65,536. The default is 16.
    pub fn concurrent_checks(self, concurrent_checks: u32) -> Self {
        Self { concurrent_checks, ..self }
    }

    /// After how long a call of the checker is dropped. The default is the client's time-out.
    pub fn check_timeout(self, check_timeout: Duration) -> Self {
        Self { check_timeout, ..self }
    }

    /// Creates the topic if need be and the cluster allows that, and from then on has `checker` answer
    /// for the group's undecided transactions, whichever process began them.
    ///
    /// An error, a panic or a time-out counts as [`CheckAnswer::Unknown`]. A checker that holds a
    /// handle of the client keeps it alive until [`Client::shutdown`].
    pub async fn build<F>(
        self,
        checker: impl Fn(Check) -> F + Send + Sync + 'static,
    ) -> Result<TransactionalProducer, Error>
    where
        F: Future<Output = Result<CheckAnswer, HandlerError>> + Send + 'static,
    {
        let Self { client, group, topic, concurrent_checks, check_timeout } = self;
        let core = &client.core;
        NameKind::Group.check(&group)?;
        NameKind::Topic.check(&topic)?;
        if !(1..=MAX_CREDIT_MESSAGES).contains(&concurrent_checks) {
            return Err(Error::invalid(format!(
                "concurrent_checks is {concurrent_checks} but must be from 1 to {MAX_CREDIT_MESSAGES}"
            )));
        }
        if check_timeout.is_zero() {
            return Err(Error::invalid("the check time-out is zero"));
        }
        if !core.routes.knows(&topic) {
            core.routes.fetch(&topic, true, core.context.deadline()).await?;
        }
        if core.closing.is_cancelled() {
            return Err(Error::Closed);
        }
        let checker = Arc::new(Checker {
            core: core.clone(),
            meter: CheckMeter::new(&group),
            group: group.into(),
            function: Box::new(move |check| checker(check).boxed()),
            timeout: check_timeout,
            credit: concurrent_checks,
            slots: Semaphore::new(concurrent_checks as usize),
            close: core.closing.child_token(),
            work: TaskTracker::new(),
        });
        let ended = spawn(checker.clone(), core.routes.watch(&topic));
        Ok(TransactionalProducer::new(client, &topic, checker, ended))
    }
}

/// Offers checks until the checker is closed, and then waits for the work that is under way.
fn spawn(checker: Arc<Checker>, route: RouteWatch) -> Arc<Outcome<Result<(), Error>>> {
    let (core, ended) = (checker.core.clone(), Outcome::new());
    let (for_task, for_stop) = (ended.clone(), ended.clone());
    let stop = OnDrop(move || for_stop.set(Err(Error::Closed)));
    core.context.spawn(core.consuming.track_future(async move {
        let (_stop, core) = (stop, &checker.core);
        offer::follow_route(&checker, route).await;
        checker.work.close();
        let result = timeout(core.context.timeout, checker.work.wait()).await.map_err(|_| {
            core.context.timed_out("a transaction or a check is still open, and is left undecided")
        });
        if let Err(error) = &result {
            core.report_to_shutdown(error);
        }
        for_task.set(result);
    }));
    ended
}
