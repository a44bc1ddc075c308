//! Which broker answers a request, and what its client hears of a failure.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use apogeemq_node::Caller;
use apogeemq_protocol::remoting::code::{request, response, version};
use apogeemq_protocol::remoting::{Command, Failure, Language};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::connection::Connection;

/// How long a request waits for its set to have a master. Clients give most of them 3 s.
const MASTER_WAIT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(super) type Answer = Result<Command, Failure>;

impl Connection<'_> {
    pub async fn respond(
        &self,
        caller: Result<Arc<Caller>, Failure>,
        request: &Command,
    ) -> Option<Command> {
        let answer = match caller {
            Ok(caller) => self.answer(&caller, request).await,
            Err(failure) => Err(failure),
        };
        self.response(request, answer)
    }

    pub async fn respond_to_sends(
        &self,
        caller: &Arc<Caller>,
        requests: &[Command],
    ) -> Vec<Command> {
        let (mut responses, mut elsewhere) = (Vec::with_capacity(requests.len()), Vec::new());
        if self.gateway.leads() {
            for (request, answer) in requests.iter().zip(self.store(caller, requests).await) {
                match answer {
                    Err(failure) if failure.code == response::NOT_MASTER => elsewhere.push(request),
                    answer => responses.extend(self.response(request, answer)),
                }
            }
        } else {
            elsewhere.extend(requests);
        }
        if !elsewhere.is_empty() {
            let relayed = elsewhere.into_iter().map(|it| self.respond(Ok(caller.clone()), it));
            responses.extend(join_all(relayed).await.into_iter().flatten());
        }
        responses
    }

    async fn answer(&self, caller: &Arc<Caller>, request: &Command) -> Answer {
        use request::*;
        match request.code {
            HEARTBEAT => self.heartbeat(caller, request).boxed().await,
            UNREGISTER => self.unregister(request).boxed().await,
            CHECK_FILTER => super::heartbeats::check_filter(request),
            // Go's client would wait out its 30 s for a pull that is lost with the connection.
            PULL | LITE_PULL => {
                let answer =
                    self.closing.run_until_cancelled(self.answer_at_master(caller, request));
                let closing = || {
                    Err(Failure::new(response::SERVICE_NOT_AVAILABLE, "the connection is closing"))
                };
                answer.await.unwrap_or_else(closing)
            }
            code if super::admin::is_for_any_broker(code) => self.administer(caller, request).await,
            _ => self.answer_at_master(caller, request).await,
        }
    }

    async fn answer_at_master(&self, caller: &Arc<Caller>, first: &Command) -> Answer {
        use request::*;
        let (mut outlook, began) = (self.gateway.entrance.core.outlook.clone(), Instant::now());
        let (is_pull, mut repeated) = (matches!(first.code, PULL | LITE_PULL), None);
        let is_reading = matches!(
            first.code,
            PULL | LITE_PULL | QUERY_OFFSET | LIST_MEMBERS | QUERY_MESSAGE | VIEW_MESSAGE
        );
        loop {
            let request = repeated.as_ref().unwrap_or(first);
            let (leads, master) = {
                let now = outlook.borrow_and_update();
                let master = now.view.master.filter(|id| !now.leads && *id != now.me.id);
                (now.leads, master.and_then(|id| now.view.member(id)).map(|it| it.address.clone()))
            };
            let answer = match master {
                Some(master) if !self.is_relayed.load(Ordering::Relaxed) => {
                    self.relay_to(master, request).await
                }
                None if leads || is_reading => self.answer_here(caller, request).await,
                _ => {
                    Err(Failure::new(response::NOT_MASTER, "the set has no master for the moment"))
                }
            };
            let is_misplaced = answer.as_ref().is_err_and(|it| it.code == response::NOT_MASTER);
            if !is_misplaced || self.gateway.stop.is_cancelled() {
                return answer;
            }
            // A held pull may meet the change long after it came.
            let has_changed = is_pull && outlook.has_changed().unwrap_or(false);
            if began.elapsed() >= MASTER_WAIT && !has_changed {
                return answer;
            }
            let _ = timeout(RETRY_PAUSE, outlook.changed()).await;
            repeated = is_pull.then(|| super::pulls::repeat(first, began.elapsed()));
        }
    }

    fn answer_here<'a>(
        &'a self,
        caller: &'a Arc<Caller>,
        request: &'a Command,
    ) -> BoxFuture<'a, Answer> {
        use request::*;
        match request.code {
            SEND | SEND_SHORT | SEND_BATCH => self.send(caller, request).boxed(),
            PULL | LITE_PULL => self.pull(caller, request).boxed(),
            QUERY_OFFSET => self.query_offset(caller, request).boxed(),
            COMMIT_OFFSET => self.commit_offset(caller, request).boxed(),
            MIN_OFFSET | MAX_OFFSET => self.bound(caller, request).boxed(),
            OFFSET_BY_TIME => self.offset_by_time(caller, request).boxed(),
            EARLIEST_STORE_TIME => self.earliest_time(caller, request).boxed(),
            LOCK_QUEUES | UNLOCK_QUEUES => self.lock(caller, request).boxed(),
            LIST_MEMBERS => self.list_members(caller, request).boxed(),
            SEND_BACK => self.send_back(caller, request).boxed(),
            END_TRANSACTION => self.end_transaction(caller, request).boxed(),
            QUERY_MESSAGE => self.query(caller, request).boxed(),
            VIEW_MESSAGE => self.view(caller, request).boxed(),
            RECALL => self.recall(caller, request).boxed(),
            REPLY | REPLY_SHORT => self.pass_reply(caller, request).boxed(),
            _ => self.administer(caller, request),
        }
    }

    fn response(&self, request: &Command, answer: Answer) -> Option<Command> {
        let answer = answer.and_then(|mut response| {
            let body = std::mem::take(&mut response.body);
            Ok(response.with_body(self.gateway.responses.cover_bytes(body)?))
        });
        let response = answer.map_err(|mut failure| {
            debug!(peer = %self.client.address(), code = request.code, "a request failed: {:?}", failure.remark);
            if !self.is_relayed.load(Ordering::Relaxed) {
                if is_worse_than_silence(request, &failure) {
                    return None;
                }
                if failure.code == response::NOT_MASTER {
                    failure.code = response::SERVICE_NOT_AVAILABLE;
                }
            }
            Some(Command::from(failure))
        });
        let response = response.map_or_else(|error| error, Some).filter(|_| !request.is_one_way());
        response.map(|response| response.answering(request))
    }
}

/// Whether the client would take this error for an answer, and skip messages. It takes a time-out
/// for the failure that it is.
fn is_worse_than_silence(request: &Command, failure: &Failure) -> bool {
    let is_go = request.language == Language::GO;
    match (request.code, failure.code) {
        // Go's client goes on as if the message had been sent back.
        (request::SEND_BACK, _) => is_go,
        (request::QUERY_OFFSET, response::QUERY_NOT_FOUND) => false,
        // Older clients go on as if the group had no position, from the queue's end.
        (request::QUERY_OFFSET, _) if request.version < version::V5_0_0 => true,
        // These will not pass by themselves, so the client had better say them.
        (_, response::NO_PERMISSION | response::INVALID_PARAMETER) => false,
        (request::QUERY_OFFSET, _) => true,
        // Go's client goes on as if the group were empty.
        (request::LIST_MEMBERS, _) => is_go,
        _ => false,
    }
}
