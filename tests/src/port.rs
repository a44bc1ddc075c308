//! Ports that no other test can take.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the range from which systems number outgoing connections and listeners on port 0, so none
/// of those takes a server's port while the server is down.
const RANGE: Range<u16> = 20_000..32_000;

/// A TCP port on loopback, reserved against every other test until this is dropped.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the lock: it works across processes and users, and the
    /// system releases it however the test ends.
    _lock: UdpSocket,
}

impl Port {
    /// Reserves a port on which nothing listens.
    pub fn reserve() -> Self {
        std::iter::repeat_with(|| fastrand::u16(RANGE))
            .take(RANGE.len())
            .find_map(|number| Self::try_reserve(number).ok())
            .expect("no free port on loopback")
    }

    /// Reserves a port, and the VIP port that a `broker.conf` implies for it.
    pub fn reserve_with_vip() -> (Self, Self) {
        std::iter::repeat_with(Self::reserve)
            .take(RANGE.len())
            .find_map(|vip| Some((Self::try_reserve(vip.number() + 2).ok()?, vip)))
            .expect("no free pair of ports on loopback")
    }

    fn try_reserve(number: u16) -> io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let lock = UdpSocket::bind(address)?;
        // The probe must not listen: a child that another thread forks now holds a copy of it for a
        // moment, and a listening copy would keep the server out.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { address, _lock: lock })
    }

    /// Its number.
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.address.to_string()
    }
}
