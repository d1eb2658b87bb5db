//! The marker protocol: a program writes `phase NAME [tokens=N]` or `step [tokens=N]` to a Unix
//! socket, and blocks until it is answered. See `docs/reference/recipes.md`.

use std::{
    env,
    io::{BufRead, BufReader, Write},
};

use anyhow::{Result, bail};
use faultscope_phases::{Cue, marker};
use faultscope_text::input;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    sync::{mpsc, oneshot},
};

use super::socket;

const MAX_LINE_BYTES: u64 = 4096;
pub const NOT_TRACED: &str = "error this process is not being traced\n";

/// A cue whose sender waits until `done` is dropped.
pub struct Marker {
    pub cue: Cue,
    pub done: oneshot::Sender<()>,
}

/// Answers one client until it leaves. A client that stalls holds up only this task.
pub async fn serve(stream: tokio::net::UnixStream, session: mpsc::Sender<Marker>) -> Option<()> {
    let mut stream = tokio::io::BufReader::new(stream);
    loop {
        let mut line = Vec::new();
        let length = (&mut stream).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok()?;
        if length == 0 {
            return None;
        }
        if length as u64 == MAX_LINE_BYTES {
            return stream.write_all(b"error the line is too long\n").await.ok();
        }
        let answer = match parse(&line) {
            Ok(cue) => {
                let (done, handled) = oneshot::channel();
                session.send(Marker { cue, done }).await.ok()?;
                let _ = handled.await;
                "ok\n".to_owned()
            }
            Err(reason) => format!("error {reason}\n"),
        };
        stream.write_all(answer.as_bytes()).await.ok()?;
    }
}

pub fn parse(line: &[u8]) -> Result<Cue, String> {
    let line = str::from_utf8(line).map_err(|_| "the line is not UTF-8")?;
    // Some runtimes put a byte order mark before a stream's first line.
    marker::parse(&input::decode(line.as_bytes()).map_err(|_| "the line is not text")?)
}

/// Sends one line to the faultscope that traces this process, if one does.
pub fn send(line: &str) -> Result<()> {
    let Some(mut stream) = socket::connect() else { return Ok(()) };
    // A profiler that has just stopped must not break the script that it was tracing.
    let mut answer = String::new();
    let _ = stream.write_all(format!("{line}\n").as_bytes());
    let _ = BufReader::new(stream).read_line(&mut answer);
    // An ancestor's pid may equal that of an unrelated traced process in a container.
    let is_bystander = answer == NOT_TRACED && env::var_os(socket::SOCKET_VARIABLE).is_none();
    match answer.strip_prefix("error ").filter(|_| !is_bystander) {
        Some(reason) => bail!("the marker was refused: {}", reason.trim_end()),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_read_the_same_however_they_were_saved() {
        let expected = Ok(Cue::Begin { name: "décode".into(), tokens: Some(3) });
        for line in ["phase décode tokens=3\n", "\u{feff} PHASE\tdécode  x=y Tokens=3\r\n"] {
            assert_eq!(parse(line.as_bytes()), expected);
        }
        assert_eq!(parse(b"step"), Ok(Cue::Step { tokens: None }));
    }

    #[test]
    fn a_bad_line_is_refused_with_the_reason() {
        for (line, reason) in [
            (&b"phase\n"[..], "one word"),
            (b"phase two words\n", "one word"),
            (b"phase \xff\n", "UTF-8"),
            (b"step tokens=-1\n", "whole number"),
            (b"\n", "expected `phase"),
        ] {
            assert!(parse(line).unwrap_err().contains(reason), "{line:?}");
        }
    }
}
