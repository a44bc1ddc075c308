//! What an import has done, or would do.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::layout;
use super::leftovers::Leftover;
use super::spool::{Lot, Role};
use super::state::State;
use super::survey::Survey;
use crate::output::{Cell, Table, counted};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Report {
    pub dry_run: bool,
    pub topics: Vec<Topic>,
    pub groups: Vec<String>,
    /// Of the topics, by this run. This and the next are `None` if they were not asked for.
    pub messages: Option<u64>,
    pub cut_over: Option<CutOver>,
    pub left_behind: Vec<Leftover>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Topic {
    name: String,
    sets: Vec<String>,
    queues: u32,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct CutOver {
    /// One for each group and topic.
    positions: u64,
    delayed: u64,
    retries: u64,
    dead_letters: u64,
}

impl Report {
    pub fn new(survey: &Survey<'_>, state: &State, dry_run: bool) -> Self {
        let topics = survey.topics.iter().map(|name| {
            let (sets, queues) = layout::shape(&state.lanes[name]);
            Topic { name: name.clone(), sets: sets.into_iter().map(String::from).collect(), queues }
        });
        let groups = survey.groups.keys().cloned().collect();
        Self { dry_run, topics: topics.collect(), groups, ..Self::default() }
    }
}

impl CutOver {
    pub fn new(positions: usize, lots: &[Lot]) -> Self {
        let mut counts =
            Self { positions: positions as u64, delayed: 0, retries: 0, dead_letters: 0 };
        for lot in lots {
            *match lot.destination.role {
                Role::Delayed { .. } => &mut counts.delayed,
                Role::Retry { .. } => &mut counts.retries,
                Role::Dead { .. } => &mut counts.dead_letters,
            } += lot.messages;
        }
        counts
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.topics.is_empty() {
            let row = |it: &Topic| [(&it.name).into(), it.queues.into(), it.sets.join(",").into()];
            writeln!(
                f,
                "{}",
                Table::new(["TOPIC", "QUEUES", "SETS"], self.topics.iter().map(row))
            )?;
        }
        let mut counts =
            vec![(self.topics.len() as u64, "topic"), (self.groups.len() as u64, "group")];
        counts.extend(self.messages.map(|messages| (messages, "message")));
        let mut parts =
            Vec::from_iter(counts.into_iter().map(|(count, noun)| counted(count, noun)));
        if let Some(CutOver { positions, delayed, retries, dead_letters }) = self.cut_over {
            parts.extend([
                counted(positions, "position"),
                counted(delayed, "delayed message"),
                counted(retries, "retry").replace("retrys", "retries"),
                counted(dead_letters, "dead letter"),
            ]);
        }
        writeln!(
            f,
            "{} {}",
            if self.dry_run { "Would import" } else { "Imported" },
            parts.join(", ")
        )?;
        match (self.messages, &self.cut_over) {
            (None, _) => writeln!(f, "Messages are copied only with --messages or --cut-over")?,
            (_, None) => writeln!(
                f,
                "Positions, delayed messages, retries and dead letters come with --cut-over"
            )?,
            _ => {}
        }
        if self.left_behind.is_empty() {
            return Ok(());
        }
        let row = |it: &Leftover| {
            let mut detail = it.detail.clone();
            if let [first, rest @ ..] = &it.message_ids[..] {
                detail += &format!(": {first}{}", if rest.is_empty() { "" } else { ", ..." });
            }
            let messages = it.messages.map_or("".into(), Cell::from);
            [it.kind.label().into(), (&it.name).into(), messages, detail.into()]
        };
        let header = ["LEFT BEHIND", "OF", "MESSAGES", "DETAIL"];
        write!(f, "\n{}", Table::new(header, self.left_behind.iter().map(row)))
    }
}
