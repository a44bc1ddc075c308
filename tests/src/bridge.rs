//! A bridge with a network namespace on each port.

use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::Program;

/// The network of a test that has network and mount namespaces of its own, which
/// `tests/namespaces.sh` makes. Whatever it sets up goes with those.
pub struct Bridge {
    next_address: AtomicU8,
}

/// The address of a host on a [`Bridge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(u8);

impl Bridge {
    /// Makes it, and an empty `/run`.
    pub fn create() -> Self {
        let is_isolated = std::env::var_os("IN_OWN_NAMESPACES").is_some();
        assert!(is_isolated, "this changes the network and the mounts; run it by its script");
        Program::tool("mount").args(["-t", "tmpfs", "tmpfs", "/run"]).run().assert_success();
        let (own, hardware) = (Address::OWN, Address::OWN.hardware());
        let bridge = format!("link add switch type bridge; address add {own}/24 dev switch");
        // Left to itself, a bridge changes its hardware address as its ports come and go.
        own.configure(&format!("{bridge}; link set switch address {hardware} up; link set lo up"));
        Self { next_address: AtomicU8::new(own.0 + 1) }
    }

    /// An address that no host has had.
    pub fn unused_address(&self) -> Address {
        Address(self.next_address.fetch_add(1, Ordering::Relaxed))
    }

    /// Makes a host with this address.
    pub fn plug_in(&self, address: Address) -> Address {
        let (host, hardware) = (address.name(), address.hardware());
        let cable = format!("link add {host} master switch up type veth peer eth0 netns {host}");
        Address::OWN.configure(&format!("netns add {host}; {cable}"));
        let up = format!("link set eth0 address {hardware} up; link set lo up");
        address.configure(&format!("address add {address}/24 dev eth0; {up}"));
        address
    }

    /// Takes a host away, and closes none of its connections.
    pub fn unplug(&self, address: Address) {
        Address::OWN.configure(&format!("link del {0}; netns del {0}", address.name()));
    }

    /// Loses every packet from one host to these others, and tells nobody. The way back stays open.
    pub fn cut(&self, from: Address, to: &[Address]) {
        // Frames for a hardware address that nobody has vanish, which takes no firewall.
        from.set_neighbours(to, |_| Address(0).hardware());
    }

    /// Undoes [`cut`](Self::cut).
    pub fn heal(&self, from: Address, to: &[Address]) {
        from.set_neighbours(to, Address::hardware);
    }
}

impl Address {
    /// That of the test itself.
    pub const OWN: Self = Self(1);

    /// A command that runs its further arguments on that host.
    pub fn enter(self) -> Program {
        Program::tool("nsenter").arg(format!("--net=/run/netns/{}", self.name()))
    }

    fn name(self) -> String {
        format!("host{}", self.0)
    }

    fn hardware(self) -> String {
        format!("02:00:00:00:00:{:02x}", self.0)
    }

    fn set_neighbours(self, neighbours: &[Self], hardware: impl Fn(Self) -> String) {
        let device = if self == Self::OWN { "switch" } else { "eth0" };
        let set = |&it| format!("neigh replace {it} dev {device} lladdr {}", hardware(it));
        self.configure(&Vec::from_iter(neighbours.iter().map(set)).join("; "));
    }

    /// Runs commands of `ip` there, which have "; " between them.
    fn configure(self, commands: &str) {
        let ip = if self == Self::OWN { Program::tool("ip") } else { self.enter().arg("ip") };
        ip.args(["-batch", "-"]).stdin(commands.replace("; ", "\n") + "\n").run().assert_success();
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "192.0.2.{}", self.0)
    }
}
