//! How Perfetto and simpleperf are run by adb's shell user.

use std::{
    fs::File,
    io::{BufReader, Write},
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use tempfile::TempPath;

use super::tool::{TIMEOUT, Tool};
use crate::{fault_samples::FaultSamples, perfetto};

/// The one folder that both Perfetto's service and the shell may use.
const PERFETTO_FOLDER: &str = "/data/misc/perfetto-traces";
const SHELL_FOLDER: &str = "/data/local/tmp";
const FIRST_APP_UID: u32 = 10_000;
const FAULTS: &str = "major-faults:u,minor-faults:u";
/// How long to wait for Perfetto to report that it is recording. Old releases never do.
const START_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Perfetto {
    tool: Tool,
    pub output: PathBuf,
}

pub struct Simpleperf {
    tool: Tool,
    output: TempPath,
}

impl Perfetto {
    /// True for adb's shell user. Root can attach instead, and an app may not record.
    pub fn is_for_this_user() -> bool {
        (1..FIRST_APP_UID).contains(&nix::unistd::geteuid().as_raw())
            && Path::new(PERFETTO_FOLDER).is_dir()
    }

    pub fn try_out() -> Result<()> {
        Tool::start(Command::new("perfetto").arg("--query"), Stdio::null())?.succeeds()
    }

    /// Returns once Perfetto is recording. It stops by itself after `limit`.
    pub fn start(app: &str, limit: Duration) -> Result<Self> {
        let output = temporary(PERFETTO_FOLDER, "pftrace")?;
        let mut command = Command::new("perfetto");
        command.args(["--txt", "-c", "-", "-o"]).arg(&output).stdin(Stdio::piped());
        let mut tool = Tool::start(&mut command, Stdio::null())?;
        // If it has ended already, its own message says more than a broken pipe.
        let _ =
            tool.child.stdin.take().map(|mut pipe| pipe.write_all(config(app, limit).as_bytes()));
        if !tool.runs_until(TIMEOUT, || output.metadata().is_ok_and(|file| file.len() > 0)) {
            return Err(tool.last_message()).context(
                "Perfetto did not begin to record; on Android 9 and 10, first run `setprop \
                 persist.traced.enable 1`",
            );
        }
        let has_started = |file| perfetto::has_started(BufReader::new(file));
        tool.runs_until(START_TIMEOUT, || File::open(&output).is_ok_and(has_started));
        Ok(Self { tool, output: output.keep()? })
    }

    pub fn is_running(&mut self) -> bool {
        self.tool.is_running()
    }

    /// Fails if the capture may lack its end.
    pub fn finish(mut self) -> Result<()> {
        if !self.tool.is_running() {
            return Err(self.tool.last_message()).context("Perfetto stopped early");
        }
        self.tool.interrupt();
        self.tool.succeeds().context("Perfetto failed")
    }
}

/// With `write_into_file`, a long run does not overwrite its own start in Perfetto's ring buffer.
fn config(app: &str, limit: Duration) -> String {
    let limit_ms = limit.as_millis();
    format!(
        r#"buffers {{ size_kb: 65536 }}
duration_ms: {limit_ms}
write_into_file: true
file_write_period_ms: 500
data_sources {{ config {{
  name: "linux.ftrace"
  ftrace_config {{
    ftrace_events: "filemap/mm_filemap_add_to_page_cache"
    ftrace_events: "filemap/mm_filemap_delete_from_page_cache"
    ftrace_events: "ftrace/print"
    ftrace_events: "task/task_newtask"
    atrace_apps: "{app}"
    buffer_size_kb: 16384
  }}
}} }}
"#
    )
}

impl Simpleperf {
    /// The app must be running, or simpleperf would wait for it.
    pub fn try_out(app: &str) -> Result<()> {
        let arguments = ["stat", "--app", app, "-e", FAULTS, "--duration", "0.1"];
        Tool::start(Command::new("simpleperf").args(arguments).stdin(Stdio::null()), Stdio::null())?
            .succeeds()
    }

    /// Samples on the boot clock, which Perfetto's kernel events use. Stops itself after `limit`.
    pub fn start(app: &str, limit: Duration) -> Result<Self> {
        let output = temporary(SHELL_FOLDER, "data")?;
        let mut command = Command::new("simpleperf");
        command.args(["record", "--app", app, "-c", "1", "-e", FAULTS, "--clockid", "boottime"]);
        command.args(["--duration", &limit.as_secs().to_string()]);
        command.arg("--no-dump-symbols").arg("-o").arg(&output).stdin(Stdio::null());
        Ok(Self { tool: Tool::start(&mut command, Stdio::null())?, output })
    }

    pub fn finish(mut self) -> Result<FaultSamples> {
        self.tool.interrupt();
        self.tool.succeeds()?;
        let mut command = Command::new("simpleperf");
        command.args(["report-sample", "-i"]).arg(&self.output).stdin(Stdio::null());
        let mut report = Tool::start(&mut command, Stdio::piped())?;
        let text = report.child.stdout.take().context("it has no pipe")?;
        let samples = FaultSamples::read(BufReader::new(text));
        report.succeeds().and(samples)
    }
}

/// The time in the name keeps a later run with the same process id from replacing the file.
fn temporary(folder: &str, suffix: &str) -> Result<TempPath> {
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let path = format!("{folder}/faultscope-{seconds}-{}.{suffix}", process::id());
    Ok(TempPath::try_from_path(path)?)
}
