//! `apogee store verify`.

use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;

use apogeemq_store::{Seen, Verdict};
use serde::Serialize;

use super::{open, within};
use crate::arguments::Global;
use crate::failure::Failure;
use crate::output::{Table, counted};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  apogee store verify /var/lib/apogee/broker-a")]
pub struct Verify {
    /// The broker's data folder
    dir: PathBuf,
}

#[derive(Default, Serialize)]
struct Report {
    damaged: bool,
    start: u64,
    end: u64,
    records: u64,
    messages: u64,
    bytes: u64,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    verdict: &'static str,
    file: String,
    offset: u64,
    fault: String,
}

impl Verify {
    pub fn run(self, global: &Global) -> Result<(), Failure> {
        let (inspection, mut notes) = open(&self.dir)?;
        let start = inspection.start().0;
        let (mut report, mut unknown) = (Report { start, end: start, ..Report::default() }, None);
        let verified = inspection.verify(|seen| {
            match seen {
                Seen::Record { path, position, record, .. } => {
                    if let Err(error) = notes.read(record.note()) {
                        unknown = Some(format!("{path:?} at offset {position}: {error}"));
                        return ControlFlow::Break(());
                    }
                    let counts = record.placements().iter().map(|run| u64::from(run.count));
                    report.messages += counts.sum::<u64>();
                    report.records += 1;
                    report.bytes += record.size() as u64;
                    report.end = report.end.max(record.tip().next.0);
                }
                Seen::Finding(finding) => {
                    report.damaged |= finding.verdict == Verdict::Damage;
                    report.findings.push(Finding {
                        verdict: match finding.verdict {
                            Verdict::Damage => "damage",
                            Verdict::TornTail => "torn-tail",
                            Verdict::Rebuildable => "rebuildable",
                            Verdict::Leftover => "leftover",
                        },
                        file: within(&self.dir, &finding.path),
                        offset: finding.position,
                        fault: finding.fault,
                    });
                }
            }
            ControlFlow::Continue(())
        });
        if let Some(cause) = verified.err().map(|error| error.to_string()).or(unknown) {
            return Err(Failure::new(cause).context("the folder was not verified"));
        }
        global.print(&report)?;
        match report.damaged {
            true => Err(Failure::new(format!("{:?} is damaged", self.dir)).hint(
                "a broker mends damage that it meets from an in-sync replica; \
                 without one, restore the files that are named",
            )),
            false => Ok(()),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.findings.is_empty() {
            let rows = self.findings.iter().map(|Finding { verdict, file, offset, fault }| {
                // Without separators, so that it can be given to `dd` or `xxd`.
                [(*verdict).into(), file.into(), offset.to_string().into(), fault.into()]
            });
            writeln!(f, "{}", Table::new(["VERDICT", "FILE", "OFFSET", "FAULT"], rows))?;
        }
        let (records, messages) =
            (counted(self.records, "record"), counted(self.messages, "message"));
        let Self { start, end, .. } = self;
        writeln!(f, "Whole: {records} with {messages}. The log is read from {start} to {end}.")?;
        f.write_str(match (self.damaged, self.findings.is_empty()) {
            (true, _) => "Data is damaged or missing.",
            (false, true) => "No damage.",
            (false, false) => "No damage. The broker puts the above right by itself.",
        })
    }
}
