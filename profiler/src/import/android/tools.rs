//! How Perfetto and simpleperf are run by adb's shell user.

use std::{
    io::{BufReader, Write},
    process::{self, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

use super::tool::Tool;
use crate::import::fault_samples::FaultSamples;

/// The one folder that both Perfetto's service and the shell may use.
const PERFETTO_FOLDER: &str = "/data/misc/perfetto-traces";
const SHELL_FOLDER: &str = "/data/local/tmp";
const FIRST_APP_UID: u32 = 10_000;
const FAULTS: &str = "major-faults:u,minor-faults:u";

pub struct Perfetto {
    tool: Tool,
    output: TempPath,
}

pub struct Simpleperf {
    tool: Tool,
    output: TempPath,
}

impl Perfetto {
    /// Root can attach instead, and an app may not record.
    pub fn is_for_this_user() -> bool {
        (1..FIRST_APP_UID).contains(&nix::unistd::geteuid().as_raw())
            && std::path::Path::new(PERFETTO_FOLDER).is_dir()
    }

    pub fn try_out() -> Result<()> {
        Tool::start(Command::new("perfetto").arg("--query"))?.succeeds()
    }

    /// Returns once it records.
    pub fn start(app: &str) -> Result<Self> {
        let output = temporary(PERFETTO_FOLDER, "pftrace")?;
        let mut command = Command::new("perfetto");
        command.args(["--txt", "-c", "-", "-o"]).arg(&output).stdin(Stdio::piped());
        let mut tool = Tool::start(&mut command)?;
        // If it has ended already, its own message says more than a broken pipe.
        let _ = tool.child.stdin.take().map(|mut pipe| pipe.write_all(config(app).as_bytes()));
        match tool.runs_until(|| output.metadata().is_ok_and(|file| file.len() > 0)) {
            true => Ok(Self { tool, output }),
            false => Err(tool.last_words()).context(
                "Perfetto did not begin to record; on Android 9 and 10, first run `setprop \
                 persist.traced.enable 1`",
            ),
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.tool.is_running()
    }

    pub fn finish(mut self) -> Result<TempPath> {
        self.tool.finish().context("Perfetto failed")?;
        Ok(self.output)
    }
}

/// It writes as it goes, so that a long run does not overwrite its start.
fn config(app: &str) -> String {
    format!(
        r#"buffers {{ size_kb: 65536 }}
write_into_file: true
file_write_period_ms: 500
data_sources {{ config {{
  name: "linux.ftrace"
  ftrace_config {{
    ftrace_events: "filemap/mm_filemap_add_to_page_cache"
    ftrace_events: "filemap/mm_filemap_delete_from_page_cache"
    ftrace_events: "ftrace/print"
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
        Tool::start(Command::new("simpleperf").args(arguments).stdin(Stdio::null()))?.succeeds()
    }

    /// Its clock is that of Perfetto's kernel events.
    pub fn start(app: &str) -> Result<Self> {
        let output = temporary(SHELL_FOLDER, "data")?;
        let mut command = Command::new("simpleperf");
        command.args(["record", "--app", app, "-c", "1", "-e", FAULTS, "--clockid", "boottime"]);
        command.arg("--no-dump-symbols").arg("-o").arg(&output).stdin(Stdio::null());
        Ok(Self { tool: Tool::start(&mut command)?, output })
    }

    pub fn finish(mut self) -> Result<FaultSamples> {
        self.tool.finish()?;
        let mut command = Command::new("simpleperf");
        command.args(["report-sample", "-i"]).arg(&self.output).stderr(Stdio::null());
        let mut report = command.stdout(Stdio::piped()).spawn()?;
        let samples = report.stdout.take().map(|text| FaultSamples::read(BufReader::new(text)));
        let (status, samples) = (report.wait()?, samples.context("it has no pipe")??);
        ensure!(status.success(), "its report ended with {status}");
        Ok(samples)
    }
}

fn temporary(folder: &str, suffix: &str) -> Result<TempPath> {
    Ok(TempPath::try_from_path(format!("{folder}/faultscope-{}.{suffix}", process::id()))?)
}
