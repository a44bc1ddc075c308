//! What each deployment would have its machines run, read from the shipped files by their own tools.

mod compose;
pub mod helm;
mod systemd;

use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub use self::compose::compose;
pub use self::helm::helm;
pub use self::systemd::systemd;
use crate::write;

/// How long every deployment lets a server take to stop.
const STOP_SECONDS: u64 = 60;
/// Where every deployment has the data folders.
pub const STATE: &str = "/var/lib/apogee";
const SECRET: &str = "a secret that only this test knows\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Tls {
    Off,
    On,
}

pub struct Plan {
    pub servers: Vec<Server>,
    /// How the manual runs `apogee` there.
    pub command_line: Launch,
    pub nameservers: String,
    /// Has `ca.crt`, `tls.crt` and `tls.key`.
    pub tls: Option<PathBuf>,
    /// Holds the volumes and the other files.
    _folder: TempDir,
}

pub struct Server {
    pub name: String,
    /// Its set, or `nameserver`.
    pub group: String,
    pub launch: Launch,
    /// How the manual has it started after a recovery of the nameservers.
    pub after_recovery: Launch,
    /// What its machine has at [`STATE`].
    pub state: PathBuf,
    /// The port and the path at which the deployment asks whether it is ready.
    pub readiness: (u16, String),
}

#[derive(Clone, Default)]
pub struct Launch {
    pub command: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// All that it sees of the file system, besides the programs.
    pub mounts: Vec<Mount>,
}

#[derive(Clone)]
pub struct Mount {
    pub source: PathBuf,
    pub target: String,
    pub is_writable: bool,
}

impl Launch {
    /// The same, with `folder` at [`STATE`].
    pub fn with_state(&self, folder: &Path) -> Self {
        let mut launch = self.clone();
        launch.mounts.retain(|mount| mount.target != STATE);
        launch.mounts.push(Mount::new_volume(folder.into(), STATE));
        launch
    }

    fn state(&self) -> PathBuf {
        self.mounts.iter().find(|mount| mount.target == STATE).expect("a volume").source.clone()
    }
}

impl Mount {
    fn read_only(source: impl Into<PathBuf>, target: impl Into<String>) -> Self {
        Self { source: source.into(), target: target.into(), is_writable: false }
    }

    fn new_volume(source: PathBuf, target: impl Into<String>) -> Self {
        Self { source, target: target.into(), is_writable: true }
    }
}

/// Writes an authority, and its certificate for these names, to `folder`.
fn issue_certificate(folder: &Path, names: Vec<String>) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &issuer).unwrap();
    write(folder.join("ca.crt"), issuer.pem());
    write(folder.join("tls.crt"), certificate.pem());
    write(folder.join("tls.key"), key.serialize_pem());
}
