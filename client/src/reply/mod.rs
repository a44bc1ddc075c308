//! Request and reply.
//!
//! A request is an ordinary message that names an address and a correlation id. The address is the
//! client's own, and is open on its connection to each set of the request's topic. A responder
//! hands its reply to the master of the set that stored the request, which pushes it there.

mod error;
mod mailbox;
mod outlets;

use apogeemq_protocol::batch::{Batch, RunBuilder};
use apogeemq_protocol::replies::{CORRELATION_ID, REPLY_TO, REPLY_TO_CLIENT};
use apogeemq_protocol::wire::{self, request};

pub use self::error::{ReplyError, RequestError};
pub(crate) use self::mailbox::Mailbox;
pub(crate) use self::outlets::Outlets;
use crate::producer::{Parcel, first_id};
use crate::{Client, Compression, Error, Message, Producer, RefusalCode, StoredMessage};

/// Where the sender of a message wants its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReplyTo<'a> {
    /// A client that is waiting in [`Producer::request`](crate::Producer::request), or in the
    /// `request` of a RocketMQ client. The reply is relayed, and not stored.
    Requester(&'a str),
    /// A topic, in which the reply is stored like any message.
    Topic(&'a str),
}

impl Message {
    /// Sets the id that a reply will repeat, in the property `CORRELATION_ID`.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        self.property(CORRELATION_ID, id)
    }

    /// Asks that [`Client::reply`] store the reply in `topic`, in the property `REPLY_TO`.
    pub fn reply_to(self, topic: impl Into<String>) -> Self {
        self.property(REPLY_TO, topic)
    }
}

impl StoredMessage {
    /// The id that ties a request and its reply together.
    pub fn correlation_id(&self) -> Option<&str> {
        self.property(CORRELATION_ID)
    }

    /// Where its sender wants a reply, if it wants one.
    pub fn reply_to(&self) -> Option<ReplyTo<'_>> {
        let requester = self.property(REPLY_TO_CLIENT).map(ReplyTo::Requester);
        requester.or_else(|| self.property(REPLY_TO).map(ReplyTo::Topic))
    }
}

impl Client {
    /// Sends `reply` where `request` [asks for it](StoredMessage::reply_to), with the request's
    /// correlation id, or else with its message id as that. It does not ack the request.
    ///
    /// `Ok` means that the reply is stored in a topic, or is on its way to a client that is
    /// connected. That client drops it if it has stopped waiting.
    ///
    /// ```no_run
    /// # use apogeemq_client::{Client, Message, ReplyError};
    /// # async fn run(client: Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut requests = client.consumer("pricing").topic("quotes").subscribe().await?;
    /// while let Some(request) = requests.try_next().await? {
    ///     match client.reply(&request, Message::text("4.20")).await {
    ///         Ok(()) | Err(ReplyError::RequesterGone) => request.ack().await?,
    ///         Err(error) => request.because(error).retry().await?,
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn reply(&self, request: &StoredMessage, reply: Message) -> Result<(), ReplyError> {
        let id = request.correlation_id().map_or_else(|| request.id().to_string(), String::from);
        let reply = reply.correlation_id(id);
        match request.reply_to().ok_or(ReplyError::NotARequest)? {
            ReplyTo::Topic(topic) => {
                let outlet = self.core.outlets.get(&self.core, topic);
                let pipeline = outlet.as_ref().map(|it| it.pipeline.clone()).map_err(Error::clone);
                Ok(Producer::new(self.clone(), pipeline).send(reply).await.map(drop)?)
            }
            ReplyTo::Requester(address) => {
                self.relay(request, address, reply).await.map_err(|error| {
                    match error.refusal_code() {
                        Some(RefusalCode::RequesterGone) => ReplyError::RequesterGone,
                        _ => ReplyError::NotRelayed(error),
                    }
                })
            }
        }
    }

    async fn relay(&self, request: &StoredMessage, to: &str, reply: Message) -> Result<(), Error> {
        let (context, routes) = (&self.core.context, &self.core.routes);
        if reply.delay.is_some() {
            return Err(Error::invalid("a reply to a waiting client cannot have a delay"));
        }
        // No header may grow with what a sender has put into a property.
        if to.len() > apogeemq_protocol::limits::MAX_MEMBER_BYTES {
            return Err(Error::invalid("the request's reply address is too long to be one"));
        }
        let deadline = context.deadline();
        let route = routes.cached_or_fetched(request.topic(), false, deadline).await?;
        let link = routes.masters.link(request.broker()).ok_or_else(|| {
            Error::invalid(format!(
                "the request's set {:?} is not in this cluster",
                request.broker()
            ))
        })?;
        let parcel = Parcel::new(self.core.tracing.stamp(reply), Compression::None);
        parcel.check(Some(&route.limits))?;
        let mut run = RunBuilder::default();
        parcel.push_onto(&mut run, first_id(context), context.wall_time());
        let attachment = Batch::encode(run.finish().iter());
        let kind = request::Kind::SendReply(wire::SendReply { address: to.into() });
        // A repeat does no harm, since a requester takes only the first.
        let version = routes.nameservers.version();
        link.ask_with::<wire::Done>(version, (kind, attachment), deadline, |_| ()).await.map(drop)
    }
}
