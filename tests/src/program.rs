//! A command line for one of the three programs.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Resource, Rlimit, setrlimit};
use tempfile::{NamedTempFile, TempDir};

use crate::{Output, Process};

/// A command line for one of the three programs, yet to be run.
///
/// Stdin is empty, stdout and stderr are captured, and no setting comes from the test's own
/// environment or from the user's saved contexts. A server that should refuse to start is simply [`run`](Self::run):
///
/// ```no_run
/// # use apogeemq_tests::Program;
/// Program::broker().args(["--flush", "NEVER"]).run().assert_exit(2).assert_stderr("ASYNC_FLUSH");
/// ```
#[must_use]
pub struct Program {
    name: &'static str,
    command: Command,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    config: TempDir,
}

/// Which build of a server runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Release {
    /// The product as it is.
    #[default]
    This,
    /// The same, but for understanding one more format level.
    Next,
}

impl Program {
    /// `apogee`.
    pub fn apogee() -> Self {
        Self::named("apogee")
    }

    /// `apogee-broker`.
    pub fn broker() -> Self {
        Self::named("apogee-broker")
    }

    /// `apogee-nameserver`.
    pub fn nameserver() -> Self {
        Self::named("apogee-nameserver")
    }

    /// The test that runs on this thread, in a process of its own. A variable tells it what to do there.
    pub fn this_test() -> Self {
        let executable = std::env::current_exe().expect("find the test's executable");
        let thread = std::thread::current();
        let test = thread.name().expect("a test's thread has its name");
        Self::at(executable, "test").args(["--exact", test, "--nocapture"])
    }

    /// Some other program, from the `PATH`.
    pub fn tool(name: &'static str) -> Self {
        Self::at(name.into(), name)
    }

    /// The file that it runs.
    pub fn path(&self) -> &Path {
        self.command.get_program().as_ref()
    }

    /// The server of that name.
    pub(crate) fn server(name: &'static str, release: Release) -> Self {
        Self::at(executable(if release == Release::Next { "next-release" } else { name }), name)
    }

    fn named(name: &'static str) -> Self {
        Self::at(executable(name), name)
    }

    fn at(executable: PathBuf, name: &'static str) -> Self {
        let mut command = Command::new(executable);
        for (variable, _) in std::env::vars_os() {
            let text = variable.to_string_lossy();
            if text.starts_with("APOGEE_") || text == "NAMESRV_ADDR" || text == "RUST_LOG" {
                command.env_remove(&variable);
            }
        }
        let config = TempDir::new().expect("create a config folder");
        command.env("XDG_CONFIG_HOME", config.path());
        // Unlike a pipe, a file never makes the process wait for the test.
        let capture = || NamedTempFile::new().expect("create a capture file");
        let writer = |file: &NamedTempFile| file.reopen().expect("open a capture file");
        let (stdout, stderr) = (capture(), capture());
        command.arg0(name).stdin(Stdio::null()).stdout(writer(&stdout)).stderr(writer(&stderr));
        Self { name, command, stdout, stderr, config }
    }

    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Sets the working folder.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Limits how many files it may have open, for good.
    pub fn open_file_limit(self, files: u64) -> Self {
        self.limit(Resource::Nofile, files)
    }

    /// Limits its heap and its threads' stacks, touched or not. On Linux, it aborts if it asks for more.
    pub fn memory_limit(self, bytes: u64) -> Self {
        self.limit(Resource::Data, bytes)
    }

    #[expect(unsafe_code, reason = "the limit can only be set between fork and exec")]
    fn limit(mut self, resource: Resource, most: u64) -> Self {
        let limit = Rlimit { current: Some(most), maximum: Some(most) };
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { self.command.pre_exec(move || Ok(setrlimit(resource, limit)?)) };
        self
    }

    /// Gives it these bytes on stdin.
    pub fn stdin(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().expect("create a file for stdin");
        file.write_all(bytes.as_ref()).and_then(|()| file.rewind()).expect("write stdin");
        self.stdin_from(file)
    }

    /// Connects stdin to something of the test's own, such as one end of [`std::io::pipe`].
    pub fn stdin_from(mut self, source: impl Into<Stdio>) -> Self {
        self.command.stdin(source);
        self
    }

    /// Sends stdout elsewhere instead of capturing it.
    pub fn stdout_to(mut self, target: impl Into<Stdio>) -> Self {
        self.command.stdout(target);
        self
    }

    /// Sends stderr elsewhere instead of capturing it.
    pub fn stderr_to(mut self, target: impl Into<Stdio>) -> Self {
        self.command.stderr(target);
        self
    }

    /// Starts it and leaves it running.
    pub fn spawn(self) -> Process {
        let arguments = self.command.get_args().map(OsStr::to_string_lossy);
        let label = arguments.fold(self.name.to_owned(), |label, word| label + " " + &word);
        Process::start(label, self.command, self.stdout, self.stderr, self.config)
    }

    /// Runs it to its end.
    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().finish()
    }
}

/// Where Cargo put this package's build of the program.
fn executable(name: &str) -> PathBuf {
    let file = format!("tested-{name}");
    std::env::var_os(format!("CARGO_BIN_EXE_{file}")).map(PathBuf::from).unwrap_or_else(|| {
        // Older Cargos do not say at run time. They put tests in `deps`, beside the programs.
        let test = std::env::current_exe().expect("find the test's executable");
        test.parent().expect("an executable is in a folder").with_file_name(file)
    })
}
