//! How transactions are shown.

use std::fmt;

use apogeemq_client::admin::{TransactionInfo, Transactions};
use serde::Serialize;

use crate::failure::MissingSets;
use crate::message::Shown;
use crate::output::{Cell, Escaped, Table, counted, grouped, moment, or_unknown};

/// A transaction without its body, so that a list may be long.
#[derive(Serialize)]
pub struct Described {
    id: String,
    topic: String,
    state: &'static str,
    checks: u32,
    producer_group: Option<String>,
    message_id: Option<String>,
    stored_at: Option<String>,
    keys: Vec<String>,
}

#[derive(Serialize)]
pub struct Details<'a> {
    #[serde(flatten)]
    described: Described,
    message: Option<Shown<'a>>,
}

#[derive(Serialize)]
pub struct List {
    pub open: Option<u64>,
    pub parked: Option<u64>,
    pub unreachable: MissingSets,
    pub transactions: Vec<Described>,
    /// Whether the limit left any out.
    #[serde(skip)]
    pub is_cut: bool,
}

#[derive(Serialize)]
pub struct Rechecked {
    result: &'static str,
    transactions: u64,
}

impl Described {
    pub fn new(transaction: &TransactionInfo) -> Self {
        let message = transaction.message.as_ref();
        Self {
            id: transaction.id.to_string(),
            topic: transaction.id.topic().into(),
            state: transaction.state.as_str(),
            checks: transaction.checks,
            producer_group: transaction.producer_group.clone(),
            message_id: message.map(|message| message.id().to_string()),
            stored_at: message.map(|message| moment(message.stored_at())),
            keys: message.iter().flat_map(|message| message.keys()).map(String::from).collect(),
        }
    }

    fn row(&self) -> [Cell; 7] {
        let text = |text: &Option<String>| text.as_deref().unwrap_or_default().into();
        [
            (&self.id).into(),
            self.state.into(),
            self.checks.into(),
            text(&self.stored_at),
            text(&self.producer_group),
            text(&self.message_id),
            self.keys.join(",").into(),
        ]
    }
}

impl<'a> Details<'a> {
    pub fn new(transaction: &'a TransactionInfo) -> Self {
        let message = transaction.message.as_ref().map(Shown);
        Self { described: Described::new(transaction), message }
    }
}

impl List {
    pub fn new(listing: &Transactions) -> Self {
        Self {
            open: listing.open(),
            parked: listing.parked(),
            unreachable: MissingSets::new(listing.unreachable()),
            transactions: Vec::new(),
            is_cut: false,
        }
    }
}

impl Rechecked {
    pub fn new(transactions: u64) -> Self {
        Self { result: "rechecked", transactions }
    }
}

impl fmt::Display for Details<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Described { id, state, checks, producer_group, .. } = &self.described;
        let mut field =
            |name: &str, value: &str| writeln!(f, "{name:<11} {}", Escaped(value.as_bytes()));
        field("Transaction", id)?;
        field("State", state)?;
        producer_group.iter().try_for_each(|group| field("Group", group))?;
        if *checks > 0 {
            field("Checked", &counted((*checks).into(), "time"))?;
        }
        match &self.message {
            Some(message) => write!(f, "\nIts half message:\n{message}"),
            None => write!(f, "\nIts half message is gone or cannot be read"),
        }
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.transactions.is_empty() {
            let header = ["ID", "STATE", "CHECKS", "BEGUN", "GROUP", "MESSAGE", "KEYS"];
            writeln!(f, "{}", Table::new(header, self.transactions.iter().map(Described::row)))?;
        }
        write!(f, "Open: {}. Parked: {}", or_unknown(self.open), or_unknown(self.parked))?;
        if self.is_cut {
            let shown = grouped(self.transactions.len() as u64);
            write!(f, ". The first {shown} are shown; --limit shows more")?;
        }
        Ok(())
    }
}

impl fmt::Display for Rechecked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} will be checked again", counted(self.transactions, "transaction"))
    }
}
