//! The host's side of a run: relays stdin, stdout and stderr, then receives the trace.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::ffi::OsStrExt,
    sync::mpsc,
    thread,
};

use anyhow::{Context, Result, anyhow, bail};
use faultscope_host::output::cannot_write;

use super::{
    Job,
    channel::{Channel, Kind, PIECE_BYTES, Sender},
    signals::Forwarder,
};

/// Returns the exit status. `owner` is the app whose identity the agent runs under.
pub fn relay(
    job: &Job,
    owner: Option<&str>,
    channel: &Channel,
    signals: &Forwarder,
    trace: &File,
    keep: impl FnOnce() -> Result<()>,
) -> Result<u8> {
    let arguments = [job.subcommand.as_bytes()]
        .into_iter()
        .chain(job.arguments.iter().map(|word| word.as_bytes()))
        .flat_map(|word| [word, b"\0"]);
    signals.start_run(&channel.sender, &arguments.collect::<Vec<_>>().concat())?;
    let (Kind::Started, path) = channel.receive().context("the device did not start the run")?
    else {
        bail!("the device did not start the run; use one version of faultscope on both sides");
    };
    let status = receive_run(job, channel, trace, keep).map_err(|error| {
        let Some(output) = job.output else { return error };
        let fetch = job.link.fetch_command(&String::from_utf8_lossy(&path), owner, output);
        anyhow!("{error:#}. What was recorded stays on the device; fetch it with: {fetch}")
    })?;
    // The agent removes its copy, and then closes the link.
    if channel.sender.send(Kind::Kept, &[]).is_ok() {
        while channel.receive().is_ok() {}
    }
    Ok(status)
}

fn receive_run(
    job: &Job,
    channel: &Channel,
    mut trace: &File,
    keep: impl FnOnce() -> Result<()>,
) -> Result<u8> {
    let (stdin_taken, next_piece) = mpsc::channel();
    let agent = channel.sender.clone();
    let stdin: Box<dyn Read + Send> =
        if job.passes_stdin { Box::new(io::stdin()) } else { Box::new(io::empty()) };
    thread::spawn(move || pass_stdin(stdin, &agent, &next_piece));
    let (mut has_trace, output) = (false, job.output.unwrap_or("the trace".as_ref()));
    loop {
        let (kind, bytes) = channel.receive()?;
        match (kind, bytes.as_slice()) {
            (Kind::Stdout, bytes) => {
                if io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()).is_err() {
                    let _ = channel.sender.send(Kind::StdoutClosed, &[]);
                }
            }
            (Kind::Stderr, bytes) => drop(io::stderr().write_all(bytes)),
            (Kind::Ready, _) => (job.on_ready)()?,
            (Kind::StdinTaken, _) => stdin_taken.send(()).unwrap_or_default(),
            (Kind::Trace, bytes) => {
                trace.write_all(bytes).with_context(|| cannot_write(output))?;
                has_trace = true;
            }
            (Kind::Ended, &[status]) => {
                if has_trace {
                    trace.sync_all().with_context(|| cannot_write(output))?;
                    keep()?;
                }
                return Ok(status);
            }
            _ => bail!("the link garbled a message"),
        }
    }
}

fn pass_stdin(mut stdin: impl Read, agent: &Sender, next_piece: &mpsc::Receiver<()>) {
    let mut buffer = vec![0; PIECE_BYTES];
    while let Ok(length @ 1..) = stdin.read(&mut buffer) {
        if agent.send(Kind::Stdin, &buffer[..length]).is_err() || next_piece.recv().is_err() {
            return;
        }
    }
    let _ = agent.send(Kind::Stdin, &[]);
}
