//! The file of saved contexts.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::failure::Failure;
use crate::values;

const MOST_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Contexts {
    pub current: Option<String>,
    #[serde(default)]
    pub contexts: BTreeMap<String, Saved>,
}

#[derive(Deserialize, Serialize)]
pub struct Saved {
    nameservers: Addresses,
    #[serde(flatten)]
    pub access: Access,
    /// What a later version may have added. It survives this version's changes to the file.
    #[serde(flatten)]
    unknown: toml::Table,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged, expecting = "nameservers must be text or a list of texts, such as \"ns1:9876\"")]
enum Addresses {
    Text(String),
    List(Vec<String>),
}

impl Saved {
    pub fn new(nameservers: &str, access: Access) -> Self {
        let nameservers = Addresses::List(nameservers.split(',').map(String::from).collect());
        Self { nameservers, access, unknown: toml::Table::new() }
    }

    /// As they are written, unchecked.
    pub fn nameservers(&self) -> String {
        match &self.nameservers {
            Addresses::Text(text) => text.clone(),
            Addresses::List(list) => list.join(","),
        }
    }
}

impl Contexts {
    /// None at all if there is no file, or no folder in which to look for one.
    pub fn load() -> Result<Self, Failure> {
        path().map_or(Ok(Self::default()), |path| Self::read(&path))
    }

    pub fn get(&self, name: &str) -> Result<&Saved, Failure> {
        self.contexts.get(name).ok_or_else(|| {
            Failure::usage(format!("there is no context {name:?}"))
                .hint("`apogee context list` shows the contexts")
        })
    }

    /// The nameservers of a context that is about to be used, and how to be let in there.
    pub fn cluster_of(&self, name: &str) -> Result<(String, Access), Failure> {
        let saved = self.get(name)?;
        let checked = match saved.unknown.keys().next() {
            // To go on could mean to connect without the TLS that it asks for.
            Some(key) => Err(format!("this version does not know the setting {key:?}")),
            None => values::address_list(&saved.nameservers()).map_err(|error| error.to_string()),
        };
        let place = || format!("in the context {name:?} of {:?}", path().unwrap_or_default());
        let nameservers = checked.map_err(|fault| Failure::usage(fault).context(place()))?;
        Ok((nameservers, saved.access.clone()))
    }

    /// Reads the file, and replaces it in one step if `change` succeeds.
    pub fn update(change: impl FnOnce(&mut Self) -> Result<(), Failure>) -> Result<(), Failure> {
        let path = path().ok_or_else(|| {
            Failure::new("there is no folder for contexts").hint("set XDG_CONFIG_HOME or HOME")
        })?;
        // A link, as into a repository of dotfiles, stays a link.
        let path = fs::canonicalize(&path).unwrap_or(path);
        let failed = |error: io::Error| Failure::new(format!("cannot write {path:?}: {error}"));
        let dir = path.parent().unwrap_or(Path::new("/"));
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(failed)?;
        // Held to the end, so that two commands at once do not undo each other.
        let folder = File::open(dir).map_err(failed)?;
        folder.lock().map_err(failed)?;

        let mut contexts = Self::read(&path)?;
        change(&mut contexts)?;
        let text = toml::to_string(&contexts).map_err(|error| failed(io::Error::other(error)))?;
        // It is created with mode 0600.
        let mut file = tempfile::NamedTempFile::new_in(dir).map_err(failed)?;
        file.write_all(text.as_bytes()).and_then(|()| file.as_file().sync_all()).map_err(failed)?;
        file.persist(&path).map_err(|error| failed(error.error))?;
        folder.sync_all().map_err(failed)
    }

    fn read(path: &Path) -> Result<Self, Failure> {
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(Failure::usage(format!("cannot read {path:?}: {error}"))
                .hint("-n HOST:PORT names a cluster without it")),
            Ok(_) => Self::parse(&bytes).map_err(|fault| {
                Failure::usage(format!("in {path:?}: {fault}"))
                    .hint("correct the file, or name a cluster with -n HOST:PORT")
            }),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() as u64 > MOST_BYTES {
            return Err("it is larger than 1 MiB".into());
        }
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or("it is not UTF-8; save it in that encoding")?;
        let text = text.trim_start_matches('\u{feff}');
        // The error's own form quotes the line, which may hold a secret.
        toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            format!("line {line}: {}", error.message())
        })
    }
}

/// As the XDG specification has it, a folder that is not absolute counts as not set.
fn path() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|dir| dir.is_absolute());
    let config = folder("XDG_CONFIG_HOME").or_else(|| Some(folder("HOME")?.join(".config")))?;
    Some(config.join("apogee/contexts.toml"))
}
