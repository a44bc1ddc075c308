//! TCP between simulated machines: ordered streams that can be delayed, held up and reset.
//!
//! A cut holds back what goes one way, closes included, and lets it through when it ends. A killed
//! process's connections are closed. Those of a machine without power say nothing, until it is back
//! and resets whoever writes to them.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use apogeemq_node::Listener;
use apogeemq_protocol::transport::{Dialer, Pending, Stream};
use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

/// How much one end may have written that the other has not read.
const WINDOW_BYTES: usize = 128 << 10;
const REDIAL: Duration = Duration::from_millis(100);

/// A machine's number.
pub type Host = usize;

pub fn address_of(host: Host, port: u16) -> String {
    socket_address(host, port).to_string()
}

fn socket_address(host: Host, port: u16) -> SocketAddr {
    (Ipv4Addr::new(10, 0, 0, host as u8 + 1), port).into()
}

#[derive(Clone)]
pub struct Network(Arc<Mutex<Wires>>);

struct Wires {
    now: Duration,
    rng: Rng,
    /// The two ends of a connection have numbers that differ in the last bit.
    ends: BTreeMap<usize, End>,
    ends_made: usize,
    listeners: BTreeMap<SocketAddr, mpsc::UnboundedSender<(Stream, SocketAddr)>>,
    /// How many faults hold back what goes from one host to another.
    cuts: BTreeMap<(Host, Host), usize>,
    /// The most that a packet from or to a host is delayed.
    delays: BTreeMap<Host, Duration>,
    /// The same for all hosts.
    jitter: Duration,
    without_power: Vec<Host>,
    /// Of everything that has been delivered, and when.
    digest: DefaultHasher,
}

#[derive(Default)]
struct End {
    host: Host,
    /// What is on its way here, each with the earliest time of its arrival.
    inbound: VecDeque<(Duration, Packet)>,
    unread: VecDeque<Bytes>,
    /// In `inbound` and `unread`.
    pending_bytes: usize,
    has_ended: bool,
    is_reset: bool,
    is_closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

#[derive(Hash)]
enum Packet {
    Data(Bytes),
    End,
    Reset,
}

impl Network {
    pub fn new(rng: Rng) -> Self {
        let (now, ends, ends_made, listeners, cuts, delays, jitter, without_power, digest) =
            Default::default();
        let wires = Wires {
            now,
            rng,
            ends,
            ends_made,
            listeners,
            cuts,
            delays,
            jitter,
            without_power,
            digest,
        };
        Self(Arc::new(Mutex::new(wires)))
    }

    /// The network as `host` sees it.
    pub fn socket_layer(&self, host: Host) -> SocketLayer {
        SocketLayer { network: self.clone(), host }
    }

    /// Delivers what is due.
    pub fn advance(&self, now: Duration) {
        let wires = &mut *self.0.lock();
        wires.now = now;
        let is_due = |end: &End| end.inbound.front().is_some_and(|(due, _)| *due <= now);
        let due: Vec<_> =
            wires.ends.iter().filter(|(_, end)| is_due(end)).map(|(id, _)| *id).collect();
        for id in due {
            while wires.ends.get(&id).is_some_and(is_due)
                && wires.is_open(wires.ends[&(id ^ 1)].host, wires.ends[&id].host)
            {
                wires.deliver(id);
            }
        }
    }

    pub fn cut(&self, links: &[(Host, Host)]) {
        let mut wires = self.0.lock();
        links.iter().for_each(|link| *wires.cuts.entry(*link).or_default() += 1);
    }

    pub fn heal(&self, links: &[(Host, Host)]) {
        let mut wires = self.0.lock();
        links.iter().for_each(|link| *wires.cuts.entry(*link).or_default() -= 1);
    }

    pub fn delay(&self, host: Host, at_most: Duration) {
        self.0.lock().delays.insert(host, at_most);
    }

    pub fn set_jitter(&self, at_most: Duration) {
        self.0.lock().jitter = at_most;
    }

    /// Breaks about half of a host's connections, and loses what was on its way.
    pub fn reset(&self, host: Host) {
        let wires = &mut *self.0.lock();
        for id in wires.ends_on(host) {
            if wires.rng.bool() {
                for id in [id, id ^ 1] {
                    wires.end(id).inbound.clear();
                    wires.send(id, Packet::Reset);
                }
            }
        }
    }

    /// Call it before the host's sockets are dropped, so that they say nothing.
    pub fn cut_power(&self, host: Host) {
        let wires = &mut *self.0.lock();
        wires.without_power.push(host);
        for id in wires.ends_on(host) {
            wires.end(id).is_closed = true;
            let kept = wires.rng.usize(..=wires.ends[&(id ^ 1)].inbound.len());
            wires.end(id ^ 1).inbound.truncate(kept);
        }
    }

    pub fn restore_power(&self, host: Host) {
        self.0.lock().without_power.retain(|other| *other != host);
    }

    pub fn digest(&self) -> u64 {
        self.0.lock().digest.finish()
    }

    fn connect(&self, from: Host, to: Host, address: SocketAddr) -> io::Result<Stream> {
        let mut wires = self.0.lock();
        let listener = wires.listeners.get(&address).ok_or(ErrorKind::ConnectionRefused)?.clone();
        let id = wires.ends_made;
        wires.ends_made += 2;
        wires.ends.insert(id, End { host: from, ..End::default() });
        wires.ends.insert(id + 1, End { host: to, ..End::default() });
        drop(wires);
        let socket = |id| Box::new(Socket { network: self.clone(), id });
        _ = listener.send((socket(id + 1), socket_address(from, 30_000 + (id % 30_000) as u16)));
        Ok(socket(id))
    }
}

impl Wires {
    fn end(&mut self, id: usize) -> &mut End {
        self.ends.get_mut(&id).expect("an end stays until both are closed")
    }

