//! A client whose requests arrive while their answers are lost, on cue.

use std::sync::Arc;

use apogeemq_client::transport::{Dialer, Pending, Stream};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, duplex, split};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::*;

#[derive(Clone, Debug)]
pub struct Lossy {
    nameservers: String,
    cues: Arc<Mutex<Cues>>,
    /// The addresses of brokers whose answers are only delayed, and whose connections stay.
    pub spared: Arc<Mutex<Vec<String>>>,
}

/// Shared by the connections to brokers that were opened since the last loss.
#[derive(Clone, Debug, Default)]
struct Cues {
    deafen: CancellationToken,
    hang_up: CancellationToken,
}

impl Lossy {
    pub async fn connect(cluster: &Cluster) -> (Self, Client) {
        let lossy =
            Self { nameservers: cluster.addresses(), cues: Arc::default(), spared: Arc::default() };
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
            let (spared, address) = (self.spared.clone(), address.to_owned());
            tokio::spawn(async move {
                let ((mut answers, mut to_server), (mut requests, mut to_client)) =
                    (server.split(), split(far));
                let end = async {
                    hang_up.cancelled().await;
                    if spared.lock().contains(&address) {
                        std::future::pending().await
                    }
                };
                let pass_answers = async {
                    let mut buffer = vec![0; 1 << 16];
                    while let Ok(count @ 1..) = answers.read(&mut buffer).await {
                        if deafen.is_cancelled() {
                            hang_up.cancelled().await;
                        }
                        let is_lost = deafen.is_cancelled() && !spared.lock().contains(&address);
                        if is_lost || to_client.write_all(&buffer[..count]).await.is_err() {
                            return;
                        }
                    }
                    // The end of the connection is held back too.
                    if deafen.is_cancelled() {
                        hang_up.cancelled().await;
                    }
                };
                tokio::select! {
                    () = end => {}
                    _ = copy(&mut requests, &mut to_server) => {}
                    () = pass_answers => {}
                }
            });
            Ok(Box::new(near) as Stream)
        })
    }
}
