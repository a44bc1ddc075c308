//! A member's consumer of one topic on one broker set, opened again whenever it is lost.

use std::future::pending;
use std::sync::{Arc, Weak};

use apogeemq_protocol::wire::{self, request};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::intake::Intake;
use super::lease::{Lease, Tenure};
use super::member::{Member, Terms};
use super::settler::Settler;
use super::subscription::{Grounds, Subscription};
use super::temporary::Bindings;
use crate::backoff::Backoff;
use crate::cluster::{Route, Share};
use crate::context::OnDrop;
use crate::link::Session;
use crate::{Error, Event, RefusalCode, Sharing, Start};

/// Keeps `member` attached to a set until it is closed. Returns whether its acks were confirmed.
pub(super) async fn maintain(
    member: &Arc<Member>,
    subscription: &Arc<Subscription>,
    share: Share,
    route: Arc<Route>,
) -> Result<(), Error> {
    let (core, link) = (&member.core, share.link.clone());
    let settler = Arc::new(Settler::new(share, route.clone(), member, subscription.clone()));
    member.settlers.lock().push(settler.clone());
    let _listed = OnDrop(|| member.settlers.lock().retain(|other| !Arc::ptr_eq(other, &settler)));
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
                Err(error) => return member.lose(subscription, error),
            };
            tracing::debug!(topic = &*route.topic, "attaching a consumer again: {error}");
            attachment.take_back();
            leftovers = attachment.intake.leftovers();
            // On a connection that lives on, this frees the messages whose acks were lost. A
            // broadcasting member might lose its position by it, and leaves that to the next open.
            if !matches!(
                subscription.grounds,
                Grounds::Group { sharing: Sharing::Broadcasting, .. }
            ) {
                _ = attachment.close(core.context.deadline(), true).await;
            }
            open = None;
            backoff.succeeded_for(since.elapsed());
            link.pause(backoff.pause_after(&error)).await;
        }
    };
    subscription.close.run_until_cancelled(stay_attached).await;

    let deadline = core.context.deadline();
    open.iter().for_each(|attachment| attachment.take_back());
    let flushed = timeout_at(deadline, settler.flush()).await;
    if let Some(attachment) = open {
        // If this fails, the messages go back a little later, and no ack is lost.
        if let Err(error) = attachment.close(deadline, false).await {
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
    async fn serve(&self, route: &Route) -> Result<Error, Error> {
        let judge = |error: Error| if passes(&error) { Ok(error) } else { Err(error) };
        let Share { set, link, .. } = &self.settler.share;
        let (session, deadline) = (Some(self.session), link.context.deadline());
        let temporary = self.settler.subscription.temporary();
        let bindings = temporary.map(|it| it.bindings.borrow().clone()).unwrap_or_default();
        let open = request::Kind::OpenConsumer(self.opening(route, &bindings));
        let opened = link.call::<wire::Done>(session, route.version, open, deadline).await;
        self.settler.subscription.note_answer(set, opened.as_ref().err());
        if let Err(error) = opened {
            return judge(error);
        }
        let was_attached = self.note_attached(&bindings);
        let mut first_shares = self.settler.subscription.route.shares.iter();
        if temporary.is_some()
            && (was_attached || !first_shares.any(|share| share.set == *set && share.has_master))
        {
            let (member, topic) = (self.member.terms.name.clone(), route.topic.clone());
            _ = link.context.events.send(Event::Interrupted { member, topic, broker: set.clone() });
        }

        let mut failure = self.settler.failure.subscribe();
        let mut overtaken = self.settler.overtaken.subscribe();
        let mut ended = self.ended.clone();
        let is_ours =
            |lost: &Option<(u64, _)>| lost.as_ref().is_some_and(|l| l.0 == self.consumer_id);
        let error = tokio::select! {
            biased;
            Ok(ended) = ended.wait_for(Option::is_some) => ended.clone(),
            Ok(failure) = failure.wait_for(is_ours) => failure.clone().map(|(_, error)| error),
            Ok(_) = overtaken.wait_for(|id| *id == self.consumer_id) => {
                Some(Error::Refused { code: RefusalCode::Reset, reason: "the group was reset".into() })
            }
            () = link.ended(self.session) => None,
            error = self.follow(bindings) => Some(error),
        };
        judge(error.unwrap_or_else(|| link.lost("the consumer ended with it")))
    }

    /// Tells the broker of each change of a temporary consumer's bindings, until one is left in doubt.
    async fn follow(&self, mut stated: Bindings) -> Error {
        let Some(temporary) = self.settler.subscription.temporary() else { return pending().await };
        let (link, mut changes) = (&self.settler.share.link, temporary.bindings.subscribe());
        loop {
            let changed = changes.wait_for(|wanted| wanted.version > stated.version);
            let wanted = changed.await.expect("the subscription has the sender").clone();
            if wanted.list != stated.list {
                let (consumer_id, bindings) = (self.consumer_id, wanted.list.clone());
                let rebind = request::Kind::Rebind(wire::Rebind { consumer_id, bindings });
                let (session, deadline) = (Some(self.session), link.context.deadline());
                match link.call::<wire::Done>(session, 0, rebind, deadline).await {
                    Ok(_) => {}
                    Err(error) if passes(&error) => return error,
                    Err(error) => {
                        temporary.undo(wanted.version, &stated, error);
                        stated.version = wanted.version;
                        continue;
                    }
                }
            }
            stated = wanted;
            self.note_attached(&stated);
        }
    }

    /// Returns whether the set had attached the member before.
    fn note_attached(&self, bindings: &Bindings) -> bool {
        let (set, mut before) = (self.settler.share.set.clone(), None);
        let attached = &self.settler.subscription.attached;
        attached.send_modify(|sets| before = sets.insert(set, bindings.version));
        before.is_some()
    }

    fn opening(&self, route: &Route, bindings: &Bindings) -> wire::OpenConsumer {
        let Terms { name, is_named, messages, bytes, .. } = &self.member.terms;
        let Subscription { route: first, grounds, .. } = &*self.settler.subscription;
        let common = wire::OpenConsumer {
            consumer_id: self.consumer_id,
            topic_id: route.topic_id,
            max_messages: *messages,
            max_bytes: *bytes,
            member: name.to_string(),
            durable: *is_named,
            joined_us: self.member.joined_us,
            ..Default::default()
        };
        match grounds {
            Grounds::Temporary(temporary) => {
                wire::OpenConsumer { temporary: Some(temporary.to_wire(bindings)), ..common }
            }
            &Grounds::Group { id: group_id, filter_version, start, .. } => {
                // All that a set has is new to the member, if it joined the topic after the member did.
                let was_there = first.shares.iter().any(|s| s.set == self.settler.share.set);
                let start_at_end = start == Start::Last && was_there;
                wire::OpenConsumer { group_id, filter_version, start_at_end, ..common }
            }
        }
    }

    /// Stops handing out this attachment's messages.
    fn take_back(&self) {
        self.intake.tenure.end();
        self.settler.share.link.remove_sink(self.consumer_id);
        self.member.inbox.forget(self.consumer_id);
    }

    async fn close(&self, deadline: Instant, returning: bool) -> Result<wire::Done, Error> {
        let close = wire::CloseConsumer { consumer_id: self.consumer_id, returning };
        let link = &self.settler.share.link;
        link.release(self.session, request::Kind::CloseConsumer(close), deadline).await
    }
}

/// Whether another attachment may fare better.
fn passes(error: &Error) -> bool {
    error.is_transient() || error.refusal_code() == Some(RefusalCode::Reset)
}
