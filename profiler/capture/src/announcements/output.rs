//! Finds phases in the command's output. The output is relayed through ptys, since most programs
//! buffer what they write to a pipe.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use faultscope_engines::recipe::OutputRule;
use faultscope_text::terminal;
use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    poll::{PollFd, PollFlags, poll},
    pty::{Winsize, openpty},
    sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr},
};
use regex_lite::Regex;
use tokio::sync::mpsc::UnboundedSender;

/// Only the end of a longer line is searched.
const MAX_LINE_BYTES: usize = 4096;
const POLL_MILLISECONDS: u8 = 100;
/// A background job may keep the output open forever. So after the command exits, the relay waits
/// this long in all, and forwards up to `LAST_BYTES` (more than a pty holds) to even a slow reader.
const LAST_WAIT: Duration = Duration::from_millis(500);
const LAST_BYTES: usize = 1 << 20;
const RECHECK: Duration = Duration::from_millis(5);

/// faultscope's ends of the command's stdout and stderr.
pub struct Relay([File; 2]);

pub struct Relaying {
    has_ended: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Relay {
    /// Also returns the command's ends. Unless `forces_terminal`, a redirected stream gets a pipe,
    /// so that the command prints what it would have without faultscope.
    pub fn open(forces_terminal: bool) -> io::Result<(Self, [OwnedFd; 2])> {
        let open = |is_terminal| if is_terminal || forces_terminal { pty() } else { pipe() };
        let (stdout, their_stdout) = open(io::stdout().is_terminal())?;
        let (stderr, their_stderr) = open(io::stderr().is_terminal())?;
        Ok((Self([stdout, stderr]), [their_stdout, their_stderr]))
    }

    /// Relays on threads, so that a slow reader of the output cannot stall the recording.
    pub fn start(
        self,
        rules: &[OutputRule],
        phases: &UnboundedSender<String>,
    ) -> io::Result<Relaying> {
        let has_ended = Arc::new(AtomicBool::new(false));
        let targets = [
            io::stdout().as_fd().try_clone_to_owned()?,
            io::stderr().as_fd().try_clone_to_owned()?,
        ];
        let relay = |(from, to): (File, OwnedFd)| {
            let (mut matcher, phases, has_ended) =
                (Matcher::new(rules), phases.clone(), has_ended.clone());
            std::thread::spawn(move || {
                copy(from, to.into(), &has_ended, |output| {
                    matcher.feed(output, |phase| drop(phases.send(phase.to_owned())))
                })
            })
        };
        let threads = self.0.into_iter().zip(targets).map(relay).collect();
        Ok(Relaying { has_ended, threads })
    }
}

impl Relaying {
    /// Returns once all that the command wrote has been passed on, or when `gives_up` says so.
    pub fn finish(self, gives_up: impl Fn() -> bool) {
        self.has_ended.store(true, Ordering::Relaxed);
        while !self.threads.iter().all(JoinHandle::is_finished) && !gives_up() {
            std::thread::sleep(RECHECK);
        }
        if !self.threads.iter().all(JoinHandle::is_finished) {
            abandon_reader();
        }
    }
}

fn abandon_reader() {
    let stderr = io::stderr();
    if poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], 0u8) == Ok(0) {
        // Otherwise the warning below would block on the same reader.
        let _ = File::options().write(true).open("/dev/null").map(nix::unistd::dup2_stderr);
    }
    terminal::say("warning: the end of the command's output was not passed on");
}

fn copy(mut from: File, mut to: File, has_ended: &AtomicBool, mut inspect: impl FnMut(&[u8])) {
    let (mut buffer, mut waited, mut last_bytes) = ([0; 4096], Duration::ZERO, 0);
    while waited < LAST_WAIT && last_bytes < LAST_BYTES {
        let (is_last, since) = (has_ended.load(Ordering::Relaxed), Instant::now());
        let ready = poll(&mut [PollFd::new(from.as_fd(), PollFlags::POLLIN)], POLL_MILLISECONDS);
        waited += since.elapsed() * is_last.into();
        if ready.is_ok_and(|count| count > 0) {
            let Ok(length @ 1..) = from.read(&mut buffer) else { return };
            inspect(&buffer[..length]);
            let Ok(()) = to.write_all(&buffer[..length]) else { return };
            last_bytes += length * usize::from(is_last);
        }
    }
}

fn pipe() -> io::Result<(File, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (OwnedFd::from(reader).into(), writer.into()))
}

fn pty() -> io::Result<(File, OwnedFd)> {
    let size = terminal_size::terminal_size().map(|(width, height)| Winsize {
        ws_row: height.0,
        ws_col: width.0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    });
    let pair = openpty(size.as_ref(), None)?;
    // Without this each newline would gain a carriage return.
    let mut settings = tcgetattr(&pair.slave)?;
    settings.output_flags.remove(OutputFlags::OPOST);
    tcsetattr(&pair.slave, SetArg::TCSANOW, &settings)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((pair.master.into(), pair.slave))
}

/// Searches a line as it grows, since tokens are printed with no newline after them.
struct Matcher {
    /// Each with whether it has matched the current line.
    rules: Vec<(OutputRule, bool)>,
    line: Vec<u8>,
    /// A program that sees a terminal may colour its output.
    colours: Regex,
}

impl Matcher {
    fn new(rules: &[OutputRule]) -> Self {
        let colours = Regex::new("\x1b\\[[0-9;]*m").expect("the pattern is valid");
        Self {
            rules: rules.iter().map(|rule| (rule.clone(), false)).collect(),
            line: Vec::new(),
            colours,
        }
    }

    fn feed(&mut self, output: &[u8], mut found: impl FnMut(&str)) {
        let ends_line = |byte: &u8| matches!(byte, b'\n' | b'\r');
        for part in output.split_inclusive(ends_line) {
            self.line.extend(part.iter().filter(|byte| !ends_line(byte)));
            self.line.drain(..self.line.len().saturating_sub(MAX_LINE_BYTES));
            let text = String::from_utf8_lossy(&self.line);
            let text = self.colours.replace_all(&text, "");
            for (rule, matched) in &mut self.rules {
                if !*matched && rule.pattern.is_match(&text) {
                    *matched = true;
                    found(&rule.phase);
                }
            }
            if part.last().is_some_and(ends_line) {
                self.line.clear();
                self.rules.iter_mut().for_each(|(_, matched)| *matched = false);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_fires_once_a_line_however_the_line_arrives() {
        let rules = ["load=^loading$", "decode=n=\\d"].map(|rule| rule.parse().unwrap());
        let (mut matcher, mut phases) = (Matcher::new(&rules), Vec::new());
        for output in ["\x1b[32mload", "ing\x1b[0m\r\nn=1", " n=2", "\nnot loading\nn=3"] {
            matcher.feed(output.as_bytes(), |phase| phases.push(phase.to_owned()));
        }
        assert_eq!(phases, ["load", "decode", "decode"]);
    }
}
