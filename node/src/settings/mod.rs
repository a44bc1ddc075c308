//! Settings, each declared once and taken from a flag, a variable or a file, in that order.
//!
//! Every source is reduced to [`Assignment`]s of text to keys, so a new file syntax needs only a
//! function that produces them. Another product's keys go through a [`Dialect`].

mod common;
mod file;
mod foreign;
mod kind;
mod loading;
mod properties;
mod spelling;
#[cfg(test)]
mod tests;
mod toml_file;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use clap::{Arg, Command, value_parser};
use tracing::level_filters::LevelFilter;

use crate::LogFormat;
pub use common::{Common, DEFAULT_CLUSTER};
pub use foreign::{Dialect, Translation};
pub use kind::Kind;
pub use properties::Property;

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
}
