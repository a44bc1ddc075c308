//! A bridge with a network namespace on each port, and the names of their addresses.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU8, Ordering};

use apogeemq_tests::Program;
use parking_lot::Mutex;

use super::root::mount;
use crate::write;

/// The files that say how names are looked up, which every host shares.
pub const RESOLVER_FILES: [&str; 2] = ["/etc/hosts", "/etc/nsswitch.conf"];
/// Each name has a line of this length, so that it changes in one write and no other is disturbed.
const LINE_BYTES: usize = 128;

pub struct Network {
    next_address: AtomicU8,
    hosts_file: File,
    names: Mutex<Vec<String>>,
}

/// The last byte of a host's address. The test itself is at 1.
#[derive(Clone, Copy)]
pub struct Address(u8);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "192.0.2.{}", self.0)
    }
}

impl Address {
    /// A command that runs its further arguments on that host.
    pub fn enter(self) -> Program {
        Program::tool("nsenter").arg(format!("--net=/run/netns/host{}", self.0))
    }
}

/// Runs commands of `ip`, which have "; " between them.
fn configure(ip: Program, commands: &str) {
    ip.args(["-batch", "-"]).stdin(commands.replace("; ", "\n") + "\n").run().assert_success();
}

impl Network {
    pub fn create() -> Self {
        // This also hides any daemon that caches names.
        Program::tool("mount").args(["-t", "tmpfs", "tmpfs", "/run"]).run().assert_success();
        for (file, contents) in RESOLVER_FILES.into_iter().zip(["", "hosts: files\n"]) {
            write(format!("/run{file}"), contents);
            mount("bind", format!("/run{file}"), file);
        }
        let bridge = "link add switch type bridge; address add 192.0.2.1/24 dev switch";
        // Left to itself, a bridge changes its hardware address as its ports come and go.
        let up = "link set switch address 02:00:00:00:00:01 up; link set lo up";
        configure(Program::tool("ip"), &format!("{bridge}; {up}"));
        Self {
            next_address: AtomicU8::new(2),
            hosts_file: File::options().write(true).open("/run/etc/hosts").unwrap(),
            names: Mutex::default(),
        }
    }

    pub fn unused_address(&self) -> Address {
        Address(self.next_address.fetch_add(1, Ordering::Relaxed))
    }

    pub fn plug_in(&self, address: Address) -> Address {
        let (host, number) = (format!("host{}", address.0), address.0);
        let cable = format!("link add {host} master switch up type veth peer eth0 netns {host}");
        configure(Program::tool("ip"), &format!("netns add {host}; {cable}"));
        let up = format!("link set eth0 address 02:00:00:00:00:{number:02x} up; link set lo up");
        configure(address.enter().arg("ip"), &format!("address add {address}/24 dev eth0; {up}"));
        address
    }

    pub fn unplug(&self, Address(number): Address) {
        configure(Program::tool("ip"), &format!("link del host{number}; netns del host{number}"));
    }

    pub fn publish(&self, name: &str, address: Address) {
        let mut names = self.names.lock();
        let place = names.iter().position(|known| known == name).unwrap_or_else(|| {
            names.push(name.into());
            names.len() - 1
        });
        let line = format!("{:1$}\n", format!("{address} {name}"), LINE_BYTES - 1);
        self.hosts_file.write_all_at(line.as_bytes(), (place * LINE_BYTES) as u64).unwrap();
    }
}
