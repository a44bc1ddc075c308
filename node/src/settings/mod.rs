//! Settings, each declared once and taken from a flag, a variable or a file, in that order.
//!
//! Every source is reduced to [`Assignment`]s of text to keys, so a new file syntax needs only a
//! function that produces them. Another product's keys go through a [`Dialect`].

mod file;
mod foreign;
mod kind;
mod properties;
mod spelling;
#[cfg(test)]
mod tests;
mod toml_file;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use apogeemq_protocol::names::NameKind;
use clap::{Arg, ArgMatches, Command, value_parser};
use tracing::level_filters::LevelFilter;

use self::file::SettingsFile;
use self::foreign::ForeignFile;
use crate::{AuthMode, AuthSettings, LogFormat, TlsMode, TlsSettings};
pub use foreign::{Dialect, Translation};
pub use kind::Kind;
pub use properties::Property;

/// The default of the `cluster` setting.
pub const DEFAULT_CLUSTER: &str = "DefaultCluster";

const CONFIG_FLAG: &str = "config";
const LOG_LEVELS: &[(&str, LevelFilter)] = &[
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];
const LOG_FORMATS: &[(&str, LogFormat)] = &[("text", LogFormat::Text), ("json", LogFormat::Json)];

/// The settings of a server whose configuration is a `C`.
///
/// ```
/// use apogeemq_node::{Kind, Settings};
///
/// struct Config {
///     max_body_bytes: usize,
/// }
///
/// let settings = Settings::new("server", "Serves.", Config { max_body_bytes: 4 << 20 })
///     .add("max_body_size", "The largest body", Kind::size(1..), |c| &mut c.max_body_bytes);
/// let loaded = settings.load(["server", "--max-body-size", "16KB"], |_| None)?;
/// assert_eq!(loaded.config.max_body_bytes, 16_384);
/// # Ok::<(), apogeemq_node::SettingsError>(())
/// ```
pub struct Settings<C> {
    command: Command,
    loaded: Loaded<C>,
    declared: Vec<(&'static str, Setter<C>)>,
    checks: Vec<Check<C>>,
    dialect: Option<Dialect<C>>,
    /// Settings, each with a variable that counts if nothing else sets it.
    fallbacks: Vec<(&'static str, &'static str)>,
    /// The settings that were given under their own names.
    given: HashSet<String>,
    /// The settings that a dialect has set, each with the key and the line that it came from.
    translated: BTreeMap<&'static str, String>,
}

/// Checks a value, and stores it if it is given a place.
type Setter<C> = Box<dyn Fn(Option<&mut Loaded<C>>, &str) -> Result<(), String>>;
type Check<C> = Box<dyn FnOnce(&mut C) -> Result<(), String>>;

/// What the sources add up to.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded<C> {
    /// The server's configuration.
    pub config: C,
    /// The `log_level` setting, which like the next two belongs to the process.
    pub log_level: LevelFilter,
    /// The `log_format` setting.
    pub log_format: LogFormat,
    /// The `http` setting: where to serve `/metrics`, `/healthz` and `/readyz`.
    pub http: Option<String>,
    /// What to tell the operator once there is a log.
    pub warnings: Vec<String>,
}

/// Where a configuration keeps the settings that both servers have.
#[derive(Debug)]
pub struct Common<'a> {
    /// The address to bind.
    pub listen: &'a mut String,
    /// The address to give to others.
    pub advertise: &'a mut Option<String>,
    /// The data folder.
    pub data_dir: &'a mut PathBuf,
    /// The name of the cluster.
    pub cluster: &'a mut String,
    /// The limit on open connections.
    pub max_connections: &'a mut usize,
    /// Its certificates, and what it insists on.
    pub tls: &'a mut TlsSettings,
    /// Whom it lets in.
    pub auth: &'a mut AuthSettings,
}

