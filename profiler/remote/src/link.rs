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

use super::{shell::Shell, signals::Forwarder};

/// For the link to close by itself, and to say its last words.
const PATIENCE: Duration = Duration::from_secs(1);

pub enum Link {
    /// With no serial, adb's own choice.
    Adb(Option<String>),
    Ssh(String),
}

/// Ends the link when dropped.
pub struct Connection {
    pub signals: Forwarder,
    process: Child,
    messages: JoinHandle<()>,
}

impl Link {
    /// No other thread may be running.
    pub fn connect(&self) -> Result<(Connection, Shell)> {
        let (mut command, source) = match self {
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
        // All that the login shell has to understand.
        command.arg("exec sh").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        outlive_interrupts(&mut command);
        let mut process = command.spawn().with_context(|| {
            format!("cannot run {} (install {source})", command.get_program().display())
        })?;
        let pipes = process.stdin.take().zip(process.stdout.take()).zip(process.stderr.take());
        let ((stdin, stdout), mut stderr) = pipes.context("the link has no pipes")?;
        let signals = Forwarder::start(process.id())?;
        // Copied, since ssh would make an inherited stderr non-blocking for this process too.
        let messages = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = stderr.read(&mut buffer) {
                let _ = io::stderr().write_all(&buffer[..length]);
            }
        });
        Ok((Connection { signals, process, messages }, Shell::new(stdout, stdin)))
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

    /// A line for the user's shell. `owner` is the app whose private folder holds the file.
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

/// The terminal interrupts the whole foreground group, and the link must stay in it to ask for a
/// password.
fn outlive_interrupts(command: &mut Command) {
    let ignore = || {
        for interrupt in [Signal::SIGINT, Signal::SIGQUIT] {
            // SAFETY: no handler is installed.
            unsafe { signal(interrupt, SigHandler::SigIgn) }?;
        }
        Ok(())
    };
    // SAFETY: `signal` may be called between fork and exec.
    unsafe { command.pre_exec(ignore) };
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A shared ssh connection can keep stderr open for good.
        let deadline = Instant::now() + PATIENCE;
        while !self.messages.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
