//! A second port whose connections are served as if they had come to the first.

use std::io;
use std::net::SocketAddr;

use apogeemq_protocol::transport::{Pending, Stream};
use tracing::info;

use super::{BindError, Endpoint};
use crate::Listener;

impl Endpoint {
    /// Also binds `port` on the same interfaces. TLS, logins and the limit on connections cover
    /// the two ports as one.
    pub async fn with_vip_port(self, port: u16) -> Result<Self, BindError> {
        let failed = |cause| BindError::Vip { port, cause };
        let mut address = self.listener.address().map_err(failed)?;
        address.set_port(port);
        let second = self.env.network.listen(&address.to_string()).await.map_err(failed)?;
        info!(%address, "serving the VIP port too");
        let both = Both { first: self.listener, second, is_seconds_turn: false };
        Ok(Self { listener: Box::new(both), ..self })
    }
}

struct Both {
    first: Box<dyn Listener>,
    second: Box<dyn Listener>,
    /// They take turns to be asked first, so that a flood on one does not shut out the other.
    is_seconds_turn: bool,
}

impl Listener for Both {
    fn address(&self) -> io::Result<SocketAddr> {
        self.first.address()
    }

    fn accept(&mut self) -> Pending<'_, (Stream, SocketAddr)> {
        let mut turns = [self.first.accept(), self.second.accept()];
        turns.rotate_left(self.is_seconds_turn.into());
        self.is_seconds_turn ^= true;
        let [sooner, later] = turns;
        Box::pin(async { futures_util::future::select(sooner, later).await.factor_first().0 })
    }
}
