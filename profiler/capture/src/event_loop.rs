//! Waits on the ring, the target, markers, signals and timers, and hands each to the session.

use std::{
    collections::HashSet,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixListener,
    },
    time::Duration,
};

use anyhow::Result;
use faultscope_phases::Cue;
use faultscope_sys::{clock::now_ns, proc};
use faultscope_trace::PhaseSource;
use nix::{
    sys::{
        signal::{SigSet, Signal, kill},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::{Pid, getpgid, getpgrp},
};
use tokio::{
    io::{AsyncWriteExt, Interest, unix::AsyncFd},
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval, sleep, sleep_until},
};

use super::{announcements::markers, progress::Progress, session::Session};

const PROGRESS_EVERY: Duration = Duration::from_millis(100);
/// At most this much of the run is lost if faultscope is killed.
const FLUSH_EVERY: Duration = Duration::from_secs(1);
/// How long the command gets to exit after SIGTERM or SIGHUP, before it is killed.
pub const GRACE: Duration = Duration::from_secs(5);

/// The signals that the loop reads from its signalfd. Every thread must block them.
pub fn signals() -> SigSet {
    let always = [Signal::SIGCHLD, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
    // A blocked signal is queued even when it is ignored, as SIGHUP is under nohup.
    let is_ignored = proc::lists_signal(std::process::id(), "SigIgn", libc::SIGHUP);
    always.into_iter().chain((!is_ignored).then_some(Signal::SIGHUP)).collect()
}

/// Whether a signal that ends the recording is pending. Used before and after the loop runs.
pub fn is_interrupted() -> bool {
    let is_pending = |signal| proc::lists_signal(std::process::id(), "ShdPnd", signal as i32);
    signals().iter().filter(|&signal| signal != Signal::SIGCHLD).any(is_pending)
}

/// Ctrl-C signals only the foreground process group, which programs such as `timeout` leave.
fn is_in_own_group(pid: u32) -> bool {
    getpgid(Some(Pid::from_raw(pid as i32))) == Ok(getpgrp())
}

fn readiness(fd: BorrowedFd) -> Result<AsyncFd<OwnedFd>> {
    let owned = fd.try_clone_to_owned()?;
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as the result.
    Ok(unsafe { AsyncFd::register_with_interest(owned, Interest::READABLE) }?)
}

pub struct EventLoop<'a> {
    pub session: &'a mut Session,
    /// The command's process, or `None` when attached to a running one.
    pub launched: Option<u32>,
    pub markers: UnixListener,
    pub output_phases: mpsc::UnboundedReceiver<String>,
    pub duration: Option<Duration>,
    pub progress: Option<Progress>,
}

