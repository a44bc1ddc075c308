//! The steps of an import, in their order.

use std::cell::RefCell;
use std::time::Duration;

use apogeemq_client::Admin;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, sleep_until};

use super::copy::{self, AllMarks, Copier};
use super::cut::{self, Cut, Seen};
use super::delayed::Delivered;
use super::gather::Gatherer;
use super::leftovers::{Leftover, Leftovers};
use super::load::{self, Outlet};
use super::marks::Marks;
use super::report::{CutOver, Report};
use super::source::Source;
use super::spool::{self, Lot};
use super::state::{Folder, State, start_over};
use super::survey::Survey;
use super::{Part, Rocketmq, halves, layout};
use crate::failure::Failure;

const STOP_CLIENTS: &str = "stop the producers and consumers, and run the same command again";

pub struct Run<'a> {
    pub flags: &'a Rocketmq,
    pub admin: Admin,
    pub timeout: Duration,
    /// `None` if nothing is to be saved.
    pub folder: Option<Folder>,
}

impl Run<'_> {
    /// Everything up to the cut, which it saves if one is asked for.
    pub async fn copy(&self, source: &Source, state: &mut State) -> Result<Report, Failure> {
        let (Self { flags, admin, .. }, mut left) = (self, Leftovers::default());
        let sets = admin.cluster().await?.sets;
        let mut ours = sets.iter().flat_map(|set| &set.brokers);
        if ours.any(|ours| source.brokers.iter().any(|theirs| theirs.address() == ours.address)) {
            return Err(Failure::usage("--from and -n name the same cluster"));
        }
        let survey = Survey::take(source, &flags.topics, &mut left).await?;
        let running = Vec::from_iter(survey.running_groups()).join(", ");
        if flags.cut_over && !flags.dry_run && !flags.force && !running.is_empty() {
            let cause = format!("these groups still have consumers in RocketMQ: {running}");
            return Err(Failure::new(cause).hint(STOP_CLIENTS));
        }
        layout::plan(&survey, &sets, &flags.map, state, &mut left)?;
        let mut report = Report::new(&survey, state, flags.dry_run);
        // The layout is saved first, so that a later run gives no queue another meaning.
        self.folder.iter().try_for_each(|folder| folder.save(state))?;
        layout::create_topics(admin, &survey, state, flags.dry_run, &mut left).await?;
        if !flags.dry_run {
            layout::create_groups(admin, &survey, state).await?;
        }
        if flags.cut_over {
            return self.cut((source, &survey), state, report, left).await;
        }
        if flags.messages {
            let marks = survey.brokers.iter().map(async |it| {
                Ok::<_, Failure>((it.broker.name.clone(), Marks::of_topics(&survey, it).await?))
            });
            let marks = try_join_all(marks).await?.into_iter().collect();
            report.messages = Some(self.copy_topics(&survey, &marks, state, &mut left).await?.0);
        }
        halves::note_undecided(&survey, &mut left).await?;
        Ok(Report { left_behind: left.into_list(), ..report })
    }

    /// Does what is left after the cut.
    pub async fn load(&self, state: &mut State) -> Result<(), Failure> {
        let (Some(folder), Some(cut)) = (&self.folder, &mut state.cut) else { return Ok(()) };
        if cut.is_loaded {
            return Ok(());
        }
        let (admin, id) = (&self.admin, state.id);
        // Nothing is copied after the cut, since delayed messages may already have followed.
        let check_copies = async || {
            let lost = copy::shortfall(admin, id, &state.lanes, &cut.ends).await?;
            lost.map_or(Ok(()), |cause| Err(start_over(cause)))
        };
        check_copies().await?;
        for cut::Place { group, topic, set, offsets } in &cut.places {
            admin.importer(topic, set, id).await?.place_group(group, offsets).await?;
        }
        load::load(admin, id, &cut.lots, folder.spool()).await?;
        // A set may answer a send a little before it has committed it.
        let deadline = Instant::now() + self.timeout;
        while let Err(failure) = load::check(admin, id, &cut.lots).await {
            if Instant::now() >= deadline {
                return Err(failure);
            }
            sleep(Duration::from_millis(100)).await;
        }
        check_copies().await?;
        cut.is_loaded = true;
        folder.save(state)?;
        // It holds users' messages, and is of no more use.
        _ = std::fs::remove_file(folder.spool());
        Ok(())
    }

    async fn cut(
        &self,
        (source, survey): (&Source, &Survey<'_>),
        state: &mut State,
        mut report: Report,
        mut left: Leftovers,
    ) -> Result<Report, Failure> {
        let (Self { flags, admin, .. }, left_mut) = (self, &mut left);
        let snapshots = try_join_all(survey.brokers.iter().map(async |it| {
            let delivered = Delivered::ask(it, self.timeout).await?;
            Ok::<_, Failure>((it, delivered, Marks::of_everything(survey, it).await?))
        }));
        let (snapshots, quiet_at) = (snapshots.await?, Instant::now() + flags.quiet_for);
        let spool = spool::Writer::create(self.folder.as_ref().map(Folder::spool))?;
        let mut gatherer = Gatherer { survey, state, flags, spool, left: left_mut };
        let mut marks = AllMarks::new();
        for (it, delivered, own) in snapshots {
            gatherer.gather(it, &delivered, &own).await?;
            marks.insert(it.broker.name.clone(), own);
        }
        let mut lots = gatherer.spool.finish()?;
        let (messages, ends) = self.copy_topics(survey, &marks, state, &mut left).await?;
        let has_positions = !flags.without.contains(&Part::Positions);
        let positions = survey.subscriptions().filter(|_| has_positions).count();
        (report.messages, report.cut_over) = (Some(messages), Some(CutOver::new(positions, &lots)));
        let Some(folder) = &self.folder else {
            halves::note_undecided(survey, &mut left).await?;
            return Ok(Report { left_behind: left.into_list(), ..report });
        };

        let places =
            if has_positions { cut::places(survey, state, &ends, &mut left) } else { vec![] };
        if !flags.force {
            sleep_until(quiet_at).await;
        }
        // A transaction that is committed between these two shows in both, and never in neither.
        halves::note_undecided(survey, &mut left).await?;
        let seen = Seen::new(survey, marks);
        if !flags.force {
            check_quiet(&changes(source, &flags.topics, &seen).await?)?;
        }
        for Lot { destination, base, .. } in &mut lots {
            *base = Outlet::open(admin, state.id, destination).await?.held;
        }
        if let Some(cause) = copy::shortfall(admin, state.id, &state.lanes, &ends).await? {
            return Err(Failure::new(cause).hint("run the same command again"));
        }
        report.left_behind = left.into_list();
        let wanted = flags.topics.clone();
        state.cut = Some(Cut {
            wanted,
            seen,
            ends,
            places,
            lots,
            report: report.clone(),
            is_loaded: false,
        });
        folder.save(state).map(|()| report)
    }

    async fn copy_topics(
        &self,
        survey: &Survey<'_>,
        marks: &AllMarks,
        state: &mut State,
        left: &mut Leftovers,
    ) -> Result<(u64, copy::Ends), Failure> {
        let (Self { flags, admin, .. }, timeout) = (self, self.timeout);
        let tasks = copy::tasks(admin, (survey, marks), flags, state, left).await?;
        let Some(folder) = &self.folder else {
            return Ok((copy::messages_in(&tasks), copy::Ends::new()));
        };
        Copier { admin, flags, folder, state: RefCell::new(state), timeout }.run(tasks, left).await
    }
}

/// What clients have done in the source since the cut.
pub async fn changes(
    source: &Source,
    wanted: &[String],
    seen: &Seen,
) -> Result<Vec<Leftover>, Failure> {
    let now = Survey::take(source, wanted, &mut Leftovers::default()).await?;
    let mut changes = Leftovers::default();
    seen.note_changes(&now, &mut changes).await?;
    Ok(changes.into_list())
}

fn check_quiet(changes: &[Leftover]) -> Result<(), Failure> {
    if changes.is_empty() {
        return Ok(());
    }
    let lines = changes.iter().take(20).map(|it| format!("\n  {} of {}", it.kind.label(), it.name));
    let lines: String = lines.collect();
    Err(Failure::new(format!("RocketMQ is still in use, so there is no cut-over yet:{lines}"))
        .hint(STOP_CLIENTS))
}
