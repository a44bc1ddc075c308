//! A producer and a push consumer on RocketMQ's Java client: `tests/rocketmq/java/faults/Guest.java`.
//!
//! Sends are chosen here, so that each is in the history before it is made.
//!
//! | To it | From it |
//! |---|---|
//! | `LABEL TAG plain - BODY` | `ready` |
//! | `LABEL TAG delayed MILLISECONDS BODY` | `sent LABEL STATUS SET QUEUE OFFSET` |
//! | `LABEL TAG half DECISION BODY` | `failed LABEL CAUSE` |
//! | | `finished` or `deferred`, and then `first` or `retry`, and `SET QUEUE OFFSET BODY` |

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, PipeWriter, Write, pipe};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use apogeemq_tests::{Address, Process, Signal};
use apogeemq_trial::workload::{GUESTS, ORDERS};
use apogeemq_trial::{Event, History, Kind, Label, Name, Outcome, Place, Terms};
use fastrand::Rng;
use parking_lot::Mutex;

use crate::{PACE, setting};

/// Of the guest's messages and of no others, which is how they are counted.
pub const TAG: &str = "green";
/// How many sends may be unanswered.
const WINDOW: usize = 8;

/// One life of the Java process. Dropping it sends SIGKILL, and records its last lines.
pub struct Guest {
    process: Process,
    state: Arc<Mutex<State>>,
    threads: Option<[JoinHandle<()>; 2]>,
}

#[derive(Default)]
struct State {
    is_ready: bool,
    phase: Phase,
    unanswered: BTreeMap<Label, Terms>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Running,
    /// It stops at its next success.
    WindingDown,
    Stopped,
}

struct Listener {
    history: History,
    life: u64,
    state: Arc<Mutex<State>>,
}

impl Guest {
    pub fn start(
        host: Address,
        nameservers: &str,
        history: &History,
        logs: &Path,
        rng: Rng,
    ) -> Self {
        let ((stdin, orders), (answers, stdout)) = (pipe().unwrap(), pipe().unwrap());
        let process = (host.enter().arg("java").args(setting("FAULTS_JAVA").split(' ')))
            .args(["-Xmx128m", &format!("-Duser.home={}", logs.join("guest").display())])
            .args(["scenarios.Guest", &nameservers.replace(',', ";"), ORDERS, GUESTS])
            .stdin_from(stdin)
            .stdout_to(stdout)
            .spawn();
        let (state, history) = (Arc::<Mutex<State>>::default(), history.clone());
        let listener =
            Listener { life: history.number(), history: history.clone(), state: state.clone() };
        let listen = move || {
            for line in BufReader::new(answers).lines().map(Result::unwrap) {
                if listener.hear(&line).is_none() {
                    listener.history.record(Event::Surprise(format!("the guest said {line:?}")));
                }
            }
        };
        let own = state.clone();
        let order = move || give_orders(orders, &history, &own, rng);
        Self { process, state, threads: Some([thread::spawn(listen), thread::spawn(order)]) }
    }

    /// Has it stop sending at its next `SEND_OK`. It goes on consuming and answering checks.
    pub fn wind_down(&self) {
        self.state.lock().phase = Phase::WindingDown;
    }

    pub fn is_ready(&self) -> bool {
        self.state.lock().is_ready
    }

    pub fn is_done(&self) -> bool {
        let state = self.state.lock();
        state.phase == Phase::Stopped && state.unanswered.is_empty()
    }

    /// Its stderr, if it has ended.
    pub fn last_words(&self) -> Option<String> {
        self.process.exit_status().map(|status| format!("{status}: {}", self.process.stderr()))
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.process.signal(Signal::KILL);
        self.state.lock().phase = Phase::Stopped;
        self.threads.take().into_iter().flatten().for_each(|thread| thread.join().unwrap());
    }
}

