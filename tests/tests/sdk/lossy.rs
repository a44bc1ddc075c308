//! A client whose requests arrive while their answers are lost, on cue.

use std::sync::Arc;

use apogeemq_client::transport::{Dialer, Pending, Stream};
use parking_lot::Mutex;
use tokio::io::{copy, duplex, split};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::*;

#[derive(Clone, Debug)]
pub struct Lossy {
    nameservers: String,
    cues: Arc<Mutex<Cues>>,
}

/// Shared by the connections to brokers that were opened since the last loss.
#[derive(Clone, Debug, Default)]
struct Cues {
    deafen: CancellationToken,
    hang_up: CancellationToken,
}

impl Lossy {
    pub async fn connect(cluster: &Cluster) -> (Self, Client) {
        let lossy = Self { nameservers: cluster.addresses(), cues: Arc::default() };
        let builder = Client::builder(cluster.addresses()).timeout(DEADLINE);
        (lossy.clone(), builder.dialer(lossy).connect().await.unwrap())
    }

    /// Holds back the answers on the present connections to brokers, and closes those connections
    /// when the result is dropped.
    pub fn lose_answers(&self) -> impl Drop + use<> {
        let cues = std::mem::take(&mut *self.cues.lock());
        cues.deafen.cancel();
        cues.hang_up.drop_guard()
    }
}

impl Dialer for Lossy {
    fn dial<'a>(&'a self, address: &'a str) -> Pending<'a, Stream> {
        Box::pin(async move {
            let mut server = TcpStream::connect(address).await?;
            if self.nameservers.split(',').any(|nameserver| nameserver == address) {
                return Ok(Box::new(server) as Stream);
            }
            let (Cues { deafen, hang_up }, (near, far)) =
                (self.cues.lock().clone(), duplex(1 << 16));
            tokio::spawn(async move {
                let ((mut answers, mut to_server), (mut requests, mut to_client)) =
                    (server.split(), split(far));
                tokio::select! {
                    () = hang_up.cancelled() => {}
                    _ = copy(&mut requests, &mut to_server) => {}
                    Some(_) = deafen.run_until_cancelled(copy(&mut answers, &mut to_client)) => {}
                }
            });
            Ok(Box::new(near) as Stream)
        })
    }
}