    fn ends_on(&self, host: Host) -> Vec<usize> {
        let open = self.ends.iter().filter(|(_, end)| end.host == host && !end.is_closed);
        open.map(|(id, _)| *id).collect()
    }

    fn is_open(&self, from: Host, to: Host) -> bool {
        !self.without_power.contains(&to)
            && self.cuts.get(&(from, to)).is_none_or(|cuts| *cuts == 0)
    }

    fn send(&mut self, to: usize, packet: Packet) {
        let delay = |id| self.delays.get(&self.ends[&id].host).copied().unwrap_or_default();
        let due = self.now
            + delay(to).max(delay(to ^ 1)).max(self.jitter).mul_f64(self.rng.f64().powi(3));
        let end = self.end(to);
        if let Packet::Data(bytes) = &packet {
            end.pending_bytes += bytes.len();
        }
        end.inbound.push_back((due, packet));
    }

    fn deliver(&mut self, id: usize) {
        let Some((_, packet)) = self.end(id).inbound.pop_front() else { return };
        (self.now, id, &packet).hash(&mut self.digest);
        let end = self.end(id);
        match packet {
            Packet::Data(_) if end.is_closed => return self.send(id ^ 1, Packet::Reset),
            // What came before it may have been lost, and TCP leaves no holes.
            Packet::Data(_) if end.is_reset => {}
            Packet::Data(bytes) => end.unread.push_back(bytes),
            Packet::End => end.has_ended = true,
            Packet::Reset => {
                end.is_reset = true;
                end.writer.take().into_iter().for_each(Waker::wake);
            }
        }
        end.reader.take().into_iter().for_each(Waker::wake);
    }
}

struct Socket {
    network: Network,
    id: usize,
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut wires = self.network.0.lock();
        let end = wires.end(self.id);
        if end.unread.is_empty() {
            if end.is_reset && !end.has_ended {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            }
            end.reader = Some(cx.waker().clone());
            return if end.has_ended { Poll::Ready(Ok(())) } else { Poll::Pending };
        }
        while let Some(bytes) = end.unread.front_mut().filter(|_| buffer.remaining() > 0) {
            let part = bytes.split_to(bytes.len().min(buffer.remaining()));
            buffer.put_slice(&part);
            end.pending_bytes -= part.len();
            if bytes.is_empty() {
                end.unread.pop_front();
            }
        }
        wires.end(self.id ^ 1).writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut wires = self.network.0.lock();
        if wires.end(self.id).is_reset {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let room = WINDOW_BYTES.saturating_sub(wires.end(self.id ^ 1).pending_bytes);
        if room == 0 {
            wires.end(self.id).writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let mut bytes = Vec::new();
        slices.iter().for_each(|slice| bytes.extend_from_slice(slice));
        // A short write now and then, so that frames are split at any byte.
        let is_short = !bytes.is_empty() && wires.rng.u8(..16) == 0;
        let count = if is_short { wires.rng.usize(1..=bytes.len()) } else { bytes.len() }.min(room);
        if count > 0 {
            bytes.truncate(count);
            wires.send(self.id ^ 1, Packet::Data(bytes.into()));
        }
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.network.0.lock().send(self.id ^ 1, Packet::End);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let mut wires = self.network.0.lock();
        let Some(end) = wires.ends.get_mut(&self.id) else { return };
        let farewell = if end.unread.is_empty() { Packet::End } else { Packet::Reset };
        if !std::mem::replace(&mut end.is_closed, true) {
            wires.send(self.id ^ 1, farewell);
        }
        if wires.end(self.id ^ 1).is_closed {
            wires.ends.remove(&self.id);
            wires.ends.remove(&(self.id ^ 1));
        }
    }
}

#[derive(Clone)]
pub struct SocketLayer {
    network: Network,
    host: Host,
}

impl Dialer for SocketLayer {
    fn dial<'a>(&'a self, address: &'a str) -> Pending<'a, Stream> {
        Box::pin(async move {
            let address: SocketAddrV4 = address.parse().map_err(io::Error::other)?;
            let (from, to) = (self.host, usize::from(address.ip().octets()[3]) - 1);
            tokio::time::sleep(Duration::from_millis(1)).await;
            while ![(from, to), (to, from)]
                .iter()
                .all(|&(a, b)| self.network.0.lock().is_open(a, b))
            {
                tokio::time::sleep(REDIAL).await;
            }
            self.network.connect(from, to, address.into())
        })
    }
}

impl apogeemq_node::Network for SocketLayer {
    fn listen<'a>(&'a self, address: &'a str) -> Pending<'a, Box<dyn Listener>> {
        Box::pin(async move {
            let address = address.parse().map_err(io::Error::other)?;
            let (mut wires, (sender, calls)) = (self.network.0.lock(), mpsc::unbounded_channel());
            if wires.listeners.contains_key(&address) {
                return Err(ErrorKind::AddrInUse.into());
            }
            wires.listeners.insert(address, sender);
            Ok(Box::new(Port { network: self.network.clone(), address, calls })
                as Box<dyn Listener>)
        })
    }
}

impl fmt::Debug for SocketLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the network of host {}", self.host)
    }
}

struct Port {
    network: Network,
    address: SocketAddr,
    calls: mpsc::UnboundedReceiver<(Stream, SocketAddr)>,
}

impl Listener for Port {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    fn accept(&mut self) -> Pending<'_, (Stream, SocketAddr)> {
        Box::pin(async { self.calls.recv().await.ok_or(ErrorKind::NotConnected.into()) })
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.network.0.lock().listeners.remove(&self.address);
    }
}
