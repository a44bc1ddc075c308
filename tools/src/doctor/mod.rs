//! `apogee doctor`: what is wrong with a cluster, and what to do about it.

mod drains;
mod groups;
mod retention;
mod servers;

use std::fmt::{self, Display};
use std::time::Duration;

use serde::Serialize;

pub use self::servers::SLOW_DISK;
use crate::arguments::Global;
use crate::failure::{CHECK_TLS, Failure, fails_at_tls, lacks_access};
use crate::output::{Escaped, Table, counted};
use crate::values;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee doctor
  apogee doctor --stalled-after 1h --json")]
pub struct Doctor {
    /// Call a group stalled once a message has waited this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::duration)]
    stalled_after: Duration,
}

#[derive(Default, Serialize)]
struct Report {
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    severity: Severity,
    check: &'static str,
    subject: String,
    problem: String,
    advice: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    /// Sends, changes or data are affected now.
    Critical,
    Warning,
}

impl Doctor {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let mut report = Report::default();
        let asked = async {
            let admin = global.client()?.connect().await.map(|client| client.admin());
            Ok::<_, Failure>(match admin {
                Ok(admin) => admin.health().await.map(|health| (admin, health)),
                Err(error) => Err(error),
            })
        };
        match asked.await? {
            Ok((admin, health)) => {
                servers::examine(&health, &mut report);
                drains::examine(&admin, &health.cluster.sets, &mut report).await;
                retention::examine(&admin, &health, &mut report).await;
                groups::examine(&admin, self.stalled_after, &mut report).await;
            }
            Err(error) if lacks_access(&error) => report.add(
                (Severity::Warning, "unchecked", "cluster"),
                format!("nothing could be checked: {error}"),
                "log in with --user NAME --secret-file FILE, as a user with the right --monitor",
            ),
            Err(error) if fails_at_tls(&error) => report.add(
                (Severity::Critical, "quorum", "nameservers"),
                format!("nothing else could be checked: {error}"),
                CHECK_TLS,
            ),
            Err(error) => report.add(
                (Severity::Critical, "quorum", "nameservers"),
                format!("nothing else could be checked: {error}"),
                "start the nameservers, or name the right ones with -n HOST:PORT",
            ),
        }
        report.findings.sort_by_key(|finding| finding.severity);
        global.print(&report)?;
        match report.findings.len() {
            0 => Ok(()),
            count => Err(Failure::new(format!("found {}", counted(count as u64, "problem")))),
        }
    }
}

impl Report {
    fn add(
        &mut self,
        (severity, check, subject): (Severity, &'static str, &str),
        problem: impl Into<String>,
        advice: impl Into<String>,
    ) {
        let (subject, problem, advice) = (subject.into(), problem.into(), advice.into());
        self.findings.push(Finding { severity, check, subject, problem, advice });
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.findings.is_empty() {
            return f.write_str("Found nothing wrong");
        }
        let numbered = || (1u32..).zip(&self.findings);
        let rows = numbered().map(|(number, it)| {
            let severity = if it.severity == Severity::Critical { "critical" } else { "warning" };
            let (subject, problem) = ((&it.subject).into(), (&it.problem).into());
            [number.into(), severity.into(), it.check.into(), subject, problem]
        });
        let table = Table::new(["#", "SEVERITY", "CHECK", "SUBJECT", "PROBLEM"], rows);
        writeln!(f, "{table}\nWhat to do:")?;
        numbered().try_for_each(|(n, it)| writeln!(f, "{n}. {}", Escaped(it.advice.as_bytes())))
    }
}
