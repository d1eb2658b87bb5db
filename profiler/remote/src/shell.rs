//! Runs scripts in the device's `sh`, one at a time, and reads one answer from each.
//!
//! Nothing is sent until the previous answer has arrived. The shell reads ahead, and would consume
//! bytes that are meant for a program that it starts.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{ChildStdin, ChildStdout},
};

use anyhow::{Context, Result, bail};

/// Distinguishes an answer from whatever the login scripts print.
pub const ANSWER_TAG: &str = "faultscope-answer:";
const MAX_LINE_BYTES: u64 = 1 << 16;
const CLOSED: &str = "the connection closed";

pub struct Shell {
    input: BufReader<ChildStdout>,
    output: ChildStdin,
}

impl Shell {
    pub fn new(input: ChildStdout, output: ChildStdin) -> Self {
        Self { input: BufReader::new(input), output }
    }

    /// Runs `script`, which must call `answer WORD` exactly once, and returns WORD.
    pub fn ask(&mut self, script: &str) -> Result<String> {
        let function = format!(r#"answer() {{ printf '\n%s\n' "{ANSWER_TAG}$1"; }}"#);
        self.send(format!("{function}; {script}\n").as_bytes())
    }

    /// Writes `bytes`, and returns the next answer.
    pub fn send(&mut self, bytes: &[u8]) -> Result<String> {
        self.output.write_all(bytes).ok().context(CLOSED)?;
        loop {
            let mut line = Vec::new();
            if (&mut self.input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
                bail!(CLOSED);
            }
            if let Some(answer) = line.strip_prefix(ANSWER_TAG.as_bytes()) {
                return Ok(String::from_utf8_lossy(answer).trim_end_matches('\n').to_owned());
            }
        }
    }

    /// Whether `command` prints `expected`. Its stdin is /dev/null, so it cannot read a password.
    pub fn prints(&mut self, command: &str, expected: &str) -> Result<bool> {
        Ok(self.ask(&format!(r#"answer "$({command} </dev/null 2>/dev/null)""#))? == expected)
    }

    pub fn into_streams(self) -> (BufReader<ChildStdout>, ChildStdin) {
        (self.input, self.output)
    }
}
