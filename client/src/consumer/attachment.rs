//! A member's consumer on one broker set, opened again whenever it is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use apogeemq_protocol::wire::{self, request, response};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::delivery::Lease;
use super::inbox::Leased;
use super::member::Member;
use super::settler::{Holder, Settler};
use crate::Error;
use crate::backoff::Backoff;
use crate::cluster::{Route, Share};
use crate::link::{Reply, Session};
use crate::stored::Arrivals;

/// Keeps `member` attached to a set until it is closed. Returns whether its acks were confirmed.
pub(super) async fn maintain(
    member: &Arc<Member>,
    share: Share,
    route: Arc<Route>,
) -> Result<(), Error> {
    let (core, link) = (&member.core, share.link.clone());
    let settler =
        Arc::new(Settler::new(share, route.clone(), member.group_id, core.consuming.clone()));
    let mut backoff = Backoff::new(&core.context);
    let mut open = None;
    let stay_attached = async {
        loop {
            // Acks go first, or the master would deliver finished work again.
            link.connected().await;
            settler.flush().await;
            let session = link.connected().await;
            let attachment = open.insert(Attachment::new(member, &settler, session));
            let since = Instant::now();
            let error = attachment.serve(&route).await;
            if !error.is_transient() {
                return member.fail(error);
            }
            tracing::debug!(topic = &*route.topic, "attaching a consumer again: {error}");
            attachment.take_back();
            // On a connection that lives on, this frees the messages whose acks were lost.
            _ = attachment.close(core.context.deadline()).await;
            open = None;
            backoff.succeeded_for(since.elapsed());
            link.pause(backoff.pause_after(&error)).await;
        }
    };
    member.close.run_until_cancelled(stay_attached).await;

    let deadline = core.context.deadline();
    // Held messages are reported here, which has to happen before the flush.
    member.inbox.end(None);
    open.iter().for_each(|attachment| attachment.take_back());
    let flushed = timeout_at(deadline, settler.flush()).await;
    if let Some(attachment) = open {
        // If this fails, the messages go back when the connection ends, and no ack is lost.
        if let Err(error) = attachment.close(deadline).await {
            tracing::debug!(topic = &*route.topic, "a consumer was not closed cleanly: {error}");
        }
    }
    flushed.map_err(|_| core.context.timed_out(link.obstacle()))?;
    settler.failure.send_replace(None).map_or(Ok(()), |(_, error)| Err(error))
}

/// One OpenConsumer on one connection.
struct Attachment<'a> {
    member: &'a Arc<Member>,
    settler: &'a Arc<Settler>,
    session: Session,
    /// New for each attachment, so that what is left of an earlier one cannot be taken for its.
    consumer_id: u64,
    is_live: Arc<AtomicBool>,
    /// Why the broker has ended it.
    ended: watch::Receiver<Option<Error>>,
}

impl<'a> Attachment<'a> {
    fn new(member: &'a Arc<Member>, settler: &'a Arc<Settler>, session: Session) -> Self {
        let (consumer_id, is_live) =
            (member.core.new_consumer_id(), Arc::new(AtomicBool::new(true)));
        let (end, ended) = watch::channel(None);
        let intake =
            Intake { member: member.clone(), settler: settler.clone(), is_live: is_live.clone() };
        let sink = move |push| {
            if let Err(error) = intake.take(push) {
                end.send_replace(Some(error));
            }
        };
        settler.share.link.add_sink(consumer_id, Arc::new(sink));
        Self { member, settler, session, consumer_id, is_live, ended }
    }

    /// Opens the consumer, and returns why it is no longer of use.
    async fn serve(&mut self, route: &Route) -> Error {
        let Share { set, link, .. } = &self.settler.share;
        let open = request::Kind::OpenConsumer(wire::OpenConsumer {
            consumer_id: self.consumer_id,
            group_id: self.member.group_id,
            topic_id: route.topic_id,
            max_messages: self.member.terms.messages,
            max_bytes: self.member.terms.bytes,
            filter_version: self.member.terms.filter_version,
            ..Default::default()
        });
        let (session, deadline) = (Some(self.session), link.context.deadline());
        if let Err(error) = link.call::<wire::Done>(session, route.version, open, deadline).await {
            return error;
        }
        self.member.progress.send_if_modified(|progress| progress.attached.insert(set.clone()));

        let mut failure = self.settler.failure.subscribe();
        let is_ours =
            |lost: &Option<(u64, _)>| lost.as_ref().is_some_and(|l| l.0 == self.consumer_id);
        let error = tokio::select! {
            biased;
            Ok(ended) = self.ended.wait_for(Option::is_some) => ended.clone(),
            Ok(failure) = failure.wait_for(is_ours) => failure.clone().map(|(_, error)| error),
            () = link.ended(self.session) => None,
        };
        error.unwrap_or_else(|| link.lost("the consumer ended with it"))
    }

    /// Stops handing out this attachment's messages.
    fn take_back(&self) {
        self.is_live.store(false, Relaxed);
        self.settler.share.link.remove_sink(self.consumer_id);
        self.member.inbox.purge();
    }

    async fn close(&self, deadline: Instant) -> Result<wire::Done, Error> {
        let close = wire::CloseConsumer { consumer_id: self.consumer_id };
        let link = &self.settler.share.link;
        link.call(Some(self.session), 0, request::Kind::CloseConsumer(close), deadline).await
    }
}

/// Takes an attachment's pushes, on the link's task.
struct Intake {
    member: Arc<Member>,
    settler: Arc<Settler>,
    is_live: Arc<AtomicBool>,
}

impl Intake {
    /// An error ends the attachment.
    fn take(&self, push: Reply) -> Result<(), Error> {
        let Share { set, link, .. } = &self.settler.share;
        match push.kind {
            response::Kind::Delivery(wire::Delivery { consumer_id, epoch, spans, .. }) => {
                let runs = Arrivals::parse(&self.member.route.topic, set, &spans, push.attachment)?;
                let lease = Arc::new(Lease {
                    settler: self.settler.clone(),
                    holder: Holder { consumer_id, epoch },
                    is_live: self.is_live.clone(),
                });
                let leased = |messages| Leased { lease: lease.clone(), messages };
                self.member.inbox.push(runs.into_iter().map(leased));
                Ok(())
            }
            response::Kind::ConsumerEnded(ended) => {
                Err(Error::refused(&link.server, &ended.cause.unwrap_or_default()))
            }
            _ => Ok(()),
        }
    }
}