fn give_orders(mut orders: PipeWriter, history: &History, state: &Mutex<State>, mut rng: Rng) {
    loop {
        thread::sleep(PACE.mul_f64(0.5 * rng.f64()));
        let mut state = state.lock();
        if state.phase == Phase::Stopped {
            return;
        } else if !state.is_ready || state.unanswered.len() == WINDOW {
            continue;
        }
        let (mut terms, commits) = (Terms { topic: ORDERS, ..Terms::default() }, rng.u8(..4) > 0);
        terms.tag = Some(TAG);
        let way = match rng.u8(..5) {
            0 => {
                let delay_ms = 1 << rng.u32(6..14);
                terms.delay = Some(Duration::from_millis(delay_ms));
                format!("delayed {delay_ms}")
            }
            1 => {
                terms.kind = Kind::Half;
                format!("half {}", if commits { "COMMIT_MESSAGE" } else { "ROLLBACK_MESSAGE" })
            }
            _ => "plain -".into(),
        };
        let label = history.sending(terms.clone());
        if terms.kind == Kind::Half {
            history.record(Event::Decided { label, commits });
        }
        state.unanswered.insert(label, terms);
        let order = format!("{} {TAG} {way} {}\n", label.0, label.body(rng.usize(..300)));
        // It fails only if the process has ended, which its supervisor sees.
        _ = orders.write_all(order.as_bytes());
    }
}

impl Listener {
    /// Nothing if the line makes no sense.
    fn hear(&self, line: &str) -> Option<()> {
        let place = |set, queue: &str, offset: &str| {
            Some(Place::new(ORDERS, set, queue.parse().ok()?, offset.parse().ok()?))
        };
        match Vec::from_iter(line.split(' '))[..] {
            ["ready"] => self.state.lock().is_ready = true,
            ["sent", label, status, set, queue, offset] => {
                self.answered(label, status, place(set, queue, offset))?;
            }
            ["failed", label, ..] => self.answered(label, line, None)?,
            [verb @ ("finished" | "deferred"), source, set, queue, offset, body] => {
                let (label, party) = (Label::of(body.as_bytes())?, Name::from(GUESTS));
                let place = match source {
                    "first" => place(set, queue, offset)?,
                    _ => self.origin(label, set)?,
                };
                self.history.record(Event::Delivered {
                    party: party.clone(),
                    client: self.life,
                    member: self.life.to_string().into(),
                    place: place.clone(),
                    label,
                    token: None,
                });
                if verb == "finished" {
                    self.history.record(Event::Finished(party, place));
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn answered(&self, label: &str, answer: &str, place: Option<Place>) -> Option<()> {
        let (label, mut state) = (Label(label.parse().ok()?), self.state.lock());
        let terms = state.unanswered.remove(&label)?;
        let is_half = terms.kind == Kind::Half;
        let outcome = match answer {
            "SEND_OK" => Outcome::Ok(place.filter(|_| !is_half && terms.delay.is_none())),
            // The client rolls back a half message that is stored with any shortfall.
            "SLAVE_NOT_AVAILABLE" if !is_half => Outcome::ShortOfCopies,
            _ => Outcome::Doubtful(answer.into()),
        };
        if state.phase == Phase::WindingDown && answer == "SEND_OK" {
            state.phase = Phase::Stopped;
        }
        self.history.record(Event::Sent(label, outcome));
        Some(())
    }

    /// This client is not told where a retry came from, so that is where the group first got it. It
    /// is on the same set, unless a failed send-back has made the client send the retry itself.
    fn origin(&self, wanted: Label, set: &str) -> Option<Place> {
        self.history.read(|events| {
            let mut places = events.iter().rev().filter_map(|(_, event)| match event {
                Event::Delivered { party, place, label, .. } => {
                    (*label == wanted && **party == *GUESTS).then_some(place)
                }
                _ => None,
            });
            places.clone().find(|place| *place.queue.set == *set).or(places.next()).cloned()
        })
    }
}