/// Why a server does not start with what it was given.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// The command line is wrong, or asks for help or the version.
    #[error(transparent)]
    Usage(#[from] clap::Error),
    /// One source is wrong.
    #[error("{origin}: {problem}")]
    Source {
        /// A flag, a variable, or a file and its line.
        origin: String,
        /// What is wrong there.
        problem: String,
    },
    /// The settings contradict each other.
    #[error("{0}")]
    Conflict(String),
}

/// One value for one key, from any source.
struct Assignment {
    key: String,
    value: String,
    /// Where the user wrote it.
    origin: String,
}

impl<C: 'static> Settings<C> {
    /// Starts from `defaults`, which `--help` shows, with `log_level`, `log_format` and `http`.
    pub fn new(program: &'static str, about: &'static str, defaults: C) -> Self {
        let file = Arg::new(CONFIG_FLAG).short('c').long(CONFIG_FLAG).value_name("FILE");
        let command = Command::new(program)
            .version(env!("CARGO_PKG_VERSION"))
            .about(about)
            .args_override_self(true)
            .arg(file.value_parser(value_parser!(PathBuf)).help("A TOML file of settings"))
            .after_help(
                "Each setting is also a variable and a key in the file: --data-dir is \
                 APOGEE_DATA_DIR and data_dir. A flag beats a variable, which beats the file.",
            );
        let loaded = Loaded {
            config: defaults,
            log_level: LevelFilter::INFO,
            log_format: LogFormat::Text,
            http: None,
            warnings: Vec::new(),
        };
        let http = "The address to bind for /metrics, /healthz and /readyz [default: none]";
        let (declared, checks, dialect, fallbacks, given, translated) = Default::default();
        Self { command, loaded, declared, checks, dialect, fallbacks, given, translated }
            .declare(
                "log_level",
                "The least severe events to log",
                Kind::one_of(LOG_LEVELS),
                |loaded| &mut loaded.log_level,
            )
            .declare("log_format", "How events are logged", Kind::one_of(LOG_FORMATS), |loaded| {
                &mut loaded.log_format
            })
            .declare("http", http, Kind::address().optional(), |loaded| &mut loaded.http)
    }

    /// Declares the key `key`, with its flag and its variable. `field` says where its value goes.
    pub fn add<T: 'static>(
        self,
        key: &'static str,
        help: &'static str,
        kind: Kind<T>,
        field: impl Fn(&mut C) -> &mut T + 'static,
    ) -> Self {
        self.declare(key, help, kind, move |loaded| field(&mut loaded.config))
    }

    /// Declares the settings that both servers have.
    pub fn common(self, fields: fn(&mut C) -> Common<'_>) -> Self {
        let advertise = "The address at which others reach this server, if not the bound one";
        let (cluster, connections) = (Kind::name(NameKind::Cluster), Kind::number(1..=1 << 24));
        let file = || Kind::file().optional();
        let modes = Kind::one_of(&[
            ("permissive", TlsMode::Permissive),
            ("preferred", TlsMode::Preferred),
            ("required", TlsMode::Required),
            ("mutual", TlsMode::Mutual),
        ])
        .optional();
        self.add("listen", "The address to bind", Kind::address(), move |c| fields(c).listen)
            .add("advertise", advertise, Kind::reachable_address().optional(), move |c| {
                fields(c).advertise
            })
            .add("data_dir", "The data folder", Kind::folder(), move |c| fields(c).data_dir)
            .add("cluster", "The name of the cluster", cluster, move |c| fields(c).cluster)
            .add("max_connections", "The most connections at one time", connections, move |c| {
                fields(c).max_connections
            })
            .add("tls_cert", "The server's certificate, as PEM", file(), move |c| {
                &mut fields(c).tls.certificate
            })
            .add("tls_key", "That certificate's private key", file(), move |c| {
                &mut fields(c).tls.key
            })
            .add(
                "tls_ca",
                "The authorities that others' certificates must come from",
                file(),
                move |c| &mut fields(c).tls.authority,
            )
            .add(
                "tls_mode",
                "How much a server with a certificate insists on [default: required]",
                modes,
                move |c| &mut fields(c).tls.mode,
            )
            .add(
                "cluster_secret_file",
                "A file with the secret that all servers share, which turns authentication on",
                file(),
                move |c| &mut fields(c).auth.cluster_secret_file,
            )
            .add(
                "auth_mode",
                "Whether a server with that secret lets in those who do not log in [default: required]",
                Kind::one_of(&[("permissive", AuthMode::Permissive), ("required", AuthMode::Required)]).optional(),
                move |c| &mut fields(c).auth.mode,
            )
            .check(move |config| {
                let Common { listen, advertise, tls, auth, .. } = fields(config);
                tls.files()?;
                auth.check()?;
                let advertised = crate::endpoint::advertised(listen, advertise.as_deref());
                advertised.map(drop).map_err(|error| error.to_string())
            })
    }

    /// Gives the declared setting `key` the spellings that another product has for it: a short
    /// flag, and a variable that counts only if no other source sets it.
    pub fn alias(mut self, key: &'static str, flag: char, variable: &'static str) -> Self {
        self.command = self.command.mut_arg(key, |argument| argument.short(flag));
        self.fallbacks.push((key, variable));
        self
    }

    /// Lets `-c` take another product's files too.
    pub fn dialect(mut self, dialect: Dialect<C>) -> Self {
        self.command = self.command.mut_arg(CONFIG_FLAG, |file| file.help(dialect.help));
        Self { dialect: Some(dialect), ..self }
    }

    /// Adds a step that sees all the settings together once they are read. It may refuse them, or
    /// fill in one from another. Steps run in the order in which they were added.
    pub fn check(mut self, check: impl FnOnce(&mut C) -> Result<(), String> + 'static) -> Self {
        self.checks.push(Box::new(check));
        self
    }

    /// Reads the command line, which begins with the program's name, the variables and the file.
    /// A value is checked even if another source overrides it.
    pub fn load(
        mut self,
        arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Loaded<C>, SettingsError> {
        let flags = self.command.try_get_matches_from_mut(arguments)?;
        let (mut assignments, foreign) = match flags.get_one::<PathBuf>(CONFIG_FLAG) {
            Some(path) => self.read(path)?,
            None => (Vec::new(), None),
        };
        assignments.extend(self.variables(&variable)?);
        assignments.extend(self.flags(&flags));
        for Assignment { key, value, origin } in assignments {
            self.assign(&key, &value)
                .map_err(|problem| SettingsError::Source { origin, problem })?;
            self.given.insert(key);
        }
        if let Some(file) = foreign {
            self.translate(file)?;
        }
        self.fall_back(variable)?;
        for check in std::mem::take(&mut self.checks) {
            check(&mut self.loaded.config).map_err(|problem| self.conflict(problem))?;
        }
        Ok(self.loaded)
    }

    fn read(
        &mut self,
        path: &Path,
    ) -> Result<(Vec<Assignment>, Option<ForeignFile>), SettingsError> {
        let file = SettingsFile::read(path)?;
        match self.dialect.as_ref().map_or(Ok(None), |dialect| dialect.read(path, &file))? {
            Some(all) => self.split_own(file.name, all).map(|(own, rest)| (own, Some(rest))),
            None => Ok((toml_file::parse(&file)?, None)),
        }
    }

    fn fall_back(
        &mut self,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<(), SettingsError> {
        for (key, name) in std::mem::take(&mut self.fallbacks) {
            let is_set = self.given.contains(key) || self.translated.contains_key(key);
            if let Some(value) = variable(name).filter(|value| !is_set && !value.is_empty()) {
                self.assign(key, &value.to_string_lossy())
                    .map_err(|problem| SettingsError::Source { origin: name.into(), problem })?;
            }
        }
        Ok(())
    }

    /// Adds where each setting that `problem` names came from, if it was written under another name.
    fn conflict(&self, problem: String) -> SettingsError {
        let named = self.translated.iter().filter(|(key, _)| problem.contains(&format!("`{key}`")));
        let sources = named.map(|(key, source)| format!("; `{key}` comes from {source}"));
        SettingsError::Conflict(sources.fold(problem.clone(), |text, source| text + &source))
    }

    /// A warning for each of these variables that looks meant as a setting, but is none.
    pub(crate) fn misspelt(&self, variables: impl Iterator<Item = String>) -> Vec<String> {
        let doubts = variables.filter_map(|name| {
            let key = name.strip_prefix("APOGEE_")?;
            let meant = spelling::nearest(key, self.keys())?.to_uppercase();
            // Kubernetes sets such variables for a service named `apogee-…`.
            let is_invented = key.contains("PORT") || key.contains("SERVICE_");
            // The command line's, which a shell or a container that runs both will have.
            let is_a_clients = ["USER", "SECRET", "SECRET_FILE"].contains(&key);
            (meant != key && !is_invented && !is_a_clients)
                .then(|| format!("ignoring the variable {name:?}; did you mean APOGEE_{meant}?"))
        });
        doubts.collect()
    }

    fn declare<T: 'static>(
        mut self,
        key: &'static str,
        help: &'static str,
        kind: Kind<T>,
        field: impl Fn(&mut Loaded<C>) -> &mut T + 'static,
    ) -> Self {
        let help = match (kind.show)(field(&mut self.loaded)) {
            default if default.is_empty() => help.into(),
            default => format!("{help} [default: {default}]"),
        };
        let mut flag = Arg::new(key).long(key.replace('_', "-")).value_name(kind.placeholder);
        if let Some(value) = kind.bare_flag {
            flag = flag.num_args(0..=1).default_missing_value(value);
        }
        self.command = self.command.arg(flag.allow_negative_numbers(true).help(help));
        let set = move |loaded: Option<&mut Loaded<C>>, text: &str| {
            let value = (kind.parse)(text)?;
            if let Some(loaded) = loaded {
                *field(loaded) = value;
            }
            Ok(())
        };
        self.declared.push((key, Box::new(set)));
        self
    }

    fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.declared.iter().map(|(key, _)| *key)
    }

    /// Other `APOGEE_*` variables are no error: the CLI has its own, and Kubernetes invents some.
    fn variables(
        &self,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Vec<Assignment>, SettingsError> {
        let assignments = self.keys().filter_map(|key| {
            let origin = format!("APOGEE_{}", key.to_uppercase());
            Some(match variable(&origin).filter(|value| !value.is_empty())?.into_string() {
                Ok(value) => Ok(Assignment { key: key.into(), value, origin }),
                Err(value) => Err(SettingsError::Source {
                    origin,
                    problem: format!("{value:?} is not UTF-8"),
                }),
            })
        });
        assignments.collect()
    }

    fn flags(&self, flags: &ArgMatches) -> impl Iterator<Item = Assignment> {
        self.keys().filter_map(|key| {
            let (value, origin) = (flags.get_one::<String>(key)?, format!("--{key}"));
            Some(Assignment {
                key: key.into(),
                value: value.into(),
                origin: origin.replace('_', "-"),
            })
        })
    }

    fn assign(&mut self, key: &str, value: &str) -> Result<(), String> {
        let Some((_, set)) = self.declared.iter().find(|(declared, _)| *declared == key) else {
            return Err(match spelling::nearest(key, self.keys()) {
                Some(nearest) => format!("unknown setting {key:?}; did you mean `{nearest}`?"),
                None => format!("unknown setting {key:?}; --help lists the settings"),
            });
        };
        set(Some(&mut self.loaded), value)
            .map_err(|problem| format!("bad value for `{key}`: {problem}"))
    }
}
