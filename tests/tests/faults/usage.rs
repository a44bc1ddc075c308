//! What a server holds of memory, file handles and disk, and whether that keeps growing.
//!
//! The first quarter of a run is for warming up. The median of the last quarter is then held against
//! that of the second, so that what piles up during a fault does not count.

use std::path::Path;

use crate::damage::files;

pub struct Usage {
    pub name: String,
    pub starts: usize,
    pub samples: Vec<Sample>,
    /// The ends of the names of files that retention and compaction leave, while none has been seen.
    unseen: Vec<&'static str>,
}

/// An amount of each of [`RESOURCES`].
#[derive(Clone, Copy)]
pub struct Sample([u64; 3]);

/// Each with how much it may grow besides a quarter.
const RESOURCES: [(&str, u64); 3] =
    [("memory, KiB", 4096), ("file handles", 16), ("disk, KiB", 1024)];

/// What a broker may add to its memory when it first leads and works off a backlog. Under this many
/// samples, a run is too short for each to have done so while warming up.
const FIRST_LEAD: (u64, usize) = (12 << 10, 1000);

impl Usage {
    pub fn new(name: String, is_broker: bool) -> Self {
        let unseen = if is_broker { vec!["/snapshot", ".kept"] } else { vec![] };
        Self { name, starts: 0, samples: Vec::new(), unseen }
    }

    pub fn look_for_housekeeping(&mut self, folder: &Path) {
        self.unseen
            .retain(|end| !files(folder).iter().any(|it| it.to_string_lossy().ends_with(end)));
    }

    /// The median of a resource in each quarter of the run.
    fn medians(&self, resource: usize) -> [u64; 4] {
        [0, 1, 2, 3].map(|quarter| {
            let [start, end] = [quarter, quarter + 1].map(|it| it * self.samples.len() / 4);
            let mut amounts =
                Vec::from_iter(self.samples[start..end].iter().map(|it| it.0[resource]));
            amounts.sort_unstable();
            amounts.get(amounts.len() / 2).copied().unwrap_or_default()
        })
    }

    fn problems(&self) -> Vec<String> {
        let name = &self.name;
        let mut problems =
            Vec::from_iter(self.unseen.iter().map(|end| format!("{name} never had a file *{end}")));
        if self.samples.len() < 20 {
            problems.push(format!("{name} was hardly ever up"));
        }
        let mut resources = RESOURCES;
        if self.samples.len() < FIRST_LEAD.1 {
            resources[0].1 += FIRST_LEAD.0;
        }
        for (resource, (what, slack)) in resources.into_iter().enumerate() {
            let [_, early, _, late] = self.medians(resource);
            if late > early + early / 4 + slack {
                problems.push(format!("{name} grew from {early} to {late} ({what})"));
            }
        }
        problems
    }
}

impl Sample {
    /// Memory is the resident pages that no file backs. The disk has only this folder on it, and
    /// counts deleted files too while they are open or mapped.
    pub fn take(pid: u32, folder: &Path) -> Option<Self> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
        let memory = memory.trim().strip_suffix(" kB")?.parse().ok()?;
        let handles = std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count() as u64;
        let disk = rustix::fs::statvfs(folder).ok()?;
        Some(Self([memory, handles, (disk.f_blocks - disk.f_bfree) * disk.f_frsize / 1024]))
    }
}

/// Prints the figures, and returns what is wrong with them.
pub fn report(servers: &[Usage]) -> Vec<String> {
    println!("The median in each quarter of the run, and then the most:");
    let titles = RESOURCES.map(|(what, _)| format!("{what:>30}")).join(" |");
    println!("{:12} starts |{titles}", "");
    for usage in servers {
        let columns = [0, 1, 2].map(|resource| {
            let most = usage.samples.iter().map(|it| it.0[resource]).max();
            let amounts = usage.medians(resource).into_iter().chain(most);
            String::from_iter(amounts.map(|amount| format!("{amount:6}")))
        });
        println!("{:12} {:6} |{}", usage.name, usage.starts, columns.join(" |"));
    }
    servers.iter().flat_map(Usage::problems).collect()
}

#[test]
fn steady_growth_counts_and_warming_up_or_a_burst_does_not() {
    let problems = |amounts: fn(u64) -> [u64; 3]| {
        let samples = (0..4000).map(amounts).map(Sample).collect();
        Usage { samples, ..Usage::new("it".into(), false) }.problems().len()
    };
    assert_eq!(problems(|at| [at.min(900) * 20, 30, 5000]), 0);
    assert_eq!(problems(|at| if at > 3700 { [90_000; 3] } else { [9000, 30, 5000] }), 0);
    assert_eq!(problems(|at| [9000 + at * 5, 30, 5000]), 1);
    assert_eq!(problems(|at| [9000, 30 + at / 50, 5000 + at * 2]), 2);
}
