//! Kept messages that the cluster has refused for good.

use tokio::sync::oneshot;

use super::Outbox;
use super::desk::Input;
use super::letter::Letter;
use crate::{Error, Message, MessageId, compression};

/// A kept message that the cluster has refused. It stays on disk until it is retried or discarded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SetAside {
    /// The topic that it was sent to.
    pub topic: String,
    /// The id that it was given.
    pub message_id: MessageId,
    /// The message as it was sent.
    pub message: Message,
    /// Why it was refused.
    pub cause: String,
    /// Whether an earlier attempt may have stored it, so that a retry may make a duplicate.
    pub may_be_stored: bool,
    number: u64,
}

impl SetAside {
    fn of(letter: Letter) -> Result<Self, Error> {
        let (entry, body) = letter.batch.runs()[0].first();
        let body = match entry.compressed() {
            Ok(Some(declared)) => compression::unpack(declared, body)
                .map_err(|error| Error::invalid(format!("a kept body is unreadable: {error}")))?,
            _ => body.to_vec(),
        };
        let mut message = Message::copy_of(&entry, body.into());
        message.delay = letter.label.delay();
        let refusal = letter.label.refusal.unwrap_or_default();
        Ok(Self {
            topic: letter.label.topic,
            message_id: entry.id(),
            message,
            cause: refusal.cause,
            may_be_stored: refusal.may_be_stored,
            number: letter.label.number,
        })
    }
}

impl Outbox {
    /// The oldest of the messages that are set aside, up to `most`.
    pub async fn set_aside(&self, most: usize) -> Result<Vec<SetAside>, Error> {
        self.ask(|list| Input::List(most, list)).await?.into_iter().map(SetAside::of).collect()
    }

    /// Has those of `messages` that are still set aside delivered after all, and counts them. They
    /// must have been listed by this outbox since it was opened.
    pub async fn retry(&self, messages: &[SetAside]) -> Result<u64, Error> {
        self.resolve(Some(messages), true).await
    }

    /// Like [`Self::retry`], for all that are set aside.
    pub async fn retry_all(&self) -> Result<u64, Error> {
        self.resolve(None, true).await
    }

    /// Like [`Self::retry`], but deletes them.
    pub async fn discard(&self, messages: &[SetAside]) -> Result<u64, Error> {
        self.resolve(Some(messages), false).await
    }

    /// Deletes all the messages that are set aside, and counts them.
    pub async fn discard_all(&self) -> Result<u64, Error> {
        self.resolve(None, false).await
    }

    async fn resolve(&self, messages: Option<&[SetAside]>, retries: bool) -> Result<u64, Error> {
        let numbers = messages.map(|messages| messages.iter().map(|it| it.number).collect());
        self.ask(|count| Input::Resolve { numbers, retries, count }).await
    }

    async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Result<T, Error> {
        let (sender, answer) = oneshot::channel();
        _ = self.0.inputs.send(input(sender));
        match answer.await {
            Ok(answer) => Ok(answer),
            Err(_) => Err(self.end().await.into()),
        }
    }
}
