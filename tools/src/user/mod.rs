//! `apogee user`.

mod report;
mod secret_file;

use std::path::PathBuf;

use apogeemq_client::admin::{Right, UserOptions};

use self::report::{Listing, Row};
use self::secret_file::SecretFile;
use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Consent, Done, note};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum User {
    /// Create a user
    #[command(after_help = "Examples:
  apogee user create shop --new-secret-file shop.secret --publish 'orders*'
  apogee user create billing --new-secret-file billing.secret --consume orders --group billing
  apogee user create ops --new-secret-file ops.secret --admin")]
    Create {
        /// The user
        name: String,
        /// The file with its secret. If there is no such file, a random secret is written there
        #[arg(long, value_name = "FILE")]
        new_secret_file: PathBuf,
        #[command(flatten)]
        rights: Rights,
        #[command(flatten)]
        limits: Limits,
    },
    /// List the users
    #[command(after_help = "Example:\n  apogee user list")]
    List,
    /// Show a user's rights and limits
    #[command(after_help = "Example:\n  apogee user show shop")]
    Show {
        /// The user
        name: String,
    },
    /// Give a user more rights
    #[command(after_help = "Example:\n  apogee user grant shop --publish refunds")]
    Grant {
        /// The user
        name: String,
        #[command(flatten)]
        rights: Rights,
    },
    /// Take rights from a user, and close its connections
    #[command(after_help = "Example:\n  apogee user revoke shop --publish refunds")]
    Revoke {
        /// The user
        name: String,
        #[command(flatten)]
        rights: Rights,
    },
    /// Change a user's limits or its secret
    #[command(after_help = "Examples:
  apogee user update shop --max-rate 5000
  apogee user update shop --new-secret-file shop-2.secret --yes")]
    Update {
        /// The user
        name: String,
        /// The file with its new secret. If there is no such file, a random secret is written there
        #[arg(long, value_name = "FILE")]
        new_secret_file: Option<PathBuf>,
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a user, and close its connections
    #[command(after_help = "Example:\n  apogee user delete shop --yes")]
    Delete {
        /// The user
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Rights (a pattern may have *; repeat a flag, or use commas)")]
pub struct Rights {
    /// Send to these topics
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    publish: Vec<String>,
    /// Read these topics
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    consume: Vec<String>,
    /// Be a member of these groups
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    group: Vec<String>,
    /// Use, create, change and delete these topics
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    admin_topics: Vec<String>,
    /// Use, create, change, reset and delete these groups
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    admin_groups: Vec<String>,
    /// See every figure, but no message
    #[arg(long)]
    monitor: bool,
    /// Do everything, including managing users
    #[arg(long)]
    admin: bool,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Limits (0 for none)")]
pub struct Limits {
    /// Connections to each server
    #[arg(long, value_name = "N")]
    max_connections: Option<u64>,
    /// Messages sent a second to each set
    #[arg(long, value_name = "N")]
    max_rate: Option<u64>,
    /// Bytes sent a second to each set, such as 10MB
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    max_byte_rate: Option<u64>,
}

impl User {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let sends_secret =
            matches!(self, Self::Create { .. } | Self::Update { new_secret_file: Some(_), .. });
        if sends_secret && global.is_in_the_clear()? {
            note("warning: without TLS, whoever can read this network's traffic sees the secret");
        }
        let options = UserOptions::new();
        let (result, name) = match self {
            Self::List => return global.print(&Listing::of(global.admin().await?.users().await?)),
            Self::Show { name } => {
                return global.print(&Row::of(global.admin().await?.user(&name).await?));
            }
            Self::Create { name, new_secret_file, rights, limits } => {
                let options =
                    rights.list().into_iter().fold(limits.onto(options), UserOptions::grant);
                let (admin, file) = (global.admin().await?, SecretFile::take(new_secret_file)?);
                let created = admin.create_user(&name, &options.secret(&file.secret)).await;
                file.keep_unless_refused(created)?;
                ("created", name)
            }
            Self::Grant { name, rights } => {
                let options = rights.some()?.into_iter().fold(options, UserOptions::grant);
                global.admin().await?.update_user(&name, &options).await?;
                ("updated", name)
            }
            Self::Revoke { name, rights } => {
                let (rights, admin) = (rights.some()?, global.admin().await?);
                let held = admin.user(&name).await?.rights;
                if let Some(missing) = rights.iter().find(|right| !held.contains(right)) {
                    return Err(Failure::new(format!("the user {name} has no right `{missing}`"))
                        .hint(format!("`apogee user show {name}` shows its rights")));
                }
                let options = rights.into_iter().fold(options, UserOptions::revoke);
                admin.update_user(&name, &options).await?;
                ("updated", name)
            }
            Self::Update { name, new_secret_file: None, limits, .. } => {
                if let Limits { max_connections: None, max_rate: None, max_byte_rate: None } =
                    limits
                {
                    return Err(Failure::usage("nothing to change")
                        .hint("give a limit or --new-secret-file, or see `apogee user grant`"));
                }
                global.admin().await?.update_user(&name, &limits.onto(options)).await?;
                ("updated", name)
            }
            Self::Update { name, new_secret_file: Some(path), limits, consent } => {
                consent.ask(&format!("shut out every client that has the old secret of {name}"))?;
                let (admin, file) = (global.admin().await?, SecretFile::take(path)?);
                let options = limits.onto(options).secret(&file.secret);
                file.keep_unless_refused(admin.update_user(&name, &options).await)?;
                ("updated", name)
            }
            Self::Delete { name, consent } => {
                consent.ask(&format!("delete the user {name}"))?;
                global.admin().await?.delete_user(&name).await?;
                ("deleted", name)
            }
        };
        global.print(&Done::new(result, "user", name))
    }
}

impl Rights {
    fn list(self) -> Vec<Right> {
        let each = |patterns: Vec<String>, right: fn(String) -> Right| {
            patterns.into_iter().map(move |pattern| right(pattern.trim().into()))
        };
        let with_patterns = [
            each(self.publish, Right::Publish),
            each(self.consume, Right::Consume),
            each(self.group, Right::Group),
            each(self.admin_topics, Right::AdminTopics),
            each(self.admin_groups, Right::AdminGroups),
        ];
        let others = [self.monitor.then_some(Right::Monitor), self.admin.then_some(Right::Admin)];
        with_patterns.into_iter().flatten().chain(others.into_iter().flatten()).collect()
    }

    fn some(self) -> Result<Vec<Right>, Failure> {
        let none = || Failure::usage("no right is named").hint("add one, such as --publish orders");
        Some(self.list()).filter(|rights| !rights.is_empty()).ok_or_else(none)
    }
}

impl Limits {
    fn onto(self, options: UserOptions) -> UserOptions {
        let options = self.max_connections.into_iter().fold(options, UserOptions::max_connections);
        let options = self.max_rate.into_iter().fold(options, UserOptions::max_messages_per_second);
        self.max_byte_rate.into_iter().fold(options, UserOptions::max_bytes_per_second)
    }
}
