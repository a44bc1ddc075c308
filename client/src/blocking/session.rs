//! Transacted sessions for programs without `async`.

use super::{Client, Delivery};
use crate::session::split_by;
use crate::{CommitError, Compression, Error, Message, Receipt};

/// A blocking [`Session`](crate::Session). Dropping it rolls it back.
#[derive(Debug)]
pub struct Session {
    // Dropped first, so that the client's last handle confirms the rollback.
    session: crate::Session,
    client: Client,
}

impl Client {
    /// Like [`Client::session`](crate::Client::session).
    pub fn session(&self) -> Session {
        Session { session: self.0.client.session(), client: self.clone() }
    }
}

impl Session {
    /// Like [`Session::split`](crate::Session::split).
    pub fn split(batch: Vec<Delivery>) -> Vec<Vec<Delivery>> {
        split_by(batch, |one, other| one.broker() == other.broker())
    }

    /// Like [`Session::compression`](crate::Session::compression).
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        Self { session: self.session.compression(compression), ..self }
    }

    /// Like [`Session::keep_leases`](crate::Session::keep_leases).
    #[must_use]
    pub fn keep_leases(self, keep: bool) -> Self {
        Self { session: self.session.keep_leases(keep), ..self }
    }

    /// Like [`Session::send`](crate::Session::send).
    pub fn send(&mut self, topic: &str, message: Message) -> Result<(), Error> {
        self.client.wait(self.session.send(topic, message))
    }

    /// Like [`Session::ack`](crate::Session::ack).
    pub fn ack(&mut self, delivery: Delivery) -> Result<(), Error> {
        self.session.ack(delivery.delivery)
    }

    /// Like [`Session::broker`](crate::Session::broker).
    pub fn broker(&self) -> Option<&str> {
        self.session.broker()
    }

    /// Like [`Session::commit`](crate::Session::commit).
    pub fn commit(&mut self) -> Result<Vec<Receipt>, CommitError> {
        self.client.wait(self.session.commit())
    }

    /// Like [`Session::rollback`](crate::Session::rollback).
    pub fn rollback(&mut self) {
        self.session.rollback();
    }
}
