//! Phases from the command's own output. It is relayed through ptys, since a program that writes
//! to a pipe holds its lines back.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, OwnedFd},
    thread::JoinHandle,
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    pty::{Winsize, openpty},
    sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr},
};
use regex_lite::Regex;
use tokio::sync::mpsc::UnboundedSender;

use crate::options::Rule;

/// Of a longer line only the end is searched.
const MAX_LINE_BYTES: usize = 4096;

/// faultscope's ends of the command's stdout and stderr.
pub struct Relay([File; 2]);

impl Relay {
    /// Also gives the command's ends.
    pub fn open() -> io::Result<(Self, [OwnedFd; 2])> {
        let ((stdout, their_stdout), (stderr, their_stderr)) = (pty()?, pty()?);
        Ok((Self([stdout, stderr]), [their_stdout, their_stderr]))
    }

    /// On threads, so that a slow reader of the output cannot hold up the recording.
    pub fn start(
        self,
        rules: &[Rule],
        phases: &UnboundedSender<String>,
    ) -> io::Result<Vec<JoinHandle<()>>> {
        let targets = [
            io::stdout().as_fd().try_clone_to_owned()?,
            io::stderr().as_fd().try_clone_to_owned()?,
        ];
        let relay = |(mut from, to): (File, OwnedFd)| {
            let (mut matcher, phases, mut to) =
                (Matcher::new(rules), phases.clone(), File::from(to));
            std::thread::spawn(move || {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = from.read(&mut buffer) {
                    matcher.feed(&buffer[..length], |phase| drop(phases.send(phase.to_owned())));
                    if to.write_all(&buffer[..length]).is_err() {
                        break;
                    }
                }
            })
        };
        Ok(self.0.into_iter().zip(targets).map(relay).collect())
    }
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
    rules: Vec<(Rule, bool)>,
    line: Vec<u8>,
    /// A program that sees a terminal may colour its output.
    colours: Regex,
}

impl Matcher {
    fn new(rules: &[Rule]) -> Self {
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
