//! Requests that a caller awaits.

use std::time::Duration;

use apogeemq_protocol::wire::{self, request, response};
use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::{Job, Link, Outgoing, Reply, Session};
use crate::Error;
use crate::backoff::Backoff;

/// As good as no deadline.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// The answer that a kind of request expects.
pub(crate) trait FromReply: Sized {
    fn from_reply(reply: Reply) -> Result<Self, Error>;
}

fn unexpected(wanted: &str) -> Error {
    Error::Protocol(format!("the answer is not the expected {wanted}"))
}

macro_rules! answers {
    ($($kind:ident),*) => {$(
        impl FromReply for wire::$kind {
            fn from_reply(reply: Reply) -> Result<Self, Error> {
                match reply.kind {
                    response::Kind::$kind(answer) => Ok(answer),
                    _ => Err(unexpected(stringify!($kind))),
                }
            }
        }
    )*};
}

answers!(
    Decided, Done, Sent, Settled, Counted, Queues, Offsets, Lag, Route, Topics, Subscribed, Groups,
    Cluster, Trace, Health, Users, Holdings
);
answers!(CatalogImage);
answers!(GroupTopics);

impl FromReply for wire::Inventory {
    fn from_reply(reply: Reply) -> Result<Self, Error> {
        match reply.kind {
            response::Kind::Inventory(inventory) => Ok(*inventory),
            _ => Err(unexpected("Inventory")),
        }
    }
}

macro_rules! answers_with_attachments {
    ($($kind:ident),*) => {$(
        impl FromReply for (wire::$kind, Bytes) {
            fn from_reply(reply: Reply) -> Result<Self, Error> {
                match reply.kind {
                    response::Kind::$kind(answer) => Ok((answer, reply.attachment)),
                    _ => Err(unexpected(stringify!($kind))),
                }
            }
        }
    )*};
}

answers_with_attachments!(Messages, Transactions, BackupPoint, Shipment, Pinned);

struct Call {
    request: Option<Outgoing>,
    caller: oneshot::Sender<Result<Reply, Error>>,
    outlives_caller: bool,
}

impl Job for Call {
    fn start(&mut self) -> Option<Outgoing> {
        self.request.take().filter(|_| self.outlives_caller || !self.caller.is_closed())
    }

    fn finish(self: Box<Self>, result: Result<Reply, Error>) {
        _ = self.caller.send(result);
    }
}

impl Link {
    /// Makes a request once: on `session` if one is given, or else as soon as there is a connection.
    pub async fn call<T: FromReply>(
        &self,
        session: Option<Session>,
        catalog_version: u64,
        kind: request::Kind,
        deadline: Instant,
    ) -> Result<T, Error> {
        self.call_with(session, catalog_version, (kind, Vec::new()), deadline).await
    }

    /// Like [`Self::call`], for a request with an attachment.
    pub async fn call_with<T: FromReply>(
        &self,
        session: Option<Session>,
        catalog_version: u64,
        (kind, attachment): (request::Kind, Vec<Bytes>),
        deadline: Instant,
    ) -> Result<T, Error> {
        let (caller, answer) = oneshot::channel();
        let request = Some(Outgoing { kind, catalog_version, attachment, deadline });
        self.submit(Box::new(Call { request, caller, outlives_caller: false }), session, deadline)?;
        T::from_reply(answer.await.unwrap_or(Err(Error::Closed))?)
    }

    /// Has the server give up something that it keeps for `session`. The caller waits until
    /// `deadline` at most, but the request leaves however late: the connection may live on.
    pub async fn release(
        &self,
        session: Session,
        kind: request::Kind,
        deadline: Instant,
    ) -> Result<wire::Done, Error> {
        let ((caller, answer), never) = (oneshot::channel(), Instant::now() + A_YEAR);
        let request =
            Some(Outgoing { kind, catalog_version: 0, attachment: Vec::new(), deadline: never });
        self.submit(
            Box::new(Call { request, caller, outlives_caller: true }),
            Some(session),
            never,
        )?;
        let answer = timeout_at(deadline, answer).await;
        let answer = answer.map_err(|_| self.context.timed_out(self.obstacle()))?;
        wire::Done::from_reply(answer.unwrap_or(Err(Error::Closed))?)
    }

    /// Makes a request once, and does not wait for a server that is plainly down.
    pub async fn call_if_up<T: FromReply>(
        &self,
        catalog_version: u64,
        kind: request::Kind,
        deadline: Instant,
    ) -> Result<T, Error> {
        let reachable = timeout_at(deadline, self.reachable()).await;
        reachable.map_err(|_| self.context.timed_out(self.obstacle()))??;
        let session = self.state.lock().session.ok_or_else(|| self.lost("it ended at once"))?;
        self.call(Some(session), catalog_version, kind, deadline).await
    }

    /// Makes a request that is harmless to repeat, until it is answered or the deadline passes.
    pub async fn ask<T: FromReply>(
        &self,
        catalog_version: u64,
        kind: request::Kind,
        deadline: Instant,
    ) -> Result<T, Error> {
        self.ask_noting(catalog_version, kind, deadline, |_| ()).await
    }

    /// Like [`Self::ask`], and shows `note` each failure after which it tries again.
    pub async fn ask_noting<T: FromReply>(
        &self,
        catalog_version: u64,
        kind: request::Kind,
        deadline: Instant,
        note: impl FnMut(&Error),
    ) -> Result<T, Error> {
        self.ask_with(catalog_version, (kind, Vec::new()), deadline, note).await
    }

    /// Like [`Self::ask_noting`], for a request with an attachment.
    pub async fn ask_with<T: FromReply>(
        &self,
        catalog_version: u64,
        request: (request::Kind, Vec<Bytes>),
        deadline: Instant,
        mut note: impl FnMut(&Error),
    ) -> Result<T, Error> {
        let mut backoff = Backoff::new(&self.context);
        let mut last_refusal = None;
        loop {
            let error = match self.call_with(None, catalog_version, request.clone(), deadline).await
            {
                // An earlier refusal says more than a last attempt that was cut short.
                Err(timeout @ Error::Timeout { .. }) => {
                    return Err(last_refusal.map_or(timeout, |why| self.context.timed_out(why)));
                }
                Err(error) if error.is_transient() => error,
                result => return result,
            };
            note(&error);
            let left = deadline.saturating_duration_since(Instant::now());
            self.pause(backoff.pause_after(&error).min(left)).await;
            if Instant::now() >= deadline {
                return Err(self.context.timed_out(error));
            }
            last_refusal = error.refusal_code().map(|_| error);
        }
    }
}
