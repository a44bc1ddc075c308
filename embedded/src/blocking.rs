//! The embedded broker for programs and tests without `async`.
//!
//! # Panics
//! The calls that wait panic on a thread that is running async code.

use std::ops::Deref;
use std::time::Duration;

use apogeemq_client::blocking::Client;

use crate::Error;
use crate::host::Order;

/// A blocking [`Embedded`](crate::Embedded), which also has those of its calls that never wait.
///
/// [`Builder::start_blocking`](crate::Builder::start_blocking) makes one with other settings.
#[derive(Debug)]
pub struct Embedded(pub(crate) crate::Embedded);

impl Embedded {
    /// Like [`Embedded::start`](crate::Embedded::start).
    pub fn start() -> Result<Self, Error> {
        crate::Embedded::builder().start_blocking()
    }

    /// Like [`Embedded::client`](crate::Embedded::client).
    pub fn client(&self) -> Result<Client, apogeemq_client::Error> {
        Client::connect_with(self.client_builder())
    }

    /// Like [`Embedded::advance`](crate::Embedded::advance).
    pub fn advance(&self, by: Duration) -> Result<(), Error> {
        self.0.host.ask(Order::Advance(by)).blocking_recv().unwrap_or(Err(Error::Stopped))
    }

    /// Like [`Embedded::restart`](crate::Embedded::restart).
    pub fn restart(&self) -> Result<(), Error> {
        self.0.host.ask(Order::Restart).blocking_recv().unwrap_or(Err(Error::Stopped))
    }

    /// Like [`Embedded::shutdown`](crate::Embedded::shutdown).
    pub fn shutdown(self) -> Result<(), Error> {
        self.0.host.ask(Order::Stop).blocking_recv().unwrap_or(Err(Error::Stopped))
    }
}

impl Deref for Embedded {
    type Target = crate::Embedded;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
