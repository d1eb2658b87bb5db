//! `trace --pin`: runs `faultscope pin` beside the command, inside its memory limit.

use std::{
    io::{BufRead, BufReader, Read},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, bail};

use crate::{
    advice::pin::CHUNK_BYTES,
    capture::recorder::Recorder,
    options::PinSize,
    trace::{Fact, paging::Pinning},
    units::{Bytes, SizeOrShare},
};

/// The line after which the side process's remarks end and its locking begins.
pub const READY: &str = "ready";
const KILLED: &str =
    "its side process was killed, most likely to leave the engine its memory; pin less";

/// It ends when its stdin closes, so also when faultscope is killed.
pub struct SideProcess {
    child: Child,
    lines: BufReader<ChildStdout>,
    asked: PinSize,
}

impl SideProcess {
    pub fn start(
        engine: u32,
        models: &[PathBuf],
        size: PinSize,
        trace: Option<&Path>,
        recorder: &mut Recorder,
    ) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("faultscope").args(["pin", "--for-trace", "--pid", &engine.to_string()]);
        command.args(["--size", &size.to_string()]);
        let paths = models
            .iter()
            .map(|model| ("--model", model.as_path()))
            .chain(trace.map(|it| ("--from", it)));
        command.args(paths.flat_map(|(option, path)| [Path::new(option), path]));
        // In a group of its own, where Ctrl-C, which is the engine's to interpret, does not reach.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().context("--pin cannot start its side process")?;
        let lines = BufReader::new(child.stdout.take().context("the side process has no output")?);
        let mut side = Self { child, lines, asked: size };
        while let Some(line) = side.next_line() {
            if line == READY {
                return Ok(side);
            }
            recorder.warn(format!("--pin: {line}"));
        }
        bail!("--pin: {}", side.last_words())
    }

    /// Gives whether it had been killed.
    pub fn finish(mut self, recorder: &mut Recorder) -> bool {
        drop(self.child.stdin.take());
        let last = self.next_line().and_then(|line| serde_json::from_str(&line).ok());
        let Some(pinning): Option<Pinning> = last else {
            let words = self.last_words();
            recorder.warn(format!("--pin ended early: {words}"));
            return words == KILLED;
        };
        if let PinSize::Given(SizeOrShare::Size(asked)) = self.asked
            && pinning.streamed_bytes > 0
            && pinning.locked_bytes + CHUNK_BYTES * 2 < asked.0
        {
            let kept = Bytes(pinning.locked_bytes);
            recorder.warn(format!(
                "--pin {asked}: the engine needed the memory, so only {kept} stayed locked"
            ));
        }
        recorder.fact(Fact::Pinning(pinning));
        let _ = self.child.wait();
        false
    }

    fn next_line(&mut self) -> Option<String> {
        self.lines.by_ref().lines().next()?.ok()
    }

    fn last_words(&mut self) -> String {
        let mut said = String::new();
        let _ = self.child.stderr.take().map(|mut stderr| stderr.read_to_string(&mut said));
        let _ = self.child.wait();
        match said.trim().trim_start_matches("faultscope: ") {
            "" => KILLED.to_owned(),
            words => words.to_owned(),
        }
    }
}
