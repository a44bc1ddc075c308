//! The seam between a server and the network, and its TCP form.

use std::io;
use std::net::SocketAddr;

use apogeemq_protocol::transport::{Dialer, Pending, Stream};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};

/// Room for a whole fleet to reconnect at once. The kernel lowers it to its own limit.
const BACKLOG: u32 = 8192;

/// Opens and accepts connections.
pub trait Network: Dialer {
    /// Listens on `HOST:PORT`. Port 0 takes any free port.
    fn listen<'a>(&'a self, address: &'a str) -> Pending<'a, Box<dyn Listener>>;
}

/// A bound address.
pub trait Listener: Send + Sync {
    /// Where it listens.
    fn address(&self) -> io::Result<SocketAddr>;
    /// The next connection and its peer. Cancel safe.
    fn accept(&mut self) -> Pending<'_, (Stream, SocketAddr)>;
}

/// The real network.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tcp;

impl Dialer for Tcp {
    fn dial<'a>(&'a self, address: &'a str) -> Pending<'a, Stream> {
        Box::pin(async move { without_delay(TcpStream::connect(address).await?) })
    }
}

impl Network for Tcp {
    fn listen<'a>(&'a self, address: &'a str) -> Pending<'a, Box<dyn Listener>> {
        Box::pin(async move {
            let mut failure = io::Error::other("the host has no address");
            for candidate in lookup_host(address).await? {
                match bind(candidate) {
                    Ok(listener) => return Ok(Box::new(listener) as Box<dyn Listener>),
                    // Going on to the host's next address would start a second server unnoticed.
                    Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
                    Err(error) => failure = error,
                }
            }
            Err(failure)
        })
    }
}

impl Listener for TcpListener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    fn accept(&mut self) -> Pending<'_, (Stream, SocketAddr)> {
        Box::pin(async move {
            let (stream, peer) = TcpListener::accept(self).await?;
            Ok((without_delay(stream)?, peer))
        })
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restart must not wait for the last run's connections to leave TIME_WAIT.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn without_delay(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

#[cfg(test)]
mod tests {
    use std::io::IoSlice;

    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_vectored_write_passes_whole_through_the_box_and_its_halves() {
        let listener = Tcp.listen("127.0.0.1:0").await.unwrap();
        let stream = Tcp.dial(&listener.address().unwrap().to_string()).await.unwrap();
        let (_reader, mut writer) = tokio::io::split(stream);
        let slices = [IoSlice::new(b"abc"), IoSlice::new(b"de")];
        assert_eq!(writer.write_vectored(&slices).await.unwrap(), 5);
    }
}
