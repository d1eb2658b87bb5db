//! Runs one of the phone's recorders as a child process, until it is interrupted.
//!
//! Perfetto and simpleperf run in SELinux domains of their own. They may write to the shell's pipes
//! but not to its memory files, the shell may send them SIGTERM but not SIGKILL, and the kernel
//! clears their parent-death signal when they enter the domain.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use nix::{
    sys::signal::{SigSet, Signal, kill},
    unistd::Pid,
};

/// How long a tool may take to start, and to write its file at the end.
pub const TIMEOUT: Duration = Duration::from_secs(20);
/// How long to wait for a dropped tool to exit, and for a tool's last message to arrive.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Tool {
    pub child: Child,
    /// The lines of its stderr.
    messages: Receiver<String>,
    /// A shell that ends the tool if its stdin closes without a line, as when faultscope is killed.
    /// `None` once the tool has ended.
    watchdog: Option<Child>,
}

impl Tool {
    pub fn start(command: &mut Command, stdout: Stdio) -> Result<Self> {
        // Its own process group keeps Ctrl-C away: a second signal makes the tool abandon its file.
        command.process_group(0).stdout(stdout).stderr(Stdio::piped());
        let name = command.get_program().display().to_string();
        let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        let (stderr, (sender, messages)) = (child.stderr.take(), mpsc::channel());
        let mut tool = Self { child, messages, watchdog: None };
        thread::Builder::new().spawn(move || {
            // The main thread reads interrupts from a signalfd.
            let _ = SigSet::all().thread_block();
            let lines = BufReader::new(stderr?).split(b'\n').map_while(Result::ok);
            lines
                .map(|line| String::from_utf8_lossy(&line).into_owned())
                .try_for_each(|line| sender.send(line))
                .ok()
        })?;
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", r#"read -r _ || kill "$0""#, &tool.child.id().to_string()]);
        watchdog.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        tool.watchdog = Some(watchdog.spawn().context("cannot run sh")?);
        Ok(tool)
    }

    pub fn is_running(&mut self) -> bool {
        let is_running = self.child.try_wait().is_ok_and(|status| status.is_none());
        // Once the tool is reaped its pid may be reused, so the watchdog must not kill it.
        if let Some(mut watchdog) = self.watchdog.take_if(|_| !is_running) {
            let _ = watchdog.stdin.take().map(|mut pipe| writeln!(pipe));
            let _ = watchdog.wait();
        }
        is_running
    }

    /// Returns whether `holds` became true before the tool exited or the time ran out.
    pub fn runs_until(&mut self, timeout: Duration, holds: impl Fn() -> bool) -> bool {
        let deadline = Instant::now() + timeout;
        while self.is_running() && Instant::now() < deadline {
            if holds() {
                return true;
            }
            thread::sleep(Duration::from_millis(10));
        }
        false
    }

    pub fn interrupt(&mut self) {
        if self.is_running() {
            // If the signal is refused, `succeeds` reports that the tool did not end.
            let _ = kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM);
        }
    }

    /// Waits for the tool to exit.
    pub fn succeeds(&mut self) -> Result<()> {
        self.runs_until(TIMEOUT, || false);
        match self.child.try_wait()? {
            Some(status) if status.success() => Ok(()),
            Some(_) => Err(self.last_message()),
            None => bail!("it did not end within {} s", TIMEOUT.as_secs()),
        }
    }

    pub fn last_message(&mut self) -> anyhow::Error {
        let deadline = Instant::now() + SHORT_TIMEOUT;
        let lines = std::iter::from_fn(|| {
            self.messages.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok()
        });
        let last = lines.filter(|line| !line.trim().is_empty()).last();
        anyhow!("{}", last.as_deref().unwrap_or("it failed without a message").trim())
    }
}

/// A tool that does not end is left to its own time limit.
impl Drop for Tool {
    fn drop(&mut self) {
        self.interrupt();
        self.runs_until(SHORT_TIMEOUT, || false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Tool {
        let mut command = Command::new("sh");
        Tool::start(command.args(["-c", script]).stdin(Stdio::piped()), Stdio::piped()).unwrap()
    }

    #[test]
    fn its_last_message_comes_through_a_pipe_however_much_it_says() {
        let mut tool = shell("[ -p /dev/stderr ] && seq 30000 >&2; echo >&2; exit 1");
        assert_eq!(tool.succeeds().unwrap_err().to_string(), "30000");
    }

    #[test]
    fn one_that_ignores_sigterm_is_neither_killed_nor_waited_for() {
        let mut tool = shell("trap '' TERM; echo ready; read -r line; echo $line");
        let mut stdin = tool.child.stdin.take().unwrap();
        let mut lines = BufReader::new(tool.child.stdout.take().unwrap()).lines();
        lines.next();
        drop(tool);
        writeln!(stdin, "alive").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), "alive");
    }
}
