//! What a server does once for its whole process.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::{Env, Loaded, LogFormat, Monitor, Settings, SettingsError, log_to_stderr};

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;
/// `EX_SOFTWARE` of sysexits.h.
const PANICKED: u8 = 70;

/// The whole of a server's `main`: reads its settings, prepares the process and runs `serve`, whose
/// token is cancelled by SIGTERM or SIGINT.
///
/// The exit status is 0 after a clean stop, 1 after a failure, 2 for wrong settings and 70 after a
/// panic in any thread.
pub fn run<C: 'static, E: Display>(
    settings: Settings<C>,
    serve: impl AsyncFnOnce(C, Env, CancellationToken) -> Result<(), E>,
) -> ExitCode {
    let variable = |name: &str| std::env::var_os(name);
    let doubts =
        settings.misspelt(std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()));
    let Loaded { config, log_level, log_format, http, warnings } =
        match settings.load(std::env::args_os(), variable) {
            Ok(loaded) => loaded,
            Err(SettingsError::Usage(usage)) => usage.exit(),
            Err(error) => return fail(error, WRONG_USAGE),
        };
    log_to_stderr(log_level, log_format);
    doubts.iter().chain(&warnings).for_each(|doubt| warn!("{doubt}"));
    raise_open_file_limit();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    crate::allocator::tune();
    exit_on_panic(log_format);
    let outcome = tokio::runtime::Runtime::new().and_then(|runtime| {
        let outcome = runtime.block_on(async {
            let (mut env, stop) = (Env::system(), stop_on_signal()?);
            // Before the server, so that /healthz answers however long its recovery takes.
            if let Some(address) = http {
                env.monitor = Monitor::listen(&env, &address).await.map_err(io::Error::other)?;
            }
            Ok(serve(config, env, stop).await)
        });
        // `serve` has awaited what matters. What is left, such as a name look-up, may hang.
        runtime.shutdown_timeout(Duration::from_secs(1));
        outcome
    });
    let failure = match outcome {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => error.to_string(),
        Err(error) => format!("cannot start: {error}"),
    };
    if log_format == LogFormat::Text {
        return fail(failure, FAILURE);
    }
    error!("{failure}");
    FAILURE.into()
}

/// Raises the soft limit on open files, often 1024, as far as the hard limit allows.
pub fn raise_open_file_limit() {
    /// The most that macOS grants when its hard limit is "unlimited".
    const OPEN_MAX: u64 = 10_240;

    let Rlimit { current: Some(current), maximum } = getrlimit(Resource::Nofile) else { return };
    let raised = Some(maximum.unwrap_or(OPEN_MAX).max(current));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum }) {
        warn!("cannot raise the limit of {current} open files: {error}");
    }
}

pub(crate) fn open_file_limit() -> usize {
    getrlimit(Resource::Nofile)
        .current
        .and_then(|files| files.try_into().ok())
        .unwrap_or(usize::MAX)
}

/// A token that the first SIGTERM or SIGINT cancels. A second SIGINT ends the process at once.
pub fn stop_on_signal() -> io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => info!("stopping on SIGTERM"),
            _ = interrupt.recv() => info!("stopping on SIGINT"),
        }
        stop.cancel();
        if interrupt.recv().await.is_some() {
            warn!("interrupted again; exiting without a clean stop");
            std::process::exit(FAILURE.into());
        }
    });
    Ok(token)
}

/// A panic is a broken invariant. With only its task gone, the server would look alive and be wrong.
fn exit_on_panic(format: LogFormat) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        match format {
            LogFormat::Text => report(panic),
            LogFormat::Json => error!(backtrace = %std::backtrace::Backtrace::capture(), "{panic}"),
        }
        std::process::exit(PANICKED.into());
    }));
}

fn fail(error: impl Display, status: u8) -> ExitCode {
    let _ = writeln!(io::stderr(), "error: {error}");
    status.into()
}
