//! `faultscope pin -- COMMAND`: starts the command and the pager, forwards signals to the command,
//! and exits with its status.

use std::{env, ffi::OsString, fs::File, path::PathBuf};

use anyhow::{Context, Result, ensure};
use faultscope_capture::Launch;
use faultscope_engines::{Engines, Remedy};
use faultscope_host::{model_files, options::PinSize, status};
use faultscope_pager::{
    Role,
    side_process::{SideProcess, Task},
};
use faultscope_report::notes;
use faultscope_sys::{
    cache,
    cgroup::{Cgroup, MemoryLimit},
    user::Invoker,
};
use faultscope_text::{terminal, units::Bytes};
use faultscope_trace::paging::Pinning;
use nix::{
    sys::{
        signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, signal},
        signalfd::{SfdFlags, SignalFd},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, getpgid, getpgrp},
};

use super::{Args, notify_user};

const FORWARDED: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

/// Beside its weights, an engine needs at least this much, and their size over this divisor.
const OWN_MEMORY_BYTES: u64 = 48 << 20;
const OWN_MEMORY_DIVISOR: u64 = 20;

/// Returns the exit status.
pub fn run(args: &Args) -> Result<u8> {
    let models = match args.model.is_empty() {
        true => model_files::in_command(&args.command, &Default::default()),
        false => model_files::expand_named(&args.model, &Default::default())?,
    };
    ensure!(!models.is_empty(), "no model is among the command's arguments; name it with --model");
    let limit_bytes =
        args.memory_limit.map(|limit| model_files::limit_bytes(limit, &models)).transpose()?;
    if limit_bytes.is_some() {
        // This may re-exec faultscope in a cgroup of its own.
        status::keep_across_exec(MemoryLimit::make_possible);
        // Cached pages that are charged to another cgroup would not count against the limit.
        models.iter().filter_map(|path| File::open(path).ok()).for_each(|file| cache::evict(&file));
    }
    let limit = limit_bytes.map(MemoryLimit::create).transpose()?;
    let signals = SigSet::from_iter(FORWARDED.into_iter().chain([Signal::SIGCHLD]));
    let signal_mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let user = Invoker::behind_sudo();
    let launch = Launch {
        command: &args.command,
        user: user.as_ref(),
        marker_socket: None,
        outputs: None,
        signal_mask,
        is_paged: true,
        variable: variable_against_copies(&args.command, &models, limit_bytes),
    };
    let mut child = launch.fork()?;
    // SAFETY: no handler is installed. An ignored SIGCHLD would discard the command's exit status.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    limit.iter().try_for_each(|limit| limit.admit(child.pid))?;
    let cgroup = limit.as_ref().and_then(|_| Cgroup::of(child.pid));
    let task = Task {
        role: Role::Command,
        engine: child.pid,
        models: &models,
        size: args.size,
        trace: args.from.as_deref(),
    };
    // Only a size or a trace can be refused. Otherwise the command need not wait for the pager.
    let may_be_refused = !matches!(args.size, PinSize::Auto) || args.from.is_some();
    if !may_be_refused {
        child.release()?;
    }
    let pager = match SideProcess::start(&task, notify_user) {
        Ok((pager, warnings)) => {
            warnings.iter().for_each(terminal::say);
            Some(pager)
        }
        Err(error) if may_be_refused => return Err(error),
        Err(error) => {
            terminal::say(format!("the command runs without the pager: {error:#}"));
            None
        }
    };
    if may_be_refused {
        child.release()?;
    }
    child.failure().map_or(Ok(()), Err)?;
    let exit_code = wait_forwarding_signals(Pid::from_raw(child.pid as i32), &signals)?;
    let ending = pager.map(SideProcess::finish).unwrap_or_default();
    let kills = cgroup.and_then(|cgroup| cgroup.oom_kills()).unwrap_or(0);
    if let Some(bytes) = limit_bytes.filter(|_| kills > ending.was_killed.into()) {
        terminal::say(format!(
            "the command was killed for memory: its heap does not fit in {}; `faultscope trace` shows what fills it",
            Bytes(bytes)
        ));
    }
    let did_anything = |pinning: &Pinning| {
        pinning.locked_bytes + pinning.released_copy_bytes > 0
            || (pinning.reads_ahead && pinning.streamed_bytes > 0)
            || pinning.experts.is_some()
    };
    let summary = ending.pinning.filter(did_anything).as_ref().map(notes::pinning);
    ending.warning.into_iter().chain(summary).for_each(terminal::say);
    Ok(exit_code)
}

/// The setting that keeps a known engine's weights mapped, if copies of them might not fit.
fn variable_against_copies(
    command: &[OsString],
    models: &[PathBuf],
    limit_bytes: Option<u64>,
) -> Option<(String, String)> {
    let bytes: u64 = models.iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
    let room_bytes = faultscope_pager::room_bytes().min(limit_bytes.unwrap_or(u64::MAX));
    if bytes + bytes / OWN_MEMORY_DIVISOR + OWN_MEMORY_BYTES <= room_bytes {
        return None;
    }
    let (engines, words) = (Engines::default(), command.iter().map(|word| word.to_string_lossy()));
    let words = Vec::from_iter(words);
    // A model's own name may look like a program's.
    let is_program = |word: &str| !models.iter().any(|model| model.ends_with(word));
    let engine = engines.iter().find(|engine| {
        words.iter().any(|word| engine.commands.matches(word) && is_program(word))
    })?;
    let (name, value) = engine.stop_copying_variable.as_ref()?.split_once('=')?;
    let option = engines.ways(Some(&engine.name), Remedy::StopCopying).first()?;
    if env::var_os(name).is_some() || words.iter().any(|word| word == option) {
        return None;
    }
    terminal::say(format!(
        "copies of {} of weights would not fit beside the engine's own memory in {}, so {} starts with {name}={value}, which is the same as {option}",
        Bytes(bytes),
        Bytes(room_bytes),
        engine.name
    ));
    Some((name.to_owned(), value.to_owned()))
}

/// Returns the command's exit status.
fn wait_forwarding_signals(command: Pid, signals: &SigSet) -> Result<u8> {
    let signals = SignalFd::with_flags(signals, SfdFlags::SFD_CLOEXEC)?;
    loop {
        match waitpid(command, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, code) => return Ok(code as u8),
            WaitStatus::Signaled(_, signal, _) => return Ok(128 + signal as u8),
            _ => {}
        }
        let info = signals.read_signal()?.context("no signal came")?;
        let signal = Signal::try_from(info.ssi_signo as i32)?;
        // The terminal signals the whole foreground group, so the command may have this one
        // already.
        let is_from_terminal = info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP;
        let is_delivered = is_from_terminal && getpgid(Some(command)) == Ok(getpgrp());
        if signal != Signal::SIGCHLD && !is_delivered {
            let _ = kill(command, signal);
        }
    }
}
