//! The `adb` or `ssh` process that reaches a shell on the device.

use std::{
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::sys::signal::{SigHandler, Signal, signal};

use super::{
    shell::Shell,
    signals::{Forwarder, interrupts},
};

/// How long to wait for adb or ssh to exit by itself and finish writing to stderr.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Link {
    /// Without a serial, adb chooses the device.
    Adb(Option<String>),
    Ssh(String),
}

/// Kills the adb or ssh process when dropped.
pub struct Connection {
    pub signals: Forwarder,
    process: Child,
    stderr_copier: JoinHandle<()>,
}

impl Link {
    /// No other thread may be running.
    pub fn connect(&self) -> Result<(Connection, Shell)> {
        let (mut command, package) = match self {
            Self::Adb(serial) => {
                let mut adb = Command::new("adb");
                adb.args(serial.iter().flat_map(|serial| ["-s", serial]));
                adb.args(["shell", "-T", "-e", "none"]);
                (adb, "Android's platform tools")
            }
            Self::Ssh(host) => {
                let mut ssh = Command::new("ssh");
                ssh.args(["-T", "-oRemoteCommand=none", "-oConnectTimeout=20", "--", host]);
                (ssh, "OpenSSH's client")
            }
        };
        // The login shell may not be a POSIX one, so this is the only command that it gets.
        command.arg("exec sh").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        ignore_interrupts(&mut command);
        // Blocked first, or an early Ctrl-C would kill faultscope and leave the link running.
        interrupts().thread_block()?;
        let mut process = command.spawn().with_context(|| {
            format!("cannot run {} (install {package})", command.get_program().display())
        })?;
        let pipes = process.stdin.take().zip(process.stdout.take()).zip(process.stderr.take());
        let ((stdin, stdout), mut stderr) = pipes.context("the link has no pipes")?;
        let signals = Forwarder::start(process.id());
        // Copied, since ssh would make an inherited stderr non-blocking for this process too.
        let stderr_copier = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = stderr.read(&mut buffer) {
                let _ = io::stderr().write_all(&buffer[..length]);
            }
        });
        Ok((Connection { signals, process, stderr_copier }, Shell::new(stdout, stdin)))
    }

    pub fn cannot_reach(&self) -> String {
        match self {
            Self::Adb(None) => "cannot reach a device over adb (check `adb devices`, and choose \
                                among several with --adb=SERIAL)"
                .to_owned(),
            Self::Adb(Some(serial)) => format!(
                "cannot reach {serial} over adb (check `adb devices`; if that is the command, put \
                 -- before it)"
            ),
            Self::Ssh(host) => format!("cannot reach {host} (check that ssh can log in to it)"),
        }
    }

    /// The shell command with which the user can fetch `file`. `owner` is the app whose private
    /// folder holds it.
    pub fn fetch_command(&self, file: &str, owner: Option<&str>, to: &Path) -> String {
        let to = match to.to_str().filter(|_| !to.starts_with("/dev")) {
            None | Some("-") => "faultscope.trace".to_owned(),
            Some(to) if to.starts_with('-') => quote(&format!("./{to}")),
            Some(to) => quote(to),
        };
        let run_as = owner.map_or(String::new(), |app| format!("run-as {app} "));
        let print = quote(&format!("{run_as}cat {}", quote(file)));
        match self {
            Self::Ssh(host) => format!("ssh -T -- {} {print} > {to}", quote(host)),
            Self::Adb(serial) => {
                let serial = serial
                    .as_ref()
                    .map_or(String::new(), |serial| format!("-s {} ", quote(serial)));
                match owner {
                    None => format!("adb {serial}pull {} {to}", quote(file)),
                    Some(_) => format!("adb {serial}exec-out {print} > {to}"),
                }
            }
        }
    }
}

fn quote(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into_owned()
}

/// Ctrl-C signals the whole foreground group, and ssh must stay in that group to ask for a
/// password.
fn ignore_interrupts(command: &mut Command) {
    let blocked = interrupts();
    let ignore = move || {
        for interrupt in [Signal::SIGINT, Signal::SIGQUIT] {
            // SAFETY: no handler is installed.
            unsafe { signal(interrupt, SigHandler::SigIgn) }?;
        }
        Ok(blocked.thread_unblock()?)
    };
    // SAFETY: signals' actions and their mask may be changed between fork and exec.
    unsafe { command.pre_exec(ignore) };
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A multiplexed ssh connection can keep stderr open indefinitely.
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while !self.stderr_copier.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
