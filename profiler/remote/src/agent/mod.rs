//! The agent, which is the device's side of a run. It runs the subcommand as a child, and talks to
//! the host over its own stdin and stdout.

mod streams;
mod tracer;

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Write},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    process,
    sync::{atomic::Ordering, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};

use self::{streams::Relay, tracer::Tracer};
use super::{
    GREETING,
    channel::{Channel, Kind, PIECE_BYTES, Sender},
    shell::ANSWER_TAG,
    signals::interrupts,
};

/// The trace stays on the device unless the host confirms that it has stored it.
pub fn serve() -> Result<()> {
    interrupts().thread_block()?;
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    write!(output, "\n{ANSWER_TAG}{GREETING}\n")?;
    let channel = Channel::open(io::stdin(), output);
    let host = channel.sender.clone();
    let (Kind::Start, request) = channel.receive()? else { bail!("the host sent no request") };
    let words = request.strip_suffix(b"\0").unwrap_or_default().split(|&byte| byte == 0);

    let myself = env::current_exe()?;
    let trace = new_trace_path(&myself)?;
    let (tracer, mut child, pipes) = Tracer::start(&myself, &trace, words.map(OsStr::from_bytes))?;
    let _ = host.send(Kind::Started, trace.as_os_str().as_bytes());
    let stdin = streams::feed(pipes.stdin, host.clone());
    let stdout = Relay::start(pipes.stdout, Kind::Stdout, host.clone());
    let stderr = Relay::start(pipes.stderr, Kind::Stderr, host.clone());

    let (signalled, listener, closed) = (tracer.clone(), tracer.clone(), stdout.closed.clone());
    // adbd announces a lost link with SIGHUP.
    thread::spawn(move || interrupts().wait().map(|_| give_up(&signalled)));
    let listening = thread::spawn(move || {
        let on_closed = || closed.store(true, Ordering::Relaxed);
        listen(&channel, &listener, &stdin, on_closed).unwrap_or_else(|_| give_up(&listener))
    });

    let status = thread::scope(|scope| {
        scope.spawn(|| announce_start(&trace, &tracer, &host));
        tracer.wait(&mut child)
    })?;
    stdout.finish();
    stderr.finish();
    let sent = send_trace(&trace, &host).and_then(|()| Ok(host.send(Kind::Ended, &[status])?));
    if let Err(error) = sent {
        tracer.hang_up();
        return Err(error);
    }
    if listening.join().is_ok() {
        let _ = fs::remove_file(trace);
    }
    Ok(())
}

/// The trace file appears under its final name when recording begins.
fn announce_start(trace: &Path, tracer: &Tracer, host: &Sender) {
    while !trace.exists() && !tracer.has_ended() {
        thread::sleep(Duration::from_millis(50));
    }
    if trace.exists() {
        let _ = host.send(Kind::Ready, &[]);
    }
}

/// Outside the binary's own folder, which is removed when another version is pushed.
fn new_trace_path(myself: &Path) -> Result<PathBuf> {
    let folder = myself.ancestors().nth(2).context("the binary is not where the host puts it")?;
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    Ok(folder.join(format!("{seconds}-{}.trace", process::id())))
}

/// Handles the host's messages until it confirms that it has the trace.
fn listen(
    channel: &Channel,
    tracer: &Tracer,
    stdin: &mpsc::Sender<Vec<u8>>,
    on_stdout_closed: impl Fn(),
) -> Result<()> {
    loop {
        match channel.receive()? {
            (Kind::Stdin, bytes) => drop(stdin.send(bytes)),
            (Kind::Signal, name) => tracer.signal(str::from_utf8(&name)?.parse()?),
            (Kind::StdoutClosed, _) => on_stdout_closed(),
            (Kind::Kept, _) => return Ok(()),
            (kind, _) => bail!("the host sent {kind:?}"),
        }
    }
}

/// Other threads may be stuck in a write to the dead link, so this one ends the process.
fn give_up(tracer: &Tracer) {
    tracer.hang_up();
    process::exit(1)
}

/// There is no trace if the run failed before recording began.
fn send_trace(path: &Path, host: &Sender) -> Result<()> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let mut buffer = vec![0; PIECE_BYTES];
    while let length @ 1.. = file.read(&mut buffer)? {
        host.send(Kind::Trace, &buffer[..length])?;
    }
    Ok(())
}
