//! Prints what the simulated processes log, with the simulation's time and the machine's name.
//!
//! `tracing-subscriber` would make hash maps, and so change the run that it is to show.

use std::cell::Cell;
use std::fmt::{Debug, Write as _};
use std::io::Write as _;
use std::time::Duration;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

thread_local! {
    /// The simulation's time.
    pub static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// Whose code is running.
    pub static SPEAKER: Cell<&'static str> = const { Cell::new("") };
}

pub fn print() {
    tracing::subscriber::set_global_default(Printer).expect("there is no other subscriber");
}

struct Printer;

impl Subscriber for Printer {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::DEBUG
    }

    fn event(&self, event: &Event<'_>) {
        let (now, level) = (NOW.get().as_secs_f64(), event.metadata().level());
        let mut line = format!("{now:8.3} {:<10} {level:<5}", SPEAKER.get());
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => _ = write!(line, " {value:?}"),
            name => _ = write!(line, " {name}={value:?}"),
        });
        _ = writeln!(std::io::stdout(), "{line}");
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
