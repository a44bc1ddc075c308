//! A child process that cannot outlive its test.

use std::io;
use std::process::{Child, Command, ExitStatus};
use std::sync::{LazyLock, mpsc};
use std::thread;

use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::{NamedTempFile, TempDir};

use crate::output::tail;
use crate::{Output, wait_for, wait_until};

/// A started [`Program`](crate::Program). It is killed on drop.
pub struct Process {
    label: String,
    child: Mutex<Child>,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    /// Its `XDG_CONFIG_HOME`, unless the test has set another.
    _config: TempDir,
}

impl Process {
    pub(crate) fn start(
        label: String,
        command: Command,
        stdout: NamedTempFile,
        stderr: NamedTempFile,
        config: TempDir,
    ) -> Self {
        let child = spawn(command).unwrap_or_else(|error| panic!("cannot run `{label}`: {error}"));
        Self { label, child: Mutex::new(child), stdout, stderr, _config: config }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// What it has written to stdout so far.
    pub fn stdout(&self) -> Vec<u8> {
        std::fs::read(&self.stdout).expect("read captured stdout")
    }

    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).expect("read captured stderr")).into()
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("poll a child")
    }

    /// Waits until stderr contains `text`. Panics at once if the process ends without that.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) {
        self.wait_while_running(&format!("log {text:?}"), || self.stderr().contains(text));
    }

    /// Waits until stdout has `count` lines. Panics at once if the process ends with fewer.
    #[track_caller]
    pub fn wait_for_stdout_lines(&self, count: usize) {
        self.wait_while_running(&format!("print {count} lines"), || {
            self.stdout().iter().filter(|&&byte| byte == b'\n').count() >= count
        });
    }

    #[track_caller]
    fn wait_while_running(&self, goal: &str, reached: impl Fn() -> bool) {
        wait_until(&format!("`{}` to {goal}", self.label), || {
            // Asked first, so that last words are not missed.
            let ended = self.exit_status();
            let reached = reached();
            if let (Some(status), false) = (ended, reached) {
                panic!("`{}` ended ({status}) and did not {goal}", self.label);
            }
            reached
        });
    }

    /// Sends it a signal, unless it has ended.
    pub fn signal(&self, signal: Signal) {
        // Once reaped, its id may be another process's. The lock keeps it from being reaped now.
        let mut child = self.child.lock();
        if child.try_wait().expect("poll a child").is_none() {
            kill_process(Pid::from_child(&child), signal).expect("signal a child");
        }
    }

    /// Freezes it with SIGSTOP, and returns once every thread stands still.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        let child = WaitId::Pid(Pid::from_child(&self.child.lock()));
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(child, options).expect("wait for a child to stop");
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        wait_for(&format!("`{}` to end", self.label), || self.exit_status())
    }

    /// Waits for it to end, and collects its output.
    #[track_caller]
    pub fn finish(self) -> Output {
        Output { status: self.wait(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill().and_then(|()| child.wait());
        if thread::panicking() {
            eprintln!("--- stderr of `{}`\n{}", self.label, tail(&self.stderr()));
        }
    }
}

/// Starts `command` from a thread that lasts as long as the test process, because Linux sends the
/// parent-death signal when the starting *thread* ends.
fn spawn(mut command: Command) -> io::Result<Child> {
    type Order = (Command, mpsc::Sender<io::Result<Child>>);
    static PARENT: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (sender, orders) = mpsc::channel::<Order>();
        thread::spawn(move || {
            for (mut command, reply) in orders {
                let child = command.spawn();
                // It holds the child's ends of any pipes, which the test expects to be closed.
                drop(command);
                let _ = reply.send(child);
            }
        });
        sender
    });
    die_with_parent(&mut command);
    let (reply, child) = mpsc::channel();
    PARENT.send((command, reply)).expect("the parent thread never ends");
    child.recv().expect("the parent thread answers")
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the signal can only be asked for between fork and exec")]
fn die_with_parent(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    let ask = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(ask) };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}
