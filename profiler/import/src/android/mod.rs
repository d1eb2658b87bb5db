//! Records an app that faultscope cannot attach to, with the phone's own Perfetto and simpleperf.

mod models;
mod recording;
mod tool;
pub mod tools;

use std::{
    collections::HashSet,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use faultscope_host::package::Package;
use faultscope_phases::marks::{PhaseRule, Rules};
use faultscope_sys::proc;
use faultscope_text::terminal;
use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};
pub use recording::Recording;
use tools::{Perfetto, Simpleperf};

use super::{Capture, Options, convert, read_events, source};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The tools stop by themselves after `DEFAULT_LIMIT`, or `MARGIN` after a `--duration`, in case
/// nothing is left to interrupt them. Perfetto refuses a limit of over a week.
const DEFAULT_LIMIT: Duration = Duration::from_secs(24 * 3600);
const MARGIN: Duration = Duration::from_secs(60);
const MAX_LIMIT: Duration = Duration::from_secs(7 * 24 * 3600);
const BUFFER_ADVICE: &str = "--package cannot change Perfetto's buffers; for larger ones, run \
                               Perfetto yourself as docs/reference/import.md shows, and import its capture";

pub struct Request<'a> {
    pub package: &'a Package,
    /// The app's models, or copies of them.
    pub models: &'a [PathBuf],
    pub phases: Vec<PhaseRule>,
    pub duration: Option<Duration>,
}

/// Records until the time is up or a signal comes. No other thread may be running.
///
/// Perfetto's capture stays on the phone unless the caller, once it has stored the trace, calls
/// [`Recording::remove_if_redundant`].
pub fn record(
    request: Request,
    trace: impl Write,
    on_start: impl FnOnce() -> Result<()>,
) -> Result<Recording> {
    let (package, app) = (request.package, request.package.app());
    let readable = models::readable(app, request.models)?;
    let limit =
        request.duration.map_or(DEFAULT_LIMIT, |own| own.saturating_add(MARGIN).min(MAX_LIMIT));
    let simpleperf = Simpleperf::start(app, limit);
    let mut perfetto = Perfetto::start(app, limit)?;
    let mut recording = Recording { path: perfetto.output.clone(), has_guess: false };
    let interrupts = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    interrupts.thread_block()?;
    let interrupted = SignalFd::with_flags(&interrupts, SfdFlags::SFD_NONBLOCK)?;
    on_start()?;
    terminal::say(format_args!("recording with Perfetto; now have {app} load or use its model"));

    let (start, mut threads, mut last_pid) = (Instant::now(), HashSet::new(), None);
    while request.duration.is_none_or(|duration| start.elapsed() < duration)
        && interrupted.read_signal()?.is_none()
        && perfetto.is_running()
    {
        for pid in package.processes() {
            threads.extend(proc::numbers::<u32>(pid, "task"));
            last_pid = Some(pid);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    let stopped = perfetto.finish();
    let faults = simpleperf.and_then(Simpleperf::finish);
    ensure!(last_pid.is_some(), "{app} never ran; start it while faultscope records");
    threads.extend(faults.iter().flat_map(|faults| &faults.threads));

    let mut options = Options::default();
    let found = {
        let mut capture = read(&recording.path, &options)?;
        // A thread may begin, load a model and end between two polls.
        capture.add_started_threads(&mut threads);
        models::choose(&mut capture, &threads, &readable)?
    };
    recording.has_guess = !found.guesses.is_empty();
    (options.files, options.rules) =
        (found.choices, Rules { phases: request.phases, pid: last_pid });
    let mut capture = read(&recording.path, &options)?;
    capture.command = vec![app.to_owned()];
    capture.warnings.extend(found.guesses);
    if let Err(error) = stopped {
        capture.is_cut = true;
        capture.warnings.push(format!("{error:#}"));
    }
    if !capture.lost.is_empty() {
        capture.warnings.push(BUFFER_ADVICE.to_owned());
    }
    match faults {
        Ok(faults) => capture.faults = Some(faults),
        Err(error) => capture.warnings.push(format!(
            "simpleperf counted no faults ({error:#}); it records only an app whose manifest has \
             <profileable android:shell=\"true\"/>"
        )),
    }
    convert::write(capture, &options, trace)?;
    Ok(recording)
}

fn read<'a>(path: &Path, options: &'a Options) -> Result<Capture<'a>> {
    let (kind, input) = source::open(File::open(path)?).context("Perfetto's capture")?;
    read_events(kind, input, options)
}
