//! `apogee context`: clusters that are saved by name.

mod file;

use std::fmt;

use serde::Serialize;

pub use self::file::Contexts;
use self::file::Saved;
use crate::arguments::{DEFAULT_NAMESERVER, Global, nameserver_variable};
use crate::failure::Failure;
use crate::output::{Consent, Done, Table, note};

#[derive(Debug, clap::Subcommand)]
pub enum Context {
    /// Save the nameservers, the user and the names of its secret and TLS files under a name
    #[command(after_help = "Examples:
  apogee context add test -n test:9876
  apogee context add prod -n ns1:9876,ns2:9876 --user ops --secret-file ops.secret --tls-ca ca.pem")]
    Add {
        /// What to call it
        #[arg(value_parser = name)]
        name: String,
        /// Replace a context of that name
        #[arg(long)]
        replace: bool,
    },
    /// List the contexts, and mark the current one
    #[command(after_help = "Example:\n  apogee context list")]
    List,
    /// Make a context the one that commands use
    #[command(after_help = "Examples:\n  apogee context use prod\n  apogee context use --none")]
    Use {
        /// The context
        #[arg(required_unless_present = "none")]
        name: Option<String>,
        /// Use no context
        #[arg(long, conflicts_with = "name")]
        none: bool,
    },
    /// Forget a context
    #[command(after_help = "Example:\n  apogee context remove staging")]
    Remove {
        /// The context
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    let is_name = (1..=64).contains(&text.chars().count()) && text.chars().all(is_allowed);
    is_name.then(|| text.into()).ok_or("write up to 64 letters, digits, '-', '_' and '.'")
}

impl Context {
    pub fn run(self, global: &Global) -> Result<(), Failure> {
        let (result, name) = match self {
            Self::List => return list(global),
            Self::Add { name, replace } => {
                let nameservers = global.nameservers_flag().ok_or_else(|| {
                    Failure::usage("a context needs nameservers").hint("add -n HOST:PORT,...")
                })?;
                let access = global.access.to_save()?;
                let is_same =
                    |saved: &Saved| saved.nameservers() == nameservers && saved.access == access;
                Contexts::update(|file| match file.contexts.get(&name) {
                    Some(saved) if !replace && is_same(saved) => Ok(()),
                    Some(saved) if !replace => {
                        let saved = saved.nameservers();
                        Err(Failure::new(format!("the context {name} exists, for {saved}"))
                            .hint("pass --replace to replace it"))
                    }
                    _ => {
                        file.contexts.insert(name.clone(), Saved::new(nameservers, access.clone()));
                        Ok(())
                    }
                })?;
                ("saved", name)
            }
            Self::Use { name, .. } => {
                Contexts::update(|file| {
                    name.iter().try_for_each(|name| file.cluster_of(name).map(drop))?;
                    file.current.clone_from(&name);
                    Ok(())
                })?;
                let Some(name) = name else { return global.print(&NoneCurrent { result: "none" }) };
                warn_if_overridden();
                ("current", name)
            }
            Self::Remove { name, consent } => {
                Contexts::load()?.get(&name)?;
                consent.ask(&format!("remove the context {name}"))?;
                let mut was_current = false;
                Contexts::update(|file| {
                    file.contexts.remove(&name);
                    was_current = file.current.take_if(|current| *current == name).is_some();
                    Ok(())
                })?;
                if was_current {
                    note(format_args!(
                        "No context is current, so the default is {DEFAULT_NAMESERVER}"
                    ));
                }
                ("removed", name)
            }
        };
        global.print(&Done::new(result, "context", name))
    }
}

fn list(global: &Global) -> Result<(), Failure> {
    let file = Contexts::load()?;
    if let Some(name) = file.current.as_ref().filter(|name| !file.contexts.contains_key(*name)) {
        note(format_args!("warning: the current context is {name:?}, which does not exist"));
    }
    for fault in file.contexts.keys().filter_map(|name| file.cluster_of(name).err()) {
        note(fault);
    }
    let Contexts { current, contexts } = file;
    if current.is_some() {
        warn_if_overridden();
    }
    let row = |(name, saved): (String, Saved)| Row {
        name,
        nameservers: saved.nameservers(),
        tls: saved.access.tls_ca.is_some(),
        user: saved.access.user,
    };
    global.print(&Listing { current, contexts: contexts.into_iter().map(row).collect() })
}

fn warn_if_overridden() {
    if let Some((variable, _)) = nameserver_variable() {
        note(format_args!("warning: {variable} is set, and beats the current context"));
    }
}

#[derive(Serialize)]
struct NoneCurrent {
    result: &'static str,
}

impl fmt::Display for NoneCurrent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("No context is current")
    }
}

#[derive(Serialize)]
struct Listing {
    current: Option<String>,
    contexts: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    nameservers: String,
    user: Option<String>,
    tls: bool,
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.contexts.iter().map(|Row { name, nameservers, user, tls }| {
            let current = if self.current.as_ref() == Some(name) { "yes" } else { "" };
            let (user, tls) = (user.as_deref().unwrap_or(""), if *tls { "yes" } else { "" });
            [name.into(), current.into(), nameservers.into(), user.into(), tls.into()]
        });
        Table::new(["CONTEXT", "CURRENT", "NAMESERVERS", "USER", "TLS"], rows).fmt(f)
    }
}
