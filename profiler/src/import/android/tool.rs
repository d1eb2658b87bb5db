//! A recorder of the phone's, which runs until it is interrupted.

use std::{
    fs::File,
    io::{Read, Seek},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use nix::{
    sys::{
        memfd::{MFdFlags, memfd_create},
        prctl::set_pdeathsig,
        signal::{Signal, kill},
    },
    unistd::Pid,
};

/// For it to begin, and to write its file at the end.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Tool {
    pub child: Child,
    messages: File,
}

impl Tool {
    pub fn start(command: &mut Command) -> Result<Self> {
        let messages = File::from(memfd_create("messages", MFdFlags::MFD_CLOEXEC)?);
        // SAFETY: `prctl` may be called between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGTERM)?)) };
        // A terminal's Ctrl-C must reach it once, from here: a second makes it give up its file.
        command.process_group(0).stdout(Stdio::null()).stderr(messages.try_clone()?);
        let name = command.get_program().display().to_string();
        Ok(Self { child: command.spawn().with_context(|| format!("cannot run {name}"))?, messages })
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().is_ok_and(|status| status.is_none())
    }

    /// Gives whether the condition came to hold while it ran.
    pub fn runs_until(&mut self, holds: impl Fn() -> bool) -> bool {
        let deadline = Instant::now() + PATIENCE;
        while self.is_running() && Instant::now() < deadline {
            if holds() {
                return true;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        false
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.is_running() {
            kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM)?;
        }
        self.succeeds()
    }

    /// Waits for its end.
    pub fn succeeds(&mut self) -> Result<()> {
        self.runs_until(|| false);
        match self.child.try_wait()? {
            Some(status) if status.success() => Ok(()),
            _ => Err(self.last_words()),
        }
    }

    pub fn last_words(&mut self) -> anyhow::Error {
        let mut bytes = Vec::new();
        let _ = self.messages.rewind().and_then(|()| self.messages.read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        anyhow!("{}", text.trim_end().lines().last().unwrap_or("it failed and said nothing"))
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