impl EventLoop<'_> {
    /// Runs until the target ends or, if attached, until told to stop. `on_start` is called once
    /// the target is really running. Returns the phases that the output announced.
    pub fn run(self, on_start: impl FnOnce() -> Result<()>) -> Result<HashSet<String>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.wait(on_start))
    }

    async fn wait(self, on_start: impl FnOnce() -> Result<()>) -> Result<HashSet<String>> {
        let Self { session, launched, markers, mut output_phases, duration, progress } = self;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let signals = SignalFd::with_flags(&signals(), flags)?;
        let signalled = readiness(signals.as_fd())?;
        let ring = session.scene.backend.wakeup_fd().map(readiness).transpose()?;
        let changes =
            session.scout.changes.as_ref().map(|own| readiness(own.wakeup_fd())).transpose()?;
        let samples = session.phases.sampler.wakeup_fd().map(readiness).transpose()?;
        let mut drain_at = Instant::now();
        markers.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(markers)?;
        let (marker_sender, mut markers) = mpsc::channel(1);
        let [mut redraws, mut flushes] = [PROGRESS_EVERY, FLUSH_EVERY].map(interval);
        redraws.set_missed_tick_behavior(MissedTickBehavior::Delay);
        flushes.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut deadline = duration
            .and_then(|time| Instant::now().checked_add(time))
            .map(|at| (at, Signal::SIGTERM));
        let (mut on_start, mut announced) = (Some(on_start), HashSet::new());

        loop {
            if let Some(on_start) =
                on_start.take_if(|_| launched.is_none() || session.root.has_execed)
            {
                on_start()?;
            }
            if session.root.end.is_some() || (launched.is_none() && session.is_over()) {
                return Ok(announced);
            }
            // The interval shortens when a model appears or its pages start to move.
            drain_at = drain_at.min(Instant::now() + session.scene.backend.drain_interval());
            // A signal to forward, and whether the terminal has already sent it to the target.
            let mut request = None;
            let until_expiry = session
                .tether
                .waits
                .repeats
                .next_deadline_ns()
                .map(|at_ns| Duration::from_nanos(at_ns.saturating_sub(now_ns())));
            tokio::select! {
                ready = signalled.readable() => {
                    ready?.clear_ready();
                    while let Some(info) = signals.read_signal()? {
                        let signal = Signal::try_from(info.ssi_signo as i32)?;
                        if signal != Signal::SIGCHLD {
                            let is_typed = info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP;
                            request = Some((signal, is_typed && launched.is_some_and(is_in_own_group)));
                        }
                    }
                    session.reap();
                }
                Some(ready) = async { Some(ring.as_ref()?.readable().await) } => {
                    ready?.clear_ready();
                    session.drain();
                }
                Some(ready) = async { Some(changes.as_ref()?.readable().await) } => {
                    ready?.clear_ready();
                    session.drain();
                }
                Some(ready) = async { Some(samples.as_ref()?.readable().await) } => {
                    ready?.clear_ready();
                    session.drain();
                }
                Ok((mut client, _)) = listener.accept() => {
                    let pid = client.peer_cred().ok().and_then(|peer| peer.pid());
                    if pid.is_some_and(|pid| session.traces(pid as u32)) {
                        tokio::spawn(markers::serve(client, marker_sender.clone()));
                    } else {
                        let _ = client.write_all(markers::NOT_TRACED.as_bytes()).await;
                    }
                }
                Some(markers::Marker { cue, done }) = markers.recv() => {
                    session.announced_cue(PhaseSource::Markers, cue);
                    drop(done);
                }
                Some(name) = output_phases.recv() => {
                    announced.insert(name.clone());
                    session.announced_cue(PhaseSource::Output, Cue::Enter { name });
                }
                () = sleep_until(drain_at) => {
                    session.drain();
                    session.tick();
                    if on_start.is_none() {
                        session.watch_memory();
                    }
                    drain_at = Instant::now() + session.scene.backend.drain_interval();
                }
                () = sleep(until_expiry.unwrap_or_default()), if until_expiry.is_some() => {
                    session.tether.waits.end_overdue();
                }
                _ = redraws.tick(), if progress.is_some() => {
                    if let Some(progress) = &progress {
                        progress.show(session.phases.tracker.phase(), session.scene.recorder.totals);
                    }
                }
                _ = flushes.tick() => {
                    if on_start.is_none() {
                        session.gauges.record_memory(&mut session.scene);
                    }
                    if launched.is_none() {
                        session.gauges.pager.record(&mut session.scene);
                    }
                    session.scene.recorder.flush();
                }
                () = sleep_until(deadline.map_or_else(Instant::now, |(at, _)| at)), if deadline.is_some() => {
                    request = deadline.take().map(|(_, signal)| (signal, false));
                }
            }
            session.root.was_asked_to_end |= request.is_some();
            let Some((signal, delivered)) = request.filter(|_| session.root.end.is_none()) else {
                continue;
            };
            let Some(pid) = launched else { return Ok(announced) };
            if !session.tether.contact.is_following() {
                session.take_fallback_sample();
            }
            if !delivered {
                let _ = kill(Pid::from_raw(pid as i32), signal);
            }
            // No SIGKILL follows Ctrl-C: an interactive engine uses it to interrupt a reply.
            if matches!(signal, Signal::SIGTERM | Signal::SIGHUP) {
                deadline = Some((Instant::now() + GRACE, Signal::SIGKILL));
            }
        }
    }
}
