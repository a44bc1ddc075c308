//! A member's consumer on one broker set, opened again whenever it is lost.

use std::sync::{Arc, Weak};

use apogeemq_protocol::wire::{self, request};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::intake::Intake;
use super::lease::{Lease, Tenure};
use super::member::{Member, Terms};
use super::settler::Settler;
use crate::backoff::Backoff;
use crate::cluster::{Route, Share};
use crate::link::Session;
use crate::{Error, RefusalCode, Sharing, Start};

/// Keeps `member` attached to a set until it is closed. Returns whether its acks were confirmed.
pub(super) async fn maintain(
    member: &Arc<Member>,
    share: Share,
    route: Arc<Route>,
) -> Result<(), Error> {
    let (core, link) = (&member.core, share.link.clone());
    let settler = Arc::new(Settler::new(share, route.clone(), member));
    member.settlers.lock().push(settler.clone());
    let mut backoff = Backoff::new(&core.context);
    let (mut open, mut leftovers) = (None, Vec::new());
    let stay_attached = async {
        loop {
            // Acks go first, or the master would deliver finished work again.
            link.connected().await;
            settler.flush().await;
            let session = link.connected().await;
            let earlier = std::mem::take(&mut leftovers);
            let attachment = open.insert(Attachment::new(member, &settler, session, earlier));
            let since = Instant::now();
            let error = match attachment.serve(&route).await {
                Ok(setback) => setback,
                Err(error) => return member.fail(error),
            };
            tracing::debug!(topic = &*route.topic, "attaching a consumer again: {error}");
            attachment.take_back();
            leftovers = attachment.intake.leftovers();
            // On a connection that lives on, this frees the messages whose acks were lost. A
            // broadcasting member might lose its position by it, and leaves that to the next open.
            if member.terms.sharing == Sharing::Clustering {
                _ = attachment.close(core.context.deadline()).await;
            }
            open = None;
            backoff.succeeded_for(since.elapsed());
            link.pause(backoff.pause_after(&error)).await;
        }
    };
    member.close.run_until_cancelled(stay_attached).await;

    let deadline = core.context.deadline();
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
    intake: Arc<Intake>,
    /// Why the broker has ended it.
    ended: watch::Receiver<Option<Error>>,
}

impl<'a> Attachment<'a> {
    fn new(
        member: &'a Arc<Member>,
        settler: &'a Arc<Settler>,
        session: Session,
        earlier: Vec<Weak<Lease>>,
    ) -> Self {
        let consumer_id = member.core.new_consumer_id();
        let tenure = Tenure::new(settler.clone(), member.inbox.clone());
        let intake = Intake::new(member.clone(), tenure, earlier);
        let ((end, ended), for_sink) = (watch::channel(None), intake.clone());
        let sink = move |push| {
            if let Err(error) = for_sink.take(push) {
                // At once, so that nothing more is begun while this task waits for its turn.
                for_sink.tenure.end();
                end.send_replace(Some(error));
            }
        };
        settler.share.link.add_sink(consumer_id, Arc::new(sink));
        Self { member, settler, session, consumer_id, intake, ended }
    }

    /// Opens the consumer, and returns why it is no longer of use: as an error if another would not be.
    async fn serve(&mut self, route: &Route) -> Result<Error, Error> {
        let judge = |error: Error| {
            let passes = error.is_transient() || error.refusal_code() == Some(RefusalCode::Reset);
            if passes { Ok(error) } else { Err(error) }
        };
        let Share { set, link, .. } = &self.settler.share;
        let (session, deadline) = (Some(self.session), link.context.deadline());
        let open = request::Kind::OpenConsumer(self.opening(route));
        if let Err(error) = link.call::<wire::Done>(session, route.version, open, deadline).await {
            return judge(error);
        }
        self.member.progress.send_if_modified(|progress| progress.attached.insert(set.clone()));

        let mut failure = self.settler.failure.subscribe();
        let mut overtaken = self.settler.overtaken.subscribe();
        let is_ours =
            |lost: &Option<(u64, _)>| lost.as_ref().is_some_and(|l| l.0 == self.consumer_id);
        let error = tokio::select! {
            biased;
            Ok(ended) = self.ended.wait_for(Option::is_some) => ended.clone(),
            Ok(failure) = failure.wait_for(is_ours) => failure.clone().map(|(_, error)| error),
            Ok(_) = overtaken.wait_for(|id| *id == self.consumer_id) => {
                Some(Error::Refused { code: RefusalCode::Reset, reason: "the group was reset".into() })
            }
            () = link.ended(self.session) => None,
        };
        let error = error.unwrap_or_else(|| link.lost("the consumer ended with it"));
        // Nobody else has a name that was made up, so what displaced it is an open of its own, read
        // late from an abandoned connection. Any other conflict is met again at the next open.
        if error.refusal_code() == Some(RefusalCode::Conflict) && !self.member.terms.is_named {
            return Ok(error);
        }
        judge(error)
    }

    fn opening(&self, route: &Route) -> wire::OpenConsumer {
        let Terms { group_id, filter_version, name, is_named, start, messages, bytes, .. } =
            &self.member.terms;
        // All that a set has is new to the member, if it joined the topic after the member did.
        let was_there = self.member.route.shares.iter().any(|s| s.set == self.settler.share.set);
        wire::OpenConsumer {
            consumer_id: self.consumer_id,
            group_id: *group_id,
            topic_id: route.topic_id,
            max_messages: *messages,
            max_bytes: *bytes,
            filter_version: *filter_version,
            member: name.clone(),
            durable: *is_named,
            start_at_end: *start == Start::Last && was_there,
            temporary: None,
        }
    }

    /// Stops handing out this attachment's messages.
    fn take_back(&self) {
        self.intake.tenure.end();
        self.settler.share.link.remove_sink(self.consumer_id);
        self.member.inbox.forget(&self.settler.share.set);
    }

    async fn close(&self, deadline: Instant) -> Result<wire::Done, Error> {
        let close = wire::CloseConsumer { consumer_id: self.consumer_id };
        let link = &self.settler.share.link;
        link.call(Some(self.session), 0, request::Kind::CloseConsumer(close), deadline).await
    }
}
