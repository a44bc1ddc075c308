//! `apogee txn`.

mod report;

use apogeemq_client::admin::{TransactionState, Undecided};
use apogeemq_client::{DecideError, Decision, MessageId, TransactionId};
use clap::ArgGroup;

use self::report::{Described, Details, List, Rechecked};
use crate::arguments::Global;
use crate::failure::{Failure, MissingSets};
use crate::output::{Consent, Done};
use crate::values;

#[derive(Debug, clap::Subcommand)]
pub enum Txn {
    /// Count the undecided transactions, and list them
    #[command(after_help = "Examples:
  apogee txn list
  apogee txn list --topic orders --group order-service --parked --json")]
    List {
        #[command(flatten)]
        scope: Scope,
        /// Only those that have run out of checks
        #[arg(long)]
        parked: bool,
        /// The most to show. With 0 they are only counted
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
    },
    /// Show a transaction, decided or not, with its message
    #[command(override_usage = "apogee txn show [OPTIONS] <ID|TOPIC MESSAGE_ID>")]
    #[command(after_help = "Examples:
  apogee txn show orders:broker-a:7:3:1042:1
  apogee txn show orders 5F3A9C0E17B2D84619B58C31A7E00000")]
    Show {
        /// A transaction id, or the topic of the message id that follows
        #[arg(value_name = "ID|TOPIC")]
        subject: String,
        /// The id of its message
        message_id: Option<MessageId>,
    },
    /// Commit a transaction in place of its producer, so that its message is delivered
    #[command(after_help = "Example:\n  apogee txn commit orders:broker-a:7:3:1042:1 --yes")]
    Commit(Decide),
    /// Roll a transaction back in place of its producer, so that its message is never delivered
    #[command(after_help = "Example:\n  apogee txn rollback orders:broker-a:7:3:1042:1")]
    Rollback(Decide),
    /// Have the producers asked again, at once and then as often as about a new transaction
    #[command(group(ArgGroup::new("which").args(["id", "parked"]).required(true)))]
    #[command(override_usage = "apogee txn recheck [OPTIONS] <ID|--parked>")]
    #[command(after_help = "Examples:
  apogee txn recheck orders:broker-a:7:3:1042:1
  apogee txn recheck --parked --topic orders")]
    Recheck {
        /// The id that `apogee txn list` printed
        #[arg(conflicts_with_all = ["topic", "group"])]
        id: Option<TransactionId>,
        /// Every one that has run out of checks
        #[arg(long)]
        parked: bool,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(Debug, clap::Args)]
pub struct Scope {
    /// Only those of this topic
    #[arg(short, long, value_parser = values::topic)]
    topic: Option<String>,
    /// Only those of this producer group
    #[arg(short, long, value_parser = values::group)]
    group: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Decide {
    /// The id that `apogee txn list` printed
    id: TransactionId,
    #[command(flatten)]
    consent: Consent,
}

impl Txn {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::List { scope, parked, limit } => list(scope, parked, limit, global).await,
            Self::Show { subject, message_id: Some(id) } => find(&subject, &id, global).await,
            Self::Show { subject, message_id: None } => show(&subject, global).await,
            Self::Commit(decide) => decide.run(Decision::Commit, global).await,
            Self::Rollback(decide) => decide.run(Decision::RollBack, global).await,
            Self::Recheck { id: Some(id), .. } => recheck(&id, global).await,
            Self::Recheck { id: None, scope, .. } => {
                let count = global.admin().await?.recheck_all(&scope.undecided(true)).await?;
                global.print(&Rechecked::new(count))
            }
        }
    }
}

impl Scope {
    fn undecided(self, parked_only: bool) -> Undecided {
        let which = if parked_only { Undecided::all().parked() } else { Undecided::all() };
        let which = self.topic.into_iter().fold(which, Undecided::topic);
        self.group.into_iter().fold(which, Undecided::producer_group)
    }
}

impl Decide {
    async fn run(self, decision: Decision, global: &Global) -> Result<(), Failure> {
        let Self { id, consent } = self;
        let (verb, result) = match decision {
            Decision::Commit => ("commit", "committed"),
            Decision::RollBack => ("roll back", "rolled-back"),
        };
        consent.ask(&format!("{verb} the transaction {id}"))?;
        match global.admin().await?.decide(&id, decision).await {
            Ok(()) => global.print(&Done::new(result, "transaction", id.to_string())),
            Err(ref error @ DecideError::Unknown { ref cause, .. }) => {
                Err(Failure::new(error).hint_for(cause))
            }
            Err(error) => Err(Failure::new(error)),
        }
    }
}

async fn list(scope: Scope, parked: bool, limit: usize, global: &Global) -> Result<(), Failure> {
    let mut listing = global.admin().await?.transactions(&scope.undecided(parked)).await?;
    let (mut list, mut failure) = (List::new(&listing), None);
    while list.transactions.len() < limit {
        match listing.try_next().await {
            Ok(Some(transaction)) => list.transactions.push(Described::new(&transaction)),
            Ok(None) => break,
            Err(error) => {
                failure = Some(Failure::from(error).context("the list is incomplete"));
                break;
            }
        }
    }
    let wanted = list.parked.zip(list.open).map(|(n, open)| if parked { n } else { n + open });
    list.is_cut = list.transactions.len() == limit && limit > 0 && wanted != Some(limit as u64);
    global.print(&list)?;
    list.unreachable.check("the list is incomplete")?;
    failure.map_or(Ok(()), Err)
}

async fn show(id: &str, global: &Global) -> Result<(), Failure> {
    let id: TransactionId = id.parse().map_err(|error| {
        Failure::usage(error).hint("to look for a message id, put its topic before it")
    })?;
    let transaction = global.admin().await?.transaction(&id).await?;
    if transaction.state == TransactionState::Lost {
        let fault = "does not exist; if it did, its half message was lost in a crash";
        return Err(Failure::new(format!("transaction {id} {fault}")));
    }
    global.print(&Details::new(&transaction))
}

async fn find(topic: &str, id: &MessageId, global: &Global) -> Result<(), Failure> {
    let topic = values::topic(topic).map_err(Failure::usage)?;
    let found = global.admin().await?.find_transaction(&topic, id).await?;
    found.transactions.iter().try_for_each(|found| global.print(&Details::new(found)))?;
    MissingSets::new(&found.unreachable).check("the search is incomplete")?;
    if found.transactions.is_empty() {
        return Err(Failure::new(format!("no transaction in {topic} has the message id {id}")));
    }
    Ok(())
}

async fn recheck(id: &TransactionId, global: &Global) -> Result<(), Failure> {
    if !global.admin().await?.recheck(id).await? {
        return Err(Failure::new(format!("transaction {id} is neither open nor parked"))
            .hint(format!("`apogee txn show {id}` says what became of it")));
    }
    global.print(&Rechecked::new(1))
}
