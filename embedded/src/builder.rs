//! The settings of an embedded broker.

use std::path::PathBuf;

use crate::host::Host;
use crate::{Config, Embedded, Error, blocking};

/// The settings of an [`Embedded`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) port: u16,
    pub(crate) broker: Config,
}

impl Default for Builder {
    fn default() -> Self {
        let mut broker = Config::new("");
        broker.listen = "127.0.0.1:0".into();
        Self { data_dir: None, port: 0, broker }
    }
}

impl Builder {
    /// Keeps the data in this folder, from one start to the next. It is created if it is missing.
    pub fn data_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(dir.into());
        self
    }

    /// The port of [`Embedded::address`]. The broker behind it still takes a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// Changes the broker's settings, apart from `data_dir` and `nameservers`. The nameserver
    /// takes its `cluster`, `tls` and `auth` from them too.
    pub fn configure(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.broker);
        self
    }

    /// Starts it, and returns once it takes sends.
    pub async fn start(self) -> Result<Embedded, Error> {
        let (host, started) = Host::spawn(self)?;
        let site = started.await.unwrap_or(Err(Error::Stopped))?;
        Ok(Embedded { site, host })
    }

    /// The same without `async`.
    ///
    /// # Panics
    /// On a thread that is running async code.
    pub fn start_blocking(self) -> Result<blocking::Embedded, Error> {
        let (host, started) = Host::spawn(self)?;
        let site = started.blocking_recv().unwrap_or(Err(Error::Stopped))?;
        Ok(blocking::Embedded(Embedded { site, host }))
    }
}
