//! `apogee lag`.

mod report;
mod trend;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant, SystemTime};

use apogeemq_client::{Admin, Error};
use tokio::time::sleep;

use self::report::Report;
pub use self::report::Stuck;
use crate::arguments::Global;
use crate::failure::{Failure, stop_on_signal};
use crate::output::{Format, moment, note, push_json_line, span, write_unless_closed};
use crate::values;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  apogee lag
  apogee lag --group billing --topic orders --max 1000 --max-age 5m
  apogee lag --group billing --queues
  apogee lag --rates
  apogee lag --watch --interval 5s")]
#[command(group = clap::ArgGroup::new("sampling").args(["watch", "rates"]).multiple(true))]
pub struct Lag {
    /// Only this group
    #[arg(short, long, value_parser = values::group)]
    group: Option<String>,
    /// Only this topic
    #[arg(short, long, value_parser = values::topic)]
    topic: Option<String>,
    /// Also show each queue
    #[arg(long)]
    queues: bool,
    /// Exit with status 1 if the total is above N
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// Exit with status 1 if a message that waits or is held is older than this
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    max_age: Option<Duration>,
    /// Take two samples, and add send and ack rates and the time to catch up
    #[arg(long)]
    rates: bool,
    /// Report again and again until Ctrl-C, with rates from the second report on
    #[arg(short, long)]
    watch: bool,
    /// The time between samples
    #[arg(long, value_name = "DURATION", default_value = "2s", requires = "sampling")]
    #[arg(value_parser = values::duration)]
    interval: Duration,
}

impl Lag {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let admin = global.admin().await?;
        if self.watch {
            let stop = stop_on_signal()?;
            let mut verdict = Err(Failure::new("stopped before the first report"));
            let watched = self.keep_watching(&admin, global.format(), &mut verdict);
            return stop.run_until_cancelled(watched).await.unwrap_or(Ok(())).and(verdict);
        }
        let mut report = self.sample(&admin).await?;
        if self.rates {
            sleep(self.interval).await;
            report = self.sample(&admin).await?.since(&report);
        }
        global.print(&report)?;
        self.judge(&report)
    }

    async fn sample(&self, admin: &Admin) -> Result<Report, Error> {
        let lag = admin.lag(self.group.as_deref(), self.topic.as_deref()).await?;
        Ok(Report::new(&lag, Instant::now(), self.queues))
    }

    /// Ends when stdout is closed. `verdict` is always that on the latest sample.
    async fn keep_watching(
        &self,
        admin: &Admin,
        format: Format,
        verdict: &mut Result<(), Failure>,
    ) -> Result<(), Failure> {
        let lead = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
        let mut earlier = None;
        loop {
            match self.sample(admin).await {
                Ok(mut report) => {
                    if let Some(earlier) = &earlier {
                        report = report.since(earlier);
                    }
                    *verdict = self.judge(&report);
                    let mut text = Vec::new();
                    match format {
                        Format::Json => push_json_line(&mut text, &report),
                        Format::People => {
                            let now = moment(SystemTime::now());
                            text = format!("{lead}{now}\n{report}\n\n").into();
                        }
                    }
                    if !write_unless_closed(text).await? {
                        return Ok(());
                    }
                    earlier = Some(report);
                }
                Err(error) if error.is_transient() => {
                    (*verdict, earlier) = (Err(Failure::from(error)), None);
                }
                Err(error) => return Err(error.into()),
            }
            verdict.as_ref().err().into_iter().for_each(note);
            sleep(self.interval).await;
        }
    }

    fn judge(&self, report: &Report) -> Result<(), Failure> {
        report.unreachable.check("the total lag is unknown")?;
        if let Some((total, max)) = report.total.zip(self.max).filter(|(total, max)| total > max) {
            return Err(Failure::new(format!("the lag is {total}, which is above --max {max}")));
        }
        let Some((max, (oldest, age))) = self.max_age.zip(report.oldest()) else { return Ok(()) };
        match age {
            Some(age) if age <= max => Ok(()),
            Some(age) => Err(Failure::new(format!(
                "{oldest} is {} old, which is above --max-age {}",
                span(age),
                span(max)
            ))),
            None => Err(Failure::new(format!("the age of {oldest} is unknown"))),
        }
    }
}
