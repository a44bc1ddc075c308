//! The progress bar.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio_util::task::AbortOnDropHandle;

use super::{counted, grouped, note};

/// Work that ends sooner than this never shows a bar.
const QUIET_START: Duration = Duration::from_millis(500);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// A line on stderr that follows long work, if stderr is a terminal. It is wiped on drop.
///
/// The work only stores numbers; a task of its own does the drawing.
pub struct Progress {
    counts: Arc<Counts>,
    drawing: Option<(ProgressBar, AbortOnDropHandle<()>)>,
}

#[derive(Default)]
struct Counts {
    messages: AtomicU64,
    position: AtomicU64,
}

impl Progress {
    /// Starts following work that is complete at position `length`, if that is known.
    pub fn start(verb: &'static str, length: Option<u64>) -> Self {
        let mut progress = Self::hidden();
        if io::stderr().is_terminal() {
            let template = match length {
                Some(_) => "{prefix} [{bar:24}] {percent:>3}% {wide_msg}",
                None => "{prefix} {spinner} {wide_msg}",
            };
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden())
                .with_style(style.progress_chars("=> "))
                .with_prefix(verb);
            let task = tokio::spawn(draw(bar.clone(), progress.counts.clone()));
            progress.drawing = Some((bar, AbortOnDropHandle::new(task)));
        }
        progress
    }

    /// One that shows nothing, for when the terminal is needed for something else.
    pub fn hidden() -> Self {
        Self { counts: Arc::default(), drawing: None }
    }

    /// Records how many messages are done, where the length counts messages.
    pub fn set(&self, messages: u64) {
        self.set_at(messages, messages);
    }

    /// Records how many messages are done, and how much of the length that is.
    pub fn set_at(&self, messages: u64, position: u64) {
        self.counts.messages.store(messages, Ordering::Relaxed);
        self.counts.position.store(position, Ordering::Relaxed);
    }

    /// Writes a line to stderr above the bar.
    pub fn note(&self, text: impl Display) {
        match &self.drawing {
            Some((bar, _)) => bar.suspend(|| note(text)),
            None => note(text),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((bar, _)) = &self.drawing {
            bar.finish_and_clear();
        }
    }
}

async fn draw(bar: ProgressBar, counts: Arc<Counts>) {
    let started = Instant::now();
    tokio::time::sleep(QUIET_START).await;
    bar.set_draw_target(ProgressDrawTarget::stderr());
    loop {
        let messages = counts.messages.load(Ordering::Relaxed);
        let rate = (messages as f64 / started.elapsed().as_secs_f64()) as u64;
        bar.set_position(counts.position.load(Ordering::Relaxed));
        bar.set_message(format!("{}, {}/s", counted(messages, "message"), grouped(rate)));
        bar.tick();
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
}
