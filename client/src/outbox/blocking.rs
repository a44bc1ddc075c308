//! An outbox for programs without `async`.

use std::path::PathBuf;
use std::time::Duration;

use super::{Accepted, Backlog, OutboxBuilder, SetAside};
use crate::blocking::Client;
use crate::{Error, Message, SendError};

/// A blocking [`Outbox`](crate::outbox::Outbox). Sends from several threads share batches and syncs.
#[derive(Clone, Debug)]
pub struct Outbox {
    outbox: super::Outbox,
    client: Client,
}

impl Client {
    /// Opens an outbox in `folder`, with the settings that `configure` chooses.
    pub fn outbox(
        &self,
        folder: impl Into<PathBuf>,
        configure: impl FnOnce(OutboxBuilder) -> OutboxBuilder,
    ) -> Result<Outbox, Error> {
        let outbox = self.wait(configure(self.inner().outbox(folder)).open())?;
        Ok(Outbox { outbox, client: self.clone() })
    }
}

impl Outbox {
    /// Sends a message, and waits until it is stored or kept.
    pub fn send(&self, topic: &str, message: Message) -> Result<Accepted, SendError> {
        self.client.wait(self.outbox.producer(topic).send(message))
    }

    /// What it holds now.
    pub fn backlog(&self) -> Backlog {
        self.outbox.backlog()
    }

    /// Whether every kept message is delivered or set aside within `timeout`.
    pub fn drained_within(&self, timeout: Duration) -> Result<bool, Error> {
        let drained = async { tokio::time::timeout(timeout, self.outbox.drained()).await };
        self.client.wait(drained).map_or(Ok(false), |drained| drained.map(|()| true))
    }

    /// Like [`Outbox::set_aside`](super::Outbox::set_aside).
    pub fn set_aside(&self, most: usize) -> Result<Vec<SetAside>, Error> {
        self.client.wait(self.outbox.set_aside(most))
    }

    /// Like [`Outbox::retry`](super::Outbox::retry).
    pub fn retry(&self, messages: &[SetAside]) -> Result<u64, Error> {
        self.client.wait(self.outbox.retry(messages))
    }

    /// Like [`Outbox::discard`](super::Outbox::discard).
    pub fn discard(&self, messages: &[SetAside]) -> Result<u64, Error> {
        self.client.wait(self.outbox.discard(messages))
    }

    /// Like [`Outbox::close`](super::Outbox::close).
    pub fn close(&self) -> Result<(), Error> {
        self.client.wait(self.outbox.close())
    }
}
