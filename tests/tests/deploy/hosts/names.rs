//! The names of the hosts' addresses.

use std::fs::File;
use std::os::unix::fs::FileExt;

use apogeemq_tests::{Address, Bridge};
use parking_lot::Mutex;

use super::root::mount;
use crate::write;

/// The files that say how names are looked up, which every host shares.
pub const RESOLVER_FILES: [&str; 2] = ["/etc/hosts", "/etc/nsswitch.conf"];
/// Each name has a line of this length, so that it changes in one write and no other is disturbed.
const LINE_BYTES: usize = 128;

pub struct Names {
    hosts_file: File,
    names: Mutex<Vec<String>>,
}

impl Names {
    /// Its files go in the bridge's `/run`, which also hides any daemon that caches names.
    pub fn create(_: &Bridge) -> Self {
        for (file, contents) in RESOLVER_FILES.into_iter().zip(["", "hosts: files\n"]) {
            write(format!("/run{file}"), contents);
            mount("bind", format!("/run{file}"), file);
        }
        let hosts_file = File::options().write(true).open("/run/etc/hosts").unwrap();
        Self { hosts_file, names: Mutex::default() }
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
